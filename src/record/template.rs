//! A service's pod template, pinned in a revision as it was rendered.

use std::{borrow::Cow, collections::BTreeMap, sync::OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::fingerprint::Fingerprint;
use crate::{
    base::{
        json::{at, put, text_at},
        notes::{Notes, ServiceNotes},
        text_type::text_type,
    },
    builder::{
        Builder, GpuChoice, akash,
        hardware::{GroupHardware, KATA_LABEL, KataClass},
        labels,
        pod::{self, attestation::Sidecar},
        resources::{Footprint, millicores, quantity},
    },
    lease::{LeaseId, dns::short_digest},
    manifest::{Group, service::Service},
    resources::{
        amounts::{Amounts, Resource},
        shape::Shape,
    },
    settings::{Settings, hardware::Fabric, table, value::EnvExpansion},
};

/// The annotation on a pod template, and so on its pods, that holds the template's digest.
pub(crate) const TEMPLATE_ANNOTATION: &str = "leasehold.dev/template";
/// The annotation on a pod template that holds the number of the revision which restarted it.
pub(crate) const RESTART_ANNOTATION: &str = "leasehold.dev/restarted";
/// Starts the id of a template that was adopted from the Go provider.
const ADOPTED_PREFIX: &str = "found-";

const PULL_POLICY: &str = "/spec/containers/0/imagePullPolicy";
const REQUESTS: &str = "/spec/containers/0/resources/requests";

/// A service's pod template. Later revisions copy it until the service itself changes, so that neither a new setting nor
/// a new release restarts its pods.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PinnedTemplate {
    /// The id that its pods carry, as [`TemplateId::read`] reads it from them.
    #[serde(rename = "digest")]
    pub id: Option<TemplateId>,
    /// The fingerprint of its service. It lets a lease that has lost its revisions keep its pods.
    pub fingerprint: Fingerprint,
    template: Box<RawValue>,
    /// The settings that it was rendered with.
    settings: Box<RawValue>,
    /// The GPU that admission chose for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuChoice>,
    /// The fabric that its pods are on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fabric: Option<Box<Fabric>>,
    /// Whether its env keeps the Go provider's `$(VAR)` rule, whatever the settings.
    #[serde(default, rename = "expandsEnv", skip_serializing_if = "std::ops::Not::not")]
    expands_env: bool,
    /// The service's [`akash::digest`] at the time of adoption. `None` if Leasehold rendered it.
    #[serde(default, rename = "found", skip_serializing_if = "Option::is_none")]
    adopted_service: Option<String>,
    #[serde(skip)]
    shape: OnceLock<Box<Shape>>,
}

/// A request for new pods although the service is unchanged.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct RestartRequest {
    pub revision: u32,
    /// Whether the new pods pull their image even if the node has it.
    pub pull: bool,
}

/// What shapes a template besides its service and the settings.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Rendering {
    pub restart: Option<RestartRequest>,
    pub gpu: Option<GpuChoice>,
    pub hardware: GroupHardware,
    /// The pod's requests, to use in place of those that the commit levels give.
    pub requests: Option<Amounts>,
    /// Whether the env keeps the Go provider's `$(VAR)` rule.
    pub expands_env: bool,
}

/// The settings that shape a template in more than its requests, by name.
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

text_type! {
    /// The id of a pod template, which its pods carry too. It is the template's digest, or is made from the service's
    /// name if the Go provider wrote the template.
    pub(crate) struct TemplateId;
}

impl TemplateId {
    /// Reads the id from a template or from one of its pods.
    pub fn read(pod: &Value) -> Option<Self> {
        let adopted = |service| Self(format!("{ADOPTED_PREFIX}{service}"));
        Self::annotated(pod).or_else(|| text_at(pod, &["metadata", "labels", labels::SERVICE]).map(adopted))
    }

    /// Reads the [`TEMPLATE_ANNOTATION`], which only a template that Leasehold rendered has.
    fn annotated(pod: &Value) -> Option<Self> {
        text_at(pod, &["metadata", "annotations", TEMPLATE_ANNOTATION]).map(|digest| Self(digest.into()))
    }

    /// Whether the template is the Go provider's. Such a template may repeat a port or an env name, which server-side
    /// apply refuses.
    pub fn is_from_go_provider(&self) -> bool {
        self.starts_with(ADOPTED_PREFIX)
    }
}

