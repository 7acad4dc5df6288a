//! Reads manifest JSON as a Go provider decodes it: keys in any case, a missing key as its zero value, and unknown
//! keys dropped.

use super::{
    model::{Group, Manifest},
    resources::{Attribute, Endpoint, Memory, Resources, Units, Volume},
    service::{
        EnvEntry, Expose, HttpOptions, Mount, Params, Permissions, Protocol, ProxyOptions, RegistryCredentials,
        Service, ServiceName, Tee,
    },
    source_map::{Places, SourceMap, note_place},
};
use crate::base::{
    diagnostic::{Refusal, ServicePart},
    document::{
        self,
        reader::{DocumentReader, Field, Fields},
    },
};

impl Manifest {
    /// Reads back [`Self::to_json`]. It is not validated again, so that a stricter release still opens it.
    pub(crate) fn from_stored(json: &str) -> Result<Self, Refusal> {
        let (stored, _source_map) = document::read_stored(json, manifest)?;
        Ok(stored)
    }
}

/// Counts a manifest's services, which costs far less than reading them.
pub(crate) fn count_services(root: Field<'_>) -> usize {
    // Its faults are noted when the manifest is read.
    let mut reader = DocumentReader { any_case: true, ..DocumentReader::default() };
    let mut count = 0;
    for group in reader.list(root) {
        let services = reader.map(group).get("services");
        count += reader.list(services).len();
    }
    count
}

/// Reads a manifest, which is a list of groups, and notes where each part of it stands.
pub(crate) fn manifest(reader: &mut DocumentReader, root: Field<'_>) -> (Manifest, SourceMap) {
    reader.any_case = true;
    let mut groups = Vec::new();
    let mut map = SourceMap::default();
    for group in reader.list(root) {
        let fields = reader.fields(group, &["name", "services"]);
        let items = reader.list(fields.get("services"));
        let (services, places) = items.into_iter().map(|item| service(reader, item)).unzip();
        groups.push(Group { name: reader.string(fields.get("name")), services });
        map.0.push(places);
    }
    (Manifest { groups }, map)
}

/// Reads the whole number under `key`, which is 0 when absent.
pub(super) fn number(reader: &mut DocumentReader, fields: Fields<'_>, key: &str) -> u32 {
    reader.number(fields.get(key), 0..=u32::MAX).unwrap_or(0)
}

/// Reads a list of strings, in which a null item is an empty string.
pub(super) fn strings(reader: &mut DocumentReader, field: Option<Field<'_>>) -> Vec<String> {
    reader.list(field).into_iter().map(|item| reader.string(item)).collect()
}

/// Reads each item of a list with `read`, and notes its place as the `part` with its index. An absent list gives `None`.
fn placed_list<'n, T>(
    reader: &mut DocumentReader,
    field: Option<Field<'n>>,
    places: &mut Places,
    part: impl Fn(usize) -> ServicePart,
    read: impl Fn(&mut DocumentReader, Field<'n>) -> T,
) -> Option<Vec<T>> {
    let items = reader.list(field?);
    places.extend(items.iter().enumerate().map(|(index, item)| (part(index), item.span())));
    Some(items.into_iter().map(|item| read(reader, item)).collect())
}

fn service(reader: &mut DocumentReader, field: Field<'_>) -> (Service, Places) {
    const KEYS: [&str; 11] = [
        "name",
        "image",
        "command",
        "args",
        "env",
        "resources",
        "count",
        "expose",
        "params",
        "credentials",
        "interconnectGroup",
    ];
    let fields = reader.fields(field, &KEYS);
    let mut places = vec![(ServicePart::Name, fields.get("name").unwrap_or(field).span())];
    note_place(&mut places, ServicePart::Image, fields.get("image"));
    note_place(&mut places, ServicePart::Count, fields.get("count"));
    let service = Service {
        args: placed_list(reader, fields.get("args"), &mut places, ServicePart::Arg, DocumentReader::string),
        command: placed_list(reader, fields.get("command"), &mut places, ServicePart::Command, DocumentReader::string),
        count: number(reader, fields, "count"),
        credentials: fields.get("credentials").map(|field| credentials(reader, field)),
        env: placed_list(reader, fields.get("env"), &mut places, ServicePart::Env, |reader, item| {
            EnvEntry(reader.string(item))
        }),
        expose: fields.get("expose").map(|field| exposes(reader, field, &mut places)),
        image: reader.string(fields.get("image")),
        interconnect_group: reader.string(fields.get("interconnectGroup")),
        name: ServiceName::new(reader.string(fields.get("name"))),
        params: fields.get("params").map(|field| params(reader, field, &mut places)),
        resources: {
            let field = reader.require(fields, "resources");
            resources(reader, field, &mut places)
        },
    };
    (service, places)
}

