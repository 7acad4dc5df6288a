//! A tenant follows and steers its own canary or blue-green update.

use serde_json::{Value, json};

use super::{Gateway, Refusal, caller::LeaseAccess, grants::Services};
use crate::{
    base::{json::non_empty, request_id::new_request_id},
    intake::{
        request::{LeaseCommand, LeaseRequest},
        rollout_control::RolloutCommand,
    },
    status::rollout,
};

impl Gateway {
    /// An update is the whole lease's, so a token for some of its services may neither see nor steer it.
    pub(super) async fn rollout(
        &self,
        access: &LeaseAccess,
        order: Option<&str>,
        is_full: bool,
        request_id: Option<&str>,
    ) -> Result<Value, Refusal> {
        if access.services != Services::All {
            return Err(Refusal::Unauthorized);
        }
        if let Some(order) = order {
            let command = match order {
                "promote" if is_full => LeaseCommand::Steer(RolloutCommand::PromoteFully),
                "promote" => LeaseCommand::Steer(RolloutCommand::Promote),
                "pause" => LeaseCommand::Steer(RolloutCommand::Pause),
                "resume" => LeaseCommand::Steer(RolloutCommand::Resume),
                "abort" => LeaseCommand::Steer(RolloutCommand::Abort),
                "retry" => LeaseCommand::Retry,
                _ => return Err(Refusal::NotImplemented),
            };
            let lease = self.observe(access).await?.id().ok_or_else(Refusal::no_lease)?;
            let id = request_id.and_then(non_empty).map_or_else(new_request_id, Into::into);
            self.writer.submit(LeaseRequest { id, lease, command }).await?;
        }
        let observed = self.observe(access).await?;
        let record = observed.readable_record().ok_or_else(Refusal::no_lease)?;
        Ok(json!(rollout::overview(&observed, record, &self.reader.environment().settings, jiff::Timestamp::now())))
    }
}
