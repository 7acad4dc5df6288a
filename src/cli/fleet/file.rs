//! Reads the fleet file, with the credentials that it names.

use std::{
    collections::BTreeMap,
    env,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal, Span, quote},
        document::{
            self, MAX_FILE_BYTES,
            reader::{DocumentReader, Field, Fields},
            text,
        },
    },
    client::{dial::socket_path, fleet::kubeconfig},
    fleet::command::{LocationInput, MAX_LOCATIONS},
    lease::{LeaseId, dns},
    record::fleet::LocationAccess,
};

const LOCATION_KEYS: [&str; 10] = [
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

/// Why a file of credentials cannot be used.
#[derive(Debug, thiserror::Error)]
enum CredentialFileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not text of up to 1 MiB")]
    NotText,
}

/// A fleet as its file describes it.
pub(crate) struct FleetFile {
    pub locations: Vec<ListedLocation>,
    /// The name of the location whose daemon stores and drives the releases.
    pub driver_name: String,
}

/// One location of the fleet file.
pub(crate) struct ListedLocation {
    pub name: String,
    pub access: LocationAccess,
    /// The group of a document that runs here, if the file names one.
    group: Option<String>,
    /// The lease that the file names for each application.
    pub leases: BTreeMap<String, LeaseId>,
}

impl FleetFile {
    /// Parses a fleet file, and returns it with its warnings. Its paths start from `directory`, which is absolute.
    pub fn parse(bytes: &[u8], directory: &Path) -> Result<(Self, Vec<Diagnostic>), Refusal> {
        document::read(&text::decode(bytes)?, |reader, root| read_fleet(reader, root, directory))
    }

    /// The location whose daemon stores and drives the releases.
    pub fn driver(&self) -> Option<&ListedLocation> {
        self.locations.iter().find(|location| location.name == self.driver_name)
    }

    /// Each location as it is for one application.
    pub fn locations_for(&self, application: &str) -> Vec<LocationInput> {
        let input = |location: &ListedLocation| LocationInput {
            name: location.name.clone(),
            access: location.access.clone(),
            lease: location.leases.get(application).cloned(),
            group: location.group.clone(),
        };
        self.locations.iter().map(input).collect()
    }

    /// Returns a message for each location that names the same server as an earlier one.
    pub fn repeated_servers(&self) -> Vec<String> {
        let mut first_by_server = BTreeMap::new();
        let mut messages = Vec::new();
        for ListedLocation { name, access, .. } in &self.locations {
            let address = access.server.trim_start_matches("https://").trim_start_matches("tcp:").trim_matches('/');
            let earlier = *first_by_server.entry((address, kubeconfig::server(&access.kubeconfig))).or_insert(name);
            if earlier != name {
                messages.push(format!("{earlier} and {name} name the same server; give each location its own"));
            }
        }
        messages
    }
}

fn read_fleet(reader: &mut DocumentReader, root: Field<'_>, directory: &Path) -> FleetFile {
    let fields = reader.fields(root, &["locations", "driver"]);
    let list = reader.require(fields, "locations");
    let items = reader.list(list);
    if let Some(list) = list
        && list.is_list()
        && !(1..=MAX_LOCATIONS).contains(&items.len())
    {
        let message = format!("`locations` has {} items", items.len());
        reader.error(list.span(), message, format!("list from 1 to {MAX_LOCATIONS}"));
    }
    let mut locations = Vec::new();
    for item in items.into_iter().take(MAX_LOCATIONS) {
        let fields = reader.strict_fields(item, &LOCATION_KEYS);
        let name = read_name(reader, fields, &locations);
        let group = reader.text(fields.get("group")).map(Into::into);
        let access = read_access(reader, fields, directory);
        let leases = read_leases(reader, fields);
        locations.push(ListedLocation { name, access, group, leases });
    }

    let first_name = locations.first().map(|first| first.name.as_str());
    let driver_name = reader.text(fields.get("driver")).or(first_name).unwrap_or_default().to_owned();
    let fleet = FleetFile { locations, driver_name };
    if let Some(field) = fields.get("driver")
        && fleet.driver().is_none()
    {
        let message = format!("there is no location {}", quote(&fleet.driver_name));
        reader.error(field.span(), message, "name one of `locations`");
    }
    fleet
}

