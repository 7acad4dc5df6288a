//! The hardware that all the services of a group share: a TEE platform, or an RDMA fabric.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    manifest::{
        GroupSpecs,
        resources::{Attribute, INTERCONNECT_CAPABILITY_KEY, TEE_TYPE_KEY, attribute},
        service::Tee,
    },
    settings::{
        Settings,
        hardware::Fabric,
        value::{FabricKind, TeePlatform},
    },
};

/// The attribute that names a TEE platform, as the example in Akash's chart has it.
pub(crate) const TEE_PLATFORM_KEY: &str = "tee/platform";
/// The node label that Kata's installer sets.
pub(crate) const KATA_LABEL: &str = "katacontainers.io/kata-runtime";
/// The node label by which NVIDIA's operator says that the GPUs are in confidential mode.
const CONFIDENTIAL_GPU_LABEL: &str = "nvidia.com/cc.ready.state";

pub(crate) const TEE_PLATFORMS: [TeePlatform; 2] = [TeePlatform::Snp, TeePlatform::Tdx];
pub(crate) const FABRIC_KINDS: [FabricKind; 2] = [FabricKind::Infiniband, FabricKind::Roce];

/// The attribute by which an order asks for one kind of fabric, and a provider offers it.
pub(crate) fn fabric_key(kind: FabricKind) -> String {
    format!("{INTERCONNECT_CAPABILITY_KEY}/fabric/{}", kind.as_str())
}

/// What an order's placement attributes ask for. A manifest does not repeat them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct OrderedHardware {
    pub tee_type: Option<String>,
    pub tee_platform: Option<TeePlatform>,
    pub has_interconnect: bool,
    pub fabric_kind: Option<FabricKind>,
}

impl OrderedHardware {
    pub fn of(attributes: &[Attribute]) -> Self {
        let is_set = |key: &str| attribute(attributes, key) == Some("true");
        let fabric_kind = FABRIC_KINDS.into_iter().find(|kind| is_set(&fabric_key(*kind)));
        Self {
            tee_type: attribute(attributes, TEE_TYPE_KEY).map(Into::into),
            tee_platform: attribute(attributes, TEE_PLATFORM_KEY).and_then(|name| TeePlatform::parse(name).ok()),
            has_interconnect: is_set(INTERCONNECT_CAPABILITY_KEY) || fabric_kind.is_some(),
            fabric_kind,
        }
    }

    /// What the spec called `group` asks for. It is nothing if `specs` has no such spec.
    pub fn of_group(specs: Option<&GroupSpecs>, group: &str) -> Self {
        let spec = specs.and_then(|specs| specs.0.iter().find(|spec| spec.name == group));
        spec.map(|spec| Self::of(&spec.requirements.attributes)).unwrap_or_default()
    }

    /// These wishes, and those of `other` where these have none.
    #[must_use]
    pub fn or(self, other: &Self) -> Self {
        Self {
            tee_type: self.tee_type.or_else(|| other.tee_type.clone()),
            tee_platform: self.tee_platform.or(other.tee_platform),
            has_interconnect: self.has_interconnect || other.has_interconnect,
            fabric_kind: self.fabric_kind.or(other.fabric_kind),
        }
    }

    pub fn allows(&self, fabric: &Fabric) -> bool {
        self.fabric_kind.is_none_or(|kind| kind == fabric.kind)
    }
}

/// What was chosen for a group among the cluster's hardware.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GroupHardware {
    /// The platform of its confidential services.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tee_platform: Option<TeePlatform>,
    /// The fabric of its services with GPU interconnect. With none, they have only the pod network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fabric: Option<Fabric>,
}

impl GroupHardware {
    /// The choice for an order when no cluster is known: what it names, and the first fabric that it allows.
    pub fn assumed(ordered: &OrderedHardware, settings: &Settings) -> Self {
        let fabric = settings.pods.fabrics.iter().find(|fabric| ordered.allows(fabric));
        Self { tee_platform: ordered.tee_platform, fabric: fabric.cloned() }
    }

    /// This choice, and that of `other` where this has made none.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { tee_platform: self.tee_platform.or(other.tee_platform), fabric: self.fabric.or(other.fabric) }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// One of the four RuntimeClasses that run a pod in a confidential Kata VM.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KataClass {
    pub platform: TeePlatform,
    /// Whether the VM can be given NVIDIA GPUs.
    pub has_gpus: bool,
}

impl KataClass {
    /// The class that has this name, if it is one of the four.
    pub fn named(name: &str) -> Option<Self> {
        let mut all =
            TEE_PLATFORMS.into_iter().flat_map(|platform| [false, true].map(|has_gpus| Self { platform, has_gpus }));
        all.find(|class| class.name() == name)
    }

    /// The type of TEE that an order for it has.
    pub fn tee_type(self) -> &'static str {
        if self.has_gpus { Tee::CPU_GPU } else { Tee::CPU }
    }

    pub fn name(self) -> &'static str {
        match (self.platform, self.has_gpus) {
            (TeePlatform::Snp, false) => "kata-qemu-snp",
            (TeePlatform::Tdx, false) => "kata-qemu-tdx",
            (TeePlatform::Snp, true) => "kata-qemu-nvidia-gpu-snp",
            (TeePlatform::Tdx, true) => "kata-qemu-nvidia-gpu-tdx",
        }
    }

    /// The labels that a node must have, each with the value `true`, to run its pods.
    pub fn node_labels(self) -> Vec<&'static str> {
        let platform = match self.platform {
            TeePlatform::Snp => "amd.feature.node.kubernetes.io/snp",
            TeePlatform::Tdx => "intel.feature.node.kubernetes.io/tdx",
        };
        let mut labels = vec![KATA_LABEL, platform];
        if self.has_gpus {
            labels.push(CONFIDENTIAL_GPU_LABEL);
        }
        labels
    }
}
