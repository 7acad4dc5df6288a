//! One round, and what is remembered between rounds. Losing that memory only costs questions.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    bids::Watch,
    leases::Accounts,
    orders::Stance,
    sending::Outbox,
    world::{Answer, World},
};
use crate::{
    base::time::has_passed,
    lease::{Address, OrderId},
    manifest::{
        money::{Coin, Coins},
        resources::Attribute,
    },
    market::{
        facts::{Block, Order, Profile},
        report::{BidOutcome, Decision, Report},
        rules::Rules,
    },
    settings::{market::MarketSettings, value::Bidding},
};

const PROFILE_LIFETIME: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub(super) struct Terms {
    pub provider: Address,
    pub settings: MarketSettings,
    pub required: Vec<Attribute>,
}

pub(super) struct Trader<W> {
    pub world: W,
    pub terms: Terms,
    pub profile: Profile,
    profile_read: Option<Timestamp>,
    pub balances: Coins,
    /// The open orders, and the height at which they were listed.
    pub orders: BTreeMap<OrderId, Order>,
    pub listed_at: u64,
    /// An open order that has none is still to be judged.
    pub stances: BTreeMap<OrderId, Stance>,
    pub watches: BTreeMap<OrderId, Watch>,
    pub next_bid_listing: Timestamp,
    /// When the chain last could not be read. The gateway takes no manifest then.
    pub cut_off: Timestamp,
    pub accounts: Accounts,
    pub outbox: Outbox,
    pub problems: Vec<String>,
}

impl<W: World> Trader<W> {
    pub fn new(world: W, terms: Terms) -> Self {
        Self {
            world,
            terms,
            profile: Profile::default(),
            profile_read: None,
            balances: Coins::default(),
            orders: BTreeMap::new(),
            listed_at: 0,
            stances: BTreeMap::new(),
            watches: BTreeMap::new(),
            next_bid_listing: Timestamp::MIN,
            cut_off: Timestamp::MIN,
            accounts: Accounts::default(),
            outbox: Outbox::default(),
            problems: Vec::new(),
        }
    }

    pub async fn round(&mut self) -> Report {
        let block = self.world.block().await;
        match self.noting(block) {
            Some(block) => self.trade(block).await,
            None => self.cut_off = self.world.now(),
        }
        self.report()
    }

    /// A step that fails holds up no other: withdrawals must go on while orders cannot be listed.
    async fn trade(&mut self, block: Block) {
        let is_on = self.terms.settings.bidding == Bidding::On;
        let steps = [self.read_profile().await, self.list_orders(block).await];
        self.problems.extend(steps.into_iter().filter_map(Result::err));
        let mut has_its_room = true;
        if is_on {
            let steps = [
                self.await_pending(block).await,
                self.find_bids(block).await,
                self.follow_bids(block).await,
                self.follow_leases(block).await,
            ];
            has_its_room = steps[2].is_ok();
            self.problems.extend(steps.into_iter().filter_map(Result::err));
        }
        if self.profile_read.is_some() {
            self.problems.extend(self.rules().standing().err());
            let judged = self.judge_orders(block).await;
            self.noting(judged);
        }
        if is_on {
            // A new bid must not take room that an older one has yet to renew.
            let sent = self.send(has_its_room).await;
            self.noting(sent);
        }
    }

    async fn read_profile(&mut self) -> Answer<()> {
        if self.is_due(self.profile_read, PROFILE_LIFETIME) {
            let profile = self.world.profile().await?;
            if std::mem::replace(&mut self.profile, profile) != self.profile {
                self.stances.retain(|_, stance| matches!(stance, Stance::Done));
            }
            self.profile_read = Some(self.world.now());
            self.balances = self.world.balances().await?;
        }
        Ok(())
    }

    pub fn rules(&self) -> Rules<'_> {
        let Terms { provider, settings, required } = &self.terms;
        Rules { provider, profile: &self.profile, required, settings }
    }

    pub fn is_due(&self, last: Option<Timestamp>, period: Duration) -> bool {
        last.is_none_or(|last| has_passed(last, period, self.world.now()))
    }

    pub fn noting<T>(&mut self, answer: Answer<T>) -> Option<T> {
        answer.map_err(|problem| self.problems.push(problem)).ok()
    }

    pub fn note(&self, order: &OrderId, outcome: BidOutcome, reason: impl Into<String>, price: Option<&Coin>) {
        let (order, reason, price) = (order.clone(), reason.into(), price.cloned());
        self.world.note(Decision { order, outcome, reason, price, at: self.world.now() });
    }

    fn report(&mut self) -> Report {
        let (book, leases) = (self.world.book().unwrap_or_default(), self.world.open_leases().unwrap_or_default());
        let mut problems = std::mem::take(&mut self.problems);
        problems.extend(self.outbox.complaint(self.world.now()));
        problems.sort();
        problems.dedup();
        let in_leases = leases.keys().filter_map(|id| self.accounts.deposits.get(&id.order())).cloned();
        Report {
            height: self.listed_at,
            open_orders: self.orders.len(),
            leases: leases.len(),
            income: leases.values().filter_map(|lease| lease.price.clone()).collect(),
            earned: leases.values().filter_map(|lease| lease.withdrawn.clone()).chain(book.earned.each()).collect(),
            locked: book.open_bids().map(|(_, placed)| placed.deposit.clone()).chain(in_leases).collect(),
            balance: self.balances.clone(),
            problems,
        }
    }
}
