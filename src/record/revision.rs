//! A revision: a manifest, and each service's pod template as it was rendered. It is stored in an immutable Secret,
//! because a manifest holds passwords.

use std::borrow::Cow;
use std::collections::BTreeMap;

use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    error::RecordError,
    fingerprint,
    format::{self, FORMAT, Header, NewerFormat},
    template::{PinnedTemplate, Rendering},
};
use crate::{
    base::json::{json_len, text_at},
    builder::{
        hardware::{GroupHardware, KataClass, OrderedHardware},
        labels,
    },
    lease::{LeaseId, dns::short_digest},
    manifest::{
        Group, Manifest,
        service::{Service, ServiceName},
    },
    settings::Settings,
};

/// The `type` of a revision's Secret.
pub(crate) const SECRET_TYPE: &str = "leasehold.dev/revision";
const DATA_KEY: &str = "revision.json";

/// One version of a lease. Each deploy, rollback and restart makes a new one.
#[derive(Clone)]
pub(crate) struct Revision {
    pub lease: LeaseId,
    /// Its place in the lease's history, from 1.
    pub number: u32,
    pub manifest: Manifest,
    /// The name of the manifest's group that this lease runs.
    pub group: String,
    /// That group with every service in its TEE, if the manifest does not put them all there itself.
    in_shared_tee: Option<Box<Group>>,
    /// Each service's pod template, by the service's name.
    pub templates: BTreeMap<ServiceName, PinnedTemplate>,
}

/// The JSON in a revision's Secret.
#[derive(Serialize, Deserialize)]
struct RevisionJson {
    format: u32,
    lease: LeaseId,
    number: u32,
    group: String,
    /// The type of the TEE that the services run in which ask for none themselves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tee: Option<String>,
    manifest: Box<RawValue>,
    services: BTreeMap<ServiceName, PinnedTemplate>,
}

/// A revision with the Secret that stores it.
pub(crate) struct EncodedRevision {
    /// The Secret's name. It depends on the content, so that writing it twice is harmless and two writers never collide.
    pub name: String,
    /// The content's length in bytes.
    pub size: usize,
    pub secret: Value,
    pub content: Revision,
}

impl Revision {
    /// A revision that runs `group`, which is one of `manifest`'s but for its TEE.
    pub fn new(
        lease: LeaseId,
        number: u32,
        manifest: Manifest,
        group: &Group,
        templates: BTreeMap<ServiceName, PinnedTemplate>,
    ) -> Self {
        let is_as_written = group.tee_type().is_none() || manifest.groups.contains(group);
        let in_shared_tee = (!is_as_written).then(|| Box::new(group.clone()));
        Self { lease, number, manifest, group: group.name.clone(), in_shared_tee, templates }
    }

    /// This revision under another number.
    #[must_use]
    pub fn renumbered(self, number: u32) -> Self {
        Self { number, ..self }
    }

    /// The group that this lease runs.
    pub fn group(&self) -> &Group {
        self.in_shared_tee.as_deref().unwrap_or_else(|| self.group_as_written())
    }

    /// Whether a service's template is outside its group's TEE, as the first release could leave it.
    pub fn has_service_outside_its_tee(&self) -> bool {
        self.group().tee_type().is_some() && self.templates.values().any(|pinned| pinned.tee_class().is_none())
    }

    /// The same group as its tenant sent it.
    pub fn group_as_written(&self) -> &Group {
        static EMPTY: Group = Group { name: String::new(), services: Vec::new() };
        self.manifest.groups.iter().find(|group| group.name == self.group).unwrap_or(&EMPTY)
    }

    /// The service with this name, and its pod template.
    pub fn service(&self, name: &ServiceName) -> Option<(&Service, &PinnedTemplate)> {
        self.group().services.iter().find(|service| service.name == *name).zip(self.templates.get(name))
    }

    /// Each service with its pod template, in the order of their names.
    pub fn services(&self) -> impl Iterator<Item = (&Service, &PinnedTemplate)> {
        self.group().services.iter().filter_map(|service| Some((service, self.templates.get(&service.name)?)))
    }

