//! What DNS last said of a tenant's own domain. It is stored in the `Tenancy`'s status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The state of one host. It has no time and no address, so a look-up that finds nothing new costs no write.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct DomainStatus {
    pub dns: Pointing,
    pub ownership: Ownership,
    /// Whether the host is withheld until the tenant proves to own it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub contested: bool,
}

impl DomainStatus {
    /// This status, with what it does not know taken from an `earlier` one. A failed look-up unlearns nothing.
    #[must_use]
    pub fn or(self, earlier: Self) -> Self {
        Self {
            dns: if self.dns == Pointing::Unknown { earlier.dns } else { self.dns },
            ownership: if self.ownership == Ownership::Unknown { earlier.ownership } else { self.ownership },
            contested: self.contested,
        }
    }
}

/// Where a host's address records lead: to this provider alone, elsewhere, or nowhere.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Pointing {
    #[default]
    Unknown,
    Here,
    Elsewhere,
    Missing,
}

impl Pointing {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Here => "here",
            Self::Elsewhere => "elsewhere",
            Self::Missing => "missing",
        }
    }
}

/// Whether a host's TXT record names the lease's owner.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Ownership {
    #[default]
    Unknown,
    Proven,
    Unproven,
}

impl Ownership {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Proven => "proven",
            Self::Unproven => "unproven",
        }
    }
}
