//! The lease that most rollout tests update, and the ways in which they watch it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{
    cluster::{SHARED, name_of, uid_of},
    daemon::{Daemon, Lease},
    eventually,
    load::Load,
    outside::{fetch_from_node, page},
    process::Outcome,
    until,
};

/// The flags of every daemon in the rollout tests.
///
/// A router learns of a pod a moment after it is ready, and answers 503 for a canary that it knows no pod of. The time
/// that a pod must be ready for covers that, so it cannot be 0 here as it is in the other tests.
pub const FLAGS: &str = "--router-drain 2s --deployment-min-ready 3s";

/// The part of a policy that lets pods be replaced without losing a request.
const PROBED: &str = "readiness: {tcp: 8080, period: 1s}, drain: 5s";

/// A `web` service that serves `page`, with more policy keys in `policy`.
pub fn web(page: &str, policy: &str) -> Value {
    json!({"web": {"env": [format!("PAGE={page}"), format!("LEASEHOLD_POLICY={{{PROBED}, {policy}}}")]}})
}

/// Sets one key of the `web` service.
pub fn with(mut services: Value, key: &str, value: impl Into<Value>) -> Value {
    services["web"][key] = value.into();
    services
}

/// The distinct pages, sorted.
pub fn versions(pages: &[String]) -> Vec<&str> {
    pages.iter().map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect()
}

/// A running lease whose `web` service answers through a router.
pub struct WebApp {
    pub daemon: Daemon,
    pub lease: Lease,
    pub host: String,
    /// The node's port on which the router listens.
    pub port: u64,
}

impl WebApp {
    /// Deploys `services` with `daemon`, and waits until the router on `port` serves them.
    pub fn on(daemon: Daemon, port: u64, services: &Value) -> Self {
        let lease = Lease::new();
        daemon.deploy(&lease, services).ok();
        let app = Self { host: lease.id.generated_host("web", "ingress.test"), daemon, lease, port };
        until("it answers", || page(&app.host, port).is_some());
        app
    }

    /// Starts a daemon, and deploys `services` behind the ingress router.
    pub fn start(flags: &str, services: &Value) -> Self {
        Self::on(Daemon::start(&format!("{FLAGS} {flags}")), 80, services)
    }

    pub fn load(&self) -> Load {
        Load::start(&[(&self.host, self.port)])
    }

    /// Runs a `leasehold rollout` command on the lease, and gives its JSON.
    pub fn rollout(&self, verb: &str) -> Value {
        self.daemon.json(&format!("rollout {verb} {}", self.lease.id))
    }

    pub fn rollout_status(&self) -> Value {
        self.daemon.try_rollout(&self.lease.id).unwrap()
    }

    /// Waits until the rollout is at a step, counted from 0, and gives the service's rollout status.
    pub fn await_step(&self, step: u64) -> Value {
        eventually(&format!("it is at step {step}"), || {
            Some(self.rollout_status()["services"][0].take()).filter(|rollout| rollout["step"] == step)
        })
    }

    /// Waits until the rollout has ended, and gives what `rollout status --watch` says of it.
    pub fn watch(&self) -> Outcome {
        until("it has ended", || {
            let status = self.rollout_status();
            status["state"] != "Deploying" && status["services"] == json!([])
        });
        self.daemon.run(&format!("rollout status {} --watch", self.lease.id), "")
    }

    /// Makes `count` requests with a header, and gives their pages.
    pub fn pages(&self, count: usize, header: &str) -> Vec<String> {
        (0..count).map(|_| fetch_from_node(&self.host, self.port, &[header]).unwrap().body).collect()
    }

    /// How many of `count` requests with a header are answered by `version`.
    pub fn share(&self, version: &str, count: usize, header: &str) -> usize {
        self.pages(count, header).iter().filter(|page| *page == version).count()
    }

    /// Every object that an update could leave, with what decides where traffic goes.
    pub fn objects(&self) -> BTreeSet<String> {
        let kinds = ["apps/v1 deployments", "batch/v1 jobs", "v1 services", "v1 secrets"].into_iter();
        let kinds = kinds.chain(["networking.k8s.io/v1 ingresses", "gateway.networking.k8s.io/v1 httproutes"]);
        let describe = |kind: &str, object: &Value| {
            let spec = &object["spec"];
            let sticky = &object["metadata"]["annotations"]["nginx.ingress.kubernetes.io/affinity"];
            format!("{kind} {} {} {} {} {sticky}", name_of(object), spec["selector"], spec["rules"], spec["replicas"])
        };
        kinds
            .flat_map(|kind| SHARED.list(&self.lease.path(kind)).into_iter().map(move |object| describe(kind, &object)))
            .collect()
    }

    pub fn await_objects(&self, wanted: &BTreeSet<String>) {
        until("the objects are those of before", || self.objects() == *wanted);
    }

    /// The uids of the service's pods.
    pub fn pods(&self) -> BTreeSet<String> {
        SHARED.pods(&self.lease.namespace, "web").iter().map(uid_of).collect()
    }
}
