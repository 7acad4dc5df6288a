//! Which replica leads, as far as this one knows.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::cluster::{election::Contact, fence::WriteFence};

/// The replica that writes.
#[derive(Clone, Default)]
pub(super) enum Leader {
    #[default]
    Unknown,
    /// This replica. The token is cancelled when its term ends.
    Us(CancellationToken),
    /// Another replica, and how to reach it.
    Other(Contact),
}

/// A handle on the outcome of the leader election.
#[derive(Clone, Default)]
pub(crate) struct Leadership {
    leader: watch::Sender<Leader>,
    /// Open while this replica's term lasts.
    pub(super) fence: WriteFence,
}

impl Leadership {
    /// Whether this replica leads.
    pub fn is_leader(&self) -> bool {
        matches!(*self.leader.borrow(), Leader::Us(_)) && self.fence.is_open()
    }

    /// The token that is cancelled when this replica's term ends. `None` if it does not lead.
    pub(super) fn term(&self) -> Option<CancellationToken> {
        match &*self.leader.borrow() {
            Leader::Us(term) => Some(term.clone()),
            Leader::Other(_) | Leader::Unknown => None,
        }
    }

    /// A receiver that wakes whenever the election has news.
    pub(super) fn subscribe(&self) -> watch::Receiver<Leader> {
        self.leader.subscribe()
    }

    /// Publishes who leads now.
    pub(super) fn set(&self, leader: Leader) {
        self.leader.send_replace(leader);
    }
}
