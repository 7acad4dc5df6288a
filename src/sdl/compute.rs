//! Reads an entry of `profiles.compute`.

use std::collections::HashSet;

use super::{gpu, quantity};
use crate::{
    base::{
        diagnostic::{ServicePart, nearest, quote},
        document::reader::{DocumentReader, Field},
    },
    manifest::{
        group_spec::MAX_VOLUMES_FOR_A_BID,
        resources::{Attribute, Memory, Resources, Units, Volume},
        source_map::{Places, note_place},
    },
};

/// Stands in for a size that could not be read. It is within every limit, so one fault gives one error.
const UNREAD_SIZE: u64 = 1 << 30;
/// Stands in for millicores that could not be read, likewise.
const UNREAD_CPU: u64 = 1000;

/// The storage classes that Akash's clients know.
const CLASSES: [&str; 5] = ["beta1", "beta2", "beta3", "default", "ram"];

/// The resources that each replica of a service gets.
pub(super) struct ComputeProfile {
    /// The resources, without `id` and `endpoints`.
    pub resources: Resources,
    /// Whether `storage` was one mapping, which the Go client always calls `default`.
    pub has_lone_volume: bool,
    /// Roughly its size in bytes.
    pub weight: usize,
    pub places: Places,
}

pub(super) fn read(reader: &mut DocumentReader, field: Field<'_>) -> ComputeProfile {
    let profile = reader.fields(field, &["resources"]);
    let resources = reader.require(profile, "resources");
    let fields = reader.fields(resources, &["cpu", "memory", "storage", "gpu"]);
    let cpu = reader.require(fields, "cpu");
    let memory = reader.require(fields, "memory");
    let storage = reader.require(fields, "storage");
    let mut places = Places::new();

    let memory = reader.fields(memory, &["size"]);
    let size = reader.require(memory, "size");
    note_place(&mut places, ServicePart::Memory, size);
    note_place(&mut places, ServicePart::Gpu, fields.get("gpu"));
    let resources = Resources {
        cpu: read_cpu(reader, cpu, &mut places),
        memory: Memory { attributes: Vec::new(), size: quantity::bytes(reader, size).unwrap_or(UNREAD_SIZE) },
        gpu: gpu::read(reader, fields.get("gpu")),
        storage: volumes(reader, storage, &mut places),
        ..Resources::default()
    };
    ComputeProfile {
        resources,
        has_lone_volume: storage.is_some_and(|field| !field.is_list()),
        weight: field.weight(),
        places,
    }
}

fn read_cpu(reader: &mut DocumentReader, field: Option<Field<'_>>, places: &mut Places) -> Units {
    let fields = reader.fields(field, &["units", "attributes"]);
    let units = reader.require(fields, "units");
    note_place(places, ServicePart::Cpu, units);
    let arch = reader.strict_fields(fields.get("attributes"), &["arch"]).get("arch");
    Units {
        attributes: reader.text(arch).map(|arch| vec![Attribute::new("arch", arch)]).unwrap_or_default(),
        units: quantity::millicores(reader, units).unwrap_or(UNREAD_CPU),
    }
}

