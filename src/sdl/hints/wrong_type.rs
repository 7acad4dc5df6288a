//! The fixes for a value of the wrong type, such as `cpu: 1` or `- global`. They keep what the tenant has written.

use super::written::{ForeignPort, expose_item, first_name, plain, word, word_under};
use crate::{
    base::{
        document::{
            reader::{Field, Role},
            scalar::whole_number,
        },
        time::parse_duration,
    },
    manifest::decimal,
};

/// Shows how to write `field`, if its place has a form of its own.
pub(super) fn fix(field: Field<'_>) -> Option<String> {
    match (field.role, field.key) {
        (Role::Keyed, "env") => Some("write each variable as `- NAME=value`".into()),
        (Role::Item, "env") => Some(env_item(field).into()),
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
    } else {
        "write it as `- NAME=value`, with `=` in place of `: `"
    }
}

/// Writes the value of one of the SDL's own keys.
fn value_of_key(field: Field<'_>) -> Option<String> {
    let written = word(field);
    let is_size = written.is_some_and(|text| text.starts_with(|first: char| first.is_ascii_digit()));
    Some(match field.key {
        "to" | "dependencies" | "nvidia" | "amd" => format!("[{{{}}}]", item(field)?),
        "expose" if !field.is_mapping() => format!("[{}]", expose_item(field)),
        "accept" | "next_cases" | "allOf" | "anyOf" | "read" => format!("[{}]", written?),
        "cpu" => format!("{{units: {}}}", written?),
        "memory" => format!("{{size: {}}}", written?),
        "storage" if is_size => format!("{{size: {}}}", written?),
        "storage" => format!("{{{}: {{mount: /data}}}}", word_under(field, "name").unwrap_or("data")),
        "gpu" => {
            format!("{{units: {}, attributes: {{vendor: {{nvidia: }}}}}}", written.and_then(whole_number).unwrap_or(1))
        }
        "vendor" => format!("{{{}: }}", written.filter(|vendor| *vendor == "amd").unwrap_or("nvidia")),
        "interconnect" => "[]".into(),
        "image" => format!("{}:{}", word_under(field, "repository")?, word_under(field, "tag").unwrap_or("latest")),
        "attributes" => format!("{{{}: {}}}", word_under(field, "key")?, word_under(field, "value")?),
        "services" => format!("{{{}: {{image: {}}}}}", word_under(field, "name")?, word_under(field, "image")?),
        "endpoints" => format!("{{{}: {{kind: ip}}}}", written?),
        "permissions" => format!("{{read: [{}]}}", written?),
        "signedBy" => format!("{{anyOf: [{}]}}", written?),
        "reclamation" => format!("{{min_window: {}}}", written?),
        "next_timeout" | "connect_timeout" => milliseconds(written?)?.to_string(),
        key if key.ends_with("_size") => bytes(written?)?.to_string(),
        "as" | "count" | "next_tries" | "buffers_number" => whole_number(written?)?.to_string(),
        _ => return None,
    })
}

/// Writes an item of one of the SDL's lists, without its dash.
fn item(field: Field<'_>) -> Option<String> {
    let written = word(field);
    Some(match field.key {
        "to" => match written.or_else(|| word_under(field, "service")) {
            None | Some("global" | "true") => "global: true".into(),
            Some(service) => format!("service: {service}"),
        },
        "dependencies" => {
            format!("service: {}", written.or_else(|| word_under(field, "service")).or_else(|| first_name(field))?)
        }
        "nvidia" | "amd" => format!("model: {}", written.or_else(|| word_under(field, "model"))?),
        "expose" => expose_item(field),
        "storage" => format!("size: {}", written?),
        _ => return None,
    })
}

/// Writes what stands under a name of the tenant's in `section`.
fn definition(section: &str, field: Field<'_>) -> Option<String> {
    let written = word(field)?;
    Some(match section {
        "services" => format!("{{image: {written}}}"),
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
        Some(_) => return None,
    };
    Some(decimal::scale(number, 1 << shift)?.rounded_up)
}
