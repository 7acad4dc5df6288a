//! A revision: a manifest, and each service's pod template as it was rendered. Stored in an immutable
//! Secret, because a manifest holds passwords.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::record::FORMAT;
use crate::{
    builder::{
        Builder, GpuChoice, labels,
        object::{at, put, text_at},
        pod,
    },
    diagnostic::ServiceNotes,
    lease::{LeaseId, dns::short_digest},
    manifest::{Group, Manifest, service::Service},
    settings::{Settings, table},
};

pub(crate) const SECRET_TYPE: &str = "leasehold.dev/revision";
/// On a pod template, and so on its pods: tells which template a pod came from.
pub(crate) const TEMPLATE_ANNOTATION: &str = "leasehold.dev/template";
/// On a pod template: the revision that restarted it.
pub(crate) const RESTART_ANNOTATION: &str = "leasehold.dev/restarted";
/// On a workload: its [`Pin::shape`].
pub(super) const SHAPE_ANNOTATION: &str = "leasehold.dev/shape";
/// A Secret holds 1 MiB. The margin keeps the objects made from a revision within etcd's limit too.
pub(crate) const LARGEST: usize = 900 << 10;
const DATA_KEY: &str = "revision.json";

#[derive(Clone)]
pub(crate) struct Revision {
    pub lease: LeaseId,
    pub number: u32,
    pub manifest: Manifest,
    /// The name of the group that this lease runs.
    pub group: String,
    pub pins: BTreeMap<String, Pin>,
}

/// A service's pod template. Later revisions copy it until the service itself changes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pin {
    /// The value of the template's [`TEMPLATE_ANNOTATION`].
    pub digest: Option<String>,
    /// A digest of what the manifest alone says of the pods. It lets a lease that has lost its revisions keep them.
    pub shape: String,
    template: Box<RawValue>,
    /// The settings and the card that made it.
    settings: Box<RawValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuChoice>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    lease: LeaseId,
    number: u32,
    group: String,
    manifest: Box<RawValue>,
    services: BTreeMap<String, Pin>,
}

/// Asks for new pods although the service is unchanged.
#[derive(Clone, Copy)]
pub(super) struct Restart {
    pub revision: u32,
    pub pull: bool,
}

fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}

fn render(id: &LeaseId, group: &Group, service: &Service, settings: &Settings) -> Value {
    let notes = &mut ServiceNotes { index: 0, name: &service.name, into: &mut Vec::new() };
    pod::template(&Builder::new(id, group, settings), service, notes)
}

fn shape(id: &LeaseId, group: &Group, service: &Service) -> String {
    short_digest(render(id, group, service, &Settings::default()).to_string(), 16)
}

/// Whether two versions of a service make the same pods, whatever the settings.
pub(super) fn same_shape(id: &LeaseId, group: &Group, old: &Service, new: &Service) -> bool {
    let settings = Settings::default();
    old == new || render(id, group, old, &settings) == render(id, group, new, &settings)
}

impl Pin {
    pub(super) fn new(
        id: &LeaseId,
        group: &Group,
        service: &Service,
        settings: &Settings,
        restart: Option<Restart>,
    ) -> Self {
        let mut template = render(id, group, service, settings);
        if let Some(restart) = restart {
            put(&mut template, &["metadata", "annotations", RESTART_ANNOTATION], restart.revision.to_string());
            if let Some(policy) = template.pointer_mut("/spec/containers/0/imagePullPolicy").filter(|_| restart.pull) {
                *policy = "Always".into();
            }
        }
        let digest = short_digest(template.to_string(), 16);
        put(&mut template, &["metadata", "annotations", TEMPLATE_ANNOTATION], digest.as_str());
        let settings: BTreeMap<_, _> = table::pod_shaping(settings).collect();
        Self {
            digest: Some(digest),
            shape: shape(id, group, service),
            template: raw(&template),
            settings: raw(&settings),
            gpu: None,
        }
    }

