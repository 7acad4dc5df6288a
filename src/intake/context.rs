//! What intake decides a request from.

use jiff::Timestamp;

use super::request::LeaseRequest;
use crate::{
    base::rejection::{Rejection, not_found},
    builder::hardware::OrderedHardware,
    observed::{hostnames::HostnameConflict, lease::Observed},
    record::{
        blocks::BlocklistSpec,
        tenancy::{LeaseRecord, TenancySpec},
    },
    settings::Settings,
    status::summary,
};

/// What intake needs to know besides the request and its lease.
pub(crate) struct IntakeContext<'a> {
    pub settings: &'a Settings,
    /// Gives the other leases that hold a hostname, are about to, or have just released it.
    pub hostname_conflicts: &'a (dyn Fn(&str) -> Vec<HostnameConflict> + Sync),
    pub blocks: &'a BlocklistSpec,
    /// What the lease's order asks of the hardware, if room is reserved for that order.
    pub reserved: OrderedHardware,
    pub now: Timestamp,
}

/// One request, with the lease that it is about.
pub(super) struct Intake<'a> {
    pub request: &'a LeaseRequest,
    pub observed: &'a Observed,
    /// The lease's record. A new lease has none, and neither has one that lost it.
    pub record: Option<&'a LeaseRecord>,
    pub context: &'a IntakeContext<'a>,
}

impl Intake<'_> {
    /// A copy of the lease's spec, or an empty one if it has no record.
    pub fn spec(&self) -> TenancySpec {
        self.record.map_or_else(|| TenancySpec::new(self.request.lease.clone()), |record| record.spec.clone())
    }

    /// The lease's record, or the refusal of a command that needs one.
    pub fn require_record(&self) -> Result<&LeaseRecord, Rejection> {
        self.record.ok_or_else(|| match self.observed.namespace() {
            Some(_) => Rejection::Conflict(summary::message(self.observed)),
            None => not_found(&self.request.lease),
        })
    }
}
