//! What happens to nodes.

use std::time::Duration;

use super::World;
use crate::{
    base::time::add_duration,
    drain::command::DrainCommand,
    simulator::{
        event::{NodeEvent, Nodes},
        model::Place,
    },
};

/// How long before a drain it is announced.
const NOTICE: Duration = Duration::from_mins(10);

impl World {
    pub(super) fn affect_nodes(&mut self, nodes: Nodes, event: NodeEvent) {
        let cluster = &self.wire.cluster;
        if !cluster.has_several_nodes() {
            return;
        }
        let names: Vec<String> = match nodes {
            Nodes::All => cluster.nodes().map(|(name, _)| name.into()).collect(),
            Nodes::Of(service) => {
                let pods =
                    cluster.pods_in(&self.namespace).filter(|pod| pod.service() == Some(service) && pod.is_active());
                pods.filter_map(|pod| pod.node.clone()).take(1).collect()
            }
        };
        for name in names {
            self.affect_node(&name, event);
        }
        self.checker.note_node_event();
    }

    fn affect_node(&mut self, name: &str, event: NodeEvent) {
        let place = Place::node(name);
        let cluster = &mut self.wire.cluster;
        let command = match event {
            NodeEvent::Cordon => {
                return cluster.update(&place, |node| node["spec"]["unschedulable"] = true.into()).unwrap();
            }
            NodeEvent::Lose => return cluster.set_lost(name, true),
            NodeEvent::Drain => DrainCommand::Drain(None),
            NodeEvent::Announce => DrainCommand::Drain(Some(add_duration(cluster.now, NOTICE))),
            NodeEvent::Mend => DrainCommand::Undrain,
        };
        if let Err(refusal) = self.daemon.control_node(&mut self.wire, name, command) {
            self.wire.shown.push(refusal);
        }
        if event == NodeEvent::Mend {
            let cluster = &mut self.wire.cluster;
            cluster.set_lost(name, false);
            cluster.update(&place, |node| node["spec"]["unschedulable"] = false.into()).unwrap();
        }
    }
}
