//! Backups and restores, as kubectl and Velero make them: each record comes back with a new uid, and with no status.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use super::World;
use crate::{
    builder::object::Kind,
    cluster::source::WatchSource,
    plan::deadlines::MAX_CLOCK_SKEW,
    record::{status::RevisionState, tenancy::LeaseRecord},
    simulator::{
        event::Hardening,
        invariants::{Invariant, InvariantResult, require},
        model::{Place, RECORDS},
    },
};

/// The most rounds that a daemon gets to act on an old backup.
const ROUNDS_AFTER_OLD_BACKUP: u32 = 12;
/// No one loses and restores a record within moments of a deploy.
const TIME_BEFORE_RESTORE: Duration = MAX_CLOCK_SKEW.saturating_add(Duration::from_secs(2));

impl World {
    /// Restores every record, and checks that the main lease's status has lost nothing.
    pub(super) fn restore(&mut self) -> InvariantResult {
        self.wait(TIME_BEFORE_RESTORE)?;
        // What a daemon cannot see or write, it cannot bring into agreement with its records before they are lost.
        if self.wire.refused_kind.is_some() || self.wire.forbidden_kind.is_some() || !self.wire.faults_are_past() {
            return Ok(());
        }
        let Some(before) = self.record() else { return Ok(()) };
        // A first deploy's fallback is in no checkpoint, and cannot be learned again without its revision.
        if before.checkpoint.is_none()
            && self.daemon.index.lease(&self.namespace).revision(before.spec.revision).is_none()
        {
            return Ok(());
        }
        let records = self.records(|_| true);
        self.replace_records(&records, &records);
        self.checker.note_restore(&self.wire.cluster);
        self.round(true)?;

        let Some(after) = self.record() else { return Ok(()) };
        require(lasting_part(&before) == lasting_part(&after), Invariant::RestoreLosesNothing, || {
            format!("the status was {}, and is {}", lasting_part(&before), lasting_part(&after))
        })?;
        self.settle()?;
        let was_settled = before.status.state_of(before.spec.revision) != RevisionState::Pending
            && !before.is_restored()
            && before.status.condition("Reconciled").is_some_and(|condition| condition.status == "True");
        let is_held = self.record().is_some_and(|record| record.is_restored());
        if is_held {
            self.reached.insert("a restored lease is held".into());
        }
        require(!(was_settled && is_held), Invariant::RestoreLosesNothing, || {
            "a lease that was at rest is held after a restore".into()
        })
    }

    pub(super) fn back_up(&mut self) {
        // Between a record's first two writes, nothing can tell a copy of it from the original.
        if self.record().is_some_and(|record| record.in_place_of_first_checkpoint().is_none()) {
            self.backup = self.records_of_main_lease();
        }
    }

    /// Puts the backup in place of the main lease's records, and checks that what runs stays as it is.
    pub(super) fn restore_old_backup(&mut self) -> InvariantResult {
        self.wait(TIME_BEFORE_RESTORE)?;
        let was_degraded = self.record().is_some_and(|record| record.status.phase == "Degraded");
        let running = self.running();
        // An update that is under way may go on, and a lease with no workload is made anew.
        let is_at_rest = self.record().is_some_and(|record| {
            record.status.state_of(record.spec.revision) != RevisionState::Pending && !record.is_restored()
        });
        let has_workload = running.keys().any(|(kind, _)| kind.is_workload());
        if !is_at_rest || !has_workload || self.backup.is_empty() || self.wire.refused_kind.is_some() {
            return Ok(());
        }
        let backup = std::mem::take(&mut self.backup);
        self.replace_records(&self.records_of_main_lease(), &backup);
        self.wire.faults.clear();
        for _ in 0..ROUNDS_AFTER_OLD_BACKUP {
            self.daemon.receive_watch_events(&mut self.wire.cluster);
            self.daemon.plan_due_leases(self.wire.cluster.now);
            self.daemon.act_on_plans(&mut self.wire);
            self.run_cluster();
        }
        if self.record().is_some_and(|record| record.is_restored()) {
            self.reached.insert("an old backup is held".into());
        }
        // An update that the backup has as pending is judged again, and if its pods crash now, it fails as any does.
        if was_degraded && self.record().is_some_and(|record| record.has_failed() && !record.is_restored()) {
            return Ok(());
        }
        let after = self.running();
        let changed = running.keys().chain(after.keys()).find(|key| running.get(key) != after.get(key));
        require(changed.is_none(), Invariant::OldBackupTakesNothingBack, || {
            let (kind, name) = changed.unwrap();
            format!("an old backup has changed {kind} {name}")
        })
    }

    /// The main lease's record, as the daemon has it.
    fn record(&self) -> Option<LeaseRecord> {
        self.daemon.index.lease(&self.namespace).readable_record().cloned()
    }

    /// The objects in the manifests namespace that are `wanted`.
    fn records(&self, wanted: impl Fn(&Place) -> bool) -> Vec<(Place, Value)> {
        let all = self.wire.cluster.objects.iter().filter(|(place, _)| place.namespace == RECORDS && wanted(place));
        all.map(|(place, object)| (place.clone(), object.clone())).collect()
    }

    fn records_of_main_lease(&self) -> Vec<(Place, Value)> {
        self.records(|place| place.name.starts_with(self.namespace.as_str()))
    }

    /// Deletes the `old` records and creates the `new` ones, while no daemon runs.
    fn replace_records(&mut self, old: &[(Place, Value)], new: &[(Place, Value)]) {
        let cluster = &mut self.wire.cluster;
        for (place, _) in old {
            cluster.delete(place, false);
        }
        for (place, record) in new {
            let mut record = record.clone();
            if place.source == WatchSource::Tenancies {
                record.as_object_mut().unwrap().remove("status");
            }
            cluster.create(place, record).unwrap();
        }
        self.restart_daemon();
    }

    /// What the main lease's tenant would notice a change of: its workloads' pods, its Services and its routes.
    fn running(&self) -> BTreeMap<(Kind, String), Value> {
        let mut running = BTreeMap::new();
        for kind in [Kind::Deployment, Kind::StatefulSet, Kind::Service, Kind::Ingress, Kind::HttpRoute] {
            for (name, object) in self.wire.cluster.list(kind, &self.namespace) {
                let spec = &object["spec"];
                let noticed = if kind.is_workload() {
                    json!([spec["replicas"], hardened(&spec["template"])])
                } else {
                    spec.clone()
                };
                running.insert((kind, name.into()), noticed);
            }
        }
        running
    }
}

/// A pod template with each removed field put back. A restored revision lets the daemon make that repair at last.
fn hardened(template: &Value) -> Value {
    let mut workload = json!({"spec": {"template": template}});
    for (parent, name) in Hardening::ALL.map(Hardening::place) {
        workload.pointer_mut(parent).unwrap()[name] = false.into();
    }
    workload
}

/// What a restore must keep of a status: the verdicts, the fallback, each canary's step, and the node ports.
fn lasting_part(LeaseRecord { status, .. }: &LeaseRecord) -> Value {
    let verdicts: Vec<_> = status.revisions.iter().map(|revision| (revision.number, revision.state)).collect();
    let steps: Vec<_> = status.rollouts.values().map(|canary| (canary.stage, canary.position.step)).collect();
    json!([status.deployed, verdicts, status.fallback, steps, status.node_ports])
}
