//! The `Manifest` resource as the Go provider stores it, and its translation to a manifest's JSON.
//!
//! Go releases differ in which fields they write, so any field may be missing or odd. A field of type `Value` is passed
//! on as it is, for the manifest's decoder to judge. No type here is `Debug`, as they hold env values and passwords.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    base::{
        json::{non_empty, put},
        lenient,
    },
    builder::{
        gpu::{GpuChoice, GpuVendor},
        hardware::{GroupHardware, KataClass},
    },
    lease::{IdError, LeaseId},
    manifest::service::ServiceName,
    settings::{hardware::Fabric, value::FabricKind},
};

/// A `Manifest` resource.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct GoManifest {
    #[serde(deserialize_with = "lenient::field")]
    spec: GoManifestSpec,
}

/// The lease, and the group that it runs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoManifestSpec {
    #[serde(deserialize_with = "lenient::field")]
    lease_id: GoLeaseId,
    #[serde(deserialize_with = "lenient::field")]
    group: GoGroup,
}

/// A lease's id. Its `dseq` is text.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoLeaseId {
    #[serde(deserialize_with = "lenient::field")]
    owner: String,
    #[serde(deserialize_with = "lenient::field")]
    dseq: String,
    #[serde(deserialize_with = "lenient::field")]
    gseq: u32,
    #[serde(deserialize_with = "lenient::field")]
    oseq: u32,
    #[serde(deserialize_with = "lenient::field")]
    provider: String,
}

/// A manifest's group.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoGroup {
    name: Value,
    #[serde(deserialize_with = "lenient::list")]
    services: Vec<GoService>,
}

/// A group's service.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoService {
    name: Value,
    image: Value,
    command: Value,
    args: Value,
    env: Value,
    count: Value,
    credentials: Value,
    params: Value,
    interconnect_group: Value,
    #[serde(deserialize_with = "lenient::field")]
    resources: GoResources,
    #[serde(deserialize_with = "lenient::list")]
    expose: Vec<GoExpose>,
    #[serde(deserialize_with = "lenient::field")]
    scheduler_params: GoSchedulerParams,
}

/// What one replica leases.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoResources {
    id: Value,
    #[serde(deserialize_with = "lenient::field")]
    cpu: GoUnits,
    #[serde(deserialize_with = "lenient::field")]
    gpu: GoUnits,
    #[serde(deserialize_with = "lenient::field")]
    memory: GoSize,
    #[serde(deserialize_with = "lenient::list")]
    storage: Vec<GoSize>,
}

/// A number of millicores or of GPUs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoUnits {
    #[serde(deserialize_with = "lenient::field")]
    units: u32,
    attributes: Value,
}

/// An amount of memory, or a volume.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoSize {
    name: Value,
    size: Value,
    attributes: Value,
}

/// An exposed port.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoExpose {
    port: Value,
    external_port: Value,
    #[serde(deserialize_with = "lenient::field")]
    proto: String,
    service: Value,
    global: Value,
    hosts: Value,
    ip: Value,
    endpoint_sequence_number: Value,
    #[serde(deserialize_with = "lenient::field")]
    http_options: GoHttpOptions,
}

/// An exposed port's options for the router.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoHttpOptions {
    max_body_size: Value,
    read_timeout: Value,
    send_timeout: Value,
    next_tries: Value,
    next_timeout: Value,
    next_cases: Value,
}

/// What the Go provider decided about where a service runs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoSchedulerParams {
    #[serde(deserialize_with = "lenient::field")]
    resources: GoChosenResources,
    #[serde(deserialize_with = "lenient::field")]
    runtime_class: String,
    #[serde(deserialize_with = "lenient::field")]
    tee_type: String,
    #[serde(deserialize_with = "lenient::field")]
    attestation_disabled: bool,
}

/// The resources that the Go provider chose among the tenant's alternatives.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoChosenResources {
    #[serde(deserialize_with = "lenient::field")]
    gpu: GoGpu,
    #[serde(deserialize_with = "lenient::field")]
    interconnect: GoInterconnect,
}

/// The RDMA devices that a service was given.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoInterconnect {
    #[serde(deserialize_with = "lenient::field")]
    enabled: bool,
    #[serde(deserialize_with = "lenient::field")]
    resource_name: String,
    #[serde(deserialize_with = "lenient::field")]
    fabric: String,
    #[serde(deserialize_with = "lenient::list")]
    nccl_hca_prefixes: Vec<String>,
}

/// A chosen GPU. What was not chosen is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GoGpu {
    #[serde(deserialize_with = "lenient::field")]
    vendor: String,
    #[serde(deserialize_with = "lenient::field")]
    model: String,
    #[serde(deserialize_with = "lenient::field")]
    memory_size: String,
    #[serde(deserialize_with = "lenient::field")]
    interface: String,
}

