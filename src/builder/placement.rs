//! Where a service's pods may run: node affinity, runtime class and GPU resource.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Builder, labels, volumes};
use crate::{
    base::{
        diagnostic::{Part, ServiceNotes, quote},
        json::non_empty,
    },
    lease::dns,
    manifest::{decimal, resources::attribute, service::Service},
    settings::{commit::CommitLevel, value::TeePlatform},
};

/// How many time-sliced shares a node advertises for each card.
pub(crate) const SHARES_LABEL: &str = "nvidia.com/gpu.replicas";

/// A maker of GPUs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum GpuVendor {
    /// Requested as `nvidia.com/gpu`.
    Nvidia,
    /// Requested as `amd.com/gpu`.
    Amd,
}

impl GpuVendor {
    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Nvidia, Self::Amd].into_iter().find(|known| known.as_str() == name)
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
        }
    }
}

/// A kind of card, in the words of Akash's node labels.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GpuChoice {
    pub(crate) vendor: GpuVendor,
    /// `*` for any.
    pub(crate) model: String,
    pub(crate) ram: Option<String>,
    pub(crate) interface: Option<String>,
}

impl GpuChoice {
    /// Any card of this model, such as `a100`.
    pub fn new(vendor: GpuVendor, model: &str) -> Self {
        Self { vendor, model: model.into(), ram: None, interface: None }
    }

    /// Only those with this much memory, such as `80Gi`.
    #[must_use]
    pub fn with_ram(self, ram: &str) -> Self {
        Self { ram: Some(whole_gibibytes(ram).unwrap_or_else(|| ram.into())), ..self }
    }

    /// Only those with this interface: `pcie` or `sxm`.
    #[must_use]
    pub fn with_interface(self, interface: &str) -> Self {
        let interface = interface.to_lowercase();
        Self { interface: Some(if interface.starts_with("sxm") { "sxm".into() } else { interface }), ..self }
    }

    /// Reads `vendor/VENDOR/model/MODEL[/ram/SIZE][/interface/KIND]`.
    fn from_attribute(key: &str) -> Option<Self> {
        let parts: Vec<&str> = key.split('/').collect();
        let (pairs, []) = parts.as_chunks() else { return None };
        let [["vendor", vendor], ["model", model], options @ ..] = pairs else { return None };
        let vendor = GpuVendor::named(vendor)?;
        options.iter().try_fold(Self::new(vendor, model), |choice, option| match option {
            ["ram", ram] => Some(choice.with_ram(ram)),
            ["interface", interface] => Some(choice.with_interface(interface)),
            _ => None,
        })
    }

    /// The labels of a node that has such a card; `None` if no label could say so.
    pub(crate) fn node_labels(&self) -> Option<Vec<String>> {
        if self.model == "*" {
            return (self.ram.is_none() && self.interface.is_none()).then(Vec::new);
        }
        let gpu = format!("gpu.vendor.{}.model.{}", self.vendor.as_str(), self.model);
        let ram = self.ram.iter().map(|ram| format!("{gpu}.ram.{ram}"));
        let interface = self.interface.iter().map(|interface| format!("{gpu}.interface.{interface}"));
        std::iter::once(gpu.clone()).chain(ram).chain(interface).map(|name| capability(&name)).collect()
    }
}

impl std::fmt::Display for GpuChoice {
    /// As the key of a GPU attribute, such as `vendor/nvidia/model/a100/ram/80Gi`.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "vendor/{}/model/{}", self.vendor.as_str(), self.model)?;
        self.ram.iter().try_for_each(|ram| write!(f, "/ram/{ram}"))?;
        self.interface.iter().try_for_each(|interface| write!(f, "/interface/{interface}"))
    }
}

/// Card makers write `80GB` for 80 GiB, so every spelling of a unit is binary here.
fn whole_gibibytes(size: &str) -> Option<String> {
    let (number, unit) = size.split_at_checked(size.find(|c: char| c.is_ascii_alphabetic())?)?;
    let shift = [('k', 10), ('m', 20), ('g', 30), ('t', 40)]
        .into_iter()
        .find(|(letter, _)| unit.to_lowercase().starts_with(*letter))?;
    Some(format!("{}Gi", decimal::scale(number, 1 << shift.1)?.rounded_up >> 30))
}

fn capability(name: &str) -> Option<String> {
    let name = format!("capabilities.{name}");
    dns::is_label_key_name(&name).then(|| format!("akash.network/{name}"))
}

pub(crate) fn storage_class_label(class: &str) -> Option<String> {
    capability(&format!("storage.class.{class}"))
}

pub(super) struct Placement {
    pub affinity: Value,
    pub runtime_class: Option<String>,
    pub gpu_resource: Option<&'static str>,
}

