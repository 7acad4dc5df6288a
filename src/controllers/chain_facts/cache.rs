//! What is known of each deployment, and which are due to be read again. Nothing here does I/O.
//!
//! The leases come from the chain follower's listing at no cost. A deployment is read by itself when it is new, when its
//! leases have changed, and now and then for its funds, since a deposit has no event.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    base::time::add_duration,
    lease::{Address, DeploymentId, LeaseId},
    market::{
        facts::{ChainLease, DeploymentReading, OpenLeases, ReclamationNotice},
        funds::{self, ChainClock},
        news::MarketEvent,
    },
    observed::chain::{ChainFacts, DeploymentOnChain, Funds, LeaseOnChain, ProviderOnChain, Reclamation},
    settings::gateway::ChainSettings,
};

/// How many poll intervals pass between two readings of a deployment: 10 minutes by default.
pub(super) const POLLS_PER_READING: u32 = 20;
/// The same while its funds are low, when its tenant may be about to add some.
const POLLS_PER_READING_IF_LOW: u32 = 2;
/// The same for a provider's record.
const POLLS_PER_RECORD: u32 = 60;
/// How many deployments are read in one pass for having changed.
const MAX_URGENT_READINGS: usize = 16;
/// How many others are, so that a daemon that starts with many leases does not get the node to turn it away.
const MAX_ROUTINE_READINGS: usize = 4;

/// All that one replica knows of its leases' deployments.
pub(super) struct DeploymentCache {
    settings: ChainSettings,
    deployments: BTreeMap<DeploymentId, Deployment>,
    /// Each provider's record if it has been had, and when to ask for it next.
    providers: BTreeMap<Address, (Option<Arc<ProviderOnChain>>, Timestamp)>,
    /// The deployments that an event has named since the last block.
    announced: BTreeSet<DeploymentId>,
    pub clock: Option<ChainClock>,
}

/// What is known of one deployment.
#[derive(Default)]
struct Deployment {
    /// The leases that are given its facts.
    ours: BTreeSet<LeaseId>,
    /// The deployment's leases, sorted by id, and the height at which they were read.
    leases: Option<(Vec<ChainLease>, u64)>,
    states: Option<DeploymentOnChain>,
    funds: Option<Funds>,
    /// When it was last asked for, and whether the chain answered.
    asked: Option<(Timestamp, bool)>,
    /// Whether its leases are known or said to have changed since.
    has_changed: bool,
    /// Whether the index lacks something of it.
    is_unpublished: bool,
    /// Whether the index has its funds as low.
    is_published_as_low: bool,
}

/// A deployment to read.
#[derive(Debug, PartialEq)]
pub(super) struct DueReading {
    pub id: DeploymentId,
    /// Whether its leases must be listed too.
    pub needs_leases: bool,
}

/// What the chain has answered about a deployment itself.
pub(super) struct Reading {
    pub deployment: Option<DeploymentReading>,
    pub height: u64,
}

