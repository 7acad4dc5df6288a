//! The invariant checker. It compares what the model cluster holds with what tenants and operators have asked for, and
//! takes the daemon's word only where that word is what it checks.
//!
//! Some invariants hold after every step. Others can hold only once the daemon has had time to act, and are checked
//! whenever everything has settled.

mod at_rest;
mod experiments;
mod jobs;
mod nodes;
mod restarts;
mod traffic;
mod verdicts;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    daemon::Answer,
    event::{Drift, Lease},
    model::{Cluster, Happening, Place},
    tenant_file::{HOST, SECRET},
};
use crate::{
    base::time::add_duration,
    builder::object::Kind,
    cluster::{index::Index, source::WatchSource},
    intake::{
        change::RecordChange,
        preview::Preview,
        request::{LeaseCommand, LeaseRequest},
    },
    lease::LeaseNamespace,
    manifest::service::Service,
    market::{duties, facts},
    record::{market::MarketSpec, status::PendingEvent},
    status::summary::{self, LeasePresence},
    tuning::command::TuningCommand,
};

/// The policy that isolates all of a lease's pods.
const BASE_POLICY: &str = "akash-deployment-restrictions";

/// What must hold. Several make up one of the invariants in the architecture's list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    NoNeedlessRestart,
    PlanNamesStoppedPods,
    OnlyACloseRemovesALease,
    VolumesStayMounted,
    WellLeaseIsNotClosed,
    AcknowledgedIsStored,
    StoredIsApplied,
    RepeatActsOnce,
    JobsRunOnceAndFirst,
    ComesToRest,
    PodsAreIsolated,
    DriftIsRepaired,
    HostHasOneLease,
    SettledLeaseCostsNothing,
    SecretsStayHidden,
    SuspendedLeaseHasNoPods,
    StatusIsTrue,
    EventsMatchVerdicts,
    TrafficFollowsSteps,
    ExperimentIsFair,
    ExperimentLeavesNothing,
    FailedStaysGone,
    RestoreLosesNothing,
    OldBackupTakesNothingBack,
    BrokenWatchStopsOnlyItsFeature,
    UpdateStopsNoPodInVain,
    DrainStopsNoPodInVain,
    VolumeHasOneWriter,
    CloseFreesHostsAtOnce,
    SlowIsNotFailed,
    OnlyTheKnownIsSold,
    BlockedGetsNoRevision,
    CommandIsAudited,
    /// The product or the model panicked.
    NoPanic,
}

/// A broken invariant, and what broke it.
#[derive(Debug)]
pub struct Violation {
    pub invariant: Invariant,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken: {}", self.invariant, self.detail)
    }
}

/// The result of a check, or of a step during which checks are made.
pub type InvariantResult<T = ()> = Result<T, Violation>;

/// Reports `invariant` as broken unless the condition `holds`.
pub fn require(holds: bool, invariant: Invariant, detail: impl FnOnce() -> String) -> InvariantResult {
    if holds { Ok(()) } else { Err(Violation { invariant, detail: detail() }) }
}

/// What the checker may look at.
pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    /// What the daemon answers from.
    pub index: &'a Index,
    pub daemon_started: Timestamp,
    /// Whether a webhook refuses some writes.
    pub is_refused: bool,
    /// The kind that the daemon may not watch.
    pub forbidden_kind: Option<Kind>,
}

impl Scene<'_> {
    /// Whether the daemon may be unable to finish its work.
    fn is_obstructed(&self) -> bool {
        self.cluster.has_closed_node() || self.cluster.has_go_provider() || self.is_daemon_hindered()
    }

    /// Whether the daemon is refused a write or a watch that some lease here needs.
    fn is_daemon_hindered(&self) -> bool {
        self.is_refused || self.forbidden_kind.is_some_and(|kind| !matches!(kind, Kind::Certificate | Kind::Role))
    }
}

/// A lease's stored `Tenancy`, or null if there is none.
fn tenancy<'a>(cluster: &'a Cluster, namespace: &str) -> &'a Value {
    cluster.objects.get(&Place::record(WatchSource::Tenancies, namespace)).unwrap_or(&Value::Null)
}

/// The version of a service in a manifest. See [`super::tenant_file::FileService::version`].
fn version_of(service: &Service) -> &str {
    service.env()[0].value()
}

/// What was stored of a lease just before a request.
pub struct BeforeRequest {
    generation: u64,
    is_paused: bool,
    was_seen_suspended: bool,
}

