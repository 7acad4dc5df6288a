//! The traits of providers' clusters, from `tests/profiles`, and the add-ons that Leasehold reads.

use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cluster::{SHARED, path_of, stand_in_crd},
    daemon::{Daemon, Lease},
    eventually,
    extras::cluster,
    new_lease,
    plane::Plane,
    process::kubectl,
    sdl::{on_leased_ip, routed, sdl},
    until,
};

crate::tests! {
    on_kubespray_a_leases_policy_opens_the_dns_cache: BarePlane;
    on_k3s_no_ip_is_sold_and_service_lb_gets_no_service: BarePlane;
    rooks_size_is_read_and_a_class_without_one_is_not_sold: BarePlane;
    nginx_gateway_fabrics_policies_are_found_and_written: BarePlane;
    the_inventory_operator_tells_a_size_that_nothing_else_does: Pods, Alone;
    the_playbooks_sweep_of_failed_pods_leaves_a_paused_canary_alone: Pods, Alone;
}

/// The bare plane with one node, which reaches the class `beta2`.
fn plane_with_a_node() -> &'static Plane {
    let plane = Plane::bare();
    let labels = json!({"akash.network": "true", "akash.network/capabilities.storage.class.beta2": "1"});
    plane.api.add_node("one", &json!({}), &labels);
    plane
}

fn on_kubespray_a_leases_policy_opens_the_dns_cache() {
    let plane = plane_with_a_node();
    plane.apply_profile("kubespray");
    let lease = new_lease();
    let daemon = plane.daemon("");
    daemon.try_deploy(&lease, &sdl(&json!({"web": {}}))).unwrap();
    // No packet is sent to this address: the cluster has no kubelet, and only the policy's text is read.
    let path = format!("/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies", lease.namespace());
    until("the policy has the cache", || json!(plane.api.list(&path)).to_string().contains("169.254.25.10/32"));
}

fn on_k3s_no_ip_is_sold_and_service_lb_gets_no_service() {
    let plane = plane_with_a_node();
    plane.apply_profile("k3s");
    let lease = new_lease();
    let daemon = plane.daemon("--leased-ip-count 5");
    let ssh = on_leased_ip("mine", 22, "");
    until("ServiceLB is seen", || daemon.run("fit -", &ssh).stdout.contains("is not known to have any IP to lease"));

    let sold = daemon.run(&format!("deploy - --lease {lease}"), &ssh);
    assert!(sold.succeeded && sold.stderr.contains("is not known to have any IP to lease"), "{sold:?}");
    let service = eventually("its Service is made", || {
        let services = plane.api.list(&format!("/api/v1/namespaces/{}/services", lease.namespace()));
        services.into_iter().find(|service| service["spec"]["type"] == "LoadBalancer")
    });
    // ServiceLB takes only a Service that has no class.
    assert_eq!(service["spec"]["loadBalancerClass"], "leasehold.dev/none");
}

fn rooks_size_is_read_and_a_class_without_one_is_not_sold() {
    let plane = plane_with_a_node();
    let serve = |plural, kind, object| plane.api.serve_kind("ceph.rook.io/v1", plural, kind, "Namespaced", &object);
    serve("cephclusters", "CephCluster", json!({"metadata": {"name": "rook"}}));
    serve(
        "cephblockpools",
        "CephBlockPool",
        json!({"metadata": {"name": "leases"}, "spec": {"replicated": {"size": 3}}}),
    );
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "beta2"},
        "provisioner": "rook-ceph.rbd.csi.ceph.com", "parameters": {"clusterID": "default", "pool": "leases"},
    });
    plane.api.apply(&class).unwrap();
    let daemon = plane.daemon("");
    let with_volume = |size: &str| sdl(&json!({"db": {"volume": size}}));
    let fit = |size| daemon.run("fit -", &with_volume(size)).stdout;
    let unknown = "does not know how much room the storage class beta2 has";
    assert_contains(&fit("1Gi"), unknown);
    let sold = daemon.run(&format!("deploy - --lease {}", new_lease()), &with_volume("50Gi"));
    assert!(sold.succeeded && sold.stderr.contains(unknown), "{sold:?}");

    let size = json!({"status": {"ceph": {"capacity": {"bytesTotal": 3000_u64 << 30}}}});
    plane.api.patch("/apis/ceph.rook.io/v1/namespaces/default/cephclusters/rook", &size);
    until("Ceph's size is seen", || fit("800Gi").contains("It fits"));
    assert_contains(&fit("801Gi"), "storage/beta2 is 1Gi short");
}

