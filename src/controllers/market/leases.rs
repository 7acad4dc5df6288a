//! Follows our leases on chain: how long their funds last, when a round of withdrawals is due, and what those that have
//! ended have earned.

use std::collections::BTreeMap;

use super::{
    error::TradeError,
    state::{EscrowFunds, FundsState},
    trader::Trader,
    world::{MarketWorld, ask_all},
};
use crate::{
    lease::{DeploymentId, LeaseId},
    market::{
        command::MarketCommand,
        duties,
        facts::{Block, ChainLease, Escrow},
    },
    record::market::MarketSpec,
};

/// How many escrow accounts one round asks about, and how many unlisted leases.
const MAX_LOOKUPS_PER_ROUND: usize = 48;

impl<W: MarketWorld> Trader<W> {
    /// Checks funds, begins a round of withdrawals if one is due, and closes the accounts of leases that have ended.
    pub(super) async fn follow_leases(&mut self, block: Block) -> Result<(), TradeError> {
        let leases = self.world.open_leases();
        self.check_funds(&leases, block).await;

        let record = self.world.record()?;
        if self.is_withdrawal_round_due(&record) {
            let now = self.world.now();
            self.world.edit_record(|record| record.obey(MarketCommand::Withdraw, now)).await?;
        }

        self.accounts.seen.extend(leases.keys().cloned());
        let unlisted = self.accounts.seen.union(&record.closing).filter(|id| !leases.contains_key(id));
        let lookups = unlisted.take(MAX_LOOKUPS_PER_ROUND).map(|id| self.world.lease(id)).collect();
        for answer in ask_all(lookups).await {
            if let Some(lease) = answer?
                && lease.has_ended()
            {
                self.record_end(lease).await?;
            }
        }
        Ok(())
    }

    fn is_withdrawal_round_due(&self, record: &MarketSpec) -> bool {
        let period = self.terms.settings.withdrawal_period;
        let last_round = record.withdrawn_at.as_ref().map(|time| time.0);
        !period.is_zero() && record.sweep.is_none() && self.is_due(last_round, period)
    }

    /// Writes into the market record that a lease has ended, and adds its earnings if we have seen it open.
    async fn record_end(&mut self, lease: ChainLease) -> Result<(), TradeError> {
        // It is forgotten before the write, so that a write with no answer cannot count it twice.
        let was_seen = self.accounts.seen.remove(&lease.id);
        // If it had no manifest yet, its bid still holds room, and is looked at again now.
        if let Some(tracked) = self.tracked_bids.get_mut(&lease.id.order()) {
            tracked.state = None;
        }
        let end = |record: &mut MarketSpec| {
            record.closing.remove(&lease.id);
            if was_seen && let Some(withdrawn) = &lease.withdrawn {
                record.earned.add(withdrawn);
            }
        };
        self.world.edit_record(end).await
    }

    /// Asks how long the funds last of each deployment that is due for it.
    async fn check_funds(&mut self, leases: &BTreeMap<LeaseId, ChainLease>, block: Block) {
        // Any one lease of a deployment leads to its escrow account.
        let mut deployments = BTreeMap::new();
        for lease in leases.values() {
            if let Some(price) = &lease.price {
                deployments.insert(lease.id.order().deployment(), (&lease.id, price));
            }
        }
        self.accounts.funds.retain(|deployment, _| deployments.contains_key(deployment));
        deployments.retain(|deployment, _| self.needs_funds_check(deployment, block));

        let due = deployments.values().take(MAX_LOOKUPS_PER_ROUND);
        let answers = ask_all(due.map(|(lease, price)| self.world.escrow(lease, price.amount)).collect()).await;
        for ((deployment, (_, price)), answer) in deployments.into_iter().zip(answers) {
            if let Some(escrow) = self.ok_or_report(answer) {
                // If the node shows no account, its funds never run out.
                let overdrawn_at =
                    escrow.map_or(u64::MAX, |escrow| self.overdrawn_at(&deployment, &escrow, &price.denom));
                let state = if is_past(overdrawn_at, block) { FundsState::RunOut } else { FundsState::Lasting };
                self.accounts
                    .funds
                    .insert(deployment, EscrowFunds { checked_at: self.world.now(), overdrawn_at, state });
            }
        }
    }

    fn needs_funds_check(&self, deployment: &DeploymentId, block: Block) -> bool {
        let Some(funds) = self.accounts.funds.get(deployment) else { return true };
        let has_news = match funds.state {
            // Its tenant may have added funds since.
            FundsState::Lasting => is_past(funds.overdrawn_at, block),
            FundsState::RunOut => false,
            FundsState::Withdrawn => true,
        };
        has_news || self.is_due(Some(funds.checked_at), self.terms.settings.funds_interval)
    }

    /// The height from which a withdrawal ends a deployment that pays in `denom`.
    fn overdrawn_at(&self, deployment: &DeploymentId, escrow: &Escrow, denom: &str) -> u64 {
        let state = self.accounts.funds.get(deployment).map(|funds| funds.state);
        // Either our withdrawal has ended it, or the chain pays from its AKT. Another one at once would only cost a fee.
        if state == Some(FundsState::Withdrawn) && escrow.funds.amount_of(denom).floor() == 0 {
            return u64::MAX;
        }
        duties::overdrawn_at(escrow, denom)
    }
}

/// Whether a simulation now sees the account overdrawn, and so counts the gas of closing its deployment. It runs on the
/// latest state, which can be one block behind the latest block.
fn is_past(overdrawn_at: u64, block: Block) -> bool {
    block.height > overdrawn_at
}
