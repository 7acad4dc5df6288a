//! The advice as one HTML page, which has no script and loads nothing.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    advice_views::{self, RISK_EXPLANATION, TRADE_OFF_COLUMNS},
    chart::{Bar, Chart, axis_time},
};
use crate::{
    cli::common::figures::amount,
    client::proto::wire::{Advice, ResourceAdvice},
    resources::amounts::{bounded, nearest, to_float},
    usage::resource::Measured,
};

const STYLE: &str = include_str!("report.css");
const MAX_BARS: usize = 168;

// The plot's place in the picture, in the picture's own units.
const LEFT: f64 = 70.0;
const TOP: f64 = 12.0;
const WIDTH: f64 = 680.0;
const HEIGHT: f64 = 220.0;
const VIEW_BOX: &str = "0 0 760 262";

pub(super) fn page(advice: &Advice) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Advice on commit levels" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "Advice on commit levels" }
                p { (advice_views::history(advice).join(" ")) }
                p { "A commit level says how many times over a resource is sold. " (RISK_EXPLANATION) }
                p { "The charts show all nodes together. A node that happens to get the busier tenants is fuller than that." }
                @for (resource, advice) in advice_views::resources(advice) {
                    (section(resource, advice))
                }
                @if let Some(command) = advice_views::next_command(advice) {
                    p { "To see what the change would do to the running leases, run " code { (command) } }
                }
            }
        }
    };
    page.into_string()
}

fn section(resource: Measured, advice: &ResourceAdvice) -> Markup {
    let title = advice_views::title(resource);
    html! {
        section {
            h2 { (title) }
            p.headline { "Advised: " (advice_views::headline(advice)) }
            @for note in advice_views::sentences_of(&advice.notes) { p { (note) } }
            @if let Some(chart) = Chart::of(advice, MAX_BARS) {
                (picture(title, advice, &chart))
                ul.legend {
                    li.in-use { "in use" }
                    li.sold-out { "if sold out at level " (advice.level) }
                    li.size { "the nodes' size" }
                }
            }
            @if !advice.trade_offs.is_empty() {
                table {
                    thead { tr { @for column in TRADE_OFF_COLUMNS { th scope="col" { (column) } } } }
                    tbody {
                        @for trade_off in &advice.trade_offs {
                            tr.advised[advice_views::is_at(trade_off, advice.level)]
                                .too-risky[trade_off.risk > advice.accepted_risk] {
                                @for cell in advice_views::trade_off_row(advice, trade_off) { td { (cell) } }
                            }
                        }
                    }
                }
                p.small { (advice_views::price_explanation(resource, advice).join(" ")) }
            }
        }
    }
}

fn picture(title: &str, advice: &ResourceAdvice, chart: &Chart) -> Markup {
    let y_of = |share: f64| (TOP + HEIGHT * (1.0 - share.min(chart.height) / chart.height)).round();
    let middle = Timestamp::from_second(i64::midpoint(chart.start.as_second(), chart.end.as_second()));
    let times = [
        (0.0, "start", axis_time(chart.start)),
        (0.5, "middle", axis_time(middle.unwrap_or(chart.start))),
        (1.0, "end", axis_time(chart.end) + " UTC"),
    ];
    html! {
        svg viewBox=(VIEW_BOX) role="img" aria-label={ (title) " use against the nodes' size, over time" } {
            path.sold-out d=(area(chart, |bar| y_of(bar.sold_out))) {}
            path.in-use d=(area(chart, |bar| y_of(bar.in_use))) {}
            @for (share, class) in [(0.0, "grid"), (0.25, "grid"), (0.5, "grid"), (0.75, "grid"), (1.0, "size")] {
                line class=(class) x1=(LEFT) x2=(LEFT + WIDTH) y1=(y_of(share)) y2=(y_of(share)) {}
                text x=(LEFT - 8.0) y=(y_of(share) + 4.0) text-anchor="end" {
                    (amount(&advice.unit, nearest(to_float(advice.size) * share)))
                }
            }
            @for (along, anchor, time) in times {
                text x=(LEFT + WIDTH * along) y=(TOP + HEIGHT + 20.0) text-anchor=(anchor) { (time) }
            }
        }
    }
}

/// The outline of the bars, as an SVG path. `top_of` gives the height at which a bar ends.
fn area(chart: &Chart, top_of: impl Fn(Bar) -> f64) -> String {
    let bottom = TOP + HEIGHT;
    let bar_width = WIDTH / to_float(bounded(chart.bars.len()));
    let steps = chart.bars.iter().map(|bar| format!("V{}h{bar_width:.3}", bar.map_or(bottom, &top_of)));
    format!("M{LEFT} {bottom}{}V{bottom}Z", steps.collect::<Vec<_>>().concat())
}
