//! What an operator may tell the market controller.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use crate::{
    lease::LeaseId,
    record::market::{MarketSpec, WithdrawalRound},
};

/// What an operator asks for. Travels between replicas as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MarketCommand {
    Pause,
    Resume,
    Withdraw,
    Close(LeaseId),
}

impl MarketSpec {
    pub fn obey(&mut self, command: MarketCommand, now: jiff::Timestamp) {
        match command {
            MarketCommand::Pause => self.paused = true,
            MarketCommand::Resume => self.paused = false,
            MarketCommand::Withdraw => {
                (self.withdrawn_at, self.sweep) = (Some(Time(now)), Some(WithdrawalRound::default()))
            }
            MarketCommand::Close(lease) => drop(self.closing.insert(lease)),
        }
    }
}