    /// Whether this revision has a service of the same name that asks for the same pods.
    pub fn has_same_pods(&self, (service, pinned): (&Service, &PinnedTemplate)) -> bool {
        let Some((own_service, own_template)) = self.service(&service.name) else { return false };
        // Unequal fingerprints prove nothing, since they may be of different versions.
        own_template.fingerprint == pinned.fingerprint || fingerprint::has_same_pods(own_service, service)
    }

    /// Makes the Secret that stores it.
    pub fn encode(self, manifest_namespace: &str) -> EncodedRevision {
        let stored = RevisionJson {
            format: FORMAT,
            lease: self.lease.clone(),
            number: self.number,
            group: self.group.clone(),
            tee: self.in_shared_tee.as_ref().and_then(|group| group.tee_type()).map(Into::into),
            manifest: RawValue::from_string(self.manifest.to_json()).unwrap_or_default(),
            services: self.templates.clone(),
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
        EncodedRevision { name, size: bytes.len(), secret, content: self }
    }

    /// Why a Secret must be left to a newer release, if it must.
    pub(crate) fn newer(secret: &Value) -> Option<NewerFormat> {
        let header: Header = serde_json::from_slice(&content(secret)?).ok()?;
        format::check(header.format).err()
    }

    /// Reads a revision from its Secret.
    pub fn decode(secret: &Value) -> Result<Self, RecordError> {
        let damaged = || Self::newer(secret).map_or(RecordError::DamagedRevision, RecordError::Newer);
        let bytes = content(secret).ok_or_else(damaged)?;
        let stored: RevisionJson = serde_json::from_slice(&bytes).map_err(|_| damaged())?;
        format::check(stored.format)?;
        let RevisionJson { lease, number, group, tee, manifest, services: templates, .. } = stored;
        let manifest = Manifest::from_stored(manifest.get()).map_err(|_| damaged())?;
        let mut revision = Self { lease, number, manifest, group, in_shared_tee: None, templates };
        // The first release stored no `tee`, and left the services that ask for none as it found them.
        let running_in = || revision.templates.values().find_map(PinnedTemplate::tee_class).map(KataClass::tee_type);
        if let Cow::Owned(group) = revision.group_as_written().with_shared_tee(tee.as_deref().or_else(running_in)) {
            revision.in_shared_tee = Some(Box::new(group));
        }
        let is_whole = !revision.templates.is_empty()
            && revision.group().service_names().eq(revision.templates.keys().map(ServiceName::as_str));
        if is_whole { Ok(revision) } else { Err(damaged()) }
    }
}

/// The size of a lease's first revision, which runs `group` of a manifest that takes `manifest_bytes`.
pub(crate) fn first_revision_size(lease: &LeaseId, group: &Group, manifest_bytes: usize, settings: &Settings) -> usize {
    let rendering =
        Rendering { hardware: GroupHardware::assumed(&OrderedHardware::default(), settings), ..Rendering::default() };
    let pin = |service| PinnedTemplate::new(lease, group, service, settings, &rendering);
    let stored = RevisionJson {
        format: FORMAT,
        lease: lease.clone(),
        number: 1,
        group: group.name.clone(),
        tee: group.tee_type().map(Into::into),
        manifest: RawValue::NULL.to_owned(),
        services: group.services.iter().map(|service| (service.name.clone(), pin(service))).collect(),
    };
    json_len(&stored) - stored.manifest.get().len() + manifest_bytes
}

fn content(secret: &Value) -> Option<Vec<u8>> {
    BASE64.decode(text_at(secret, &["data", DATA_KEY])?.as_bytes()).ok()
}

/// The `metadata` of a `Tenancy` or of a revision's Secret.
pub(crate) fn record_metadata(lease: &LeaseId, manifest_namespace: &str, name: &str) -> Value {
    let ownership = [
        (labels::MANAGED, "true".into()),
        (labels::MANAGED_BY, labels::LEASEHOLD.into()),
        (labels::NAMESPACE, lease.namespace()),
    ];
    let labels: Value = ownership.into_iter().chain(labels::lease_id(lease)).collect();
    json!({"name": name, "namespace": manifest_namespace, "labels": labels})
}
