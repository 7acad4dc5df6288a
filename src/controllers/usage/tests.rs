//! The history's Secrets on an API server in memory: across leaders, failed writes, damage and the end of two weeks.

use jiff::Timestamp;

use super::history::HistoryController;
use crate::{
    cluster::in_memory::{ApiServer, Fault},
    daemon::{
        in_memory::Replica,
        usage::{
            archive::{History, Source},
            secrets,
        },
    },
    record::usage::{SLOTS_PER_BLOCK, UsageBlock},
    resources::amounts::bounded,
    usage::{reading::Reading, recorder::IntervalReadings, rows::readings_at, schedule::Schedule},
};

const SCHEDULE: Schedule = Schedule { interval_seconds: 300 };

fn one_reading() -> IntervalReadings {
    let reading =
        Reading { name: "web".into(), cpu_limit: 1, memory_limit: 1, cpu_used: Some(1.0), ..Reading::default() };
    IntervalReadings { workloads: vec![reading], nodes: Vec::new() }
}

async fn leader(api: &ApiServer) -> (Replica, HistoryController) {
    let replica = Replica::start(api, &[]).await;
    replica.appoint();
    let controller = HistoryController::new(&replica.daemon);
    (replica, controller)
}

/// The history as `replica` reads it at the start of an `interval`.
async fn history_at(replica: &Replica, interval: i64) -> History {
    let now = Timestamp::from_second(interval * 300).unwrap();
    let source = Source::Secrets(&replica.daemon.cluster);
    replica.daemon.reader.usage().archive.history(source, SCHEDULE, now).await.unwrap()
}

/// The numbers of the intervals that have a reading.
fn intervals_of(history: History) -> Vec<i64> {
    let mut intervals = Vec::new();
    for block in history.into_blocks() {
        let slots = (0..SLOTS_PER_BLOCK).filter(|slot| !readings_at(&block.workloads, *slot).is_empty());
        intervals.extend(slots.map(|slot| block.start / 300 + bounded(slot)));
    }
    intervals
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_goes_on_with_the_stored_block_and_a_failed_request_loses_none_of_it() {
    let api = ApiServer::default();
    let (first, controller) = leader(&api).await;
    let mut open = None;
    first.network.fail_next_write("secrets", Fault::Refuse(500));
    assert!(controller.store(&mut open, 69, one_reading()).await.is_err());
    controller.store(&mut open, 70, one_reading()).await.unwrap();

    let (second, controller) = leader(&api).await;
    let mut open = None;
    second.network.fail_all("secrets", Fault::Refuse(500));
    assert!(controller.store(&mut open, 71, one_reading()).await.is_err());
    second.network.heal();
    for interval in [71, 72] {
        controller.store(&mut open, interval, one_reading()).await.unwrap();
    }
    assert_eq!(intervals_of(history_at(&first, 73).await), [69, 70, 71, 72]);
}

#[tokio::test(start_paused = true)]
async fn two_weeks_are_kept_in_57_secrets_and_a_settled_block_is_fetched_once() {
    let api = ApiServer::default();
    let (replica, controller) = leader(&api).await;
    let mut open = None;
    for block in 0..80 {
        controller.store(&mut open, block * 72, one_reading()).await.unwrap();
    }
    let now = 79 * 72 + 5;
    let kept: Vec<i64> = (23..80).map(|block| block * 72).collect();
    assert_eq!((intervals_of(history_at(&replica, now).await), api.all("secrets").len()), (kept.clone(), 57));

    replica.network.disturb(|call| (call.name != "leasehold-usage-22").then_some(Fault::Refuse(500)));
    assert_eq!(intervals_of(history_at(&replica, now).await), kept);
    replica.network.heal();
    assert!(intervals_of(history_at(&replica, now + 15 * 288).await).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_damaged_block_is_replaced_and_a_newer_one_is_left_alone() {
    let api = ApiServer::default();
    let (replica, controller) = leader(&api).await;
    let newer = UsageBlock { format: 99, ..UsageBlock::default() }.pack();
    secrets::write(&replica.daemon.cluster, 0, b"damaged").await.unwrap();
    secrets::write(&replica.daemon.cluster, 1, &newer).await.unwrap();
    assert_eq!(history_at(&replica, 72).await.unreadable, 2);

    controller.store(&mut None, 71, one_reading()).await.unwrap();
    assert!(controller.store(&mut None, 72, one_reading()).await.is_err());
    let history = history_at(&replica, 73).await;
    assert_eq!((history.unreadable, intervals_of(history)), (1, vec![71]));
}
