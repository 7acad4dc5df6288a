//! A deployment's groups as the chain holds them: what the tenant pays for.

use serde::{Serialize, Serializer};

pub(crate) use super::chain_limits::check_replica;
use super::{
    canonical, chain_limits, decimal,
    decode::{attributes, number, resources, strings},
    money::{self, Decimal},
    resources::{Attribute, Resources},
};
use crate::base::{
    diagnostic::{Diagnostic, Refusal},
    document::{
        self,
        reader::{DocumentReader, Field},
        text,
    },
};

/// The highest price that the chain takes, in the units of [`Price::amount`].
const MAX_PRICE: u128 = 10_000_000 * Price::ONE;

/// The most volumes that a replica may have for its order to get a bid, from us or from a Go provider.
pub(crate) const MAX_VOLUMES_FOR_A_BID: usize = 4;

/// The group specs of one deployment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupSpecs(pub(crate) Vec<GroupSpec>);

/// One group of a deployment: the resources that one lease pays for, and who may provide them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct GroupSpec {
    pub name: String,
    pub requirements: Requirements,
    #[serde(rename = "resources")]
    pub units: Vec<ResourceUnit>,
}

/// What a provider must have to bid on a group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Requirements {
    pub attributes: Vec<Attribute>,
    pub signed_by: SignedBy,
}

/// The auditors, by address, who must have signed a provider's attributes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct SignedBy {
    pub all_of: Vec<String>,
    pub any_of: Vec<String>,
}

/// A number of replicas with the same resources. A manifest's services name it by `resource.id`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct ResourceUnit {
    pub count: u32,
    pub price: Price,
    pub resource: Resources,
}

/// The most that the tenant pays for one replica.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Price {
    /// The amount for each block, in units of 10⁻¹⁸.
    #[serde(serialize_with = "with_decimals")]
    pub amount: u128,
    pub denom: String,
}

impl Price {
    /// One whole unit of the denomination, as an amount.
    pub const ONE: u128 = money::ONE;
}

fn with_decimals<S: Serializer>(amount: &u128, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&Decimal(*amount).with_all_places())
}

impl GroupSpecs {
    /// Reads a JSON array of group specs, as a client writes them or as the chain's REST API does.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let (specs, _warnings) = document::read(&text::decode(bytes)?, specs)?;
        Ok(Self(specs))
    }

    /// Reads such an array, or one group spec alone.
    pub(crate) fn parse_one_or_more(json: &str) -> Result<Self, Refusal> {
        let json = json.trim_start_matches('\u{feff}').trim();
        let array = if json.starts_with('[') { json.to_owned() } else { format!("[{json}]") };
        Self::parse(array.as_bytes())
    }

    /// Compact JSON with sorted keys.
    pub fn to_json(&self) -> String {
        canonical::to_json(&self.0)
    }
}

impl GroupSpec {
    /// Returns what the chain would refuse in the group's totals.
    pub fn check_totals(&self) -> Vec<Diagnostic> {
        chain_limits::check_totals(&self.name, &self.units.iter().map(|unit| (&unit.resource, unit.count)))
    }
}

fn specs(reader: &mut DocumentReader, root: Field<'_>) -> Vec<GroupSpec> {
    reader.list(root).into_iter().map(|item| spec(reader, item)).collect()
}

fn spec(reader: &mut DocumentReader, field: Field<'_>) -> GroupSpec {
    let fields = reader.fields(field, &["name", "requirements", "resources"]);
    let requirements = reader.fields(fields.get("requirements"), &["attributes", "signed_by"]);
    let signers = reader.fields(requirements.get("signed_by"), &["all_of", "any_of"]);
    let all_of = strings(reader, signers.get("all_of"));
    let any_of = strings(reader, signers.get("any_of"));
    let units = reader.require(fields, "resources");
    GroupSpec {
        name: reader.string(fields.get("name")),
        requirements: Requirements {
            attributes: attributes(reader, requirements),
            signed_by: SignedBy { all_of, any_of },
        },
        units: reader.list(units).into_iter().map(|item| unit(reader, item)).collect(),
    }
}

fn unit(reader: &mut DocumentReader, field: Field<'_>) -> ResourceUnit {
    let fields = reader.fields(field, &["resource", "count", "price"]);
    let resource = reader.require(fields, "resource");
    ResourceUnit {
        count: number(reader, fields, "count"),
        price: fields.get("price").map(|field| price(reader, field)).unwrap_or_default(),
        resource: resources(reader, resource, &mut Vec::new()),
    }
}

/// Reads `{denom, amount}`, which an SDL and a group spec write alike.
pub(crate) fn price(reader: &mut DocumentReader, field: Field<'_>) -> Price {
    let fields = reader.fields(field, &["denom", "amount"]);
    let denom = reader.require(fields, "denom");
    let amount = reader.require(fields, "amount");
    Price { amount: amount.and_then(|field| price_amount(reader, field)).unwrap_or(0), denom: reader.string(denom) }
}

fn price_amount(reader: &mut DocumentReader, field: Field<'_>) -> Option<u128> {
    let text = reader.text(field)?;
    let respelled = field.as_javascript_number();
    let Some(scaled) = decimal::scale(respelled.as_deref().unwrap_or(text), Price::ONE).filter(|scaled| scaled.exact)
    else {
        reader.error(field.span(), "the price is not a decimal of up to 18 places", "write one such as 1000");
        return None;
    };
    if scaled.rounded_up > MAX_PRICE {
        reader.error(field.span(), "the price is above the chain's limit of 10000000", "lower it");
        return None;
    }
    Some(scaled.rounded_up)
}
