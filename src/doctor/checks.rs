//! The checks that need only a survey.

use super::{finding::Finding, survey::Survey};
use crate::{
    builder::{
        hardware::{KataClass, TEE_PLATFORMS},
        network_policy::ROUTER_LABEL,
        placement::storage_class_label,
        route::INGRESS_CLASS,
        service::has_no_load_balancer,
    },
    capacity::undeliverable,
    resources::amounts::{Resource, bounded},
    settings::{Settings, value::IngressMode},
};

const VERSION: &str = "version";
const NODE_LABELS: &str = "node labels";
const ROUTER: &str = "router";
const STORAGE: &str = "storage classes";
const LEASED_IPS: &str = "leased IPs";
const RUNTIMES: &str = "runtime classes";

/// The oldest minor version of Kubernetes that is supported.
const MIN_MINOR: u32 = 30;
/// The first minor version that resizes a running pod.
const RESIZING_MINOR: u32 = 33;
const MAX_SHOWN_NODES: usize = 5;

/// Checks that Kubernetes is new enough.
pub(super) fn version(survey: &Survey) -> Finding {
    let shown = format!("Kubernetes {}", survey.version.git_version.as_deref().unwrap_or("of no known version"));
    let fix = format!("upgrade to 1.{RESIZING_MINOR} or later");
    match survey.version.minor_number() {
        ..MIN_MINOR => Finding::failed(VERSION, format!("{shown} is older than 1.{MIN_MINOR}"), fix),
        MIN_MINOR..RESIZING_MINOR => {
            Finding::warning(VERSION, format!("{shown} cannot resize pods, so new commit levels need restarts"), fix)
        }
        _ => Finding::ok(VERSION, shown),
    }
}

/// Checks that some node takes tenants' pods, and that labels name the model of every GPU.
pub(super) fn node_labels(survey: &Survey) -> Finding {
    let usable = survey.usable_nodes().count();
    if usable == 0 {
        let obstacles =
            survey.nodes.iter().map(|node| format!("{} is {}", node.name, node.obstacle.unwrap_or_default()));
        let why = if survey.nodes.is_empty() { "the cluster has none".into() } else { list_nodes(obstacles) };
        return Finding::failed(
            NODE_LABELS,
            format!("no node can take tenants' pods: {why}"),
            "run `kubectl label node NAME akash.network=true` on ready nodes, or set label-nodes",
        );
    }
    let unlabelled = survey.usable_nodes().filter(|node| node.has_gpus() && node.gpus.is_empty());
    let unlabelled = list_nodes(unlabelled.map(|node| node.name.clone()));
    if unlabelled.is_empty() {
        return Finding::ok(NODE_LABELS, format!("{usable} of {} nodes take tenants' pods", survey.nodes.len()));
    }
    Finding::warning(
        NODE_LABELS,
        format!("no label names the GPU model of {unlabelled}, so only leases that take any model can use them"),
        "label them akash.network/capabilities.gpu.vendor.VENDOR.model.MODEL=COUNT, or set label-nodes",
    )
}

/// Joins the first few of some texts that are each about a node.
fn list_nodes(texts: impl Iterator<Item = String>) -> String {
    texts.take(MAX_SHOWN_NODES).collect::<Vec<_>>().join(", ")
}

/// Checks that the router exists, is ready, and may reach leases' pods.
pub(super) fn router(survey: &Survey) -> Finding {
    let routing = &survey.settings.routing;
    let name = match routing.mode {
        IngressMode::Ingress => format!("the IngressClass {INGRESS_CLASS}"),
        IngressMode::GatewayApi => format!("the Gateway {}/{}", routing.gateway_namespace, routing.gateway_name),
    };
    let Some(router) = &survey.router else {
        return Finding::failed(
            ROUTER,
            format!("{name} does not exist, so no host is served"),
            "install a router with it, or set ingress-mode",
        );
    };
    if routing.mode == IngressMode::GatewayApi && !router.is_programmed() {
        Finding::failed(
            ROUTER,
            format!("{name} is not programmed"),
            "read its conditions with `kubectl describe gateway`",
        )
    } else if survey.ready_router_pods == 0 && survey.settings.network.policies {
        Finding::failed(
            ROUTER,
            "no ready router pod is among those that leases' policies let in",
            format!("run the router as pods {}", admitted_router_pods(&survey.settings)),
        )
    } else if routing.domain.is_empty() {
        Finding::warning(
            ROUTER,
            "there is no ingress domain, so only tenants with a host of their own are served",
            "set deployment-ingress-domain",
        )
    } else {
        Finding::ok(ROUTER, format!("{name} is ready for hosts under {}", routing.domain))
    }
}

