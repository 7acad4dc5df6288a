//! The provider as Akash Console sees it, through a client that is written from Console's rules.

use std::{
    fs,
    process::{Command, Stdio},
    thread,
};

use leasehold::LeaseId;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    PROVIDER, assert_contains,
    chain::Chain,
    cluster::{SHARED, lock_gpus, name_of},
    daemon::{Daemon, Lease},
    gateway::{Auth, Gateway, drain, json_lines, path, put},
    own_loopback_address,
    plane::Plane,
    process::{Outcome, Running, leasehold, run},
    sdl::{SERVER, on_leased_ip, routed, sdl},
    tenant::{Tenant, now, provider_certificate_flags},
    unique, until,
};

crate::tests! {
    a_tenant_finds_the_provider_deploys_and_sees_an_update_fail: Pods, Node;
    the_status_has_all_that_screening_reads_and_doctor_agrees_with_it: BarePlane, Node;
    a_manifest_that_is_ahead_of_our_node_is_held_within_bounds: ControlPlane;
    a_warning_is_among_the_events_for_as_long_as_it_holds: Pods;
}

const GPU_LABEL: &str = "akash.network/capabilities.gpu.vendor.nvidia.model.";

/// A provider with a record and a certificate on chain, whose gateway has the ports that Console expects.
struct ListedProvider {
    chain: Chain,
    /// The flags of its daemon.
    flags: String,
    files: TempDir,
}

impl ListedProvider {
    fn new() -> Self {
        let chain = Chain::start();
        let files = tempfile::tempdir().unwrap();
        let host = own_loopback_address();
        chain.ledger().host = Some(format!("https://{host}:8443"));
        let listeners = format!("--gateway-listen-address {host}:8443 --gateway-grpc-listen-address {host}:8444");
        let flags = format!("{} {listeners} {}", chain.flags(), provider_certificate_flags(&chain, files.path()));
        Self { chain, flags, files }
    }

    /// Runs one action of `tests/sdk/src/console.ts`.
    fn console(&self, action: &str, mut request: Value) -> Value {
        request["chain"] = self.chain.url.as_str().into();
        request["provider"] = PROVIDER.into();
        let printed = run(Command::new("node").args(["tests/sdk/dist/console.js", action]), &request.to_string());
        serde_json::from_str(&printed.ok()).unwrap()
    }

    fn is_offered(&self, sdl: &str) -> bool {
        self.console("screen", json!({"sdl": sdl})).as_bool().unwrap()
    }

    /// Runs `doctor --public` with this SDL, and with no cluster.
    fn doctor(&self, sdl: &str) -> Outcome {
        let file = self.files.path().join("deploy.yaml");
        fs::write(&file, sdl).unwrap();
        let arguments = ["doctor", "--public", "--provider", PROVIDER, "--chain-rest", &self.chain.url, "--sdl"];
        run(leasehold().args(arguments).arg(file), "")
    }
}

/// A token as Console's API makes one: for this provider and one scope, from this very second, and for 30 s.
fn console_token(tenant: &Tenant, scope: &str) -> String {
    let permission = json!({"provider": PROVIDER, "access": "scoped", "scope": [scope]});
    let mut claims = tenant.claims(&json!({"access": "granular", "permissions": [permission]}));
    claims["exp"] = (now() + 30).into();
    tenant.sign("ES256K", &claims)
}

fn gpu(model: &str) -> Value {
    json!({"units": 1, "attributes": {"vendor": {"nvidia": [{"model": model}]}}})
}

