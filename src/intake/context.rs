//! What intake needs to know besides the request and its lease.

use jiff::Timestamp;

use crate::{observed::hostnames::Rival, settings::Settings};

pub(crate) struct Surroundings<'a> {
    pub settings: &'a Settings,
    /// The other leases that hold a hostname, have been promised it or have just released it.
    pub rivals: &'a (dyn Fn(&str) -> Vec<Rival> + Sync),
    pub now: Timestamp,
}
