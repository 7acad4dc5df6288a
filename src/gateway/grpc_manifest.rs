//! A manifest from its protobuf form.
//!
//! Protobuf cannot tell an absent list from an empty one, and the hash can. So the forms that an SDL could have given
//! are tried against the hash on chain.

use prost::encoding;
use sha2::{Digest, Sha256};

use super::{
    Refusal,
    wire::akash::{
        base::{attributes::v1::Attribute as WireAttribute, resources::v1beta4 as base},
        manifest::v2beta3 as wire,
    },
};
use crate::manifest::{
    Group, MAX_SERVICES, Manifest,
    resources::{Attribute, Endpoint, Memory, Resources, Units, Volume},
    service::{
        Credentials, EnvEntry, Expose, HttpOptions, Mount, Params, Permissions, Protocol, ProxyOptions, Service, Tee,
    },
};

/// The kinds of list that may be null.
const KINDS: u32 = 6;
/// Ports and volumes, over all services.
const MAX_DETAILS: usize = 20_000;
/// Bounds the search.
const MAX_BYTES_HASHED: usize = 16 << 20;

/// Two bytes on the wire make a service or a port of hundreds in memory, so they are counted before they are made.
pub(super) fn check_outline(request: &[u8]) -> Result<(), Refusal> {
    /// The contents of each field with this number.
    fn parts(mut message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
        let fields = std::iter::from_fn(move || {
            let (tag, kind) = encoding::decode_key(&mut message).ok()?;
            let mut content = message;
            encoding::skip_field(kind, tag, &mut message, encoding::DecodeContext::default()).ok()?;
            let length = encoding::decode_varint(&mut content).ok().and_then(|length| length.try_into().ok());
            Some((tag, length.and_then(|length: usize| content.get(..length)).unwrap_or_default()))
        });
        fields.filter(move |(tag, _)| *tag == number).map(|(_, content)| content)
    }
    let services = || parts(request, 2).flat_map(|group| parts(group, 2));
    let volumes = services().flat_map(|service| parts(service, 6)).flat_map(|resources| parts(resources, 4));
    let details = volumes.chain(services().flat_map(|service| parts(service, 8)));
    let is_small = services().count().max(parts(request, 2).count()) <= MAX_SERVICES && details.count() <= MAX_DETAILS;
    is_small.then_some(()).ok_or_else(|| damaged("more groups, services, ports or volumes than the limits allow"))
}

fn listed<T>(items: Vec<T>) -> Option<Vec<T>> {
    Some(items).filter(|items| !items.is_empty())
}

fn damaged(what: &str) -> Refusal {
    Refusal::Unprocessable(format!("the manifest has {what}"))
}

fn amount(value: Option<base::ResourceValue>) -> Result<u64, Refusal> {
    let digits = value.unwrap_or_default().val;
    let amount =
        if digits.is_empty() { Some(0) } else { std::str::from_utf8(&digits).ok().and_then(|text| text.parse().ok()) };
    amount.ok_or_else(|| damaged("an amount that is no whole number"))
}

fn attributes(all: Vec<WireAttribute>) -> Vec<Attribute> {
    all.into_iter().map(|attribute| Attribute::new(attribute.key, attribute.value)).collect()
}

fn resources(given: base::Resources) -> Result<Resources, Refusal> {
    let (cpu, gpu, memory) =
        (given.cpu.unwrap_or_default(), given.gpu.unwrap_or_default(), given.memory.unwrap_or_default());
    let volume = |v: base::Storage| {
        Ok::<_, Refusal>(Volume { attributes: attributes(v.attributes), name: v.name, size: amount(v.quantity)? })
    };
    Ok(Resources {
        cpu: Units { attributes: attributes(cpu.attributes), units: amount(cpu.units)? },
        endpoints: given
            .endpoints
            .iter()
            .map(|e| Endpoint { kind: e.kind.cast_unsigned(), sequence_number: e.sequence_number })
            .collect(),
        gpu: Units { attributes: attributes(gpu.attributes), units: amount(gpu.units)? },
        id: given.id,
        memory: Memory { attributes: attributes(memory.attributes), size: amount(memory.quantity)? },
        storage: given.storage.into_iter().map(volume).collect::<Result<_, _>>()?,
    })
}

