//! The parts of a pod template that say how a provider's own program is set up: its command, variables and files.
//!
//! `k8s_openapi`'s `PodSpec` has them too, but its deserializer covers every kind of volume, probe and affinity, and is
//! slow to compile.

use std::path::Path;

use k8s_openapi::api::core::v1::{ConfigMapVolumeSource, EnvFromSource, EnvVar, SecretVolumeSource, VolumeMount};
use serde::Deserialize;

/// A workload's `spec.template`.
#[derive(Default, Deserialize)]
pub(crate) struct TemplateSetup {
    pub spec: Option<PodSetup>,
}

/// The parts of a `PodSpec` that set its programs up.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodSetup {
    pub containers: Vec<ContainerSetup>,
    pub volumes: Option<Vec<VolumeSetup>>,
    pub service_account_name: Option<String>,
}

/// The parts of a `Container` that set its program up.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ContainerSetup {
    pub name: String,
    pub image: Option<String>,
    pub command: Option<Vec<String>>,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<EnvVar>>,
    pub env_from: Option<Vec<EnvFromSource>>,
    pub volume_mounts: Option<Vec<VolumeMount>>,
}

impl ContainerSetup {
    /// The words of its command line.
    pub fn command_words(&self) -> impl Iterator<Item = &str> {
        let command = self.command.iter().flatten();
        let args = self.args.iter().flatten();
        command.chain(args).flat_map(|item| item.split_whitespace())
    }
}

impl PodSetup {
    /// Finds the volume that holds `path` in `container`, and returns it with the rest of the path.
    pub fn volume_at<'a>(&'a self, container: &ContainerSetup, path: &'a str) -> Option<(&'a VolumeSetup, &'a str)> {
        container.volume_mounts.iter().flatten().find_map(|mount| {
            let rest = Path::new(path).strip_prefix(&mount.mount_path).ok()?.to_str()?;
            let volume = self.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
            Some((volume, rest))
        })
    }
}

/// A pod's volume, with its source if that is a ConfigMap or a Secret.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VolumeSetup {
    pub name: String,
    pub config_map: Option<ConfigMapVolumeSource>,
    pub secret: Option<SecretVolumeSource>,
}
