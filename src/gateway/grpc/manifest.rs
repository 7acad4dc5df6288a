//! Converts a manifest from its protobuf form.

use std::iter;

use prost::encoding;

use crate::{
    chain::wire::akash::{
        base::{attributes::v1::Attribute as WireAttribute, resources::v1beta4 as base},
        manifest::v2beta3 as wire,
    },
    gateway::error::GatewayError,
    manifest::{
        Group, MAX_SERVICES, Manifest,
        resources::{Attribute, Endpoint, Memory, Resources, Units, Volume},
        service::{
            EnvEntry, Expose, HttpOptions, Mount, Params, Permissions, Protocol, ProxyOptions, RegistryCredentials,
            Service, ServiceName, Tee,
        },
    },
};

/// The most ports and volumes that all services may have together.
const MAX_PORTS_AND_VOLUMES: usize = 20_000;

// The numbers of the protobuf fields that lead from a `SendManifestRequest` to its ports and volumes.
const REQUEST_GROUPS: u32 = 2;
const GROUP_SERVICES: u32 = 2;
const SERVICE_RESOURCES: u32 = 6;
const SERVICE_EXPOSES: u32 = 8;
const RESOURCES_VOLUMES: u32 = 4;

/// Why a manifest in protobuf cannot be converted.
#[derive(Debug, thiserror::Error)]
pub(super) enum WireManifestError {
    #[error("the manifest has more groups, services, ports or volumes than the limits allow")]
    TooManyParts,
    #[error("the manifest has an amount that is no whole number")]
    InvalidAmount,
    #[error("the manifest has a protocol other than TCP and UDP")]
    UnknownProtocol,
}

impl From<WireManifestError> for GatewayError {
    fn from(error: WireManifestError) -> Self {
        Self::unprocessable(error)
    }
}

/// Counts the parts of an encoded `SendManifestRequest` before it is decoded, and refuses one with too many.
///
/// Two bytes on the wire make a service or a port of hundreds of bytes in memory.
pub(super) fn check_outline(request: &[u8]) -> Result<(), WireManifestError> {
    let groups = || fields_numbered(request, REQUEST_GROUPS);
    let services = || groups().flat_map(|group| fields_numbered(group, GROUP_SERVICES));
    let ports = services().flat_map(|service| fields_numbered(service, SERVICE_EXPOSES));
    let volumes = services()
        .flat_map(|service| fields_numbered(service, SERVICE_RESOURCES))
        .flat_map(|resources| fields_numbered(resources, RESOURCES_VOLUMES));
    if groups().count() > MAX_SERVICES
        || services().count() > MAX_SERVICES
        || ports.count() + volumes.count() > MAX_PORTS_AND_VOLUMES
    {
        return Err(WireManifestError::TooManyParts);
    }
    Ok(())
}

/// The contents of each field with this number in an encoded message.
fn fields_numbered(mut message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    let fields = iter::from_fn(move || {
        let (tag, wire_type) = encoding::decode_key(&mut message).ok()?;
        let mut content = message;
        encoding::skip_field(wire_type, tag, &mut message, encoding::DecodeContext::default()).ok()?;
        let length = encoding::decode_varint(&mut content).ok().and_then(|length| usize::try_from(length).ok());
        Some((tag, length.and_then(|length| content.get(..length)).unwrap_or_default()))
    });
    fields.filter(move |(tag, _)| *tag == number).map(|(_, content)| content)
}

/// Converts a manifest, with each empty list in the form that most SDLs give.
pub(super) fn read(groups: Vec<wire::Group>) -> Result<Manifest, GatewayError> {
    Ok(Manifest { groups: groups.into_iter().map(group).collect::<Result<_, _>>()? })
}

fn group(given: wire::Group) -> Result<Group, WireManifestError> {
    Ok(Group { name: given.name, services: given.services.into_iter().map(service).collect::<Result<_, _>>()? })
}

fn service(given: wire::Service) -> Result<Service, WireManifestError> {
    Ok(Service {
        args: null_if_empty(given.args),
        command: null_if_empty(given.command),
        count: given.count,
        credentials: given.credentials.map(credentials),
        env: null_if_empty(given.env.into_iter().map(EnvEntry).collect()),
        expose: Some(given.expose.into_iter().map(expose).collect::<Result<_, _>>()?),
        image: given.image,
        interconnect_group: given.interconnect_group,
        name: ServiceName::new(given.name),
        params: given.params.map(params),
        resources: resources(given.resources.unwrap_or_default())?,
    })
}

