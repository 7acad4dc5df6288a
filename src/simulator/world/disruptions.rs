//! What happens to the main lease behind the daemon's back.

use serde_json::{Value, json};

use super::World;
use crate::{
    builder::object::Kind,
    cluster::source::WatchSource,
    observed::chain::ChainFacts,
    simulator::{
        event::{Drift, Lease},
        model::{Place, pod::PodState},
    },
};

impl World {
    pub(super) fn drift(&mut self, drift: Drift) {
        let cluster = &mut self.wire.cluster;
        let namespace = &self.namespace;
        let workload = |service| cluster.workload(namespace, service).map(|(place, _)| place.clone());
        let places: Vec<Place> = match drift {
            Drift::Delete(kind) => {
                cluster.list(kind, namespace).map(|(name, _)| Place::of(kind, namespace, name)).collect()
            }
            Drift::WidenPolicy => vec![Place::of(Kind::NetworkPolicy, namespace, "akash-deployment-restrictions")],
            Drift::RemoveField(service, _) | Drift::Scale(service, _) => workload(service).into_iter().collect(),
        };
        for place in places.iter().filter(|place| cluster.objects.contains_key(*place)).collect::<Vec<_>>() {
            let edit = |object: &mut Value| match drift {
                Drift::WidenPolicy => object["spec"]["ingress"] = json!([{}]),
                Drift::Scale(_, replicas) => object["spec"]["replicas"] = replicas.into(),
                Drift::RemoveField(_, field) => {
                    let (parent, name) = field.place();
                    object.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(name);
                }
                Drift::Delete(_) => {}
            };
            cluster.update(place, edit).unwrap();
            if matches!(drift, Drift::Delete(_)) {
                cluster.delete(place, false);
            }
            self.checker.note_drift(drift, &place.name);
        }
    }

    /// Tells this daemon alone. The next one finds the chain down, and has only what was stored.
    pub(super) fn give_notice(&mut self) {
        let id = Lease::Main.id();
        self.daemon.index.set_chain_facts(&id, Some(ChainFacts::ending(&id, 1).into()));
    }

    pub(super) fn evict(&mut self, service: &'static str) {
        let cluster = &mut self.wire.cluster;
        let pod = cluster.pods_in(&self.namespace).find(|pod| pod.service() == Some(service) && pod.is_serving());
        if let Some(uid) = pod.map(|pod| pod.uid.clone()) {
            cluster.edit_pod(&uid, |pod| pod.state = PodState::Evicted);
            self.checker.note_disturbance();
        }
    }

    pub(super) fn start_crashing(&mut self, service: &str) {
        let cluster = &mut self.wire.cluster;
        let pod = cluster.pods_in(&self.namespace).find(|pod| pod.service() == Some(service) && pod.is_serving());
        if let Some(version) = pod.map(|pod| pod.template.version.clone()) {
            cluster.crashing.insert(version);
        }
    }

    pub(super) fn sweep_finished_pods(&mut self) {
        let cluster = &mut self.wire.cluster;
        let finished: Vec<_> = cluster.pods.iter().filter(|pod| pod.has_ended()).map(|pod| pod.uid.clone()).collect();
        for uid in finished {
            cluster.delete_pod(&uid);
        }
    }

    /// Forbids the watch of one kind, and allows all others.
    pub(super) fn forbid(&mut self, kind: Option<Kind>) {
        self.wire.forbidden_kind = kind;
        self.daemon.set_forbidden(kind);
    }

    /// Deletes the Secret of the revision that came `back` before the wanted one.
    pub(super) fn lose_revision(&mut self, back: usize) {
        let cluster = &mut self.wire.cluster;
        let Some(tenancy) = cluster.objects.get(&Place::record(WatchSource::Tenancies, &self.namespace)) else {
            return;
        };
        let Some(entry) = tenancy["spec"]["revisions"].as_array().unwrap().iter().rev().nth(back) else { return };
        let place = Place::record(WatchSource::Objects(Kind::Secret), entry["secret"].as_str().unwrap());
        cluster.delete(&place, false);
        self.checker.note_lost_revision();
    }
}
