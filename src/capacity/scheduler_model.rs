//! Admission against a model of kube-scheduler 1.34 that takes pods in any order and breaks ties at random.

use jiff::Timestamp;
use proptest::{collection::vec, prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner};
use serde_json::{Value, json};

use super::{
    allocation::{Allocation, Batch, ScheduledPod},
    ledger::Ledger,
    ledger_object::LedgerObject,
    projection::{ProjectedCluster, Requester},
    scoring::Scoring,
    tests::node,
};
use crate::{
    lease::LeaseNamespace,
    manifest::service::ServiceName,
    observed::node::Node,
    resources::{
        amounts::{Amounts, Resource, round_down, to_float},
        shape::{NodeRequirements, Shape},
    },
    settings::Settings,
};

/// The sizes of the nodes, each in cores, GiB and GPUs.
const SIZES: [[i64; 3]; 5] = [[4, 8, 0], [8, 32, 0], [16, 32, 0], [8, 32, 2], [16, 64, 4]];
const NODES: usize = 20;
const ROUNDS: usize = 2000;

fn size([cores, gibibytes, gpus]: [i64; 3]) -> Value {
    json!({"cpu": cores.to_string(), "memory": format!("{gibibytes}Gi"), "nvidia.com/gpu": gpus.to_string()})
}

/// A lease of up to three services, all pending.
fn lease() -> impl Strategy<Value = Allocation> {
    let sizes =
        [select(&[1, 1, 1, 2, 2, 4, 6][..]), select(&[1, 2, 2, 4, 8, 16][..]), select(&[0, 0, 0, 0, 0, 1, 2][..])];
    vec((sizes, select(&[1, 1, 1, 2, 3][..])), 1..4).prop_map(|services| {
        let batch = |(number, (sizes, count)): (usize, ([i64; 3], u32))| {
            let requests = Amounts::read(&size(sizes));
            let needs = NodeRequirements { terms: vec![Vec::new()], ..NodeRequirements::default() };
            Batch {
                service: ServiceName::new(number.to_string()),
                shape: Shape { requests, limits: requests, needs: needs.into() },
                count,
            }
        };
        Allocation { pending: services.into_iter().enumerate().map(batch).collect(), ..Allocation::default() }
    })
}

/// The ledger under test, beside the state of the modelled scheduler.
struct ModelCluster {
    ledger: Ledger,
    /// Each node's size, and what is free of it.
    nodes: Vec<(Amounts, Amounts)>,
    leases: Vec<(LeaseNamespace, Allocation)>,
    seed: TestRunner,
    scoring: Scoring,
}

impl ModelCluster {
    fn new(scoring: Scoring) -> Self {
        let mut ledger = Ledger::default();
        let mut nodes = Vec::new();
        for (number, size) in SIZES.into_iter().cycle().take(NODES).map(size).enumerate() {
            let name = number.to_string();
            ledger.set_object(&name, Some(LedgerObject::Node(Node::read(&node(&name, &size, &json!({}))).into())));
            nodes.push((Amounts::read(&size), Amounts::read(&size)));
        }
        Self { ledger, nodes, leases: Vec::new(), seed: TestRunner::deterministic(), scoring }
    }

    fn draw<T>(&mut self, strategy: impl Strategy<Value = T>) -> T {
        strategy.new_tree(&mut self.seed).unwrap().current()
    }

    /// The indexes of the lease and of the batch of each pending replica.
    fn pending(&self) -> Vec<(usize, usize)> {
        let batches = self.leases.iter().enumerate().flat_map(|(lease, (_, allocation))| {
            allocation.pending.iter().enumerate().map(move |(index, batch)| ((lease, index), batch.count))
        });
        batches.flat_map(|(place, count)| std::iter::repeat_n(place, count as usize)).collect()
    }

