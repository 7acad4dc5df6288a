//! Asks the API server whether the daemon's account may do all that the daemon does.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{context::Doctor, finding::Finding, objects};
use crate::{
    base::json::put,
    builder::{metadata, object::Kind},
    cluster::{
        client::{KubeError, ResourceType},
        election,
        source::WatchSource,
    },
    settings::Settings,
};

const PERMISSIONS: &str = "permissions";
const MAX_PARALLEL_REVIEWS: usize = 8;
const MAX_SHOWN_PERMISSIONS: usize = 10;
const ALL_NAMESPACES: &str = "";

/// The permission to use one verb on one resource.
struct Permission {
    verb: &'static str,
    resource: ResourceType,
    /// The subresource, or empty for the resource itself.
    subresource: &'static str,
    /// The namespace, or [`ALL_NAMESPACES`].
    namespace: String,
}

impl Permission {
    fn api_group(&self) -> &str {
        self.resource.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The one object that it is needed for, or empty for all. Only the election's Lease is named, once it exists.
    fn object_name(&self) -> &'static str {
        if self.resource == ResourceType::LEASE && self.verb != "create" { election::LEASE_NAME } else { "" }
    }

    /// Describes it as `VERB PLURAL.GROUP/SUBRESOURCE in NAMESPACE`, without the parts that are empty.
    fn describe(&self) -> String {
        let mut text = format!("{} {}", self.verb, self.resource.plural);
        for (separator, part) in [(".", self.api_group()), ("/", self.subresource), (" in ", &self.namespace)] {
            if !part.is_empty() {
                text.push_str(separator);
                text.push_str(part);
            }
        }
        text
    }

    /// The spec of the access review that asks for it.
    fn review_spec(&self) -> Value {
        json!({"resourceAttributes": {
            "verb": self.verb,
            "group": self.api_group(),
            "resource": self.resource.plural,
            "subresource": self.subresource,
            "namespace": self.namespace,
            "name": self.object_name(),
        }})
    }
}

/// A list of permissions that is being made.
#[derive(Default)]
struct PermissionList(Vec<Permission>);

