//! A lease's TEE and its fabric through updates, an upgrade, adoption and the way back.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    base::rejection::Rejection,
    builder::{
        Builder, akash, hardware::OrderedHardware, imported::Imported, job, labels, object::Kind, resources::quantity,
    },
    capacity::{
        lease_allocation,
        ledger::Ledger,
        ledger_object::LedgerObject,
        supply::Supply,
        tests::{fabric_node, ledger_of, node, runtime_class, tee_node},
    },
    intake::{admission::Admission, change::RecordChange, request::LeaseCommand},
    manifest::{Group, service::Service},
    observed::{pod::Attestation, running::Target},
    record::{
        cause::Cause,
        revision::Revision,
        template::{PinnedTemplate, Rendering},
        tenancy::TenancySpec,
    },
    sdl::{
        Document,
        sample::{interconnected_gpu, sdl, sdl_with_attributes},
    },
    simulator::instant::World,
    status::warnings,
};

const SIDECAR: (&str, &str) = ("attestation-sidecar-image", "sidecar:1");

impl World {
    /// Stores a request that is admitted to the cluster of `ledger`.
    pub(super) fn admit(&mut self, command: LeaseCommand, ledger: &Ledger) -> Result<(), Rejection> {
        let mut change = self.decide(command)?;
        Admission { observed: &self.observed, ledger, settings: &self.settings, now: self.now }.admit(&mut change)?;
        self.store(&change);
        Ok(())
    }

    fn run_on(&mut self, ledger: &Ledger, document: String) {
        self.admit(LeaseCommand::deploy(document, None), ledger).unwrap();
        self.settle();
    }

    fn template_of(&self, service: &str) -> &Value {
        &self.stored[&(Kind::Deployment, service.into())]["spec"]["template"]
    }

    fn runtime_classes(&self) -> [&str; 2] {
        ["app", "db"].map(|service| self.template_of(service)["spec"]["runtimeClassName"].as_str().unwrap_or("none"))
    }

    fn hardware_warnings(&self) -> Vec<String> {
        let standing = warnings::of_state(&self.observed, &self.settings, self.now);
        standing.into_iter().filter(|warning| warning.reason == "NotProvided").map(|warning| warning.message).collect()
    }

    /// The `Manifest` resource that the lease goes back to the Go provider with.
    fn go_manifest(&self) -> Value {
        let target = Target::choose(&self.observed, self.record(), &self.record().status.fallback).unwrap();
        let group = target.group();
        let builder =
            Builder::new(&self.id, &group, &self.settings).with_gpus(target.gpus()).with_hardware(target.hardware());
        let templates =
            target.services.iter().map(|(service, pinned)| (service.name.clone(), pinned.template())).collect();
        akash::manifest_for_the_go_provider(&builder, &templates).body
    }
}

fn tee_cluster(platforms: &[&str]) -> Ledger {
    let class = |platform: &&str| runtime_class(&format!("kata-qemu-{platform}"), "kata");
    ledger_of(platforms.iter().map(|platform| tee_node(platform, platform)).chain(platforms.iter().map(class)))
}

/// Two services, of which only `app` asks for a TEE.
fn half_confidential(app_image: &str) -> String {
    sdl(&json!({"app": {"image": app_image, "params": {"tee": "cpu"}}, "db": {}}))
}

fn ring(image: &str, count: u32) -> String {
    let services = json!({"app": {"image": image, "count": count, "gpu": interconnected_gpu("ring")}, "db": {}});
    sdl_with_attributes(&services, &json!({"capabilities/gpu-interconnect": "true"}))
}

#[test]
fn the_order_alone_puts_every_service_in_the_tee_and_the_manifest_stays_as_written() {
    let manifest = Document::parse(sdl(&json!({"app": {}, "db": {}})).as_bytes()).unwrap().manifest().clone();
    let ordered = OrderedHardware { tee_type: Some("cpu".into()), ..OrderedHardware::default() };
    let mut world = World::new(&[SIDECAR]);
    let command = LeaseCommand::Deploy { document: manifest.to_json(), group: None, on_chain: true, ordered };
    world.admit(command, &tee_cluster(&["tdx"])).unwrap();
    world.settle();
    assert_eq!(world.runtime_classes(), ["kata-qemu-tdx"; 2]);

    let revision = world.observed.revision(1).unwrap();
    let stored = Revision::decode(&revision.clone().encode("lease").secret).unwrap();
    assert_eq!((&stored.manifest, stored.group()), (&manifest, revision.group()));
    assert_eq!(stored.group_as_written(), &manifest.groups[0]);
}

