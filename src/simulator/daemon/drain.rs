//! Stores commands about nodes, and drives their drains.

use jiff::Timestamp;
use serde_json::Value;

use super::{Daemon, Wire};
use crate::{
    builder::object::Kind,
    cluster::{client::KubeError, source::WatchSource},
    drain::{
        command::{self, DrainCommand, NodeChange},
        survey::Surveyor,
    },
    simulator::model::{Place, pod::merge},
};

impl Daemon {
    /// Makes one attempt to decide and store a command about the node called `name`.
    pub fn control_node(&self, wire: &mut Wire, name: &str, command: DrainCommand) -> Result<(), String> {
        let node = self.index.ledger().node(name).unwrap().clone();
        let change = command::decide(command, &node, wire.cluster.now).map_err(|refusal| refusal.to_string())?;
        self.change_node(wire, name, change).map_err(|error| error.to_string())
    }

    fn change_node(&self, wire: &mut Wire, name: &str, change: Option<NodeChange>) -> Result<(), KubeError> {
        let Some(patch) = change.as_ref().map(NodeChange::patch) else { return Ok(()) };
        let place = Place::node(name);
        let version = self.index.version_of_node(name).unwrap().to_string();
        self.write(wire, &place, |cluster| {
            cluster.require(&place, "resourceVersion", &version)?;
            cluster.update(&place, |node| {
                merge(&mut node["spec"], &patch["spec"]);
                let annotations = patch["metadata"]["annotations"].as_object().unwrap().clone();
                node["metadata"]["annotations"] =
                    annotations.into_iter().filter(|(_, value)| !value.is_null()).collect();
            })
        })
    }

    /// One round of the drain controller.
    pub fn drive_drains(&self, wire: &mut Wire) -> Result<(), KubeError> {
        let now = wire.cluster.now;
        let mut names = self.index.nodes_with_maintenance();
        names.sort();
        for name in names {
            let due = command::due(self.index.ledger().node(&name).unwrap(), now);
            self.change_node(wire, &name, due)?;

            let leases = self.index.leases();
            let settings = &self.index.environment().settings;
            let survey = {
                let ledger = self.index.ledger();
                Surveyor { leases: &leases, ledger: &ledger, settings, now }.survey(ledger.node(&name).unwrap())
            };
            let Some(found) = survey.movable().next() else { continue };
            wire.send(&Place::of(Kind::Pod, &found.namespace, ""), &Value::Null, |cluster| {
                cluster.drain_pod(&found.pod.uid);
                Ok(())
            })?;
            self.index.mark_deleted(&found.namespace, WatchSource::Objects(Kind::Pod), &found.pod.name, &found.pod.uid);
        }
        Ok(())
    }

    /// When the next announced drain begins.
    pub(super) fn next_drain_wake(&self) -> Option<Timestamp> {
        let names = self.index.nodes_with_maintenance();
        let all = names.iter().filter_map(|name| self.index.ledger().node(name)?.maintenance());
        all.filter(|maintenance| !maintenance.has_started).map(|maintenance| maintenance.at).min()
    }
}
