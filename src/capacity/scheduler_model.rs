//! Admission against a model of kube-scheduler 1.34 that takes pods in any order and breaks ties at random.

use proptest::{collection::vec, prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner};
use serde_json::json;

use super::{
    allocation::{Allocation, Batch, ScheduledPod},
    fit::{ProjectedCluster, Requester},
    ledger::Ledger,
    supply::Supply,
    tests::node,
};
use crate::{
    observed::node::Node,
    resources::{
        amounts::{Amounts, Resource, real, whole},
        shape::{NodeRequirements, Shape},
    },
    settings::Settings,
};

/// Cores, GiB and cards.
const SIZES: [[i64; 3]; 5] = [[4, 8, 0], [8, 32, 0], [16, 32, 0], [8, 32, 2], [16, 64, 4]];
const NODES: usize = 20;
const ROUNDS: usize = 2000;

fn size([cores, gibibytes, gpus]: [i64; 3]) -> serde_json::Value {
    json!({"cpu": cores.to_string(), "memory": format!("{gibibytes}Gi"), "nvidia.com/gpu": gpus.to_string()})
}

fn lease() -> impl Strategy<Value = Allocation> {
    let sizes =
        [select(&[1, 1, 1, 2, 2, 4, 6][..]), select(&[1, 2, 2, 4, 8, 16][..]), select(&[0, 0, 0, 0, 0, 1, 2][..])];
    vec((sizes, select(&[1, 1, 1, 2, 3][..])), 1..4).prop_map(|services| {
        let batch = |(number, (sizes, count)): (usize, ([i64; 3], u32))| {
            let (requests, needs) = (
                Amounts::read(&size(sizes)),
                NodeRequirements { terms: vec![Vec::new()], ..NodeRequirements::default() },
            );
            Batch {
                service: number.to_string(),
                shape: Shape { requests, limits: requests, needs: needs.into() },
                count,
            }
        };
        Allocation { waiting: services.into_iter().enumerate().map(batch).collect(), ..Allocation::default() }
    })
}

struct World {
    ledger: Ledger,
    /// Each node's size, and what is free of it.
    nodes: Vec<(Amounts, Amounts)>,
    leases: Vec<(String, Allocation)>,
    seed: TestRunner,
}

impl World {
    fn new() -> Self {
        let (mut ledger, mut nodes) = (Ledger::default(), Vec::new());
        for (number, size) in SIZES.into_iter().cycle().take(NODES).map(size).enumerate() {
            let name = number.to_string();
            ledger.supply(&name, Some(Supply::Node(Node::read(&node(&name, &size, &json!({}))).into())));
            nodes.push((Amounts::read(&size), Amounts::read(&size)));
        }
        Self { ledger, nodes, leases: Vec::new(), seed: TestRunner::deterministic() }
    }

    fn draw<T>(&mut self, strategy: impl Strategy<Value = T>) -> T {
        strategy.new_tree(&mut self.seed).unwrap().current()
    }

    /// The lease and the batch of each replica that waits.
    fn waiting(&self) -> Vec<(usize, usize)> {
        let batches = self.leases.iter().enumerate().flat_map(|(lease, (_, allocation))| {
            allocation.waiting.iter().enumerate().map(move |(batch, it)| ((lease, batch), it.count))
        });
        batches.flat_map(|(place, count)| std::iter::repeat_n(place, count as usize)).collect()
    }

    /// The nodes with the highest sum of LeastAllocated, BalancedAllocation and twice PodTopologySpread.
    fn best_nodes(&self, allocation: &Allocation, batch: &Batch) -> Vec<usize> {
        let requests = batch.shape.requests;
        let feasible: Vec<usize> = (0..NODES).filter(|node| self.nodes[*node].1.covers(&requests)).collect();
        let crowding = |node: &usize| {
            let here = allocation.pods.iter().filter(|pod| pod.node == node.to_string());
            let siblings = here.filter(|pod| pod.replica_of.as_ref() == Some(&batch.service)).count();
            whole(real(siblings.try_into().unwrap()) * real((feasible.len() + 2).try_into().unwrap()).ln() + 2.5)
        };
        let (least, max) = (feasible.iter().map(crowding).min(), feasible.iter().map(crowding).max());
        let score = |node: &usize| {
            let (size, free) = self.nodes[*node];
            let [cpu, memory] =
                [Resource::Cpu, Resource::Memory].map(|r| real((free - requests).get(r)) / real(size.get(r)));
            let spread = 100 * (max.unwrap() + least.unwrap() - crowding(node)) / max.unwrap();
            i64::midpoint(whole(cpu * 100.0), whole(memory * 100.0))
                + whole(100.0 - (cpu - memory).abs() * 50.0)
                + 2 * spread
        };
        let top = feasible.iter().map(score).max();
        feasible.iter().copied().filter(|node| Some(score(node)) == top).collect()
    }

    /// Schedules any one replica. False if it finds no node.
    fn schedule_one(&mut self) -> bool {
        let (lease, batch) = self.draw(select(self.waiting()));
        let nodes = self.best_nodes(&self.leases[lease].1, &self.leases[lease].1.waiting[batch]);
        if nodes.is_empty() {
            return false;
        }
        let (node, (name, allocation)) = (self.draw(select(nodes)), &mut self.leases[lease]);
        let Batch { service, shape, count } = &mut allocation.waiting[batch];
        *count -= 1;
        self.nodes[node].1 -= shape.requests;
        let (requests, limits, replica_of) = (shape.requests, shape.limits, Some(service.clone()));
        allocation.pods.push(ScheduledPod { node: node.to_string(), requests, limits, replica_of });
        allocation.waiting.retain(|batch| batch.count > 0);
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
fn whatever_is_admitted_finds_a_node_in_any_order_and_with_any_ties() {
    let (mut world, settings) = (World::new(), Settings::default());
    let (mut admitted, mut refused) = (0, 0);
    for round in 0..ROUNDS {
        let refused_before = refused;
        for allocation in world.draw(vec(lease(), 1..=4)) {
            let projected =
                ProjectedCluster::new(&world.ledger, &settings, jiff::Timestamp::UNIX_EPOCH, Requester::default());
            if projected.shortfalls(&allocation).is_empty() {
                admitted += 1;
                world.ledger.set_allocation(&admitted.to_string(), allocation.clone());
                world.leases.push((admitted.to_string(), allocation));
            } else {
                refused += 1;
            }
            let waiting = world.waiting().len();
            for _ in 0..world.draw(0..=waiting / 2) {
                assert!(world.schedule_one(), "a replica has no node in round {round}");
            }
        }
        while !world.waiting().is_empty() {
            assert!(world.schedule_one(), "a replica has no node in round {round}");
        }
        if refused / 10 > refused_before / 10 {
            world.close_a_third();
        }
    }
    eprintln!("{admitted} admitted, {refused} refused");
    assert!(admitted > refused && refused > admitted / 2, "the cluster was never full, or too much was refused");
}