/// How far the main lease is from having lost a revision's Secret. Until it is deployed again it is left as it is.
#[derive(Clone, Copy, PartialEq)]
enum RevisionLoss {
    /// The Secret is deleted, and the daemon may not know yet.
    Unseen,
    /// Everything has settled since.
    Seen,
    /// A new revision has been stored since that.
    Redeployed,
}

/// Remembers what has been asked for, and holds the cluster to that.
pub struct Checker {
    /// The main lease's namespace.
    main: LeaseNamespace,
    /// The namespace of each lease, with its owner.
    owners: BTreeMap<LeaseNamespace, String>,
    /// Whether a block of the main lease's owner was acknowledged, and no one has asked to remove it since.
    pub is_owner_blocked: bool,
    /// The namespaces of the leases whose close is stored.
    closed: BTreeSet<String>,
    /// The uid of the record that each request has changed, by the request's id.
    acted: BTreeMap<String, Value>,
    /// When the main lease was last resumed from a suspension that had taken effect.
    resumed_at: Option<Timestamp>,
    /// Whether someone has deleted the main lease's policies since everything last settled.
    has_lost_policies: bool,
    /// Whether something has happened to a node since everything last settled, which the daemon may not know yet.
    has_node_news: bool,
    lost_revision: Option<RevisionLoss>,
    restarts: restarts::Restarts,
    traffic: traffic::Traffic,
    verdicts: verdicts::Verdicts,
    jobs: jobs::Jobs,
}

impl Checker {
    pub fn new(now: Timestamp) -> Self {
        let leases = [Lease::Main, Lease::Twin, Lease::Stranger].map(Lease::id);
        Self {
            main: LeaseNamespace::of(&leases[0]),
            owners: leases.iter().map(|id| (LeaseNamespace::of(id), id.owner().to_string())).collect(),
            is_owner_blocked: false,
            closed: BTreeSet::new(),
            acted: BTreeMap::new(),
            resumed_at: None,
            has_lost_policies: false,
            has_node_news: false,
            lost_revision: None,
            restarts: restarts::Restarts::default(),
            traffic: traffic::Traffic::new(&leases[0], now),
            verdicts: verdicts::Verdicts::default(),
            jobs: jobs::Jobs::default(),
        }
    }

    pub fn before_request(cluster: &Cluster, request: &LeaseRequest) -> BeforeRequest {
        let tenancy = tenancy(cluster, &request.lease.namespace());
        let rollout_control = &tenancy["spec"]["steering"];
        BeforeRequest {
            generation: tenancy["metadata"]["generation"].as_u64().unwrap_or(0),
            is_paused: rollout_control["paused"] == true && rollout_control["revision"] == tenancy["spec"]["revision"],
            was_seen_suspended: tenancy["status"]["phase"] == "Suspended",
        }
    }

    /// Checks one attempt at a request, and notes what the request allows from here on.
    pub fn after_request(
        &mut self,
        scene: &Scene<'_>,
        request: &LeaseRequest,
        before: &BeforeRequest,
        answer: &Answer,
    ) -> InvariantResult {
        let namespace = request.lease.namespace();
        let stored = tenancy(scene.cluster, &namespace);
        let has_acted = stored["metadata"]["generation"].as_u64().unwrap_or(0) != before.generation;
        let is_repeat = self.acted.contains_key(&request.id);
        // A closed lease's record goes in the end, and a request that comes a day later is a new one.
        let uid = &stored["metadata"]["uid"];
        let is_forgotten = self.acted.get(&request.id) != Some(uid);
        require(!(has_acted && is_repeat) || is_forgotten, Invariant::RepeatActsOnce, || {
            "a request changed the record for the second time".into()
        })?;
        if answer.reply.is_ok() && !is_repeat {
            check_stored(request, answer, stored)?;
        }
        if !has_acted {
            return Ok(());
        }
        let Some(change) = &answer.change else { return Ok(()) };

        let is_blocked = self.is_owner_blocked && request.lease.owner() == Lease::Main.id().owner();
        require(!is_blocked || change.revision.is_none(), Invariant::BlockedGetsNoRevision, || {
            "a blocked owner's lease got a new revision".into()
        })?;
        let latest = stored["spec"]["commands"].as_array().and_then(|commands| commands.last()).unwrap_or(&Value::Null);
        let is_audited =
            latest["command"] == request.command.name() && latest["revision"] == stored["spec"]["revision"];
        require(is_audited && latest["caller"] == "token", Invariant::CommandIsAudited, || {
            format!("the latest entry after `{}` is {latest}", request.command.name())
        })?;

        self.acted.insert(request.id.clone(), uid.clone());
        // It allows nothing, so whatever follows from it is caught as unasked for.
        if matches!(request.command, LeaseCommand::Audit(_)) {
            return Ok(());
        }
        if matches!(request.command, LeaseCommand::Close { .. }) {
            self.closed.insert(namespace.clone());
        } else {
            self.closed.remove(&namespace);
        }
        self.restarts.note_command(scene.cluster, request, change);
        if namespace == self.main.as_str() {
            if matches!(request.command, LeaseCommand::Resume) && before.was_seen_suspended {
                self.resumed_at = Some(scene.cluster.now);
            }
            if self.lost_revision == Some(RevisionLoss::Seen) && change.revision.is_some() {
                self.lost_revision = Some(RevisionLoss::Redeployed);
            }
            self.traffic.note_command(scene, &request.command, change, before.is_paused);
            self.verdicts.note_command(&request.command, change);
            self.jobs.note_command(scene.cluster, &request.command, change);
        }
        Ok(())
    }