impl DeploymentCache {
    pub fn new(settings: ChainSettings) -> Self {
        Self {
            settings,
            deployments: BTreeMap::new(),
            providers: BTreeMap::new(),
            announced: BTreeSet::new(),
            clock: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.deployments.is_empty()
    }

    /// Makes `ours` the leases that are followed, and gives those that no longer are.
    pub fn follow(&mut self, ours: &BTreeSet<LeaseId>) -> Vec<LeaseId> {
        let mut dropped = Vec::new();
        for deployment in self.deployments.values_mut() {
            dropped.extend(deployment.ours.extract_if(.., |id| !ours.contains(id)));
        }
        self.deployments.retain(|_, deployment| !deployment.ours.is_empty());
        for id in ours {
            let deployment = self.deployments.entry(id.order().deployment()).or_default();
            if !deployment.ours.contains(id) {
                deployment.ours.insert(id.clone());
                deployment.has_changed |= !deployment.leases().iter().any(|lease| lease.id == *id);
                deployment.is_unpublished = true;
            }
        }
        dropped
    }

    /// Takes the leases from a listing at `height`.
    pub fn note_listing(&mut self, listing: &OpenLeases, height: u64) {
        let mut listed: BTreeMap<DeploymentId, Vec<ChainLease>> = BTreeMap::new();
        for lease in listing.ours.values().chain(&listing.siblings) {
            listed.entry(lease.id.order().deployment()).or_default().push(lease.clone());
        }
        for (id, deployment) in &mut self.deployments {
            deployment.note_listed(listed.remove(id).unwrap_or_default(), height);
        }
    }

    /// Marks the deployment that an event is about. The REST API may not show the change yet, so it is read once more
    /// at the next block.
    pub fn note_event(&mut self, event: &MarketEvent) {
        let changed = match event {
            MarketEvent::LeaseCreated(id) | MarketEvent::ReclamationStarted(id) | MarketEvent::LeaseClosed(id) => {
                self.announced.insert(id.order().deployment());
                BTreeSet::from([id.order().deployment()])
            }
            MarketEvent::Block(_) => std::mem::take(&mut self.announced),
            _ => return,
        };
        for id in changed {
            if let Some(deployment) = self.deployments.get_mut(&id) {
                deployment.has_changed = true;
            }
        }
    }

    /// The deployments to read now: first those that have changed, and then those that have been due the longest. `has_listing` is whether
    /// the latest listing has succeeded.
    pub fn due(&self, has_listing: bool, now: Timestamp) -> Vec<DueReading> {
        let mut due: Vec<_> = self.deployments.iter().filter(|(_, known)| self.is_due(known, now)).collect();
        due.sort_by_cached_key(|(_, known)| self.due_at(known, now));
        let (urgent, routine): (Vec<_>, Vec<_>) = due.into_iter().partition(|(_, known)| known.has_changed);
        let chosen = urgent.into_iter().take(MAX_URGENT_READINGS).chain(routine.into_iter().take(MAX_ROUTINE_READINGS));
        chosen
            .map(|(id, known)| DueReading { id: id.clone(), needs_leases: known.has_changed || !has_listing })
            .collect()
    }

    fn is_due(&self, known: &Deployment, now: Timestamp) -> bool {
        self.due_at(known, now) <= now
    }

    /// When a deployment is to be read next.
    fn due_at(&self, known: &Deployment, now: Timestamp) -> Timestamp {
        let Some((asked_at, was_answered)) = known.asked else { return Timestamp::MIN };
        let polls = if !was_answered {
            1
        } else if known.has_changed {
            0
        } else if self.are_low(known, now) {
            POLLS_PER_READING_IF_LOW
        } else {
            POLLS_PER_READING
        };
        add_duration(asked_at, self.polls(polls))
    }

    fn polls(&self, count: u32) -> Duration {
        self.settings.poll.saturating_mul(count)
    }

    fn forecast(&self, known: &Deployment, now: Timestamp) -> Option<Funds> {
        Some(funds::with_forecast(known.funds.clone()?, self.clock, self.settings.low_funds_notice, now))
    }

    fn are_low(&self, known: &Deployment, now: Timestamp) -> bool {
        self.forecast(known, now).is_some_and(|funds| funds.are_low)
    }

    /// Stores all the leases that a deployment has at `height`.
    pub fn note_leases(&mut self, id: &DeploymentId, mut leases: Vec<ChainLease>, height: u64) {
        let Some(known) = self.deployments.get_mut(id) else { return };
        leases.retain(|lease| !lease.has_ended() || known.ours.contains(&lease.id));
        leases.sort_by(|one, other| one.id.cmp(&other.id));
        known.leases = Some((leases, height));
        known.has_changed = false;
        known.is_unpublished = true;
    }

    /// Stores what the chain has answered about a deployment. Without an answer, all that was known stays.
    pub fn note_reading(&mut self, id: &DeploymentId, reading: Option<Reading>, now: Timestamp) {
        let Some(known) = self.deployments.get_mut(id) else { return };
        known.asked = Some((now, reading.is_some()));
        let Some(Reading { deployment, height }) = reading else { return };
        if let Some(DeploymentReading { deployment, escrow, .. }) = deployment {
            known.states = Some(deployment);
            known.funds =
                escrow.and_then(|(settled_at, held)| funds::at_height(settled_at, &held, known.leases(), height));
        }
        known.is_unpublished = true;
    }

    /// The providers whose records to ask for now. It forgets those that no lease has any more.
    pub fn due_providers(&mut self, now: Timestamp) -> Vec<Address> {
        let leases = self.deployments.values().flat_map(Deployment::leases);
        let needed: BTreeSet<&Address> = leases.map(|lease| lease.id.provider()).collect();
        self.providers.retain(|address, _| needed.contains(address));
        let is_due = |address: &&Address| self.providers.get(*address).is_none_or(|(_, due)| *due <= now);
        needed.into_iter().filter(is_due).take(MAX_URGENT_READINGS).cloned().collect()
    }

    /// Stores a provider's record. Without one, an earlier one stays, and it is asked for again soon.
    pub fn note_provider(&mut self, address: &Address, record: Option<ProviderOnChain>, now: Timestamp) {
        let due =
            add_duration(now, self.polls(if record.is_some() { POLLS_PER_RECORD } else { POLLS_PER_READING_IF_LOW }));
        let earlier = self.providers.remove(address).and_then(|(record, _)| record);
        self.providers.insert(address.clone(), (record.map(Arc::new).or(earlier), due));
        for known in self.deployments.values_mut() {
            known.is_unpublished |= known.leases().iter().any(|lease| lease.id.provider() == address);
        }
    }

    /// The facts that the index lacks, each with a lease that gets them.
    pub fn take_unpublished(&mut self, now: Timestamp) -> Vec<(LeaseId, Arc<ChainFacts>)> {
        let news = self.deployments.iter().filter_map(|(id, known)| Some((id.clone(), self.news_of(known, now)?)));
        let mut updates = Vec::new();
        for (id, facts) in news.collect::<Vec<_>>() {
            let Some(known) = self.deployments.get_mut(&id) else { continue };
            known.is_unpublished = false;
            known.is_published_as_low = facts.funds.as_ref().is_some_and(|funds| funds.are_low);
            let facts = Arc::new(facts);
            updates.extend(known.ours.iter().map(|lease| (lease.clone(), facts.clone())));
        }
        updates
    }

    /// The facts of a deployment, if they differ from those in the index.
    fn news_of(&self, known: &Deployment, now: Timestamp) -> Option<ChainFacts> {
        let mut funds = self.forecast(known, now);
        if let Some(funds) = &mut funds {
            // Its tenant may have added some since the last reading, so a new notice waits for the next.
            funds.are_low &= known.is_published_as_low || !self.is_due(known, now);
        }
        let are_low = funds.as_ref().is_some_and(|funds| funds.are_low);
        if !known.is_unpublished && are_low == known.is_published_as_low {
            return None;
        }
        let (leases, height) = known.leases.as_ref().filter(|(leases, _)| !leases.is_empty())?;
        let record_of = |lease: &ChainLease| {
            let address = lease.id.provider();
            Some((address.clone(), self.providers.get(address)?.0.clone()?))
        };
        Some(ChainFacts {
            height: *height,
            leases: leases.iter().map(describe).collect(),
            deployment: known.states.clone(),
            funds,
            providers: leases.iter().filter_map(record_of).collect(),
        })
    }
}

impl Deployment {
    fn leases(&self) -> &[ChainLease] {
        self.leases.as_ref().map_or(&[], |(leases, _)| leases)
    }

