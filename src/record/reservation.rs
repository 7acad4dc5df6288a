//! A `Reservation`: room kept for an order until its manifest arrives or its time is up.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    builder::{GpuChoice, hardware::GroupHardware},
    lease::{OrderId, dns::short_digest},
    manifest::service::ServiceName,
};

/// Room that is kept for an order.
#[derive(CustomResource, Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "leasehold.dev",
    version = "v1alpha1",
    kind = "Reservation",
    category = "leasehold",
    namespaced,
    doc = "Room that Leasehold keeps for an Akash order until its manifest arrives.",
    printcolumn = r#"{"name":"Order","type":"string","jsonPath":".spec.order"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".spec.expiresAt"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReservationSpec {
    /// The format of this record.
    pub format: u32,
    /// The order's id, as owner/dseq/gseq/oseq.
    pub order: String,
    /// The order's group spec, as JSON.
    pub group_spec: String,
    /// The GPU chosen for each resource unit that asks for one.
    #[serde(default)]
    #[schemars(with = "std::collections::BTreeMap<String, gpu_schema::Gpu>")]
    #[serde(rename = "cards")]
    pub gpus: GpuChoices,
    /// The TEE platform or the fabric that was chosen for the order.
    #[serde(default, skip_serializing_if = "GroupHardware::is_empty")]
    pub hardware: GroupHardware,
    #[schemars(with = "super::schema::Time")]
    pub expires_at: Time,
}

/// Stand-ins that keep schemars out of the library's interface. With `remote`, one that lacks a field or a variant does not compile.
#[allow(dead_code, reason = "only their schemas are used")]
mod gpu_schema {
    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};

    use crate::builder::{GpuChoice, GpuVendor};

    /// A maker of GPUs.
    #[derive(Serialize, Deserialize, JsonSchema)]
    #[serde(remote = "GpuVendor", rename_all = "lowercase")]
    enum Vendor {
        Nvidia,
        Amd,
    }

    /// A kind of GPU, in the words of Akash's node labels.
    #[derive(Deserialize, JsonSchema)]
    #[serde(remote = "GpuChoice")]
    pub(crate) struct Gpu {
        #[serde(with = "Vendor")]
        vendor: GpuVendor,
        /// The model, or `*` for any.
        model: String,
        ram: Option<String>,
        interface: Option<String>,
    }
}

/// The name of the `Reservation` for an order.
pub(crate) fn name(order: &OrderId) -> String {
    format!("{}-{}", order.dseq(), short_digest(order.to_string(), 20))
}

/// The GPU chosen for each service, or for each resource unit of an order, by name.
pub(crate) type GpuChoices = BTreeMap<ServiceName, GpuChoice>;
