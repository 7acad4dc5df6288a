//! What an SDL means.

use serde_json::json;

use crate::support::{assert_contains, global, manifest_json, parse, sdl, yaml};

/// The hash of a file's manifest.
fn version(bytes: &[u8]) -> String {
    leasehold::Document::parse(bytes).unwrap().manifest().version().to_string()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = yaml("    args:\n      - |\n        échо 🚀\n        two lines");
    let windows = clean.replace('\n', "\r\n");
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let saved = [
        format!("\u{feff}{clean}").into_bytes(),
        windows.clone().into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        utf16(&format!("\u{feff}{windows}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes),
        utf16(&clean, u16::to_le_bytes),
        format!("---\n{clean}---\n").into_bytes(),
        clean.trim_end().into(),
    ];
    for bytes in saved {
        assert_eq!(version(&bytes), version(clean.as_bytes()));
    }
}

#[test]
fn what_only_the_go_client_accepts_leaves_the_hash_alone() {
    let clean = yaml("");
    let lenient = [
        yaml("    depends_on: [db]"),
        yaml("    env:\n    command: []"),
        clean.replace("\"2.0\"", "2.0"),
        clean.replace("global: true", "global: yes"),
        clean.replace("    dc:\n", "    dc:\n      attributes:\n"),
        clean.replace("port: 80", "port: 80\n        proto: Tcp\n        accept:"),
        clean.replace("size: 1Gi", "size: 1073741824"),
        clean.replace("uact", "ibc/170C"),
    ];
    for text in lenient {
        assert_eq!(version(text.as_bytes()), version(clean.as_bytes()), "{text}");
    }
}

#[test]
fn scalars_keep_their_spelling_and_null_items_vanish() {
    let manifest = manifest_json(yaml("    args: [1.50, 010, yes, ~, 2024-01-01, '']"));
    assert_eq!(manifest[0]["services"][0]["args"], json!(["1.50", "010", "yes", "2024-01-01", ""]));
}

#[test]
fn anchors_and_merges_work_and_own_keys_win() {
    let text = yaml("    env: &shared [A=1]\n    <<: {image: other, args: *shared}");
    let service = &manifest_json(text)[0]["services"][0];
    assert_eq!((&service["image"], &service["args"]), (&json!("nginx"), &json!(["A=1"])));
}

#[test]
fn amounts_are_exact_and_round_up() {
    let sizes = [
        ("1.5Gi", 1_610_612_736_u64),
        ("16GB", 16_000_000_000),
        ("16GiB", 16_000_000_000),
        ("512mi", 536_870_912),
        ("0.1Gi", 107_374_183),
    ];
    for (written, bytes) in sizes {
        let manifest = manifest_json(yaml("").replace("1Gi", written));
        assert_eq!(manifest[0]["services"][0]["resources"]["memory"]["size"]["val"], bytes.to_string(), "{written}");
    }
    for (written, millicores) in [
        ("1.001", "1001"),
        ("100m", "100"),
        ("\"0.5\"", "500"),
        ("0.0101", "11"),
        ("0.10000000000000001", "100"),
        ("0x2", "2000"),
    ] {
        let manifest = manifest_json(yaml("").replace("units: 1", &format!("units: {written}")));
        assert_eq!(manifest[0]["services"][0]["resources"]["cpu"]["units"]["val"], millicores, "{written}");
    }
}

#[test]
fn the_newest_fields_of_both_clients_reach_the_manifest() {
    let options = json!({
        "read_timeout": "2m", "next_tries": 0, "proxy_buffer_size": 8192,
        "proxy": {"buffering_disable": true, "buffers_number": 4, "buffers_size": 4096, "buffer_size": 0},
    });
    let mut file = sdl(&json!({"web": {
        "expose": [{"port": 80, "to": [{"global": true}], "http_options": options}],
        "params": {"tee": "cpu-gpu", "permissions": {"read": ["logs"]}},
        "resources": {"gpu": {"units": 2, "attributes": {"vendor": {"nvidia": null}, "interconnect": []}}},
    }}));
    assert_contains(&parse(&file).unwrap_err().to_string(), "capabilities/gpu-interconnect");
    file["profiles"]["placement"]["dc"]["attributes"] = json!({"capabilities/gpu-interconnect": true});

    let document = parse(&file).unwrap();
    insta::assert_snapshot!(
        "newest_fields",
        format!("{}\n{}", document.manifest().to_json(), document.group_specs().unwrap().to_json())
    );
    assert_eq!(parse(document.manifest().to_json()).unwrap().manifest(), document.manifest());
}

#[test]
fn a_lone_volume_answers_to_default_as_it_does_in_the_go_client() {
    let storage = json!({"name": "data", "size": "1Gi", "attributes": {"persistent": true}});
    let file = sdl(
        &json!({"db": {"params": {"storage": {"default": {"mount": "/data"}}}, "resources": {"storage": storage}}}),
    );
    let service = &manifest_json(file)[0]["services"][0];
    assert_eq!(service["params"]["storage"][0]["name"], "data");
    assert_eq!(service["resources"]["storage"][0]["attributes"][0], json!({"key": "class", "value": "default"}));
}

#[test]
fn an_expose_without_a_target_is_dropped() {
    let manifest = manifest_json(sdl(&json!({"web": {"expose": [global(80), {"port": 5432}]}})));
    assert_eq!(manifest[0]["services"][0]["expose"].as_array().unwrap().len(), 1);
}

#[test]
fn a_fault_in_a_profile_that_nothing_uses_is_only_a_warning() {
    let spare = "  compute:\n    spare: {resources: {cpu: {units: 1}, memory: {size: lots}, storage: {size: 1Gi}}}\n";
    let text = yaml("")
        .replace("  compute:\n", spare)
        .replace("pricing:\n", "pricing:\n        spare: {denom: uact, amount: 1e9}\n");
    assert_eq!(parse(&text).unwrap().warnings().len(), 2);
    assert!(parse(text.replace("profile: web", "profile: spare")).is_err());
}
