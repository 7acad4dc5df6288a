//! Gives pods the requests that their lease's record names for their template, without restarting them.

use super::operation::{Action, Graph, existing_pod};
use crate::{
    observed::{lease::Observed, pod::Pod},
    record::{requests::Requests, tenancy::TenancySpec},
};

/// What `pod` should be resized to, if it has not been.
pub(crate) fn due(pod: &Pod, spec: &TenancySpec) -> Option<Requests> {
    let (wanted, size) = (*spec.requests.get(pod.template.as_ref()?)?, &pod.size);
    (pod.is_live() && size.asked != wanted && size.asked.can_become(wanted, size.limits)).then_some(wanted)
}

/// Pods are born with their template's requests, so each replacement is resized too.
pub(crate) fn assign(graph: &mut Graph, observed: &Observed, spec: &TenancySpec) {
    for pod in observed.pods.values() {
        if let Some((wanted, container)) = due(pod, spec).zip(pod.service.clone()) {
            graph.add(Action::Resize(existing_pod(pod), container, wanted), &[]);
        }
    }
}