/// Reads a location's name, which must differ from those of the `earlier` locations.
fn read_name(reader: &mut DocumentReader, fields: Fields<'_>, earlier: &[ListedLocation]) -> String {
    let field = reader.require(fields, "name");
    let name = reader.string(field);
    let Some(field) = field else { return name };
    if !dns::is_label(&name) {
        reader.error(field.span(), format!("{} is not a name", quote(&name)), "use up to 63 of a-z, 0-9 and `-`");
    } else if earlier.iter().any(|location| location.name == name) {
        reader.error(field.span(), format!("two locations are called {name}"), "rename one");
    }
    name
}

fn read_leases(reader: &mut DocumentReader, fields: Fields<'_>) -> BTreeMap<String, LeaseId> {
    let mut leases = BTreeMap::new();
    for field in reader.map(fields.get("leases")).iter() {
        match reader.string(field).parse::<LeaseId>() {
            Ok(id) if leases.values().any(|other| *other == id) => {
                reader.error(field.span(), "two applications have this lease", "give each its own");
            }
            Ok(id) => {
                leases.insert(field.key.into(), id);
            }
            Err(error) => {
                reader.error(field.span(), error.to_string(), "give the whole id, or leave the application out");
            }
        }
    }
    leases
}

/// Reads a location's address, and the contents of the credentials' files.
fn read_access(reader: &mut DocumentReader, fields: Fields<'_>, directory: &Path) -> LocationAccess {
    let Some(server_field) = reader.require(fields, "server") else { return LocationAccess::default() };
    let server = server_address(&reader.string(server_field), directory);
    if server.is_empty() {
        reader.error(server_field.span(), "`server` is empty", "write unix:PATH, kube:NAMESPACE or HOST:PORT");
    }
    let mut access = LocationAccess {
        server,
        server_ca: read_credential(reader, fields, "server-ca", directory),
        client_cert: read_credential(reader, fields, "client-cert", directory),
        client_key: read_credential(reader, fields, "client-key", directory),
        token: read_credential(reader, fields, "token-file", directory),
        kubeconfig: String::new(),
    };
    if fields.get("client-cert").is_some() != fields.get("client-key").is_some() {
        reader.error(server_field.span(), "`client-cert` and `client-key` go together", "give both");
    }
    let kubeconfig_path = reader.text(fields.get("kubeconfig")).map(|path| resolve(path, directory));
    let context = reader.text(fields.get("context"));
    if access.server.starts_with("kube:") {
        match kubeconfig::flattened(kubeconfig_path.as_deref(), context) {
            Ok(flattened) => access.kubeconfig = flattened,
            Err(error) => reader.error(server_field.span(), error.to_string(), "check `kubeconfig` and `context`"),
        }
    }
    access
}

/// The address that `written` stands for, with a socket's path made absolute.
fn server_address(written: &str, directory: &Path) -> String {
    match socket_path(written) {
        Some(path) => format!("unix:{}", resolve(&path.to_string_lossy(), directory).display()),
        None => written.trim().into(),
    }
}

/// Reads the file whose path stands under `key`. It returns empty text if there is no such key, or after an error.
fn read_credential(reader: &mut DocumentReader, fields: Fields<'_>, key: &str, directory: &Path) -> String {
    let Some(field) = fields.get(key) else { return String::new() };
    let Some(path) = reader.text(Some(field)) else { return String::new() };
    read_text_file(&resolve(path, directory)).unwrap_or_else(|error| {
        // What stands there may be the credential itself.
        let span = Span { secret: true, ..field.span() };
        let message = format!("cannot read the file of `{key}`: {error}");
        reader.error(span, message, "give its path, from the fleet file's directory");
        String::new()
    })
}

fn read_text_file(path: &Path) -> Result<String, CredentialFileError> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    text::decode(&bytes).map_err(|_| CredentialFileError::NotText)
}

/// Makes a path of the fleet file absolute: from the home directory if it starts with `~/`, or else from `directory`.
fn resolve(path: &str, directory: &Path) -> PathBuf {
    match path.strip_prefix("~/").zip(env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => directory.join(path).components().collect(),
    }
}
