//! Screens SDLs against a made-up status of two nodes.

use serde_json::{Value, json};

use super::*;
use crate::{chain::wire::akash::provider::v1 as wire, sdl::Document};

fn pair(allocatable: &str, allocated: &str) -> inventory::ResourcePair {
    let quantity = |text: &str| Some(inventory::Quantity { string: text.into() });
    inventory::ResourcePair { allocatable: quantity(allocatable), allocated: quantity(allocated), capacity: None }
}

/// A node with 4 CPUs and 8 GiB free, and with GPUs of these models.
fn node(name: &str, models: &[&str], classes: &[&str]) -> inventory::Node {
    let gpu = |model: &&str| inventory::GpuInfo {
        vendor: "nvidia".into(),
        name: (*model).into(),
        interface: "SXM4".into(),
        memory_size: "80Gi".into(),
        ..Default::default()
    };
    let resources = inventory::NodeResources {
        cpu: Some(inventory::Cpu { quantity: Some(pair("4500m", "500m")), info: Vec::new() }),
        memory: Some(inventory::Memory { quantity: Some(pair("8Gi", "0")) }),
        gpu: Some(inventory::Gpu {
            quantity: Some(pair(&models.len().to_string(), "0")),
            info: models.iter().map(gpu).collect(),
        }),
        ephemeral_storage: Some(pair("100Gi", "0")),
        ..Default::default()
    };
    let storage_classes = classes.iter().map(|class| (*class).into()).collect();
    inventory::Node {
        name: name.into(),
        resources: Some(resources),
        capabilities: Some(inventory::NodeCapabilities { storage_classes }),
    }
}

fn status() -> Status {
    let pool = |class: &str| inventory::Storage {
        quantity: Some(pair("10Gi", "4Gi")),
        info: Some(inventory::StorageInfo { class: class.into() }),
    };
    let cluster = inventory::Cluster {
        nodes: vec![node("one", &["a100", "t4"], &["beta2"]), node("two", &["t4"], &["beta1"])],
        storage: vec![pool("beta2"), pool("beta3")],
    };
    let inventory = wire::Inventory { cluster: Some(cluster), leased_ip: Some(pair("1", "1")), reservations: None };
    Status {
        cluster: Some(wire::ClusterStatus { inventory: Some(inventory), leases: None }),
        reclamation_window: Duration::from_hours(1).try_into().ok(),
        ..Status::default()
    }
}

/// The reasons against a one-service SDL, in which each JSON pointer of `edits` is given its value.
fn reasons(edits: &[(&str, Value)]) -> String {
    let mut sdl = json!({
        "version": "2.0",
        "services": {"web": {"image": "web", "expose": [{"port": 80, "to": [{"global": true}]}]}},
        "profiles": {
            "compute": {"web": {"resources": {"cpu": {"units": 1}, "memory": {"size": "1Gi"}, "storage": [{"size": "1Gi"}]}}},
            "placement": {"here": {"pricing": {"web": {"denom": "uact", "amount": 1}}}},
        },
        "deployment": {"web": {"here": {"profile": "web", "count": 1}}},
    });
    for (pointer, value) in edits {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        sdl.pointer_mut(parent).unwrap()[key] = value.clone();
    }
    let document = Document::parse(sdl.to_string().as_bytes()).unwrap();
    let profile = ProviderProfile {
        attributes: vec![Attribute::new("location/region", "west")],
        audited: [(CONSOLE_AUDITOR.into(), Vec::new())].into(),
        ..ProviderProfile::default()
    };
    let reasons = screen(&document.group_specs().unwrap().0[0], document.min_window(), &status(), &profile);
    reasons.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

const COUNT: &str = "/deployment/web/here/count";

fn gpu(units: u32, models: &Value) -> (&'static str, Value) {
    ("/profiles/compute/web/resources/gpu", json!({"units": units, "attributes": {"vendor": {"nvidia": models}}}))
}

fn volume(class: &str, size: &str) -> [(&'static str, Value); 2] {
    let data = json!({"name": "data", "size": size, "attributes": {"persistent": true, "class": class}});
    [
        ("/profiles/compute/web/resources/storage", json!([{"size": "1Gi"}, data])),
        ("/services/web/params", json!({"storage": {"data": {"mount": "/data"}}})),
    ]
}

#[test]
fn replicas_fill_one_node_after_another() {
    assert_eq!(reasons(&[(COUNT, json!(8))]), "");
    assert_eq!(
        reasons(&[(COUNT, json!(9))]),
        "no node takes replica 9 of 9: `one` is short of CPU, with 0 free of the 1 asked for; \
         `two` is short of CPU, with 0 free of the 1 asked for"
    );
}

#[test]
fn all_gpus_of_a_service_are_of_the_first_kind_that_matches() {
    let t4 = json!([{"model": "t4", "ram": "80Gi", "interface": "sxm"}]);
    assert_eq!(reasons(&[gpu(1, &t4), (COUNT, json!(2))]), "");
    assert_eq!(reasons(&[gpu(1, &Value::Null)]), "");
    for edits in [
        vec![gpu(2, &t4)],
        vec![gpu(1, &json!([{"model": "t4", "interface": "pcie"}]))],
        vec![gpu(1, &Value::Null), (COUNT, json!(3))],
    ] {
        assert!(reasons(&edits).contains("no node takes"), "{edits:?}");
    }
}

#[test]
fn a_volume_needs_a_pool_with_room_and_a_node_with_its_class() {
    assert_eq!(reasons(&volume("beta2", "6Gi")), "");
    let twice = [volume("beta2", "4Gi").as_slice(), &[(COUNT, json!(2))]].concat();
    assert_eq!(reasons(&twice), "it asks for 8Gi of the storage class `beta2`, and 6Gi is free");
    assert_eq!(reasons(&volume("beta1", "1Gi")), "it asks for 1Gi of the storage class `beta1`, and 0 is free");
    assert!(reasons(&volume("beta3", "1Gi")).contains("`one` is not labelled with the storage class `beta3`"));
}

#[test]
fn the_record_the_window_and_the_ips_are_screened_too() {
    let attributes = |key: &str| ("/profiles/placement/here/attributes", json!({key: "west"}));
    let window = |text: &str| ("/reclamation", json!({"min_window": text}));
    assert_eq!(reasons(&[attributes("location/reg*"), window("60m")]), "");
    assert_eq!(unmet_requirements(&Requirements::default(), &ProviderProfile::default()), [ScreenedOut::NotAudited]);
    let on_an_ip = [
        ("/endpoints", json!({"front": {"kind": "ip"}})),
        ("/services/web/expose", json!([{"port": 80, "to": [{"global": true, "ip": "front"}]}])),
    ];
    let unmet = [attributes("loc*"), window("61m")];
    let found = reasons(&[unmet.as_slice(), &on_an_ip].concat());
    for words in
        ["attribute `loc*`", "window of 1h1m, and the provider gives 1h", "1 leased IP, and the provider has 0"]
    {
        assert!(found.contains(words), "{words}: {found}");
    }
}
