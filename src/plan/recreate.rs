//! Replaces all the pods of a StatefulSet together, for a policy with `recreate`.
//!
//! A Deployment has a strategy for that, and a StatefulSet has none. So it gets its new template with no replicas, and
//! gets those back once its last old pod has ended.

use crate::{
    builder::policy,
    manifest::service::Service,
    observed::{lease::Observed, running::Target},
    record::template::PinnedTemplate,
    settings::Settings,
};

/// Whether `service` must have no replicas now, as pods that lack its `pinned` template are still to stop.
pub(super) fn is_stopping(
    service: &Service,
    pinned: &PinnedTemplate,
    observed: &Observed,
    settings: &Settings,
) -> bool {
    service.is_stateful()
        && observed.pods_of(&service.name).any(|pod| !pod.has_ended && pod.template != pinned.id)
        && policy::of(service, settings).recreate
}

/// The services of `target` that [are stopping](is_stopping).
pub(super) fn stopping<'a>(target: &Target<'a>, observed: &Observed, settings: &Settings) -> Vec<&'a Service> {
    let services = target.services.iter().filter(|(service, pinned)| is_stopping(service, pinned, observed, settings));
    services.map(|(service, _)| *service).collect()
}
