//! Whether an order is one for this provider. Each error is the reason why not.

use std::collections::BTreeMap;

use glob::{MatchOptions, Pattern};

use super::facts::{Order, Profile};
use crate::{
    base::{
        diagnostic::{Refusal, quote},
        document::{
            self,
            reader::{Field, Reader},
            text,
        },
    },
    lease::Address,
    manifest::{
        decode,
        group_spec::{GroupSpec, Requirements},
        resources::{Attribute, Resources},
    },
    settings::{market::MarketSettings, value::Show},
};

const MAX_VOLUMES: usize = 4;

pub(crate) struct Rules<'a> {
    pub provider: &'a Address,
    pub profile: &'a Profile,
    /// An order must have these.
    pub required: &'a [Attribute],
    pub settings: &'a MarketSettings,
}

/// The `attributes` of a `provider-config` file.
pub(crate) fn required_attributes(bytes: &[u8]) -> Result<Vec<Attribute>, Refusal> {
    let read = |reader: &mut Reader, root: Field<'_>| {
        let fields = reader.fields(root, &["host", "info", "attributes"]);
        decode::attributes(reader, fields)
    };
    document::read(&text::decode(bytes)?, read).map(|(attributes, _)| attributes)
}

fn is_among(wanted: &Attribute, offered: &[Attribute]) -> bool {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    Pattern::new(&wanted.key.replace("[^", "[!"))
        .is_ok_and(|key| offered.iter().any(|own| own.value == wanted.value && key.matches_with(&own.key, options)))
}

fn first_missing(wanted: &[Attribute], offered: &[Attribute]) -> Option<String> {
    wanted.iter().find(|attribute| !is_among(attribute, offered)).map(shown)
}

fn shown(Attribute { key, value }: &Attribute) -> String {
    format!("{} = {}", quote(key), quote(value))
}

fn unless(fault: Option<String>) -> Result<(), String> {
    fault.map_or(Ok(()), Err)
}

impl Rules<'_> {
    /// What keeps the provider from bidding on anything.
    pub fn standing(&self) -> Result<(), String> {
        let (Profile { least_deposits, windows: (shortest, max), .. }, deposit) =
            (self.profile, &self.settings.deposit);
        let window = self.settings.reclamation_window;
        if self.profile.host.is_none() {
            Err("this provider has no record on chain; create one with `akash tx provider create`".into())
        } else if least_deposits.0.get(&deposit.denom).is_none_or(|least| deposit.amount < *least) {
            let least: Vec<String> = least_deposits.each().map(|coin| coin.to_string()).collect();
            Err(format!("bid-deposit is {deposit}, and the chain wants at least {}", least.join(" or ")))
        } else if !window.is_zero() && !(*shortest..=*max).contains(&window) {
            Err(format!("reclamation-window must be 0, or from {} to {}", shortest.show(), max.show()))
        } else {
            Ok(())
        }
    }

    pub fn check(&self, order: &Order, spec: &GroupSpec) -> Result<(), String> {
        self.standing()?;
        let wanted = &spec.requirements.attributes;
        unless((order.id.owner() == self.provider).then(|| "it is this provider's own order".into()))?;
        unless(
            first_missing(wanted, &self.profile.attributes)
                .map(|it| format!("the provider's record lacks the attribute {it}")),
        )?;
        self.check_auditors(&spec.requirements)?;
        unless(
            first_missing(self.required, wanted)
                .map(|it| format!("it lacks the attribute {it}, which provider-config requires")),
        )?;
        spec.units.iter().try_for_each(|unit| self.check_unit(&unit.resource))?;
        unless((order.least_window > self.settings.reclamation_window).then(|| {
            format!("it wants a reclamation window of {}, and reclamation-window is shorter", order.least_window.show())
        }))
    }

    fn check_auditors(&self, Requirements { attributes, signed_by }: &Requirements) -> Result<(), String> {
        let vouches = |auditor: &&String| {
            self.profile.audited.get(*auditor).is_some_and(|signed| first_missing(attributes, signed).is_none())
        };
        let absent = signed_by.all_of.iter().find(|auditor| !vouches(auditor));
        unless(
            absent.map(|auditor| format!("the auditor {} has not signed the attributes that it wants", quote(auditor))),
        )?;
        let has_one = signed_by.any_of.is_empty() || signed_by.any_of.iter().any(|auditor| vouches(&auditor));
        unless((!has_one).then(|| "none of its auditors has signed the attributes that it wants".into()))
    }

    fn capabilities<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.profile.attributes.iter().filter_map(move |own| Some((own.key.strip_prefix(prefix)?, own.value.as_str())))
    }

    fn check_unit(&self, unit: &Resources) -> Result<(), String> {
        unless((unit.storage.len() > MAX_VOLUMES).then(|| format!("a unit has more than {MAX_VOLUMES} volumes")))?;
        let mut sets = BTreeMap::<&str, Vec<Attribute>>::new();
        for (key, value) in self.capabilities("capabilities/storage/") {
            if let Some((set, key)) = key.split_once('/') {
                sets.entry(set).or_default().push(Attribute::new(key, value));
            }
        }
        let mut wishes = unit.storage.iter().map(|volume| &volume.attributes).filter(|wanted| !wanted.is_empty());
        let unmet = wishes.find(|wanted| sets.values().all(|set| first_missing(wanted, set).is_some()));
        let listed = |wanted: &[Attribute], word| wanted.iter().map(shown).collect::<Vec<_>>().join(word);
        unless(unmet.map(|wanted| format!("the provider's record has no storage with {}", listed(wanted, " and "))))?;

        let gpus: Vec<_> =
            self.capabilities("capabilities/gpu/").map(|(key, value)| Attribute::new(key, value)).collect();
        let wanted = &unit.gpu.attributes;
        let lacks_gpu = unit.gpu.units > 0 && !wanted.is_empty() && !wanted.iter().any(|gpu| is_among(gpu, &gpus));
        unless(lacks_gpu.then(|| format!("the provider's record has no GPU with {}", listed(wanted, " or "))))
    }
}
