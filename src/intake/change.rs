//! A change of a lease's record, decided and not stored yet.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    base::{diagnostic::Diagnostic, rejection::Rejection},
    capacity::lease_allocation,
    observed::lease::Observed,
    record::{
        cause::Cause,
        revision::{self, EncodedRevision, Revision},
        template::Rendering,
        tenancy::{LeaseRecord, RevisionEntry, SurgeAllowance, TenancySpec},
    },
    settings::Settings,
};

/// The revision is stored first, then the spec that lists it.
pub(crate) struct RecordChange {
    pub revision: Option<EncodedRevision>,
    /// The services whose templates are new in it, and how each was made.
    pub rendered: BTreeMap<String, Rendering>,
    /// Equal to the record's own if there is nothing to store.
    pub spec: TenancySpec,
    pub warnings: Vec<Diagnostic>,
}

impl RecordChange {
    pub fn of_spec(spec: TenancySpec) -> Self {
        Self { revision: None, rendered: BTreeMap::new(), spec, warnings: Vec::new() }
    }

    /// Makes `spec` want `revision`, for this cause and request id.
    pub fn listing(
        revision: Revision,
        mut spec: TenancySpec,
        (cause, request): (Cause, &str),
        observed: &Observed,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<Self, Rejection> {
        let (number, version) = (revision.number, revision.manifest.version().to_string());
        let encoded = revision.encode(&settings.manifest_namespace);
        if encoded.size > revision::MAX_REVISION_BYTES {
            return Err(Rejection::Invalid(format!(
                "the lease is too large for its record: with its pod templates it takes {} KiB, and the limit is {} KiB; move large env values and arguments into the image",
                encoded.size >> 10,
                revision::MAX_REVISION_BYTES >> 10,
            )));
        }
        let (secret, request) = (encoded.name.clone(), request.into());
        spec.revision = number;
        spec.revisions.push(RevisionEntry {
            number,
            secret,
            version,
            cause,
            created_at: Time(now),
            request,
            allowance: SurgeAllowance::default(),
        });
        if let Some(record) = observed.readable_record() {
            trim_history(&mut spec, record, settings.rollouts.history);
            trim_requests(&mut spec, observed, record);
        }
        Ok(Self { revision: Some(encoded), ..Self::of_spec(spec) })
    }

    /// `revision` has the number of the one that it replaces.
    pub(crate) fn replace_revision(&mut self, revision: Revision, settings: &Settings) {
        let encoded = self.revision.insert(revision.encode(&settings.manifest_namespace));
        if let Some(entry) = self.spec.revisions.last_mut() {
            entry.secret.clone_from(&encoded.name);
        }
    }
}

fn trim_history(spec: &mut TenancySpec, LeaseRecord { spec: old, status, .. }: &LeaseRecord, limit: usize) {
    // The revision before this one may be running, and the status may not say so yet.
    let needed = |number| {
        [Some(old.revision), status.deployed, old.fleet.as_ref().and_then(|fleet| fleet.before)].contains(&Some(number))
            || status.fallback.values().any(|kept| *kept == number)
    };
    let mut excess = spec.revisions.len().saturating_sub(limit);
    spec.revisions.retain(|entry| {
        let is_old = excess > 0;
        excess = excess.saturating_sub(1);
        !is_old || needed(entry.number)
    });
}

/// A template that is out of use may be rendered again one day, and must not get requests from long ago.
fn trim_requests(spec: &mut TenancySpec, observed: &Observed, record: &LeaseRecord) {
    let fallback = record.status.fallback.iter().filter_map(|(name, number)| observed.revision(*number)?.service(name));
    let in_use: Vec<_> = lease_allocation::services(observed)
        .into_iter()
        .chain(fallback)
        .filter_map(|(_, pinned)| pinned.digest.as_ref())
        .collect();
    spec.requests
        .retain(|digest, requests| in_use.contains(&digest) || record.spec.requests.get(digest) != Some(requests));
}
