//! Which hostname or leased IP an object in the cluster answers on. It is read from the object itself, so it is known
//! even if the revision that made the object is lost.

use super::object::LiveObject;
use crate::{
    base::json::{at, number_at, text_at},
    builder::{
        names,
        object::{Kind, ObjectKey},
        service::SHARING_ANNOTATION,
    },
};

/// The record that a lease must hold to keep this object, if there is one.
pub(crate) fn needed_by((kind, name): &ObjectKey, live: &LiveObject) -> Option<ObjectKey> {
    match kind {
        // A canary's Ingress shares its host with the service's own, so it cannot have the host as its name.
        Kind::Ingress if live.canary_of.is_some() => {
            let host = text_at(&live.json(), &["spec", "rules", "0", "host"])?.to_owned();
            Some((Kind::ProviderHost, host))
        }
        _ if kind.is_route() || kind.is_for_tls() => Some((Kind::ProviderHost, name.clone())),
        Kind::Service if !live.addresses.is_empty() => {
            let service = live.json();
            let sharing_key = text_at(&service, &["metadata", "annotations", SHARING_ANNOTATION])?;
            let port = at(&service, &["spec", "ports", "0"]);
            let record = names::leased_port(sharing_key, text_at(port, &["protocol"])?, number_at(port, &["port"]));
            Some((Kind::ProviderLeasedIp, record))
        }
        _ => None,
    }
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
                kinds.extend(object.claim.is_some().then_some(object.kind));
            }
        }
        assert_eq!(kinds, [Kind::Service, Kind::Ingress, Kind::HttpRoute, Kind::Certificate, Kind::ListenerSet].into());
    }
}
