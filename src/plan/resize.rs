//! Gives pods the requests that their lease's record names for their template, without restarting them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    cleanup::existing_pod,
    observed::Observed,
    operation::{Action, Graph},
    pod::Pod,
    record::Spec,
};
use crate::{
    builder::resources::{millicores, quantity},
    capacity::amounts::{Amounts, Resource},
    json::{at, items_at, text_at},
};

/// The requests that can change in a running pod.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Requests {
    /// In millicores.
    pub cpu: i64,
    /// In bytes.
    pub memory: i64,
}

impl Requests {
    pub fn of(amounts: Amounts) -> Self {
        Self { cpu: amounts.get(Resource::Cpu), memory: amounts.get(Resource::Memory) }
    }

    pub fn over(self, amounts: Amounts) -> Amounts {
        amounts.with(Resource::Cpu, self.cpu).with(Resource::Memory, self.memory)
    }

    /// A pod whose requests equal its `limits` is in another QoS class than one whose do not, and no pod can change class.
    pub fn can_become(self, other: Self, limits: Self) -> bool {
        (self == limits) == (other == limits)
    }

    /// The patch for the `resize` subresource.
    pub fn patch(self, container: &str) -> Value {
        let requests =
            json!({"cpu": millicores(self.cpu.unsigned_abs()), "memory": quantity(self.memory.unsigned_abs())});
        json!({"spec": {"containers": [{"name": container, "resources": {"requests": requests}}]}})
    }
}

/// The size of a service's own container.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Size {
    pub asked: Requests,
    pub limits: Requests,
    /// What its node has given it, once it runs.
    pub given: Option<Requests>,
    /// Why its node does not give it what it asks.
    pub obstacle: Option<String>,
}

impl Size {
    pub(super) fn read(pod: &Value, container: Option<&str>) -> Self {
        let own = |list: [&str; 2]| items_at(pod, &list).iter().find(|item| text_at(item, &["name"]) == container);
        let read = |list, field| {
            let amounts = own(list).map(|item| at(item, &["resources", field])).filter(|amounts| !amounts.is_null());
            amounts.map(|amounts| Requests::of(Amounts::read(amounts)))
        };
        let trouble = items_at(pod, &["status", "conditions"])
            .iter()
            .filter(|condition| text_at(condition, &["type"]).is_some_and(|kind| kind.starts_with("PodResize")));
        Self {
            asked: read(["spec", "containers"], "requests").unwrap_or_default(),
            limits: read(["spec", "containers"], "limits").unwrap_or_default(),
            given: read(["status", "containerStatuses"], "requests"),
            obstacle: trouble.filter_map(|condition| text_at(condition, &["message"])).map(Into::into).next(),
        }
    }
}

/// What `pod` should be resized to, if it has not been.
pub(crate) fn due(pod: &Pod, spec: &Spec) -> Option<Requests> {
    let (wanted, size) = (*spec.requests.get(pod.template.as_ref()?)?, &pod.size);
    (pod.is_live() && size.asked != wanted && size.asked.can_become(wanted, size.limits)).then_some(wanted)
}

/// Pods are born with their template's requests, so each replacement is resized too.
pub(super) fn assign(graph: &mut Graph, observed: &Observed, spec: &Spec) {
    for pod in observed.pods.values() {
        if let Some((wanted, container)) = due(pod, spec).zip(pod.service.clone()) {
            graph.add(Action::Resize(existing_pod(pod), container, wanted), &[]);
        }
    }
}
