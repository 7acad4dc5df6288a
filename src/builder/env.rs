//! A container's env, command and args, and Kubernetes's `$(VAR)` and `$$` rules for them.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::Builder;
use crate::{
    base::{
        diagnostic::{Part, ServiceNotes, quote},
        json::non_empty,
    },
    manifest::{
        policy,
        service::{EnvEntry, Service},
    },
    settings::value::EnvExpansion,
};

const MAX_STRING: usize = 128 << 10;
/// Escaping can double this, and the workload must still fit in etcd.
const MAX_TOTAL_BYTES: usize = 512 << 10;

/// Text that Kubernetes's expansion turns back into `text`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// The variables that a pod gets unless its tenant sets them.
fn provided(builder: &Builder<'_>) -> Vec<(&'static str, String)> {
    let (id, pods) = (builder.id, &builder.settings.pods);
    let mut variables = vec![
        ("AKASH_GROUP_SEQUENCE", id.gseq().to_string()),
        ("AKASH_DEPLOYMENT_SEQUENCE", id.dseq().to_string()),
        ("AKASH_ORDER_SEQUENCE", id.oseq().to_string()),
        ("AKASH_OWNER", id.owner().to_string()),
        ("AKASH_PROVIDER", id.provider().to_string()),
        ("AKASH_CLUSTER_PUBLIC_HOSTNAME", pods.public_hostname.clone()),
    ];
    variables.extend(crate::builder::metadata::variables(builder.settings));
    variables
}

pub(super) fn variables(builder: &Builder<'_>, service: &Service) -> Vec<Value> {
    let expands = builder.settings.pods.env_expansion == EnvExpansion::All;
    let mut seen = HashSet::from([policy::VARIABLE]);
    let last_of_each: Vec<&EnvEntry> = service.env().iter().rev().filter(|entry| seen.insert(entry.name())).collect();
    let own =
        last_of_each.into_iter().rev().map(|e| (e.name(), if expands { e.value().into() } else { literal(e.value()) }));
    let added = provided(builder)
        .into_iter()
        .filter(|(name, _)| !seen.contains(name))
        .map(|(name, value)| (name, literal(&value)));
    own.chain(added).map(|(name, value)| json!({"name": name, "value": non_empty(&value)})).collect()
}

/// A `command` or an `args`.
pub(super) fn words(builder: &Builder<'_>, words: &[String]) -> Vec<String> {
    let expands = builder.settings.pods.env_expansion != EnvExpansion::Nowhere;
    words.iter().map(|word| if expands { word.clone() } else { literal(word) }).collect()
}

/// Notes repeated names, and each place where Kubernetes will change the text.
pub(super) fn review(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    let expansion = builder.settings.pods.env_expansion;
    let last: HashMap<&str, usize> =
        service.env().iter().enumerate().map(|(index, entry)| (entry.name(), index)).collect();
    let texts = service.env().iter().map(|entry| &entry.0).chain(service.command()).chain(service.args());
    if texts.map(|text| text.len() + 32).sum::<usize>() > MAX_TOTAL_BYTES {
        notes.error(
            Part::Name,
            "its env, command and args are larger than the limit of 512 KiB",
            "move content into the image",
        );
    }
    let mut defined = HashSet::new();
    for (index, entry) in service.env().iter().enumerate() {
        if last.get(entry.name()) != Some(&index) {
            // An entry with no value may be a bare secret, with base64's padding or without.
            let name = if entry.value().contains(|c| c != '=') {
                quote(entry.name())
            } else {
                format!("env entry {}", index + 1)
            };
            notes.warn(Part::Env(index), format!("{name} is set again later, and the last value wins"), "remove one");
            continue;
        }
        review_text(&entry.0, Part::Env(index), (expansion == EnvExpansion::All).then_some(&defined), notes);
        defined.insert(entry.name());
    }
    for (name, _) in provided(builder) {
        defined.insert(name);
    }
    let defined = (expansion != EnvExpansion::Nowhere).then_some(&defined);
    for (words, part) in [(service.command(), Part::Command as fn(usize) -> Part), (service.args(), Part::Arg)] {
        for (index, word) in words.iter().enumerate() {
            review_text(word, part(index), defined, notes);
        }
    }
}

/// `defined` is `None` where nothing is expanded.
fn review_text(text: &str, part: Part, defined: Option<&HashSet<&str>>, notes: &mut ServiceNotes<'_>) {
    if text.contains('\0') {
        notes.error(part, "a NUL character cannot be passed to a process", "remove it, or encode the value in base64");
    }
    if text.len() >= MAX_STRING {
        notes.error(
            part,
            "Linux cannot pass 128 KiB or more to a process as one string",
            "split it, or put it in the image",
        );
    }
    let Some(defined) = defined else { return };
    let (mut halves, mut replaced) = (false, None);
    let mut rest = text;
    while let Some((_, after)) = rest.split_once('$') {
        rest = after;
        if let Some(after) = after.strip_prefix('$') {
            (halves, rest) = (true, after);
        } else if let Some(inside) = after.strip_prefix('(') {
            let Some((name, after)) = inside.split_once(')') else {
                halves |= inside.contains("$$");
                break;
            };
            (replaced, rest) = (replaced.or(defined.get(name)), after);
        }
    }
    if halves {
        notes.warn(part, "Kubernetes turns `$$` here into `$`", "if the program must see `$$`, write `$$$$`");
    }
    if let Some(name) = replaced {
        let message = format!("Kubernetes replaces {} here with that variable's value", quote(&format!("$({name})")));
        notes.warn(part, message, "if the program must see the text itself, double the `$`");
    }
}
