//! The Go provider's pod, and a lease's objects as it makes them.

use serde_json::{Value, json};

use super::{Cluster, Place, RECORDS, pod::merge};
use crate::{
    builder::object::Kind,
    cluster::source::WatchSource,
    lease::LeaseId,
    simulator::tenant_file::{FileService, HOST, TenantFile},
};

const GIB: &str = "1073741824";

/// A service in the `Manifest` resource.
fn recorded(name: &str, service: &FileService, id: usize, hosts: &[&str]) -> Value {
    let options = json!({"max_body_size": 1_048_576, "read_timeout": 60000, "send_timeout": 60000, "next_tries": 3, "next_cases": ["error", "timeout"]});
    let mut recorded = json!({
        "name": name,
        "image": service.image(),
        "env": [format!("VERSION={}", service.version(name))],
        "count": service.replicas,
        "expose": [{"port": 80, "proto": "TCP", "global": true, "hosts": hosts, "http_options": options}],
        "resources": {
            "id": id, "cpu": {"units": 1000}, "gpu": {"units": 0}, "memory": {"size": GIB},
            "storage": [{"name": "default", "size": GIB}],
        },
    });
    if service.has_volume {
        let attributes = json!([{"key": "class", "value": "default"}, {"key": "persistent", "value": "true"}]);
        let volumes = recorded["resources"]["storage"].as_array_mut().unwrap();
        volumes.push(json!({"name": "data", "size": GIB, "attributes": attributes}));
        recorded["params"] = json!({"storage": [{"name": "data", "mount": "/data", "readOnly": false}]});
    }
    recorded
}

/// The kind and the spec of a service's workload.
fn workload(name: &str, service: &FileService, selector: &Value) -> (Kind, Value) {
    let size = json!({"cpu": "1", "memory": GIB, "ephemeral-storage": GIB});
    let container = json!({
        "name": name,
        "image": service.image(),
        "env": [{"name": "VERSION", "value": service.version(name)}],
        "resources": {"requests": size, "limits": size},
        "securityContext": {"runAsNonRoot": false, "privileged": false, "allowPrivilegeEscalation": false},
    });
    let pod = json!({"automountServiceAccountToken": false, "containers": [container]});
    let mut spec = json!({
        "replicas": service.replicas,
        "selector": {"matchLabels": selector},
        "template": {"metadata": {"labels": selector}, "spec": pod},
    });
    if !service.has_volume {
        spec["strategy"] = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
        return (Kind::Deployment, spec);
    }
    let claim = json!({"accessModes": ["ReadWriteOnce"], "volumeMode": "Filesystem", "resources": {"requests": {"storage": GIB}}});
    spec["volumeClaimTemplates"] = json!([{"metadata": {"name": format!("{name}-data")}, "spec": claim}]);
    spec["podManagementPolicy"] = "OrderedReady".into();
    (Kind::StatefulSet, spec)
}

impl Cluster {
    /// Makes a lease's objects, and gives its `Manifest`. It knows replicas, volumes and the hostname.
    pub fn deploy_as_go_provider(&mut self, id: &LeaseId, file: &TenantFile) -> Value {
        let namespace = id.namespace();
        let lease_id = json!({"owner": id.owner().as_str(), "dseq": id.dseq().to_string(), "gseq": 1, "oseq": 1, "provider": id.provider().as_str()});
        let mut lease_labels = json!({"akash.network": "true", "akash.network/namespace": namespace});
        for (key, value) in lease_id.as_object().unwrap() {
            lease_labels[format!("akash.network/lease.id.{key}")] = value.to_string().trim_matches('"').into();
        }
        let mut create = |kind: Kind, name: &str, labels: &Value, spec: Value| {
            let place = Place::of(kind, &namespace, name);
            let scope = (kind != Kind::Namespace).then_some(&place.namespace);
            let object = json!({"metadata": {"name": name, "namespace": scope, "labels": labels}, "spec": spec});
            self.create(&place, object).unwrap();
        };

        create(Kind::Namespace, &namespace, &lease_labels, json!({}));
        let same_namespace = json!([{"namespaceSelector": {"matchLabels": {"akash.network/namespace": namespace}}}]);
        let policy = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "ingress": [{"from": same_namespace}], "egress": [{"to": same_namespace}]});
        create(Kind::NetworkPolicy, "akash-deployment-restrictions", &lease_labels, policy);
        let mut services = Vec::new();
        for (name, service) in &file.services {
            let selector = json!({"akash.network": "true", "akash.network/namespace": namespace, "akash.network/manifest-service": name});
            let (kind, spec) = workload(name, service, &selector);
            create(kind, name, &selector, spec);
            let ports = json!([{"name": "0-80", "port": 80, "targetPort": 80, "protocol": "TCP"}]);
            create(Kind::Service, name, &selector, json!({"type": "ClusterIP", "selector": selector, "ports": ports}));
            let accepted = if file.host_service == Some(name) { vec![HOST] } else { Vec::new() };
            let generated = id.generated_host(name, "ingress.test");
            for host in accepted.iter().copied().chain([generated.as_str()]) {
                let mut claim = lease_id.clone();
                merge(
                    &mut claim,
                    &json!({"dseq": id.dseq(), "hostname": host, "service_name": name, "external_port": 80}),
                );
                create(Kind::ProviderHost, host, &lease_labels, claim);
                let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": name, "port": {"number": 80}}}});
                create(
                    Kind::Ingress,
                    host,
                    &lease_labels,
                    json!({"rules": [{"host": host, "http": {"paths": [path]}}]}),
                );
            }
            services.push(recorded(name, service, services.len() + 1, &accepted));
        }
        let spec = json!({"lease_id": lease_id, "group": {"name": "dc", "services": services}});
        create(Kind::Manifest, &namespace, &lease_labels, spec);
        self.get(Kind::Manifest, RECORDS, &namespace).unwrap().clone()
    }
}

fn own_pod() -> Place {
    Place::record(WatchSource::OtherPods, "akash-provider-0")
}

impl Cluster {
    /// Gives the Go provider a pod, unless it has one. What it then edits is up to other events.
    pub fn start_go_provider(&mut self) {
        if !self.has_go_provider() {
            let container = json!({"name": "provider", "command": ["provider-services", "run"]});
            let metadata = json!({"name": own_pod().name, "namespace": RECORDS});
            self.create(&own_pod(), json!({"metadata": metadata, "spec": {"containers": [container]}})).unwrap();
        }
    }

    pub fn stop_go_provider(&mut self) {
        self.delete(&own_pod(), false);
    }

    pub fn has_go_provider(&self) -> bool {
        self.objects.contains_key(&own_pod())
    }
}
