//! The chart of use against capacity over time: its figures, and its drawing in a terminal.

use jiff::Timestamp;

use crate::{
    cli::common::figures::amount,
    client::proto::wire::ResourceAdvice,
    resources::amounts::{bounded, nearest, to_float},
};

/// How many characters wide the plot is, which leaves room for its axis within 80.
const COLUMNS: usize = 64;
/// How many lines there are from nothing up to the nodes' size.
const ROWS_TO_SIZE: i64 = 10;
/// How far the plot goes at most, as a multiple of the nodes' size.
const MAX_HEIGHT: f64 = 1.5;

const IN_USE: char = '█';
const SOLD_OUT: char = '░';
const SIZE_LINE: char = '─';

/// One stretch of time. Each height is a share of the nodes' size.
#[derive(Clone, Copy)]
pub(super) struct Bar {
    pub in_use: f64,
    /// What would be in use if the nodes were sold out at the advised level, to tenants like those of that time.
    pub sold_out: f64,
}

/// The chart of one resource.
pub(super) struct Chart {
    /// Equal stretches of time, the oldest first. One in which nothing was measured has no bar.
    pub bars: Vec<Option<Bar>>,
    /// How high the plot goes, as a multiple of the nodes' size.
    pub height: f64,
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Chart {
    /// A chart of up to `max_bars`, each the highest of its stretch. There is none with no history or no nodes.
    pub fn of(advice: &ResourceAdvice, max_bars: usize) -> Option<Self> {
        let timed = advice.timeline.iter().filter_map(|point| Some((point.time.parse::<Timestamp>().ok()?, point)));
        let points: Vec<_> = timed.collect();
        let start = points.first()?.0;
        let end = points.last()?.0;
        if advice.size <= 0 {
            return None;
        }
        // Each point is a peak somewhere in a stretch of its own, so a bar must span two of those to be sure of one.
        let mut bars: Vec<Option<Bar>> = vec![None; points.len().div_ceil(2).min(max_bars)];
        let span_seconds = end.as_second() - start.as_second() + 1;
        for (time, point) in points {
            let index = (time.as_second() - start.as_second()) * bounded(bars.len()) / span_seconds;
            let place = bars.get_mut(usize::try_from(index).ok()?)?;
            let bar = place.get_or_insert(Bar { in_use: 0.0, sold_out: 0.0 });
            bar.in_use = bar.in_use.max(to_float(point.used) / to_float(advice.size));
            bar.sold_out = bar.sold_out.max(to_float(point.used) / to_float(point.leased.max(1)) * advice.level);
        }
        let highest = bars.iter().flatten().map(|bar| bar.in_use.max(bar.sold_out)).fold(1.0, f64::max);
        Some(Self { bars, height: highest.min(MAX_HEIGHT), start, end })
    }
}

/// Writes a time for an axis.
pub(super) fn axis_time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M").to_string()
}

/// Draws the chart of `advice` with characters, if there is one.
pub(super) fn draw(advice: &ResourceAdvice) -> Option<String> {
    let chart = Chart::of(advice, COLUMNS)?;
    let rows_of = |share: f64| nearest(share * to_float(ROWS_TO_SIZE));
    let mut lines = Vec::new();
    for row in (1..=rows_of(chart.height)).rev() {
        let blank = if row == ROWS_TO_SIZE { SIZE_LINE } else { ' ' };
        let cell = |column: usize| match chart.bars.get(column * chart.bars.len() / COLUMNS).copied().flatten() {
            // Any use shows, so that it can be told from a gap in the history.
            Some(bar) if rows_of(bar.in_use).max(1) >= row => IN_USE,
            Some(bar) if rows_of(bar.sold_out) >= row => SOLD_OUT,
            _ => blank,
        };
        let is_labelled = row % (ROWS_TO_SIZE / 2) == 0;
        let label = if is_labelled { amount(&advice.unit, advice.size * row / ROWS_TO_SIZE) } else { String::new() };
        let cells: String = (0..COLUMNS).map(cell).collect();
        lines.push(format!("{label:>8} │{cells}").trim_end().to_owned());
    }
    lines.push(format!("{:>8} └{}", 0, SIZE_LINE.to_string().repeat(COLUMNS)));
    let half = COLUMNS / 2;
    lines.push(format!("{:10}{:half$}{:>half$}", "", axis_time(chart.start), axis_time(chart.end) + " UTC"));
    lines.push(format!(
        "{:10}{IN_USE} in use   {SOLD_OUT} if sold out at level {}   {SIZE_LINE} the nodes' size",
        "", advice.level
    ));
    Some(lines.join("\n"))
}
