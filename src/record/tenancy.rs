//! The `Tenancy`: a lease's record. Intake writes its spec, and the lease controller its status.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    audit::AuditTrail,
    cause::Cause,
    checkpoint::{CHECKPOINT_ANNOTATION, Checkpoint, FIRST_CHECKPOINT, Provenance, RestorePoint},
    error::RecordError,
    format::{self, FORMAT},
    handled_requests::HandledRequests,
    membership::Membership,
    requests::Requests,
    resource::RawResource,
    status::{RevisionState, RevisionStatus, TenancyStatus},
    template::TemplateId,
};
use crate::{
    base::{identity::ObjectIdentity, json::text_at},
    builder::object::{Kind, ObjectKey},
    lease::{LeaseId, dns::short_digest},
    manifest::service::ServiceName,
};

/// What a lease should be.
#[derive(CustomResource, Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "leasehold.dev",
    version = "v1alpha1",
    kind = "Tenancy",
    plural = "tenancies",
    shortname = "tn",
    category = "leasehold",
    namespaced,
    status = "TenancyStatus",
    doc = "An Akash lease that Leasehold runs. Change it through the operator API; deleting it does not close the lease.",
    printcolumn = r#"{"name":"DSEQ","type":"string","jsonPath":".metadata.labels.akash\\.network/lease\\.id\\.dseq"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Wanted","type":"integer","jsonPath":".spec.revision"}"#,
    printcolumn = r#"{"name":"Deployed","type":"integer","jsonPath":".status.deployed"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Owner","type":"string","jsonPath":".metadata.labels.akash\\.network/lease\\.id\\.owner"}"#,
    printcolumn = r#"{"name":"Serving","type":"string","jsonPath":".status.serving"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.reason"}"#,
    printcolumn = r#"{"name":"Lease","type":"string","jsonPath":".spec.lease","priority":1}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TenancySpec {
    /// The format of this record.
    pub format: u32,
    /// The lease's id, as owner/dseq/gseq/oseq/provider.
    #[schemars(with = "String")]
    pub lease: LeaseId,
    /// Whether the lease should run, be suspended or be closed.
    pub state: DesiredState,
    /// Why the lease was suspended or closed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The revision to run.
    pub revision: u32,
    /// The revisions that are kept, oldest first.
    #[serde(default)]
    pub revisions: Vec<RevisionEntry>,
    /// The tenant's own hosts in the wanted revision, reserved from the moment it is accepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// The hosts that the lease accepts and may not have, as another tenant had them first or has proven to own them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub contested: Vec<String>,
    /// The hosts that the lease has given up and that no other owner may have yet, latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub released: Vec<ReleasedHost>,
    /// The leased IPs that were migrated to this lease, by sharing key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, String>,
    /// Whether the manifest came from the tenant, while the chain had the lease.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_chain: bool,
    /// The requests that pods get in place of their template's own, by the template's digest.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<TemplateId, Requests>,
    /// The latest change of commit levels that moved the lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuned: Option<Tuned>,
    /// Set if the lease was taken over from the Go provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Adopted>,
    /// What the current rollout has been told: to pause, to go on or to abort.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "steering")]
    pub rollout_control: Option<RolloutControl>,
    /// Set if the lease is part of a fleet's application.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<Membership>,
    /// The time until which close jobs may delay the lease's removal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::schema::Time>")]
    pub close_jobs_until: Option<Time>,
    /// Whether the lease was closed because it is no longer paid for. Its pods then get no extra time to stop.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unpaid: bool,
    /// The ids of the latest requests that changed this record.
    #[serde(default, skip_serializing_if = "HandledRequests::is_empty")]
    pub handled_requests: HandledRequests,
    /// The latest commands that the lease has carried out, with their callers.
    #[serde(default, skip_serializing_if = "AuditTrail::is_empty")]
    pub commands: AuditTrail,
}

impl TenancySpec {
    /// The spec of an active lease that has no revision yet.
    pub fn new(lease: LeaseId) -> Self {
        Self {
            format: FORMAT,
            lease,
            state: DesiredState::Active,
            reason: String::new(),
            revision: 0,
            revisions: Vec::new(),
            hosts: Vec::new(),
            contested: Vec::new(),
            released: Vec::new(),
            addresses: BTreeMap::new(),
            on_chain: false,
            requests: BTreeMap::new(),
            tuned: None,
            adopted: None,
            rollout_control: None,
            fleet: None,
            close_jobs_until: None,
            unpaid: false,
            handled_requests: HandledRequests::default(),
            commands: AuditTrail::default(),
        }
    }

    /// The revision that the request with this id made, if it is still kept.
    pub fn revision_made_by(&self, request: &str) -> Option<u32> {
        self.revisions.iter().find(|entry| entry.request == request).map(|entry| entry.number)
    }

    /// Whether the request with this id has changed the record.
    pub fn has_handled(&self, request: &str) -> bool {
        self.handled_requests.contains(request) || self.revision_made_by(request).is_some()
    }

    /// Whether `claim` is that of a contested host.
    pub fn is_contested(&self, (kind, name): &ObjectKey) -> bool {
        *kind == Kind::ProviderHost && self.contested.contains(name)
    }

