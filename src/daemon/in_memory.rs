//! A replica of the daemon on an API server in memory, for tests on a paused clock.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Daemon, leadership::Leader};
use crate::{
    builder::object::Kind,
    cluster::{
        self,
        election::Contact,
        in_memory::{ApiServer, Fault, Network},
        source::WatchSource,
    },
    intake::request::{LeaseCommand, LeaseRequest},
    lease::LeaseId,
    record::audit::Actor,
    sdl::sample::sdl,
    settings::Settings,
};

/// A daemon of which only the watches run. Each test starts the part that it is about.
pub(crate) struct Replica {
    pub daemon: Daemon,
    pub network: Network,
}

impl Replica {
    /// Returns once its index is filled.
    pub async fn start(api: &ApiServer, settings: &[(&str, &str)]) -> Self {
        Self::start_forbidden(api, settings, "").await
    }

    /// Starts one whose every request for the resource `plural` is answered with 403.
    pub async fn start_forbidden(api: &ApiServer, settings: &[(&str, &str)], plural: &'static str) -> Self {
        let domain = ("deployment-ingress-domain", "ingress.test");
        let settings = Settings::from_pairs(settings.iter().copied().chain([domain])).unwrap();
        let (client, network) = api.connect(&settings);
        network.fail_all(plural, Fault::Refuse(403));
        let daemon = Daemon::new(client, settings, CancellationToken::new());
        tokio::spawn(cluster::watch::run(daemon.cluster.clone(), daemon.reinstall.clone()));
        daemon.reader.wait_until_synced().await.unwrap();
        Self { daemon, network }
    }

    /// Marks the watch of pods, which is essential, as synced or as listing.
    pub fn set_pods_synced(&self, is_synced: bool) {
        let pods = WatchSource::Objects(Kind::Pod);
        let sync_state = &self.daemon.cluster.index.sync_state;
        sync_state.send_modify(|state| if is_synced { state.mark_synced(pods) } else { state.mark_listing(pods) });
    }

    /// Makes it accept writes, with no election. Cancelling the token ends its term.
    pub fn appoint(&self) -> CancellationToken {
        let term = CancellationToken::new();
        self.daemon.leadership.fence.open_until(Instant::now() + Duration::from_hours(24));
        self.daemon.leadership.set(Leader::Us(term.clone()));
        term
    }
}

/// Lets every task run until it waits. The clock is paused, so this takes no real time.
pub(crate) async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

pub(crate) fn contact(name: &str) -> Contact {
    Contact { address: name.into(), certificate: format!("the certificate of {name}") }
}

pub(crate) fn lease(dseq: u64) -> LeaseId {
    let example = LeaseId::example();
    format!("{}/{dseq}/1/1/{}", example.owner(), example.provider()).parse().unwrap()
}

/// A new request to deploy one service, `web`, that leases this many CPUs.
pub(crate) fn deploy(dseq: u64, cpus: u32) -> LeaseRequest {
    let document = sdl(&json!({"web": {"cpu": cpus}}));
    let command = LeaseCommand::deploy(document, None);
    LeaseRequest {
        id: crate::base::request_id::new_request_id(),
        lease: lease(dseq),
        command,
        by: Actor::tenant().into(),
    }
}

pub(crate) fn node(cpus: u32) -> Value {
    json!({
        "metadata": {"name": "node", "labels": {"akash.network": "true"}},
        "status": {
            "allocatable": {"cpu": cpus.to_string(), "memory": "64Gi", "ephemeral-storage": "64Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}
