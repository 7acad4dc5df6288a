//! The little that we keep of a pod.

use std::{net::IpAddr, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, PodCondition, PodStatus};
use serde_json::Value;

use super::metadata::Metadata;
use crate::{
    base::{
        decode,
        json::{at, text_at},
        time::add_duration,
    },
    builder::{
        hardware::KataClass,
        labels,
        pod::attestation::{self, Sidecar},
        policy::DEFAULT_GRACE,
        role::PodRole,
    },
    manifest::service::ServiceName,
    record::{requests::Requests, template::TemplateId},
    resources::{
        amounts::{Amounts, ResourceList},
        pod_usage::{self, PodSpecResources, PodUsage},
    },
};

/// The annotation that holds the rank of a Deployment's pod. A StatefulSet's pod has its rank in its name.
pub(crate) const RANK_ANNOTATION: &str = "leasehold.dev/rank";

const STATEFUL_SET_POD_LABEL: &str = "statefulset.kubernetes.io/pod-name";

/// The reason of a container that waits for its pod's init containers.
const INITIALIZING: &str = "PodInitializing";
/// What marks a state as an init container's.
const INIT_PREFIX: &str = "Init:";

/// A container that has been restarted this often, and is down again, is crashing.
const CRASH_LOOP_RESTARTS: u32 = 3;

/// A pod that is still there this long after its grace period is stuck.
const MAX_STOP_DELAY: Duration = Duration::from_mins(1);

/// What a pull's error says, in lower case, when the registry itself has refused it.
const REGISTRY_REFUSALS: [&str; 6] =
    ["not found", "manifest unknown", "unauthorized", "access denied", "forbidden", "no match for platform"];

/// A pod, as the index keeps it. "Its container" is its first one.
#[derive(Clone, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the pod")]
pub(crate) struct Pod {
    pub name: String,
    pub uid: String,
    /// The manifest's service that it is a replica of.
    pub service: Option<ServiceName>,
    /// Whether it only pre-pulls an image.
    pub is_prepull: bool,
    pub role: PodRole,
    /// The name of the Job that it belongs to.
    pub job: Option<Box<str>>,
    /// The service that a Job's pod works for.
    pub job_service: Option<ServiceName>,
    /// The `pod-template-hash` of its ReplicaSet.
    pub template_hash: Option<Box<str>>,
    /// Which pod template it was made from.
    pub template: Option<TemplateId>,
    /// Whether it runs in a confidential VM.
    pub is_confidential: bool,
    pub attestation: Attestation,
    /// The interconnect group whose other pods it keeps off its node.
    pub interconnect_group: Option<Box<str>>,
    pub ip: Option<IpAddr>,
    /// Whether it belongs to a StatefulSet.
    pub has_stable_name: bool,
    /// Its number among its service's replicas, even if it is stopping.
    pub(crate) rank: Option<u32>,
    pub created: Timestamp,
    /// The last time that it got further. Crashing again does not count.
    pub progressed: Timestamp,
    pub deleting: bool,
    /// When its grace period ends, once the API server has said that it is being deleted.
    pub grace_ends_at: Option<Timestamp>,
    /// How long it has to stop: what its deletion gave it, or else what its spec asks for.
    pub grace_seconds: u64,
    /// Whether it has ended for good, as an evicted pod has.
    pub has_ended: bool,
    /// Whether it is ready. A pod with a field that cannot be read is not known to be.
    pub ready: bool,
    /// Whether its image is on its node.
    pub pulled: bool,
    /// Whether its program has run at some time.
    pub started: bool,
    pub restarts: u32,
    /// When its container last stopped, and the reason.
    pub last_stop: Option<(Timestamp, String)>,
    pub evicted: bool,
    pub memory_eviction: Option<Box<MemoryEviction>>,
    pub usage: PodUsage,
    pub size: ContainerSize,
    /// Its state in one word, as `kubectl get pods` shows it.
    pub state: String,
    /// The message that explains `state`, if there is one.
    pub detail: String,
}