    pub fn after_tuning_request(&mut self, id: &str, command: &TuningCommand, has_acted: bool) -> InvariantResult {
        self.restarts.note_tuning(command);
        if !has_acted {
            return Ok(());
        }
        let is_first_time = self.acted.insert(id.into(), Value::Null).is_none();
        require(is_first_time, Invariant::RepeatActsOnce, || "a request changed the tuning for the second time".into())
    }

    pub fn note_adoption(&mut self, scene: &Scene<'_>) {
        self.verdicts.note_adoption(&self.main);
        self.jobs.note_running_services(scene.cluster, &self.main);
    }

    /// Notes that someone has edited or deleted the object called `name`.
    pub fn note_drift(&mut self, drift: Drift, name: &str) {
        self.has_lost_policies |= drift == Drift::Delete(Kind::NetworkPolicy);
        self.restarts.note_drift(&self.main, drift, name);
        self.note_disturbance();
    }

    /// Notes that something has happened that the daemon must answer before the traffic is right again.
    pub fn note_disturbance(&mut self) {
        self.traffic.note_disturbance();
    }

    /// Notes that every record has a new uid. A request that was handled before must still count as handled.
    pub fn note_restore(&mut self, cluster: &Cluster) {
        for namespace in self.owners.keys() {
            let stored = tenancy(cluster, namespace);
            for id in stored["spec"]["handledRequests"].as_array().into_iter().flatten() {
                self.acted.insert(id.as_str().unwrap().into(), stored["metadata"]["uid"].clone());
            }
        }
    }

    pub fn note_lost_revision(&mut self) {
        self.lost_revision = Some(RevisionLoss::Unseen);
    }

    pub fn note_time(&mut self, cluster: &Cluster) {
        self.traffic.note_time(cluster);
    }

    /// Checks what must hold after every step.
    ///
    /// `published` and `shown` are the Events and the texts that the daemon has put out since the last step.
    pub fn after_step(
        &mut self,
        scene: &Scene<'_>,
        happenings: &[Happening],
        published: &[(String, PendingEvent)],
        shown: &[String],
    ) -> InvariantResult {
        for happening in happenings {
            self.check_happening(scene.cluster, happening)?;
        }
        for text in shown.iter().chain(published.iter().map(|(_, event)| &event.message)) {
            check_hidden(text)?;
        }
        // Before the status, as one reconcile may write a workload and then fail its revision.
        self.verdicts.check_workloads(scene.cluster, &self.main)?;
        for namespace in self.owners.keys() {
            self.verdicts.read_status(scene, namespace, *namespace == self.main)?;
        }
        self.verdicts.check_published(published)?;
        self.check_host_owners(scene.cluster)?;
        self.check_unhealthy_clock(scene)?;
        self.traffic.check(scene)
    }

    fn check_happening(&mut self, cluster: &Cluster, happening: &Happening) -> InvariantResult {
        match happening {
            Happening::PodStopped(pod) => self.restarts.check_stop(cluster, pod),
            Happening::PodForceDeleted(_) | Happening::PodDrained(..) | Happening::DoomedUpdate(_) => {
                self.check_node_happening(happening)
            }
            Happening::NamespaceDeleted(namespace) => {
                require(self.closed.contains(namespace), Invariant::OnlyACloseRemovesALease, || {
                    "the namespace of an open lease was deleted, with its volumes".into()
                })
            }
            Happening::PodCreated(pod) => {
                let is_isolated = cluster.get(Kind::NetworkPolicy, &pod.namespace, BASE_POLICY).is_some();
                let is_excused = self.has_lost_policies || !cluster.is_active(&pod.namespace);
                require(is_isolated || is_excused, Invariant::PodsAreIsolated, || {
                    format!("pod {} was created before its network policy", pod.name)
                })?;
                if pod.namespace == self.main.as_str() { self.jobs.check_new_pod(cluster, pod) } else { Ok(()) }
            }
        }
    }

