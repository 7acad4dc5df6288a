//! A `Reservation`: room kept for an order until its manifest arrives or its time is up.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ask::{Ask, Cards},
    holding::{Batch, Holding},
};
use crate::{
    builder::resources::Footprint,
    diagnostic::{Diagnostic, Refusal, ServiceNotes},
    format,
    json::{at, text_at},
    lease::{OrderId, dns::short_digest},
    manifest::{
        GroupSpecs, MOST_REPLICAS, MOST_SERVICES,
        group_spec::{GroupSpec, check_replica},
    },
    settings::{Settings, commit::CommitLevels},
};

/// Room that is kept for an order.
#[derive(CustomResource, Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "leasehold.dev",
    version = "v1alpha1",
    kind = "Reservation",
    namespaced,
    doc = "Room that Leasehold keeps for an Akash order until its manifest arrives.",
    printcolumn = r#"{"name":"Order","type":"string","jsonPath":".spec.order"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".spec.expiresAt"}"#
)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "a group spec is what Akash calls it")]
pub(crate) struct Spec {
    /// The format of this record.
    pub format: u32,
    /// owner/dseq/gseq/oseq.
    pub order: String,
    /// The order's group spec, as JSON.
    pub group_spec: String,
    /// The card chosen for each resource unit that has GPUs.
    #[serde(default)]
    #[schemars(with = "std::collections::BTreeMap<String, schema::Card>")]
    pub cards: Cards,
    pub expires_at: Time,
}

/// Stand-ins that keep schemars out of the library's interface. With `remote`, one that lacks a field or a variant does not compile.
#[allow(dead_code, reason = "only their schemas are used")]
mod schema {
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

    /// A kind of card, in the words of Akash's node labels.
    #[derive(Deserialize, JsonSchema)]
    #[serde(remote = "GpuChoice")]
    pub(super) struct Card {
        #[serde(with = "Vendor")]
        vendor: GpuVendor,
        /// `*` for any.
        model: String,
        ram: Option<String>,
        interface: Option<String>,
    }
}

pub(crate) fn name(order: &OrderId) -> String {
    format!("{}-{}", order.dseq(), short_digest(order.to_string(), 20))
}

/// Reads one group spec, alone or as the only item of an array.
pub(crate) fn group_spec(json: &str) -> Result<GroupSpec, Refusal> {
    let json = json.trim_start_matches('\u{feff}').trim();
    let GroupSpecs(specs) =
        GroupSpecs::parse(if json.starts_with('[') { json.into() } else { format!("[{json}]") }.as_bytes())?;
    let refuse = |cause: &str, fix: &str| Refusal::from(Diagnostic::error(cause, fix));
    let [spec] = <[GroupSpec; 1]>::try_from(specs)
        .map_err(|_| refuse("an order has exactly one group spec", "send that one"))?;
    let ids: std::collections::BTreeSet<u32> = spec.units.iter().map(|unit| unit.resource.id).collect();
    if !(1..=MOST_SERVICES).contains(&ids.len()) || ids.len() < spec.units.len() {
        return Err(refuse("the group spec has no units, too many, or two with one id", "send it as the chain has it"));
    }
    if spec.units.iter().any(|unit| !(1..=MOST_REPLICAS).contains(&unit.count)) {
        return Err(refuse("a unit's count is not from 1 to 1000", "send the group spec as the chain has it"));
    }
    let mut found = Vec::new();
    for (index, unit) in spec.units.iter().enumerate() {
        check_replica(
            &unit.resource,
            &mut ServiceNotes { index, name: &super::ask::unit_name(unit), into: &mut found },
        );
    }
    Refusal::unless_clean(found).map(|_| spec)
}

/// A reservation as the ledger has it.
#[derive(Debug, PartialEq)]
pub(crate) struct Reserved {
    pub name: String,
    /// Empty while it is being stored.
    pub uid: String,
    pub resource_version: String,
    pub spec: Spec,
    pub ask: Ask,
    holding: Holding,
}

impl Reserved {
    /// `None` if it is damaged or from a newer release.
    pub fn read(reservation: &Value, settings: &Settings) -> Option<Self> {
        let spec =
            Spec::deserialize(at(reservation, &["spec"])).ok().filter(|spec| format::check(spec.format).is_ok())?;
        let ask = Ask::of_order(&spec.order, &group_spec(&spec.group_spec).ok()?, settings);
        let [name, uid, resource_version] = ["name", "uid", "resourceVersion"]
            .map(|field| text_at(reservation, &["metadata", field]).unwrap_or_default().into());
        Some(Self { name, uid, resource_version, holding: ask.holding(&spec.cards, settings), spec, ask })
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        now >= self.spec.expires_at.0
    }

    /// Its replicas as they would be made at `levels`.
    pub(super) fn batches<'a>(&'a self, levels: &'a CommitLevels) -> impl Iterator<Item = Batch> + 'a {
        self.holding.waiting.iter().zip(&self.ask.services).map(|(batch, service)| {
            let mut batch = batch.clone();
            batch.shape.requests = batch.shape.requests.committed(Footprint::of(&service.resources, levels));
            batch
        })
    }
}
