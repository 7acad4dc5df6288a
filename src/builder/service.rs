//! A service's Kubernetes Services.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    Builder, Kind, Object, labels, names,
    ports::{self, Port},
};
use crate::{
    base::json::{non_empty, put},
    manifest::service::{Expose, Service},
    settings::value::ServiceType,
};

pub(crate) const SHARING_ANNOTATION: &str = "metallb.universe.tf/allow-shared-ip";
/// Asks MetalLB for one address.
pub(crate) const ADDRESS_ANNOTATION: &str = "metallb.universe.tf/loadBalancerIPs";

pub(super) fn build(builder: &Builder<'_>, service: &Service) -> Vec<Object> {
    let make = |name: String, kind: ServiceType, ports: Vec<Port>| {
        let spec = json!({"type": kind.as_str(), "ports": ports.iter().map(|port| port.to_json()).collect::<Vec<_>>()});
        (!ports.is_empty()).then(|| object(builder, service, name, spec))
    };
    let (internal, routed_type) = (ports::internal(service), builder.settings.routing.service_type);
    let backend = route_backend(builder, service);
    let mut objects = Vec::new();
    if backend == service.name {
        objects.extend(make(backend, routed_type, internal));
    } else {
        let routed = internal.iter().filter(|port| service.exposes().iter().any(|e| e.is_ingress() && port.serves(e)));
        objects.extend(make(backend, routed_type, routed.copied().collect()));
        objects.extend(make(service.name.clone(), ServiceType::ClusterIp, internal));
    }
    objects.extend(make(names::node_port_service(&service.name), ServiceType::NodePort, ports::forwarded(service)));
    // It gives each pod a DNS name, which a Deployment's pods can learn only from the metadata service.
    if service.is_stateful() || (service.count > 1 && crate::builder::metadata::is_on(builder.settings)) {
        let spec = json!({"type": "ClusterIP", "clusterIP": "None", "publishNotReadyAddresses": true});
        objects.push(object(builder, service, names::headless_service(&service.name), spec));
    }
    objects.extend(leased_ips(service).map(|(name, expose)| load_balancer(builder, service, &name, expose)));
    objects
}

/// The Service that routes send to. It is a separate one when the operator's type would publish the
/// service's other ports too.
pub(crate) fn route_backend(builder: &Builder<'_>, service: &Service) -> String {
    let publishes = builder.settings.routing.service_type != ServiceType::ClusterIp;
    if publishes && !service.exposes().iter().all(Expose::is_ingress) {
        names::http_service(&service.name)
    } else {
        service.name.clone()
    }
}

fn object(builder: &Builder<'_>, service: &Service, name: String, mut spec: Value) -> Object {
    put(&mut spec, &["selector"], labels::selector(&builder.namespace, &service.name));
    put(&mut spec, &["ipFamilyPolicy"], builder.settings.network.ipv6.then_some("PreferDualStack"));
    builder.service_object(service, Kind::Service, name, json!({"spec": spec}))
}

/// Each port on a leased IP, with the name of its Service.
pub(crate) fn leased_ips(service: &Service) -> impl Iterator<Item = (String, &Expose)> {
    let mut seen = HashSet::new();
    service.exposes().iter().filter(|expose| expose.has_leased_ip()).map(move |expose| {
        let endpoint = (!seen.insert((expose.effective_port(), expose.proto))).then_some(expose.ip.as_str());
        (names::leased_ip_service(&service.name, expose.effective_port(), expose.proto.as_str(), endpoint), expose)
    })
}

/// `None` leaves the choice to MetalLB.
pub(crate) fn address_pool(settings: &crate::settings::Settings) -> Option<&str> {
    non_empty(&settings.routing.metal_lb_pool).filter(|pool| *pool != "default")
}

fn load_balancer(builder: &Builder<'_>, service: &Service, name: &str, expose: &Expose) -> Object {
    let spec = json!({
        "type": "LoadBalancer",
        // MetalLB does not use them, and they are scarce.
        "allocateLoadBalancerNodePorts": false,
        "selector": {labels::MANAGED: "true", labels::SERVICE: service.name},
        "ports": [{"name": name, "port": expose.effective_port(), "targetPort": expose.port, "protocol": expose.proto}],
    });
    let pool = address_pool(builder.settings);
    builder
        .service_object(service, Kind::Service, name, json!({"spec": spec}))
        .claiming(Kind::ProviderLeasedIp, names::leased_ip_record(builder.id, expose))
        .labelled(labels::lease_id(builder.id))
        .labelled([("akash.network/service-target", "metal-lb".into())])
        .annotated([(SHARING_ANNOTATION.into(), builder.id.ip_sharing_key(&expose.ip))])
        .annotated(pool.map(|pool| ("metallb.universe.tf/address-pool".into(), pool.into())))
}