    /// The namespaces that have a route for the contested hostname.
    fn routing_leases(&self, cluster: &Cluster) -> Vec<&LeaseNamespace> {
        self.owners.keys().filter(|namespace| cluster.routed_hosts(namespace).any(|host| host == HOST)).collect()
    }

    fn check_host_owners(&self, cluster: &Cluster) -> InvariantResult {
        let owners: BTreeSet<&String> =
            self.routing_leases(cluster).into_iter().map(|namespace| &self.owners[namespace]).collect();
        require(owners.len() <= 1, Invariant::HostHasOneLease, || "two tenants have a route for one hostname".into())
    }

    /// Asks the trader's own rule whether it would close the lease on chain now.
    fn check_unhealthy_clock(&self, scene: &Scene<'_>) -> InvariantResult {
        let now = scene.cluster.now;
        let settings = &scene.index.environment().settings.market;
        let margin = Duration::from_mins(1);
        let is_early =
            |resumed: &Timestamp| add_duration(now, margin) < add_duration(*resumed, settings.close_unhealthy_after);
        let Some(resumed) = self.resumed_at.filter(is_early) else { return Ok(()) };
        let presence @ LeasePresence::UnreadySince(_) = summary::presence(&scene.index.lease(&self.main)) else {
            return Ok(());
        };
        let lease = facts::ChainLease {
            id: Lease::Main.id(),
            state: "active".into(),
            price: None,
            withdrawn: None,
            notice: facts::ReclamationNotice::NotOwed,
            reclamation_reason: String::new(),
            life: facts::LeaseLife::default(),
        };
        let observation = Some((presence, scene.daemon_started));
        let reason = duties::reason_to_end(&lease, observation, &MarketSpec::default(), settings, now);
        require(reason.is_none(), Invariant::WellLeaseIsNotClosed, || {
            let seconds = now.duration_since(resumed).as_secs();
            format!("the lease would be closed on chain as unhealthy, {seconds} s after it was resumed")
        })
    }

    /// Checks that a plan shows no secret, and names the pods that its update stops.
    ///
    /// `is_current` is whether the plan was made from an index that had caught up with the cluster.
    pub fn check_plan(
        &self,
        scene: &Scene<'_>,
        change: &RecordChange,
        preview: &Preview,
        is_current: bool,
    ) -> InvariantResult {
        for action in preview.graph.actions() {
            check_hidden(&action.to_string())?;
        }
        for field in preview.effects.iter().flat_map(|effect| &effect.fields) {
            check_hidden(&format!("{}: {} -> {}", field.path, field.from, field.to))?;
        }
        if is_current && self.lost_revision.is_none() {
            self.restarts.check_plan(scene.cluster, change, preview)?;
        }
        Ok(())
    }
}

/// Checks that `text` has no env value and no registry password.
fn check_hidden(text: &str) -> InvariantResult {
    require(!text.contains(SECRET), Invariant::SecretsStayHidden, || format!("a secret is shown in: {text}"))
}

/// Checks that the record has what a request's acknowledgement says it has.
fn check_stored(request: &LeaseRequest, answer: &Answer, stored: &Value) -> InvariantResult {
    let spec = &stored["spec"];
    let revision = answer.change.as_ref().and_then(|change| change.revision.as_ref());
    let is_stored = match (&request.command, revision) {
        (LeaseCommand::Suspend { .. }, _) => spec["state"] == "Suspended",
        (LeaseCommand::Resume, _) => spec["state"] == "Active",
        (LeaseCommand::Close { .. }, _) => spec["state"] == "Closed" || stored.is_null(),
        (_, Some(revision)) => spec["revisions"].as_array().unwrap().last().unwrap()["secret"] == revision.name,
        (LeaseCommand::ControlRollout(_), _) => spec["steering"]["revision"] == spec["revision"],
        _ => !stored.is_null(),
    };
    require(is_stored, Invariant::AcknowledgedIsStored, || "a request was acknowledged and is not in the record".into())
}
