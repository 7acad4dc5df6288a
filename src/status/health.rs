//! Whether a lease serves, and the first thing that is wrong with it or that it waits for.
//!
//! A lease's state says how its last update went. A `Failed` one may serve well, and a `Running` one may be killed every
//! minute.

use std::time::Duration;

use jiff::Timestamp;

use super::summary::{self, LeaseState};
use crate::{
    base::time::add_duration,
    builder::object::Kind,
    manifest::service::Service,
    observed::{lease::Observed, pod::Pod, redaction::Redactor},
    plan::fault::FailureReason,
    record::{
        status::{TenancyStatus, WARNINGS},
        tenancy::LeaseRecord,
    },
    resources::amounts::Unit,
    rollout::canary::{Canary, rollout_control},
    settings::Settings,
};

/// How long a kill or a crash is named after its container has started again. A kubelet's longest back-off is 5 minutes.
const RECENT_STOP: Duration = Duration::from_mins(15);

/// The reason of a service whose StatefulSet lacks pods. Only an Event says why.
pub(crate) const PODS_MISSING: &str = "PodsMissing";

/// Whether a lease's pods answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Serving {
    /// Each service has all its pods ready.
    Fully,
    Partly,
    /// No pod is ready.
    Down,
}

impl Serving {
    pub const ALL: [Self; 3] = [Self::Fully, Self::Partly, Self::Down];

    pub fn of(observed: &Observed) -> Self {
        Self::of_services(observed, &summary::services(observed))
    }

    /// Judges by the pods of these `services`. A lease that has none, such as one that lost its record, is judged by the
    /// pods that it has.
    fn of_services(observed: &Observed, services: &[(&Service, u32)]) -> Self {
        let replicas = || observed.pods.values().filter(|pod| pod.service.is_some() && pod.is_live());
        let is_whole = if services.is_empty() {
            replicas().all(|pod| pod.ready)
        } else {
            services.iter().all(|(service, _)| ready_pods(observed, service) >= service.count as usize)
        };
        if !replicas().any(|pod| pod.ready) {
            Self::Down
        } else if is_whole {
            Self::Fully
        } else {
            Self::Partly
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fully => "serving",
            Self::Partly => "partial",
            Self::Down => "down",
        }
    }
}

fn ready_pods(observed: &Observed, service: &Service) -> usize {
    observed.pods_of(&service.name).filter(|pod| pod.is_live() && pod.ready).count()
}

/// Something that is wrong with a lease, or that it waits for.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Concern {
    /// The cause in one word. It is empty if all is well.
    pub reason: String,
    /// The cause as a clause, if [`summary::message`] does not give it. It may quote the lease's secrets.
    detail: Option<String>,
}

impl Concern {
    fn named(reason: &str) -> Self {
        Self { reason: reason.into(), detail: None }
    }

    fn explained(reason: &str, detail: String) -> Self {
        Self { reason: reason.into(), detail: Some(detail) }
    }
}

/// How a lease is doing.
pub(crate) struct Health {
    pub serving: Serving,
    pub concern: Concern,
}

impl Health {
    pub fn of(observed: &Observed, settings: &Settings, now: Timestamp) -> Self {
        match observed.readable_record() {
            Some(record) if observed.unreadable().is_none() => {
                Self::with(observed, record, &record.status, settings, now)
            }
            _ => Self { serving: Serving::of(observed), concern: Concern::default() },
        }
    }

    /// The health of the lease once `record` has this `status`.
    pub(super) fn with(
        observed: &Observed,
        record: &LeaseRecord,
        status: &TenancyStatus,
        settings: &Settings,
        now: Timestamp,
    ) -> Self {
        let services = summary::services_with(observed, record, status);
        let state = LeaseState::of(&record.spec, status, status.is_ready());
        let lease = Examination { observed, record, status, state, now };
        let concern = match state {
            LeaseState::Closing => lease.held_deletion().or_else(|| lease.obstacle()),
            LeaseState::Closed | LeaseState::Suspended => lease.obstacle(),
            _ => services
                .iter()
                .find_map(|(service, _)| lease.trouble_of(service))
                .or_else(|| lease.failed_update())
                .or_else(|| lease.obstacle())
                .or_else(|| lease.pause(settings))
                .or_else(|| lease.warning()),
        };
        Self { serving: Serving::of_services(observed, &services), concern: concern.unwrap_or_default() }
    }

    /// What a client should know about the lease, in a line; empty if all is well.
    pub fn message(&self, observed: &Observed) -> String {
        let detail = self.concern.detail.as_ref().map(|detail| Redactor::of(observed).clean(detail));
        let clauses = [summary::message(observed)].into_iter().chain(detail);
        clauses.filter(|clause| !clause.is_empty()).collect::<Vec<_>>().join("; ")
    }
}

/// When the lease's health changes with nothing else changing, as a container's stop is no longer recent.
pub(crate) fn changes_at(observed: &Observed, now: Timestamp) -> Option<Timestamp> {
    observed.pods.values().filter_map(|pod| stop_is_named_until(pod)).filter(|until| *until > now).min()
}

/// Until when a pod's last stop is named although its container runs again: after an OOM kill, or one of many crashes.
fn stop_is_named_until(pod: &Pod) -> Option<Timestamp> {
    let (stopped_at, _) = pod.last_stop.as_ref()?;
    let is_notable = pod.is_live() && (pod.oom_killed_at().is_some() || pod.has_crashed_often());
    is_notable.then(|| add_duration(*stopped_at, RECENT_STOP))
}

