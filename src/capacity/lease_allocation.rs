//! Works out a lease's allocation from its record and its pods.

use std::collections::BTreeSet;

use super::{
    allocation::{Allocation, Batch, ScheduledPod},
    demand,
    ledger::BoundClaims,
};
use crate::{
    builder::{job, names, object::Kind, policy, role::PodRole, volumes},
    manifest::{
        Group,
        policy::Experiment,
        service::{Service, ServiceName},
    },
    observed::{
        lease::Observed,
        node::NodeTrouble,
        pod::Pod,
        running::{Target, surge_allowance},
    },
    record::{
        revision::Revision,
        template::{PinnedTemplate, Rendering},
        tenancy::{DesiredState, TenancySpec},
    },
    resources::{amounts::bounded, shape::Shape},
    settings::Settings,
};

/// The services that room is kept for, with their templates. A suspended lease keeps its room, and so does one whose
/// only revision failed.
pub(crate) fn services(observed: &Observed) -> Vec<(&Service, &PinnedTemplate)> {
    let Some(record) = observed.readable_record().filter(|record| record.spec.state != DesiredState::Closed) else {
        return Vec::new();
    };
    let mut services =
        Target::choose(observed, record, &record.status.fallback).map(|target| target.services).unwrap_or_default();
    if services.is_empty() || record.status.deployed.is_none() {
        let running: BTreeSet<&ServiceName> = services.iter().map(|(service, _)| &service.name).collect();
        let wanted = observed.revision(record.spec.revision).into_iter().flat_map(Revision::services);
        services.extend(wanted.filter(|(service, _)| !running.contains(&service.name)));
    }
    services
}

/// The allocation of the lease as its record stands.
pub(crate) fn of(observed: &Observed, claims: &BoundClaims, settings: &Settings) -> Allocation {
    let spec = observed.readable_record().map(|record| &record.spec);
    with_spec(observed, spec, &services(observed), claims, settings)
}

/// The allocation that the lease would have with this `spec` and these `services`.
pub(crate) fn with_spec(
    observed: &Observed,
    spec: Option<&TenancySpec>,
    services: &[(&Service, &PinnedTemplate)],
    claims: &BoundClaims,
    settings: &Settings,
) -> Allocation {
    let mut allocation = Allocation::default();
    let mut replica_names = BTreeSet::new();
    if let Some(spec) = spec {
        let (node_ports, ips) = demand::endpoints(&spec.lease, services.iter().map(|(service, _)| *service), settings);
        allocation.order = Some(spec.lease.order().to_string());
        allocation.revision = spec.revision;
        allocation.node_ports = node_ports;
        allocation.ips = ips;

        let allowance = surge_allowance(observed, spec);
        for (service, pinned) in services {
            let shape = shape(spec, service, pinned);
            let extra_pods = allowance.map_or(0, |allowance| allowance.extra_pods(&service.name));
            let count = service.count.saturating_add(extra_pods);
            let mut replicas = scheduled_replicas(observed, service, pinned, &shape);
            replicas.truncate(count as usize);
            for pod in replicas.iter().filter(|pod| must_move(observed, pod)) {
                let shape = shape_with_own_volumes(service, &shape, &pod.name, claims);
                allocation.moves.push(Batch { service: service.name.clone(), shape, count: 1 });
            }
            if extra_pods > 0 {
                allocation.pending.extend(larger_baseline(observed, spec, service, &shape, settings));
            }
            allocation.pending.extend(pending_batches(service, count, shape, &replicas, claims));
            if allowance.is_some_and(|allowance| allowance.jobs.contains(&service.name)) {
                allocation.pending.extend(job_slot(observed, spec, service, pinned, settings));
            }
            replica_names.extend(replicas.into_iter().map(|pod| &pod.name));
        }
    }

    for batch in allocation.pending.iter_mut().chain(&mut allocation.moves) {
        batch
            .keep_apart_from(observed.pods.values().filter(|pod| replica_names.contains(&pod.name)).map(AsRef::as_ref));
    }

    // Services that exist keep their ports and addresses, whatever the record says.
    let live_ports: BTreeSet<u32> =
        observed.objects.values().flat_map(|live| &live.node_ports).map(|port| port.number).collect();
    allocation.node_ports = allocation.node_ports.max(bounded(live_ports.len()));
    if services.is_empty() {
        let live_services = observed.of_kind(|kind| kind == Kind::Service);
        allocation.ips = live_services.flat_map(|(_, live)| live.addresses.iter().cloned()).collect();
    }

    for pod in observed.pods.values() {
        let Some(node) = pod.usage.node.clone() else { continue };
        let replica_of = if replica_names.contains(&pod.name) { pod.service.clone() } else { None };
        allocation.pods.push(ScheduledPod { node, requests: pod.usage.requests, limits: pod.usage.limits, replica_of });
    }
    allocation
}

/// Whether `pod` is on a node that is lost or due for maintenance.
fn must_move(observed: &Observed, pod: &Pod) -> bool {
    matches!(observed.node_trouble(pod), Some(NodeTrouble::Lost { .. } | NodeTrouble::Maintenance(_)))
}

