//! The daemon's replies as text for people.

use std::collections::BTreeSet;

use super::{output::table, wait::Goal};
use crate::client::proto::wire::{
    ChangeReply, Event, Failure, HistoryReply, LeaseStatus, LogLine, PlanReply, PublicPort, ServiceStatus,
};

/// A tenant's text must not be able to drive the operator's terminal.
fn harmless(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\t' { '\u{fffd}' } else { c }).collect()
}

pub(super) fn change(reply: &ChangeReply, goal: Goal) -> String {
    let what = match (goal, reply.changed) {
        (Goal::Deployed, true) => format!("revision {} is accepted", reply.revision),
        (Goal::Deployed, false) => format!("unchanged, at revision {}", reply.revision),
        (Goal::Running, true) => "resumed".into(),
        (Goal::Running, false) => "not suspended".into(),
        (Goal::Stopped, true) => "suspended".into(),
        (Goal::Stopped, false) => "suspended already".into(),
        (Goal::Closed, true) => "closing".into(),
        (Goal::Closed, false) => "closed already".into(),
    };
    format!("lease {}: {what}", reply.lease)
}

pub(super) fn list(leases: &[LeaseStatus]) -> String {
    let row = |status: &LeaseStatus| {
        let mut parts = status.lease.split('/');
        let (owner, sequence) = (parts.next().unwrap_or_default(), parts.take(3).collect::<Vec<_>>().join("/"));
        let total = |count: fn(&ServiceStatus) -> u32| status.services.iter().map(count).sum::<u32>();
        let revision = status.revision.as_ref().map(|revision| revision.number.to_string()).unwrap_or_default();
        let ready = format!("{}/{}", total(|service| service.ready), total(|service| service.count));
        let state = if status.unhealthy_since.is_empty() {
            status.state.clone()
        } else {
            format!("{} (long unhealthy)", status.state)
        };
        [sequence, owner.into(), state, revision, ready, status.namespace.clone()]
    };
    table(["DSEQ/GSEQ/OSEQ", "OWNER", "STATE", "REVISION", "READY", "NAMESPACE"], leases.iter().map(row))
}

pub(super) fn status(status: &LeaseStatus) -> String {
    let mut lines = vec![
        format!("Lease:     {}", status.lease),
        format!("Namespace: {}", status.namespace),
        format!("State:     {}", status.state),
    ];
    if let Some(revision) = &status.revision {
        lines.push(format!("Revision:  {} ({}), version {}", revision.number, revision.state, revision.version));
    }
    lines.extend((!status.chain_state.is_empty()).then(|| format!("On chain:  {}", status.chain_state)));
    lines.extend((!status.unhealthy_since.is_empty()).then(|| format!("Unhealthy: since {}", status.unhealthy_since)));
    lines.extend((!status.message.is_empty()).then(|| format!("Message:   {}", status.message)));
    if !status.services.is_empty() {
        let row = |s: &ServiceStatus| {
            [
                s.name.clone(),
                format!("{}/{}", s.ready, s.count),
                s.revision.to_string(),
                harmless(&s.image),
                addresses(s),
            ]
        };
        lines.extend([
            String::new(),
            table(["SERVICE", "READY", "REVISION", "IMAGE", "ADDRESSES"], status.services.iter().map(row)),
        ]);
    }
    let pods = status.services.iter().flat_map(|service| &service.pods).chain(&status.proofs).chain(&status.other_pods);
    let rows: Vec<_> =
        pods.map(|pod| [pod.name.clone(), pod.state.clone(), pod.restarts.to_string(), pod.detail.clone()]).collect();
    if !rows.is_empty() {
        lines.extend([String::new(), table(["POD", "STATE", "RESTARTS", "DETAIL"], rows)]);
    }
    lines.extend(
        status
            .revision
            .iter()
            .filter_map(|revision| revision.failure.as_ref())
            .filter(|_| status.state == "Failed")
            .flat_map(evidence),
    );
    lines.join("\n")
}

fn addresses(service: &ServiceStatus) -> String {
    let port = |port: &PublicPort, no_host: &str| {
        format!(
            "{}:{} -> {}/{}",
            if port.host.is_empty() { no_host } else { &port.host },
            port.external_port,
            port.port,
            port.protocol
        )
    };
    let all =
        service.uris.iter().cloned().chain(service.withheld_hosts.iter().map(|host| format!("{host} (withheld)")));
    let all = all
        .chain(service.forwarded_ports.iter().map(|p| port(p, "(any node)")))
        .chain(service.ips.iter().map(|p| port(p, "(pending IP)")));
    let pending = service.certificates.iter().filter(|certificate| !certificate.ready);
    all.chain(pending.map(|c| format!("(no certificate yet for {}: {})", c.host, harmless(&c.message))))
        .collect::<Vec<_>>()
        .join("\n")
}

fn evidence(failure: &Failure) -> impl Iterator<Item = String> {
    let sections = [("Events at the failure:", &failure.events), ("Last log lines:", &failure.logs)];
    sections
        .into_iter()
        .filter(|(_, lines)| !lines.is_empty())
        .map(|(title, lines)| format!("\n{title}\n  {}", lines.join("\n  ")))
}

pub(super) fn progress(service: &ServiceStatus) -> String {
    let others: BTreeSet<&str> =
        service.pods.iter().map(|pod| pod.state.as_str()).filter(|state| *state != "Running").collect();
    let others = if others.is_empty() { String::new() } else { format!(" ({})", Vec::from_iter(others).join(", ")) };
    format!("{}/{} updated, {} ready{others}", service.updated, service.count, service.ready)
}

pub(super) fn history(history: &HistoryReply) -> String {
    let rows = history.revisions.iter().map(|revision| {
        let failure = revision
            .failure
            .as_ref()
            .map(|failure| format!("{} {}", failure.service, failure.message).trim().to_owned());
        let version = revision.version.chars().take(12).collect();
        [
            revision.number.to_string(),
            revision.state.clone(),
            revision.created_at.clone(),
            revision.cause.clone(),
            version,
            failure.unwrap_or_default(),
        ]
    });
    table(["REVISION", "STATE", "CREATED", "CAUSE", "VERSION", "FAILURE"], rows)
}

pub(super) fn plan(plan: &PlanReply) -> String {
    if plan.operations.is_empty() {
        return format!("Nothing to do: revision {} is in place.", plan.revision);
    }
    let or_none = |value: &str| if value.is_empty() { "(none)".to_owned() } else { value.to_owned() };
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
        lines.extend(
            operation
                .changes
                .iter()
                .map(|c| format!("      {}: {} -> {}", harmless(&c.path), or_none(&c.from), or_none(&c.to))),
        );
    }
    let stopped: Vec<&str> =
        plan.operations.iter().flat_map(|operation| &operation.stopped_pods).map(String::as_str).collect();
    lines.push(if stopped.is_empty() {
        "\nNo pod restarts.".into()
    } else {
        format!("\nPods that restart or stop: {}", stopped.join(", "))
    });
    lines.join("\n")
}

pub(super) fn log_line(line: &LogLine) -> String {
    format!("[{}] {}", line.pod, harmless(&line.line))
}

pub(super) fn event(event: &Event) -> String {
    let count = if event.count > 1 { format!(" (x{})", event.count) } else { String::new() };
    format!("{}  {:7}  {:18}  {}: {}{count}", event.time, event.r#type, event.reason, event.object, event.message)
}
