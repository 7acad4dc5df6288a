//! Describes a lease in the messages of the `Operator` service: its status, revisions, plans and events.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{access::Role, reply::time};
use crate::{
    base::{number::saturating_u32, rejection::Rejection},
    client::proto::wire,
    daemon::{reader::Reader, write::Warning},
    domains::report::{DnsRecord, Domain},
    intake::preview::{OperationEffect, Preview},
    lease::{LeaseId, LeaseNamespace},
    manifest::service::Service,
    market::facts::ChainLease,
    observed::{event::Event, lease::Observed, pod::Pod, redaction::Redactor},
    plan::operation::Operation,
    record::tenancy::{LeaseRecord, RevisionEntry},
    settings::Settings,
    status::{
        filter::{AWAITING_MANIFEST, LeaseFilter},
        health::{Health, PODS_MISSING, Serving},
        nodes,
        notices::{self, Notice},
        summary::{self, LeaseState, PublicPort},
        top::Leased,
    },
};

impl From<Warning> for wire::Warning {
    fn from(Warning { message, fix, position }: Warning) -> Self {
        let (line, column) = position.unwrap_or_default();
        Self { message, fix, line: saturating_u32(line), column: saturating_u32(column) }
    }
}

impl From<Notice> for wire::Notice {
    fn from(Notice { kind, deadline, reason }: Notice) -> Self {
        let deadline = deadline.map(|deadline| time(&Time(deadline))).unwrap_or_default();
        Self { kind: kind.as_str().into(), deadline, reason }
    }
}

/// Reads the conditions of a request for several leases.
pub(super) fn filter(request: &wire::ListRequest) -> Result<LeaseFilter, Rejection> {
    LeaseFilter::parse(&request.owner, &request.states, &request.node, &request.image)
}

/// The lease's record, or the refusal of a call that needs one. The refusal says why there is none.
pub(super) fn require_record(observed: &Observed) -> Result<&LeaseRecord, Rejection> {
    observed.readable_record().ok_or_else(|| Rejection::Conflict(summary::message(observed)))
}

/// Describes leases to one caller.
#[derive(Clone)]
pub(super) struct Describer {
    pub reader: Reader,
    pub role: Role,
}

impl Describer {
    /// The status of the lease in `namespace`, or `None` if the lease is gone.
    pub fn status(&self, namespace: &LeaseNamespace, observed: &Observed) -> Option<wire::LeaseStatus> {
        let state = LeaseState::observed(observed)?;
        let record = observed.readable_record();
        let settings = &self.reader.environment().settings;
        let id = observed.id();
        let now = Timestamp::now();

        let chain = self.reader.chain_view();
        let listed = id.as_ref().and_then(|id| chain.leases.get(id));
        // An event reaches the deployment's facts at once, and the listing at the next poll.
        let latest =
            listed.and_then(|listed| observed.chain.as_ref()?.lease(&listed.id)).filter(|lease| !lease.has_ended);
        let chain_state = latest.map(|lease| &lease.state).or(listed.map(|lease| &lease.state));
        let health = Health::of(observed, settings, now);
        let summary = match id.as_ref().and_then(|id| chain.kept.get(id)) {
            Some(why) => format!("it has ended on chain and is kept for now, as {why}"),
            None => health.message(observed),
        };
        let clauses = [summary].into_iter().chain(nodes::advice(observed, now));
        let message = clauses.filter(|clause| !clause.is_empty()).collect::<Vec<_>>().join("; ");
        let unhealthy_since = summary::unhealthy_since(observed, settings, now);
        let services = summary::services(observed)
            .into_iter()
            .map(|(service, revision)| service_status(observed, service, revision, settings));
        let (pending_prepulls, other_pods): (Vec<_>, Vec<_>) =
            summary::other_pods(observed).into_iter().partition(|pod| pod.is_prepull && pod.is_live() && !pod.pulled);
        let nodes: BTreeSet<&String> = observed.pods.values().filter_map(|pod| pod.usage.node.as_ref()).collect();

        Some(wire::LeaseStatus {
            chain_state: chain_state.cloned().unwrap_or_default(),
            notices: notices::of_lease(observed).into_iter().map(Into::into).collect(),
            unhealthy_since: unhealthy_since.map(|since| time(&Time(since))).unwrap_or_default(),
            lease: id.map(|id| id.to_string()).unwrap_or_default(),
            namespace: namespace.to_string(),
            state: state.as_str().into(),
            message,
            generation: record.map_or(0, |record| saturating_u32(record.generation)),
            observed_generation: record.map_or(0, |record| saturating_u32(record.status.reported_generation())),
            revision: record.and_then(|record| Some(self.revision(record, record.spec.revisions.last()?))),
            deployed_revision: record.and_then(|record| record.status.deployed).unwrap_or(0),
            services: services.collect(),
            proofs: pending_prepulls.into_iter().map(|pod| pod_status(pod, observed)).collect(),
            other_pods: other_pods.into_iter().map(|pod| pod_status(pod, observed)).collect(),
            serving: health.serving.as_str().into(),
            reason: health.concern.reason,
            leased: Some(Leased::of_lease(observed).into()),
            nodes: nodes.into_iter().cloned().collect(),
            price: price(listed),
            created_at: observed.namespace().map(|(_, live)| time(&Time(live.created))).unwrap_or_default(),
        })
    }

