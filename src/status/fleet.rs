//! What a location tells a fleet about one lease.

use jiff::Timestamp;

use super::summary::{self, LeaseState};
use crate::{
    builder::ports,
    observed::lease::Observed,
    record::{revision::Revision, tenancy::LeaseRecord},
    rollout::{canary::Canary, fleet_ramp, layout::Side},
    settings::Settings,
    steps::StepKind,
};

/// One version of the manifest, as the lease runs it.
pub(crate) struct VersionReport {
    pub version: String,
    pub state: &'static str,
    /// Its percentage of the traffic.
    pub share: u32,
    /// How many of its pods are ready.
    pub healthy: usize,
    /// How many pods it has, or should have once it takes all the traffic.
    pub total: usize,
    pub restarts: u32,
}

/// How one lease of a fleet's application stands.
#[derive(Default)]
pub(crate) struct LocationReport {
    /// The share that the steps of the wanted revision have reached. Pod counts may only come near it.
    pub reached: u32,
    /// The lease lacks pods that it has had.
    pub is_degraded: bool,
    /// An abort's own revision has failed.
    pub has_failed_rollback: bool,
    /// The version of the wanted revision, and then the deployed one if that still runs.
    pub versions: Vec<VersionReport>,
    /// The addresses at which the public reaches the lease.
    pub public: Vec<String>,
    /// The addresses of its services inside the cluster.
    pub private: Vec<String>,
}

/// The report on the lease that has `record`.
pub(crate) fn location_report(
    observed: &Observed,
    record: &LeaseRecord,
    settings: &Settings,
    now: Timestamp,
) -> LocationReport {
    let state = LeaseState::of(&record.spec, &record.status, record.status.is_ready());
    let mut canaries = Canary::all(observed, record, settings, now);
    canaries.retain(|canary| !canary.status.is_leaving());
    // The wanted revision has got as far as its slowest canary.
    let wanted_share = |share_of: fn(&Canary<'_>) -> u32| match state {
        LeaseState::Running | LeaseState::Degraded => 100,
        LeaseState::Deploying => canaries.iter().map(share_of).min().unwrap_or(0),
        _ => 0,
    };
    LocationReport {
        reached: wanted_share(reached_share),
        is_degraded: state == LeaseState::Degraded || canaries.iter().any(has_lost_pods),
        has_failed_rollback: state == LeaseState::Failed && fleet_ramp::is_going_back(&record.spec),
        versions: versions(observed, record, state, wanted_share(actual_share)),
        public: public_addresses(observed, settings),
        private: private_addresses(observed, &record.spec.lease.namespace()),
    }
}

/// The share of the traffic that the canary gets.
fn actual_share(canary: &Canary<'_>) -> u32 {
    canary.weight()
}

/// The share that the canary's steps have reached. Where pod counts split the traffic, it gets only about that.
fn reached_share(canary: &Canary<'_>) -> u32 {
    match canary.layout.direct {
        Side::Both => canary.strategy.after(canary.status.position.step).share.weight.into(),
        Side::Stable | Side::Canary => canary.weight(),
    }
}

/// Whether the canary is in a pause, and has fewer ready pods than it began that with.
fn has_lost_pods(canary: &Canary<'_>) -> bool {
    let is_in_pause = canary.step_kind().is_some_and(|kind| kind != StepKind::Reach);
    is_in_pause && canary.counts.canary_ready < canary.strategy.after(canary.status.position.step).canary_pods
}

/// The versions that the lease runs, given the wanted revision's `share` of the traffic.
fn versions(observed: &Observed, record: &LeaseRecord, state: LeaseState, share: u32) -> Vec<VersionReport> {
    let mut versions = Vec::new();
    if let Some(wanted) = observed.revision(record.spec.revision) {
        versions.push(version(observed, wanted, version_state(state), share));
    }
    if matches!(state, LeaseState::Deploying | LeaseState::Failed)
        && let Some(deployed) = record.status.deployed.and_then(|number| observed.revision(number))
    {
        let state = if share < 100 { "started" } else { "deleting" };
        versions.push(version(observed, deployed, state, 100 - share.min(100)));
    }
    versions
}

/// The fleet's word for the wanted revision of a lease that is in `state`.
fn version_state(state: LeaseState) -> &'static str {
    match state {
        LeaseState::Running | LeaseState::Degraded => "started",
        LeaseState::Deploying => "starting",
        LeaseState::Suspended => "suspended",
        LeaseState::Closing => "deleting",
        LeaseState::Closed => "deleted",
        LeaseState::Failed | LeaseState::Unrecorded | LeaseState::Unreadable => "failed",
    }
}

/// The report on the pods that have the templates of `revision`.
fn version(observed: &Observed, revision: &Revision, state: &'static str, share: u32) -> VersionReport {
    let pods: Vec<_> = revision
        .services()
        .flat_map(|(service, pinned)| {
            observed.pods_of(&service.name).filter(|pod| pod.is_live() && pod.template == pinned.id)
        })
        .collect();
    let leased = revision.services().map(|(service, _)| service.count as usize).sum();
    VersionReport {
        version: revision.manifest.version().to_string(),
        state,
        share,
        healthy: pods.iter().filter(|pod| pod.ready).count(),
        // During a ramp a version has fewer pods than its leased count, and rightly so.
        total: if share == 100 { pods.len().max(leased) } else { pods.len() },
        restarts: pods.iter().map(|pod| pod.restarts).fold(0, u32::saturating_add),
    }
}

fn public_addresses(observed: &Observed, settings: &Settings) -> Vec<String> {
    let mut all = Vec::new();
    for (service, _) in summary::services(observed) {
        let addresses = summary::addresses(observed, service, settings);
        all.extend(addresses.uris);
        for port in addresses.forwarded_ports.iter().chain(&addresses.ips) {
            let host = port.host.as_deref().unwrap_or_default();
            all.push(format!("{host}:{}/{}", port.external_port, port.protocol.as_str()));
        }
    }
    all
}

fn private_addresses(observed: &Observed, namespace: &str) -> Vec<String> {
    let mut all = Vec::new();
    for (service, _) in summary::services(observed) {
        for port in ports::internal(service) {
            all.push(format!("{}.{namespace}:{}/{}", service.name, port.number, port.protocol.as_str()));
        }
    }
    all
}
