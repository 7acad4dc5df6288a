//! Running the daemon: its cost, its listeners, its rights and what it learns from the cluster.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cluster::{self, SHARED},
    daemon::{Daemon, Lease},
    plane::Plane,
    process::{leasehold, run},
    proxy::Proxy,
    sdl::{forwarded, sdl},
    unique, until,
};

crate::tests! {
    a_create_is_cheap_and_a_settled_lease_is_free: Pods;
    grpcurl_drives_the_api: ControlPlane;
    a_refusal_comes_before_anything_is_stored: ControlPlane;
    tcp_needs_tls_and_a_token_or_a_certificate: ControlPlane;
    the_socket_is_its_owners_and_one_daemons: ControlPlane;
    a_bare_cluster_is_set_up_or_the_operator_is_told_how: BarePlane;
    an_object_that_the_api_server_refuses_fails_its_own_lease_alone: ControlPlane;
}

/// Lets two renewals of the lead pass, which shows that time has passed and that the daemon has been running.
fn let_it_idle(daemon: &Daemon) {
    let election = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/leasehold-leader", daemon.name);
    until("it leads", || daemon.leads());
    for _ in 0..2 {
        let last = SHARED.get(&election);
        until("the lead is renewed", || SHARED.get(&election) != last);
    }
}

/// The requests that the daemon makes during `work` and until it is idle again, sorted.
fn cost_of(daemon: &Daemon, work: impl FnOnce()) -> Vec<String> {
    let before = daemon.api_requests().len();
    work();
    let_it_idle(daemon);
    let mut made = daemon.api_requests().split_off(before);
    made.sort();
    made
}

fn a_create_is_cheap_and_a_settled_lease_is_free() {
    let lease = Lease::new();
    let services = json!({"web": {}});
    let daemon = Daemon::start("");
    let restart = || {
        assert!(daemon.stop("TERM"));
        daemon.revive();
    };
    let_it_idle(&daemon);
    let restart_with_no_lease = cost_of(&daemon, restart);

    let create = cost_of(&daemon, || {
        daemon.deploy(&lease, &services).ok();
    });
    let documented = [
        "create providerhosts",
        "create secrets",
        "create tenancies",
        "patch deployments",
        "patch ingresses",
        "patch manifests",
        "patch namespaces",
        "patch networkpolicies",
        "patch services",
        "patch tenancies",
        "patch tenancies",
        "patch tenancies",
        "patch tenancies",
    ];
    assert_eq!(create, documented);

    let repeat = cost_of(&daemon, || {
        assert_contains(&daemon.deploy(&lease, &services).stderr, "unchanged, at revision 1");
        assert_eq!(daemon.json(&format!("status {}", lease.id))["state"], "Running");
    });
    assert_eq!(repeat, [""; 0]);

    assert_eq!(cost_of(&daemon, restart), restart_with_no_lease);
    assert!(daemon.metric("reconcile_duration_seconds_count") > 0);
}

fn grpcurl_drives_the_api() {
    let lease = Lease::new();
    let daemon = Daemon::start("");
    let grpcurl = |options: &[&str], method: &str| {
        run(
            Command::new("grpcurl")
                .arg("-plaintext")
                .args(options)
                .arg(format!("unix://{}", daemon.socket().display()))
                .arg(method),
            "",
        )
    };
    let call = |method: &str, request: Value| daemon.call(&format!("Operator/{method}"), &request);
    assert_contains(&grpcurl(&[], "list").ok(), "leasehold.operator.v1.Operator");
    until("it is healthy", || grpcurl(&[], "grpc.health.v1.Health/Check").ok().contains("\"SERVING\""));

    let id = lease.id.to_string();
    let document = sdl(&json!({"web": {"env": ["KEY=planted-value"]}}));
    let mut replies = call("Plan", json!({"lease": id, "document": document})).ok();
    assert_contains(&replies, "create/Deployment/web");
    for (method, request, expected) in [
        ("Deploy", json!({"lease": id, "document": document}), "\"changed\": true"),
        ("Restart", json!({"lease": id, "request_id": "once"}), "\"revision\": 2"),
        ("Restart", json!({"lease": id, "request_id": "once"}), "\"revision\": 2"),
        ("Status", json!({"lease": id}), "busybox:1.37"),
        ("List", json!({}), lease.namespace.as_str()),
        ("History", json!({"lease": id}), "\"cause\": \"restart\""),
        ("Close", json!({"lease": id}), "\"changed\": true"),
    ] {
        let reply = call(method, request).ok();
        assert_contains(&reply, expected);
        replies += &reply;
    }
    assert!(!replies.contains("planted"));
    assert_contains(&call("Status", json!({"lease": "1"})).stderr, "NotFound");
    assert_contains(&call("Deploy", json!({"lease": "a/b", "document": document})).stderr, "InvalidArgument");

    until("a plan has been run", || daemon.page("/metrics").contains("action=\"create\""));
    let metrics = daemon.page("/metrics");
    let names = [
        "reconcile_errors_total",
        "queue_depth",
        "queue_latency_seconds_sum",
        "operation_duration_seconds_sum{",
        "api_requests_total{",
        "leases{",
    ];
    for name in names {
        assert_contains(&metrics, &format!("\nleasehold_{name}"));
    }
    assert!(!metrics.contains(&lease.namespace));
    assert_contains(&daemon.page("/healthz"), "200 OK");
}

