//! Times `fit` and `tune plan` on synthetic state. It is not in `benches/`, because it needs the crate's private items.

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{effect::TuningGoal, forecast::ForecastQuery};
use crate::{
    capacity::{
        fit::{ProjectedCluster, Requester},
        lease_allocation,
        ledger::Ledger,
        ledger_object::LedgerObject,
        tests::{demand, node, nvidia_runtime_class},
    },
    lease::LeaseNamespace,
    observed::{lease::Observed, node::Node},
    record::tuning::TuningOptions,
    settings::Settings,
    simulator::instant::World,
};

const MODELS: [&str; 3] = ["a100", "h100", "t4"];

fn gpus(model: &str) -> Value {
    json!({"units": 1, "attributes": {"vendor": {"nvidia": [{"model": model}]}}})
}

/// A cluster with ten leases a node.
///
/// A quarter of the nodes have GPUs. A third of the leases have two services, and one in 100 waits for a node.
fn cluster(nodes: usize) -> (Ledger, Vec<(LeaseNamespace, Arc<Observed>)>) {
    let mut ledger = Ledger::default();
    ledger.set_object("nvidia", Some(nvidia_runtime_class()));
    let mut leases = Vec::new();
    for n in 0..nodes {
        let gpus = if n % 4 == 0 { "8" } else { "0" };
        let size = json!({"cpu": (32 << (n % 3)).to_string(), "memory": "256Gi", "nvidia.com/gpu": gpus});
        let labels = json!({format!("akash.network/capabilities.gpu.vendor.nvidia.model.{}", MODELS[n % 3]): gpus});
        ledger.set_object(
            &n.to_string(),
            Some(LedgerObject::Node(Node::read(&node(&format!("node-{n}"), &size, &labels)).into())),
        );
    }
    for n in 0..10 * nodes {
        let mut services = json!({"web": {"cpu": 1 + n % 4, "memory": format!("{}Gi", 1 + n % 7), "count": 1 + n % 2}});
        if n % 3 == 0 {
            services["worker"] = json!({"cpu": 2});
        }
        let mut world = World::new(&[("cpu-commit-level", "2")]).with_dseq(1 + n as u64);
        world.deploy(&services).unwrap();
        for pod in world.observed.pods.values_mut() {
            Arc::make_mut(pod).usage.node = (n % 100 != 99).then(|| format!("node-{}", n % nodes));
        }
        let namespace = LeaseNamespace::of(&world.id);
        ledger.set_allocation(
            &namespace,
            lease_allocation::of(&world.observed, ledger.claims_of(&namespace), &world.settings),
        );
        leases.push((namespace, Arc::new(world.observed)));
    }
    (ledger, leases)
}

fn median_milliseconds<T>(runs: usize, work: impl Fn() -> T) -> f64 {
    let time = |_| {
        let start = Instant::now();
        std::hint::black_box(work());
        start.elapsed().as_secs_f64() * 1000.0
    };
    let mut times: Vec<f64> = (0..runs).map(time).collect();
    times.sort_by(f64::total_cmp);
    times[runs / 2]
}

#[test]
#[ignore = "a benchmark; `scripts/bench capacity` runs it"]
fn fit_and_plan() {
    let before = World::new(&[("cpu-commit-level", "2")]).settings;
    let after = World::new(&[("cpu-commit-level", "4"), ("memory-commit-level", "1.25")]).settings;
    let outdated = Settings { commit: after.commit, ..World::new(&[("cluster-public-hostname", "new.test")]).settings };
    let small = demand(&json!({"web": {}}), &before);
    let large =
        demand(&json!({"web": {"count": 3}, "db": {"cpu": 4}, "trainer": {"count": 2, "gpu": gpus("h100")}}), &before);
    // As many services as an SDL may have.
    let max_services = (0..256).map(|n| (format!("s{n}"), json!({"cpu": 1 + n % 16, "count": 1 + n % 2})));
    let largest = demand(&max_services.collect(), &before);
    for nodes in [100, 1000] {
        let (ledger, leases) = cluster(nodes);
        let fit =
            |demand| ProjectedCluster::new(&ledger, &before, Timestamp::UNIX_EPOCH, Requester::default()).fit(demand);
        let small_fit = median_milliseconds(101, || assert_eq!(fit(&small).1, []));
        let large_fit = median_milliseconds(101, || assert_eq!(fit(&large).1, []));
        let largest_fit = median_milliseconds(11, || fit(&largest));

        let plan = |after, allow_restarts| {
            let options = TuningOptions { allow_restarts, tighten_policies: false, can_resize: true };
            let goal = TuningGoal::new(after, options);
            let query = ForecastQuery { before: &before, goal, sample: Some(&small), now: Timestamp::UNIX_EPOCH };
            assert_eq!(query.forecast(&ledger.clone(), &leases).waves.iter().sum::<u32>() as usize, leases.len());
        };
        let in_place = median_milliseconds(5, || plan(&after, false));
        let restarting = median_milliseconds(5, || plan(&outdated, true));

        println!("{nodes} nodes, {} leases", leases.len());
        println!(
            "  fit: {small_fit:.2} ms for one service, {large_fit:.2} ms for three with GPUs, {largest_fit:.0} ms for 256"
        );
        println!("  tune plan: {in_place:.0} ms; {restarting:.0} ms if every template must be rendered again");
    }
}
