//! Manifest JSON: its hash, its checks, and its match with group specs.

use leasehold::GroupSpecs;
use serde_json::{Value, json};

use crate::support::{assert_contains, global, manifest_json, parse, sdl, yaml};

/// A valid manifest after `edit` has changed its only service.
fn edited(edit: impl FnOnce(&mut Value)) -> Value {
    let mut manifest = manifest_json(sdl(&json!({"web": {"expose": [global(80), global(22)]}})));
    edit(&mut manifest[0]["services"][0]);
    manifest
}

fn version(manifest: impl std::fmt::Display) -> String {
    parse(manifest).unwrap().manifest().version().to_string()
}

#[test]
fn strings_are_escaped_as_go_escapes_them() {
    let manifest = edited(|service| service["args"] = json!(["<>&\u{2028}\u{2029}\u{8}\u{c}\u{1}\n\"\\/\u{7f}é🚀"]));
    let expected = "[\"\\u003c\\u003e\\u0026\\u2028\\u2029\\b\\f\\u0001\\n\\\"\\\\/\u{7f}é🚀\"]";
    assert_contains(&parse(manifest).unwrap().manifest().to_json(), expected);
}

#[test]
fn the_hash_ignores_layout_key_case_and_unknown_keys_but_not_null_against_empty() {
    let plain = edited(|_| {});
    assert_eq!(version(format!("{plain:#}").replace("\"image\"", "\"IMAGE\"")), version(&plain));
    assert_eq!(version(edited(|service| service["later"] = json!(1))), version(&plain));
    assert_eq!(
        version(edited(|service| {
            service.as_object_mut().unwrap().remove("args");
        })),
        version(&plain)
    );
    assert_ne!(version(edited(|service| service["args"] = json!([]))), version(&plain));
}

/// A change to a manifest's service.
type Edit = fn(&mut Value);

#[test]
fn a_manifest_that_a_provider_refuses_is_refused() {
    let cases: [(Edit, &str); 9] = [
        (|service| service["name"] = json!("Web"), "the name is invalid"),
        (|service| service["image"] = json!(""), "the image is empty"),
        (|service| service["env"] = json!(["..A=1"]), "invalid name"),
        (|service| service["resources"]["gpu"] = Value::Null, "`gpu` is empty"),
        (|service| service["resources"]["cpu"]["units"]["val"] = json!(1000), "in quotes"),
        (|service| service["expose"][0]["proto"] = json!("tcp"), "unsupported protocol"),
        (|service| service["expose"].as_array_mut().unwrap().reverse(), "out of order"),
        (|service| service["expose"][1]["hosts"] = json!(["a.test", "a.test"]), "is duplicated"),
        (|service| service["expose"] = json!([]), "no service is global"),
    ];
    for (edit, cause) in cases {
        assert_contains(&parse(edited(edit)).unwrap_err().to_string(), cause);
    }
}

#[test]
fn a_manifest_must_spend_its_group_specs_exactly() {
    let document = parse(sdl(&json!({"web": {"expose": [global(80), global(22)]}}))).unwrap();
    let specs = GroupSpecs::parse(document.group_specs().unwrap().to_json().as_bytes()).unwrap();
    assert_eq!(Some(&specs), document.group_specs());
    let check = |edit: Edit| {
        parse(edited(edit)).unwrap().manifest().check_against(&specs).map_err(|refusal| refusal.to_string())
    };

    assert_eq!(check(|service| service["image"] = json!("another")), Ok(()));
    let cases: [(Edit, &str); 6] = [
        (|service| service["resources"]["cpu"]["units"]["val"] = json!("2000"), "differs from its leased unit in CPU"),
        (|service| service["count"] = json!(2), "leases 1 replicas, and the manifest uses 2"),
        (|service| service["resources"]["id"] = json!(7), "unit 7, which is not leased"),
        (|service| service["expose"][0]["global"] = json!(false), "leases 1 forwarded ports, and the manifest uses 0"),
        (|service| service["expose"][0]["ip"] = json!("own"), "leases 0 leased-IP ports"),
        (|service| service["resources"]["storage"].as_array_mut().unwrap().push(json!({"name": "x"})), "in storage"),
    ];
    for (edit, cause) in cases {
        assert_contains(&check(edit).unwrap_err(), cause);
    }
    let other = parse(yaml("").replace("dc:", "elsewhere:")).unwrap();
    assert_contains(&other.manifest().check_against(&specs).unwrap_err().to_string(), "no group `elsewhere`");
}
