//! Checks a service's TEE and its GPU interconnect.

use crate::{
    base::{
        diagnostic::{ServicePart, quote},
        notes::ServiceNotes,
    },
    builder::{
        context::Builder,
        hardware::KataClass,
        pod::{
            self,
            attestation::{self, Sidecar},
            resources::Footprint,
        },
    },
    manifest::service::{Service, Tee},
};

pub(super) fn check(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    check_tee(builder, service, notes);
    check_interconnect(builder, service, notes);
}

fn check_tee(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    let Some(tee) = builder.tee_of(service) else { return };
    if !Tee::TYPES.contains(&tee.kind.as_str()) {
        notes.error(ServicePart::Tee, format!("unknown tee type {}", quote(&tee.kind)), "write `cpu` or `cpu-gpu`");
    } else if pod::is_attested(builder, service) {
        check_room_for_sidecar(builder, service, notes);
    } else if tee.attestation {
        let message = "the attestation sidecar is not provided: the pod runs in a TEE, but nothing serves its quote";
        notes.warn(ServicePart::Tee, message, "choose a provider that has set attestation-sidecar-image");
    }
}

/// Checks that the service leaves the attestation sidecar its name, its port and its share of the resources.
fn check_room_for_sidecar(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    if service.name.as_str() == attestation::CONTAINER {
        notes.error(ServicePart::Name, "the attestation sidecar has this name", "rename the service");
    }
    for (index, expose) in service.exposes().iter().enumerate() {
        if attestation::has_its_port(expose) {
            let fix = "listen on another port; `as` can still offer it under this number";
            notes.error(ServicePart::Expose(index), format!("the attestation sidecar has port {}", expose.port), fix);
        }
    }
    let class = KataClass { platform: builder.tee_platform(), has_gpus: service.resources.gpu.units > 0 };
    let taken = Sidecar(class).limits();
    let leased = Footprint::leased(&service.resources);
    if leased.cpu <= taken.cpu || leased.memory <= taken.memory {
        let message = format!(
            "the attestation sidecar takes {}m of its CPU and {}Mi of its memory, which leaves the service next to none",
            taken.cpu,
            taken.memory >> 20
        );
        notes.warn(ServicePart::Tee, message, "add that much to its compute profile");
    }
}

fn check_interconnect(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    const EFFECT: &str = "the pods get their GPUs and the ordinary pod network";
    if service.leased_interconnect_group().is_none() {
        if !service.interconnect_group.is_empty() {
            let message = format!("its GPUs are not leased with an interconnect: {EFFECT}");
            notes.warn(ServicePart::Gpu, message, "put `interconnect` among the GPU's `attributes` in the SDL");
        }
    } else if builder.tee_of(service).is_some() {
        let message = format!("GPU interconnect is not provided in a TEE, and such an order gets no bid: {EFFECT}");
        notes.warn(ServicePart::Gpu, message, "remove `interconnect` or `tee`");
    } else if builder.fabric().is_none() {
        let message = format!("GPU interconnect is not provided: {EFFECT}");
        notes.warn(ServicePart::Gpu, message, "remove `interconnect`, or choose a provider that has it");
    }
}
