//! A policy's Job: the service's image and env, under the lease's isolation, and in no Service.

use serde_json::{Value, json};

use super::secret;
use crate::{
    base::{
        json::put,
        notes::{Notes, ServiceNotes},
    },
    builder::{context::Builder, kind::Kind, labels, names, object::Object, pod},
    manifest::{
        policy::{Job, POLICY_VARIABLE},
        resources::{Units, Volume},
        service::{EnvEntry, Params, Service, Tee},
    },
};

/// Strips `service` to what its jobs are made from and counted as: one replica with no ports, mounts, GPUs, lasting
/// volumes or policy.
pub(crate) fn bare(service: &Service) -> Service {
    let mut bare = Service { count: 1, expose: None, args: None, ..service.clone() };
    // A pod with the attestation sidecar would never end.
    let tee = service.tee().map(|tee| Tee { attestation: false, ..tee.clone() });
    bare.params = Some(Params { tee, ..Params::default() });
    bare.credentials = service.registry_login().cloned();
    bare.resources.storage.retain(Volume::is_ephemeral);
    bare.resources.gpu = Units::default();
    bare.env.get_or_insert_default().push(EnvEntry(format!("{POLICY_VARIABLE}={{}}")));
    bare
}

/// Builds the Job, and the Secret with its registry login. With `is_free` it requests nothing, so it starts on a full
/// node.
pub(crate) fn build(
    builder: &Builder<'_>,
    service: &Service,
    job: &Job,
    name: &str,
    is_free: bool,
) -> (Object, Option<Object>) {
    let mut template = pod_template(builder, service, job, name);
    if is_free {
        zero_requests(&mut template);
    }
    // The running pods keep their own login until the update is applied.
    let login = service.registry_login().map(|login| builder.object(Kind::Secret, name, secret::content(login)));
    if login.is_some() {
        put(&mut template, &["spec", "imagePullSecrets"], json!([{"name": name}]));
    }
    let spec = json!({
        "backoffLimit": job.retries,
        "activeDeadlineSeconds": job.deadline().min(builder.settings.policies.max_job).as_secs(),
        "podReplacementPolicy": "Failed",
        "template": template,
    });
    (builder.object(Kind::Job, name, json!({"spec": spec})), login)
}

/// The pod template of the Job called `name`.
fn pod_template(builder: &Builder<'_>, service: &Service, job: &Job, name: &str) -> Value {
    let in_its_tee = builder.group.tee_type().map_or_else(|| service.clone(), |tee_type| service.in_tee(tee_type));
    let mut bare = Service {
        command: Some(job.command.clone()),
        image: job.image.as_ref().unwrap_or(&service.image).clone(),
        ..bare(&in_its_tee)
    };
    bare.env.get_or_insert_default().push(EnvEntry(format!("LEASEHOLD_CANARY={}", names::canary(&service.name))));
    // The metadata service does not know a pod that is no service's.
    let mut settings = builder.settings.clone();
    settings.pods.metadata_url.clear();

    let notes = &mut ServiceNotes { index: 0, name: &service.name, diagnostics: &mut Notes::default() };
    let mut template = pod::template(&builder.with_settings(&settings), &bare, notes);
    let pod_labels = json!({labels::MANAGED: "true", labels::NAMESPACE: builder.namespace, labels::JOB: name});
    put(&mut template, &["metadata", "labels"], pod_labels);
    put(&mut template, &["spec", "restartPolicy"], "Never");
    put(&mut template, &["spec", "terminationGracePeriodSeconds"], 5);
    template
}

/// Sets each request to zero. One that was left out would default to its limit.
fn zero_requests(template: &mut Value) {
    if let Some(Value::Object(requests)) = template.pointer_mut("/spec/containers/0/resources/requests") {
        for amount in requests.values_mut() {
            *amount = "0".into();
        }
    }
}
