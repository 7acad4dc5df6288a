//! The histories that the simulation runs: ten thousand orders at random, and one for each rule of the chain that bites.

use std::time::Duration;

use proptest::prelude::RngExt;

use super::{
    HASTY_VALID_BLOCKS, MarketRun, WALLET,
    model::{ONE, is_open},
    poll, transfers,
    world::{BLOCK_SECONDS, time},
};
use crate::market::{command::MarketCommand, news::MarketEvent};

impl MarketRun {
    /// A run whose leader works with no fault, and whose tenants pay our price and do nothing by themselves.
    fn undisturbed(seed: u8, orders: usize) -> Self {
        let mut run = Self::new(seed);
        run.terms.settings.withdrawal_period = Duration::ZERO;
        run.terms.settings.manifest_timeout = Duration::ZERO;
        run.min_ceiling = 10;
        run.start_leader();
        for _ in 0..orders {
            run.add_order();
        }
        run.moves.clear();
        run
    }

    /// Accepts each of our open bids, from an account with these `funds`. Gives their orders.
    fn accept_all(&self, funds: u128) -> Vec<String> {
        let chain = &mut self.world.state().chain;
        for escrow in chain.escrows.values_mut() {
            escrow.funds = funds;
        }
        let orders: Vec<String> = chain.bids.keys().cloned().collect();
        for id in &orders {
            chain.accept(id);
        }
        orders
    }

    /// The failure of each transaction in a block, with none for one that has succeeded.
    fn outcomes(&self) -> Vec<Option<String>> {
        self.world.state().chain.receipts.values().map(|receipt| receipt.failure.clone()).collect()
    }
}

#[test]
fn ten_thousand_orders_lose_no_money_room_or_lease() {
    let mut bids = 0;
    let mut leases = 0;
    let mut crossed = 0;
    let mut transfers = 0;
    let mut out_of_gas = 0;
    for seed in 0..20 {
        let mut run = MarketRun::new(seed);
        run.operator = Some(Box::pin(transfers::keep_sending(run.world.clone())));
        while run.prices.len() < 500 {
            run.add_order();
            run.add_order();
            run.block(true);
        }
        run.wind_down();
        let state = run.world.state();
        assert!(
            state.chain.bids.iter().all(|(id, bid)| bid.price == run.prices[id] && !is_open(bid.state)),
            "seed {seed}"
        );
        assert_eq!(state.chain.akt + state.chain.fees + state.chain.sent.values().sum::<u128>(), WALLET, "seed {seed}");
        assert!(
            state.reserved.values().all(|until| *until < state.chain.time + 600),
            "seed {seed}: {:?}",
            state.reserved
        );
        bids += state.chain.bids.len();
        leases += state.chain.leases.len();
        crossed += run.crossed;
        transfers += state.chain.sent.len();
        out_of_gas += state.chain.out_of_gas;
    }
    println!(
        "{bids} bids, {leases} leases; {crossed} closes crossed a tenant's move within {HASTY_VALID_BLOCKS} blocks"
    );
    println!("{transfers} transfers shared the key; {out_of_gas} transactions ran out of gas");
    assert!(bids > 4000 && leases > 1000 && transfers > 200);
    assert!(out_of_gas < leases / 100);
}

#[test]
fn requests_do_not_grow_with_past_bids() {
    let mut run = MarketRun::new(0);
    let mut idle_requests = |orders| {
        for _ in 0..orders {
            run.add_order();
            run.block(false);
        }
        run.wind_down();
        run.world.state().requests = 0;
        run.quiet_blocks(100);
        run.world.state().requests
    };
    let after_few = idle_requests(5);
    let after_many = idle_requests(400);
    assert!(after_many <= after_few + 5, "{after_few} and then {after_many}");
}

