//! The parts of a running daemon, and the supervisor that runs its controllers.
//!
//! ```text
//! edges ──reads──▶ Reader ◀── index ◀── watches
//!   └────writes──▶ Writer ──on the leader──▶ Store ──▶ API server
//!                    └──on a follower──▶ the leader's peer port
//! ```
//!
//! A daemon holds nothing that is not also in the cluster, so it may die at any instruction.

mod candidate;
pub(crate) mod certificate_secrets;
pub(crate) mod event_feed;
pub(crate) mod health;
#[cfg(test)]
pub(crate) mod in_memory;
pub(crate) mod journal;
pub(crate) mod known_certificates;
pub(crate) mod leadership;
mod lease_metrics;
pub(crate) mod metrics;
pub(crate) mod peer;
pub(crate) mod queue;
pub(crate) mod reader;
mod scrape;
pub(crate) mod store;
pub(crate) mod supervisor;
pub(crate) mod usage;
mod usage_metrics;
pub(crate) mod write;
pub(crate) mod writer;

use std::sync::Arc;

use event_feed::EventFeed;
use journal::SharedJournal;
use leadership::Leadership;
use metrics::Metrics;
use queue::Queue;
use reader::{Reader, chain_view::ChainView};
use store::Store;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use writer::Writer;

use crate::{
    cluster::{Cluster, client::KubeClient, index::Index},
    settings::Settings,
};

/// The parts of one replica. An edge or a controller is given only those that it needs.
#[derive(Clone)]
pub(crate) struct Daemon {
    pub cluster: Cluster,
    /// The cluster as the leader's controllers reach it. It starts no write once the term is over.
    pub fenced_cluster: Cluster,
    pub reader: Reader,
    pub writer: Writer,
    pub store: Arc<Store>,
    pub leadership: Leadership,
    pub queue: Arc<Queue>,
    pub metrics: Arc<Metrics>,
    pub journal: SharedJournal,
    /// Where the chain follower publishes what it has seen.
    pub chain_view: watch::Sender<Arc<ChainView>>,
    pub chain_events: EventFeed,
    /// Notified when a CRD or the manifests namespace seems to be gone.
    pub reinstall: Arc<Notify>,
    /// Cancelled when the process is asked to stop.
    pub shutdown: CancellationToken,
}

impl Daemon {
    /// Connects the parts. Nothing runs until a [`supervisor::Supervisor`] starts it.
    pub fn new(client: KubeClient, settings: Settings, shutdown: CancellationToken) -> Self {
        let queue = Arc::new(Queue::default());
        let metrics = Arc::new(Metrics::new(client.request_counts()));
        let manifest_namespace = settings.manifest_namespace.as_str().into();
        let index = Index::new(settings, {
            let queue = queue.clone();
            move |change| queue.add(&change.namespace, change.priority)
        });
        let cluster = Cluster { client, index: Arc::new(index), manifest_namespace };

        let chain_view = watch::Sender::default();
        let journal = SharedJournal::default();
        let leadership = Leadership::default();
        let reinstall = Arc::new(Notify::new());
        let reader = Reader::new(cluster.clone(), chain_view.subscribe(), shutdown.clone());
        let fenced_cluster = cluster.through(cluster.client.with_fence(leadership.fence.clone()));
        let store = Store::new(fenced_cluster.clone(), reader.clone(), journal.clone(), reinstall.clone(), &metrics);
        let store = Arc::new(store);
        let writer = Writer::new(reader.clone(), leadership.clone(), store.clone(), cluster.clone());
        Self {
            cluster,
            fenced_cluster,
            reader,
            writer,
            store,
            leadership,
            queue,
            metrics,
            journal,
            chain_view,
            chain_events: EventFeed::default(),
            reinstall,
            shutdown,
        }
    }
}
