//! The commands that act on leases through the daemon, such as `leasehold deploy`, `status` and `close`.

pub(crate) mod command;
mod goal;
mod progress;
mod views;
mod wait;
