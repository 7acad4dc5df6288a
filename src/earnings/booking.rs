//! Brings the books up to what the chain shows. Booking the same facts twice changes nothing.

use std::{collections::BTreeMap, mem};

use jiff::{Timestamp, civil::Date, tz::Offset};

use super::calendar::Calendar;
use crate::{
    lease::LeaseId,
    manifest::money::{Coin, Decimal},
    market::facts::ChainLease,
    record::{
        earnings::{BookedLease, Books, ChainPoint, ClosedDay, Figures},
        market::PaidFee,
    },
};

/// How many blocks an ended lease is remembered for, which is far more than a node may lag.
const REMEMBERED_BLOCKS: u64 = 1000;
const OUT_OF_FUNDS: &str = "insufficient_funds";

/// What the chain shows now.
pub(crate) struct Facts<'a> {
    pub latest: ChainPoint,
    /// The leases that are open.
    pub open: &'a BTreeMap<LeaseId, ChainLease>,
    /// The height up to which those are known to have been open.
    pub open_at: u64,
    /// The answer for each lease of [`Books::unlisted`] that was looked up. `None` if the chain does not know it.
    pub looked_up: &'a [(LeaseId, Option<ChainLease>)],
    /// The fees that the `Market` lists.
    pub fees: &'a [PaidFee],
    /// Where a day begins.
    pub offset: Offset,
}

impl Books {
    /// Empty books that begin at `start`.
    pub fn new(start: ChainPoint, offset: Offset) -> Self {
        Self {
            start,
            reached: start,
            first_open_day: offset.to_datetime(start.time).date(),
            days: BTreeMap::new(),
            leases: BTreeMap::new(),
            booked_fees: [].into(),
        }
    }

    /// The leases that were open when they were last booked, and that are not among the `open` ones.
    pub fn unlisted<'a>(&'a self, open: &'a BTreeMap<LeaseId, ChainLease>) -> impl Iterator<Item = &'a LeaseId> {
        let were_open = self.leases.iter().filter(|(_, booked)| !booked.has_ended && !booked.is_unknown);
        were_open.map(|(id, _)| id).filter(|id| !open.contains_key(id))
    }

    /// Whether anything has happened that a later booking could not make up for. Blocks alone are no such thing.
    pub fn is_due(
        &self,
        open: &BTreeMap<LeaseId, ChainLease>,
        fees: &[PaidFee],
        now: Timestamp,
        offset: Offset,
    ) -> bool {
        offset.to_datetime(now).date() > self.first_open_day
            || open.keys().any(|id| self.leases.get(id).is_none_or(|booked| booked.is_unknown))
            || self.unlisted(open).next().is_some()
            || fees.iter().any(|paid| !self.booked_fees.contains(&paid.hash))
    }

    /// Books all that `facts` show.
    pub fn book(&mut self, facts: &Facts<'_>) {
        let calendar = Calendar::new(self.reached, facts.latest, self.first_open_day, facts.offset);
        for lease in facts.open.values() {
            self.book_open(lease, facts.open_at, &calendar);
        }
        for (id, answer) in facts.looked_up {
            match answer {
                Some(lease) if lease.has_ended() => self.book_end(lease, &calendar),
                Some(lease) => self.book_open(lease, facts.open_at, &calendar),
                None => {
                    self.leases.entry(id.clone()).and_modify(|booked| booked.is_unknown = true);
                }
            }
        }
        for paid in facts.fees {
            if !self.booked_fees.contains(&paid.hash) {
                self.book_fee(paid, facts.offset);
            }
        }
        self.booked_fees = facts.fees.iter().map(|paid| paid.hash.clone()).collect();

        self.reached = calendar.point_at(facts.open_at);
        let height = self.reached.height;
        self.leases
            .retain(|_, booked| !booked.has_ended || booked.booked_through.saturating_add(REMEMBERED_BLOCKS) > height);
    }

    /// Takes out the days that the books have passed, which can no longer change.
    pub fn close_days(&mut self, offset: Offset) -> Vec<ClosedDay> {
        self.first_open_day = self.first_open_day.max(offset.to_datetime(self.reached.time).date());
        let open = self.days.split_off(&self.first_open_day);
        mem::replace(&mut self.days, open).into_iter().map(|(date, owners)| ClosedDay { date, owners }).collect()
    }

