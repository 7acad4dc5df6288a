//! An upgrade from the last release to today's binary, under running leases.

use std::{collections::BTreeSet, env, process::Command};

use serde_json::{Value, json};

use crate::support::{
    assert_contains, can_resize,
    chain::Chain,
    cluster::{SHARED, name_of, path_of, uid_of},
    daemon::{Daemon, Lease},
    eventually,
    gateway::{Auth, Gateway, path, put},
    metadata::{ASK, metadata_flags},
    process::{Outcome, leasehold, run},
    sdl::{SERVER, sdl},
    until,
};

crate::tests! {
    an_upgrade_restarts_no_pod_and_the_released_client_keeps_working: Pods, Full, Alone;
}

const CANARY: &str = "{readiness: {tcp: 8080, period: 1s}, drain: 1s, canary: [{weight: 50}, {pause: manual}]}";

/// Prepares a command for the last release's binary, with an empty environment.
fn released_binary() -> Command {
    let binary = env::var_os("LEASEHOLD_RELEASED_BINARY").expect("set it to the output of scripts/build-release");
    let mut command = Command::new(binary);
    command.env_clear();
    command
}

/// Leasehold's own CRDs, as this binary installs them.
fn crds(mut binary: Command) -> Vec<Value> {
    let list: Value = serde_json::from_str(&run(binary.args(["crds", "-o", "json"]), "").ok()).unwrap();
    list["items"].as_array().unwrap().iter().filter(|crd| crd["spec"]["group"] == "leasehold.dev").cloned().collect()
}

/// Asserts that the cluster has the same schema as each of `crds`.
#[track_caller]
fn assert_installed(crds: &[Value]) {
    for crd in crds {
        let installed = SHARED.get(&path_of(crd)).unwrap();
        let schema = |crd: &Value| crd["metadata"]["annotations"]["leasehold.dev/schema"].as_str().unwrap().to_owned();
        assert_eq!(schema(&installed), schema(crd), "{}", name_of(crd));
    }
}

fn with_canary(page: &str) -> String {
    sdl(&json!({"web": {"env": [format!("PAGE={page}"), format!("LEASEHOLD_POLICY={CANARY}")]}}))
}

fn with_image(image: &str) -> String {
    sdl(&json!({"web": {"image": image, "env": ["PAGE=good"]}}))
}

/// Three leases that the released daemon has brought into different states.
struct Provider {
    daemon: Daemon,
    /// A lease that its tenant sent through the gateway, with data on a volume.
    stateful: Lease,
    /// A lease whose last update failed.
    failed: Lease,
    /// A lease whose canary waits for a promotion.
    paused: Lease,
    auth: Auth,
    chain: Chain,
}

impl Provider {
    fn start() -> Self {
        for crd in crds(released_binary()) {
            SHARED.apply(&crd).unwrap();
        }
        let chain = Chain::start();
        let tenant = chain.tenant();
        let provider = Self {
            daemon: Daemon::start_as(
                released_binary(),
                &format!("--router-drain 1s {} {}", chain.flags(), metadata_flags()),
            ),
            stateful: Lease::with_id(tenant.lease_id()),
            failed: Lease::new(),
            paused: Lease::new(),
            auth: tenant.full_token(),
            chain,
        };
        provider.fill();
        provider
    }

    /// Brings each lease into its state, and tunes the commit levels.
    fn fill(&self) {
        let Self { daemon, stateful, failed, paused, .. } = self;
        self.send_stateful_manifest();
        self.deploy(failed, &with_image("busybox:1.37"), "").ok();
        self.deploy(paused, &with_canary("old"), "").ok();
        for lease in self.leases() {
            daemon.await_state(lease, "Running");
        }
        stateful.shell("web", "echo kept > /data/file").unwrap();
        self.released_client("tune apply --cpu 40 --soak 0s --wait --timeout 2m", "").ok();
        assert_eq!(stateful.cpus(), [if can_resize() { "5m/200m" } else { "10m/200m" }]);

        self.deploy(paused, &with_canary("new"), "").ok();
        assert_contains(&self.deploy(failed, &with_image("busybox:missing"), "--wait").stderr, "not found");
        until("the canary is paused", || daemon.try_rollout(&paused.id).unwrap()["services"][0]["step"] == 1);
    }

