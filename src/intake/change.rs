//! A change of a lease's record, decided and not stored yet.

use std::{collections::BTreeMap, mem};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use serde_json::{Value, json};

use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal},
        json::put,
        rejection::Rejection,
    },
    builder::hardware::{GroupHardware, OrderedHardware},
    capacity::lease_allocation,
    manifest::{service::ServiceName, validate},
    observed::lease::Observed,
    record::{
        cause::Cause,
        checkpoint::{CHECKPOINT_ANNOTATION, FIRST_CHECKPOINT},
        revision::{self, EncodedRevision, Revision},
        template::Rendering,
        tenancy::{LeaseRecord, RevisionEntry, SurgeAllowance, Tenancy, TenancySpec},
    },
    settings::Settings,
};

/// What a request makes of a lease's record. The revision is stored first, then the spec that lists it.
pub(crate) struct RecordChange {
    /// The new revision, if the request makes one.
    pub revision: Option<EncodedRevision>,
    /// The services whose templates are new in that revision, and how each was made.
    pub rendered: BTreeMap<ServiceName, Rendering>,
    /// What the lease's order asks of the hardware, as far as the request tells.
    pub ordered: OrderedHardware,
    /// The TEE platform or the fabric that the lease is on already, and stays on.
    pub kept_hardware: GroupHardware,
    /// The new spec, which equals the record's own if there is nothing to store.
    pub spec: TenancySpec,
    /// What the sender of the request should know, although it is accepted.
    pub warnings: Vec<Diagnostic>,
}

impl RecordChange {
    /// The change that stores `spec`, with no new revision.
    pub fn of_spec(spec: TenancySpec) -> Self {
        Self {
            revision: None,
            rendered: BTreeMap::new(),
            ordered: OrderedHardware::default(),
            kept_hardware: GroupHardware::default(),
            spec,
            warnings: Vec::new(),
        }
    }

    /// The change that stores `revision` and makes `spec` want it, for this cause and request id.
    pub fn with_revision(
        revision: Revision,
        mut spec: TenancySpec,
        cause: Cause,
        request_id: &str,
        observed: &Observed,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<Self, Rejection> {
        let number = revision.number;
        // Numbers saturate, and two revisions must never share one.
        if number == u32::MAX {
            return Err(Rejection::Conflict(
                "the lease has no revision number left, as its Tenancy was edited; undo that edit, or close the lease"
                    .into(),
            ));
        }
        let version = revision.manifest.version().to_string();
        let encoded = revision.encode(&settings.manifest_namespace);
        validate::check_lease_size(encoded.size).map_err(Refusal::from)?;
        spec.revision = number;
        spec.revisions.push(RevisionEntry {
            number,
            secret: encoded.name.clone(),
            version,
            cause,
            created_at: Time(now),
            request: request_id.into(),
            allowance: SurgeAllowance::default(),
            updated_in_place: BTreeMap::new(),
        });
        if let Some(record) = observed.readable_record() {
            trim_history(&mut spec, record, settings.rollouts.history_limit);
            trim_requests(&mut spec, observed, record);
        }
        Ok(Self { revision: Some(encoded), ..Self::of_spec(spec) })
    }

    /// The `Tenancy` to create for the `observed` lease, which has none.
    pub fn new_tenancy(&self, observed: &Observed, manifest_namespace: &str) -> Value {
        let lease = &self.spec.lease;
        let mut metadata = revision::record_metadata(lease, manifest_namespace, &lease.namespace());
        if observed.namespace().is_some() {
            put(&mut metadata, &["annotations", CHECKPOINT_ANNOTATION], FIRST_CHECKPOINT);
        }
        json!({"apiVersion": Tenancy::api_version(&()), "kind": Tenancy::kind(&()), "metadata": metadata, "spec": self.spec})
    }

    /// Puts `revision` in place of the change's own, which has the same number.
    pub(super) fn replace_revision(&mut self, revision: Revision, settings: &Settings) {
        let encoded = self.revision.insert(revision.encode(&settings.manifest_namespace));
        if let Some(entry) = self.spec.revisions.last_mut() {
            entry.secret.clone_from(&encoded.name);
        }
    }
}

/// Drops the entries that are older than the last `limit`, unless the lease may still need their revisions.
fn trim_history(spec: &mut TenancySpec, LeaseRecord { spec: old, status, .. }: &LeaseRecord, limit: usize) {
    let fleet_way_back = old.fleet.as_ref().and_then(|fleet| fleet.before);
    // The revision before this one may be running, and the status may not say so yet.
    let is_needed = |number| {
        [Some(old.revision), status.deployed, fleet_way_back].contains(&Some(number))
            || status.fallback.values().any(|kept| *kept == number)
    };
    let excess = spec.revisions.len().saturating_sub(limit);
    spec.revisions = mem::take(&mut spec.revisions)
        .into_iter()
        .enumerate()
        .filter(|(index, entry)| *index >= excess || is_needed(entry.number))
        .map(|(_, entry)| entry)
        .collect();
}

/// Forgets the resized requests of templates that are out of use. Such a template may be rendered again one day, and must
/// not get requests from long ago.
fn trim_requests(spec: &mut TenancySpec, observed: &Observed, record: &LeaseRecord) {
    let fallback = record.status.fallback.iter().filter_map(|(name, number)| observed.revision(*number)?.service(name));
    let in_use: Vec<_> = lease_allocation::services(observed)
        .into_iter()
        .chain(fallback)
        .filter_map(|(_, pinned)| pinned.id.as_ref())
        .collect();
    spec.requests
        .retain(|digest, requests| in_use.contains(&digest) || record.spec.requests.get(digest) != Some(requests));
}
