//! Gives pods the requests that their lease's record names for their template, without restarting them.

use super::operation::{Action, Existing, Graph};
use crate::{
    observed::{lease::Observed, pod::Pod},
    record::{requests::Requests, tenancy::TenancySpec},
};

/// The requests that `pod` should be resized to, if it has not been and can be.
pub(crate) fn due(pod: &Pod, spec: &TenancySpec) -> Option<Requests> {
    let wanted = *spec.requests.get(pod.template.as_ref()?)?;
    let size = &pod.size;
    let is_due = pod.is_live()
        && !pod.is_confidential
        && size.requested != wanted
        && size.requested.can_become(wanted, size.limits);
    is_due.then_some(wanted)
}

/// Adds each resize that is due. Pods are born with their template's requests, so each replacement is resized too.
pub(super) fn assign(graph: &mut Graph, observed: &Observed, spec: &TenancySpec) {
    for pod in observed.pods.values() {
        if let Some(requests) = due(pod, spec)
            && let Some(service) = &pod.service
        {
            graph.add(Action::Resize { pod: Existing::pod(pod), container: service.to_string(), requests }, &[]);
        }
    }
}
