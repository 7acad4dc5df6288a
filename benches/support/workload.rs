//! The pod and the statuses that Kubernetes gives a Deployment of one replica.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::apis::meta::v1::Time};
use kube::ResourceExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{api::Api, nodes::Node};

/// The address of the first pod.
const FIRST_POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 1);

/// A Deployment of one replica, whose pod and status the benchmark writes.
pub struct Workload {
    namespace: String,
    name: String,
    uid: String,
    generation: i64,
    created: Time,
    template: Value,
}

impl Workload {
    pub fn of(deployment: &Deployment) -> Self {
        let spec = deployment.spec.as_ref().unwrap();
        assert_eq!(spec.replicas, Some(1));
        Self {
            namespace: deployment.namespace().unwrap(),
            name: deployment.name_any(),
            uid: deployment.uid().unwrap(),
            generation: deployment.metadata.generation.unwrap(),
            created: deployment.creation_timestamp().unwrap(),
            template: json!(spec.template),
        }
    }

    /// Creates the pod on `node`, and reports it ready. `number` must differ between pods, as it gives the address.
    pub async fn start(&self, api: &Api, node: &Node, number: u32) {
        api.create_if_missing(&self.pods_path(), self.pod(node)).await;
        let address = Ipv4Addr::from_bits(FIRST_POD_ADDRESS.to_bits() + number);
        let mut status = self.pod_status(true);
        status["hostIP"] = json!(node.address);
        status["hostIPs"] = json!([{"ip": node.address}]);
        status["podIP"] = json!(address);
        status["podIPs"] = json!([{"ip": address}]);
        self.write_statuses(api, status, self.deployment_status(true)).await;
    }

    /// Reports that the pod's readiness has changed, in its own status and then in the Deployment's.
    pub async fn set_ready(&self, api: &Api, is_ready: bool) {
        self.write_statuses(api, self.pod_status(is_ready), self.deployment_status(is_ready)).await;
    }

    async fn write_statuses(&self, api: &Api, of_pod: Value, of_deployment: Value) {
        let pod = format!("{}/{}", self.pods_path(), self.pod_name());
        api.send("PATCH", &format!("{pod}/status?fieldManager=kubelet"), json!({"status": of_pod})).await;
        let deployment = format!("/apis/apps/v1/namespaces/{}/deployments/{}", self.namespace, self.name);
        let path = format!("{deployment}/status?fieldManager=kube-controller-manager");
        api.send("PATCH", &path, json!({"status": of_deployment})).await;
    }

    fn pods_path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace)
    }

    /// Stands in for a hash or a random name: `length` hexadecimal digits that depend on `purpose` and the workload.
    fn digits(&self, purpose: &str, length: usize) -> String {
        let mut digits = data_encoding::HEXLOWER.encode(&Sha256::digest(format!("{purpose} {}", self.uid)));
        digits.truncate(length);
        digits
    }

    fn template_hash(&self) -> String {
        self.digits("template", 10)
    }

    fn replica_set_name(&self) -> String {
        format!("{}-{}", self.name, self.template_hash())
    }

    fn pod_name(&self) -> String {
        format!("{}-{}", self.replica_set_name(), self.digits("pod", 5))
    }

    fn pod(&self, node: &Node) -> Value {
        let mut pod = self.template.clone();
        let metadata = &mut pod["metadata"];
        metadata["name"] = json!(self.pod_name());
        metadata["generateName"] = json!(format!("{}-", self.replica_set_name()));
        metadata["labels"]["pod-template-hash"] = json!(self.template_hash());
        // The daemon watches no ReplicaSets, so the owner need not exist.
        metadata["ownerReferences"] = json!([{
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": self.replica_set_name(), "uid": self.uid,
            "controller": true, "blockOwnerDeletion": true,
        }]);
        pod["spec"]["nodeName"] = json!(node.name);
        pod["spec"]["serviceAccountName"] = json!("default");
        pod
    }

    fn pod_status(&self, is_ready: bool) -> Value {
        let container = &self.template["spec"]["containers"][0];
        let now = Time(Timestamp::now());
        let condition = |name: &str, holds: bool, since: &Time| json!({"type": name, "status": condition_status(holds), "lastTransitionTime": since, "observedGeneration": 1});
        json!({
            "phase": "Running",
            "observedGeneration": 1,
            "startTime": self.created,
            "conditions": [
                condition("PodReadyToStartContainers", true, &self.created),
                condition("Initialized", true, &self.created),
                condition("Ready", is_ready, &now),
                condition("ContainersReady", is_ready, &now),
                condition("PodScheduled", true, &self.created),
            ],
            "containerStatuses": [{
                "name": container["name"],
                "image": container["image"],
                "imageID": format!("docker.io/library/busybox@sha256:{}", self.digits("image", 64)),
                "containerID": format!("containerd://{}", self.digits("container", 64)),
                "ready": is_ready,
                "started": true,
                "restartCount": 0,
                "state": {"running": {"startedAt": self.created}},
                "resources": container["resources"],
                "allocatedResources": container["resources"]["requests"],
                "user": {"linux": {"uid": 0, "gid": 0, "supplementalGroups": [0, 10]}},
            }],
        })
    }

    fn deployment_status(&self, is_ready: bool) -> Value {
        let now = Time(Timestamp::now());
        let (reason, message) = if is_ready {
            ("MinimumReplicasAvailable", "Deployment has minimum availability.")
        } else {
            ("MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
        };
        let available = json!({
            "type": "Available", "status": condition_status(is_ready), "reason": reason, "message": message,
            "lastTransitionTime": now, "lastUpdateTime": now,
        });
        let progressing = json!({
            "type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable",
            "message": format!("ReplicaSet \"{}\" has successfully progressed.", self.replica_set_name()),
            "lastTransitionTime": self.created, "lastUpdateTime": self.created,
        });
        let ready = u8::from(is_ready);
        json!({
            "observedGeneration": self.generation,
            "replicas": 1,
            "updatedReplicas": 1,
            "readyReplicas": ready,
            "availableReplicas": ready,
            "unavailableReplicas": 1 - ready,
            "conditions": [available, progressing],
        })
    }
}

fn condition_status(holds: bool) -> &'static str {
    if holds { "True" } else { "False" }
}
