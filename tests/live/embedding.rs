//! The library and the API as other programs use them.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use leasehold::{Client, ClientError, Credentials, Document};
use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cluster::{SHARED, block_on},
    daemon::{Daemon, Lease},
    http,
    process::{Running, kubectl, run},
    sdl::{forwarded, routed, sdl},
    unique, until,
};

crate::tests! {
    the_rust_example_plans_objects_that_run_and_then_plans_nothing: Pods;
    the_typescript_example_deploys_through_the_protos: Pods, Node;
    the_go_example_runs_leases_with_no_kubernetes_client: Pods, GoExample;
    the_librarys_client_reserves_deploys_and_closes: Pods;
}

fn file_with(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), text).unwrap();
    file
}

fn the_rust_example_plans_objects_that_run_and_then_plans_nothing() {
    let lease = Lease::new();
    let example = Path::new(env!("CARGO_BIN_EXE_leasehold")).with_file_name("examples/embed");
    let embed = |services| {
        let kinds = "nodes,pods,services,namespaces,networkpolicies,deployments,ingresses";
        let file = file_with(&sdl(&services));
        let cluster = kubectl(&["get", kinds, "-A", "-o", "json"], "").ok();
        run(Command::new(&example).arg(file.path()).arg(lease.id.to_string()), &cluster)
    };
    let services = json!({"web": {"cpu": 0.02, "expose": [forwarded(22)]}});
    kubectl(&["apply", "--server-side", "-f", "-"], &embed(services.clone()).ok()).ok();
    SHARED.ready_pod(&lease.namespace, "web");
    assert_eq!(embed(services).ok(), "");
    assert_contains(&embed(json!({"other": {"cpu": 0.02}})).stderr, "delete Deployment web");
    assert_contains(&embed(json!({"web": {"cpu": 300}})).stderr, "cpu is ");
}

fn the_typescript_example_deploys_through_the_protos() {
    let lease = Lease::new();
    let file = file_with(&sdl(&json!({"web": {}})));
    let daemon = Daemon::start("");
    let mut node = Command::new("node");
    node.arg("examples/typescript/dist/main.js").arg(format!("unix:{}", daemon.socket().display())).arg(file.path());
    assert_eq!(run(node.arg(lease.id.to_string()), "").ok().trim(), lease.id.generated_host("web", "ingress.test"));
}

fn the_librarys_client_reserves_deploys_and_closes() {
    let lease = Lease::new();
    let text = sdl(&json!({"web": {}}));
    let daemon = Daemon::start("");
    block_on(async {
        let client =
            Client::connect(&format!("unix:{}", daemon.socket().display()), &Credentials::default()).await.unwrap();
        let document = Document::parse(text.as_bytes()).unwrap();
        client.reserve(&lease.id, document.group_specs().unwrap(), Duration::from_mins(1)).await.unwrap();
        assert_eq!(client.release(&lease.id).await.unwrap()["released"], true);
        assert!(matches!(client.status(&lease.id).await, Err(ClientError::NotFound(_))));
        let huge = sdl(&json!({"web": {"cpu": 300}}));
        assert!(matches!(client.deploy(&lease.id, &huge, None).await, Err(ClientError::NoRoom(_))));
        assert_eq!(client.deploy(&lease.id, &text, None).await.unwrap()["revision"], 1);
        client.close(&lease.id, "done").await.unwrap();
        assert_eq!(client.status(&lease.id).await.unwrap()["message"], "done");
    });
}

/// The HTTP API of a running Go example.
struct GoExample {
    address: String,
}

impl GoExample {
    /// Makes a request such as `GET /status` about `lease`, with `more` in its query, and gives the reply's JSON.
    fn call(&self, request: &str, lease: &Lease, more: &str, body: &str) -> Value {
        let request = format!("{request}?lease={}&{more}", lease.id);
        let (_, reply) = http(&self.address, &request, &format!("Host: {}\r\n", self.address), body).unwrap();
        serde_json::from_str(&reply).unwrap()
    }

