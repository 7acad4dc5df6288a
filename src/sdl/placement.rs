//! An entry of `profiles.placement`.

use std::collections::BTreeMap;

use crate::{
    base::{
        diagnostic::{Span, quote},
        document::reader::{Field, Reader},
    },
    manifest::{
        group_spec::{self, Price, Requirements, SignedBy},
        resources::Attribute,
    },
};

pub(super) struct Placement<'n> {
    pub requirements: Requirements,
    /// By compute profile. `None` if `pricing` is missing, which is reported once.
    pub prices: Option<BTreeMap<&'n str, (Price, Span)>>,
    pub weight: usize,
}

pub(super) fn read<'n>(reader: &mut Reader, field: Field<'n>, is_unused: impl Fn(&str) -> bool) -> Placement<'n> {
    let fields = reader.fields(field, &["attributes", "signedBy", "pricing"]);
    let attributes = reader.map(fields.get("attributes")).iter().map(|entry| match entry.bare() {
        Some(boolean @ ("True" | "TRUE" | "False" | "FALSE")) => Attribute::new(entry.key, boolean.to_lowercase()),
        _ => Attribute::new(entry.key, reader.string(entry)),
    });
    let mut attributes: Vec<Attribute> = attributes.collect();
    attributes.sort();

    let signers = reader.fields(fields.get("signedBy"), &["allOf", "anyOf"]);
    let [all_of, any_of] =
        ["allOf", "anyOf"].map(|key| reader.texts(signers.get(key)).into_iter().map(|(text, _)| text.into()).collect());
    let prices = fields.get("pricing").map(|pricing| {
        reader
            .map(pricing)
            .iter()
            .map(|entry| (entry.key, (reader.lenient_if(is_unused(entry.key), |r| price(r, entry)), entry.key_span())))
            .collect()
    });
    Placement {
        requirements: Requirements { attributes, signed_by: SignedBy { all_of, any_of } },
        prices,
        weight: field.weight(),
    }
}

fn price(reader: &mut Reader, field: Field<'_>) -> Price {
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
