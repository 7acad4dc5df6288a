//! The part of a service's manifest that shapes its pods.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;

use crate::{
    builder::{GpuChoice, GpuVendor, placement, policy::first_port},
    manifest::{
        metadata_files::MetadataFiles,
        policy::{self, Policy, PolicyDuration, Probe, Spread},
        resources::{Volume, attribute},
        service::{Protocol, Service, ServiceName},
    },
};

/// Every field of a service that a pod can tell, in a normal form: edits that change nothing for the pods, such as a new
/// count, host or rollout strategy, leave it equal.
///
/// Its JSON is what a fingerprint digests. So no field may be renamed or reordered, and a new field must be left out of
/// the JSON for every service that does not use it.
#[derive(PartialEq, Serialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact, and the JSON cannot change")]
pub(super) struct PodFields<'a> {
    pub name: &'a ServiceName,
    pub image: &'a str,
    pub command: &'a [String],
    pub args: &'a [String],
    /// Each variable's name and last value, without the policy.
    pub env: Vec<(&'a str, &'a str)>,
    pub ports: BTreeSet<(u32, Protocol)>,
    pub has_registry_login: bool,
    pub has_service_account: bool,
    pub millicores: u64,
    pub memory_bytes: u64,
    pub ephemeral_storage_bytes: u64,
    /// The CPU architecture, if it is one that a node label can require.
    pub architecture: Option<&'a str>,
    pub gpu: Option<GpuFields>,
    pub is_confidential: bool,
    /// The classes of its persistent volumes that a node label can require, each once.
    pub storage_classes: Vec<&'a str>,
    pub empty_dirs: Vec<EmptyDirFields<'a>>,
    pub mounts: Vec<MountFields<'a>>,
    pub probes: Vec<ProbeFields>,
    pub drain_seconds: Option<u64>,
    pub spread: Option<Spread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<MetadataFiles>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub declines_attestation: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interconnect_group: Option<&'a str>,
}

#[derive(PartialEq, Serialize)]
pub(super) struct GpuFields {
    pub count: u64,
    pub vendor: GpuVendor,
    /// The models that will do. It is empty if any of the vendor's will.
    pub models: Vec<GpuChoice>,
}

#[derive(PartialEq, Serialize)]
pub(super) struct EmptyDirFields<'a> {
    pub volume: &'a str,
    pub bytes: u64,
    pub is_ram: bool,
}

#[derive(PartialEq, Serialize)]
pub(super) struct MountFields<'a> {
    pub volume: &'a str,
    pub path: &'a str,
    pub is_read_only: bool,
}

#[derive(PartialEq, Serialize)]
pub(super) struct ProbeFields {
    /// `readiness`, `liveness` or `startup`.
    pub kind: &'static str,
    /// The path and the port of an HTTP probe.
    pub http: Option<(String, Option<u32>)>,
    pub tcp_port: Option<u16>,
    pub grpc_port: Option<u16>,
    pub exec: Option<Vec<String>>,
    pub delay_seconds: Option<u64>,
    pub period_seconds: Option<u64>,
    pub timeout_seconds: Option<u64>,
    pub failures: Option<u16>,
}

