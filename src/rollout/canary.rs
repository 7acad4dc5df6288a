//! A lease's canaries: which services have one, what they change of its objects, and how each moves on.

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::json;

use super::{
    fleet_ramp,
    stages::{Layout, ReplicaCounts, Side},
    strategy::Strategy,
};
use crate::{
    base::{
        json::{put, text_at},
        time::later,
    },
    builder::{
        Builder, Object, canary, labels, names,
        object::{Kind, ObjectKey},
        ports,
    },
    manifest::service::{Expose, Service},
    observed::{
        lease::Observed,
        pod::Pod,
        running::{canary_allowance, is_clearing},
    },
    record::{
        canary::{CanaryStage, CanaryStatus},
        position::Position,
        template::PinnedTemplate,
        tenancy::{DesiredState, LeaseRecord, RolloutControl},
    },
    settings::Settings,
};

/// A service that has two workloads, or is about to.
pub(crate) struct Canary<'a> {
    /// As the wanted revision has it; as the fallback has it, once the canary is leaving.
    pub service: &'a Service,
    pub new: &'a PinnedTemplate,
    old: &'a PinnedTemplate,
    pub canary_status: CanaryStatus,
    /// Nothing is made for a track that a crash could lose.
    pub is_stored: bool,
    pub strategy: Strategy,
    pub counts: ReplicaCounts,
    pub layout: Layout,
    /// Until this time at the latest, it does not start because the service's own pods are starting.
    pub(crate) held_until: Option<Timestamp>,
    /// The `pod-template-hash` of the service's own ready pods.
    hash: Option<&'a str>,
}

fn fallback<'a>(
    observed: &'a Observed,
    record: &LeaseRecord,
    service: &str,
) -> Option<(&'a Service, &'a PinnedTemplate)> {
    observed.revision(*record.status.fallback.get(service)?)?.service(service)
}

/// Whether one Service can stand before both versions.
pub(crate) fn has_same_ports(old: &Service, new: &Service) -> bool {
    let of = |service| ports::internal(service).into_iter().map(ports::Port::to_json).collect::<Vec<_>>();
    of(old) == of(new)
}

/// A restart, or a way back to a recent revision, needs no trial.
fn skips_steps(observed: &Observed, record: &LeaseRecord, new: (&Service, &PinnedTemplate), window: u32) -> bool {
    let deployed =
        record.status.revisions.iter().rev().filter(|it| it.deployed_at.is_some()).skip(1).take(window as usize);
    let known = record.status.fallback.get(&new.0.name).copied().into_iter().chain(deployed.map(|it| it.number));
    fleet_ramp::is_going_back(&record.spec)
        || known.filter_map(|number| observed.revision(number)).any(|old| old.has_alike(new))
}

/// Whether none of a service's pods serves, and one has shown that it will not.
fn are_broken(pods: &[&Pod]) -> bool {
    !pods.iter().any(|pod| pod.ready) && pods.iter().any(|pod| pod.has_crashed_often() || pod.cannot_pull())
}

/// Until when a service that has no ready pod may be expected to get one. `None` if it has one, or has had its time.
fn expected_by(pods: &[&Pod], record: &LeaseRecord, settings: &Settings, now: Timestamp) -> Option<Timestamp> {
    if are_broken(pods) || pods.iter().any(|pod| pod.ready) {
        return None;
    }
    let status = &record.status;
    let began = status.progressing_since.as_ref().filter(|_| status.observed_generation == record.generation);
    let since = pods.iter().map(|pod| pod.progressed).fold(began.map_or(now, |began| began.0), Timestamp::min);
    Some(later(since, settings.rollouts.idle_timeout)).filter(|deadline| *deadline > now)
}