impl Pod {
    pub fn read(pod: &Value) -> Self {
        let metadata = Metadata::decode(pod);
        let spec = decode::spec::<PodSpecResources>(pod);
        let status = decode::status::<PodStatus>(pod);
        let is_intact = metadata.is_intact && spec.is_intact && status.is_intact;
        let metadata = metadata.value;
        let spec = spec.value;
        let status = status.value;

        let is_prepull = metadata.label(labels::PREPULL).is_some();
        let container = own_container(&spec, &status, is_prepull);
        let restarts = decode::count(container.map(|container| container.restart_count));
        let (state, detail) = describe(&status, container);
        let service = metadata.label(labels::SERVICE);
        let job = metadata.label(labels::JOB);
        let asked_grace = at(pod, &["spec", "terminationGracePeriodSeconds"]).as_i64();
        let grace = metadata.deletion_grace_period_seconds.or(asked_grace);
        Self {
            service: service.map(ServiceName::new),
            is_prepull,
            role: PodRole::read(metadata.label(labels::CANARY).is_some(), metadata.label(labels::EXPERIMENT)),
            job: job.map(Into::into),
            // The Job's name cannot tell: it may be shortened, and one service's name may start with another's.
            job_service: job.and(spec.containers.first()).map(|container| ServiceName::new(&container.name)),
            template_hash: metadata.label(labels::TEMPLATE_HASH).map(Into::into),
            template: TemplateId::read(pod),
            is_confidential: text_at(pod, &["spec", "runtimeClassName"]).and_then(KataClass::named).is_some(),
            attestation: Attestation::of(pod, &status),
            interconnect_group: metadata.label(labels::INTERCONNECT_GROUP).map(Into::into),
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
            has_stable_name: metadata.label(STATEFUL_SET_POD_LABEL).is_some(),
            rank: read_rank(&metadata),
            created: metadata.creation_timestamp.unwrap_or_default(),
            progressed: last_progress(&metadata, &status, restarts),
            deleting: metadata.deletion_timestamp.is_some(),
            grace_ends_at: metadata.deletion_timestamp,
            grace_seconds: grace.map_or(DEFAULT_GRACE.as_secs(), i64::unsigned_abs),
            has_ended: pod_usage::has_ended(&status),
            ready: is_intact && has_condition(&status, "Ready"),
            pulled: container.is_some_and(is_pulled),
            started: container.is_some_and(has_run),
            restarts,
            last_stop: container.and_then(last_stop),
            evicted: status.reason.as_deref() == Some("Evicted") || has_condition(&status, "DisruptionTarget"),
            memory_eviction: MemoryEviction::of(&spec, &status).map(Box::new),
            usage: PodUsage::of(&spec, &status),
            size: ContainerSize::of(&spec, &status, service.unwrap_or_default()),
            state,
            detail,
            name: metadata.name,
            uid: metadata.uid,
        }
    }

    /// Whether it belongs to its service's own workload, and not to a canary or an experiment.
    pub fn is_stable(&self) -> bool {
        self.role == PodRole::Stable
    }

    /// Whether the pod runs or will run.
    pub fn is_live(&self) -> bool {
        !self.deleting && !self.has_ended
    }

    /// Whether it was told to stop, and may still run.
    pub fn is_stopping(&self) -> bool {
        self.deleting && !self.has_ended
    }

    /// Whether it was deleted with no grace period, so that only a finalizer keeps it.
    pub fn is_force_deleted(&self) -> bool {
        self.deleting && self.grace_seconds == 0
    }

    /// Whether it should have stopped a while ago.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.is_stopping() && self.grace_ends_at.is_some_and(|end| add_duration(end, MAX_STOP_DELAY) <= now)
    }

    /// The rank that the pod holds. One that is stopping holds none, so that its replacement can take it at once.
    pub fn rank(&self) -> Option<u32> {
        if self.is_live() { self.rank } else { None }
    }

    /// The pod's `state` without the prefix that marks an init container's.
    fn reason(&self) -> &str {
        self.state.strip_prefix(INIT_PREFIX).unwrap_or(&self.state)
    }

    pub fn cannot_pull(&self) -> bool {
        ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"].contains(&self.reason())
    }

    /// Whether its image's name or its registry has ruled the pull out, so that trying again is of no use.
    pub fn is_pull_refused(&self) -> bool {
        let answer = self.detail.to_lowercase();
        ["InvalidImageName", "ErrImageNeverPull"].contains(&self.reason())
            || (self.cannot_pull() && REGISTRY_REFUSALS.iter().any(|refusal| answer.contains(refusal)))
    }

    /// When its container last stopped, if the kernel killed it then for lack of memory.
    pub fn oom_killed_at(&self) -> Option<Timestamp> {
        let (stopped_at, reason) = self.last_stop.as_ref()?;
        (reason == "OOMKilled").then_some(*stopped_at)
    }

    pub fn has_crashed_often(&self) -> bool {
        self.restarts >= CRASH_LOOP_RESTARTS
    }

    /// Whether its container has crashed often, and is down again.
    pub fn is_crashing(&self) -> bool {
        self.has_crashed_often() && !self.ready && self.state != "Running"
    }
}

