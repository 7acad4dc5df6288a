//! A manifest, its groups and its version hash.

use std::{borrow::Cow, fmt};

use data_encoding::HEXLOWER;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{canonical, service::Service};
use crate::base::diagnostic::{Diagnostic, Refusal, quote};

/// A valid manifest. Read one with [`Document::parse`](crate::Document::parse).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Manifest {
    pub(crate) groups: Vec<Group>,
}

/// The services that one lease runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Group {
    pub(crate) name: String,
    pub(crate) services: Vec<Service>,
}

/// The hash of a manifest, which its deployment carries on chain. Displays as hex.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version([u8; 32]);

impl Manifest {
    /// Every group, in the manifest's order.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// The group called `name`; with no name, the only group.
    pub fn group(&self, name: Option<&str>) -> Result<&Group, Refusal> {
        let found = match (name, self.groups.as_slice()) {
            (None, [only]) => Some(only),
            (None, _) => None,
            (Some(name), groups) => groups.iter().find(|group| group.name == name),
        };
        found.ok_or_else(|| {
            let names: Vec<String> = self.groups.iter().map(|group| quote(&group.name)).collect();
            let cause = match name {
                Some(name) => format!("there is no group {}", quote(name)),
                None => format!("the manifest has {} groups, and a lease runs one", names.len()),
            };
            Diagnostic::error(cause, format!("choose one with --group: {}", names.join(", "))).into()
        })
    }

    /// Exactly the bytes that are hashed.
    pub fn to_json(&self) -> String {
        canonical::to_json(&self.groups)
    }

    /// The SHA-256 of [`Self::to_json`].
    pub fn version(&self) -> Version {
        Version(Sha256::digest(self.to_json()).into())
    }
}

impl Group {
    /// The name of the SDL placement that the group came from.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The group as the manifest's JSON has it.
    pub(crate) fn to_json(&self) -> String {
        canonical::to_json(self)
    }

    /// The type of TEE that its services ask for, if any does.
    pub(crate) fn tee_type(&self) -> Option<&str> {
        self.services.iter().find_map(Service::tee).map(|tee| tee.kind.as_str())
    }

    /// The group as it runs. A TEE belongs to the whole group, so every service is in it if one asks for it, or if it
    /// was `ordered`.
    pub(crate) fn with_shared_tee(&self, ordered: Option<&str>) -> Cow<'_, Self> {
        match self.tee_type().or(ordered) {
            Some(tee_type) if self.services.iter().any(|service| service.tee().is_none()) => Cow::Owned(Self {
                name: self.name.clone(),
                services: self.services.iter().map(|service| service.in_tee(tee_type)).collect(),
            }),
            _ => Cow::Borrowed(self),
        }
    }

    /// The names of its services, in order.
    pub fn service_names(&self) -> impl Iterator<Item = &str> {
        self.services.iter().map(|service| service.name.as_str())
    }
}

impl Version {
    /// The hash as the chain stores it.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&HEXLOWER.encode(&self.0))
    }
}