    /// The status of a lease that is open on chain and has nothing in the cluster yet.
    pub fn awaiting_manifest(&self, id: &LeaseId) -> wire::LeaseStatus {
        let chain = self.reader.chain_view();
        let listed = chain.leases.get(id);
        wire::LeaseStatus {
            lease: id.to_string(),
            namespace: id.namespace(),
            state: AWAITING_MANIFEST.into(),
            message: "it is open on chain, and its tenant has sent no manifest".into(),
            chain_state: listed.map(|lease| lease.state.clone()).unwrap_or_default(),
            serving: Serving::Down.as_str().into(),
            price: price(listed),
            ..wire::LeaseStatus::default()
        }
    }

    /// Adds why the API server refuses a StatefulSet's pods to a `status` that lacks them. Only an Event says.
    pub async fn add_refusal(&self, status: &mut wire::LeaseStatus, namespace: &LeaseNamespace, observed: &Observed) {
        if status.reason != PODS_MISSING {
            return;
        }
        let events = self.reader.events(namespace).await.unwrap_or_default();
        let is_refusal = |event: &&Event| event.reason == "FailedCreate" && event.object.starts_with("StatefulSet/");
        if let Some(event) = events.iter().rfind(is_refusal) {
            status.message = format!("{}; {}", status.message, Redactor::of(observed).clean(&event.message));
        }
    }

    /// The lease's revisions and the commands that it has carried out.
    pub fn history(&self, record: &LeaseRecord) -> wire::HistoryReply {
        let commands = record.spec.commands.entries().iter().map(|entry| wire::Command {
            time: time(&entry.at),
            command: entry.command.clone(),
            caller: entry.caller.to_string(),
            reason: entry.reason.clone(),
            revision: entry.revision,
        });
        wire::HistoryReply {
            lease: record.spec.lease.to_string(),
            revisions: record.spec.revisions.iter().map(|entry| self.revision(record, entry)).collect(),
            commands: commands.collect(),
        }
    }

    /// Describes one of the revisions in `record`, with its outcome.
    fn revision(&self, record: &LeaseRecord, entry: &RevisionEntry) -> wire::Revision {
        let status = record.status.revision(entry.number);
        wire::Revision {
            number: entry.number,
            state: record.status.state_of(entry.number).as_str().into(),
            version: entry.version.clone(),
            cause: entry.cause.to_string(),
            created_at: time(&entry.created_at),
            deployed_at: status.and_then(|status| status.deployed_at.as_ref()).map(time).unwrap_or_default(),
            failure: status.and_then(|status| status.failure.clone()).map(|failure| wire::Failure {
                service: failure.service.into(),
                reason: failure.reason,
                message: failure.message,
                events: failure.events,
                // A log may hold secrets other than env values.
                logs: if self.role == Role::Full { failure.logs } else { Vec::new() },
            }),
        }
    }
}

fn price(lease: Option<&ChainLease>) -> String {
    lease.and_then(|lease| lease.price.as_ref()).map(ToString::to_string).unwrap_or_default()
}