impl<'a> Canary<'a> {
    pub fn all(observed: &'a Observed, record: &LeaseRecord, settings: &Settings, now: Timestamp) -> Vec<Self> {
        let (stored, is_clearing) = (&record.status.rollouts, is_clearing(observed, record));
        let granted = record.spec.revisions.last().into_iter().flat_map(|entry| entry.allowance.canaries.keys());
        let names = stored.keys().chain(granted.filter(|name| !is_clearing && !stored.contains_key(*name)));
        let active = names.filter(|_| record.spec.state == DesiredState::Active);
        active.filter_map(|name| Self::of(observed, record, name, is_clearing, settings, now)).collect()
    }

    fn of(
        observed: &'a Observed,
        record: &LeaseRecord,
        name: &str,
        is_clearing: bool,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<Self> {
        let (before, old) = fallback(observed, record, name)?;
        let (service, new) =
            if is_clearing { (before, old) } else { observed.revision(record.spec.revision)?.service(name)? };
        let max = canary_allowance(observed, record, name, new.digest.as_ref()).or(is_clearing.then_some(0))?;
        let policy = fleet_ramp::policy_of(&record.spec, service, settings);
        let skips_steps = skips_steps(observed, record, (service, new), policy.rollback_window);
        let is_routed = observed.of_service(name, Kind::is_route).next().is_some()
            && service.exposes().iter().any(Expose::is_ingress);
        let strategy = Strategy::new(&policy, (service.count, max), is_routed, skips_steps);

        let ready = |is_canary| {
            observed.pods_of(name).filter(move |pod| pod.is_canary == is_canary && pod.is_live() && pod.ready)
        };
        let stable = observed.workload(name);
        let stored = record.status.rollouts.get(name);
        let old_pods: Vec<&Pod> = observed
            .pods_of(name)
            .filter(|pod| !pod.is_canary && pod.is_live() && pod.template == old.digest)
            .collect();
        let canary_status = match stored {
            Some(canary_status) if is_clearing && !canary_status.is_leaving() => {
                canary_status.at(CanaryStage::Retiring, now)
            }
            Some(canary_status)
                if canary_status.stage == CanaryStage::Stepping && canary_status.steps != strategy.digest() =>
            {
                CanaryStatus {
                    steps: strategy.digest(),
                    position: Position::start(now),
                    tallies: Vec::new(),
                    ..canary_status.resumed(now)
                }
            }
            Some(canary_status) => canary_status.clone(),
            None if old.digest == new.digest || stable.is_some_and(|stable| stable.template == new.digest) => {
                return None;
            }
            // There is nothing to protect. A pod that is only missing or starting, as after a resume, is no such case.
            None if are_broken(&old_pods) => return None,
            None => CanaryStatus::start(new.digest.clone()?, &strategy, now),
        };
        let expected = if canary_status.stage == CanaryStage::Promoting { new } else { old };
        let second = observed.objects.get(&(Kind::Deployment, names::canary(name)));
        let count = |pods: &mut dyn Iterator<Item = &Pod>| pods.count().try_into().unwrap_or(u32::MAX);
        let available = second
            .and_then(|live| live.workload.as_ref())
            .filter(|it| it.template.as_ref() == Some(&canary_status.template));
        let counts = ReplicaCounts {
            stable_ready: count(&mut ready(false)),
            is_stable_settled: stable.is_some_and(|stable| {
                stable.is_ready() && stable.template == expected.digest && stable.wanted == service.count
            }),
            canary_ready: count(&mut ready(true)),
            canary_available: available.map_or(0, |it| it.available.min(it.updated)).min(count(&mut ready(true))),
            has_canary: second.is_some() || observed.pods_of(name).any(|pod| pod.is_canary && !pod.has_ended),
        };
        let hash = ready(false).max_by_key(|pod| pod.template == expected.digest).and_then(|pod| pod.hash.as_deref());
        // A canary that is ready before the service's own pods would get all the traffic.
        let has_started =
            second.is_some_and(|live| !live.deleting && live.workload.as_ref().is_some_and(|it| it.wanted > 0));
        let held_until = expected_by(&old_pods, record, settings, now)
            .filter(|_| canary_status.stage == CanaryStage::Stepping && !has_started);
        let layout = if held_until.is_some() {
            Layout::without_canary(strategy.count)
        } else {
            canary_status.layout(&strategy, counts)
        };
        Some(Self {
            service,
            new,
            old,
            is_stored: stored.is_some(),
            canary_status,
            strategy,
            counts,
            layout,
            held_until,
            hash,
        })
    }

    pub fn name(&self) -> &'a str {
        &self.service.name
    }