fn a_tenant_finds_the_provider_deploys_and_sees_an_update_fail() {
    let _gpus = lock_gpus();
    let provider = ListedProvider::new();
    let tenant = provider.chain.tenant();
    let lease = Lease::with_id(tenant.lease_id());
    let daemon = Daemon::start(&provider.flags);
    let as_tenant = |action: &str, scope: &str, mut request: Value| {
        request["dseq"] = lease.id.dseq().to_string().into();
        request["token"] = console_token(&tenant, scope).into();
        provider.console(action, request)
    };
    // Console knows no commit levels, so the CPU that is leased must be free as it stands.
    let services = |image: &str| {
        let web = json!({"image": image, "cpu": 0.02, "gpu": gpu("a100"), "script": format!("echo hello; {SERVER}")});
        sdl(&json!({"web": web, "db": {"cpu": 0.02, "volume": "8Mi"}}))
    };
    // Our node gets each transaction only after the manifest has arrived.
    let deploy = |sdl: &str| {
        let questions = || provider.chain.ledger().requests.get("deployments/info").copied();
        let before = questions();
        thread::scope(|scope| {
            let sent = scope.spawn(|| as_tenant("deploy", "send-manifest", json!({"sdl": sdl})));
            until("the gateway has asked", || questions() > before || sent.is_finished());
            provider.chain.lease(&lease.id, sdl);
            assert_eq!(sent.join().unwrap(), json!({"status": 200, "body": ""}));
        });
    };

    let version = concat!("0.16.2-leasehold.", env!("CARGO_PKG_VERSION"));
    let gpus = ["a100 80Gi SXM"; 4];
    let listed = json!({"isOnline": true, "version": version, "showsBids": true, "gpus": gpus});
    assert_eq!(provider.console("list", json!({})), listed);
    let first = services("busybox:1.37");
    // Other tests' leases come and go on the same node.
    until("the provider is offered", || provider.is_offered(&first));
    assert!(!provider.is_offered(&first.replace("a100", "h100")));

    deploy(&first);
    daemon.await_state(&lease, "Running");
    assert_eq!(as_tenant("status", "status", json!({})), json!({"db": 1, "web": 1}));
    assert_eq!(as_tenant("logs", "logs", json!({})), json!(["[web]: hello"]));
    assert_contains(&as_tenant("events", "events", json!({})).to_string(), "[web]: [Normal] [Started] [Pod]");
    assert_eq!(as_tenant("shell", "shell", json!({"command": ["sh", "-c", "echo a b"]})), "a b\n");

    deploy(&services("busybox:missing"));
    daemon.await_state(&lease, "Failed");
    // Kubernetes expires its Events after an hour.
    for event in SHARED.list(&lease.path("v1 events")) {
        SHARED.delete(&lease.path(&format!("v1 events/{}", name_of(&event))));
    }
    daemon.stop("TERM");
    daemon.revive();
    assert_eq!(as_tenant("status", "status", json!({})), json!({"db": 1, "web": 1}));
    let tab = as_tenant("events", "events", json!({}));
    let last_line = tab.as_array().unwrap().last().unwrap().as_str().unwrap();
    assert_contains(
        last_line,
        "[web]: [Warning] [RevisionFailed] [Deployment] revision 2 failed: service web: its image",
    );
    assert_contains(last_line, "revision 1 runs in its place");

    deploy(&first);
    daemon.await_state(&lease, "Running");
    assert!(!as_tenant("events", "events", json!({})).to_string().contains("[web]: [Warning] [RevisionFailed]"));
}

/// Gives a plane one node with an A100 and a T4, a default storage class, and a class whose size nothing tells.
fn add_mixed_node(plane: &Plane) {
    let mut labels = json!({"akash.network": "true"});
    for gpu in ["a100", "a100.ram.80Gi", "a100.interface.sxm", "t4", "t4.ram.16Gi", "t4.interface.pcie"] {
        labels[format!("{GPU_LABEL}{gpu}")] = "1".into();
    }
    for class in ["beta2", "beta3", "default"] {
        labels[format!("akash.network/capabilities.storage.class.{class}")] = "1".into();
    }
    plane.api.add_node("mixed", &json!({"nvidia.com/gpu": "2"}), &labels);
    plane.api.add_nvidia_runtime_class();
    for (class, is_default) in [("beta2", "true"), ("beta3", "false")] {
        let annotations = json!({"storageclass.kubernetes.io/is-default-class": is_default});
        let metadata = json!({"name": class, "labels": {"akash.network": "true"}, "annotations": annotations});
        let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, "provisioner": "csi.test"});
        plane.api.apply(&class).unwrap();
    }
}

