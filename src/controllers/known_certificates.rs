//! Stores each tenant's valid certificates before they are needed, so that an outage of the chain also spares a tenant
//! who has not called for a long time, or since its lease was adopted.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::{
    base::{errors::LastError, time::has_passed},
    chain::{Chain, ChainError},
    cluster::client::KubeError,
    daemon::{
        Daemon,
        known_certificates::{Confirmations, Fingerprint, KnownCertificates, is_worth_renewing},
        reader::Reader,
        supervisor::{Controller, RunsOn},
    },
    lease::Address,
};

/// How often each owner's certificates are listed.
const PERIOD: Duration = Duration::from_hours(1);
/// The pause between two owners, which bounds the requests to the chain.
const PAUSE: Duration = Duration::from_secs(5);
/// How many certificates a node lists if it is given no limit.
const PAGE_SIZE: usize = 100;

/// Why an owner's stored certificates were not brought up to date.
#[derive(Debug, thiserror::Error)]
enum RefreshError {
    #[error(transparent)]
    Chain(#[from] ChainError),
    #[error(transparent)]
    Api(#[from] KubeError),
}

/// Goes through the owners of leases, one at a time.
pub(super) struct KnownCertificateController {
    reader: Reader,
    chain: Arc<Chain>,
    stored: KnownCertificates,
}

/// What one term as the leader has done so far.
#[derive(Default)]
struct Progress {
    /// When each owner's certificates were last asked for, and whether they were then stored.
    asked: HashMap<Address, (Instant, bool)>,
    /// The owners that had a Secret, and when those were listed.
    with_secret: Option<(HashSet<Address>, Instant)>,
    reported: LastError,
}

impl Progress {
    /// Notes how a step has ended, and gives its error if that is worth logging.
    fn note_outcome(&mut self, outcome: Result<(), RefreshError>) -> Option<KubeError> {
        match outcome {
            // Most owners need no write, so one's success does not show that another's fault is over.
            Ok(()) if self.asked.values().all(|(_, is_stored)| *is_stored) => {
                self.reported.clear();
                None
            }
            // The chain follower reports a chain that is down.
            Ok(()) | Err(RefreshError::Chain(_)) => None,
            Err(RefreshError::Api(error)) => self.reported.is_new(&error).then_some(error),
        }
    }
}

impl KnownCertificateController {
    pub fn new(daemon: &Daemon, chain: Arc<Chain>) -> Self {
        let cluster = &daemon.fenced_cluster;
        let stored = KnownCertificates::new(cluster.client.clone(), &cluster.manifest_namespace);
        Self { reader: daemon.reader.clone(), chain, stored }
    }

    /// Refreshes the owner that has waited longest, if any is due.
    async fn step(&self, progress: &mut Progress) -> Result<(), RefreshError> {
        let owners = self.reader.owners_of_leases();
        progress.asked.retain(|owner, _| owners.contains(owner));
        let last_asked = |owner: &Address| progress.asked.get(owner).copied();
        let is_due =
            |owner: &&Address| last_asked(owner).is_none_or(|(at, is_stored)| !is_stored || at.elapsed() >= PERIOD);
        let Some(owner) = owners.iter().filter(is_due).min_by_key(|owner| last_asked(owner)) else { return Ok(()) };
        progress.asked.insert(owner.clone(), (Instant::now(), false));

        let valid = Fingerprint::of_each_pem(&self.chain.certificates(owner, None).await?);
        if progress.with_secret.as_ref().is_none_or(|(_, listed_at)| listed_at.elapsed() >= PERIOD) {
            progress.with_secret = Some((self.forget_all_but(&owners).await?, Instant::now()));
        }
        // Most tenants have only tokens, and cost the API server nothing.
        if !valid.is_empty() || progress.with_secret.as_ref().is_some_and(|(listed, _)| listed.contains(owner)) {
            self.store(owner, &valid).await?;
        }
        progress.asked.insert(owner.clone(), (Instant::now(), true));
        Ok(())
    }

    /// Deletes the Secrets of those who have no lease any more, and gives the `owners` that have one.
    async fn forget_all_but(&self, owners: &HashSet<Address>) -> Result<HashSet<Address>, KubeError> {
        let (kept, gone): (HashSet<_>, HashSet<_>) =
            self.stored.owners().await?.into_iter().partition(|owner| owners.contains(owner));
        for owner in &gone {
            self.stored.forget(owner).await?;
        }
        Ok(kept)
    }

    /// Makes the `valid` certificates the ones that are stored for `owner`.
    async fn store(&self, owner: &Address, valid: &HashSet<Fingerprint>) -> Result<(), KubeError> {
        let grace = self.reader.environment().settings.gateway.certificate_grace;
        let changes = changes_to(&self.stored.of(owner).await?, valid, grace, Timestamp::now());
        if changes.is_empty() { Ok(()) } else { self.stored.update(owner, changes).await }
    }
}

/// The changes that make `stored` agree with the chain's list of an owner's `valid` certificates.
fn changes_to(
    stored: &Confirmations,
    valid: &HashSet<Fingerprint>,
    grace: Duration,
    now: Timestamp,
) -> BTreeMap<Fingerprint, Option<Timestamp>> {
    // A list that may be cut short says nothing of the others, which the gateway has added.
    let is_whole = valid.len() < PAGE_SIZE;
    let mut changes = BTreeMap::new();
    for (fingerprint, time) in stored {
        if !valid.contains(fingerprint) && (is_whole || has_passed(*time, grace, now)) {
            changes.insert(fingerprint.clone(), None);
        }
    }
    for fingerprint in valid {
        if stored.get(fingerprint).is_none_or(|time| is_worth_renewing(*time, grace, now)) {
            changes.insert(fingerprint.clone(), Some(now));
        }
    }
    changes
}

impl Controller for KnownCertificateController {
    const NAME: &'static str = "known_certificates";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        let mut progress = Progress::default();
        loop {
            sleep(PAUSE).await;
            let outcome = self.step(&mut progress).await;
            if let Some(error) = progress.note_outcome(outcome) {
                tracing::warn!(%error, "cannot store a tenant's certificates for an outage of the chain");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::LeaseId;

    #[test]
    fn a_fault_is_logged_again_once_every_owner_has_been_stored_in_between() {
        let owner = LeaseId::example().owner().clone();
        let fault = || Err(KubeError::NotLeading.into());
        let mut progress = Progress::default();
        progress.asked.insert(owner.clone(), (Instant::now(), false));
        assert!(progress.note_outcome(fault()).is_some());
        progress.note_outcome(Ok(()));
        assert!(progress.note_outcome(fault()).is_none(), "the success was another owner's");

        progress.asked.insert(owner, (Instant::now(), true));
        progress.note_outcome(Ok(()));
        assert!(progress.note_outcome(fault()).is_some());
    }

    #[test]
    fn a_certificate_that_is_not_listed_is_kept_only_within_its_grace_and_if_the_list_is_cut_short() {
        let grace = Duration::from_hours(24);
        let now = Timestamp::UNIX_EPOCH + grace * 2;
        let recent = Fingerprint::of_der(b"recent");
        let lapsed = Fingerprint::of_der(b"lapsed");
        let stored = Confirmations::from([(recent.clone(), now), (lapsed.clone(), Timestamp::UNIX_EPOCH)]);
        let are_removed = |listed: usize| {
            let valid = (0..listed).map(|number| Fingerprint::of_der(&number.to_be_bytes())).collect();
            let changes = changes_to(&stored, &valid, grace, now);
            assert_eq!(changes.values().flatten().count(), listed);
            [&recent, &lapsed].map(|fingerprint| changes.get(fingerprint) == Some(&None))
        };
        assert_eq!(are_removed(PAGE_SIZE - 1), [true, true]);
        assert_eq!(are_removed(PAGE_SIZE), [false, true]);
    }
}
