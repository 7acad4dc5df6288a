//! One transaction at a time: gather, simulate, store, send, and wait until it is in a block or can never be.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    leases::Withdrawals,
    orders::{AFTER_NO_ROOM, Stance},
    trader::Trader,
    world::{Answer, World},
};
use crate::{
    base::time::{has_passed, later},
    lease::{DeploymentId, OrderId},
    manifest::money::{Coin, Decimal},
    market::{
        budget::{self, Budget},
        facts::{Block, Receipt},
        message::{self, Body, Draft, Message, SignedTransaction},
        report::BidOutcome,
    },
    record::market::{MarketSpec, MessageKind, MessageSummary, PendingTransaction, PlacedBid, WithdrawalRound},
    resources::amounts::bounded,
};

/// In one transaction.
const MAX_OF_A_KIND: usize = 8;
const MAX_WITHDRAWALS: usize = 16;
/// For how many blocks a transaction is valid.
const PATIENT: u64 = 10;
/// The same, for a close whose reason could pass: a tenant may take the bid, or send its manifest.
pub(super) const HASTY: u64 = 2;
const REST: Duration = Duration::from_mins(1);
/// A round of withdrawals then goes on without that lease.
const MAX_REFUSALS: u32 = 3;
const AFTER_REFUSED_BID: Duration = Duration::from_mins(5);
const PRICE_LIFETIME: Duration = Duration::from_mins(5);
/// Until the chain shows the bid. It frees the room of one that a crash kept from being stored.
const FIRST_RESERVATION: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct Outbox {
    /// The pending transaction, if it got no answer.
    unanswered: Option<SignedTransaction>,
    /// What the chain has refused: when last, and how often.
    resting: BTreeMap<MessageSummary, (Timestamp, u32)>,
    /// The height at which we last settled each deployment.
    settled: BTreeMap<DeploymentId, u64>,
    /// Nothing is sent before this time.
    held_until: Timestamp,
    refusal: Option<(Timestamp, String)>,
}

impl Outbox {
    pub fn is_resting(&self, act: &MessageSummary, now: Timestamp) -> bool {
        self.resting.get(act).is_some_and(|(since, _)| !has_passed(*since, REST, now))
    }

    pub fn is_hopeless(&self, act: &MessageSummary) -> bool {
        self.resting.get(act).is_some_and(|(_, refusals)| *refusals >= MAX_REFUSALS)
    }

    /// Even a simulation fails at the height of the last settlement.
    pub fn may_send(&self, act: &MessageSummary, block: Block, now: Timestamp) -> bool {
        !self.is_resting(act, now)
            && self.settled.get(&act.id.order().deployment()).is_none_or(|height| block.height > *height)
    }

    pub fn complaint(&self, now: Timestamp) -> Option<String> {
        self.refusal.clone().filter(|(since, _)| !has_passed(*since, REST, now)).map(|(_, words)| words)
    }
}

fn bids_in(draft: &Draft) -> usize {
    draft.messages.iter().filter(|message| message.act().verb == MessageKind::Bid).count()
}

