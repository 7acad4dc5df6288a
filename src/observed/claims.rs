//! Which hostname or leased IP an object in the cluster answers on. It is read from the object itself, so it is known
//! even if the revision that made the object is lost.

use k8s_openapi::api::{core::v1::ServiceSpec, networking::v1::IngressSpec};
use serde::Deserialize;
use serde_json::Value;

use super::{metadata::Metadata, object::LiveObject};
use crate::{
    base::decode,
    builder::{
        names,
        object::{Kind, ObjectKey},
        service::SHARING_ANNOTATION,
    },
    manifest::service::ServiceName,
};

/// The spec of a ProviderHost or a ProviderLeasedIP, as far as Leasehold reads it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimSpec {
    pub service_name: Option<ServiceName>,
    pub port: u32,
    pub external_port: u32,
    pub protocol: String,
    /// The key that the Services of one leased IP share. A hostname has none.
    pub sharing_key: Option<String>,
}

impl ClaimSpec {
    pub fn of(claim: &Value) -> Self {
        decode::spec(claim).value
    }
}

/// The ProviderHost or ProviderLeasedIP that a lease must hold to keep this object, if there is one.
pub(crate) fn needed_by(key: &ObjectKey, live: &LiveObject) -> Option<ObjectKey> {
    let (kind, name) = key;
    match kind {
        // A canary's Ingress shares its host with the stable one, so it cannot have the host as its name.
        Kind::Ingress if live.canary_of.is_some() => Some((Kind::ProviderHost, first_host(&live.json())?)),
        _ if kind.is_route() || kind.is_for_a_route() => Some((Kind::ProviderHost, name.clone())),
        Kind::Service if !live.addresses.is_empty() => Some((Kind::ProviderLeasedIp, leased_port(&live.json())?)),
        _ => None,
    }
}

fn first_host(ingress: &Value) -> Option<String> {
    decode::spec::<IngressSpec>(ingress).value.rules?.into_iter().next()?.host
}

/// The name of the ProviderLeasedIP that a load balancer Service was built for.
fn leased_port(service: &Value) -> Option<String> {
    let metadata = Metadata::read(service);
    let sharing_key = metadata.annotation(SHARING_ANNOTATION)?;
    let port = decode::spec::<ServiceSpec>(service).value.ports?.into_iter().next()?;
    Some(names::leased_port(sharing_key, &port.protocol?, decode::count(Some(port.port))))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;
    use crate::{base::json::put, builder::Builder, lease::LeaseId, sdl::Document, settings::Settings};

    #[test]
    fn each_object_needs_the_claim_that_it_was_built_with() {
        let with_host = "      - {port: 8081, as: 80, accept: [www.example.org], to: [{global: true}]}\n\nprofiles:";
        let file = include_str!("../../sdl-examples/leased-ip.yaml").replace("\nprofiles:", with_host);
        let document = Document::parse(file.as_bytes()).unwrap();
        let mut kinds = BTreeSet::new();
        for mode in ["ingress", "gateway-api"] {
            let settings =
                Settings::from_pairs([("ingress-mode", mode), ("deployment-cert-issuer", "letsencrypt")]).unwrap();
            let group = document.manifest().group(None).unwrap();
            for mut object in Builder::new(&LeaseId::example(), group, &settings).build().unwrap().all {
                put(&mut object.body, &["status", "loadBalancer", "ingress"], json!([{"ip": "198.51.100.7"}]));
                let live = LiveObject::read(object.kind, &object.body);
                assert_eq!(needed_by(&object.key(), &live), object.claim, "{} {}", object.kind, object.name);
                if object.claim.is_some() {
                    kinds.insert(object.kind);
                }
            }
        }
        assert_eq!(kinds, [Kind::Service, Kind::Ingress, Kind::HttpRoute, Kind::Certificate, Kind::ListenerSet].into());
    }
}
