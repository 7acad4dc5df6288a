//! The routes under `/v1`, and the parameters that each takes.

use serde_json::{Value, json};

/// A route under `/v1`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Route {
    /// `/v1` itself, which lists the others.
    Index,
    Lease,
    Caller,
    Peers,
    Ranks,
    Env,
    Deployment,
    Provider,
    Notices,
    Identity,
    Files,
}

impl Route {
    pub const ALL: [Self; 11] = [
        Self::Lease,
        Self::Caller,
        Self::Peers,
        Self::Ranks,
        Self::Env,
        Self::Deployment,
        Self::Provider,
        Self::Notices,
        Self::Identity,
        Self::Files,
        Self::Index,
    ];

    /// The route's name in a path, and what it serves.
    pub fn description(self) -> (&'static str, &'static str) {
        match self {
            Self::Index => ("", "These routes"),
            Self::Lease => ("lease", "The caller's lease, with its services, its price and its funds"),
            Self::Caller => ("self", "The calling pod"),
            Self::Peers => ("peers", "The lease's pods"),
            Self::Ranks => ("ranks", "Each service's pods by rank, as in /v1/ranks/SERVICE/RANK"),
            Self::Env => ("env", "Quoted export lines for a shell"),
            Self::Deployment => ("deployment", "The deployment's groups, and its open leases on every provider"),
            Self::Provider => ("provider", "The provider's address, host and attributes"),
            Self::Notices => ("notices", "What is about to happen to the calling pod"),
            Self::Identity => ("identity", "An OpenID Connect token for the calling pod, signed by the provider"),
            Self::Files => {
                ("files", "The other routes' replies at once, as the sidecar of a policy's files reads them")
            }
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|route| route.description().0 == name)
    }

    /// The parameters that it takes besides `wait`.
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::Peers | Self::Env => &["service", "ready", "until"],
            Self::Ranks => &["until"],
            Self::Notices => &["kind", "until"],
            Self::Identity => &["audience"],
            Self::Files => &["service", "until", "audience"],
            Self::Index | Self::Lease | Self::Caller | Self::Deployment | Self::Provider => &[],
        }
    }

    /// Whether a path may go on after its name.
    pub fn has_parts(self) -> bool {
        !matches!(self, Self::Index | Self::Env | Self::Identity | Self::Files)
    }

    /// Whether two pods of a lease may get different answers.
    pub fn is_about_caller(self) -> bool {
        matches!(self, Self::Caller | Self::Env | Self::Notices | Self::Identity | Self::Files)
    }
}

/// The document of `/v1`.
pub(super) fn index() -> Value {
    let describe = |route: Route| {
        let (name, summary) = route.description();
        let parameters = [route.parameters(), &["wait"]].concat();
        json!({"path": format!("/v1/{name}").trim_end_matches('/'), "summary": summary, "parameters": parameters})
    };
    json!({"routes": Route::ALL.map(describe), "openapi": "/openapi.json"})
}
