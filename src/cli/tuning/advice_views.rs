//! Puts the advice into words and rows, for the terminal and for the report.

use std::time::Duration;

use super::chart;
use crate::{
    base::diagnostic::counted,
    cli::common::{figures::amount, table::table},
    client::proto::wire::{Advice, ResourceAdvice, TradeOff},
    usage::{resource::Measured, verdict::show_risk},
};

/// The header of the table of the trade-off. The last column marks the rows that matter most.
pub(super) const TRADE_OFF_COLUMNS: [&str; 5] = ["LEVEL", "RISK", "EXTRA ROOM", "EXTRA INCOME", ""];
pub(super) const RISK_EXPLANATION: &str =
    "The risk is how much of the time a sold-out node would want more than it has.";

/// The advice on each resource.
pub(super) fn resources(advice: &Advice) -> impl Iterator<Item = (Measured, &ResourceAdvice)> {
    let of = |resource: Measured| Some((resource, resource.pick(&advice.cpu, &advice.memory).as_ref()?));
    Measured::ALL.into_iter().filter_map(of)
}

pub(super) fn title(resource: Measured) -> &'static str {
    resource.pick("CPU", "Memory")
}

/// Says how much history there is, and what else it shows, in a sentence each.
pub(super) fn history(advice: &Advice) -> Vec<String> {
    let mut sentences = Vec::new();
    match advice.history.as_ref().filter(|history| history.measured_seconds > 0) {
        Some(history) => {
            let measured = humantime::format_duration(Duration::from_secs(history.measured_seconds));
            let workloads = counted(history.workloads, "workload");
            let nodes = counted(advice.nodes, "node");
            sentences.push(format!("The history has {measured} of {workloads}. The advice is for {nodes}."));
            if history.oom_kills + history.evictions > 0 {
                let kills = counted(history.oom_kills, "OOM kill");
                sentences.push(format!("It has {kills} and {}.", counted(history.evictions, "eviction")));
            }
            if let Some(throttled) = history.throttled {
                sentences.push(format!("Workloads were throttled in {} of their CPU periods.", show_risk(throttled)));
            }
        }
        None => sentences.push("There is no usage history yet.".into()),
    }
    sentences.extend(sentences_of(&advice.notes));
    sentences
}

/// Says which level is advised, in words that follow the resource's name.
pub(super) fn headline(advice: &ResourceAdvice) -> String {
    let ResourceAdvice { level, level_in_effect, shortage, .. } = advice;
    let accepted = show_risk(advice.accepted_risk);
    let is_too_risky = advice.trade_offs.iter().any(|row| is_at(row, *level) && row.risk > advice.accepted_risk);
    if !shortage.is_empty() {
        format!("level {level}. No rise is advised: {shortage}.")
    } else if is_too_risky {
        format!("level {level}, and even that is over {accepted}. The level in effect is {level_in_effect}.")
    } else {
        format!("level {level}, at a risk of up to {accepted}. The level in effect is {level_in_effect}.")
    }
}

/// Each of `notes` as a sentence.
pub(super) fn sentences_of(notes: &[String]) -> impl Iterator<Item = String> {
    notes.iter().map(|note| format!("Note: {note}."))
}

/// Whether `trade_off` is that of `level`.
pub(super) fn is_at(trade_off: &TradeOff, level: f64) -> bool {
    trade_off.level.total_cmp(&level).is_eq()
}

pub(super) fn trade_off_row(advice: &ResourceAdvice, trade_off: &TradeOff) -> [String; 5] {
    let mark = match (is_at(trade_off, advice.level), is_at(trade_off, advice.level_in_effect)) {
        (true, true) => "advised, in effect",
        (true, false) => "advised",
        (false, true) => "in effect",
        (false, false) => "",
    };
    let sign = if trade_off.extra_room > 0 { "+" } else { "" };
    [
        trade_off.level.to_string(),
        show_risk(trade_off.risk),
        format!("{sign}{}", amount(&advice.unit, trade_off.extra_room)),
        format!("{sign}{}", money(advice, trade_off.extra_income)),
        mark.into(),
    ]
}

