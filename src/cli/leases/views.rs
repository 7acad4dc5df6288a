//! Formats the daemon's replies about leases as text for people.

use std::collections::BTreeSet;

use super::goal::LeaseGoal;
use crate::{
    cli::common::{
        figures::{self, owner_and_sequences},
        output::{or_dash, sanitize},
        table::{Table, table},
    },
    client::proto::wire::{
        ChangeReply, Command, Event, Failure, HistoryReply, LeaseStatus, LogLine, Notice, PlanReply, Pod, PublicPort,
        Revision, ServiceStatus,
    },
    resources::amounts::Unit,
};

/// How much of a version hash `history` shows.
const SHORT_VERSION_CHARS: usize = 12;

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
    let (_, sequences) = owner_and_sequences(&reply.lease);
    format!("lease {sequences}: {outcome}")
}

/// Says what the daemon made of a change, how the lease stands `after` it, and where a new revision will answer.
pub(super) fn change_and_state(reply: &ChangeReply, goal: LeaseGoal, after: Option<&LeaseStatus>) -> String {
    let mut lines = vec![change(reply, goal)];
    lines.extend(after.into_iter().flat_map(state_lines));
    if goal == LeaseGoal::Deployed {
        lines.extend(reply.uris.iter().map(|host| format!("URL:       http://{host}")));
    }
    lines.join("\n")
}

/// Whether the lease serves, how its last update went, and why.
fn state_lines(status: &LeaseStatus) -> Vec<String> {
    let facts = [
        ("State:", &status.state),
        ("Serving:", &status.serving),
        ("Reason:", &status.reason),
        ("Message:", &status.message),
    ];
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    known.map(|(name, value)| format!("{name:11}{}", sanitize(value))).collect()
}

