//! Where a service's pods may run: node affinity, runtime class and GPU resource.

use serde_json::{Value, json};

use super::volumes;
use crate::{
    base::{
        diagnostic::{ServicePart, quote},
        json::non_empty,
        notes::{Notes, ServiceNotes},
    },
    builder::{
        context::Builder,
        gpu::{ANY_MODEL, GpuChoice, GpuVendor},
        hardware::KataClass,
        labels,
    },
    manifest::{resources::attribute, service::Service},
    settings::{Settings, commit::CommitLevel},
};

/// The node label that says how many time-sliced shares the node advertises for each GPU.
pub(crate) const SHARES_LABEL: &str = "nvidia.com/gpu.replicas";

/// The label of the nodes that offer the storage `class`; `None` if no label could name it.
pub(crate) fn storage_class_label(class: &str) -> Option<String> {
    labels::capability(&format!("storage.class.{class}"))
}

/// The parts of a pod template that decide which nodes can run it.
pub(super) struct PodPlacement {
    pub affinity: Value,
    pub runtime_class: Option<String>,
    /// The runtime class, if that is a confidential one.
    pub kata_class: Option<KataClass>,
    /// The extended resource that its GPUs are requested as.
    pub gpu_resource: Option<&'static str>,
}

/// Decides where the pods of `service` may run, and notes what it asks for that no node can offer.
pub(super) fn decide(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) -> PodPlacement {
    let settings = builder.settings;
    let gpus = allowed_gpus(builder, service, notes);
    let vendor = gpus.first().map(|gpu| gpu.vendor);
    let is_nvidia = vendor == Some(GpuVendor::Nvidia);
    let tee = builder.tee_of(service).map(|_| KataClass { platform: builder.tee_platform(), has_gpus: is_nvidia });
    if tee.is_some() && vendor == Some(GpuVendor::Amd) {
        notes.error(ServicePart::Tee, "a TEE can hold only NVIDIA GPUs", "ask for an NVIDIA GPU, or remove `tee`");
    }

    let terms = node_selector_terms(&gpus, &common_requirements(service, tee, notes));
    let prefers_shares = is_nvidia && tee.is_none() && settings.commit.gpu > CommitLevel::NONE;
    PodPlacement {
        affinity: json!({"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms},
            "preferredDuringSchedulingIgnoredDuringExecution": prefers_shares.then(|| {
                json!([{"weight": 100, "preference": {"matchExpressions": [label_above(SHARES_LABEL, "1")]}}])
            }),
        }}),
        runtime_class: runtime_class(tee, is_nvidia, settings),
        kata_class: tee,
        gpu_resource: vendor.map(|vendor| match vendor {
            GpuVendor::Nvidia if tee.is_some() => "nvidia.com/pgpu",
            GpuVendor::Nvidia => "nvidia.com/gpu",
            GpuVendor::Amd => "amd.com/gpu",
        }),
    }
}

fn runtime_class(tee: Option<KataClass>, is_nvidia: bool, settings: &Settings) -> Option<String> {
    match (tee, is_nvidia) {
        (Some(class), _) => Some(class.name().into()),
        (None, true) => non_empty(&settings.pods.gpu_runtime_class).map(Into::into),
        (None, false) => non_empty(&settings.pods.runtime_class).map(Into::into),
    }
}

/// The terms of which a node must meet one: a term for each of `gpus`, each with the `common` requirements.
fn node_selector_terms(gpus: &[GpuChoice], common: &[Value]) -> Vec<Value> {
    let term = |gpu_labels: &[String]| {
        let mut expressions = vec![label_equals(labels::MANAGED, "true")];
        expressions.extend(gpu_labels.iter().map(|key| label_above(key, "0")));
        expressions.extend_from_slice(common);
        json!({"matchExpressions": expressions})
    };
    let labels_by_gpu: Vec<Vec<String>> = gpus.iter().filter_map(GpuChoice::node_labels).collect();
    let needs_no_gpu_label = labels_by_gpu.is_empty() || labels_by_gpu.iter().any(Vec::is_empty);
    if needs_no_gpu_label {
        return vec![term(&[])];
    }
    labels_by_gpu.iter().map(|gpu_labels| term(gpu_labels)).collect()
}