    fn leases(&self) -> [&Lease; 3] {
        [&self.stateful, &self.failed, &self.paused]
    }

    fn send_stateful_manifest(&self) {
        let document = sdl(&json!({"web": {"volume": "64Mi", "script": format!("echo started; {SERVER}")}}));
        let manifest = self.chain.lease(&self.stateful.id, &document);
        Gateway::of(&self.daemon).call(&self.auth, &put(&self.stateful.id), &manifest).expect(200, "");
    }

    /// Runs a command of the last release against the daemon.
    fn released_client(&self, arguments: &str, stdin: &str) -> Outcome {
        let mut command = released_binary();
        command.env("LEASEHOLD_SERVER", format!("unix:{}", self.daemon.socket().display()));
        run(command.args(arguments.split_whitespace()), stdin)
    }

    fn deploy(&self, lease: &Lease, document: &str, flags: &str) -> Outcome {
        self.released_client(&format!("deploy - --lease {} {flags}", lease.id), document)
    }

    /// The JSON keys that `client` prints, for commands that change nothing.
    fn keys_of_commands(&self, client: impl Fn(&str, &str) -> Outcome) -> BTreeSet<String> {
        let mut commands =
            ["status", "capacity", "fit -", "tune status", "tune plan --cpu 50"].map(String::from).to_vec();
        for lease in self.leases() {
            for verb in ["status", "history", "rollout status"] {
                commands.push(format!("{verb} {}", lease.id));
            }
        }
        commands.push(format!("plan - --lease {}", self.failed.id));
        commands.push(format!("logs {}", self.stateful.id));
        commands.push(format!("events {}", self.failed.id));
        let mut keys = BTreeSet::new();
        for command in commands {
            let printed = client(&format!("{command} -o json"), &with_image("busybox:1.36")).ok();
            assert_ne!(printed, "", "{command}");
            for value in serde_json::Deserializer::from_str(&printed).into_iter() {
                collect_keys(&format!("{command}: "), &value.unwrap(), &mut keys);
            }
        }
        keys
    }

    /// The JSON keys that the gateway gives a tenant.
    fn keys_of_routes(&self) -> BTreeSet<String> {
        let of_lease =
            ["status", "service/web/status", "manifest", "rollout"].map(|rest| path(&self.stateful.id, rest));
        let gateway = Gateway::of(&self.daemon);
        let mut keys = BTreeSet::new();
        for route in of_lease.iter().map(String::as_str).chain(["/version", "/address", "/status"]) {
            collect_keys(
                &format!("{route}: "),
                &gateway.call(&self.auth, &format!("GET {route}"), "").json(),
                &mut keys,
            );
        }
        keys
    }

    /// What the metadata service answers a pod.
    fn ask(&self, route: &str) -> String {
        eventually("the pod is answered", || self.stateful.shell("web", &format!("{ASK}/v1/{route}")))
    }

    /// The JSON keys that the released routes of the metadata service give a pod, and the lines of its `/v1/env`.
    fn keys_of_metadata(&self) -> BTreeSet<String> {
        let mut keys: BTreeSet<String> = self.ask("env").lines().map(String::from).collect();
        for route in ["lease", "self", "peers"] {
            collect_keys(route, &serde_json::from_str(&self.ask(route)).unwrap(), &mut keys);
        }
        keys
    }

    /// What each lease, its canary and the commit levels are at.
    fn states(&self) -> Value {
        let leases = self.leases().map(|lease| json!([self.daemon.status(lease)["state"], self.daemon.history(lease)]));
        let canary = self.daemon.try_rollout(&self.paused.id).unwrap()["services"][0].take();
        let tuning = self.daemon.tune_status();
        json!({
            "leases": leases,
            "failure": self.daemon.status(&self.failed)["revision"]["failure"]["reason"],
            "canary": [canary["stage"], canary["step"], canary["weight"]],
            "tuning": [tuning["levels"]["cpu"], tuning["change"]["id"], tuning["change"]["state"]],
        })
    }
}