#[test]
fn an_update_leaves_neither_the_tee_nor_its_platform_and_restarts_no_sibling() {
    let mut world = World::new(&[SIDECAR]);
    world.run_on(&tee_cluster(&["tdx"]), half_confidential("one"));
    let db = world.pods("db");
    let grown = tee_cluster(&["snp", "tdx"]);
    world.run_on(&grown, half_confidential("two"));
    world.run_on(&grown, sdl(&json!({"app": {"image": "three"}, "db": {}})));
    assert_eq!((world.runtime_classes(), world.pods("db")), (["kata-qemu-tdx"; 2], db));
    assert_eq!(world.states(), ["superseded", "superseded", "deployed"]);
}

#[test]
fn a_class_with_katas_name_and_another_runtime_gets_no_pod() {
    let ledger = ledger_of([tee_node("a", "snp"), runtime_class("kata-qemu-snp", "runc")]);
    let mut world = World::new(&[SIDECAR, ("admission", "false")]);
    let refusal = world.admit(LeaseCommand::deploy(half_confidential("one"), None), &ledger).unwrap_err();
    assert!(refusal.to_string().contains("does not run its pods in Kata"), "{refusal}");

    let mut unsynced = Ledger::default();
    unsynced.unknown.insert(Supply::RuntimeClasses);
    let refusal = world.admit(LeaseCommand::deploy(half_confidential("one"), None), &unsynced).unwrap_err();
    assert!(matches!(refusal, Rejection::Unavailable(_)), "{refusal}");

    // A change of settings that may restart pods is admitted by this call alone.
    let change = world.decide(LeaseCommand::deploy(half_confidential("one"), None)).unwrap();
    let admission = Admission { observed: &world.observed, ledger: &ledger, settings: &world.settings, now: world.now };
    assert!(admission.require_room(&change.spec, &change.revision.unwrap().content).is_err());
}

#[test]
fn the_sidecars_resources_come_out_of_the_lease() {
    let mut world = World::new(&[SIDECAR, ("cpu-commit-level", "2")]);
    world.run_on(&tee_cluster(&["snp"]), half_confidential("one"));
    let resources = |index: usize| &world.template_of("db")["spec"]["containers"][index]["resources"];
    let of_both = |list: &str, resource: &str| [0, 1].map(|index| resources(index)[list][resource].as_str().unwrap());
    assert_eq!(of_both("limits", "cpu"), ["900m", "100m"]);
    assert_eq!(of_both("requests", "cpu"), ["490m", "10m"]);
    assert_eq!(of_both("limits", "memory"), [960 << 20, 64 << 20].map(quantity));
}

/// A running lease of `document` as the first release stored it: with no `tee`, and with only the services that are
/// `in_kata` in a TEE.
fn stored_by_the_first_release(document: &str, in_kata: &[&str]) -> World {
    let mut world = World::new(&[]);
    let manifest = Document::parse(document.as_bytes()).unwrap().manifest().clone();
    let group = manifest.groups[0].clone();
    let no_siblings = Group { name: group.name.clone(), services: Vec::new() };
    let pin = |service: &Service| {
        let as_run = if in_kata.contains(&service.name.as_str()) { service.in_tee("cpu") } else { service.clone() };
        PinnedTemplate::new(&world.id, &no_siblings, &as_run, &world.settings, &Rendering::default())
    };
    let templates = group.services.iter().map(|service| (service.name.clone(), pin(service))).collect();
    let secret = Revision::new(world.id.clone(), 1, manifest, &group, templates).encode("lease").secret;
    let revision = Revision::decode(&secret).unwrap();
    let spec = TenancySpec::new(world.id.clone());
    let change =
        RecordChange::with_revision(revision, spec, Cause::Deploy, "", &world.observed, &world.settings, world.now);
    world.store(&change.unwrap());
    world.settle();
    world
}

#[test]
fn a_group_that_only_its_templates_show_to_be_confidential_gives_its_jobs_and_new_templates_the_tee() {
    let world = stored_by_the_first_release(&sdl(&json!({"app": {}, "db": {}})), &["app", "db"]);
    let revision = world.observed.revision(1).unwrap();
    for (service, pinned) in revision.services() {
        let anew =
            PinnedTemplate::new(&world.id, revision.group(), service, &world.settings, &pinned.same_hardware(service));
        assert_eq!(anew.id, pinned.id);
        assert!(job::bare(service).tee().is_some());
    }
}

#[test]
fn a_lease_that_has_lost_its_record_and_its_revisions_stays_in_its_tee_with_the_same_pods() {
    let mut world = World::new(&[SIDECAR]);
    world.run_on(&tee_cluster(&["snp"]), half_confidential("good"));
    let pods = [world.pods("app"), world.pods("db")];
    world.observed.record = None;
    world.observed.revisions.clear();
    let change = world.decide(LeaseCommand::deploy(sdl(&json!({"app": {}, "db": {}})), None)).unwrap();
    assert!(change.warnings.iter().any(|warning| warning.message().contains("stays in its TEE")));
    world.store(&change);
    world.settle();
    assert_eq!((world.runtime_classes(), [world.pods("app"), world.pods("db")]), (["kata-qemu-snp"; 2], pods));
}

