//! The Secret that holds a service's registry login.

use data_encoding::BASE64;
use serde_json::{Value, json};

use crate::{
    base::json::{compact, non_empty},
    builder::{context::Builder, kind::Kind, names, object::Object},
    manifest::service::{RegistryCredentials, Service},
};

/// Builds the service's pull Secret, if it has a registry login.
pub(in crate::builder) fn build(builder: &Builder<'_>, service: &Service) -> Option<Object> {
    let content = content(service.registry_login()?);
    Some(builder.service_object(service, Kind::Secret, names::registry_secret(&service.name), content))
}

/// The `type` and the `data` of a pull Secret for `login`.
pub(crate) fn content(login: &RegistryCredentials) -> Value {
    let username = login.username.trim();
    let password = login.password.trim();
    let config = compact(json!({"auths": {login.host.trim(): {
        "username": non_empty(username),
        "password": non_empty(password),
        "email": non_empty(login.email.trim()),
        "auth": BASE64.encode(format!("{username}:{password}").as_bytes()),
    }}}));
    let encoded = BASE64.encode(config.to_string().as_bytes());
    json!({"type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": encoded}})
}
