//! What the gateway takes and refuses, and the hostnames and certificates that follow.

use std::{fs, process::Command};

use leasehold::LeaseId;
use serde_json::{Value, json};

use crate::support::{
    chain::Chain,
    corpus, eventually,
    gateway::{Auth, Gateway, path, put},
    plane::Plane,
    process::run,
    sdl::{routed, sdl},
    until,
};

crate::tests! {
    what_can_be_known_up_front_is_refused_with_its_reason: BarePlane;
    own_hosts_get_certificates_in_both_modes: BarePlane, Corpus;
    some_corpus_manifests_are_taken_and_no_changed_one: BarePlane, Corpus, Node;
    every_corpus_manifest_is_taken_and_no_changed_one: ControlPlane, Corpus, Node, Alone, Full;
}

fn some_corpus_manifests_are_taken_and_no_changed_one() {
    assert!(send_corpus_manifests(Plane::bare(), 25) >= 10);
}

fn every_corpus_manifest_is_taken_and_no_changed_one() {
    assert_eq!(send_corpus_manifests(&Plane::private("--api-only"), 1), 285);
}

/// Sends one case in every `stride`, and gives the number of manifests that were taken.
fn send_corpus_manifests(plane: &Plane, stride: usize) -> usize {
    let chain = Chain::start();
    let tenant = chain.tenant();
    let daemon = plane.daemon(&format!(
        "{} --admission=false --gateway-rate-limit 0 --gateway-manifest-wait 0 --log-level info",
        chain.flags()
    ));
    let gateway = Gateway::of(&daemon);
    let auth = tenant.full_token();
    let mut cases: Vec<_> = fs::read_dir(corpus().join("sdl")).unwrap().map(|entry| entry.unwrap().path()).collect();
    cases.sort();
    let mut taken = 0;
    let mut for_the_sdk = Vec::new();
    for (case, prefix) in cases.iter().step_by(stride).flat_map(|case| [(case, ""), (case, "go-")]) {
        let read = |name: &str| fs::read_to_string(case.join(format!("{prefix}{name}")));
        let Ok(manifest) = read("manifest.json") else { continue };
        let hash = data_encoding::HEXLOWER.decode(read("version.txt").unwrap().trim().as_bytes()).unwrap();
        let id = tenant.lease_id();
        let specs: Value = serde_json::from_str(&read("groups.json").unwrap()).unwrap();
        let send = |manifest: &str| gateway.call(&auth, &put(&id), manifest);

        // The hash is right, and the manifest has one CPU more than is paid for.
        let mut greedy: Value = serde_json::from_str(&manifest).unwrap();
        let units = &mut greedy[0]["services"][0]["resources"]["cpu"]["units"]["val"];
        *units = (units.as_str().unwrap().parse::<u64>().unwrap() + 1000).to_string().into();
        let version = leasehold::Document::parse(greedy.to_string().as_bytes()).unwrap().manifest().version();
        chain.deployment(&id, version.as_bytes(), &specs);
        send(&greedy.to_string()).expect(422, "differs from its leased unit in CPU");

        chain.deployment(&id, &hash, &specs);
        send(&manifest.replacen("\"image\":\"", "\"image\":\"x", 1)).expect(422, "manifest version validation failed");
        let reply = send(&manifest);
        assert_eq!(reply.status, 200, "{}: {}", case.display(), reply.body);
        taken += 1;
        if prefix.is_empty() {
            for_the_sdk.push(json!({"file": case.join("deploy.yaml"), "lease": id.to_string()}));
        }
    }
    let Auth::Token(token) = auth else { unreachable!() };
    let mut node = Command::new("node");
    node.args(["tests/sdk/dist/tenant.js", "send-all", &format!("https://{}", gateway.grpc_address), &token]);
    let refused: Vec<String> = serde_json::from_str(&run(&mut node, &json!(for_the_sdk).to_string()).ok()).unwrap();
    eprintln!(
        "{taken} manifests were taken over REST, and {} of the SDK's {} over gRPC",
        for_the_sdk.len() - refused.len(),
        for_the_sdk.len()
    );
    assert_eq!(refused, [""; 0]);
    taken
}

/// A lease's id, with its tenant's credentials.
struct TenantLease {
    id: LeaseId,
    auth: Auth,
}

