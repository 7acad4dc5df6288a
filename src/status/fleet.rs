//! What a location tells a fleet about one lease.

use jiff::Timestamp;

use super::summary::{self, State};
use crate::{
    builder::ports,
    observed::lease::Observed,
    record::{revision::Revision, tenancy::Record},
    rollout::{canary::Canary, fleet_ramp, stages::Side},
    settings::Settings,
    steps::Step,
};

pub(crate) struct Placed {
    pub version: String,
    pub state: &'static str,
    pub share: u32,
    pub healthy: usize,
    pub total: usize,
    pub restarts: u32,
}

#[derive(Default)]
pub(crate) struct Placement {
    /// The share that the steps of the wanted revision have reached. Pod counts may only come near it.
    pub reached: u32,
    /// It lacks pods that it has had.
    pub is_ailing: bool,
    /// An abort's own revision has failed.
    pub is_stranded: bool,
    /// The wanted revision's comes first.
    pub versions: Vec<Placed>,
    pub public: Vec<String>,
    pub private: Vec<String>,
}

fn placed(observed: &Observed, revision: &Revision, state: &'static str, share: u32) -> Placed {
    let pods: Vec<_> = revision
        .services()
        .flat_map(|(service, pin)| {
            observed.pods_of(&service.name).filter(|pod| pod.is_live() && pod.template == pin.digest)
        })
        .collect();
    // During a ramp a version has fewer pods than its leased count, and rightly so.
    let leased = revision.services().map(|(service, _)| service.count as usize).sum();
    Placed {
        version: revision.manifest.version().to_string(),
        state,
        share,
        healthy: pods.iter().filter(|pod| pod.ready).count(),
        total: if share == 100 { pods.len().max(leased) } else { pods.len() },
        restarts: pods.iter().map(|pod| pod.restarts).fold(0, u32::saturating_add),
    }
}

pub(crate) fn of(observed: &Observed, record: &Record, settings: &Settings, now: Timestamp) -> Placement {
    let state = State::of(&record.spec, &record.status, record.status.is_ready());
    let canaries = Canary::all(observed, record, settings, now);
    let rising = || canaries.iter().filter(|canary| !canary.track.is_leaving());
    let reached = |canary: &Canary<'_>| match canary.layout.raw {
        Side::Both => canary.script.after(canary.track.position.step).share.weight.into(),
        _ => canary.weight(),
    };
    let (word, share, reached) = match state {
        State::Running | State::Degraded => ("started", 100, 100),
        State::Deploying => {
            ("starting", rising().map(Canary::weight).min().unwrap_or(0), rising().map(reached).min().unwrap_or(0))
        }
        State::Suspended => ("suspended", 0, 0),
        State::Closing => ("deleting", 0, 0),
        State::Closed => ("deleted", 0, 0),
        _ => ("failed", 0, 0),
    };
    let wanted = observed.revision(record.spec.revision).map(|revision| placed(observed, revision, word, share));
    let other = record
        .status
        .deployed
        .filter(|_| matches!(state, State::Deploying | State::Failed))
        .and_then(|number| observed.revision(number));
    let other = other.map(|revision| {
        placed(observed, revision, if share < 100 { "started" } else { "deleting" }, 100 - share.min(100))
    });
    let is_short = |canary: &Canary<'_>| {
        let step = canary.track.position.step;
        let is_resting = canary.script.timing().get(step as usize).is_some_and(|step| *step != Step::Reach);
        is_resting && canary.sight.canary_ready < canary.script.after(step).canary
    };
    let is_ailing = state == State::Degraded || rising().any(is_short);
    let is_stranded = state == State::Failed && fleet_ramp::is_going_back(&record.spec);
    let mut placement = Placement {
        reached,
        is_ailing,
        is_stranded,
        versions: wanted.into_iter().chain(other).collect(),
        ..Placement::default()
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