/// Says which pods leases' network policies let in as the router.
fn admitted_router_pods(settings: &Settings) -> String {
    let (key, value) = ROUTER_LABEL;
    match settings.routing.mode {
        IngressMode::Ingress => format!("labelled {key}={value}, in a namespace with that label"),
        IngressMode::GatewayApi => format!("in {}", settings.routing.gateway_namespace),
    }
}

/// Checks that some storage class is offered, and that each has a known size and a node that is labelled for it.
pub(super) fn storage(survey: &Survey) -> Finding {
    let mut offered = Vec::new();
    for class in &survey.storage_classes {
        if class.is_offered {
            offered.push(class.name.as_str());
        }
        if class.is_default {
            offered.push("default");
        }
    }
    let (usable, unlabelled): (Vec<&str>, Vec<&str>) =
        offered.into_iter().partition(|class| has_node_for_class(survey, class));
    let without_size = undeliverable::unsized_classes(&survey.ledger, &survey.settings);
    if let Some(first) = without_size.first() {
        let names = Vec::from_iter(without_size.iter().copied()).join(", ");
        let message = format!("nothing tells how much room {names} has, so none of it is sold");
        let fix = format!("set storage-class-size to what tenants may fill in all, such as {first}=10Ti");
        // A cloud's default class is there whether or not the operator means to sell it.
        let is_meant =
            survey.storage_classes.iter().any(|class| class.is_offered && without_size.contains(class.name.as_str()));
        if is_meant { Finding::failed(STORAGE, message, fix) } else { Finding::warning(STORAGE, message, fix) }
    } else if let Some(label) = unlabelled.first().and_then(|class| storage_class_label(class)) {
        Finding::warning(
            STORAGE,
            format!("no node is labelled for {}, so leases that ask for that are refused", unlabelled.join(", ")),
            format!("give the nodes that reach it a label such as {label}=1, or set label-nodes"),
        )
    } else if usable.is_empty() {
        Finding::warning(
            STORAGE,
            "none is offered, so leases with persistent volumes are refused",
            "create a class called beta1, beta2 or beta3",
        )
    } else {
        Finding::ok(STORAGE, usable.join(", "))
    }
}

/// Whether a usable node is labelled for a storage class.
fn has_node_for_class(survey: &Survey, class: &str) -> bool {
    let Some(label) = storage_class_label(class) else { return false };
    survey.usable_nodes().any(|node| node.labels.get(&label).is_some_and(|count| count != "0"))
}

/// Checks that leased IPs are sold only if something gives them out, and never through k3s's ServiceLB.
pub(super) fn leased_ips(survey: &Survey) -> Finding {
    let Survey { settings, ledger, .. } = survey;
    let mut by_pools = settings.clone();
    by_pools.capacity.leased_ips = None;
    by_pools.routing.has_service_lb = false;
    let in_pools = undeliverable::leased_ip_count(ledger, &by_pools);
    match (settings.capacity.leased_ips, in_pools) {
        (Some(0), _) => Finding::ok(LEASED_IPS, "none is sold, as leased-ip-count says"),
        (None, None | Some(0)) => Finding::warning(
            LEASED_IPS,
            "no MetalLB pool serves leases, so none is sold",
            "create an IPAddressPool, or set leased-ip-count: to how many another load balancer has, or to 0",
        ),
        _ if has_no_load_balancer(settings) => Finding::failed(
            LEASED_IPS,
            "k3s's ServiceLB would open a tenant's ports on every node, so none is sold and no new one gets an address",
            "start the k3s servers with --disable servicelb, or run MetalLB with --lb-class and set metal-lb-class",
        ),
        (Some(count), None) => Finding::warning(
            LEASED_IPS,
            format!("leased-ip-count sells {count}, and it was not checked that a load balancer has them"),
            "deploy a lease with an IP, and see that it gets an address",
        ),
        (Some(count), Some(size)) if bounded(count) > size => Finding::failed(
            LEASED_IPS,
            format!("leased-ip-count sells {count}, and MetalLB's pools have {size}"),
            "lower the setting, or remove it",
        ),
        (_, Some(size)) => Finding::ok(LEASED_IPS, format!("MetalLB's pools have {size}")),
    }
}

