//! The kinds of record that a backup holds.

use serde::Serialize;
use serde_json::Value;

use crate::{
    base::json::text_at,
    builder::object::Kind,
    record::{earnings, fleet::RELEASE_SECRET_TYPE, identity::KEY_SECRET_TYPE, revision},
};

/// A kind of record in the manifests namespace.
///
/// The leader's Lease, the replicas' token and Events are not among them, since the daemon makes new ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum RecordKind {
    Tenancy,
    Revision,
    Manifest,
    ProviderHost,
    #[serde(rename = "ProviderLeasedIP")]
    ProviderLeasedIp,
    Tuning,
    Market,
    Reservation,
    Release,
    IdentityKey,
    Blocklist,
    Earnings,
}

impl RecordKind {
    /// Every kind, in the order in which a backup lists them.
    ///
    /// A revision is stored before the `Tenancy` that names it. So with Tenancies first, a deploy during the backup
    /// leaves no `Tenancy` without its wanted revision.
    pub const ALL: [Self; 12] = [
        Self::Tenancy,
        Self::Revision,
        Self::Manifest,
        Self::ProviderHost,
        Self::ProviderLeasedIp,
        Self::Tuning,
        Self::Market,
        Self::Reservation,
        Self::Release,
        Self::IdentityKey,
        Self::Blocklist,
        Self::Earnings,
    ];

    /// The kind of record that `object` is, if it is one.
    pub fn of(object: &Value) -> Option<Self> {
        const OWN: &str = "leasehold.dev/v1alpha1";
        let akash = Kind::Manifest.api_version();
        match (text_at(object, &["apiVersion"])?, text_at(object, &["kind"])?) {
            (OWN, "Tenancy") => Some(Self::Tenancy),
            (OWN, "Tuning") => Some(Self::Tuning),
            (OWN, "Market") => Some(Self::Market),
            (OWN, "Blocklist") => Some(Self::Blocklist),
            (OWN, "Reservation") => Some(Self::Reservation),
            (version, "Manifest") if version == akash => Some(Self::Manifest),
            (version, "ProviderHost") if version == akash => Some(Self::ProviderHost),
            (version, "ProviderLeasedIP") if version == akash => Some(Self::ProviderLeasedIp),
            ("v1", "Secret") => match text_at(object, &["type"])? {
                revision::SECRET_TYPE => Some(Self::Revision),
                RELEASE_SECRET_TYPE => Some(Self::Release),
                KEY_SECRET_TYPE => Some(Self::IdentityKey),
                earnings::SECRET_TYPE => Some(Self::Earnings),
                _ => None,
            },
            _ => None,
        }
    }

    /// The kind of claim that this is, if it is one.
    pub fn claim(self) -> Option<Kind> {
        match self {
            Self::ProviderHost => Some(Kind::ProviderHost),
            Self::ProviderLeasedIp => Some(Kind::ProviderLeasedIp),
            _ => None,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tenancy => "Tenancy",
            Self::Revision => "Revision",
            Self::Manifest => "Manifest",
            Self::ProviderHost => "ProviderHost",
            Self::ProviderLeasedIp => "ProviderLeasedIP",
            Self::Tuning => "Tuning",
            Self::Market => "Market",
            Self::Reservation => "Reservation",
            Self::Release => "Release",
            Self::IdentityKey => "IdentityKey",
            Self::Blocklist => "Blocklist",
            Self::Earnings => "Earnings",
        }
    }
}