#[test]
fn a_kata_class_that_the_operator_gives_every_pod_makes_no_lease_confidential() {
    let mut world = World::new(&[SIDECAR, ("deployment-runtime-class", "kata-qemu-snp")]);
    world.deploy(&json!({"app": {}, "db": {}})).unwrap();
    let db = world.pods("db");
    world.deploy(&json!({"app": {"image": "next"}, "db": {}})).unwrap();
    assert_eq!((world.pods("db"), world.observed.pods["app-0"].attestation), (db, Attestation::NoSidecar));
}

#[test]
fn a_restart_adds_no_sidecar_to_a_service_that_has_its_port() {
    let on_its_port = json!({"params": {"tee": "cpu"}, "expose": [{"port": 8790, "to": [{"global": true}]}]});
    let mut world = World::new(&[]);
    world.deploy(&json!({"app": on_its_port, "db": {}})).unwrap();
    world.settings = World::new(&[SIDECAR]).settings;
    world.submit(LeaseCommand::Restart { services: Vec::new(), pull: false }).unwrap();
    let sidecars = ["app-0", "db-0"].map(|pod| world.observed.pods[pod].attestation);
    assert_eq!(sidecars, [Attestation::NoSidecar, Attestation::Running]);
}

#[test]
fn a_service_that_was_left_outside_keeps_its_pod_and_is_warned_of_until_the_manifest_is_sent_again() {
    let mut world = stored_by_the_first_release(&half_confidential("one"), &["app"]);
    assert_eq!(world.runtime_classes(), ["kata-qemu-snp", "none"]);
    assert!(world.hardware_warnings()[0].starts_with("service db runs outside its group's TEE"));

    let app = world.pods("app");
    world.run_on(&tee_cluster(&["snp"]), half_confidential("one"));
    assert_eq!((world.runtime_classes(), world.pods("app")), (["kata-qemu-snp"; 2], app));
    assert_eq!(world.hardware_warnings(), [""; 0]);
}

#[test]
fn a_suspended_lease_keeps_the_namespace_that_its_sidecar_needs() {
    let mut world = World::new(&[SIDECAR]);
    world.run_on(&tee_cluster(&["snp"]), half_confidential("one"));
    world.submit(LeaseCommand::Suspend { reason: String::new() }).unwrap();
    let namespace = &world.stored[&(Kind::Namespace, world.id.namespace())];
    assert_eq!(namespace["metadata"]["labels"][labels::POD_SECURITY], "privileged");
}

#[test]
fn a_group_stays_on_its_fabric_and_a_new_replica_needs_a_node_that_has_none_of_it() {
    let roce = || [fabric_node("node", "eth", 8), fabric_node("other", "eth", 8)];
    let mut world = World::new(&[]);
    world.run_on(&ledger_of(roce()), ring("one", 1));
    let grown = ledger_of(roce().into_iter().chain(["a", "b", "c"].map(|name| fabric_node(name, "ib", 8))));
    world.run_on(&grown, ring("two", 1));
    assert_eq!(
        world.template_of("app")["spec"]["containers"][0]["resources"]["limits"]["rdma/rdma_shared_device_eth"],
        "1"
    );

    let refusal = world.admit(LeaseCommand::deploy(ring("two", 3), None), &grown).unwrap_err();
    assert!(refusal.to_string().contains("replica 2 of 2 needs a node of its own on its fabric"), "{refusal}");
    world.admit(LeaseCommand::deploy(ring("two", 2), None), &grown).unwrap();
}

#[test]
fn the_room_of_a_missing_replica_is_kept_away_from_its_peers() {
    let mut world = World::new(&[]);
    world.run_on(&ledger_of(["node", "other"].map(|name| fabric_node(name, "ib", 8))), ring("one", 2));
    Arc::make_mut(world.observed.pods.get_mut("app-1").unwrap()).usage.node = None;
    let allocation = lease_allocation::of(&world.observed, Ledger::default().claims_of(&"any".into()), &world.settings);
    let needs = allocation.pending[0].shape.needs.interconnect.as_ref().unwrap();
    assert_eq!(needs.taken_nodes, ["node".to_owned()].into());
}

