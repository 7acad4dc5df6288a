//! The pod template that a fingerprint of version 1 is a digest of: the first release's, at its default settings.
//!
//! No pod is ever made from it. It resembles what the builder makes, but it describes stored data, so it must not follow
//! the builder's changes. It lets a lease that has lost its revisions recognise the workloads that the first release made.

use serde_json::{Value, json};

use super::pod_fields::{PodFields, ProbeFields};
use crate::{
    base::json::{compact, non_empty, put},
    builder::{
        GpuChoice, GpuVendor, labels, names,
        placement::storage_class_label,
        resources::{millicores, quantity},
    },
    lease::{LeaseId, LeaseNamespace},
    manifest::policy::Spread,
};

pub(super) fn template(lease: &LeaseId, pod: &PodFields<'_>) -> Value {
    let account = pod.has_service_account.then_some(pod.name);
    let volumes = pod.empty_dirs.iter().map(|directory| {
        json!({
            "name": names::volume(pod.name, directory.volume),
            "emptyDir": {"medium": directory.is_ram.then_some("Memory"), "sizeLimit": quantity(directory.bytes)},
        })
    });
    let mut template = compact(json!({
        "metadata": {"labels": labels::selector(&LeaseNamespace::of(lease), pod.name)},
        "spec": {
            "affinity": {"nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": node_selector_terms(pod)},
            }},
            "automountServiceAccountToken": pod.has_service_account,
            "serviceAccountName": account,
            "serviceAccount": account,
            "enableServiceLinks": false,
            "imagePullSecrets": pod.has_registry_login.then(|| [json!({"name": names::registry_secret(pod.name)})]),
            "runtimeClassName": runtime_class(pod),
            "securityContext": {"runAsNonRoot": false, "seccompProfile": {"type": "RuntimeDefault"}},
            "terminationGracePeriodSeconds": pod.drain_seconds.map(|seconds| seconds + 30),
            "volumes": volumes.collect::<Value>(),
            "containers": [container(lease, pod)],
        },
    }));
    add_spread(&mut template, pod);
    template
}

fn container(lease: &LeaseId, pod: &PodFields<'_>) -> Value {
    let ports = pod.ports.iter().map(|(port, protocol)| json!({"containerPort": port, "protocol": protocol}));
    let mounts = pod.mounts.iter().map(|mount| {
        json!({
            "name": names::volume(pod.name, mount.volume),
            "mountPath": mount.path,
            "readOnly": mount.is_read_only.then_some(true),
        })
    });
    let mut container = json!({
        "name": pod.name,
        "image": pod.image,
        "imagePullPolicy": "IfNotPresent",
        "command": pod.command,
        "args": pod.args,
        "env": env(lease, pod),
        "ports": ports.collect::<Value>(),
        "resources": {"requests": resources(pod), "limits": resources(pod)},
        "securityContext": {"runAsNonRoot": false, "privileged": false, "allowPrivilegeEscalation": false},
        "volumeMounts": mounts.collect::<Value>(),
        "lifecycle": pod.drain_seconds.map(|seconds| json!({"preStop": {"sleep": {"seconds": seconds}}})),
    });
    for fields in &pod.probes {
        put(&mut container, &[&format!("{}Probe", fields.kind)], probe(fields));
    }
    container
}

fn env(lease: &LeaseId, pod: &PodFields<'_>) -> Value {
    let provided = [
        ("AKASH_GROUP_SEQUENCE", lease.gseq().to_string()),
        ("AKASH_DEPLOYMENT_SEQUENCE", lease.dseq().to_string()),
        ("AKASH_ORDER_SEQUENCE", lease.oseq().to_string()),
        ("AKASH_OWNER", lease.owner().to_string()),
        ("AKASH_PROVIDER", lease.provider().to_string()),
        ("AKASH_CLUSTER_PUBLIC_HOSTNAME", String::new()),
    ];
    let is_set_by_tenant = |name: &str| pod.env.iter().any(|(set, _)| *set == name);
    let added =
        provided.iter().filter(|(name, _)| !is_set_by_tenant(name)).map(|(name, value)| (*name, value.as_str()));
    let variables = pod.env.iter().copied().chain(added);
    variables.map(|(name, value)| json!({"name": name, "value": non_empty(&value.replace('$', "$$"))})).collect()
}

