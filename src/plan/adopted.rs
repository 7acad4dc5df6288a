//! What an adopted lease keeps of the Go provider's objects. Each stays untouched until its own service changes, and
//! the isolation until the operator tightens it.

use std::{borrow::Cow, collections::HashSet};

use crate::{
    base::json::{number_at, put},
    builder::{
        Builder, Object,
        imported::Imported,
        names, network_policy,
        object::{Kind, ObjectKey},
    },
    manifest::service::Expose,
    observed::{lease::Observed, object::LiveObject, running::Target},
    record::tenancy::{Adopted, LeaseRecord},
    settings::Settings,
};

pub(crate) struct AdoptedObjects<'a> {
    observed: &'a Observed,
    adopted: &'a Adopted,
    target: &'a Target<'a>,
    unchanged: HashSet<&'a str>,
}

/// While a lease has the Go provider's policy, its services need theirs; and while it has none, they must have none.
pub(crate) fn settings<'a>(record: &LeaseRecord, settings: &'a Settings) -> Cow<'a, Settings> {
    let mut own = Cow::Borrowed(settings);
    if let Some(adopted) =
        record.spec.adopted.as_ref().filter(|it| !it.tightened && it.policy.is_some() != settings.network.policies)
    {
        own.to_mut().network.policies = adopted.policy.is_some();
    }
    own
}

impl<'a> AdoptedObjects<'a> {
    pub fn of(observed: &'a Observed, record: &'a LeaseRecord, target: &'a Target<'a>) -> Option<Self> {
        let unchanged = target.services.iter().filter(|(service, pinned)| pinned.was_found_with(service));
        Some(Self {
            observed,
            adopted: record.spec.adopted.as_ref()?,
            target,
            unchanged: unchanged.map(|(s, _)| s.name.as_str()).collect(),
        })
    }

    /// Puts the isolation that was found in place of ours, and drops the Services that the Go provider never makes.
    pub fn reshape(&self, builder: &Builder<'_>, objects: &mut Vec<Object>) {
        for (service, _) in
            self.target.services.iter().filter(|(service, _)| self.unchanged.contains(service.name.as_str()))
        {
            let is_only_forwarded = service.exposes().iter().all(Expose::is_node_port);
            let is_new = |name: &String| {
                *name == names::headless_service(&service.name) || (*name == service.name && is_only_forwarded)
            };
            objects.retain(|it| {
                it.kind != Kind::Service || !is_new(&it.name) || self.observed.objects.contains_key(&it.key())
            });
        }
        if self.adopted.tightened {
            return;
        }
        for object in objects.iter_mut() {
            if object.key() == (Kind::NetworkPolicy, network_policy::BASE.into()) {
                if let Some(spec) =
                    self.adopted.policy.as_deref().and_then(|spec| spec.parse::<serde_json::Value>().ok())
                {
                    put(&mut object.body, &["spec"], spec);
                }
            } else if let Some(labels) =
                object.body.pointer_mut("/metadata/labels").and_then(|labels| labels.as_object_mut())
            {
                labels.retain(|key, _| !crate::builder::labels::GUARDS.contains(&key.as_str()));
            }
        }
        let has_new_pods = self.target.services.iter().any(|(_, pinned)| !pinned.was_found());
        objects.extend(network_policy::to_metadata_only(builder).filter(|_| has_new_pods));
    }

    fn is_unchanged(&self, live: &LiveObject) -> bool {
        live.service.as_deref().is_some_and(|service| self.unchanged.contains(service))
    }

    /// Whether the object that was found stands for `wanted`.
    pub fn leaves(&self, wanted: &Object) -> bool {
        let Some(live) = self.observed.objects.get(&wanted.key()).filter(|live| !live.ours && !live.deleting) else {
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
        let goes = |(key, live): &(&ObjectKey, &std::sync::Arc<LiveObject>)| {
            let is_old_policy = self.adopted.tightened && key.0 == Kind::NetworkPolicy && key.1 == network_policy::BASE;
            is_old_policy || (live.service.is_some() && !self.is_unchanged(live))
        };
        self.observed.objects.iter().filter(goes).map(|(key, _)| key.clone()).collect()
    }
}
