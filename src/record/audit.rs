//! A lease's audit trail: the commands that it has carried out, and who gave them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text_type::text_type;

/// How many entries are kept of each [`Share`].
const MAX_ENTRIES_PER_SHARE: usize = 40;
const TENANT: &str = "tenant";

/// The command of an entry that records a program's run in one of the lease's pods.
pub(crate) const EXEC: &str = "exec";

text_type! {
    /// Who gave a command, in words.
    pub(crate) struct Actor;
}

impl Actor {
    /// The lease's owner, through the gateway.
    pub fn tenant() -> Self {
        Self(TENANT.into())
    }

    /// The daemon, acting on what the chain shows.
    pub fn chain() -> Self {
        Self("chain".into())
    }

    /// The daemon, acting on what DNS shows.
    pub fn dns() -> Self {
        Self("dns".into())
    }

    /// A fleet's driving daemon.
    pub fn fleet() -> Self {
        Self("fleet".into())
    }

    /// A client of the operator API. The daemon has verified its `credential`, and takes its word for the `user`.
    pub fn operator(credential: &str, user: Option<&str>) -> Self {
        match user {
            Some(user) => Self(format!("{user} via {credential}")),
            None => Self(credential.into()),
        }
    }
}

impl Default for Actor {
    /// The actor of a request that a replica of an earlier release has forwarded.
    fn default() -> Self {
        Self("unknown".into())
    }
}

/// One command that the lease has carried out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct AuditEntry {
    #[schemars(with = "super::schema::Time")]
    pub at: Time,
    /// The command, such as deploy or suspend.
    pub command: String,
    /// Who gave it: tenant, chain, dns, fleet, or an operator's credential.
    pub caller: Actor,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The revision that the lease wanted afterwards.
    pub revision: u32,
}

/// A part of the trail with a limit of its own, so that a flood of one kind cannot push the others out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Share {
    Tenant,
    Exec,
    Other,
}

impl AuditEntry {
    fn share(&self) -> Share {
        if self.caller.as_str() == TENANT {
            Share::Tenant
        } else if self.command == EXEC {
            Share::Exec
        } else {
            Share::Other
        }
    }
}

/// The latest commands, oldest first. Each is stored in the same write as its effect.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct AuditTrail(Vec<AuditEntry>);

impl AuditTrail {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn entries(&self) -> &[AuditEntry] {
        &self.0
    }

    /// Adds `entry`, and forgets the oldest of its share beyond the limit.
    pub fn add(&mut self, entry: AuditEntry) {
        let is_same_share = |known: &AuditEntry| known.share() == entry.share();
        if self.0.iter().filter(|known| is_same_share(known)).count() >= MAX_ENTRIES_PER_SHARE
            && let Some(oldest) = self.0.iter().position(is_same_share)
        {
            self.0.remove(oldest);
        }
        self.0.push(entry);
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn neither_a_tenant_nor_shells_push_a_suspension_out() {
        let entry = |command: &str, caller: Actor, revision| AuditEntry {
            at: Time(Timestamp::UNIX_EPOCH),
            command: command.into(),
            caller,
            reason: String::new(),
            revision,
        };
        // A user who calls itself "tenant" is still an operator.
        let operator = || Actor::operator("token", Some("tenant"));
        let mut trail = AuditTrail::default();
        trail.add(entry("suspend", operator(), 0));
        for revision in 1..=100 {
            trail.add(entry("deploy", Actor::tenant(), revision));
            trail.add(entry(EXEC, operator(), revision));
        }
        assert_eq!(trail.entries().len(), 1 + 2 * MAX_ENTRIES_PER_SHARE);
        assert_eq!(trail.entries()[0].command, "suspend");
        assert_eq!(trail.entries()[1].revision, 61);
    }
}
