//! Which orders for a TEE or for GPU interconnect get room.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    base::rejection::Rejection,
    capacity::{
        demand::Demand,
        fit::{ProjectedCluster, Requester},
        ledger::Ledger,
        ledger_object::LedgerObject,
        reservation::{LedgerReservation, group_spec},
        tests::{fabric_node, ledger_of, runtime_class, tee_node},
    },
    intake::reservation::ReservationRequest,
    lease::LeaseId,
    sdl::{
        Document,
        sample::{interconnected_gpu, sdl_with_attributes},
    },
    settings::{Settings, value::TeePlatform},
};

const SIDECAR: (&str, &str) = ("attestation-sidecar-image", "sidecar:1");
const NO_ADMISSION: (&str, &str) = ("admission", "false");

/// A provider that reserves room for each order that it would bid on.
struct Bidder {
    ledger: Ledger,
    settings: Settings,
    orders: u64,
}

impl Bidder {
    fn new(objects: impl IntoIterator<Item = LedgerObject>, settings: &[(&str, &str)]) -> Self {
        Self {
            ledger: ledger_of(objects),
            settings: Settings::from_pairs(settings.iter().copied()).unwrap(),
            orders: 0,
        }
    }

    /// Gives the TEE platform or the kind of fabric that is reserved for an order, or why none is.
    fn bid(&mut self, group_spec: &str) -> String {
        self.orders += 1;
        let order = format!("{}/{}/1/1", LeaseId::example().owner(), self.orders).parse().unwrap();
        let request = ReservationRequest::read(&order, group_spec, &self.settings).unwrap();
        let spec = match request.admit(&self.ledger, Timestamp::UNIX_EPOCH, Duration::from_mins(5)) {
            Ok(spec) => spec,
            Err(Rejection::NoRoom(reason)) => return reason,
            Err(other) => panic!("{other}"),
        };
        let stored = LedgerReservation::read(&json!({"spec": spec}), &self.settings).unwrap();
        self.ledger.set_object(&spec.order, Some(LedgerObject::Reservation(Arc::new(stored))));
        let platform = spec.hardware.tee_platform.map(TeePlatform::as_str);
        platform.or(spec.hardware.fabric.map(|fabric| fabric.kind.as_str())).unwrap().into()
    }

    fn projected(&self) -> ProjectedCluster<'_> {
        ProjectedCluster::new(&self.ledger, &self.settings, Timestamp::UNIX_EPOCH, Requester::default())
    }
}

fn order(services: &Value, attributes: &Value) -> String {
    Document::parse(sdl_with_attributes(services, attributes).as_bytes()).unwrap().group_specs().unwrap().to_json()
}

/// An order whose `services` have GPU interconnect, on any fabric or on one of this `kind`.
fn interconnect_order(services: &Value, kind: Option<&str>) -> String {
    let mut attributes = json!({"capabilities/gpu-interconnect": "true"});
    if let Some(kind) = kind {
        attributes[format!("capabilities/gpu-interconnect/fabric/{kind}")] = "true".into();
    }
    order(services, &attributes)
}

fn ring_of(count: u32) -> Value {
    json!({"ring": {"count": count, "gpu": interconnected_gpu("ring")}})
}

fn fabric(name: &str, nodes: usize, gpus: u32) -> impl Iterator<Item = LedgerObject> {
    (0..nodes).map(move |index| fabric_node(&format!("{name}-{index}"), name, gpus))
}

fn kata(name: &str) -> LedgerObject {
    runtime_class(name, name)
}

#[track_caller]
fn assert_says(answer: &str, wanted: &str) {
    assert!(answer.contains(wanted), "expected {wanted:?} in {answer:?}");
}

#[test]
fn a_tee_is_sold_only_with_a_node_a_kata_class_and_the_sidecar_whatever_admission_is() {
    let cpu = order(&json!({"web": {}}), &json!({"tee/type": "cpu"}));
    for admission in [("admission", "true"), NO_ADMISSION] {
        let bid = |objects: Vec<LedgerObject>, order: &str| Bidder::new(objects, &[SIDECAR, admission]).bid(order);
        let ready = || vec![tee_node("a", "tdx"), kata("kata-qemu-tdx")];
        assert_eq!(bid(ready(), &cpu), "tdx");
        assert_says(&Bidder::new(ready(), &[admission]).bid(&cpu), "attestation-sidecar-image is not set");
        assert_says(&bid(vec![kata("kata-qemu-snp")], &cpu), "none is labelled katacontainers.io/kata-runtime=true");
        assert_says(&bid(vec![tee_node("a", "tdx"), kata("kata-qemu-snp")], &cpu), "no RuntimeClass kata-qemu-tdx");
        assert_says(
            &bid(vec![tee_node("a", "tdx"), runtime_class("kata-qemu-tdx", "runc")], &cpu),
            "its handler is `runc`",
        );
        assert_says(&bid(ready(), &order(&json!({"web": {}}), &json!({"tee/type": "sgx"}))), "`sgx` is not known");

        let on_gpu = |vendor: &str| json!({"web": {"gpu": {"units": 1, "attributes": {"vendor": {vendor: null}}}}});
        let cpu_gpu = json!({"tee/type": "cpu-gpu"});
        assert_says(&bid(ready(), &order(&on_gpu("nvidia"), &cpu_gpu)), "no RuntimeClass kata-qemu-nvidia-gpu-tdx");
        let with_gpus = vec![tee_node("a", "tdx"), kata("kata-qemu-nvidia-gpu-tdx")];
        assert_eq!(bid(with_gpus, &order(&on_gpu("nvidia"), &cpu_gpu)), "tdx");
        assert_says(&bid(ready(), &order(&on_gpu("amd"), &cpu_gpu)), "only NVIDIA GPUs");
        let both = json!({"tee/type": "cpu-gpu", "capabilities/gpu-interconnect": "true"});
        assert_says(&bid(ready(), &order(&ring_of(1), &both)), "cannot enter a confidential VM");
    }
}

