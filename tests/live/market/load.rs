//! Many orders on the local chain: money through faults, and the benchmarks of requests and of a bid's delay.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::{
    daemon::Daemon,
    local_chain::{LocalChain, number},
    marketplace::{LEAST_DEPOSIT, Marketplace, Order, PLENTY, PROVIDER_SEED, decision, fees_paid, has_message},
    plane::Plane,
    tenant::Tenant,
    until,
};

crate::tests! {
    money_adds_up_through_kills_a_node_restart_and_a_full_mempool: BarePlane, LocalChain;
    money_adds_up_over_five_hundred_orders: ControlPlane, LocalChain, Alone, Full;
    requests_at_rest_with_and_without_a_history: ControlPlane, LocalChain, Alone, Benchmark;
    the_delay_of_a_bid: ControlPlane, LocalChain, Alone, Benchmark;
}

/// The settings that `Marketplace::flags` shortens, at their defaults.
const DEFAULT_POLLS: &str = "--bid-poll-interval 3s --chain-poll-interval 30s --log-level info";

fn add_large_node(plane: &Plane) {
    plane.api.add_node(
        "only",
        &json!({"cpu": "256", "memory": "1Ti", "pods": "2000"}),
        &json!({"akash.network": "true"}),
    );
}

fn money_adds_up_through_kills_a_node_restart_and_a_full_mempool() {
    trade_through_faults(Plane::bare(), 3, 5);
}

fn money_adds_up_over_five_hundred_orders() {
    trade_through_faults(&Plane::private("--api-only"), 25, 20);
}

/// Places `waves` of `size` orders, with a fault in each wave. Of every five orders the tenant takes our bid on two, and
/// one of those runs out of funds. It takes a rival's bid on one, closes one, and leaves one to time out.
fn trade_through_faults(plane: &Plane, waves: usize, size: usize) {
    add_large_node(plane);
    let marketplace = Marketplace::open("--mempool-size 50");
    marketplace.register("rival");
    let limits = "--bid-max-deposits 500000000 --max-fees-per-hour 100000000 --bid-timeout 20s --manifest-timeout 20s";
    let flags = format!("--node {} {limits} --bid-price-cpu-scale 150.5 --log-level info", marketplace.chain.rpc);
    let daemon = plane.daemon(&marketplace.flags(&flags));

    for wave in 0..waves {
        let funds = |index: usize| if index.is_multiple_of(5) { LEAST_DEPOSIT } else { PLENTY };
        let orders: Vec<Order> = (0..size).map(|index| marketplace.draft(&json!({}), 50_000, funds(index))).collect();
        match wave % 12 {
            1 => {
                marketplace.place(&orders);
                marketplace.chain.restart();
            }
            2 => {
                daemon.run("market pause", "").ok();
                marketplace.place(&orders);
                decision(&daemon, &orders[0].id, "Priced");
                flood_until_a_refusal(&marketplace.chain, &daemon);
            }
            _ => {
                marketplace.place(&orders);
                // The kills fall on different steps of a bid, from before its price to after its broadcast.
                thread::sleep(Duration::from_millis(wave as u64 * 70 % 700));
                daemon.stop("KILL");
                daemon.revive();
            }
        }
        answer_bids(&marketplace, &orders);
    }

    let is_open = |bid: &Value| ["open", "active"].map(Value::from).contains(&bid["bid"]["state"]);
    until("the daemon has ended every bid and lease", || !marketplace.all("bid").iter().any(is_open));
    marketplace.assert_square(&daemon);
    assert_eq!(marketplace.all("bid").len(), waves * size);
    until("no room is kept", || daemon.capacity()["reservations"] == json!([]));
    print_totals(&marketplace);
}

/// Lets a paused daemon bid while the mempool is full, until it has been refused for that.
fn flood_until_a_refusal(chain: &LocalChain, daemon: &Daemon) {
    let is_refused = || daemon.market_status()["problems"].to_string().contains("mempool is full");
    thread::scope(|scope| {
        scope.spawn(|| {
            until("a transaction has met the full mempool", || {
                chain.flood(Duration::from_secs(6));
                is_refused()
            });
        });
        chain.await_height(chain.height() + 2);
        daemon.run("market resume", "").ok();
    });
}

/// Waits for our bid on each order, and has the tenant act on it.
fn answer_bids(marketplace: &Marketplace, orders: &[Order]) {
    until("each order has our bid", || orders.iter().all(|order| marketplace.look_up("bid", &order.id).is_some()));
    thread::scope(|scope| {
        for (index, order) in orders.iter().enumerate() {
            scope.spawn(move || match index % 5 {
                // On a busy machine the bid may have timed out.
                0 | 1 => drop(marketplace.try_accept(&order.id)),
                2 => marketplace.accept(&marketplace.rival_bid("rival", order)),
                3 => marketplace.close([&order.id]),
                _ => {}
            });
        }
    });
}

