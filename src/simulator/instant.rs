//! One lease in a cluster that acts at once, for tests that each show one decision. It runs the real intake, plan and
//! status. Commands in combination, jobs and canaries are the business of `crate::simulator`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    base::{
        json::{items_at, number_at, put},
        rejection::Rejection,
        time::later,
    },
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
    observed::{event::Event, lease::Observed, object::LiveObject, pod::Pod},
    plan::{
        context::PlanContext,
        operation::{Action, Existing, Subject},
        result::Plan,
    },
    record::{status::RevisionState, tenancy::LeaseRecord},
    settings::Settings,
    status::{
        conditions::{self, ReconcileOutcome},
        failure_details,
    },
};

pub use crate::sdl::sample::sdl;

/// Pods behave as their image's name says: `missing`, `crashing`, `slow` (never pulled), `unstartable`, or well.
pub struct World {
    pub id: LeaseId,
    pub settings: Settings,
    pub observed: Observed,
    pub stored: BTreeMap<ObjectKey, Value>,
    pub events: Vec<Event>,
    pub now: Timestamp,
    pub timeouts_start_at: Timestamp,
    /// The ids of the operations done, in order.
    pub log: Vec<String>,
    last_active: Option<Timestamp>,
    serial: u32,
}

impl World {
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let settings = Settings::from_pairs(
            [("deployment-ingress-domain", "ingress.test")].into_iter().chain(settings.iter().copied()),
        );
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        Self {
            id: LeaseId::example(),
            settings: settings.unwrap(),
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

    pub fn with_dseq(self, dseq: u64) -> Self {
        Self { id: format!("{}/{dseq}/1/1/{}", self.id.owner(), self.id.provider()).parse().unwrap(), ..self }
    }

    fn context(&self) -> PlanContext<'_> {
        let Self { settings, now, timeouts_start_at, last_active, .. } = self;
        PlanContext {
            settings,
            pull_secret: None,
            holder: &|_| None,
            now: *now,
            timeouts_start_at: *timeouts_start_at,
            last_active: *last_active,
            is_retry: false,
            node_ports_lost: false,
            readings: [].into(),
        }
    }

    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    pub fn record(&self) -> &LeaseRecord {
        self.observed.readable_record().unwrap()
    }