fn a_refusal_comes_before_anything_is_stored() {
    let lease = Lease::new();
    let daemon = Daemon::start("");
    let large = json!({"env": (0..4).map(|n| format!("V{n}={}", "x".repeat(120_000))).collect::<Vec<_>>()});
    let cases = [
        (json!({"web": large}), "too large for its record"),
        (json!({"web": {"expose": [forwarded(22)]}, "web-np": {}}), "would be called `web-np`"),
    ];
    for (services, cause) in cases {
        let outcome = daemon.send(&lease, &services);
        assert!(!outcome.succeeded);
        assert_contains(&outcome.stderr, cause);
        assert_contains(&daemon.run("fit -", &sdl(&services)).stderr, cause);
    }
    assert!(SHARED.list(&format!("/api/v1/namespaces/{}/secrets", daemon.name)).is_empty());
    assert_contains(&daemon.run(&format!("close {}", lease.id), "").stderr, "there is no lease");
}

fn tcp_needs_tls_and_a_token_or_a_certificate() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, content: &str| {
        fs::write(directory.path().join(name), content).unwrap();
        directory.path().join(name).display().to_string()
    };
    let authority = || {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
    };
    let ours = authority();
    let foreign = authority();
    let pair = |name: &str, issuer: &CertifiedIssuer<'_, KeyPair>| {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, issuer).unwrap();
        (file(&format!("{name}.crt"), &certificate.pem()), file(&format!("{name}.key"), &key.serialize_pem()))
    };
    let ca = file("ca", &ours.pem());
    let token = file("token", "sixteen-characters\r\n");
    let (certificate, key) = pair("server", &ours);
    let tls = format!("--listen tcp:127.0.0.1:0 --api-tls-cert {certificate} --api-tls-key {key}");
    let refusal = |flags: &str| run(leasehold().arg("serve").args(flags.split(' ')), "").stderr;
    assert_contains(&refusal("--listen tcp:127.0.0.1:0"), "needs TLS");
    assert_contains(&refusal(&tls), "set api-client-ca or api-token-file");

    let mut daemon = Daemon::start("");
    daemon.stop("TERM");
    daemon.flags =
        format!("{tls} --listen unix:{} --api-client-ca {ca} --api-token-file {token}", daemon.socket().display());
    daemon.revive();
    let status = |credentials: String| {
        daemon.run(
            &format!("status --server {} --server-ca {ca} {credentials}", daemon.address_of("the operator API")),
            "",
        )
    };
    let as_client = |(certificate, key)| format!("--client-cert {certificate} --client-key {key}");
    status(format!("--token-file {token}")).ok();
    status(as_client(pair("client", &ours))).ok();
    assert_contains(&status(String::new()).stderr, "does not know this client");
    assert_contains(
        &status(format!("--token-file {}", file("wrong", "sixteen-characterz"))).stderr,
        "does not know this client",
    );
    let stranger = as_client(pair("stranger", &foreign));
    assert!(!status(stranger.clone()).succeeded);

    // The authority is replaced too, so only a daemon that has read all three files lets the stranger in.
    pair("server", &foreign);
    file("ca", &foreign.pem());
    until("the renewed certificate is served", || status(stranger.clone()).succeeded);
}

