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
        } else {
            check_unexpanded(&entry.0, part, &defined, notes);
        }
        if has_placeholder(entry.value()) {
            warn_of_placeholder("the value", part, notes);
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
        if expansion == EnvExpansion::Nowhere {
            check_unexpanded(word, part, &defined, notes);
        } else {
            check_expansion(word, part, &defined, notes);
        }
    }
    check_program(service, notes);
    let has_shell = service.command().iter().any(|word| is_shell(word));
    for (index, _) in service.args().iter().enumerate().filter(|(_, word)| !has_shell && has_placeholder(word)) {
        warn_of_placeholder("this argument", ServicePart::Arg(index), notes);
    }
    if service
        .registry_login()
        .is_some_and(|login| has_placeholder(&login.username) || has_placeholder(&login.password))
    {
        warn_of_placeholder("its `credentials`", ServicePart::Name, notes);
    }
}

/// Whether `program` is a shell, which fills in the `${…}` of the script that it is given.
fn is_shell(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program);
    matches!(name, "sh" | "ash" | "bash" | "dash" | "ksh" | "zsh" | "pwsh")
}

/// Warns if the first item of `command` cannot be a program's name.
fn check_program(service: &Service, notes: &mut ServiceNotes<'_>) {
    let Some(program) = service.command().first() else { return };
    let part = ServicePart::Command(0);
    if program.starts_with('-') {
        let message = "the first item of `command` is an option, and is taken as the program's name";
        notes.warn(part, message, "write `args` in the place of `command`, which replaces the image's entrypoint");
    } else if program.trim().contains(char::is_whitespace) {
        let message = "the first item of `command` has a space in it, and all of it is taken as the program's name";
        notes.warn(part, message, "give each word an item, or write `command: [sh, -c, \"COMMAND LINE\"]`");
    }
}

/// Whether `text` is a variable as Docker Compose writes it, such as `${PASSWORD}`, or a URL with one. Any other text
/// with one may be a script or a template, which the container fills in itself.
fn has_placeholder(text: &str) -> bool {
    let inner = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    let is_url = text.contains("://") && !text.contains(char::is_whitespace);
    inner.is_some_and(|inner| !inner.contains(['{', '}'])) || (is_url && text.contains("${"))
}

fn warn_of_placeholder(what: &str, part: ServicePart, notes: &mut ServiceNotes<'_>) {
    let message = format!("there is a `${{…}}` placeholder in {what}, which nothing fills in");
    notes.warn(part, message, "write the value itself, or run the file through `envsubst` first");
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

/// What Kubernetes's expansion would change in a text.
#[derive(Default)]
struct Expansion<'a> {
    has_double_dollar: bool,
    /// The name in the first `$(NAME)` that it would replace.
    first_replaced: Option<&'a str>,
}

impl<'a> Expansion<'a> {
    fn of(text: &str, defined: &HashSet<&'a str>) -> Self {
        let mut found = Self::default();
        let mut rest = text;
        while let Some((_, after_dollar)) = rest.split_once('$') {
            rest = after_dollar;
            if let Some(after_escape) = after_dollar.strip_prefix('$') {
                found.has_double_dollar = true;
                rest = after_escape;
            } else if let Some(reference) = after_dollar.strip_prefix('(') {
                let Some((name, after_reference)) = reference.split_once(')') else {
                    found.has_double_dollar |= reference.contains("$$");
                    break;
                };
                found.first_replaced = found.first_replaced.or(defined.get(name).copied());
                rest = after_reference;
            }
        }
        found
    }

    /// Returns the first reference that it would replace, as a message quotes it.
    fn first_reference(&self) -> Option<String> {
        self.first_replaced.map(|name| quote(&format!("$({name})")))
    }
}

/// Warns if Kubernetes changes `text` when it expands it with the `defined` variables.
fn check_expansion(text: &str, part: ServicePart, defined: &HashSet<&str>, notes: &mut ServiceNotes<'_>) {
    let expansion = Expansion::of(text, defined);
    if expansion.has_double_dollar {
        notes.warn(part, "Kubernetes turns `$$` here into `$`", "if the program must see `$$`, write `$$$$`");
    }
    if let Some(reference) = expansion.first_reference() {
        let message = format!("Kubernetes replaces {reference} here with that variable's value");
        notes.warn(part, message, "if the program must see the text itself, double the `$`");
    }
}

/// Warns if `text`, which reaches the program as it is typed, refers to one of the `defined` variables.
fn check_unexpanded(text: &str, part: ServicePart, defined: &HashSet<&str>, notes: &mut ServiceNotes<'_>) {
    if let Some(reference) = Expansion::of(text, defined).first_reference() {
        let message = format!("{reference} stays as it is typed here, while Go providers fill it in");
        notes.warn(part, message, "write that variable's value in its place");
    }
}
