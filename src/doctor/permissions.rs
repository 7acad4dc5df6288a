//! Asks the API server whether the daemon's account may do all that the daemon does.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{Doctor, Finding};
use crate::{
    base::json::{at, put},
    builder::{metadata, object::Kind},
    cluster::{
        client::{KubeError, ResourceType},
        election,
        source::Source,
    },
    settings::Settings,
};

pub(super) const NAME: &str = "permissions";
const PARALLEL_REVIEWS: usize = 8;
const SHOWN: usize = 10;

struct Right {
    verb: &'static str,
    resource: ResourceType,
    subresource: &'static str,
    /// Empty for all.
    namespace: String,
    name: &'static str,
}

impl Right {
    fn group(&self) -> &str {
        self.resource.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    fn describe(&self) -> String {
        let parts = [(".", self.group()), ("/", self.subresource), (" in ", &self.namespace)];
        let rest: String = parts.into_iter().filter(|(_, part)| !part.is_empty()).flat_map(<[&str; 2]>::from).collect();
        format!("{} {}{rest}", self.verb, self.resource.plural)
    }
}

fn needed(settings: &Settings) -> Vec<Right> {
    let (mut rights, records) = (Vec::new(), settings.manifest_namespace.as_str());
    let mut add = |verbs: &[&'static str], resource: ResourceType, subresource, namespace: &str| {
        let right = |verb: &&'static str| {
            let name = if resource == ResourceType::LEASE && *verb != "create" { election::NAME } else { "" };
            Right { verb, resource, subresource, namespace: namespace.into(), name }
        };
        rights.extend(verbs.iter().map(right));
    };
    for source in Source::all(settings) {
        add(&["list", "watch"], source.resource(), "", &source.scope(settings).namespace.unwrap_or_default());
    }
    for kind in Kind::ALL {
        add(&["create", "patch", "delete"], kind.into(), "", if kind.is_akash_resource() { records } else { "" });
    }
    // It can grant a tenant's service only what it may do itself.
    for kind in [Kind::Namespace, Kind::Pod, Kind::Deployment, Kind::StatefulSet] {
        add(&["get"], kind.into(), "", "");
    }
    for kind in [Kind::Secret, Kind::ProviderHost, Kind::ProviderLeasedIp] {
        add(&["get"], kind.into(), "", records);
    }
    add(&["get"], Kind::Pod.into(), "log", "");
    add(&["patch"], Kind::Pod.into(), "resize", "");
    add(&["get", "create"], Kind::Pod.into(), "portforward", "");
    add(&["get", "list", "watch", "create"], ResourceType::EVENT, "", "");
    add(&["get", "create", "patch", "delete"], ResourceType::TENANCY, "", records);
    add(&["patch"], ResourceType::TENANCY, "status", records);
    add(&["create", "patch", "delete"], ResourceType::RESERVATION, "", records);
    add(&["create", "patch"], ResourceType::TUNING, "", records);
    add(&["create", "patch"], ResourceType::MARKET, "", records);
    add(&["get", "create", "patch"], ResourceType::LEASE, "", records);
    if settings.chain.is_on() {
        add(&["get", "create"], Kind::Pod.into(), "exec", "");
    }
    if settings.capacity.label_nodes {
        add(&["patch"], ResourceType::NODE, "", "");
    }
    if let Some(namespace) = Source::all(settings)
        .contains(&Source::MetadataReplicas)
        .then(|| Source::MetadataReplicas.scope(settings).namespace)
    {
        add(&["create", "patch"], ResourceType::ENDPOINT_SLICE, "", &namespace.unwrap_or_default());
    }
    rights
}

async fn is_allowed(doctor: &Doctor<'_>, mut spec: Value) -> Result<bool, KubeError> {
    let resource = if doctor.account.is_some() { ResourceType::ACCESS_REVIEW } else { ResourceType::OWN_ACCESS_REVIEW };
    if let Some((namespace, name)) = &doctor.account {
        put(&mut spec, &["user"], format!("system:serviceaccount:{namespace}:{name}"));
        put(
            &mut spec,
            &["groups"],
            json!(["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")]),
        );
    }
    let review = json!({"apiVersion": resource.api_version, "kind": resource.kind, "spec": spec});
    Ok(*at(&doctor.client.create(&resource.of(None), &review).await?, &["status", "allowed"]) == true)
}

pub(super) async fn check(doctor: &Doctor<'_>) -> Result<Finding, KubeError> {
    let question = |right: Right| {
        let Right { verb, resource, subresource, namespace, name } = &right;
        let attributes = json!({"verb": verb, "group": right.group(), "resource": resource.plural, "subresource": subresource, "namespace": namespace, "name": name});
        (right.describe(), json!({"resourceAttributes": attributes}))
    };
    let mut questions: std::collections::BTreeMap<String, Value> =
        needed(doctor.settings).into_iter().map(question).collect();
    if metadata::is_on(doctor.settings) {
        questions.insert(
            "get /openid/v1/jwks".into(),
            json!({"nonResourceAttributes": {"verb": "get", "path": "/openid/v1/jwks"}}),
        );
    }
    let count = questions.len();
    let answers = stream::iter(questions)
        .map(async |(right, spec)| Ok::<_, KubeError>((!is_allowed(doctor, spec).await?).then_some(right)));
    let missing: Vec<String> =
        answers.buffered(PARALLEL_REVIEWS).try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
    let who = doctor
        .account
        .as_ref()
        .map_or("your account".into(), |(namespace, name)| format!("the service account {namespace}/{name}"));
    if missing.is_empty() {
        return Ok(Finding::ok(NAME, format!("{who} has all {count}")));
    }
    let more = missing.len().checked_sub(SHOWN + 1).map(|more| format!(", and {} more", more + 1)).unwrap_or_default();
    let shown = missing.into_iter().take(SHOWN).collect::<Vec<_>>().join(", ");
    Ok(Finding::failed(
        NAME,
        format!("{who} may not {shown}{more}"),
        "upgrade or install the chart again, or bind the account to a role like the chart's",
    ))
}
