//! Formats the daemon's replies about leases as text for people.

use std::collections::BTreeSet;

use super::goal::LeaseGoal;
use crate::{
    cli::common::output::table,
    client::proto::wire::{
        ChangeReply, Event, Failure, HistoryReply, LeaseStatus, LogLine, Notice, PlanReply, Pod, PublicPort, Revision,
        ServiceStatus,
    },
};

/// How much of a version hash `history` shows.
const SHORT_VERSION_CHARS: usize = 12;

/// Replaces control characters, since a tenant's text must not be able to drive the operator's terminal.
fn sanitize(text: &str) -> String {
    let printable = |character: char| if character.is_control() && character != '\t' { '\u{fffd}' } else { character };
    text.chars().map(printable).collect()
}

/// Says what the daemon made of a change.
pub(super) fn change(reply: &ChangeReply, goal: LeaseGoal) -> String {
    let outcome = match (goal, reply.changed) {
        (LeaseGoal::Deployed, true) => format!("revision {} is accepted", reply.revision),
        (LeaseGoal::Deployed, false) => format!("unchanged, at revision {}", reply.revision),
        (LeaseGoal::Running, true) => "resumed".into(),
        (LeaseGoal::Running, false) => "not suspended".into(),
        (LeaseGoal::Stopped, true) => "suspended".into(),
        (LeaseGoal::Stopped, false) => "suspended already".into(),
        (LeaseGoal::Closed, true) => "closing".into(),
        (LeaseGoal::Closed, false) => "closed already".into(),
    };
    format!("lease {}: {outcome}", reply.lease)
}

/// A table with a row for each lease.
pub(super) fn list(leases: &[LeaseStatus]) -> String {
    table(["DSEQ/GSEQ/OSEQ", "OWNER", "STATE", "REVISION", "READY", "NAMESPACE"], leases.iter().map(lease_row))
}

fn lease_row(status: &LeaseStatus) -> [String; 6] {
    let mut id_parts = status.lease.split('/');
    let owner = id_parts.next().unwrap_or_default();
    let sequences = id_parts.take(3).collect::<Vec<_>>().join("/");
    let unhealthy = (!status.unhealthy_since.is_empty()).then_some("long unhealthy".to_owned());
    // A suspension and a close are the state itself.
    let notices = status.notices.iter().filter(|notice| !["suspension", "close"].contains(&notice.kind.as_str()));
    let remarks: Vec<String> =
        unhealthy.into_iter().chain(notices.map(|notice| format!("{} notice", notice.kind))).collect();
    let state =
        if remarks.is_empty() { status.state.clone() } else { format!("{} ({})", status.state, remarks.join(", ")) };
    let revision = status.revision.as_ref().map(|revision| revision.number.to_string()).unwrap_or_default();
    let ready: u32 = status.services.iter().map(|service| service.ready).sum();
    let wanted: u32 = status.services.iter().map(|service| service.count).sum();
    [sequences, owner.into(), state, revision, format!("{ready}/{wanted}"), status.namespace.clone()]
}

/// One lease in full: its state, its services, its pods, and why it failed if it did.
pub(super) fn status(status: &LeaseStatus) -> String {
    let mut lines = vec![
        format!("Lease:     {}", status.lease),
        format!("Namespace: {}", status.namespace),
        format!("State:     {}", status.state),
    ];
    if let Some(revision) = &status.revision {
        lines.push(format!("Revision:  {} ({}), version {}", revision.number, revision.state, revision.version));
    }
    if !status.chain_state.is_empty() {
        lines.push(format!("On chain:  {}", status.chain_state));
    }
    for Notice { kind, deadline, reason } in &status.notices {
        let when = if deadline.is_empty() { String::new() } else { format!(" at {deadline}") };
        lines.push(format!("Notice:    {kind}{when}: {}", sanitize(reason)));
    }
    if !status.unhealthy_since.is_empty() {
        lines.push(format!("Unhealthy: since {}", status.unhealthy_since));
    }
    if !status.message.is_empty() {
        lines.push(format!("Message:   {}", status.message));
    }
    if !status.services.is_empty() {
        let rows = status.services.iter().map(service_row);
        lines.extend([String::new(), table(["SERVICE", "READY", "REVISION", "IMAGE", "ADDRESSES"], rows)]);
    }
    let service_pods = status.services.iter().flat_map(|service| &service.pods);
    let pod_rows: Vec<_> = service_pods.chain(&status.proofs).chain(&status.other_pods).map(pod_row).collect();
    if !pod_rows.is_empty() {
        lines.extend([String::new(), table(["POD", "STATE", "RESTARTS", "DETAIL"], pod_rows)]);
    }
    if status.state == "Failed"
        && let Some(failure) = status.revision.as_ref().and_then(|revision| revision.failure.as_ref())
    {
        lines.extend(failure_details(failure));
    }
    lines.join("\n")
}