#[test]
fn a_lease_that_runs_without_a_fabric_is_updated_without_one_until_the_cluster_has_it() {
    let plain = ledger_of([fabric_node("node", "other", 8)]);
    let mut world = World::new(&[("interconnect-fabrics", "")]);
    world.run_on(&plain, ring("one", 1));
    world.settings = World::new(&[]).settings;
    world.run_on(&plain, ring("two", 1));
    assert!(world.hardware_warnings()[0].starts_with("service app runs without GPU interconnect"));
    let of_other_gpus = node("far", &json!({"nvidia.com/gpu": "8", "rdma/rdma_shared_device_ib": "8"}), &json!({}));
    world.run_on(
        &ledger_of([fabric_node("node", "other", 8), LedgerObject::read("Node", &of_other_gpus).unwrap()]),
        ring("three", 1),
    );
    assert_eq!(world.hardware_warnings().len(), 1);
    world.run_on(&ledger_of([fabric_node("node", "ib", 8)]), ring("four", 1));
    assert_eq!(world.hardware_warnings(), [""; 0]);
}

#[test]
fn a_surge_needs_a_node_of_its_own_also_with_admission_off() {
    let surging =
        |image: &str| ring(image, 1).replace(r#""image""#, r#""env":["LEASEHOLD_POLICY={surge: 1}"],"image""#);
    for (nodes, extra_pods) in [(&["node"][..], 0), (&["node", "other"], 1)] {
        let ledger = ledger_of(nodes.iter().map(|name| fabric_node(name, "ib", 8)));
        let mut world = World::new(&[("admission", "false"), ("gpu-surge-allowance", "100")]);
        world.run_on(&ledger, surging("one"));
        world.admit(LeaseCommand::deploy(surging("two"), None), &ledger).unwrap();
        assert_eq!(world.record().spec.revisions[1].allowance.extra_pods(&"app".into()), extra_pods);
    }
}

#[test]
fn a_renamed_member_of_a_group_stops_early_only_if_its_successor_finds_no_node() {
    let ledger = ledger_of([fabric_node("node", "ib", 8)]);
    let mut world = World::new(&[]);
    world.run_on(&ledger, ring("one", 1));
    world.run_on(&ledger, ring("loading", 1).replace(r#""app""#, r#""renamed""#));
    assert_eq!([world.pods("app").len(), world.pods("renamed").len()], [1, 1]);
    Arc::make_mut(world.observed.pods.get_mut("renamed-0").unwrap()).usage.node = None;
    world.settle();
    assert_eq!([world.pods("app").len(), world.pods("db").len()], [0, 1]);
}

#[test]
fn room_outside_a_tee_is_no_entitlement_to_one() {
    let plain = ledger_of([fabric_node("node", "ib", 8)]);
    let mut world = World::new(&[]);
    world.run_on(&plain, sdl(&json!({"app": {}, "db": {}})));
    let refusal = world.admit(LeaseCommand::deploy(half_confidential("good"), None), &plain).unwrap_err();
    assert!(matches!(refusal, Rejection::NoRoom(_)), "{refusal}");
}

/// The field names are those of the Go provider's CRD.
#[test]
fn the_way_back_and_adoption_keep_the_fabric() {
    let mut world = World::new(&[]);
    world.run_on(&ledger_of([fabric_node("node", "eth", 8)]), ring("one", 1));
    let manifest = world.go_manifest();
    let app = &manifest["spec"]["group"]["services"][0];
    assert_eq!(app["interconnect_group"], "ring");
    assert_eq!(
        app["scheduler_params"]["resources"]["interconnect"],
        json!({"enabled": true, "units": 1, "resource_name": "rdma/rdma_shared_device_eth", "fabric": "roce", "nccl_hca_prefixes": ["mlx5"]})
    );

    let imported = Imported::read(&manifest).unwrap();
    let app = &imported.group.services[0];
    let rendering = Rendering {
        gpu: imported.gpus.get(&app.name).cloned(),
        hardware: imported.hardware.clone(),
        ..Rendering::default()
    };
    let adopted = PinnedTemplate::new(&world.id, &imported.group, app, &world.settings, &rendering);
    assert_eq!(adopted.template(), *world.template_of("app"));
}

/// The Go provider notes the TEE of a service that does not ask for one only as its runtime class.
#[test]
fn an_adopted_service_is_in_the_tee_that_its_runtime_class_names() {
    let mut world = World::new(&[SIDECAR]);
    world.run_on(&tee_cluster(&["tdx"]), half_confidential("one"));
    let mut manifest = world.go_manifest();
    for service in manifest["spec"]["group"]["services"].as_array_mut().unwrap() {
        assert_eq!(service["scheduler_params"]["runtime_class"], "kata-qemu-tdx");
        service["scheduler_params"] = json!({"runtime_class": "kata-qemu-tdx"});
    }
    let imported = Imported::read(&manifest).unwrap();
    let db = &imported.group.services[1];
    let rendering = Rendering { hardware: imported.hardware.clone(), ..Rendering::default() };
    let adopted = PinnedTemplate::new(&world.id, &imported.group, db, &world.settings, &rendering);
    assert_eq!(adopted.template(), *world.template_of("db"));
}
