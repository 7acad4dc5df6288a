//! Checks a policy's `files`. A fault that got through would leave a pod waiting for good, with nothing in its log.

use std::{
    collections::BTreeMap,
    path::{Component, Path},
};

use crate::{
    base::{
        diagnostic::{ServicePart, quote, suggest},
        notes::{Notes, ServiceNotes},
    },
    builder::{context::Builder, kinds::service::has_headless, metadata::TOKEN_DIRECTORY, pod::files, ports},
    lease::dns,
    manifest::{
        metadata_files::{
            MAX_AUDIENCE_BYTES, MetadataFiles, Piece, Until, VARIABLES, forwarded_port_variable, is_audience, pieces,
        },
        policy::{POLICY_VARIABLE, Policy},
        service::{Expose, Service},
    },
};

const MAX_TEMPLATES: usize = 16;

/// What is wrong, and how to mend it.
type Fault = (String, String);

/// The faults of the `files` in the `policy` of `service`.
pub(super) fn faults(builder: &Builder<'_>, service: &Service, policy: &Policy, wanted: &MetadataFiles) -> Vec<Fault> {
    if !files::are_offered(builder.settings) {
        return vec![("this provider mounts no `files`".into(), "remove them, and ask the metadata service".into())];
    }
    let mut faults = Vec::new();
    faults.extend(path_fault(service, wanted.path()));
    faults.extend(peers_fault(builder, policy, wanted));
    if wanted.audience.as_deref().is_some_and(|audience| !is_audience(audience)) {
        let fix = format!("write up to {MAX_AUDIENCE_BYTES} ASCII characters, with no space");
        faults.push(("`files.audience` is no audience".into(), fix));
    } else if wanted.audience.is_some() && builder.settings.identity_issuer().is_none() {
        faults.push(("this provider issues no identity tokens".into(), "remove `files.audience`".into()));
    }
    if wanted.templates.len() > MAX_TEMPLATES {
        faults.push(("`files` has too many templates".into(), format!("use up to {MAX_TEMPLATES}")));
    }
    let variables = variables_of(builder, service, wanted);
    for (name, template) in wanted.templates.iter().take(MAX_TEMPLATES) {
        faults.extend(template_fault(name, template, &variables));
    }
    faults
}

fn path_fault(service: &Service, path: &str) -> Option<Fault> {
    let directory = Path::new(path);
    let is_plain = directory.is_absolute()
        && directory.parent().is_some()
        && !directory.components().any(|part| part == Component::ParentDir)
        && !path.contains(|character: char| character == ':' || character.is_control());
    if !is_plain {
        return Some(("`files.path` is no directory to mount at".into(), "write one such as /akash".into()));
    }
    // The volume is read-only, so nothing can be mounted inside it.
    let others = service.mounts().iter().map(|mount| mount.path.as_str());
    let mut others = others.chain([TOKEN_DIRECTORY, "/proc", "/sys", "/dev", "/etc/hosts"]);
    let hidden = others.find(|other| Path::new(other).starts_with(directory))?;
    Some((format!("`files.path` would hide {}", quote(hidden)), "choose another".into()))
}

/// A wait that names no service of the group, or for a rank that could never come.
fn peers_fault(builder: &Builder<'_>, policy: &Policy, wanted: &MetadataFiles) -> Option<Fault> {
    let known = || builder.group.services.iter().map(|service| service.name.as_str());
    if let Some(unknown) = wanted.services().find(|name| !known().any(|known| known == *name)) {
        let fix = suggest(unknown, known(), "name services of this group, with commas between them");
        return Some((format!("`files.service` names {}, which is no service here", quote(unknown)), fix));
    }
    // An extra pod gets a rank only when an old one stops, which waits for the extra one to be ready.
    let needs_rank = wanted.templates.values().any(|text| pieces(text).contains(&Piece::Variable("AKASH_RANK")));
    (needs_rank && policy.surge > 0)
        .then(|| ("the extra pods of `surge` have no AKASH_RANK for a template".into(), "remove `surge`".into()))
}

/// The variables of `/v1/env` that the pods of `service` will have.
fn variables_of(builder: &Builder<'_>, service: &Service, wanted: &MetadataFiles) -> Vec<String> {
    let settings = builder.settings;
    let has_host =
        |expose: &Expose| expose.is_ingress() && (settings.routing.static_hosts || !expose.hosts().is_empty());
    let has_dns_name = |service: &Service| !service.exposes().is_empty() || has_headless(builder, service);
    let first = wanted.services().next().unwrap_or(&service.name);
    let forwarded = ports::forwarded(service);
    let has = |variable: &&str| match *variable {
        "AKASH_PUBLIC_HOST" | "AKASH_PUBLIC_URL" => service.exposes().iter().any(has_host),
        "AKASH_FORWARDED_HOST" => !forwarded.is_empty() && !settings.pods.public_hostname.is_empty(),
        "AKASH_LEASED_IP" => service.exposes().iter().any(Expose::has_leased_ip),
        "AKASH_POD_DNS" => has_dns_name(service),
        "AKASH_FIRST_PEER" => {
            builder.group.services.iter().any(|peer| peer.name.as_str() == first && has_dns_name(peer))
        }
        _ => true,
    };
    let ports = forwarded.iter().map(|port| forwarded_port_variable(port.target, port.protocol.as_str()));
    VARIABLES.into_iter().filter(has).map(String::from).chain(ports).collect()
}

fn template_fault(name: &str, template: &str, variables: &[String]) -> Option<Fault> {
    if !dns::is_label_key_name(name) || MetadataFiles::is_taken(name) {
        let fix = "use letters, digits, `-`, `_` and `.`, and not the name of a document".into();
        return Some((format!("a template cannot be called {}", quote(name)), fix));
    }
    let missing = pieces(template).into_iter().find_map(|piece| match piece {
        Piece::Variable(name) if !variables.iter().any(|known| known == name) => Some(name),
        _ => None,
    })?;
    let fix = if VARIABLES.contains(&missing) {
        "expose a port that gives it a value, or remove it".into()
    } else {
        suggest(missing, variables.iter().map(String::as_str), "use a variable of /v1/env")
    };
    Some((format!("template {} has {}, which its pods will not have", quote(name), quote(missing)), fix))
}

/// Notes an error for each service whose `until: ready` waits, at once or through others, for one that waits for itself.
pub(in crate::builder) fn check_waits(builder: &Builder<'_>, diagnostics: &mut Notes) {
    let mut waiting = BTreeMap::new();
    for (index, service) in builder.group.services.iter().enumerate() {
        if let Some((entry, Ok(Policy { files: Some(files), .. }))) = Policy::of(service)
            && files.until == Some(Until::Ready)
        {
            waiting.insert(service.name.as_str(), (index, entry, files.service.unwrap_or(service.name.to_string())));
        }
    }
    // A service gets ready once all that it waits for have. Those that are left never do.
    while let Some((&name, _)) =
        waiting.iter().find(|(_, (.., list))| !list.split(',').any(|name| waiting.contains_key(name)))
    {
        waiting.remove(name);
    }
    for (name, (index, entry, _)) in waiting {
        ServiceNotes { index, name, diagnostics }.error(
            ServicePart::Env(entry),
            format!("{POLICY_VARIABLE}: `until: ready` would never end, as the pods wait for themselves or each other"),
            "write `until: all`, or name another `service`",
        );
    }
}
