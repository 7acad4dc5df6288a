//! Reading objects from their JSON, also when it is incomplete or odd.

use serde_json::{Value, json};

use super::{event::Event, job::JobFailure, node::Node, object::LiveObject, pod::Pod};
use crate::{
    base::json::put,
    builder::{labels, object::Kind},
    resources::amounts::Resource,
};

fn with(mut object: Value, path: &[&str], value: impl Into<Value>) -> Value {
    put(&mut object, path, value);
    object
}

#[test]
fn a_pod_with_an_odd_field_is_neither_ready_nor_failed_nor_gone() {
    let healthy = json!({
        "metadata": {"name": "web-0", "labels": {labels::SERVICE: "web"}},
        "spec": {"nodeName": "a", "containers": [{"name": "web", "resources": {"requests": {"cpu": "1"}}}]},
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{"name": "web", "restartCount": 3}],
        },
    });
    assert!(Pod::read(&healthy).ready);
    for path in [["metadata", "deletionTimestamp"], ["spec", "overhead"], ["status", "startTime"]] {
        let pod = Pod::read(&with(healthy.clone(), &path, "odd"));
        assert!(!pod.ready && !pod.is_crashing() && pod.is_live(), "{path:?}");
        assert_eq!(pod.service.as_deref(), Some("web"));
        assert_eq!(pod.usage.requests.get(Resource::Cpu), 1000);
    }
}

#[test]
fn a_workload_with_an_odd_count_is_there_and_not_ready() {
    let stopped = json!({"metadata": {"uid": "1"}, "spec": {"replicas": 0}});
    assert!(LiveObject::read(Kind::Deployment, &stopped).workload.unwrap().is_ready());
    for path in [["metadata", "generation"], ["spec", "replicas"], ["status", "replicas"]] {
        let live = LiveObject::read(Kind::Deployment, &with(stopped.clone(), &path, "2"));
        assert_eq!(live.uid, "1");
        assert!(!live.workload.unwrap().is_ready(), "{path:?}");
    }
}

#[test]
fn a_node_with_an_odd_field_is_there_and_takes_no_pods() {
    let healthy = json!({
        "metadata": {"name": "a", "labels": {labels::MANAGED: "true"}},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    assert_eq!(Node::read(&healthy).obstacle, None);
    let node = Node::read(&with(healthy, &["spec", "taints"], "odd"));
    assert_eq!(node.name, "a");
    assert_eq!(node.obstacle, Some("unreadable"));
}

#[test]
fn a_job_has_an_outcome_only_if_its_status_can_be_read() {
    let job = |type_, reason| json!({"status": {"conditions": [{"type": type_, "status": "True", "reason": reason}]}});
    let ended = |job: Value| LiveObject::read(Kind::Job, &job).outcome;
    assert_eq!(ended(job("Complete", "")), Some(Ok(())));
    assert_eq!(ended(job("Failed", "DeadlineExceeded")), Some(Err(JobFailure::DeadlineExceeded)));
    assert_eq!(ended(job("Failed", "BackoffLimitExceeded")), Some(Err(JobFailure::EveryTryFailed)));
    assert_eq!(ended(job("Suspended", "")), None);
    for type_ in ["Complete", "Failed"] {
        assert_eq!(ended(with(job(type_, ""), &["status", "failed"], "odd")), None);
    }
}

#[test]
fn json_of_any_shape_reads_as_nothing_healthy() {
    for json in [json!(7), json!([1, {}]), json!({"metadata": [[]], "spec": "odd", "status": [true]})] {
        assert!(!Pod::read(&json).ready);
        assert!(Node::read(&json).obstacle.is_some());
        assert_eq!(Event::read(&json).reason, "");
        for kind in Kind::ALL {
            let live = LiveObject::read(kind, &json);
            assert!(!live.is_ours && live.outcome.is_none() && live.issued.is_none());
            assert!(live.workload.is_none_or(|workload| !workload.is_ready()), "{json}");
        }
    }
}

#[test]
fn the_service_of_an_unlabelled_object_comes_from_its_spec() {
    let specs = [
        (Kind::Ingress, json!({"rules": [{"http": {"paths": [{"backend": {"service": {"name": "web"}}}]}}]})),
        (Kind::HttpRoute, json!({"rules": [{"backendRefs": [{"name": "web"}]}]})),
        (Kind::Service, json!({"selector": {labels::SERVICE: "web"}})),
        (Kind::NetworkPolicy, json!({"podSelector": {"matchLabels": {labels::SERVICE: "web"}}})),
        (Kind::ProviderHost, json!({"service_name": "web"})),
        (Kind::ProviderLeasedIp, json!({"service_name": "web"})),
    ];
    for (kind, spec) in specs {
        assert_eq!(LiveObject::read(kind, &json!({"spec": spec})).service.as_deref(), Some("web"), "{kind}");
    }
}

#[test]
fn a_pod_is_described_by_the_first_reason_that_it_has() {
    let exited = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
    let backing_off = json!({"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 10s"}});
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"});
    let cases = [
        (json!({"phase": "Pending"}), "Pending", ""),
        (json!({"conditions": [unscheduled]}), "Unschedulable", "full"),
        (json!({"reason": "Evicted", "message": "disk", "containerStatuses": [{"state": exited}]}), "Evicted", "disk"),
        (json!({"containerStatuses": [{"state": exited}]}), "OOMKilled", "exit code 137 (OOMKilled)"),
        (
            json!({"containerStatuses": [{"state": backing_off, "lastState": exited}]}),
            "CrashLoopBackOff",
            "exit code 137 (OOMKilled)",
        ),
    ];
    for (status, state, detail) in cases {
        let pod = Pod::read(&json!({"status": status}));
        assert_eq!(pod.state, state);
        assert_eq!(pod.detail, detail);
    }
}
