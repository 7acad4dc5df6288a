//! The JSON that commands print with no daemon, and the sources from which each setting is read.

use serde_json::{Map, Value};

use super::{interface::Interface, program::Program};
use crate::support::yaml;

/// The command that lists the settings. No daemon listens at its socket, so it shows only what it was given.
const SETTINGS: &str = "settings -o json --server unix:no-daemon";

/// Adds the commands' JSON keys and the settings to `interface`.
pub fn describe(program: &Program, interface: &mut Interface) {
    program.give("web.yaml", &yaml(""));
    program.give("warned.yaml", &yaml("    arg: [x]"));
    program.give("refused.yaml", &yaml("    env: 1"));
    let commands = [
        "check -o json web.yaml warned.yaml refused.yaml",
        "manifest web.yaml",
        "manifest web.yaml --hash -o json",
        "manifest web.yaml --group-specs",
        "cert -o json --host example.com --provider akash1xmz9es9ay9ln9x2m3q8dlu0alxf0ltce7ykjfx",
        SETTINGS,
    ];
    for command in commands {
        describe_keys(&format!("output of `{command}` "), &program.json(command), interface);
    }
    // The fields of the objects are Kubernetes's, and may be corrected.
    for command in ["render -o json web.yaml", "crds -o json"] {
        for object in program.json(command)["items"].as_array().unwrap() {
            interface.offer(&format!("output of `{command}` .items[].kind"), object["kind"].as_str().unwrap());
        }
    }
    describe_settings(program, interface);
}

/// Notes the path and the type of `value`, and of everything in it.
fn describe_keys(path: &str, value: &Value, interface: &mut Interface) {
    let item = path.trim_end();
    match value {
        Value::Null => {
            interface.add(item);
        }
        Value::Bool(_) => interface.offer(item, "boolean"),
        Value::Number(_) => interface.offer(item, "number"),
        Value::String(_) => interface.offer(item, "string"),
        Value::Array(elements) => {
            interface.offer(item, "array");
            for element in elements {
                describe_keys(&format!("{path}[]"), element, interface);
            }
        }
        Value::Object(fields) => {
            interface.offer(item, "object");
            for (key, field) in fields {
                describe_keys(&format!("{path}.{key}"), field, interface);
            }
        }
    }
}

/// Gives every setting its own default through a file and through each kind of variable, and notes which were read.
fn describe_settings(program: &Program, interface: &mut Interface) {
    let listed = program.json(SETTINGS);
    let defaults: Vec<(&str, &str)> =
        listed.as_array().unwrap().iter().map(|setting| (text(setting, "name"), text(setting, "value"))).collect();

    let file: Map<String, Value> = defaults.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
    program.give("config", &Value::Object(file).to_string());
    let mut runs = vec![program.json(&format!("{SETTINGS} --config config"))];
    for prefix in ["AKASH", "AP"] {
        let variables: Vec<_> = defaults.iter().map(|(name, value)| (variable(prefix, name), *value)).collect();
        runs.push(program.json_with(SETTINGS, &variables));
    }
    for setting in runs.iter().flat_map(|run| run.as_array().unwrap()) {
        let item = format!("setting {}", text(setting, "name"));
        // An empty variable counts as unset.
        if text(setting, "source") != "default" {
            interface.offer(&item, text(setting, "source"));
        }
    }
    describe_choices(program, &defaults, interface);
}

/// Gives every setting a nonsensical value, since one that has a list of choices names them when it refuses.
fn describe_choices(program: &Program, settings: &[(&str, &str)], interface: &mut Interface) {
    let variables: Vec<_> = settings.iter().map(|(name, _)| (variable("AKASH", name), "?")).collect();
    let errors = String::from_utf8(program.run(SETTINGS, &variables).stderr).unwrap();
    for (cause, choices) in errors.lines().filter_map(|line| line.split_once("write one of ")) {
        let (name, _) = settings.iter().find(|(name, _)| cause.contains(&format!(" {name} "))).unwrap();
        for choice in choices.split(", ") {
            interface.offer(&format!("setting {name}"), format!("={choice}"));
        }
    }
}

fn variable(prefix: &str, setting: &str) -> String {
    format!("{prefix}_{}", setting.to_uppercase().replace('-', "_"))
}

fn text<'a>(setting: &'a Value, key: &str) -> &'a str {
    setting[key].as_str().unwrap()
}
