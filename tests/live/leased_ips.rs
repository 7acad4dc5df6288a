//! Leased IPs from MetalLB's own controller.

use serde_json::json;

use crate::support::{
    NODE, assert_contains,
    chain::Chain,
    cluster::SHARED,
    daemon::{Daemon, Lease},
    dns::DnsServer,
    extras::AddOn,
    gateway::{Gateway, put},
    outside::fetch,
    process::Outcome,
    sdl::on_leased_ip,
    until,
};

crate::tests! {
    an_ip_is_assigned_reached_shared_and_migrated_and_a_full_pool_refuses: Pods, Alone;
}

/// The pool's two addresses. The outside host's route to them ends at the cluster's node.
const LOWER: &str = "203.0.113.1";
const HIGHER: &str = "203.0.113.2";

#[track_caller]
fn await_page(address: &str, port: u16, text: &str) {
    until(&format!("{address}:{port} says {text}"), || {
        fetch(&format!("{address}:{port}"), &["Host: any"]).is_ok_and(|page| page.body == text)
    });
}

fn an_ip_is_assigned_reached_shared_and_migrated_and_a_full_pool_refuses() {
    let _metal_lb = AddOn::start("metallb");
    let pool = json!({
        "apiVersion": "metallb.io/v1beta1", "kind": "IPAddressPool",
        "metadata": {"name": "public", "namespace": "metallb-system"}, "spec": {"addresses": [format!("{LOWER}-{HIGHER}")]},
    });
    SHARED.apply(&pool).unwrap();
    let chain = Chain::start();
    let tenant = chain.tenant();
    let (stranger, refused) = (Lease::new(), Lease::new());
    let [first, second, successor] = [(); 3].map(|()| Lease::with_id(tenant.lease_id()));
    let dns = DnsServer::start();
    let _external_dns = dns.start_external_dns();
    let daemon = Daemon::start(&format!("{} {}", chain.flags(), dns.entry_flags(NODE)));
    let gateway = Gateway::of(&daemon);
    let deploy = |lease: &Lease, endpoint: &str| -> Outcome {
        daemon.run(&format!("deploy - --lease {}", lease.id), &on_leased_ip(endpoint, 8001, "stranger"))
    };
    let send = |lease: &Lease, port: u16, page: &str| {
        let manifest = chain.lease(&lease.id, &on_leased_ip("front", port, page));
        gateway.call(&tenant.full_token(), &put(&lease.id), &manifest).expect(200, "");
    };

    deploy(&stranger, "own").ok();
    await_page(LOWER, 8001, "stranger");
    send(&first, 8001, "first");
    await_page(HIGHER, 8001, "first");
    until("the status has the address", || daemon.status(&first)["services"][0]["ips"][0]["host"] == HIGHER);
    let name = stranger.id.generated_host("own/ip", &dns.zone);
    until("the leased IP has a name", || dns.addresses(&name) == [LOWER]);
    assert_eq!(daemon.status(&stranger)["services"][0]["ips"][0]["dnsName"], name);
    assert_contains(&deploy(&refused, "other").stderr, "leased-ips are 1 short");

    // Left to itself, MetalLB would give the second port the lower address that has become free.
    daemon.run(&format!("close {} --wait", stranger.id), "").ok();
    send(&second, 8002, "second");
    await_page(HIGHER, 8002, "second");
    until("the name has gone with its lease", || dns.addresses(&name).is_empty());
    assert_eq!(daemon.total("leased-ips")["free"], 1);
    until("the IP names the lease with that port", || {
        daemon
            .try_status(&format!("{HIGHER}:8002"))
            .is_ok_and(|status| status["namespace"] == second.namespace.as_str())
    });
    assert_contains(daemon.try_status(&HIGHER).unwrap_err().message(), "2 leases are called");

    send(&successor, 8001, "successor");
    let migration =
        json!({"endpoints_to_migrate": ["front"], "destination_dseq": successor.id.dseq(), "destination_gseq": 1});
    gateway.call(&tenant.full_token(), "POST /endpoint/migrate", &migration.to_string()).expect(200, "front");
    await_page(HIGHER, 8001, "successor");

    daemon.call("Operator/MigrateLeasedIps", &json!({"lease": first.id.to_string(), "names": ["front"]})).ok();
    await_page(HIGHER, 8001, "first");
    assert_contains(
        &daemon.call("Operator/ListClaims", &json!({"lease": first.namespace})).ok(),
        "\"externalPort\": 8001",
    );
}
