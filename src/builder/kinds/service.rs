//! A service's Kubernetes Services.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::{
    base::json::{non_empty, object_of, put, text_at},
    builder::{
        context::Builder,
        kind::Kind,
        labels, metadata, names,
        object::Object,
        ports::{self, ServicePort},
    },
    manifest::service::{Expose, Service},
    settings::{Settings, value::ServiceType},
};

/// The annotation that lets MetalLB give one address to all Services with the same value.
pub(crate) const SHARING_ANNOTATION: &str = "metallb.universe.tf/allow-shared-ip";
/// The annotation that asks MetalLB for one particular address.
pub(crate) const ADDRESS_ANNOTATION: &str = "metallb.universe.tf/loadBalancerIPs";

/// A `loadBalancerClass` that no controller serves.
const UNSERVED_CLASS: &str = "leasehold.dev/none";

/// Builds the Services that `service` needs: the one with its name, and those for routes, node ports, pod names and
/// leased IPs.
pub(in crate::builder) fn build(builder: &Builder<'_>, service: &Service) -> Vec<Object> {
    let mut objects = Vec::new();
    let mut add = |name: String, service_type: ServiceType, ports: Vec<ServicePort>| {
        if !ports.is_empty() {
            let ports: Vec<Value> = ports.into_iter().map(ServicePort::to_json).collect();
            objects.push(with_selector(
                builder,
                service,
                name,
                object_of([("type", service_type.as_str().into()), ("ports", ports.into())]),
            ));
        }
    };
    let all_ports = ports::internal(service);
    let backend = route_backend(builder, service);
    let backend_type = builder.settings.routing.service_type;
    if backend == service.name.as_str() {
        add(backend, backend_type, all_ports);
    } else {
        let is_routed =
            |port: &ServicePort| service.exposes().iter().any(|expose| expose.is_ingress() && port.serves(expose));
        add(backend, backend_type, all_ports.iter().copied().filter(is_routed).collect());
        add(service.name.to_string(), ServiceType::ClusterIp, all_ports);
    }
    add(names::node_port_service(&service.name), ServiceType::NodePort, ports::forwarded(service));

    if has_headless(builder, service) {
        let spec = json!({"type": "ClusterIP", "clusterIP": "None", "publishNotReadyAddresses": true});
        objects.push(with_selector(builder, service, names::headless_service(&service.name), spec));
    }
    objects.extend(leased_ips(service).map(|(name, expose)| load_balancer(builder, service, &name, expose)));
    objects
}

/// Whether the service has a headless Service. That gives each pod a DNS name, which a Deployment's pods can learn only
/// from the metadata service.
pub(in crate::builder) fn has_headless(builder: &Builder<'_>, service: &Service) -> bool {
    service.is_stateful() || (service.count > 1 && metadata::is_on(builder.settings))
}

/// The name of the Service that routes send to. It is a separate one when the operator's type would publish the
/// service's other ports too.
pub(crate) fn route_backend(builder: &Builder<'_>, service: &Service) -> String {
    let publishes = builder.settings.routing.service_type != ServiceType::ClusterIp;
    if publishes && !service.exposes().iter().all(Expose::is_ingress) {
        names::http_service(&service.name)
    } else {
        service.name.to_string()
    }
}

/// Makes a Service from `spec` that selects the service's pods.
fn with_selector(builder: &Builder<'_>, service: &Service, name: String, mut spec: Value) -> Object {
    put(&mut spec, &["selector"], labels::selector(&builder.namespace, &service.name));
    if text_at(&spec, &["type"]) == Some(ServiceType::LoadBalancer.as_str()) {
        put(&mut spec, &["loadBalancerClass"], load_balancer_class(builder.settings));
    }
    put(&mut spec, &["ipFamilyPolicy"], builder.settings.network.ipv6.then_some("PreferDualStack"));
    builder.service_object(service, Kind::Service, name, object_of([("spec", spec)]))
}

/// Each port on a leased IP, with the name of its Service.
pub(crate) fn leased_ips(service: &Service) -> impl Iterator<Item = (String, &Expose)> {
    let mut seen = HashSet::new();
    service.exposes().iter().filter(|expose| expose.has_leased_ip()).map(move |expose| {
        let is_first = seen.insert((expose.effective_port(), expose.proto));
        let endpoint = if is_first { None } else { Some(expose.ip.as_str()) };
        (names::leased_ip_service(&service.name, expose.effective_port(), expose.proto.as_str(), endpoint), expose)
    })
}

/// The MetalLB pool that leased IPs come from; `None` leaves the choice to MetalLB.
pub(crate) fn address_pool(settings: &Settings) -> Option<&str> {
    non_empty(&settings.routing.metal_lb_pool).filter(|pool| *pool != "default")
}

/// Whether no LoadBalancer Service may get an address. k3s's ServiceLB would take each one that has no class, and open its
/// ports on every node's own address, where a tenant's port 22 takes the place of the operator's.
pub(crate) fn has_no_load_balancer(settings: &Settings) -> bool {
    settings.routing.has_service_lb && settings.routing.metal_lb_class.is_empty()
}

fn load_balancer_class(settings: &Settings) -> Option<&str> {
    if has_no_load_balancer(settings) { Some(UNSERVED_CLASS) } else { non_empty(&settings.routing.metal_lb_class) }
}

/// Builds the Service of one port on a leased IP.
fn load_balancer(builder: &Builder<'_>, service: &Service, name: &str, expose: &Expose) -> Object {
    let spec = json!({
        "type": "LoadBalancer",
        "loadBalancerClass": load_balancer_class(builder.settings),
        // MetalLB does not use them, and they are scarce.
        "allocateLoadBalancerNodePorts": false,
        "selector": {labels::MANAGED: "true", labels::SERVICE: service.name},
        "ports": [{"name": name, "port": expose.effective_port(), "targetPort": expose.port, "protocol": expose.proto}],
    });
    let pool = address_pool(builder.settings);
    builder
        .service_object(service, Kind::Service, name, object_of([("spec", spec)]))
        .claiming(Kind::ProviderLeasedIp, names::leased_ip_record(builder.id, expose))
        .labelled(labels::lease_id(builder.id))
        .labelled([("akash.network/service-target", "metal-lb".into())])
        .annotated([(SHARING_ANNOTATION.into(), builder.id.ip_sharing_key(&expose.ip))])
        .annotated(pool.map(|pool| ("metallb.universe.tf/address-pool".into(), pool.into())))
}
