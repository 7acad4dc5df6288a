//! The operator API, called from the test's own process. Tests poll through it, as starting a command costs far more.
//!
//! Each reply is the JSON that the matching command prints with `-o json`.

use leasehold::LeaseId;
use serde_json::{Value, json};
use tonic::{
    Response, Status,
    transport::{Channel, Endpoint},
};
use wire::{
    fleet_client::FleetClient, inventory_client::InventoryClient, market_client::MarketClient,
    operator_client::OperatorClient, rollouts_client::RolloutsClient, tuner_client::TunerClient,
};

use super::{cluster::block_on, daemon::Daemon};

#[allow(clippy::pedantic, dead_code, reason = "generated")]
mod wire {
    tonic::include_proto!("leasehold.operator.v1");
}

impl Daemon {
    /// Makes one call on a new connection, since tests kill daemons between calls.
    fn ask<T: serde::Serialize>(
        &self,
        call: impl AsyncFnOnce(Channel) -> Result<Response<T>, Status>,
    ) -> Result<Value, Status> {
        let endpoint = Endpoint::from_shared(format!("unix://{}", self.socket().display())).unwrap();
        let reply = block_on(async { call(endpoint.connect_lazy()).await })?;
        Ok(json!(reply.into_inner()))
    }

    /// Whether the daemon is up and has read the cluster.
    pub fn answers(&self) -> bool {
        let list = async |channel| {
            let leases = OperatorClient::new(channel).list(wire::ListRequest::default()).await?;
            leases.into_inner().message().await.map(Response::new)
        };
        self.ask(list).is_ok()
    }

    /// A lease's status. `lease` is an id, a dseq or a namespace.
    pub fn try_status(&self, lease: &impl ToString) -> Result<Value, Status> {
        let request = wire::LeaseRequest { lease: lease.to_string(), ..Default::default() };
        self.ask(async |channel| OperatorClient::new(channel).status(request).await)
    }

    /// Deploys an SDL or a manifest, without waiting for its rollout.
    pub fn try_deploy(&self, lease: &LeaseId, document: &str) -> Result<Value, Status> {
        let request = wire::DeployRequest { lease: lease.to_string(), document: document.into(), ..Default::default() };
        self.ask(async |channel| OperatorClient::new(channel).deploy(request).await)
    }

    /// The status of a lease's rollout.
    pub fn try_rollout(&self, lease: &LeaseId) -> Result<Value, Status> {
        let request = wire::RolloutRequest { lease: lease.to_string(), ..Default::default() };
        self.ask(async |channel| RolloutsClient::new(channel).status(request).await)
    }

    /// The decisions about an order, by its dseq; about all orders if that is empty.
    pub fn try_market_explain(&self, order: &str) -> Result<Value, Status> {
        let request = wire::ExplainRequest { order: order.into() };
        self.ask(async |channel| MarketClient::new(channel).explain(request).await)
    }

    pub fn market_status(&self) -> Value {
        self.ask(async |channel| MarketClient::new(channel).status(wire::MarketControl {}).await).unwrap()
    }

    pub fn capacity(&self) -> Value {
        self.ask(async |channel| InventoryClient::new(channel).capacity(wire::CapacityRequest {}).await).unwrap()
    }

    /// The figures of one resource in the capacity report, or null if it is not listed.
    pub fn total(&self, resource: &str) -> Value {
        let totals = self.capacity()["totals"].take();
        totals.as_array().unwrap().iter().find(|figures| figures["resource"] == resource).cloned().unwrap_or_default()
    }

    pub fn tune_status(&self) -> Value {
        self.ask(async |channel| TunerClient::new(channel).status(wire::TuneControl {}).await).unwrap()
    }

    /// The fleet releases that this daemon drives.
    pub fn releases(&self) -> Value {
        self.ask(async |channel| FleetClient::new(channel).list(wire::FleetQuery {}).await).unwrap()["releases"].take()
    }
}
