//! The Secret that holds a service's registry login.

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::{Builder, Kind, Object, names};
use crate::{
    base::json::{compact, non_empty},
    manifest::service::{Credentials, Service},
};

pub(super) fn build(builder: &Builder<'_>, service: &Service) -> Option<Object> {
    let content = content(service.registry_login()?);
    Some(builder.service_object(service, Kind::Secret, names::registry_secret(&service.name), content))
}

pub(crate) fn content(login: &Credentials) -> Value {
    let [username, password, email] = [&login.username, &login.password, &login.email].map(|text| text.trim());
    let config = compact(json!({"auths": {login.host.trim(): {
        "username": non_empty(username),
        "password": non_empty(password),
        "email": non_empty(email),
        "auth": BASE64.encode(format!("{username}:{password}").as_bytes()),
    }}}));
    json!({"type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": BASE64.encode(config.to_string().as_bytes())}})
}