#[test]
fn a_round_of_withdrawals_reaches_every_lease_through_faults() {
    let mut run = MarketRun::undisturbed(3, 50);
    run.quiet_blocks(20);
    run.accept_all(WALLET);
    run.quiet_blocks(4);
    run.world.state().record.obey(MarketCommand::Withdraw, time(0));
    for _ in 0..300 {
        run.block(true);
        // Another provider settles one of the deployments in this block.
        let state = &mut *run.world.state();
        let victim = state.random.random_range(0..state.chain.escrows.len());
        state.chain.escrows.values_mut().nth(victim).unwrap().settled = state.chain.height;
    }
    let state = run.world.state();
    assert!(state.record.sweep.is_none() && state.chain.leases.len() > 30);
    assert_eq!(state.chain.leases.values().filter(|lease| lease.withdrawn == 0).count(), 0);
}

#[test]
fn an_unfunded_lease_ends_on_its_first_withdrawal() {
    // The seeds have `gas` at auto and at a fixed value, and the last a node with no index.
    for seed in [0, 2, 4] {
        let mut run = MarketRun::undisturbed(seed, 3);
        run.quiet_blocks(5);
        let orders = run.accept_all(100 * ONE);
        let before = run.outcomes().len();
        run.quiet_blocks(110);
        assert!(
            !orders.is_empty()
                && orders.iter().all(|id| run.world.state().chain.leases[id].state == "insufficient_funds")
        );
        let outcomes = run.outcomes();
        assert!(outcomes.len() - before <= orders.len() && outcomes.iter().all(Option::is_none), "{outcomes:?}");
    }
}

#[test]
fn a_transaction_that_runs_out_of_gas_is_sent_again_at_once_with_more() {
    // The second seed's node has no index, so it does not say what has happened.
    for seed in [0, 9] {
        let mut run = MarketRun::undisturbed(seed, 1);
        run.quiet_blocks(5);
        let [id] = run.accept_all(WALLET).try_into().unwrap();
        run.quiet_blocks(5);
        run.world.state().record.obey(MarketCommand::Withdraw, time(0));
        poll(&mut run.leader, 300);
        // Between the simulation and the block, something that we cannot foresee empties the account.
        run.world.state().chain.escrows.values_mut().next().unwrap().funds = 0;
        run.quiet_blocks(3);
        let state = run.world.state();
        assert_eq!((state.chain.out_of_gas, state.chain.leases[&id].state), (1, "insufficient_funds"), "seed {seed}");
    }
}

#[test]
fn a_bid_whose_transaction_comes_too_late_is_sent_again_at_once() {
    let mut run = MarketRun::undisturbed(0, 1);
    poll(&mut run.leader, 300);
    let timeout_height = run.world.state().chain.mempool[0].timeout_height;
    while run.world.state().chain.height < timeout_height {
        let now = run.world.state().chain.time + BLOCK_SECONDS;
        run.world.state().chain.next_block(now, true);
    }
    run.quiet_blocks(2);
    assert_eq!(run.outcomes(), [Some("tx timeout height".into()), None]);
    let state = run.world.state();
    assert_eq!((state.chain.bids.len(), state.record.fees_last_hour(time(state.chain.time)).0), (1, state.chain.fees));
}

#[test]
fn a_full_order_is_tried_once_and_an_old_one_never() {
    let mut run = MarketRun::undisturbed(0, 0);
    run.leader = None;
    run.add_order();
    run.moves.clear();
    run.quiet_blocks(101);
    run.add_order();
    run.moves.clear();
    for order in run.world.state().chain.orders.values_mut() {
        order.is_full = order.height > 1;
    }
    run.start_leader();
    run.quiet_blocks(200);
    let state = run.world.state();
    assert_eq!((state.chain.refused_as_full, state.chain.bids.len(), state.reserved.len()), (1, 0, 0));
}

