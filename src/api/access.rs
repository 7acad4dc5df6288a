//! Finds out who makes a call, and keeps a read-only credential to the calls that it may make.

use subtle::ConstantTimeEq;
use tonic::{Code, Request, Status, transport::server::UdsConnectInfo};
use x509_parser::{certificate::X509Certificate, prelude::FromDer};

use super::refusal::refusal;
use crate::{
    base::json::non_empty, client::dial::USER_HEADER, intake::request::Attribution, net::bearer::bearer_token,
    record::audit::Actor,
};

/// The organization in the subject of a client certificate that is read-only.
const READ_ONLY_ORGANIZATION: &str = "leasehold:read-only";
/// The most characters of a name that a history shows.
const MAX_NAME_CHARS: usize = 64;

/// The calls that change nothing, run nothing and show no secret. A new call is refused until it is listed here.
///
/// Logs may hold any secret, and settings a node's API key. A plan tells whether a guess at an env value is right.
const READ_ONLY_CALLS: [&str; 25] = [
    "/leasehold.operator.v1.Blocks/List",
    "/leasehold.operator.v1.Blocks/Preview",
    "/leasehold.operator.v1.Fleet/List",
    "/leasehold.operator.v1.Inventory/Capacity",
    "/leasehold.operator.v1.Inventory/Fit",
    "/leasehold.operator.v1.Market/Explain",
    "/leasehold.operator.v1.Market/Report",
    "/leasehold.operator.v1.Market/Status",
    "/leasehold.operator.v1.Nodes/Survey",
    "/leasehold.operator.v1.Operator/Events",
    "/leasehold.operator.v1.Operator/History",
    "/leasehold.operator.v1.Operator/List",
    "/leasehold.operator.v1.Operator/ListBrokenWatches",
    "/leasehold.operator.v1.Operator/ListClaims",
    "/leasehold.operator.v1.Operator/Status",
    "/leasehold.operator.v1.Operator/Top",
    "/leasehold.operator.v1.Operator/Version",
    "/leasehold.operator.v1.Operator/Watch",
    "/leasehold.operator.v1.Operator/WatchAll",
    "/leasehold.operator.v1.Rollouts/Status",
    "/leasehold.operator.v1.Tuner/Advise",
    "/leasehold.operator.v1.Tuner/Plan",
    "/leasehold.operator.v1.Tuner/Status",
    "/leasehold.operator.v1.Tuner/Usage",
    "/leasehold.location.v1.Location/Survey",
];
/// How the paths of health checks and of reflection begin.
const STANDARD_SERVICES: [&str; 2] = ["/grpc.health.", "/grpc.reflection."];
/// The calls that are not logged. A fleet repeats its directives, and each lease's history has those that count.
const UNLOGGED_CALLS: [&str; 1] = ["/leasehold.location.v1.Location/Follow"];

/// The path of a call, which tonic hides from an interceptor.
#[derive(Clone)]
struct CallPath(String);

/// Keeps the path of `request` for [`Gate::admit`].
pub(super) fn note_path<Body>(mut request: http::Request<Body>) -> http::Request<Body> {
    let path = CallPath(request.uri().path().into());
    request.extensions_mut().insert(path);
    request
}

/// What a credential allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Full,
    ReadOnly,
}

/// A client that has been admitted.
#[derive(Clone)]
pub(super) struct ApiCaller {
    pub actor: Actor,
    pub role: Role,
}

impl ApiCaller {
    /// The caller of `request`. One that has passed no [`Gate`] is this process's own fleet controller.
    pub fn of<T>(request: &Request<T>) -> Self {
        request.extensions().get::<Self>().cloned().unwrap_or_else(|| Self { actor: Actor::fleet(), role: Role::Full })
    }

    /// The attribution of a command that it gives for this `reason`.
    pub fn because(&self, reason: &str) -> Attribution {
        Attribution { actor: self.actor.clone(), reason: reason.into() }
    }
}

/// The credentials that one listener takes.
#[derive(Clone)]
pub(super) enum Gate {
    /// A Unix socket, which its file mode guards.
    Socket,
    /// TLS, with these bearer tokens or with a client certificate.
    Tls { token: Option<String>, read_only_token: Option<String> },
}

impl Gate {
    /// Lets a call through with its [`ApiCaller`], or refuses it.
    pub fn admit(&self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let (credential, role) = self.credential(&request).ok_or_else(|| {
            let message = "the daemon does not know this client; give its token with --token-file, or a certificate \
                           with --client-cert";
            refusal(Code::Unauthenticated, "UNAUTHENTICATED", message)
        })?;
        let user = request.metadata().get(USER_HEADER).and_then(|value| value.to_str().ok()).map(short_name);
        let actor = Actor::operator(&credential, user.as_deref().and_then(non_empty));

        let path = request.extensions().get::<CallPath>().map_or("", |path| &path.0);
        if !READ_ONLY_CALLS.contains(&path) && !STANDARD_SERVICES.iter().any(|start| path.starts_with(start)) {
            if role == Role::ReadOnly {
                let message = "this credential is read-only, and the call changes something, runs something or can \
                               show a secret; use a full credential";
                return Err(refusal(Code::PermissionDenied, "READ_ONLY", message));
            }
            if !UNLOGGED_CALLS.contains(&path) {
                tracing::info!(call = path, caller = actor.as_str(), "called");
            }
        }
        request.extensions_mut().insert(ApiCaller { actor, role });
        Ok(request)
    }

    /// The name and the role of the credential that `request` has. Of two, the one that allows more counts.
    fn credential(&self, request: &Request<()>) -> Option<(String, Role)> {
        let Self::Tls { token, read_only_token } = self else {
            let peer = request.extensions().get::<UdsConnectInfo>().and_then(|connection| connection.peer_cred);
            return Some((peer.map_or("socket".into(), |peer| format!("socket (uid {})", peer.uid())), Role::Full));
        };
        let given = request.metadata().get("authorization").and_then(|value| bearer_token(value.to_str().ok()?));
        let is_given = |token: &Option<String>| {
            token.as_deref().zip(given).is_some_and(|(token, given)| token.as_bytes().ct_eq(given.as_bytes()).into())
        };
        // A client certificate is there only if the handshake has verified it.
        let certificate = request.peer_certs().and_then(|chain| certificate_credential(chain.first()?));
        match certificate {
            Some((_, Role::Full)) => certificate,
            _ if is_given(token) => Some(("token".into(), Role::Full)),
            None if is_given(read_only_token) => Some(("read-only token".into(), Role::ReadOnly)),
            _ => certificate,
        }
    }
}

/// The name and the role in a client certificate's subject.
fn certificate_credential(der: &[u8]) -> Option<(String, Role)> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    let subject = certificate.subject();
    let is_read_only = subject.iter_organization().any(|name| name.as_str() == Ok(READ_ONLY_ORGANIZATION));
    let name = subject.iter_common_name().find_map(|name| name.as_str().ok()).unwrap_or_default();
    let credential = format!("certificate {}", short_name(name)).trim_end().into();
    Some((credential, if is_read_only { Role::ReadOnly } else { Role::Full }))
}

fn short_name(name: &str) -> String {
    name.trim().chars().filter(|character| !character.is_control()).take(MAX_NAME_CHARS).collect()
}
