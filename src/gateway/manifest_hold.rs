//! Matches a manifest with its deployment on chain, and holds it while our node may be a block behind the tenant's.
//!
//! Console sends a manifest as soon as its own node has the transaction, and does not send it again after a 4xx.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{
    caller::Caller,
    error::{CallerLimit, GatewayError, NotFound},
    limits::penalize,
    state::Gateway,
};
use crate::{
    base::request_id::new_request_id,
    chain::queries::ChainDeployment,
    intake::{
        hostnames, order,
        request::{LeaseCommand, LeaseRequest},
    },
    lease::LeaseId,
    record::audit::Actor,
    sdl::Document,
    settings::Settings,
};

/// The most manifests that are held for one tenant. One more gets its answer at once.
const MAX_HELD_PER_TENANT: usize = 16;
/// The most that are held for all tenants together. Each may be as large as a body.
const MAX_HELD: usize = 128;
/// The most that are held besides, for accounts that are not known to have a lease or a bid. Anyone can have those.
const MAX_HELD_FOR_STRANGERS: usize = 32;
/// How often the chain is asked about a manifest that is held.
const POLL_PERIOD: Duration = Duration::from_secs(1);

/// A function that writes out a tenant's manifest, given the hash that the chain has for it.
pub(super) type ManifestText = Arc<dyn Fn(&[u8]) -> String + Send + Sync>;

/// How a manifest compares with what one node of the chain has.
enum Match {
    /// It may be deployed, by one request for each lease.
    Deploy(Vec<LeaseRequest>),
    /// It is refused, and would not be if the node had a block that may exist already.
    NotYet(GatewayError),
}

/// The deployment's hash and its leases when a manifest was last compared with them.
type Compared = Option<(Vec<u8>, Vec<LeaseId>)>;

impl Gateway {
    /// Makes the request that deploys a manifest for each of its deployment's leases here.
    pub(super) async fn match_with_chain(
        &self,
        caller: &Caller,
        dseq: u64,
        text: ManifestText,
    ) -> Result<Vec<LeaseRequest>, GatewayError> {
        let started_at = Instant::now();
        let mut compared = None;
        let mut refusal = match self.compare(caller, dseq, &text, &mut compared).await {
            Ok(Some(Match::Deploy(requests))) => return Ok(requests),
            Ok(Some(Match::NotYet(refusal))) => refusal,
            Ok(None) => NotFound::Deployment.into(),
            Err(GatewayError::OverLimit(_)) => GatewayError::OverLimit(CallerLimit::LookUps),
            Err(error) => return Err(error),
        };
        let own_slot = caller.usage.manifests.admit_waiter(MAX_HELD_PER_TENANT, 0);
        let (pool, pool_size) = if self.is_tenant(&caller.owner).await {
            (&self.held_manifests, MAX_HELD)
        } else {
            (&self.strangers_held_manifests, MAX_HELD_FOR_STRANGERS)
        };
        let Some(_slots) = own_slot.and_then(|own_slot| Some((own_slot, pool.admit_waiter(pool_size, 0)?))) else {
            return Err(if let GatewayError::OverLimit(limit) = refusal { penalize(limit).await } else { refusal });
        };
        let hold = async {
            loop {
                sleep(POLL_PERIOD).await;
                match self.compare(caller, dseq, &text, &mut compared).await {
                    Ok(Some(Match::Deploy(requests))) => return Ok(requests),
                    Ok(Some(Match::NotYet(latest))) => refusal = latest,
                    Ok(None) | Err(GatewayError::OverLimit(_) | GatewayError::ChainUnavailable) => {}
                    Err(error) => return Err(error),
                }
            }
        };
        let time_left = self.settings.manifest_wait.saturating_sub(started_at.elapsed());
        timeout(time_left, Box::pin(hold)).await.unwrap_or(Err(refusal))
    }

    /// Asks the chain once. Gives `None` if it has just what the manifest was last `compared` with.
    async fn compare(
        &self,
        caller: &Caller,
        dseq: u64,
        text: &ManifestText,
        compared: &mut Compared,
    ) -> Result<Option<Match>, GatewayError> {
        self.admit_manifest_look_up(caller).await?;
        let (deployment, leases) = tokio::try_join!(
            self.chain.deployment(&caller.owner, dseq),
            self.chain.open_leases_of(&caller.owner, dseq)
        )?;
        let Some(deployment) = deployment else { return Ok(Some(Match::NotYet(NotFound::Deployment.into()))) };
        let found = Some((deployment.hash.clone(), leases.clone()));
        if *compared == found {
            return Ok(None);
        }
        *compared = found;
        let text = text.clone();
        let judge = move |_: &_, settings: &_| Ok(judge(&text(&deployment.hash), &deployment, leases, settings));
        self.reader.compute_on_input(judge).await?.map(Some)
    }
}

/// Parses a manifest, and checks that it has the deployment's hash and asks for the resources that it has ordered.
fn judge(
    text: &str,
    deployment: &ChainDeployment,
    leases: Vec<LeaseId>,
    settings: &Settings,
) -> Result<Match, GatewayError> {
    let document = Document::parse_manifest(text.as_bytes()).map_err(GatewayError::unprocessable)?;
    if document.manifest().version().as_bytes()[..] != deployment.hash {
        return Ok(Match::NotYet(GatewayError::unprocessable(
            "manifest version validation failed: its hash is not the deployment's; update the deployment on chain first",
        )));
    }
    document.manifest().check_against(&deployment.specs).map_err(GatewayError::unprocessable)?;
    if leases.is_empty() {
        return Ok(Match::NotYet(NotFound::LeaseOfDeployment.into()));
    }
    let mut requests = Vec::new();
    for lease in leases {
        let group_name = deployment
            .group_names
            .get(&lease.gseq())
            .ok_or_else(|| GatewayError::unprocessable("the deployment has no group for one of its leases"))?;
        let group = document.manifest().group(Some(group_name)).map_err(GatewayError::unprocessable)?;
        hostnames::check_reachable(group, settings)
            .map_err(|error| GatewayError::Unprocessable(format!("manifest rejected: {error}")))?;
        let ordered = order::ordered_hardware(group, &deployment.specs).map_err(GatewayError::unprocessable)?;
        let command = LeaseCommand::Deploy {
            document: document.source().into(),
            group: Some(group_name.clone()),
            on_chain: true,
            ordered,
        };
        requests.push(LeaseRequest { id: new_request_id(), lease, command, by: Actor::tenant().into() });
    }
    Ok(Match::Deploy(requests))
}
