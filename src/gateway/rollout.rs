//! A tenant follows and steers its own canary or blue-green update.

use serde_json::{Value, json};

use super::{Gateway, Refusal, caller::Visit, grants::Services};
use crate::{
    base::{json::non_empty, request_id::new_request_id},
    intake::{
        request::{Command, Request},
        rollout_control::Order,
    },
    status::rollout,
};

impl Gateway {
    /// An update is the whole lease's, so a token for some of its services may neither see nor steer it.
    pub(super) async fn rollout(
        &self,
        visit: &Visit,
        order: Option<&str>,
        is_full: bool,
        request_id: Option<&str>,
    ) -> Result<Value, Refusal> {
        if visit.services != Services::All {
            return Err(Refusal::Unauthorized);
        }
        if let Some(order) = order {
            let command = match order {
                "promote" if is_full => Command::Steer(Order::PromoteFully),
                "promote" => Command::Steer(Order::Promote),
                "pause" => Command::Steer(Order::Pause),
                "resume" => Command::Steer(Order::Resume),
                "abort" => Command::Steer(Order::Abort),
                "retry" => Command::Retry,
                _ => return Err(Refusal::NotImplemented),
            };
            let lease = self.observe(visit).await?.id().ok_or_else(Refusal::no_lease)?;
            let id = request_id.and_then(non_empty).map_or_else(new_request_id, Into::into);
            self.daemon.submit(Request { id, lease, command }).await?;
        }
        let observed = self.observe(visit).await?;
        let record = observed.readable_record().ok_or_else(Refusal::no_lease)?;
        Ok(json!(rollout::overview(&observed, record, &self.daemon.environment().settings, jiff::Timestamp::now())))
    }
}