/// Reads a registry login, which an SDL and a manifest write alike.
pub(crate) fn credentials(reader: &mut DocumentReader, field: Field<'_>) -> RegistryCredentials {
    let fields = reader.fields(field, &["host", "username", "password", "email"]);
    RegistryCredentials {
        email: reader.string(fields.get("email")),
        host: reader.string(fields.get("host")),
        password: reader.string(fields.get("password")),
        username: reader.string(fields.get("username")),
    }
}

fn params(reader: &mut DocumentReader, field: Field<'_>, places: &mut Places) -> Params {
    let fields = reader.fields(field, &["storage", "credentials", "permissions", "tee"]);
    let credentials = fields.get("credentials").map(|field| credentials(reader, field));

    note_place(places, ServicePart::Permissions, fields.get("permissions"));
    let permissions = fields.get("permissions").map(|field| permissions(reader, field));

    let storage = placed_list(reader, fields.get("storage"), places, ServicePart::Mount, mount);

    note_place(places, ServicePart::Tee, fields.get("tee"));
    let tee = fields.get("tee").map(|field| tee(reader, field));
    Params { credentials, permissions, storage, tee }
}

fn permissions(reader: &mut DocumentReader, field: Field<'_>) -> Permissions {
    let fields = reader.fields(field, &["read"]);
    Permissions { read: strings(reader, fields.get("read")) }
}

fn mount(reader: &mut DocumentReader, field: Field<'_>) -> Mount {
    let fields = reader.fields(field, &["name", "mount", "readOnly"]);
    Mount {
        path: reader.string(fields.get("mount")),
        name: reader.string(fields.get("name")),
        read_only: reader.flag(fields.get("readOnly")),
    }
}

fn tee(reader: &mut DocumentReader, field: Field<'_>) -> Tee {
    let fields = reader.fields(field, &["type", "attestation"]);
    Tee { attestation: reader.flag(fields.get("attestation")), kind: reader.string(fields.get("type")) }
}

fn exposes(reader: &mut DocumentReader, field: Field<'_>, places: &mut Places) -> Vec<Expose> {
    let items = reader.list(field);
    let mut exposes = Vec::with_capacity(items.len());
    for (index, item) in items.into_iter().enumerate() {
        places.push((ServicePart::Expose(index), item.span()));
        exposes.push(expose(reader, item, index, places));
    }
    exposes
}

fn expose(reader: &mut DocumentReader, field: Field<'_>, index: usize, places: &mut Places) -> Expose {
    const KEYS: [&str; 9] =
        ["port", "externalPort", "proto", "service", "global", "hosts", "httpOptions", "ip", "endpointSequenceNumber"];
    let fields = reader.fields(field, &KEYS);
    let proto = match reader.text(fields.get("proto")) {
        Some("TCP") => Protocol::Tcp,
        Some("UDP") => Protocol::Udp,
        _ => {
            let span = fields.get("proto").unwrap_or(field).span();
            reader.error(span, "unsupported protocol", "write `TCP` or `UDP`, in capitals");
            Protocol::Tcp
        }
    };
    Expose {
        endpoint_sequence_number: number(reader, fields, "endpointSequenceNumber"),
        external_port: number(reader, fields, "externalPort"),
        global: reader.flag(fields.get("global")),
        hosts: placed_list(
            reader,
            fields.get("hosts"),
            places,
            |host| ServicePart::Host(index, host),
            DocumentReader::string,
        ),
        http_options: http_options(reader, fields.get("httpOptions")),
        ip: reader.string(fields.get("ip")),
        port: number(reader, fields, "port"),
        proto,
        service: reader.string(fields.get("service")),
    }
}

fn http_options(reader: &mut DocumentReader, field: Option<Field<'_>>) -> HttpOptions {
    const KEYS: [&str; 8] = [
        "maxBodySize",
        "readTimeout",
        "sendTimeout",
        "nextTries",
        "nextTimeout",
        "nextCases",
        "proxyBufferSize",
        "proxy",
    ];
    const PROXY_KEYS: [&str; 6] =
        ["bufferingDisable", "bufferSize", "buffersNumber", "buffersSize", "busyBuffersSize", "connectTimeout"];
    let fields = reader.fields(field, &KEYS);
    HttpOptions {
        max_body_size: number(reader, fields, "maxBodySize"),
        next_cases: strings(reader, fields.get("nextCases")),
        next_timeout: number(reader, fields, "nextTimeout"),
        next_tries: number(reader, fields, "nextTries"),
        proxy: fields.get("proxy").map(|field| proxy_options(reader, field, PROXY_KEYS)),
        proxy_buffer_size: number(reader, fields, "proxyBufferSize"),
        read_timeout: number(reader, fields, "readTimeout"),
        send_timeout: number(reader, fields, "sendTimeout"),
    }
}

