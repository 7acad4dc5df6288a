//! The fixes for a value of the wrong type, such as `cpu: 1` or `- global`. They keep what the tenant has written.

use super::written::{
    ABOUT_GLOBAL, ForeignPort, MAX_REPEATED_ITEMS, expose_item, expose_list, first_name, mount_path, plain, word,
    word_under,
};
use crate::{
    base::{
        document::{
            reader::{Field, Role},
            scalar::whole_number,
        },
        time::parse_duration,
    },
    lease::dns,
    manifest::{decimal, service::HttpOptions},
};

/// Shows how to write `field`, if its place has a form of its own.
pub(super) fn fix(field: Field<'_>) -> Option<String> {
    match (field.role, field.key) {
        (Role::Keyed, "env") => Some("write each variable as `- NAME=value`".into()),
        (Role::Item, "env") => Some(env_item(field).into()),
        (Role::Keyed, "command") if field.scalar().is_some_and(|line| line.starts_with('-')) => Some(
            "write `args: [--option, VALUE]` in its place, with an item for each word; `command` is the program".into(),
        ),
        (Role::Keyed, "expose") if !field.is_mapping() => {
            Some(format!("write `expose: {}`; {ABOUT_GLOBAL}", expose_list(field)))
        }
        (Role::Item, "expose") => Some(format!("write `- {}`; {ABOUT_GLOBAL}", expose_item(field))),
        (Role::Keyed, "command") => Some("write a list of words, such as `command: [sh, -c, \"COMMAND LINE\"]`".into()),
        (Role::Keyed, "args") => Some("write a list of words, such as `args: [--port, \"80\"]`".into()),
        (Role::Keyed, "port") if !field.is_list() => {
            let entries: Vec<String> =
                ForeignPort::read(field)?.entries().iter().map(|entry| format!("`{entry}`")).collect();
            Some(format!("write {}", entries.join(" and ")))
        }
        (Role::Keyed, key) => Some(format!("write `{key}: {}`", value_of_key(field)?)),
        (Role::Item, _) => Some(format!("write `- {}`", item(field)?)),
        (Role::Named { section }, name) => Some(format!("write `{}: {}`", plain(name)?, definition(section, field)?)),
    }
}

fn env_item(field: Field<'_>) -> &'static str {
    // In `- URL=http://a: b`, YAML has taken all before the `: ` for a key.
    if field.entries().iter().any(|entry| entry.key.contains('=')) {
        "put the whole item in single quotes, as its value holds `: `"
    } else if field.entries().get("name").is_some() {
        "write `- NAME=value` in its place, with the name and the value joined in one item"
    } else {
        "write it as `- NAME=value`, with `=` in place of `: `"
    }
}

/// Writes the value of one of the SDL's own keys.
fn value_of_key(field: Field<'_>) -> Option<String> {
    let written = word(field);
    Some(match field.key {
        "to" | "dependencies" | "nvidia" | "amd" => format!("[{{{}}}]", item(field)?),
        "accept" | "next_cases" | "allOf" | "anyOf" | "read" => format!("[{}]", written?),
        "cpu" => format!("{{units: {}}}", written?),
        "memory" => format!("{{size: {}}}", written?),
        "storage" if field.is_list() => mounts(field)?,
        "storage" if field.scalar()?.starts_with('/') => format!("{{VOLUME: {{mount: {}}}}}", written?),
        "storage" => format!("{{size: {}}}", plain(&field.scalar()?.replace(' ', ""))?),
        "gpu" => {
            format!("{{units: {}, attributes: {{vendor: {{nvidia: }}}}}}", whole_number(written?).unwrap_or(1))
        }
        "vendor" => format!("{{{}: }}", if written?.eq_ignore_ascii_case("amd") { "amd" } else { "nvidia" }),
        "interconnect" => "[]".into(),
        "image" => format!("{}:{}", word_under(field, "repository")?, word_under(field, "tag").unwrap_or("latest")),
        "attributes" => format!("{{{}: {}}}", word_under(field, "key")?, word_under(field, "value")?),
        "services" => format!("{{{}: {{image: {}}}}}", word_under(field, "name")?, word_under(field, "image")?),
        "endpoints" => format!("{{{}: {{kind: ip}}}}", written?),
        "permissions" => format!("{{read: [{}]}}", written?),
        "signedBy" => format!("{{anyOf: [{}]}}", written?),
        "reclamation" => format!("{{min_window: {}}}", written?),
        "next_timeout" | "connect_timeout" => milliseconds(written?)?.to_string(),
        "max_body_size" => bytes(written?)?.min(HttpOptions::MAX_BODY_BYTES.into()).to_string(),
        key if key.ends_with("_size") => bytes(written?)?.to_string(),
        "as" | "count" | "next_tries" | "buffers_number" => whole_number(written?)?.to_string(),
        _ => return None,
    })
}

/// Writes an item of one of the SDL's lists, without its dash.
fn item(field: Field<'_>) -> Option<String> {
    let written = word(field);
    Some(match field.key {
        "to" if field.is_mapping() => {
            let entries = ["service", "global", "ip"]
                .into_iter()
                .filter_map(|key| Some(format!("{key}: {}", word_under(field, key)?)));
            entries.reduce(|all, entry| format!("{all}, {entry}"))?
        }
        "to" => match written? {
            "global" | "true" => "global: true".into(),
            "false" => "global: false".into(),
            service => format!("service: {service}"),
        },
        "dependencies" => {
            format!("service: {}", written.or_else(|| word_under(field, "service")).or_else(|| first_name(field))?)
        }
        "nvidia" | "amd" => format!("model: {}", written.or_else(|| word_under(field, "model"))?),
        "storage" => format!("size: {}", written?),
        _ => return None,
    })
}

/// Writes the mapping of `params.storage` for a list of mounts that each have a `name`.
fn mounts(list: Field<'_>) -> Option<String> {
    let entry = |mount| Some(format!("{}: {{mount: {}}}", word_under(mount, "name")?, mount_path(mount)));
    let entries: Option<Vec<String>> = list.items().take(MAX_REPEATED_ITEMS).map(entry).collect();
    Some(format!("{{{}}}", entries?.join(", ")))
}

/// Writes what stands under a name of the tenant's in `section`.
fn definition(section: &str, field: Field<'_>) -> Option<String> {
    let written = word(field)?;
    Some(match section {
        // Any other name is more likely a variable that has lost its `env`, with a secret for its value.
        "services" if dns::is_service_name(field.key) => format!("{{image: {written}}}"),
        "storage" => format!("{{mount: {written}}}"),
        "endpoints" => "{kind: ip}".into(),
        "pricing" => format!("{{denom: uact, amount: {}}}", plain(written.trim_end_matches(char::is_alphabetic))?),
        _ => return None,
    })
}

fn milliseconds(text: &str) -> Option<u128> {
    whole_number(text).map(u128::from).or_else(|| Some(parse_duration(text).ok()?.as_millis()))
}

/// Reads a size as nginx does, whose options these are: `10m`, `10M` and `10MB` are all 10 MiB.
fn bytes(text: &str) -> Option<u128> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let shift = match text.strip_prefix(number)?.chars().next().map(|unit| unit.to_ascii_lowercase()) {
        None => 0,
        Some('k') => 10,
        Some('m') => 20,
        Some('g') => 30,
        Some(_) => return None,
    };
    Some(decimal::scale(number, 1 << shift)?.rounded_up)
}