#[test]
fn with_events_a_new_order_needs_no_listing_and_a_missed_one_is_still_found() {
    let mut run = MarketRun::undisturbed(2, 0);
    run.quiet_blocks(3);
    let blocks_until_bid = |run: &mut MarketRun, is_announced: bool| {
        let before = run.world.state().chain.bids.len();
        run.add_order();
        run.moves.clear();
        if !is_announced {
            run.world.state().chain.changed_orders.clear();
        }
        (1..20).find(|_| {
            run.block(false);
            run.world.state().chain.bids.len() > before
        })
    };
    assert_eq!(blocks_until_bid(&mut run, true), Some(1));
    // The listing that checks the events comes each minute, which is ten blocks.
    assert!(blocks_until_bid(&mut run, false).is_some_and(|blocks| (3..=10).contains(&blocks)));
}

#[test]
fn a_round_of_withdrawals_that_begins_during_another_starts_at_the_first_lease() {
    let mut run = MarketRun::undisturbed(0, 3);
    run.quiet_blocks(5);
    run.accept_all(WALLET);
    run.quiet_blocks(5);
    let before = run.outcomes().len();
    run.world.state().record.obey(MarketCommand::Withdraw, time(0));
    poll(&mut run.leader, 300);
    assert!(run.world.state().record.pending.is_some());
    run.world.state().record.obey(MarketCommand::Withdraw, time(1));
    run.quiet_blocks(5);
    assert_eq!(run.outcomes().len() - before, 2);
}

#[test]
fn closes_that_never_land_do_not_keep_withdrawals_waiting() {
    let mut run = MarketRun::undisturbed(0, 1);
    run.quiet_blocks(5);
    let [paying] = run.accept_all(WALLET).try_into().unwrap();
    for _ in 0..55 {
        run.add_order();
    }
    run.moves.clear();
    // No transaction with a short timeout gets into a block, as through a node that lags.
    let slow_blocks = |run: &mut MarketRun, count| {
        for _ in 0..count {
            poll(&mut run.leader, 1000);
            let chain = &mut run.world.state().chain;
            let is_full = chain.mempool.iter().any(|queued| queued.timeout_height <= chain.height + HASTY_VALID_BLOCKS);
            chain.next_block(chain.time + BLOCK_SECONDS, is_full);
        }
    };
    run.quiet_blocks(10);
    slow_blocks(&mut run, 70);
    run.world.state().record.obey(MarketCommand::Withdraw, time(0));
    slow_blocks(&mut run, 10);
    let state = run.world.state();
    assert!(state.chain.leases[&paying].withdrawn > 0 && state.record.open_bids().count() > 50);
}

#[test]
fn an_order_that_is_announced_before_the_first_block_gets_its_bid_at_once() {
    let mut run = MarketRun::undisturbed(0, 0);
    run.quiet_blocks(20);
    poll(&mut run.leader, 300);
    let time = run.world.state().chain.time + BLOCK_SECONDS;
    run.world.state().chain.next_block(time, false);
    run.add_order();
    {
        let state = &mut *run.world.state();
        let order = state.ids.values().next().unwrap().clone();
        // A node sends each subscription's events by itself, in no order among them.
        state.events = vec![MarketEvent::OrderOpened(order), MarketEvent::Block(state.chain.height)];
    }
    poll(&mut run.leader, 300);
    assert_eq!(run.world.state().chain.mempool.len(), 1);
}

#[test]
fn a_block_closes_open_bids_and_stops_new_ones_until_it_is_removed() {
    let mut run = MarketRun::undisturbed(1, 3);
    let open_bids = |run: &MarketRun| run.world.state().chain.bids.values().filter(|bid| is_open(bid.state)).count();
    run.quiet_blocks(5);
    assert_eq!(open_bids(&run), 3);

    run.world.state().is_blocking = true;
    run.add_order();
    run.moves.clear();
    run.quiet_blocks(8);
    assert_eq!((open_bids(&run), run.world.state().chain.bids.len()), (0, 3));

    run.world.state().is_blocking = false;
    run.quiet_blocks(8);
    assert_eq!(open_bids(&run), 1);

    // No one keeps books here, so every fee is still listed for them.
    let state = run.world.state();
    assert_eq!(state.record.unbooked_fees.iter().map(|paid| paid.fee.amount.0).sum::<u128>(), state.chain.fees);
}