impl PermissionList {
    fn add(&mut self, verbs: &[&'static str], resource: impl Into<ResourceType>, namespace: &str) {
        self.add_subresource(verbs, resource, "", namespace);
    }

    fn add_subresource(
        &mut self,
        verbs: &[&'static str],
        resource: impl Into<ResourceType>,
        subresource: &'static str,
        namespace: &str,
    ) {
        let resource = resource.into();
        for &verb in verbs {
            self.0.push(Permission { verb, resource, subresource, namespace: namespace.into() });
        }
    }
}

/// The permissions on resources that a daemon with these settings needs.
fn needed_permissions(settings: &Settings) -> Vec<Permission> {
    let records = settings.manifest_namespace.as_str();
    let sources = WatchSource::all(settings);
    let namespace_of = |source: WatchSource| source.scope(settings).namespace.unwrap_or_default();
    let mut needed = PermissionList::default();
    for &source in &sources {
        needed.add(&["list", "watch"], source.resource(), &namespace_of(source));
    }
    for kind in Kind::ALL {
        let namespace = if kind.is_akash_resource() { records } else { ALL_NAMESPACES };
        needed.add(&["create", "patch", "delete"], kind, namespace);
    }
    // The daemon can grant a tenant's service only what it may do itself.
    for kind in [Kind::Namespace, Kind::Pod, Kind::Deployment, Kind::StatefulSet] {
        needed.add(&["get"], kind, ALL_NAMESPACES);
    }
    for kind in [Kind::Secret, Kind::ProviderHost, Kind::ProviderLeasedIp] {
        needed.add(&["get"], kind, records);
    }
    needed.add_subresource(&["get"], Kind::Pod, "log", ALL_NAMESPACES);
    needed.add_subresource(&["patch"], Kind::Pod, "resize", ALL_NAMESPACES);
    needed.add_subresource(&["create"], Kind::Pod, "eviction", ALL_NAMESPACES);
    needed.add(&["patch"], ResourceType::NODE, ALL_NAMESPACES);
    needed.add_subresource(&["get", "create"], Kind::Pod, "portforward", ALL_NAMESPACES);
    needed.add(&["get", "list", "watch", "create"], ResourceType::EVENT, ALL_NAMESPACES);
    needed.add(&["get", "create", "patch", "delete"], ResourceType::TENANCY, records);
    needed.add_subresource(&["patch"], ResourceType::TENANCY, "status", records);
    needed.add(&["create", "patch", "delete"], ResourceType::RESERVATION, records);
    needed.add(&["create", "patch"], ResourceType::TUNING, records);
    needed.add(&["create", "patch"], ResourceType::MARKET, records);
    needed.add(&["get", "create", "patch"], ResourceType::LEASE, records);
    if settings.chain.is_on() {
        needed.add_subresource(&["get", "create"], Kind::Pod, "exec", ALL_NAMESPACES);
        needed.add_subresource(&["create"], Kind::Pod, "proxy", ALL_NAMESPACES);
    }
    if sources.contains(&WatchSource::MetadataReplicas) {
        needed.add(&["create", "patch"], ResourceType::ENDPOINT_SLICE, &namespace_of(WatchSource::MetadataReplicas));
    }
    needed.0
}

/// The spec of each access review to ask for, by the description of its permission.
fn review_specs(settings: &Settings) -> BTreeMap<String, Value> {
    let mut specs: BTreeMap<String, Value> =
        needed_permissions(settings).iter().map(|needed| (needed.describe(), needed.review_spec())).collect();
    if metadata::is_on(settings) {
        let spec = json!({"nonResourceAttributes": {"verb": "get", "path": "/openid/v1/jwks"}});
        specs.insert("get /openid/v1/jwks".into(), spec);
    }
    specs
}

/// Checks that the daemon's account has every permission that it needs.
pub(super) async fn check(doctor: &Doctor<'_>) -> Finding {
    let specs = review_specs(doctor.settings);
    let count = specs.len();
    let missing = match missing_permissions(doctor, specs).await {
        Ok(missing) => missing,
        Err(error) => return Finding::unchecked(PERMISSIONS, &error),
    };
    let account = match &doctor.account {
        Some((namespace, name)) => format!("the service account {namespace}/{name}"),
        None => "your account".into(),
    };
    if missing.is_empty() {
        return Finding::ok(PERMISSIONS, format!("{account} has all {count} permissions that the daemon needs"));
    }
    let not_shown = missing.len().saturating_sub(MAX_SHOWN_PERMISSIONS);
    let more = if not_shown > 0 { format!(", and {not_shown} more") } else { String::new() };
    let shown = missing.into_iter().take(MAX_SHOWN_PERMISSIONS).collect::<Vec<_>>().join(", ");
    Finding::failed(
        PERMISSIONS,
        format!("{account} may not {shown}{more}"),
        "upgrade or install the chart again, or bind the account to a role like the chart's",
    )
}

/// Asks for each review, and returns the descriptions of those that are not allowed.
async fn missing_permissions(doctor: &Doctor<'_>, specs: BTreeMap<String, Value>) -> Result<Vec<String>, KubeError> {
    let reviews = stream::iter(specs)
        .map(async |(description, spec)| is_allowed(doctor, spec).await.map(|allowed| (description, allowed)));
    let answers: Vec<(String, bool)> = reviews.buffered(MAX_PARALLEL_REVIEWS).try_collect().await?;
    Ok(answers.into_iter().filter(|(_, allowed)| !allowed).map(|(description, _)| description).collect())
}

/// Asks for one access review, of the daemon's account if that is known and otherwise of our own.
async fn is_allowed(doctor: &Doctor<'_>, mut spec: Value) -> Result<bool, KubeError> {
    let resource = if doctor.account.is_some() { ResourceType::ACCESS_REVIEW } else { ResourceType::OWN_ACCESS_REVIEW };
    if let Some((namespace, name)) = &doctor.account {
        let groups =
            json!(["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")]);
        put(&mut spec, &["user"], format!("system:serviceaccount:{namespace}:{name}"));
        put(&mut spec, &["groups"], groups);
    }
    let review = json!({"apiVersion": resource.api_version, "kind": resource.kind, "spec": spec});
    let answered = doctor.client.create(&resource.collection(None), &review).await?;
    Ok(objects::review_allows(&answered))
}
