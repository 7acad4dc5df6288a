//! Where a router would send requests: from a route, through its Services, to the pods that are ready.

use serde_json::Value;

use super::{Cluster, pod::Pod};
use crate::builder::object::Kind;

const NGINX_CANARY_WEIGHT: &str = "nginx.ingress.kubernetes.io/canary-weight";

impl Cluster {
    /// The hosts that a namespace has routes for.
    pub fn routed_hosts(&self, namespace: &str) -> impl Iterator<Item = &str> {
        let ingresses = self.list(Kind::Ingress, namespace).map(|(_, ingress)| &ingress["spec"]["rules"][0]["host"]);
        let routes = self.list(Kind::HttpRoute, namespace).map(|(_, route)| &route["spec"]["hostnames"][0]);
        ingresses.chain(routes).filter_map(Value::as_str)
    }

    /// The percentage of the requests to `host` that reach pods with this version.
    pub fn share_of(&self, namespace: &str, host: &str, version: &str) -> usize {
        let share = |(service, weight): (&str, usize)| {
            let endpoints = self.endpoints(namespace, service);
            let matching = endpoints.iter().filter(|pod| pod.template.version == version).count();
            (weight * matching).checked_div(endpoints.len()).unwrap_or(0)
        };
        self.backends(namespace, host).into_iter().map(share).sum()
    }

    /// The Services that get the requests to `host`, each with its percentage.
    fn backends(&self, namespace: &str, host: &str) -> Vec<(&str, usize)> {
        if let Some(route) = self.get(Kind::HttpRoute, namespace, host) {
            let rule = route["spec"]["rules"].as_array().unwrap().last().unwrap();
            let backends = rule["backendRefs"].as_array().unwrap();
            let weight = |backend: &Value| usize::try_from(backend["weight"].as_u64().unwrap_or(1)).unwrap();
            let total: usize = backends.iter().map(weight).sum();
            return backends
                .iter()
                .map(|backend| (backend["name"].as_str().unwrap(), 100 * weight(backend) / total))
                .collect();
        }
        let mut main = None;
        let mut canary = None;
        for (_, ingress) in self.list(Kind::Ingress, namespace) {
            let rule = &ingress["spec"]["rules"][0];
            if rule["host"] != host {
                continue;
            }
            let service = rule["http"]["paths"][0]["backend"]["service"]["name"].as_str().unwrap();
            match ingress["metadata"]["annotations"][NGINX_CANARY_WEIGHT].as_str() {
                Some(weight) => canary = Some((service, weight.parse::<usize>().unwrap())),
                None => main = Some(service),
            }
        }
        // ingress-nginx ignores a canary Ingress that has no main one.
        let Some(main) = main else { return Vec::new() };
        match canary {
            Some((canary, weight)) => vec![(canary, weight), (main, 100 - weight)],
            None => vec![(main, 100)],
        }
    }

    /// The pods that a Service sends requests to.
    fn endpoints<'a>(&'a self, namespace: &'a str, service: &str) -> Vec<&'a Pod> {
        let Some(service) = self.get(Kind::Service, namespace, service) else { return Vec::new() };
        let selector = service["spec"]["selector"].as_object().unwrap();
        let is_selected = |pod: &Pod| selector.iter().all(|(key, value)| pod.label(key) == value.as_str());
        self.pods_in(namespace).filter(|pod| pod.is_serving() && is_selected(pod)).collect()
    }
}