    /// The template of a live `workload`, if that was made for this very service.
    pub(super) fn recovered(id: &LeaseId, group: &Group, service: &Service, workload: &Value) -> Option<Self> {
        let (shape, template) = (shape(id, group, service), at(workload, &["spec", "template"]));
        let digest = text_at(template, &["metadata", "annotations", TEMPLATE_ANNOTATION])?;
        (text_at(workload, &["metadata", "annotations", SHAPE_ANNOTATION]) == Some(&shape)).then(|| Self {
            digest: Some(digest.into()),
            shape,
            template: raw(template),
            settings: raw(&json!({})),
            gpu: None,
        })
    }

    pub fn template(&self) -> Value {
        serde_json::from_str(self.template.get()).unwrap_or_default()
    }
}

/// A revision as it is stored.
pub(crate) struct Encoded {
    /// Depends on the content, so that writing it twice is harmless and two writers never collide.
    pub name: String,
    pub size: usize,
    pub secret: Value,
}

impl Revision {
    pub fn group(&self) -> &Group {
        static EMPTY: Group = Group { name: String::new(), services: Vec::new() };
        self.manifest.groups.iter().find(|group| group.name == self.group).unwrap_or(&EMPTY)
    }

    pub fn service(&self, name: &str) -> Option<(&Service, &Pin)> {
        self.group().services.iter().find(|service| service.name == name).zip(self.pins.get(name))
    }

    pub fn encode(&self, manifest_namespace: &str) -> Encoded {
        let stored = Stored {
            format: FORMAT,
            lease: self.lease.clone(),
            number: self.number,
            group: self.group.clone(),
            manifest: RawValue::from_string(self.manifest.to_json()).unwrap_or_default(),
            services: self.pins.clone(),
        };
        let bytes = serde_json::to_vec(&stored).unwrap_or_default();
        let name = format!("{}.{}.{}", self.lease.namespace(), self.number, short_digest(&bytes, 12));
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": record_metadata(&self.lease, manifest_namespace, &name),
            "type": SECRET_TYPE,
            "immutable": true,
            "data": {DATA_KEY: BASE64.encode(&bytes)},
        });
        Encoded { name, size: bytes.len(), secret }
    }

    /// The error says why, and quotes nothing of the content.
    pub fn decode(secret: &Value) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let damaged = || "its content is damaged".to_owned();
        let encoded = text_at(secret, &["data", DATA_KEY]).ok_or_else(damaged)?;
        let bytes = BASE64.decode(encoded.as_bytes()).map_err(|_| damaged())?;
        let Header { format } = serde_json::from_slice(&bytes).map_err(|_| damaged())?;
        if format > FORMAT {
            return Err(newer_format(format));
        }
        let stored: Stored = serde_json::from_slice(&bytes).map_err(|_| damaged())?;
        let manifest = Manifest::from_stored(stored.manifest.get()).map_err(|_| damaged())?;
        let revision =
            Self { lease: stored.lease, number: stored.number, manifest, group: stored.group, pins: stored.services };
        let whole = !revision.pins.is_empty() && revision.group().service_names().eq(revision.pins.keys());
        if whole { Ok(revision) } else { Err(damaged()) }
    }
}

pub(super) fn newer_format(format: u32) -> String {
    format!("it has format {format}, and this release reads up to {FORMAT}; run the newer release")
}

/// The `metadata` of a `Tenancy` or of a revision's Secret.
pub(crate) fn record_metadata(lease: &LeaseId, manifest_namespace: &str, name: &str) -> Value {
    let own = [
        (labels::MANAGED, "true".into()),
        (labels::MANAGED_BY, labels::LEASEHOLD.into()),
        (labels::NAMESPACE, lease.namespace()),
    ];
    json!({"name": name, "namespace": manifest_namespace, "labels": Value::from_iter(own.into_iter().chain(labels::lease_id(lease)))})
}
