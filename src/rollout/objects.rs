//! What a canary changes of its service's objects, and the objects that it adds.

use super::{canary::Canary, layout::Side};
use crate::{
    base::json::{put, text_at},
    builder::{
        Builder, Object, canary, labels,
        object::{Kind, ObjectKey},
        role::{BASELINE, PodRole},
        service::route_backend,
    },
    record::canary::{CanaryStage, ExperimentStage},
};

impl Canary<'_> {
    /// Fits the service's `objects` to the canary's layout, and adds the canary's own.
    pub fn reshape(&self, builder: &Builder<'_>, objects: &mut Vec<Object>) {
        let Self { service, layout, .. } = self;
        let affinity_version = self.strategy.has_affinity.then_some(self.status.template.as_str());
        let mut needs_preview = self.strategy.is_blue_green && !self.status.is_leaving();
        let mut added = Vec::new();
        for object in objects.iter_mut().filter(|object| object.service().as_ref() == Some(self.name())) {
            match object.kind {
                Kind::Deployment => {
                    put(&mut object.body, &["spec", "replicas"], layout.old_pods.unwrap_or(service.count));
                }
                Kind::Service if self.is_stored => self.narrow_selector(builder, object),
                kind if kind.is_route() && self.is_stored => {
                    // The one preview route is a copy of the service's first.
                    if needs_preview {
                        added.extend(canary::preview(builder, service, object));
                        needs_preview = false;
                    }
                    added.extend(canary::split(builder, service, object, &layout.share, affinity_version));
                }
                _ => {}
            }
        }
        objects.extend(added);
        if self.is_stored {
            for role in PodRole::TEMPORARY {
                objects
                    .extend(self.wanted_pods(role).into_iter().flat_map(|pods| self.objects_of(builder, role, pods)));
            }
        }
    }

    /// Builds the Deployment with this many `pods` in `role`, and its Service.
    pub fn objects_of(&self, builder: &Builder<'_>, role: PodRole, pods: u32) -> [Object; 2] {
        canary::workload_and_service(builder, self.service, role, &self.template_of(role).template(), pods)
    }

    /// The objects that are neither written nor pruned: the Deployments and the Services whose traffic is draining.
    pub fn untouched_objects(&self) -> Vec<ObjectKey> {
        let roles: &[PodRole] = match (self.status.stage, self.status.experiment) {
            (CanaryStage::Retiring, _) => &PodRole::TEMPORARY,
            (_, Some(ExperimentStage::Draining)) => &PodRole::EXPERIMENT,
            _ => &[],
        };
        let keys_of =
            |role: &PodRole| [Kind::Deployment, Kind::Service].map(|kind| (kind, role.object_name(self.name())));
        roles.iter().flat_map(keys_of).collect()
    }

    /// Makes a Service select only the side that the layout gives its traffic to. A headless one keeps both.
    fn narrow_selector(&self, builder: &Builder<'_>, object: &mut Object) {
        if text_at(&object.body, &["spec", "clusterIP"]) == Some("None") {
            return;
        }
        let is_behind_routes = object.name == route_backend(builder, self.service);
        let side = if is_behind_routes { self.layout.routed } else { self.layout.direct };
        let (label, value) = match (side, self.stable_hash) {
            (Side::Canary, _) => (labels::CANARY, "true"),
            // With no stable pod ready, the baseline has the same version, and the candidate must get nothing unasked.
            (Side::Stable, _) if self.counts.has_experiment && self.counts.stable_ready == 0 => {
                (labels::EXPERIMENT, BASELINE)
            }
            (Side::Stable, Some(hash)) => (labels::TEMPLATE_HASH, hash),
            (Side::Stable, None) | (Side::Both, _) => return,
        };
        put(&mut object.body, &["spec", "selector", label], value);
    }
}
