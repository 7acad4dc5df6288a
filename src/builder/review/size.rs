//! The limits on one service, which are checked before any of its objects is built.

use crate::{
    base::{diagnostic::ServicePart, notes::ServiceNotes},
    manifest::service::Service,
};

/// The limit on a service's volumes and on its mounts. It is above what any real file has, and keeps the checks quick.
const MAX_VOLUMES: usize = 64;
/// The limit on a service's GPU alternatives. Its node affinity repeats every other requirement for each.
const MAX_GPU_ALTERNATIVES_PER_SERVICE: usize = 100;
/// The limit on a service's env, command and args together. Escaping can double it, and the workload must still fit in
/// etcd.
const MAX_STRINGS_BYTES: usize = 512 << 10;
/// What each string counts towards [`MAX_STRINGS_BYTES`] besides its own length.
const STRING_OVERHEAD_BYTES: usize = 32;

/// Notes an error for each limit that `service` is past, and returns whether it is within them all.
pub(in crate::builder) fn check(service: &Service, notes: &mut ServiceNotes<'_>) -> bool {
    let mut is_within = true;
    let mut refuse = |part, message: String, fix| {
        notes.error(part, message, fix);
        is_within = false;
    };
    let texts = service.env().iter().map(|entry| &entry.0).chain(service.command()).chain(service.args());
    if texts.map(|text| text.len() + STRING_OVERHEAD_BYTES).sum::<usize>() > MAX_STRINGS_BYTES {
        let message = "its env, command and args are larger than the limit of 512 KiB";
        refuse(ServicePart::Name, message.into(), "move content into the image");
    }
    if service.resources.storage.len().max(service.mounts().len()) > MAX_VOLUMES {
        refuse(ServicePart::Name, format!("has more than the limit of {MAX_VOLUMES} volumes"), "use fewer");
    }
    if service.resources.gpu.attributes.len() > MAX_GPU_ALTERNATIVES_PER_SERVICE {
        let message = format!("has more than the limit of {MAX_GPU_ALTERNATIVES_PER_SERVICE} GPU alternatives");
        refuse(ServicePart::Gpu, message, "list fewer models, or none to ask for any");
    }
    is_within
}
