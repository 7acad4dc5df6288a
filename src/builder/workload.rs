//! A service's Deployment, or its StatefulSet if it has a persistent volume.

use serde_json::{Value, json};

use super::{Builder, Kind, Object, labels, names, policy, volumes};
use crate::{base::json::put, manifest::service::Service};

pub(super) fn build(builder: &Builder<'_>, service: &Service, template: &Value) -> Object {
    let (kind, mut spec) = if service.is_stateful() { stateful_set(service) } else { deployment(service) };
    put(&mut spec, &["replicas"], service.count);
    put(&mut spec, &["minReadySeconds"], policy::min_ready(service, builder.settings).as_secs());
    put(&mut spec, &["selector", "matchLabels"], labels::selector(&builder.namespace, &service.name));
    put(&mut spec, &["template"], template.clone());
    builder.service_object(service, kind, names::workload(service), json!({"spec": spec}))
}

fn deployment(service: &Service) -> (Kind, Value) {
    // Even without surge a rolling update starts the new pod while the old one is still stopping, and
    // two copies of a validator get it slashed.
    let strategy = if service.count == 1 {
        json!({"type": "Recreate"})
    } else {
        json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}})
    };
    (Kind::Deployment, json!({"revisionHistoryLimit": 10, "strategy": strategy}))
}

fn stateful_set(service: &Service) -> (Kind, Value) {
    let spec = json!({
        "revisionHistoryLimit": 1,
        "serviceName": names::headless_service(&service.name),
        // Replicas that wait for each other would never start one at a time.
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
        "volumeClaimTemplates": volumes::claim_templates(service),
    });
    (Kind::StatefulSet, spec)
}