/// Reads the proxy options. `keys` are the SDL's or the manifest's spellings of the six, in the order bound below.
pub(crate) fn proxy_options(reader: &mut DocumentReader, field: Field<'_>, keys: [&str; 6]) -> ProxyOptions {
    let fields = reader.fields(field, &keys);
    let [buffering_disable, buffer_size, buffers_number, buffers_size, busy_buffers_size, connect_timeout] = keys;
    ProxyOptions {
        buffer_size: number(reader, fields, buffer_size),
        buffers_number: number(reader, fields, buffers_number),
        buffers_size: number(reader, fields, buffers_size),
        busy_buffers_size: number(reader, fields, busy_buffers_size),
        connect_timeout: number(reader, fields, connect_timeout),
        buffering_disable: reader.flag(fields.get(buffering_disable)),
    }
}

/// Reads one replica's resources, also in the chain's REST form, which says `quantity` for `size` and names endpoint kinds.
pub(super) fn resources(reader: &mut DocumentReader, field: Option<Field<'_>>, places: &mut Places) -> Resources {
    let fields = reader.fields(field, &["id", "cpu", "memory", "storage", "gpu", "endpoints"]);
    let cpu = reader.require(fields, "cpu");
    let gpu = reader.require(fields, "gpu");
    let memory = reader.require(fields, "memory");
    let storage = reader.require(fields, "storage");
    let endpoints = reader.require(fields, "endpoints");
    note_place(places, ServicePart::Cpu, cpu);
    note_place(places, ServicePart::Gpu, gpu);
    note_place(places, ServicePart::Memory, memory);

    let memory = reader.fields(memory, &["size", "quantity", "attributes"]);
    Resources {
        cpu: units(reader, cpu),
        gpu: units(reader, gpu),
        storage: placed_list(reader, storage, places, ServicePart::Volume, volume).unwrap_or_default(),
        endpoints: reader.list(endpoints).into_iter().map(|item| endpoint(reader, item)).collect(),
        id: number(reader, fields, "id"),
        memory: Memory { attributes: attributes(reader, memory), size: size(reader, memory) },
    }
}

fn units(reader: &mut DocumentReader, field: Option<Field<'_>>) -> Units {
    let fields = reader.fields(field, &["units", "attributes"]);
    Units { attributes: attributes(reader, fields), units: amount(reader, fields.get("units")) }
}

fn volume(reader: &mut DocumentReader, field: Field<'_>) -> Volume {
    let fields = reader.fields(field, &["name", "size", "quantity", "attributes"]);
    Volume {
        attributes: attributes(reader, fields),
        name: reader.string(fields.get("name")),
        size: size(reader, fields),
    }
}

fn size(reader: &mut DocumentReader, owner: Fields<'_>) -> u64 {
    amount(reader, owner.get("size").or(owner.get("quantity")))
}

fn endpoint(reader: &mut DocumentReader, field: Field<'_>) -> Endpoint {
    let fields = reader.fields(field, &["kind", "sequence_number"]);
    let kind = match reader.text(fields.get("kind")) {
        Some("SHARED_HTTP") => Endpoint::SHARED_HTTP,
        Some("RANDOM_PORT") => Endpoint::RANDOM_PORT,
        Some("LEASED_IP") => Endpoint::LEASED_IP,
        _ => number(reader, fields, "kind"),
    };
    Endpoint { kind, sequence_number: number(reader, fields, "sequence_number") }
}

/// Reads the list of `{key, value}` under `owner`'s `attributes`.
pub(crate) fn attributes(reader: &mut DocumentReader, owner: Fields<'_>) -> Vec<Attribute> {
    let attributes = reader.list(owner.get("attributes")).into_iter().map(|item| {
        let fields = reader.fields(item, &["key", "value"]);
        Attribute::new(reader.string(fields.get("key")), reader.string(fields.get("value")))
    });
    attributes.collect()
}

/// Reads `{"val": "1000"}`, which is how Go writes an amount. It is 0 when absent.
fn amount(reader: &mut DocumentReader, field: Option<Field<'_>>) -> u64 {
    let Some(val) = reader.fields(field, &["val"]).get("val") else { return 0 };
    let is_quoted = val.bare().is_none();
    match reader.text(val).map(str::parse) {
        Some(Ok(amount)) if is_quoted => amount,
        _ => {
            reader.error(val.span(), "`val` must be a whole number in quotes", "write it as in \"val\": \"1000\"");
            0
        }
    }
}
