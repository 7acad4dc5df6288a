//! The model's API server: writes with their preconditions, and the events of its watches.

use serde_json::{Value, json};

use super::{Cluster, Happening, Place, RECORDS, is_deleting, pod::Template, stamp};
use crate::{
    builder::object::Kind,
    cluster::{client::KubeError, source::WatchSource},
};

/// One event of a watch.
pub enum WatchEvent {
    Put(Value),
    Deleted(Value),
}

pub fn refusal(code: u16, message: impl Into<String>) -> KubeError {
    KubeError::Refused { code, message: message.into() }
}

impl Cluster {
    /// Gives the object at `place` its next resource version, and queues its watch event.
    pub(super) fn touch(&mut self, place: &Place) {
        self.version += 1;
        self.undelivered.insert(place.clone(), self.version);
        if let Some(object) = self.objects.get_mut(place) {
            object["metadata"]["resourceVersion"] = self.version.to_string().into();
        }
    }

    /// The object as the API server gives it. A pod is given at the latest version of the whole cluster.
    pub fn read(&self, place: &Place) -> Option<Value> {
        if place.source != WatchSource::Objects(Kind::Pod) {
            return self.objects.get(place).cloned();
        }
        let version = self.undelivered.get(place).copied().unwrap_or(self.version);
        self.pods_in(&place.namespace).find(|pod| pod.name == place.name).map(|pod| pod.to_json(version))
    }

    /// The reply to a write. The writer need not hear of it again, so its watch event is dropped.
    pub fn reply(&mut self, place: &Place) -> Option<Value> {
        let object = self.read(place);
        self.undelivered.remove(place);
        object
    }

    /// The watch events since the last call, oldest first.
    pub fn take_changes(&mut self) -> Vec<(WatchSource, WatchEvent)> {
        let mut places: Vec<_> = self.undelivered.iter().map(|(place, version)| (*version, place.clone())).collect();
        places.sort();
        let changes = places.iter().map(|(version, place)| (place.source, self.watch_event(place, *version))).collect();
        self.undelivered.clear();
        changes
    }

    /// The event that tells of the change that the object at `place` had at this resource version.
    fn watch_event(&self, place: &Place, version: u64) -> WatchEvent {
        if let Some(object) = self.read(place) {
            return WatchEvent::Put(object);
        }
        let namespace = if place.source == WatchSource::Objects(Kind::Namespace) { "" } else { &place.namespace };
        let metadata = json!({"namespace": namespace, "name": place.name, "resourceVersion": version.to_string()});
        WatchEvent::Deleted(json!({"metadata": metadata}))
    }

    pub fn has_undelivered_changes(&self) -> bool {
        !self.undelivered.is_empty()
    }

    /// Every object, as a process that has just started lists them.
    pub fn list_everything(&mut self) -> Vec<(WatchSource, Value)> {
        self.undelivered.clear();
        let objects = self.objects.iter().map(|(place, object)| (place.source, object.clone()));
        objects
            .chain(self.pods.iter().map(|pod| (WatchSource::Objects(Kind::Pod), pod.to_json(self.version))))
            .collect()
    }

    pub fn create(&mut self, place: &Place, mut object: Value) -> Result<(), KubeError> {
        let is_pod = place.source == WatchSource::Objects(Kind::Pod);
        let is_in_lease = place.namespace != RECORDS && !matches!(place.source, WatchSource::Objects(Kind::Namespace));
        if is_in_lease && !self.is_active(&place.namespace) {
            let exists = self.get(Kind::Namespace, &place.namespace, &place.namespace).is_some();
            return Err(if exists {
                refusal(403, "it is being terminated")
            } else {
                refusal(404, "no such namespace")
            });
        }
        if self.objects.contains_key(place) || (is_pod && self.read(place).is_some()) {
            return Err(refusal(409, "it already exists"));
        }
        if is_pod {
            self.create_pod(&place.namespace, place.name.clone(), None, Template::read(&object));
            return Ok(());
        }
        self.normalise(place, &mut object, &Value::Null);
        let metadata = &mut object["metadata"];
        metadata["uid"] = format!("uid-{}", self.version).into();
        metadata["creationTimestamp"] = stamp(self.now).into();
        metadata["generation"] = 1.into();
        self.objects.insert(place.clone(), object);
        self.touch(place);
        Ok(())
    }

