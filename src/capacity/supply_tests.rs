//! What is sold of a cluster with Rook, local-path, MetalLB, GPUs or a packing scheduler, and of one without them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    gpu_choice::possible_gpus,
    ledger_object::LedgerObject,
    node_labels,
    tests::{GPU, TestCluster, demand, gpu_node, gpus, node},
    undeliverable,
};
use crate::{
    observed::{node::Node, storage::ReportedStorage},
    record::reservation::GpuChoices,
    settings::Settings,
};

const GIB: i64 = 1 << 30;

impl TestCluster {
    /// Two large nodes that reach the default storage class, with these other objects and settings.
    fn having(objects: &[Value], settings: &[(&str, &str)]) -> Self {
        let labels = json!({"akash.network/capabilities.storage.class.default": "1"});
        let size = json!({"cpu": "64", "memory": "1Ti", "ephemeral-storage": "100Gi"});
        let mut cluster = Self::of(&["a", "b"].map(|name| node(name, &size, &labels)));
        cluster.settings = Settings::from_pairs(settings.iter().copied()).unwrap();
        for object in objects {
            cluster.add(LedgerObject::read(object["kind"].as_str().unwrap(), object).unwrap());
        }
        cluster
    }

    /// Why `services` get no bid and no reservation. It is empty if they do.
    fn refusal_to_sell(&self, services: &Value) -> String {
        let shortfalls = self.projected().fit_for_sale(&demand(services, &self.settings)).shortfalls;
        shortfalls.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
    }

    fn free_gib(&self, class: &str) -> Option<i64> {
        self.total(&format!("storage/{class}")).free().map(|bytes| bytes / GIB)
    }
}

