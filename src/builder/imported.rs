//! Reads a `Manifest` resource back into the group that it was written from.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{GpuChoice, GpuVendor};
use crate::{
    base::{
        diagnostic::quote,
        json::{at, items_at, number_at, put, text_at},
    },
    lease::{LeaseId, dns},
    manifest::{Group, Manifest, resources::Endpoint},
};

pub(crate) struct Imported {
    pub lease: LeaseId,
    pub group: Group,
    pub gpus: BTreeMap<String, GpuChoice>,
}

fn expose(given: &Value) -> Value {
    let option = |name| at(given, &["http_options", name]);
    let protocol = text_at(given, &["proto"]).filter(|name| !name.is_empty()).unwrap_or("TCP").to_uppercase();
    let mut expose = json!({"proto": protocol, "httpOptions": {
        "maxBodySize": option("max_body_size"), "readTimeout": option("read_timeout"), "sendTimeout": option("send_timeout"),
        "nextTries": option("next_tries"), "nextTimeout": option("next_timeout"), "nextCases": option("next_cases"),
    }});
    let renamed = [("externalPort", "external_port"), ("endpointSequenceNumber", "endpoint_sequence_number")];
    for (new, old) in ["port", "service", "global", "hosts", "ip"].map(|same| (same, same)).into_iter().chain(renamed) {
        put(&mut expose, &[new], at(given, &[old]).clone());
    }
    expose
}

fn service(given: &Value) -> Value {
    let resources = at(given, &["resources"]);
    let units = |name| json!({"units": {"val": number_at(resources, &[name, "units"]).to_string()}, "attributes": at(resources, &[name, "attributes"])});
    let sized = |it: &Value| json!({"name": it.get("name"), "size": {"val": it.get("size")}, "attributes": it.get("attributes")});
    let storage: Vec<Value> = items_at(resources, &["storage"]).iter().map(sized).collect();
    let mut service = json!({
        "expose": items_at(given, &["expose"]).iter().map(expose).collect::<Vec<_>>(),
        "resources": {
            "id": resources.get("id"), "cpu": units("cpu"), "gpu": units("gpu"), "memory": sized(at(resources, &["memory"])),
            "storage": storage, "endpoints": [],
        },
    });
    for field in ["name", "image", "command", "args", "env", "count", "credentials", "params"] {
        put(&mut service, &[field], at(given, &[field]).clone());
    }
    if let Some(kind) = text_at(given, &["scheduler_params", "tee_type"]).filter(|kind| !kind.is_empty()) {
        let attests = *at(given, &["scheduler_params", "attestation_disabled"]) != true;
        put(&mut service, &["params", "tee"], json!({"type": kind, "attestation": attests}));
    }
    service
}

fn gpu(service: &Value) -> Option<(String, GpuChoice)> {
    let text =
        |field| text_at(service, &["scheduler_params", "resources", "gpu", field]).filter(|text| !text.is_empty());
    let gpu = GpuChoice::new(GpuVendor::named(text("vendor")?)?, text("model")?);
    let gpu = text("memory_size").into_iter().fold(gpu, GpuChoice::with_ram);
    Some((text_at(service, &["name"])?.into(), text("interface").into_iter().fold(gpu, GpuChoice::with_interface)))
}

impl Imported {
    /// The error says what is wrong with it, and quotes no env value or password.
    pub fn read(manifest: &Value) -> Result<Self, String> {
        let (id, group) = (at(manifest, &["spec", "lease_id"]), at(manifest, &["spec", "group"]));
        let [owner, dseq, provider] =
            ["owner", "dseq", "provider"].map(|field| text_at(id, &[field]).unwrap_or_default());
        let lease = format!("{owner}/{dseq}/{}/{}/{provider}", number_at(id, &["gseq"]), number_at(id, &["oseq"]));
        let lease = lease.parse().map_err(|error| format!("its lease_id is not valid: {error}"))?;
        let given = items_at(group, &["services"]);
        let document = json!([{"name": group.get("name"), "services": given.iter().map(service).collect::<Vec<_>>()}]);
        let read = Manifest::from_stored(&document.to_string()).map_err(|refusal| {
            format!(
                "its group is not valid: {}",
                refusal.diagnostics().iter().find(|it| it.is_error()).map_or("", |it| it.message())
            )
        });
        let mut group = read?.groups.pop().filter(|group| !group.services.is_empty()).ok_or("it has no service")?;
        group.services.sort_by(|a, b| a.name.cmp(&b.name));
        for service in &mut group.services {
            service.resources.endpoints = Endpoint::all_of(service.exposes()).collect();
        }
        let is_bad =
            |name: &&str| !dns::is_label(name) || group.service_names().filter(|other| other == name).count() > 1;
        if let Some(name) = group.service_names().find(is_bad) {
            return Err(format!("its service {} is there twice, or has no valid name", quote(name)));
        }
        Ok(Self { lease, group, gpus: given.iter().filter_map(gpu).collect() })
    }

    /// Whether a `Manifest` of `group` would say the same.
    pub fn is_of(&self, group: &Group) -> bool {
        self.group
            .services
            .iter()
            .map(crate::builder::records::digest)
            .eq(group.services.iter().map(crate::builder::records::digest))
    }
}
