//! What tenants really use, and the commit levels that this allows. There is no I/O and no clock here.
//!
//! ```text
//! metrics API ─▶ sample ─▶ recorder ─┐                     ┌▶ evidence ─▶ risk ─▶ advice ─▶ verdict
//! Prometheus ───▶ prometheus ────────┼▶ reading ─▶ block ──┤
//! a CSV file ───▶ csv ───────────────┘                     └▶ rows, for `tune history`
//! ```
//!
//! A *workload* is one replica of a lease. Each source gives a [`reading`] for each workload in each interval, and
//! those are kept in blocks of one byte for each interval and resource.
//!
//! The [`advice`] asks what would happen on a node that is sold out with workloads like those in the history.
//! [`evidence`] counts their [`placements`] into a [`population`], by size and by use, and [`risk`] works out how often such a node
//! would run short.
//!
//! Two things act on the present alone: the [`guard`] finds the nodes that are too busy to sell more of, and [`harm`]
//! finds pods that over-commit has just killed.

pub(crate) mod advice;
#[cfg(test)]
mod backtest;
pub(crate) mod csv;
pub(crate) mod evidence;
pub(crate) mod guard;
pub(crate) mod harm;
pub(crate) mod income;
mod placements;
mod population;
pub(crate) mod prometheus;
pub(crate) mod reading;
pub(crate) mod recent;
pub(crate) mod recorder;
pub(crate) mod resource;
mod risk;
pub(crate) mod rows;
pub(crate) mod sample;
pub(crate) mod schedule;
#[cfg(test)]
mod source_tests;
#[cfg(test)]
mod tests;
mod timeline;
#[cfg(test)]
pub(crate) mod trace;
pub(crate) mod verdict;

pub(crate) use timeline::Moment;
