//! Watches leases' funds, and picks the withdrawals and the closes that are due.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    trader::Trader,
    world::{Answer, World, ask_all},
};
use crate::{
    lease::{DeploymentId, LeaseId, OrderId},
    manifest::money::Coin,
    market::{
        command::MarketCommand,
        duties,
        facts::{Block, ChainLease},
        message::{Body, CloseReason, Message},
    },
    record::market::MarketSpec,
};

/// Of one round.
const MAX_QUESTIONS: usize = 48;

#[derive(Default)]
pub(super) struct Accounts {
    pub funds: BTreeMap<DeploymentId, Funds>,
    pub deposits: BTreeMap<OrderId, Coin>,
    /// The leases that were listed, and have not been seen to end.
    seen: BTreeSet<LeaseId>,
}

pub(super) struct Funds {
    pub checked: Timestamp,
    /// The height at which they run out.
    pub dry_at: u64,
    /// They had run out when they were checked.
    pub is_dry: bool,
}

#[derive(Default)]
pub(super) struct Withdrawals {
    /// From deployments whose funds have run out.
    pub urgent: Vec<Message>,
    /// The next of the round through all leases.
    pub routine: Vec<Message>,
    pub is_swept: bool,
}

fn withdrawal(id: &LeaseId) -> Message {
    Message { id: id.clone(), body: Body::Withdraw }
}

impl<W: World> Trader<W> {
    pub(super) async fn follow_leases(&mut self, block: Block) -> Answer<()> {
        let Some(leases) = self.world.open_leases() else { return Ok(()) };
        self.check_funds(&leases, block).await;
        let (book, now, period) = (self.world.book()?, self.world.now(), self.terms.settings.withdrawal_period);
        if !period.is_zero()
            && book.sweep.is_none()
            && self.is_due(book.withdrawn_at.as_ref().map(|time| time.0), period)
        {
            self.world.edit(|book| book.obey(MarketCommand::Withdraw, now)).await?;
        }

        self.accounts.seen.extend(leases.keys().cloned());
        let unlisted =
            self.accounts.seen.union(&book.closing).filter(|id| !leases.contains_key(id)).take(MAX_QUESTIONS);
        for answer in ask_all(unlisted.map(|id| self.world.lease(id))).await {
            if let Some(lease) = answer?.filter(ChainLease::has_ended) {
                // Before the write, so that a write with no answer cannot count it twice.
                let paid = lease.withdrawn.filter(|_| self.accounts.seen.contains(&lease.id));
                self.accounts.seen.remove(&lease.id);
                let end = |book: &mut MarketSpec| {
                    book.closing.remove(&lease.id);
                    paid.inspect(|paid| book.earned.add(paid));
                };
                self.world.edit(end).await?;
            }
        }
        Ok(())
    }

    async fn check_funds(&mut self, leases: &BTreeMap<LeaseId, ChainLease>, block: Block) {
        let priced = leases
            .values()
            .filter_map(|lease| Some((lease.id.order().deployment(), (&lease.id, lease.price.as_ref()?))));
        let deployments: BTreeMap<_, _> = priced.collect();
        self.accounts.funds.retain(|deployment, _| deployments.contains_key(deployment));
        let due = deployments.into_iter().filter(|(deployment, _)| {
            self.accounts.funds.get(deployment).is_none_or(|funds| {
                // Its tenant may have added funds since.
                (block.height >= funds.dry_at && !funds.is_dry)
                    || self.is_due(Some(funds.checked), self.terms.settings.funds_interval)
            })
        });
        let ask = async |(deployment, (id, price)): (DeploymentId, (&LeaseId, &Coin))| {
            let escrow = self.world.escrow(id, price.amount).await?;
            Ok((deployment, escrow.map_or(u64::MAX, |escrow| duties::runs_dry_at(&escrow, &price.denom))))
        };
        for answer in ask_all(due.take(MAX_QUESTIONS).map(ask)).await {
            if let Some((deployment, dry_at)) = self.noting(answer) {
                self.accounts
                    .funds
                    .insert(deployment, Funds { checked: self.world.now(), dry_at, is_dry: block.height >= dry_at });
            }
        }
    }

    /// The closes and notices of up to `max` leases, each with whether its reason could still pass.
    pub(super) async fn leases_to_end(&mut self, book: &MarketSpec, block: Block, max: usize) -> Vec<(Message, bool)> {
        let (leases, now) = (self.world.open_leases().unwrap_or_default(), self.world.now());
        let step = |lease: &ChainLease| {
            let observation =
                self.world.observation(&lease.id).map(|(presence, since)| (presence, since.max(self.cut_off)));
            let reason = duties::reason_to_end(lease, observation, book, &self.terms.settings, now)?;
            let message = Message { id: lease.id.clone(), body: duties::ending(lease, reason, block)? };
            self.outbox.may_send(&message.act(), block, now).then_some((message, reason != CloseReason::Decommission))
        };
        // The listing may be old, so each is decided again from what the chain and the cluster say now.
        let due = leases.values().filter(|lease| step(lease).is_some()).take(max);
        let steps =
            ask_all(due.map(async |lease| Ok(self.world.lease(&lease.id).await?.as_ref().and_then(step)))).await;
        steps.into_iter().filter_map(|answer| self.noting(answer)?).collect()
    }

    /// Up to `max`, from none of the `settled` deployments.
    pub(super) fn withdrawals(
        &self,
        book: &MarketSpec,
        block: Block,
        mut settled: BTreeSet<DeploymentId>,
        max: usize,
    ) -> Withdrawals {
        let (Some(leases), now) = (self.world.open_leases(), self.world.now()) else { return Withdrawals::default() };
        let mut may_send = |message: &Message| {
            self.outbox.may_send(&message.act(), block, now) && settled.insert(message.id.order().deployment())
        };
        let is_dry =
            |id: &&LeaseId| self.accounts.funds.get(&id.order().deployment()).is_some_and(|funds| funds.is_dry);
        let urgent: Vec<Message> =
            leases.keys().filter(is_dry).map(withdrawal).filter(&mut may_send).take(max).collect();
        let left = leases.keys().filter(|id| book.sweep.as_ref().is_some_and(|sweep| sweep.after.as_ref() < Some(id)));
        let mut left = left.map(withdrawal).filter(|message| !self.outbox.is_hopeless(&message.act())).peekable();
        // They go in order, so one that must wait holds up the rest.
        Withdrawals {
            is_swept: left.peek().is_none(),
            routine: left.take(max - urgent.len()).take_while(may_send).collect(),
            urgent,
        }
    }
}
