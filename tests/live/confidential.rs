//! Confidential leases on real pods. Their RuntimeClass has Kata's name, and runc behind it.

use data_encoding::BASE64;
use leasehold::Document;
use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    chain::Chain,
    cluster::{SHARED, name_of},
    daemon::{Daemon, Lease},
    gateway::{Auth, Gateway, Reply, path, put},
    marketplace::id_json,
    process::kubectl,
    sdl::{forwarded, sdl},
    until,
};

crate::tests! {
    a_quote_goes_to_the_right_pod_and_back_and_only_for_its_owner: Pods;
}

const NONCE: [u8; 64] = [b'n'; 64];
/// The bit of `CAP_SYS_ADMIN`, which only a privileged container has.
const SYS_ADMIN: u64 = 1 << 21;

/// Makes `node1` one that runs pods of the class `kata-qemu-snp`, until it is dropped.
struct TeeNode;

impl TeeNode {
    const LABELS: [&str; 2] = ["katacontainers.io/kata-runtime", "amd.feature.node.kubernetes.io/snp"];

    fn new() -> Self {
        let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "kata-qemu-snp"}, "handler": "kata-qemu-snp"});
        SHARED.apply(&class).unwrap();
        for label in Self::LABELS {
            kubectl(&["label", "--overwrite", "node", "node1", &format!("{label}=true")], "").ok();
        }
        Self
    }
}

impl Drop for TeeNode {
    // The RuntimeClass stays, as another test's `doctor` may have read the labels already.
    fn drop(&mut self) {
        for label in Self::LABELS {
            kubectl(&["label", "node", "node1", &format!("{label}-")], "");
        }
    }
}

/// The pod that made a `report`, which must be about [`NONCE`] and from a privileged sidecar.
#[track_caller]
fn pod_behind(report: &Value) -> String {
    let report = String::from_utf8(BASE64.decode(report.as_str().unwrap().as_bytes()).unwrap()).unwrap();
    let [nonce, pod, capabilities] = report.split(' ').collect::<Vec<_>>().try_into().unwrap();
    assert_eq!(nonce.as_bytes(), NONCE);
    assert_ne!(u64::from_str_radix(capabilities, 16).unwrap() & SYS_ADMIN, 0);
    pod.into()
}

