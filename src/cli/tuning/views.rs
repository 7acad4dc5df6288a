//! Formats the replies of `tune` as text for people.

use std::{cmp::Reverse, time::Duration};

use crate::{
    cli::common::{
        figures::{amount, commit_levels, percent},
        table::table,
    },
    client::proto::wire::{Exposure, LeaseOutcome, Suggestion, TuneChange, TunePlan, TuneStatus, Wave},
    settings::commit::CommitLevel,
};

/// How many rows of a long table are shown. `-o json` has them all.
const MAX_ROWS: usize = 50;

/// A table of the first [`MAX_ROWS`] rows, and a line that counts the rest.
fn short_table<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> String {
    let left = rows.len().saturating_sub(MAX_ROWS);
    let more = if left > 0 { format!("\n… and {left} more; -o json has them all") } else { String::new() };
    table(header, rows.into_iter().take(MAX_ROWS)) + &more
}

fn level_cell(level: Option<CommitLevel>) -> String {
    level.map(|level| level.to_string()).unwrap_or_default()
}

/// What new commit levels would do, if each wave soaked for `soak`.
pub(super) fn plan(plan: &TunePlan, soak: Duration) -> String {
    let mut sections = vec![levels_before_and_after(plan), room_to_sell(plan), exposure(plan)];
    if !plan.misfits.is_empty() {
        let rows = plan.misfits.iter().map(|misfit| [misfit.clone()]).collect();
        sections.push(short_table(["WOULD NO LONGER FIT"], rows));
    }
    sections.push(leases(plan, soak));
    let mut lines: Vec<String> = plan.suggestions.iter().map(suggestion).collect();
    lines.extend(plan.verdicts.iter().map(|verdict| format!("Verdict: {}.", verdict.message)));
    lines.extend(plan.notes.iter().map(|note| format!("Note: {note}.")));
    if !lines.is_empty() {
        sections.push(lines.join("\n"));
    }
    sections.join("\n\n")
}

fn levels_before_and_after(plan: &TunePlan) -> String {
    let before = commit_levels(plan.before).named();
    let after = commit_levels(plan.after).named();
    let rows =
        before.into_iter().zip(after).map(|((name, old), (_, new))| [name.into(), level_cell(old), level_cell(new)]);
    table(["LEVEL", "BEFORE", "AFTER"], rows)
}

fn room_to_sell(plan: &TunePlan) -> String {
    let mut rows = Vec::new();
    for room in &plan.room {
        let [free_before, free_after, before, after] =
            [room.free_before, room.free_after, room.before, room.after].map(|figure| amount(&room.unit, figure));
        rows.push([room.resource.clone(), free_before, free_after, before, after]);
    }
    if let Some((before, after)) = plan.copies_before.zip(plan.copies_after) {
        rows.push(["more of this SDL".into(), String::new(), String::new(), before.to_string(), after.to_string()]);
    }
    table(["ROOM TO SELL", "AS REQUESTED, BEFORE", "AFTER", "AS LEASED, BEFORE", "AFTER"], rows)
}

/// How full each node would be if every tenant used its limits, the fullest first.
fn exposure(plan: &TunePlan) -> String {
    let mut exposures: Vec<&Exposure> = plan.exposure.iter().collect();
    exposures.sort_by_key(|exposure| {
        Reverse(i128::from(exposure.sold_out_after) * 100 / i128::from(exposure.allocatable.max(1)))
    });
    let header = ["NODE", "RESOURCE", "SIZE", "TODAY", "SOLD OUT, BEFORE", "SOLD OUT, AFTER"];
    let rows = exposures.into_iter().map(exposure_row).collect();
    "If every tenant used its limits:\n".to_owned() + &short_table(header, rows)
}

fn exposure_row(exposure: &Exposure) -> [String; 6] {
    [
        exposure.node.clone(),
        exposure.resource.clone(),
        amount(&exposure.unit, exposure.allocatable),
        percent(exposure.now, exposure.allocatable),
        percent(exposure.sold_out_before, exposure.allocatable),
        percent(exposure.sold_out_after, exposure.allocatable),
    ]
}

