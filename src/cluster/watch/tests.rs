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

use super::{MAX_PAGE_OBJECTS, MAX_SILENCE, keep_watching};
use crate::{
    builder::object::Kind,
    cluster::{
        handle::Cluster,
        in_memory::{ApiServer, Fault, Network},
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

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_or_falls_silent_goes_on_with_no_new_list() {
    let api = ApiServer::default();
    let (index, network) = start_watching(&api);
    sleep(MOMENT).await;
    let web = api.put("services", service("web"));
    sleep(MOMENT).await;
    assert_eq!(names(&index), ["web"]);

    let lists = Arc::new(AtomicUsize::new(0));
    let mut first_watch = Some(Fault::Hang);
    network.disturb({
        let lists = lists.clone();
        move |call| {
            lists.fetch_add(usize::from(!call.is_watch()), Ordering::Relaxed);
            first_watch.take()
        }
    });
    api.end_watches();
    api.delete("services", &web);
    api.put("services", service("db"));
    sleep(MAX_SILENCE + MOMENT).await;
    assert_eq!(names(&index), ["db"]);
    assert_eq!(lists.load(Ordering::Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn a_broken_watch_keeps_what_it_saw_until_a_new_list_shows_it_gone() {
    let api = ApiServer::default();
    let web = api.put("services", service("web"));
    let (index, network) = start_watching(&api);
    let is_synced = || !index.sync_state.borrow().unsynced.contains(&SERVICES);
    sleep(MOMENT).await;
    assert!(is_synced());

    network.fail_all("services", Fault::LoseRequest);
    api.end_watches();
    api.delete("services", &web);
    sleep(Duration::from_mins(1)).await;
    assert!(!is_synced());
    assert_eq!(names(&index), ["web"]);

    network.heal();
    sleep(Duration::from_secs(5)).await;
    assert!(is_synced());
    assert_eq!(names(&index), [""; 0]);
}
