//! The checks that need only a survey.

use super::{Finding, survey::Survey};
use crate::{
    base::json::{items_at, text_at},
    builder::{network_policy::ROUTER_LABEL, placement::storage_class_label, route::INGRESS_CLASS},
    observed::node::Node,
    resources::amounts::Resource,
    settings::value::IngressMode,
};

const OLDEST_MINOR: u32 = 30;
const RESIZING_MINOR: u32 = 33;
const SHOWN_NODES: usize = 5;

pub(super) fn version(survey: &Survey) -> Finding {
    let (name, shown) = (
        "version",
        format!("Kubernetes {}", text_at(&survey.version, &["gitVersion"]).unwrap_or("of no known version")),
    );
    let minor =
        text_at(&survey.version, &["minor"]).and_then(|minor| minor.trim_end_matches('+').parse().ok()).unwrap_or(0);
    let fix = format!("upgrade to 1.{RESIZING_MINOR} or later");
    match minor {
        ..OLDEST_MINOR => Finding::failed(name, format!("{shown} is older than 1.{OLDEST_MINOR}"), fix),
        OLDEST_MINOR..RESIZING_MINOR => {
            Finding::warning(name, format!("{shown} cannot resize pods, so new commit levels need restarts"), fix)
        }
        _ => Finding::ok(name, shown),
    }
}

fn named<'a>(nodes: impl Iterator<Item = &'a Node>, show: impl Fn(&Node) -> String) -> String {
    nodes.take(SHOWN_NODES).map(show).collect::<Vec<_>>().join(", ")
}

fn has_gpus(node: &Node) -> bool {
    Resource::ALL.into_iter().any(|resource| resource.is_gpu() && node.allocatable.get(resource) > 0)
}

pub(super) fn node_labels(survey: &Survey) -> Finding {
    let (name, usable) = ("node labels", survey.usable_nodes().count());
    if usable == 0 {
        let why = named(survey.nodes.iter(), |node| format!("{} is {}", node.name, node.obstacle.unwrap_or_default()));
        let message =
            format!("no node can take tenants' pods: {}", if why.is_empty() { "the cluster has none" } else { &why });
        return Finding::failed(
            name,
            message,
            "run `kubectl label node NAME akash.network=true` on ready nodes, or set label-nodes",
        );
    }
    let unnamed =
        named(survey.usable_nodes().filter(|node| has_gpus(node) && node.gpus.is_empty()), |node| node.name.clone());
    if unnamed.is_empty() {
        return Finding::ok(name, format!("{usable} of {} nodes take tenants' pods", survey.nodes.len()));
    }
    let fix = "label them akash.network/capabilities.gpu.vendor.VENDOR.model.MODEL=COUNT, or set label-nodes";
    Finding::warning(
        name,
        format!("no label names the GPU model of {unnamed}, so only leases that take any model can use them"),
        fix,
    )
}

pub(super) fn router(survey: &Survey) -> Finding {
    let (name, routing) = ("router", &survey.settings.routing);
    let (what, pods) = match routing.mode {
        IngressMode::Ingress => (
            format!("the IngressClass {INGRESS_CLASS}"),
            format!("labelled {}={}, in a namespace with that label", ROUTER_LABEL.0, ROUTER_LABEL.1),
        ),
        IngressMode::GatewayApi => (
            format!("the Gateway {}/{}", routing.gateway_namespace, routing.gateway_name),
            format!("in {}", routing.gateway_namespace),
        ),
    };
    let Some(router) = &survey.router else {
        return Finding::failed(
            name,
            format!("{what} does not exist, so no host is served"),
            "install a router with it, or set ingress-mode",
        );
    };
    let is_programmed = items_at(router, &["status", "conditions"]).iter().any(|condition| {
        text_at(condition, &["type"]) == Some("Programmed") && text_at(condition, &["status"]) == Some("True")
    });
    if routing.mode == IngressMode::GatewayApi && !is_programmed {
        Finding::failed(
            name,
            format!("{what} is not programmed"),
            "read its conditions with `kubectl describe gateway`",
        )
    } else if survey.ready_router_pods == 0 && survey.settings.network.policies {
        Finding::failed(
            name,
            "no ready router pod is among those that leases' policies let in",
            format!("run the router as pods {pods}"),
        )
    } else if routing.domain.is_empty() {
        Finding::warning(
            name,
            "there is no ingress domain, so only tenants with a host of their own are served",
            "set deployment-ingress-domain",
        )
    } else {
        Finding::ok(name, format!("{what} serves *.{}", routing.domain))
    }
}