    /// Deploys the one group of `services` as the Go provider holds it, with its hash and the specs of `paid_for`.
    fn deploy(&self, lease: &Lease, services: &Value, version: Option<&str>, paid_for: &Value) -> Value {
        let manifest = Document::parse(sdl(services).as_bytes()).unwrap().manifest().clone();
        let specs = Document::parse(sdl(paid_for).as_bytes()).unwrap().group_specs().unwrap().to_json();
        let group = serde_json::from_str::<Value>(&manifest.to_json()).unwrap()[0].take();
        let version = version.map_or(manifest.version().to_string(), Into::into);
        self.call(
            "PUT /manifest",
            lease,
            &format!("version={version}"),
            &format!(r#"{{"manifest": {group}, "groupSpecs": {specs}}}"#),
        )
    }
}

fn the_go_example_runs_leases_with_no_kubernetes_client() {
    let [first, second] = [(); 2].map(|()| Lease::new());
    let host = format!("{}.test", unique());
    let daemon = Daemon::start("");
    let mut command = Command::new(std::env::var_os("LEASEHOLD_GO_EXAMPLE").unwrap());
    command.args(["-server", &format!("unix:{}", daemon.socket().display()), "-listen", "127.0.0.1:0"]);
    let mut process = Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut updates = process.lines();
    let example = GoExample { address: updates.next().unwrap().trim_start_matches("listening on ").into() };

    let script = format!("echo started; {}", crate::support::sdl::SERVER);
    let services =
        json!({"web": {"script": script, "env": ["PAGE=hello"], "expose": [routed(&[&host]), forwarded(22)]}});
    assert_eq!(example.deploy(&first, &services, Some(&"0".repeat(64)), &services)["reason"], "VERSION_MISMATCH");
    assert_eq!(example.deploy(&first, &services, None, &json!({"web": {"cpu": 1}}))["reason"], "GROUP_SPEC_MISMATCH");
    let faulty = example.call("PUT /manifest", &first, "", "{\"manifest\": {\"name\": \"dc\",\n\"services\": [7]}}");
    assert_eq!(
        [&faulty["code"], &faulty["reason"], &faulty["lines"][0]],
        [&json!("InvalidArgument"), &json!("INVALID"), &json!(2)]
    );
    assert_eq!(example.deploy(&first, &services, None, &services)["revision"], 1);
    assert!(updates.any(|line| line == format!("update modified {} Running serving", first.id)));

    let status = example.call("GET /status", &first, "", "");
    assert_eq!(
        [&status["services"]["web"]["available"], &status["services"]["web"]["uris"][0]],
        [&json!(1), &json!(host)]
    );
    assert_eq!(status["forwardedPorts"]["web"].as_array().unwrap().len(), 1);
    assert_eq!(example.call("GET /manifest", &first, "", "")["services"][0]["env"], json!(["PAGE=hello"]));
    assert_eq!(example.call("GET /leases", &first, "", ""), json!([first.id.to_string()]));
    assert_contains(&example.call("GET /logs", &first, "", "").to_string(), "started");
    assert_contains(&example.call("GET /events", &first, "", "").to_string(), "Started");
    assert_contains(example.call("GET /version", &first, "", "")["gitVersion"].as_str().unwrap(), "v1.");
    let exec = |query: &str| example.call("POST /exec", &first, &format!("service=web&{query}"), "typed");
    assert_eq!(exec("index=0&cmd=sh&cmd=-c&cmd=cat%3Bexit+3"), json!({"stdout": "typed", "stderr": "", "exitCode": 3}));
    assert_eq!(
        [exec("index=1&cmd=true")["reason"].take(), exec("index=0&cmd=none")["reason"].take()],
        ["POD_INDEX_OUT_OF_RANGE", "NO_SUCH_PROGRAM"]
    );

    // It reconnects by itself.
    assert!(daemon.stop("TERM"));
    daemon.revive();
    until("it deploys again", || example.deploy(&second, &services, None, &services)["revision"] == 1);
    assert!(updates.any(|line| line.ends_with(&format!("{} Running serving", second.id))));
    assert_eq!(example.call("POST /hostnames/migrate", &second, &format!("name={host}"), ""), json!({}));
    let claim = json!({"hostname": host, "lease": second.id.to_string(), "service": "web", "externalPort": 80});
    assert!(example.call("GET /hostnames", &second, "", "").as_array().unwrap().contains(&claim));
    let history = daemon.json(&format!("history {}", second.id));
    assert_contains(
        &format!("{} by {}", history["commands"][1]["command"], history["commands"][1]["caller"]),
        "hostnames\" by \"go-example via",
    );
    assert_eq!(example.call("DELETE /lease", &first, "", ""), json!({}));
    assert!(updates.any(|line| line.starts_with(&format!("update modified {} Clos", first.id))));
}
