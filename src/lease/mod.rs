//! The ids of accounts, orders and leases, and the names that the Go provider derives from them.
//!
//! On Akash a tenant (the owner) creates a deployment, numbered by its `dseq`. Each group of it (`gseq`) opens an order
//! (`oseq`), and the order becomes a lease with the provider whose bid the tenant takes.

pub(crate) mod dns;

use std::{fmt, str::FromStr};

use bech32::{Bech32, Hrp, primitives::decode::CheckedHrpstring};
use data_encoding::BASE32_DNSSEC as BASE32_HEX_LOWER;
use ripemd::Ripemd160;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha224, Sha256};
use uuid::Uuid;

use crate::base::{diagnostic::quote, text_type::text_type};

/// What every account address starts with, before its `1`.
const ADDRESS_PREFIX: &str = "akash";
const ADDRESS_BYTES: usize = 20;
/// The length of a SHA-224 in base 32.
const NAMESPACE_CHARS: usize = 45;
/// The length of a UUID in base 32.
const GENERATED_LABEL_CHARS: usize = 26;

/// Why a text is not a lease id.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IdError {
    /// The text does not have five parts.
    #[error("a lease id has five parts: write owner/dseq/gseq/oseq/provider")]
    Shape,
    /// The owner or the provider is not an account address.
    #[non_exhaustive]
    #[error(
        "{quoted} is not an Akash account address: expected `akash1` and 38 more characters, with a valid checksum"
    )]
    Address {
        /// The text, in quotes and cut short.
        quoted: String,
    },
    /// A sequence number is not a positive integer in range.
    #[non_exhaustive]
    #[error("the {name} must be a whole number from 1 to {most}")]
    Sequence {
        /// `dseq`, `gseq` or `oseq`.
        name: &'static str,
        /// The largest that it may be.
        most: u64,
    },
}

/// Why a text is not an order id.
#[derive(Debug, thiserror::Error)]
pub(crate) enum OrderIdError {
    #[error("an order id has four parts: write owner/dseq/gseq/oseq")]
    Shape,
    #[error(transparent)]
    Part(#[from] IdError),
}

/// An Akash account address whose checksum holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(String);

impl Address {
    /// The address in its bech32 form.
    pub fn as_str(&self) -> &str {
        &self.0
    }
    /// `key` is a compressed secp256k1 key.
    /// Derives the address of a compressed secp256k1 public key.
    pub(crate) fn of_key(key: &[u8]) -> Option<Self> {
        let hash = Ripemd160::digest(Sha256::digest(key));
        bech32::encode::<Bech32>(Hrp::parse(ADDRESS_PREFIX).ok()?, &hash).ok().map(Self)
    }
}

impl FromStr for Address {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        match CheckedHrpstring::new::<Bech32>(text) {
            Ok(address) if address.hrp().as_str() == ADDRESS_PREFIX && address.byte_iter().len() == ADDRESS_BYTES => {
                Ok(Self(text.into()))
            }
            _ => Err(IdError::Address { quoted: quote(text) }),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A lease, written `owner/dseq/gseq/oseq/provider`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct LeaseId {
    owner: Address,
    dseq: u64,
    gseq: u32,
    oseq: u32,
    provider: Address,
}

/// An order, written `owner/dseq/gseq/oseq`: a lease before it has a provider.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct OrderId {
    owner: Address,
    dseq: u64,
    gseq: u32,
    oseq: u32,
}

/// A deployment on chain: its owner and its dseq.
pub(crate) type DeploymentId = (Address, u64);

impl OrderId {
    pub fn owner(&self) -> &Address {
        &self.owner
    }

    pub fn deployment(&self) -> DeploymentId {
        (self.owner.clone(), self.dseq)
    }

    /// Returns the lease that this order becomes if `provider` wins it.
    pub fn with_provider(&self, provider: Address) -> LeaseId {
        LeaseId { owner: self.owner.clone(), dseq: self.dseq, gseq: self.gseq, oseq: self.oseq, provider }
    }

    pub fn dseq(&self) -> u64 {
        self.dseq
    }
}

impl FromStr for OrderId {
    type Err = OrderIdError;

