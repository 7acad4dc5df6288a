//! A policy's Job: the service's image and env, under the lease's isolation, and in no Service.

use serde_json::{Value, json};

use super::{Builder, Kind, Object, labels, names, pod, secret};
use crate::{
    base::{diagnostic::ServiceNotes, json::put},
    manifest::{
        policy::{Job, VARIABLE},
        resources::Units,
        service::{EnvEntry, Params, Service},
    },
};

/// `service` as its jobs are made and counted.
pub(crate) fn bare(service: &Service) -> Service {
    let mut bare = Service { count: 1, expose: None, args: None, ..service.clone() };
    bare.params = Some(Params { tee: service.tee().cloned(), ..Params::default() });
    bare.credentials = service.registry_login().cloned();
    bare.resources.storage.retain(crate::manifest::resources::Volume::is_ephemeral);
    bare.resources.gpu = Units::default();
    bare.env.get_or_insert_default().push(EnvEntry(format!("{VARIABLE}={{}}")));
    bare
}

/// The Job, and the Secret with its registry login. With `is_free` it requests nothing, so it starts on a full node.
pub(crate) fn build(
    builder: &Builder<'_>,
    service: &Service,
    job: &Job,
    name: &str,
    is_free: bool,
) -> (Object, Option<Object>) {
    let mut bare = Service {
        command: Some(job.command.clone()),
        image: job.image.as_ref().unwrap_or(&service.image).clone(),
        ..bare(service)
    };
    bare.env.get_or_insert_default().push(EnvEntry(format!("LEASEHOLD_CANARY={}", names::canary(&service.name))));
    // The metadata service does not know a pod that is no service's.
    let mut settings = builder.settings.clone();
    settings.pods.metadata_url.clear();
    let notes = &mut ServiceNotes { index: 0, name: &service.name, into: &mut Vec::new() };
    let mut template = pod::template(&Builder::new(builder.id, builder.group, &settings), &bare, notes);
    put(
        &mut template,
        &["metadata", "labels"],
        json!({labels::MANAGED: "true", labels::NAMESPACE: builder.namespace, labels::JOB: name}),
    );
    put(&mut template, &["spec", "restartPolicy"], "Never");
    put(&mut template, &["spec", "terminationGracePeriodSeconds"], 5);
    let requests = template.pointer_mut("/spec/containers/0/resources/requests").and_then(Value::as_object_mut);
    requests.filter(|_| is_free).into_iter().flatten().for_each(|(_, amount)| *amount = "0".into());

    // The running pods keep their own login until the update is applied.
    let login = bare.credentials.as_ref().map(|login| builder.object(Kind::Secret, name, secret::content(login)));
    if login.is_some() {
        put(&mut template, &["spec", "imagePullSecrets"], json!([{"name": name}]));
    }
    let deadline = job.deadline().min(settings.policies.max_job).as_secs();
    let spec = json!({"backoffLimit": job.retries, "activeDeadlineSeconds": deadline, "podReplacementPolicy": "Failed", "template": template});
    (builder.object(Kind::Job, name, json!({"spec": spec})), login)
}