fn label_equals(key: &str, value: &str) -> Value {
    json!({"key": key, "operator": "In", "values": [value]})
}

fn label_above(key: &str, number: &str) -> Value {
    json!({"key": key, "operator": "Gt", "values": [number]})
}

/// The match expressions that a node must meet whichever GPU it has: its TEE, storage classes and architecture.
fn common_requirements(service: &Service, tee: Option<KataClass>, notes: &mut ServiceNotes<'_>) -> Vec<Value> {
    let tee_labels = tee.map(KataClass::node_labels).unwrap_or_default();
    let mut needs: Vec<Value> = tee_labels.into_iter().map(|key| label_equals(key, "true")).collect();
    for key in volumes::persistent(service).filter_map(|volume| storage_class_label(volume.class()?)) {
        let need = label_above(&key, "0");
        if !needs.contains(&need) {
            needs.push(need);
        }
    }
    match attribute(&service.resources.cpu.attributes, "arch") {
        Some(arch @ ("amd64" | "arm64")) => needs.push(label_equals("kubernetes.io/arch", arch)),
        Some(arch) => {
            notes.warn(
                ServicePart::Cpu,
                format!("CPU `arch` {} is not honoured", quote(arch)),
                "write `amd64` or `arm64`",
            );
        }
        None => {}
    }
    needs
}

/// The tenant's GPU alternatives that a node label can express, NVIDIA's first.
pub(crate) fn alternatives(service: &Service) -> Vec<GpuChoice> {
    checked_alternatives(
        service,
        &mut ServiceNotes { index: 0, name: &service.name, diagnostics: &mut Notes::default() },
    )
}

/// Finds the service's [`alternatives`], and notes those that are left out.
fn checked_alternatives(service: &Service, notes: &mut ServiceNotes<'_>) -> Vec<GpuChoice> {
    const FIX: &str = "write an NVIDIA or AMD model as providers list it, such as `rtx4090`; beside a long one, leave out `ram` and `interface`";
    let keys = service.resources.gpu.attributes.iter().map(|attribute| &attribute.key);
    let keys: Vec<_> = keys.filter(|key| !key.starts_with("interconnect/")).collect();
    if keys.is_empty() {
        return vec![GpuChoice::new(GpuVendor::Nvidia, ANY_MODEL)];
    }
    let mut usable = Vec::new();
    for key in keys {
        match GpuChoice::from_attribute(key).filter(|choice| choice.node_labels().is_some()) {
            Some(choice) => usable.push(choice),
            None => notes.warn(
                ServicePart::Gpu,
                format!("no node can offer the GPU {}, so it is left out", quote(key)),
                FIX,
            ),
        }
    }
    if usable.is_empty() {
        notes.error(ServicePart::Gpu, "none of its GPU alternatives can be offered", FIX);
    }
    usable.sort();
    usable.dedup();
    usable
}

/// The GPUs that the pods may get, all of one vendor.
fn allowed_gpus(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) -> Vec<GpuChoice> {
    if service.resources.gpu.units == 0 {
        return Vec::new();
    }
    if let Some(chosen) = builder.gpus.get(&service.name) {
        if chosen.node_labels().is_none() {
            notes.error(
                ServicePart::Gpu,
                "the GPU chosen for it cannot be a node label",
                "choose a model that a node lists",
            );
        }
        return vec![chosen.clone()];
    }
    let mut gpus = checked_alternatives(service, notes);
    if gpus.first().map(|gpu| gpu.vendor) != gpus.last().map(|gpu| gpu.vendor) {
        let message = "a pod can ask for only one vendor's GPUs, so the AMD alternatives are left out";
        notes.warn(ServicePart::Gpu, message, "list one vendor");
        gpus.retain(|gpu| gpu.vendor == GpuVendor::Nvidia);
    }
    gpus
}
