//! The pod templates of services that were adopted from the Go provider.

use crate::{
    builder::{imported::Imported, names, object::Kind},
    manifest::{Group, service::Service},
    observed::lease::Observed,
    record::template::{Pin, Rendering, is_foreign, same_shape},
    settings::Settings,
};

/// The template of a service's workload as it is found, or a new one if it has none.
pub(crate) fn pin_of(imported: &Imported, service: &Service, observed: &Observed, settings: &Settings) -> Pin {
    let kind = if service.is_stateful() { Kind::StatefulSet } else { Kind::Deployment };
    let card = imported.cards.get(&service.name).cloned();
    let rendering = Rendering { card, expands_env: true, ..Rendering::default() };
    let fresh = Pin::new(&imported.lease, &imported.group, service, settings, &rendering);
    match observed.objects.get(&(kind, names::workload(service))) {
        Some(workload) => fresh.found(service, &workload.json()),
        None => fresh,
    }
}

/// The template that an adopted service still runs, if `service` makes the same pods. It is for a lease that has lost
/// the revision which held that template.
pub(crate) fn pin_again(observed: &Observed, group: &Group, service: &Service, settings: &Settings) -> Option<Pin> {
    if !observed.is_adopted() || !is_foreign(observed.workload(&service.name)?.template.as_ref()) {
        return None;
    }
    // One that we wrote may be ahead of the workload.
    let (_, manifest) = observed.of_kind(|kind| kind == Kind::Manifest).find(|(_, live)| !live.ours)?;
    let imported = Imported::read(&manifest.json()).ok()?;
    let found = imported.group.services.iter().find(|found| found.name == service.name)?;
    same_shape(&imported.lease, group, found, service).then(|| pin_of(&imported, found, observed, settings))
}
