//! An order for GPU interconnect, from the bid to its ranks, on three real nodes whose devices are only advertised.

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::support::{
    assert_contains,
    cluster::{SHARED, name_of},
    daemon::{Daemon, Lease},
    eventually,
    extras::Workers,
    gateway::{Gateway, put},
    marketplace::{Marketplace, PLENTY, PROVIDER_SEED, decision},
    metadata::{metadata_flags, push_sidecar},
    process::{cluster_script, kubectl, run},
    sdl::example,
    until,
};

crate::tests! {
    a_group_of_three_finds_its_ranks_on_three_nodes_and_a_group_of_four_gets_no_bid: Pods, LocalChain, Alone;
}

const NODES: [&str; 3] = ["node1", "node2", "node3"];
const RDMA: &str = "rdma/rdma_shared_device_ib";

/// Takes the place of PyTorch's launcher. Rank 0 listens, and each rank notes its arguments once it has reached that.
const TORCHRUN: &str = r#"#!/bin/sh
arguments=$*
while [ $# -gt 1 ]; do
  case $1 in --node-rank) rank=$2 ;; --master-addr) host=$2 ;; --master-port) port=$2 ;; esac
  shift
done
[ "$rank" != 0 ] || httpd -p "$port"
until nc -w 1 "$host" "$port" -e /bin/true; do sleep 1; done
echo "$arguments $NCCL_IB_HCA" >/tmp/joined
sleep 1000
"#;

/// Has all three nodes advertise GPUs and RDMA devices, as device plugins would, until it is dropped.
struct Fabric;

impl Fabric {
    fn new() -> Self {
        for node in NODES {
            advertise(node, &json!({"nvidia.com/gpu": "4", RDMA: "63"}));
            kubectl(
                &["label", "--overwrite", "node", node, "akash.network/capabilities.gpu.vendor.nvidia.model.a100=4"],
                "",
            )
            .ok();
        }
        Self
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        advertise("node1", &json!({RDMA: null}));
    }
}

fn advertise(node: &str, devices: &serde_json::Value) {
    let status = json!({"status": {"capacity": devices, "allocatable": devices}});
    SHARED.send("PATCH", &format!("/api/v1/nodes/{node}/status"), "application/merge-patch+json", &status).unwrap();
}

/// The torchrun example with `count` small replicas, whose image has [`TORCHRUN`].
fn small_example(count: u32) -> String {
    let changes = [
        ("pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime", "leasehold/torchrun:1"),
        ("units: 8", "units: 0.1"),
        ("32Gi", "32Mi"),
        ("20Gi", "32Mi"),
        ("4Gi", "8Mi"),
        ("count: 3", &format!("count: {count}")),
    ];
    changes.into_iter().fold(example("torchrun"), |text, (from, to)| text.replace(from, to))
}

fn a_group_of_three_finds_its_ranks_on_three_nodes_and_a_group_of_four_gets_no_bid() {
    let _workers = Workers::join();
    let _fabric = Fabric::new();
    let marketplace = Marketplace::unregistered("");
    let offered = [
        ("capabilities/gpu-interconnect", "true"),
        ("capabilities/gpu/vendor/nvidia/model/a100", "true"),
        ("capabilities/storage/1/class", "ram"),
        ("capabilities/storage/1/persistent", "false"),
    ];
    let attributes = json!(offered.map(|(key, value)| json!({"key": key, "value": value})));
    marketplace.register_at(PROVIDER_SEED, "https://provider.test:8443", &attributes);
    let launcher = marketplace.files.path().join("torchrun");
    fs::write(&launcher, TORCHRUN).unwrap();
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755)).unwrap();
    run(cluster_script().args(["push-program", "leasehold/torchrun:1"]).arg(launcher), "").ok();

    let [three, four] = [3, 4].map(|count| marketplace.draft_sdl(&small_example(count), PLENTY));
    let lease = Lease::with_id(three.id.clone());
    let daemon = Daemon::start(&marketplace.flags(&format!(
        "--bid-price-gpu-scale a100=1 {} --metadata-sidecar-image {}",
        metadata_flags(),
        push_sidecar()
    )));
    until("all three nodes are for sale", || daemon.total("interconnect/infiniband")["free"] == 189);
    marketplace.place([&four, &three]);
    assert_contains(
        decision(&daemon, &four.id, "Declined")["reason"].as_str().unwrap(),
        "its interconnect group needs 4 nodes on one fabric, and the largest has 3",
    );
    marketplace.accept(&three.id);
    assert_eq!(marketplace.look_up("bid", &four.id), None);
    Gateway::of(&daemon).call(&marketplace.tenant.full_token(), &put(&three.id), &three.manifest).expect(200, "");
    daemon.await_state(&lease, "Running");

    let pods = SHARED.pods(&lease.namespace, "train");
    let nodes: BTreeSet<&str> = pods.iter().map(|pod| pod["spec"]["nodeName"].as_str().unwrap()).collect();
    assert_eq!(nodes, NODES.into());
    let joined = |pod| {
        eventually("a replica reaches rank 0", || {
            SHARED.exec(&lease.namespace, name_of(pod), "cat /tmp/joined").if_ok()
        })
    };
    let launches: BTreeSet<String> = pods.iter().map(joined).collect();
    let master = launches.first().unwrap().split(' ').nth(7).unwrap();
    let launch = |rank| {
        format!(
            "--nnodes 3 --node-rank {rank} --nproc-per-node 2 --master-addr {master} --master-port 29500 /var/run/akash/train.py mlx5"
        )
    };
    assert_eq!(launches, [0, 1, 2].map(launch).into());
    assert_eq!(daemon.total("interconnect/infiniband")["leased"], 6);
}