    fn figures(&mut self, day: Date, owner: &str) -> &mut Figures {
        self.days.entry(day.max(self.first_open_day)).or_default().entry(owner.into()).or_default()
    }

    /// Books a lease's price up to `height`, at which it was open, and its opening if it is new.
    fn book_open(&mut self, lease: &ChainLease, height: u64, calendar: &Calendar) {
        let owner = lease.id.owner().as_str();
        let mut booked = self.leases.get(&lease.id).cloned().unwrap_or_else(|| {
            let created_at = lease.life.created_at.unwrap_or(height);
            if created_at > self.start.height {
                self.figures(calendar.day_of(created_at), owner).opened += 1;
            }
            BookedLease { booked_through: created_at.max(self.start.height), ..BookedLease::default() }
        });
        if height > booked.booked_through {
            if let Some(price) = &lease.price {
                for (day, blocks) in calendar.blocks_by_day(booked.booked_through, height) {
                    self.figures(day, owner).income.add(&Coin::new(price.amount.times(blocks), &price.denom));
                }
            }
            booked = BookedLease { booked_through: height, ..BookedLease::default() };
        }
        booked.is_unknown = false;
        self.leases.insert(lease.id.clone(), booked);
    }

    /// Books the last blocks of a lease that has ended, and its close.
    fn book_end(&mut self, lease: &ChainLease, calendar: &Calendar) {
        let Some(booked) = self.leases.get(&lease.id).filter(|booked| !booked.has_ended) else { return };
        let closed_on = lease.life.closed_on.unwrap_or(booked.booked_through);
        self.book_open(lease, closed_on, calendar);
        if let Some(booked) = self.leases.get_mut(&lease.id) {
            booked.has_ended = true;
        }
        let reason = match lease.life.close_reason.as_str() {
            _ if lease.state == OUT_OF_FUNDS => OUT_OF_FUNDS,
            "" => "unspecified",
            reason => reason,
        };
        let unpaid = if reason == OUT_OF_FUNDS { unpaid(lease, self.start.height) } else { None };
        let figures = self.figures(calendar.day_of(closed_on), lease.id.owner().as_str());
        *figures.closes.entry(reason.into()).or_default() += 1;
        if let Some(unpaid) = unpaid {
            figures.unpaid.add(&unpaid);
        }
    }

    /// Shares a fee evenly among its messages' owners, in whole units. That of the provider's own transaction has no owner.
    fn book_fee(&mut self, paid: &PaidFee, offset: Offset) {
        let day = offset.to_datetime(paid.at.0).date();
        let mut left = paid.fee.amount;
        let mut messages_left: u128 = paid.messages.values().copied().map(u128::from).sum();
        for (owner, messages) in &paid.messages {
            let units = left.floor().saturating_mul((*messages).into()).checked_div(messages_left).unwrap_or(0);
            let share = Decimal::whole(1).times(units);
            self.figures(day, owner).fees.add(&Coin::new(share, &paid.fee.denom));
            left = left.minus(share);
            messages_left -= u128::from(*messages);
        }
        if left > Decimal::ZERO {
            self.figures(day, "").fees.add(&Coin::new(left, &paid.fee.denom));
        }
    }
}

/// What a lease whose funds have run out owes for its blocks since `start`. It stays open until someone settles it, so its
/// last blocks may have had no funds.
fn unpaid(lease: &ChainLease, start: u64) -> Option<Coin> {
    let price = lease.price.as_ref()?;
    let paid = lease.withdrawn.as_ref().filter(|paid| paid.denom == price.denom)?;
    let closed_on = lease.life.closed_on?;
    let owed = price.amount.times(closed_on.checked_sub(lease.life.created_at?)?).minus(paid.amount);
    let amount = owed.min(price.amount.times(closed_on.saturating_sub(start)));
    // The chain pays whole units only.
    (amount.floor() > 0).then(|| Coin::new(amount, &price.denom))
}