/// The room to keep for the baseline of the service's experiments, if the old version's pods would not fit in the room of
/// the new one's, which have `new_shape`.
fn larger_baseline(
    observed: &Observed,
    spec: &TenancySpec,
    service: &Service,
    new_shape: &Shape,
    settings: &Settings,
) -> Option<Batch> {
    let wanted = policy::of(service, settings).experiments().map(Experiment::replicas).max()?;
    let old_number = *observed.readable_record()?.status.fallback.get(&service.name)?;
    let (old, old_pinned) = observed.revision(old_number)?.service(&service.name)?;
    let old_shape = shape(spec, old, old_pinned);
    if new_shape.requests.covers(&old_shape.requests) && new_shape.needs == old_shape.needs {
        return None;
    }
    let is_scheduled = |pod: &&Pod| pod.role == PodRole::Baseline && pod.usage.node.is_some();
    let scheduled = observed.pods_of(&service.name).filter(is_scheduled).count();
    let count = wanted.saturating_sub(scheduled.try_into().unwrap_or(u32::MAX));
    (count > 0).then(|| Batch { service: service.name.clone(), shape: old_shape, count })
}

/// The room to keep for the service's next job; `None` while one of its jobs is on a node.
fn job_slot(
    observed: &Observed,
    spec: &TenancySpec,
    service: &Service,
    pinned: &PinnedTemplate,
    settings: &Settings,
) -> Option<Batch> {
    let is_its_job = |pod: &Pod| pod.job_service.as_ref() == Some(&service.name);
    if observed.pods.values().any(|pod| is_its_job(pod) && !pod.has_ended && pod.usage.node.is_some()) {
        return None;
    }
    let bare = job::bare(service);
    let group = Group { name: String::new(), services: Vec::new() };
    let rendering = Rendering { hardware: pinned.hardware(service), ..Rendering::default() };
    let template = PinnedTemplate::new(&spec.lease, &group, &bare, settings, &rendering);
    Some(Batch { service: service.name.clone(), shape: template.shape(&bare).clone(), count: 1 })
}

/// What each of the service's pods needs once it is resized.
pub(crate) fn shape(spec: &TenancySpec, service: &Service, pinned: &PinnedTemplate) -> Shape {
    let mut shape = pinned.shape(service).clone();
    if let Some(resized) = pinned.id.as_ref().and_then(|digest| spec.requests.get(digest)) {
        shape.requests = resized.over(shape.requests);
    }
    shape
}

/// The service's pods on nodes whose room a replica of `shape` has, or will get when they stop. Those that are being
/// deleted or must move come last.
fn scheduled_replicas<'a>(
    observed: &'a Observed,
    service: &'a Service,
    pinned: &PinnedTemplate,
    shape: &Shape,
) -> Vec<&'a Pod> {
    let has_same_needs =
        |pod: &Pod| observed.origin_of(pod).is_some_and(|(old, old_pinned)| old_pinned.shape(old).needs == shape.needs);
    let leaves_enough = |pod: &Pod| pod.usage.requests.covers(&shape.requests) && has_same_needs(pod);
    let is_replica = |pod: &&Pod| match observed.node_trouble(pod) {
        // Its room is of no use to a successor.
        Some(_) => pod.is_live() && pod.template == pinned.id,
        None => pod.usage.node.is_some() && (pod.template == pinned.id || leaves_enough(pod)),
    };
    let mut pods: Vec<&Pod> = observed.pods_of(&service.name).filter(is_replica).collect();
    pods.sort_by_key(|pod| (pod.deleting, must_move(observed, pod)));
    pods
}

/// The service's replicas that have no node, of the `wanted` number, when these are `scheduled`.
pub(super) fn pending_batches(
    service: &Service,
    wanted: u32,
    shape: Shape,
    scheduled: &[&Pod],
    claims: &BoundClaims,
) -> Vec<Batch> {
    let batch = |shape, count| Batch { service: service.name.clone(), shape, count };
    let pending = wanted.saturating_sub(scheduled.len().try_into().unwrap_or(u32::MAX));
    if pending == 0 {
        return Vec::new();
    }
    if !service.is_stateful() || claims.is_empty() {
        return vec![batch(shape, pending)];
    }
    let workload = names::workload(service);
    let scheduled_names: BTreeSet<&str> = scheduled.iter().map(|pod| pod.name.as_str()).collect();
    let mut batches: Vec<Batch> = Vec::new();
    for ordinal in 0..service.count {
        let pod_name = format!("{workload}-{ordinal}");
        if scheduled_names.contains(pod_name.as_str()) {
            continue;
        }
        let shape = shape_with_own_volumes(service, &shape, &pod_name, claims);
        match batches.last_mut() {
            Some(last) if last.shape == shape => last.count += 1,
            _ => batches.push(batch(shape, 1)),
        }
    }
    batches
}

/// The shape of the replica called `pod_name`. One that has had its volumes needs no new ones, and can run only where
/// they are.
pub(super) fn shape_with_own_volumes(service: &Service, shape: &Shape, pod_name: &str, claims: &BoundClaims) -> Shape {
    let ordinal = pod_name.rsplit('-').next().unwrap_or_default();
    shape.with_volumes(volumes::claim_prefixes(service).map(|prefix| claims.get(&format!("{prefix}-{ordinal}"))))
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
            for (service, pinned) in revision.services() {
                let slot = job_slot(&observed, &world.record().spec, service, pinned, &world.settings);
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