/// One look at a lease that has a record.
struct Examination<'a> {
    observed: &'a Observed,
    record: &'a LeaseRecord,
    status: &'a TenancyStatus,
    state: LeaseState,
    now: Timestamp,
}

impl Examination<'_> {
    /// What is wrong with the pods of `service`, or keeps them from being made.
    fn trouble_of(&self, service: &Service) -> Option<Concern> {
        let name = &service.name;
        let live_pods = || self.observed.pods_of(name).filter(|pod| pod.is_live());
        if let Some(concern) = live_pods().find_map(|pod| self.trouble_of_pod(pod)) {
            return Some(concern);
        }
        let objects = self.observed.of_kind(Kind::is_workload).map(|(_, live)| live);
        let mut own = objects.filter(|live| live.owning_service() == Some(name));
        if let Some(refusal) = own.find_map(|live| live.workload.as_ref()?.refusal.as_ref()) {
            return Some(Concern::explained(
                "PodsRefused",
                format!("the cluster refuses the pods of {name}: {refusal}"),
            ));
        }
        // A StatefulSet makes its pods one by one, so only one that has none, or has had them all, lacks any.
        let wanted = self.observed.workload(name).filter(|workload| workload.is_current)?.wanted as usize;
        let made = self.observed.pods_of(name).count();
        let lacks_pods = service.is_stateful() && made < wanted && (made == 0 || self.state == LeaseState::Degraded);
        lacks_pods
            .then(|| Concern::explained(PODS_MISSING, format!("only {made} of the {wanted} pods of {name} exist")))
    }

    fn trouble_of_pod(&self, pod: &Pod) -> Option<Concern> {
        let name = &pod.name;
        let has_stopped_lately = stop_is_named_until(pod).is_some_and(|until| until > self.now);
        let is_down_again = pod.restarts > 0 && !pod.ready && pod.state != "Running";
        if let Some(killed_at) = pod.oom_killed_at()
            && (has_stopped_lately || is_down_again)
        {
            let limit = Unit::Bytes.show(pod.size.limits.memory);
            let detail = format!("pod {name} was killed at {killed_at:.0} for lack of memory, with a limit of {limit}");
            return Some(Concern::explained("OOMKilled", detail));
        }
        let concern = if self.observed.is_on_lost_node(pod) {
            return Some(Concern::named("NodeLost"));
        } else if pod.cannot_pull() {
            Concern::explained(FailureReason::ImagePull.as_str(), format!("pod {name} cannot pull its image"))
        } else if has_stopped_lately || is_down_again {
            let detail = format!("the container of pod {name} keeps stopping (restarts: {})", pod.restarts);
            Concern::explained(FailureReason::Crashing.as_str(), detail)
        } else if pod.ready {
            return None;
        } else if ["Pending", "ContainerCreating", "PodInitializing", "Running", ""].contains(&pod.state.as_str()) {
            return (self.state == LeaseState::Degraded).then(|| Concern::named("NotReady"));
        } else {
            // It becomes the value of a label.
            let reason: String = pod.state.chars().filter(char::is_ascii_alphanumeric).collect();
            Concern::explained(&reason, format!("pod {name} is {}", pod.state))
        };
        // The message of a failed revision says the same.
        let failure = self.status.revision(self.record.spec.revision).and_then(|revision| revision.failure.as_ref());
        if failure.is_some_and(|failure| failure.reason == concern.reason) {
            return Some(Concern::named(&concern.reason));
        }
        Some(concern)
    }

    /// The failure of the wanted revision.
    fn failed_update(&self) -> Option<Concern> {
        let failure = self.status.revision(self.record.spec.revision)?.failure.as_ref()?;
        let reason = if failure.reason == FailureReason::Aborted.as_str() {
            "UpdateAborted"
        } else if self.status.deployed.is_some() {
            "UpdateFailed"
        } else {
            &failure.reason
        };
        Some(Concern::named(reason))
    }

    /// What keeps the daemon from writing all that it plans.
    fn obstacle(&self) -> Option<Concern> {
        self.status.held_up().map(|_| Concern::named("HeldUp"))
    }

    /// The command that an update waits for.
    fn pause(&self, settings: &Settings) -> Option<Concern> {
        if self.state != LeaseState::Deploying || self.status.rollouts.is_empty() {
            return None;
        }
        let dseq = self.record.spec.lease.dseq();
        if rollout_control(self.record).paused {
            return Some(Concern::explained(
                "Paused",
                format!("the update is paused until `leasehold rollout resume {dseq}`"),
            ));
        }
        let record = LeaseRecord { status: self.status.clone(), ..self.record.clone() };
        let canaries = Canary::all(self.observed, &record, settings, self.now);
        let waiting = canaries.iter().find(|canary| canary.awaits_promotion(&record, settings))?;
        let detail = format!(
            "the update of {} has {}% of the traffic, and waits for `leasehold rollout promote {dseq}`",
            waiting.name(),
            waiting.weight()
        );
        Some(Concern::explained("AwaitingPromotion", detail))
    }

    /// The first thing that the tenant is warned of.
    fn warning(&self) -> Option<Concern> {
        WARNINGS
            .into_iter()
            .find_map(|kind| self.status.condition(kind))
            .map(|condition| Concern::named(&condition.reason))
    }

    /// What holds up the removal of one of a closed lease's objects.
    fn held_deletion(&self) -> Option<Concern> {
        self.observed.objects.iter().find_map(|((kind, name), live)| {
            let detail = format!("the removal of {} {name} is held up by {}", kind.as_str(), live.held_by.as_ref()?);
            Some(Concern::explained("DeletionHeld", detail))
        })
    }
}
