//! The fleet file, with the credentials that it names.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal, quote},
        document::{
            self, MAX_FILE_BYTES,
            reader::{Field, Fields, Reader},
            text,
        },
    },
    client::fleet::kubeconfig,
    fleet::command::{LocationInput, MAX_LOCATIONS},
    lease::{LeaseId, dns},
    record::fleet::LocationAccess,
    settings::value::unix_path,
};

const KEYS: [&str; 10] = [
    "name",
    "server",
    "server-ca",
    "client-cert",
    "client-key",
    "token-file",
    "kubeconfig",
    "context",
    "group",
    "leases",
];

pub(crate) struct Fleet {
    pub entries: Vec<Entry>,
    /// The name of the location whose daemon stores and drives the releases.
    pub driver: String,
}

pub(crate) struct Entry {
    pub name: String,
    pub access: LocationAccess,
    group: Option<String>,
    /// By application.
    pub leases: BTreeMap<String, LeaseId>,
}

impl Fleet {
    /// Paths start from `directory`, which is absolute.
    pub fn parse(bytes: &[u8], directory: &Path) -> Result<(Self, Vec<Diagnostic>), Refusal> {
        document::read(&text::decode(bytes)?, |reader, root| read(reader, root, directory))
    }

    /// Each location as it is for one application.
    pub fn locations(&self, application: &str) -> Vec<LocationInput> {
        let location = |Entry { name, access, group, leases }: &Entry| LocationInput {
            name: name.clone(),
            access: access.clone(),
            lease: leases.get(application).cloned(),
            group: group.clone(),
        };
        self.entries.iter().map(location).collect()
    }

    pub fn repeated_servers(&self) -> Vec<String> {
        let mut first = BTreeMap::new();
        let repeated = self.entries.iter().filter_map(|Entry { name, access, .. }| {
            let address = access.server.trim_start_matches("https://").trim_start_matches("tcp:").trim_matches('/');
            let earlier = *first.entry((address, kubeconfig::server(&access.kubeconfig))).or_insert(name);
            (earlier != name).then(|| format!("{earlier} and {name} name the same server; give each location its own"))
        });
        repeated.collect()
    }
}

fn read(reader: &mut Reader, root: Field<'_>, directory: &Path) -> Fleet {
    let fields = reader.fields(root, &["locations", "driver"]);
    let list = reader.require(fields, "locations");
    let (items, mut entries) = (reader.list(list), Vec::<Entry>::new());
    if let Some(list) = list.filter(|list| list.is_list() && !(1..=MAX_LOCATIONS).contains(&items.len())) {
        reader.error(
            list.span(),
            format!("`locations` has {} items", items.len()),
            format!("list from 1 to {MAX_LOCATIONS}"),
        );
    }
    for item in items.into_iter().take(MAX_LOCATIONS) {
        let fields = reader.strict_fields(item, &KEYS);
        let field = reader.require(fields, "name");
        let name = reader.string(field);
        match field {
            Some(field) if !dns::is_label(&name) => reader.error(
                field.span(),
                format!("{} is not a name", quote(&name)),
                "use up to 63 of a-z, 0-9 and `-`",
            ),
            Some(field) if entries.iter().any(|entry| entry.name == name) => {
                reader.error(field.span(), format!("two locations are called {name}"), "rename one");
            }
            _ => {}
        }
        let group = reader.text(fields.get("group")).map(Into::into);
        entries.push(Entry { name, access: access(reader, fields, directory), group, leases: leases(reader, fields) });
    }
    let driver = reader
        .text(fields.get("driver"))
        .or(entries.first().map(|first| first.name.as_str()))
        .unwrap_or_default()
        .to_owned();
    if let Some(field) = fields.get("driver").filter(|_| entries.iter().all(|entry| entry.name != driver)) {
        reader.error(field.span(), format!("there is no location {}", quote(&driver)), "name one of `locations`");
    }
    Fleet { entries, driver }
}

fn leases(reader: &mut Reader, fields: Fields<'_>) -> BTreeMap<String, LeaseId> {
    let mut leases = BTreeMap::new();
    for field in reader.map(fields.get("leases")).iter() {
        match reader.string(field).parse::<LeaseId>() {
            Ok(id) if leases.values().any(|other| *other == id) => {
                reader.error(field.span(), "two applications have this lease", "give each its own");
            }
            Ok(id) => drop(leases.insert(field.key.into(), id)),
            Err(error) => {
                reader.error(field.span(), error.to_string(), "give the whole id, or leave the application out");
            }
        }
    }
    leases
}

fn content(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    text::decode(&bytes).map_err(|_| io::Error::other("it is not text of up to 1 MiB"))
}

fn access(reader: &mut Reader, fields: Fields<'_>, directory: &Path) -> LocationAccess {
    let Some(field) = reader.require(fields, "server") else { return LocationAccess::default() };
    let resolve = |path: &str| match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => directory.join(path).components().collect::<PathBuf>(),
    };
    let written = reader.string(field);
    let socket = unix_path(&written).or_else(|| written.starts_with(['/', '.']).then(|| written.as_str().into()));
    let server = socket
        .map_or_else(|| written.trim().into(), |path| format!("unix:{}", resolve(&path.to_string_lossy()).display()));
    if server.is_empty() {
        reader.error(field.span(), "`server` is empty", "write unix:PATH, kube:NAMESPACE or HOST:PORT");
    }
    let [server_ca, client_cert, client_key, token] =
        ["server-ca", "client-cert", "client-key", "token-file"].map(|key| {
            let Some((field, path)) = fields.get(key).zip(reader.text(fields.get(key))) else { return String::new() };
            content(&resolve(path)).unwrap_or_else(|error| {
                // What stands there may be the credential itself.
                reader.error(
                    crate::base::diagnostic::Span { secret: true, ..field.span() },
                    format!("cannot read the file of `{key}`: {error}"),
                    "give its path, from the fleet file's directory",
                );
                String::new()
            })
        });
    if fields.get("client-cert").is_some() != fields.get("client-key").is_some() {
        reader.error(field.span(), "`client-cert` and `client-key` go together", "give both");
    }
    let (path, context) = (reader.text(fields.get("kubeconfig")).map(resolve), reader.text(fields.get("context")));
    let kubeconfig = server.starts_with("kube:").then(|| kubeconfig::flattened(path.as_deref(), context)).transpose();
    let kubeconfig =
        kubeconfig.map_err(|cause| reader.error(field.span(), cause.to_string(), "check `kubeconfig` and `context`"));
    LocationAccess {
        server,
        server_ca,
        client_cert,
        client_key,
        token,
        kubeconfig: kubeconfig.ok().flatten().unwrap_or_default(),
    }
}
