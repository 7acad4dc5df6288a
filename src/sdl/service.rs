//! Reads an entry of `services`.

use super::expose::{self, ExposeTarget};
use crate::{
    base::{
        diagnostic::{ServicePart, quote},
        document::reader::{DocumentReader, Field},
    },
    manifest::{
        decode,
        service::{EnvEntry, Mount, Params, Permissions, RegistryCredentials, Service, ServiceName, Tee},
        source_map::{Places, note_place},
    },
};

/// A service before it is given a profile and a count.
pub(super) struct DeclaredService<'n> {
    pub field: Field<'n>,
    /// The service, without its `count`, `resources` and `expose`.
    pub service: Service,
    /// The service's exposes, in the manifest's order.
    pub targets: Vec<ExposeTarget>,
    pub places: Places,
    /// Whether `params` has an error, after which a mount that seems to be missing may not be.
    pub has_unread_mounts: bool,
}

impl DeclaredService<'_> {
    /// Roughly how many bytes it adds to the manifest, each time that it is deployed.
    pub fn weight(&self) -> usize {
        self.field.weight() + self.targets.iter().map(ExposeTarget::weight).sum::<usize>()
    }
}

pub(super) fn read<'n>(reader: &mut DocumentReader, field: Field<'n>) -> DeclaredService<'n> {
    const KEYS: [&str; 8] = ["image", "command", "args", "env", "expose", "params", "credentials", "dependencies"];
    let fields = reader.fields(field, &KEYS);
    let mut places = vec![(ServicePart::Name, field.key_span())];
    let image = reader.require(fields, "image");
    note_place(&mut places, ServicePart::Image, image);
    // Dependencies are no part of the manifest, and are read only for their faults.
    for dependency in reader.list(fields.get("dependencies")) {
        reader.fields(dependency, &["service"]);
    }
    let errors_before = reader.notes.error_count();
    let params = fields.get("params").map(|field| params(reader, field, &mut places));
    let has_unread_mounts = reader.notes.error_count() > errors_before;
    let service = Service {
        params,
        args: placed_texts(reader, fields.get("args"), &mut places, ServicePart::Arg),
        command: placed_texts(reader, fields.get("command"), &mut places, ServicePart::Command),
        env: placed_texts(reader, fields.get("env"), &mut places, ServicePart::Env)
            .map(|entries| entries.into_iter().map(EnvEntry).collect()),
        credentials: fields.get("credentials").map(|field| credentials(reader, field)),
        // A stand-in keeps a missing image from being reported again as an empty one.
        image: reader.text(image).unwrap_or("unread").into(),
        name: ServiceName::new(field.key),
        ..Service::default()
    };
    let targets = expose::read(reader, fields.get("expose"), &mut places);
    DeclaredService { field, service, targets, places, has_unread_mounts }
}

/// Reads a list of texts, and notes each one's place as the `part` with its index. An empty list counts as absent.
fn placed_texts(
    reader: &mut DocumentReader,
    field: Option<Field<'_>>,
    places: &mut Places,
    part: fn(usize) -> ServicePart,
) -> Option<Vec<String>> {
    let items = reader.texts(field);
    if items.is_empty() {
        return None;
    }
    places.extend(items.iter().enumerate().map(|(index, (_, span))| (part(index), *span)));
    Some(items.into_iter().map(|(text, _)| text.to_owned()).collect())
}

fn credentials(reader: &mut DocumentReader, field: Field<'_>) -> RegistryCredentials {
    let login = decode::credentials(reader, field);
    for (key, value) in [("host", &login.host), ("username", &login.username), ("password", &login.password)] {
        if value.trim().is_empty() {
            let fix = "give `host`, `username` and `password`, in quotes if one starts with a symbol";
            reader.error(field.key_span(), format!("`credentials` is missing `{key}`"), fix);
        }
    }
    login
}

fn params(reader: &mut DocumentReader, field: Field<'_>, places: &mut Places) -> Params {
    let fields = reader.fields(field, &["storage", "permissions", "tee"]);
    let mut volumes: Vec<Field<'_>> = reader.map(fields.get("storage")).iter().collect();
    volumes.sort_by_key(|volume| volume.key);
    places.extend(volumes.iter().enumerate().map(|(index, volume)| (ServicePart::Mount(index), volume.key_span())));
    note_place(places, ServicePart::Permissions, fields.get("permissions"));
    note_place(places, ServicePart::Tee, fields.get("tee"));

    let mounts: Vec<Mount> = volumes.into_iter().map(|volume| mount(reader, volume)).collect();
    Params {
        credentials: None,
        permissions: fields.get("permissions").map(|field| permissions(reader, field)),
        storage: if mounts.is_empty() { None } else { Some(mounts) },
        tee: fields.get("tee").and_then(|field| tee(reader, field)),
    }
}

fn permissions(reader: &mut DocumentReader, field: Field<'_>) -> Permissions {
    let read = reader.fields(field, &["read"]).get("read");
    Permissions { read: reader.texts(read).into_iter().map(|(text, _)| text.into()).collect() }
}

fn tee(reader: &mut DocumentReader, field: Field<'_>) -> Option<Tee> {
    let kind = reader.text(field).filter(|kind| !kind.is_empty())?;
    if !matches!(kind, "cpu" | "cpu-gpu") {
        reader.error(field.span(), format!("unknown tee type {}", quote(kind)), "write `cpu` or `cpu-gpu`");
    }
    Some(Tee::of_type(kind))
}

fn mount(reader: &mut DocumentReader, volume: Field<'_>) -> Mount {
    let fields = reader.fields(volume, &["mount", "readOnly"]);
    let path = reader.string(fields.get("mount"));
    if let Some(field) = fields.get("mount")
        && !path.starts_with('/')
    {
        reader.error(field.span(), "a mount must be an absolute path", "start it with `/`");
    }
    Mount { path, name: volume.key.into(), read_only: reader.flag(fields.get("readOnly")) }
}
