//! Fingerprints against the builder, and against the values that releases have stored.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};

use super::{Fingerprint, has_same_pods};
use crate::{
    base::json::put,
    builder::{Builder, object::Kind},
    lease::LeaseId,
    manifest::{resources::INTERCONNECT_KEY, service::Service},
    sdl::Document,
    settings::Settings,
};

/// By the name of a [`variants`] entry, its fingerprint in each version. Those of version 1 are from release `133c46b`.
const PINNED: &str = "tests/formats/fingerprints/versions-1-and-2.json";

/// The SDLs of one service, `web`, that each differ from a plain one in one way, by a name for that difference.
fn variants() -> BTreeMap<String, String> {
    let variants: BTreeMap<String, BTreeMap<String, Value>> =
        serde_json::from_str(include_str!("variants.json")).unwrap();
    let sdl = |edits: BTreeMap<String, Value>| {
        let mut sdl = json!({
            "version": "2.1",
            "services": {"web": {"image": "nginx", "expose": [{"port": 80, "to": [{"global": true}]}]}},
            "profiles": {
                "compute": {"web": {"resources": {"cpu": {"units": 1}, "memory": {"size": "1Gi"}, "storage": [{"size": "1Gi"}]}}},
                "placement": {"dc": {"attributes": {"capabilities/gpu-interconnect": "true"}, "pricing": {"web": {"denom": "uact", "amount": 1}}}},
            },
            "deployment": {"web": {"dc": {"profile": "web", "count": 1}}},
        });
        for (field, value) in edits {
            let parent: &[&str] = match field.as_str() {
                "cpu" | "memory" | "storage" | "gpu" => &["profiles", "compute", "web", "resources"],
                "count" => &["deployment", "web", "dc"],
                _ => &["services", "web"],
            };
            put(&mut sdl, &[parent, &[field.as_str()]].concat(), value);
        }
        sdl.to_string()
    };
    variants.into_iter().map(|(name, edits)| (name, sdl(edits))).collect()
}

/// A variant's service, and the pod template that the builder makes of it.
fn build(name: &str, sdl: &str) -> (Service, Value) {
    let document = Document::parse(sdl.as_bytes()).unwrap_or_else(|refusal| panic!("{name}: {refusal}"));
    let group = document.manifest().group(None).unwrap();
    let settings = Settings::from_pairs([
        ("deployment-ingress-domain", "ingress.test"),
        ("pod-metadata-url", "http://metadata.test"),
        ("metadata-sidecar-image", "leasehold"),
    ])
    .unwrap();
    let built = Builder::new(&LeaseId::example(), group, &settings).build();
    let built = built.unwrap_or_else(|refusal| panic!("{name}: {refusal}"));
    let workload = built.objects().find(|object| Kind::is_workload(object.kind)).unwrap();
    (group.services[0].clone(), workload.body["spec"]["template"].clone())
}

/// A field that the builder starts to use must join `PodFields`, or an update to it would leave the old pods running.
#[test]
fn two_services_have_the_same_fingerprint_exactly_if_the_builder_gives_them_the_same_template() {
    let lease = LeaseId::example();
    let built: Vec<_> = variants().into_iter().map(|(name, sdl)| (build(&name, &sdl), name)).collect();
    for ((one, one_template), one_name) in &built {
        for ((other, other_template), other_name) in &built {
            let is_same = one_template == other_template;
            assert_eq!(has_same_pods(one, other), is_same, "{one_name} and {other_name}");
            assert_eq!(
                Fingerprint::of(&lease, one) == Fingerprint::of(&lease, other),
                is_same,
                "{one_name} and {other_name}"
            );
        }
    }
}

#[test]
fn a_stored_fingerprint_of_either_version_matches_its_own_service_and_no_other() {
    let lease = LeaseId::example();
    let pinned: BTreeMap<String, [Fingerprint; 2]> = serde_json::from_slice(&fs::read(PINNED).unwrap()).unwrap();
    let services: BTreeMap<String, Service> =
        variants().into_iter().map(|(name, sdl)| (name.clone(), build(&name, &sdl).0)).collect();
    assert!(!pinned.is_empty());
    for (pinned_name, fingerprints) in &pinned {
        assert_eq!(Fingerprint::of(&lease, &services[pinned_name]), fingerprints[1], "{pinned_name}");
        for (name, service) in &services {
            // The first release took a service with GPU interconnect, and gave it the pods of one without.
            let mut as_first_release = service.clone();
            as_first_release.resources.gpu.attributes.retain(|attribute| attribute.key != INTERCONNECT_KEY);
            for (fingerprint, seen_as) in fingerprints.iter().zip([&as_first_release, service]) {
                let is_same = has_same_pods(&services[pinned_name], seen_as);
                assert_eq!(fingerprint.matches(&lease, service), is_same, "{fingerprint} of {pinned_name}, and {name}");
            }
        }
    }
}
