//! A service's pod template as it was rendered, and what tells one template from another.

use std::{borrow::Cow, collections::BTreeMap, sync::OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::{
    base::{
        diagnostic::ServiceNotes,
        json::{at, put, text_at},
    },
    builder::{
        Builder, GpuChoice, labels, pod, records,
        resources::{millicores, quantity},
    },
    lease::{LeaseId, dns::short_digest},
    manifest::{Group, service::Service},
    resources::{
        amounts::{Amounts, Resource},
        shape::Shape,
    },
    settings::{Settings, table, value::EnvExpansion},
};

/// On a pod template, and so on its pods: tells which template a pod came from.
pub(crate) const TEMPLATE_ANNOTATION: &str = "leasehold.dev/template";
/// On a pod template: the revision that restarted it.
pub(crate) const RESTART_ANNOTATION: &str = "leasehold.dev/restarted";
/// On a workload: its [`PinnedTemplate::fingerprint`].
pub(crate) const FINGERPRINT_ANNOTATION: &str = "leasehold.dev/fingerprint";
const FOUND: &str = "found-";

/// A service's pod template. Later revisions copy it until the service itself changes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PinnedTemplate {
    /// See [`template_of`].
    pub digest: Option<String>,
    /// A digest of what the manifest alone says of the pods. It lets a lease that has lost its revisions keep them.
    pub fingerprint: String,
    template: Box<RawValue>,
    /// The settings and the card that made it.
    settings: Box<RawValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuChoice>,
    /// Its env keeps the Go provider's `$(VAR)` rule, whatever the settings.
    #[serde(default, rename = "expandsEnv", skip_serializing_if = "std::ops::Not::not")]
    expands_env: bool,
    /// If the template was adopted: the [`records::digest`] of its service then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    found: Option<String>,
    #[serde(skip)]
    shape: OnceLock<Box<Shape>>,
}

/// Asks for new pods although the service is unchanged.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct RestartRequest {
    pub revision: u32,
    pub pull: bool,
}

/// What shapes a template besides its service and the settings.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Rendering {
    pub restart: Option<RestartRequest>,
    pub gpu: Option<GpuChoice>,
    /// In place of those that the commit levels give.
    pub requests: Option<Amounts>,
    pub expands_env: bool,
}

/// The settings that shape a template in more than its requests.
#[derive(PartialEq)]
pub(crate) struct ShapingSettings(BTreeMap<String, String>);

impl ShapingSettings {
    pub fn of(settings: &Settings) -> Self {
        Self::without_levels(table::pod_shaping(settings).collect())
    }

    fn without_levels(mut settings: BTreeMap<String, String>) -> Self {
        for name in ["cpu-commit-level", "memory-commit-level", "storage-commit-level", "keep-burstable"] {
            settings.remove(name);
        }
        Self(settings)
    }
}

/// Which template a pod or a template is: its [`TEMPLATE_ANNOTATION`], or its service for one that was adopted.
pub(crate) fn template_id(pod: &Value) -> Option<String> {
    let found = || Some(format!("{FOUND}{}", text_at(pod, &["metadata", "labels", labels::SERVICE])?));
    text_at(pod, &["metadata", "annotations", TEMPLATE_ANNOTATION]).map(Into::into).or_else(found)
}

/// Whether it is the Go provider's. That may repeat a port or an env name, which server-side apply refuses.
pub(crate) fn is_from_go_provider(template: Option<&String>) -> bool {
    template.is_some_and(|template| template.starts_with(FOUND))
}

fn expanding(settings: &Settings, expands_env: bool) -> Cow<'_, Settings> {
    let mut settings = Cow::Borrowed(settings);
    if expands_env {
        settings.to_mut().pods.env_expansion = EnvExpansion::All;
    }
    settings
}

fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}

fn render(id: &LeaseId, group: &Group, service: &Service, settings: &Settings, gpu: Option<&GpuChoice>) -> Value {
    let notes = &mut ServiceNotes { index: 0, name: &service.name, into: &mut Vec::new() };
    pod::template(&Builder::new(id, group, settings).with_gpus(gpu.map(|gpu| (&service.name, gpu))), service, notes)
}

fn fingerprint(id: &LeaseId, group: &Group, service: &Service) -> String {
    short_digest(render(id, group, service, &Settings::default(), None).to_string(), 16)
}