    /// Its percentage of the traffic now.
    pub(crate) fn weight(&self) -> u32 {
        let ReplicaCounts { canary_ready, stable_ready: own_ready, .. } = self.counts;
        match self.layout.routed {
            Side::Stable => self.layout.share.weight.into(),
            Side::Canary => 100,
            Side::Both => (100 * canary_ready).checked_div(canary_ready + own_ready).unwrap_or(0),
        }
    }

    /// The template that the service's own Deployment has meanwhile.
    pub(crate) fn stable_template(&self) -> &'a PinnedTemplate {
        if self.layout.old_pods.is_some() { self.old } else { self.new }
    }

    pub fn pods(&self, observed: &'a Observed) -> impl Iterator<Item = &'a Pod> + use<'a> {
        observed.pods_of(self.name()).filter(|pod| pod.is_canary && pod.is_live())
    }

    pub(crate) fn control(record: &LeaseRecord) -> RolloutControl {
        record
            .spec
            .steering
            .clone()
            .filter(|rollout_control| rollout_control.revision == record.spec.revision)
            .unwrap_or_default()
    }

    pub(crate) fn is_paused(record: &LeaseRecord) -> bool {
        let rollout_control = Self::control(record);
        rollout_control.paused || (fleet_ramp::is_held(&record.spec) && !rollout_control.full)
    }

    /// Changes the service's `objects`, and adds the canary's. Gives those that stay as they are.
    pub(crate) fn reshape(&self, builder: &Builder<'_>, objects: &mut Vec<Object>) -> HashSet<ObjectKey> {
        let (service, layout, mut added) = (self.service, &self.layout, Vec::new());
        let version = self.strategy.has_affinity.then_some(self.canary_status.template.as_str());
        let mut wants_preview = self.strategy.is_blue_green && !self.canary_status.is_leaving();
        for object in objects.iter_mut().filter(|object| object.service() == Some(self.name())) {
            match object.kind {
                Kind::Deployment => {
                    put(&mut object.body, &["spec", "replicas"], layout.old_pods.unwrap_or(service.count));
                }
                _ if !self.is_stored => {}
                Kind::Service if text_at(&object.body, &["spec", "clusterIP"]) != Some("None") => {
                    let is_behind_routes = object.name == crate::builder::service::route_backend(builder, service);
                    let narrowing = match (if is_behind_routes { layout.routed } else { layout.raw }, self.hash) {
                        (Side::Canary, _) => Some((labels::CANARY, "true")),
                        (Side::Stable, Some(hash)) => Some((labels::TEMPLATE_HASH, hash)),
                        _ => None,
                    };
                    if let Some((key, value)) = narrowing {
                        put(&mut object.body, &["spec", "selector", key], json!(value));
                    }
                }
                kind if kind.is_route() => {
                    added.extend(
                        std::mem::take(&mut wants_preview).then(|| canary::preview(builder, service, object)).flatten(),
                    );
                    added.extend(canary::split(builder, service, object, &layout.share, version));
                }
                _ => {}
            }
        }
        let pair = layout
            .canary_pods
            .filter(|_| self.is_stored)
            .map(|pods| canary::workload_and_service(builder, service, &self.new.template(), pods));
        objects.extend(added.into_iter().chain(pair.into_iter().flatten()));
        let staying = [Kind::Deployment, Kind::Service].map(|kind| (kind, names::canary(self.name())));
        staying.into_iter().filter(|_| self.canary_status.stage == CanaryStage::Retiring).collect()
    }
}