/// Checks that every RuntimeClass exists that a tenant's pod may name.
pub(super) fn runtimes(survey: &Survey) -> Finding {
    let needed = needed_runtime_classes(survey);
    let exists = |name: &str| survey.runtime_classes.iter().any(|class| class.name == name);
    let mut named_as_kata = survey.runtime_classes.iter().filter(|class| KataClass::named(&class.name).is_some());
    if let Some(class) = named_as_kata.find(|class| !class.has_kata_handler()) {
        Finding::failed(
            RUNTIMES,
            format!(
                "the RuntimeClass {} has the handler {}, so its pods would be in no TEE, and none is sold",
                class.name, class.handler
            ),
            "delete it, and let Kata's installer make it; its handler's name starts with kata",
        )
    } else if let Some((class, why)) = needed.iter().find(|(class, _)| !exists(class)) {
        Finding::failed(
            RUNTIMES,
            format!("the RuntimeClass {class} does not exist, and {why}, so none of those is sold"),
            if *class == survey.settings.pods.gpu_runtime_class {
                "create it, or set gpu-runtime-class to none where the nodes inject GPUs by NRI or CDI"
            } else {
                "create it, with the handler that the nodes have"
            },
        )
    } else if needed.is_empty() {
        Finding::ok(RUNTIMES, "none is needed")
    } else {
        Finding::ok(RUNTIMES, needed.into_iter().map(|(class, _)| class).collect::<Vec<_>>().join(", "))
    }
}

/// The RuntimeClasses that the settings and the nodes call for, each with the reason.
fn needed_runtime_classes(survey: &Survey) -> Vec<(String, &'static str)> {
    let pods = &survey.settings.pods;
    let offers = |resource| survey.usable_nodes().any(|node| node.allocatable.get(resource) > 0);
    let mut needed = Vec::new();
    if !pods.runtime_class.is_empty() {
        needed.push((pods.runtime_class.clone(), "pods with no GPU use it, by deployment-runtime-class"));
    }
    if offers(Resource::NvidiaGpu) && !pods.gpu_runtime_class.is_empty() {
        needed.push((pods.gpu_runtime_class.clone(), "pods with NVIDIA GPUs use it"));
    }
    let platforms =
        TEE_PLATFORMS.into_iter().filter(|platform| pods.tee_platform.resolve(Some(*platform)) == *platform);
    for platform in platforms {
        for (has_gpus, why) in [(false, "pods in a TEE use it"), (true, "pods with GPUs in a TEE use it")] {
            let class = KataClass { platform, has_gpus };
            if survey.usable_nodes().any(|node| node.can_run(class)) {
                needed.push((class.name().into(), why));
            }
        }
    }
    needed
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        capacity::{ledger_object::LedgerObject, tests::node},
        doctor::{CheckOutcome, objects::RouterObject},
        observed::{addresses::AddressPool, node::Node, storage::StorageClass},
    };

    /// A cluster with a GPU node, a storage class and a router, none of which is fully set up.
    fn unfinished_cluster(minor: &str, settings: &[(&str, &str)]) -> Survey {
        Survey {
            nodes: vec![Node::read(&node("gpu-1", &json!({"nvidia.com/gpu": "1"}), &json!({})))],
            storage_classes: vec![StorageClass::read(&json!({"metadata": {"name": "beta2"}}))],
            router: Some(RouterObject::read(&json!({}))),
            ..Survey::empty(minor, settings)
        }
    }

    #[test]
    fn what_is_not_known_is_not_ok_and_has_its_setting() {
        let mut survey = unfinished_cluster("34", &[]);
        survey.ledger.set_object("class", Some(LedgerObject::StorageClass(survey.storage_classes[0].clone())));
        let unsized_class = storage(&survey);
        assert_eq!(unsized_class.verdict, CheckOutcome::Failed);
        assert!(unsized_class.fix.contains("storage-class-size") && unsized_class.fix.contains("beta2="));

        let verdict = |count: &str, has_pool: bool, has_service_lb: bool| {
            let mut survey = Survey::empty("34", &[("leased-ip-count", count)]);
            survey.settings.routing.has_service_lb = has_service_lb;
            let pool = AddressPool::read(&json!({"spec": {"addresses": ["192.0.2.0/30"]}}));
            survey.ledger.set_object("pool", has_pool.then_some(LedgerObject::AddressPool(pool)));
            leased_ips(&survey).verdict
        };
        assert_eq!([verdict("", true, false), verdict("0", false, true)], [CheckOutcome::Ok; 2]);
        assert_eq!([verdict("", false, false), verdict("3", false, false)], [CheckOutcome::Warning; 2]);
        assert_eq!(
            [verdict("", true, true), verdict("3", false, true), verdict("5", true, false)],
            [CheckOutcome::Failed; 3]
        );
    }

    #[test]
    fn each_fault_is_named_with_its_fix() {
        let surveys = [
            Survey::empty("29", &[]),
            unfinished_cluster("31+", &[]),
            unfinished_cluster("34", &[("ingress-mode", "gateway-api")]),
        ];
        let findings = surveys
            .iter()
            .flat_map(|survey| [version, node_labels, router, storage, runtimes].map(|check| check(survey)));
        let lines: Vec<String> = findings
            .map(|Finding { check, verdict, message, fix }| format!("{verdict:?} {check}: {message} | {fix}"))
            .collect();
        insta::assert_snapshot!(lines.join("\n"));
    }
}