impl<W: World> Trader<W> {
    pub(super) async fn await_pending(&mut self, block: Block) -> Answer<()> {
        let Some(pending) = self.world.book()?.pending else { return Ok(()) };
        // A node with no index answers with an error.
        let receipt = self.world.receipt(&pending.hash).await.ok().flatten();
        let receipt = match receipt {
            None if bounded(self.world.account().await?.sequence) > pending.sequence => {
                let found = self.world.receipt(&pending.hash).await.ok().flatten();
                Some(found.unwrap_or(Receipt { height: block.height, failure: None }))
            }
            None if bounded(block.height) <= pending.timeout_height => {
                if let Some(signed) = self.outbox.unanswered.take().filter(|signed| signed.hash == pending.hash) {
                    // The same bytes can land only once, and a refusal may only mean that the node has them.
                    self.outbox.unanswered = self.world.broadcast(&signed).await.is_err().then_some(signed);
                }
                return Ok(());
            }
            known => known,
        };
        let has_landed = receipt.as_ref().is_some_and(|receipt| receipt.failure.is_none());
        let clear = |book: &mut MarketSpec| {
            if receipt.is_none() {
                book.drop_pending(&pending.hash);
            }
            let was_pending = book.pending.take_if(|stored| stored.hash == pending.hash).is_some();
            if was_pending
                && has_landed
                && let Some(sweep) = pending.sweep.clone().filter(|_| book.sweep.is_some())
            {
                book.sweep = Some(sweep);
            }
        };
        self.world.edit(clear).await?;
        match receipt {
            Some(Receipt { height, failure: None }) => self.note_landed(&pending.acts, height),
            Some(Receipt { failure: Some(words), .. }) => {
                let culprit = message::culprit(&words);
                for (_, act) in
                    pending.acts.iter().enumerate().filter(|(index, _)| culprit.is_none_or(|it| it == *index))
                {
                    self.rest(act, &words);
                }
            }
            // A close that must be quick would make the next transaction expire too.
            None => {
                for act in
                    pending.acts.iter().filter(|act| matches!(act.verb, MessageKind::Close | MessageKind::Reclaim))
                {
                    self.rest(act, "it was in no block in time");
                }
            }
        }
        self.balances = self.world.balances().await?;
        Ok(())
    }

    fn note_landed(&mut self, acts: &[MessageSummary], height: u64) {
        for act in acts {
            let (order, deployment) = (act.id.order(), act.id.order().deployment());
            self.watches.entry(order).or_default().state.take_if(|_| act.verb == MessageKind::Close);
            if let Some(funds) = self.accounts.funds.get_mut(&deployment).filter(|funds| act.settles() && funds.is_dry)
            {
                // If it is still open, something else has covered it.
                (funds.is_dry, funds.dry_at) = (false, u64::MAX);
            }
            self.outbox.settled.extend(act.settles().then_some((deployment, height)));
        }
    }

    fn rest(&mut self, act: &MessageSummary, words: &str) {
        let now = self.world.now();
        if act.verb == MessageKind::Bid {
            self.decline(&act.id.order(), format!("the chain refuses the bid: {words}"), Some(AFTER_REFUSED_BID));
        } else {
            self.outbox.refusal = Some((now, format!("cannot {} {}: {words}", act.verb.as_str(), act.id)));
            let (since, refusals) = self.outbox.resting.entry(act.clone()).or_default();
            (*since, *refusals) = (now, if words.contains("payment closed") { MAX_REFUSALS } else { *refusals + 1 });
        }
    }

    /// The newest first.
    fn new_bids(&mut self, book: &MarketSpec) -> Vec<Message> {
        let (now, settings) = (self.world.now(), &self.terms.settings);
        let priced = self.stances.iter().filter_map(|(order, stance)| match stance {
            Stance::Priced(offer, price, at) => Some((self.orders.get(order)?, offer, price, *at)),
            _ => None,
        });
        let mut priced: Vec<_> = priced.collect();
        priced.sort_by_key(|(order, ..)| Reverse(order.height));
        priced.truncate(MAX_OF_A_KIND);
        let budget = Budget { book, balances: &self.balances, settings, now };
        while let Some(problem) =
            budget.check(priced.len(), false, Decimal::ZERO).err().filter(|_| priced.pop().is_some())
        {
            self.problems.extend(priced.is_empty().then(|| format!("no bid is made, as {problem}")));
        }
        let (old, fresh): (Vec<_>, Vec<_>) =
            priced.into_iter().partition(|(.., at)| has_passed(*at, PRICE_LIFETIME, now));
        let old: Vec<_> = old.into_iter().map(|(order, ..)| order.id.clone()).collect();
        let bids = fresh.into_iter().map(|(order, offer, price, _)| Message {
            id: order.id.with(self.terms.provider.clone()),
            body: Body::Bid {
                price: price.clone(),
                deposit: settings.deposit.clone(),
                units: offer.units(),
                window: settings.reclamation_window,
            },
        });
        let bids = bids.collect();
        self.stances.retain(|order, _| !old.contains(order));
        bids
    }