/// The class of the TEE that the pods of `template` run in. A Kata class that is only the operator's choice of runtime for
/// all pods is none.
pub(crate) fn tee_class(template: &Value) -> Option<KataClass> {
    let class = KataClass::named(text_at(template, &["spec", "runtimeClassName"])?)?;
    let asks_for_tee_node = at(template, &["spec", "affinity"]).to_string().contains(KATA_LABEL);
    (asks_for_tee_node || TemplateId::annotated(template).is_none()).then_some(class)
}

/// The hardware that a group's `services` are on.
pub(crate) fn hardware_of<'a>(services: impl IntoIterator<Item = (&'a Service, &'a PinnedTemplate)>) -> GroupHardware {
    services
        .into_iter()
        .map(|(service, pinned)| pinned.hardware(service))
        .fold(GroupHardware::default(), GroupHardware::or)
}

fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}

/// The template that the builder makes now, with `rendering` applied.
fn render(lease: &LeaseId, group: &Group, service: &Service, settings: &Settings, rendering: &Rendering) -> Value {
    let mut settings = Cow::Borrowed(settings);
    if rendering.expands_env {
        settings.to_mut().pods.env_expansion = EnvExpansion::All;
    }
    let gpu = rendering.gpu.as_ref().map(|gpu| (&service.name, gpu));
    let ignored_notes = &mut ServiceNotes { index: 0, name: &service.name, diagnostics: &mut Notes::default() };
    let builder = Builder::new(lease, group, &settings).with_gpus(gpu).with_hardware(rendering.hardware.clone());
    let mut template = pod::template(&builder, service, ignored_notes);

    if let Some(restart) = rendering.restart {
        put(&mut template, &["metadata", "annotations", RESTART_ANNOTATION], restart.revision.to_string());
        if restart.pull {
            replace(&mut template, PULL_POLICY, "Always".into());
        }
    }
    if let Some(requests) = rendering.requests {
        let amount = |resource| requests.get(resource).unsigned_abs();
        let mut own = Footprint {
            cpu: amount(Resource::Cpu),
            memory: amount(Resource::Memory),
            storage: amount(Resource::EphemeralStorage),
            gpus: 0,
        };
        if let Some(sidecar) = Sidecar::of(&template) {
            own = sidecar.service_requests(own, Footprint::leased(&service.resources));
        }
        let quantities = [
            (Resource::Cpu, millicores(own.cpu)),
            (Resource::Memory, quantity(own.memory)),
            (Resource::EphemeralStorage, quantity(own.storage)),
        ];
        for (resource, text) in quantities {
            replace(&mut template, &format!("{REQUESTS}/{}", resource.as_str()), text.into());
        }
    }
    template
}

/// Replaces the value at a JSON pointer, if the template has one there.
fn replace(template: &mut Value, pointer: &str, value: Value) {
    if let Some(place) = template.pointer_mut(pointer) {
        *place = value;
    }
}

impl PinnedTemplate {
    /// Renders a new template for `service`.
    pub fn new(lease: &LeaseId, group: &Group, service: &Service, settings: &Settings, rendering: &Rendering) -> Self {
        let mut template = render(lease, group, service, settings, rendering);
        let digest = TemplateId(short_digest(template.to_string(), 16));
        put(&mut template, &["metadata", "annotations", TEMPLATE_ANNOTATION], digest.as_str());
        let has_interconnect = text_at(&template, &["metadata", "labels", labels::INTERCONNECT_GROUP]).is_some();
        Self {
            id: Some(digest),
            fingerprint: Fingerprint::of(lease, service),
            template: raw(&template),
            settings: raw(&table::pod_shaping(settings).collect::<BTreeMap<_, _>>()),
            gpu: rendering.gpu.clone(),
            fabric: if has_interconnect { rendering.hardware.fabric.clone().map(Box::new) } else { None },
            expands_env: rendering.expands_env,
            adopted_service: None,
            shape: OnceLock::new(),
        }
    }

