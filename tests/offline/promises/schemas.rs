//! The fields of the CRDs, of `LEASEHOLD_POLICY` and of the metadata service's routes, from their schemas.

use serde_json::{Value, json};

use super::interface::Interface;

/// The keywords by which a schema refuses values of the right type.
const LIMITS: [&str; 8] =
    ["enum", "pattern", "minimum", "maximum", "minLength", "maxLength", "maxItems", "x-kubernetes-validations"];

/// Who makes the values that a schema describes.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    /// A user or an older release, so a new required field or a new limit is a break.
    Others,
    /// Today's daemon, so a field that stops being required is a break.
    Daemon,
    /// The schema is one of several alternatives, so what it requires binds no one.
    Unknown,
}

/// A walk through one document's schemas, which notes each field in an interface.
struct Walk<'a> {
    /// The document in which `$ref`s are looked up. Their names are no part of the interface.
    root: &'a Value,
    interface: &'a mut Interface,
}

fn elements(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Follows a schema's `$ref`, if it has one.
fn resolve<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    schema["$ref"].as_str().map_or(schema, |reference| root.pointer(reference.trim_start_matches('#')).unwrap())
}

impl Walk<'_> {
    fn schema(&mut self, path: &str, schema: &Value, writer: Writer) {
        let schema = resolve(self.root, schema);
        self.interface.add(path);
        for kind in elements(&schema["type"]).map(text).chain(schema["type"].as_str().map(String::from)) {
            self.interface.offer(path, kind);
        }
        for choice in elements(&schema["enum"]).chain(schema.get("const")) {
            self.interface.offer(path, format!("={}", text(choice)));
        }
        for name in elements(&schema["required"]).map(text) {
            match writer {
                Writer::Others => self.interface.demand(path, format!(".{name}")),
                Writer::Daemon => self.interface.offer(path, format!(".{name}")),
                Writer::Unknown => {}
            }
        }
        if writer == Writer::Others {
            for limit in LIMITS.into_iter().filter(|limit| schema.get(limit).is_some()) {
                self.interface.demand(path, limit);
            }
        }
        for (name, field) in fields(&schema["properties"]) {
            self.schema(&format!("{path}.{name}"), field, writer);
        }
        for element in [&schema["items"], &schema["additionalProperties"]] {
            if element.is_object() {
                self.schema(&format!("{path}[]"), element, writer);
            }
        }
        for part in elements(&schema["allOf"]) {
            self.schema(path, part, writer);
        }
        for alternative in elements(&schema["anyOf"]).chain(elements(&schema["oneOf"])) {
            self.schema(path, alternative, Writer::Unknown);
        }
    }
}

pub fn describe_crds(list: &Value, interface: &mut Interface) {
    for crd in elements(&list["items"]) {
        let spec = &crd["spec"];
        for version in elements(&spec["versions"]).filter(|version| version["served"] == true) {
            let item = format!("crd {}/{}", text(&crd["metadata"]["name"]), text(&version["name"]));
            let names =
                [&spec["scope"], &spec["names"]["kind"]].into_iter().chain(elements(&spec["names"]["shortNames"]));
            for name in names {
                interface.offer(&item, text(name));
            }
            for (subresource, _) in fields(&version["subresources"]) {
                interface.offer(&item, format!("/{subresource}"));
            }
            Walk { root: crd, interface }.schema(&item, &version["schema"]["openAPIV3Schema"], Writer::Others);
        }
    }
}

pub fn describe_policy(schema: &Value, interface: &mut Interface) {
    Walk { root: schema, interface }.schema("policy", schema, Writer::Others);
}

pub fn describe_routes(openapi: &Value, interface: &mut Interface) {
    let mut walk = Walk { root: openapi, interface };
    for (path, methods) in fields(&openapi["paths"]) {
        for (method, operation) in fields(methods) {
            let route = format!("route {method} {path}");
            walk.interface.add(&route);
            for parameter in elements(&operation["parameters"]).map(|parameter| resolve(openapi, parameter)) {
                let name = format!("{}:{}", text(&parameter["in"]), text(&parameter["name"]));
                if parameter["required"] == true {
                    walk.interface.demand(&route, &name);
                }
                walk.schema(&format!("{route} {name}"), &parameter["schema"], Writer::Others);
            }
            for (status, response) in fields(&operation["responses"]) {
                walk.interface.offer(&route, status);
                for (media_type, content) in fields(&resolve(openapi, response)["content"]) {
                    walk.schema(&format!("{route} {status} {media_type}"), &content["schema"], Writer::Daemon);
                }
            }
        }
    }
}

#[test]
fn a_schema_may_gain_optional_fields_and_choices_and_nothing_else() {
    let describe = |schema: &Value| {
        let mut interface = Interface::default();
        describe_policy(schema, &mut interface);
        interface
    };
    let released = json!({"properties": {"mode": {"type": "string", "enum": ["a"]}}});
    let breaks = |today: Value| describe(&today).breaks(&describe(&released));

    let grown = json!({"mode": {"$ref": "#/$defs/Mode"}, "new": {"required": ["inner"]}});
    let definitions = json!({"Mode": {"type": "string", "enum": ["a", "b"]}});
    assert_eq!(breaks(json!({"properties": grown, "$defs": definitions})), [""; 0]);
    assert_eq!(breaks(json!({"properties": {}})), ["policy.mode is gone"]);
    assert_eq!(
        breaks(json!({"properties": {"mode": {"type": "integer", "minimum": 1}}, "required": ["new"]})),
        [
            "policy now demands .new",
            "policy.mode has lost =a",
            "policy.mode has lost string",
            "policy.mode now demands minimum"
        ]
    );
}
