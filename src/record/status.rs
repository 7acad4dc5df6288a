//! A `Tenancy`'s status, which the lease controller writes.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{canary::CanaryStatuses, domain::DomainStatus};
use crate::manifest::service::ServiceName;

/// How a lease is doing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct TenancyStatus {
    pub observed_generation: i64,
    /// The lease's state: Deploying, Running, Degraded, Failed, Suspended, Closing or Closed.
    pub phase: String,
    /// Whether its pods answer, however its last update went: serving, partial or down.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub serving: String,
    /// The first thing that is wrong or awaited, in one word such as OOMKilled. `leasehold status` has it in full.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[schemars(with = "Vec<super::schema::Condition>")]
    pub conditions: Vec<Condition>,
    pub revisions: Vec<RevisionStatus>,
    /// The last revision that became ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployed: Option<u32>,
    /// The revision that each service runs if the wanted one fails.
    pub fallback: BTreeMap<ServiceName, u32>,
    /// When the timeouts of the pending revision began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::schema::Time>")]
    pub progressing_since: Option<Time>,
    /// A digest of the spec that those timeouts began for, without its list of commands.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub progressing_spec: String,
    /// The services whose new image has been pre-pulled, each with the pending revision that needs it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub prepulled: BTreeMap<ServiceName, u32>,
    /// Where each service's canary stands.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rollouts: CanaryStatuses,
    /// What DNS last said of each of the tenant's own hosts.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub domains: BTreeMap<String, DomainStatus>,
    /// The node ports that the lease has had, so that it gets them again.
    pub node_ports: Vec<NodePort>,
    /// When the last of the lease's objects was gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::schema::Time>")]
    pub closed_at: Option<Time>,
    /// The Events that are owed for verdicts in this status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unpublished_events: Vec<PendingEvent>,
}

impl TenancyStatus {
    /// The status of the revision with this number, once the lease controller has seen it.
    pub fn revision(&self, number: u32) -> Option<&RevisionStatus> {
        self.revisions.iter().find(|revision| revision.number == number)
    }

    /// The state of the revision with this number. One that the lease controller has not seen yet is pending.
    pub fn state_of(&self, number: u32) -> RevisionState {
        self.revision(number).map_or(RevisionState::Pending, |revision| revision.state)
    }

    /// The condition of this type.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }
}

/// Something that happened to a lease, and is worth a Kubernetes Event.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct PendingEvent {
    /// The record's generation when it happened.
    pub generation: i64,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

/// How one revision has fared.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RevisionStatus {
    pub number: u32,
    pub state: RevisionState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::schema::Time>")]
    pub deployed_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<RevisionFailure>,
}

/// The verdict on a revision. It is pending until it is deployed, fails, or is superseded by a newer one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RevisionState {
    Pending,
    Deployed,
    Failed,
    Superseded,
}

impl RevisionState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Deployed => "deployed",
            Self::Failed => "failed",
            Self::Superseded => "superseded",
        }
    }
}

/// Why a revision failed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct RevisionFailure {
    pub service: ServiceName,
    /// The cause in one word: ImagePull, Crashing, Stalled, TimedOut, Rejected, Analysis, Job or Aborted.
    pub reason: String,
    pub message: String,
    pub events: Vec<String>,
    /// The container's last lines.
    pub logs: Vec<String>,
}

/// A node port that was given to one of the lease's Services.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodePort {
    /// The name of the Kubernetes Service.
    pub service: String,
    pub port: u32,
    pub protocol: String,
    pub target_port: u32,
    #[serde(rename = "nodePort")]
    pub number: u32,
}

/// The type of the condition that says whether every service has its pods.
pub(crate) const READY: &str = "Ready";

/// The type of the condition that says whether a revision is pending.
pub(crate) const PROGRESSING: &str = "Progressing";

/// The type of the condition that says whether the last reconcile could write all that it planned.
pub(crate) const RECONCILED: &str = "Reconciled";

/// The type of the condition that says that a node with the lease's pods is lost or due for maintenance. It is absent
/// otherwise.
pub(crate) const DISRUPTED: &str = "Disrupted";

/// The type of the condition that says that the provider has given notice on chain. It is absent otherwise.
pub(crate) const RECLAIMING: &str = "Reclaiming";

/// The type of the condition that says that the deployment's funds are about to run out. It is absent otherwise.
pub(crate) const FUNDS_LOW: &str = "FundsLow";

/// The types of the conditions that a tenant is warned of for as long as they are there.
pub(crate) const WARNINGS: [&str; 3] = [DISRUPTED, FUNDS_LOW, RECLAIMING];

impl TenancyStatus {
    pub fn is_ready(&self) -> bool {
        self.condition(READY).is_some_and(|condition| condition.status == "True")
    }

    /// The [`RECONCILED`] condition, if the last reconcile could not do all that it should.
    pub fn held_up(&self) -> Option<&Condition> {
        self.condition(RECONCILED).filter(|condition| condition.status == "False")
    }

    /// The latest generation that clients are told has been seen. Whoever waits for a verdict then finds its Event.
    pub fn reported_generation(&self) -> i64 {
        self.unpublished_events.first().map_or(self.observed_generation, |owed| owed.generation - 1)
    }
}

impl RevisionFailure {
    /// The failure in one line, with its service if it has one.
    pub fn summary(&self) -> String {
        if self.service.is_empty() {
            self.message.clone()
        } else {
            format!("service {}: {}", self.service, self.message)
        }
    }
}
