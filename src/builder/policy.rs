//! What a policy adds to a pod template.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Builder, labels};
use crate::{
    base::json::{compact, put},
    manifest::{
        policy::{Policy, Probe, Span, Spread},
        service::{Protocol, Service},
    },
    settings::Settings,
};

/// What Kubernetes gives a container after its signal.
const GRACE: u64 = 30;
const NODE: &str = "kubernetes.io/hostname";

/// The service's own, or else the operator's default. One that cannot be read is none.
pub(crate) fn of(service: &Service, settings: &Settings) -> Policy {
    match Policy::of(service) {
        Some((_, own)) => own.unwrap_or_default(),
        None => settings.pods.default_policy.policy.clone(),
    }
}

pub(crate) fn min_ready(service: &Service, settings: &Settings) -> Duration {
    of(service, settings).min_ready.map_or(settings.pods.min_ready, |span| span.0)
}

/// The port of a check that names none.
pub(crate) fn first_port(service: &Service) -> Option<u32> {
    let tcp = service.exposes().iter().filter(|expose| expose.proto == Protocol::Tcp);
    tcp.min_by_key(|expose| !expose.is_ingress()).map(|expose| expose.port)
}

fn probe(probe: &Probe, service: &Service) -> Value {
    let seconds = |span: Option<Span>| span.map(|span| span.0.as_secs());
    let port = probe.port.map(u32::from).or_else(|| first_port(service));
    let literal = |words: &Vec<String>| words.iter().map(|word| word.replace("$(", "$$(")).collect::<Vec<_>>();
    json!({
        "httpGet": probe.http.as_ref().map(|path| json!({"path": path, "port": port})),
        "tcpSocket": probe.tcp.map(|port| json!({"port": port})),
        "exec": probe.exec.as_ref().map(|words| json!({"command": literal(words)})),
        "grpc": probe.grpc.map(|port| json!({"port": port})),
        "initialDelaySeconds": seconds(probe.delay),
        "periodSeconds": seconds(probe.period),
        "timeoutSeconds": seconds(probe.timeout),
        "failureThreshold": probe.failures,
    })
}

/// Nothing of the rollout or the jobs goes in, so editing those restarts no pod.
pub(super) fn shape(builder: &Builder<'_>, service: &Service, template: &mut Value) {
    let policy = of(service, builder.settings);
    let (drain, own) = (
        policy.drain.map(|span| span.0.as_secs()).filter(|s| *s > 0),
        json!({"matchLabels": {labels::SERVICE: service.name}}),
    );
    if let Some(container) = template.pointer_mut("/spec/containers/0") {
        for (name, given) in policy.probes() {
            put(container, &[&format!("{name}Probe")], compact(probe(given, service)));
        }
        if let Some(seconds) = drain {
            put(container, &["lifecycle", "preStop", "sleep", "seconds"], seconds);
        }
    }
    if let Some(seconds) = drain {
        put(template, &["spec", "terminationGracePeriodSeconds"], seconds + GRACE);
    }
    match policy.spread {
        Some(Spread::Replicas) => {
            let even =
                json!({"maxSkew": 1, "topologyKey": NODE, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": own});
            put(template, &["spec", "topologySpreadConstraints"], vec![even]);
        }
        Some(Spread::Revisions) => {
            let others =
                json!({"topologyKey": NODE, "labelSelector": own, "mismatchLabelKeys": [labels::TEMPLATE_HASH]});
            let path = ["spec", "affinity", "podAntiAffinity", "preferredDuringSchedulingIgnoredDuringExecution"];
            put(template, &path, json!([{"weight": 100, "podAffinityTerm": others}]));
        }
        None => {}
    }
}
