//! Fit and inventory on small clusters.

use jiff::Timestamp;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{
    demand::Demand,
    inventory::Figures,
    ledger::Ledger,
    ledger_object::LedgerObject,
    node_labels,
    projection::{ProjectedCluster, Requester},
};
use crate::{
    base::json::put,
    lease::LeaseId,
    observed::{
        addresses::{AddressPool, ServiceUsage},
        node::Node,
        runtime_class::RuntimeClass,
        storage::{PersistentVolume, StorageCapacity, StorageClass},
    },
    record::reservation::GpuChoices,
    resources::{amounts::Resource, pod_usage::PodUsage},
    sdl::{Document, sample::sdl},
    settings::Settings,
};

/// How the label of an NVIDIA model starts.
pub(super) const GPU: &str = "akash.network/capabilities.gpu.vendor.nvidia.model";

/// A Node that is ready and labelled. `allocatable` and `labels` add to those of a node with 4 CPUs and 16 GiB.
pub fn node(name: &str, allocatable: &Value, labels: &Value) -> Value {
    let mut node = json!({
        "metadata": {"name": name, "labels": {"akash.network": "true", "kubernetes.io/hostname": name}},
        "status": {
            "allocatable": {"cpu": "4", "memory": "16Gi", "ephemeral-storage": "1Ti", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    });
    for (path, given) in [(["status", "allocatable"], allocatable), (["metadata", "labels"], labels)] {
        for (key, value) in given.as_object().into_iter().flatten() {
            put(&mut node, &[path[0], path[1], key], value.clone());
        }
    }
    node
}

/// The RuntimeClass of pods with NVIDIA GPUs.
pub fn nvidia_runtime_class() -> LedgerObject {
    LedgerObject::RuntimeClass(RuntimeClass::read(&json!({"metadata": {"name": "nvidia"}})))
}

/// A node with a GPU in confidential mode, which can run a TEE on `platform`: `snp` or `tdx`.
pub fn tee_node(name: &str, platform: &str) -> LedgerObject {
    let vendor = if platform == "snp" { "amd" } else { "intel" };
    let labels = json!({
        "katacontainers.io/kata-runtime": "true",
        format!("{vendor}.feature.node.kubernetes.io/{platform}"): "true",
        "nvidia.com/cc.ready.state": "true",
        format!("{GPU}.a100"): "1",
    });
    LedgerObject::read("Node", &node(name, &json!({"nvidia.com/pgpu": "1"}), &labels)).unwrap()
}

/// A node with `gpus` A100s and eight devices of `rdma/rdma_shared_device_FABRIC`.
pub fn fabric_node(name: &str, fabric: &str, gpus: u32) -> LedgerObject {
    let mut node = gpu_node(name, "a100", gpus, &Value::Null);
    node["status"]["allocatable"][format!("rdma/rdma_shared_device_{fabric}")] = "8".into();
    LedgerObject::read("Node", &node).unwrap()
}

pub fn runtime_class(name: &str, handler: &str) -> LedgerObject {
    LedgerObject::RuntimeClass(RuntimeClass::read(&json!({"metadata": {"name": name}, "handler": handler})))
}

/// A ledger with these objects, and the [`nvidia_runtime_class`].
pub fn ledger_of(objects: impl IntoIterator<Item = LedgerObject>) -> Ledger {
    let mut ledger = Ledger::default();
    for (index, object) in objects.into_iter().chain([nvidia_runtime_class()]).enumerate() {
        ledger.set_object(&format!("object-{index}"), Some(object));
    }
    ledger
}

/// The demand of a sample SDL with these `services`.
pub fn demand(services: &Value, settings: &Settings) -> Demand {
    let document = Document::parse(sdl(services).as_bytes()).unwrap();
    Demand::of_group(&LeaseId::example(), document.manifest().group(None).unwrap(), settings)
}

/// A ledger that leases are admitted to.
#[derive(Default)]
pub(super) struct TestCluster {
    pub ledger: Ledger,
    pub settings: Settings,
    /// The last number that was used as a key in the ledger.
    serial: u32,
}

impl TestCluster {
    pub fn of(nodes: &[Value]) -> Self {
        let mut cluster = Self::default();
        cluster.add(nvidia_runtime_class());
        for node in nodes {
            cluster.add(LedgerObject::Node(Node::read(node).into()));
        }
        cluster
    }

    pub fn with_cpus(cpus: &[u32]) -> Self {
        let nodes = cpus
            .iter()
            .enumerate()
            .map(|(n, cpu)| node(&format!("n{n}"), &json!({"cpu": cpu.to_string()}), &Value::Null));
        Self::of(&nodes.collect::<Vec<_>>())
    }

    pub fn add(&mut self, supply: LedgerObject) {
        self.serial += 1;
        self.ledger.set_object(&self.serial.to_string(), Some(supply));
    }

    pub fn projected(&self) -> ProjectedCluster<'_> {
        ProjectedCluster::new(&self.ledger, &self.settings, Timestamp::UNIX_EPOCH, Requester::default())
    }

    /// Admits a lease if it fits. Returns its GPUs, or the text of its first shortfall.
    pub fn admit(&mut self, services: &Value) -> Result<GpuChoices, String> {
        let demand = demand(services, &self.settings);
        let (gpus, shortfalls) = self.projected().fit(&demand);
        if let Some(first) = shortfalls.first() {
            return Err(first.to_string());
        }
        self.serial += 1;
        self.ledger.set_allocation(&self.serial.to_string().as_str().into(), demand.allocation(&gpus, &self.settings));
        Ok(gpus)
    }

    /// Tries to admit the same lease `attempts` times, and returns how often it fitted.
    pub fn admit_repeatedly(&mut self, services: &Value, attempts: usize) -> usize {
        let mut admitted = 0;
        for _ in 0..attempts {
            if self.admit(services).is_ok() {
                admitted += 1;
            }
        }
        admitted
    }

    pub fn total(&self, resource: &str) -> Figures {
        self.projected().inventory(None).totals.into_iter().find(|figures| figures.resource == resource).unwrap()
    }
}

pub(super) fn pod(node: &str, cpu: &str, phase: &str) -> LedgerObject {
    let spec = json!({"nodeName": node, "containers": [{"resources": {"requests": {"cpu": cpu}}}]});
    LedgerObject::Pod(PodUsage::read(&json!({"spec": spec, "status": {"phase": phase}})))
}

pub(super) fn gpu_node(name: &str, model: &str, gpus: u32, more: &Value) -> Value {
    let mut labels = json!({format!("{GPU}.{model}"): gpus.to_string()});
    labels.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    node(name, &json!({"cpu": "64", "memory": "1Ti", "nvidia.com/gpu": gpus.to_string()}), &labels)
}

pub(super) fn gpus(units: u32, models: &Value) -> Value {
    json!({"gpu": {"units": units, "attributes": {"vendor": {"nvidia": models}}}})
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 50, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn equal_leases_are_admitted_exactly_as_often_as_they_fit(cpus in vec(1_u32..9, 1..5), cpu in 1_u32..4, count in 1_u32..3) {
        let mut cluster = TestCluster::with_cpus(&cpus);
        let services = json!({"web": {"cpu": cpu, "count": count}});
        let expected = cpus.iter().map(|size| size / cpu).sum::<u32>() / count;
        prop_assert_eq!(cluster.projected().copies(&demand(&services, &cluster.settings)), expected);
        prop_assert_eq!(cluster.admit_repeatedly(&services, 40), expected as usize);
        prop_assert!(cluster.total("cpu").free() >= Some(0));
    }
}

#[test]
fn room_that_is_spread_over_nodes_holds_no_large_replica() {
    let refusal = TestCluster::with_cpus(&[2, 3]).admit(&json!({"web": {"cpu": 4}})).unwrap_err();
    assert_eq!(refusal, "service web: cpu is 1 short: its replica requests 4, and the best node has 3 free");
}

#[test]
fn a_lease_that_fits_only_if_the_scheduler_is_lucky_is_refused() {
    let services = json!({"large": {"cpu": 4}, "small": {"cpu": 1}});
    assert!(TestCluster::with_cpus(&[4, 1]).admit(&services).is_err());
    assert!(TestCluster::with_cpus(&[5, 1]).admit(&services).is_ok());
}

#[test]
fn a_tie_is_not_trusted_to_go_the_right_way() {
    let services = json!({"train": {"cpu": 64, "gpu": gpus(1, &Value::Null)["gpu"]}, "web": {"cpu": 1}});
    for (gpus, plain) in [("a", "b"), ("b", "a")] {
        let plain = node(plain, &json!({"cpu": "64", "memory": "1Ti"}), &Value::Null);
        let mut cluster = TestCluster::of(&[gpu_node(gpus, "t4", 1, &Value::Null), plain]);
        assert_eq!(cluster.projected().copies(&demand(&services, &cluster.settings)), 0);
        let refusal = cluster.admit(&services).unwrap_err();
        let shortfall = "service train: cpu is 1 short: its replica requests 64, and the best node has 63 free";
        assert_eq!(refusal, format!("{shortfall}, if the scheduler places the other waiting pods first"));
    }
}

#[test]
fn a_node_that_the_scheduler_would_never_choose_is_not_feared() {
    let nodes =
        [gpu_node("gpus", "t4", 1, &Value::Null), node("plain", &json!({"cpu": "256", "memory": "1Ti"}), &Value::Null)];
    let services = json!({"train": {"cpu": 60, "gpu": gpus(1, &Value::Null)["gpu"]}, "web": {"cpu": 16}});
    TestCluster::of(&nodes).admit(&services).unwrap();
}

#[test]
fn dead_pods_and_unschedulable_nodes_do_not_count_and_a_deficit_shows() {
    let mut nodes = ["good", "cordoned", "tainted", "down", "other"].map(|name| node(name, &Value::Null, &Value::Null));
    nodes[1]["spec"]["unschedulable"] = true.into();
    nodes[2]["spec"]["taints"] = json!([{"key": "x", "effect": "NoSchedule"}]);
    nodes[3]["status"]["conditions"][0]["status"] = "Unknown".into();
    nodes[4]["metadata"]["labels"] = json!({});
    let mut cluster = TestCluster::of(&nodes);
    cluster.add(pod("good", "3", "Failed"));
    cluster.add(pod("down", "3", "Running"));
    cluster.admit(&json!({"web": {"cpu": 3}})).unwrap();
    assert_eq!((cluster.total("cpu").allocatable, cluster.total("cpu").free()), (Some(4000), Some(1000)));
    cluster.add(pod("good", "2500m", "Running"));
    assert_eq!((cluster.total("cpu").free(), cluster.projected().unschedulable), (Some(-1500), 1));
    assert!(cluster.admit(&json!({"web": {"cpu": 1}})).is_err());
}

#[test]
fn a_pod_counts_with_its_sidecars_its_overhead_and_a_resize_in_progress() {
    let container = |name, cpu| json!({"name": name, "resources": {"requests": {"cpu": cpu}}});
    let mut sidecar = container("sidecar", "1");
    sidecar["restartPolicy"] = "Always".into();
    let mut pod = json!({"spec": {"overhead": {"cpu": "100m"}, "initContainers": [sidecar, container("init", "2")], "containers": [container("app", "3")]}});
    let cpu = |pod: &Value| PodUsage::read(pod).requests.get(Resource::Cpu);
    assert_eq!(cpu(&pod), 4100);
    pod["status"]["containerStatuses"] = json!([container("app", "5")]);
    assert_eq!(cpu(&pod), 6100);
    pod["status"] = json!({"containerStatuses": [container("app", "1")], "conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]});
    assert_eq!(cpu(&pod), 3100);
}

#[test]
fn a_gpu_is_chosen_from_the_alternatives_with_its_memory_and_interface() {
    let details = json!({format!("{GPU}.a100.ram.80Gi"): "2", format!("{GPU}.a100.interface.sxm"): "2"});
    let mut cluster = TestCluster::of(&[gpu_node("a", "a100", 2, &details), gpu_node("b", "t4", 4, &Value::Null)]);
    let mut gpu = |services: Value| cluster.admit(&services).map(|gpus| gpus["web"].to_string());
    let large = json!([{"model": "h100"}, {"model": "a100", "ram": "80Gi", "interface": "sxm"}]);
    assert_eq!(gpu(json!({"web": gpus(2, &large)})).unwrap(), "vendor/nvidia/model/a100/ram/80Gi/interface/sxm");
    assert!(gpu(json!({"web": gpus(1, &large)})).unwrap_err().contains("gpu/nvidia/a100 is 1 short"));
    assert!(gpu(json!({"web": gpus(1, &json!([{"model": "h100"}]))})).unwrap_err().contains("model.h100"));
    assert_eq!(gpu(json!({"web": gpus(1, &Value::Null)})).unwrap(), "vendor/nvidia/model/t4");
}

#[test]
fn the_gpu_level_caps_the_shares_that_are_sold() {
    let nodes = [
        gpu_node("shared", "t4", 8, &json!({"nvidia.com/gpu.replicas": "4"})),
        gpu_node("whole", "a100", 2, &Value::Null),
    ];
    for (level, shares) in [("1", 2), ("2.5", 5), ("10", 8)] {
        let mut cluster = TestCluster {
            settings: Settings::from_pairs([("gpu-commit-level", level)]).unwrap(),
            ..TestCluster::of(&nodes)
        };
        let mut sold = |model| cluster.admit_repeatedly(&json!({"web": gpus(1, &json!([{"model": model}]))}), 10);
        assert_eq!([sold("t4"), sold("a100")], [shares, 2]);
    }
}

#[test]
fn a_runtime_class_adds_its_overhead() {
    let mut cluster = TestCluster {
        settings: Settings::from_pairs([("deployment-runtime-class", "kata")]).unwrap(),
        ..TestCluster::with_cpus(&[2])
    };
    cluster.add(LedgerObject::RuntimeClass(RuntimeClass::read(
        &json!({"metadata": {"name": "kata"}, "overhead": {"podFixed": {"cpu": "250m"}}}),
    )));
    assert!(cluster.admit(&json!({"web": {"cpu": 2}})).unwrap_err().contains("cpu is 0.25 short"));
}

#[test]
fn storage_comes_from_volumes_a_driver_or_the_operator_and_counts_in_full() {
    let labels = json!({"akash.network/capabilities.storage.class.default": "1"});
    let cluster = |provisioner: &str, settings: &[(&str, &str)]| {
        let mut cluster = TestCluster::of(&["a", "b"].map(|name| node(name, &json!({"cpu": "64"}), &labels)));
        cluster.settings =
            Settings::from_pairs(settings.iter().copied().chain([("storage-commit-level", "10")])).unwrap();
        let metadata = json!({"name": "disk", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
        cluster.add(LedgerObject::StorageClass(StorageClass::read(
            &json!({"metadata": metadata, "provisioner": provisioner}),
        )));
        cluster
    };
    let admitted =
        |cluster: &mut TestCluster| cluster.admit_repeatedly(&json!({"db": {"volumes": {"data": "4Gi"}}}), 9);

    let mut fixed = cluster("kubernetes.io/no-provisioner", &[]);
    for size in ["100Gi", "4Gi", "3Gi"] {
        fixed.add(LedgerObject::PersistentVolume(PersistentVolume::read(
            &json!({"spec": {"storageClassName": "disk", "capacity": {"storage": size}}}),
        )));
    }
    let mut driven = cluster("csi.test", &[]);
    for host in ["a", "b", "gone"] {
        let topology = json!({"matchLabels": {"kubernetes.io/hostname": host}});
        driven.add(LedgerObject::StorageCapacity(StorageCapacity::read(
            &json!({"storageClassName": "disk", "capacity": "7Gi", "nodeTopology": topology}),
        )));
    }
    let mut given = cluster("csi.test", &[("storage-class-size", "disk=13Gi")]);
    let mut unknown = cluster("csi.test", &[]);
    assert_eq!([&mut fixed, &mut driven, &mut given, &mut unknown].map(admitted), [2, 2, 3, 0]);
    assert_eq!((given.total("storage/disk").free(), unknown.total("storage/disk").free()), (Some(1 << 30), None));
}

#[test]
fn node_ports_and_leased_ips_run_out() {
    let mut cluster = TestCluster {
        settings: Settings::from_pairs([("node-port-range", "30000-30002")]).unwrap(),
        ..TestCluster::with_cpus(&[64])
    };
    let taken = json!({"spec": {"ports": [{"nodePort": 30000}]}, "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
    cluster.add(LedgerObject::Service(ServiceUsage::read(&taken).unwrap()));
    let ports = |ports: &[u32]| json!({"web": {"expose": ports.iter().map(|port| json!({"port": port, "to": [{"global": true}]})).collect::<Vec<_>>()}});
    assert_eq!(
        cluster.admit(&ports(&[21, 22, 23, 80])).unwrap_err(),
        "node-ports are 1 short: it needs 3, and 2 are free"
    );
    cluster.admit(&ports(&[21, 22])).unwrap();

    assert_eq!(cluster.total("leased-ips").free(), None);
    let spec =
        json!({"addresses": ["192.0.2.0/30", "198.51.100.254 - 198.51.101.1", "2001:db8::/64"], "avoidBuggyIPs": true});
    cluster.add(LedgerObject::AddressPool(AddressPool::read(&json!({"spec": spec}))));
    assert_eq!(cluster.total("leased-ips").free(), Some(4));
}

#[test]
fn node_labels_come_from_feature_labels_and_none_is_renamed() {
    let labels = |given: Value| {
        let mut node = node("n", &json!({"amd.com/gpu": "8"}), &given);
        node["metadata"]["labels"]
            .as_object_mut()
            .unwrap()
            .retain(|key, value| key != "akash.network" || *value == "false");
        let class = StorageClass::read(&json!({"metadata": {"name": "beta2"}}));
        let missing = node_labels::missing(&Node::read(&node), [&class].into_iter(), &[]);
        missing
            .iter()
            .map(|(key, value)| format!("{}={value}", key.trim_start_matches("akash.network/capabilities.")))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let nvidia = |product: &str, memory: &str| json!({"nvidia.com/gpu.product": product, "nvidia.com/gpu.memory": memory, "nvidia.com/gpu.count": "2"});
    let mut named = nvidia("NVIDIA-RTX-A6000", "49140");
    named[format!("{GPU}.a6000")] = "1".into();
    let nodes = [
        nvidia("NVIDIA-A100-SXM4-80GB", "81920"),
        nvidia("NVIDIA-H100-80GB-HBM3", "81559"),
        nvidia("NVIDIA-GeForce-RTX-4090-SHARED", "24564"),
        nvidia("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", "4864"),
        json!({"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM", "amd.com/gpu.vram": "192G"}),
        named,
        json!({"akash.network": "false"}),
    ];
    insta::assert_snapshot!(nodes.map(labels).join("\n"));
}
