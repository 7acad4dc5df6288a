//! Sends the daemon's writes to the model, through the faults that the sequence has set.

use serde_json::{Value, json};

use super::Daemon;
use crate::{
    builder::{Object, object::Kind},
    cluster::{client::KubeError, index::Origin, source::WatchSource},
    intake::change::RecordChange,
    lease::LeaseNamespace,
    plan::{
        operation::{Action, CreateMethod, Existing, PatchedField, Propagation, Subject},
        ranks,
    },
    record::{checkpoint::CHECKPOINT_ANNOTATION, status::PendingEvent, tenancy::LeaseRecord},
    simulator::{
        event::Fault,
        model::{Cluster, Place, RECORDS, api_server::refusal, pod::merge},
    },
};

/// The daemon's simulated connection to the cluster, with a log of its writes.
#[derive(Default)]
pub struct Wire {
    pub cluster: Cluster,
    /// Each fault, by the number of the write that meets it.
    pub faults: Vec<(u32, Fault)>,
    /// The kind of which a webhook refuses every write.
    pub refused_kind: Option<Kind>,
    /// The kind that the daemon may not watch.
    pub forbidden_kind: Option<Kind>,
    /// The daemon has been killed, so nothing more that it sends arrives.
    pub is_cut: bool,
    /// How many writes have been sent.
    pub writes: u32,
    /// The Events that have been published and not yet checked, each with its lease's namespace.
    pub published: Vec<(String, PendingEvent)>,
    /// The errors, refusals and statuses that have been shown and not yet checked.
    pub shown: Vec<String>,
}

impl Wire {
    /// Whether no write is still to meet a fault.
    pub fn faults_are_past(&self) -> bool {
        self.faults.iter().all(|(number, _)| *number < self.writes)
    }

    /// Sends one write. A refusal quotes the `body`, as a real API server's may.
    pub(super) fn send(
        &mut self,
        place: &Place,
        body: &Value,
        write: impl FnOnce(&mut Cluster) -> Result<(), KubeError>,
    ) -> Result<Option<Value>, KubeError> {
        let lost = || KubeError::Unreachable("the connection was reset".into());
        if self.is_cut {
            return Err(lost());
        }
        let fault = self.faults.iter().find(|(number, _)| *number == self.writes).map(|(_, fault)| *fault);
        self.writes += 1;
        self.is_cut = matches!(fault, Some(Fault::KilledBefore | Fault::KilledAfter));
        let quoted = || body.pointer("/spec/template/spec/containers/0/env").unwrap_or(&Value::Null);
        match fault {
            Some(Fault::KilledBefore) => return Err(lost()),
            Some(Fault::Unavailable) => return Err(refusal(503, "try again")),
            Some(Fault::Invalid) => return Err(refusal(422, format!("invalid value: {}", quoted()))),
            _ => {}
        }
        if place.namespace != RECORDS
            && self.refused_kind.is_some_and(|kind| place.source == WatchSource::Objects(kind))
        {
            return Err(refusal(403, "a webhook denied the request"));
        }
        let written = write(&mut self.cluster);
        if fault.is_some() {
            return Err(lost());
        }
        written.map(|()| self.cluster.reply(place))
    }

    /// Sends an Event about the lease in `namespace`.
    pub(super) fn publish(&mut self, namespace: &str, notice: &PendingEvent) -> Result<(), KubeError> {
        let mut has_arrived = false;
        let reply = self.send(&Place::record(WatchSource::Nodes, "event"), &Value::Null, |_| {
            has_arrived = true;
            Ok(())
        });
        if has_arrived {
            self.published.push((namespace.into(), notice.clone()));
        }
        reply.map(drop)
    }
}

/// Where the model keeps an object that the lease in `namespace` has.
fn place_of(namespace: &str, existing: &Existing) -> Place {
    match existing.subject {
        Subject::Object(kind) => Place::of(kind, namespace, &existing.name),
        Subject::Revision => Place::record(WatchSource::Objects(Kind::Secret), &existing.name),
        Subject::Tenancy => Place::record(WatchSource::Tenancies, &existing.name),
    }
}

/// How far an operation has got.
#[derive(PartialEq)]
pub(super) enum Progress {
    /// What comes after it may run.
    Done,
    /// The request went through, and its effect takes time.
    Begun,
    /// It is a wait, for which nothing is sent.
    Waiting,
}

impl Daemon {
    /// Sends a write, and puts its reply in the index.
    pub(super) fn write(
        &self,
        wire: &mut Wire,
        place: &Place,
        write: impl FnOnce(&mut Cluster) -> Result<(), KubeError>,
    ) -> Result<(), KubeError> {
        if let Some(reply) = wire.send(place, &Value::Null, write)? {
            self.index.put(place.source, &reply, Origin::Read);
        }
        Ok(())
    }

