//! Who can reach whom, judged by the policy evaluator.

use serde_json::{Value, json};

use crate::{
    policy_evaluator::End,
    support::{LEASE, global, sdl, try_build},
};

/// A pod of `service`. `web` has a routed port 80, a forwarded port 22 and a private port 9000.
fn pod(dseq: &str, service: &str, settings: &[(&str, &str)]) -> End {
    let private = json!({"port": 9000, "to": [{"service": "agent"}]});
    let services = json!({
        "web": {"expose": [global(80), global(22), private]},
        "agent": {"expose": [], "params": {"permissions": {"read": ["logs"]}}},
    });
    pod_among(&services, dseq, service, settings)
}

/// A pod of `service`, in the lease `dseq` that has these `services`.
fn pod_among(services: &Value, dseq: &str, service: &str, settings: &[(&str, &str)]) -> End {
    let rendered = try_build(&LEASE.replace("5950031", dseq), &sdl(services), settings).unwrap();
    let containers = rendered.pod(service)["containers"].as_array().unwrap();
    End::Pod {
        namespace: rendered.all("Namespace")[0]["metadata"]["labels"].clone(),
        labels: rendered.get("Deployment", service)["spec"]["template"]["metadata"]["labels"].clone(),
        ports: containers.iter().filter_map(|container| container["ports"].as_array()).flatten().cloned().collect(),
        policies: rendered.all("NetworkPolicy").into_iter().cloned().collect(),
    }
}

fn web(settings: &[(&str, &str)]) -> End {
    pod("1", "web", settings)
}

/// The TCP ports, of a sample, on which `from` reaches `to`.
fn open_tcp_ports(from: &End, to: &End) -> Vec<u16> {
    let tried = [22, 53, 80, 443, 6443, 8000, 8443, 9000, 10250, 29999, 30000, 32767, 32768];
    tried.into_iter().filter(|port| from.reaches(to, *port, "TCP")).collect()
}

#[test]
fn egress_reaches_the_internet_and_no_private_range() {
    let reaches = |address| web(&[]).reaches(&End::address(address), 80, "TCP");
    for open in ["1.1.1.1", "100.63.255.255", "100.128.0.0", "172.32.0.1", "169.255.0.1"] {
        assert!(reaches(open), "{open}");
    }
    for shut in [
        "10.0.0.1",
        "172.31.255.255",
        "192.168.1.1",
        "169.254.169.254",
        "100.64.0.1",
        "100.127.255.255",
        "2606:4700::1",
    ] {
        assert!(!reaches(shut), "{shut}");
    }
}

#[test]
fn a_node_serves_pods_only_what_it_serves_the_public() {
    let settings =
        [("node-addresses", "203.0.113.7,10.0.0.7"), ("deployment-egress-allowed-ranges", "10.0.0.0/24,203.0.113.7")];
    for node in ["203.0.113.7", "10.0.0.7"].map(End::address) {
        assert_eq!(open_tcp_ports(&web(&settings), &node), [80, 443, 30000, 32767]);
        assert!(web(&settings).reaches(&node, 30000, "UDP"));
    }
    assert!(web(&settings).reaches(&End::address("10.0.0.8"), 10250, "TCP"));
    let moved = [settings[0], ("router-ports", "8000"), ("node-port-range", "29000-29999")];
    assert_eq!(open_tcp_ports(&web(&moved), &End::address("203.0.113.7")), [8000, 29999]);
}

#[test]
fn a_neighbour_reaches_only_forwarded_ports_and_a_sibling_reaches_all() {
    assert_eq!(open_tcp_ports(&pod("2", "web", &[]), &web(&[])), [22]);
    assert_eq!(open_tcp_ports(&End::address("1.1.1.1"), &web(&[])), [22]);
    assert!(pod("1", "agent", &[]).reaches(&web(&[]), 9000, "TCP"));
    assert_eq!(
        open_tcp_ports(&End::address("1.1.1.1"), &web(&[("deployment-service-type", "LoadBalancer")])),
        [22, 80]
    );
}

#[test]
fn a_lease_without_our_policies_is_not_reachable_from_one_with_them() {
    let unguarded = pod("2", "web", &[("deployment-network-policies-enabled", "false")]);
    assert!(open_tcp_ports(&web(&[]), &unguarded).is_empty());
    assert!(unguarded.reaches(&End::address("10.0.0.1"), 80, "TCP"));
}