/// The state of a pod's attestation sidecar.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attestation {
    NoSidecar,
    Down,
    Running,
}

impl Attestation {
    fn of(pod: &Value, status: &PodStatus) -> Self {
        if Sidecar::of(pod).is_none() {
            return Self::NoSidecar;
        }
        let state = container_named(status, attestation::CONTAINER).and_then(|sidecar| sidecar.state.as_ref());
        if state.is_some_and(|state| state.running.is_some()) { Self::Running } else { Self::Down }
    }
}

fn container_named<'a>(status: &'a PodStatus, name: &str) -> Option<&'a ContainerStatus> {
    status.container_statuses.iter().flatten().find(|container| container.name == name)
}

/// The status of the container that speaks for the pod. A pre-pull has one for each image, and is done when all are.
fn own_container<'a>(spec: &PodSpecResources, status: &'a PodStatus, is_prepull: bool) -> Option<&'a ContainerStatus> {
    let mut statuses = status.container_statuses.iter().flatten();
    if spec.containers.len() < 2 {
        return statuses.next();
    }
    // The kubelet sorts the statuses by name.
    let mut in_order = spec.containers.iter().filter_map(|container| container_named(status, &container.name));
    let first = in_order.clone().next();
    if is_prepull { in_order.find(|container| !is_pulled(container)).or(first) } else { first }
}

/// Whether a container's image is on its node.
fn is_pulled(container: &ContainerStatus) -> bool {
    let waiting = container.state.as_ref().and_then(|state| state.waiting.as_ref()?.reason.as_deref());
    !container.image_id.is_empty() || waiting == Some("CreateContainerError")
}

fn read_rank(metadata: &Metadata) -> Option<u32> {
    let ordinal = metadata.label(STATEFUL_SET_POD_LABEL).and_then(|name| name.rsplit('-').next());
    ordinal.or(metadata.annotation(RANK_ANNOTATION))?.parse().ok()
}

fn true_conditions(status: &PodStatus) -> impl Iterator<Item = &PodCondition> {
    status.conditions.iter().flatten().filter(|condition| condition.status == "True")
}

fn has_condition(status: &PodStatus, type_: &str) -> bool {
    true_conditions(status).any(|condition| condition.type_ == type_)
}

/// The latest of a pod's creation, its deletion and, until it first restarts, its container's start and each condition
/// that it has met.
fn last_progress(metadata: &Metadata, status: &PodStatus, restarts: u32) -> Timestamp {
    let created = metadata.creation_timestamp.unwrap_or_default();
    let latest = metadata.deletion_timestamp.map_or(created, |deleted| deleted.max(created));
    if restarts > 0 {
        return latest;
    }
    let transitions = true_conditions(status).filter_map(|condition| condition.last_transition_time.as_ref());
    let containers = status.container_statuses.iter().flatten();
    let starts = containers.filter_map(|container| container.state.as_ref()?.running.as_ref()?.started_at.as_ref());
    transitions.chain(starts).map(|time| time.0).fold(latest, Timestamp::max)
}

/// How the container's current run has ended, if it has.
fn current_termination(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

/// How the container's current run and the one before it have ended, the later one first.
fn terminations(container: &ContainerStatus) -> impl Iterator<Item = &ContainerStateTerminated> {
    container.state.iter().chain(&container.last_state).filter_map(|state| state.terminated.as_ref())
}

fn has_run(container: &ContainerStatus) -> bool {
    let running = container.state.as_ref().and_then(|state| state.running.as_ref()?.started_at.as_ref());
    let mut starts = terminations(container).filter_map(|ended| ended.started_at.as_ref()).chain(running);
    // A container that could not be started has the epoch as its start.
    starts.any(|start| start.0 > Timestamp::UNIX_EPOCH)
}

fn last_stop(container: &ContainerStatus) -> Option<(Timestamp, String)> {
    terminations(container)
        .find_map(|ended| Some((ended.finished_at.as_ref()?.0, ended.reason.clone().unwrap_or_default())))
}

/// Gives a pod's state in one word, and the message that explains it. The first reason found is taken: the pod's own,
/// the scheduler's, an init container's, its container's, and then its attestation sidecar's.
fn describe(status: &PodStatus, container: Option<&ContainerStatus>) -> (String, String) {
    let mut conditions = status.conditions.iter().flatten();
    let unscheduled = conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status != "True");
    let waiting = container.and_then(|container| container.state.as_ref()?.waiting.as_ref());
    let explanations = [
        Some((&status.reason, &status.message)),
        unscheduled.map(|condition| (&condition.reason, &condition.message)),
        waiting.map(|waiting| (&waiting.reason, &waiting.message)),
    ];
    let last_exit = || describe_exit(container.and_then(|container| terminations(container).next()));

    for (reason, message) in explanations.into_iter().flatten() {
        match reason.as_deref() {
            Some(INITIALIZING) => return describe_init(status),
            Some(reason @ "CrashLoopBackOff") => return (reason.into(), last_exit()),
            Some(reason) => return (reason.into(), message.clone().unwrap_or_default()),
            None => {}
        }
    }
    match container.and_then(current_termination).and_then(|ended| ended.reason.clone()) {
        Some(reason) => (reason, last_exit()),
        None => describe_sidecar(status).unwrap_or_else(|| (status.phase.clone().unwrap_or_default(), String::new())),
    }
}