    /// Whether the wanted revision goes back to an earlier one.
    pub fn is_rolling_back(&self) -> bool {
        self.revisions.last().is_some_and(|entry| entry.cause.is_rollback())
    }
}

/// What the update to one revision has been told.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct RolloutControl {
    /// The revision that was told so. A later one starts afresh.
    pub revision: u32,
    pub paused: bool,
    /// Whether all remaining steps are skipped.
    pub full: bool,
    pub aborted: bool,
    /// The step that may end now, by service.
    pub promoted: BTreeMap<ServiceName, u32>,
}

/// The room that admission has granted to a revision beyond its lease, for as long as it is pending.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct SurgeAllowance {
    /// The most pods that each service's canary may have.
    pub canaries: BTreeMap<ServiceName, u32>,
    /// The extra pods of each service's rolling update.
    pub surges: BTreeMap<ServiceName, u32>,
    /// The services that have a pod for their jobs.
    pub jobs: BTreeSet<ServiceName>,
}

impl SurgeAllowance {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// How many pods `service` may have beyond its leased count.
    pub fn extra_pods(&self, service: &ServiceName) -> u32 {
        self.canaries.get(service).or(self.surges.get(service)).copied().unwrap_or(0)
    }
}

/// How the lease stands since it was taken over from the Go provider.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Adopted {
    /// Whether it has Leasehold's network policies, and no longer those that it was found with.
    pub tightened: bool,
    /// The spec of its base network policy as it was found, in JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// A digest of each service as it was found, by which an unchanged one is known if every revision is lost.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub services: BTreeMap<ServiceName, String>,
}

/// A hostname that is held for the lease's owner for a while after the lease gave it up.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ReleasedHost {
    pub host: String,
    #[schemars(with = "super::schema::Time")]
    pub until: Time,
}

/// The last time that a change of commit levels moved the lease, and how it was doing then.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Tuned {
    /// The id of the change.
    pub change: String,
    /// The wave that moved it, counted from 0. It is absent once an abort has moved it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wave: Option<u32>,
    #[schemars(with = "super::schema::Time")]
    pub at: Time,
    /// The revision that it wanted after the move.
    pub revision: u32,
    /// The revision before, if the move gave it new pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarted_from: Option<u32>,
    /// The requests to go back to, by the template's digest.
    #[serde(default)]
    pub before: BTreeMap<TemplateId, Requests>,
    pub was_healthy: bool,
    /// Whether the move gave it Leasehold's network policies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tightened: bool,
    /// The restart count of each pod that had already restarted or been evicted, by uid.
    #[serde(default)]
    pub restarts: BTreeMap<String, u32>,
}

/// What the tenant, the operator or the chain wants of a lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum DesiredState {
    Active,
    Suspended,
    Closed,
}

/// A revision as the lease's history lists it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RevisionEntry {
    pub number: u32,
    /// The name of the Secret that holds the revision.
    pub secret: String,
    /// The hash of the revision's manifest.
    pub version: String,
    /// What made it: a deploy, a rollback or a restart.
    #[schemars(with = "String")]
    pub cause: Cause,
    #[schemars(with = "super::schema::Time")]
    pub created_at: Time,
    /// The id of the request that made it, so that a retry makes no second one.
    pub request: String,
    #[serde(default, skip_serializing_if = "SurgeAllowance::is_empty")]
    pub allowance: SurgeAllowance,
    /// The services that did not get the extra pods that their policy asks for, each with the warning that says why.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub updated_in_place: BTreeMap<ServiceName, String>,
}

impl TenancyStatus {
    /// The status of a lease that has none stored yet. An adopted revision counts as deployed, however its pods are
    /// doing.
    pub fn initial(spec: &TenancySpec) -> Self {
        let found = spec.revisions.iter().find(|entry| entry.cause == Cause::Adopt);
        let deployed = |entry: &RevisionEntry| RevisionStatus {
            number: entry.number,
            state: RevisionState::Deployed,
            deployed_at: Some(entry.created_at.clone()),
            failure: None,
        };
        Self {
            deployed: found.map(|entry| entry.number),
            revisions: found.map(deployed).into_iter().collect(),
            ..Self::default()
        }
    }
}

/// A `Tenancy` as it was read from the cluster.
#[derive(Clone, PartialEq)]
pub(crate) struct LeaseRecord {
    pub uid: String,
    pub resource_version: String,
    /// The generation of the spec, which rises with each change to it.
    pub generation: i64,
    pub spec: TenancySpec,
    /// Its status. A restored record's comes from its checkpoint.
    pub status: TenancyStatus,
    pub provenance: Provenance,
    /// The value of its [`CHECKPOINT_ANNOTATION`].
    pub checkpoint: Option<Box<str>>,
}

impl LeaseRecord {
    /// Whether the wanted revision has failed, or has been aborted and is about to.
    pub fn has_failed(&self) -> bool {
        self.is_aborting() || self.status.state_of(self.spec.revision) == RevisionState::Failed
    }