    pub(super) async fn send(&mut self, may_bid: bool) -> Answer<()> {
        let (book, now) = (self.world.book()?, self.world.now());
        if book.pending.is_some() || now < self.outbox.held_until {
            return Ok(());
        }
        // From before the last look at what will be closed, so that the timeout bounds the age of that look.
        let block = self.world.block().await?;
        self.outbox.resting.retain(|_, (since, _)| !has_passed(*since, REST * 10, now));
        self.outbox.settled.retain(|_, height| *height >= block.height);

        let mut ends = self.leases_to_end(&book, block, MAX_OF_A_KIND).await;
        ends.extend(self.bids_to_close(&book, MAX_OF_A_KIND).await);
        let mut settled = BTreeSet::new();
        ends.retain(|(message, _)| settled.insert(message.id.order().deployment()));
        let blocks = if ends.iter().any(|(_, is_hasty)| *is_hasty) { HASTY } else { PATIENT };
        let Withdrawals { urgent, mut routine, is_swept } = self.withdrawals(&book, block, settled, MAX_WITHDRAWALS);
        if is_swept && book.sweep.is_some() {
            self.world.edit(|stored| drop(stored.sweep.take_if(|_| stored.withdrawn_at == book.withdrawn_at))).await?;
        }
        let budget = Budget { book: &book, balances: &self.balances, settings: &self.terms.settings, now };
        if let Err(problem) = budget.check(0, !routine.is_empty(), Decimal::ZERO) {
            self.problems.push(format!("withdrawals wait, as {problem}"));
            routine.clear();
        }
        let bids = if may_bid && !book.paused { self.new_bids(&book) } else { Vec::new() };
        // The last go first if there must be fewer.
        let messages = [ends.into_iter().map(|(message, _)| message).collect(), urgent, bids, routine.clone()].concat();
        if messages.is_empty() {
            return Ok(());
        }

        let (account, fees) = (self.world.account().await?, &self.terms.settings.fees);
        let mut draft = Draft {
            messages,
            account_number: account.number,
            sequence: account.sequence,
            timeout_height: block.height + blocks,
            gas: 0,
            fee: Coin::new(Decimal::ZERO, fees.denom()),
            granter: fees.granter.clone(),
        };
        let mut reserved = BTreeSet::new();
        let posted = async {
            self.settle_on(&mut draft, &routine, &book, &mut reserved).await?;
            let last = routine.iter().take_while(|message| draft.messages.contains(message)).last();
            let sweep = last.map(|message| WithdrawalRound { after: Some(message.id.clone()) });
            if draft.messages.is_empty() { Ok(()) } else { self.post(&draft, sweep).await }
        };
        let outcome = posted.await;
        // After an error the record may still turn out to have the bid.
        let stored = self.world.book()?.bids;
        for order in reserved.iter().filter(|order| outcome.is_ok() && !stored.contains_key(order)) {
            self.world.release(order).await?;
        }
        outcome
    }

    /// Drops messages until the chain, the budget and the room allow the rest, and sets the sequence and the fee.
    async fn settle_on(
        &mut self,
        draft: &mut Draft,
        routine: &[Message],
        book: &MarketSpec,
        reserved: &mut BTreeSet<OrderId>,
    ) -> Answer<()> {
        let mut is_corrected = false;
        while !draft.messages.is_empty() {
            match self.world.simulate(draft).await? {
                Err(words) => {
                    match (message::expected_sequence(&words), message::culprit(&words), draft.messages.len()) {
                        (Some(_), ..) if is_corrected => {
                            return Err(format!("another program is using the provider's key: {words}"));
                        }
                        (Some(sequence), ..) => (draft.sequence, is_corrected) = (sequence, true),
                        (_, Some(index), count) if index < count => {
                            self.rest(&draft.messages.remove(index).act(), &words);
                        }
                        (.., 1) => self.rest(&draft.messages.remove(0).act(), &words),
                        (.., count) => draft.messages.truncate(count / 2),
                    }
                }
                Ok(used) => {
                    let (settings, is_routine) =
                        (&self.terms.settings, routine.iter().any(|it| draft.messages.contains(it)));
                    (draft.gas, draft.fee) = budget::fee(used, draft.messages.len(), &settings.fees);
                    let budget = Budget { book, balances: &self.balances, settings, now: self.world.now() };
                    if let Err(problem) = budget.check(bids_in(draft), is_routine, draft.fee.amount) {
                        draft.messages.truncate(draft.messages.len() / 2);
                        self.problems.push(format!("some messages wait, as {problem}"));
                    } else if self.reserve_all(draft, reserved).await? {
                        break;
                    }
                    // A simulation wants no fee, as the wallet may not have this one.
                    draft.fee.amount = Decimal::ZERO;
                }
            }
        }
        Ok(())
    }