fn default_class(provisioner: &str, parameters: &Value) -> Value {
    let metadata = json!({"name": "disk", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    json!({"kind": "StorageClass", "metadata": metadata, "provisioner": provisioner, "parameters": parameters})
}

fn volume(size: &str) -> Value {
    json!({"db": {"volumes": {"data": size}}})
}

/// A CephCluster of 3,000 GiB raw, a block pool with this spec, and the default class on that pool.
fn rook(used_gib: i64, pool: &Value) -> Vec<Value> {
    let metadata = |name: &str| json!({"name": name, "namespace": "rook-ceph"});
    let capacity = json!({"bytesTotal": 3000 * GIB, "bytesUsed": used_gib * GIB});
    vec![
        json!({"kind": "CephCluster", "metadata": metadata("rook-ceph"), "status": {"ceph": {"capacity": capacity}}}),
        json!({"kind": "CephBlockPool", "metadata": metadata("akash-deployments"), "spec": pool}),
        default_class("rook-ceph.rbd.csi.ceph.com", &json!({"clusterID": "rook-ceph", "pool": "akash-deployments"})),
    ]
}

#[test]
fn storage_of_unknown_size_is_not_sold_until_a_setting_or_the_inventory_operator_tells_it() {
    let class = [default_class("csi.test", &json!({}))];
    let mut unknown = TestCluster::having(&class, &[]);
    assert_eq!(
        unknown.refusal_to_sell(&volume("1Gi")),
        "service db: the provider does not know how much room the storage class disk has"
    );
    assert_eq!(unknown.refusal_to_sell(&json!({"web": {}})), "");
    assert_eq!(undeliverable::unsized_classes(&unknown.ledger, &unknown.settings), BTreeSet::from(["disk"]));
    assert_eq!(TestCluster::having(&class, &[("storage-class-size", "disk=1Gi")]).refusal_to_sell(&volume("1Gi")), "");

    let report = |allocatable: &str| {
        let class = json!({"quantity": {"allocatable": allocatable, "allocated": "0"}, "info": {"class": "disk"}});
        ReportedStorage::read(&json!({"nodes": null, "storage": [class]}))
    };
    for unlimited in ["-1", "9223372036854775807"] {
        assert_eq!(report(unlimited), ReportedStorage::default());
    }
    unknown.add(LedgerObject::ReportedStorage(report("10Gi")));
    assert_eq!(unknown.admit_repeatedly(&volume("4Gi"), 9), 2);
}

#[test]
fn rook_offers_its_raw_size_up_to_nearly_full_less_the_copies() {
    let free = |used_gib, pool: Value| TestCluster::having(&rook(used_gib, &pool), &[]).free_gib("disk");
    assert_eq!(free(0, json!({"replicated": {"size": 3}})), Some(850));
    assert_eq!(free(1050, json!({"replicated": {"size": 3}})), Some(500));
    assert_eq!(free(0, json!({"erasureCoded": {"dataChunks": 2, "codingChunks": 1}})), Some(1700));
    assert_eq!(free(0, json!({"replicated": {"size": 3}, "quotas": {"maxSize": "10Gi"}})), Some(10));
    assert_eq!(free(0, json!({"replicated": {"size": 3}, "crushRoot": "fast"})), None);

    let mut cluster = TestCluster::having(&rook(0, &json!({"replicated": {"size": 3}})), &[]);
    assert_eq!(cluster.admit_repeatedly(&volume("200Gi"), 9), 4);
}

#[test]
fn a_claim_in_one_ceph_class_takes_room_from_the_others_on_its_disks() {
    let mut objects = rook(0, &json!({"replicated": {"size": 3}}));
    objects.extend([
        json!({"kind": "CephBlockPool", "metadata": {"name": "twice", "namespace": "rook-ceph"}, "spec": {"replicated": {"size": 2}}}),
        json!({"kind": "StorageClass", "metadata": {"name": "beta2"}, "provisioner": "rook-ceph.rbd.csi.ceph.com", "parameters": {"clusterID": "rook-ceph", "pool": "twice"}}),
        json!({"kind": "PersistentVolume", "spec": {"storageClassName": "disk", "capacity": {"storage": "50Gi"}, "claimRef": {"namespace": "other", "name": "data"}}}),
    ]);
    let mut cluster = TestCluster::having(&objects, &[]);
    assert_eq!([cluster.free_gib("disk"), cluster.free_gib("beta2")], [Some(800), Some(1200)]);
    cluster.admit(&volume("200Gi")).unwrap();
    assert_eq!([cluster.free_gib("disk"), cluster.free_gib("beta2")], [Some(600), Some(900)]);
}

#[test]
fn a_local_path_volume_shares_one_nodes_disk_with_ephemeral_storage() {
    let mut cluster = TestCluster::having(&[default_class("rancher.io/local-path", &json!({}))], &[]);
    assert!(cluster.refusal_to_sell(&volume("120Gi")).contains("ephemeral-storage"));
    assert_eq!(cluster.refusal_to_sell(&volume("60Gi")), "");
    assert_eq!(cluster.admit_repeatedly(&volume("60Gi"), 9), 2);
}

#[test]
fn a_leased_ip_is_sold_only_from_a_known_pool_and_never_through_service_lb() {
    let pool = [json!({"kind": "IPAddressPool", "spec": {"addresses": ["192.0.2.0/30"]}})];
    let is_sold = |objects: &[Value], settings: &[(&str, &str)], has_service_lb| {
        let mut cluster = TestCluster::having(objects, settings);
        cluster.settings.routing.has_service_lb = has_service_lb;
        let mut wanted =
            demand(&json!({"web": {}}), &cluster.settings).allocation(&GpuChoices::new(), &cluster.settings);
        wanted.ips.insert("ssh".into());
        undeliverable::shortfalls(&cluster.ledger, &cluster.settings, &wanted).is_empty()
    };
    assert!(!is_sold(&[], &[], false));
    assert!(is_sold(&[], &[("leased-ip-count", "1")], false));
    assert!(is_sold(&pool, &[], false));
    assert!(!is_sold(&pool, &[("leased-ip-count", "0")], false));
    assert!(!is_sold(&pool, &[("leased-ip-count", "1")], true));
    assert!(is_sold(&pool, &[("metal-lb-class", "metallb.test/own")], true));
}

#[test]
fn a_gpu_whose_runtime_class_is_absent_is_not_sold() {
    let refusal = |class| {
        let mut cluster = TestCluster::of(&[gpu_node("gpus", "t4", 1, &Value::Null)]);
        cluster.settings = Settings::from_pairs([("gpu-runtime-class", class)]).unwrap();
        cluster.refusal_to_sell(&json!({"web": gpus(1, &Value::Null)}))
    };
    assert_eq!([refusal("nvidia"), refusal("none"), refusal("")], ["", "", ""]);
    assert_eq!(refusal("nvidia-cdi"), "service web: the cluster has no RuntimeClass nvidia-cdi, which its pods need");
}

#[test]
fn a_small_lease_is_refused_if_a_packing_scheduler_would_put_it_in_a_large_ones_only_room() {
    let admit_both = |scoring| {
        let size = |cpus: u32| json!({"cpu": cpus.to_string(), "memory": format!("{}Gi", 4 * cpus)});
        let mut cluster = TestCluster::of(&[node("a", &size(64), &Value::Null), node("b", &size(8), &Value::Null)]);
        cluster.settings = Settings::from_pairs([("scheduler-scoring", scoring)]).unwrap();
        for (name, cpus) in [("a", 56), ("b", 2)] {
            let spec = json!({"nodeName": name, "containers": [{"resources": {"requests": size(cpus)}}]});
            cluster.add(LedgerObject::read("Pod", &json!({"spec": spec})).unwrap());
        }
        cluster.admit(&json!({"large": {"cpu": 8, "memory": "32Gi"}})).unwrap();
        cluster.admit(&json!({"small": {"cpu": 2, "memory": "8Gi"}})).is_ok()
    };
    assert_eq!(["least-allocated", "most-allocated", "any"].map(admit_both), [true, false, false]);
}

#[test]
fn a_cordoned_node_is_named_as_the_reason_for_a_refusal() {
    let mut cordoned = gpu_node("gpus", "t4", 1, &Value::Null);
    cordoned["spec"]["unschedulable"] = true.into();
    let mut cluster = TestCluster::of(&[cordoned, node("plain", &Value::Null, &Value::Null)]);
    let refusal = cluster.admit(&json!({"web": gpus(1, &json!([{"model": "t4"}]))})).unwrap_err();
    assert!(refusal.contains("is cordoned"), "{refusal}");
}

#[test]
fn gpus_get_akashs_names_from_the_table_or_from_the_operator() {
    let names = |product: &str, mebibytes: &str, table: &str| {
        let features =
            json!({"nvidia.com/gpu.product": product, "nvidia.com/gpu.memory": mebibytes, "nvidia.com/gpu.count": "1"});
        let table = Settings::from_pairs([("gpu-models", table)]).unwrap().capacity.gpu_models;
        let missing = node_labels::missing(&Node::read(&node("n", &Value::Null, &features)), [].into_iter(), &table);
        missing.keys().filter_map(|label| label.strip_prefix(GPU)).collect::<Vec<_>>().join(" ")
    };
    let labels = |model, ram, interface| format!(".{model} .{model}.interface.{interface} .{model}.ram.{ram}");
    for (product, mebibytes, expected) in [
        ("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", "97887", labels("pro6000se", "96Gi", "pcie")),
        ("NVIDIA-H200", "143771", labels("h200", "141Gi", "sxm")),
        ("Tesla-T4", "15360", labels("t4", "16Gi", "pcie")),
        ("NVIDIA-H200-NVL", "143771", labels("h200nvl", "141Gi", "pcie")),
        ("NVIDIA-RTX-A5000", "24564", labels("a5000", "24Gi", "pcie")),
        ("NVIDIA-GeForce-RTX-4070-SUPER", "12282", labels("rtx4070s", "12Gi", "pcie")),
        ("NVIDIA-A40", "46068", labels("a40", "48Gi", "pcie")),
    ] {
        assert_eq!(names(product, mebibytes, ""), expected, "{product}");
    }
    assert_eq!(names("NVIDIA-Z1-Ultra", "1000", "NVIDIA-Z1-Ultra=z1u.288Gi.sxm"), labels("z1u", "288Gi", "sxm"));
}

#[test]
fn a_model_without_its_memory_could_be_any_such_gpu_in_the_cluster() {
    let with_ram = |ram| gpu_node(ram, "a100", 1, &json!({format!("{GPU}.a100.ram.{ram}"): "1"}));
    let cluster = TestCluster::of(&[with_ram("40Gi"), with_ram("80Gi")]);
    let sizes = |model: Value| {
        let demand = demand(&json!({"web": gpus(1, &json!([model]))}), &cluster.settings);
        let (chosen, _) = cluster.projected().fit(&demand);
        possible_gpus(&cluster.ledger, &demand, &chosen)["web"]
            .iter()
            .map(|gpu| gpu.ram.clone().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(sizes(json!({"model": "a100"})), ["40Gi", "80Gi"]);
    assert_eq!(sizes(json!({"model": "a100", "ram": "40Gi"})), ["40Gi"]);
}
