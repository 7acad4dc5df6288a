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

/// The percentage that a fleet allows the service's update, if a fleet sets its pace. Steps of its own come first.
pub(crate) fn ramp(spec: &TenancySpec, service: &Service, settings: &Settings) -> Option<u32> {
    let membership = current(spec)?;
    let has_steps = Policy::of(service).is_some() && policy::of(service, settings).is_progressive();
    (!has_steps).then_some(membership.share)
}

/// The policy by which the service goes to the wanted revision.
pub(crate) fn policy_of(spec: &TenancySpec, service: &Service, settings: &Settings) -> Policy {
    let own = policy::of(service, settings);
    if ramp(spec, service, settings).is_none() {
        return own;
    }
    let held = RAMP.into_iter().filter(|weight| *weight < 100);
    let steps = held.flat_map(|weight| [CanaryStep::Weight(weight), CanaryStep::Pause(Pause(None))]);
    Policy { canary: Some(steps.collect()), blue_green: None, surge: 0, ..own }
}

/// `None` unless the wanted revision is a fleet's.
pub(crate) fn current(spec: &TenancySpec) -> Option<&Membership> {
    spec.fleet.as_ref().filter(|it| it.revision == spec.revision)
}

/// Whether the wanted revision undoes a fleet's release.
pub(crate) fn is_going_back(spec: &TenancySpec) -> bool {
    current(spec).is_some_and(|it| it.is_going_back)
}

pub(crate) fn is_held(spec: &TenancySpec) -> bool {
    current(spec).is_some_and(|it| it.is_held)
}
