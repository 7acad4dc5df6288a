//! Elections among replicas that share an API server in memory.

use std::time::Duration;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::sleep};

use super::{ControllerStopped, Supervisor};
use crate::{
    cluster::{
        election::LEASE_NAME,
        in_memory::{ApiServer, Fault},
        sync_state::MAX_ESSENTIAL_OUTAGE,
    },
    daemon::{
        in_memory::{Replica, contact, settle},
        leadership::Leader,
    },
    settings::Settings,
};

/// The default of `leader-lease-duration`.
const TERM: Duration = Duration::from_secs(10);
/// Long enough for a follower to look at the Lease twice.
const MOMENT: Duration = Duration::from_millis(2500);
const TICK: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Replicas {
    api: ApiServer,
    all: Vec<Replica>,
    /// `None` once the replica has been killed.
    tasks: Vec<Option<JoinHandle<Result<(), ControllerStopped>>>>,
}

impl Replicas {
    /// Replica 0 leads.
    async fn start(count: usize) -> Self {
        let mut replicas = Self::default();
        for _ in 0..count {
            replicas.add().await;
            settle().await;
        }
        assert_eq!(replicas.leader(), Some(0));
        replicas
    }

    async fn add(&mut self) {
        let replica = Replica::start(&self.api, &[]).await;
        let supervisor = Supervisor::new(replica.daemon.clone());
        let name = self.all.len().to_string();
        self.tasks.push(Some(tokio::spawn(supervisor.run(name.clone(), contact(&name)))));
        self.all.push(replica);
    }

    fn kill(&mut self, replica: usize) {
        if let Some(task) = self.tasks[replica].take() {
            task.abort();
        }
    }

    /// Panics if there are two.
    fn leader(&self) -> Option<usize> {
        let alive = (0..self.all.len()).filter(|replica| self.tasks[*replica].is_some());
        let leaders: Vec<usize> = alive.filter(|replica| self.all[*replica].daemon.leadership.is_leader()).collect();
        assert!(leaders.len() < 2, "the replicas {leaders:?} lead at once");
        leaders.first().copied()
    }

    /// Lets time pass, and gives the leaders in the order that they came. `None` stands for a time with no leader.
    async fn leaders_during(&self, time: Duration) -> Vec<Option<usize>> {
        let mut leaders = vec![self.leader()];
        for _ in 0..time.as_millis() / TICK.as_millis() {
            sleep(TICK).await;
            leaders.push(self.leader());
        }
        leaders.dedup();
        leaders
    }

    async fn leader_after(&self, time: Duration) -> Option<usize> {
        self.leaders_during(time).await.pop().unwrap()
    }

    fn known_to(&self, replica: usize) -> Option<String> {
        match &*self.all[replica].daemon.leadership.subscribe().borrow() {
            Leader::Other(contact) => Some(contact.address.clone()),
            Leader::Us(_) | Leader::Unknown => None,
        }
    }
}

/// The Lease as a replica writes it whose clock shows `time`.
fn renewed_by_stranger(time: &str, seconds: u64) -> Value {
    json!({
        "metadata": {"namespace": Settings::default().manifest_namespace, "name": LEASE_NAME},
        "spec": {"holderIdentity": "stranger", "leaseDurationSeconds": seconds, "renewTime": time},
    })
}

#[tokio::test(start_paused = true)]
async fn a_leader_stays_and_the_followers_know_how_to_reach_it() {
    let replicas = Replicas::start(3).await;
    assert_eq!(replicas.leaders_during(6 * TERM).await, [Some(0)]);
    assert_eq!(replicas.known_to(1).as_deref(), Some("0"));
    assert_eq!(replicas.known_to(2).as_deref(), Some("0"));
}

#[tokio::test(start_paused = true)]
async fn of_two_followers_that_find_the_lease_free_together_one_wins() {
    let replicas = Replicas::start(3).await;
    for follower in &replicas.all[1..] {
        follower.network.fail_all("leases", Fault::DelayReply(Duration::from_secs(2)));
    }
    replicas.all[0].daemon.shutdown.cancel();
    assert!(matches!(replicas.leader_after(2 * TERM).await, Some(1 | 2)));
}