    /// The template of a live `workload`, if Leasehold made that workload for this very service.
    pub(crate) fn recovered(lease: &LeaseId, service: &Service, workload: &Value, settings: &Settings) -> Option<Self> {
        let template = at(workload, &["spec", "template"]);
        let digest = TemplateId::annotated(template)?;
        let fingerprint = Fingerprint::read(workload)?;
        let limits = at(template, &["spec", "containers", "0", "resources", "limits"]);
        let fabric = settings.pods.fabrics.iter().find(|fabric| limits.get(&fabric.resource).is_some());
        fingerprint.matches(lease, service).then(|| Self {
            id: Some(digest),
            fingerprint,
            template: raw(template),
            settings: raw(&json!({})),
            gpu: None,
            fabric: fabric.cloned().map(Box::new),
            expands_env: false,
            adopted_service: None,
            shape: OnceLock::new(),
        })
    }

    /// Swaps its template for that of the `workload` which the Go provider made for `service`.
    #[must_use]
    pub(crate) fn adopted_from(self, service: &Service, workload: &Value) -> Self {
        let template = at(workload, &["spec", "template"]);
        Self {
            id: TemplateId::read(template),
            adopted_service: Some(akash::digest(service)),
            template: raw(template),
            settings: raw(&json!({})),
            shape: OnceLock::new(),
            ..self
        }
    }

    /// Whether it was adopted from the Go provider.
    pub(crate) fn is_adopted(&self) -> bool {
        self.adopted_service.is_some()
    }

    /// Whether it was adopted, and `service` has not changed in any field since.
    pub(crate) fn is_adopted_unchanged(&self, service: &Service) -> bool {
        // The first release noted no TEE for a service that had one only as its runtime class.
        let digests = || [akash::digest(service), akash::digest(&service.without_tee())];
        self.adopted_service.as_ref().is_some_and(|adopted| digests().contains(adopted))
    }

    /// What each of its pods needs of a node. `service` must be the one that it was made for.
    pub fn shape(&self, service: &Service) -> &Shape {
        self.shape.get_or_init(|| Box::new(Shape::read(&self.template(), service)))
    }

    /// The class of the TEE that its pods run in.
    pub fn tee_class(&self) -> Option<KataClass> {
        // Every stored revision is asked this, and few need be parsed to answer.
        if self.template.get().contains("kata-") { tee_class(&self.template()) } else { None }
    }

    /// The TEE platform or the fabric that its pods are on.
    pub fn hardware(&self, service: &Service) -> GroupHardware {
        // The first release stored no fabric for a template that it adopted.
        let as_requested = || {
            let needs = self.shape(service).needs.interconnect.as_ref()?;
            Fabric::defaults().into_iter().find(|fabric| fabric.resource == needs.resource)
        };
        GroupHardware {
            tee_platform: self.tee_class().map(|class| class.platform),
            fabric: self.fabric.as_deref().cloned().or_else(as_requested),
        }
    }

    /// The rendering that puts a new template of `service` on the same hardware, and changes nothing else.
    pub fn same_hardware(&self, service: &Service) -> Rendering {
        Rendering { gpu: self.gpu.clone(), hardware: self.hardware(service), ..Rendering::default() }
    }

    /// Whether `settings` would make pods that differ from its own in more than their requests.
    /// `shaping` is [`ShapingSettings::of`] those settings, which a caller with many templates works out once.
    pub fn is_outdated(
        &self,
        lease: &LeaseId,
        group: &Group,
        service: &Service,
        settings: &Settings,
        shaping: &ShapingSettings,
    ) -> bool {
        let rendered_with = serde_json::from_str(self.settings.get()).unwrap_or_default();
        if ShapingSettings::without_levels(rendered_with) == *shaping {
            return false;
        }
        let comparable = |mut template: Value| {
            for pointer in ["/metadata", REQUESTS, PULL_POLICY] {
                replace(&mut template, pointer, Value::Null);
            }
            // No setting bears on these, and the templates of earlier releases differ in them.
            if let Some(Value::Array(env)) = template.pointer_mut("/spec/containers/0/env") {
                env.retain(|entry| !text_at(entry, &["name"]).is_some_and(pod::env::chooses_devices));
            }
            template
        };
        let rendering = Rendering { expands_env: self.expands_env, ..self.same_hardware(service) };
        comparable(self.template()) != comparable(render(lease, group, service, settings, &rendering))
    }

    /// The pod template as JSON.
    pub fn template(&self) -> Value {
        serde_json::from_str(self.template.get()).unwrap_or_default()
    }
}
