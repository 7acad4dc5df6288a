//! Lists and watches, from an API server in memory to the index.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::sleep;

use super::keep_watching;
use crate::{
    builder::object::Kind,
    cluster::{
        client::MAX_PAGE_OBJECTS,
        handle::Cluster,
        in_memory::{ApiServer, Call, Fault, Network},
        index::{Index, Origin},
        source::WatchSource,
    },
    lease::{LeaseId, LeaseNamespace},
    settings::Settings,
};

const SERVICES: WatchSource = WatchSource::Objects(Kind::Service);
const MOMENT: Duration = Duration::from_secs(1);

fn service(name: &str) -> Value {
    json!({"metadata": {"namespace": LeaseNamespace::of(&LeaseId::example()), "name": name}})
}

fn start_watching(api: &ApiServer) -> (Arc<Index>, Network) {
    let settings = Settings::default();
    let (client, network) = api.connect(&settings);
    let index = Arc::new(Index::new(settings, |_| {}));
    let cluster = Cluster { client, index: index.clone(), manifest_namespace: "lease".into() };
    tokio::spawn(keep_watching(cluster, SERVICES, Arc::default()));
    (index, network)
}

fn names(index: &Index) -> Vec<String> {
    index.lease(&LeaseNamespace::of(&LeaseId::example())).objects.keys().map(|(_, name)| name.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn every_page_of_a_list_is_read() {
    let api = ApiServer::default();
    for number in 0..=MAX_PAGE_OBJECTS {
        api.put("services", service(&format!("web-{number}")));
    }
    let (index, _) = start_watching(&api);
    sleep(MOMENT).await;
    assert_eq!(names(&index).len(), MAX_PAGE_OBJECTS as usize + 1);
}

#[tokio::test(start_paused = true)]
async fn the_index_learns_the_version_of_an_empty_list() {
    let api = ApiServer::default();
    let late_reply = api.put("services", service("web"));
    api.delete("services", &late_reply);
    let (index, _) = start_watching(&api);
    sleep(MOMENT).await;
    index.put(SERVICES, &late_reply, Origin::Write);
    assert_eq!(names(&index), [""; 0]);
}

/// Lets `rule` say what happens to each request, and gives the number of those that `counts` picks.
fn count_requests(
    network: &Network,
    counts: fn(&Call) -> bool,
    mut rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static,
) -> impl Fn() -> usize {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    network.disturb(move |call| {
        counter.fetch_add(counts(call).into(), Ordering::Relaxed);
        rule(call)
    });
    move || count.load(Ordering::Relaxed)
}

fn is_synced(index: &Index) -> bool {
    index.sync_state.borrow().is_synced(SERVICES)
}

fn failures(index: &Index) -> u64 {
    index.sync_state.borrow().failures.get(&SERVICES).copied().unwrap_or(0)
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_is_no_failure_and_needs_no_new_list() {
    let (index, network) = start_watching(&ApiServer::default());
    sleep(MOMENT).await;
    let lists = count_requests(&network, Call::is_list, |_| None);
    sleep(Duration::from_hours(1)).await;
    assert_eq!((is_synced(&index), failures(&index), lists()), (true, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_noticed_within_90_seconds_and_goes_on_with_no_new_list() {
    for fault in [Fault::Silence, Fault::Hang] {
        let api = ApiServer::default();
        let web = api.put("services", service("web"));
        let (index, network) = start_watching(&api);
        sleep(MOMENT).await;

        let mut first_watch = Some(fault);
        let lists = count_requests(&network, Call::is_list, move |_| first_watch.take());
        api.end_watches();
        api.delete("services", &web);
        api.put("services", service("db"));
        sleep(Duration::from_secs(90)).await;
        assert_eq!((names(&index), failures(&index), lists()), (vec!["db".into()], 1, 0), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_watch_keeps_what_it_saw_and_then_resumes_with_no_new_list() {
    let api = ApiServer::default();
    let web = api.put("services", service("web"));
    let (index, network) = start_watching(&api);
    sleep(MOMENT).await;
    assert!(is_synced(&index));

    network.fail_all("services", Fault::LoseRequest);
    api.end_watches();
    api.delete("services", &web);
    sleep(Duration::from_mins(1)).await;
    assert!(!is_synced(&index));
    assert_eq!(names(&index), ["web"]);

    let lists = count_requests(&network, Call::is_list, |_| None);
    sleep(Duration::from_secs(5)).await;
    assert_eq!((is_synced(&index), names(&index), lists()), (true, vec![], 0));
}

#[tokio::test(start_paused = true)]
async fn a_watch_whose_events_are_gone_lists_again_and_is_no_failure() {
    let api = ApiServer::default();
    let (index, network) = start_watching(&api);
    sleep(MOMENT).await;
    let mut first_watch = Some(Fault::Refuse(410));
    let lists = count_requests(&network, Call::is_list, move |_| first_watch.take());
    api.end_watches();
    sleep(MOMENT).await;
    assert_eq!((is_synced(&index), failures(&index), lists()), (true, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_watch_is_not_resumed_from_a_version_that_a_restored_etcd_has_not_reached() {
    let api = ApiServer::default();
    for name in ["a", "b", "c"] {
        api.put("services", service(name));
    }
    let (index, network) = start_watching(&api);
    sleep(MOMENT).await;
    network.fail_all("services", Fault::LoseRequest);
    api.end_watches();
    sleep(MOMENT).await;
    api.rewind(1);
    api.put("services", service("d"));
    network.heal();
    sleep(Duration::from_secs(5)).await;
    assert_eq!(names(&index), ["a", "d"]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_gets_no_answer_is_given_up_and_sent_again() {
    for fault in [Fault::Silence, Fault::Hang] {
        let (index, network) = start_watching(&ApiServer::default());
        let mut first_list = Some(fault);
        network.disturb(move |_| first_list.take());
        sleep(Duration::from_secs(35)).await;
        assert_eq!((is_synced(&index), failures(&index)), (true, 1), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_watch_waits_for_as_long_as_it_is_asked_to() {
    for (seconds, expected) in [(5, 12), (25, 3)] {
        let (index, network) = start_watching(&ApiServer::default());
        let requests = count_requests(&network, |_| true, move |_| Some(Fault::Throttle(seconds)));
        sleep(Duration::from_secs(59)).await;
        assert!((2..=expected).contains(&requests()), "{} requests against a pause of {seconds} s", requests());
        assert!(!is_synced(&index));
    }
}

#[tokio::test(start_paused = true)]
async fn a_role_that_allows_the_list_and_forbids_the_watch_causes_one_list() {
    let (index, network) = start_watching(&ApiServer::default());
    let lists = count_requests(&network, Call::is_list, |call| call.is_watch().then_some(Fault::Refuse(403)));
    sleep(Duration::from_mins(10)).await;
    assert_eq!((is_synced(&index), lists()), (false, 1));
}

#[tokio::test(start_paused = true)]
async fn a_crd_that_is_not_served_at_the_start_is_a_fault_only_if_that_lasts() {
    for fault in [Fault::Refuse(404), Fault::FillCache] {
        let (index, network) = start_watching(&ApiServer::default());
        network.fail_all("services", fault);
        sleep(MOMENT).await;
        assert_eq!(index.sync_state.borrow().broken().count(), 0);
        sleep(10 * MOMENT).await;
        assert_eq!(index.sync_state.borrow().broken().count(), 1);
    }
}
