//! Which other leases have a right to a hostname.

use jiff::Timestamp;

use crate::lease::LeaseId;

/// Another lease with a right to a hostname.
pub(crate) struct HostnameConflict {
    pub lease: LeaseId,
    /// Until when the hostname is kept for that lease's owner, if the lease has released it.
    pub until: Option<Timestamp>,
}
