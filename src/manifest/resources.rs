//! What one replica leases. Manifests and group specs share these types.

use serde::{Serialize, Serializer, ser::SerializeStruct};

use super::canonical::is_default;

/// The GPU attribute that names an interconnect group.
pub(crate) const INTERCONNECT_KEY: &str = "interconnect/group";
/// The attribute by which an order asks for GPU interconnect, and a provider offers it.
pub(crate) const INTERCONNECT_CAPABILITY_KEY: &str = "capabilities/gpu-interconnect";
/// The attribute by which an order asks for a type of TEE, and a provider offers it.
pub(crate) const TEE_TYPE_KEY: &str = "tee/type";

/// The CPU, GPUs, memory, storage and endpoints of one replica.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Resources {
    /// The CPU, in millicores.
    pub cpu: Units,
    pub endpoints: Vec<Endpoint>,
    pub gpu: Units,
    /// The number of the resource unit in its group spec, from 1.
    pub id: u32,
    pub memory: Memory,
    #[serde(skip_serializing_if = "is_default")]
    pub storage: Vec<Volume>,
}

/// An amount of CPU or of GPUs, with attributes such as the architecture or the model.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Units {
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: Vec<Attribute>,
    #[serde(serialize_with = "as_val")]
    pub units: u64,
}

/// An amount of memory, in bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Memory {
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: Vec<Attribute>,
    #[serde(serialize_with = "as_val")]
    pub size: u64,
}

/// A named amount of storage, in bytes. Its attributes make it persistent, in RAM or ephemeral.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Volume {
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: Vec<Attribute>,
    pub name: String,
    #[serde(serialize_with = "as_val")]
    pub size: u64,
}

impl Volume {
    /// Returns the volume's storage class, if it names one.
    pub fn class(&self) -> Option<&str> {
        attribute(&self.attributes, "class")
    }

    /// Whether `persistent` is set, in one of the spellings that the Go provider takes as true.
    pub fn is_persistent(&self) -> bool {
        matches!(attribute(&self.attributes, "persistent"), Some("true" | "True" | "TRUE" | "t" | "T" | "1"))
    }

    pub fn is_ram(&self) -> bool {
        !self.is_persistent() && self.class() == Some("ram")
    }

    /// Whether it is a share of the node's own disk.
    pub fn is_ephemeral(&self) -> bool {
        !self.is_persistent() && !self.is_ram()
    }
}

/// A key and a value that describe a resource or a provider.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Attribute {
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
    #[serde(skip_serializing_if = "is_default")]
    pub value: String,
}

impl Attribute {
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { key: key.into(), value: value.into() }
    }
}

/// Returns the value of the first attribute with `key`.
pub(crate) fn attribute<'a>(attributes: &'a [Attribute], key: &str) -> Option<&'a str> {
    attributes.iter().find(|attribute| attribute.key == key).map(|attribute| attribute.value.as_str())
}

/// One way in from outside the cluster that a lease pays for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) struct Endpoint {
    /// One of the constants below. It is a number because a manifest is hashed as sent, unknown kinds included.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: u32,
    /// Which of the deployment's leased IPs it is; 0 for the other kinds.
    pub sequence_number: u32,
}

impl Endpoint {
    /// A host on the shared HTTP router.
    pub const SHARED_HTTP: u32 = 0;
    /// A node port.
    pub const RANDOM_PORT: u32 = 1;
    /// A port on an IP address that the tenant leases.
    pub const LEASED_IP: u32 = 2;
}

/// Writes an amount as Go does: `{"val": "1000"}`.
#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde's signature")]
fn as_val<S: Serializer>(amount: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    let mut object = serializer.serialize_struct("Amount", 1)?;
    object.serialize_field("val", &amount.to_string())?;
    object.end()
}
