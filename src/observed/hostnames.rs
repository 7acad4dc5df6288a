//! Which other leases have a right to a hostname.

use jiff::Timestamp;

use crate::lease::LeaseId;

/// Another lease with a right to a hostname.
pub(crate) struct HostnameConflict {
    pub lease: LeaseId,
    /// If it has only released it: until when it is held for that lease's owner.
    pub until: Option<Timestamp>,
}