pub(super) fn decide(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) -> Placement {
    let gpus = gpus(builder, service, notes);
    let vendor = gpus.first().map(|gpu| gpu.vendor);
    let tee = service.tee().map(|_| builder.settings.pods.tee_platform);
    if tee.is_some() && vendor == Some(GpuVendor::Amd) {
        notes.error(Part::Tee, "a TEE can hold only NVIDIA GPUs", "ask for an NVIDIA card, or remove `tee`");
    }
    let is_nvidia = vendor == Some(GpuVendor::Nvidia);

    let shared = shared_requirements(service, tee, is_nvidia, notes);
    let term = |gpu_labels: Vec<String>| {
        let managed = is_one_of(labels::MANAGED, "true");
        let all =
            [managed].into_iter().chain(gpu_labels.iter().map(|key| above(key, "0"))).chain(shared.iter().cloned());
        json!({"matchExpressions": all.collect::<Vec<_>>()})
    };
    let mut alternatives: Vec<Vec<String>> = gpus.iter().filter_map(GpuChoice::node_labels).collect();
    if alternatives.is_empty() || alternatives.iter().any(Vec::is_empty) {
        alternatives = vec![Vec::new()];
    }
    let prefers_shares = is_nvidia && tee.is_none() && builder.settings.commit.gpu > CommitLevel::NONE;
    Placement {
        affinity: json!({"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": alternatives.into_iter().map(term).collect::<Vec<_>>(),
            },
            "preferredDuringSchedulingIgnoredDuringExecution": prefers_shares.then(|| {
                json!([{"weight": 100, "preference": {"matchExpressions": [above(SHARES_LABEL, "1")]}}])
            }),
        }}),
        runtime_class: match (tee, is_nvidia) {
            (Some(platform), true) => Some(format!("kata-qemu-nvidia-gpu-{}", platform.as_str())),
            (Some(platform), false) => Some(format!("kata-qemu-{}", platform.as_str())),
            (None, true) => Some("nvidia".into()),
            (None, false) => non_empty(&builder.settings.pods.runtime_class).map(Into::into),
        },
        gpu_resource: vendor.map(|vendor| match vendor {
            GpuVendor::Nvidia if tee.is_some() => "nvidia.com/pgpu",
            GpuVendor::Nvidia => "nvidia.com/gpu",
            GpuVendor::Amd => "amd.com/gpu",
        }),
    }
}

fn is_one_of(key: &str, value: &str) -> Value {
    json!({"key": key, "operator": "In", "values": [value]})
}

fn above(key: &str, number: &str) -> Value {
    json!({"key": key, "operator": "Gt", "values": [number]})
}

/// What a node needs whichever card it has.
fn shared_requirements(
    service: &Service,
    tee: Option<TeePlatform>,
    has_gpu: bool,
    notes: &mut ServiceNotes<'_>,
) -> Vec<Value> {
    let mut needs = Vec::new();
    if let Some(platform) = tee {
        let hardware = match platform {
            TeePlatform::Snp => "amd.feature.node.kubernetes.io/snp",
            TeePlatform::Tdx => "intel.feature.node.kubernetes.io/tdx",
        };
        let keys = ["katacontainers.io/kata-runtime", hardware]
            .into_iter()
            .chain(has_gpu.then_some("nvidia.com/cc.ready.state"));
        needs.extend(keys.map(|key| is_one_of(key, "true")));
    }
    for key in volumes::persistent(service).filter_map(|volume| storage_class_label(volume.class()?)) {
        let need = above(&key, "0");
        if !needs.contains(&need) {
            needs.push(need);
        }
    }
    match attribute(&service.resources.cpu.attributes, "arch") {
        Some(arch @ ("amd64" | "arm64")) => needs.push(is_one_of("kubernetes.io/arch", arch)),
        Some(arch) => {
            notes.warn(Part::Cpu, format!("CPU `arch` {} is not honoured", quote(arch)), "write `amd64` or `arm64`");
        }
        None => {}
    }
    needs
}

/// The tenant's GPU alternatives that a node label can express, NVIDIA's first.
pub(crate) fn alternatives(service: &Service, notes: &mut ServiceNotes<'_>) -> Vec<GpuChoice> {
    const FIX: &str = "write an NVIDIA or AMD model as providers list it, such as `rtx4090`; beside a long one, leave out `ram` and `interface`";
    let keys = service.resources.gpu.attributes.iter().map(|attribute| &attribute.key);
    let keys: Vec<_> = keys.filter(|key| !key.starts_with("interconnect/")).collect();
    if keys.is_empty() {
        return vec![GpuChoice::new(GpuVendor::Nvidia, "*")];
    }
    let mut usable = Vec::new();
    for key in keys {
        match GpuChoice::from_attribute(key).filter(|choice| choice.node_labels().is_some()) {
            Some(choice) => usable.push(choice),
            None => notes.warn(Part::Gpu, format!("no node can offer the GPU {}, so it is left out", quote(key)), FIX),
        }
    }
    if usable.is_empty() {
        notes.error(Part::Gpu, "none of its GPU alternatives can be offered", FIX);
    }
    usable.sort();
    usable.dedup();
    usable
}

/// The cards that the pods may get, all of one vendor.
fn gpus(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) -> Vec<GpuChoice> {
    if service.resources.gpu.units == 0 {
        return Vec::new();
    }
    if let Some(chosen) = builder.gpus.get(&service.name) {
        if chosen.node_labels().is_none() {
            notes.error(Part::Gpu, "the GPU chosen for it cannot be a node label", "choose a model that a node lists");
        }
        return vec![chosen.clone()];
    }
    let mut gpus = alternatives(service, notes);
    if gpus.first().map(|gpu| gpu.vendor) != gpus.last().map(|gpu| gpu.vendor) {
        let message = "a pod can ask for only one vendor's GPUs, so the AMD alternatives are left out";
        notes.warn(Part::Gpu, message, "list one vendor");
        gpus.retain(|gpu| gpu.vendor == GpuVendor::Nvidia);
    }
    gpus
}
