//! Formats amounts of resources and tables of capacity, and amounts of money.

use super::{output::or_dash, table::Table};
use crate::{
    client::proto::wire::{self, Figures},
    manifest::money::Coin,
    provider::message::{UNITS_PER_TOKEN, token_name},
    record::tuning::Levels,
    resources::amounts::{Unit, round_down, to_float, without_trailing_zeros},
};

/// How many marks fill a bar.
const BAR_MARKS: i64 = 20;
/// How many marks may go on past a full bar.
const MAX_OVERFLOW_MARKS: i64 = 10;

/// Formats an amount in the unit that the daemon has named. One in an unknown unit is shown as a count.
pub(crate) fn amount(unit: &str, amount: i64) -> String {
    Unit::ALL.into_iter().find(|known| known.as_str() == unit).unwrap_or(Unit::Count).show(amount)
}

/// Formats `part` as a percentage of `all`, or as `-` if `all` is nothing.
pub(crate) fn percent(part: i64, all: i64) -> String {
    if all > 0 { format!("{:.0}%", 100.0 * to_float(part) / to_float(all)) } else { "-".into() }
}

/// Formats amounts such as `1250000uact` for people: in ACT or AKT where they are in those, or as a dash if there is none.
pub(crate) fn money(amounts: &[String]) -> String {
    let show = |text: &String| {
        let Ok(Coin { amount, denom }) = text.parse() else { return text.clone() };
        let Some(token) = token_name(&denom) else {
            return format!("{:.0}{denom}", amount.to_float());
        };
        let tokens = amount.to_float() / f64::from(UNITS_PER_TOKEN);
        format!("{tokens:.*} {token}", if tokens < 1.0 { 6 } else { 2 })
    };
    or_dash(&amounts.iter().map(show).collect::<Vec<_>>().join(" + "))
}

/// Formats prices per block in their own denominations, with up to three decimal places.
pub(crate) fn prices(amounts: &[String]) -> String {
    let show = |text: &String| match text.parse() {
        Ok(Coin { amount, denom }) => without_trailing_zeros(amount.to_float(), 3) + &denom,
        Err(_) => text.clone(),
    };
    or_dash(&amounts.iter().map(show).collect::<Vec<_>>().join(" + "))
}

/// Formats a number of GPUs with their models, or a dash if there is none.
pub(crate) fn gpus(leased: &wire::Leased) -> String {
    if leased.gpus == 0 {
        "-".into()
    } else {
        format!("{} {}", leased.gpus, leased.gpu_models.join(",")).trim_end().into()
    }
}

/// The owner in a lease's id, and its `dseq/gseq/oseq`, which is enough to name it.
pub(crate) fn owner_and_sequences(lease: &str) -> (&str, String) {
    let mut parts = lease.split('/');
    (parts.next().unwrap_or_default(), parts.take(3).collect::<Vec<_>>().join("/"))
}

/// Reads the commit levels in a reply. A daemon sends only valid ones.
pub(crate) fn commit_levels(sent: Option<wire::Levels>) -> Levels {
    sent.and_then(|sent| sent.try_into().ok()).unwrap_or_default()
}

/// A table of the resources of each of `parts`, such as nodes, and its legend. Its last two columns are bars.
/// `heading` says what a part is.
pub(crate) fn capacity_table<'a>(heading: &str, parts: impl Iterator<Item = (&'a str, &'a [Figures])>) -> String {
    let header = [
        heading,
        "RESOURCE",
        "SIZE",
        "OTHERS",
        "LEASED",
        "REQUESTED",
        "RESERVED",
        "FREE",
        "IN USE",
        "TAKEN",
        "AT TENANTS' LIMITS",
    ];
    let mut rows = Vec::new();
    for (name, resources) in parts {
        for (index, figures) in resources.iter().enumerate() {
            rows.push(resource_row(if index == 0 { name } else { "" }, figures));
        }
    }
    let table = Table::new(header, rows).optional(&["AT TENANTS' LIMITS", "TAKEN", "RESERVED", "OTHERS"]).to_string();
    let legend = if table.contains("TAKEN") {
        "o others   # requested   r reserved   = leased   [ ] the physical size\n"
    } else {
        ""
    };
    let units = "CPU is in cores. OTHERS, RESERVED and FREE are as pods request them, which is\nwhat is leased divided by the commit level.";
    format!("{table}\n\n{legend}{units}")
}

fn resource_row(name: &str, figures: &Figures) -> [String; 11] {
    let show = |value: i64| amount(&figures.unit, value);
    let show_if_known = |value: Option<i64>| value.map_or("-".into(), show);
    let free = match figures.free {
        Some(free) if free < 0 => format!("{} (deficit)", show(free)),
        free => show_if_known(free),
    };
    [
        name.into(),
        figures.resource.clone(),
        show_if_known(figures.allocatable),
        show(figures.others),
        show(figures.leased),
        show(figures.requested),
        show(figures.reserved),
        free,
        show_if_known(figures.used),
        bar(&[('o', figures.others), ('#', figures.requested), ('r', figures.reserved)], figures.allocatable),
        bar(&[('o', figures.others), ('=', figures.leased)], figures.allocatable),
    ]
}

/// Draws `parts`, each a mark and an amount, end to end.
///
/// The brackets are the node's `size`. What goes past them is more than it has.
fn bar(parts: &[(char, i64)], size: Option<i64>) -> String {
    let Some(size) = size.filter(|size| *size > 0) else { return String::new() };
    let mut marks = Vec::new();
    let mut sum = 0;
    for (mark, part) in parts {
        sum += part;
        let length = round_down(to_float(sum) / to_float(size) * to_float(BAR_MARKS) + 0.5)
            .clamp(0, BAR_MARKS + MAX_OVERFLOW_MARKS);
        marks.resize(marks.len().max(length.try_into().unwrap_or(0)), *mark);
    }
    let width = BAR_MARKS.try_into().unwrap_or(0);
    let inside: String = marks.iter().take(width).collect();
    let past: String = marks.iter().skip(width).collect();
    format!("[{inside:.<width$}]{past} {}", percent(sum, size))
}
