//! Lets a tenant follow and control its own canary or blue-green update.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    access::LeaseAccess,
    error::{GatewayError, NotFound},
    grants::AllowedServices,
    state::Gateway,
};
use crate::{
    base::request_id::new_request_id,
    intake::{
        request::{LeaseCommand, LeaseRequest},
        rollout_control::RolloutCommand,
    },
    record::audit::Actor,
    status::rollout,
};

impl Gateway {
    /// The state of the lease's rollout, as JSON.
    pub(super) async fn rollout_overview(&self, access: &LeaseAccess) -> Result<Value, GatewayError> {
        require_whole_lease(access)?;
        let observed = self.observe(access).await?;
        let record = observed.readable_record().ok_or(NotFound::Lease)?;
        Ok(json!(rollout::overview(&observed, record, &self.reader.environment().settings, Timestamp::now())))
    }

    /// Stores the command called `name` for the lease's rollout. With `is_full`, a promotion skips all remaining steps.
    pub(super) async fn control_rollout(
        &self,
        access: &LeaseAccess,
        name: &str,
        is_full: bool,
        request_id: Option<&str>,
    ) -> Result<(), GatewayError> {
        require_whole_lease(access)?;
        let command = match name {
            "promote" if is_full => LeaseCommand::ControlRollout(RolloutCommand::PromoteFully),
            "promote" => LeaseCommand::ControlRollout(RolloutCommand::Promote),
            "pause" => LeaseCommand::ControlRollout(RolloutCommand::Pause),
            "resume" => LeaseCommand::ControlRollout(RolloutCommand::Resume),
            "abort" => LeaseCommand::ControlRollout(RolloutCommand::Abort),
            "retry" => LeaseCommand::Retry,
            _ => return Err(NotFound::Route.into()),
        };
        let lease = self.observe(access).await?.id().ok_or(NotFound::Lease)?;
        let id = request_id.map_or_else(new_request_id, Into::into);
        let accepted = self.writer.submit(LeaseRequest { id, lease, command, by: Actor::tenant().into() }).await?;
        self.reader.wait_for_status(&access.namespace, accepted.generation).await;
        Ok(())
    }
}

/// Refuses a token for only some services. An update is the whole lease's, so such a token may neither see nor control
/// it.
fn require_whole_lease(access: &LeaseAccess) -> Result<(), GatewayError> {
    if access.services == AllowedServices::All { Ok(()) } else { Err(GatewayError::Unauthorized) }
}