/// Reads `storage`, which is one volume or a list of them.
fn volumes(reader: &mut DocumentReader, field: Option<Field<'_>>, places: &mut Places) -> Vec<Volume> {
    let Some(field) = field else { return vec![Volume { size: UNREAD_SIZE, ..Volume::default() }] };
    let items = if field.is_list() { reader.list(field) } else { vec![field] };
    let mut names = HashSet::new();
    let mut volumes = Vec::with_capacity(items.len());
    for (index, item) in items.into_iter().enumerate() {
        let fields = reader.fields(item, &["name", "size", "attributes"]);
        let size = reader.require(fields, "size");
        let span = size.unwrap_or(item).span();
        places.push((ServicePart::Volume(index), span));
        let name = reader.text(fields.get("name")).filter(|name| !name.is_empty()).unwrap_or("default");
        if !names.insert(name) {
            reader.warn(span, format!("two volumes are called {}", quote(name)), "give each its own `name`");
        }
        volumes.push(Volume {
            attributes: fields.get("attributes").map(|field| volume_attributes(reader, field)).unwrap_or_default(),
            name: name.into(),
            size: quantity::bytes(reader, size).unwrap_or(UNREAD_SIZE),
        });
    }
    if volumes.len() > MAX_VOLUMES_FOR_A_BID {
        let message =
            format!("no provider bids on more than {MAX_VOLUMES_FOR_A_BID} volumes, the ephemeral one included");
        reader.warn(field.span(), message, "use fewer; one volume can hold several directories");
    }
    if !volumes.is_empty() && !volumes.iter().any(Volume::is_ephemeral) {
        let message = "there is no ephemeral volume, so a container has no disk of its own and no limit is set: \
                       it is the first to be evicted when its node's disk fills";
        let first = if field.is_list() { "" } else { "put `- ` before this volume to make it a list, and " };
        reader.warn(
            field.span(),
            message,
            format!("{first}add `- {{name: scratch, size: 1Gi}}` to the list of volumes"),
        );
    }
    volumes
}

/// Warns of a storage class that Akash's providers do not offer.
fn check_class(reader: &mut DocumentReader, field: Field<'_>) {
    let Some(class) = field.scalar().filter(|class| !class.is_empty() && !CLASSES.contains(class)) else { return };
    let meant = match class.to_lowercase().as_str() {
        "hdd" => "beta1",
        "ssd" => "beta2",
        "tmpfs" | "memory" | "shm" => "ram",
        _ => nearest(class, CLASSES).unwrap_or("beta3"),
    };
    let message = format!("{} is none of the storage classes that providers offer", quote(class));
    let fix = format!(
        "write `attributes: {{persistent: {}, class: {meant}}}`; the classes are beta1 (HDD), beta2 (SSD), beta3 (NVMe), default and ram",
        meant != "ram"
    );
    reader.warn(field.span(), message, fix);
}

/// Reads a volume's `class` and `persistent` into the attributes that the TypeScript client would write.
fn volume_attributes(reader: &mut DocumentReader, field: Field<'_>) -> Vec<Attribute> {
    let fields = reader.strict_fields(field, &["persistent", "class"]);
    let class = reader.text(fields.get("class"));
    if let Some(field) = fields.get("class") {
        check_class(reader, field);
    }
    let written = reader.text(fields.get("persistent"));
    let persistent = reader.flag(fields.get("persistent"));
    let is_disk_class = matches!(class, Some("default" | "beta1" | "beta2" | "beta3"));
    if persistent && class == Some("ram") {
        reader.error(
            field.span(),
            "a `ram` volume cannot be persistent",
            "write `attributes: {persistent: false, class: ram}`, or choose a disk class",
        );
    } else if !persistent && is_disk_class {
        reader.error(
            field.span(),
            "this storage class is only for persistent volumes",
            "add `persistent: true`, or remove `class`",
        );
    }

    // The TypeScript client takes `no` and `yes` as text, and copies them where it accepts them at all.
    let unquoted = fields.get("persistent").and_then(Field::bare).unwrap_or_default();
    let is_boolean = unquoted.eq_ignore_ascii_case("true") || unquoted.eq_ignore_ascii_case("false");
    let value = match written {
        Some(text) if class.is_some() && !is_disk_class && !is_boolean => text.to_owned(),
        _ => persistent.to_string(),
    };
    let persistence = Attribute::new("persistent", value);
    let attributes = match class {
        Some(class) => vec![Attribute::new("class", class), persistence],
        None if persistent => vec![Attribute::new("class", "default"), persistence],
        None => vec![persistence],
    };
    let volume = Volume { attributes, ..Volume::default() };
    if persistent && !volume.is_persistent() && !volume.is_ram() {
        reader.warn(field.span(), "providers read this spelling as not persistent", "write `persistent: true`");
    }
    volume.attributes
}
