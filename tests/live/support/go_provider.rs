//! Lays a lease down as the Go provider is documented to: its fields, its defects, and plain creates.

use leasehold::{Document, LeaseId};
use serde_json::{Value, json};

use super::{
    cluster::{Api, path_of},
    eventually,
    process::{leasehold, run},
};

/// A stand-in for the Go provider, which writes leases to one cluster.
pub struct GoProvider<'a> {
    pub api: &'a Api,
    /// The manifests namespace.
    pub records: &'a str,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The port that an expose is reached on: its `as`, or else its own port.
fn external(expose: &Value) -> &Value {
    if expose["externalPort"] == 0 { &expose["port"] } else { &expose["externalPort"] }
}

/// Whether an expose is routed by hostname.
fn is_ingress(expose: &Value) -> bool {
    expose["global"] == true && expose["proto"] == "TCP" && *external(expose) == 80
}

/// Joins the keys of several objects. A later object's value wins.
fn merged(parts: &[&Value]) -> Value {
    parts.iter().flat_map(|part| part.as_object().unwrap().clone()).collect::<serde_json::Map<_, _>>().into()
}

/// A manifest's service, in the form that Akash's Manifest resource stores.
fn recorded(service: &Value) -> Value {
    let resources = &service["resources"];
    let storage = items(&resources["storage"]).iter().map(
        |volume| json!({"name": volume["name"], "size": volume["size"]["val"], "attributes": volume["attributes"]}),
    );
    let expose = items(&service["expose"]).iter().map(|expose| {
        let options = json!({"max_body_size": 1_048_576, "read_timeout": 60000, "send_timeout": 60000, "next_tries": 3, "next_cases": ["error", "timeout"]});
        merged(&[expose, &json!({"external_port": expose["externalPort"], "endpoint_sequence_number": 0, "http_options": options})])
    });
    let cpu: u32 = resources["cpu"]["units"]["val"].as_str().unwrap().parse().unwrap();
    let resources = json!({"id": resources["id"], "cpu": {"units": cpu}, "gpu": {"units": 0}, "memory": {"size": resources["memory"]["size"]["val"]}, "storage": storage.collect::<Value>()});
    // The API server prunes the fields that the resource does not have.
    merged(&[service, &json!({"resources": resources, "expose": expose.collect::<Value>()})])
}

fn container(id: &LeaseId, service: &Value) -> Value {
    let name = service["name"].as_str().unwrap();
    let resources = &service["resources"];
    let own = items(&service["env"]).iter().map(|entry| entry.as_str().unwrap().split_once('=').unwrap());
    let env =
        own.chain([("AKASH_OWNER", id.owner().as_str())]).map(|(name, value)| json!({"name": name, "value": value}));
    let sizes = |cpu: String| json!({"cpu": cpu, "memory": resources["memory"]["size"]["val"], "ephemeral-storage": resources["storage"][0]["size"]["val"]});
    let cpu: u32 = resources["cpu"]["units"]["val"].as_str().unwrap().parse().unwrap();
    let mounts = items(&service["params"]["storage"]).iter().map(
        |volume| json!({"name": format!("{name}-{}", volume["name"].as_str().unwrap()), "mountPath": volume["mount"]}),
    );
    json!({
        "name": name, "image": service["image"], "command": service["command"], "imagePullPolicy": "IfNotPresent",
        "env": env.collect::<Value>(),
        "ports": items(&service["expose"]).iter().map(|expose| json!({"containerPort": expose["port"]})).collect::<Value>(),
        "resources": {"requests": sizes(format!("{}m", cpu / 20)), "limits": sizes(format!("{cpu}m"))},
        "securityContext": {"runAsNonRoot": false, "privileged": false, "allowPrivilegeEscalation": false},
        "volumeMounts": mounts.collect::<Value>(),
    })
}

