//! One round of trading: its steps in their order, and the report that it ends with.

use std::{mem, time::Duration};

use super::{error::TradeError, state::OrderProgress, trader::Trader, world::MarketWorld};
use crate::market::{facts::Block, report::MarketReport};

/// How often the provider's record, the market's parameters and the balances are read.
const PROFILE_LIFETIME: Duration = Duration::from_mins(1);
/// How often the time between two blocks is measured.
const BLOCK_TIME_LIFETIME: Duration = Duration::from_mins(10);
/// The longest time between two blocks that is believed. A halt of the chain would make every order seem old.
const MAX_BLOCK_TIME: Duration = Duration::from_secs(10);

impl<W: MarketWorld> Trader<W> {
    /// Trades for one round, and reports how the market stands.
    pub async fn round(&mut self) -> MarketReport {
        let block = self.world.block().await;
        match self.ok_or_report(block) {
            Some(block) => self.trade(block).await,
            None => self.last_chain_outage = self.world.now(),
        }
        self.report()
    }

    /// Takes each step in turn. One that fails holds up no other: withdrawals must go on while orders cannot be listed.
    async fn trade(&mut self, block: Block) {
        let began_at = self.world.now();
        let mut results = Vec::new();
        results.push(self.read_profile(block).await);
        results.push(self.update_orders(block).await);
        let mut may_bid = true;
        if self.is_sending() {
            results.push(self.follow_pending(block).await);
            results.push(self.find_bids(block).await);
            let followed = self.follow_bids(block).await;
            // A new bid must not take room that an older one has yet to renew.
            may_bid = followed.is_ok();
            results.push(followed);
            results.push(self.follow_leases(block).await);
        }
        if self.profile_read_at.is_some() {
            if let Err(error) = self.rules().check_standing() {
                self.problems.push(error.to_string());
            }
            results.push(self.judge_orders(block).await);
        }
        if self.is_sending() {
            // After a slow round, a timeout of two blocks from the old one would have passed already.
            let latest =
                if self.is_due(Some(began_at), self.block_time / 2) { self.world.block().await } else { Ok(block) };
            if let Some(latest) = self.ok_or_report(latest) {
                results.push(self.send(latest, may_bid).await);
            }
        }
        self.problems.extend(results.into_iter().filter_map(Result::err).map(|error| error.to_string()));
    }

    /// Reads the profile and the balances, if that is due. After a change to the profile, orders are judged anew.
    async fn read_profile(&mut self, block: Block) -> Result<(), TradeError> {
        if !self.is_due(self.profile_read_at, PROFILE_LIFETIME) {
            return Ok(());
        }
        if self.is_due(self.block_time_measured_at, BLOCK_TIME_LIFETIME)
            // A node that has just synced from a snapshot has no older block.
            && let Ok(Some(measured)) = self.world.block_time(block).await
        {
            self.block_time = measured.min(MAX_BLOCK_TIME);
            self.block_time_measured_at = Some(self.world.now());
        }
        let profile = self.world.profile().await?;
        if profile != self.profile {
            self.profile = profile;
            self.progress.retain(|_, progress| matches!(progress, OrderProgress::Done));
        }
        self.profile_read_at = Some(self.world.now());
        self.balances = self.world.balances().await?;
        Ok(())
    }

    /// Sums the market up, and hands over the round's problems.
    fn report(&mut self) -> MarketReport {
        let record = self.world.record().unwrap_or_default();
        let leases = self.world.open_leases();
        let mut problems = mem::take(&mut self.problems);
        problems.extend(self.outbox.recent_problem(self.world.now()));
        problems.sort();
        problems.dedup();
        let bid_deposits = record.open_bids().map(|(_, placed)| &placed.deposit);
        let lease_deposits = leases.keys().filter_map(|id| self.accounts.deposits.get(&id.order()));
        let withdrawn = leases.values().filter_map(|lease| lease.withdrawn.clone());
        MarketReport {
            height: self.listing.height,
            open_orders: self.orders.len(),
            leases: leases.len(),
            income: leases.values().filter_map(|lease| lease.price.clone()).collect(),
            earned: withdrawn.chain(record.earned.each()).collect(),
            locked: bid_deposits.chain(lease_deposits).cloned().collect(),
            balance: self.balances.clone(),
            problems,
        }
    }
}