fn resources(pod: &PodFields<'_>) -> Value {
    let ram_volumes = pod.empty_dirs.iter().filter(|directory| directory.is_ram);
    let memory = ram_volumes.map(|directory| directory.bytes).fold(pod.memory_bytes, u64::saturating_add);
    let mut amounts = json!({
        "cpu": millicores(pod.millicores),
        "memory": quantity(memory),
        "ephemeral-storage": (pod.ephemeral_storage_bytes > 0).then(|| quantity(pod.ephemeral_storage_bytes)),
    });
    if let Some(gpu) = &pod.gpu {
        let resource = match gpu.vendor {
            GpuVendor::Nvidia if pod.is_confidential => "nvidia.com/pgpu",
            GpuVendor::Nvidia => "nvidia.com/gpu",
            GpuVendor::Amd => "amd.com/gpu",
        };
        put(&mut amounts, &[resource], quantity(gpu.count));
    }
    amounts
}

fn has_nvidia_gpu(pod: &PodFields<'_>) -> bool {
    pod.gpu.as_ref().is_some_and(|gpu| gpu.vendor == GpuVendor::Nvidia)
}

fn runtime_class(pod: &PodFields<'_>) -> Option<&'static str> {
    match (pod.is_confidential, has_nvidia_gpu(pod)) {
        (true, true) => Some("kata-qemu-nvidia-gpu-snp"),
        (true, false) => Some("kata-qemu-snp"),
        (false, true) => Some("nvidia"),
        (false, false) => None,
    }
}

/// One term for each GPU model that will do.
fn node_selector_terms(pod: &PodFields<'_>) -> Value {
    let equals = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
    let is_positive = |key: String| json!({"key": key, "operator": "Gt", "values": ["0"]});

    let mut in_every_term = Vec::new();
    if pod.is_confidential {
        in_every_term.push(equals("katacontainers.io/kata-runtime", "true"));
        in_every_term.push(equals("amd.feature.node.kubernetes.io/snp", "true"));
        if has_nvidia_gpu(pod) {
            in_every_term.push(equals("nvidia.com/cc.ready.state", "true"));
        }
    }
    in_every_term.extend(pod.storage_classes.iter().copied().filter_map(storage_class_label).map(is_positive));
    in_every_term.extend(pod.architecture.map(|architecture| equals("kubernetes.io/arch", architecture)));

    let models = pod.gpu.iter().flat_map(|gpu| &gpu.models);
    let mut labels_of_each_model: Vec<Vec<String>> = models.filter_map(GpuChoice::node_labels).collect();
    if labels_of_each_model.is_empty() {
        labels_of_each_model.push(Vec::new());
    }
    let term = |gpu_labels: Vec<String>| {
        let mut expressions = vec![equals(labels::MANAGED, "true")];
        expressions.extend(gpu_labels.into_iter().map(is_positive));
        expressions.extend(in_every_term.iter().cloned());
        json!({"matchExpressions": expressions})
    };
    labels_of_each_model.into_iter().map(term).collect()
}

fn probe(fields: &ProbeFields) -> Value {
    let escaped = |words: &[String]| words.iter().map(|word| word.replace("$(", "$$(")).collect::<Value>();
    json!({
        "httpGet": fields.http.as_ref().map(|(path, port)| json!({"path": path, "port": port})),
        "tcpSocket": fields.tcp_port.map(|port| json!({"port": port})),
        "exec": fields.exec.as_deref().map(|words| json!({"command": escaped(words)})),
        "grpc": fields.grpc_port.map(|port| json!({"port": port})),
        "initialDelaySeconds": fields.delay_seconds,
        "periodSeconds": fields.period_seconds,
        "timeoutSeconds": fields.timeout_seconds,
        "failureThreshold": fields.failures,
    })
}

fn add_spread(template: &mut Value, pod: &PodFields<'_>) {
    let node = "kubernetes.io/hostname";
    let selector = json!({"matchLabels": {labels::SERVICE: pod.name}});
    match pod.spread {
        Some(Spread::Replicas) => {
            let constraint = json!({"maxSkew": 1, "topologyKey": node, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector});
            put(template, &["spec", "topologySpreadConstraints"], vec![constraint]);
        }
        Some(Spread::Revisions) => {
            let term =
                json!({"topologyKey": node, "labelSelector": selector, "mismatchLabelKeys": [labels::TEMPLATE_HASH]});
            let path = ["spec", "affinity", "podAntiAffinity", "preferredDuringSchedulingIgnoredDuringExecution"];
            put(template, &path, json!([{"weight": 100, "podAffinityTerm": term}]));
        }
        None => {}
    }
}