fn service_row(service: &ServiceStatus) -> [String; 5] {
    [
        service.name.clone(),
        format!("{}/{}", service.ready, service.count),
        service.revision.to_string(),
        sanitize(&service.image),
        addresses(service),
    ]
}

fn pod_row(pod: &Pod) -> [String; 4] {
    [pod.name.clone(), pod.state.clone(), pod.restarts.to_string(), pod.detail.clone()]
}

/// Lists the ways to reach a service, one a line.
fn addresses(service: &ServiceStatus) -> String {
    let mut lines = service.uris.clone();
    lines.extend(service.withheld_hosts.iter().map(|host| format!("{host} (withheld)")));
    lines.extend(service.forwarded_ports.iter().map(|port| public_port(port, "(any node)")));
    lines.extend(service.ips.iter().map(|port| public_port(port, "(pending IP)")));
    for certificate in service.certificates.iter().filter(|certificate| !certificate.ready) {
        lines.push(format!("(no certificate yet for {}: {})", certificate.host, sanitize(&certificate.message)));
    }
    lines.join("\n")
}

/// Formats a public port. `placeholder` stands in for its host if it has none.
fn public_port(port: &PublicPort, placeholder: &str) -> String {
    let host = if port.host.is_empty() { placeholder } else { &port.host };
    format!("{host}:{} -> {}/{}", port.external_port, port.port, port.protocol)
}

/// The Events and log lines that were kept from a failure, as a section each.
fn failure_details(failure: &Failure) -> impl Iterator<Item = String> {
    let sections = [("Events at the failure:", &failure.events), ("Last log lines:", &failure.logs)];
    sections
        .into_iter()
        .filter(|(_, lines)| !lines.is_empty())
        .map(|(title, lines)| format!("\n{title}\n  {}", lines.join("\n  ")))
}

/// Says in one line how far a service's update is, with the states of its pods that are not running.
pub(super) fn progress(service: &ServiceStatus) -> String {
    let states: BTreeSet<&str> =
        service.pods.iter().map(|pod| pod.state.as_str()).filter(|state| *state != "Running").collect();
    let states = if states.is_empty() { String::new() } else { format!(" ({})", Vec::from_iter(states).join(", ")) };
    format!("{}/{} updated, {} ready{states}", service.updated, service.count, service.ready)
}

/// A table with a row for each revision.
pub(super) fn history(history: &HistoryReply) -> String {
    table(["REVISION", "STATE", "CREATED", "CAUSE", "VERSION", "FAILURE"], history.revisions.iter().map(revision_row))
}

fn revision_row(revision: &Revision) -> [String; 6] {
    let failure = match &revision.failure {
        Some(failure) => format!("{} {}", failure.service, failure.message).trim().to_owned(),
        None => String::new(),
    };
    [
        revision.number.to_string(),
        revision.state.clone(),
        revision.created_at.clone(),
        revision.cause.clone(),
        revision.version.chars().take(SHORT_VERSION_CHARS).collect(),
        failure,
    ]
}

/// A plan as a diff: each operation with the fields that it changes, and then the pods that stop.
pub(super) fn plan(plan: &PlanReply) -> String {
    if plan.operations.is_empty() {
        return format!("Nothing to do: revision {} is in place.", plan.revision);
    }
    let mut lines = vec![format!("Revision {} of {}:", plan.revision, plan.lease)];
    for operation in &plan.operations {
        let sign = match operation.action.as_str() {
            "create" => '+',
            "update" => '~',
            "delete" => '-',
            "recreate" => '!',
            _ => ' ',
        };
        lines.push(format!("{sign} {}", operation.description));
        for field in &operation.changes {
            lines.push(format!("      {}: {} -> {}", sanitize(&field.path), or_none(&field.from), or_none(&field.to)));
        }
    }
    let stopped: Vec<&str> =
        plan.operations.iter().flat_map(|operation| &operation.stopped_pods).map(String::as_str).collect();
    if stopped.is_empty() {
        lines.push("\nNo pod restarts.".into());
    } else {
        lines.push(format!("\nPods that restart or stop: {}", stopped.join(", ")));
    }
    lines.join("\n")
}

fn or_none(value: &str) -> &str {
    if value.is_empty() { "(none)" } else { value }
}

pub(super) fn log_line(line: &LogLine) -> String {
    format!("[{}] {}", line.pod, sanitize(&line.line))
}

pub(super) fn event(event: &Event) -> String {
    let count = if event.count > 1 { format!(" (x{})", event.count) } else { String::new() };
    format!("{}  {:7}  {:18}  {}: {}{count}", event.time, event.r#type, event.reason, event.object, event.message)
}
