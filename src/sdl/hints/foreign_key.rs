//! The fixes for the keys that people bring from Docker Compose, Kubernetes and nginx.

use super::written::{ABOUT_GLOBAL, expose_list, mount_path, word};
use crate::base::document::{
    reader::{Field, Fields},
    scalar::yaml_boolean,
};

/// The names that Compose and Kubernetes have for keys that an SDL must have.
pub(super) const NAMES_FOR_PORT: [&str; 2] = ["containerPort", "target"];
pub(super) const NAMES_FOR_COUNT: [&str; 2] = ["replicas", "scale"];
pub(super) const NAMES_FOR_MEMORY: [&str; 2] = ["ram", "mem"];
pub(super) const NAMES_FOR_STORAGE: [&str; 2] = ["disk", "ephemeral-storage"];

/// Says what the SDL has in the place of `field`. The `known` keys of its `mapping` tell where in the file it stands.
pub(super) fn fix(mapping: Fields<'_>, field: Field<'_>, known: &[&str]) -> Option<String> {
    match *known.first()? {
        "version" => at_top_level(field.key).map(Into::into),
        "image" => in_service(field),
        "port" => in_expose(field),
        "cpu" => in_resources(field),
        "name" if matches!(field.key, "persistent" | "class" | "storageClass" | "storageClassName") => {
            Some(volume_attributes(mapping))
        }
        "mount" if matches!(field.key, "mountPath" | "path" | "target") => Some(instead("mount", word(field)?)),
        "profile" if NAMES_FOR_COUNT.contains(&field.key) => Some(instead("count", word(field)?)),
        "buffering_disable" if matches!(field.key, "buffering" | "proxy_buffering") => {
            Some(instead("buffering_disable", !yaml_boolean(field.scalar()?)?))
        }
        "max_body_size" if matches!(field.key, "buffering" | "proxy_buffering") => {
            Some(instead("proxy", format!("{{buffering_disable: {}}}", !yaml_boolean(field.scalar()?)?)))
        }
        _ => None,
    }
}

fn instead(key: &str, value: impl std::fmt::Display) -> String {
    format!("write `{key}: {value}` in its place")
}

/// Says how to write the attributes that stand directly in a `volume`.
fn volume_attributes(volume: Fields<'_>) -> String {
    let class = ["class", "storageClass", "storageClassName"].into_iter().find_map(|key| word(volume.get(key)?));
    let is_persistent = volume.get("persistent").and_then(|field| yaml_boolean(field.scalar()?));
    let attributes = match (class, is_persistent) {
        (Some("ram"), _) => "{persistent: false, class: ram}".into(),
        (_, Some(false)) => return "remove it; a volume with no `attributes` is not persistent".into(),
        (Some(class @ ("beta1" | "beta2" | "default")), _) => format!("{{persistent: true, class: {class}}}"),
        _ => "{persistent: true, class: beta3}".to_owned(),
    };
    format!("write `attributes: {attributes}` once, in the place of the volume's `persistent` and `class`")
}

fn at_top_level(key: &str) -> Option<&'static str> {
    Some(match key {
        "volumes" => "remove it; a volume goes under a compute profile's `storage`",
        "networks" => "remove it; services reach each other by name, on the ports under `expose`",
        "secrets" | "configs" => "remove it; a service takes its settings from `env`",
        _ if key.starts_with("x-") => "remove it, and move any anchor to where its value is first used",
        _ => return None,
    })
}

fn in_service(field: Field<'_>) -> Option<String> {
    let fix = match field.key {
        "ports" | "port" => return Some(format!("{}; {ABOUT_GLOBAL}", instead("expose", expose_list(field)))),
        "volumes" | "volumeMounts" => {
            return Some(format!(
                "write `params: {{storage: {{data: {{mount: {}}}}}}}` in its place, and add \
                 `{{name: data, size: 1Gi, attributes: {{persistent: true, class: beta3}}}}` to a list under the profile's `storage`; \
                 do the same for each other volume",
                mount_path(field)
            ));
        }
        "environment" | "env_file" | "envFrom" => {
            "write `env: [NAME=value]` in its place, with an item for each variable"
        }
        "entrypoint" | "cmd" => {
            "write `command: [PROGRAM, ARGUMENT]` in its place, with an item for each word; Compose's `command` goes under `args`"
        }
        "healthcheck" | "readinessProbe" | "livenessProbe" | "startupProbe" => {
            "remove it; Leasehold takes probes from `env`, as in `- 'LEASEHOLD_POLICY={readiness: {http: /}}'`"
        }
        "depends_on" | "depends-on" => {
            "remove it; neither it nor the SDL's `dependencies` orders the start, so each service must retry"
        }
        "links" | "networks" | "hostname" => {
            "remove it; services reach each other by name, on the ports under `expose`"
        }
        "container_name" | "name" => "remove it; a service's name is its key under `services`",
        "restart" | "restartPolicy" => "remove it; a container that stops is always started again",
        "build" => "remove it; push the image to a registry, and name it under `image`",
        "replicas" | "count" | "scale" | "deploy" => "remove it; the number of replicas is `count` under `deployment`",
        "resources" | "cpus" | "mem_limit" | "gpus" => "remove it; resources go under `profiles.compute`",
        "imagePullSecrets" => "write `credentials: {host: HOST, username: USER, password: PASSWORD}` in its place",
        "user" | "working_dir" | "workingDir" => "remove it, and set it in the image",
        "privileged" | "cap_add" | "securityContext" | "network_mode" => "remove it; no provider allows that",
        _ => return None,
    };
    Some(fix.into())
}

fn in_expose(field: Field<'_>) -> Option<String> {
    Some(match field.key {
        key if NAMES_FOR_PORT.contains(&key) => instead("port", word(field)?),
        "published" | "hostPort" | "nodePort" => instead("as", word(field)?),
        "targetPort" => format!("remove it, and write `port: {}`; the port that others use is `as`", word(field)?),
        "protocol" => instead("proto", if word(field)?.eq_ignore_ascii_case("udp") { "udp" } else { "tcp" }),
        "host" | "hosts" | "domain" => instead("accept", format!("[{}]", word(field)?)),
        "global" => instead("to", format!("[{{global: {}}}]", yaml_boolean(field.scalar()?)?)),
        _ => return None,
    })
}

fn in_resources(field: Field<'_>) -> Option<String> {
    let size = || word(field).or_else(|| word(field.entries().get("size")?));
    Some(match field.key {
        "limits" | "requests" => "remove it; write one amount each for `cpu`, `memory` and `storage`".into(),
        key if NAMES_FOR_MEMORY.contains(&key) => instead("memory", format!("{{size: {}}}", size()?)),
        key if NAMES_FOR_STORAGE.contains(&key) => instead("storage", format!("{{size: {}}}", size()?)),
        _ => return None,
    })
}
