//! The pod templates of services that were adopted from the Go provider.

use crate::{
    builder::{akash, imported::Imported, names, object::Kind},
    manifest::service::Service,
    observed::lease::Observed,
    record::{
        fingerprint,
        template::{PinnedTemplate, Rendering},
    },
    settings::Settings,
};

/// The template of a service's workload as it is found, or a new one if it has none.
pub(crate) fn template_as_found(
    imported: &Imported,
    service: &Service,
    observed: &Observed,
    settings: &Settings,
) -> PinnedTemplate {
    let kind = if service.is_stateful() { Kind::StatefulSet } else { Kind::Deployment };
    let gpu = imported.gpus.get(&service.name).cloned();
    let rendering = Rendering { gpu, hardware: imported.hardware.clone(), expands_env: true, ..Rendering::default() };
    let fresh = PinnedTemplate::new(&imported.lease, &imported.group, service, settings, &rendering);
    match observed.objects.get(&(kind, names::workload(service))) {
        Some(workload) => fresh.adopted_from(service, &workload.json()),
        None => fresh,
    }
}

/// The template that an adopted service still runs, if `service` makes the same pods. It is for a lease that has lost
/// the revision which held that template.
pub(crate) fn recover(observed: &Observed, service: &Service, settings: &Settings) -> Option<PinnedTemplate> {
    let record = observed.readable_record()?;
    let adopted = record.spec.adopted.as_ref()?;
    if !observed.workload(&service.name)?.template.as_ref()?.is_from_go_provider() {
        return None;
    }
    let (_, manifest) = observed.of_kind(|kind| kind == Kind::Manifest).next()?;
    let imported = Imported::read(&manifest.json()).ok()?;
    let found = imported.group.services.iter().find(|found| found.name == service.name)?;
    // A Manifest that we wrote may be ahead of the workload, until its revision is deployed.
    let describes_workload = !manifest.is_ours
        || record.status.deployed == Some(record.spec.revision)
        || adopted.services.get(&service.name) == Some(&akash::digest(found));
    (describes_workload && fingerprint::has_same_pods(found, service))
        .then(|| template_as_found(&imported, found, observed, settings))
}