impl<'a> PodFields<'a> {
    pub fn of(service: &'a Service) -> Self {
        let resources = &service.resources;
        // The operator's default policy is a setting, so only the service's own counts here.
        let policy = Policy::of(service).and_then(|(_, policy)| policy.ok()).unwrap_or_default();
        let mounts = mounts(service);
        let ephemeral = resources.storage.iter().filter(|volume| volume.is_ephemeral());
        Self {
            name: &service.name,
            image: service.image.trim(),
            command: service.command(),
            args: service.args(),
            env: env(service),
            ports: service.exposes().iter().map(|expose| (expose.port, expose.proto)).collect(),
            has_registry_login: service.registry_login().is_some(),
            has_service_account: !service.read_permissions().is_empty(),
            millicores: resources.cpu.units,
            memory_bytes: resources.memory.size,
            ephemeral_storage_bytes: ephemeral.map(|volume| volume.size).fold(0, u64::saturating_add),
            architecture: attribute(&resources.cpu.attributes, "arch").filter(|arch| ["amd64", "arm64"].contains(arch)),
            gpu: GpuFields::of(service),
            is_confidential: service.tee().is_some(),
            storage_classes: storage_classes(&resources.storage),
            empty_dirs: empty_dirs(&resources.storage, &mounts),
            mounts,
            probes: policy.probes().map(|(kind, probe)| ProbeFields::of(kind, probe, service)).collect(),
            drain_seconds: seconds(policy.drain).filter(|seconds| *seconds > 0),
            spread: policy.spread,
            grace_seconds: seconds(policy.grace),
            files: policy.files,
            declines_attestation: service.tee().is_some_and(|tee| !tee.attestation),
            interconnect_group: service.leased_interconnect_group(),
        }
    }
}

fn seconds(span: Option<PolicyDuration>) -> Option<u64> {
    span.map(|span| span.0.as_secs())
}

/// The variables that the container gets. One that is set twice stands where it is set last.
fn env(service: &Service) -> Vec<(&str, &str)> {
    let mut seen = HashSet::from([policy::POLICY_VARIABLE]);
    let mut variables = Vec::new();
    for entry in service.env().iter().rev() {
        if seen.insert(entry.name()) {
            variables.push((entry.name(), entry.value()));
        }
    }
    variables.reverse();
    variables
}

fn mounts(service: &Service) -> Vec<MountFields<'_>> {
    let mounted = service.mounts().iter().filter(|mount| !mount.path.is_empty());
    mounted.map(|mount| MountFields { volume: &mount.name, path: &mount.path, is_read_only: mount.read_only }).collect()
}

/// The volumes that are not persistent, less the ephemeral ones with no mount, which are only a share of the node's disk.
fn empty_dirs<'a>(volumes: &'a [Volume], mounts: &[MountFields<'_>]) -> Vec<EmptyDirFields<'a>> {
    let is_mounted = |volume: &Volume| mounts.iter().any(|mount| mount.volume == volume.name);
    let made =
        volumes.iter().filter(|volume| !volume.is_persistent() && (!volume.is_ephemeral() || is_mounted(volume)));
    made.map(|volume| EmptyDirFields { volume: &volume.name, bytes: volume.size, is_ram: volume.is_ram() }).collect()
}

fn storage_classes(volumes: &[Volume]) -> Vec<&str> {
    let mut classes = Vec::new();
    for class in volumes.iter().filter(|volume| volume.is_persistent()).filter_map(Volume::class) {
        if placement::storage_class_label(class).is_some() && !classes.contains(&class) {
            classes.push(class);
        }
    }
    classes
}

impl GpuFields {
    /// `None` if the service asks for no GPU, or for none that a node could offer.
    fn of(service: &Service) -> Option<Self> {
        let count = service.resources.gpu.units;
        if count == 0 {
            return None;
        }
        let mut models = placement::alternatives(service);
        // A pod can ask for only one vendor's GPUs.
        let vendor = models.first()?.vendor;
        models.retain(|model| model.vendor == vendor);
        if models.iter().any(|model| model.model == "*") {
            models.clear();
        }
        Some(Self { count, vendor, models })
    }
}

impl ProbeFields {
    fn of(kind: &'static str, probe: &Probe, service: &Service) -> Self {
        let http_port = probe.port.map(u32::from).or_else(|| first_port(service));
        Self {
            kind,
            http: probe.http.clone().map(|path| (path, http_port)),
            tcp_port: probe.tcp,
            grpc_port: probe.grpc,
            exec: probe.exec.clone(),
            delay_seconds: seconds(probe.delay),
            period_seconds: seconds(probe.period),
            timeout_seconds: seconds(probe.timeout),
            failures: probe.failures,
        }
    }
}
