//! A leader's writes at the end of its term, against an API server in memory.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    builder::{Builder, object::Kind},
    cluster::{
        Cluster,
        client::KubeError,
        fence::WriteFence,
        in_memory::{ApiServer, Fault, Network},
        index::{Index, Origin},
        source::WatchSource,
    },
    lease::{LeaseId, LeaseNamespace},
    manifest::Group,
    plan::operation::{Action, Existing, Graph, PatchedField, REPLICAS_POINTER, Subject},
    settings::Settings,
};

const TERM: Duration = Duration::from_secs(10);

/// A leader whose term has just begun, and whose index does not hear of others' writes.
struct Leader {
    api: ApiServer,
    cluster: Cluster,
    network: Network,
}

impl Leader {
    fn start(has_deployment: bool) -> Self {
        let api = ApiServer::default();
        api.put("configmaps", json!({"metadata": {"name": "earlier"}}));
        let settings = Settings::default();
        let (client, network) = api.connect(&settings);
        let fence = WriteFence::default();
        fence.open_until(Instant::now() + TERM);
        let index = Arc::new(Index::new(settings, |_| {}));
        let cluster = Cluster { client: client.with_fence(fence), index, manifest_namespace: "lease".into() };
        let leader = Self { api, cluster, network };
        if has_deployment {
            let stored = leader.another_sets_replicas(1);
            leader.cluster.index.put(WatchSource::Objects(Kind::Deployment), &stored, Origin::List);
        }
        leader
    }

    fn another_sets_replicas(&self, replicas: u32) -> Value {
        let metadata = json!({"name": "web", "namespace": namespace()});
        self.api.put("deployments", json!({"metadata": metadata, "spec": {"replicas": replicas}}))
    }

    /// The Deployment's replicas, or `None` if it does not exist.
    fn replicas(&self) -> Option<u64> {
        self.api.all("deployments").first()?["spec"]["replicas"].as_u64()
    }

    async fn perform(&self, action: Action) -> Option<KubeError> {
        let mut graph = Graph::default();
        graph.add(action, &[]);
        self.cluster.execute(&namespace(), &graph).await.remove(0).error
    }
}

fn namespace() -> LeaseNamespace {
    LeaseNamespace::of(&LeaseId::example())
}

/// Each way to write the Deployment, with whether that exists before, and the replicas that it has after.
fn writes() -> [(Action, bool, Option<u64>); 4] {
    let group = Group { name: String::new(), services: Vec::new() };
    let content = json!({"spec": {"replicas": 3}});
    let object =
        Builder::new(&LeaseId::example(), &group, &Settings::default()).object(Kind::Deployment, "web", content);
    let target = Existing { subject: Subject::Object(Kind::Deployment), name: "web".into(), uid: "uid-2".into() };
    let fields = vec![PatchedField { pointer: REPLICAS_POINTER, value: 3.into() }];
    [
        (Action::create(object.clone()), false, Some(3)),
        (Action::Update(object), true, Some(3)),
        (Action::Patch { target: target.clone(), fields }, true, Some(3)),
        (Action::delete(target), true, None),
    ]
}

#[tokio::test(start_paused = true)]
async fn no_write_starts_once_the_term_is_over() {
    for (action, exists, _) in writes() {
        let leader = Leader::start(exists);
        let before = leader.replicas();
        sleep(TERM).await;
        assert!(matches!(leader.perform(action.clone()).await, Some(KubeError::NotLeading)), "{action}");
        assert_eq!(leader.replicas(), before, "{action}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_held_up_does_not_undo_the_next_leaders() {
    for (action, exists, _) in writes() {
        let leader = Leader::start(exists);
        leader.network.fail_next_write("deployments", Fault::DelayRequest(2 * TERM));
        let next_leader = async {
            sleep(TERM).await;
            leader.another_sets_replicas(0);
        };
        tokio::join!(leader.perform(action.clone()), next_leader);
        assert_eq!(leader.replicas(), Some(0), "{action}");
    }
}

#[tokio::test(start_paused = true)]
async fn within_its_term_a_write_goes_through_although_its_object_has_changed() {
    for (action, exists, replicas) in writes() {
        let leader = Leader::start(exists);
        leader.another_sets_replicas(2);
        assert!(leader.perform(action.clone()).await.is_none(), "{action}");
        assert_eq!(leader.replicas(), replicas, "{action}");
    }
}
