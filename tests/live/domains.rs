//! DNS entries and tenants' own domains, with the real external-dns and a real DNS server.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    NODE, assert_contains,
    chain::Chain,
    cluster::{SHARED, name_of, uid_of},
    corpus,
    daemon::{Daemon, Lease},
    dns::DnsServer,
    eventually,
    gateway::{Gateway, drain, json_lines, path, put},
    metadata::{ASK, metadata_flags},
    new_lease,
    outside::{fetch, page},
    plane::Plane,
    sdl::{routed, sdl},
    until,
};

crate::tests! {
    a_leases_host_resolves_answers_and_is_gone_after_the_close: Pods;
    a_squatter_loses_a_host_to_its_proven_owner_and_a_silent_resolver_changes_nothing: Pods;
    a_certificate_is_asked_for_only_once_the_domain_points_here: Pods, BarePlane, Corpus;
}

/// A `web` service that serves `text` and accepts `hosts`.
fn hosting(text: &str, hosts: &[&str]) -> Value {
    json!({"web": {"env": [format!("PAGE={text}")], "expose": [routed(hosts)]}})
}

fn a_leases_host_resolves_answers_and_is_gone_after_the_close() {
    let dns = DnsServer::start();
    let _external_dns = dns.start_external_dns();
    let daemon = Daemon::start(&format!("--router-drain 1s {}", dns.entry_flags(NODE)));
    let lease = Lease::new();
    let picked = [format!("www.{}", dns.zone), format!("www.{}", dns.tenant_zone)];
    let version = |text: &str| {
        let mut services = hosting(text, &[&picked[0], &picked[1]]);
        services["web"]["env"].as_array_mut().unwrap().push("LEASEHOLD_POLICY={blueGreen: {promote: manual}}".into());
        services
    };
    let await_page = |host: &str, text: &str| {
        let address = eventually(&format!("{host} resolves"), || dns.addresses(host).pop());
        let ask = || fetch(&format!("{address}:80"), &[&format!("Host: {host}")]);
        until(&format!("{host} says {text}"), || ask().is_ok_and(|page| page.body == text));
    };

    daemon.deploy(&lease, &version("v1")).ok();
    let host = lease.id.generated_host("web", &dns.zone);
    await_page(&host, "v1");

    daemon.send(&lease, &version("v2")).ok();
    let preview = eventually("it has a preview host", || {
        let rollout = daemon.try_rollout(&lease.id).ok()?;
        Some(rollout["services"][0]["previewHost"].as_str().filter(|host| !host.is_empty())?.to_owned())
    });
    await_page(&preview, "v2");
    assert_eq!(SHARED.list(&lease.path("externaldns.k8s.io/v1alpha1 dnsendpoints")).len(), 2);
    assert_eq!(dns.addresses(&picked[0]), [""; 0]);

    daemon.run(&format!("rollout abort {}", lease.id), "").ok();
    until("the preview host is gone", || dns.addresses(&preview).is_empty());
    assert_eq!(dns.addresses(&host), [NODE]);
    daemon.run(&format!("close {} --wait", lease.id), "").ok();
    until("the host is gone", || dns.addresses(&host).is_empty());
}

