//! What a pod takes from its node.

use k8s_openapi::api::core::v1::{PodStatus, ResourceRequirements};
use serde::Deserialize;
use serde_json::Value;

use super::amounts::{Amounts, Resource, ResourceList};
use crate::base::decode;

/// The parts of a `PodSpec` that decide what the pod takes. The rest, such as its env values, can be large.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodSpecResources {
    pub containers: Vec<ContainerResources>,
    init_containers: Vec<ContainerResources>,
    pub node_name: Option<String>,
    overhead: Option<ResourceList>,
    /// The pod-level requests and limits.
    resources: ResourceRequirements,
}

/// The parts of a `Container` that decide what it takes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ContainerResources {
    pub name: String,
    pub resources: ResourceRequirements,
    restart_policy: Option<String>,
}

impl PodSpecResources {
    /// Sums what the containers take, as the scheduler does. Init containers run one by one, each beside the sidecars
    /// before it.
    fn total(
        &self,
        init_containers: &[ContainerResources],
        pod_level: Option<&ResourceList>,
        taken_by: impl Fn(&ContainerResources) -> Amounts,
    ) -> Amounts {
        let mut sidecars = Amounts::default();
        let mut starting = Amounts::default();
        for container in init_containers {
            starting = starting.at_least(sidecars + taken_by(container));
            if container.restart_policy.as_deref() == Some("Always") {
                sidecars += taken_by(container);
            }
        }
        let running = self.containers.iter().map(taken_by).sum::<Amounts>() + sidecars;
        let peak = running.at_least(starting).at_least(Amounts::of(pod_level));
        (peak + Amounts::of(self.overhead.as_ref())).with(Resource::Pods, 1)
    }
}

/// What one pod takes, and from which node.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct PodUsage {
    /// The node that it runs on. `None` until it is scheduled, and after it has ended.
    pub node: Option<String>,
    /// Its requests as the scheduler counts them: during a resize, the larger of the old and the new.
    pub requests: Amounts,
    /// What its tenant has leased. Init containers are the provider's, so their limits do not count.
    pub limits: Amounts,
}

impl PodUsage {
    /// Reads a pod or a pod template.
    pub fn read(pod: &Value) -> Self {
        Self::of(&decode::spec(pod).value, &decode::status(pod).value)
    }

    pub fn of(spec: &PodSpecResources, status: &PodStatus) -> Self {
        let requests = |container: &ContainerResources| counted_requests(container, status);
        let limits = |container: &ContainerResources| Amounts::of(container.resources.limits.as_ref());
        Self {
            node: if has_ended(status) { None } else { spec.node_name.clone() },
            requests: spec.total(&spec.init_containers, spec.resources.requests.as_ref(), requests),
            limits: spec.total(&[], spec.resources.limits.as_ref(), limits),
        }
    }
}

/// Whether a pod has ended for good.
pub(crate) fn has_ended(status: &PodStatus) -> bool {
    matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"))
}

/// The requests that the scheduler counts for a container, which may be in the middle of a resize.
fn counted_requests(container: &ContainerResources, pod: &PodStatus) -> Amounts {
    let asked = Amounts::of(container.resources.requests.as_ref());
    let mut statuses = pod.container_statuses.iter().chain(&pod.init_container_statuses).flatten();
    let Some(status) = statuses.find(|status| status.name == container.name) else { return asked };
    let Some(actual) = &status.resources else { return asked };
    let given = Amounts::of(actual.requests.as_ref()).at_least(Amounts::of(status.allocated_resources.as_ref()));
    if is_resize_infeasible(pod) { given } else { given.at_least(asked) }
}

fn is_resize_infeasible(pod: &PodStatus) -> bool {
    let mut conditions = pod.conditions.iter().flatten();
    conditions
        .any(|condition| condition.type_ == "PodResizePending" && condition.reason.as_deref() == Some("Infeasible"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_odd_field_does_not_hide_what_a_pod_takes() {
        let container = json!({"name": 7, "resources": {"requests": {"cpu": "2", "memory": []}}});
        let pod = json!({"spec": {"nodeName": "a", "containers": [container]}, "status": {"startTime": "soon"}});
        let usage = PodUsage::read(&pod);
        assert_eq!(usage.node.as_deref(), Some("a"));
        assert_eq!(usage.requests.get(Resource::Cpu), 2000);
    }
}
