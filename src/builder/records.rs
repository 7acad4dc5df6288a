//! Akash's own resources, which existing tools read and the Go provider can resume from.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Builder, Kind, Object,
    hosts::Route,
    labels,
    placement::{GpuChoice, GpuVendor, alternatives},
    service::leased_ips,
};
use crate::{
    base::{
        diagnostic::ServiceNotes,
        json::{at, compact, non_empty, put},
    },
    lease::{LeaseId, dns::short_digest},
    manifest::service::{Expose, Service},
};

pub(super) fn manifest(builder: &Builder<'_>) -> Object {
    let services: Vec<Value> = builder
        .group
        .services
        .iter()
        .map(|service| manifest_service(service, builder.gpus.get(&service.name)))
        .collect();
    let spec = json!({"lease_id": lease_id(builder.id), "group": {"name": non_empty(&builder.group.name), "services": services}});
    record(builder, Kind::Manifest, &builder.namespace, &spec)
}

/// With all that the Go provider makes pods from: passwords, a card, and the runtime class in each of the `templates`.
pub(crate) fn for_the_go_provider(builder: &Builder<'_>, templates: &BTreeMap<String, Value>) -> Object {
    let whole = |service: &Service| {
        let any_gpu = || {
            alternatives(service, &mut ServiceNotes { index: 0, name: &service.name, into: &mut Vec::new() })
                .into_iter()
                .next()
        };
        let gpu = builder.gpus.get(&service.name).cloned().or_else(any_gpu).filter(|_| service.resources.gpu.units > 0);
        let mut written = manifest_service(service, gpu.as_ref());
        if let Some(login) = service.registry_login() {
            put(&mut written, &["credentials", "password"], login.password.as_str());
        }
        if let Some(class) =
            templates.get(&service.name).and_then(|template| at(template, &["spec", "runtimeClassName"]).as_str())
        {
            put(&mut written, &["scheduler_params", "runtime_class"], class);
        }
        if let Some(tee) = service.tee() {
            put(&mut written, &["scheduler_params", "tee_type"], tee.kind.as_str());
            put(&mut written, &["scheduler_params", "attestation_disabled"], !tee.attestation);
        }
        compact(written)
    };
    let mut manifest = manifest(builder);
    put(
        &mut manifest.body,
        &["spec", "group", "services"],
        builder.group.services.iter().map(whole).collect::<Value>(),
    );
    manifest
}

/// Of all that a `Manifest` can say of a service. A manifest says more, and can say the same in several ways.
pub(crate) fn digest(service: &Service) -> String {
    let mut written = manifest_service(service, None);
    put(
        &mut written,
        &["params"],
        json!([service.mounts(), service.read_permissions(), service.registry_login(), service.tee()]),
    );
    short_digest(compact(written).to_string(), 16)
}

pub(super) fn for_service(builder: &Builder<'_>, service: &Service, routes: &[Route]) -> Vec<Object> {
    let hosts = routes.iter().map(|route| provider_host(builder, service, route));
    hosts.chain(leased_ips(service).map(|(_, expose)| leased_ip(builder, service, expose))).collect()
}

fn record(builder: &Builder<'_>, kind: Kind, name: &str, spec: &Value) -> Object {
    builder.object(kind, name, json!({"spec": spec})).labelled(labels::lease_id(builder.id))
}

fn lease_id(id: &LeaseId) -> Value {
    json!({
        "owner": id.owner().as_str(),
        "dseq": id.dseq().to_string(),
        "gseq": id.gseq(),
        "oseq": id.oseq(),
        "provider": id.provider().as_str(),
    })
}

fn provider_host(builder: &Builder<'_>, service: &Service, route: &Route) -> Object {
    let mut spec = lease_id(builder.id);
    let own = [
        ("dseq", json!(builder.id.dseq())),
        ("hostname", json!(route.host)),
        ("service_name", json!(service.name)),
        ("external_port", json!(route.port)),
    ];
    for (key, value) in own {
        put(&mut spec, &[key], value);
    }
    record(builder, Kind::ProviderHost, &route.host, &spec)
}

fn leased_ip(builder: &Builder<'_>, service: &Service, expose: &Expose) -> Object {
    let (sharing_key, port, protocol) =
        (builder.id.ip_sharing_key(&expose.ip), expose.effective_port(), expose.proto.as_str());
    let spec = json!({
        "lease_id": lease_id(builder.id),
        "service_name": service.name,
        "sharing_key": sharing_key,
        "protocol": protocol,
        "port": expose.port,
        "external_port": port,
    });
    record(builder, Kind::ProviderLeasedIp, &crate::builder::names::leased_ip_record(builder.id, expose), &spec)
        .labelled([
            ("service-name", service.name.clone()),
            ("external-port", port.to_string()),
            ("proto", protocol.into()),
        ])
}

/// The registry password is left out: this resource is readable by far more people than a Secret.
fn manifest_service(service: &Service, gpu: Option<&GpuChoice>) -> Value {
    let resources = &service.resources;
    let storage = resources
        .storage
        .iter()
        .map(|v| json!({"name": v.name, "size": v.size.to_string(), "attributes": v.attributes}));
    json!({
        "name": service.name,
        "image": service.image,
        "command": service.command,
        "args": service.args,
        "env": service.env,
        "count": service.count,
        "resources": {
            "id": resources.id,
            "cpu": {"units": resources.cpu.units, "attributes": resources.cpu.attributes},
            "gpu": {"units": resources.gpu.units, "attributes": resources.gpu.attributes},
            "memory": {"size": resources.memory.size.to_string(), "attributes": resources.memory.attributes},
            "storage": storage.collect::<Vec<_>>(),
        },
        "expose": service.exposes().iter().map(manifest_expose).collect::<Vec<_>>(),
        "params": service.params.as_ref().map(|params| json!({"storage": params.storage, "permissions": params.permissions})),
        "scheduler_params": gpu.map(|gpu| json!({
            "runtime_class": if gpu.vendor == GpuVendor::Nvidia { "nvidia" } else { "" },
            "resources": {"gpu": {"vendor": gpu.vendor, "model": gpu.model, "memory_size": gpu.ram, "interface": gpu.interface}},
        })),
        "credentials": service.registry_login().map(|login| {
            json!({"host": login.host, "email": login.email, "username": login.username})
        }),
    })
}

fn manifest_expose(expose: &Expose) -> Value {
    let non_zero = |number: u32| (number > 0).then_some(number);
    let options = &expose.http_options;
    json!({
        "port": expose.port,
        "external_port": non_zero(expose.external_port),
        "proto": expose.proto,
        "service": non_empty(&expose.service),
        "ip": non_empty(&expose.ip),
        "global": expose.global.then_some(true),
        "hosts": expose.hosts,
        "endpoint_sequence_number": expose.endpoint_sequence_number,
        "http_options": {
            "max_body_size": non_zero(options.max_body_size),
            "read_timeout": non_zero(options.read_timeout),
            "send_timeout": non_zero(options.send_timeout),
            "next_tries": non_zero(options.next_tries),
            "next_timeout": non_zero(options.next_timeout),
            "next_cases": options.next_cases,
        },
    })
}
