//! The commands that act on leases through the daemon, such as `leasehold deploy`, `status` and `close`.

pub(crate) mod command;
mod exec;
mod goal;
mod list;
mod progress;
mod top;
mod views;
mod wait;
