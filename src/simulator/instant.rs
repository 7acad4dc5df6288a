//! One lease in a cluster that acts at once, for tests that each show one decision. It runs the real intake, plan and
//! status. Commands in combination, jobs and canaries are the business of `crate::simulator`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    base::{json::put, rejection::Rejection, time::add_duration},
    builder::hardware::OrderedHardware,
    builder::{
        Object,
        object::{Kind, ObjectKey},
    },
    intake::{
        change::RecordChange,
        context::IntakeContext,
        decide, preview,
        request::{LeaseCommand, LeaseRequest},
    },
    lease::LeaseId,
    observed::{
        event::Event,
        lease::Observed,
        object::{LiveObject, Workload},
        pod::Pod,
    },
    plan::{
        context::PlanContext,
        operation::{Action, Existing, PatchedField, Subject},
        planner,
        result::Plan,
    },
    record::{audit::Actor, blocks::BlocklistSpec},
    record::{status::RevisionState, tenancy::LeaseRecord},
    settings::Settings,
    status::{
        conditions::{self, ReconcileOutcome},
        failure_details,
    },
};

pub use crate::sdl::sample::sdl;

/// One lease and its cluster. Pods behave as their image's name says: `missing`, `crashing`, `slow` (never
/// pulled), `reset` (its pull is cut off), `loading` (never ready), `unstartable`, or well.
pub struct World {
    pub id: LeaseId,
    pub settings: Settings,
    pub blocks: BlocklistSpec,
    pub observed: Observed,
    /// The objects as they were written.
    pub stored: BTreeMap<ObjectKey, Value>,
    /// The Kubernetes Events that a failure's details are taken from.
    pub events: Vec<Event>,
    pub now: Timestamp,
    pub timeouts_start_at: Timestamp,
    /// The ids of the operations done, in order.
    pub log: Vec<String>,
    last_active: Option<Timestamp>,
    serial: u32,
}

