//! What a token's `leases` claim allows.

use std::{collections::HashSet, hash::Hash};

use serde::Deserialize;

use super::Refusal;
use crate::lease::{Address, LeaseId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Scope {
    SendManifest,
    GetManifest,
    Logs,
    Shell,
    Events,
    Status,
    Restart,
    HostnameMigrate,
    IpMigrate,
    Attestation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Access {
    Full,
    Scoped,
    Granular,
}

/// The claim, whose finer parts are each for one provider.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Grants {
    access: Access,
    scope: Option<Vec<Scope>>,
    permissions: Option<Vec<AtProvider>>,
}

#[derive(Debug, Clone, Deserialize)]
struct AtProvider {
    provider: String,
    access: Access,
    scope: Option<Vec<Scope>>,
    deployments: Option<Vec<AtDeployment>>,
}

#[derive(Debug, Clone, Deserialize)]
struct AtDeployment {
    dseq: u64,
    /// 0 for any.
    #[serde(default)]
    gseq: u32,
    #[serde(default)]
    oseq: u32,
    scope: Vec<Scope>,
    services: Vec<String>,
}

/// The services of one lease that a call may touch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Services {
    All,
    Only(Vec<String>),
}

impl Services {
    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.iter().any(|allowed| allowed == name),
        }
    }

    /// Those that are `asked` for, or all that are allowed if none is.
    pub fn narrowed(self, asked: Vec<String>) -> Result<Self, Refusal> {
        match asked {
            asked if asked.is_empty() => Ok(self),
            asked if asked.iter().all(|name| self.has(name)) => Ok(Self::Only(asked)),
            _ => Err(Refusal::Unauthorized),
        }
    }
}

fn is_a_set<T: Eq + Hash>(items: impl ExactSizeIterator<Item = T>) -> bool {
    let count = items.len();
    count > 0 && items.collect::<HashSet<_>>().len() == count
}

/// Whether it has exactly the fields that its `access` calls for. `finer` says whether its finer parts are sound.
fn is_consistent(access: Access, scope: Option<&Vec<Scope>>, finer: Option<bool>) -> bool {
    let scope = scope.map(|scope| is_a_set(scope.iter()));
    matches!(
        (access, scope, finer),
        (Access::Full, None, None) | (Access::Scoped, Some(true), None) | (Access::Granular, None, Some(true))
    )
}

fn covers(access: Access, granted: Option<&Vec<Scope>>, scope: Scope) -> bool {
    access == Access::Full || granted.is_some_and(|granted| granted.contains(&scope))
}

impl Grants {
    pub const FULL: Self = Self { access: Access::Full, scope: None, permissions: None };

    pub fn is_well_formed(&self) -> bool {
        let is_deployment = |d: &AtDeployment| {
            d.dseq > 0 && (d.oseq == 0 || d.gseq > 0) && is_a_set(d.scope.iter()) && is_a_set(d.services.iter())
        };
        let is_entry = |entry: &AtProvider| {
            let deployments = entry.deployments.as_ref().map(|all| !all.is_empty() && all.iter().all(is_deployment));
            entry.provider.parse::<Address>().is_ok() && is_consistent(entry.access, entry.scope.as_ref(), deployments)
        };
        let entries = self
            .permissions
            .as_ref()
            .map(|all| is_a_set(all.iter().map(|entry| &entry.provider)) && all.iter().all(is_entry));
        is_consistent(self.access, self.scope.as_ref(), entries)
    }

    fn find(
        &self,
        scope: Scope,
        provider: &Address,
        applies: impl Fn(&AtDeployment) -> bool,
    ) -> Result<Services, Refusal> {
        let here = self.permissions.iter().flatten().find(|entry| entry.provider == provider.as_str());
        if covers(self.access, self.scope.as_ref(), scope)
            || here.is_some_and(|here| covers(here.access, here.scope.as_ref(), scope))
        {
            return Ok(Services::All);
        }
        let deployments = here.into_iter().flat_map(|here| here.deployments.iter().flatten());
        let services: Vec<String> =
            deployments.filter(|d| d.scope.contains(&scope) && applies(d)).flat_map(|d| d.services.clone()).collect();
        if services.is_empty() { Err(Refusal::Unauthorized) } else { Ok(Services::Only(services)) }
    }

    pub fn for_lease(&self, scope: Scope, lease: &LeaseId) -> Result<Services, Refusal> {
        self.find(scope, lease.provider(), |d| {
            d.dseq == lease.dseq() && [0, lease.gseq()].contains(&d.gseq) && [0, lease.oseq()].contains(&d.oseq)
        })
    }

    /// For a call that is about a whole deployment.
    pub fn for_deployment(&self, scope: Scope, provider: &Address, dseq: u64) -> Result<(), Refusal> {
        self.find(scope, provider, |deployment| deployment.dseq == dseq).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_granular_grant_holds_for_its_provider_sequence_scope_and_services_only() {
        let lease = LeaseId::example();
        let granted = |provider: &Address, deployment| {
            let grants = json!({"access": "granular", "permissions": [{"provider": provider.as_str(), "access": "granular", "deployments": [deployment]}]});
            Grants::deserialize(grants).unwrap().for_lease(Scope::Logs, &lease).ok()
        };
        let with = |key: &str, value| {
            let mut deployment = json!({"dseq": 1, "gseq": 1, "scope": ["logs"], "services": ["web"]});
            deployment[key] = value;
            deployment
        };
        let web = Services::Only(vec!["web".into()]);
        assert_eq!(granted(lease.provider(), with("oseq", json!(0))), Some(web.clone()));
        assert_eq!(granted(lease.owner(), with("oseq", json!(0))), None);
        for (key, value) in [("dseq", json!(2)), ("gseq", json!(2)), ("oseq", json!(2)), ("scope", json!(["shell"]))] {
            assert_eq!(granted(lease.provider(), with(key, value)), None, "{key}");
        }
        assert_eq!(web.narrowed(vec!["web".into(), "db".into()]), Err(Refusal::Unauthorized));
    }
}