fn what_can_be_known_up_front_is_refused_with_its_reason() {
    let plane = Plane::bare();
    let chain = Chain::start();
    plane.api.add_node("only", &json!({}), &json!({"akash.network": "true"}));
    let daemon = plane.daemon(&format!(
        "{} --cpu-commit-level 1 --deployment-blocked-hostnames blocked.test --hostname-hold 10s --gateway-manifest-wait 1500ms",
        chain.flags()
    ));
    let gateway = Gateway::of(&daemon);
    let first = chain.tenant();
    let second = chain.tenant();
    let own = TenantLease { id: first.lease_id(), auth: first.full_token() };
    let other = TenantLease { id: second.lease_id(), auth: second.full_token() };
    let send = |TenantLease { id, auth }: &TenantLease, service: Value| {
        gateway.call(auth, &put(id), &chain.lease(id, &sdl(&json!({"web": service}))))
    };
    let hosting = |host: &str| json!({"expose": [routed(&[host])]});

    gateway.call(&own.auth, &put(&own.id), "[]").expect(404, "Deployment not found");
    gateway.call(&own.auth, &format!("GET {}", path(&own.id, "status")), "").expect(404, "lease not found");
    send(&own, json!({"cpu": 9})).expect(409, "no room: service web: cpu is 1 short");
    send(&own, hosting("blocked.test")).expect(422, "is blocked");
    gateway.call(&own.auth, &put(&own.id), "[{").expect(422, "");
    gateway.call(&own.auth, &put(&own.id), &sdl(&json!({"web": {}}))).expect(422, "is an SDL");
    gateway.call(&own.auth, &put(&own.id), &" ".repeat((1 << 20) + 1)).expect(413, "1 MiB");
    let manifest = chain.lease(&own.id, &sdl(&json!({"web": {}})));
    chain.ledger().leases.insert(own.id.clone(), "closed");
    gateway.call(&own.auth, &put(&own.id), &manifest).expect(404, "no lease for deployment");
    assert_eq!(plane.api.list("/apis/leasehold.dev/v1alpha1/tenancies"), [Value::Null; 0]);

    send(&own, hosting("shop.test")).expect(200, "");
    send(&other, hosting("shop.test")).expect(409, "in use by another tenant");
    let claim = || plane.api.get("/apis/akash.network/v2beta2/namespaces/lease/providerhosts/shop.test");
    until("the host is claimed", || daemon.try_status(&own.id).unwrap()["services"][0]["uris"][0] == "shop.test");
    send(&own, hosting("moved.test")).expect(200, "");
    // Nothing makes pods here, so the update's pruning needs a hand.
    plane.api.patch(&format!("/apis/apps/v1/namespaces/{}/deployments/web/status", own.id.namespace()), &json!({"status": {"observedGeneration": 9, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1}}));
    until("the host is released", || claim().is_none());
    let held = eventually("the release is seen", || {
        Some(send(&other, hosting("shop.test"))).filter(|reply| !reply.body.contains("in use"))
    });
    held.expect(409, "is held for its last tenant");
    until("the hold is over", || send(&other, hosting("shop.test")).status == 200);
}

fn own_hosts_get_certificates_in_both_modes() {
    let plane = Plane::bare();
    let chain = Chain::start();
    let crd = fs::read_to_string(corpus().join("crds/cert-manager-certificates.yaml")).unwrap();
    plane.api.apply(&serde_saphyr::from_str(&crd).unwrap()).unwrap();
    until("Certificates are served", || plane.api.get("/apis/cert-manager.io/v1/certificates").is_some());
    let tenant = chain.tenant();
    for mode in ["ingress", "gateway-api"] {
        let daemon = plane.daemon(&format!(
            "{} --admission=false --deployment-cert-issuer acme --ingress-mode {mode}",
            chain.flags()
        ));
        let gateway = Gateway::of(&daemon);
        let auth = tenant.full_token();
        let id = tenant.lease_id();
        let host = format!("by-{mode}.test");
        gateway
            .call(&auth, &put(&id), &chain.lease(&id, &sdl(&json!({"web": {"expose": [routed(&[&host])]}}))))
            .expect(200, "");
        let location =
            |group: &str, plural: &str| format!("/apis/{group}/v1/namespaces/{}/{plural}/{host}", id.namespace());
        let spec = |group, plural| eventually("it is made", || plane.api.get(&location(group, plural)))["spec"].take();
        let certificate = spec("cert-manager.io", "certificates");
        assert_eq!((&certificate["dnsNames"], &certificate["issuerRef"]["name"]), (&json!([host]), &json!("acme")));
        let used = if mode == "ingress" {
            spec("networking.k8s.io", "ingresses")["tls"][0]["secretName"].take()
        } else {
            assert_eq!(spec("gateway.networking.k8s.io", "httproutes")["parentRefs"][1]["kind"], "ListenerSet");
            spec("gateway.networking.k8s.io", "listenersets")["listeners"][0]["tls"]["certificateRefs"][0]["name"]
                .take()
        };
        assert_eq!(used, certificate["secretName"]);

        let shown = || {
            gateway.call(&auth, &format!("GET {}", path(&id, "status")), "").json()["services"]["web"]["certificates"]
                .take()
        };
        until("it shows as pending", || shown()[0]["ready"] == false);
        let issued = json!({"status": {"conditions": [{"type": "Ready", "status": "True", "message": "up to date"}]}});
        plane.api.patch(&(location("cert-manager.io", "certificates") + "/status"), &issued);
        until("it shows as ready", || shown() == json!([{"host": host, "ready": true, "message": "up to date"}]));
        assert!(daemon.stop("TERM"));
    }
}