impl GoManifest {
    pub fn lease_id(&self) -> Result<LeaseId, IdError> {
        let GoLeaseId { owner, dseq, gseq, oseq, provider } = &self.spec.lease_id;
        format!("{owner}/{dseq}/{gseq}/{oseq}/{provider}").parse()
    }

    /// The JSON of a manifest whose only group is this resource's.
    pub fn to_manifest_json(&self) -> Value {
        let group = &self.spec.group;
        let services: Vec<Value> = group.services.iter().map(GoService::to_manifest_json).collect();
        json!([{"name": group.name, "services": services}])
    }

    /// The type of TEE that the services run in. The Go provider notes it only for those that ask for it themselves, so
    /// their runtime class tells.
    pub fn tee_type(&self) -> Option<&'static str> {
        self.kata_class().map(KataClass::tee_type)
    }

    fn kata_class(&self) -> Option<KataClass> {
        self.spec.group.services.iter().find_map(|service| KataClass::named(&service.scheduler_params.runtime_class))
    }

    /// The TEE platform and the fabric that the Go provider chose.
    pub fn hardware(&self) -> GroupHardware {
        let mut services = self.spec.group.services.iter();
        GroupHardware {
            tee_platform: self.kata_class().map(|class| class.platform),
            fabric: services.find_map(|service| service.scheduler_params.resources.interconnect.to_fabric()),
        }
    }

    /// The name and the GPU of each service for which the Go provider chose one.
    pub fn gpus(&self) -> impl Iterator<Item = (ServiceName, GpuChoice)> {
        self.spec.group.services.iter().filter_map(|service| {
            let gpu = service.scheduler_params.resources.gpu.choice()?;
            Some((ServiceName::new(service.name.as_str()?), gpu))
        })
    }
}

impl GoService {
    fn to_manifest_json(&self) -> Value {
        let exposes: Vec<Value> = self.expose.iter().map(GoExpose::to_manifest_json).collect();
        let mut service = json!({
            "name": self.name,
            "image": self.image,
            "command": self.command,
            "args": self.args,
            "env": self.env,
            "count": self.count,
            "credentials": self.credentials,
            "params": self.params,
            "interconnectGroup": self.interconnect_group,
            "resources": self.resources.to_manifest_json(),
            "expose": exposes,
        });
        let GoSchedulerParams { tee_type, attestation_disabled, .. } = &self.scheduler_params;
        if !tee_type.is_empty() {
            put(&mut service, &["params", "tee"], json!({"type": tee_type, "attestation": !attestation_disabled}));
        }
        service
    }
}

impl GoResources {
    fn to_manifest_json(&self) -> Value {
        let storage: Vec<Value> = self.storage.iter().map(GoSize::to_manifest_json).collect();
        json!({
            "id": self.id,
            "cpu": self.cpu.to_manifest_json(),
            "gpu": self.gpu.to_manifest_json(),
            "memory": self.memory.to_manifest_json(),
            "storage": storage,
            "endpoints": [],
        })
    }
}

impl GoUnits {
    fn to_manifest_json(&self) -> Value {
        json!({"units": {"val": self.units.to_string()}, "attributes": self.attributes})
    }
}

impl GoSize {
    fn to_manifest_json(&self) -> Value {
        json!({"name": self.name, "size": {"val": self.size}, "attributes": self.attributes})
    }
}

impl GoExpose {
    fn to_manifest_json(&self) -> Value {
        let options = &self.http_options;
        json!({
            "port": self.port,
            "externalPort": self.external_port,
            "proto": non_empty(&self.proto).unwrap_or("TCP").to_uppercase(),
            "service": self.service,
            "global": self.global,
            "hosts": self.hosts,
            "ip": self.ip,
            "endpointSequenceNumber": self.endpoint_sequence_number,
            "httpOptions": {
                "maxBodySize": options.max_body_size,
                "readTimeout": options.read_timeout,
                "sendTimeout": options.send_timeout,
                "nextTries": options.next_tries,
                "nextTimeout": options.next_timeout,
                "nextCases": options.next_cases,
            },
        })
    }
}

impl GoInterconnect {
    fn to_fabric(&self) -> Option<Fabric> {
        let resource = non_empty(&self.resource_name)?.into();
        let kind = FabricKind::parse(&self.fabric).ok()?;
        self.enabled.then(|| Fabric { resource, kind, hca_prefixes: self.nccl_hca_prefixes.clone() })
    }
}

impl GoGpu {
    /// The GPU that this names, if it has a known vendor and a model.
    fn choice(&self) -> Option<GpuChoice> {
        let mut choice = GpuChoice::new(GpuVendor::named(&self.vendor)?, non_empty(&self.model)?);
        if !self.memory_size.is_empty() {
            choice = choice.with_ram(&self.memory_size);
        }
        if !self.interface.is_empty() {
            choice = choice.with_interface(&self.interface);
        }
        Some(choice)
    }
}
