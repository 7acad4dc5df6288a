//! Admission against the real scheduler, on Node objects that have no kubelet.

use std::collections::BTreeMap;

use leasehold::LeaseId;
use proptest::{collection::vec, prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner};
use serde_json::{Value, json};

use crate::support::{
    assert_contains, cluster::Api, eventually, new_lease, plane::Plane, sdl::sdl, stand_in_kubelet::StandInKubelet,
    until,
};

crate::tests! {
    whatever_is_admitted_is_scheduled: ControlPlane, Alone, Full;
    spreading_by_default: ControlPlane, Alone, Benchmark;
    spreading_with_the_setting: ControlPlane, Alone, Benchmark;
    packing_by_default: ControlPlane, Alone, Benchmark;
    packing_with_the_setting: ControlPlane, Alone, Benchmark;
}

/// The shapes of node, each as its cores, GiB and GPUs, and the GPUs' model.
const NODES: [([i64; 3], &str); 5] =
    [([4, 8, 0], ""), ([8, 32, 0], ""), ([16, 32, 0], ""), ([8, 32, 2], "t4"), ([16, 64, 4], "a100")];
const NODE_COUNT: usize = 20;

/// The strategies of a scheduler, as `scheduler-scoring` names them. Akash's playbook sets the second.
const SPREADING: &str = "least-allocated";
const PACKING: &str = "most-allocated";
/// The default of `scheduler-scoring`, which allows for both.
const ANY: &str = "any";

/// A generated service.
#[derive(Debug, Clone)]
struct Service {
    /// One replica's cores, GiB and GPUs.
    size: [i64; 3],
    /// The GPU models that it accepts.
    models: Vec<&'static str>,
    count: usize,
}

fn lease() -> impl Strategy<Value = Vec<Service>> {
    let gpus = select(vec![
        (0, vec![]),
        (0, vec![]),
        (0, vec![]),
        (0, vec![]),
        (0, vec![]),
        (1, vec!["t4", "a100"]),
        (2, vec!["a100"]),
    ]);
    let service =
        (select(&[1, 1, 1, 2, 2, 4, 6][..]), select(&[1, 2, 2, 4, 8, 16][..]), gpus, select(&[1, 1, 1, 2, 3][..]));
    vec(
        service.prop_map(|(cpu, memory, (gpus, models), count)| Service { size: [cpu, memory, gpus], models, count }),
        1..4,
    )
}

fn document(services: &[Service]) -> String {
    let service = |(index, Service { size: [cpu, memory, gpus], models, count }): (usize, &Service)| {
        let models: Vec<Value> = models.iter().map(|model| json!({"model": model})).collect();
        let gpu = (*gpus > 0).then(|| json!({"units": gpus, "attributes": {"vendor": {"nvidia": models}}}));
        (format!("s{index}"), json!({"cpu": cpu, "memory": format!("{memory}Gi"), "gpu": gpu, "count": count}))
    };
    sdl(&services.iter().enumerate().map(service).collect())
}

