//! A revision: a manifest, and each service's pod template as it was rendered. Stored in an immutable
//! Secret, because a manifest holds passwords.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    format::{self, FORMAT},
    template::{PinnedTemplate, same_shape},
};
use crate::{
    base::json::text_at,
    builder::labels,
    lease::{LeaseId, dns::short_digest},
    manifest::{Group, Manifest, service::Service},
};

pub(crate) const SECRET_TYPE: &str = "leasehold.dev/revision";
/// A Secret holds 1 MiB. The margin keeps the objects made from a revision within etcd's limit too.
pub(crate) const MAX_REVISION_BYTES: usize = 900 << 10;
const DATA_KEY: &str = "revision.json";

#[derive(Clone)]
pub(crate) struct Revision {
    pub lease: LeaseId,
    pub number: u32,
    pub manifest: Manifest,
    /// The name of the group that this lease runs.
    pub group: String,
    pub templates: BTreeMap<String, PinnedTemplate>,
}

#[derive(Serialize, Deserialize)]
struct RevisionJson {
    format: u32,
    lease: LeaseId,
    number: u32,
    group: String,
    manifest: Box<RawValue>,
    services: BTreeMap<String, PinnedTemplate>,
}

/// A revision as it is stored.
pub(crate) struct EncodedRevision {
    /// Depends on the content, so that writing it twice is harmless and two writers never collide.
    pub name: String,
    pub size: usize,
    pub secret: Value,
    pub content: Revision,
}

impl Revision {
    pub fn group(&self) -> &Group {
        static EMPTY: Group = Group { name: String::new(), services: Vec::new() };
        self.manifest.groups.iter().find(|group| group.name == self.group).unwrap_or(&EMPTY)
    }

    pub fn service(&self, name: &str) -> Option<(&Service, &PinnedTemplate)> {
        self.group().services.iter().find(|service| service.name == name).zip(self.templates.get(name))
    }

    pub fn services(&self) -> impl Iterator<Item = (&Service, &PinnedTemplate)> {
        self.group().services.iter().filter_map(|service| Some((service, self.templates.get(&service.name)?)))
    }

    /// Whether its own version of the service makes the same pods. Another release may have made either fingerprint.
    pub fn has_alike(&self, (service, pinned): (&Service, &PinnedTemplate)) -> bool {
        self.service(&service.name).is_some_and(|(own, own_pinned)| {
            own_pinned.fingerprint == pinned.fingerprint || same_shape(&self.lease, self.group(), own, service)
        })
    }

    pub fn encode(self, manifest_namespace: &str) -> EncodedRevision {
        let stored = RevisionJson {
            format: FORMAT,
            lease: self.lease.clone(),
            number: self.number,
            group: self.group.clone(),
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
    pub(crate) fn newer(secret: &Value) -> Option<String> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        format::check(serde_json::from_slice::<Header>(&content(secret)?).ok()?.format).err()
    }

    /// The error says why, and quotes nothing of the content.
    pub fn decode(secret: &Value) -> Result<Self, String> {
        let damaged =
            || Self::newer(secret).unwrap_or_else(|| "its content is damaged; deploy the manifest again".into());
        let bytes = content(secret).ok_or_else(damaged)?;
        let stored: RevisionJson = serde_json::from_slice(&bytes).map_err(|_| damaged())?;
        format::check(stored.format)?;
        let manifest = Manifest::from_stored(stored.manifest.get()).map_err(|_| damaged())?;
        let revision = Self {
            lease: stored.lease,
            number: stored.number,
            manifest,
            group: stored.group,
            templates: stored.services,
        };
        let whole = !revision.templates.is_empty() && revision.group().service_names().eq(revision.templates.keys());
        if whole { Ok(revision) } else { Err(damaged()) }
    }
}

fn content(secret: &Value) -> Option<Vec<u8>> {
    BASE64.decode(text_at(secret, &["data", DATA_KEY])?.as_bytes()).ok()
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