fn a_squatter_loses_a_host_to_its_proven_owner_and_a_silent_resolver_changes_nothing() {
    let dns = DnsServer::start();
    let chain = Chain::start();
    let tenant = chain.tenant();
    let daemon =
        Daemon::start(&format!("--hostname-proof {} {} {}", dns.resolver_flags(), chain.flags(), metadata_flags()));
    let gateway = Gateway::of(&daemon);
    let squatter = Lease::new();
    let owner = Lease::with_id(tenant.lease_id());
    let bystander = Lease::new();
    let host = format!("shop.{}", dns.tenant_zone);
    let domain_of = |daemon: &Daemon, lease| daemon.status(lease)["services"][0]["domains"][0].take();
    let await_page = |text: &str| until(&format!("the host says {text}"), || page(&host, 80).as_deref() == Some(text));
    let proof = |lease: &Lease| format!("_akash-owner.shop TXT {}", lease.id.owner());

    daemon.deploy(&squatter, &hosting("taken", &[&host])).ok();
    await_page("taken");
    until("the host has no address", || domain_of(&daemon, &squatter)["dns"] == "missing");
    let shown = daemon.run(&format!("status {}", squatter.id), "").ok();
    assert_contains(&shown, &format!("add `{host} CNAME router.{}`", dns.tenant_zone));
    let squatters_pod = uid_of(&SHARED.ready_pod(&squatter.namespace, "web"));

    let auth = tenant.full_token();
    gateway.call(&auth, &put(&owner.id), &chain.lease(&owner.id, &sdl(&hosting("rightful", &[&host])))).expect(200, "");
    daemon.await_state(&owner, "Running");
    until("the owner is unproven", || domain_of(&daemon, &owner)["ownership"] == "unproven");
    let events = json_lines(&drain(gateway.open(&auth, &path(&owner.id, "kubeevents")).unwrap()));
    assert_contains(
        &json!(events).to_string(),
        &format!("add the record `_akash-owner.{host} TXT {}`", owner.id.owner()),
    );
    assert_eq!(page(&host, 80).as_deref(), Some("taken"));

    dns.set_records(&["shop CNAME router", &proof(&owner)]);
    await_page("rightful");
    let in_order = json!({"host": host, "dns": "here", "ownership": "proven", "certificate": "none", "records": [], "message": ""});
    let status = || gateway.call(&auth, &format!("GET {}", path(&owner.id, "status")), "").json();
    until("the gateway shows the domain in order", || status()["services"]["web"]["domains"] == json!([in_order]));
    let owners_pod = SHARED.ready_pod(&owner.namespace, "web");
    let told = SHARED.exec(&owner.namespace, name_of(&owners_pod), &format!("{ASK}/v1/lease")).ok();
    assert_eq!(serde_json::from_str::<Value>(&told).unwrap()["services"]["web"]["domains"], json!([in_order]));
    assert_contains(
        domain_of(&daemon, &squatter)["message"].as_str().unwrap(),
        "is withheld, as another tenant has it",
    );
    until("the squatter has an Event", || {
        SHARED.list(&squatter.path("v1 events")).iter().any(|event| event["reason"] == "HostnameContested")
    });
    assert_eq!(uid_of(&SHARED.ready_pod(&squatter.namespace, "web")), squatters_pod);

    // A new daemon has no answer in its cache, and looks every host up at once.
    let without_resolver = |silence: &dyn Fn(), version: &str| {
        silence();
        daemon.stop("TERM");
        let warnings = |daemon: &Daemon| daemon.log().matches("cannot look up a tenant's domain").count();
        let warnings_before = warnings(&daemon);
        daemon.revive();
        let other_host = format!("{version}.{}", dns.tenant_zone);
        daemon.deploy(&bystander, &hosting(version, &[&other_host])).ok();
        until("another lease's new host answers", || page(&other_host, 80).as_deref() == Some(version));
        until("a look-up has failed", || warnings(&daemon) > warnings_before);
        assert_eq!(domain_of(&daemon, &bystander)["dns"], "unknown");
        assert_eq!((domain_of(&daemon, &owner), page(&host, 80).as_deref()), (in_order.clone(), Some("rightful")));
    };
    without_resolver(&|| dns.set_paused(true), "v1");
    without_resolver(&|| dns.stop(), "v2");
}

fn a_certificate_is_asked_for_only_once_the_domain_points_here() {
    let plane = Plane::bare();
    let dns = DnsServer::start();
    let crd = fs::read_to_string(corpus().join("crds/cert-manager-certificates.yaml")).unwrap();
    plane.api.apply(&serde_saphyr::from_str(&crd).unwrap()).unwrap();
    until("Certificates are served", || plane.api.get("/apis/cert-manager.io/v1/certificates").is_some());
    dns.set_records(&["shop A 198.51.100.200"]);
    let daemon = plane.daemon(&format!("--admission=false --deployment-cert-issuer acme {}", dns.resolver_flags()));
    let id = new_lease();
    let host = format!("shop.{}", dns.tenant_zone);
    let await_state = |state: [&str; 2]| {
        until(&format!("the domain is {state:?}"), || {
            let domain = daemon.try_status(&id).unwrap()["services"][0]["domains"][0].take();
            [&domain["dns"], &domain["certificate"]] == state
        });
    };
    let certificate =
        || plane.api.get(&format!("/apis/cert-manager.io/v1/namespaces/{}/certificates/{host}", id.namespace()));

    daemon.run(&format!("deploy - --lease {id}"), &sdl(&hosting("v1", &[&host]))).ok();
    await_state(["elsewhere", "waiting"]);
    assert_eq!(certificate(), None);
    dns.set_records(&[&format!("shop A {NODE}")]);
    await_state(["here", "pending"]);
    assert_eq!(certificate().unwrap()["spec"]["dnsNames"], json!([host]));
}
