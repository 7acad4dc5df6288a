//! What one replica leases. Manifests and group specs share these types.

use serde::{Serialize, Serializer, ser::SerializeStruct};

use super::canonical::is_default;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Resources {
    /// In millicores.
    pub cpu: Units,
    pub endpoints: Vec<Endpoint>,
    pub gpu: Units,
    pub id: u32,
    pub memory: Memory,
    #[serde(skip_serializing_if = "is_default")]
    pub storage: Vec<Volume>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Units {
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: Vec<Attribute>,
    #[serde(serialize_with = "as_val")]
    pub units: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Memory {
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: Vec<Attribute>,
    #[serde(serialize_with = "as_val")]
    pub size: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Volume {
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: Vec<Attribute>,
    pub name: String,
    #[serde(serialize_with = "as_val")]
    pub size: u64,
}

impl Volume {
    pub fn class(&self) -> Option<&str> {
        attribute(&self.attributes, "class")
    }

    /// True for the spellings that the Go provider takes as true.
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

pub(crate) fn attribute<'a>(attributes: &'a [Attribute], key: &str) -> Option<&'a str> {
    attributes.iter().find(|attribute| attribute.key == key).map(|attribute| attribute.value.as_str())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) struct Endpoint {
    #[serde(skip_serializing_if = "is_default")]
    pub kind: u32,
    pub sequence_number: u32,
}

impl Endpoint {
    pub const SHARED_HTTP: u32 = 0;
    pub const RANDOM_PORT: u32 = 1;
    pub const LEASED_IP: u32 = 2;

    /// The endpoints that `exposes` use up, in order.
    pub fn all_of(exposes: &[crate::manifest::service::Expose]) -> impl Iterator<Item = Self> {
        exposes.iter().filter(|expose| expose.global).flat_map(|expose| {
            let kind = if expose.is_ingress() { Self::SHARED_HTTP } else { Self::RANDOM_PORT };
            let leased = Self { kind: Self::LEASED_IP, sequence_number: expose.endpoint_sequence_number };
            std::iter::once(Self { kind, sequence_number: 0 }).chain(expose.has_leased_ip().then_some(leased))
        })
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde's signature")]
fn as_val<S: Serializer>(amount: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    let mut object = serializer.serialize_struct("Amount", 1)?;
    object.serialize_field("val", &amount.to_string())?;
    object.end()
}
