//! Seeded property tests of the parser and the builder.

use std::collections::HashSet;

use leasehold::{Builder, Document, Settings};
use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use crate::support::{DOMAIN, LEASE, Rendered, global, parse, sdl, try_build};

fn expose() -> impl Strategy<Value = Value> {
    let port = || select(&[22, 80, 8080, 61000][..]);
    (port(), option::of(port()), any::<bool>(), any::<bool>(), option::weighted(0.15, select(&["one", "t_wo"][..]))).prop_map(
        |(port, external, udp, global, ip)| {
            json!({"port": port, "as": external, "proto": if udp { "udp" } else { "tcp" }, "to": [{"global": global || ip.is_some(), "ip": ip}]})
        },
    )
}

fn service() -> impl Strategy<Value = Value> {
    let attributes = select(vec![
        Value::Null,
        json!({"class": "ram"}),
        json!({"persistent": true}),
        json!({"persistent": true, "class": "beta2"}),
    ]);
    let volumes = btree_map("[a-zA-Z_.é -]{1,70}", (5_u64..9000, attributes), 1..4);
    (vec(expose(), 0..5), volumes, 10_u64..9000, 1_u64..9000, 1..4, 0..3, vec("[A-C]=[$()A-C]{0,6}", 0..4)).prop_map(
        |(exposes, volumes, cpu, memory, count, gpus, env)| {
            let storage = volumes.iter().map(|(name, (size, attributes))| json!({"name": name, "size": format!("{size}Mi"), "attributes": attributes}));
            let mounts = volumes.keys().zip(0..).map(|(name, index)| (name, json!({"mount": format!("/{index}")})));
            let gpu = (gpus > 0).then(|| json!({"units": gpus, "attributes": {"vendor": {"nvidia": null}}}));
            json!({
                "expose": exposes, "count": count, "env": env, "params": {"storage": Value::from_iter(mounts)},
                "resources": {"cpu": {"units": format!("{cpu}m")}, "memory": {"size": format!("{memory}Mi")}, "gpu": gpu, "storage": Value::from_iter(storage)},
            })
        },
    )
}

fn services() -> impl Strategy<Value = Value> {
    btree_map("(a|b|[a-z]{50,60})(-np|-http|-headless)?", service(), 1..4).prop_map(|mut services| {
        services.insert("front".into(), json!({"expose": [global(80)]}));
        Value::from_iter(services)
    })
}

/// Reads a decimal Kubernetes quantity in thousandths of its unit.
fn in_thousandths(quantity: &Value) -> u128 {
    let text = quantity.as_str().unwrap();
    let digits = text.trim_end_matches(char::is_alphabetic);
    let power =
        ["m", "", "k", "M", "G", "T"].iter().position(|suffix| text.strip_prefix(digits) == Some(suffix)).unwrap();
    digits.parse::<u128>().unwrap() * 1000_u128.pow(power.try_into().unwrap())
}

/// Whether `name` has the form of a DNS label.
fn is_label(name: &str, max_length: usize) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=max_length).contains(&name.len())
        && name.chars().all(allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}

/// Asserts that no two items of `list` agree in all of `keys`.
fn assert_unique(list: &Value, keys: &[&str]) {
    let items = list.as_array().map_or(&[][..], Vec::as_slice);
    let distinct: HashSet<Vec<&Value>> = items.iter().map(|item| keys.iter().map(|key| &item[key]).collect()).collect();
    assert_eq!(distinct.len(), items.len(), "{keys:?} repeat in {list}");
}

