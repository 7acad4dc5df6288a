//! What a pod takes from its node.

use serde_json::Value;

use super::amounts::{Amounts, Resource};
use crate::base::json::{at, items_at, text_at};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct PodUsage {
    /// `None` until it is scheduled, and after it has ended.
    pub node: Option<String>,
    /// As the scheduler counts them: during a resize, the larger of the old and the new.
    pub requests: Amounts,
    pub limits: Amounts,
}

impl PodUsage {
    pub fn read(pod: &Value) -> Self {
        let is_infeasible = items_at(pod, &["status", "conditions"]).iter().any(|condition| {
            text_at(condition, &["type"]) == Some("PodResizePending")
                && text_at(condition, &["reason"]) == Some("Infeasible")
        });
        let statuses = || {
            ["containerStatuses", "initContainerStatuses"].into_iter().flat_map(|list| items_at(pod, &["status", list]))
        };
        let requests = |container: &Value| {
            let asked = Amounts::read(at(container, &["resources", "requests"]));
            let status = statuses().find(|status| at(status, &["name"]) == at(container, &["name"]));
            let Some(status) = status.filter(|status| !at(status, &["resources"]).is_null()) else { return asked };
            let given = Amounts::read(at(status, &["resources", "requests"]))
                .at_least(Amounts::read(at(status, &["allocatedResources"])));
            if is_infeasible { given } else { given.at_least(asked) }
        };
        let has_ended = matches!(text_at(pod, &["status", "phase"]), Some("Failed" | "Succeeded"));
        Self {
            node: text_at(pod, &["spec", "nodeName"]).filter(|_| !has_ended).map(Into::into),
            requests: total(pod, "requests", requests),
            limits: total(pod, "limits", |container| Amounts::read(at(container, &["resources", "limits"]))),
        }
    }
}

/// Init containers run one by one, each beside the sidecars before it.
fn total(pod: &Value, field: &str, of: impl Fn(&Value) -> Amounts) -> Amounts {
    let (mut sidecars, mut starting) = (Amounts::default(), Amounts::default());
    for container in items_at(pod, &["spec", "initContainers"]) {
        starting = starting.at_least(sidecars + of(container));
        if text_at(container, &["restartPolicy"]) == Some("Always") {
            sidecars += of(container);
        }
    }
    let running = items_at(pod, &["spec", "containers"]).iter().map(of).sum::<Amounts>() + sidecars;
    let whole_pod = Amounts::read(at(pod, &["spec", "resources", field]));
    (running.at_least(starting).at_least(whole_pod) + Amounts::read(at(pod, &["spec", "overhead"])))
        .with(Resource::Pods, 1)
}
