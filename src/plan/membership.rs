//! A lease as one location's part of a fleet's application. The record keeps the latest directive and the way back,
//! so a repeated or a late directive does no harm.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    intake::{Change, Intake, Rejection},
    record::{RevisionState, Spec, Wanted},
    steering::Order,
};
use crate::{
    builder::policy,
    manifest::{
        policy::{CanaryStep, Pause, Policy},
        service::Service,
    },
    settings::Settings,
};

/// The percentages of the traffic that a new version gets in turn.
pub(crate) const RAMP: [u8; 5] = [10, 25, 50, 75, 100];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Membership {
    pub application: String,
    /// Of the latest directive.
    pub epoch: u64,
    /// The revision that the fleet ramps, and the percentage that it may reach.
    pub revision: u32,
    pub share: u32,
    /// That revision's steps are stopped, as the release is not running here.
    pub is_held: bool,
    /// That revision is an abort's, and takes no steps.
    pub is_going_back: bool,
    /// The revision that an abort goes back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<u32>,
}

/// Travels between replicas as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Directive {
    pub application: String,
    pub epoch: u64,
    pub since: u64,
    pub action: Action,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Run { document: String, group: Option<String>, share: u32 },
    Hold,
    Back,
    Close,
}

pub(crate) fn on_chain() -> Rejection {
    Rejection::Conflict("the lease is a tenant's, on chain, so its manifest is theirs to change; give the application a lease of its own".into())
}

impl Intake<'_> {
    pub(super) fn follow(
        &self,
        Directive { application, epoch, since, action }: &Directive,
    ) -> Result<Change, Rejection> {
        let spec = self.spec();
        let old = spec.fleet.clone().unwrap_or_default();
        if spec.on_chain || spec.adopted.is_some() {
            return Err(on_chain());
        } else if spec.fleet.is_some() && old.application != *application {
            return Err(Rejection::Conflict(format!(
                "the lease belongs to the application {}; name another under `leases`",
                old.application
            )));
        } else if *epoch < old.epoch && !matches!(action, Action::Close) {
            return Ok(Change::of_spec(spec));
        }
        let is_touched = spec.fleet.is_some() && old.epoch >= *since;
        let before = if is_touched { old.before } else { self.record.and_then(|record| record.status.deployed) };
        let mut new =
            Membership { application: application.clone(), epoch: *epoch, before, is_held: false, ..old.clone() };
        let mut change = match action {
            Action::Run { share, .. } if *epoch == old.epoch => {
                new.share = old.share.max(*share);
                Change::of_spec(spec)
            }
            Action::Run { document, group, share } => {
                let change = self.deploy(document, group.as_deref())?;
                // A revision that was under way before the fleet came keeps its own steps.
                if change.revision.is_some() || old.revision == change.spec.revision {
                    new.revision = change.spec.revision;
                }
                (new.share, new.is_going_back) = (*share, false);
                change
            }
            Action::Hold => {
                let fleet = spec.fleet.clone().map(|fleet| Membership { is_held: true, ..fleet });
                return self.recorded().map(|_| Change::of_spec(Spec { fleet, ..spec }));
            }
            Action::Back if is_touched && *epoch > old.epoch => self.go_back(&mut new)?,
            Action::Back => self.recorded().map(|_| Change::of_spec(spec))?,
            Action::Close if self.record.is_none() && self.observed.objects.is_empty() => {
                Change::of_spec(Spec { state: Wanted::Closed, reason: KILLED.into(), ..spec })
            }
            Action::Close if self.record.is_none() => return self.recorded().map(|_| Change::of_spec(spec)),
            Action::Close => self.set_state(Wanted::Closed, KILLED)?,
        };
        change.spec.fleet = Some(new);
        Ok(change)
    }

    fn go_back(&self, membership: &mut Membership) -> Result<Change, Rejection> {
        let record = self.recorded()?;
        let way_back = membership.before.map(|number| {
            if self.wants(number) { Ok(Change::of_spec(self.spec())) } else { self.rollback(Some(number)) }
        });
        let is_updating =
            record.status.deployed.is_some() && record.status.state_of(record.spec.revision) == RevisionState::Pending;
        match way_back {
            Some(Ok(change)) => {
                (membership.revision, membership.share, membership.is_going_back) = (change.spec.revision, 100, true);
                Ok(change)
            }
            // With no way back, at least the traffic leaves the new version.
            _ if is_updating => self.steer(Order::Abort),
            Some(Err(rejection)) => Err(rejection),
            None => Ok(Change::of_spec(self.spec())),
        }
    }

    /// Whether the lease is on its way to this revision's manifest, or has it.
    fn wants(&self, number: u32) -> bool {
        self.record.is_some_and(|record| {
            let manifest = |number| self.observed.revision(number).map(|it| (&it.manifest, &it.group));
            let wanted = record.spec.revision;
            record.status.state_of(wanted) != RevisionState::Failed && manifest(wanted) == manifest(number)
        })
    }
}

const KILLED: &str = "its application was killed";

/// `None` unless the wanted revision is a fleet's.
pub(super) fn current(spec: &Spec) -> Option<&Membership> {
    spec.fleet.as_ref().filter(|it| it.revision == spec.revision)
}

/// Whether the wanted revision undoes a fleet's release.
pub(super) fn is_going_back(spec: &Spec) -> bool {
    current(spec).is_some_and(|it| it.is_going_back)
}

pub(super) fn is_held(spec: &Spec) -> bool {
    current(spec).is_some_and(|it| it.is_held)
}

/// The percentage that a fleet allows the service's update, if a fleet sets its pace. Steps of its own come first.
pub(super) fn ramp(spec: &Spec, service: &Service, settings: &Settings) -> Option<u32> {
    let membership = current(spec)?;
    let has_steps = Policy::of(service).is_some() && policy::of(service, settings).is_progressive();
    (!has_steps).then_some(membership.share)
}

/// The policy by which the service goes to the wanted revision.
pub(super) fn policy_of(spec: &Spec, service: &Service, settings: &Settings) -> Policy {
    let own = policy::of(service, settings);
    if ramp(spec, service, settings).is_none() {
        return own;
    }
    let held = RAMP.into_iter().filter(|weight| *weight < 100);
    let steps = held.flat_map(|weight| [CanaryStep::Weight(weight), CanaryStep::Pause(Pause(None))]);
    Policy { canary: Some(steps.collect()), blue_green: None, surge: 0, ..own }
}
