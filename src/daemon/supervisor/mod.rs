//! Starts and stops every controller: some for as long as the process runs, and some for each term as the leader.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::{
    task::{self, JoinSet},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    Daemon,
    candidate::{Candidate, EndOfTerm},
    leadership::Leader,
};
use crate::cluster::election::Contact;

const READ_RECORDS_RETRY: Duration = Duration::from_secs(1);

/// A loop that the [`Supervisor`] runs in a task of its own.
pub(crate) trait Controller: Send + Sync + 'static {
    /// The name of its module, for the error that ends the process if it stops.
    const NAME: &'static str;
    const RUNS_ON: RunsOn;
    /// Whether it is stopped as soon as a shutdown begins. If not, a leader's controller must return by itself, and the
    /// lead is held until it has. Any other runs until the lead has been handed over.
    const STOPS_AT_SHUTDOWN: bool = true;

    /// Does its work until the future is dropped. A leader's controller is run anew for each term.
    fn run(&self) -> impl Future<Output = ()> + Send;
}

/// The replicas on which a [`Controller`] runs.
pub(crate) enum RunsOn {
    EveryReplica,
    Leader,
}

/// A controller returned or panicked while the daemon still needed it.
#[derive(Debug, thiserror::Error)]
#[error("the {controller} controller has stopped, which is a fault in Leasehold; start the daemon again")]
pub(crate) struct ControllerStopped {
    controller: &'static str,
}

/// A controller that is ready to be started.
struct Registered {
    name: &'static str,
    start: Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
}

/// Runs the controllers, and takes this replica through the leader election.
pub(crate) struct Supervisor {
    daemon: Daemon,
    on_every_replica: Vec<Registered>,
    on_leader: Vec<Registered>,
}

impl Supervisor {
    pub fn new(daemon: Daemon) -> Self {
        Self { daemon, on_every_replica: Vec::new(), on_leader: Vec::new() }
    }

    /// Registers a controller, to be started by [`Self::run`].
    pub fn add<C: Controller>(&mut self, controller: C) {
        let controller = Arc::new(controller);
        let shutdown = self.daemon.shutdown.clone();
        let start = move || {
            let controller = controller.clone();
            let stop = if C::STOPS_AT_SHUTDOWN { shutdown.clone() } else { CancellationToken::new() };
            async move { stop.run_until_cancelled(controller.run().boxed()).await.unwrap_or_default() }.boxed()
        };
        let registered = Registered { name: C::NAME, start: Box::new(start) };
        match C::RUNS_ON {
            RunsOn::EveryReplica => self.on_every_replica.push(registered),
            RunsOn::Leader => self.on_leader.push(registered),
        }
    }

    /// Runs until the daemon has shut down and handed over the lead. `identity` is its name in the election.
    pub async fn run(self, identity: String, contact: Contact) -> Result<(), ControllerStopped> {
        let mut tasks = Tasks::default();
        tasks.start(&self.on_every_replica);
        let mut candidate = Candidate::new(&self.daemon, identity, contact);
        let outcome = tokio::select! {
            outcome = self.follow_and_lead(&mut candidate) => outcome,
            Err(stopped) = tasks.join(&self.daemon.shutdown) => Err(stopped),
        };
        self.end_term();
        // After a fault its other controllers may not have stopped yet, so the term is left to lapse.
        outcome?;
        candidate.resign().await;
        Ok(())
    }

    /// Follows and leads in turn, until shutdown.
    async fn follow_and_lead(&self, candidate: &mut Candidate<'_>) -> Result<(), ControllerStopped> {
        while let Some(won_at) = self.daemon.shutdown.run_until_cancelled(candidate.win()).await {
            let mut tasks = Tasks::default();
            let end = tokio::select! {
                // The fence must be open before a controller starts.
                biased;
                end = candidate.hold(won_at) => Some(end),
                outcome = self.lead(&mut tasks) => outcome.map(|()| None)?,
            };
            self.end_term();
            // No controller of this term may still be running when the next term starts its own.
            tasks.running.shutdown().await;
            self.daemon.queue.set_open(false);
            match end {
                Some(EndOfTerm::Lost) => tracing::warn!("no longer the leader"),
                Some(EndOfTerm::CannotSeeCluster) => {
                    tracing::warn!("giving up the lead, as this replica cannot see the cluster");
                    candidate.resign().await;
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Begins a term, and runs the leader's controllers until they have all ended after a shutdown.
    async fn lead(&self, tasks: &mut Tasks) -> Result<(), ControllerStopped> {
        let shutdown = &self.daemon.shutdown;
        // The watches may not have reported the previous leader's last writes yet.
        while let Err(error) = self.daemon.cluster.refresh_records().await {
            tracing::warn!(%error, "cannot read the records to start leading");
            if shutdown.run_until_cancelled(sleep(READ_RECORDS_RETRY)).await.is_none() {
                return Ok(());
            }
        }
        tracing::info!("leading");
        self.daemon.leadership.set(Leader::Us(CancellationToken::new()));
        tasks.start(&self.on_leader);
        tasks.join(shutdown).await?;
        shutdown.cancelled().await;
        Ok(())
    }

    /// Cancels the writes of the current term, if there is one, and accepts no more.
    fn end_term(&self) {
        self.daemon.leadership.fence.close();
        if let Some(term) = self.daemon.leadership.term() {
            term.cancel();
        }
        self.daemon.leadership.set(Leader::Unknown);
    }
}

/// Running controllers. Dropping it stops them.
#[derive(Default)]
struct Tasks {
    running: JoinSet<()>,
    names: HashMap<task::Id, &'static str>,
}

impl Tasks {
    fn start(&mut self, controllers: &[Registered]) {
        for controller in controllers {
            let task = self.running.spawn((controller.start)());
            self.names.insert(task.id(), controller.name);
        }
    }

    /// Waits until all controllers have ended. It fails as soon as one ends before the shutdown.
    async fn join(&mut self, shutdown: &CancellationToken) -> Result<(), ControllerStopped> {
        while let Some(ended) = self.running.join_next_with_id().await {
            if !shutdown.is_cancelled() {
                let task = ended.map_or_else(|panic| panic.id(), |(task, ())| task);
                return Err(ControllerStopped { controller: self.names.get(&task).copied().unwrap_or_default() });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod election_tests;
#[cfg(test)]
mod tests;