/// Whether two versions of a service make the same pods, whatever the settings.
pub(crate) fn same_shape(id: &LeaseId, group: &Group, old: &Service, new: &Service) -> bool {
    old == new || fingerprint(id, group, old) == fingerprint(id, group, new)
}

impl PinnedTemplate {
    pub fn new(id: &LeaseId, group: &Group, service: &Service, settings: &Settings, rendering: &Rendering) -> Self {
        let mut template =
            render(id, group, service, &expanding(settings, rendering.expands_env), rendering.gpu.as_ref());
        if let Some(restart) = rendering.restart {
            put(&mut template, &["metadata", "annotations", RESTART_ANNOTATION], restart.revision.to_string());
            if let Some(policy) = template.pointer_mut("/spec/containers/0/imagePullPolicy").filter(|_| restart.pull) {
                *policy = "Always".into();
            }
        }
        for (resource, amounts) in [Resource::Cpu, Resource::Memory, Resource::Storage]
            .into_iter()
            .filter_map(|r| Some((r, rendering.requests?)))
        {
            if let Some(request) =
                template.pointer_mut(&format!("/spec/containers/0/resources/requests/{}", resource.as_str()))
            {
                let written = if resource == Resource::Cpu { millicores } else { quantity };
                *request = written(amounts.get(resource).unsigned_abs()).into();
            }
        }
        let digest = short_digest(template.to_string(), 16);
        put(&mut template, &["metadata", "annotations", TEMPLATE_ANNOTATION], digest.as_str());
        Self {
            digest: Some(digest),
            fingerprint: fingerprint(id, group, service),
            template: raw(&template),
            settings: raw(&table::pod_shaping(settings).collect::<BTreeMap<_, _>>()),
            gpu: rendering.gpu.clone(),
            expands_env: rendering.expands_env,
            found: None,
            shape: OnceLock::new(),
        }
    }

    /// The template of a live `workload`, if that was made for this very service.
    pub(crate) fn recovered(id: &LeaseId, group: &Group, service: &Service, workload: &Value) -> Option<Self> {
        let (fingerprint, template) = (fingerprint(id, group, service), at(workload, &["spec", "template"]));
        let digest = Some(text_at(template, &["metadata", "annotations", TEMPLATE_ANNOTATION])?.into());
        (text_at(workload, &["metadata", "annotations", FINGERPRINT_ANNOTATION]) == Some(&fingerprint)).then(|| Self {
            digest,
            fingerprint,
            template: raw(template),
            settings: raw(&json!({})),
            gpu: None,
            expands_env: false,
            found: None,
            shape: OnceLock::new(),
        })
    }

    /// With the template of the `workload` that another provider daemon made for `service`.
    #[must_use]
    pub(crate) fn found(self, service: &Service, workload: &Value) -> Self {
        let template = at(workload, &["spec", "template"]).clone();
        let (digest, found) = (template_id(&template), Some(records::digest(service)));
        Self { digest, found, template: raw(&template), settings: raw(&json!({})), shape: OnceLock::new(), ..self }
    }

    pub(crate) fn was_found(&self) -> bool {
        self.found.is_some()
    }

    pub(crate) fn was_found_with(&self, service: &Service) -> bool {
        self.found.as_ref().is_some_and(|found| *found == records::digest(service))
    }

    /// `service` is the one that it was made for.
    pub fn shape(&self, service: &Service) -> &Shape {
        self.shape.get_or_init(|| Box::new(Shape::read(&self.template(), service)))
    }

    /// Whether `settings`, whose `shaping` ones are given, would make pods that differ in more than their requests.
    pub fn is_outdated(
        &self,
        lease: &LeaseId,
        group: &Group,
        service: &Service,
        settings: &Settings,
        shaping: &ShapingSettings,
    ) -> bool {
        if ShapingSettings::without_levels(serde_json::from_str(self.settings.get()).unwrap_or_default()) == *shaping {
            return false;
        }
        let both =
            [self.template(), render(lease, group, service, &expanding(settings, self.expands_env), self.gpu.as_ref())];
        let [old, new] = both.map(|mut template| {
            for path in ["/metadata", "/spec/containers/0/resources/requests", "/spec/containers/0/imagePullPolicy"] {
                template.pointer_mut(path).map(Value::take);
            }
            template
        });
        old != new
    }

    pub fn template(&self) -> Value {
        serde_json::from_str(self.template.get()).unwrap_or_default()
    }
}
