//! An entry of `services`.

use super::expose::{self, Target};
use crate::{
    base::{
        diagnostic::{Part, quote},
        document::reader::{Field, Reader},
    },
    manifest::{
        decode::{self, Places},
        service::{Credentials, EnvEntry, Mount, Params, Permissions, Service, Tee},
    },
};

/// A service before it is given a profile and a count.
pub(super) struct Declared<'n> {
    pub field: Field<'n>,
    /// Lacks `count`, `resources` and `expose`.
    pub service: Service,
    /// In manifest order.
    pub targets: Vec<Target>,
    pub places: Places,
}

pub(super) fn read<'n>(reader: &mut Reader, field: Field<'n>) -> Declared<'n> {
    const KEYS: [&str; 8] = ["image", "command", "args", "env", "expose", "params", "credentials", "dependencies"];
    let fields = reader.fields(field, &KEYS);
    let mut places = vec![(Part::Name, field.key_span())];
    let image = reader.require(fields, "image");
    places.extend(image.map(|image| (Part::Image, image.span())));
    for dependency in reader.list(fields.get("dependencies")) {
        reader.fields(dependency, &["service"]);
    }
    let params = fields.get("params").map(|field| params(reader, field, &mut places));
    let mut list = |key, part: fn(usize) -> Part| {
        let items = reader.texts(fields.get(key));
        places.extend(items.iter().enumerate().map(|(index, (_, span))| (part(index), *span)));
        (!items.is_empty()).then(|| items.into_iter().map(|(text, _)| text.to_owned()).collect::<Vec<_>>())
    };
    let service = Service {
        args: list("args", Part::Arg),
        command: list("command", Part::Command),
        env: list("env", Part::Env).map(|entries| entries.into_iter().map(EnvEntry).collect()),
        credentials: fields.get("credentials").map(|field| credentials(reader, field)),
        // A stand-in keeps a missing image from being reported again as an empty one.
        image: reader.text(image).unwrap_or("unread").into(),
        name: field.key.into(),
        params,
        ..Service::default()
    };
    Declared { field, service, targets: expose::read(reader, fields.get("expose"), &mut places), places }
}

fn credentials(reader: &mut Reader, field: Field<'_>) -> Credentials {
    let login = decode::credentials(reader, field);
    for (key, value) in [("host", &login.host), ("username", &login.username), ("password", &login.password)] {
        if value.trim().is_empty() {
            let fix = "give `host`, `username` and `password`, in quotes if one starts with a symbol";
            reader.error(field.key_span(), format!("`credentials` is missing `{key}`"), fix);
        }
    }
    login
}

fn params(reader: &mut Reader, field: Field<'_>, places: &mut Places) -> Params {
    let fields = reader.fields(field, &["storage", "permissions", "tee"]);
    let mut volumes: Vec<Field<'_>> = reader.map(fields.get("storage")).iter().collect();
    volumes.sort_by_key(|volume| volume.key);
    places.extend(volumes.iter().enumerate().map(|(index, volume)| (Part::Mount(index), volume.key_span())));
    let mounts: Vec<Mount> = volumes.into_iter().map(|volume| mount(reader, volume)).collect();
    Params {
        credentials: None,
        permissions: fields.get("permissions").map(|field| {
            places.push((Part::Permissions, field.span()));
            let read = reader.fields(field, &["read"]).get("read");
            Permissions { read: reader.texts(read).into_iter().map(|(text, _)| text.into()).collect() }
        }),
        storage: (!mounts.is_empty()).then_some(mounts),
        tee: fields.get("tee").and_then(|field| {
            places.push((Part::Tee, field.span()));
            let kind = reader.text(field).filter(|kind| !kind.is_empty())?;
            if !matches!(kind, "cpu" | "cpu-gpu") {
                reader.error(field.span(), format!("unknown tee type {}", quote(kind)), "write `cpu` or `cpu-gpu`");
            }
            Some(Tee { attestation: true, kind: kind.into() })
        }),
    }
}

fn mount(reader: &mut Reader, volume: Field<'_>) -> Mount {
    let fields = reader.fields(volume, &["mount", "readOnly"]);
    let path = reader.string(fields.get("mount"));
    if let Some(field) = fields.get("mount").filter(|_| !path.starts_with('/')) {
        reader.error(field.span(), "a mount must be an absolute path", "start it with `/`");
    }
    Mount { path, name: volume.key.into(), read_only: reader.flag(fields.get("readOnly")) }
}