pub(super) fn storage(survey: &Survey) -> Finding {
    let name = "storage classes";
    let offered = survey
        .classes
        .iter()
        .flat_map(|class| [class.is_offered.then_some(class.name.as_str()), class.is_default.then_some("default")]);
    let is_on_a_node = |class: &&str| {
        storage_class_label(class)
            .is_some_and(|label| survey.usable_nodes().any(|node| node.labels.get(&label).is_some_and(|n| n != "0")))
    };
    let (usable, stranded): (Vec<&str>, Vec<&str>) = offered.flatten().partition(is_on_a_node);
    match (usable.is_empty(), stranded.first().and_then(|class| storage_class_label(class))) {
        (_, Some(label)) => Finding::warning(
            name,
            format!("no node is labelled for {}, so leases that ask for that are refused", stranded.join(", ")),
            format!("give the nodes that reach it a label such as {label}=1, or set label-nodes"),
        ),
        (true, None) => Finding::warning(
            name,
            "none is offered, so leases with persistent volumes are refused",
            "create a class called beta1, beta2 or beta3",
        ),
        (false, None) => Finding::ok(name, usable.join(", ")),
    }
}

pub(super) fn runtimes(survey: &Survey) -> Finding {
    let name = "runtime classes";
    let offers = |resource| survey.usable_nodes().any(|node| node.allocatable.get(resource) > 0);
    let (pods, has_kata) = (
        &survey.settings.pods,
        survey.usable_nodes().any(|node| node.labels.contains_key("katacontainers.io/kata-runtime")),
    );
    let needs = [
        (!pods.runtime_class.is_empty(), pods.runtime_class.clone(), "deployment-runtime-class names it"),
        (offers(Resource::NvidiaGpu), "nvidia".into(), "pods with NVIDIA GPUs use it"),
        (has_kata, format!("kata-qemu-{}", pods.tee_platform.as_str()), "pods in a TEE use it"),
        (
            offers(Resource::PassedGpu),
            format!("kata-qemu-nvidia-gpu-{}", pods.tee_platform.as_str()),
            "pods with GPUs in a TEE use it",
        ),
    ];
    let needed: Vec<_> =
        needs.into_iter().filter(|(is_needed, ..)| *is_needed).map(|(_, class, why)| (class, why)).collect();
    match needed.iter().find(|(class, _)| !survey.runtime_classes.contains(class)) {
        Some((class, why)) => Finding::failed(
            name,
            format!("the RuntimeClass {class} does not exist, and {why}"),
            "create it, with the handler that the nodes have",
        ),
        None if needed.is_empty() => Finding::ok(name, "none is needed"),
        None => Finding::ok(name, needed.into_iter().map(|(class, _)| class).collect::<Vec<_>>().join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{capacity::tests::node, settings::Settings};

    #[test]
    fn each_fault_is_named_with_its_fix() {
        let survey = |minor: &str, nodes: Vec<Node>, settings: &[(&str, &str)]| Survey {
            settings: Settings::from_pairs(settings.iter().copied()).unwrap(),
            version: json!({"minor": minor, "gitVersion": format!("v1.{minor}")}),
            classes: nodes
                .iter()
                .map(|_| crate::observed::storage::StorageClass::read(&json!({"metadata": {"name": "beta2"}})))
                .collect(),
            router: nodes.first().map(|_| json!({})),
            nodes,
            runtime_classes: Vec::new(),
            ready_router_pods: 0,
        };
        let gpus = || vec![Node::read(&node("gpu-1", &json!({"nvidia.com/gpu": "1"}), &json!({})))];
        let surveys = [
            survey("29", Vec::new(), &[]),
            survey("31+", gpus(), &[]),
            survey("34", gpus(), &[("ingress-mode", "gateway-api")]),
        ];
        let findings = surveys
            .iter()
            .flat_map(|survey| [version, node_labels, router, storage, runtimes].map(|check| check(survey)));
        let lines: Vec<String> =
            findings.map(|f| format!("{:?} {}: {} | {}", f.verdict, f.check, f.message, f.fix)).collect();
        insta::assert_snapshot!(lines.join("\n"));
    }
}