#[test]
fn a_mixed_cluster_sells_the_platform_that_has_room_unless_the_order_or_the_operator_names_one() {
    let mixed = || [tee_node("a", "snp"), tee_node("b", "tdx"), kata("kata-qemu-snp"), kata("kata-qemu-tdx")];
    let large = |attributes: Value| order(&json!({"web": {"cpu": 3}}), &attributes);
    let any = large(json!({"tee/type": "cpu"}));
    let on_tdx = large(json!({"tee/type": "cpu", "tee/platform": "tdx"}));

    let mut bidder = Bidder::new(mixed(), &[SIDECAR]);
    assert_eq!([bidder.bid(&any), bidder.bid(&any)], ["snp", "tdx"]);
    assert_says(&bidder.bid(&any), "its replica requests 2.91, and the best node has 1.09 free");
    assert_eq!(Bidder::new(mixed(), &[SIDECAR]).bid(&on_tdx), "tdx");
    assert_eq!(Bidder::new(mixed(), &[SIDECAR, ("tee-platform", "tdx")]).bid(&any), "tdx");
    assert_says(&Bidder::new(mixed(), &[SIDECAR, ("tee-platform", "snp")]).bid(&on_tdx), "tee-platform is another");
}

#[test]
fn an_interconnect_group_needs_a_node_for_each_replica_on_one_fabric() {
    for admission in [("admission", "true"), NO_ADMISSION] {
        let bid = |count, kind| {
            Bidder::new(fabric("ib", 2, 8).chain(fabric("eth", 3, 8)), &[admission])
                .bid(&interconnect_order(&ring_of(count), kind))
        };
        assert_eq!([bid(2, None), bid(3, None), bid(2, Some("roce"))], ["infiniband", "roce", "roce"]);
        assert_says(&bid(4, None), "needs 4 nodes on one fabric, and the largest has 3");
        assert_says(&bid(3, Some("infiniband")), "needs 3 nodes on one fabric, and the largest has 2");

        let attribute_alone = interconnect_order(&json!({"web": {}}), None);
        assert_says(
            &Bidder::new([tee_node("a", "snp")], &[admission]).bid(&attribute_alone),
            "no node has GPU interconnect",
        );
        let mut unsold = Bidder::new(fabric("ib", 2, 8), &[admission, ("interconnect-fabrics", "")]);
        assert_says(&unsold.bid(&interconnect_order(&ring_of(2), None)), "interconnect-fabrics has no fabric");
    }
}

#[test]
fn the_services_of_one_group_keep_apart_and_other_groups_and_leases_share_their_nodes() {
    let pair = |second: &str| json!({"a": {"gpu": interconnected_gpu("a")}, "b": {"count": 2, "gpu": interconnected_gpu(second)}});
    let mut bidder = Bidder::new(fabric("ib", 2, 4), &[]);
    assert_says(&bidder.bid(&interconnect_order(&pair("a"), None)), "needs 3 nodes");
    assert_eq!(bidder.bid(&interconnect_order(&pair("b"), None)), "infiniband");
    assert_eq!(bidder.bid(&interconnect_order(&ring_of(2), None)), "infiniband");
}

#[test]
fn free_gpus_on_one_node_are_of_no_use_to_a_second_replica() {
    let ring = interconnect_order(&ring_of(2), None);
    let mut bidder = Bidder::new([fabric_node("large", "ib", 8), fabric_node("small", "ib", 2)], &[]);
    let demand = Demand::of_order("", &group_spec(&ring).unwrap(), &bidder.settings);
    assert_eq!(bidder.projected().copies(&demand), 2);
    assert_eq!([bidder.bid(&ring), bidder.bid(&ring)], ["infiniband"; 2]);
    assert_says(&bidder.bid(&ring), "gpu/nvidia/a100 is 1 short: replica 2 of 2");
}

#[test]
fn the_inventory_counts_rdma_devices_by_fabric_and_names_those_that_are_not_sold() {
    let mut bidder = Bidder::new(fabric("ib", 2, 8).chain(fabric("eth", 1, 8)).chain(fabric("other", 1, 8)), &[]);
    bidder.bid(&interconnect_order(&ring_of(2), None));
    let inventory = bidder.projected().inventory(None);
    let devices = inventory.totals.iter().filter(|figures| figures.resource.starts_with("interconnect"));
    let free: Vec<_> = devices.map(|figures| (figures.resource.as_str(), figures.free().unwrap())).collect();
    assert_eq!(free, [("interconnect/infiniband", 14), ("interconnect/roce", 8), ("interconnect/unlisted", 8)]);
    assert_says(&inventory.notes.join("\n"), "rdma/rdma_shared_device_other is not sold");
}