fn a_quote_goes_to_the_right_pod_and_back_and_only_for_its_owner() {
    let _node = TeeNode::new();
    let chain = Chain::start();
    let [tenant, stranger] = [(); 2].map(|()| chain.tenant());
    let [lease, neighbour] = [&tenant, &stranger].map(|owner| Lease::with_id(owner.lease_id()));
    let daemon =
        Daemon::start(&format!("{} --attestation-sidecar-image leasehold/attestation-sidecar:1", chain.flags()));
    let gateway = Gateway::of(&daemon);
    let owner = tenant.full_token();
    // Only the order says that the group is confidential.
    let mut document: Value =
        sdl(&json!({"app": {"memory": "96Mi", "expose": [forwarded(22)]}, "db": {"memory": "96Mi", "expose": []}}))
            .parse()
            .unwrap();
    document["profiles"]["placement"]["dc"]["attributes"] = json!({"tee/type": "cpu"});
    gateway.call(&owner, &put(&lease.id), &chain.lease(&lease.id, &document.to_string())).expect(200, "");
    gateway
        .call(&stranger.full_token(), &put(&neighbour.id), &chain.lease(&neighbour.id, &sdl(&json!({"web": {}}))))
        .expect(200, "");
    let unordered = stranger.lease_id();
    let document = sdl(&json!({"web": {"params": {"tee": "cpu"}}}));
    let confidential = Document::parse(document.as_bytes()).unwrap().manifest().clone();
    let plain = Document::parse(sdl(&json!({"web": {}})).as_bytes()).unwrap();
    chain.deployment(
        &unordered,
        confidential.version().as_bytes(),
        &plain.group_specs().unwrap().to_json().parse().unwrap(),
    );
    gateway
        .call(&stranger.full_token(), &put(&unordered), &confidential.to_json())
        .expect(422, "its order has no `tee/type`");
    daemon.await_state(&lease, "Running");
    daemon.await_state(&neighbour, "Running");

    let [app, db] = ["app", "db"].map(|service| SHARED.ready_pod(&lease.namespace, service));
    assert_eq!([&app, &db].map(|pod| &pod["spec"]["runtimeClassName"]), ["kata-qemu-snp"; 2]);
    let level = |lease: &Lease| {
        let namespace = SHARED.get(&format!("/api/v1/namespaces/{}", lease.namespace)).unwrap();
        namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"].clone()
    };
    assert_eq!([level(&lease), level(&neighbour)], ["privileged", "baseline"]);

    let request = json!({"nonce": BASE64.encode(&NONCE), "bind_tls": true}).to_string();
    let ask = |auth: &Auth, query: &str, body: &str| -> Reply {
        gateway.call(auth, &format!("POST {}{query}", path(&lease.id, "attestation/quote")), body)
    };
    for service in ["app", "db"] {
        until("the sidecar listens", || ask(&owner, &format!("?service={service}"), &request).status == 200);
    }
    let quoted_pod = |auth: &Auth, query: &str| pod_behind(&ask(auth, query, &request).json()["report"]);
    assert_eq!(quoted_pod(&owner, ""), name_of(&app));
    assert_eq!(quoted_pod(&owner, "?service=db"), name_of(&db));
    assert_eq!(quoted_pod(&owner, &format!("?pod={}", name_of(&db))), name_of(&db));
    // Parsing the reply and writing it again would lose this order and this spacing.
    let reply = ask(&owner, "", &request).body;
    assert!(
        reply.starts_with(r#"{"tee_platform": "snp", "report": "#) && reply.ends_with("\"tls_bound\": true}\n"),
        "{reply}"
    );

    let scoped = |scope: Value| tenant.token(&json!({"access": "scoped", "scope": scope}));
    let deployments = json!([{"dseq": lease.id.dseq(), "scope": ["attestation"], "services": ["db"]}]);
    let grant = json!({"provider": lease.id.provider().as_str(), "access": "granular", "deployments": deployments});
    let only_db = tenant.token(&json!({"access": "granular", "permissions": [grant]}));
    assert_eq!(quoted_pod(&scoped(json!(["attestation"])), ""), name_of(&app));
    assert_eq!(quoted_pod(&only_db, ""), name_of(&db));
    ask(&only_db, &format!("?pod={}", name_of(&app)), &request).expect(404, "no running pod");
    ask(&stranger.full_token(), "", &request).expect(404, "lease not found");
    ask(&scoped(json!(["status", "logs", "shell"])), "", &request).expect(401, "unauthorized");
    ask(&Auth::Nothing, "", &request).expect(401, "unauthorized");
    ask(&owner, "", &format!("{request:4096}")).expect(200, "report");
    ask(&owner, "", &format!("{request:4097}")).expect(413, "limit of 4 KiB");
    ask(&owner, "", r#"{"nonce": "c2hvcnQ="}"#).expect(400, "nonce must be exactly 64 bytes");

    let over_grpc = |auth: &Auth, nonce: &str| {
        gateway.grpc(
            auth,
            "lease.v1.LeaseRPC/AttestationQuote",
            &json!({"lease_id": id_json(&lease.id), "nonce": nonce, "bind_tls": true}),
        )
    };
    let nonce = BASE64.encode(&NONCE);
    let mut quote: Value = over_grpc(&owner, &nonce).ok().parse().unwrap();
    assert_eq!(pod_behind(&quote["report"].take()), name_of(&app));
    assert_eq!(
        quote,
        json!({"report": null, "teePlatform": "snp", "gpuReports": [{"deviceIndex": 1, "report": "Z3B1"}], "tlsBound": true})
    );
    assert_contains(&over_grpc(&stranger.full_token(), &nonce).stderr, "Unauthenticated");
    assert_contains(&over_grpc(&scoped(json!(["status"])), &nonce).stderr, "Unauthenticated");
    assert_contains(&over_grpc(&owner, &"A".repeat(5000)).stderr, "limit of 4 KiB");

    let connects_to = |port: u16| format!("nc -w 2 {} {port} -e /bin/true", app["status"]["podIP"].as_str().unwrap());
    until("its own lease reaches the sidecar", || {
        kubectl(&["exec", "-n", &lease.namespace, name_of(&db), "--", "sh", "-c", &connects_to(8790)], "").succeeded
    });
    until("the neighbour reaches the public port and not the sidecar", || {
        neighbour.shell("web", &format!("{} && ! {}", connects_to(8080), connects_to(8790))).is_some()
    });
}