fn nginx_gateway_fabrics_policies_are_found_and_written() {
    let plane = plane_with_a_node();
    plane.api.apply(&stand_in_crd("gateway.networking.k8s.io/v1", "httproutes", "HTTPRoute", "Namespaced")).unwrap();
    let mut crd =
        stand_in_crd("gateway.nginx.org/v1alpha1", "proxysettingspolicies", "ProxySettingsPolicy", "Namespaced");
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut spec = anything.clone();
    spec["properties"]["timeout"] = anything;
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = spec;
    crd["metadata"]["labels"]["gateway.networking.k8s.io/policy"] = "inherited".into();
    plane.api.apply(&crd).unwrap();

    let lease = new_lease();
    let daemon = plane.daemon("--ingress-mode gateway-api");
    let deploy = |options: Value| {
        let mut expose = routed(&[]);
        expose["http_options"] = options;
        daemon.run(&format!("deploy - --lease {lease}"), &sdl(&json!({"web": {"expose": [expose]}}))).stderr
    };
    let warnings = deploy(json!({"read_timeout": 600_000, "max_body_size": 2048}));
    assert!(warnings.contains("`max_body_size` is not honoured") && !warnings.contains("read_timeout"), "{warnings}");
    let path = format!("/apis/gateway.nginx.org/v1alpha1/namespaces/{}/proxysettingspolicies", lease.namespace());
    let policy = eventually("the policy is written", || plane.api.list(&path).pop());
    assert_eq!(policy["spec"]["timeout"], json!({"read": "600s"}));
    assert_eq!(policy["spec"]["targetRefs"][0]["name"], lease.generated_host("web", "ingress.test"));
}

/// A guard that deletes these objects of the shared cluster when dropped.
struct Applied(Vec<Value>);

impl Drop for Applied {
    fn drop(&mut self) {
        for object in &self.0 {
            SHARED.delete(&path_of(object));
        }
    }
}

fn the_inventory_operator_tells_a_size_that_nothing_else_does() {
    // The shape of `GET /v1/inventory` in akash-network/provider, `operator/inventory`.
    let class =
        json!({"quantity": {"allocatable": "7Gi", "allocated": "0"}, "info": {"class": "reported", "iops": ""}});
    let inventory = json!({"nodes": [], "storage": [class]});
    let script = format!(
        "mkdir -p /www/v1; echo '{inventory}' > /www/v1/inventory; trap exit TERM; httpd -f -p 8080 -h /www & wait"
    );
    let metadata = json!({"name": "operator-inventory", "namespace": "akash-services", "labels": {"app": "inventory"}});
    let container = json!({"name": "server", "image": "busybox:1.37", "command": ["sh", "-c", script], "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
    let objects = Applied(vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "akash-services"}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"serviceAccountName": "operator-inventory", "containers": [container]}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": {"app": "inventory"}, "ports": [{"name": "rest", "port": 8080}]}}),
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "reported", "labels": {"akash.network": "true"}}, "provisioner": "csi.test"}),
    ]);
    for object in &objects.0 {
        SHARED.apply(object).unwrap();
    }
    kubectl(
        &["wait", "--namespace=akash-services", "--for=condition=Ready", "--timeout=2m", "pod/operator-inventory"],
        "",
    )
    .ok();
    let daemon = Daemon::start("");
    until("its report is read", || daemon.total("storage/reported")["free"] == 7_u64 << 30);
}

fn the_playbooks_sweep_of_failed_pods_leaves_a_paused_canary_alone() {
    let lease = Lease::new();
    let daemon = Daemon::start("--router-drain 1s");
    let web = |image: &str| json!({"web": {"image": image, "env": ["LEASEHOLD_POLICY={canary: [{weight: 50}, {pause: manual}]}"]}});
    let prepulls = || SHARED.list(&lease.path("v1 pods?labelSelector=!akash.network/manifest-service"));
    daemon.deploy(&lease, &web("busybox:1.36")).ok();
    daemon.send(&lease, &web("busybox:1.37")).ok();
    until("the canary is paused", || daemon.try_rollout(&lease.id).unwrap()["services"][0]["step"] == 1);
    until("no pre-pull runs", || prepulls().iter().all(|pod| pod["status"]["phase"] == "Failed"));

    cluster("profile playbook sweep");
    daemon.run(&format!("rollout promote {}", lease.id), "").ok();
    until("the update is deployed", || {
        assert_eq!(prepulls(), [Value::Null; 0], "the image is pre-pulled again");
        daemon.status(&lease)["deployedRevision"] == 2
    });
}
