//! Every decision about a lease, as pure functions of what is observed, the settings and a given time.
//!
//! `intake` turns a request into a change of the record. [`plan`] turns the record into operations, and
//! `status` turns their outcome into the next status. A preview runs the same code on a change that is not stored.

pub(crate) mod admission;
pub(crate) mod adoption;
mod allowance;
mod apply;
mod as_found;
pub(crate) mod canary_steps;
pub(crate) mod cause;
mod change;
mod claims;
mod cleanup;
pub(crate) mod closing;
mod converge;
pub(crate) mod drift;
pub(crate) mod evidence;
mod foundation;
pub(crate) mod handback;
pub(crate) mod handled;
pub(crate) mod holding;
pub(crate) mod hostnames;
pub(crate) mod intake;
mod jobs;
pub(crate) mod membership;
pub(crate) mod migration;
mod node_ports;
pub(crate) mod observed;
pub(crate) mod operation;
pub(crate) mod pin;
pub(crate) mod placement;
pub(crate) mod pod;
pub(crate) mod preview;
pub(crate) mod progress;
pub(crate) mod progressive;
mod projection;
mod proof;
pub(crate) mod ranks;
pub(crate) mod record;
pub(crate) mod redaction;
pub(crate) mod report;
pub(crate) mod reserving;
pub(crate) mod resize;
pub(crate) mod review;
pub(crate) mod revision;
#[cfg(test)]
pub(crate) mod simulation;
pub(crate) mod stateless;
pub(crate) mod status;
pub(crate) mod steering;
pub(crate) mod stored;
mod suspension;
pub(crate) mod target;
#[cfg(test)]
mod tests;
mod volume_rules;

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use observed::{Observed, Record};
use operation::{Action, Graph, Subject};
use progress::{Fault, Reason};
use record::{RevisionState, Wanted};
use serde_json::Value;
use target::{Choice, Target};

use crate::{builder::object::Key, rollout::analysis::Reading, settings::Settings};

/// What a plan depends on besides the lease itself.
#[derive(Clone)]
pub(crate) struct Context<'a> {
    pub settings: &'a Settings,
    /// The `type` and `data` of the operator's pull secret.
    pub pull_secret: Option<&'a Value>,
    /// The namespace of the lease that holds a hostname or a leased-IP port.
    pub holder: &'a (dyn Fn(&Key) -> Option<String> + Sync),
    pub now: Timestamp,
    /// Since when we have seen and reached the cluster without a break.
    pub sighted: Timestamp,
    /// The latest [`Plan::progressed`] so far, or when events last showed a pod pulling its image.
    pub last_active: Option<Timestamp>,
    /// The last plan ended in an error.
    pub is_retry: bool,
    /// Another Service has taken one of the node ports that the lease remembers.
    pub node_ports_lost: bool,
    /// By id, the outcomes of the last plan's measurements.
    pub readings: HashMap<String, Reading>,
}