    /// Applies an object on the server's side, as a manager that owns every field.
    pub fn apply(&mut self, place: &Place, mut object: Value) -> Result<(), KubeError> {
        let uid = &object["metadata"]["uid"];
        let Some(old) = self.objects.get(place) else {
            return if uid.is_null() { self.create(place, object) } else { Err(refusal(409, "the uid differs")) };
        };
        if !uid.is_null() && *uid != old["metadata"]["uid"] {
            return Err(refusal(409, "the uid differs"));
        }
        let immutable: &[&str] = match place.source {
            WatchSource::Objects(Kind::Deployment) => &["selector"],
            WatchSource::Objects(Kind::StatefulSet) => {
                &["selector", "serviceName", "podManagementPolicy", "volumeClaimTemplates"]
            }
            _ => &[],
        };
        if let Some(field) = immutable.iter().find(|field| object["spec"][**field] != old["spec"][**field]) {
            return Err(refusal(422, format!("spec.{field} is immutable")));
        }
        self.normalise(place, &mut object, old);
        self.update(place, |stored| {
            for field in ["labels", "annotations"] {
                stored["metadata"][field] = object["metadata"][field].take();
            }
            object["metadata"] = stored["metadata"].take();
            object["status"] = stored["status"].take();
            *stored = object;
        })
    }

    /// Edits an object, and raises its generation if its spec changed.
    pub fn update(&mut self, place: &Place, edit: impl FnOnce(&mut Value)) -> Result<(), KubeError> {
        let object = self.objects.get_mut(place).ok_or_else(|| refusal(404, "it is not found"))?;
        let old_spec = object["spec"].clone();
        edit(object);
        if object["spec"] != old_spec {
            object["metadata"]["generation"] = (object["metadata"]["generation"].as_u64().unwrap() + 1).into();
            self.note_if_doomed(place, &old_spec);
        }
        self.touch(place);
        Ok(())
    }

    pub fn set_status(&mut self, place: &Place, status: Value) {
        self.objects.get_mut(place).unwrap()["status"] = status;
        self.touch(place);
    }

    /// Fails unless the field of `metadata` has this value.
    pub fn require(&self, place: &Place, field: &str, value: &str) -> Result<(), KubeError> {
        let object = self.objects.get(place).ok_or_else(|| refusal(404, "it is not found"))?;
        if object["metadata"][field] == value { Ok(()) } else { Err(refusal(409, "the object has been modified")) }
    }

    /// Deletes an object. In the `foreground` it stays until its pods are gone, as a Namespace always does.
    pub fn delete(&mut self, place: &Place, foreground: bool) {
        let is_namespace = place.source == WatchSource::Objects(Kind::Namespace);
        let Some(object) = self.objects.get_mut(place).filter(|object| !is_deleting(object)) else { return };
        if is_namespace {
            self.happenings.push(Happening::NamespaceDeleted(place.name.clone()));
        }
        if foreground || is_namespace {
            object["metadata"]["deletionTimestamp"] = stamp(self.now).into();
            self.touch(place);
        } else {
            self.remove(place);
        }
    }

    pub(super) fn remove(&mut self, place: &Place) {
        self.objects.remove(place);
        self.touch(place);
    }

    /// Leaves out a zero that Go's `omitempty` drops, and gives node ports. A `false` behind a pointer is kept.
    fn normalise(&self, place: &Place, object: &mut Value, old: &Value) {
        let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) else { return };
        if spec.get("minReadySeconds").is_some_and(|seconds| *seconds == 0) {
            spec.remove("minReadySeconds");
        }
        if place.source == WatchSource::Objects(Kind::Service)
            && spec.get("type").is_some_and(|kind| kind == "NodePort")
        {
            for port in spec["ports"].as_array_mut().unwrap().iter_mut().filter(|port| port["nodePort"].is_null()) {
                let kept = old["spec"]["ports"][0]["nodePort"].as_u64();
                port["nodePort"] = kept.unwrap_or(30_000 + self.version).into();
            }
        }
    }
}
