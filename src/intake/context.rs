//! What intake needs to know besides the request and its lease.

use jiff::Timestamp;

use crate::{observed::hostnames::HostnameConflict, settings::Settings};

pub(crate) struct IntakeContext<'a> {
    pub settings: &'a Settings,
    /// The other leases that hold a hostname, have been promised it or have just released it.
    pub hostname_conflicts: &'a (dyn Fn(&str) -> Vec<HostnameConflict> + Sync),
    pub now: Timestamp,
}