fn service_status(observed: &Observed, service: &Service, revision: u32, settings: &Settings) -> wire::ServiceStatus {
    let addresses = summary::addresses(observed, service, settings);
    let template = observed.revision(revision).and_then(|revision| revision.templates.get(&service.name));
    let wanted_digest = template.map(|template| &template.id);
    let live_pods = || observed.pods_of(&service.name).filter(|pod| pod.is_live());
    let certificates = addresses.certificates.into_iter().map(|certificate| wire::Certificate {
        host: certificate.host,
        ready: certificate.ready,
        message: certificate.message,
    });
    let workload = observed.workload(&service.name);
    wire::ServiceStatus {
        replicas: workload.map_or(0, |workload| workload.total),
        available: workload.map_or(0, |workload| workload.available),
        observed_generation: workload.map_or(0, |workload| workload.observed_generation),
        name: service.name.to_string(),
        image: service.image.clone(),
        revision,
        count: service.count,
        ready: saturating_u32(live_pods().filter(|pod| pod.ready).count()),
        updated: saturating_u32(live_pods().filter(|pod| Some(&pod.template) == wanted_digest).count()),
        certificates: certificates.collect(),
        domains: addresses.domains.into_iter().map(domain).collect(),
        uris: addresses.uris,
        withheld_hosts: addresses.withheld_hosts,
        forwarded_ports: addresses.forwarded_ports.into_iter().map(public_port).collect(),
        ips: addresses.ips.into_iter().map(public_port).collect(),
        pods: observed.pods_of(&service.name).map(|pod| pod_status(pod, observed)).collect(),
    }
}

fn domain(Domain { host, dns, ownership, certificate, records, message }: Domain) -> wire::Domain {
    let record = |DnsRecord { name, record_type, value }| wire::DnsRecord { name, r#type: record_type.into(), value };
    wire::Domain {
        host,
        dns: dns.as_str().into(),
        ownership: ownership.map(|ownership| ownership.as_str().into()),
        certificate: certificate.as_str().into(),
        records: records.into_iter().map(record).collect(),
        message,
    }
}

fn public_port(port: PublicPort) -> wire::PublicPort {
    wire::PublicPort {
        host: port.host.unwrap_or_default(),
        dns_name: port.dns_name.unwrap_or_default(),
        port: port.port,
        external_port: port.external_port,
        protocol: port.protocol.as_str().into(),
    }
}

/// Describes a pod, with the lease's secrets taken out of its detail.
fn pod_status(pod: &Pod, observed: &Observed) -> wire::Pod {
    wire::Pod {
        name: pod.name.clone(),
        state: if pod.deleting { "Terminating".into() } else { pod.state.clone() },
        detail: if pod.detail.is_empty() { String::new() } else { Redactor::of(observed).clean(&pod.detail) },
        ready: pod.ready,
        restarts: pod.restarts,
        node: pod.usage.node.clone().unwrap_or_default(),
    }
}

/// Describes each operation of a plan, with the fields that it changes and the pods that it stops.
pub(super) fn operations(Preview { graph, effects }: Preview) -> Vec<wire::Operation> {
    let mut operations = Vec::new();
    for (Operation { action, after }, OperationEffect { fields, stopped_pods, .. }) in
        graph.operations().iter().zip(effects)
    {
        let changes =
            fields.into_iter().map(|field| wire::FieldChange { path: field.path, from: field.from, to: field.to });
        operations.push(wire::Operation {
            id: action.id(),
            action: action.verb().into(),
            description: action.to_string(),
            after: after.iter().filter_map(|step| Some(graph.operations().get(*step)?.action.id())).collect(),
            changes: changes.collect(),
            stopped_pods,
        });
    }
    operations
}

/// Describes a Kubernetes Event, with the lease's secrets taken out of its message.
pub(super) fn event(event: Event, redactor: &Redactor) -> wire::Event {
    wire::Event {
        time: time(&Time(event.time)),
        r#type: event.severity,
        reason: event.reason,
        object: event.object,
        message: redactor.clean(&event.message),
        count: event.count,
    }
}
