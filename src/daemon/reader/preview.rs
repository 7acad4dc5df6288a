//! Decides a request about a lease against the index, and shows what it would do.

use std::sync::Arc;

use jiff::Timestamp;

use super::Reader;
use crate::{
    base::rejection::Rejection,
    builder::hardware::OrderedHardware,
    capacity::{allocation::Allocation, ledger::Ledger},
    intake::{
        admission::Admission,
        change::RecordChange,
        context::IntakeContext,
        decide,
        preview::{self, Preview},
        request::LeaseRequest,
    },
    lease::LeaseNamespace,
    observed::lease::Observed,
    plan::context::PlanContext,
    settings::Settings,
};

/// A request that intake and admission have accepted, and that is not stored yet.
pub(in crate::daemon) struct DecidedRequest {
    /// The lease as it was when the request was decided.
    pub observed: Arc<Observed>,
    pub change: RecordChange,
}

impl Reader {
    /// Whether `request` would be accepted now.
    pub async fn check(&self, request: LeaseRequest) -> Result<(), Rejection> {
        self.dry_run(request).await.map(drop)
    }

    /// The change that `request` would make to its lease's record, and the operations that would follow.
    pub async fn preview(&self, request: LeaseRequest) -> Result<(RecordChange, Preview), Rejection> {
        let DecidedRequest { observed, change } = self.dry_run(request).await?;
        self.compute_on_input(move |reader, settings| {
            let environment = reader.environment();
            let holder = |key: &_| reader.index().holder(key);
            let context = PlanContext {
                cluster: reader.index(),
                unsynced: reader.index().sync_state.borrow().for_planner(),
                ..PlanContext::at(Timestamp::now(), settings, environment.pull_secret.as_ref(), &holder)
            };
            let preview = preview::preview(&observed, &change, &context);
            Ok((change, preview))
        })
        .await
    }

    async fn dry_run(&self, request: LeaseRequest) -> Result<DecidedRequest, Rejection> {
        self.wait_until_synced().await?;
        self.compute_decision(Arc::new(request), |reader, request, settings| {
            reader.decide(request, settings, |_, _| {})
        })
        .await
    }

    /// Runs `decide` off the async threads. Only a request that brings a file waits for its turn, so that a flood of
    /// deploys holds up no suspend or close.
    pub(in crate::daemon) async fn compute_decision<T: Send + 'static>(
        &self,
        request: Arc<LeaseRequest>,
        decide: impl FnOnce(&Self, &LeaseRequest, &Settings) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        let has_file = request.command.has_file();
        let work = move |reader: &Self, settings: &Settings| decide(reader, &request, settings);
        if has_file { self.compute_on_input(work).await } else { self.compute(work).await }
    }

    /// Runs intake and admission. If the request makes a new revision, `on_admitted` is given the room that the lease
    /// will need, while the ledger is still locked, so that it can take that room before anyone else.
    ///
    /// It locks the ledger, so call it inside [`Self::compute_decision`].
    pub(in crate::daemon) fn decide(
        &self,
        request: &LeaseRequest,
        settings: &Settings,
        on_admitted: impl FnOnce(&mut Ledger, Allocation),
    ) -> Result<DecidedRequest, Rejection> {
        let namespace = LeaseNamespace::of(&request.lease);
        let now = Timestamp::now();
        let observed = self.index().lease(&namespace);
        let hostname_conflicts = &|host: &str| self.index().hostname_conflicts(host, &namespace);
        // A list that cannot be read must hold up no suspension and no close.
        let blocks = if request.command.may_revise() { self.blocks_in_force()? } else { Arc::default() };
        let reserved = if request.command.has_file() {
            self.index().ledger().ordered_hardware(&request.lease, now)
        } else {
            OrderedHardware::default()
        };
        let context = IntakeContext { settings, hostname_conflicts, blocks: &blocks.spec, reserved, now };
        let mut change = decide::decide(request, &observed, &context)?;
        if change.revision.is_some() {
            let mut ledger = self.index().ledger();
            let admission = Admission { observed: &observed, ledger: &ledger, settings, now };
            if let Some(allocation) = admission.admit(&mut change)? {
                on_admitted(&mut ledger, allocation);
            }
        }
        Ok(DecidedRequest { observed, change })
    }
}
