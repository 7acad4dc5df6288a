//! Answers a Prometheus scrape. The gauges here are read from the index anew each time, so that a node which has gone
//! leaves no series behind.

use jiff::Timestamp;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use super::{Daemon, lease_metrics, metrics::GaugeFamily, reader::Reader, usage_metrics};
use crate::{
    capacity::inventory::{Figures, Inventory},
    cluster::source::WatchSource,
    manifest::money::{Coin, Coins, Decimal},
    market::{budget, report::MarketReport},
    record::position::Phase,
    resources::amounts::{self, bounded},
    settings::value::Bidding,
    status::summary::{self, LeaseState},
};

/// Every metric, in the OpenMetrics text format.
pub(super) async fn scrape(daemon: &Daemon) -> String {
    let reader = &daemon.reader;
    update_gauges(daemon);
    let mut registries = Vec::new();
    // Half a listing would look like a cluster that has lost its nodes.
    let has_synced = reader.index().sync_state.borrow().has_synced;
    if has_synced && let Ok((inventory, reservations)) = reader.inventory(false).await {
        registries.push(capacity_metrics(reader, &inventory, reservations.len()));
    }
    if has_synced {
        registries.extend(reader.compute(|reader, settings| Ok(lease_metrics::read(reader, settings))).await);
    }
    registries.push(usage_metrics::read(reader, daemon.leadership.is_leader()));
    registries.push(watch_metrics(reader));
    registries.push(chain_metrics(reader));
    if daemon.leadership.is_leader() {
        let report = daemon.journal.lock().report.clone();
        registries.push(market_metrics(reader, report));
    }

    // Writing to a String cannot fail.
    let mut text = String::new();
    for registry in [&daemon.metrics.registry].into_iter().chain(&registries) {
        let _ = text::encode_registry(&mut text, registry);
    }
    let _ = text::encode_eof(&mut text);
    text
}

fn update_gauges(Daemon { metrics, reader, queue, leadership, .. }: &Daemon) {
    let leases = reader.index().leases();
    let states: Vec<LeaseState> = leases.iter().filter_map(|(_, observed)| LeaseState::observed(observed)).collect();
    for state in LeaseState::ALL {
        let count = states.iter().filter(|found| **found == state).count();
        metrics.leases.get_or_create(&[("state", state.as_str())]).set(bounded(count));
    }
    metrics.queue_depth.set(bounded(queue.len()));
    metrics.leader.set(leadership.is_leader().into());
    metrics.broken_watches.set(bounded(reader.index().sync_state.borrow().unsynced_count()));
}

/// Registers gauges without labels, each given as its name, its help text and its value.
fn register_counts(registry: &mut Registry, counts: &[(&str, &str, usize)]) {
    for (name, help, count) in counts {
        registry.register(*name, *help, ConstGauge::new(bounded(*count)));
    }
}

fn watch_metrics(reader: &Reader) -> Registry {
    let sync_state = reader.index().sync_state.borrow();
    let labels = |source: WatchSource| [("resource", source.resource().plural), ("feature", source.feature().name)];
    let broken = Family::<_, Gauge>::default();
    let failures = Family::<_, Counter>::default();
    // Every series exists from the start, so that its first rise shows as one.
    for source in WatchSource::all(&reader.environment().settings) {
        drop(broken.get_or_create(&labels(source)));
        failures.get_or_create(&labels(source)).inc_by(sync_state.failures.get(&source).copied().unwrap_or(0));
    }
    for watch in sync_state.broken() {
        broken.get_or_create(&labels(watch.source)).set(1);
    }
    let mut registry = Registry::with_prefix("leasehold_watch");
    registry.register("broken", "1 for each watch that is broken now, with the feature that needs it", broken);
    registry.register("failures", "How often each watch has failed, or fallen silent", failures);
    registry
}

fn chain_metrics(reader: &Reader) -> Registry {
    let view = reader.chain_view();
    let environment = reader.environment();
    let now = Timestamp::now();
    let leases = reader.index().leases();
    let unhealthy =
        leases.iter().filter(|(_, observed)| summary::unhealthy_since(observed, &environment.settings, now).is_some());
    let without_manifest = reader.awaiting_manifests().len();
    let go_pods = environment.settings.go_pods.all().count();
    let counts = [
        ("unhealthy_leases", "Active leases that have not been ready for a long time", unhealthy.count()),
        ("go_provider_pods", "Pods of the Go provider and its operators that run beside the daemon", go_pods),
        ("chain_leases", "This provider's open leases on chain", view.leases.len()),
        ("chain_leases_without_manifest", "Those of them that the cluster has nothing of", without_manifest),
        ("chain_leases_kept", "Leases that have ended on chain and are not removed yet", view.kept.len()),
        ("chain_unreadable", "1 if the latest listing of leases failed", view.problem.is_some().into()),
    ];
    let mut registry = Registry::with_prefix("leasehold");
    register_counts(&mut registry, &counts);
    registry
}

