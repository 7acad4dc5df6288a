//! Reads an entry of `profiles.placement`.

use std::collections::BTreeMap;

use crate::{
    base::{
        diagnostic::{Span, quote},
        document::reader::{DocumentReader, Field},
    },
    lease::Address,
    manifest::{
        group_spec::{self, Price, Requirements, SignedBy},
        resources::Attribute,
    },
};

/// The only denomination in which the chain takes a new deployment.
const DENOMINATION: &str = "uact";
pub(super) const DENOMINATION_FIX: &str =
    "write `denom: uact` in every price; an amount is then in millionths of an ACT";

/// Which providers may bid on a group, and the most that the tenant pays them.
pub(super) struct PlacementProfile<'n> {
    pub requirements: Requirements,
    /// The prices by compute profile.
    pub prices: BTreeMap<&'n str, ProfilePrice>,
    /// The weight of its requirements.
    pub weight: usize,
}

/// An entry of `pricing`.
pub(super) struct ProfilePrice {
    pub price: Price,
    pub span: Span,
}

/// Reads a placement. A fault in the price of a compute profile that `is_unused` is only a warning.
pub(super) fn read<'n>(
    reader: &mut DocumentReader,
    field: Field<'n>,
    is_unused: impl Fn(&str) -> bool,
) -> PlacementProfile<'n> {
    let fields = reader.fields(field, &["attributes", "signedBy", "pricing"]);
    let mut attributes: Vec<Attribute> =
        reader.map(fields.get("attributes")).iter().map(|entry| attribute(reader, entry)).collect();
    attributes.sort();

    let signers = reader.fields(fields.get("signedBy"), &["allOf", "anyOf"]);
    let signed_by =
        SignedBy { all_of: auditors(reader, signers.get("allOf")), any_of: auditors(reader, signers.get("anyOf")) };

    let mut prices = BTreeMap::new();
    for entry in reader.map(fields.get("pricing")).iter() {
        let price = reader.lenient_if(is_unused(entry.key), |reader| price(reader, entry));
        prices.insert(entry.key, ProfilePrice { price, span: entry.key_span() });
    }
    let weight = ["attributes", "signedBy"].into_iter().filter_map(|key| fields.get(key)).map(Field::weight).sum();
    PlacementProfile { requirements: Requirements { attributes, signed_by }, prices, weight }
}

/// Reads one attribute. An unquoted boolean is written in lower case.
fn attribute(reader: &mut DocumentReader, entry: Field<'_>) -> Attribute {
    match entry.bare() {
        Some(boolean @ ("True" | "TRUE" | "False" | "FALSE")) => Attribute::new(entry.key, boolean.to_lowercase()),
        _ => Attribute::new(entry.key, reader.string(entry)),
    }
}

fn auditors(reader: &mut DocumentReader, field: Option<Field<'_>>) -> Vec<String> {
    let auditors = reader.texts(field);
    for (_, span) in auditors.iter().filter(|(address, _)| address.parse::<Address>().is_err()) {
        let fix = "copy the auditor's whole address, which starts with `akash1`, or remove it";
        reader.warn(*span, "this is no account's address, so it has signed for no provider", fix);
    }
    auditors.into_iter().map(|(address, _)| address.into()).collect()
}

/// Reads a price. Only a new deployment needs [`DENOMINATION`], so a file in another still updates an old one.
fn price(reader: &mut DocumentReader, field: Field<'_>) -> Price {
    let price = group_spec::price(reader, field);
    if let Some(denom) = field.entries().get("denom")
        && denom.scalar().is_some_and(|denom| denom != DENOMINATION)
    {
        let message =
            format!("the chain takes a new deployment only in `{DENOMINATION}`, not in {}", quote(&price.denom));
        reader.warn(denom.span(), message, DENOMINATION_FIX);
    }
    if let Some(amount) = field.entries().get("amount")
        && amount.scalar().is_some_and(|amount| amount.parse() == Ok(0.0))
    {
        let fix = "write the most that you pay for a block, such as `1000`";
        reader.warn(amount.span(), "no provider can bid on a price of 0", fix);
    }
    price
}