#[tokio::test(start_paused = true)]
async fn a_follower_takes_over_from_a_dead_leader_when_its_term_is_up() {
    let mut replicas = Replicas::start(2).await;
    replicas.kill(0);
    assert_eq!(replicas.leaders_during(TERM * 9 / 10).await, [None]);
    assert_eq!(replicas.leader_after(MOMENT).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_ends_its_term_before_another_begins() {
    for fault in [Fault::Hang, Fault::LoseRequest, Fault::Refuse(500)] {
        let replicas = Replicas::start(2).await;
        let term = replicas.all[0].daemon.leadership.term().unwrap();
        replicas.all[0].network.fail_all("leases", fault);
        assert_eq!(replicas.leaders_during(TERM + MOMENT).await, [Some(0), None, Some(1)], "{fault:?}");
        assert!(term.is_cancelled());

        replicas.all[0].network.heal();
        assert_eq!(replicas.leaders_during(2 * TERM).await, [Some(1)]);
        assert_eq!(replicas.known_to(0).as_deref(), Some("1"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_term_counts_from_the_request_that_renewed_it_and_not_from_the_reply() {
    let replicas = Replicas::start(2).await;
    let mut first = Some(Fault::DelayReply(TERM * 6 / 10));
    replicas.all[0].network.disturb(move |_| first.take().or(Some(Fault::Hang)));
    assert_eq!(replicas.leaders_during(2 * TERM).await, [Some(0), None, Some(1)]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_to_a_renewal_does_not_cost_the_lead() {
    let replicas = Replicas::start(2).await;
    let term = replicas.all[0].daemon.leadership.term().unwrap();
    replicas.all[0].network.fail_next_write("leases", Fault::LoseReply);
    assert_eq!(replicas.leaders_during(3 * TERM).await, [Some(0)]);
    assert!(!term.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_won_and_lost_the_reply_does_not_wait_out_its_own_term() {
    let replicas = Replicas::start(2).await;
    replicas.all[1].network.fail_next_write("leases", Fault::LoseReply);
    replicas.all[0].daemon.shutdown.cancel();
    assert_eq!(replicas.leader_after(MOMENT).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_shuts_down_hands_over_at_once() {
    let replicas = Replicas::start(2).await;
    replicas.all[0].daemon.shutdown.cancel();
    assert_eq!(replicas.leader_after(MOMENT).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_leader_hands_over_although_the_shutdown_cut_off_a_renewal() {
    let replicas = Replicas::start(2).await;
    replicas.all[0].network.fail_next_write("leases", Fault::DelayReply(TERM));
    sleep(MOMENT).await;
    replicas.all[0].daemon.shutdown.cancel();
    assert_eq!(replicas.leader_after(MOMENT).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_shuts_down_leaves_the_lease_alone() {
    let replicas = Replicas::start(2).await;
    let before = replicas.api.all("leases");
    replicas.all[1].daemon.shutdown.cancel();
    settle().await;
    assert!(replicas.tasks[1].as_ref().unwrap().is_finished());
    assert_eq!(replicas.api.all("leases"), before);
}

#[tokio::test(start_paused = true)]
async fn deleting_the_lease_makes_no_second_leader() {
    let replicas = Replicas::start(2).await;
    replicas.api.delete("leases", &replicas.api.all("leases")[0]);
    assert_eq!(replicas.leaders_during(2 * TERM).await, [Some(0)]);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_lease_of_a_dead_leader_is_made_again() {
    let mut replicas = Replicas::start(2).await;
    replicas.kill(0);
    replicas.api.delete("leases", &replicas.api.all("leases")[0]);
    assert_eq!(replicas.leader_after(TERM + MOMENT).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_clock_is_years_behind_keeps_the_lead_while_it_renews() {
    let mut replicas = Replicas::default();
    replicas.add().await;
    for _ in 0..10 {
        replicas.api.put("leases", renewed_by_stranger("2001-01-01T00:00:00.000000Z", TERM.as_secs()));
        assert_eq!(replicas.leaders_during(TERM / 2).await, [None]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_leader_whose_clock_is_years_ahead_gets_the_term_that_it_wrote_and_no_more() {
    let mut replicas = Replicas::default();
    replicas.api.put("leases", renewed_by_stranger("2999-01-01T00:00:00.000000Z", 3 * TERM.as_secs()));
    replicas.add().await;
    assert_eq!(replicas.leaders_during(TERM * 29 / 10).await, [None]);
    assert_eq!(replicas.leader_after(MOMENT).await, Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_replica_with_a_watch_that_is_not_synced_does_not_take_the_lead() {
    let replicas = Replicas::start(2).await;
    replicas.all[1].set_pods_synced(false);
    replicas.all[0].daemon.shutdown.cancel();
    assert_eq!(replicas.leader_after(2 * TERM).await, None);
    replicas.all[1].set_pods_synced(true);
    assert_eq!(replicas.leader_after(MOMENT).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_winner_accepts_no_write_until_it_has_read_its_predecessors_records() {
    let replicas = Replicas::start(2).await;
    replicas.all[1].network.fail_all("tenancies", Fault::LoseRequest);
    replicas.all[0].daemon.shutdown.cancel();
    assert_eq!(replicas.leader_after(TERM).await, None);
    replicas.all[1].network.heal();
    assert_eq!(replicas.leader_after(MOMENT).await, Some(1));
}

/// What happens to one request about the Lease.
fn weather() -> impl Strategy<Value = Option<Fault>> {
    let delay = || (0..12_000_u64).prop_map(Duration::from_millis);
    prop_oneof![
        4 => Just(None),
        1 => Just(Some(Fault::LoseRequest)),
        1 => Just(Some(Fault::LoseReply)),
        1 => Just(Some(Fault::Hang)),
        2 => delay().prop_map(|delay| Some(Fault::DelayRequest(delay))),
        2 => delay().prop_map(|delay| Some(Fault::DelayReply(delay))),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 64, ..ProptestConfig::default()
    })]

    #[test]
    fn no_run_of_faults_makes_two_leaders_and_one_leads_afterwards(faults in vec(vec(weather(), 0..30), 3)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let replicas = Replicas::start(faults.len()).await;
            for (replica, faults) in replicas.all.iter().zip(faults) {
                let mut faults = faults.into_iter();
                replica.network.disturb(move |call| if call.plural == "leases" { faults.next()? } else { None });
            }
            replicas.leaders_during(6 * TERM).await;
            for replica in &replicas.all {
                replica.network.heal();
            }
            assert!(replicas.leader_after(3 * TERM).await.is_some());
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_see_the_cluster_hands_over_and_turns_unready() {
    let replicas = Replicas::start(2).await;
    let first = &replicas.all[0];
    first.network.fail_all("pods", Fault::Refuse(403));
    replicas.api.end_watches();
    assert_eq!(replicas.leader_after(MAX_ESSENTIAL_OUTAGE / 2).await, Some(0));
    assert!(first.daemon.reader.is_ready());
    assert_eq!(replicas.leader_after(MAX_ESSENTIAL_OUTAGE / 2 + 2 * MOMENT).await, Some(1));
    assert!(!first.daemon.reader.is_ready());

    first.network.heal();
    assert_eq!(replicas.leader_after(2 * TERM).await, Some(1));
    assert!(first.daemon.reader.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_leader_keeps_leading_without_a_watch_that_only_one_feature_needs() {
    for plural in ["certificates", "nodes", "tunings", "reservations"] {
        let replicas = Replicas::start(2).await;
        replicas.all[0].network.fail_all(plural, Fault::Refuse(403));
        replicas.api.end_watches();
        assert_eq!(replicas.leaders_during(3 * MAX_ESSENTIAL_OUTAGE).await, [Some(0)], "{plural}");
        assert!(replicas.all[0].daemon.reader.is_ready());
    }
}
