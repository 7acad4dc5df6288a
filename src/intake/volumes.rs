//! A persistent volume keeps its name, size and class for as long as the lease lasts.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    base::{
        diagnostic::quote,
        json::{at, items_at, text_at},
    },
    builder::{object::Kind, volumes},
    manifest::{Group, service::Service},
    observed::lease::Observed,
    record::status::RevisionState,
    status::summary,
};

/// Size and class, by service and claim name.
type ClaimTerms = BTreeMap<(String, String), [Value; 2]>;

fn read(service: &str, templates: &[Value]) -> ClaimTerms {
    let claim = |template: &Value| {
        let name = text_at(template, &["metadata", "name"]).unwrap_or_default();
        let terms =
            [at(template, &["spec", "resources", "requests", "storage"]), at(template, &["spec", "storageClassName"])];
        ((service.to_owned(), name.to_owned()), terms.map(Value::clone))
    };
    templates.iter().map(claim).collect()
}

fn claims<'a>(services: impl IntoIterator<Item = &'a Service>) -> ClaimTerms {
    services.into_iter().flat_map(|service| read(&service.name, &volumes::claim_templates(service))).collect()
}

/// Why `group` cannot follow what the lease has.
pub(crate) fn violations(observed: &Observed, group: &Group) -> Vec<String> {
    let mut in_use = claims(summary::services(observed).into_iter().map(|(service, _)| service));
    let record = observed.readable_record();
    let fallback = record.into_iter().flat_map(|record| &record.status.fallback);
    in_use.extend(claims(fallback.filter_map(|(name, number)| Some(observed.revision(*number)?.service(name)?.0))));
    // A failed revision's StatefulSet may be on its way out, and is then no reason to keep its volume.
    if record.is_none_or(|record| record.status.state_of(record.spec.revision) != RevisionState::Failed) {
        for (_, live) in observed.of_kind(|kind| kind == Kind::StatefulSet).filter(|(_, live)| !live.deleting) {
            in_use.extend(read(
                live.service.as_deref().unwrap_or_default(),
                items_at(&live.json(), &["spec", "volumeClaimTemplates"]),
            ));
        }
    }
    // A claim outlives the revision that made it.
    let listed = record
        .into_iter()
        .flat_map(|record| &record.spec.revisions)
        .filter_map(|entry| observed.revision(entry.number));
    let mut made = claims(listed.flat_map(|revision| &revision.group().services));
    made.extend(in_use.clone());

    let wanted = claims(&group.services);
    let about = |(service, claim): &(String, String)| {
        let volume = claim.strip_prefix(service).map_or(claim.as_str(), |rest| rest.trim_start_matches('-'));
        format!("service {}: persistent volume {}", quote(service), quote(volume))
    };
    let dropped = in_use.keys().filter(|key| !wanted.contains_key(key));
    let dropped = dropped.map(|key| {
        format!("{} cannot be removed or renamed, as its data would be lost; keep it, or close the lease", about(key))
    });
    let changed = wanted.iter().filter(|(key, terms)| made.get(key).is_some_and(|old| old != *terms));
    dropped
        .chain(
            changed.map(|(key, _)| {
                format!("{} cannot change its size or class; keep them, or start a new lease", about(key))
            }),
        )
        .collect()
}
