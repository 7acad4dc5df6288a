//! The loops that keep the cluster and the chain as they should be. The decisions are made elsewhere: a controller
//! observes, calls a pure function, and writes what that says.

mod acme;
mod autopilot;
mod chain_events;
mod chain_facts;
mod chain_follower;
mod domains;
mod drain;
mod earnings;
mod fleet;
mod go_provider;
mod identity;
pub(crate) mod install;
mod known_certificates;
mod lease;
mod ledger;
pub(crate) mod market;
mod node_labels;
mod periodic;
pub(crate) mod provider;
mod reported_storage;
mod reservations;
pub(crate) mod tuning;
mod usage;
mod watches;

use std::sync::Arc;

use acme::AcmeController;
use autopilot::AutopilotController;
use chain_events::ChainEventController;
use chain_facts::controller::ChainFactController;
use chain_follower::follower::ChainFollower;
use domains::DomainController;
use drain::DrainController;
use earnings::EarningsController;
use fleet::FleetController;
use go_provider::GoProviderController;
use identity::IdentityKeyController;
use install::InstallController;
use known_certificates::KnownCertificateController;
use lease::LeaseController;
use ledger::LedgerController;
use market::controller::MarketController;
use node_labels::NodeLabelController;
use provider::upkeep::UpkeepController;
use reported_storage::ReportedStorageController;
use reservations::ReservationController;
use tuning::TuningController;
use usage::{adviser::AdviceController, history::HistoryController, sampler::SampleController};
use watches::WatchController;

use crate::{
    chain::Chain,
    client::fleet::locations::LocationConnections,
    daemon::{Daemon, supervisor::Supervisor},
};

/// A supervisor with every controller of a daemon. `chain` and `market` are `None` where the settings turn them off.
pub(crate) fn supervisor(
    daemon: &Daemon,
    locations: Arc<LocationConnections>,
    chain: Option<Arc<Chain>>,
    market: Option<MarketController>,
) -> Supervisor {
    let mut supervisor = Supervisor::new(daemon.clone());
    supervisor.add(WatchController::new(daemon));
    supervisor.add(InstallController::new(daemon));
    supervisor.add(LedgerController::new(daemon));
    supervisor.add(ReportedStorageController::new(daemon));
    supervisor.add(LeaseController::new(daemon));
    supervisor.add(DrainController::new(daemon));
    supervisor.add(GoProviderController::new(daemon));
    supervisor.add(TuningController::new(daemon));
    supervisor.add(SampleController::new(daemon));
    supervisor.add(AdviceController::new(daemon));
    supervisor.add(AutopilotController::new(daemon));
    supervisor.add(ReservationController::new(daemon));
    supervisor.add(FleetController::new(daemon, locations));
    if daemon.reader.environment().settings.usage.prometheus.is_empty() {
        supervisor.add(HistoryController::new(daemon));
    }
    if daemon.reader.environment().settings.capacity.label_nodes {
        supervisor.add(NodeLabelController::new(daemon));
    }
    if daemon.reader.environment().settings.identity_issuer().is_some() {
        supervisor.add(IdentityKeyController::new(daemon));
    }
    if let Some(resolver) = daemon.reader.environment().settings.dns.resolver {
        supervisor.add(DomainController::new(daemon, resolver));
    }
    if let Some(chain) = chain {
        if !daemon.reader.environment().settings.gateway.certificate_grace.is_zero() {
            supervisor.add(KnownCertificateController::new(daemon, chain.clone()));
        }
        if !chain.settings.rpc.is_empty() {
            supervisor.add(ChainEventController::new(daemon, chain.clone()));
        }
        if daemon.reader.environment().settings.gateway.acme.is_on {
            supervisor.add(AcmeController::new(daemon));
        }
        if let Some(wallet) = market.as_ref().and_then(MarketController::wallet)
            && daemon.reader.environment().settings.provider.has_upkeep()
        {
            supervisor.add(UpkeepController::new(daemon, chain.clone(), wallet));
        }
        supervisor.add(ChainFactController::new(daemon, chain.clone()));
        supervisor.add(EarningsController::new(daemon, chain.clone()));
        supervisor.add(ChainFollower::new(daemon, chain));
    }
    if let Some(market) = market {
        supervisor.add(market);
    }
    supervisor
}
