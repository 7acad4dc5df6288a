//! Room: racing deploys, reservations, GPUs, and what the inventory reads from the cluster.

use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cluster::{SHARED, lock_gpus},
    daemon::{Daemon, Lease},
    eventually, new_lease,
    plane::Plane,
    process::{leasehold, run},
    sdl::sdl,
    until,
};

crate::tests! {
    of_fifty_racing_deploys_exactly_those_that_fit_are_admitted: BarePlane;
    a_reservation_keeps_room_until_its_manifest_its_release_or_its_expiry: BarePlane;
    nodes_are_labelled_and_pools_and_real_use_are_read: BarePlane;
    a_gpu_lease_deploys_and_updates_with_no_spare_gpu: Pods;
}

fn of_fifty_racing_deploys_exactly_those_that_fit_are_admitted() {
    let plane = Plane::bare();
    for (name, cpu) in [("small", "3500m"), ("large", "7")] {
        plane.api.add_node(name, &json!({"cpu": cpu}), &json!({"akash.network": "true"}));
    }
    let replicas = [(); 2].map(|()| plane.daemon("--cpu-commit-level 1"));
    let document = sdl(&json!({"web": {"cpu": 1}}));
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let deploy = |daemon: &Daemon| daemon.try_deploy(&new_lease(), &document);
        let racers: Vec<_> =
            replicas.iter().cycle().take(50).map(|daemon| scope.spawn(move || deploy(daemon))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    });
    let refused: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
    assert_eq!((refused.len(), plane.api.list("/apis/leasehold.dev/v1alpha1/tenancies").len()), (40, 10));
    for refusal in refused {
        assert_contains(refusal.message(), "cpu is 0.5 short");
    }
    assert_contains(&replicas[0].page("/metrics"), "leasehold_capacity{resource=\"cpu\",figure=\"free\"} 0.5\n");
}

fn a_reservation_keeps_room_until_its_manifest_its_release_or_its_expiry() {
    let plane = Plane::bare();
    let gpu = |model: &str| json!({"akash.network": "true", format!("akash.network/capabilities.gpu.vendor.nvidia.model.{model}"): "1"});
    plane.api.add_node("one", &json!({"nvidia.com/gpu": "1"}), &gpu("t4"));
    plane.api.add_nvidia_runtime_class();
    let leader = plane.daemon("");
    let follower = plane.daemon("");
    let document = sdl(&json!({"web": {"gpu": {"units": 1, "attributes": {"vendor": {"nvidia": null}}}}}));
    let spec = run(leasehold().args(["manifest", "--group-specs", "-"]), &document).ok();
    let won = new_lease();
    let other = new_lease();
    let order = |lease: &leasehold::LeaseId| lease.to_string().rsplit_once('/').unwrap().0.to_owned();
    let reserve = |lease, seconds: u32| {
        follower.call("Inventory/Reserve", &json!({"order": order(lease), "group_spec": spec, "seconds": seconds}))
    };
    let fits = || follower.run("fit -", &document).succeeded;

    reserve(&other, 1).ok();
    until("it has expired and is deleted", || {
        plane.api.list("/apis/leasehold.dev/v1alpha1/reservations").is_empty() && fits()
    });
    reserve(&other, 600).ok();
    assert_contains(&follower.call("Inventory/Release", &json!({"order": order(&other)})).ok(), "true");
    assert_contains(&reserve(&won, 600).ok(), "vendor/nvidia/model/t4");
    reserve(&won, 900).ok();

    leader.stop("KILL");
    leader.revive();
    assert_contains(&reserve(&other, 600).stderr, "ResourceExhausted");
    assert_contains(&leader.run(&format!("deploy - --lease {other}"), &document).stderr, "gpu/nvidia/t4 is 1 short");
    plane.api.add_node("two", &json!({"nvidia.com/gpu": "4"}), &gpu("a100"));
    until("the new node is seen", || leader.total("gpu/nvidia/a100")["free"] == 4);
    leader.run(&format!("deploy - --lease {won}"), &document).ok();
    let workload = eventually("it is applied", || {
        plane.api.get(&format!("/apis/apps/v1/namespaces/{}/deployments/web", won.namespace()))
    });
    assert_contains(&workload["spec"]["template"]["spec"]["affinity"].to_string(), "model.t4");
    assert_eq!(leader.total("gpu/nvidia/t4")["reserved"], 1);
    until("it is used up", || plane.api.list("/apis/leasehold.dev/v1alpha1/reservations").is_empty());
}