/// One lease in full: its state, its services, its pods, and why it failed if it did.
pub(super) fn status(status: &LeaseStatus) -> String {
    let (owner, sequences) = owner_and_sequences(&status.lease);
    let mut lines = vec![
        format!("Lease:     {}", or_dash(&sequences)),
        format!("Owner:     {}", or_dash(owner)),
        format!("Namespace: {}", status.namespace),
    ];
    lines.extend(state_lines(status));
    if let Some(revision) = &status.revision {
        lines.push(format!("Revision:  {} ({})", revision.number, revision.state));
        lines.push(format!("Version:   {}", revision.version));
    }
    if let Some(leased) = status.leased.as_ref().filter(|leased| leased.millicores > 0) {
        let gpus = if leased.gpus > 0 { format!(", GPUs: {}", figures::gpus(leased)) } else { String::new() };
        lines.push(format!(
            "Leased:    {} CPU, {} of memory, {} of storage{gpus}",
            Unit::Millicores.show(leased.millicores),
            Unit::Bytes.show(leased.memory_bytes),
            Unit::Bytes.show(leased.storage_bytes)
        ));
    }
    if !status.price.is_empty() {
        lines.push(format!("Price:     {} a block", status.price));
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
    if !status.services.is_empty() {
        let rows = status.services.iter().map(service_row);
        lines.extend([String::new(), table(["SERVICE", "READY", "REVISION", "IMAGE"], rows)]);
    }
    // A table would wrap an address, and then it could not be copied.
    let addresses: Vec<String> = status.services.iter().flat_map(addresses).collect();
    if !addresses.is_empty() {
        lines.push(format!("\nAddresses:\n  {}", addresses.join("\n  ")));
    }
    let service_pods = status.services.iter().flat_map(|service| &service.pods);
    let pod_rows: Vec<_> =
        service_pods.chain(&status.proofs).chain(&status.other_pods).map(|pod| pod_row(pod, &status.message)).collect();
    if !pod_rows.is_empty() {
        lines.extend([String::new(), table(["POD", "STATE", "RESTARTS", "NODE", "DETAIL"], pod_rows)]);
    }
    if status.state == "Failed"
        && let Some(failure) = status.revision.as_ref().and_then(|revision| revision.failure.as_ref())
    {
        lines.extend(failure_details(failure));
    }
    lines.join("\n")
}

fn service_row(service: &ServiceStatus) -> [String; 4] {
    [service.name.clone(), ready(std::slice::from_ref(service)), service.revision.to_string(), service.image.clone()]
}

/// Counts the ready pods of `services` against those that are leased. An update's extra pods follow, as in `2/2+1`.
pub(super) fn ready(services: &[ServiceStatus]) -> String {
    let wanted: u32 = services.iter().map(|service| service.count).sum();
    let ready: u32 = services.iter().map(|service| service.ready.min(service.count)).sum();
    let extra: u32 = services.iter().map(|service| service.ready.saturating_sub(service.count)).sum();
    if extra > 0 { format!("{ready}/{wanted}+{extra}") } else { format!("{ready}/{wanted}") }
}

/// A pod's row, without the detail that the lease's `message` has already.
fn pod_row(pod: &Pod, message: &str) -> [String; 5] {
    let detail = if message.contains(&pod.detail) { String::new() } else { pod.detail.clone() };
    [pod.name.clone(), pod.state.clone(), pod.restarts.to_string(), or_dash(&pod.node), detail]
}

/// The ways to reach a service.
fn addresses(service: &ServiceStatus) -> Vec<String> {
    let mut lines = service.uris.clone();
    lines.extend(service.withheld_hosts.iter().map(|host| format!("{host} (withheld)")));
    lines.extend(service.forwarded_ports.iter().map(|port| public_port(port, "(any node)")));
    lines.extend(service.ips.iter().map(|port| public_port(port, "(pending IP)")));
    for domain in &service.domains {
        if !domain.message.is_empty() {
            lines.push(format!("({})", sanitize(&domain.message)));
        } else if domain.dns == "unknown" {
            lines.push(format!("(DNS has not answered about {} yet)", domain.host));
        }
    }
    for certificate in service.certificates.iter().filter(|certificate| !certificate.ready) {
        lines.push(format!("(no certificate yet for {}: {})", certificate.host, sanitize(&certificate.message)));
    }
    lines.into_iter().map(|line| format!("{}: {line}", service.name)).collect()
}

/// Formats a public port. `placeholder` stands in for its host if it has none.
fn public_port(port: &PublicPort, placeholder: &str) -> String {
    let host = if port.host.is_empty() { placeholder } else { &port.host };
    let name = if port.dns_name.is_empty() { String::new() } else { format!(" ({})", port.dns_name) };
    format!("{host}:{} -> {}/{}{name}", port.external_port, port.port, port.protocol)
}

/// The Events and log lines that were kept from a failure, as a section each.
fn failure_details(failure: &Failure) -> impl Iterator<Item = String> + use<> {
    // The message has the registry's answer, which a failed pull's Events repeat.
    let is_repeat = |event: &&String| failure.reason == "ImagePull" && event.contains(" Failed: ");
    let events = failure.events.iter().filter(|event| !is_repeat(event)).cloned().collect();
    let sections = [("Events at the failure:", events), ("Last log lines:", failure.logs.clone())];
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

/// A table with a row for each revision, and one with a row for each command.
pub(super) fn history(history: &HistoryReply) -> String {
    let header = ["REVISION", "STATE", "CREATED", "CAUSE", "VERSION", "FAILURE"];
    let revisions = Table::new(header, history.revisions.iter().map(revision_row)).optional(&["VERSION"]);
    if history.commands.is_empty() {
        return revisions.to_string();
    }
    let commands =
        Table::new(["TIME", "COMMAND", "REVISION", "CALLER", "REASON"], history.commands.iter().map(command_row));
    format!("{revisions}\n\n{}", commands.optional(&["REVISION"]))
}

fn command_row(command: &Command) -> [String; 5] {
    [
        command.time.clone(),
        command.command.clone(),
        command.revision.to_string(),
        command.caller.clone(),
        command.reason.clone(),
    ]
}

fn revision_row(revision: &Revision) -> [String; 6] {
    let failure = match &revision.failure {
        Some(failure) if failure.service.is_empty() => failure.message.clone(),
        Some(failure) => format!("service {}: {}", failure.service, failure.message),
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
