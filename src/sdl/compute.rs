//! An entry of `profiles.compute`.

use std::collections::HashSet;

use super::{gpu, quantity};
use crate::{
    base::{
        diagnostic::{Part, quote},
        document::{
            reader::{Field, Reader},
            scalar::yaml_boolean,
        },
    },
    manifest::{
        decode::Places,
        resources::{Attribute, Memory, Resources, Units, Volume},
    },
};

/// Stands in for an amount that could not be read. It is within every limit, so one fault gives one error.
const UNREAD_SIZE: u64 = 1 << 30;
const UNREAD_CPU: u64 = 1000;

pub(super) struct Profile {
    /// Lacks `id` and `endpoints`.
    pub resources: Resources,
    /// `storage` was one mapping, which the Go client always calls `default`.
    pub has_lone_volume: bool,
    pub weight: usize,
    pub places: Places,
}

pub(super) fn read(reader: &mut Reader, field: Field<'_>) -> Profile {
    let profile = reader.fields(field, &["resources"]);
    let resources = reader.require(profile, "resources");
    let fields = reader.fields(resources, &["cpu", "memory", "storage", "gpu"]);
    let [cpu, memory, storage] = ["cpu", "memory", "storage"].map(|key| reader.require(fields, key));
    let mut places = Places::new();

    let memory = reader.fields(memory, &["size"]);
    let size = reader.require(memory, "size");
    places.extend(size.map(|size| (Part::Memory, size.span())));
    places.extend(fields.get("gpu").map(|gpu| (Part::Gpu, gpu.span())));
    let resources = Resources {
        cpu: read_cpu(reader, cpu, &mut places),
        memory: Memory { attributes: Vec::new(), size: quantity::bytes(reader, size).unwrap_or(UNREAD_SIZE) },
        gpu: gpu::read(reader, fields.get("gpu")),
        storage: volumes(reader, storage, &mut places),
        ..Resources::default()
    };
    Profile {
        resources,
        has_lone_volume: storage.is_some_and(|field| !field.is_list()),
        weight: field.weight(),
        places,
    }
}

fn read_cpu(reader: &mut Reader, field: Option<Field<'_>>, places: &mut Places) -> Units {
    let fields = reader.fields(field, &["units", "attributes"]);
    let units = reader.require(fields, "units");
    places.extend(units.map(|units| (Part::Cpu, units.span())));
    let arch = reader.strict_fields(fields.get("attributes"), &["arch"]).get("arch");
    Units {
        attributes: reader.text(arch).map(|arch| Attribute::new("arch", arch)).into_iter().collect(),
        units: quantity::millicores(reader, units).unwrap_or(UNREAD_CPU),
    }
}

fn volumes(reader: &mut Reader, field: Option<Field<'_>>, places: &mut Places) -> Vec<Volume> {
    let Some(field) = field else { return vec![Volume { size: UNREAD_SIZE, ..Volume::default() }] };
    let items = if field.is_list() { reader.list(field) } else { vec![field] };
    let mut names = HashSet::new();
    let volumes = items.into_iter().enumerate().map(|(index, item)| {
        let fields = reader.fields(item, &["name", "size", "attributes"]);
        let size = reader.require(fields, "size");
        let span = size.unwrap_or(item).span();
        places.push((Part::Volume(index), span));
        let name = reader.text(fields.get("name")).filter(|name| !name.is_empty()).unwrap_or("default");
        if !names.insert(name) {
            reader.warn(span, format!("two volumes are called {}", quote(name)), "give each its own `name`");
        }
        Volume {
            attributes: fields.get("attributes").map(|field| volume_attributes(reader, field)).unwrap_or_default(),
            name: name.into(),
            size: quantity::bytes(reader, size).unwrap_or(UNREAD_SIZE),
        }
    });
    volumes.collect()
}

fn volume_attributes(reader: &mut Reader, field: Field<'_>) -> Vec<Attribute> {
    let fields = reader.strict_fields(field, &["persistent", "class"]);
    let class = reader.text(fields.get("class"));
    let written = reader.text(fields.get("persistent"));
    let persistent = reader.flag(fields.get("persistent"));
    let is_disk_class = matches!(class, Some("default" | "beta1" | "beta2" | "beta3"));
    if persistent && class == Some("ram") {
        reader.error(
            field.span(),
            "a `ram` volume cannot be persistent",
            "write `persistent: false`, or choose a disk class",
        );
    } else if !persistent && is_disk_class {
        reader.error(
            field.span(),
            "this storage class is only for persistent volumes",
            "add `persistent: true`, or remove `class`",
        );
    }

    // The TypeScript client takes `no` and `yes` as text, and copies them where it accepts them at all.
    let is_boolean = fields.get("persistent").and_then(Field::bare).is_some_and(|text| {
        yaml_boolean(text).is_some_and(|value| text.eq_ignore_ascii_case(if value { "true" } else { "false" }))
    });
    let value = match written {
        Some(text) if class.is_some() && !is_disk_class && !is_boolean => text.to_owned(),
        _ => persistent.to_string(),
    };
    let class = class.or(persistent.then_some("default")).map(|class| Attribute::new("class", class));
    let volume = Volume {
        attributes: class.into_iter().chain([Attribute::new("persistent", value)]).collect(),
        ..Volume::default()
    };
    if persistent && !volume.is_persistent() && !volume.is_ram() {
        reader.warn(field.span(), "providers read this spelling as not persistent", "write `persistent: true`");
    }
    volume.attributes
}
