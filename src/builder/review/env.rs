//! Checks a service's env, command and args: their size, and where Kubernetes's `$(VAR)` and `$$` rules change them.

use std::collections::{HashMap, HashSet};

use crate::{
    base::{
        diagnostic::{ServicePart, quote},
        notes::ServiceNotes,
    },
    builder::{
        context::Builder,
        pod::env::{chooses_devices, provided},
    },
    manifest::service::Service,
    settings::value::EnvExpansion,
};

/// The size from which Linux refuses to pass one string to a process.
const MAX_STRING_BYTES: usize = 128 << 10;

/// Notes each string that is too large, names that are repeated or left out, and each place where Kubernetes will change the text.
pub(super) fn check(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    let expansion = builder.settings.pods.env_expansion;
    let last_index: HashMap<&str, usize> =
        service.env().iter().enumerate().map(|(index, entry)| (entry.name(), index)).collect();
    // An env value can refer only to the variables before it; the command and args can refer to all.
    let mut defined = HashSet::new();
    for (index, entry) in service.env().iter().enumerate() {
        let part = ServicePart::Env(index);
        if chooses_devices(entry.name()) {
            let message =
                format!("{} is left out, as the provider chooses a pod's GPUs and devices", quote(entry.name()));
            notes.warn(part, message, "remove it; the pod sees all the GPUs that it has leased");
            continue;
        }
        if last_index.get(entry.name()) != Some(&index) {
            // An entry with no value may be a bare secret, with base64's padding or without.
            let has_value = entry.value().contains(|character| character != '=');
            let name = if has_value { quote(entry.name()) } else { format!("env entry {}", index + 1) };
            notes.warn(part, format!("{name} is set again later, and the last value wins"), "remove one");
            continue;
        }
        check_string(&entry.0, part, notes);
        if expansion == EnvExpansion::All {
            check_expansion(&entry.0, part, &defined, notes);
        }
        defined.insert(entry.name());
    }
    for (name, _) in provided(builder, service) {
        defined.insert(name);
    }

    let command = service.command().iter().enumerate().map(|(index, word)| (ServicePart::Command(index), word));
    let args = service.args().iter().enumerate().map(|(index, word)| (ServicePart::Arg(index), word));
    for (part, word) in command.chain(args) {
        check_string(word, part, notes);
        if expansion != EnvExpansion::Nowhere {
            check_expansion(word, part, &defined, notes);
        }
    }
}

/// Notes an error if `text` cannot be passed to a process.
fn check_string(text: &str, part: ServicePart, notes: &mut ServiceNotes<'_>) {
    if text.contains('\0') {
        notes.error(part, "a NUL character cannot be passed to a process", "remove it, or encode the value in base64");
    }
    if text.len() >= MAX_STRING_BYTES {
        notes.error(
            part,
            "Linux cannot pass 128 KiB or more to a process as one string",
            "split it, or put it in the image",
        );
    }
}

/// Warns if Kubernetes changes `text` when it expands it with the `defined` variables.
fn check_expansion(text: &str, part: ServicePart, defined: &HashSet<&str>, notes: &mut ServiceNotes<'_>) {
    let mut has_double_dollar = false;
    let mut first_replaced = None;
    let mut rest = text;
    while let Some((_, after_dollar)) = rest.split_once('$') {
        rest = after_dollar;
        if let Some(after_escape) = after_dollar.strip_prefix('$') {
            has_double_dollar = true;
            rest = after_escape;
        } else if let Some(reference) = after_dollar.strip_prefix('(') {
            let Some((name, after_reference)) = reference.split_once(')') else {
                has_double_dollar |= reference.contains("$$");
                break;
            };
            first_replaced = first_replaced.or(defined.get(name));
            rest = after_reference;
        }
    }
    if has_double_dollar {
        notes.warn(part, "Kubernetes turns `$$` here into `$`", "if the program must see `$$`, write `$$$$`");
    }
    if let Some(name) = first_replaced {
        let message = format!("Kubernetes replaces {} here with that variable's value", quote(&format!("$({name})")));
        notes.warn(part, message, "if the program must see the text itself, double the `$`");
    }
}
