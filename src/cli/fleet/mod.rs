//! `leasehold fleet`: takes releases and commit levels through several clusters, and shows how they stand.
//!
//! The fleet file lists the locations. One of them runs the driving daemon, which stores each release and takes it
//! through its waves. Changes go to that daemon; `status` and `capacity` ask every location directly.

mod capacity;
pub(crate) mod command;
mod driver;
pub(crate) mod file;
mod status;
mod views;
mod wait;
