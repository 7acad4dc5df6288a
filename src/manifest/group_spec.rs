//! A deployment's groups as the chain holds them: what the tenant pays for.

use std::collections::HashSet;

use serde::{Serialize, Serializer};

use super::{
    canonical,
    decode::{attributes, number, resources, strings},
    resources::{Attribute, Resources},
};
use crate::base::{
    diagnostic::{Diagnostic, Part, Refusal, ServiceNotes, quote},
    document::{
        self,
        reader::{Field, Reader},
        text,
    },
};

/// The group specs of one deployment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupSpecs(pub(crate) Vec<GroupSpec>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct GroupSpec {
    pub name: String,
    pub requirements: Requirements,
    #[serde(rename = "resources")]
    pub units: Vec<Unit>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Requirements {
    pub attributes: Vec<Attribute>,
    pub signed_by: SignedBy,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct SignedBy {
    pub all_of: Vec<String>,
    pub any_of: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Unit {
    pub count: u32,
    pub price: Price,
    pub resource: Resources,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Price {
    /// Per block, in units of 10⁻¹⁸.
    #[serde(serialize_with = "with_decimals")]
    pub amount: u128,
    pub denom: String,
}

impl Price {
    pub const ONE: u128 = 10_u128.pow(18);
}

fn with_decimals<S: Serializer>(amount: &u128, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&crate::manifest::money::Decimal(*amount).with_all_places())
}

impl GroupSpecs {
    /// Reads a JSON array of group specs, as a client writes them or as the chain's REST API does.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let all =
            |reader: &mut Reader, root: Field<'_>| reader.list(root).into_iter().map(|s| spec(reader, s)).collect();
        document::read(&text::decode(bytes)?, all).map(|(specs, _)| Self(specs))
    }

    /// Compact JSON with sorted keys.
    pub fn to_json(&self) -> String {
        canonical::to_json(&self.0)
    }
}

fn spec(reader: &mut Reader, field: Field<'_>) -> GroupSpec {
    let fields = reader.fields(field, &["name", "requirements", "resources"]);
    let requirements = reader.fields(fields.get("requirements"), &["attributes", "signed_by"]);
    let signers = reader.fields(requirements.get("signed_by"), &["all_of", "any_of"]);
    let [all_of, any_of] = ["all_of", "any_of"].map(|key| strings(reader, signers.get(key)));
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

fn unit(reader: &mut Reader, field: Field<'_>) -> Unit {
    let fields = reader.fields(field, &["resource", "count", "price"]);
    let resource = reader.require(fields, "resource");
    Unit {
        count: number(reader, fields, "count"),
        price: fields.get("price").map(|field| price(reader, field)).unwrap_or_default(),
        resource: resources(reader, resource, &mut Vec::new()),
    }
}

/// Reads `{denom, amount}`, which an SDL and a group spec write alike.
pub(crate) fn price(reader: &mut Reader, field: Field<'_>) -> Price {
    const HIGHEST: u128 = 10_000_000 * Price::ONE;
    let fields = reader.fields(field, &["denom", "amount"]);
    let [denom, amount] = ["denom", "amount"].map(|key| reader.require(fields, key));
    let amount = amount.and_then(|field| {
        let (text, respelled) = (reader.text(field)?, field.as_javascript_number());
        let exact = crate::manifest::decimal::scale(respelled.as_deref().unwrap_or(text), Price::ONE)
            .filter(|scaled| scaled.exact);
        match exact.map(|scaled| scaled.rounded_up) {
            Some(amount) if amount <= HIGHEST => return Some(amount),
            Some(_) => reader.error(field.span(), "the price is above the chain's limit of 10000000", "lower it"),
            None => {
                reader.error(field.span(), "the price is not a decimal of up to 18 places", "write one such as 1000");
            }
        }
        None
    });
    Price { amount: amount.unwrap_or(0), denom: reader.string(denom) }
}

const MI: u64 = 1 << 20;
const TI: u64 = 1 << 40;

/// Notes what the chain would refuse in one replica's resources.
pub(crate) fn check_replica(resources: &Resources, notes: &mut ServiceNotes<'_>) {
    let mut within = |part, what: &str, amount, range: std::ops::RangeInclusive<u64>, shown: &str| {
        if !range.contains(&amount) {
            notes.error(part, format!("{what} is outside the chain's limits"), format!("ask for {shown} per replica"));
        }
    };
    within(Part::Cpu, "the CPU", resources.cpu.units, 10..=384_000, "0.01 to 384 units");
    within(Part::Memory, "the memory size", resources.memory.size, MI..=2 * TI, "1Mi to 2Ti");
    within(Part::Gpu, "the number of GPUs", resources.gpu.units, 0..=24, "at most 24");
    for (index, volume) in resources.storage.iter().enumerate() {
        within(Part::Volume(index), "the storage size", volume.size, 5 * MI..=32 * TI, "5Mi to 32Ti");
    }
    let mut keys = HashSet::new();
    for Attribute { key, .. } in &resources.gpu.attributes {
        if !keys.insert(key) {
            notes.error(Part::Gpu, format!("the GPU {} is a duplicate", quote(key)), "list it once");
        } else if !is_attribute_key(key) {
            let fix = "use letters, digits, `_`, `.` and `-` in a model, and no `ram` or `interface` beside `*`";
            notes.error(Part::Gpu, format!("the chain refuses the GPU attribute {}", quote(key)), fix);
        }
    }
}

fn is_attribute_key(key: &str) -> bool {
    let body = key.strip_suffix('*').unwrap_or(key);
    (2..=128).contains(&key.len())
        && body.starts_with(|first: char| first.is_ascii_alphabetic())
        && body.chars().all(|c| c.is_ascii_alphanumeric() || "_/.-".contains(c))
}

impl GroupSpec {
    /// What the chain would refuse in the group's totals.
    pub fn check_totals(&self) -> Vec<Diagnostic> {
        type Limit = (&'static str, fn(&Resources) -> u64, u64, &'static str);
        const LIMITS: [Limit; 3] = [
            ("CPU", |replica| replica.cpu.units, 19_200_000, "19200 units"),
            ("memory", |replica| replica.memory.size, 100 * TI, "100Ti"),
            ("GPUs", |replica| replica.gpu.units, 1200, "1200"),
        ];
        let exceeded = LIMITS.into_iter().filter(|(_, amount, max, _)| {
            let totals = self.units.iter().map(|unit| u128::from(amount(&unit.resource)) * u128::from(unit.count));
            totals.sum::<u128>() > u128::from(*max)
        });
        let refuse = |(what, _, _, shown): Limit| {
            let message =
                format!("placement {} asks for more {what} than the chain's limit of {shown}", quote(&self.name));
            Diagnostic::error(message, "lower the counts, or split it into several placements")
        };
        exceeded.map(refuse).collect()
    }
}