fn market_metrics(reader: &Reader, report: MarketReport) -> Registry {
    let stored = reader.market().unwrap_or_default();
    let record = &stored.spec;
    let settings = &reader.environment().settings.market;
    let fees = Coin::new(record.fees_last_hour(Timestamp::now()), settings.fees.denom());
    let mut balance = report.balance;
    let mut needed = Coins::default();
    if settings.bidding == Bidding::On && report.height > 0 {
        needed = budget::needed_for_one_bid(settings);
        // The chain leaves out a denomination that the wallet has none of.
        for coin in needed.each() {
            balance.add(&Coin::new(Decimal::ZERO, &coin.denom));
        }
    }
    let figures = [
        ("income", report.income),
        ("earned", report.earned),
        ("locked", report.locked),
        ("balance", balance),
        ("needed", needed),
        ("fees", [fees].into_iter().collect()),
    ];
    let funds = GaugeFamily::default();
    for (figure, coins) in figures {
        for coin in coins.each() {
            let amount = coin.amount.to_float();
            funds.get_or_create(&vec![("figure", figure.into()), ("denom", coin.denom)]).set(amount);
        }
    }

    let mut registry = Registry::with_prefix("leasehold_market");
    registry.register(
        "funds",
        "Income a block, earnings, locked deposits, the balance, what a bid needs of it, and the last hour's fees",
        funds,
    );
    let counts = [
        ("open_orders", "The chain's open orders", report.open_orders),
        ("open_bids", "Our open bids", record.open_bids().count()),
        ("wins", "Bids that were taken", record.wins as usize),
        ("paused", "1 if no new bid is made", record.paused.into()),
        ("problems", "Things that hold up bids or payments", report.problems.len()),
    ];
    register_counts(&mut registry, &counts);
    registry
}

fn capacity_metrics(reader: &Reader, inventory: &Inventory, reservations: usize) -> Registry {
    let totals = GaugeFamily::default();
    for figures in &inventory.totals {
        set_figures(&totals, None, figures);
    }
    let nodes = GaugeFamily::default();
    for node in inventory.nodes.iter().filter(|node| node.is_counted) {
        for figures in &node.resources {
            set_figures(&nodes, Some(&node.name), figures);
        }
    }
    let levels = GaugeFamily::default();
    let commit = reader.environment().settings.commit;
    let by_resource =
        [("cpu", commit.cpu), ("memory", commit.memory), ("ephemeral-storage", commit.storage), ("gpu", commit.gpu)];
    for (resource, level) in by_resource {
        levels.get_or_create(&vec![("resource", resource.into())]).set(level.into());
    }
    let tuning = GaugeFamily::default();
    let current = reader.tuning().ok().and_then(|stored| Some(stored.spec.change.as_ref()?.position.phase));
    for phase in Phase::ALL {
        tuning.get_or_create(&vec![("state", phase.as_str().into())]).set(u8::from(current == Some(phase)).into());
    }
    let reserved = GaugeFamily::default();
    reserved.get_or_create(&Vec::new()).set(amounts::to_float(bounded(reservations)));

    let mut registry = Registry::with_prefix("leasehold");
    registry.register("capacity", "The cluster's resources, in cores, bytes or pieces", totals);
    registry.register("node_capacity", "Each node's resources, in cores, bytes or pieces", nodes);
    registry.register("commit_level", "The commit levels in effect", levels);
    registry.register("tuning", "1 for the state of the latest change of commit levels", tuning);
    registry.register("reservations", "Orders that room is kept for", reserved);
    registry
}

/// Sets one series for each known figure of a resource. CPU is given in cores, as in Kubernetes's own metrics.
fn set_figures(family: &GaugeFamily, node: Option<&str>, figures: &Figures) {
    let named = [
        ("allocatable", figures.allocatable),
        ("others", Some(figures.others)),
        ("leased", Some(figures.leased)),
        ("requested", Some(figures.requested)),
        ("reserved", Some(figures.reserved)),
        ("free", figures.free()),
        ("used", figures.used),
    ];
    for (figure, amount) in named {
        let Some(amount) = amount else { continue };
        let mut labels = Vec::new();
        labels.extend(node.map(|node| ("node", node.into())));
        labels.extend([("resource", figures.resource.clone()), ("figure", figure.into())]);
        family.get_or_create(&labels).set(figures.unit.in_base_unit(amounts::to_float(amount)));
    }
}
