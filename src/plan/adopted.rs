//! What an adopted lease keeps of the Go provider's objects. Each stays untouched until its own service changes, and
//! the isolation until the operator tightens it.

use std::{borrow::Cow, collections::HashSet};

use serde_json::Value;

use crate::{
    base::json::{number_at, put},
    builder::{
        Builder, Object,
        imported::Imported,
        labels, names, network_policy,
        object::{Kind, ObjectKey},
    },
    manifest::service::{Expose, Service, ServiceName},
    observed::{lease::Observed, object::LiveObject, running::Target},
    record::tenancy::{Adopted, LeaseRecord},
    settings::Settings,
};

/// The settings to build a lease's objects with. While an adopted lease has the Go provider's policy, its services need
/// theirs; and while it has none, they must have none.
pub(crate) fn settings<'a>(record: &LeaseRecord, settings: &'a Settings) -> Cow<'a, Settings> {
    let mut for_lease = Cow::Borrowed(settings);
    if let Some(adopted) = &record.spec.adopted
        && !adopted.tightened
        && adopted.policy.is_some() != settings.network.policies
    {
        for_lease.to_mut().network.policies = adopted.policy.is_some();
    }
    for_lease
}

/// The objects that a lease was adopted with, set against its target.
pub(super) struct AdoptedObjects<'a> {
    observed: &'a Observed,
    adopted: &'a Adopted,
    target: &'a Target<'a>,
    /// The names of the services that are still as they were found.
    unchanged: HashSet<&'a ServiceName>,
}

impl<'a> AdoptedObjects<'a> {
    /// The adopted objects of a lease, or `None` if it was not adopted.
    pub fn of(observed: &'a Observed, record: &'a LeaseRecord, target: &'a Target<'a>) -> Option<Self> {
        let adopted = record.spec.adopted.as_ref()?;
        let unchanged = target
            .services
            .iter()
            .filter(|(service, pinned)| pinned.is_adopted_unchanged(service))
            .map(|(service, _)| &service.name)
            .collect();
        Some(Self { observed, adopted, target, unchanged })
    }

    /// Puts the isolation that was found in place of ours, and drops the Services that the Go provider never makes.
    pub fn reshape(&self, builder: &Builder<'_>, objects: &mut Vec<Object>) {
        for (service, _) in &self.target.services {
            if self.unchanged.contains(&service.name) {
                objects.retain(|object| {
                    !is_service_only_we_make(object, service) || self.observed.objects.contains_key(&object.key())
                });
            }
        }
        if !self.adopted.tightened {
            self.keep_found_isolation(builder, objects);
        }
    }

    /// Gives the base policy the spec that it was found with, and takes our guard labels off the other objects.
    fn keep_found_isolation(&self, builder: &Builder<'_>, objects: &mut Vec<Object>) {
        for object in objects.iter_mut() {
            if is_base_policy(&object.key()) {
                if let Some(spec) = self.adopted.policy.as_deref().and_then(|spec| spec.parse::<Value>().ok()) {
                    put(&mut object.body, &["spec"], spec);
                }
            } else if let Some(labels) = object.body.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
                labels.retain(|key, _| !labels::GUARDS.contains(&key.as_str()));
            }
        }
        let has_new_pods = self.target.services.iter().any(|(_, pinned)| !pinned.is_adopted());
        if has_new_pods {
            objects.extend(network_policy::to_metadata_only(builder));
        }
    }

    /// Whether `live` belongs to a service that is still as it was found.
    fn is_unchanged(&self, live: &LiveObject) -> bool {
        live.service.as_ref().is_some_and(|service| self.unchanged.contains(service))
    }

    /// Whether an object that was found stands for `wanted`, so that it is not written.
    pub fn stands_for(&self, wanted: &Object) -> bool {
        let Some(live) = self.observed.objects.get(&wanted.key()).filter(|live| !live.is_ours && !live.deleting) else {
            return false;
        };
        match (wanted.kind, &live.workload) {
            // The Go provider restarts every pod of a lease whose Manifest has another resource version.
            (Kind::Manifest, _) => Imported::read(&live.json()).is_ok_and(|found| found.is_of(&self.target.group())),
            (Kind::Namespace | Kind::NetworkPolicy, _) => {
                !self.adopted.tightened && (live.service.is_none() || self.is_unchanged(live))
            }
            (_, Some(workload)) => {
                self.is_unchanged(live) && workload.wanted == number_at(&wanted.body, &["spec", "replicas"])
            }
            _ => self.is_unchanged(live),
        }
    }

    /// The adopted objects that may be pruned once the manifest no longer needs them.
    pub fn removable(&self) -> HashSet<ObjectKey> {
        let may_go = |key: &ObjectKey, live: &LiveObject| {
            let is_old_policy = self.adopted.tightened && is_base_policy(key);
            is_old_policy || (live.service.is_some() && !self.is_unchanged(live))
        };
        self.observed.objects.iter().filter(|(key, live)| may_go(key, live)).map(|(key, _)| key.clone()).collect()
    }
}

/// Whether `object` is a Service that the Go provider does not make for `service`.
fn is_service_only_we_make(object: &Object, service: &Service) -> bool {
    if object.kind != Kind::Service {
        return false;
    }
    let has_only_node_ports = service.exposes().iter().all(Expose::is_node_port);
    object.name == names::headless_service(&service.name)
        || (object.name == service.name.as_str() && has_only_node_ports)
}

/// Whether this is the policy that isolates the whole lease.
fn is_base_policy((kind, name): &ObjectKey) -> bool {
    *kind == Kind::NetworkPolicy && name == network_policy::BASE
}
