//! What the provider can say to the chain about its own account.

use super::record::{ProviderRecord, RecordUpdate};
use crate::{lease::Address, manifest::money::Coin};

/// The denomination that tenants pay in: a millionth of an ACT, which is worth a US dollar.
pub(crate) const UACT: &str = "uact";
/// The denomination that fees are paid in: a millionth of an AKT.
pub(crate) const UAKT: &str = "uakt";
/// How many units of either denomination make one token.
pub(crate) const UNITS_PER_TOKEN: u32 = 1_000_000;

/// The name of the token of which `denom` is the unit, if it is known.
pub(crate) fn token_name(denom: &str) -> Option<&'static str> {
    match denom {
        UACT => Some("ACT"),
        UAKT => Some("AKT"),
        _ => None,
    }
}

/// A message that is about no order or lease.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum AccountMessage {
    CreateRecord(ProviderRecord),
    /// Replaces the whole record.
    UpdateRecord(ProviderRecord),
    /// Both are in PEM.
    PublishCertificate {
        certificate: String,
        public_key: String,
    },
    /// The serial is in decimal.
    RevokeCertificate {
        serial: String,
    },
    /// Burns ACT. The chain pays AKT of the same worth some blocks later.
    Burn(Coin),
    Send {
        to: Address,
        amount: Coin,
    },
}

impl From<&RecordUpdate> for AccountMessage {
    fn from(RecordUpdate { record, is_new, .. }: &RecordUpdate) -> Self {
        if *is_new { Self::CreateRecord(record.clone()) } else { Self::UpdateRecord(record.clone()) }
    }
}