    /// Whether the wanted revision has been aborted and is not yet marked failed.
    pub fn is_aborting(&self) -> bool {
        let wanted = self.spec.revision;
        let is_aborted =
            self.spec.rollout_control.as_ref().is_some_and(|control| control.revision == wanted && control.aborted);
        is_aborted && self.status.state_of(wanted) == RevisionState::Pending
    }

    /// When the timeouts of the pending revision began. `None` if a change of the spec since then starts them anew.
    ///
    /// A command that is only noted, such as an `exec`, is no such change.
    pub fn timeouts_began(&self) -> Option<&Time> {
        let since = self.status.progressing_since.as_ref()?;
        let is_unchanged =
            self.status.observed_generation == self.generation || self.status.progressing_spec == self.spec_digest();
        is_unchanged.then_some(since)
    }

    /// A digest of what the spec asks for, which leaves out the commands and requests that it has noted.
    pub fn spec_digest(&self) -> String {
        let asked = TenancySpec {
            commands: AuditTrail::default(),
            handled_requests: HandledRequests::default(),
            ..self.spec.clone()
        };
        short_digest(serde_json::to_vec(&asked).unwrap_or_default(), 16)
    }

    /// Whether it came from a backup, and is not known to agree with what runs.
    pub fn is_restored(&self) -> bool {
        matches!(self.provenance, Provenance::Restored | Provenance::Held(_))
    }

    /// The checkpoint to write before `status` is stored, unless the record has it already or needs none.
    pub fn checkpoint_due(&self, status: &TenancyStatus, held: Option<RestorePoint>) -> Option<String> {
        let checkpoint = Checkpoint::new(&self.uid, status, held);
        // A record with no status would take the checkpoint for its status, which would lose the Events that are owed.
        let is_first_status = self.status.observed_generation == 0 && !self.is_restored() && held.is_none();
        if is_first_status || (self.checkpoint.is_none() && checkpoint.is_blank()) {
            return None;
        }
        Some(checkpoint.encode()).filter(|new| self.checkpoint.as_deref() != Some(new))
    }

    /// The checkpoint to write as soon as a record with the [`FIRST_CHECKPOINT`] is created. That one names no uid, so a
    /// restored copy of it would be trusted, and `adopt` makes such records long before a daemon may run.
    pub fn in_place_of_first_checkpoint(&self) -> Option<String> {
        (self.checkpoint.as_deref() == Some(FIRST_CHECKPOINT)).then(|| self.checkpoint_for_backup())
    }

    /// The checkpoint that a backup of this record should have.
    pub fn checkpoint_for_backup(&self) -> String {
        Checkpoint::new(&self.uid, &self.status, None).encode()
    }

    /// Reads a `Tenancy` as the API server gives it.
    pub fn read(tenancy: &Value) -> Result<Self, RecordError> {
        let RawResource { identity, spec, status } = RawResource::of(tenancy);
        format::check_spec(spec)?;
        let damaged = |part, error: serde_json::Error| RecordError::DamagedTenancy { part, cause: error.to_string() };
        let spec = TenancySpec::deserialize(spec).map_err(|error| damaged("spec", error))?;
        if identity.name != spec.lease.namespace() {
            return Err(RecordError::MisnamedTenancy);
        }
        let status = Option::deserialize(status).map_err(|error| damaged("status", error))?;
        let checkpoint = text_at(tenancy, &["metadata", "annotations", CHECKPOINT_ANNOTATION]);
        let (provenance, status) = trace(&identity, &spec, status, checkpoint.and_then(Checkpoint::read));
        Ok(Self {
            uid: identity.uid,
            resource_version: identity.resource_version,
            generation: identity.generation,
            status: status.unwrap_or_else(|| TenancyStatus::initial(&spec)),
            spec,
            provenance,
            checkpoint: checkpoint.map(Into::into),
        })
    }
}

/// Works out where a `Tenancy` comes from, and which status goes with its spec.
fn trace(
    identity: &ObjectIdentity,
    spec: &TenancySpec,
    status: Option<TenancyStatus>,
    checkpoint: Option<Checkpoint>,
) -> (Provenance, Option<TenancyStatus>) {
    // `kubectl apply` of a backup puts an older spec under the status that is there.
    let newest_listed = spec.revisions.iter().map(|entry| entry.number).fold(spec.revision, u32::max);
    let is_overwritten = status.iter().flat_map(|status| &status.revisions).any(|known| known.number > newest_listed);
    if is_overwritten {
        return (Provenance::Restored, checkpoint.map(Checkpoint::into_status));
    }
    match checkpoint {
        None if status.is_none() && identity.generation == 1 => (Provenance::Unknown, None),
        None => (Provenance::Trusted, status),
        Some(first) if first.uid.is_empty() => (Provenance::Trusted, status),
        Some(copied) if copied.uid != identity.uid => (Provenance::Restored, Some(copied.into_status())),
        Some(own) => {
            // A revision that was made since the restore says what should run, and so ends the hold.
            let held = own.held.filter(|point| point.revision == spec.revision);
            (held.map_or(Provenance::Trusted, Provenance::Held), status.or_else(|| Some(own.into_status())))
        }
    }
}
