//! The `Market` service, which shows and controls bids and earnings.

use std::sync::Arc;

use jiff::Timestamp;
use tonic::{Request, Response};

use super::{
    access::{ApiCaller, Role},
    earnings,
    reply::{Reply, amounts, time},
};
use crate::{
    base::number::saturating_u32,
    chain::Chain,
    client::proto::wire,
    daemon::{
        reader::Reader,
        write::{MarketAnswer, MarketQuery},
        writer::Writer,
    },
    manifest::money::Coin,
    market::{command::MarketCommand, report::OrderDecision},
};

/// The operator API's `Market` service.
pub(super) struct MarketService {
    pub reader: Reader,
    pub writer: Writer,
    pub chain: Option<Arc<Chain>>,
}

fn order_decision(OrderDecision { order, outcome, reason, price, at, .. }: OrderDecision) -> wire::OrderDecision {
    wire::OrderDecision {
        order: order.into(),
        outcome: outcome.as_str().into(),
        reason,
        price: price.map(String::from).unwrap_or_default(),
        at: format!("{at:.0}"),
    }
}

impl MarketService {
    /// Carries out `command`, if there is one, and replies with the market's status.
    async fn control(&self, command: Option<MarketCommand>) -> Reply<wire::MarketStatus> {
        let MarketAnswer { report, book, .. } = self.writer.query_market(MarketQuery::Status(command)).await?;
        let settings = &self.reader.environment().settings.market;
        let bids = book.bids.iter().map(|(order, placed)| wire::MarketBid {
            order: order.to_string(),
            price: placed.price.to_string(),
            since: time(&placed.since),
            won: placed.won_at.is_some(),
        });
        Ok(Response::new(wire::MarketStatus {
            bidding: settings.bidding.as_str().into(),
            paused: book.paused,
            height: if report.height > 0 { report.height.to_string() } else { String::new() },
            open_orders: saturating_u32(report.open_orders),
            bids: bids.collect(),
            wins: book.wins,
            leases: saturating_u32(report.leases),
            income: amounts(&report.income),
            earned: amounts(&report.earned),
            locked: amounts(&report.locked),
            balance: amounts(&report.balance),
            fees_last_hour: Coin::new(book.fees_last_hour(Timestamp::now()), settings.fees.denom()).into(),
            withdrawn_at: book.withdrawn_at.as_ref().map(time).unwrap_or_default(),
            withdrawing: book.sweep.is_some(),
            closing: book.closing.iter().map(ToString::to_string).collect(),
            pending: book.pending.map(|pending| pending.hash).unwrap_or_default(),
            problems: report.problems,
        }))
    }
}

#[tonic::async_trait]
impl wire::market_server::Market for MarketService {
    async fn status(&self, _: Request<wire::MarketControl>) -> Reply<wire::MarketStatus> {
        self.control(None).await
    }

    async fn explain(&self, request: Request<wire::ExplainRequest>) -> Reply<wire::ExplainReply> {
        let role = ApiCaller::of(&request).role;
        let answer = self.writer.query_market(MarketQuery::Explain(request.into_inner().order)).await?;
        let for_caller =
            |decision: OrderDecision| if role == Role::Full { decision } else { decision.without_secrets() };
        let decisions = answer.decisions.into_iter().map(for_caller).map(order_decision).collect();
        Ok(Response::new(wire::ExplainReply { decisions }))
    }

    async fn report(&self, request: Request<wire::ReportRequest>) -> Reply<wire::ReportReply> {
        Ok(Response::new(earnings::reply(request.get_ref(), &self.reader, self.chain.as_deref()).await?))
    }

    async fn pause(&self, _: Request<wire::MarketControl>) -> Reply<wire::MarketStatus> {
        self.control(Some(MarketCommand::Pause)).await
    }

    async fn resume(&self, _: Request<wire::MarketControl>) -> Reply<wire::MarketStatus> {
        self.control(Some(MarketCommand::Resume)).await
    }

    async fn withdraw(&self, _: Request<wire::MarketControl>) -> Reply<wire::MarketStatus> {
        self.control(Some(MarketCommand::Withdraw)).await
    }
}
