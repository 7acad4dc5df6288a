//! Manifest JSON to the model, as a Go provider decodes it: keys in any case, a missing key as its zero
//! value, unknown keys dropped.

use super::{
    Group, Manifest,
    resources::{Attribute, Endpoint, Memory, Resources, Units, Volume},
    service::{
        Credentials, EnvEntry, Expose, HttpOptions, Mount, Params, Permissions, Protocol, ProxyOptions, Service, Tee,
    },
};
use crate::base::{
    diagnostic::{Diagnostic, Part, Span},
    document::reader::{Field, Fields, Reader},
};

/// Where each part of one service stands in its file.
pub(crate) type Places = Vec<(Part, Span)>;

/// The [`Places`] of a manifest, by group and then by service.
#[derive(Clone, Default)]
pub(crate) struct SourceMap(pub Vec<Vec<Places>>);

impl SourceMap {
    /// Gives a diagnostic about a service of group number `group` the span of the part that it names.
    pub fn locate(&self, group: usize, diagnostic: Diagnostic) -> Diagnostic {
        let span = diagnostic.subject.and_then(|(service, part)| {
            let places = self.0.get(group)?.get(service)?;
            // Parts that share a place are many, so a search from the start could take long.
            let find = |wanted| places.iter().take(4096).find(|(part, _)| *part == wanted);
            find(part).or_else(|| find(Part::Name))
        });
        match span {
            Some((_, span)) => diagnostic.at(*span),
            None => diagnostic,
        }
    }
}

pub(crate) fn manifest(reader: &mut Reader, root: Field<'_>) -> (Manifest, SourceMap) {
    reader.any_case = true;
    let (mut groups, mut map) = (Vec::new(), SourceMap::default());
    for group in reader.list(root) {
        let fields = reader.fields(group, &["name", "services"]);
        let (services, places) = reader.list(fields.get("services")).into_iter().map(|s| service(reader, s)).unzip();
        groups.push(Group { name: reader.string(fields.get("name")), services });
        map.0.push(places);
    }
    (Manifest { groups }, map)
}

pub(super) fn number(reader: &mut Reader, fields: Fields<'_>, key: &str) -> u32 {
    reader.number(fields.get(key), 0..=u32::MAX).unwrap_or(0)
}

pub(super) fn strings(reader: &mut Reader, field: Option<Field<'_>>) -> Vec<String> {
    reader.list(field).into_iter().map(|item| reader.string(item)).collect()
}

/// A list that may be null, with each item's place noted as `part`.
fn placed<'n, T>(
    reader: &mut Reader,
    field: Option<Field<'n>>,
    places: &mut Places,
    part: impl Fn(usize) -> Part,
    mut read: impl FnMut(&mut Reader, Field<'n>, usize, &mut Places) -> T,
) -> Option<Vec<T>> {
    let items = reader.list(field?).into_iter().enumerate().map(|(index, item)| {
        places.push((part(index), item.span()));
        read(reader, item, index, places)
    });
    Some(items.collect())
}

fn service(reader: &mut Reader, field: Field<'_>) -> (Service, Places) {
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
    let mut places = vec![(Part::Name, fields.get("name").unwrap_or(field).span())];
    places.extend(
        [(Part::Image, "image"), (Part::Count, "count")]
            .into_iter()
            .filter_map(|(part, key)| Some((part, fields.get(key)?.span()))),
    );
    let text = |reader: &mut Reader, item: Field<'_>, _, _: &mut Places| reader.string(item);
    let service = Service {
        args: placed(reader, fields.get("args"), &mut places, Part::Arg, text),
        command: placed(reader, fields.get("command"), &mut places, Part::Command, text),
        count: number(reader, fields, "count"),
        credentials: fields.get("credentials").map(|field| credentials(reader, field)),
        env: placed(reader, fields.get("env"), &mut places, Part::Env, |reader, item, _, _| {
            EnvEntry(reader.string(item))
        }),
        expose: placed(reader, fields.get("expose"), &mut places, Part::Expose, expose),
        image: reader.string(fields.get("image")),
        interconnect_group: reader.string(fields.get("interconnectGroup")),
        name: reader.string(fields.get("name")),
        params: fields.get("params").map(|field| params(reader, field, &mut places)),
        resources: {
            let field = reader.require(fields, "resources");
            resources(reader, field, &mut places)
        },
    };
    (service, places)
}

pub(crate) fn credentials(reader: &mut Reader, field: Field<'_>) -> Credentials {
    let fields = reader.fields(field, &["host", "username", "password", "email"]);
    let [email, host, password, username] =
        ["email", "host", "password", "username"].map(|key| reader.string(fields.get(key)));
    Credentials { email, host, password, username }
}

