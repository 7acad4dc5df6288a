//! What a location tells a fleet about one lease.

use jiff::Timestamp;

use super::summary::{self, LeaseState};
use crate::{
    builder::ports,
    observed::lease::Observed,
    record::{revision::Revision, tenancy::LeaseRecord},
    rollout::{canary::Canary, fleet_ramp, stages::Side},
    settings::Settings,
    steps::StepKind,
};

pub(crate) struct VersionReport {
    pub version: String,
    pub state: &'static str,
    pub share: u32,
    pub healthy: usize,
    pub total: usize,
    pub restarts: u32,
}

#[derive(Default)]
pub(crate) struct LocationReport {
    /// The share that the steps of the wanted revision have reached. Pod counts may only come near it.
    pub reached: u32,
    /// It lacks pods that it has had.
    pub is_degraded: bool,
    /// An abort's own revision has failed.
    pub has_failed_rollback: bool,
    /// The wanted revision's comes first.
    pub versions: Vec<VersionReport>,
    pub public: Vec<String>,
    pub private: Vec<String>,
}

fn placed(observed: &Observed, revision: &Revision, state: &'static str, share: u32) -> VersionReport {
    let pods: Vec<_> = revision
        .services()
        .flat_map(|(service, pinned)| {
            observed.pods_of(&service.name).filter(|pod| pod.is_live() && pod.template == pinned.digest)
        })
        .collect();
    // During a ramp a version has fewer pods than its leased count, and rightly so.
    let leased = revision.services().map(|(service, _)| service.count as usize).sum();
    VersionReport {
        version: revision.manifest.version().to_string(),
        state,
        share,
        healthy: pods.iter().filter(|pod| pod.ready).count(),
        total: if share == 100 { pods.len().max(leased) } else { pods.len() },
        restarts: pods.iter().map(|pod| pod.restarts).fold(0, u32::saturating_add),
    }
}

pub(crate) fn of(observed: &Observed, record: &LeaseRecord, settings: &Settings, now: Timestamp) -> LocationReport {
    let state = LeaseState::of(&record.spec, &record.status, record.status.is_ready());
    let canaries = Canary::all(observed, record, settings, now);
    let rising = || canaries.iter().filter(|canary| !canary.canary_status.is_leaving());
    let reached = |canary: &Canary<'_>| match canary.layout.raw {
        Side::Both => canary.strategy.after(canary.canary_status.position.step).share.weight.into(),
        _ => canary.weight(),
    };
    let (word, share, reached) = match state {
        LeaseState::Running | LeaseState::Degraded => ("started", 100, 100),
        LeaseState::Deploying => {
            ("starting", rising().map(Canary::weight).min().unwrap_or(0), rising().map(reached).min().unwrap_or(0))
        }
        LeaseState::Suspended => ("suspended", 0, 0),
        LeaseState::Closing => ("deleting", 0, 0),
        LeaseState::Closed => ("deleted", 0, 0),
        _ => ("failed", 0, 0),
    };
    let wanted = observed.revision(record.spec.revision).map(|revision| placed(observed, revision, word, share));
    let other = record
        .status
        .deployed
        .filter(|_| matches!(state, LeaseState::Deploying | LeaseState::Failed))
        .and_then(|number| observed.revision(number));
    let other = other.map(|revision| {
        placed(observed, revision, if share < 100 { "started" } else { "deleting" }, 100 - share.min(100))
    });
    let is_short = |canary: &Canary<'_>| {
        let step = canary.canary_status.position.step;
        let is_resting = canary.strategy.timing().get(step as usize).is_some_and(|step| *step != StepKind::Reach);
        is_resting && canary.counts.canary_ready < canary.strategy.after(step).canary
    };
    let is_degraded = state == LeaseState::Degraded || rising().any(is_short);
    let has_failed_rollback = state == LeaseState::Failed && fleet_ramp::is_going_back(&record.spec);
    let mut placement = LocationReport {
        reached,
        is_degraded,
        has_failed_rollback,
        versions: wanted.into_iter().chain(other).collect(),
        ..LocationReport::default()
    };

    let namespace = record.spec.lease.namespace();
    for (service, _) in summary::services(observed) {
        let addresses = summary::addresses(observed, service, settings);
        let raw = addresses.forwarded_ports.iter().chain(&addresses.ips);
        let raw = raw.map(|port| {
            format!("{}:{}/{}", port.host.as_deref().unwrap_or_default(), port.external_port, port.protocol.as_str())
        });
        placement.public.extend(addresses.uris.iter().cloned().chain(raw));
        let own = ports::internal(service).into_iter();
        placement
            .private
            .extend(own.map(|port| format!("{}.{namespace}:{}/{}", service.name, port.number, port.protocol.as_str())));
    }
    placement
}
