//! Reads a compute profile's `gpu`.

use super::gpu_model;
use crate::{
    base::document::{
        reader::{DocumentReader, Field},
        scalar::whole_number,
    },
    manifest::resources::{Attribute, INTERCONNECT_KEY, Units},
};

/// The group of every profile that says `interconnect: []`.
pub(super) const IMPLICIT_GROUP: &str = "auto";

/// Reads the number of GPUs, and the attributes that say which will do.
pub(super) fn read(reader: &mut DocumentReader, field: Option<Field<'_>>) -> Units {
    let Some(field) = field else { return Units::default() };
    let fields = reader.strict_fields(field, &["units", "attributes"]);
    let units = reader.text(fields.get("units")).map_or(Some(0), |text| whole_number(text.trim()));
    let attributes = match (units, fields.get("attributes")) {
        (None, _) => {
            let span = fields.get("units").unwrap_or(field).span();
            reader.error(span, "GPU `units` must be a whole number", "write one such as 1");
            Vec::new()
        }
        (Some(0), None) => Vec::new(),
        (Some(0), Some(attributes)) => {
            reader.error(
                attributes.span(),
                "a GPU with 0 units must not have attributes",
                "set `units`, or remove `gpu`",
            );
            Vec::new()
        }
        (Some(_), None) => {
            let fix = "add `attributes: {vendor: {nvidia: }}` for any NVIDIA GPU";
            reader.error(field.span(), "a GPU must have attributes that name a vendor", fix);
            Vec::new()
        }
        (Some(_), Some(attributes)) => read_attributes(reader, attributes),
    };
    Units { attributes, units: units.unwrap_or(0).into() }
}

/// Reads `attributes` into the sorted list that goes on chain.
fn read_attributes(reader: &mut DocumentReader, field: Field<'_>) -> Vec<Attribute> {
    let fields = reader.strict_fields(field, &["vendor", "interconnect"]);
    let vendor = reader.require(fields, "vendor");
    let vendors = reader.fields(vendor, &["nvidia", "amd"]);
    let amd = vendors.entry("amd");
    let nvidia = vendors.entry("nvidia");
    if let Some(vendor) = vendor
        && vendors.is_readable()
        && amd.is_none()
        && nvidia.is_none()
    {
        reader.error(vendor.span(), "no GPU vendor here is one that providers offer", "write `nvidia:` or `amd:`");
    }
    let mut attributes = Vec::new();
    if let Some(amd) = amd {
        let message = "the Go client reads `amd` as any NVIDIA GPU, and the TypeScript client refuses it";
        reader.warn(amd.key_span(), message, "deploy with the manifest and group specs that Leasehold makes");
        add_models(reader, amd, &mut attributes);
    }
    if let Some(nvidia) = nvidia {
        add_models(reader, nvidia, &mut attributes);
    }
    if let Some(group) = interconnect(reader, fields.get("interconnect")) {
        attributes.push(Attribute::new(INTERCONNECT_KEY, group));
    }
    attributes.sort();
    attributes
}

/// Adds an attribute for each model listed under `vendor`. A vendor with no list stands for any of its models.
fn add_models(reader: &mut DocumentReader, vendor: Field<'_>, attributes: &mut Vec<Attribute>) {
    let attribute = |model: &str| Attribute::new(format!("vendor/{}/model/{model}", vendor.key), "true");
    let items = reader.list(vendor);
    if vendor.is_null() {
        attributes.push(attribute("*"));
    } else if items.is_empty() && vendor.is_list() {
        reader.warn(vendor.key_span(), "an empty list puts no vendor in the order", "remove `[]` to ask for any model");
    }
    for item in items {
        attributes.push(attribute(&gpu_model::read(reader, item)));
    }
}

/// Reads `interconnect`, and returns the name of its group.
fn interconnect<'n>(reader: &mut DocumentReader, field: Option<Field<'n>>) -> Option<&'n str> {
    const FIX: &str = "write `interconnect: []`, or `interconnect: {group: NAME}` with a name of your own";
    let field = field?;
    if field.is_list() {
        if !reader.list(field).is_empty() {
            reader.error(field.span(), "`interconnect` takes no list items", FIX);
        }
        return Some(IMPLICIT_GROUP);
    }
    let fields = reader.strict_fields(field, &["group"]);
    let group = reader.require(fields, "group")?;
    let name = reader.text(group)?;
    if name.is_empty() || name == IMPLICIT_GROUP {
        reader.error(group.span(), "an interconnect group cannot be empty or `auto`", FIX);
    }
    Some(name)
}
