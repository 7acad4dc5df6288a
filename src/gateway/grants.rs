//! What a token's `leases` claim allows.

use std::{collections::HashSet, hash::Hash};

use serde::Deserialize;

use super::error::GatewayError;
use crate::lease::{Address, LeaseId};

/// A kind of call that a token can grant.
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

/// How a grant says what it allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum AccessLevel {
    /// It allows everything.
    Full,
    /// It allows the scopes that it lists.
    Scoped,
    /// It allows what its finer grants allow.
    Granular,
}

/// The `leases` claim. Its finer grants are each for one provider.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Grants {
    access: AccessLevel,
    scope: Option<Vec<Scope>>,
    permissions: Option<Vec<ProviderGrant>>,
}

/// What a token allows at one provider. Its finer grants are each for one deployment.
#[derive(Debug, Clone, Deserialize)]
struct ProviderGrant {
    provider: String,
    access: AccessLevel,
    scope: Option<Vec<Scope>>,
    deployments: Option<Vec<DeploymentGrant>>,
}

/// What a token allows for some services of one deployment.
#[derive(Debug, Clone, Deserialize)]
struct DeploymentGrant {
    dseq: u64,
    /// The group that it is for, or 0 for any.
    #[serde(default)]
    gseq: u32,
    /// The order that it is for, or 0 for any.
    #[serde(default)]
    oseq: u32,
    scope: Vec<Scope>,
    services: Vec<String>,
}

/// The services of one lease that a call may touch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum AllowedServices {
    All,
    Only(Vec<String>),
}

impl AllowedServices {
    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.iter().any(|allowed| allowed == name),
        }
    }

    /// Restricts the services to those in `asked`, if it names any. Each of them must be allowed already.
    pub fn narrowed(self, asked: Vec<String>) -> Result<Self, GatewayError> {
        if asked.is_empty() {
            Ok(self)
        } else if asked.iter().all(|name| self.has(name)) {
            Ok(Self::Only(asked))
        } else {
            Err(GatewayError::Unauthorized)
        }
    }
}

impl AccessLevel {
    /// Whether a grant has exactly the fields that this level calls for, and they are well formed.
    ///
    /// `finer` says whether its finer grants are well formed, and is `None` if it has none.
    fn is_consistent_with(self, scopes: Option<&[Scope]>, finer: Option<bool>) -> bool {
        match self {
            Self::Full => scopes.is_none() && finer.is_none(),
            Self::Scoped => scopes.is_some_and(|scopes| is_non_empty_set(scopes.iter())) && finer.is_none(),
            Self::Granular => scopes.is_none() && finer == Some(true),
        }
    }

    /// Whether a grant of this level, which lists `scopes`, allows `scope` without its finer grants.
    fn covers(self, scopes: Option<&[Scope]>, scope: Scope) -> bool {
        self == Self::Full || scopes.is_some_and(|scopes| scopes.contains(&scope))
    }
}

impl DeploymentGrant {
    fn is_well_formed(&self) -> bool {
        self.dseq > 0
            && (self.oseq == 0 || self.gseq > 0)
            && is_non_empty_set(self.scope.iter())
            && is_non_empty_set(self.services.iter())
    }

    fn applies_to(&self, lease: &LeaseId) -> bool {
        self.dseq == lease.dseq()
            && (self.gseq == 0 || self.gseq == lease.gseq())
            && (self.oseq == 0 || self.oseq == lease.oseq())
    }
}

impl ProviderGrant {
    fn is_well_formed(&self) -> bool {
        let finer = self
            .deployments
            .as_ref()
            .map(|grants| !grants.is_empty() && grants.iter().all(DeploymentGrant::is_well_formed));
        self.provider.parse::<Address>().is_ok() && self.access.is_consistent_with(self.scope.as_deref(), finer)
    }
}

impl Grants {
    /// The grants of a client certificate, which allow everything.
    pub const FULL: Self = Self { access: AccessLevel::Full, scope: None, permissions: None };

    /// Whether the claim keeps the rules of Akash's token format.
    pub fn is_well_formed(&self) -> bool {
        let finer = self.permissions.as_ref().map(|grants| {
            is_non_empty_set(grants.iter().map(|grant| &grant.provider))
                && grants.iter().all(ProviderGrant::is_well_formed)
        });
        self.access.is_consistent_with(self.scope.as_deref(), finer)
    }

    /// The services of `lease` for which `scope` is granted. It fails if there are none.
    pub fn for_lease(&self, scope: Scope, lease: &LeaseId) -> Result<AllowedServices, GatewayError> {
        self.allowed_services(scope, lease.provider(), |grant| grant.applies_to(lease))
    }

    /// Checks a call that is about a whole deployment. A grant for any of its groups or services is enough.
    pub fn for_deployment(&self, scope: Scope, provider: &Address, dseq: u64) -> Result<(), GatewayError> {
        self.allowed_services(scope, provider, |grant| grant.dseq == dseq)?;
        Ok(())
    }

    /// The services for which `scope` is granted at `provider`. Of the deployments' grants, `applies` picks those that
    /// count.
    fn allowed_services(
        &self,
        scope: Scope,
        provider: &Address,
        applies: impl Fn(&DeploymentGrant) -> bool,
    ) -> Result<AllowedServices, GatewayError> {
        if self.access.covers(self.scope.as_deref(), scope) {
            return Ok(AllowedServices::All);
        }
        let mut providers = self.permissions.iter().flatten();
        let here = providers.find(|grant| grant.provider == provider.as_str()).ok_or(GatewayError::Unauthorized)?;
        if here.access.covers(here.scope.as_deref(), scope) {
            return Ok(AllowedServices::All);
        }
        let matching = here.deployments.iter().flatten().filter(|grant| grant.scope.contains(&scope) && applies(grant));
        let services: Vec<String> = matching.flat_map(|grant| grant.services.clone()).collect();
        if services.is_empty() { Err(GatewayError::Unauthorized) } else { Ok(AllowedServices::Only(services)) }
    }
}

/// Whether there is at least one item, and none is repeated.
fn is_non_empty_set<T: Eq + Hash>(items: impl ExactSizeIterator<Item = T>) -> bool {
    let count = items.len();
    count > 0 && items.collect::<HashSet<_>>().len() == count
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
        let web = AllowedServices::Only(vec!["web".into()]);
        assert_eq!(granted(lease.provider(), with("oseq", json!(0))), Some(web.clone()));
        assert_eq!(granted(lease.owner(), with("oseq", json!(0))), None);
        for (key, value) in [("dseq", json!(2)), ("gseq", json!(2)), ("oseq", json!(2)), ("scope", json!(["shell"]))] {
            assert_eq!(granted(lease.provider(), with(key, value)), None, "{key}");
        }
        assert_eq!(web.narrowed(vec!["web".into(), "db".into()]), Err(GatewayError::Unauthorized));
    }
}