impl<'a> Context<'a> {
    /// With no history.
    pub fn at(
        now: Timestamp,
        settings: &'a Settings,
        pull_secret: Option<&'a Value>,
        holder: &'a (dyn Fn(&Key) -> Option<String> + Sync),
    ) -> Self {
        Self {
            settings,
            pull_secret,
            holder,
            now,
            sighted: now,
            last_active: None,
            is_retry: false,
            node_ports_lost: false,
            readings: HashMap::new(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub graph: Graph,
    /// Why the wanted revision should be marked failed. The graph then changes no object.
    pub fault: Option<Fault>,
    /// The fallback to record.
    pub fallback: Choice,
    /// The tracks to record. `None` keeps those that are.
    pub rollouts: Option<progressive::Tracks>,
    pub measurements: Vec<canary_steps::Measurement>,
    /// Every workload has its pods available.
    pub ready: bool,
    /// Why nothing can be done for the lease.
    pub obstacle: Option<String>,
    /// When the rollout last got further. The pod that shows it may be gone by the next plan.
    pub progressed: Option<Timestamp>,
    /// When to plan again if nothing changes before.
    pub wake: Option<Timestamp>,
    /// The record has not been made or cannot be read, or the plan removes it.
    pub leaves_status: bool,
}

impl Plan {
    /// Whether it has work that should not wait out a back-off caused by another object.
    pub fn is_urgent(&self) -> bool {
        self.fault.is_some()
            || self.graph.actions().any(|action| matches!(action, Action::Rank(..) | Action::Resize(..)))
    }
}

/// The operations that take the lease from what is observed to what its record wants. Empty once it is there.
pub(crate) fn plan(observed: &Observed, context: &Context<'_>) -> Plan {
    if observed.unreadable().is_some() {
        return Plan { leaves_status: true, ..Plan::default() };
    }
    let Some(record) = observed.readable_record() else { return cleanup::unrecorded(observed, context) };
    if record.spec.state == Wanted::Closed {
        return cleanup::close(observed, record, context);
    }
    let fallback = target::fallback(observed, record);
    let is_suspended = record.spec.state == Wanted::Suspended;
    let stops = if is_suspended { suspension::stop(observed) } else { Graph::default() };
    let mut plan = if fallback != record.status.fallback {
        // Stored before anything acts on it: the pods that it was learned from may be replaced next.
        Plan { fallback, wake: Some(context.now), ready: record.status.is_ready(), ..Plan::default() }
    } else if !stops.0.is_empty() {
        Plan { graph: stops, fallback, ..Plan::default() }
    } else if !is_suspended && record.is_aborting() {
        abort(record, fallback)
    } else {
        match Target::choose(observed, record, &fallback) {
            Ok(target) => converge::plan(observed, record, &target, fallback, context),
            Err(number) => without_revision(number, observed, record, context),
        }
    };
    if is_suspended {
        plan.rollouts = Some(suspension::tracks(record, context.now));
        return plan;
    }
    resize::assign(&mut plan.graph, observed, &record.spec);
    // The pods of a lease that is wholly as the Go provider made it do not know the metadata service.
    let is_ours = observed.objects.values().any(|live| live.ours && live.workload.is_some());
    if crate::builder::metadata::is_on(context.settings) && is_ours {
        ranks::assign(&mut plan.graph, observed);
    }
    plan
}

/// The plan that marks an aborted revision failed. It reads no revision, so it also ends an update that has lost one.
fn abort(record: &Record, fallback: Choice) -> Plan {
    let mut graph = Graph::default();
    graph.add(Action::MarkRevision(record.spec.revision, RevisionState::Failed), &[]);
    let fault = Fault { reason: Reason::Aborted, service: String::new(), pod: None, message: "it was aborted".into() };
    Plan { graph, fault: Some(fault), fallback, ready: record.status.is_ready(), ..Plan::default() }
}

/// The plan of a lease that needs a revision which cannot be read.
fn without_revision(number: u32, observed: &Observed, record: &Record, context: &Context<'_>) -> Plan {
    let mut graph = Graph::default();
    let isolated = foundation::keep(&mut graph, observed, record, context);
    if record.spec.state == Wanted::Active {
        suspension::start_stopped(&mut graph, observed, record, &isolated, |_| true);
    }
    cleanup::surrender(&mut graph, observed, context, &HashSet::new());
    graph.add(Action::AwaitPresence(Subject::Revision, number.to_string()), &[]);
    let cause = observed.stored(number).and_then(|stored| stored.content.as_ref().err());
    let cause = cause.map_or("its Secret is missing; send the manifest again", String::as_str);
    let obstacle = Some(format!("revision {number} cannot be read, so the lease is left as it is: {cause}"));
    let fallback = record.status.fallback.clone();
    let ready = !fallback.is_empty() && observed.are_serving(fallback.keys());
    Plan { graph, fallback, ready, obstacle, ..Plan::default() }
}

pub(crate) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}