/// The kind and the spec of a service's workload. A second volume makes it a StatefulSet.
fn workload(id: &LeaseId, service: &Value, selector: &Value, labels: &Value) -> (&'static str, Value) {
    let name = service["name"].as_str().unwrap();
    let term = json!({"matchExpressions": [{"key": "akash.network", "operator": "In", "values": ["true"]}]});
    let pod = json!({
        "securityContext": {"runAsNonRoot": false}, "automountServiceAccountToken": false, "containers": [container(id, service)],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        "imagePullSecrets": service["credentials"].is_object().then(|| json!([{"name": format!("docker-creds-{name}")}])),
    });
    let common = json!({"replicas": service["count"], "selector": {"matchLabels": selector}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let Some(volume) = service["resources"]["storage"].get(1) else {
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
        return ("apps/v1 Deployment", merged(&[&common, &json!({"revisionHistoryLimit": 10, "strategy": strategy})]));
    };
    let claim = json!({"metadata": {"name": format!("{name}-data")}, "spec": {
        "accessModes": ["ReadWriteOnce"], "volumeMode": "Filesystem", "storageClassName": "beta2", "resources": {"requests": {"storage": volume["size"]["val"]}},
    }});
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 0, "maxUnavailable": 1}});
    (
        "apps/v1 StatefulSet",
        merged(&[
            &common,
            &json!({"revisionHistoryLimit": 1, "updateStrategy": strategy, "volumeClaimTemplates": [claim]}),
        ]),
    )
}

/// The spec of the NetworkPolicy that every lease gets.
fn restrictions(namespace: &str) -> Value {
    let having = |key: &str, value: &str| json!({"matchLabels": {key: value}});
    let own = json!([{"namespaceSelector": having("akash.network/namespace", namespace)}]);
    let router = having("app.kubernetes.io/name", "ingress-nginx");
    let dns = json!({"namespaceSelector": having("kubernetes.io/metadata.name", "kube-system"), "podSelector": having("k8s-app", "kube-dns")});
    json!({
        "podSelector": {}, "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": own}, {"from": [{"namespaceSelector": router, "podSelector": router}]}],
        "egress": [
            {"to": own},
            {"to": [dns], "ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]},
            {"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "192.168.0.0/16", "172.16.0.0/12"]}}]},
        ],
    })
}

