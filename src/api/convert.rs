//! The daemon's values as the API's messages.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tonic::Status;

use crate::{
    base::rejection::Rejection,
    client::proto::wire,
    daemon::{reader::Reader, write::Warning},
    intake::preview::{OperationEffect, Preview},
    lease::LeaseId,
    manifest::service::Service,
    observed::{event::Event, lease::Observed, pod::Pod, redaction::Redactor},
    plan::operation::Operation,
    record::tenancy::{LeaseRecord, RevisionEntry},
    settings::Settings,
    status::summary::{self, LeaseState, PublicPort},
};

impl From<Rejection> for Status {
    fn from(rejection: Rejection) -> Self {
        // The text travels in a header, and clients limit those to 8 KiB.
        const MAX_MESSAGE_CHARS: usize = 2400;
        let mut text = rejection.to_string();
        if text.len() > MAX_MESSAGE_CHARS {
            text.truncate(text.floor_char_boundary(MAX_MESSAGE_CHARS));
            text.push_str(if matches!(rejection, Rejection::Invalid(_)) {
                "… `leasehold check` shows the rest"
            } else {
                "…"
            });
        }
        match rejection {
            Rejection::Invalid(_) => Self::invalid_argument(text),
            Rejection::NotFound(_) => Self::not_found(text),
            Rejection::Conflict(_) => Self::failed_precondition(text),
            Rejection::NoRoom(_) | Rejection::OverLimit(_) => Self::resource_exhausted(text),
            Rejection::Unavailable(_) => Self::unavailable(text),
        }
    }
}

pub(super) fn number(value: impl TryInto<u32>) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

pub(super) fn time(time: &Time) -> String {
    time.0.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

impl From<Warning> for wire::Warning {
    fn from(Warning { message, fix, position }: Warning) -> Self {
        let (line, column) = position.unwrap_or_default();
        Self { message, fix, line: number(line), column: number(column) }
    }
}

/// `None` if the lease is gone.
pub(super) fn status(namespace: &str, observed: &Observed, reader: &Reader) -> Option<wire::LeaseStatus> {
    let (record, settings, chain, id) =
        (observed.readable_record(), &reader.environment().settings, reader.chain_view(), observed.id());
    let kept = id
        .as_ref()
        .and_then(|id| chain.kept.get(id))
        .map(|why| format!("it has ended on chain and is kept for now, as {why}"));
    let services = summary::services(observed)
        .into_iter()
        .map(|(service, revision)| service_status(observed, service, revision, settings));
    let (prepulls, other_pods): (Vec<_>, Vec<_>) =
        summary::other_pods(observed).into_iter().partition(|pod| pod.is_prepull && pod.is_live() && !pod.pulled);
    Some(wire::LeaseStatus {
        chain_state: id
            .as_ref()
            .and_then(|id| chain.leases.get(id))
            .map(|lease| lease.state.clone())
            .unwrap_or_default(),
        unhealthy_since: summary::unhealthy_since(observed, settings, jiff::Timestamp::now())
            .map(|since| time(&Time(since)))
            .unwrap_or_default(),
        lease: id.map(|id| id.to_string()).unwrap_or_default(),
        namespace: namespace.into(),
        state: LeaseState::observed(observed)?.as_str().into(),
        message: kept.unwrap_or_else(|| summary::message(observed)),
        generation: record.map_or(0, |record| number(record.generation)),
        observed_generation: record.map_or(0, |record| number(record.status.reported_generation())),
        revision: record.and_then(|record| Some(revision(record, record.spec.revisions.last()?))),
        deployed_revision: record.and_then(|record| record.status.deployed).unwrap_or(0),
        services: services.collect(),
        proofs: prepulls.into_iter().map(|found| pod(found, observed)).collect(),
        other_pods: other_pods.into_iter().map(|found| pod(found, observed)).collect(),
    })
}

pub(super) fn awaiting_manifest(id: &LeaseId, reader: &Reader) -> wire::LeaseStatus {
    wire::LeaseStatus {
        lease: id.to_string(),
        namespace: id.namespace(),
        state: "AwaitingManifest".into(),
        message: "it is open on chain, and its tenant has sent no manifest".into(),
        chain_state: reader.chain_view().leases.get(id).map(|lease| lease.state.clone()).unwrap_or_default(),
        ..wire::LeaseStatus::default()
    }
}

fn service_status(observed: &Observed, service: &Service, revision: u32, settings: &Settings) -> wire::ServiceStatus {
    let addresses = summary::addresses(observed, service, settings);
    let template =
        observed.revision(revision).and_then(|revision| revision.templates.get(&service.name)).map(|pin| &pin.digest);
    let count = |wanted: &dyn Fn(&Pod) -> bool| {
        number(observed.pods_of(&service.name).filter(|pod| pod.is_live() && wanted(pod)).count())
    };
    let port = |port: PublicPort| wire::PublicPort {
        host: port.host.unwrap_or_default(),
        port: port.port,
        external_port: port.external_port,
        protocol: port.protocol.as_str().into(),
    };
    wire::ServiceStatus {
        name: service.name.clone(),
        image: service.image.clone(),
        revision,
        count: service.count,
        ready: count(&|pod| pod.ready),
        updated: count(&|pod| Some(&pod.template) == template),
        certificates: addresses
            .certificates
            .into_iter()
            .map(|c| wire::Certificate { host: c.host, ready: c.ready, message: c.message })
            .collect(),
        uris: addresses.uris,
        withheld_hosts: addresses.withheld_hosts,
        forwarded_ports: addresses.forwarded_ports.into_iter().map(port).collect(),
        ips: addresses.ips.into_iter().map(port).collect(),
        pods: observed.pods_of(&service.name).map(|found| pod(found, observed)).collect(),
    }
}

fn pod(pod: &Pod, observed: &Observed) -> wire::Pod {
    wire::Pod {
        name: pod.name.clone(),
        state: if pod.deleting { "Terminating".into() } else { pod.state.clone() },
        detail: if pod.detail.is_empty() { String::new() } else { Redactor::of(observed).clean(&pod.detail) },
        ready: pod.ready,
        restarts: pod.restarts,
    }
}

pub(super) fn revision(record: &LeaseRecord, entry: &RevisionEntry) -> wire::Revision {
    let status = record.status.revision(entry.number);
    wire::Revision {
        number: entry.number,
        state: record.status.state_of(entry.number).as_str().into(),
        version: entry.version.clone(),
        cause: entry.cause.to_string(),
        created_at: time(&entry.created_at),
        deployed_at: status.and_then(|status| status.deployed_at.as_ref()).map(time).unwrap_or_default(),
        failure: status.and_then(|status| status.failure.clone()).map(|failure| wire::Failure {
            service: failure.service,
            reason: failure.reason,
            message: failure.message,
            events: failure.events,
            logs: failure.logs,
        }),
    }
}

pub(super) fn operations(Preview { graph, effects }: Preview) -> Vec<wire::Operation> {
    let convert = |(Operation { action, after }, effect): (&Operation, OperationEffect)| wire::Operation {
        id: action.id(),
        action: action.verb().into(),
        description: action.to_string(),
        after: after.iter().filter_map(|step| Some(graph.0.get(*step)?.action.id())).collect(),
        changes: effect
            .fields
            .into_iter()
            .map(|field| wire::FieldChange { path: field.path, from: field.from, to: field.to })
            .collect(),
        stopped_pods: effect.stopped_pods,
    };
    graph.0.iter().zip(effects).map(convert).collect()
}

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