fn the_socket_is_its_owners_and_one_daemons() {
    let daemon = Daemon::start("");
    assert_eq!(fs::metadata(daemon.socket()).unwrap().permissions().mode() & 0o777, 0o600);
    let second = |flags: &str| {
        daemon
            .run(&format!("serve --kubeconfig {} {flags}", cluster::directory().join("kubeconfig").display()), "")
            .stderr
    };
    assert_contains(&second(""), "another daemon is listening there");
    assert_contains(
        &second(&format!("--listen unix:{}", daemon.socket().with_file_name("log").display())),
        "not a socket",
    );

    daemon.stop("KILL");
    assert!(daemon.socket().exists());
    assert_contains(&daemon.run("status", "").stderr, "start `leasehold serve`");
    daemon.revive();
}

fn a_bare_cluster_is_set_up_or_the_operator_is_told_how() {
    let plane = Plane::bare();
    let lease = Lease::new();
    let mut limited = leasehold();
    limited
        .arg("serve")
        .arg("--kubeconfig")
        .arg(plane.directory.path().join("kubeconfig-limited"))
        .env("XDG_RUNTIME_DIR", plane.directory.path());
    assert_contains(&run(&mut limited, "").stderr, "`leasehold crds | kubectl apply --server-side -f -`");

    let proxy = Proxy::start(&plane.api);
    let daemon = Daemon::start_on(&proxy.kubeconfig, "lease".into(), "--admission=false");
    daemon.send(&lease, &json!({"web": {}})).ok();
    let policy = || {
        plane
            .api
            .get(&lease.path("networking.k8s.io/v1 networkpolicies/akash-deployment-restrictions"))
            .unwrap_or_default()
            .to_string()
    };
    until("the policy is written", || policy().contains("0.0.0.0/0"));

    // No packet is sent to these addresses: the cluster has no node, and only the policy's text is read.
    plane.api.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "new"}})).unwrap();
    plane.api.patch(
        "/api/v1/nodes/new/status",
        &json!({"status": {"addresses": [{"type": "ExternalIP", "address": "203.0.113.9"}]}}),
    );
    let labels = json!({"k8s-app": "node-local-dns"});
    let container = json!({"name": "cache", "image": "cache", "args": ["-localip", "169.254.20.10,10.96.0.10", "-conf", "/etc/Corefile"]});
    let resolver = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "node-local-dns", "namespace": "kube-system", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}},
    });
    plane.api.apply(&resolver).unwrap();
    until("the policy follows", || {
        policy().matches("203.0.113.9/32").count() == 2 && policy().contains("169.254.20.10/32")
    });
    plane.api.delete("/api/v1/nodes/new");
    until("the node is forgotten", || !policy().contains("203.0.113.9"));
}

fn an_object_that_the_api_server_refuses_fails_its_own_lease_alone() {
    let broken = Lease::new();
    let healthy = Lease::new();
    let name = format!("refuse-{}", unique());
    let daemon = Daemon::start("");
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let rule =
        json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["deployments"]});
    let validation = json!({
        "expression": format!("object.metadata.name != '{name}'"),
        "messageExpression": "'no pod may have ' + object.spec.template.spec.containers[0].env[0].value",
    });
    let policy = object(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
    );
    let binding =
        object("ValidatingAdmissionPolicyBinding", json!({"policyName": name, "validationActions": ["Deny"]}));
    for object in [&policy, &binding] {
        SHARED.apply(object).unwrap();
    }
    let labels = json!({"app": "probe"});
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "probe", "image": "none"}]}});
    let probe =
        json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
    until("the policy is in force", || {
        let reply =
            SHARED.send("POST", "/apis/apps/v1/namespaces/default/deployments?dryRun=All", "application/json", &probe);
        reply.is_err_and(|error| error.to_string().contains("ValidatingAdmissionPolicy"))
    });

    let outcome = daemon.deploy(&broken, &json!({&name: {"env": ["KEY=planted-value"]}}));
    assert_contains(&outcome.stderr, "no pod may have ***");
    assert_eq!(daemon.status(&broken)["revision"]["failure"]["reason"], "Rejected");
    daemon.send(&healthy, &json!({"web": {}})).ok();
    until("the other lease is applied", || SHARED.get(&healthy.path("apps/v1 deployments/web")).is_some());
    assert!(!daemon.log().contains("planted"));
    for object in [&binding, &policy] {
        SHARED.delete(&cluster::path_of(object));
    }
}
