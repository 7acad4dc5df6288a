//! Whether an order is one for this provider, by its record on chain and the operator's settings.

use std::{collections::BTreeMap, time::Duration};

use glob::{MatchOptions, Pattern};

use super::facts::{MarketParameters, Order, ProviderProfile};
use crate::{
    base::{
        diagnostic::{Refusal, quote},
        document::{
            self,
            reader::{DocumentReader, Field},
            text,
        },
    },
    lease::Address,
    manifest::{
        decode,
        group_spec::{GroupSpec, MAX_VOLUMES_FOR_A_BID, Requirements},
        money::{Coin, Coins},
        resources::{Attribute, Resources},
    },
    settings::{market::MarketSettings, value::ShowValue},
};

/// What keeps the provider from bidding on anything.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StandingError {
    #[error("this provider has no record on chain; create one with `leasehold provider publish`")]
    NoRecord,
    #[error("the chain lists no smallest deposit for a bid; check that chain-rest is an Akash node")]
    NoMinimumDeposit,
    #[error("bid-deposit is {deposit}, and the chain wants at least {}", show_alternatives(.min_deposits))]
    DepositTooSmall { deposit: Coin, min_deposits: Coins },
    #[error("reclamation-window must be 0, or from {} to {}", .min.show(), .max.show())]
    WindowOutOfRange { min: Duration, max: Duration },
}

/// Why an order is not one for this provider.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RuleError {
    #[error(transparent)]
    Standing(#[from] StandingError),
    #[error("it is this provider's own order")]
    OwnOrder,
    #[error("the provider's record lacks the attribute {}", show_attribute(.0))]
    ProviderLacksAttribute(Attribute),
    #[error("it lacks the attribute {}, which provider-config requires", show_attribute(.0))]
    OrderLacksAttribute(Attribute),
    #[error("the auditor {} has not signed the attributes that it wants", quote(.auditor))]
    NotSignedBy { auditor: String },
    #[error("none of its auditors has signed the attributes that it wants")]
    NotSignedByAny,
    #[error("a unit has more than {MAX_VOLUMES_FOR_A_BID} volumes")]
    TooManyVolumes,
    #[error("the provider's record has no storage with {}", show_attributes(.all_of, " and "))]
    NoSuchStorage { all_of: Vec<Attribute> },
    #[error("the provider's record has no GPU with {}", show_attributes(.any_of, " or "))]
    NoSuchGpu { any_of: Vec<Attribute> },
    #[error("it wants a reclamation window of {}, and reclamation-window is shorter", .wanted.show())]
    WindowTooShort { wanted: Duration },
}

fn show_alternatives(coins: &Coins) -> String {
    coins.each().map(|coin| coin.to_string()).collect::<Vec<_>>().join(" or ")
}

fn show_attribute(Attribute { key, value }: &Attribute) -> String {
    format!("{} = {}", quote(key), quote(value))
}

fn show_attributes(attributes: &[Attribute], separator: &str) -> String {
    attributes.iter().map(show_attribute).collect::<Vec<_>>().join(separator)
}

/// What orders are checked against.
pub(crate) struct Rules<'a> {
    pub provider: &'a Address,
    pub profile: &'a ProviderProfile,
    /// The attributes that an order must have.
    pub required: &'a [Attribute],
    pub settings: &'a MarketSettings,
}

