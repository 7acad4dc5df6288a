//! The definitions of Akash's own resources, in the version that the Go provider stores.

use serde_json::{Map, Value, json};

use crate::base::json::{at, items_at, text_at};

/// The name of the `Manifest`'s CustomResourceDefinition.
pub(crate) const MANIFEST_CRD: &str = "manifests.akash.network";
const VERSION: &str = "v2beta2";

/// The CustomResourceDefinitions of `Manifest`, `ProviderHost` and `ProviderLeasedIP`.
pub(crate) fn akash() -> Vec<Value> {
    let host =
        fields(&["hostname", "owner", "provider", "service_name"], &["dseq", "gseq", "oseq", "external_port"], []);
    let leased_ip =
        fields(&["service_name", "sharing_key", "protocol"], &["port", "external_port"], [("lease_id", lease_id())]);
    vec![
        definition("Manifest", "mani", manifest()),
        definition("ProviderHost", "ph", host),
        definition("ProviderLeasedIP", "plip", leased_ip),
    ]
}

/// The schema of a `Manifest`'s spec.
fn manifest() -> Value {
    let group = fields(&["name"], &[], [("services", list(service()))]);
    fields(&[], &[], [("lease_id", lease_id()), ("group", group)])
}

/// The JSON patch that adds to a cluster's `Manifest` CRD each field that we write and it lacks.
///
/// The Go provider's plain writes lose such a field silently. Server-side apply refuses the whole object.
pub(crate) fn fields_lacking_in_manifest_crd(crd: &Value) -> Vec<Value> {
    let versions = items_at(crd, &["spec", "versions"]).iter().enumerate();
    let mut patch = Vec::new();
    for (index, version) in versions.filter(|(_, version)| text_at(version, &["name"]) == Some(VERSION)) {
        let pointer = format!("/spec/versions/{index}/schema/openAPIV3Schema");
        let wanted = fields(&[], &[], [("spec", manifest())]);
        add_lacking(&wanted, at(version, &["schema", "openAPIV3Schema"]), &pointer, &mut patch);
    }
    patch
}

/// Adds to `patch` an operation for each property of the `wanted` schema that the one `found` at `pointer` lacks.
fn add_lacking(wanted: &Value, found: &Value, pointer: &str, patch: &mut Vec<Value>) {
    // These are written only on the way back, for a TEE or a fabric, which a Go provider with such a CRD cannot run.
    const OPTIONAL: [&str; 4] = ["tee_type", "attestation_disabled", "interconnect", "interconnect_group"];
    if *at(found, &["x-kubernetes-preserve-unknown-fields"]) == true {
        return;
    }
    if let Some(items) = wanted.get("items") {
        add_lacking(items, at(found, &["items"]), &format!("{pointer}/items"), patch);
    }
    let properties = at(wanted, &["properties"]).as_object().into_iter().flatten();
    for (name, schema) in properties.filter(|(name, _)| !OPTIONAL.contains(&name.as_str())) {
        let path = format!("{pointer}/properties/{name}");
        match at(found, &["properties", name]) {
            Value::Null => patch.push(json!({"op": "add", "path": path, "value": schema})),
            present => add_lacking(schema, present, &path, patch),
        }
    }
}

/// The CustomResourceDefinition of `kind`, whose `spec` has the given schema.
fn definition(kind: &str, short_name: &str, spec: Value) -> Value {
    let singular = kind.to_lowercase();
    let schema = json!({"openAPIV3Schema": fields(&[], &[], [("spec", spec)])});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{singular}s.akash.network"), "annotations": {"helm.sh/resource-policy": "keep"}},
        "spec": {
            "group": "akash.network",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": format!("{singular}s"), "singular": singular, "shortNames": [short_name]},
            "versions": [{"name": VERSION, "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// The schema of an object with these text fields, these integer fields and these others.
fn fields<const N: usize>(texts: &[&str], integers: &[&str], others: [(&str, Value); N]) -> Value {
    let mut properties = Map::new();
    properties.extend(texts.iter().map(|&name| (name.to_owned(), of_type("string"))));
    properties.extend(integers.iter().map(|&name| (name.to_owned(), of_type("integer"))));
    properties.extend(others.map(|(name, schema)| (name.to_owned(), schema)));
    json!({"type": "object", "properties": properties})
}

fn of_type(kind: &str) -> Value {
    json!({"type": kind})
}

fn list(items: Value) -> Value {
    Value::from_iter([("type", json!("array")), ("items", items)])
}

fn text_list() -> Value {
    list(of_type("string"))
}

fn lease_id() -> Value {
    fields(&["owner", "dseq", "provider"], &["gseq", "oseq"], [])
}

/// The schema of one service in a `Manifest`.
fn service() -> Value {
    let attributes = || ("attributes", list(fields(&["key", "value"], &[], [])));
    let units = || fields(&[], &["units"], [attributes()]);
    let storage = list(fields(&["name", "size"], &[], [attributes()]));
    let memory = fields(&["size"], &[], [attributes()]);
    let resources =
        fields(&[], &["id"], [("cpu", units()), ("gpu", units()), ("memory", memory), ("storage", storage)]);

    let limits = ["max_body_size", "read_timeout", "send_timeout", "next_tries", "next_timeout"];
    let expose = fields(
        &["proto", "service", "ip"],
        &["port", "external_port", "endpoint_sequence_number"],
        [
            ("global", of_type("boolean")),
            ("hosts", text_list()),
            ("http_options", fields(&[], &limits, [("next_cases", text_list())])),
        ],
    );

    let mounts = list(fields(&["name", "mount"], &[], [("readOnly", of_type("boolean"))]));
    let params = fields(&[], &[], [("storage", mounts), ("permissions", fields(&[], &[], [("read", text_list())]))]);
    let gpu = fields(&["vendor", "model", "memory_size", "interface"], &[], []);
    let interconnect = fields(
        &["resource_name", "fabric"],
        &["units"],
        [("enabled", of_type("boolean")), ("nccl_hca_prefixes", text_list())],
    );
    let chosen = fields(&[], &[], [("gpu", gpu), ("interconnect", interconnect)]);
    let scheduling = [("resources", chosen), ("attestation_disabled", of_type("boolean"))];
    let others = [
        ("command", text_list()),
        ("args", text_list()),
        ("env", text_list()),
        ("resources", resources),
        ("expose", list(expose)),
        ("params", params),
        ("scheduler_params", fields(&["runtime_class", "tee_type"], &[], scheduling)),
        ("credentials", fields(&["host", "email", "username", "password"], &[], [])),
    ];
    fields(&["name", "image", "interconnect_group"], &["count"], others)
}
