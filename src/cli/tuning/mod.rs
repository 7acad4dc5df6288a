//! `leasehold tune`: chooses commit levels, and changes them on a live cluster.

mod advice_views;
mod advise;
mod auto;
mod chart;
pub(crate) mod command;
mod history;
mod report;
mod views;