impl Rules<'_> {
    /// Checks that the provider can bid at all.
    pub fn check_standing(&self) -> Result<(), StandingError> {
        if self.profile.host.is_none() {
            return Err(StandingError::NoRecord);
        }
        let MarketParameters { min_deposits, min_window, max_window } = &self.profile.parameters;
        let deposit = &self.settings.deposit;
        if min_deposits.0.is_empty() {
            return Err(StandingError::NoMinimumDeposit);
        }
        if min_deposits.0.get(&deposit.denom).is_none_or(|min| deposit.amount < *min) {
            return Err(StandingError::DepositTooSmall {
                deposit: deposit.clone(),
                min_deposits: min_deposits.clone(),
            });
        }
        let window = self.settings.reclamation_window;
        if !window.is_zero() && !(*min_window..=*max_window).contains(&window) {
            return Err(StandingError::WindowOutOfRange { min: *min_window, max: *max_window });
        }
        Ok(())
    }

    /// Checks that the provider may bid on `order`, whose group is `spec`. Room and price are not looked at.
    pub fn check(&self, order: &Order, spec: &GroupSpec) -> Result<(), RuleError> {
        self.check_standing()?;
        if order.id.owner() == self.provider {
            return Err(RuleError::OwnOrder);
        }
        let wanted = &spec.requirements.attributes;
        if let Some(missing) = first_missing(wanted, &self.profile.attributes) {
            return Err(RuleError::ProviderLacksAttribute(missing.clone()));
        }
        self.check_auditors(&spec.requirements)?;
        if let Some(missing) = first_missing(self.required, wanted) {
            return Err(RuleError::OrderLacksAttribute(missing.clone()));
        }
        for unit in &spec.units {
            self.check_storage(&unit.resource)?;
            self.check_gpu(&unit.resource)?;
        }
        if order.min_window > self.settings.reclamation_window {
            return Err(RuleError::WindowTooShort { wanted: order.min_window });
        }
        Ok(())
    }

    /// Checks that the auditors whom the order names have signed the attributes that it wants.
    fn check_auditors(&self, Requirements { attributes, signed_by }: &Requirements) -> Result<(), RuleError> {
        let has_signed = |auditor: &String| {
            self.profile.audited.get(auditor).is_some_and(|signed| first_missing(attributes, signed).is_none())
        };
        if let Some(auditor) = signed_by.all_of.iter().find(|auditor| !has_signed(auditor)) {
            return Err(RuleError::NotSignedBy { auditor: auditor.clone() });
        }
        if !signed_by.any_of.is_empty() && !signed_by.any_of.iter().any(has_signed) {
            return Err(RuleError::NotSignedByAny);
        }
        Ok(())
    }

    /// Checks that for each volume, one kind of storage in the provider's record has all the attributes that it wants.
    fn check_storage(&self, unit: &Resources) -> Result<(), RuleError> {
        if unit.storage.len() > MAX_VOLUMES_FOR_A_BID {
            return Err(RuleError::TooManyVolumes);
        }
        let mut kinds = BTreeMap::<&str, Vec<Attribute>>::new();
        for (key, value) in self.capabilities("capabilities/storage/") {
            if let Some((kind, key)) = key.split_once('/') {
                kinds.entry(kind).or_default().push(Attribute::new(key, value));
            }
        }
        for volume in &unit.storage {
            let wanted = &volume.attributes;
            if !wanted.is_empty() && kinds.values().all(|offered| first_missing(wanted, offered).is_some()) {
                return Err(RuleError::NoSuchStorage { all_of: wanted.clone() });
            }
        }
        Ok(())
    }

    /// Checks that the provider's record has one of the GPUs that the unit would take.
    fn check_gpu(&self, unit: &Resources) -> Result<(), RuleError> {
        let wanted = &unit.gpu.attributes;
        if unit.gpu.units == 0 || wanted.is_empty() {
            return Ok(());
        }
        let offered: Vec<Attribute> =
            self.capabilities("capabilities/gpu/").map(|(key, value)| Attribute::new(key, value)).collect();
        if !wanted.iter().any(|gpu| is_among(gpu, &offered)) {
            return Err(RuleError::NoSuchGpu { any_of: wanted.clone() });
        }
        Ok(())
    }

    /// The provider's attributes under `prefix`, as the rest of each key and its value.
    fn capabilities<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let attributes = self.profile.attributes.iter();
        attributes.filter_map(move |Attribute { key, value }| Some((key.strip_prefix(prefix)?, value.as_str())))
    }
}

/// Reads the `attributes` of a `provider-config` file.
pub(crate) fn required_attributes(bytes: &[u8]) -> Result<Vec<Attribute>, Refusal> {
    let read = |reader: &mut DocumentReader, root: Field<'_>| {
        let fields = reader.fields(root, &["host", "info", "attributes"]);
        decode::attributes(reader, fields)
    };
    document::read(&text::decode(bytes)?, read).map(|(attributes, _)| attributes)
}

/// Whether an offered attribute has the value of `wanted`, and a key that matches its key as a glob.
fn is_among(wanted: &Attribute, offered: &[Attribute]) -> bool {
    let Ok(pattern) = Pattern::new(&wanted.key.replace("[^", "[!")) else { return false };
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    offered.iter().any(|attribute| attribute.value == wanted.value && pattern.matches_with(&attribute.key, options))
}

/// The first of the `wanted` attributes that is not offered.
fn first_missing<'a>(wanted: &'a [Attribute], offered: &[Attribute]) -> Option<&'a Attribute> {
    wanted.iter().find(|attribute| !is_among(attribute, offered))
}
