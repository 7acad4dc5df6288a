//! The attestation sidecar, which gives a tenant the hardware's signed evidence about its confidential pod.
//!
//! The sidecar is privileged, as it reads the guest kernel's TEE devices. So it can be made only from a [`KataClass`],
//! and nothing in it comes from a manifest. Its name, port and size are those of AEP-83, which Console shows to tenants.

use serde_json::{Value, json};

use super::resources::{Footprint, requirements};
use crate::{
    base::json::{items_at, text_at},
    builder::hardware::KataClass,
    manifest::{
        resources::Resources,
        service::{Expose, Protocol, Service},
    },
    settings::commit::CommitLevels,
};

pub(crate) const CONTAINER: &str = "akash-attestation-sidecar";
pub(crate) const PORT: u16 = 8790;
pub(in crate::builder) const PORT_NAME: &str = "attestation";

const MEBIBYTE: u64 = 1 << 20;
/// The least that the service's own container keeps.
const MIN_SERVICE: Footprint = Footprint { cpu: 10, memory: 16 * MEBIBYTE, storage: 0, gpus: 0 };

/// The sidecar of a pod of one Kata class.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sidecar(pub(in crate::builder) KataClass);

impl Sidecar {
    /// The sidecar that a pod, or a pod template, has.
    pub fn of(pod: &Value) -> Option<Self> {
        let class = KataClass::named(text_at(pod, &["spec", "runtimeClassName"])?)?;
        // The first container is the service's own, whatever it is called.
        let mut others = items_at(pod, &["spec", "containers"]).iter().skip(1);
        others.any(|container| text_at(container, &["name"]) == Some(CONTAINER)).then_some(Self(class))
    }

    fn requests(self) -> Footprint {
        let mebibytes = if self.0.has_gpus { 64 } else { 32 };
        Footprint { cpu: 10, memory: mebibytes * MEBIBYTE, ..Footprint::default() }
    }

    pub fn limits(self) -> Footprint {
        let mebibytes = if self.0.has_gpus { 128 } else { 64 };
        Footprint { cpu: 100, memory: mebibytes * MEBIBYTE, ..Footprint::default() }
    }

    /// The limits of the service's container, in a pod that has leased `pod`.
    pub fn service_limits(self, pod: Footprint) -> Footprint {
        remainder(pod, self.limits())
    }

    /// The requests of the service's container, in a pod that would have these requests and limits without the sidecar.
    pub fn service_requests(self, requests: Footprint, limits: Footprint) -> Footprint {
        let left = remainder(requests, self.requests());
        let limits = self.service_limits(limits);
        Footprint { cpu: left.cpu.min(limits.cpu), memory: left.memory.min(limits.memory), ..left }
    }

    pub(super) fn container(self, image: &str) -> Value {
        let mut env = vec![json!({"name": "ATTESTATION_LISTEN_ADDR", "value": format!(":{PORT}")})];
        if self.0.has_gpus {
            // NVIDIA's toolkit then adds its management library. "All" are the GPUs in this pod's VM.
            env.push(json!({"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}));
            env.push(json!({"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "utility"}));
        }
        json!({
            "name": CONTAINER,
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["/attestation-sidecar"],
            "env": env,
            "ports": [{"name": PORT_NAME, "containerPort": PORT, "protocol": "TCP"}],
            "resources": requirements(self.requests(), self.limits(), None),
            "securityContext": {"privileged": true, "runAsUser": 0},
        })
    }
}

/// Whether `service` has the sidecar's name or its port.
pub(super) fn clashes_with(service: &Service) -> bool {
    service.name.as_str() == CONTAINER || service.exposes().iter().any(has_its_port)
}

pub(in crate::builder) fn has_its_port(expose: &Expose) -> bool {
    expose.port == u32::from(PORT) && expose.proto == Protocol::Tcp
}

impl Footprint {
    /// The requests of a whole pod at `levels`, with those of its `sidecar`.
    pub fn of_pod(leased: &Resources, levels: &CommitLevels, sidecar: Option<Sidecar>) -> Self {
        let requests = Self::of(leased, levels);
        let Some(sidecar) = sidecar else { return requests };
        let service = sidecar.service_requests(requests, Self::leased(leased));
        let added = sidecar.requests();
        Self {
            cpu: service.cpu.saturating_add(added.cpu),
            memory: service.memory.saturating_add(added.memory),
            ..service
        }
    }
}

/// What is left of `whole` for the service's container once the sidecar has `taken` its part.
fn remainder(whole: Footprint, taken: Footprint) -> Footprint {
    Footprint {
        cpu: whole.cpu.saturating_sub(taken.cpu).max(MIN_SERVICE.cpu),
        memory: whole.memory.saturating_sub(taken.memory).max(MIN_SERVICE.memory),
        ..whole
    }
}
