//! How a fleet's release paces the update of one of its leases.

use crate::{
    builder::policy,
    manifest::{
        policy::{CanaryStep, Pause, Policy},
        service::Service,
    },
    record::{membership::Membership, tenancy::TenancySpec},
    settings::Settings,
};

/// The percentages of the traffic that a new version gets in turn.
pub(crate) const RAMP: [u8; 5] = [10, 25, 50, 75, 100];

/// The percentage that a fleet allows the service's update, if a fleet sets its pace. It does not for a service
/// whose policy has steps of its own, or has `recreate`, which keeps old and new pods from running together.
pub(crate) fn allowed_weight(spec: &TenancySpec, service: &Service, settings: &Settings) -> Option<u32> {
    let membership = current(spec)?;
    let policy = policy::of(service, settings);
    let has_steps = Policy::of(service).is_some() && policy.is_progressive();
    if has_steps || policy.recreate { None } else { Some(membership.share) }
}

/// The policy by which the service goes to the wanted revision. At a fleet's pace, it waits at each share of the [`RAMP`].
pub(crate) fn policy_of(spec: &TenancySpec, service: &Service, settings: &Settings) -> Policy {
    let own = policy::of(service, settings);
    if allowed_weight(spec, service, settings).is_none() {
        return own;
    }
    let held = RAMP.into_iter().filter(|weight| *weight < 100);
    let steps = held.flat_map(|weight| [CanaryStep::Weight(weight), CanaryStep::Pause(Pause(None))]);
    Policy { canary: Some(steps.collect()), background: None, blue_green: None, surge: 0, ..own }
}

/// The lease's membership of a fleet, if the wanted revision is that fleet's.
pub(crate) fn current(spec: &TenancySpec) -> Option<&Membership> {
    spec.fleet.as_ref().filter(|membership| membership.revision == spec.revision)
}

/// Whether the wanted revision undoes a fleet's release.
pub(crate) fn is_going_back(spec: &TenancySpec) -> bool {
    current(spec).is_some_and(|membership| membership.is_going_back)
}

/// Whether a fleet has stopped the wanted revision's steps, as its release is not running here.
pub(crate) fn is_held(spec: &TenancySpec) -> bool {
    current(spec).is_some_and(|membership| membership.is_held)
}