fn nodes_are_labelled_and_pools_and_real_use_are_read() {
    let plane = Plane::bare();
    let features = json!({"nvidia.com/gpu.product": "Tesla-T4-SHARED", "nvidia.com/gpu.count": "2", "nvidia.com/gpu.replicas": "4"});
    plane.api.add_node("bare", &json!({"nvidia.com/gpu": "8"}), &features);
    let storage = |kind: &str, rest: Value| {
        let mut object = json!({"apiVersion": "storage.k8s.io/v1", "kind": kind});
        object.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
        let path = if kind == "StorageClass" { "storageclasses" } else { "namespaces/default/csistoragecapacities" };
        plane.api.send("POST", &format!("/apis/storage.k8s.io/v1/{path}"), "application/json", &object).unwrap();
    };
    storage("StorageClass", json!({"metadata": {"name": "beta2"}, "provisioner": "csi.test"}));
    storage(
        "CSIStorageCapacity",
        json!({"metadata": {"name": "all"}, "storageClassName": "beta2", "capacity": "3Gi", "nodeTopology": {}}),
    );
    let pool = json!({"metadata": {"name": "public"}, "spec": {"addresses": ["198.51.100.8/29"]}});
    plane.api.serve_kind("metallb.io/v1beta1", "ipaddresspools", "IPAddressPool", "Namespaced", &pool);
    let usage = json!({"metadata": {"name": "bare"}, "usage": {"cpu": "1500000000n", "memory": "1024Ki"}});
    plane.api.serve_kind("metrics.k8s.io/v1beta1", "nodes", "NodeMetrics", "Cluster", &usage);
    plane.api.serve_kind(
        "metrics.k8s.io/v1beta1",
        "pods",
        "PodMetrics",
        "Namespaced",
        &json!({"metadata": {"name": "none"}}),
    );

    let daemon = plane.daemon("--label-nodes");
    until("the node counts", || daemon.total("gpu/nvidia/t4")["free"] == 2);
    assert_eq!((&daemon.total("cpu")["used"], &daemon.total("leased-ips")["free"]), (&json!(1500), &json!(8)));
    daemon.run("tune apply --gpu 3 --wait", "").ok();
    assert_eq!(daemon.total("gpu/nvidia/t4")["free"], 6);
    let stored = |size: &str| daemon.run("fit -", &sdl(&json!({"db": {"volume": size}}))).stdout;
    assert_contains(&stored("3Gi"), "It fits");
    assert_contains(&stored("4Gi"), "storage/beta2 is 1Gi short");
}

fn a_gpu_lease_deploys_and_updates_with_no_spare_gpu() {
    let _gpus = lock_gpus();
    let lease = Lease::new();
    let rival = Lease::new();
    let daemon = Daemon::start("");
    let trainer = |units: u32, image: &str| {
        let models = json!([{"model": "h100"}, {"model": "a100"}]);
        json!({"web": {"image": image, "gpu": {"units": units, "attributes": {"vendor": {"nvidia": models}}}}})
    };
    until("earlier tests' pods have left the GPUs", || daemon.total("gpu/nvidia/a100")["free"] == 4);
    daemon.deploy(&lease, &trainer(4, "busybox:1.36")).ok();
    daemon.send(&lease, &trainer(4, "busybox:1.37")).ok();
    // The GPU must stay the lease's own at every moment of the update.
    until("the update is deployed", || {
        let refusal = daemon.try_deploy(&rival.id, &sdl(&trainer(1, "busybox:1.37"))).unwrap_err();
        assert_contains(refusal.message(), "no room: service web: gpu/nvidia/a100 is ");
        daemon.status(&lease)["deployedRevision"] == 2
    });
    let pod = SHARED.ready_pod(&lease.namespace, "web")["spec"].to_string();
    assert!(pod.contains("busybox:1.37") && pod.contains("model.a100") && !pod.contains("h100"), "{pod}");
}