fn params(reader: &mut Reader, field: Field<'_>, places: &mut Places) -> Params {
    let fields = reader.fields(field, &["storage", "credentials", "permissions", "tee"]);
    Params {
        credentials: fields.get("credentials").map(|field| credentials(reader, field)),
        permissions: fields.get("permissions").map(|field| {
            places.push((Part::Permissions, field.span()));
            let fields = reader.fields(field, &["read"]);
            Permissions { read: strings(reader, fields.get("read")) }
        }),
        storage: placed(reader, fields.get("storage"), places, Part::Mount, |reader, item, _, _| {
            let fields = reader.fields(item, &["name", "mount", "readOnly"]);
            Mount {
                path: reader.string(fields.get("mount")),
                name: reader.string(fields.get("name")),
                read_only: reader.flag(fields.get("readOnly")),
            }
        }),
        tee: fields.get("tee").map(|field| {
            places.push((Part::Tee, field.span()));
            let fields = reader.fields(field, &["type", "attestation"]);
            Tee { attestation: reader.flag(fields.get("attestation")), kind: reader.string(fields.get("type")) }
        }),
    }
}

fn expose(reader: &mut Reader, field: Field<'_>, index: usize, places: &mut Places) -> Expose {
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
        hosts: placed(
            reader,
            fields.get("hosts"),
            places,
            |host| Part::Host(index, host),
            |reader, item, _, _| reader.string(item),
        ),
        http_options: http_options(reader, fields.get("httpOptions")),
        ip: reader.string(fields.get("ip")),
        port: number(reader, fields, "port"),
        proto,
        service: reader.string(fields.get("service")),
    }
}

fn http_options(reader: &mut Reader, field: Option<Field<'_>>) -> HttpOptions {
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

/// `keys` are the SDL's or the manifest's spellings of the six options.
pub(crate) fn proxy_options(reader: &mut Reader, field: Field<'_>, keys: [&str; 6]) -> ProxyOptions {
    let fields = reader.fields(field, &keys);
    let [disable, numbers @ ..] = keys;
    let [buffer_size, buffers_number, buffers_size, busy_buffers_size, connect_timeout] =
        numbers.map(|key| number(reader, fields, key));
    let buffering_disable = reader.flag(fields.get(disable));
    ProxyOptions { buffer_size, buffering_disable, buffers_number, buffers_size, busy_buffers_size, connect_timeout }
}

/// Also reads the chain's REST form, which says `quantity` for `size` and names endpoint kinds.
pub(super) fn resources(reader: &mut Reader, field: Option<Field<'_>>, places: &mut Places) -> Resources {
    const SIZED: [&str; 3] = ["size", "quantity", "attributes"];
    let fields = reader.fields(field, &["id", "cpu", "memory", "storage", "gpu", "endpoints"]);
    let [cpu, gpu, memory, storage, endpoints] =
        ["cpu", "gpu", "memory", "storage", "endpoints"].map(|key| reader.require(fields, key));
    let parts = [(Part::Cpu, cpu), (Part::Gpu, gpu), (Part::Memory, memory)];
    places.extend(parts.into_iter().filter_map(|(part, field)| Some((part, field?.span()))));
    let [cpu, gpu] = [cpu, gpu].map(|field| {
        let fields = reader.fields(field, &["units", "attributes"]);
        Units { attributes: attributes(reader, fields), units: amount(reader, fields.get("units")) }
    });
    let size = |reader: &mut Reader, fields: Fields<'_>| amount(reader, fields.get("size").or(fields.get("quantity")));
    let memory = reader.fields(memory, &SIZED);
    let storage = placed(reader, storage, places, Part::Volume, |reader, item, _, _| {
        let fields = reader.fields(item, &["name", "size", "quantity", "attributes"]);
        Volume {
            attributes: attributes(reader, fields),
            name: reader.string(fields.get("name")),
            size: size(reader, fields),
        }
    });
    Resources {
        cpu,
        endpoints: reader.list(endpoints).into_iter().map(|item| endpoint(reader, item)).collect(),
        gpu,
        id: number(reader, fields, "id"),
        memory: Memory { attributes: attributes(reader, memory), size: size(reader, memory) },
        storage: storage.unwrap_or_default(),
    }
}

fn endpoint(reader: &mut Reader, field: Field<'_>) -> Endpoint {
    let fields = reader.fields(field, &["kind", "sequence_number"]);
    let kind = match reader.text(fields.get("kind")) {
        Some("SHARED_HTTP") => Endpoint::SHARED_HTTP,
        Some("RANDOM_PORT") => Endpoint::RANDOM_PORT,
        Some("LEASED_IP") => Endpoint::LEASED_IP,
        _ => number(reader, fields, "kind"),
    };
    Endpoint { kind, sequence_number: number(reader, fields, "sequence_number") }
}

pub(crate) fn attributes(reader: &mut Reader, owner: Fields<'_>) -> Vec<Attribute> {
    let attributes = reader.list(owner.get("attributes")).into_iter().map(|item| {
        let fields = reader.fields(item, &["key", "value"]);
        Attribute::new(reader.string(fields.get("key")), reader.string(fields.get("value")))
    });
    attributes.collect()
}

fn amount(reader: &mut Reader, field: Option<Field<'_>>) -> u64 {
    let Some(val) = reader.fields(field, &["val"]).get("val") else { return 0 };
    let amount = reader.text(val).and_then(|text| text.parse().ok()).filter(|_| val.bare().is_none());
    amount.unwrap_or_else(|| {
        reader.error(val.span(), "`val` must be a whole number in quotes", "write it as in \"val\": \"1000\"");
        0
    })
}