/// Adds the path of every key under `value`, and the type of each plain value.
fn collect_keys(path: &str, value: &Value, keys: &mut BTreeSet<String>) {
    keys.insert(path.into());
    match value {
        Value::Null => {}
        Value::Bool(_) => {
            keys.insert(format!("{path} is a boolean"));
        }
        Value::Number(_) => {
            keys.insert(format!("{path} is a number"));
        }
        Value::String(_) => {
            keys.insert(format!("{path} is a string"));
        }
        Value::Array(elements) => {
            for element in elements {
                collect_keys(&format!("{path}[]"), element, keys);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                collect_keys(&format!("{path}.{key}"), field, keys);
            }
        }
    }
}

#[track_caller]
fn assert_keeps(before: &BTreeSet<String>, after: &BTreeSet<String>) {
    let lost: Vec<_> = before.difference(after).collect();
    assert!(lost.is_empty(), "the upgrade has lost {lost:#?}");
}

/// All that changes when a pod restarts or is about to: the pods, their claims, and their controllers' templates.
fn workloads(lease: &Lease) -> Vec<Value> {
    let mut found = Vec::new();
    for pod in SHARED.list(&lease.path("v1 pods")) {
        // The other pods only pull images.
        if pod["metadata"]["ownerReferences"][0]["controller"] == true {
            let restarts = &pod["status"]["containerStatuses"][0]["restartCount"];
            let resources = &pod["spec"]["containers"][0]["resources"];
            found.push(json!([name_of(&pod), uid_of(&pod), restarts, resources, pod["metadata"]["deletionTimestamp"]]));
        }
    }
    for kind in ["apps/v1 deployments", "apps/v1 replicasets", "apps/v1 statefulsets", "v1 persistentvolumeclaims"] {
        for object in SHARED.list(&lease.path(kind)) {
            found.push(json!([
                name_of(&object),
                uid_of(&object),
                object["spec"]["replicas"],
                object["spec"]["template"]
            ]));
        }
    }
    found
}

fn an_upgrade_restarts_no_pod_and_the_released_client_keeps_working() {
    let provider = Provider::start();
    let Provider { daemon, stateful, failed, paused, .. } = &provider;
    let released_client = |arguments: &str, stdin: &str| provider.released_client(arguments, stdin);
    let command_keys = provider.keys_of_commands(released_client);
    let route_keys = provider.keys_of_routes();
    let metadata_keys = provider.keys_of_metadata();
    let states = provider.states();
    assert_eq!(states["leases"][1][1], json!(["deployed", "failed"]));
    assert_eq!(states["canary"], json!(["Stepping", 1, 50]));
    assert_eq!(states["tuning"][0], 40.0);
    let running = provider.leases().map(workloads);
    // A pod with its StatefulSet and claim; one with its Deployment and ReplicaSet; and two such.
    assert_eq!(running.each_ref().map(Vec::len), [3, 3, 6]);

    assert_installed(&crds(released_binary()));

    assert!(daemon.stop("TERM"));
    daemon.revive();
    until("today's daemon has looked at every lease", || {
        daemon.leads() && daemon.metric("reconcile_duration_seconds_count") >= 3 && daemon.metric("queue_depth") == 0
    });
    assert_installed(&crds(leasehold()));
    assert_eq!(provider.states(), states);
    assert_keeps(&command_keys, &provider.keys_of_commands(released_client));
    assert_keeps(&command_keys, &provider.keys_of_commands(|arguments, stdin| daemon.run(arguments, stdin)));
    assert_keeps(&route_keys, &provider.keys_of_routes());
    assert_keeps(&metadata_keys, &provider.keys_of_metadata());
    assert_eq!(provider.ask("notices"), r#"{"notices":[]}"#);
    provider.send_stateful_manifest();
    assert_eq!(provider.leases().map(workloads), running);

    released_client(&format!("rollout promote {}", paused.id), "").ok();
    until("the canary is promoted", || daemon.history(paused) == ["superseded", "deployed"]);
    paused.await_page("web", "new");

    // A new revision is where today's builder first meets the templates that the release has pinned.
    provider.deploy(failed, &with_image("busybox:1.37"), "--wait --timeout 2m").ok();
    assert_eq!(daemon.history(failed), ["superseded", "failed", "deployed"]);
    assert_eq!([workloads(stateful), workloads(failed)], running[..2]);
    assert_eq!(stateful.shell("web", "cat /data/file").as_deref(), Some("kept"));

    released_client(&format!("suspend {} --wait --timeout 2m", failed.id), "").ok();
    assert_eq!(daemon.status(failed)["state"], "Suspended");
}
