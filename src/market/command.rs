//! What an operator may tell the market controller.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use crate::{
    lease::LeaseId,
    record::market::{MarketSpec, WithdrawalRound},
};

/// What an operator asks for. It travels between replicas as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MarketCommand {
    /// Make no new bids.
    Pause,
    Resume,
    /// Begin a round of withdrawals through all leases.
    Withdraw,
    /// End this lease on chain.
    Close(LeaseId),
}

impl MarketSpec {
    /// Writes a command into the market record, where the market controller finds it in its next round.
    pub fn obey(&mut self, command: MarketCommand, now: Timestamp) {
        match command {
            MarketCommand::Pause => self.paused = true,
            MarketCommand::Resume => self.paused = false,
            MarketCommand::Withdraw => {
                self.withdrawn_at = Some(Time(now));
                self.sweep = Some(WithdrawalRound::default());
                // A transaction of the last round must not take the new one past the leases that it has reached.
                if let Some(progress) = self.pending.as_mut().and_then(|pending| pending.sweep.as_mut()) {
                    *progress = WithdrawalRound::default();
                }
            }
            MarketCommand::Close(lease) => {
                self.closing.insert(lease);
            }
        }
    }
}