    pub fn states(&self) -> Vec<&'static str> {
        self.record().spec.revisions.iter().map(|entry| self.record().status.state_of(entry.number).as_str()).collect()
    }

    pub fn pods(&self, service: &str) -> Vec<String> {
        self.observed.pods_of(service).map(|pod| pod.uid.clone()).collect()
    }

    pub fn decide(&mut self, command: LeaseCommand) -> Result<RecordChange, Rejection> {
        self.now = later(self.now, Duration::from_secs(1));
        let request = LeaseRequest { id: self.next_serial().to_string(), lease: self.id.clone(), command };
        decide::decide(
            &request,
            &self.observed,
            &IntakeContext { settings: &self.settings, hostname_conflicts: &|_| Vec::new(), now: self.now },
        )
    }

    pub fn store(&mut self, change: &RecordChange) {
        self.observed = preview::with_change(&self.observed, change, &self.context());
    }

    /// Stores a request, and no more.
    pub fn accept(&mut self, command: LeaseCommand) -> Result<(), Rejection> {
        self.decide(command).map(|change| self.store(&change))
    }

    pub fn submit(&mut self, command: LeaseCommand) -> Result<(), Rejection> {
        self.accept(command).map(|()| self.settle())
    }

    pub fn deploy(&mut self, services: &Value) -> Result<(), Rejection> {
        self.submit(LeaseCommand::Deploy { document: sdl(services), group: None, on_chain: false })
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now = later(self.now, Duration::from_secs(seconds));
        self.settle();
    }

    pub fn plan(&self) -> Plan {
        crate::plan::planner::plan(&self.observed, &self.context())
    }

    pub fn settle(&mut self) {
        assert!((0..20).any(|_| !self.step()), "it never settles: {:?}", self.plan());
    }

    /// One reconcile. True if it changed anything.
    pub fn step(&mut self) -> bool {
        let (plan, record, logged) = (self.plan(), self.observed.readable_record().cloned(), self.log.len());
        self.last_active = self.last_active.max(plan.progressed);
        let (mut done, mut outcome) = (Vec::new(), ReconcileOutcome::default());
        for operation in &plan.graph.0 {
            let can_run = operation.after.iter().all(|step| done[*step]);
            outcome.deployed |= can_run && matches!(operation.action, Action::MarkRevision(_, RevisionState::Deployed));
            done.push(can_run && self.perform(&operation.action));
        }
        if let Some(fault) = &plan.fault {
            outcome.failure = failure_details::describe(fault, &self.events, &[], &self.observed);
            self.last_active = outcome.failure.is_none().then_some(self.now);
        }
        let Some(record) = record.filter(|_| !plan.skips_status_write) else { return self.log.len() > logged };
        let status = conditions::next(&record, &self.observed, &plan, outcome, &self.context());
        let changed = status != record.status;
        self.observed.record = Some(Ok(Arc::new(LeaseRecord { status, ..record })));
        changed || self.log.len() > logged
    }

    fn perform(&mut self, action: &Action) -> bool {
        match action {
            Action::Create(object) | Action::Update(object) => self.write(object),
            Action::Delete(existing) | Action::Recreate(existing) => self.remove(existing),
            Action::Rank(pod, rank) => Arc::make_mut(self.observed.pods.get_mut(&pod.name).unwrap()).rank = Some(*rank),
            Action::Resize(pod, _, wanted) => {
                let pod = Arc::make_mut(self.observed.pods.get_mut(&pod.name).unwrap());
                (pod.size.asked, pod.usage.requests) = (*wanted, wanted.over(pod.usage.requests));
            }
            Action::Patch(Existing { subject: Subject::Object(kind), name, .. }, fields) => {
                let key = (*kind, name.clone());
                for (pointer, value) in fields {
                    self.stored.get_mut(&key).unwrap().pointer_mut(pointer).unwrap().clone_from(value);
                }
                self.refresh(&key);
            }
            Action::MarkRevision(..) | Action::TakeOver(_) => return true,
            _ => return false,
        }
        self.log.push(action.id());
        !matches!(action, Action::Recreate(_))
    }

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

    /// What the controllers make of a stored object.
    pub fn refresh(&mut self, key: &ObjectKey) {
        let mut body = self.stored[key].clone();
        if key.0.is_workload() {
            let (template, replicas) = (body["spec"]["template"].clone(), number_at(&body, &["spec", "replicas"]));
            let live = LiveObject::read(key.0, &body);
            let (service, digest) = (live.service.unwrap(), live.workload.unwrap().template);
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

    fn start_pod(&mut self, template: &Value, name: &str) {
        let (mut pod, now) = (template.clone(), self.now.to_string());
        let waiting = |reason, message| json!({"state": {"waiting": {"reason": reason, "message": message}}});
        let crashed = |started| json!({"imageID": "id", "restartCount": 3, "state": {"terminated": {"reason": "Error", "exitCode": 1, "startedAt": started}}});
        let container = match items_at(template, &["spec", "containers"])[0]["image"].as_str().unwrap() {
            "missing" => waiting("ErrImagePull", "not found"),
            "slow" => waiting("ContainerCreating", ""),
            "crashing" => crashed(now.as_str()),
            "unstartable" => crashed("1970-01-01T00:00:00Z"),
            _ => json!({"imageID": "id", "ready": true, "state": {"running": {"startedAt": now}}}),
        };
        pod["spec"]["nodeName"] = "node".into();
        let ready = if container["ready"] == true { "True" } else { "False" };
        pod["status"] = json!({"phase": "Running", "containerStatuses": [container], "conditions": [{"type": "Ready", "status": ready}]});
        for (field, value) in
            [("name", name.to_owned()), ("uid", self.next_serial().to_string()), ("creationTimestamp", now)]
        {
            put(&mut pod, &["metadata", field], value);
        }
        self.observed.pods.insert(name.into(), Arc::new(Pod::read(&pod)));
    }

    pub fn remove(&mut self, Existing { subject, name, .. }: &Existing) {
        match *subject {
            Subject::Tenancy => self.observed.record = None,
            Subject::Revision => drop(self.observed.revisions.remove(name)),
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
                    kind != Kind::Namespace && !(kind.is_workload() && pod.service.as_ref() == Some(name))
                });
            }
        }
    }
}