    /// The nodes with the highest sum of NodeResourcesFit, BalancedAllocation and twice PodTopologySpread.
    fn best_nodes(&self, allocation: &Allocation, batch: &Batch) -> Vec<usize> {
        let requests = batch.shape.requests;
        let feasible: Vec<usize> = (0..NODES).filter(|node| self.nodes[*node].1.covers(&requests)).collect();
        let crowding = |node: &usize| {
            let here = allocation.pods.iter().filter(|pod| pod.node == node.to_string());
            let siblings = here.filter(|pod| pod.replica_of.as_ref() == Some(&batch.service)).count();
            round_down(
                to_float(siblings.try_into().unwrap()) * to_float((feasible.len() + 2).try_into().unwrap()).ln() + 2.5,
            )
        };
        let least_crowding = feasible.iter().map(crowding).min();
        let most_crowding = feasible.iter().map(crowding).max();
        let score = |node: &usize| {
            let (size, free) = self.nodes[*node];
            let free_fraction = |resource| to_float((free - requests).get(resource)) / to_float(size.get(resource));
            let cpu = free_fraction(Resource::Cpu);
            let memory = free_fraction(Resource::Memory);
            let spread =
                100 * (most_crowding.unwrap() + least_crowding.unwrap() - crowding(node)) / most_crowding.unwrap();
            let fit = match self.scoring {
                Scoring::LeastAllocated => i64::midpoint(round_down(cpu * 100.0), round_down(memory * 100.0)),
                Scoring::MostAllocated => {
                    // The weights of `tests/profiles/playbook/scheduler.yaml`. No pod here asks for ephemeral storage.
                    let used = |free_fraction: f64| round_down(100.0 - free_fraction * 100.0);
                    let gpu_weight = if requests.get(Resource::NvidiaGpu) > 0 { 10 } else { 0 };
                    let gpus = if gpu_weight > 0 { used(free_fraction(Resource::NvidiaGpu)) } else { 0 };
                    (used(cpu) + used(memory) + gpu_weight * gpus) / (3 + gpu_weight)
                }
            };
            fit + round_down(100.0 - (cpu - memory).abs() * 50.0) + 2 * spread
        };
        let top = feasible.iter().map(score).max();
        feasible.iter().copied().filter(|node| Some(score(node)) == top).collect()
    }

    /// Schedules any one replica. Returns false if it finds no node.
    fn schedule_one(&mut self) -> bool {
        let (lease, batch) = self.draw(select(self.pending()));
        let nodes = self.best_nodes(&self.leases[lease].1, &self.leases[lease].1.pending[batch]);
        if nodes.is_empty() {
            return false;
        }
        let node = self.draw(select(nodes));
        let (name, allocation) = &mut self.leases[lease];
        let Batch { service, shape, count } = &mut allocation.pending[batch];
        *count -= 1;
        self.nodes[node].1 -= shape.requests;
        allocation.pods.push(ScheduledPod {
            node: node.to_string(),
            requests: shape.requests,
            limits: shape.limits,
            replica_of: Some(service.clone()),
        });
        allocation.pending.retain(|batch| batch.count > 0);
        self.ledger.set_allocation(name, allocation.clone());
        true
    }

    fn close_a_third(&mut self) {
        for index in (0..self.leases.len()).step_by(3).rev() {
            let (name, allocation) = self.leases.remove(index);
            for pod in allocation.pods {
                self.nodes[pod.node.parse::<usize>().unwrap()].1 += pod.requests;
            }
            self.ledger.set_allocation(&name, Allocation::default());
        }
    }
}

#[test]
fn whatever_is_admitted_finds_a_node_under_a_spreading_scheduler() {
    admit_and_schedule(Scoring::LeastAllocated);
}

#[test]
fn whatever_is_admitted_finds_a_node_under_a_packing_scheduler() {
    admit_and_schedule(Scoring::MostAllocated);
}

/// Admits leases with the default settings, which do not tell how the scheduler scores.
fn admit_and_schedule(scoring: Scoring) {
    let mut cluster = ModelCluster::new(scoring);
    let settings = Settings::default();
    let mut admitted = 0;
    let mut refused = 0;
    for round in 0..ROUNDS {
        let refused_before = refused;
        for allocation in cluster.draw(vec(lease(), 1..=4)) {
            let projected =
                ProjectedCluster::new(&cluster.ledger, &settings, Timestamp::UNIX_EPOCH, Requester::default());
            if projected.shortfalls(&allocation).is_empty() {
                admitted += 1;
                let name = LeaseNamespace::from(admitted.to_string().as_str());
                cluster.ledger.set_allocation(&name, allocation.clone());
                cluster.leases.push((name, allocation));
            } else {
                refused += 1;
            }
            let pending = cluster.pending().len();
            for _ in 0..cluster.draw(0..=pending / 2) {
                assert!(cluster.schedule_one(), "a replica has no node in round {round}");
            }
        }
        while !cluster.pending().is_empty() {
            assert!(cluster.schedule_one(), "a replica has no node in round {round}");
        }
        if refused / 10 > refused_before / 10 {
            cluster.close_a_third();
        }
    }
    eprintln!("{admitted} admitted, {refused} refused");
    assert!(admitted > refused && refused > admitted / 2, "the cluster was never full, or too much was refused");
}
