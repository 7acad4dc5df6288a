//! What a policy's `files` adds to a pod: a volume, an init container that fills it, and a sidecar that keeps it current.
//!
//! The init container ends once the files are written, so it is also what holds the service's container back until its
//! peers are there.

use serde_json::{Value, json};

use super::env::literal;
use crate::{
    base::json::{items_at, put},
    builder::metadata,
    lease::dns::{MAX_LABEL_CHARS, fit_label},
    manifest::{
        metadata_files::{FILES_VARIABLE, MetadataFiles},
        service::Service,
    },
    settings::Settings,
};

/// The name of the files' volume. It cannot collide, as a tenant's volumes all have a `-` in their names.
const VOLUME: &str = "akashfiles";
/// Where the sidecar has the volume.
const DIRECTORY: &str = "/files";
/// The user that the daemon's image runs as.
const USER: u32 = 65532;

/// Whether the provider has what it takes to mount files.
pub(crate) fn are_offered(settings: &Settings) -> bool {
    metadata::is_on(settings) && !settings.metadata.sidecar_image.is_empty()
}

/// Adds the volume and its writers to the pod `template` of `service`.
pub(super) fn add(settings: &Settings, service: &Service, files: &MetadataFiles, template: &mut Value) {
    if !are_offered(settings) {
        return;
    }
    let append = |target: &mut Value, path: &[&str], item: Value| {
        put(target, path, [items_at(target, path), &[item]].concat());
    };
    append(
        template,
        &["spec", "volumes"],
        json!({"name": VOLUME, "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}),
    );
    if let Some(container) = template.pointer_mut("/spec/containers/0") {
        append(container, &["volumeMounts"], json!({"name": VOLUME, "mountPath": files.path(), "readOnly": true}));
    }

    let first = writer(settings, &format!("{}-files-init", service.name), files, &["--once"]);
    let mut sidecar = writer(settings, &format!("{}-files", service.name), files, &[]);
    put(&mut sidecar, &["restartPolicy"], "Always");
    put(template, &["spec", "initContainers"], vec![first, sidecar]);
}

/// A container that runs `leasehold sidecar` with these further `flags`.
fn writer(settings: &Settings, name: &str, files: &MetadataFiles, flags: &[&str]) -> Value {
    let command = [&["leasehold", "sidecar", "--directory", DIRECTORY], flags].concat();
    // A template may hold a password, and no plan shows an env value.
    let variables = metadata::variables(settings).into_iter().chain([(FILES_VARIABLE, json!(files).to_string())]);
    let env: Vec<Value> = variables.map(|(name, value)| json!({"name": name, "value": literal(&value)})).collect();
    json!({
        "name": fit_label(name.into(), MAX_LABEL_CHARS),
        "image": settings.metadata.sidecar_image,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "env": env,
        // It requests nothing, so that a pod needs the same room with files as without.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "250m", "memory": "64Mi"}},
        "securityContext": {
            "runAsUser": USER,
            "runAsGroup": USER,
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": VOLUME, "mountPath": DIRECTORY}, metadata::mount(settings)],
    })
}
