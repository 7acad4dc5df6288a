//! The trader, and what every step of its round needs.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    error::{MessageFailure, NoBid, TradeError},
    outbox::Outbox,
    script::ScriptError,
    state::{LeaseAccounts, OrderListing, OrderProgress, TrackedBid},
    world::MarketWorld,
};
use crate::{
    base::time::{add_duration, has_passed},
    lease::{Address, OrderId},
    manifest::{
        money::{Coin, Coins},
        resources::Attribute,
    },
    market::{
        budget::Budget,
        facts::{Block, Order, ProviderProfile},
        message::USUAL_BLOCK_TIME,
        refusal::RefusalCause,
        report::{BidOutcome, OrderDecision},
        rules::Rules,
    },
    record::market::{MarketSpec, MessageKind, MessageSummary},
    settings::{market::MarketSettings, value::Bidding},
};

/// How soon an order is judged again that had no room, or whose owner was blocked.
const RETRY_AFTER_NO_ROOM: Duration = Duration::from_secs(30);
/// How soon an order is priced again after the script took too long, which a burst of orders can cause.
const RETRY_AFTER_SCRIPT_TIMEOUT: Duration = Duration::from_secs(10);
/// How soon an order is judged again after the chain has refused our bid for a cause that may pass.
const RETRY_AFTER_REFUSED_BID: Duration = Duration::from_mins(1);

/// Who trades, and on which of the operator's terms.
#[derive(Clone)]
pub(super) struct BidConfig {
    pub provider: Address,
    pub settings: MarketSettings,
    /// The attributes that an order must have, from `provider-config`.
    pub required_attributes: Vec<Attribute>,
    /// How many cores the daemon may use.
    pub cores: usize,
}

/// Trades for one term as the leader. All that it remembers between rounds can be read again.
pub(super) struct Trader<W> {
    pub world: W,
    pub terms: BidConfig,
    pub profile: ProviderProfile,
    pub profile_read_at: Option<Timestamp>,
    /// The mean time between two blocks.
    pub block_time: Duration,
    pub block_time_measured_at: Option<Timestamp>,
    /// What the wallet can spend.
    pub balances: Coins,
    /// The open orders.
    pub orders: BTreeMap<OrderId, Order>,
    pub listing: OrderListing,
    /// How far each open order has got. One that has no entry is still to be judged.
    pub progress: BTreeMap<OrderId, OrderProgress>,
    pub tracked_bids: BTreeMap<OrderId, TrackedBid>,
    /// When our bids are next listed from the chain.
    pub next_bid_listing: Timestamp,
    /// When the chain last could not be read. The gateway takes no manifest then.
    pub last_chain_outage: Timestamp,
    pub accounts: LeaseAccounts,
    pub outbox: Outbox,
    /// What has gone wrong in this round, in words for the report.
    pub problems: Vec<String>,
}

impl<W: MarketWorld> Trader<W> {
    pub fn new(world: W, terms: BidConfig) -> Self {
        Self {
            world,
            terms,
            profile: ProviderProfile::default(),
            profile_read_at: None,
            block_time: USUAL_BLOCK_TIME,
            block_time_measured_at: None,
            balances: Coins::default(),
            orders: BTreeMap::new(),
            listing: OrderListing::default(),
            progress: BTreeMap::new(),
            tracked_bids: BTreeMap::new(),
            next_bid_listing: Timestamp::MIN,
            last_chain_outage: Timestamp::MIN,
            accounts: LeaseAccounts::default(),
            outbox: Outbox::default(),
            problems: Vec::new(),
        }
    }

    /// Whether transactions are sent, which in a dry run they are not.
    pub fn is_sending(&self) -> bool {
        self.terms.settings.bidding == Bidding::On
    }

    pub fn rules(&self) -> Rules<'_> {
        let BidConfig { provider, settings, required_attributes: required, .. } = &self.terms;
        Rules { provider, profile: &self.profile, required, settings }
    }

    pub fn budget<'a>(&'a self, record: &'a MarketSpec, now: Timestamp) -> Budget<'a> {
        Budget { record, balances: &self.balances, settings: &self.terms.settings, now }
    }

    /// About how old something from the block at `height` is, when `latest` is the latest block.
    pub fn age_of(&self, height: u64, latest: Block) -> Duration {
        self.block_time.saturating_mul(latest.height.saturating_sub(height).try_into().unwrap_or(u32::MAX))
    }

    /// Whether something that is done once a `period` is due, given when it was `last` done.
    pub fn is_due(&self, last: Option<Timestamp>, period: Duration) -> bool {
        last.is_none_or(|last| has_passed(last, period, self.world.now()))
    }

    /// Gives the value of `result`, or keeps its error for the round's report.
    pub fn ok_or_report<T>(&mut self, result: Result<T, TradeError>) -> Option<T> {
        if let Err(error) = &result {
            self.problems.push(error.to_string());
        }
        result.ok()
    }

    /// Tells the operator what has become of an order.
    pub fn note(&self, order: &OrderId, outcome: BidOutcome, reason: impl Into<String>, price: Option<&Coin>) {
        self.world.note(OrderDecision { price: price.cloned(), ..self.decision(order, outcome, reason.into()) });
    }

    fn decision(&self, order: &OrderId, outcome: BidOutcome, reason: String) -> OrderDecision {
        OrderDecision { order: order.clone(), outcome, reason, quotes_script: false, price: None, at: self.world.now() }
    }

    /// Makes no bid on an order. It is judged again after a while if the `reason` can pass by itself.
    pub fn decline(&mut self, order: &OrderId, reason: &NoBid) {
        let decision = self.decision(order, BidOutcome::Declined, reason.to_string());
        self.world.note(OrderDecision { quotes_script: matches!(reason, NoBid::Script(_)), ..decision });
        let after = |pause| OrderProgress::Declined { retry_at: Some(add_duration(self.world.now(), pause)) };
        let until_the_record_changes = OrderProgress::Declined { retry_at: None };
        let progress = match reason {
            NoBid::TooOld { .. } => OrderProgress::Done,
            NoBid::NoRoom(_) | NoBid::Blocked(_) => after(RETRY_AFTER_NO_ROOM),
            NoBid::Script(ScriptError::TimedOut { .. }) => after(RETRY_AFTER_SCRIPT_TIMEOUT),
            NoBid::NotTaken(failure) => match failure.cause() {
                RefusalCause::OrderFull => OrderProgress::Done,
                RefusalCause::RecordMismatch => until_the_record_changes,
                _ => after(RETRY_AFTER_REFUSED_BID),
            },
            NoBid::InvalidGroup(_) | NoBid::Rule(_) | NoBid::Price(_) | NoBid::Script(_) => until_the_record_changes,
        };
        self.progress.insert(order.clone(), progress);
    }

    /// Keeps a message that has failed from being sent again for a while.
    pub fn back_off(&mut self, message: &MessageSummary, failure: MessageFailure) {
        if message.verb == MessageKind::Bid {
            self.decline(&message.id.order(), &NoBid::NotTaken(failure));
        } else {
            self.outbox.note_failure(message, &failure, self.world.now());
        }
    }
}
