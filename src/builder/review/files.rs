//! Checks a policy's `files`. A fault that got through would leave a pod waiting for good, with nothing in its log.

use std::path::{Component, Path};

use crate::{
    base::diagnostic::{quote, suggest},
    builder::{context::Builder, metadata::TOKEN_DIRECTORY, pod::files},
    lease::dns,
    manifest::{
        metadata_files::{
            FORWARDED_PORT_PREFIX, MAX_AUDIENCE_BYTES, MetadataFiles, Piece, Until, VARIABLES, is_audience, pieces,
        },
        policy::Policy,
        service::Service,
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
    faults.extend(peers_fault(builder, service, policy, wanted));
    if wanted.audience.as_deref().is_some_and(|audience| !is_audience(audience)) {
        let fix = format!("write up to {MAX_AUDIENCE_BYTES} ASCII characters, with no space");
        faults.push(("`files.audience` is no audience".into(), fix));
    } else if wanted.audience.is_some() && builder.settings.identity_issuer().is_none() {
        faults.push(("this provider issues no identity tokens".into(), "remove `files.audience`".into()));
    }
    if wanted.templates.len() > MAX_TEMPLATES {
        faults.push(("`files` has too many templates".into(), format!("use up to {MAX_TEMPLATES}")));
    }
    for (name, template) in wanted.templates.iter().take(MAX_TEMPLATES) {
        faults.extend(template_fault(name, template));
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

/// A wait that names no service of the group, or that could never end.
fn peers_fault(builder: &Builder<'_>, service: &Service, policy: &Policy, wanted: &MetadataFiles) -> Option<Fault> {
    let known = || builder.group.services.iter().map(|service| service.name.as_str());
    if let Some(unknown) = wanted.services().find(|name| !known().any(|known| known == *name)) {
        let fix = suggest(unknown, known(), "name services of this group, with commas between them");
        return Some((format!("`files.service` names {}, which is no service here", quote(unknown)), fix));
    }
    let has_itself = wanted.service.is_none() || wanted.services().any(|name| name == service.name.as_str());
    if has_itself && wanted.until == Some(Until::Ready) {
        let fix = "write `until: all`, or name another `service`".into();
        return Some(("with `until: ready` its pods would wait for themselves".into(), fix));
    }
    // An extra pod gets a rank only when an old one stops, which waits for the extra one to be ready.
    let needs_rank = wanted.templates.values().any(|text| pieces(text).contains(&Piece::Variable("AKASH_RANK")));
    (needs_rank && policy.surge > 0)
        .then(|| ("the extra pods of `surge` have no AKASH_RANK for a template".into(), "remove `surge`".into()))
}

fn template_fault(name: &str, template: &str) -> Option<Fault> {
    if !dns::is_label_key_name(name) || MetadataFiles::is_taken(name) {
        let fix = "use letters, digits, `-`, `_` and `.`, and not the name of a document".into();
        return Some((format!("a template cannot be called {}", quote(name)), fix));
    }
    let unknown = pieces(template).into_iter().find_map(|piece| match piece {
        Piece::Variable(name) if !VARIABLES.contains(&name) && !name.starts_with(FORWARDED_PORT_PREFIX) => Some(name),
        _ => None,
    })?;
    let fix = suggest(unknown, VARIABLES, "use a variable of /v1/env");
    Some((format!("template {} has the unknown variable {}", quote(name), quote(unknown)), fix))
}
