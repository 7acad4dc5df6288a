//! The situations that a sequence has reached. A search that reached none would keep every invariant and show nothing.

use super::World;
use crate::{
    builder::object::Kind,
    lease::LeaseNamespace,
    record::{status::RECLAIMING, tenancy::DesiredState, tuning::Direction},
    simulator::{event::Lease, tenant_file::HOST},
    status::summary,
};

/// The situations that the first few hundred seeds must reach: states, reasons for failure, and a few more.
pub const SITUATIONS: [&str; 33] = [
    "Aborted",
    "Analysis",
    "Closed",
    "Crashing",
    "Degraded",
    "ImagePull",
    "Job",
    "Stalled",
    "a background analysis has failed",
    "a background analysis runs",
    "a block has suspended a lease",
    "a canary awaits promotion",
    "a canary is paused",
    "a canary is suspended",
    "a canary was promoted",
    "a hostname is contested",
    "a hostname is the other lease's",
    "a lease was restarted by tuning",
    "a lease was resized",
    "a lease waits for a watch",
    "a node is drained",
    "a notice has outlasted the daemon",
    "a pod is stuck on a lost node",
    "a restored lease is held",
    "an adopted lease was updated",
    "an experiment has failed",
    "an experiment runs",
    "an old backup is held",
    "an update is suspended",
    "an update waits for a node",
    "a volume is in use",
    "the autopilot has lowered a level",
    "the autopilot has raised a level",
];

impl World {
    /// Notes the main lease's state, the reasons of its failures, and the other [`SITUATIONS`] that hold now.
    pub(super) fn note_situations(&mut self) {
        let observed = self.daemon.index.lease(&self.namespace);
        let Some(record) = observed.readable_record() else { return };
        let spec = &record.spec;
        let status = &record.status;
        let is_suspended = spec.state == DesiredState::Suspended;
        let has_canary = !status.rollouts.is_empty();
        let is_updated = status.deployed > Some(1);
        let entry = spec.revisions.iter().find(|entry| Some(entry.number) == status.deployed);
        let holder = self.daemon.index.holder(&(Kind::ProviderHost, HOST.into()));
        let direction = self.daemon.tuning().spec.change.as_ref().and_then(|change| change.automatic);
        let failure = summary::failure_message(record, status).unwrap_or_default();
        let situations = [
            ("a hostname is contested", !spec.contested.is_empty()),
            ("an experiment runs", status.rollouts.values().any(|canary| canary.experiment.is_some())),
            ("an experiment has failed", failure.contains("of its experiment failed")),
            (
                "a background analysis runs",
                status.rollouts.values().any(|canary| !canary.background_results.is_empty()),
            ),
            ("a background analysis has failed", failure.contains("of its background analysis failed")),
            ("the autopilot has lowered a level", direction == Some(Direction::Down)),
            ("the autopilot has raised a level", direction == Some(Direction::Up)),
            ("a block has suspended a lease", is_suspended && spec.reason.contains("blocked")),
            ("a canary awaits promotion", status.reason == "AwaitingPromotion"),
            ("a canary is paused", has_canary && !is_suspended),
            ("a canary is suspended", has_canary && is_suspended),
            ("a canary was promoted", entry.is_some_and(|entry| !entry.allowance.canaries.is_empty())),
            (
                "a hostname is the other lease's",
                !spec.hosts.is_empty() && holder == Some(LeaseNamespace::of(&Lease::Twin.id())),
            ),
            (
                "a lease was restarted by tuning",
                spec.tuned.as_ref().is_some_and(|tuned| tuned.restarted_from.is_some()),
            ),
            ("a lease was resized", !spec.requests.is_empty()),
            ("an adopted lease was updated", spec.adopted.is_some() && is_updated),
            ("an update is suspended", is_suspended && status.deployed != Some(spec.revision)),
            ("a lease waits for a watch", summary::message(&observed).contains("cannot watch")),
            ("an update waits for a node", summary::message(&observed).contains("stops no pod")),
            (
                "a pod is stuck on a lost node",
                observed.pods.values().any(|pod| pod.deleting && observed.is_on_lost_node(pod)),
            ),
            (
                "a node is drained",
                !self.daemon.index.nodes_with_maintenance().is_empty() && observed.troubled_nodes.is_empty(),
            ),
            ("a notice has outlasted the daemon", observed.chain.is_none() && status.condition(RECLAIMING).is_some()),
            ("a volume is in use", !self.wire.cluster.used_volumes.is_empty()),
        ];
        let current = situations.into_iter().filter(|(_, holds)| *holds).map(|(name, _)| name);
        let failures = status.revisions.iter().filter_map(|revision| Some(revision.failure.as_ref()?.reason.as_str()));
        self.reached.extend(current.chain(failures).chain([status.phase.as_str()]).map(String::from));
    }
}
