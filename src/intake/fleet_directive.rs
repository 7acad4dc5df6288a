//! A lease as one location's part of a fleet's application. The record keeps the latest directive and the way back,
//! so a repeated or a late directive does no harm.

use super::{
    change::RecordChange,
    context::Intake,
    request::{DirectiveAction, FleetDirective},
    rollout_control::RolloutCommand,
};
use crate::{
    base::rejection::Rejection,
    builder::hardware::OrderedHardware,
    record::{
        membership::Membership,
        status::RevisionState,
        tenancy::{DesiredState, TenancySpec},
    },
};

/// The reason that a lease is closed with when a fleet closes it.
const KILLED: &str = "its application was killed";

/// The refusal of a directive for a lease that a tenant has on chain.
pub(crate) fn on_chain_refusal() -> Rejection {
    Rejection::Conflict(
        "the lease is a tenant's, on chain, so its manifest is theirs to change; give the application a lease of its own"
            .into(),
    )
}

impl Intake<'_> {
    /// Does what a fleet's directive says, and records it as the latest.
    pub fn follow(&self, directive: &FleetDirective) -> Result<RecordChange, Rejection> {
        let FleetDirective { application, epoch, since, action } = directive;
        let mut spec = self.spec();
        check_membership(&spec, application)?;
        let old = spec.fleet.clone().unwrap_or_default();
        let is_late = *epoch < old.epoch;
        if is_late && !matches!(action, DirectiveAction::Close) {
            return Ok(RecordChange::of_spec(spec));
        }

        // An abort goes back to what was deployed before the release's first directive came.
        let has_release_reached = spec.fleet.is_some() && old.epoch >= *since;
        let before =
            if has_release_reached { old.before } else { self.record.and_then(|record| record.status.deployed) };
        let mut new =
            Membership { application: application.clone(), epoch: *epoch, before, is_held: false, ..old.clone() };
        let mut change = match action {
            DirectiveAction::Run { share, .. } if *epoch == old.epoch => {
                new.share = old.share.max(*share);
                RecordChange::of_spec(spec)
            }
            DirectiveAction::Run { document, group, share } => {
                let change = self.deploy(document, group.as_deref(), &OrderedHardware::default())?;
                // A revision that was under way before the fleet came keeps its own steps.
                if change.revision.is_some() || old.revision == change.spec.revision {
                    new.revision = change.spec.revision;
                }
                new.share = *share;
                new.is_going_back = false;
                change
            }
            // A hold is not recorded as the latest directive.
            DirectiveAction::Hold => {
                self.require_record()?;
                if let Some(membership) = &mut spec.fleet {
                    membership.is_held = true;
                }
                return Ok(RecordChange::of_spec(spec));
            }
            DirectiveAction::Back if has_release_reached && *epoch > old.epoch => self.go_back(&mut new)?,
            DirectiveAction::Back => {
                self.require_record()?;
                RecordChange::of_spec(spec)
            }
            // A lease that was never made gets a closed record, so that a late directive cannot start it.
            DirectiveAction::Close if self.record.is_none() && self.observed.objects.is_empty() => {
                RecordChange::of_spec(TenancySpec { state: DesiredState::Closed, reason: KILLED.into(), ..spec })
            }
            DirectiveAction::Close => {
                // With no record, nothing says that the lease is this application's.
                self.require_record()?;
                self.set_state(DesiredState::Closed, KILLED)?
            }
        };
        change.spec.fleet = Some(new);
        Ok(change)
    }

    /// Undoes a release: rolls back to the revision from before it, or else aborts the update that is under way.
    fn go_back(&self, membership: &mut Membership) -> Result<RecordChange, Rejection> {
        let record = self.require_record()?;
        let way_back = membership.before.map(|number| {
            if self.wants(number) { Ok(RecordChange::of_spec(self.spec())) } else { self.rollback(Some(number)) }
        });
        let is_updating =
            record.status.deployed.is_some() && record.status.state_of(record.spec.revision) == RevisionState::Pending;
        match way_back {
            Some(Ok(change)) => {
                membership.revision = change.spec.revision;
                membership.share = 100;
                membership.is_going_back = true;
                Ok(change)
            }
            // With no way back, at least the traffic leaves the new version.
            _ if is_updating => self.control_rollout(RolloutCommand::Abort),
            Some(Err(rejection)) => Err(rejection),
            None => Ok(RecordChange::of_spec(self.spec())),
        }
    }

    /// Whether the lease is on its way to the manifest of revision `number`, or has it.
    fn wants(&self, number: u32) -> bool {
        let Some(record) = self.record else { return false };
        let manifest = |number| self.observed.revision(number).map(|revision| (&revision.manifest, &revision.group));
        let wanted = record.spec.revision;
        record.status.state_of(wanted) != RevisionState::Failed && manifest(wanted) == manifest(number)
    }
}

/// Refuses a directive of `application` for a lease that is a tenant's, or another application's.
fn check_membership(spec: &TenancySpec, application: &str) -> Result<(), Rejection> {
    if spec.on_chain || spec.adopted.is_some() {
        return Err(on_chain_refusal());
    }
    match &spec.fleet {
        Some(membership) if membership.application != application => Err(Rejection::Conflict(format!(
            "the lease belongs to the application {}; name another under `leases`",
            membership.application
        ))),
        _ => Ok(()),
    }
}
