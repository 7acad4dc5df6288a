//! Documents without what changes merely because blocks pass.
//!
//! ETags are made from these. Otherwise every waiter would wake at each poll of the chain, and no two replicas, which
//! poll at different heights, would agree on an ETag.

use crate::{metadata::wire, status::notices::NoticeKind};

/// A document that has heights, or figures that follow from them.
pub(in crate::metadata) trait Timeless {
    /// The document with those at zero.
    #[must_use]
    fn timeless(self) -> Self;
}

impl Timeless for wire::Lease {
    fn timeless(self) -> Self {
        let funds =
            self.funds.map(|funds| wire::Funds { amount: String::new(), height: 0, runs_out_at: None, ..funds });
        Self { height: None, funds, ..self }
    }
}

impl Timeless for wire::Provider {
    fn timeless(self) -> Self {
        Self { height: None, ..self }
    }
}

impl Timeless for wire::Deployment {
    fn timeless(mut self) -> Self {
        for lease in &mut self.leases {
            lease.provider = lease.provider.take().map(Timeless::timeless);
        }
        Self { height: None, ..self }
    }
}

impl Timeless for wire::Notices {
    fn timeless(mut self) -> Self {
        for notice in self.notices.iter_mut().filter(|notice| notice.kind == NoticeKind::Funds.as_str()) {
            notice.deadline = None;
        }
        self
    }
}

impl Timeless for wire::Update {
    fn timeless(self) -> Self {
        Self {
            lease: self.lease.map(Timeless::timeless),
            deployment: self.deployment.map(Timeless::timeless),
            provider: self.provider.map(Timeless::timeless),
            notices: self.notices.map(Timeless::timeless),
            ..self
        }
    }
}
