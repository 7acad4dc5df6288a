//! Keeps the provider's record, its on-chain certificate and its AKT up, as far as the operator has asked for that.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    signer::Signer,
    submit::{SubmitError, Submitted, submit},
};
use crate::{
    base::rejection::Rejection,
    chain::{Chain, ChainError, wallet::Wallet},
    cluster::{client::KubeError, text_secret::TextSecret},
    daemon::{
        Daemon, certificate_secrets,
        journal::SharedJournal,
        leadership::Leadership,
        metrics::Metrics,
        reader::Reader,
        store::Store,
        supervisor::{Controller, RunsOn},
    },
    net::backoff::Backoff,
    provider::{
        hardware::Hardware,
        message::AccountMessage,
        record::{self, NoHost},
        top_up::TopUpError,
    },
    record::market::MarketSpec,
};

/// How many of the chain follower's polls pass between two rounds.
const POLLS_PER_ROUND: u32 = 10;
const SYNC_WAIT: Duration = Duration::from_secs(1);

/// Why a job of the upkeep is not done. The next round tries it again.
#[derive(Debug, thiserror::Error)]
pub(super) enum UpkeepError {
    #[error(transparent)]
    Chain(#[from] ChainError),
    #[error(transparent)]
    Submit(#[from] SubmitError),
    #[error(transparent)]
    Daemon(#[from] Rejection),
    #[error(transparent)]
    Api(#[from] KubeError),
    #[error("this replica's term as the leader is over")]
    NotLeading,
    #[error(transparent)]
    NoHost(#[from] NoHost),
    #[error(transparent)]
    TopUp(#[from] TopUpError),
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
    #[error("the certificate that was made cannot be read")]
    Unreadable,
}

/// Sends the leader's transactions about the provider itself.
pub(in crate::controllers) struct UpkeepController {
    pub(super) reader: Reader,
    pub(super) signer: Signer,
    pub(super) certificate_secret: TextSecret,
    store: Arc<Store>,
    leadership: Leadership,
    journal: SharedJournal,
    metrics: Arc<Metrics>,
}

impl UpkeepController {
    pub fn new(daemon: &Daemon, chain: Arc<Chain>, wallet: Arc<Wallet>) -> Self {
        let cluster = &daemon.fenced_cluster;
        Self {
            reader: daemon.reader.clone(),
            signer: Signer { chain, wallet },
            certificate_secret: certificate_secrets::chain(cluster.client.clone(), &cluster.manifest_namespace),
            store: daemon.store.clone(),
            leadership: daemon.leadership.clone(),
            journal: daemon.journal.clone(),
            metrics: daemon.metrics.clone(),
        }
    }

    /// Does each job that is on, and gives whether all have succeeded. The AKT comes first, as the others spend it.
    async fn round(&self) -> bool {
        let settings = self.reader.environment().settings.provider.clone();
        let mut outcomes = Vec::new();
        if settings.top_up.is_on() {
            outcomes.push(("burn", "burn ACT for fees", self.top_up().await));
        }
        if settings.publishes_record {
            outcomes.push(("record", "publish the provider's record", self.keep_record().await));
        }
        if settings.publishes_certificate {
            outcomes.push(("certificate", "publish the gateway's certificate", self.keep_certificate().await));
        }
        let mut problems = Vec::new();
        for (job, task, outcome) in outcomes {
            self.metrics.upkeep_failing.get_or_create(&[("task", job)]).set(outcome.is_err().into());
            problems.extend(outcome.err().map(|error| format!("cannot {task}: {error}")));
        }
        let mut journal = self.journal.lock();
        for problem in problems.iter().filter(|problem| !journal.upkeep_problems.contains(problem)) {
            tracing::warn!("{problem}");
        }
        journal.upkeep_problems = problems;
        journal.upkeep_problems.is_empty()
    }

    async fn keep_record(&self) -> Result<(), UpkeepError> {
        let published = self.signer.chain.record().await?;
        let hardware = self.reader.compute(|reader, _| Ok(Hardware::of(reader.index().ledger().nodes()))).await?;
        let environment = self.reader.environment();
        if let Some(update) = record::update(published.as_ref(), &environment.settings, hardware.as_ref())? {
            let submitted = self.send(&AccountMessage::from(&update)).await?;
            let fields: Vec<&str> = update.changes.iter().map(|change| change.field.as_str()).collect();
            tracing::info!(hash = submitted.hash, changed = fields.join(", "), "published the provider's record");
        }
        Ok(())
    }

    async fn top_up(&self) -> Result<(), UpkeepError> {
        let balances = self.signer.chain.balances().await?;
        let settings = self.reader.environment().settings.provider.top_up.clone();
        let begun = self.store.edit_market(|record| record.begin_burn(&balances, &settings, Timestamp::now()));
        let Some(amount) = begun.await?? else { return Ok(()) };
        match self.send(&AccountMessage::Burn(amount.clone())).await {
            Ok(submitted) => {
                tracing::info!(hash = submitted.hash, %amount, "burnt ACT for fees");
                Ok(())
            }
            Err(UpkeepError::Submit(error)) if error.may_have_taken_effect() => Err(error.into()),
            Err(error) => {
                self.store.edit_market(MarketSpec::cancel_burn).await?;
                Err(error)
            }
        }
    }

    /// Sends a message within `max-fees-per-hour`, and counts its fee.
    pub(super) async fn send(&self, message: &AccountMessage) -> Result<Submitted, UpkeepError> {
        // A process that was frozen can get here after another replica has begun to lead.
        if !self.leadership.is_leader() {
            return Err(UpkeepError::NotLeading);
        }
        let fees = self.reader.environment().settings.market.fees.clone();
        let spent = self.reader.market()?.spec.fees_last_hour(Timestamp::now());
        let left = fees.max_per_hour.minus(spent);
        let outcome = submit(&self.signer, message, &fees, left).await;
        if let Ok(Submitted { hash, fee, .. })
        | Err(SubmitError::Failed { hash, fee, .. } | SubmitError::NoReceipt { hash, fee }) = &outcome
        {
            let count = |record: &mut MarketSpec| {
                record.spend(fee.amount, false, Timestamp::now());
                record.note_paid(hash, fee.clone(), &[], Timestamp::now());
            };
            // The outcome matters more than one small fee that goes uncounted.
            let _ = self.store.edit_market(count).await;
        }
        Ok(outcome?)
    }
}

impl Controller for UpkeepController {
    const NAME: &'static str = "provider";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        let poll = self.signer.chain.settings.poll;
        let retry = Backoff { first: poll, max: poll.saturating_mul(POLLS_PER_ROUND) };
        let mut failures = 0;
        loop {
            // Half a listing of the nodes would take GPUs out of the record, and the Go provider publishes its own.
            let is_synced = self.reader.timeouts_start_at().is_some()
                && !self.reader.index().sync_state.borrow().is_supply_catching_up();
            if !is_synced || !self.reader.environment().settings.go_pods.provider.is_empty() {
                sleep(SYNC_WAIT).await;
            } else if self.round().await {
                failures = 0;
                sleep(retry.max).await;
            } else {
                sleep(retry.pause(failures)).await;
                failures += 1;
            }
        }
    }
}
