//! Keeps every lease as its record wants it.
//!
//! ```text
//! index ─▶ queue ─▶ dispatch ─▶ reconcile: plan ─▶ execute ─▶ write the status
//! ```

mod dispatch;
mod measure;
mod planning;
mod reconcile;
mod state;
mod status;

use std::sync::Arc;

use dispatch::Dispatcher;
use reconcile::Reconciler;

use crate::{
    daemon::{
        Daemon,
        supervisor::{Controller, RunsOn},
    },
    lease::LeaseNamespace,
};

/// Reconciles each lease whenever it changes, and when its last plan asked for another look.
pub(super) struct LeaseController {
    dispatcher: Dispatcher,
    reconciler: Arc<Reconciler>,
}

impl LeaseController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { dispatcher: Dispatcher::new(daemon), reconciler: Arc::new(Reconciler::new(daemon)) }
    }
}

impl Controller for LeaseController {
    const NAME: &'static str = "lease";
    const RUNS_ON: RunsOn = RunsOn::Leader;
    // It gives the reconciles in flight a few seconds to finish.
    const STOPS_AT_SHUTDOWN: bool = false;

    async fn run(&self) {
        let reconcile = |namespace: LeaseNamespace, priority, state| {
            let reconciler = self.reconciler.clone();
            async move { reconciler.reconcile(&namespace, priority, state).await }
        };
        self.dispatcher.run(reconcile).await;
    }
}