impl GoProvider<'_> {
    fn create_object(&self, kind: &str, metadata: &Value, content: &Value) -> Value {
        let (version, kind) = kind.split_once(' ').unwrap();
        let object = merged(&[content, &json!({"apiVersion": version, "kind": kind, "metadata": metadata})]);
        let collection = format!("{}?fieldManager=provider-services", path_of(&object).rsplit_once('/').unwrap().0);
        eventually("its kind is served", || match self.api.send("POST", &collection, "application/json", &object) {
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            reply => Some(reply.unwrap()),
        })
    }

    /// Creates an object in a namespace. `kind` is such as `apps/v1 Deployment`, and `content` has the fields beside
    /// the metadata.
    pub fn create(&self, kind: &str, namespace: &str, name: &str, labels: &Value, content: &Value) -> Value {
        self.create_object(kind, &json!({"name": name, "namespace": namespace, "labels": labels}), content)
    }

    pub fn create_namespace(&self, name: &str, labels: &Value) {
        self.create_object("v1 Namespace", &json!({"name": name, "namespace": null, "labels": labels}), &json!({}));
    }

    /// Installs Akash's CRDs, and creates the manifests namespace.
    pub fn install(&self) {
        let crds: Value = serde_json::from_str(&run(leasehold().args(["crds", "-o", "json"]), "").ok()).unwrap();
        for crd in items(&crds["items"]).iter().filter(|crd| crd["spec"]["group"] == "akash.network") {
            self.api.apply(crd).unwrap();
        }
        self.create_namespace(self.records, &json!({}));
    }

    /// Creates the records and the objects of the SDL's first group.
    pub fn deploy(&self, id: &LeaseId, sdl: &str) {
        let group = serde_json::from_str::<Value>(&Document::parse(sdl.as_bytes()).unwrap().manifest().to_json())
            .unwrap()[0]
            .take();
        let namespace = id.namespace();
        let owner = id.owner().as_str();
        let provider = id.provider().as_str();
        let lease_id =
            json!({"owner": owner, "dseq": id.dseq().to_string(), "gseq": 1, "oseq": 1, "provider": provider});
        let of_lease =
            lease_id.as_object().unwrap().iter().map(|(key, value)| {
                (format!("akash.network/lease.id.{key}"), json!(value.to_string().trim_matches('"')))
            });
        let of_lease: Value =
            of_lease.chain([("akash.network".into(), json!("true"))]).collect::<serde_json::Map<_, _>>().into();
        let at_version = |version: &Value| json!({"akash.network": "true", "akash.network/namespace": namespace, "akash.network/manifest.resource.version": version});
        let spec = json!({"lease_id": lease_id, "group": {"name": group["name"], "services": items(&group["services"]).iter().map(recorded).collect::<Value>()}});
        let manifest = self.create(
            "akash.network/v2beta2 Manifest",
            self.records,
            &namespace,
            &merged(&[&of_lease, &at_version(&json!(""))]),
            &json!({"spec": spec}),
        );
        let base = at_version(&manifest["metadata"]["resourceVersion"]);
        self.create_namespace(&namespace, &merged(&[&of_lease, &base]));
        let make = |kind: &str, name: &str, labels: &Value, spec: Value| {
            self.create(kind, &namespace, name, labels, &json!({"spec": spec}));
        };
        make("networking.k8s.io/v1 NetworkPolicy", "akash-deployment-restrictions", &base, restrictions(&namespace));

        for service in items(&group["services"]) {
            let name = service["name"].as_str().unwrap();
            let exposes = items(&service["expose"]);
            let selector = json!({"akash.network": "true", "akash.network/namespace": namespace, "akash.network/manifest-service": name});
            let labels = merged(&[&base, &selector]);
            if let Some(login) = service["credentials"].as_object() {
                let config = json!({"auths": {login["host"].as_str().unwrap(): {"username": login["username"], "password": login["password"]}}});
                let secret = json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config.to_string()}});
                self.create("v1 Secret", &namespace, &format!("docker-creds-{name}"), &labels, &secret);
            }
            let (kind, spec) = workload(id, service, &selector, &labels);
            make(kind, name, &labels, spec);
            let is_forwarded = |expose: &Value| expose["global"] == true && !is_ingress(expose);
            for (suffix, kind, forwarded) in [("", "ClusterIP", false), ("-np", "NodePort", true)] {
                let mut ports: Vec<_> =
                    exposes.iter().enumerate().filter(|(_, expose)| is_forwarded(expose) == forwarded).collect();
                ports.dedup_by_key(|(_, expose)| external(expose).clone());
                let port = |(index, expose): &(usize, &Value)| json!({"name": format!("{index}-{}", external(expose)), "port": external(expose), "targetPort": expose["port"], "protocol": expose["proto"]});
                if !ports.is_empty() {
                    make(
                        "v1 Service",
                        &format!("{name}{suffix}"),
                        &labels,
                        json!({"type": kind, "selector": selector, "ports": ports.iter().map(port).collect::<Value>()}),
                    );
                }
            }
            let open: Vec<Value> = exposes
                .iter()
                .filter(|expose| is_forwarded(expose))
                .map(|expose| json!({"port": expose["port"], "protocol": expose["proto"]}))
                .collect();
            if !open.is_empty() {
                let spec = json!({"podSelector": {"matchLabels": {"akash.network/manifest-service": name}}, "policyTypes": ["Ingress"], "ingress": [{"ports": open}]});
                make("networking.k8s.io/v1 NetworkPolicy", &format!("akash-{name}-np"), &base, spec);
            }
            let generated = json!(id.generated_host(name, "ingress.test"));
            for host in exposes
                .iter()
                .filter(|expose| is_ingress(expose))
                .flat_map(|expose| items(&expose["hosts"]).iter().chain([&generated]))
            {
                let claim = merged(&[
                    &lease_id,
                    &json!({"dseq": id.dseq(), "hostname": host, "service_name": name, "external_port": 80}),
                ]);
                self.create(
                    "akash.network/v2beta2 ProviderHost",
                    self.records,
                    host.as_str().unwrap(),
                    &of_lease,
                    &json!({"spec": claim}),
                );
                let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": name, "port": {"number": 80}}}});
                let spec = json!({"ingressClassName": "akash-ingress-class", "rules": [{"host": host, "http": {"paths": [path]}}]});
                make("networking.k8s.io/v1 Ingress", host.as_str().unwrap(), &of_lease, spec);
            }
        }
    }
}
