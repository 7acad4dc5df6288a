//! What a service's policy adds to its pod template: probes, the time to stop, spreading and files.

use serde_json::{Value, json};

use super::files;
use crate::{
    base::json::{compact, put},
    builder::{context::Builder, labels, policy},
    manifest::{
        policy::{PolicyDuration, Probe, Spread},
        service::Service,
    },
};

/// Adds the service's policy to `template`. Nothing of the rollout or the jobs goes in, so editing those restarts no
/// pod.
pub(super) fn apply(builder: &Builder<'_>, service: &Service, template: &mut Value) {
    let policy = policy::of(service, builder.settings);
    let drain_seconds = policy.drain.map(|span| span.0.as_secs()).filter(|seconds| *seconds > 0);
    if let Some(container) = template.pointer_mut("/spec/containers/0") {
        for (name, probe) in policy.probes() {
            put(container, &[&format!("{name}Probe")], compact(container_probe(probe, service)));
        }
        if let Some(seconds) = drain_seconds {
            put(container, &["lifecycle", "preStop", "sleep", "seconds"], seconds);
        }
    }
    if drain_seconds.is_some() || policy.grace.is_some() {
        // Kubernetes counts the drain against the grace period.
        let seconds = drain_seconds.unwrap_or(0) + policy::grace(&policy, builder.settings).as_secs();
        put(template, &["spec", "terminationGracePeriodSeconds"], seconds);
    }
    if let Some(wanted) = &policy.files {
        files::add(builder.settings, service, wanted, template);
    }
    if let Some(spread) = policy.spread {
        add_spreading(spread, service, template);
    }
}

/// A policy's probe as Kubernetes spells it.
fn container_probe(probe: &Probe, service: &Service) -> Value {
    let seconds = |span: Option<PolicyDuration>| span.map(|span| span.0.as_secs());
    let port = probe.port.map(u32::from).or_else(|| policy::first_port(service));
    let escaped = |words: &Vec<String>| words.iter().map(|word| word.replace("$(", "$$(")).collect::<Vec<_>>();
    json!({
        "httpGet": probe.http.as_ref().map(|path| json!({"path": path, "port": port})),
        "tcpSocket": probe.tcp.map(|port| json!({"port": port})),
        "exec": probe.exec.as_ref().map(|words| json!({"command": escaped(words)})),
        "grpc": probe.grpc.map(|port| json!({"port": port})),
        "initialDelaySeconds": seconds(probe.delay),
        "periodSeconds": seconds(probe.period),
        "timeoutSeconds": seconds(probe.timeout),
        "failureThreshold": probe.failures,
    })
}

/// Asks the scheduler to keep the service's replicas, or its revisions, on different nodes where it can.
fn add_spreading(spread: Spread, service: &Service, template: &mut Value) {
    let selector = json!({"matchLabels": {labels::SERVICE: service.name}});
    match spread {
        Spread::Replicas => {
            let constraint = json!({
                "maxSkew": 1,
                "topologyKey": labels::NODE_TOPOLOGY,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": selector,
            });
            put(template, &["spec", "topologySpreadConstraints"], vec![constraint]);
        }
        Spread::Revisions => {
            let other_revisions = json!({
                "topologyKey": labels::NODE_TOPOLOGY,
                "labelSelector": selector,
                "mismatchLabelKeys": [labels::TEMPLATE_HASH],
            });
            let path = ["spec", "affinity", "podAntiAffinity", "preferredDuringSchedulingIgnoredDuringExecution"];
            put(template, &path, json!([{"weight": 100, "podAffinityTerm": other_revisions}]));
        }
    }
}
