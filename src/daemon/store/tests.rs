//! The room that the ledger keeps: at which commit levels, and for how long after a write of unknown outcome.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::assumed::GRACE_PERIOD;
use crate::{
    base::rejection::Rejection,
    cluster::in_memory::{ApiServer, Fault},
    controllers::tuning::TuningController,
    daemon::in_memory::{Replica, deploy, lease, node, settle},
    intake::request::LeaseCommand,
    record::tuning::{Levels, Pace, TUNING_NAME, TuningOptions},
    sdl::Document,
    tuning,
};

const MOMENT: Duration = Duration::from_secs(1);

/// A leader on a cluster of 8 CPUs.
async fn start(settings: &[(&str, &str)]) -> (ApiServer, Replica) {
    let api = ApiServer::default();
    api.put("nodes", node(8));
    let leader = Replica::start(&api, settings).await;
    leader.appoint();
    (api, leader)
}

/// The most whole CPUs that a new lease could have.
async fn cpus_for_sale(leader: &Replica) -> u32 {
    let mut cpus = 0;
    loop {
        match leader.daemon.reader.check(deploy(99, cpus + 1)).await {
            Ok(()) => cpus += 1,
            Err(Rejection::NoRoom(_)) => return cpus,
            Err(other) => panic!("{other}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_room_for_a_job_follows_the_tuned_commit_levels() {
    let (api, leader) = start(&[("cpu-commit-level", "2")]).await;
    leader.daemon.writer.submit(deploy(1, 4)).await.unwrap();
    let mut record = api.all("tenancies").remove(0);
    record["spec"]["revisions"][0]["allowance"] = json!({"jobs": ["web"]});
    api.put("tenancies", record);
    settle().await;
    // The replica and its job request 2 CPUs each, and the other 4 sell as 8.
    assert_eq!(cpus_for_sale(&leader).await, 8);

    let place = json!({"namespace": &*leader.daemon.cluster.manifest_namespace, "name": TUNING_NAME});
    let tuning = api.put("tunings", json!({"metadata": place, "spec": {"format": 1, "levels": {"cpu": 1}}}));
    settle().await;
    // The replica's template is pinned at 2 CPUs, and the job will request 4.
    assert_eq!(cpus_for_sale(&leader).await, 2);

    api.delete("tunings", &tuning);
    settle().await;
    assert_eq!(cpus_for_sale(&leader).await, 8);
}

/// A leader that is about to restart a lease whose request grows from 2 CPUs to 4, which leaves 4 for sale.
async fn about_to_grow_a_lease() -> Replica {
    let (api, leader) = start(&[("cpu-commit-level", "2")]).await;
    leader.daemon.writer.submit(deploy(1, 4)).await.unwrap();
    let mut record = api.all("tenancies").remove(0);
    record["status"] =
        json!({"deployed": 1, "fallback": {"web": 1}, "revisions": [{"number": 1, "state": "deployed"}]});
    api.put("tenancies", record);
    settle().await;
    let command = tuning::command::TuningCommand::Apply {
        id: "change".into(),
        is_named: false,
        levels: serde_json::from_value::<Levels>(json!({"cpu": 1})).unwrap(),
        means: TuningOptions { allow_restarts: true, tighten_policies: false, can_resize: false },
        pace: Pace { soak_seconds: 0, tolerate: 0 },
    };
    leader.daemon.writer.tune(command).await.unwrap();
    assert_eq!(cpus_for_sale(&leader).await, 6);
    leader
}

#[tokio::test(start_paused = true)]
async fn a_tuning_write_that_may_still_land_keeps_its_room_for_a_while() {
    for fault in [Fault::LoseRequest, Fault::Refuse(504), Fault::Hang] {
        let leader = about_to_grow_a_lease().await;
        leader.network.fail_next_write("tenancies", fault);
        // A write that hangs is cancelled, as it is when another lease of its wave fails.
        let driven = timeout(MOMENT, TuningController::new(&leader.daemon).drive(Timestamp::now())).await;
        assert!(!matches!(driven, Ok(Ok(()))));
        assert_eq!(cpus_for_sale(&leader).await, 4, "{fault:?}");
        sleep(GRACE_PERIOD + MOMENT).await;
        assert_eq!(cpus_for_sale(&leader).await, 6, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tuning_write_that_is_refused_gives_its_room_back_at_once() {
    let leader = about_to_grow_a_lease().await;
    leader.network.fail_next_write("tenancies", Fault::Refuse(409));
    assert!(TuningController::new(&leader.daemon).drive(Timestamp::now()).await.is_err());
    assert_eq!(cpus_for_sale(&leader).await, 6);
}

#[tokio::test(start_paused = true)]
async fn a_deploy_that_may_still_land_keeps_its_room_for_a_while() {
    let (_, leader) = start(&[]).await;
    leader.network.fail_next_write("tenancies", Fault::LoseRequest);
    assert!(leader.daemon.store.store_request(deploy(1, 3).into()).await.is_err());
    assert_eq!(cpus_for_sale(&leader).await, 5);
    sleep(GRACE_PERIOD + MOMENT).await;
    assert_eq!(cpus_for_sale(&leader).await, 8);
}

#[tokio::test(start_paused = true)]
async fn a_reservation_that_may_still_land_keeps_its_room_for_a_while() {
    let LeaseCommand::Deploy { document, .. } = deploy(1, 3).command else { panic!("not a deploy") };
    let group_spec = Document::parse(document.as_bytes()).unwrap().group_specs().unwrap().to_json();
    for fault in [Fault::LoseRequest, Fault::Hang] {
        let (_, leader) = start(&[]).await;
        leader.network.fail_next_write("reservations", fault);
        let write =
            leader.daemon.store.store_reservation(lease(1).order(), group_spec.clone(), Duration::from_hours(1));
        assert!(!matches!(timeout(MOMENT, write).await, Ok(Ok(_))));
        assert_eq!(cpus_for_sale(&leader).await, 5, "{fault:?}");
        sleep(GRACE_PERIOD + MOMENT).await;
        assert_eq!(cpus_for_sale(&leader).await, 8, "{fault:?}");
    }
}