fn expose(given: wire::ServiceExpose) -> Result<Expose, Refusal> {
    let wire::ServiceExposeHttpOptions {
        max_body_size,
        read_timeout,
        send_timeout,
        next_tries,
        next_timeout,
        next_cases,
        proxy,
    } = given.http_options.unwrap_or_default();
    let proxy = proxy.map(
        |wire::ProxyOptions {
             buffering_disable,
             buffer_size,
             buffers_number,
             buffers_size,
             busy_buffers_size,
             connect_timeout,
         }| {
            ProxyOptions {
                buffer_size,
                buffering_disable,
                buffers_number,
                buffers_size,
                busy_buffers_size,
                connect_timeout,
            }
        },
    );
    let proto = [Protocol::Tcp, Protocol::Udp].into_iter().find(|known| known.as_str() == given.proto);
    Ok(Expose {
        endpoint_sequence_number: given.endpoint_sequence_number,
        external_port: given.external_port,
        global: given.global,
        hosts: listed(given.hosts),
        http_options: HttpOptions {
            max_body_size,
            next_cases,
            next_timeout,
            next_tries,
            proxy,
            proxy_buffer_size: 0,
            read_timeout,
            send_timeout,
        },
        ip: given.ip,
        port: given.port,
        proto: proto.ok_or_else(|| damaged("a protocol other than TCP and UDP"))?,
        service: given.service,
    })
}

fn credentials(wire::ImageCredentials { host, email, username, password }: wire::ImageCredentials) -> Credentials {
    Credentials { email, host, password, username }
}

fn service(given: wire::Service) -> Result<Service, Refusal> {
    let params = given.params.map(|params| Params {
        credentials: params.credentials.map(credentials),
        permissions: params.permissions.map(|permissions| Permissions { read: permissions.read }),
        storage: listed(
            params.storage.into_iter().map(|m| Mount { path: m.mount, name: m.name, read_only: m.read_only }).collect(),
        ),
        tee: params.tee.map(|tee| Tee { attestation: tee.attestation, kind: tee.r#type }),
    });
    Ok(Service {
        args: listed(given.args),
        command: listed(given.command),
        count: given.count,
        credentials: given.credentials.map(credentials),
        env: listed(given.env.into_iter().map(EnvEntry).collect()),
        expose: Some(given.expose.into_iter().map(expose).collect::<Result<_, _>>()?),
        image: given.image,
        interconnect_group: given.interconnect_group,
        name: given.name,
        params,
        resources: resources(given.resources.unwrap_or_default())?,
    })
}

/// With each empty list in the form that most SDLs give.
pub(super) fn read(groups: Vec<wire::Group>) -> Result<Manifest, Refusal> {
    let group = |g: wire::Group| {
        Ok::<_, Refusal>(Group {
            name: g.name,
            services: g.services.into_iter().map(service).collect::<Result<_, _>>()?,
        })
    };
    Ok(Manifest { groups: groups.into_iter().map(group).collect::<Result<_, _>>()? })
}

/// Swaps null and `[]` in each empty list that `is_swapped` picks, by its kind and its place among them all.
fn swapped(manifest: &Manifest, is_swapped: impl Fn(u32, usize) -> bool) -> (Manifest, usize) {
    fn swap<T>(list: &mut Option<Vec<T>>, kind: u32, place: &mut usize, is_swapped: &impl Fn(u32, usize) -> bool) {
        if list.as_ref().is_none_or(Vec::is_empty) {
            if is_swapped(kind, *place) {
                *list = list.is_none().then(Vec::new);
            }
            *place += 1;
        }
    }
    let (mut manifest, place) = (manifest.clone(), &mut 0);
    for service in manifest.groups.iter_mut().flat_map(|group| &mut group.services) {
        swap(&mut service.args, 0, place, &is_swapped);
        swap(&mut service.command, 1, place, &is_swapped);
        swap(&mut service.env, 2, place, &is_swapped);
        service.expose.iter_mut().flatten().for_each(|expose| swap(&mut expose.hosts, 3, place, &is_swapped));
        swap(&mut service.expose, 4, place, &is_swapped);
        if let Some(params) = &mut service.params {
            swap(&mut params.storage, 5, place, &is_swapped);
        }
    }
    (manifest, *place)
}

/// The JSON whose hash is `version`, or else the usual form, which intake then refuses.
pub(super) fn to_json(manifest: &Manifest, version: &[u8]) -> String {
    let (usual, places) = (manifest.to_json(), swapped(manifest, |_, _| false).1);
    let by_kind = (0..1_u32 << KINDS).map(|kinds| swapped(manifest, |kind, _| kinds >> kind & 1 == 1));
    // Each list alone, and then each two.
    let pairs = (0..places).flat_map(|gap| (gap..places).map(move |second| [second - gap, second]));
    let by_place = pairs.map(|pair| swapped(manifest, |_, place| pair.contains(&place)));
    let mut forms =
        by_kind.chain(by_place).take(1 + MAX_BYTES_HASHED / usual.len().max(4096)).map(|(form, _)| form.to_json());
    forms.find(|json| Sha256::digest(json)[..] == *version).unwrap_or(usual)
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