/// Asserts that names are valid and unique, and that requests stay within limits.
fn assert_well_formed(rendered: &Rendered) {
    let mut names = HashSet::new();
    for object in rendered.0.objects().chain(rendered.0.records()) {
        assert!(names.insert((object.kind(), object.name())), "{object:?} repeats");
        let valid = match object.kind() {
            "StatefulSet" => is_label(object.name(), 52),
            "Service" | "Namespace" => is_label(object.name(), 63),
            _ => object.name().len() <= 253 && object.name().split('.').all(|label| is_label(label, 253)),
        };
        assert!(valid, "{object:?}");
    }
    for service in rendered.all("Service") {
        assert_unique(&service["spec"]["ports"], &["name"]);
        assert_unique(&service["spec"]["ports"], &["port", "protocol"]);
    }
    for workload in [rendered.all("Deployment"), rendered.all("StatefulSet")].concat() {
        let container = &workload["spec"]["template"]["spec"]["containers"][0];
        assert_unique(&container["env"], &["name"]);
        assert_unique(&container["ports"], &["containerPort", "protocol"]);
        assert_unique(&container["volumeMounts"], &["name"]);
        assert!(
            container["volumeMounts"]
                .as_array()
                .into_iter()
                .flatten()
                .all(|mount| is_label(mount["name"].as_str().unwrap(), 63))
        );
        for (resource, limit) in container["resources"]["limits"].as_object().unwrap() {
            let request = &container["resources"]["requests"][resource];
            assert!((1..=in_thousandths(limit)).contains(&in_thousandths(request)), "{resource}");
            assert!(!resource.contains("gpu") || request == limit);
        }
    }
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn names_are_valid_and_unique_and_requests_stay_within_limits(services in services(), level in 1.0..100.0, published: bool) {
        let level = format!("{level}");
        let mut settings = ["cpu", "memory", "storage", "gpu"].map(|name| format!("{name}-commit-level")).map(|name| (name, level.as_str())).to_vec();
        settings.push(("deployment-service-type".into(), if published { "NodePort" } else { "ClusterIP" }));
        let settings: Vec<(&str, &str)> = settings.iter().map(|(name, value)| (name.as_str(), *value)).chain([DOMAIN]).collect();
        let built = try_build(LEASE, &sdl(&services), &settings);
        prop_assume!(built.is_ok());
        assert_well_formed(&built.unwrap());
    }

    #[test]
    fn editing_or_adding_a_service_leaves_the_others_objects_alone(mut services in services(), edited in service()) {
        let others = |services: &Value| try_build(LEASE, &sdl(services), &[DOMAIN]).map(|rendered| {
            let objects = rendered.0.objects().map(|object| object.as_json().clone());
            objects.filter(|object| object["metadata"]["labels"]["akash.network/manifest-service"] != "a").collect::<Vec<_>>()
        });
        let before = others(&services);
        services["a"] = edited;
        let after = others(&services);
        prop_assume!(before.is_ok() && after.is_ok());
        prop_assert_eq!(before, after);
    }

    #[test]
    fn a_manifest_reads_back_as_itself_and_matches_its_own_specs(services in services()) {
        let document = parse(sdl(&services));
        prop_assume!(document.is_ok());
        let document = document.unwrap();
        let again = parse(document.manifest().to_json()).unwrap();
        prop_assert_eq!(again.manifest(), document.manifest());
        prop_assert_eq!(again.manifest().check_against(document.group_specs().unwrap()), Ok(()));
    }
}

const SAMPLES: [&str; 3] = [
    include_str!("../../sdl-examples/web-and-database.yaml"),
    include_str!("../../sdl-examples/gpu.yaml"),
    include_str!("../../sdl-examples/two-sites.yaml"),
];
/// Pieces of text that are spliced into a sample to damage it.
const INSERTIONS: [&str; 18] = [
    "",
    "\n",
    " ",
    "- ",
    ": ",
    "&a ",
    "*a",
    "<<: ",
    "[",
    "{",
    "\"",
    "é",
    "\0",
    "-1",
    "1e99",
    "99999999999999999999",
    "null",
    "\n---\n",
];

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn damaged_files_are_refused_with_a_reason_or_built(
        sample in select(&SAMPLES[..]),
        as_manifest: bool,
        edits in vec((any::<prop::sample::Index>(), 0..12_usize, select(&INSERTIONS[..])), 1..4),
    ) {
        let mut bytes = if as_manifest { parse(sample).unwrap().manifest().to_json() } else { sample.into() }.into_bytes();
        for (at, length, insertion) in edits {
            let start = at.index(bytes.len());
            bytes.splice(start..(start + length).min(bytes.len()), insertion.bytes());
        }
        let lease = LEASE.parse().unwrap();
        let settings = Settings::default();
        let built = Document::parse(&bytes).and_then(|document| Builder::new(&lease, &document.manifest().groups()[0], &settings).build());
        match built {
            Ok(built) => assert_well_formed(&Rendered(built)),
            Err(refusal) => prop_assert!(!refusal.to_string().is_empty()),
        }
    }
}