    /// Sends the request that `action` stands for, as the real executor does.
    pub(super) fn perform(
        &self,
        wire: &mut Wire,
        namespace: &LeaseNamespace,
        action: &Action,
    ) -> Result<Progress, KubeError> {
        match action {
            Action::Create { object, method } => self.write_object(wire, namespace, object, *method)?,
            Action::Update(object) => self.write_object(wire, namespace, object, CreateMethod::ServerSideApply)?,
            Action::Delete { target, propagation } => self.delete(wire, namespace, target, *propagation)?,
            Action::Recreate { target, propagation } => {
                self.delete(wire, namespace, target, *propagation)?;
                return Ok(Progress::Begun);
            }
            Action::ForceDelete(pod) => {
                wire.send(&Place::of(Kind::Pod, namespace, ""), &Value::Null, |cluster| {
                    cluster.force_delete_pod(&pod.uid);
                    Ok(())
                })?;
                self.index.mark_deleted_within(namespace, &pod.name, &pod.uid, 0);
            }
            // A pod of the model stops at the kubelet's next step, whatever its grace period.
            Action::DeleteWithin { pod, seconds } => {
                self.delete(wire, namespace, pod, Propagation::Background)?;
                self.index.mark_deleted_within(namespace, &pod.name, &pod.uid, *seconds);
            }
            Action::Patch { target, fields } => self.patch_fields(wire, namespace, target, fields)?,
            // The model has no field managers.
            Action::TakeOver(target) => self.patch_fields(wire, namespace, target, &[])?,
            Action::Rank { pod, rank } => self.write(wire, &place_of(namespace, pod), |cluster| {
                cluster.edit_pod(&pod.uid, |pod| merge(&mut pod.annotations, &ranks::annotations(*rank)));
                Ok(())
            })?,
            Action::Resize { pod, container, requests } => self.write(wire, &place_of(namespace, pod), |cluster| {
                let patch = requests.patch(container);
                cluster.edit_pod(&pod.uid, |pod| {
                    pod.requests = patch["spec"]["containers"][0]["resources"]["requests"].clone();
                });
                Ok(())
            })?,
            Action::MarkRevision { .. } => {}
            Action::AwaitPresence { .. }
            | Action::AwaitReadiness { .. }
            | Action::AwaitAbsence { .. }
            | Action::AwaitWatch { .. }
            | Action::AwaitNode(_)
            | Action::AwaitStep { .. } => {
                return Ok(Progress::Waiting);
            }
        }
        Ok(Progress::Done)
    }

    fn write_object(
        &self,
        wire: &mut Wire,
        namespace: &LeaseNamespace,
        object: &Object,
        method: CreateMethod,
    ) -> Result<(), KubeError> {
        let place = Place::of(object.kind, namespace, &object.name);
        let reply = wire.send(&place, &object.body, |cluster| match method {
            CreateMethod::Plain => cluster.create(&place, object.body.clone()),
            CreateMethod::ServerSideApply => cluster.apply(&place, object.body.clone()),
        })?;
        self.index.put(place.source, &reply.unwrap(), Origin::Write);
        Ok(())
    }

    fn patch_fields(
        &self,
        wire: &mut Wire,
        namespace: &LeaseNamespace,
        existing: &Existing,
        fields: &[PatchedField],
    ) -> Result<(), KubeError> {
        let place = place_of(namespace, existing);
        self.write(wire, &place, |cluster| {
            cluster.require(&place, "uid", &existing.uid)?;
            cluster.update(&place, |object| {
                for PatchedField { pointer, value } in fields {
                    object.pointer_mut(pointer).unwrap().clone_from(value);
                }
            })
        })
    }

    fn delete(
        &self,
        wire: &mut Wire,
        namespace: &LeaseNamespace,
        existing: &Existing,
        propagation: Propagation,
    ) -> Result<(), KubeError> {
        let place = place_of(namespace, existing);
        // The real daemon does not use a delete's reply, so the watch event must still come.
        let unread = Place { name: String::new(), ..place.clone() };
        wire.send(&unread, &Value::Null, |cluster| {
            if existing.subject == Subject::Object(Kind::Pod) {
                cluster.delete_pod(&existing.uid);
            } else if cluster.require(&place, "uid", &existing.uid).is_ok() {
                cluster.delete(&place, propagation == Propagation::Foreground);
            }
            Ok(())
        })?;
        self.index.mark_deleted(namespace, place.source, &existing.name, &existing.uid);
        Ok(())
    }

    /// Stores a change of a lease's record: its revision, and then the spec that lists it.
    pub(super) fn store(
        &self,
        wire: &mut Wire,
        change: &RecordChange,
        old: Option<&LeaseRecord>,
    ) -> Result<(), KubeError> {
        if let Some(revision) = &change.revision {
            let place = Place::record(WatchSource::Objects(Kind::Secret), &revision.name);
            self.write(wire, &place, |cluster| {
                let is_stored = cluster.objects.contains_key(&place);
                if is_stored { Ok(()) } else { cluster.create(&place, revision.secret.clone()) }
            })?;
        }
        let name = change.spec.lease.namespace();
        let place = Place::record(WatchSource::Tenancies, &name);
        let observed = self.index.lease(&LeaseNamespace::of(&change.spec.lease));
        self.write(wire, &place, |cluster| {
            let Some(old) = old else { return cluster.create(&place, change.new_tenancy(&observed, RECORDS)) };
            cluster.require(&place, "resourceVersion", &old.resource_version)?;
            cluster.update(&place, |tenancy| tenancy["spec"] = json!(change.spec))
        })?;
        let stored = LeaseRecord::read(&wire.cluster.objects[&place]).unwrap();
        if let Some(checkpoint) = stored.in_place_of_first_checkpoint().filter(|_| old.is_none()) {
            let annotations = json!({CHECKPOINT_ANNOTATION: checkpoint});
            let _ = self.write(wire, &place, |cluster| {
                cluster.update(&place, |tenancy| tenancy["metadata"]["annotations"] = annotations)
            });
        }
        Ok(())
    }
}
