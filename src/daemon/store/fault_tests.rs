//! What a command meets when the API server refuses or throttles it, a watch is forbidden, or other commands are slow.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    time::Duration,
};

use futures::FutureExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    base::rejection::Rejection,
    cluster::in_memory::{ApiServer, Fault},
    daemon::{
        Daemon,
        in_memory::{Replica, deploy, node, settle},
        reader::MAX_CONCURRENT_INPUTS,
    },
    fleet::command::{ReleaseAction, ReleaseCommand},
    intake::request::{LeaseCommand, LeaseRequest},
    sdl::sample::sdl,
};

/// A leader on a cluster of 8 CPUs, to which the resource `forbidden` is forbidden.
async fn start(forbidden: &'static str) -> (ApiServer, Replica) {
    let api = ApiServer::default();
    api.put("nodes", node(8));
    api.put("storageclasses", json!({"metadata": {"name": "default"}}));
    let leader = Replica::start_forbidden(&api, &[], forbidden).await;
    leader.appoint();
    (api, leader)
}

fn deploy_web(dseq: u64, web: &Value) -> LeaseRequest {
    let command = LeaseCommand::deploy(sdl(&json!({"web": web})), None);
    LeaseRequest { command, ..deploy(dseq, 1) }
}

fn with_host(dseq: u64, host: &str) -> LeaseRequest {
    deploy_web(dseq, &json!({"expose": [{"port": 80, "accept": [host], "to": [{"global": true}]}]}))
}

/// Makes each write of a Secret meet `fault`, and gives their count.
fn count_secret_writes(leader: &Replica, fault: Fault) -> Arc<AtomicUsize> {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    leader.network.disturb(move |call| {
        let is_secret_write = call.plural == "secrets" && call.method == "POST";
        counter.fetch_add(is_secret_write.into(), Ordering::Relaxed);
        is_secret_write.then_some(fault)
    });
    count
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_quota_or_rbac_is_answered_at_once_after_one_request() {
    let (_, leader) = start("").await;
    let writes = count_secret_writes(&leader, Fault::Refuse(403));
    let sent = Instant::now();
    let reply = leader.daemon.writer.submit(deploy(1, 1)).await;
    assert!(matches!(reply, Err(Rejection::Conflict(text)) if text.contains("quota")));
    assert_eq!((writes.load(Ordering::Relaxed), sent.elapsed().as_secs()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn the_api_servers_words_about_an_invalid_record_are_not_passed_on() {
    let (_, leader) = start("").await;
    leader.network.fail_next_write("secrets", Fault::Refuse(422));
    let reply = leader.daemon.writer.submit(deploy(1, 1)).await;
    // The server's message is "refused".
    assert!(matches!(reply, Err(Rejection::Invalid(text)) if text.contains("422") && !text.contains("refused")));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_command_is_sent_again_no_sooner_than_it_is_asked_to_be() {
    let (_, leader) = start("").await;
    let writes = count_secret_writes(&leader, Fault::Throttle(5));
    assert!(matches!(leader.daemon.writer.submit(deploy(1, 1)).await, Err(Rejection::Unavailable(_))));
    assert_eq!(writes.load(Ordering::Relaxed), 7);
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_watch_stops_the_sale_of_its_own_supply_only() {
    let (_, leader) = start("csistoragecapacities").await;
    let writer = &leader.daemon.writer;
    writer.submit(deploy(1, 1)).await.unwrap();
    let with_volume = writer.submit(deploy_web(2, &json!({"volumes": {"data": "1Gi"}}))).await;
    assert!(matches!(with_volume, Err(Rejection::NoRoom(text)) if text.contains("cannot count its storage")));
}

#[tokio::test(start_paused = true)]
async fn no_hostname_is_given_out_while_their_claims_cannot_be_watched() {
    let (_, leader) = start("providerhosts").await;
    let writer = &leader.daemon.writer;
    writer.submit(deploy(1, 1)).await.unwrap();
    let reply = writer.submit(with_host(2, "www.example.org")).await;
    assert!(matches!(reply, Err(Rejection::Conflict(text)) if text.contains("cannot watch providerhosts")));
}

#[tokio::test(start_paused = true)]
async fn a_slow_deploy_holds_up_only_those_that_want_the_same_hostname() {
    let (_, leader) = start("").await;
    let writer = leader.daemon.writer.clone();
    leader.network.fail_next_write("secrets", Fault::DelayRequest(Duration::from_secs(10)));
    let slow = tokio::spawn(async move { writer.submit(with_host(1, "a.example.org")).await });
    sleep(Duration::from_secs(1)).await;

    leader.daemon.writer.submit(with_host(2, "b.example.org")).await.unwrap();
    assert!(!slow.is_finished());
    let _ = leader.daemon.writer.submit(with_host(3, "a.example.org")).await;
    assert!(slow.is_finished());
}

#[tokio::test]
async fn files_that_are_being_read_hold_up_another_deploy_and_no_other_command() {
    let (_, leader) = start("").await;
    let Daemon { reader, writer, .. } = &leader.daemon;
    writer.submit(deploy(1, 1)).await.unwrap();
    let mut releases = Vec::new();
    for _ in 0..MAX_CONCURRENT_INPUTS {
        let (release, released) = mpsc::channel::<()>();
        releases.push(release);
        // Each caller hangs up at once, which must not free its turn.
        assert!(reader.compute_on_input(move |_, _| Ok(released.recv())).now_or_never().is_none());
    }

    let waiting_writer = writer.clone();
    let waiting = tokio::spawn(async move { waiting_writer.submit(deploy(2, 1)).await });
    for command in [LeaseCommand::Suspend { reason: String::new() }, LeaseCommand::Resume] {
        writer.submit(LeaseRequest { command, ..deploy(1, 1) }).await.unwrap();
    }
    let kill = ReleaseCommand {
        request_id: "1".into(),
        name: "shop".into(),
        locations: Vec::new(),
        verb: ReleaseAction::Kill,
    };
    assert!(writer.control_release(kill).await.unwrap().changed);
    assert!(!waiting.is_finished());
    releases.pop();
    waiting.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_record_that_was_edited_to_the_last_revision_number_refuses_a_deploy_and_can_be_closed() {
    let (api, leader) = start("").await;
    let writer = &leader.daemon.writer;
    writer.submit(deploy(1, 1)).await.unwrap();
    let mut record = api.all("tenancies").remove(0);
    record["spec"]["revision"] = json!(u32::MAX);
    record["spec"]["revisions"][0]["number"] = json!(u32::MAX);
    api.put("tenancies", record);
    settle().await;

    let refusal = writer.submit(deploy(1, 2)).await.map(drop).unwrap_err();
    assert!(matches!(&refusal, Rejection::Conflict(cause) if cause.contains("no revision number left")), "{refusal}");
    assert_eq!(api.all("secrets").len(), 1);
    let close = LeaseCommand::Close { reason: String::new(), is_unpaid: false };
    writer.submit(LeaseRequest { command: close, ..deploy(1, 1) }).await.unwrap();
}
