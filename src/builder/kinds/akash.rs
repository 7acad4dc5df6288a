//! Akash's own resources, which existing tools read and the Go provider can resume from.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::service::leased_ips;
use crate::{
    base::json::{compact, non_empty, object_of, put, text_at},
    builder::{
        context::Builder,
        gpu::{GpuChoice, GpuVendor},
        hosts::Route,
        kind::Kind,
        labels, names,
        object::Object,
        pod::{interconnect, placement::alternatives},
    },
    lease::{LeaseId, dns::short_digest},
    manifest::service::{Expose, Service, ServiceName},
};

/// Builds the lease's `Manifest`, which holds no registry password.
pub(in crate::builder) fn manifest(builder: &Builder<'_>) -> Object {
    let services: Vec<Value> = builder
        .group
        .services
        .iter()
        .map(|service| manifest_service(service, builder.gpus.get(&service.name)))
        .collect();
    let group = object_of([("name", non_empty(&builder.group.name).into()), ("services", services.into())]);
    let spec = object_of([("lease_id", lease_id(builder.id)), ("group", group)]);
    akash_resource(builder, Kind::Manifest, &builder.namespace, spec)
}

/// Builds a `Manifest` with all that the Go provider makes pods from: passwords, a GPU, a TEE or a fabric, and the runtime
/// class in each of the `templates`.
pub(crate) fn manifest_for_the_go_provider(builder: &Builder<'_>, templates: &BTreeMap<ServiceName, Value>) -> Object {
    let services = builder.group.services.iter();
    let services: Value =
        services.map(|service| service_for_the_go_provider(builder, service, templates.get(&service.name))).collect();
    let mut manifest = manifest(builder);
    put(&mut manifest.body, &["spec", "group", "services"], services);
    manifest
}

fn service_for_the_go_provider(builder: &Builder<'_>, service: &Service, template: Option<&Value>) -> Value {
    let gpu = if service.resources.gpu.units > 0 {
        builder.gpus.get(&service.name).cloned().or_else(|| alternatives(service).into_iter().next())
    } else {
        None
    };
    let mut written = manifest_service(service, gpu.as_ref());
    if let Some(login) = service.registry_login() {
        put(&mut written, &["credentials", "password"], login.password.as_str());
    }
    if let Some(class) = template.and_then(|template| text_at(template, &["spec", "runtimeClassName"])) {
        put(&mut written, &["scheduler_params", "runtime_class"], class);
    }
    if let Some(tee) = service.tee() {
        put(&mut written, &["scheduler_params", "tee_type"], tee.kind.as_str());
        put(&mut written, &["scheduler_params", "attestation_disabled"], !tee.attestation);
    }
    put(&mut written, &["interconnect_group"], non_empty(&service.interconnect_group));
    if let Some(fabric) = interconnect::fabric(builder, service) {
        let devices = json!({
            "enabled": true,
            "units": service.resources.gpu.units,
            "resource_name": fabric.resource,
            "fabric": fabric.kind,
            "nccl_hca_prefixes": fabric.hca_prefixes,
        });
        put(&mut written, &["scheduler_params", "resources", "interconnect"], devices);
    }
    compact(written)
}

/// A digest of all that a `Manifest` resource can say of `service`. A tenant's manifest says more, and can say the same
/// in several ways.
pub(crate) fn digest(service: &Service) -> String {
    let mut written = manifest_service(service, None);
    put(
        &mut written,
        &["params"],
        json!([service.mounts(), service.read_permissions(), service.registry_login(), service.tee()]),
    );
    short_digest(compact(written).to_string(), 16)
}

/// Builds a ProviderHost for each of the service's `routes`, and a ProviderLeasedIP for each port on a leased IP.
pub(in crate::builder) fn for_service(builder: &Builder<'_>, service: &Service, routes: &[Route]) -> Vec<Object> {
    let hosts = routes.iter().map(|route| provider_host(builder, service, route));
    hosts.chain(leased_ips(service).map(|(_, expose)| provider_leased_ip(builder, service, expose))).collect()
}

fn akash_resource(builder: &Builder<'_>, kind: Kind, name: &str, spec: Value) -> Object {
    builder.object(kind, name, object_of([("spec", spec)])).labelled(labels::lease_id(builder.id))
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
    // Unlike the other resources, this one has its `dseq` as a number.
    put(&mut spec, &["dseq"], builder.id.dseq());
    put(&mut spec, &["hostname"], route.host.as_str());
    put(&mut spec, &["service_name"], service.name.as_str());
    put(&mut spec, &["external_port"], route.port);
    akash_resource(builder, Kind::ProviderHost, &route.host, spec)
}

fn provider_leased_ip(builder: &Builder<'_>, service: &Service, expose: &Expose) -> Object {
    let port = expose.effective_port();
    let protocol = expose.proto.as_str();
    let spec = json!({
        "lease_id": lease_id(builder.id),
        "service_name": service.name,
        "sharing_key": builder.id.ip_sharing_key(&expose.ip),
        "protocol": protocol,
        "port": expose.port,
        "external_port": port,
    });
    akash_resource(builder, Kind::ProviderLeasedIp, &names::leased_ip_record(builder.id, expose), spec).labelled([
        ("service-name", service.name.to_string()),
        ("external-port", port.to_string()),
        ("proto", protocol.into()),
    ])
}

/// `service` as a `Manifest` resource lists it. The registry password is left out: this resource is readable by far
/// more people than a Secret.
fn manifest_service(service: &Service, gpu: Option<&GpuChoice>) -> Value {
    let resources = &service.resources;
    let storage = resources
        .storage
        .iter()
        .map(|volume| json!({"name": volume.name, "size": volume.size.to_string(), "attributes": volume.attributes}));
    let mut written = json!({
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
        "params": service.params.as_ref().map(|params| {
            json!({"storage": params.storage, "permissions": params.permissions})
        }),
        "scheduler_params": gpu.map(scheduler_params),
        "credentials": service.registry_login().map(|login| {
            json!({"host": login.host, "email": login.email, "username": login.username})
        }),
    });
    put(&mut written, &["expose"], service.exposes().iter().map(manifest_expose).collect::<Value>());
    written
}

/// The `scheduler_params` in which the Go provider keeps the GPU that was chosen.
fn scheduler_params(gpu: &GpuChoice) -> Value {
    let chosen = json!({"vendor": gpu.vendor, "model": gpu.model, "memory_size": gpu.ram, "interface": gpu.interface});
    json!({"runtime_class": if gpu.vendor == GpuVendor::Nvidia { "nvidia" } else { "" }, "resources": {"gpu": chosen}})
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