/// What each node has left, in the form of [`NODES`].
type FreeRoom = Vec<([i64; 3], &'static str)>;

/// Whether any placement at all exists, by trying each.
fn could_fit(replicas: &[&Service], free: &mut FreeRoom, first_node: usize) -> bool {
    let Some((replica, rest)) = replicas.split_first() else { return true };
    for node in first_node..free.len() {
        let (before, model) = free[node];
        let after = [0, 1, 2].map(|resource| before[resource] - replica.size[resource]);
        if after.iter().any(|left| *left < 0) || !(replica.models.is_empty() || replica.models.contains(&model)) {
            continue;
        }
        // Replicas of one service are alike, so only one order of them is tried.
        let next_is_alike = rest.first().is_some_and(|next| std::ptr::eq(*next, *replica));
        free[node].0 = after;
        let fits = could_fit(rest, free, if next_is_alike { node } else { 0 });
        free[node].0 = before;
        if fits {
            return true;
        }
    }
    false
}

/// The leases that are admitted and not closed, by namespace.
type AdmittedLeases = BTreeMap<String, (LeaseId, Vec<Service>)>;

/// Waits until the scheduler has seen every replica. Gives the free room, and the leases with a pod that it turned
/// down.
fn settled(api: &Api, running: &AdmittedLeases) -> (FreeRoom, Vec<String>) {
    let expected: usize = running.values().flat_map(|(_, services)| services).map(|service| service.count).sum();
    let is_decided = |pod: &Value| {
        pod["spec"]["nodeName"].is_string() || pod["status"]["conditions"][0]["reason"] == "Unschedulable"
    };
    let pods = eventually("the scheduler has seen every pod", || {
        Some(api.list("/api/v1/pods")).filter(|pods| pods.len() == expected && pods.iter().all(is_decided))
    });
    let mut free: FreeRoom = NODES.into_iter().cycle().take(NODE_COUNT).collect();
    let mut missed = Vec::new();
    for pod in &pods {
        let number = |text: &Value| text.as_str()?.trim_start_matches(char::is_alphabetic).parse::<usize>().ok();
        let namespace = pod["metadata"]["namespace"].as_str().unwrap();
        let service = &running[namespace].1[number(&pod["spec"]["containers"][0]["name"]).unwrap()];
        match number(&pod["spec"]["nodeName"]) {
            Some(node) => {
                for (left, used) in free[node].0.iter_mut().zip(service.size) {
                    *left -= used;
                }
            }
            None => missed.push(namespace.to_owned()),
        }
    }
    missed.dedup();
    (free, missed)
}

/// Admission tries every order in which the scheduler can take up to three waiting services, so none of those may
/// be left over. With more it tries only some orders, and a miss is a matter of chance.
fn whatever_is_admitted_is_scheduled() {
    let needless_percent = send_seeded_leases(SPREADING, SPREADING, 160, 3);
    // 13% is usual. The scheduler's random choices move that by about 5 points in a sample of this size.
    assert!(needless_percent <= 30, "too many leases were refused that had a placement");
    send_seeded_leases(PACKING, ANY, 120, 3);
}

fn spreading_by_default() {
    measure(SPREADING, ANY);
}

fn spreading_with_the_setting() {
    measure(SPREADING, SPREADING);
}

fn packing_by_default() {
    measure(PACKING, ANY);
}

fn packing_with_the_setting() {
    measure(PACKING, PACKING);
}

/// Measures admission with no limit on the waiting services. `LEASEHOLD_SEEDED_LEASES` sets how many leases are tried.
fn measure(scheduler: &str, setting: &str) {
    let total = std::env::var("LEASEHOLD_SEEDED_LEASES").map_or(500, |count| count.parse().unwrap());
    send_seeded_leases(scheduler, setting, total, usize::MAX);
}

/// Sends `total` leases, and lets the scheduler catch up before more than `max_waiting` services would wait for it. Gives
/// the percentage of the refused ones that had a placement.
fn send_seeded_leases(scheduler: &str, setting: &str, total: usize, max_waiting: usize) -> usize {
    let plane = Plane::private("--no-node");
    if scheduler == PACKING {
        plane.apply_profile("playbook");
    }
    let _kubelet = StandInKubelet::for_scheduled_pods(&plane.api);
    plane.api.add_nvidia_runtime_class();
    for (index, ([cpu, memory, gpus], model)) in NODES.into_iter().cycle().take(NODE_COUNT).enumerate() {
        let mut labels = json!({"akash.network": "true"});
        if gpus > 0 {
            labels[format!("akash.network/capabilities.gpu.vendor.nvidia.model.{model}")] = gpus.to_string().into();
        }
        let size = json!({"cpu": cpu.to_string(), "memory": format!("{memory}Gi"), "nvidia.com/gpu": gpus.to_string()});
        plane.api.add_node(&format!("n{index}"), &size, &labels);
    }
    let daemon = plane.daemon(&format!("--cpu-commit-level 1 --log-level info --scheduler-scoring {setting}"));

    let mut seed = TestRunner::deterministic();
    let mut running = AdmittedLeases::new();
    let mut tried = 0;
    let mut refused = 0;
    let mut would_fit = 0;
    let mut misses = Vec::new();
    let mut refused_lately = 0;
    while tried < total {
        // Several are sent before the scheduler has placed any, so that admission must foresee it.
        let burst = vec(lease(), 1..=4.min(total - tried)).new_tree(&mut seed).unwrap().current();
        let mut turned_away = Vec::new();
        let mut waiting = 0;
        for services in burst {
            if waiting + services.len() > max_waiting {
                settled(&plane.api, &running);
                waiting = 0;
            }
            let id = new_lease();
            match daemon.try_deploy(&id, &document(&services)) {
                Ok(_) => {
                    waiting += services.len();
                    running.insert(id.namespace(), (id, services));
                }
                Err(refusal) => {
                    assert_contains(refusal.message(), "no room");
                    turned_away.push(services);
                }
            }
            tried += 1;
        }
        let (mut free, mut closing) = settled(&plane.api, &running);
        misses.extend(closing.iter().map(|namespace| format!("{:?}", running[namespace].1)));
        for services in &mut turned_away {
            services.sort_by_key(|service| std::cmp::Reverse((service.size[2], service.size)));
            let replicas: Vec<&Service> =
                services.iter().flat_map(|service| std::iter::repeat_n(service, service.count)).collect();
            would_fit += usize::from(could_fit(&replicas, &mut free, 0));
        }
        refused += turned_away.len();
        refused_lately += turned_away.len();
        if refused_lately >= 10 {
            let mut by_age: Vec<_> = running.iter().collect();
            by_age.sort_by_key(|(_, (id, _))| id.dseq());
            closing.extend(by_age.into_iter().step_by(3).map(|(namespace, _)| namespace.clone()));
            refused_lately = 0;
        }
        let mut closed = Vec::new();
        for namespace in &closing {
            if let Some(lease) = running.remove(namespace) {
                closed.push(lease);
            }
        }
        for (id, _) in &closed {
            daemon.run(&format!("close {id}"), "").ok();
        }
        let requested: i64 = running
            .values()
            .flat_map(|(_, services)| services)
            .flat_map(|service| std::iter::repeat_n(service.size[0] * 1000, service.count))
            .sum();
        until("the closed leases' room is free", || {
            closed.is_empty() || daemon.capacity()["totals"][0]["requested"] == requested
        });
    }
    eprintln!(
        "{scheduler} with scheduler-scoring {setting}, {tried} leases: {} admitted, {} of them missed; {refused} refused, {would_fit} of them would have fitted",
        tried - refused,
        misses.len()
    );
    assert!(misses.is_empty(), "{misses:?}");
    assert!(refused > tried / 10, "the cluster was never full");
    (would_fit * 100).div_ceil(refused)
}