fn params(given: wire::ServiceParams) -> Params {
    let mounts = given.storage.into_iter().map(|mount| Mount {
        path: mount.mount,
        name: mount.name,
        read_only: mount.read_only,
    });
    Params {
        credentials: given.credentials.map(credentials),
        permissions: given.permissions.map(|permissions| Permissions { read: permissions.read }),
        storage: null_if_empty(mounts.collect()),
        tee: given.tee.map(|tee| Tee { attestation: tee.attestation, kind: tee.r#type }),
    }
}

fn credentials(given: wire::ImageCredentials) -> RegistryCredentials {
    RegistryCredentials { email: given.email, host: given.host, password: given.password, username: given.username }
}

fn expose(given: wire::ServiceExpose) -> Result<Expose, WireManifestError> {
    let proto = [Protocol::Tcp, Protocol::Udp].into_iter().find(|known| known.as_str() == given.proto);
    Ok(Expose {
        endpoint_sequence_number: given.endpoint_sequence_number,
        external_port: given.external_port,
        global: given.global,
        hosts: null_if_empty(given.hosts),
        http_options: http_options(given.http_options.unwrap_or_default()),
        ip: given.ip,
        port: given.port,
        proto: proto.ok_or(WireManifestError::UnknownProtocol)?,
        service: given.service,
    })
}

fn http_options(given: wire::ServiceExposeHttpOptions) -> HttpOptions {
    HttpOptions {
        max_body_size: given.max_body_size,
        next_cases: given.next_cases,
        next_timeout: given.next_timeout,
        next_tries: given.next_tries,
        proxy: given.proxy.map(proxy_options),
        proxy_buffer_size: 0,
        read_timeout: given.read_timeout,
        send_timeout: given.send_timeout,
    }
}

fn proxy_options(given: wire::ProxyOptions) -> ProxyOptions {
    ProxyOptions {
        buffer_size: given.buffer_size,
        buffering_disable: given.buffering_disable,
        buffers_number: given.buffers_number,
        buffers_size: given.buffers_size,
        busy_buffers_size: given.busy_buffers_size,
        connect_timeout: given.connect_timeout,
    }
}

fn resources(given: base::Resources) -> Result<Resources, WireManifestError> {
    let cpu = given.cpu.unwrap_or_default();
    let gpu = given.gpu.unwrap_or_default();
    let memory = given.memory.unwrap_or_default();
    let endpoints = given
        .endpoints
        .iter()
        .map(|endpoint| Endpoint { kind: endpoint.kind.cast_unsigned(), sequence_number: endpoint.sequence_number });
    Ok(Resources {
        cpu: Units { attributes: attributes(cpu.attributes), units: amount(cpu.units)? },
        endpoints: endpoints.collect(),
        gpu: Units { attributes: attributes(gpu.attributes), units: amount(gpu.units)? },
        id: given.id,
        memory: Memory { attributes: attributes(memory.attributes), size: amount(memory.quantity)? },
        storage: given.storage.into_iter().map(volume).collect::<Result<_, _>>()?,
    })
}

fn volume(given: base::Storage) -> Result<Volume, WireManifestError> {
    Ok(Volume { attributes: attributes(given.attributes), name: given.name, size: amount(given.quantity)? })
}

/// Reads an amount, which protobuf holds as decimal digits. One that is absent or empty is 0.
fn amount(value: Option<base::ResourceValue>) -> Result<u64, WireManifestError> {
    let digits = value.unwrap_or_default().val;
    if digits.is_empty() {
        return Ok(0);
    }
    str::from_utf8(&digits).ok().and_then(|text| text.parse().ok()).ok_or(WireManifestError::InvalidAmount)
}

fn attributes(given: Vec<WireAttribute>) -> Vec<Attribute> {
    given.into_iter().map(|attribute| Attribute::new(attribute.key, attribute.value)).collect()
}

fn null_if_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    if items.is_empty() { None } else { Some(items) }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::chain::wire::akash::provider::lease::v1::SendManifestRequest;

    #[test]
    fn a_crowd_of_empty_parts_is_refused_before_it_is_decoded() {
        let passes = |services, exposes, volumes| {
            let resources =
                Some(base::Resources { storage: vec![base::Storage::default(); volumes], ..Default::default() });
            let service = wire::Service {
                count: 1,
                resources,
                expose: vec![wire::ServiceExpose::default(); exposes],
                ..Default::default()
            };
            let manifest = vec![wire::Group { name: "g".into(), services: vec![service; services] }];
            check_outline(&SendManifestRequest { lease_id: None, manifest }.encode_to_vec()).is_ok()
        };
        assert_eq!(
            [passes(256, 70, 8), passes(257, 0, 0), passes(2, 10_001, 0), passes(2, 0, 10_001)],
            [true, false, false, false]
        );
    }
}
