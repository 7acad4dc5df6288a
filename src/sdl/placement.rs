//! Reads an entry of `profiles.placement`.

use std::collections::BTreeMap;

use crate::{
    base::{
        diagnostic::{Span, quote},
        document::reader::{DocumentReader, Field},
    },
    manifest::{
        group_spec::{self, Price, Requirements, SignedBy},
        resources::Attribute,
    },
};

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
    reader.texts(field).into_iter().map(|(address, _)| address.into()).collect()
}

fn price(reader: &mut DocumentReader, field: Field<'_>) -> Price {
    let price = group_spec::price(reader, field);
    if !matches!(price.denom.as_str(), "uakt" | "uact" | "") && !price.denom.starts_with("ibc/") {
        reader.warn(
            field.key_span(),
            format!("unknown denomination {}", quote(&price.denom)),
            "write `uact` or `uakt`",
        );
    }
    price
}
