//! Sums the days of the books up, by day or by owner.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::{ToSpan, civil::Date};

use crate::{
    base::{diagnostic::quote, rejection::Rejection},
    record::earnings::{Day, Figures},
    status::filter::OwnerPattern,
};

const DEFAULT_DAYS: i32 = 30;
const MAX_DAYS: i32 = 731;

/// What one row of a report stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grouping {
    Day,
    Owner,
    DayAndOwner,
}

impl Grouping {
    /// Reads its name. An empty one stands for days.
    pub fn parse(text: &str) -> Result<Self, Rejection> {
        match text {
            "" | "day" => Ok(Self::Day),
            "owner" => Ok(Self::Owner),
            "day-and-owner" => Ok(Self::DayAndOwner),
            _ => Err(Rejection::Invalid(format!("a report is by day, owner or day-and-owner, not by {}", quote(text)))),
        }
    }
}

/// The days of a report, with both ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Period {
    pub from: Date,
    pub to: Date,
}

impl Period {
    /// Reads the first and the last day. Either may be empty, `today` or `yesterday`.
    pub fn parse(from: &str, to: &str, today: Date) -> Result<Self, Rejection> {
        let to = if to.is_empty() { today } else { parse_day(to, today)? };
        let from = if from.is_empty() { to.saturating_sub((DEFAULT_DAYS - 1).days()) } else { parse_day(from, today)? };
        if from > to {
            return Err(Rejection::Invalid(format!("the first day, {from}, is after the last, {to}; swap them")));
        }
        if from.saturating_add((MAX_DAYS - 1).days()) < to {
            return Err(Rejection::Invalid(format!("a report has up to {MAX_DAYS} days; ask for it in parts")));
        }
        Ok(Self { from, to })
    }

    pub fn days(self) -> impl Iterator<Item = Date> {
        self.from.series(1.day()).take_while(move |day| *day <= self.to)
    }
}

fn parse_day(text: &str, today: Date) -> Result<Date, Rejection> {
    let invalid = || Rejection::Invalid(format!("{} is no day: write YYYY-MM-DD, today or yesterday", quote(text)));
    match text.trim().to_lowercase().as_str() {
        "today" => Ok(today),
        "yesterday" => Ok(today.saturating_sub(1.day())),
        date => date.parse().ok().filter(|date: &Date| date.year() > 0).ok_or_else(invalid),
    }
}

/// One row of a report.
#[derive(Debug, PartialEq)]
pub(crate) struct Row {
    pub day: Option<Date>,
    /// The owner's address. It is empty in a row of all owners, or of none.
    pub owner: String,
    pub figures: Figures,
}

/// A report that days are added to one by one, so that only its rows are held.
pub(crate) struct Report {
    pub period: Period,
    grouping: Grouping,
    owner: Option<OwnerPattern>,
    sums: BTreeMap<(Option<Date>, String), Figures>,
    pub total: Figures,
}

impl Report {
    pub fn new(period: Period, grouping: Grouping, owner: Option<OwnerPattern>) -> Self {
        Self { period, grouping, owner, sums: BTreeMap::new(), total: Figures::default() }
    }

    /// Adds a day, if it is in the period.
    pub fn add(&mut self, date: Date, day: &Day) {
        if date < self.period.from || date > self.period.to {
            return;
        }
        for (owner, figures) in day {
            if self.owner.as_ref().is_some_and(|wanted| !wanted.matches(owner)) {
                continue;
            }
            let key = match self.grouping {
                Grouping::Day => (Some(date), String::new()),
                Grouping::Owner => (None, owner.clone()),
                Grouping::DayAndOwner => (Some(date), owner.clone()),
            };
            self.sums.entry(key).or_default().add(figures);
            self.total.add(figures);
        }
    }

    /// The rows by day, and within a day the highest income first.
    pub fn into_rows(self) -> Vec<Row> {
        let mut rows: Vec<Row> =
            self.sums.into_iter().map(|((day, owner), figures)| Row { day, owner, figures }).collect();
        rows.sort_by_key(|row| (row.day, Reverse(row.figures.income.rank())));
        rows
    }
}
