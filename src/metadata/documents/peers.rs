//! A service's pods: as a list, and by rank.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    builder::{names, object::Kind, policy, role::PodRole},
    manifest::{metadata_files::Until, service::Service},
    metadata::wire,
    observed::{lease::Observed, pod::Pod},
    settings::Settings,
};

/// The live pods of one service.
pub(super) struct ServicePods {
    /// All of them by rank, with the canaries after the stable ones.
    pub list: Vec<wire::Peer>,
    stable: Ranks,
    /// The own ranks of a canary and of each side of an experiment, while an update has them.
    temporary: BTreeMap<PodRole, Ranks>,
}

/// The pods that share one series of ranks.
#[derive(Default)]
pub(in crate::metadata) struct Ranks {
    /// How many ranks there are.
    pub size: u32,
    /// The pod of each rank that has one.
    pub pods: BTreeMap<u32, wire::Peer>,
}

impl Ranks {
    /// Hands each rank below `size` to the pod that holds it. Of two, the older keeps it, as the planner has it.
    fn of<'a>(size: u32, pods: impl Iterator<Item = &'a (&'a Pod, wire::Peer)>) -> Self {
        let mut pods: Vec<_> = pods.collect();
        pods.sort_by_key(|(pod, _)| std::cmp::Reverse(pod.created));
        let ranked =
            pods.into_iter().filter_map(|(_, peer)| Some((peer.rank.filter(|rank| *rank < size)?, peer.clone())));
        Self { size, pods: ranked.collect() }
    }

    /// Whether every rank has a pod with an address, and for [`Until::Ready`] one that is ready.
    pub fn is_whole(&self, until: Until) -> bool {
        let present = self.pods.values().filter(|peer| peer.ip.is_some() && (peer.ready || until == Until::All));
        self.size > 0 && present.count() == self.size as usize
    }
}

impl ServicePods {
    /// `service` is as `revision` has it, and `domain` is that of the lease's Services.
    pub fn of(observed: &Observed, service: &Service, revision: u32, domain: &str, settings: &Settings) -> Self {
        let mut live: Vec<&Pod> = observed.pods_of(&service.name).filter(|pod| pod.is_live()).collect();
        live.sort_by_key(|pod| (pod.role, pod.rank().unwrap_or(u32::MAX)));
        let pods: Vec<_> = live.into_iter().map(|pod| (pod, describe(observed, service, pod, domain))).collect();

        let workload = observed.workload(&service.name);
        let mut temporary = BTreeMap::new();
        for role in PodRole::TEMPORARY {
            if let Some(workload) =
                observed.deployment_in_role(&service.name, role).and_then(|live| live.workload.as_ref())
            {
                temporary.insert(role, Ranks::of(workload.wanted, pods.iter().filter(|(pod, _)| pod.role == role)));
            }
        }
        let pinned = observed.revision(revision).and_then(|revision| revision.templates.get(&service.name));
        let awaits_update = pinned.is_some_and(|pinned| observed.has_other_template(&service.name, pinned));
        let stable_size = match workload.map(|workload| workload.wanted) {
            // An update in steps moves replicas from one side to the other, so neither need have the leased count.
            Some(running) if temporary.contains_key(&PodRole::Canary) => running,
            // Until an update reaches the workload, as during a long pull, its pods are the group that they were.
            Some(running) if awaits_update && running > 0 => running,
            Some(running) => running.max(service.count),
            None => service.count,
        };
        // The old pods of a service that restarts as one are about to stop, and no new pod may count on them.
        let restarts_as_one = policy::of(service, settings).recreate;
        let is_outgoing = |pod: &Pod| restarts_as_one && workload.is_some_and(|live| pod.template != live.template);
        let is_stable = |pod: &Pod| pod.is_stable() && !is_outgoing(pod);
        Self {
            stable: Ranks::of(stable_size, pods.iter().filter(|(pod, _)| is_stable(pod))),
            temporary,
            list: pods.iter().map(|(_, peer)| peer.clone()).collect(),
        }
    }

    /// The ranks that a caller goes by: those of its own side, unless the service has none on that side.
    pub fn ranks(&self, role: PodRole) -> &Ranks {
        let with_pods = |role| self.temporary.get(&role).filter(|ranks| ranks.size > 0);
        let in_place_of_stable = if self.stable.size == 0 { with_pods(PodRole::Canary) } else { None };
        with_pods(role).or(in_place_of_stable).unwrap_or(&self.stable)
    }
}

fn describe(observed: &Observed, service: &Service, pod: &Pod, domain: &str) -> wire::Peer {
    let ports: BTreeSet<_> = service.exposes().iter().map(|expose| (expose.port, expose.proto)).collect();
    wire::Peer {
        service: service.name.to_string(),
        pod: pod.name.clone(),
        ip: pod.ip.map(|ip| ip.to_string()),
        dns: dns_name(observed, service, pod, domain),
        rank: pod.rank(),
        ready: pod.ready,
        canary: pod.role.runs_new_version(),
        experiment: pod.role.experiment_side().map(Into::into),
        ports: ports
            .into_iter()
            .map(|(port, protocol)| wire::Port { port, protocol: protocol.as_str().into() })
            .collect(),
    }
}

/// The name that leads to a pod: its own under its service's headless Service if there is one, or else that of its service
/// in its role.
fn dns_name(observed: &Observed, service: &Service, pod: &Pod, domain: &str) -> Option<String> {
    let has_service = |name: &str| observed.objects.contains_key(&(Kind::Service, name.to_owned()));
    let headless = names::headless_service(&service.name);
    let whole = pod.role.object_name(&service.name);
    if has_service(&headless) {
        let ip = pod.ip?;
        let label = if pod.has_stable_name { pod.name.clone() } else { ip.to_string().replace(['.', ':'], "-") };
        Some(format!("{label}.{headless}.{domain}"))
    } else if has_service(&whole) {
        Some(format!("{whole}.{domain}"))
    } else {
        None
    }
}