impl World {
    /// An empty cluster, with these settings by their flag names.
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let settings = Settings::from_pairs(
            [("deployment-ingress-domain", "ingress.test")].into_iter().chain(settings.iter().copied()),
        );
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        Self {
            id: LeaseId::example(),
            settings: settings.unwrap(),
            blocks: BlocklistSpec::default(),
            observed: Observed::default(),
            stored: BTreeMap::new(),
            events: Vec::new(),
            now,
            timeouts_start_at: now,
            log: Vec::new(),
            last_active: None,
            serial: 0,
        }
    }

    /// This world with a lease of another deployment of the same owner.
    pub fn with_dseq(self, dseq: u64) -> Self {
        Self { id: format!("{}/{dseq}/1/1/{}", self.id.owner(), self.id.provider()).parse().unwrap(), ..self }
    }

    fn context(&self) -> PlanContext<'_> {
        PlanContext {
            timeouts_start_at: self.timeouts_start_at,
            last_active: self.last_active,
            ..PlanContext::at(self.now, &self.settings, None, &|_| None)
        }
    }

    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    pub fn record(&self) -> &LeaseRecord {
        self.observed.readable_record().unwrap()
    }

    /// The state of each listed revision, oldest first.
    pub fn states(&self) -> Vec<&'static str> {
        self.record().spec.revisions.iter().map(|entry| self.record().status.state_of(entry.number).as_str()).collect()
    }

    /// The uids of a service's pods.
    pub fn pods(&self, service: &str) -> Vec<String> {
        self.observed.pods_of(&service.into()).map(|pod| pod.uid.clone()).collect()
    }

    /// Runs intake on `command`, a second later, and stores nothing.
    pub fn decide(&mut self, command: LeaseCommand) -> Result<RecordChange, Rejection> {
        self.now = add_duration(self.now, Duration::from_secs(1));
        let request = LeaseRequest {
            id: self.next_serial().to_string(),
            lease: self.id.clone(),
            command,
            by: Actor::tenant().into(),
        };
        let context = IntakeContext {
            settings: &self.settings,
            hostname_conflicts: &|_| Vec::new(),
            blocks: &self.blocks,
            reserved: OrderedHardware::default(),
            now: self.now,
        };
        decide::decide(&request, &self.observed, &context)
    }

    pub fn store(&mut self, change: &RecordChange) {
        self.observed = preview::with_change(&self.observed, change, &self.context());
    }

    /// Stores a request, and no more.
    pub fn accept(&mut self, command: LeaseCommand) -> Result<(), Rejection> {
        let change = self.decide(command)?;
        self.store(&change);
        Ok(())
    }

    /// Stores a request, and reconciles until nothing changes.
    pub fn submit(&mut self, command: LeaseCommand) -> Result<(), Rejection> {
        self.accept(command)?;
        self.settle();
        Ok(())
    }

    /// Submits a deploy of the [`sdl`] that has these `services`.
    pub fn deploy(&mut self, services: &Value) -> Result<(), Rejection> {
        self.submit(LeaseCommand::deploy(sdl(services), None))
    }

    /// Lets time pass, and reconciles until nothing changes.
    pub fn wait(&mut self, seconds: u64) {
        self.now = add_duration(self.now, Duration::from_secs(seconds));
        self.settle();
    }

    pub fn plan(&self) -> Plan {
        planner::plan(&self.observed, &self.context())
    }

    /// Reconciles until nothing changes.
    pub fn settle(&mut self) {
        for _ in 0..20 {
            let has_changed = self.step();
            if !has_changed {
                return;
            }
        }
        panic!("it never settles: {:?}", self.plan());
    }

    /// Reconciles once, and says whether that changed anything.
    pub fn step(&mut self) -> bool {
        let plan = self.plan();
        let record = self.observed.readable_record().cloned();
        let logged = self.log.len();
        self.last_active = self.last_active.max(plan.progressed_at);
        let mut done = Vec::new();
        let mut outcome = ReconcileOutcome::default();
        for operation in plan.graph.operations() {
            let can_run = operation.after.iter().all(|step| done[*step]);
            outcome.deployed |=
                can_run && matches!(operation.action, Action::MarkRevision { state: RevisionState::Deployed, .. });
            done.push(can_run && self.perform(&operation.action));
        }
        if let Some(fault) = &plan.fault {
            outcome.failure = failure_details::describe(fault, &self.events, &[], &self.observed);
            self.last_active = outcome.failure.is_none().then_some(self.now);
        }
        let mut has_changed = self.log.len() > logged;
        if let Some(record) = record
            && !plan.skips_status_write
        {
            let status = conditions::next(&record, &self.observed, &plan, outcome, &self.context());
            has_changed |= status != record.status;
            self.observed.record = Some(Ok(Arc::new(LeaseRecord { status, ..record })));
        }
        has_changed
    }

    /// Does what `action` says, and tells whether what comes after it may run.
    fn perform(&mut self, action: &Action) -> bool {
        match action {
            Action::Create { object, .. } | Action::Update(object) => self.write(object),
            Action::Delete { target, .. } | Action::Recreate { target, .. } => self.remove(target),
            Action::Rank { pod, rank } => {
                Arc::make_mut(self.observed.pods.get_mut(&pod.name).unwrap()).rank = Some(*rank);
            }
            Action::Resize { pod, requests, .. } => {
                let pod = Arc::make_mut(self.observed.pods.get_mut(&pod.name).unwrap());
                pod.size.requested = *requests;
                pod.usage.requests = requests.over(pod.usage.requests);
            }
            Action::Patch { target: Existing { subject: Subject::Object(kind), name, .. }, fields } => {
                let key = (*kind, name.clone());
                for PatchedField { pointer, value } in fields {
                    self.stored.get_mut(&key).unwrap().pointer_mut(pointer).unwrap().clone_from(value);
                }
                self.refresh(&key);
            }
            Action::MarkRevision { .. } | Action::TakeOver(_) => return true,
            _ => return false,
        }
        self.log.push(action.id());
        !matches!(action, Action::Recreate { .. })
    }

    /// Stores an object, and gives its ports the node ports that they lack.
    fn write(&mut self, object: &Object) {
        let mut body = object.body.clone();
        if object.kind == Kind::Pod {
            return self.start_pod(&body, &object.name);
        }
        if body["spec"]["type"] == "NodePort" {
            for port in
                body["spec"]["ports"].as_array_mut().unwrap().iter_mut().filter(|port| port["nodePort"].is_null())
            {
                put(port, &["nodePort"], 30000 + self.next_serial());
            }
        }
        self.stored.insert(object.key(), body);
        self.refresh(&object.key());
    }

    /// Does the controllers' work on a stored object, and observes the result.
    pub fn refresh(&mut self, key: &ObjectKey) {
        let mut body = self.stored[key].clone();
        let live = LiveObject::read(key.0, &body);
        // A canary's Deployment is no service's own, and gets no pods here.
        if key.0.is_workload()
            && let Some(service) = live.service
        {
            let template = body["spec"]["template"].clone();
            let Workload { template: digest, wanted: replicas, .. } = live.workload.unwrap();
            let names: Vec<String> = (0..replicas).map(|index| format!("{service}-{index}")).collect();
            self.observed.pods.retain(|name, pod| {
                pod.service.as_ref() != Some(&service) || (pod.template == digest && names.contains(name))
            });
            for name in names.iter().filter(|name| !self.observed.pods.contains_key(*name)).collect::<Vec<_>>() {
                self.start_pod(&template, name);
            }
            let available = self.observed.pods_of(&service).filter(|pod| pod.ready).count();
            body["status"] = json!({"replicas": replicas, "updatedReplicas": replicas, "availableReplicas": available});
        }
        self.observed.objects.insert(key.clone(), Arc::new(LiveObject::read(key.0, &body)));
    }

    /// Adds a pod, in the state that its image's name calls for.
    fn start_pod(&mut self, template: &Value, name: &str) {
        let mut pod = template.clone();
        let now = self.now.to_string();
        let waiting = |reason, message| json!({"state": {"waiting": {"reason": reason, "message": message}}});
        let crashed = |started| json!({"imageID": "id", "restartCount": 3, "state": {"terminated": {"reason": "Error", "exitCode": 1, "startedAt": started}}});
        let container = match template["spec"]["containers"][0]["image"].as_str().unwrap() {
            "missing" => waiting("ErrImagePull", "not found"),
            "slow" => waiting("ContainerCreating", ""),
            "reset" => waiting("ErrImagePull", "read tcp: connection reset by peer"),
            "loading" => json!({"imageID": "id", "state": {"running": {"startedAt": now}}}),
            "crashing" => crashed(now.as_str()),
            "unstartable" => crashed("1970-01-01T00:00:00Z"),
            _ => json!({"imageID": "id", "ready": true, "state": {"running": {"startedAt": now}}}),
        };
        pod["spec"]["nodeName"] = "node".into();
        let ready = if container["ready"] == true { "True" } else { "False" };
        let status_of = |spec: &Value| {
            let mut status = container.clone();
            status["name"] = spec["name"].clone();
            status
        };
        let statuses: Value = template["spec"]["containers"].as_array().unwrap().iter().map(status_of).collect();
        pod["status"] = json!({"phase": "Running", "containerStatuses": statuses, "conditions": [{"type": "Ready", "status": ready}]});
        for (field, value) in
            [("name", name.to_owned()), ("uid", self.next_serial().to_string()), ("creationTimestamp", now)]
        {
            put(&mut pod, &["metadata", field], value);
        }
        self.observed.pods.insert(name.into(), Arc::new(Pod::read(&pod)));
    }

    /// Deletes an object with all that it owns. A pod that a workload wants is replaced at once.
    pub fn remove(&mut self, Existing { subject, name, .. }: &Existing) {
        match *subject {
            Subject::Tenancy => self.observed.record = None,
            Subject::Revision => {
                self.observed.revisions.remove(name);
            }
            Subject::Object(Kind::Pod) => {
                self.observed.pods.remove(name);
                let workloads: Vec<ObjectKey> = self.stored.keys().filter(|key| key.0.is_workload()).cloned().collect();
                for key in &workloads {
                    self.refresh(key);
                }
            }
            Subject::Object(kind) => {
                let goes = |key: &ObjectKey| {
                    *key == (kind, name.clone()) || (kind == Kind::Namespace && !key.0.is_akash_resource())
                };
                self.stored.retain(|key, _| !goes(key));
                self.observed.objects.retain(|key, _| !goes(key));
                self.observed.pods.retain(|_, pod| {
                    kind != Kind::Namespace && !(kind.is_workload() && pod.service.as_deref() == Some(name))
                });
            }
        }
    }
}
