//! The index's version logic, against a model of an API server whose messages arrive in any order.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
};

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{store::Index, versions::Origin};
use crate::{
    builder::object::Kind,
    cluster::source::WatchSource,
    lease::{LeaseId, LeaseNamespace},
    observed::priority::Priority,
    settings::Settings,
};

const SERVICES: WatchSource = WatchSource::Objects(Kind::Service);
const NAMES: [&str; 2] = ["web", "db"];

/// A Service whose uid is its version, so that a reader of the index can tell which version it has.
fn service(name: &str, version: u64) -> Value {
    let version = version.to_string();
    let namespace = LeaseNamespace::of(&LeaseId::example());
    json!({"metadata": {"namespace": namespace, "name": name, "uid": version, "resourceVersion": version}})
}

fn version_in(index: &Index, name: &str) -> Option<u64> {
    let lease = index.lease(&LeaseNamespace::of(&LeaseId::example()));
    lease.objects.get(&(Kind::Service, name.into())).map(|live| live.uid.parse().unwrap())
}

fn empty_index() -> Index {
    Index::new(Settings::default(), |_| {})
}

fn list(index: &Index, services: &[Value], version: u64) {
    index.begin_listing(SERVICES);
    for service in services {
        index.put(SERVICES, service, Origin::List);
    }
    index.end_listing(SERVICES, version);
}