    /// Takes what a listing at `height` has of the deployment's open leases.
    fn note_listed(&mut self, mut listed: Vec<ChainLease>, height: u64) {
        listed.sort_by(|one, other| one.id.cmp(&other.id));
        let Some((known, known_height)) = &mut self.leases else {
            if !listed.is_empty() {
                self.has_changed = !self.ours.iter().all(|id| listed.iter().any(|lease| lease.id == *id));
                self.leases = Some((listed, height));
                self.is_unpublished = true;
            }
            return;
        };
        if height < *known_height {
            return;
        }
        let open = known.iter().filter(|lease| !lease.has_ended());
        if open.map(describe).eq(listed.iter().map(describe)) {
            *known_height = height;
            self.is_unpublished = true;
            return;
        }
        // A lease that a listing lacks may still be open, so only a reading of its own says what has become of it.
        self.has_changed = true;
        // That reading may fail, and a notice cannot wait for it.
        for reclaimed in listed.into_iter().filter(|lease| matches!(lease.notice, ReclamationNotice::RunsUntil(_))) {
            if let Some(lease) = known.iter_mut().find(|lease| lease.id == reclaimed.id && !lease.has_ended()) {
                *lease = reclaimed;
                self.is_unpublished = true;
            }
        }
    }
}

fn describe(lease: &ChainLease) -> LeaseOnChain {
    let reclamation = match lease.notice {
        ReclamationNotice::RunsUntil(deadline) => {
            Some(Reclamation { deadline, reason: lease.reclamation_reason.clone() })
        }
        ReclamationNotice::Owed | ReclamationNotice::NotOwed => None,
    };
    LeaseOnChain {
        id: lease.id.clone(),
        state: lease.state.clone(),
        has_ended: lease.has_ended(),
        price: lease.price.clone(),
        reclamation,
    }
}
