//! What a pod may know of its lease. Nothing here gives an env value, a credential or a node's name.

mod chain;
pub(super) mod exports;
pub(super) mod peers;
mod services;
pub(super) mod timeless;

use std::collections::BTreeMap;

use peers::{Ranks, ServicePods};

use super::{error::MetadataError, wire};
use crate::{
    builder::role::PodRole,
    lease::dns::short_digest,
    manifest::metadata_files::Until,
    observed::{lease::Observed, pod::Pod, running},
    settings::Settings,
    status::{
        notices,
        summary::{self, LeaseState},
    },
};

const NO_SUCH_SERVICE: MetadataError = MetadataError::NotFound("the lease has no such service; /v1/lease lists them");
/// The length of the id of a node or a zone.
const PLACE_ID_CHARS: usize = 12;

/// The documents that are the same for every pod of a lease.
pub(super) struct LeaseDocuments {
    pub lease: wire::Lease,
    pub provider: wire::Provider,
    deployment: wire::Deployment,
    /// Whether the chain should have the deployment, and has not been read yet.
    is_deployment_due: bool,
    /// Each service's pods, by its name.
    pods: BTreeMap<String, ServicePods>,
}

/// Which peers a call asks for.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct PeerFilter {
    /// The services that are asked for, in the order given. With none, all are.
    pub services: Vec<String>,
    pub only_ready: bool,
    /// What there is no answer without.
    pub until: Option<Until>,
    /// The caller's role, whose ranks it goes by.
    pub role: PodRole,
}

impl LeaseDocuments {
    /// Makes a lease's documents. Returns `None` if it has no record that can be read.
    pub fn of(observed: &Observed, settings: &Settings) -> Option<Self> {
        let spec = &observed.readable_record()?.spec;
        let running = summary::services(observed);
        let namespace = spec.lease.namespace();
        let domain = format!("{namespace}.svc.{}", settings.metadata.cluster_domain);
        let facts = observed.chain.as_deref();
        let mut described = BTreeMap::new();
        let mut pods = BTreeMap::new();
        for (service, revision) in running {
            described.insert(service.name.to_string(), services::describe(observed, service, revision, settings));
            pods.insert(service.name.to_string(), ServicePods::of(observed, service, revision, &domain, settings));
        }
        let lease = wire::Lease {
            id: Some(chain::lease_id(&spec.lease)),
            namespace,
            version: spec.revisions.last().map(|entry| entry.version.clone()).unwrap_or_default(),
            revision: spec.revision,
            state: LeaseState::observed(observed)?.as_str().into(),
            services: described,
            ..chain::lease(&spec.lease, facts)
        };
        let deployment = chain::deployment(&spec.lease, facts);
        let is_on_chain = settings.chain.is_on() && (spec.on_chain || facts.is_some());
        Some(Self {
            lease,
            provider: chain::provider(spec.lease.provider(), facts),
            is_deployment_due: is_on_chain && deployment.state.is_none(),
            deployment,
            pods,
        })
    }

    /// The deployment. An answer without its leases would say that it has no others, so there is none until they are read.
    pub fn deployment(&self) -> Result<&wire::Deployment, MetadataError> {
        if self.is_deployment_due { Err(MetadataError::ChainUnread) } else { Ok(&self.deployment) }
    }

    /// Makes the document about the calling pod itself.
    pub fn caller(&self, observed: &Observed, pod: &Pod) -> wire::Caller {
        let name = pod.service.clone().unwrap_or_default();
        let service = self.lease.services.get(name.as_str()).cloned().unwrap_or_default();
        // Tenants do not know the record's uid, so they cannot try names, nor compare ids with each other.
        let salt = observed.readable_record().map(|record| record.uid.as_str()).unwrap_or_default();
        let opaque = |place: &String| short_digest(format!("{salt}/{place}"), PLACE_ID_CHARS);
        wire::Caller {
            revision: running::revision_of(observed, pod).unwrap_or(0),
            service: name.into(),
            pod: pod.name.clone(),
            ip: pod.ip.map(|ip| ip.to_string()),
            rank: pod.rank(),
            uris: service.uris,
            forwarded_ports: service.forwarded_ports,
            ips: service.ips,
            node: pod.usage.node.as_ref().map(opaque),
            zone: observed.traits_of_node(pod).and_then(|node| node.zone.as_ref()).map(opaque),
            canary: pod.role.runs_new_version(),
            experiment: pod.role.experiment_side().map(Into::into),
        }
    }

    /// The name that leads to `pod`.
    pub fn dns_name(&self, pod: &Pod) -> Option<String> {
        let own_service = self.pods.get(pod.service.as_ref()?.as_str())?;
        own_service.list.iter().find(|peer| peer.pod == pod.name)?.dns.clone()
    }

    /// The ranks of each service that `filter` picks, in its order. It fails if they are not as whole as it demands.
    pub fn ranks(&self, filter: &PeerFilter) -> Result<Vec<(&str, &Ranks)>, MetadataError> {
        let picked: Vec<_> = if filter.services.is_empty() {
            self.pods.iter().collect()
        } else {
            filter
                .services
                .iter()
                .map(|name| self.pods.get_key_value(name).ok_or(NO_SUCH_SERVICE))
                .collect::<Result<_, _>>()?
        };
        if picked.is_empty() {
            return Err(NO_SUCH_SERVICE);
        }
        let ranks: Vec<_> = picked.into_iter().map(|(name, pods)| (name.as_str(), pods.ranks(filter.role))).collect();
        let demanded = filter.until.map(|until| if filter.only_ready { Until::Ready } else { until });
        match demanded {
            Some(until) if !ranks.iter().all(|(_, ranks)| ranks.is_whole(until)) => Err(MetadataError::PeersMissing),
            _ => Ok(ranks),
        }
    }

    /// The peers that `filter` picks.
    pub fn peers(&self, filter: &PeerFilter) -> Result<wire::Peers, MetadataError> {
        let picked: BTreeMap<_, _> = self.ranks(filter)?.into_iter().collect();
        let is_picked = |name: &String| picked.contains_key(name.as_str());
        let pods = self.pods.iter().filter(|(name, _)| is_picked(name)).flat_map(|(_, pods)| &pods.list);
        let services = self.lease.services.iter().filter(|(name, _)| is_picked(name));
        Ok(wire::Peers {
            peers: pods.filter(|peer| peer.ready || !filter.only_ready).cloned().collect(),
            expected: services.map(|(name, service)| (name.clone(), service.count)).collect(),
        })
    }
}

/// What is about to happen to `pod`.
pub(super) fn notices(observed: &Observed, pod: &Pod) -> wire::Notices {
    let notices = notices::of_pods(observed, &[pod]).into_iter().map(|notice| wire::Notice {
        kind: notice.kind.as_str().into(),
        deadline: notice.deadline.map(|deadline| deadline.to_string()),
        reason: notice.reason,
    });
    wire::Notices { notices: notices.collect() }
}
