//! An SDL's top level.

use std::collections::{BTreeMap, HashSet};

use super::{
    compute::{self, Profile},
    placement::{self, Placement},
    service::{self, Declared},
};
use crate::{
    base::{
        diagnostic::{Span, quote, suggest},
        document::reader::{Field, Reader},
    },
    manifest::MAX_REPLICAS,
};

#[derive(Default)]
pub(super) struct Sections<'n> {
    /// Version 2.0, and not 2.1 or later.
    pub is_first_version: bool,
    pub services: BTreeMap<&'n str, Declared<'n>>,
    pub profiles: BTreeMap<&'n str, Profile>,
    pub placements: BTreeMap<&'n str, Placement<'n>>,
    pub deployments: Vec<Deployment<'n>>,
    pub deployment_span: Span,
    /// Every section is there, so a name that is not found really is undefined.
    pub complete: bool,
}

/// One service in one placement.
pub(super) struct Deployment<'n> {
    pub service: (&'n str, Span),
    pub placement: (&'n str, Span),
    pub profile: (&'n str, Span),
    pub count: (u32, Span),
}

pub(super) fn read<'n>(reader: &mut Reader, root: Field<'n>) -> Sections<'n> {
    const KEYS: [&str; 7] = ["version", "services", "profiles", "deployment", "endpoints", "reclamation", "include"];
    if root.is_null() {
        reader.error(root.span(), "the file is empty", "give an SDL or a manifest");
        return Sections::default();
    }
    let top = reader.strict_fields(root, &KEYS);
    let [version, services, profiles, deployment] =
        ["version", "services", "profiles", "deployment"].map(|key| reader.require(top, key));
    let profiles = reader.fields(profiles, &["compute", "placement"]);
    let [compute, placements] = ["compute", "placement"].map(|key| reader.require(profiles, key));
    let deployments: Vec<_> = reader.map(deployment).iter().flat_map(|field| deployments(reader, field)).collect();
    let used: HashSet<&str> = deployments.iter().map(|entry| entry.profile.0).collect();
    let is_unused = |profile: &str| !used.is_empty() && !used.contains(profile);
    let sections = Sections {
        is_first_version: version.is_some_and(|field| is_first_version(reader, field)),
        services: reader.map(services).iter().map(|field| (field.key, service::read(reader, field))).collect(),
        profiles: reader
            .map(compute)
            .iter()
            .map(|field| (field.key, reader.lenient_if(is_unused(field.key), |r| compute::read(r, field))))
            .collect(),
        placements: reader
            .map(placements)
            .iter()
            .map(|field| (field.key, placement::read(reader, field, is_unused)))
            .collect(),
        deployments,
        deployment_span: deployment.unwrap_or(root).span(),
        complete: [services, compute, placements, deployment].iter().all(|field| field.is_some_and(|f| !f.is_list())),
    };
    check_endpoints(reader, top.get("endpoints"), &sections);
    check_reclamation(reader, top.get("reclamation"));
    if let Some((_, span)) = reader.texts(top.get("include")).first() {
        reader.warn(*span, "`include` has no effect", "copy the content into this file");
    }
    sections
}

fn is_first_version(reader: &mut Reader, field: Field<'_>) -> bool {
    let Some(text) = reader.text(field) else { return false };
    let numbers: Result<Vec<u32>, _> = text.trim().trim_start_matches('v').split('.').map(str::parse).collect();
    match numbers.as_deref() {
        Ok([2] | [2, 0] | [2, 0, 0]) => return true,
        Ok([2, 1] | [2, 1, 0]) => {}
        Ok(later @ ([_] | [_, _] | [_, _, _])) if later > [2, 1].as_slice() => {
            reader.warn(field.span(), format!("version {} is read as 2.1", quote(text)), "write `version: \"2.1\"`");
        }
        _ => reader.error(field.span(), format!("unsupported version {}", quote(text)), "write \"2.0\" or \"2.1\""),
    }
    false
}

fn deployments<'n>(reader: &mut Reader, service: Field<'n>) -> Vec<Deployment<'n>> {
    let each = reader.map(service).iter().filter_map(|placement| {
        let fields = reader.fields(placement, &["profile", "count"]);
        let [profile, count] = ["profile", "count"].map(|key| reader.require(fields, key));
        let replicas = reader.number(count, 1..=MAX_REPLICAS).unwrap_or(1);
        Some(Deployment {
            service: (service.key, service.key_span()),
            placement: (placement.key, placement.key_span()),
            profile: (reader.text(profile)?, profile?.span()),
            count: (replicas, count.unwrap_or(placement).span()),
        })
    });
    each.collect()
}

fn check_endpoints(reader: &mut Reader, field: Option<Field<'_>>, sections: &Sections<'_>) {
    let mut declared = BTreeMap::new();
    for endpoint in reader.map(field).iter() {
        declared.insert(endpoint.key, (endpoint.key_span(), false));
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
        let name = endpoint.key;
        if name.len() < 2 || !name.starts_with(|c: char| c.is_ascii_lowercase()) || !name.chars().all(allowed) {
            let fix = "use two or more of a-z, 0-9, `-` and `_`, starting with a letter";
            reader.error(endpoint.key_span(), format!("{} is not a valid endpoint name", quote(name)), fix);
        }
        let fields = reader.fields(endpoint, &["kind"]);
        if let Some(kind) = reader.require(fields, "kind")
            && reader.text(kind).is_some_and(|kind| kind != "ip")
        {
            reader.error(kind.span(), "unknown endpoint kind", "write `kind: ip`");
        }
    }
    for target in sections.services.values().flat_map(|service| &service.targets).filter(|t| !t.expose.ip.is_empty()) {
        let name = target.expose.ip.as_str();
        if let Some((_, used)) = declared.get_mut(name) {
            *used = true;
        } else {
            let fix = suggest(name, declared.keys().copied(), "declare it under `endpoints`, with `kind: ip`");
            reader.error(target.ip_span, format!("unknown endpoint {}", quote(name)), fix);
        }
    }
    for (name, (span, _)) in declared.into_iter().filter(|(_, (_, used))| !used) {
        let fix = "name it as the `ip` of an expose's `to` item, or remove it";
        reader.error(span, format!("endpoint {} is declared but never used", quote(name)), fix);
    }
}

fn check_reclamation(reader: &mut Reader, field: Option<Field<'_>>) {
    let fields = reader.fields(field, &["min_window"]);
    let Some(window) = reader.require(fields, "min_window") else { return };
    let Some(text) = reader.text(window) else { return };
    let go_units = text.chars().all(|c| c.is_ascii_digit() || ".hmsunµ".contains(c));
    if !go_units || !humantime::parse_duration(text).is_ok_and(|duration| !duration.is_zero()) {
        reader.error(window.span(), "`min_window` must be a duration above 0", "write one such as `24h` or `1h30m`");
    }
}
