//! A service's Deployment, or its StatefulSet if it has a persistent volume.

use serde_json::{Value, json};

use crate::{
    base::json::{object_of, put},
    builder::{context::Builder, kind::Kind, labels, names, object::Object, pod::volumes, policy},
    manifest::service::Service,
};

pub(in crate::builder) fn build(builder: &Builder<'_>, service: &Service, template: Value) -> Object {
    let kind = if service.is_stateful() { Kind::StatefulSet } else { Kind::Deployment };
    builder.service_object(
        service,
        kind,
        names::workload(service),
        object_of([("spec", spec(builder, service, template))]),
    )
}

/// The `spec` of the service's workload, whose pods are made from `template`.
pub(super) fn spec(builder: &Builder<'_>, service: &Service, template: Value) -> Value {
    let mut spec =
        if service.is_stateful() { stateful_set_fields(service) } else { deployment_fields(builder, service) };
    put(&mut spec, &["replicas"], service.count);
    put(&mut spec, &["minReadySeconds"], policy::min_ready(service, builder.settings).as_secs());
    put(&mut spec, &["selector", "matchLabels"], labels::selector(&builder.namespace, &service.name));
    put(&mut spec, &["template"], template);
    spec
}

fn deployment_fields(builder: &Builder<'_>, service: &Service) -> Value {
    // Even without surge a rolling update starts the new pod while the old one is still stopping, and
    // two copies of a validator get it slashed. This holds only for updates: after an eviction, or with a lost node,
    // Kubernetes starts a replacement without waiting.
    let strategy = if policy::stops_before_starting(service, builder.settings) {
        json!({"type": "Recreate"})
    } else {
        json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}})
    };
    json!({"revisionHistoryLimit": 10, "strategy": strategy})
}

fn stateful_set_fields(service: &Service) -> Value {
    json!({
        "revisionHistoryLimit": 1,
        "serviceName": names::headless_service(&service.name),
        // Replicas that wait for each other would never start one at a time.
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
        "volumeClaimTemplates": volumes::claim_templates(service),
    })
}
