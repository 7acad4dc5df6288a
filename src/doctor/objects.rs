//! Typed views of the API server's replies. A reply that does not have the expected shape reads as an empty one.

use k8s_openapi::{
    api::core::v1::ConfigMap,
    apimachinery::pkg::apis::meta::v1::{APIResourceList, ObjectMeta},
};
use serde::Deserialize;
use serde_json::Value;

use crate::observed::pod_setup::{PodSetup, TemplateSetup};

/// The API server's version.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ServerVersion {
    /// The minor version, after which some distributions put a `+`.
    pub minor: Option<String>,
    pub git_version: Option<String>,
}

impl ServerVersion {
    pub fn read(version: &Value) -> Self {
        Self::deserialize(version).unwrap_or_default()
    }

    /// The minor version as a number, or 0 if it is not known.
    pub fn minor_number(&self) -> u32 {
        self.minor.as_ref().and_then(|minor| minor.trim_end_matches('+').parse().ok()).unwrap_or(0)
    }
}

/// The IngressClass or the Gateway that leases' routes name. Only a Gateway has a status.
#[derive(Default, Deserialize)]
pub(super) struct RouterObject {
    status: Option<RouterStatus>,
}

/// A Gateway's status.
#[derive(Deserialize)]
struct RouterStatus {
    conditions: Option<Vec<RouterCondition>>,
}

/// One of a Gateway's conditions.
#[derive(Deserialize)]
struct RouterCondition {
    r#type: Option<String>,
    status: Option<String>,
}

impl RouterObject {
    pub fn read(object: &Value) -> Self {
        Self::deserialize(object).unwrap_or_default()
    }

    /// Whether it is a Gateway whose controller has set it up.
    pub fn is_programmed(&self) -> bool {
        let mut conditions = self.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| {
            condition.r#type.as_deref() == Some("Programmed") && condition.status.as_deref() == Some("True")
        })
    }
}

/// The metadata of an object of any kind.
pub(super) fn metadata_of(object: &Value) -> ObjectMeta {
    #[derive(Deserialize)]
    struct WithMetadata {
        metadata: ObjectMeta,
    }
    WithMetadata::deserialize(object).map(|object| object.metadata).unwrap_or_default()
}

pub(super) fn name_of(object: &Value) -> String {
    metadata_of(object).name.unwrap_or_default()
}

/// How a Deployment's pods are set up.
pub(super) fn pod_setup_of(deployment: &Value) -> PodSetup {
    #[derive(Deserialize)]
    struct Deployment {
        spec: DeploymentSpec,
    }
    #[derive(Deserialize)]
    struct DeploymentSpec {
        template: TemplateSetup,
    }
    Deployment::deserialize(deployment).ok().and_then(|deployment| deployment.spec.template.spec).unwrap_or_default()
}

/// The text that a ConfigMap has under `key`.
pub(super) fn config_map_entry(config_map: &Value, key: &str) -> Option<String> {
    ConfigMap::deserialize(config_map).ok()?.data?.remove(key)
}

/// Whether the discovery document of an API version lists the resource called `plural`.
pub(super) fn lists_resource(discovery: &Value, plural: &str) -> bool {
    APIResourceList::deserialize(discovery)
        .is_ok_and(|list| list.resources.iter().any(|resource| resource.name == plural))
}

/// Whether an access review, of another's account or of one's own, has come back as allowed.
pub(super) fn review_allows(review: &Value) -> bool {
    #[derive(Deserialize)]
    struct AccessReview {
        status: AccessReviewStatus,
    }
    #[derive(Deserialize)]
    struct AccessReviewStatus {
        allowed: bool,
    }
    AccessReview::deserialize(review).is_ok_and(|review| review.status.allowed)
}
