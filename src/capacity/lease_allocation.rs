//! The room that a lease holds, from its record and its pods.

use std::collections::BTreeSet;

use super::{
    allocation::{Allocation, Batch, ScheduledPod},
    demand,
    ledger::BoundClaims,
};
use crate::{
    builder::{job, names, volumes},
    manifest::{Group, service::Service},
    observed::{
        lease::Observed,
        pod::Pod,
        running::{Target, allowance},
    },
    record::{
        revision::Revision,
        template::{PinnedTemplate, Rendering},
        tenancy::{DesiredState, TenancySpec},
    },
    resources::{amounts::bounded, shape::Shape},
    settings::Settings,
};

/// The services that room is kept for. A suspended lease keeps its room, and so does one whose only revision failed.
pub(crate) fn services(observed: &Observed) -> Vec<(&Service, &PinnedTemplate)> {
    let Some(record) = observed.readable_record().filter(|record| record.spec.state != DesiredState::Closed) else {
        return Vec::new();
    };
    let mut services =
        Target::choose(observed, record, &record.status.fallback).map(|target| target.services).unwrap_or_default();
    if services.is_empty() || record.status.deployed.is_none() {
        let running: BTreeSet<&String> = services.iter().map(|(service, _)| &service.name).collect();
        let wanted = observed.revision(record.spec.revision).into_iter().flat_map(Revision::services);
        services.extend(wanted.filter(|(service, _)| !running.contains(&service.name)));
    }
    services
}

pub(crate) fn of(observed: &Observed, claims: &BoundClaims, settings: &Settings) -> Allocation {
    let spec = observed.readable_record().map(|record| &record.spec);
    with(observed, spec, &services(observed), claims, settings)
}

/// What the lease would hold with this spec and these services.
pub(crate) fn with(
    observed: &Observed,
    spec: Option<&TenancySpec>,
    services: &[(&Service, &PinnedTemplate)],
    claims: &BoundClaims,
    settings: &Settings,
) -> Allocation {
    let mut allocation = Allocation {
        order: spec.map(|s| s.lease.order().to_string()),
        revision: spec.map_or(0, |s| s.revision),
        ..Allocation::default()
    };
    let mut replicas = BTreeSet::new();
    if let Some(spec) = spec {
        (allocation.node_ports, allocation.ips) =
            demand::endpoints(&spec.lease, services.iter().map(|(service, _)| *service), settings);
        let allowance = allowance(observed, spec);
        for (service, pinned) in services {
            let (shape, count) = (
                shape(spec, service, pinned),
                service.count.saturating_add(allowance.map_or(0, |it| it.extra_pods(&service.name))),
            );
            let mut pods = replicas_of(observed, service, pinned, &shape);
            pods.truncate(count as usize);
            allocation.waiting.extend(missing(service, count, shape, &pods, claims));
            if allowance.is_some_and(|it| it.jobs.contains(&service.name)) {
                allocation.waiting.extend(job_slot(observed, spec, service, settings));
            }
            replicas.extend(pods.into_iter().map(|pod| &pod.name));
        }
    }
    let live_ports: BTreeSet<u32> =
        observed.objects.values().flat_map(|live| &live.node_ports).map(|port| port.number).collect();
    allocation.node_ports = allocation.node_ports.max(bounded(live_ports.len()));
    if services.is_empty() {
        let services = observed.of_kind(|kind| kind == crate::builder::object::Kind::Service);
        allocation.ips = services.flat_map(|(_, live)| live.addresses.iter().cloned()).collect();
    }
    let placed = observed.pods.values().filter_map(|pod| {
        let replica_of = pod.service.clone().filter(|_| replicas.contains(&pod.name));
        Some(ScheduledPod {
            node: pod.usage.node.clone()?,
            requests: pod.usage.requests,
            limits: pod.usage.limits,
            replica_of,
        })
    });
    Allocation { pods: placed.collect(), ..allocation }
}

/// Room for the service's next job, unless one is on a node now.
fn job_slot(observed: &Observed, spec: &TenancySpec, service: &Service, settings: &Settings) -> Option<Batch> {
    let is_its_job = |pod: &Pod| pod.job_service.as_deref() == Some(service.name.as_str());
    let has_one = observed.pods.values().any(|pod| is_its_job(pod) && !pod.has_ended && pod.usage.node.is_some());
    let (bare, group) = (job::bare(service), Group { name: String::new(), services: Vec::new() });
    let shape =
        || PinnedTemplate::new(&spec.lease, &group, &bare, settings, &Rendering::default()).shape(&bare).clone();
    (!has_one).then(|| Batch { service: service.name.clone(), shape: shape(), count: 1 })
}

