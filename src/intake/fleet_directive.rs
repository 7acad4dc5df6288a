//! A lease as one location's part of a fleet's application. The record keeps the latest directive and the way back,
//! so a repeated or a late directive does no harm.

use super::{
    change::RecordChange,
    commands::Intake,
    request::{DirectiveAction, FleetDirective},
    rollout_control::RolloutCommand,
};
use crate::{
    base::rejection::Rejection,
    record::{
        membership::Membership,
        status::RevisionState,
        tenancy::{DesiredState, TenancySpec},
    },
};

pub(crate) fn on_chain() -> Rejection {
    Rejection::Conflict("the lease is a tenant's, on chain, so its manifest is theirs to change; give the application a lease of its own".into())
}

impl Intake<'_> {
    pub(crate) fn follow(
        &self,
        FleetDirective { application, epoch, since, action }: &FleetDirective,
    ) -> Result<RecordChange, Rejection> {
        let spec = self.spec();
        let old = spec.fleet.clone().unwrap_or_default();
        if spec.on_chain || spec.adopted.is_some() {
            return Err(on_chain());
        } else if spec.fleet.is_some() && old.application != *application {
            return Err(Rejection::Conflict(format!(
                "the lease belongs to the application {}; name another under `leases`",
                old.application
            )));
        } else if *epoch < old.epoch && !matches!(action, DirectiveAction::Close) {
            return Ok(RecordChange::of_spec(spec));
        }
        let is_touched = spec.fleet.is_some() && old.epoch >= *since;
        let before = if is_touched { old.before } else { self.record.and_then(|record| record.status.deployed) };
        let mut new =
            Membership { application: application.clone(), epoch: *epoch, before, is_held: false, ..old.clone() };
        let mut change = match action {
            DirectiveAction::Run { share, .. } if *epoch == old.epoch => {
                new.share = old.share.max(*share);
                RecordChange::of_spec(spec)
            }
            DirectiveAction::Run { document, group, share } => {
                let change = self.deploy(document, group.as_deref())?;
                // A revision that was under way before the fleet came keeps its own steps.
                if change.revision.is_some() || old.revision == change.spec.revision {
                    new.revision = change.spec.revision;
                }
                (new.share, new.is_going_back) = (*share, false);
                change
            }
            DirectiveAction::Hold => {
                let fleet = spec.fleet.clone().map(|fleet| Membership { is_held: true, ..fleet });
                return self.recorded().map(|_| RecordChange::of_spec(TenancySpec { fleet, ..spec }));
            }
            DirectiveAction::Back if is_touched && *epoch > old.epoch => self.go_back(&mut new)?,
            DirectiveAction::Back => self.recorded().map(|_| RecordChange::of_spec(spec))?,
            DirectiveAction::Close if self.record.is_none() && self.observed.objects.is_empty() => {
                RecordChange::of_spec(TenancySpec { state: DesiredState::Closed, reason: KILLED.into(), ..spec })
            }
            DirectiveAction::Close if self.record.is_none() => {
                return self.recorded().map(|_| RecordChange::of_spec(spec));
            }
            DirectiveAction::Close => self.set_state(DesiredState::Closed, KILLED)?,
        };
        change.spec.fleet = Some(new);
        Ok(change)
    }

    fn go_back(&self, membership: &mut Membership) -> Result<RecordChange, Rejection> {
        let record = self.recorded()?;
        let way_back = membership.before.map(|number| {
            if self.wants(number) { Ok(RecordChange::of_spec(self.spec())) } else { self.rollback(Some(number)) }
        });
        let is_updating =
            record.status.deployed.is_some() && record.status.state_of(record.spec.revision) == RevisionState::Pending;
        match way_back {
            Some(Ok(change)) => {
                (membership.revision, membership.share, membership.is_going_back) = (change.spec.revision, 100, true);
                Ok(change)
            }
            // With no way back, at least the traffic leaves the new version.
            _ if is_updating => self.control_rollout(RolloutCommand::Abort),
            Some(Err(rejection)) => Err(rejection),
            None => Ok(RecordChange::of_spec(self.spec())),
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
