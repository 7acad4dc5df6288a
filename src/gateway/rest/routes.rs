//! The table of REST and websocket routes, each with the scope that a token needs for it.

use std::sync::Arc;

use axum::{
    Extension, Router,
    handler::Handler,
    routing::{MethodRouter, any},
};

use super::handlers::{self, no_such_method, no_such_route};
use crate::{
    gateway::{grants::Scope, state::Gateway},
    identity::discovery::{CONFIGURATION_PATH, KEY_SET_PATH},
};

type Methods = MethodRouter<Arc<Gateway>>;

/// Builds the router. A path that is not listed here is answered with 404, and another method with 405. Neither may be
/// a 5xx, which Console sends again.
pub(super) fn router() -> Router<Arc<Gateway>> {
    let public = [
        ("/version", get(handlers::version)),
        ("/address", get(handlers::address)),
        ("/status", get(handlers::provider_status)),
        (CONFIGURATION_PATH, get(handlers::identity_document)),
        (KEY_SET_PATH, get(handlers::identity_document)),
    ];
    let about_a_deployment = [
        ("/deployment/{dseq}/manifest", Scope::SendManifest, put(handlers::send_manifest)),
        ("/hostname/migrate", Scope::HostnameMigrate, post(handlers::migrate_hostnames)),
        ("/endpoint/migrate", Scope::IpMigrate, post(handlers::migrate_endpoints)),
    ];
    let about_a_lease = [
        ("/manifest", Scope::GetManifest, get(handlers::manifest)),
        ("/status", Scope::Status, get(handlers::lease_status)),
        ("/service/{service}/status", Scope::Status, get(handlers::service_status)),
        ("/usage", Scope::Status, get(handlers::usage)),
        ("/rollout", Scope::Status, get(handlers::rollout)),
        ("/rollout/{command}", Scope::SendManifest, post(handlers::control_rollout)),
        ("/logs", Scope::Logs, get(handlers::logs)),
        ("/kubeevents", Scope::Events, get(handlers::events)),
        ("/shell", Scope::Shell, any(handlers::shell)),
        ("/attestation/quote", Scope::Attestation, post(handlers::attestation_quote)),
    ];

    let mut router = Router::new().fallback(no_such_route);
    for (path, methods) in public {
        router = router.route(path, methods);
    }
    for (path, scope, methods) in about_a_deployment {
        router = router.route(path, methods.layer(Extension(scope)));
    }
    for (path, scope, methods) in about_a_lease {
        router = router.route(&format!("/lease/{{dseq}}/{{gseq}}/{{oseq}}{path}"), methods.layer(Extension(scope)));
    }
    router
}

/// Routes GET alone to `handler`. axum's own `get` would also take HEAD.
fn get<T: 'static>(handler: impl Handler<T, Arc<Gateway>>) -> Methods {
    any(no_such_method).head(no_such_method).get(handler)
}

/// Routes PUT alone to `handler`.
fn put<T: 'static>(handler: impl Handler<T, Arc<Gateway>>) -> Methods {
    any(no_such_method).put(handler)
}

/// Routes POST alone to `handler`.
fn post<T: 'static>(handler: impl Handler<T, Arc<Gateway>>) -> Methods {
    any(no_such_method).post(handler)
}