/// What each of the service's pods needs once it is resized.
pub(crate) fn shape(spec: &TenancySpec, service: &Service, pinned: &PinnedTemplate) -> Shape {
    let mut shape = pinned.shape(service).clone();
    if let Some(resized) = pinned.digest.as_ref().and_then(|digest| spec.requests.get(digest)) {
        shape.requests = resized.over(shape.requests);
    }
    shape
}

/// The pods on nodes whose room a replica of `shape` has, or will get when they stop.
fn replicas_of<'a>(
    observed: &'a Observed,
    service: &'a Service,
    pinned: &PinnedTemplate,
    shape: &Shape,
) -> Vec<&'a Pod> {
    let has_same_needs = |pod: &Pod| {
        let mut known = observed.all_revisions().filter_map(|revision| revision.service(&service.name));
        known.any(|(old, old_pinned)| old_pinned.digest == pod.template && old_pinned.shape(old).needs == shape.needs)
    };
    let holds_room = |pod: &&Pod| {
        pod.usage.node.is_some()
            && (pod.template == pinned.digest || (pod.usage.requests.covers(&shape.requests) && has_same_needs(pod)))
    };
    let mut pods: Vec<&Pod> = observed.pods_of(&service.name).filter(holds_room).collect();
    pods.sort_by_key(|pod| pod.deleting);
    pods
}

fn missing(service: &Service, count: u32, shape: Shape, pods: &[&Pod], claims: &BoundClaims) -> Vec<Batch> {
    let batch = |shape, count| Batch { service: service.name.clone(), shape, count };
    let count = count.saturating_sub(pods.len().try_into().unwrap_or(u32::MAX));
    if count == 0 || !service.is_stateful() || claims.is_empty() {
        return (count > 0).then(|| batch(shape, count)).into_iter().collect();
    }
    // A replica that has had its volumes needs no new ones, and can run only where they are.
    let (workload, prefixes) = (names::workload(service), volumes::claim_prefixes(service).collect::<Vec<_>>());
    let present: BTreeSet<&str> = pods.iter().map(|pod| pod.name.as_str()).collect();
    let mut batches: Vec<Batch> = Vec::new();
    for ordinal in (0..service.count).filter(|ordinal| !present.contains(format!("{workload}-{ordinal}").as_str())) {
        let shape = shape.with_volumes(prefixes.iter().map(|prefix| claims.get(&format!("{prefix}-{ordinal}"))));
        match batches.last_mut().filter(|last| last.shape == shape) {
            Some(last) => last.count += 1,
            None => batches.push(batch(shape, 1)),
        }
    }
    batches
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::{builder::Builder, manifest::policy::Job, simulator::instant::World};

    #[test]
    fn a_running_job_takes_the_room_of_its_own_service_only() {
        // The last name is too long to fit whole in a Job's.
        let names = ["web", "web-api", &"w".repeat(60)];
        let mut world = World::new(&[]);
        world.deploy(&names.into_iter().map(|name| (name, json!({}))).collect()).unwrap();
        let revision = world.observed.revision(1).unwrap();
        let builder = Builder::new(&world.id, revision.group(), &world.settings);
        for (running, _) in revision.services() {
            let name = names::job(&running.name, "upgrade-0", "seed");
            let migration: Job = serde_json::from_value(json!({"command": ["migrate"]})).unwrap();
            let (job, _) = job::build(&builder, running, &migration, &name, false);
            let mut pod = job.body["spec"]["template"].clone();
            pod["spec"]["nodeName"] = "node".into();
            let mut observed = world.observed.clone();
            observed.pods.insert(name, Arc::new(Pod::read(&pod)));
            for (service, _) in revision.services() {
                let slot = job_slot(&observed, &world.record().spec, service, &world.settings);
                assert_eq!(
                    slot.is_none(),
                    service.name == running.name,
                    "{} beside the job of {}",
                    service.name,
                    running.name
                );
            }
        }
    }
}