#[test]
fn routers_are_reached_on_their_public_ports_and_never_on_the_admission_webhook() {
    let nginx = End::system_pod("ingress-nginx", ("app.kubernetes.io/name", "ingress-nginx"));
    assert_eq!(open_tcp_ports(&web(&[]), &nginx), [80, 443, 8000]);
    assert!(open_tcp_ports(&web(&[("router-pod-ports", "")]), &nginx).is_empty());
    assert!(nginx.reaches(&web(&[]), 80, "TCP"));

    let gateway = End::system_pod("akash-gateway", ("app", "gateway"));
    assert!(!gateway.reaches(&web(&[]), 80, "TCP"));
    assert!(gateway.reaches(&web(&[("ingress-mode", "gateway-api")]), 80, "TCP"));
}

#[test]
fn resolvers_are_reached_on_port_53_alone() {
    assert_eq!(open_tcp_ports(&web(&[]), &End::system_pod("kube-system", ("k8s-app", "kube-dns"))), [53]);
    assert!(open_tcp_ports(&web(&[]), &End::system_pod("kube-system", ("k8s-app", "other"))).is_empty());
    let local = web(&[("node-local-dns", "169.254.25.10")]);
    assert_eq!(open_tcp_ports(&local, &End::address("169.254.25.10")), [53]);
    assert!(local.reaches(&End::address("169.254.25.10"), 53, "UDP"));
    assert!(!local.reaches(&End::address("169.254.169.254"), 53, "UDP"));
}

#[test]
fn ipv6_opens_global_addresses_less_the_nodes_and_blocked_ranges() {
    let ranges = ("deployment-egress-blocked-ranges", "2001:db8:1::/48,198.51.100.0/24");
    let pod = web(&[("deployment-ipv6", "true"), ("node-addresses", "2001:db8::7"), ranges]);
    assert!(pod.reaches(&End::address("2606:4700::1"), 10250, "TCP"));
    for shut in ["2001:db8::7", "2001:db8:1::1", "198.51.100.1", "fd00:ec2::254", "fe80::1", "64:ff9b::a00:1"] {
        assert!(!pod.reaches(&End::address(shut), 10250, "TCP"), "{shut}");
    }
}

#[test]
fn only_a_service_with_permissions_reaches_the_api_server() {
    let settings = [("api-server-endpoints", "10.0.0.2:6443")];
    let server = End::address("10.0.0.2");
    assert_eq!(open_tcp_ports(&pod("1", "agent", &settings), &server), [6443]);
    assert!(open_tcp_ports(&web(&settings), &server).is_empty());
}

#[test]
fn the_metadata_service_is_reached_at_exactly_its_backend_and_port() {
    let url = ("pod-metadata-url", "http://meta.akash-services.svc:8443");
    let daemon = End::system_pod("akash-services", ("app.kubernetes.io/name", "leasehold"));
    let inside = web(&[url, ("metadata-listen", "0.0.0.0:9000")]);
    assert_eq!(open_tcp_ports(&inside, &daemon), [9000]);
    assert!(
        open_tcp_ports(&inside, &End::system_pod("akash-services", ("app.kubernetes.io/name", "other"))).is_empty()
    );

    let listen = ("metadata-listen", "10.0.0.5:9000");
    assert_eq!(open_tcp_ports(&web(&[url, listen]), &End::address("10.0.0.5")), [9000]);
    assert!(open_tcp_ports(&web(&[url, listen]), &daemon).is_empty());
    assert!(open_tcp_ports(&web(&[listen]), &End::address("10.0.0.5")).is_empty());
}

#[test]
fn the_attestation_sidecar_is_reached_by_the_api_server_and_its_own_lease_and_by_no_other_lease() {
    let settings = [("attestation-sidecar-image", "sidecar:1")];
    let services = json!({"web": {"expose": [global(22)], "params": {"tee": "cpu"}}, "agent": {"expose": []}});
    let confidential = |dseq, service| pod_among(&services, dseq, service, &settings);
    let target = confidential("1", "web");
    let api_server = End::address("10.0.0.2");
    assert!(api_server.reaches(&target, 8790, "TCP") && confidential("1", "agent").reaches(&target, 8790, "TCP"));
    assert_eq!(open_tcp_ports(&api_server, &target), [22]);
    for neighbour in [pod("2", "web", &settings), confidential("2", "web")] {
        assert!(!neighbour.reaches(&target, 8790, "TCP"));
        assert_eq!(open_tcp_ports(&neighbour, &target), [22]);
    }
    assert!(!api_server.reaches(&web(&settings), 8790, "TCP"));
}