/// One step of a generated history.
#[derive(Debug, Clone, Copy)]
enum Happening {
    /// We create or update an object. The reply is now on its way.
    WeWrite(&'static str),
    AnotherWrites(&'static str),
    Deleted(&'static str),
    /// One of the replies that are on their way arrives.
    Reply(usize),
    /// The watch breaks, and a new list is asked for.
    Relist,
    /// The list or the watch takes its next step.
    Feed,
}

fn happening() -> impl Strategy<Value = Happening> {
    let name = || proptest::sample::select(&NAMES[..]);
    prop_oneof![
        3 => name().prop_map(Happening::WeWrite),
        1 => name().prop_map(Happening::AnotherWrites),
        2 => name().prop_map(Happening::Deleted),
        3 => (0..4_usize).prop_map(Happening::Reply),
        1 => Just(Happening::Relist),
        6 => Just(Happening::Feed),
    ]
}

/// One write to the API server. Its version is its position in the history, counted from 1.
struct ServerWrite {
    name: &'static str,
    is_deletion: bool,
}

/// How far the list and the watch have got.
enum FeedState {
    ListAsked,
    Listing { version: u64, unsent: VecDeque<(&'static str, u64)> },
    Watching,
}

/// An API server and an index, with the messages that are on their way between them.
struct Model {
    index: Index,
    history: Vec<ServerWrite>,
    replies: Vec<(&'static str, u64)>,
    feed: FeedState,
    /// The version up to which lists and the watch have told the index everything.
    fed_to: u64,
    /// The latest version of each object that a reply or a list's item has shown to the index.
    shown: BTreeMap<&'static str, u64>,
}

impl Model {
    fn new() -> Self {
        let index = empty_index();
        Self {
            index,
            history: Vec::new(),
            replies: Vec::new(),
            feed: FeedState::Watching,
            fed_to: 0,
            shown: BTreeMap::new(),
        }
    }

    fn latest(&self) -> u64 {
        self.history.len() as u64
    }

    /// The version that the object had when the server was at `time`, if it existed.
    fn version_at(&self, name: &str, time: u64) -> Option<u64> {
        let (version, change) = (1..=time).zip(&self.history).filter(|(_, change)| change.name == name).last()?;
        (!change.is_deletion).then_some(version)
    }

    fn note_shown(&mut self, name: &'static str, version: u64) {
        let shown = self.shown.entry(name).or_default();
        *shown = version.max(*shown);
    }

    fn apply(&mut self, happening: Happening) {
        match happening {
            Happening::WeWrite(name) => {
                self.history.push(ServerWrite { name, is_deletion: false });
                self.replies.push((name, self.latest()));
            }
            Happening::AnotherWrites(name) => self.history.push(ServerWrite { name, is_deletion: false }),
            Happening::Deleted(name) if self.version_at(name, self.latest()).is_some() => {
                self.history.push(ServerWrite { name, is_deletion: true });
            }
            Happening::Reply(which) if !self.replies.is_empty() => {
                let (name, version) = self.replies.remove(which % self.replies.len());
                self.index.put(SERVICES, &service(name, version), Origin::Write);
                self.note_shown(name, version);
            }
            Happening::Deleted(_) | Happening::Reply(_) => {}
            Happening::Relist => {
                self.index.begin_listing(SERVICES);
                self.feed = FeedState::ListAsked;
            }
            Happening::Feed => self.feed(),
        }
    }

    fn feed(&mut self) {
        match &mut self.feed {
            FeedState::ListAsked => {
                let version = self.latest();
                let items = NAMES.into_iter().filter_map(|name| Some((name, self.version_at(name, version)?)));
                self.feed = FeedState::Listing { version, unsent: items.collect() };
            }
            FeedState::Listing { version, unsent } => {
                if let Some((name, version)) = unsent.pop_front() {
                    self.index.put(SERVICES, &service(name, version), Origin::List);
                    self.note_shown(name, version);
                } else {
                    self.index.end_listing(SERVICES, *version);
                    self.fed_to = *version;
                    self.feed = FeedState::Watching;
                }
            }
            FeedState::Watching => {
                let Some(change) = self.history.get(usize::try_from(self.fed_to).unwrap()) else { return };
                self.fed_to += 1;
                if change.is_deletion {
                    self.index.delete(SERVICES, &service(change.name, self.fed_to));
                } else {
                    self.index.put(SERVICES, &service(change.name, self.fed_to), Origin::Watch);
                }
            }
        }
    }

    /// Checks that the index has each object as it was at the latest moment that any message has told of.
    fn check(&self) -> Result<(), TestCaseError> {
        for name in NAMES {
            let known_to = self.fed_to.max(self.shown.get(name).copied().unwrap_or(0));
            prop_assert_eq!(version_in(&self.index, name), self.version_at(name, known_to), "{}", name);
        }
        Ok(())
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn the_index_has_the_latest_that_it_was_told_in_whatever_order(happenings in vec(happening(), 0..40)) {
        let mut model = Model::new();
        for happening in happenings {
            model.apply(happening);
            model.check()?;
        }
    }
}

#[test]
fn a_late_reply_does_not_bring_back_an_object_that_was_deleted_before_a_list() {
    let index = empty_index();
    list(&index, &[], 2);
    index.put(SERVICES, &service("web", 1), Origin::Write);
    assert_eq!(version_in(&index, "web"), None);
}

#[test]
fn of_the_replies_during_a_list_only_those_newer_than_the_list_outlast_it() {
    let index = empty_index();
    index.begin_listing(SERVICES);
    index.put(SERVICES, &service("web", 1), Origin::Write);
    index.put(SERVICES, &service("db", 3), Origin::Write);
    index.end_listing(SERVICES, 2);
    assert_eq!(version_in(&index, "web"), None);
    assert_eq!(version_in(&index, "db"), Some(3));
}

#[test]
fn a_list_from_a_restored_etcd_replaces_rows_with_higher_versions() {
    let index = empty_index();
    list(&index, &[service("web", 90), service("db", 91)], 100);
    list(&index, &[service("web", 5)], 10);
    assert_eq!(version_in(&index, "web"), Some(5));
    assert_eq!(version_in(&index, "db"), None);

    index.put(SERVICES, &service("db", 11), Origin::Write);
    assert_eq!(version_in(&index, "db"), Some(11));
}

#[test]
fn a_write_is_settled_by_its_reply_even_if_the_watch_was_first() {
    let index = empty_index();
    let is_settled =
        || index.lease(&LeaseNamespace::of(&LeaseId::example())).objects[&(Kind::Service, "web".into())].settled;
    index.put(SERVICES, &service("web", 1), Origin::Watch);
    assert!(!is_settled());
    index.put(SERVICES, &service("web", 1), Origin::Write);
    assert!(is_settled());
}

#[test]
fn a_lease_is_reported_when_it_changes_and_not_when_it_is_listed_again() {
    let reported = Arc::new(Mutex::new(Vec::new()));
    let index = Index::new(Settings::default(), {
        let reported = reported.clone();
        move |change| reported.lock().unwrap().push(change.namespace)
    });
    list(&index, &[service("web", 1)], 1);
    list(&index, &[service("web", 1)], 1);
    assert_eq!(*reported.lock().unwrap(), [LeaseNamespace::of(&LeaseId::example())]);

    index.delete(SERVICES, &service("web", 2));
    assert_eq!(reported.lock().unwrap().len(), 2);
    assert!(index.leases().is_empty());
}

/// The priorities with which leases are reported, when an index that has one lease gets this object.
fn reports_after(settings: &[(&str, &str)], source: WatchSource, object: &Value) -> Vec<Priority> {
    let reported = Arc::new(Mutex::new(Vec::new()));
    let index = Index::new(Settings::from_pairs(settings.iter().copied()).unwrap(), {
        let reported = reported.clone();
        move |change| reported.lock().unwrap().push(change.priority)
    });
    list(&index, &[service("web", 1)], 1);
    index.environment();
    reported.lock().unwrap().clear();
    index.put(source, object, Origin::Watch);
    reported.lock().unwrap().clone()
}

#[test]
fn a_node_that_joins_causes_a_sweep_only_if_pods_could_reach_its_address() {
    let joins = |settings: &[(&str, &str)], address: &str| {
        let node =
            json!({"metadata": {"name": "new"}, "status": {"addresses": [{"type": "InternalIP", "address": address}]}});
        reports_after(settings, WatchSource::Nodes, &node)
    };
    for closed in ["10.0.0.7", "192.168.1.7", "100.64.0.7", "2001:db8::7"] {
        assert_eq!(joins(&[], closed), [], "{closed}");
    }
    assert_eq!(joins(&[], "203.0.113.7"), [Priority::Sweep]);
    assert_eq!(joins(&[("deployment-ipv6", "true")], "2001:db8::7"), [Priority::Sweep]);
    assert_eq!(joins(&[("deployment-egress-allowed-ranges", "10.0.0.0/24")], "10.0.0.7"), [Priority::Sweep]);
}

#[test]
fn only_a_router_on_its_nodes_network_adds_that_nodes_address() {
    let starts = |name: &str, host_network: bool| {
        let pod = json!({
            "metadata": {"name": "pod", "namespace": "other", "labels": {"app.kubernetes.io/name": name}},
            "spec": {"hostNetwork": host_network},
            "status": {"podIP": "10.0.0.7"},
        });
        reports_after(&[], WatchSource::OtherPods, &pod)
    };
    assert_eq!(starts("ingress-nginx", true), [Priority::Sweep]);
    assert_eq!(starts("ingress-nginx", false), []);
    assert_eq!(starts("kube-proxy", true), []);
}
