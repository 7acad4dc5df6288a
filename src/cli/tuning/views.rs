//! The replies of `tune` as text for people.

use std::time::Duration;

use crate::{
    cli::{
        capacity::{amount, levels, percent},
        output::table,
    },
    client::proto::wire::{LeaseOutcome, TuneChange, TunePlan, TuneStatus},
};

/// Of each table; `-o json` has them all.
const MAX_ROWS: usize = 50;

fn short_table<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> String {
    let left = rows.len().saturating_sub(MAX_ROWS);
    let more = if left > 0 { format!("\n… and {left} more; -o json has them all") } else { String::new() };
    table(header, rows.into_iter().take(MAX_ROWS)) + &more
}

fn level(level: Option<impl ToString>) -> String {
    level.map(|level| level.to_string()).unwrap_or_default()
}

pub(in crate::cli) fn plan(plan: &TunePlan, soak: Duration) -> String {
    let levels = levels(plan.before)
        .named()
        .into_iter()
        .zip(levels(plan.after).named())
        .map(|((name, old), (_, new))| [name.into(), level(old), level(new)]);
    let room = plan
        .room
        .iter()
        .map(|room| [room.resource.clone(), amount(&room.unit, room.before), amount(&room.unit, room.after)]);
    let copies = plan
        .copies_before
        .zip(plan.copies_after)
        .map(|(old, new)| ["more of this SDL".into(), old.to_string(), new.to_string()]);
    let mut exposure: Vec<_> = plan.exposure.iter().collect();
    exposure.sort_by_key(|e| std::cmp::Reverse(i128::from(e.sold_out_after) * 100 / i128::from(e.allocatable.max(1))));
    let exposure = exposure.into_iter().map(|e| {
        let [now, before, after] =
            [e.now, e.sold_out_before, e.sold_out_after].map(|worst| percent(worst, e.allocatable));
        [e.node.clone(), e.resource.clone(), amount(&e.unit, e.allocatable), now, before, after]
    });
    let mut parts = vec![
        table(["LEVEL", "BEFORE", "AFTER"], levels),
        table(["ROOM TO SELL", "BEFORE", "AFTER"], room.chain(copies)),
        "If every tenant used its limits:\n".to_owned()
            + &short_table(
                ["NODE", "RESOURCE", "SIZE", "TODAY", "SOLD OUT, BEFORE", "SOLD OUT, AFTER"],
                exposure.collect(),
            ),
    ];
    if !plan.misfits.is_empty() {
        parts.push(short_table(["WOULD NO LONGER FIT"], plan.misfits.iter().map(|misfit| [misfit.clone()]).collect()));
    }
    parts.push(leases(plan, soak));
    let suggestions = plan.suggestions.iter().map(|s| {
        let (used, leased) = (amount(&s.unit, s.used), amount(&s.unit, s.leased));
        format!("Suggested: --{} {}, as tenants use {used} of the {leased} that they lease", s.resource, s.level)
    });
    parts.extend(Some(suggestions.collect::<Vec<_>>().join("\n")).filter(|lines| !lines.is_empty()));
    parts.join("\n\n")
}

fn leases(plan: &TunePlan, soak: Duration) -> String {
    let count = |outcome: &str| plan.leases.iter().filter(|lease| lease.outcome == outcome).count();
    let row = |lease: &LeaseOutcome| {
        let outcome = match lease.outcome.as_str() {
            "resized" => "resized in place",
            "waits" => "needs a restart: waits",
            other => other,
        };
        [
            lease.lease.split('/').take(4).collect::<Vec<_>>().join("/"),
            outcome.into(),
            lease.causes.join("\n"),
            lease.pods.join("\n"),
        ]
    };
    let mut lines = vec![format!(
        "Leases: {} resized in place, {} restarted, {} waiting for a restart, {} unaffected",
        count("resized"),
        count("restarted"),
        count("waits"),
        count("unaffected")
    )];
    lines.extend(
        (!plan.leases.is_empty())
            .then(|| short_table(["LEASE", "OUTCOME", "WHY", "PODS"], plan.leases.iter().map(row).collect())),
    );
    lines.extend(
        (count("waits") > 0)
            .then(|| "Those that wait change at their next update, or now with --allow-restarts.".into()),
    );
    if !plan.waves.is_empty() {
        let (sizes, time) = (
            plan.waves.iter().map(u32::to_string).collect::<Vec<_>>(),
            soak.saturating_mul(plan.waves.len().try_into().unwrap_or(0)),
        );
        lines.push(format!(
            "Leases in each wave: {}. The soaks take {}.",
            sizes.join(", "),
            humantime::format_duration(time)
        ));
    }
    lines.join("\n")
}

pub(in crate::cli) fn progress(change: &TuneChange) -> String {
    let current = change.waves.iter().find(|wave| ["moving", "soaking"].contains(&wave.state.as_str()));
    current.map_or(change.state.clone(), |wave| {
        format!("{}: wave {} of {} is {}", change.state, wave.number, change.waves.len(), wave.state)
    })
}

pub(in crate::cli) fn status(status: &TuneStatus) -> String {
    let levels = levels(status.levels).named().into_iter().zip(levels(status.stored).named()).map(
        |((name, effective), (_, stored))| {
            [
                name.into(),
                level(effective),
                if stored.is_some() { "the cluster" } else { "the daemon's settings" }.into(),
            ]
        },
    );
    let mut parts = vec![table(["RESOURCE", "LEVEL", "FROM"], levels)];
    let Some(change) = &status.change else { return parts.concat() };
    let mut head = vec![format!("Change:  {}", progress(change)), format!("Started: {}", change.started_at)];
    if change.state == "Halted" {
        head.push(format!(
            "Reason:  {}\n`leasehold tune abort` goes back, and `leasehold tune resume` goes on.",
            change.reason
        ));
    }
    head.extend(
        (change.deferred_pods > 0)
            .then(|| format!("Pods that wait for room on their nodes to be resized: {}", change.deferred_pods)),
    );
    parts.push(head.join("\n"));
    let waves = change
        .waves
        .iter()
        .map(|w| [w.number.to_string(), w.leases.to_string(), w.state.clone(), w.projected_end.clone()]);
    parts.extend((!change.waves.is_empty()).then(|| table(["WAVE", "LEASES", "STATE", "PROJECTED END"], waves)));
    let mut members: Vec<_> =
        change.members.iter().map(|m| [m.lease.clone(), m.state.clone(), m.message.clone()]).collect();
    members.sort_by_key(|[_, state, _]| state == "healthy");
    parts.extend((!members.is_empty()).then(|| short_table(["LEASE IN THIS WAVE", "STATE", "DETAIL"], members)));
    parts.join("\n\n")
}
