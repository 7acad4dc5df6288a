//! A compute profile's `gpu`.

use crate::{
    base::{
        diagnostic::quote,
        document::{
            reader::{Field, Reader},
            scalar::whole_number,
        },
    },
    manifest::resources::{Attribute, Units},
};

pub(super) const INTERCONNECT_KEY: &str = "interconnect/group";
/// The group of every profile that says `interconnect: []`.
pub(super) const IMPLICIT_GROUP: &str = "auto";

pub(super) fn read(reader: &mut Reader, field: Option<Field<'_>>) -> Units {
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
            let fix = "add `attributes: {vendor: {nvidia: }}` for any NVIDIA card";
            reader.error(field.span(), "a GPU must have attributes that name a vendor", fix);
            Vec::new()
        }
        (Some(_), Some(attributes)) => read_attributes(reader, attributes),
    };
    Units { attributes, units: units.unwrap_or(0).into() }
}

fn read_attributes(reader: &mut Reader, field: Field<'_>) -> Vec<Attribute> {
    let fields = reader.strict_fields(field, &["vendor", "interconnect"]);
    let vendor = reader.require(fields, "vendor");
    let vendors = reader.fields(vendor, &["nvidia", "amd"]);
    let known: Vec<Field<'_>> = ["amd", "nvidia"].into_iter().filter_map(|name| vendors.entry(name)).collect();
    if let Some(vendor) = vendor.filter(|_| known.is_empty()) {
        reader.error(vendor.span(), "no GPU vendor here is one that providers offer", "write `nvidia:` or `amd:`");
    }
    let mut attributes = Vec::new();
    for vendor in known {
        if vendor.key == "amd" {
            let message = "the Go client reads `amd` as any NVIDIA card, and the TypeScript client refuses it";
            reader.warn(vendor.key_span(), message, "deploy with the manifest and group specs that Leasehold makes");
        }
        let mut models: Vec<String> = reader.list(vendor).into_iter().map(|item| model(reader, item)).collect();
        if vendor.is_null() {
            models.push("*".into());
        } else if models.is_empty() && vendor.is_list() {
            reader.warn(
                vendor.key_span(),
                "an empty list puts no vendor in the order",
                "remove `[]` to ask for any model",
            );
        }
        attributes
            .extend(models.iter().map(|model| Attribute::new(format!("vendor/{}/model/{model}", vendor.key), "true")));
    }
    attributes
        .extend(interconnect(reader, fields.get("interconnect")).map(|group| Attribute::new(INTERCONNECT_KEY, group)));
    attributes.sort();
    attributes
}

/// `MODEL[/ram/SIZE][/interface/KIND]`.
fn model(reader: &mut Reader, item: Field<'_>) -> String {
    let fields = reader.fields(item, &["model", "ram", "interface"]);
    let mut key = reader.text(fields.get("model")).map_or_else(
        || {
            reader.warn(item.span(), "this GPU has no `model`, so it asks for one called `undefined`", "name a model");
            "undefined".to_owned()
        },
        str::to_owned,
    );
    for name in ["ram", "interface"] {
        let Some(field) = fields.get(name) else { continue };
        let Some(value) = reader.text(field).filter(|value| !value.is_empty()) else { continue };
        if name == "interface" && !matches!(value, "pcie" | "sxm") {
            reader.error(field.span(), format!("unknown GPU interface {}", quote(value)), "write `pcie` or `sxm`");
        }
        key.extend(["/", name, "/", value]);
    }
    key
}

fn interconnect<'n>(reader: &mut Reader, field: Option<Field<'n>>) -> Option<&'n str> {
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