    /// Parses an order's id, or a lease's, which stands for its order.
    fn from_str(text: &str) -> Result<Self, OrderIdError> {
        let lease: LeaseId = match text.split('/').count() {
            // Any provider completes it to a lease's id, whose parser checks the other parts.
            4 => format!("{}/{}", text.trim(), LeaseId::example().provider).parse()?,
            5 => text.parse()?,
            _ => return Err(OrderIdError::Shape),
        };
        Ok(lease.order())
    }
}

impl TryFrom<String> for OrderId {
    type Error = OrderIdError;

    fn try_from(text: String) -> Result<Self, OrderIdError> {
        text.parse()
    }
}

impl From<OrderId> for String {
    fn from(id: OrderId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for OrderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}/{}", self.owner, self.dseq, self.gseq, self.oseq)
    }
}

impl LeaseId {
    /// Returns a made-up lease. The owner's twenty bytes are all 1 and the provider's all 2, so no one holds either key.
    pub(crate) fn example() -> Self {
        Self {
            owner: Address("akash1qyqszqgpqyqszqgpqyqszqgpqyqszqgplgve5x".into()),
            dseq: 1,
            gseq: 1,
            oseq: 1,
            provider: Address("akash1qgpqyqszqgpqyqszqgpqyqszqgpqyqszwv2uls".into()),
        }
    }

    /// Returns the [`Self::example`] with numbers as long as any lease's.
    pub(crate) fn longest_example() -> Self {
        Self { dseq: u64::MAX, gseq: u32::MAX, oseq: u32::MAX, ..Self::example() }
    }

    /// Derives a lease id for a fleet's application that is given none. No one has the keys of its addresses, so it is
    /// never on chain.
    pub(crate) fn of_application(name: &str) -> Self {
        let dseq = u64::from_str_radix(&dns::short_digest(name, 12), 16).unwrap_or(0) + 1;
        Self { dseq, ..Self::example() }
    }

    /// Returns the order that this lease came from.
    pub(crate) fn order(&self) -> OrderId {
        OrderId { owner: self.owner.clone(), dseq: self.dseq, gseq: self.gseq, oseq: self.oseq }
    }

    /// The tenant.
    pub fn owner(&self) -> &Address {
        &self.owner
    }

    /// The deployment's sequence number.
    pub fn dseq(&self) -> u64 {
        self.dseq
    }

    /// The group's sequence number.
    pub fn gseq(&self) -> u32 {
        self.gseq
    }

    /// The order's sequence number.
    pub fn oseq(&self) -> u32 {
        self.oseq
    }

    /// The provider.
    pub fn provider(&self) -> &Address {
        &self.provider
    }

    /// The Kubernetes namespace that holds the lease's workloads.
    pub fn namespace(&self) -> String {
        LeaseNamespace::of(self).into()
    }

    /// The host generated for `service` under the ingress `domain`.
    pub fn generated_host(&self, service: &str, domain: &str) -> String {
        let uuid = Uuid::new_v5(&Uuid::NAMESPACE_DNS, format!("{self}{service}").as_bytes());
        format!("{}.{domain}", BASE32_HEX_LOWER.encode(uuid.as_bytes()))
    }

    /// Returns the key under which MetalLB gives all of an owner's ports on `endpoint` one address.
    pub(crate) fn ip_sharing_key(&self, endpoint: &str) -> String {
        // Past this length the name of the ProviderLeasedIP would not be valid.
        const MAX_ENDPOINT_BYTES: usize = 195;
        if (1..=MAX_ENDPOINT_BYTES).contains(&endpoint.len()) && endpoint.bytes().all(dns::is_label_byte) {
            return format!("{}-ip-{endpoint}", self.owner);
        }
        let digest: Vec<u8> = Sha256::digest(endpoint).into_iter().take(15).collect();
        format!("{}-ip-{}", self.owner, BASE32_HEX_LOWER.encode(&digest))
    }
}

/// Whether `host` has the form of some lease's generated host under `domain`.
pub(crate) fn looks_generated(host: &str, domain: &str) -> bool {
    let label = host.strip_suffix(domain).and_then(|rest| rest.strip_suffix('.'));
    label.is_some_and(|label| is_base32(label, GENERATED_LABEL_CHARS))
}

text_type! {
    /// The name of a lease's namespace, which stands for the lease inside the cluster.
    pub(crate) struct LeaseNamespace;
}

impl LeaseNamespace {
    /// The namespace that holds the workloads of `lease`.
    pub fn of(lease: &LeaseId) -> Self {
        Self(BASE32_HEX_LOWER.encode(&Sha224::digest(lease.to_string())))
    }