/// What would happen to each running lease, and how long the waves would take.
fn leases(plan: &TunePlan, soak: Duration) -> String {
    let count = |outcome: &str| plan.leases.iter().filter(|lease| lease.outcome == outcome).count();
    let mut lines = vec![format!(
        "Leases: {} resized in place, {} restarted, {} waiting for a restart, {} unaffected",
        count("resized"),
        count("restarted"),
        count("waits"),
        count("unaffected")
    )];
    if !plan.leases.is_empty() {
        lines.push(short_table(["LEASE", "OUTCOME", "WHY", "PODS"], plan.leases.iter().map(lease_row).collect()));
    }
    if count("waits") > 0 {
        lines.push("Those that wait change at their next update, or now with --allow-restarts.".into());
    }
    if !plan.waves.is_empty() {
        let sizes: Vec<String> = plan.waves.iter().map(u32::to_string).collect();
        let all_soaks = soak.saturating_mul(plan.waves.len().try_into().unwrap_or(0));
        lines.push(format!(
            "Leases in each wave: {}. The soaks take {}.",
            sizes.join(", "),
            humantime::format_duration(all_soaks)
        ));
    }
    lines.join("\n")
}

fn lease_row(lease: &LeaseOutcome) -> [String; 4] {
    let id_without_provider = lease.lease.split('/').take(4).collect::<Vec<_>>().join("/");
    let outcome = match lease.outcome.as_str() {
        "resized" => "resized in place",
        "waits" => "needs a restart: waits",
        other => other,
    };
    [id_without_provider, outcome.into(), lease.causes.join("\n"), lease.pods.join("\n")]
}

fn suggestion(suggestion: &Suggestion) -> String {
    let Suggestion { resource, level, unit, .. } = suggestion;
    let used = amount(unit, suggestion.used);
    let leased = amount(unit, suggestion.leased);
    format!("Advised: --{resource} {level}. Tenants last used {used} of the {leased} that they lease.")
}

/// Says in one line how far a change is.
pub(super) fn progress(change: &TuneChange) -> String {
    match change.waves.iter().find(|wave| matches!(wave.state.as_str(), "moving" | "soaking")) {
        Some(wave) => format!("{}: wave {} of {} is {}", change.state, wave.number, change.waves.len(), wave.state),
        None => change.state.clone(),
    }
}

/// The commit levels in effect, and the latest change with its waves.
pub(super) fn status(status: &TuneStatus) -> String {
    let mut sections = vec![levels_in_effect(status)];
    if let Some(autopilot) = status.autopilot.as_ref().filter(|autopilot| autopilot.mode != "Off") {
        sections.push(format!("Autopilot: {}. `leasehold tune auto` has its decisions.", autopilot.mode));
    }
    if let Some(change) = &status.change {
        sections.push(change_summary(change));
        if !change.waves.is_empty() {
            sections.push(table(["WAVE", "LEASES", "STATE", "PROJECTED END"], change.waves.iter().map(wave_row)));
        }
        if !change.members.is_empty() {
            sections.push(current_wave(change));
        }
    }
    sections.join("\n\n")
}

pub(super) fn levels_in_effect(status: &TuneStatus) -> String {
    let effective = commit_levels(status.levels).named();
    let stored = commit_levels(status.stored).named();
    let rows = effective.into_iter().zip(stored).map(|((name, effective), (_, stored))| {
        let source =
            if stored.is_some() { "`tune apply`; it overrides the daemon's setting" } else { "the daemon's settings" };
        [name.into(), level_cell(effective), source.into()]
    });
    table(["RESOURCE", "LEVEL", "FROM"], rows)
}

fn change_summary(change: &TuneChange) -> String {
    let by_whom = if change.is_automatic { ", by the autopilot" } else { "" };
    let mut lines = vec![format!("Change:  {}", progress(change)), format!("Started: {}{by_whom}", change.started_at)];
    if change.state == "Halted" {
        lines.push(format!(
            "Reason:  {}\n`leasehold tune abort` goes back, and `leasehold tune resume` goes on.",
            change.reason
        ));
    }
    if change.deferred_pods > 0 {
        lines.push(format!("Pods that wait for room on their nodes to be resized: {}", change.deferred_pods));
    }
    lines.join("\n")
}

fn wave_row(wave: &Wave) -> [String; 4] {
    [wave.number.to_string(), wave.leases.to_string(), wave.state.clone(), wave.projected_end.clone()]
}

/// A table of the leases in the current wave, with the healthy ones last.
fn current_wave(change: &TuneChange) -> String {
    let mut members: Vec<_> = change.members.iter().collect();
    members.sort_by_key(|member| member.state == "healthy");
    let rows = members.into_iter().map(|member| [member.lease.clone(), member.state.clone(), member.message.clone()]);
    short_table(["LEASE IN THIS WAVE", "STATE", "DETAIL"], rows.collect())
}
