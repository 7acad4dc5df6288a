//! A Secret whose entries are text, and are changed one by one.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use serde::Deserialize;
use serde_json::{Map, json};

use super::client::{ApiPath, KubeClient, KubeError, ResourceType};
use crate::{base::decode, builder::object::Kind};

/// The part of a Secret that has its entries.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SecretData {
    data: BTreeMap<String, String>,
}

/// One Secret, which need not exist yet. It is read from the API server each time, and is in no watch.
pub(crate) struct TextSecret {
    client: KubeClient,
    collection: ApiPath,
    name: String,
    /// The label that it is created with, whose value is `true`.
    label: &'static str,
}

impl TextSecret {
    pub fn new(client: KubeClient, namespace: &str, name: String, label: &'static str) -> Self {
        Self { client, collection: ResourceType::from(Kind::Secret).collection(Some(namespace)), name, label }
    }

    fn path(&self) -> ApiPath {
        self.collection.join(&self.name)
    }

    /// Its entries, without any that is not text.
    pub async fn read(&self) -> Result<BTreeMap<String, String>, KubeError> {
        let Some(secret) = self.client.get(&self.path()).await? else { return Ok(BTreeMap::new()) };
        let as_text = |(key, encoded): (String, String)| {
            Some((key, String::from_utf8(BASE64.decode(encoded.as_bytes()).ok()?).ok()?))
        };
        Ok(decode::whole::<SecretData>(&secret).value.data.into_iter().filter_map(as_text).collect())
    }

    /// Sets the entries that have a value and removes the others, all at once.
    pub async fn update(&self, changes: &[(&str, Option<&str>)]) -> Result<(), KubeError> {
        let encode = |text: &str| BASE64.encode(text.as_bytes());
        let data: Map<_, _> = changes.iter().map(|(key, text)| ((*key).into(), text.map(encode).into())).collect();
        let patch = json!({"data": data});
        match self.client.merge_patch(&self.path(), &patch).await {
            Err(error) if error.code() == Some(404) => {}
            patched => return patched.map(drop),
        }
        let metadata = json!({"name": self.name, "labels": {self.label: "true"}});
        let empty = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
        match self.client.create(&self.collection, &empty).await {
            // With a conflict, another replica was first.
            Err(error) if error.code() != Some(409) => Err(error),
            _ => self.client.merge_patch(&self.path(), &patch).await.map(drop),
        }
    }

    pub async fn delete(&self) -> Result<(), KubeError> {
        self.client.delete_with(&self.path(), &json!({})).await
    }
}