    /// Reads `name`, if it has the form of some lease's namespace.
    pub fn parse(name: &str) -> Option<Self> {
        is_base32(name, NAMESPACE_CHARS).then(|| Self(name.into()))
    }

    /// The namespace that stands in for a lease's in one `run` of the doctor. It does not [`parse`](Self::parse), so a
    /// daemon leaves it alone.
    pub fn of_probe(run: &str) -> Self {
        Self(format!("leasehold-doctor-{run}-lease"))
    }
}

impl From<LeaseNamespace> for String {
    fn from(namespace: LeaseNamespace) -> Self {
        namespace.0
    }
}

fn is_base32(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'v'))
}

/// Parses the sequence number called `name`: plain digits, from 1 to `max`.
fn sequence<T: TryFrom<u64>>(text: &str, name: &'static str, max: u64) -> Result<T, IdError> {
    let error = IdError::Sequence { name, most: max };
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    match text.parse() {
        Ok(number) if is_digits && (1..=max).contains(&number) => T::try_from(number).map_err(|_| error),
        _ => Err(error),
    }
}

impl FromStr for LeaseId {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let parts: Vec<&str> = text.trim().splitn(6, '/').collect();
        let [owner, dseq, gseq, oseq, provider] = parts[..] else { return Err(IdError::Shape) };
        Ok(Self {
            owner: owner.parse()?,
            // A ProviderHost stores the dseq as a signed 64-bit integer.
            dseq: sequence(dseq, "dseq", i64::MAX.unsigned_abs())?,
            gseq: sequence(gseq, "gseq", u32::MAX.into())?,
            oseq: sequence(oseq, "oseq", u32::MAX.into())?,
            provider: provider.parse()?,
        })
    }
}

impl TryFrom<String> for LeaseId {
    type Error = IdError;

    fn try_from(text: String) -> Result<Self, IdError> {
        text.parse()
    }
}

impl From<LeaseId> for String {
    fn from(id: LeaseId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}/{}/{}", self.owner, self.dseq, self.gseq, self.oseq, self.provider)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWNER: &str = "akash15745vczur53teyxl4k05u250tfvp0lvdcfqx27";
    const PROVIDER: &str = "akash1xmz9es9ay9ln9x2m3q8dlu0alxf0ltce7ykjfx";

    #[test]
    fn derived_names_equal_the_go_providers() {
        let id: LeaseId = format!("{OWNER}/5950031/1/1/{PROVIDER}").parse().unwrap();
        assert_eq!(id.namespace(), "h644k9qp92e0qeakjsjkk8f3piivkuhgc6baon9tccuqo");
        assert_eq!(id.generated_host("web", "example.com"), "7fcrm5778tbmd590gjbfcad0gk.example.com");
        assert_eq!(id.ip_sharing_key("my_ip"), format!("{OWNER}-ip-m9fo0a1emsme20vtunjnvqbp"));
        assert_eq!(id.ip_sharing_key("my-ip"), format!("{OWNER}-ip-my-ip"));
        assert!(looks_generated(&id.generated_host("web", "example.com"), "example.com"));
        assert!(!looks_generated("shop.example.com", "example.com"));
    }

    #[test]
    fn a_bad_id_is_refused_with_the_part_at_fault() {
        let error = |text: String| text.parse::<LeaseId>().unwrap_err();
        assert_eq!(error(format!("{OWNER}/1/1/{PROVIDER}")), IdError::Shape);
        assert_eq!(error(format!("{OWNER}/1/1/1/{PROVIDER}/1")), IdError::Shape);
        assert!(matches!(error(format!("{OWNER}/+1/1/1/{PROVIDER}")), IdError::Sequence { name: "dseq", .. }));
        assert!(matches!(error(format!("{OWNER}/1/0/1/{PROVIDER}")), IdError::Sequence { name: "gseq", .. }));
        assert!(matches!(error(format!("{}/1/1/1/{PROVIDER}", OWNER.replace("27", "28"))), IdError::Address { .. }));
        assert!(matches!(error(format!("{}/1/1/1/{PROVIDER}", OWNER.to_uppercase())), IdError::Address { .. }));
    }
}