/// Says why a pod's attestation sidecar does not run, which keeps the pod from being ready.
fn describe_sidecar(status: &PodStatus) -> Option<(String, String)> {
    let sidecar = container_named(status, attestation::CONTAINER)?;
    let state = sidecar.state.as_ref()?;
    let waiting = state.waiting.as_ref();
    let reason =
        waiting.map_or_else(|| state.terminated.as_ref()?.reason.as_ref(), |waiting| waiting.reason.as_ref())?;
    let cause = match terminations(sidecar).next() {
        None => waiting?.message.clone().unwrap_or_default(),
        ended => describe_exit(ended),
    };
    Some((format!("Attestation:{reason}"), format!("the provider's attestation sidecar does not run: {cause}")))
}

/// Says what a pod's init containers wait for. A pod has some only if its policy has `files`.
fn describe_init(status: &PodStatus) -> (String, String) {
    let states = status.init_container_statuses.iter().flatten().filter_map(|container| container.state.as_ref());
    let mut waits = states.filter_map(|state| state.waiting.as_ref());
    match waits.find_map(|waiting| Some((waiting.reason.as_deref().filter(|reason| *reason != INITIALIZING)?, waiting)))
    {
        Some((reason, waiting)) => (format!("{INIT_PREFIX}{reason}"), waiting.message.clone().unwrap_or_default()),
        None => (INITIALIZING.into(), "it starts once its peers are there and its files are written".into()),
    }
}

fn describe_exit(ended: Option<&ContainerStateTerminated>) -> String {
    let Some(ended) = ended else { return String::new() };
    // "Error" says only that the code is not 0.
    let reason = ended.reason.as_deref().filter(|reason| *reason != "Error");
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let message = ended.message.as_deref().unwrap_or_default();
    format!("exit code {}{reason} {message}", ended.exit_code).trim_end().into()
}

/// A kubelet's eviction of a pod, because its node was short of memory.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MemoryEviction {
    pub node: String,
    pub at: Timestamp,
}

impl MemoryEviction {
    /// How the kubelet's message starts. Only this tells it from the eviction of a pod that has filled its own disk.
    const MESSAGE: &str = "The node was low on resource: memory";

    fn of(spec: &PodSpecResources, status: &PodStatus) -> Option<Self> {
        let disruption = true_conditions(status).find(|condition| condition.type_ == "DisruptionTarget")?;
        if !disruption.message.as_ref()?.starts_with(Self::MESSAGE) {
            return None;
        }
        Some(Self { node: spec.node_name.clone()?, at: disruption.last_transition_time.as_ref()?.0 })
    }
}

/// The size of a service's own container.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ContainerSize {
    /// The requests in its spec.
    pub requested: Requests,
    pub limits: Requests,
    /// The requests that its node has given it, once it runs.
    pub allocated: Option<Requests>,
    /// Why its node does not give it what it asks.
    pub obstacle: Option<String>,
}

impl ContainerSize {
    /// The size of a pod's container called `name`.
    fn of(spec: &PodSpecResources, status: &PodStatus, name: &str) -> Self {
        let cpu_and_memory = |list: Option<&ResourceList>| Requests::of(Amounts::of(list));
        let wanted = spec.containers.iter().find(|container| container.name == name);
        let running = status.container_statuses.iter().flatten().find(|container| container.name == name);
        let given = running.and_then(|container| container.resources.as_ref()?.requests.as_ref());
        let mut resizes =
            status.conditions.iter().flatten().filter(|condition| condition.type_.starts_with("PodResize"));
        Self {
            requested: cpu_and_memory(wanted.and_then(|container| container.resources.requests.as_ref())),
            limits: cpu_and_memory(wanted.and_then(|container| container.resources.limits.as_ref())),
            allocated: given.map(|given| cpu_and_memory(Some(given))),
            obstacle: resizes.find_map(|condition| condition.message.clone()),
        }
    }
}