fn money(advice: &ResourceAdvice, amount: f64) -> String {
    let currency = advice.price.as_ref().map_or("", |price| &price.currency);
    format!("{amount:.2} {currency}").trim_end().into()
}

/// Says what the room and the income are counted in.
pub(super) fn price_explanation(resource: Measured, advice: &ResourceAdvice) -> [String; 2] {
    let price = advice.price.clone().unwrap_or_default();
    let unit = resource.pick("core", "GiB");
    [
        "Room is as leased. Income is for a month in which all of it is sold,".into(),
        format!("at {} a {unit} ({}).", money(advice, price.amount), price.source),
    ]
}

/// The command that plans the advised levels, if any differs from the one in effect.
pub(super) fn next_command(advice: &Advice) -> Option<String> {
    let changed = resources(advice).filter(|(_, advice)| advice.level.total_cmp(&advice.level_in_effect).is_ne());
    let flags: Vec<_> = changed.map(|(resource, advice)| format!("--{} {}", resource.as_str(), advice.level)).collect();
    (!flags.is_empty()).then(|| format!("leasehold tune plan {}", flags.join(" ")))
}

/// The advice, for a terminal.
pub(super) fn advice(advice: &Advice) -> String {
    let mut sections = vec![history(advice).join("\n")];
    for (resource, advice) in resources(advice) {
        let mut lines = vec![format!("{}: {}", title(resource), headline(advice))];
        lines.extend(sentences_of(&advice.notes));
        sections.push(lines.join("\n"));
        sections.extend(chart::draw(advice));
        if !advice.trade_offs.is_empty() {
            let rows = advice.trade_offs.iter().map(|trade_off| trade_off_row(advice, trade_off));
            sections.push(format!(
                "{}\n{}",
                table(TRADE_OFF_COLUMNS, rows),
                price_explanation(resource, advice).join("\n")
            ));
        }
    }
    let mut closing = Vec::new();
    if resources(advice).any(|(_, advice)| !advice.trade_offs.is_empty()) {
        closing.push(RISK_EXPLANATION.to_owned());
    }
    closing.extend(next_command(advice).map(|command| format!("Next: {command}")));
    if !closing.is_empty() {
        sections.push(closing.join("\n"));
    }
    sections.join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::tuning::report,
        client::usage::describe_advice,
        usage::{
            advice,
            income::MonthlyPrice,
            trace::{DAY, blocks, question, random_jobs},
        },
    };

    /// The advice on three days with a gap, and with this note.
    fn sample(note: &str) -> Advice {
        let mut history = blocks(&random_jobs(&mut fastrand::Rng::with_seed(1), 40, 3), 0..3 * DAY);
        history.remove(5);
        let advice = advice::Advice::of(history.into_iter(), &question(&[16, 16]));
        describe_advice(&advice, MonthlyPrice::usual, vec![note.into()])
    }

    #[test]
    fn the_advice_fits_80_columns() {
        let text = advice(&sample("the history lacks 1 block"));
        assert!(text.lines().all(|line| line.chars().count() <= 80));
        insta::assert_snapshot!(text);
    }

    #[test]
    fn the_report_has_the_same_rows_loads_nothing_and_keeps_text_as_text() {
        let advice = sample("<script>");
        let page = report::page(&advice);
        for (_, advice) in resources(&advice) {
            for trade_off in &advice.trade_offs {
                assert!(page.contains(&trade_off_row(advice, trade_off).join("</td><td>")));
            }
        }
        assert_eq!((page.matches("<svg").count(), page.matches("&lt;script&gt;").count()), (2, 1));
        assert!(["<script", "src=", "href=", "url(", "@import"].iter().all(|loader| !page.contains(loader)));
    }
}