fn print_totals(Marketplace { chain, provider, .. }: &Marketplace) {
    let transactions = chain.transactions(provider);
    let mut failures = BTreeMap::<String, usize>::new();
    for failed in transactions.iter().filter(|transaction| transaction["code"] != 0) {
        *failures.entry(format!("{} {}", failed["codespace"], failed["code"])).or_default() += 1;
    }
    println!(
        "{} transactions, of which these failed: {failures:?}; {}uakt in fees, {}uakt left, {}uact earned",
        transactions.len(),
        fees_paid(chain, provider),
        chain.balance(provider, "uakt"),
        chain.balance(provider, "uact"),
    );
}

fn requests_at_rest_with_and_without_a_history() {
    for past_leases in [0, 40_000] {
        let plane = Plane::private("--api-only");
        add_large_node(&plane);
        let provider = Tenant::seeded(PROVIDER_SEED).address;
        let marketplace = Marketplace::open(&format!("--block-time 1s --past-leases {provider}={past_leases}"));
        for _ in 0..10 {
            marketplace.place(&(0..100).map(|_| marketplace.draft(&json!({"cpu": 1}), 1, PLENTY)).collect::<Vec<_>>());
        }
        println!("\nwith {past_leases} past leases and 1000 open orders:");
        let started = Instant::now();
        marketplace
            .chain
            .get(&format!("/akash/market/v1beta5/leases/list?filters.provider={provider}&filters.state=active"));
        println!("a listing by provider, which the daemon does not make, takes {:.1?}", started.elapsed());

        for events in [String::new(), format!("--node {}", marketplace.chain.rpc)] {
            marketplace.chain.forget_requests();
            let flags = marketplace.flags(&format!("{DEFAULT_POLLS} {events}"));
            let replicas = [plane.daemon(&flags), plane.daemon(&flags)];
            let leased = marketplace.order(&json!({}));
            marketplace.accept(&leased.id);
            until("the lease is followed", || replicas[0].market_status()["leases"] == 1);
            thread::sleep(Duration::from_secs(35));
            let since_start = marketplace.chain.requests().len();
            thread::sleep(Duration::from_mins(2));
            let requests = marketplace.chain.requests();
            let mode = if events.is_empty() { "polling" } else { "with events" };
            println!(
                "{mode}: {} requests a minute from two replicas at rest",
                (requests.len() - since_start).div_ceil(2)
            );
            if events.is_empty() {
                print_times(&requests);
            }
            marketplace.close([&leased.id]);
            for replica in &replicas {
                replica.stop("TERM");
            }
        }
    }
}

/// Prints how long the node took for each kind of request.
fn print_times(requests: &[Value]) {
    let mut times = BTreeMap::<String, Vec<u64>>::new();
    for request in requests {
        let is_name = |segment: &&str| segment.len() < 30 && segment.parse::<u64>().is_err();
        let path: Vec<&str> = request["path"].as_str().unwrap().split('/').filter(is_name).collect();
        let state = request["query"].as_str().unwrap().split('&').find(|pair| pair.starts_with("filters.state"));
        times
            .entry(format!("{} {}", path.join("/"), state.unwrap_or_default()))
            .or_default()
            .push(number(&request["micros"]));
    }
    for (kind, mut micros) in times {
        micros.sort_unstable();
        println!("  {:>4} × {:>8.1?} (median)  {kind}", micros.len(), Duration::from_micros(micros[micros.len() / 2]));
    }
}

fn the_delay_of_a_bid() {
    const ORDERS: usize = 31;
    let plane = Plane::private("--api-only");
    add_large_node(&plane);
    let marketplace = Marketplace::open("--block-time 1s");
    for events in [format!("--node {}", marketplace.chain.rpc), String::new()] {
        let daemon = plane.daemon(&marketplace.flags(&format!("{DEFAULT_POLLS} {events}")));
        until("it trades", || daemon.market_status()["height"] != "");
        let mut blocks = Vec::new();
        let mut in_next_block = 0;
        for index in 0..ORDERS {
            thread::sleep(Duration::from_millis(index as u64 * 370 % 3000));
            let order = marketplace.draft(&json!({}), 1, PLENTY);
            marketplace.chain.forget_requests();
            let ordered_at = marketplace.place([&order]);
            let bid_at = number(&marketplace.await_state("bid", &order.id, "open")["bid"]["created_at"]);
            let requests = marketplace.chain.requests();
            let broadcast = requests.iter().find(|request| request["path"] == "/cosmos/tx/v1beta1/txs").unwrap();
            blocks.push(number(&broadcast["height"]) - ordered_at);
            in_next_block += usize::from(bid_at == ordered_at + 1);
            marketplace.close([&order.id]);
        }
        blocks.sort_unstable();
        println!(
            "{}: between the order's block and the broadcast come {} blocks (median) and {} (most); {in_next_block} of {ORDERS} bids are in the very next block",
            if events.is_empty() { "polling" } else { "with events" },
            blocks[ORDERS / 2],
            blocks[ORDERS - 1],
        );
        daemon.stop("TERM");
    }
    let transactions = marketplace.chain.transactions(&marketplace.provider);
    let bid = transactions.iter().rfind(|transaction| has_message(transaction, "MsgCreateBid")).unwrap();
    println!("a bid uses {} gas, and its fee is {}", bid["gas_used"], bid["fee"]);
}