fn the_status_has_all_that_screening_reads_and_doctor_agrees_with_it() {
    let plane = Plane::bare();
    add_mixed_node(plane);
    let provider = ListedProvider::new();
    let plain = sdl(&json!({"web": {}}));
    assert_contains(&provider.doctor(&plain).stdout, "FAILED   version: on port 8443, Connection refused");
    let settings = "--storage-class-size beta2=10Gi --leased-ip-count 2 --reclamation-window 24h";
    let daemon = plane.daemon(&format!("{} {settings}", provider.flags));
    let gateway = Gateway::of(&daemon);

    let rest = gateway.call(&Auth::Nothing, "GET /status", "").json();
    let available = &rest["cluster"]["inventory"]["available"];
    let pool = |class: &str, size: u64| json!({"class": class, "size": size});
    assert_eq!(available["storage"], json!([pool("beta2", 10 << 30), pool("beta3", 0), pool("default", 10 << 30)]));
    assert_eq!(available["nodes"][0]["gpus"][1]["name"], "t4");
    assert_eq!(rest["reclamation_window"], 86_400_000_000_000_u64);
    assert_eq!(rest["leased_ip"], json!({"allocatable": "2", "allocated": "0", "capacity": "2"}));
    assert_eq!(provider.console("list", json!({}))["gpus"], json!(["a100 80Gi SXM", "t4 16Gi PCIe"]));

    let volume = |class: &str, size: &str| sdl(&json!({"web": {"volume": size}})).replace("beta2", class);
    let with_window =
        |window: &str| plain.replacen('{', &format!(r#"{{"reclamation":{{"min_window":"{window}"}},"#), 1);
    let cases = [
        (sdl(&json!({"web": {"gpu": gpu("t4")}})), ""),
        (sdl(&json!({"web": {"gpu": gpu("h100")}})), "`mixed` lacks 1 GPU of a kind that is asked for"),
        (volume("default", "10Gi"), ""),
        (volume("beta2", "11Gi"), "it asks for 11Gi of the storage class `beta2`, and 10Gi is free"),
        (volume("beta3", "1Gi"), "needs storage-class-size"),
        (with_window("24h"), ""),
        (with_window("25h"), "it asks for a reclamation window of"),
        (on_leased_ip("front", 80, "page"), ""),
    ];
    for (sdl, reason) in cases {
        let doctor = provider.doctor(&sdl);
        assert_eq!([provider.is_offered(&sdl), doctor.succeeded], [reason.is_empty(); 2], "{sdl}\n{doctor:?}");
        assert_contains(&doctor.stdout, reason);
    }

    assert_the_stream_sends_a_change_of_only_the_labels(plane, &gateway);
    // As after a migration, an older certificate is valid on chain, and the one in use is not.
    provider.chain.ledger().certificates.clear();
    provider_certificate_flags(&provider.chain, tempfile::tempdir().unwrap().path());
    assert_eq!(provider.console("list", json!({})), json!({"status": 495, "body": "unknownCertificate"}));
    let mut from_inside = leasehold();
    from_inside
        .args(["doctor", "--no-pods", "--kubeconfig"])
        .arg(plane.kubeconfig_path())
        .args(provider.flags.split(' '));
    for (doctor, check) in
        [(provider.doctor(&plain), "TLS with a token"), (run(&mut from_inside, ""), "provider's certificate")]
    {
        assert_contains(&doctor.stdout, &format!("FAILED   {check}: Console refuses the certificate in use"));
        assert_contains(&doctor.stdout, "(unknownCertificate)");
    }
}

fn assert_the_stream_sends_a_change_of_only_the_labels(plane: &Plane, gateway: &Gateway) {
    let mut grpcurl = Command::new("grpcurl");
    grpcurl.args(["-insecure", &gateway.grpc_address, "akash.provider.v1.ProviderRPC/StreamStatus"]);
    let mut stream = Running(grpcurl.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = stream.lines();
    assert!(lines.any(|line| line.contains("16Gi")));
    let labels = json!({format!("{GPU_LABEL}t4.ram.16Gi"): null, format!("{GPU_LABEL}t4.ram.24Gi"): "1"});
    plane.api.patch("/api/v1/nodes/mixed", &json!({"metadata": {"labels": labels}}));
    assert!(lines.any(|line| line.contains("24Gi")));
}

fn a_manifest_that_is_ahead_of_our_node_is_held_within_bounds() {
    let ours = Chain::start();
    let consoles = Chain::start();
    let tenant = ours.tenant();
    let lease = Lease::with_id(tenant.lease_id());
    let daemon = Daemon::start(&format!("{} --gateway-manifest-wait 1h --gateway-rate-limit 0", ours.flags()));
    let gateway = Gateway::of(&daemon);
    let auth = tenant.full_token();
    let version = |page: &str| sdl(&json!({"web": {"env": [format!("PAGE={page}")]}}));
    // A held manifest is asked about again, which the first question alone would not show.
    let await_more_questions = |count| {
        let asked = || ours.ledger().requests.get("deployments/info").copied().unwrap_or(0);
        let before = asked();
        until("the manifest is held", || asked() >= before + count);
    };

    let manifest = consoles.lease(&lease.id, &version("first"));
    thread::scope(|scope| {
        let sent = scope.spawn(|| gateway.call(&auth, &put(&lease.id), &manifest));
        await_more_questions(2);
        // The deployment comes a block before its lease.
        ours.ledger().deployments.clone_from(&consoles.ledger().deployments);
        await_more_questions(2);
        ours.lease(&lease.id, &version("first"));
        sent.join().unwrap().expect(200, "");
    });
    gateway.call(&auth, &put(&lease.id), "[{").expect(422, "");

    let update = consoles.lease(&lease.id, &version("second"));
    let strangers = [(); 9].map(|()| ours.tenant()).map(|stranger| (stranger.lease_id(), stranger.full_token()));
    thread::scope(|scope| {
        // Accounts without a lease send more than the gateway holds for all tenants.
        let send = |(id, token): &(LeaseId, Auth)| gateway.call(token, &put(id), "[{");
        let flood: Vec<_> =
            strangers.iter().cycle().take(9 * 16).map(|stranger| scope.spawn(move || send(stranger))).collect();
        until("all but 32 have their answer", || flood.iter().filter(|sent| !sent.is_finished()).count() == 32);
        // Each is asked about once a second, and the gateway takes as long to learn of a new tenant.
        await_more_questions(3 * 32);

        let sent: Vec<_> =
            (0..17).map(|_| scope.spawn(|| gateway.call(&auth, &put(&lease.id), &update).status)).collect();
        until("the one past the limit has its answer", || sent.iter().any(thread::ScopedJoinHandle::is_finished));
        ours.lease(&lease.id, &version("second"));
        for (id, _) in &strangers {
            ours.lease(id, &version("first"));
        }
        let mut statuses: Vec<u16> = sent.into_iter().map(|call| call.join().unwrap()).collect();
        statuses.sort_unstable();
        assert_eq!(statuses, [[200; 16].as_slice(), &[422]].concat());
    });
    assert_eq!(daemon.history(&lease).len(), 2);
}

fn a_warning_is_among_the_events_for_as_long_as_it_holds() {
    let chain = Chain::start();
    let tenant = chain.tenant();
    let [holder, lease] = [(); 2].map(|()| Lease::with_id(tenant.lease_id()));
    let daemon = Daemon::start(&chain.flags());
    let gateway = Gateway::of(&daemon);
    let host = format!("{}.test", unique());
    let wants_host = json!({"expose": [routed(&[&host])]});
    let warnings = |auth: &Auth, rest: &str| -> Vec<String> {
        let events = json_lines(&drain(gateway.open(auth, &path(&lease.id, rest)).unwrap()));
        let ours =
            events.iter().filter(|event| event["reportingController"] == "leasehold" && event["type"] == "Warning");
        ours.map(|event| format!("{} {}", event["object"]["name"], event["reason"]).replace('"', "")).collect()
    };
    daemon.deploy(&holder, &json!({"web": wants_host})).ok();
    let services = json!({"web": wants_host, "db": {"env": ["A=1", "A=2"]}});
    daemon.deploy(&lease, &services).ok();

    let auth = tenant.full_token();
    assert_eq!(warnings(&auth, "kubeevents"), ["db ManifestWarning", "web HostnameWithheld"]);
    assert_eq!(warnings(&auth, "kubeevents?service=web"), ["web HostnameWithheld"]);

    daemon.run(&format!("close {}", holder.id), "").ok();
    until("the hostname has moved", || warnings(&auth, "kubeevents") == ["db ManifestWarning"]);

    let mut followed = gateway.open(&auth, &path(&lease.id, "kubeevents?follow=true")).unwrap();
    let mut await_reason = |reason: &str| {
        until(reason, || json_lines(&[followed.read().unwrap()]).iter().any(|event| event["reason"] == reason));
    };
    await_reason("ManifestWarning");
    daemon.run(&format!("suspend {}", lease.id), "").ok();
    await_reason("Suspended");
    let deployment = json!({"dseq": lease.id.dseq(), "scope": ["events"], "services": ["web"]});
    let permission = json!({"provider": PROVIDER, "access": "granular", "deployments": [deployment]});
    let for_web = tenant.token(&json!({"access": "granular", "permissions": [permission]}));
    assert_eq!(warnings(&for_web, "kubeevents"), [""; 0]);
}