    /// Drops each bid that gets no room, or other cards than it was priced for. True if there is none.
    async fn reserve_all(&mut self, draft: &mut Draft, reserved: &mut BTreeSet<OrderId>) -> Answer<bool> {
        let count = draft.messages.len();
        for act in
            draft.messages.iter().map(Message::act).filter(|act| act.verb == MessageKind::Bid).collect::<Vec<_>>()
        {
            let id = act.id.order();
            let (Some(order), Some(Stance::Priced(offer, ..))) = (self.orders.get(&id), self.stances.get(&id)) else {
                return Err(format!("the order {id} has lost its price"));
            };
            reserved.insert(id.clone());
            match self.world.reserve(order, FIRST_RESERVATION).await? {
                Ok(gpus) if gpus == offer.gpus => continue,
                Ok(_) => drop(self.stances.remove(&id)),
                Err(shortfall) => self.decline(&id, shortfall, Some(AFTER_NO_ROOM)),
            }
            draft.messages.retain(|message| message.act() != act);
        }
        Ok(draft.messages.len() == count)
    }

    async fn post(&mut self, draft: &Draft, sweep: Option<WithdrawalRound>) -> Answer<()> {
        let (signed, now, timeout_height) = (self.world.sign(draft)?, self.world.now(), bounded(draft.timeout_height));
        let bids = draft.messages.iter().filter_map(|message| match &message.body {
            Body::Bid { price, deposit, .. } => {
                let placed = PlacedBid {
                    price: price.clone(),
                    deposit: deposit.clone(),
                    since: Time(now),
                    by_height: timeout_height,
                    won_at: None,
                };
                Some((message.id.order(), placed))
            }
            _ => None,
        });
        let bids: Vec<_> = bids.collect();
        let acts = draft.messages.iter().map(Message::act).collect();
        let pending = PendingTransaction {
            hash: signed.hash.clone(),
            sequence: bounded(draft.sequence),
            timeout_height,
            acts,
            fee: draft.fee.amount,
            sweep,
        };
        // This write is also the fence against a leader that does not know yet that it is deposed.
        let claim = |book: &mut MarketSpec| {
            let is_free = book.pending.is_none() && (bids.is_empty() || !book.paused);
            if is_free {
                book.spend(pending.fee, pending.sweep.is_some(), now);
                book.bids.extend(bids.iter().cloned());
                book.pending = Some(pending);
            }
            is_free
        };
        if !self.world.edit(claim).await? {
            return Ok(());
        }
        for (order, placed) in &bids {
            self.note(order, BidOutcome::Bid, "the bid is sent", Some(&placed.price));
        }
        match self.world.broadcast(&signed).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(words)) => {
                if message::expected_sequence(&words).is_none() {
                    self.outbox.held_until = later(now, REST / 4);
                }
                self.outbox.refusal = Some((now, format!("the node refuses our transaction: {words}")));
                self.world.edit(|book| book.drop_pending(&signed.hash)).await
            }
            Err(problem) => {
                self.outbox.unanswered = Some(signed);
                Err(problem)
            }
        }
    }
}
