//! What an operator may tell the market controller.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use crate::{
    lease::LeaseId,
    record::market::{Spec, Sweep},
};

/// What an operator asks for. Travels between replicas as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Command {
    Pause,
    Resume,
    Withdraw,
    Close(LeaseId),
}

impl Spec {
    pub fn obey(&mut self, command: Command, now: jiff::Timestamp) {
        match command {
            Command::Pause => self.paused = true,
            Command::Resume => self.paused = false,
            Command::Withdraw => (self.withdrawn_at, self.sweep) = (Some(Time(now)), Some(Sweep::default())),
            Command::Close(lease) => drop(self.closing.insert(lease)),
        }
    }
}
