//! `LeaseRPC`: a tenant's manifest, and the status, logs and attestation quotes of its leases.

use std::{collections::BTreeMap, sync::Arc};

use futures::{TryStreamExt, stream};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use super::{
    attestation, manifest, manifest_forms,
    reply::{GrpcResult, GrpcStream, streaming},
};
use crate::{
    chain::wire::akash::{
        market::v1::LeaseId as WireLeaseId,
        provider::lease::v1::{self as wire, lease_rpc_server::LeaseRpc},
    },
    cluster::pods::logs::LogOptions,
    daemon::reader::logs::LogLines,
    gateway::{
        access::{LeaseAccess, LeaseSequence},
        caller::Caller,
        error::GatewayError,
        grants::Scope,
        lease_status,
        state::Gateway,
    },
};

/// How many of each pod's last lines a call that does not stream gets.
const LOG_TAIL_LINES: u32 = 1000;
/// The most log text in one reply. Clients refuse a message of over 4 MiB.
const MAX_LOGS_BYTES: usize = 3 << 20;

/// Serves `LeaseRPC` to callers that have been authenticated.
pub(super) struct LeaseService(pub Arc<Gateway>);

impl LeaseService {
    /// The caller, and the lease that it names. The owner and provider in `id` may be left out, and must otherwise be
    /// the caller and us.
    fn caller<T>(
        &self,
        request: &Request<T>,
        id: Option<&WireLeaseId>,
    ) -> Result<(Caller, LeaseSequence), GatewayError> {
        let caller: &Caller = request.extensions().get().ok_or(GatewayError::Unauthorized)?;
        let id = id.ok_or_else(|| GatewayError::bad_request("the request has no lease_id"))?;
        let is_callers = id.owner.is_empty() || id.owner == caller.owner.as_str();
        let is_ours = id.provider.is_empty() || id.provider == self.0.chain.provider.as_str();
        if !is_callers || !is_ours {
            return Err(GatewayError::Unauthorized);
        }
        Ok((caller.clone(), LeaseSequence { dseq: id.dseq, gseq: id.gseq, oseq: id.oseq }))
    }

    /// Authorizes a request for the status of some of a lease's services.
    fn status_access(&self, request: &Request<wire::ServiceStatusRequest>) -> Result<LeaseAccess, GatewayError> {
        let asked = request.get_ref();
        let (caller, sequence) = self.caller(request, asked.lease_id.as_ref())?;
        self.0.authorize_lease(caller, sequence, Scope::Status)?.narrowed(asked.services.clone())
    }

    /// Authorizes a request for the logs of some of a lease's services.
    fn logs_access(&self, request: &Request<wire::ServiceLogsRequest>) -> Result<LeaseAccess, GatewayError> {
        let asked = request.get_ref();
        let (caller, sequence) = self.caller(request, asked.lease_id.as_ref())?;
        self.0.authorize_lease(caller, sequence, Scope::Logs)?.narrowed(asked.services.clone())
    }

    /// A future that returns when the caller's streams must end.
    fn until_revoked(&self, caller: Caller) -> impl Future<Output = ()> + use<> {
        let gateway = self.0.clone();
        async move { gateway.until_revoked(&caller).await }
    }
}

#[tonic::async_trait]
impl LeaseRpc for LeaseService {
    type StreamServiceStatusStream = GrpcStream<wire::ServiceStatusResponse>;
    type StreamServiceLogsStream = GrpcStream<wire::ServiceLogsResponse>;

    async fn send_manifest(
        &self,
        request: Request<wire::SendManifestRequest>,
    ) -> GrpcResult<wire::SendManifestResponse> {
        let (caller, sequence) = self.caller(&request, request.get_ref().lease_id.as_ref())?;
        self.0.authorize_deployment(&caller, sequence.dseq, Scope::SendManifest)?;
        let manifest = manifest::read(request.into_inner().manifest)?;
        let text = Arc::new(move |hash: &[u8]| manifest_forms::json_with_hash(&manifest, hash));
        self.0.receive_manifest(&caller, sequence.dseq, text).await?;
        Ok(Response::new(wire::SendManifestResponse {}))
    }

    async fn service_status(
        &self,
        request: Request<wire::ServiceStatusRequest>,
    ) -> GrpcResult<wire::ServiceStatusResponse> {
        let access = self.status_access(&request)?;
        Ok(Response::new(current_status(&self.0, &access).await?))
    }

    async fn stream_service_status(
        &self,
        request: Request<wire::ServiceStatusRequest>,
    ) -> GrpcResult<Self::StreamServiceStatusStream> {
        let access = self.status_access(&request)?;
        self.0.observe(&access).await?;
        let slots = access.take_stream_slots(&self.0, 1)?;
        let revoked = self.until_revoked(access.caller.clone());
        let changes = self.0.reader.index().subscribe(&access.namespace);
        let watch = StatusWatch { gateway: self.0.clone(), access, changes, last_sent: None };
        Ok(streaming(stream::try_unfold(watch, StatusWatch::next), slots, revoked))
    }

    async fn service_logs(&self, request: Request<wire::ServiceLogsRequest>) -> GrpcResult<wire::ServiceLogsResponse> {
        let access = self.logs_access(&request)?;
        let options = LogOptions { tail: Some(LOG_TAIL_LINES), ..LogOptions::default() };
        let (_slots, lines) = self.0.log_lines(&access, options).await?;
        let services = match lines {
            Some(lines) => collect_logs(lines).await?,
            None => Vec::new(),
        };
        Ok(Response::new(wire::ServiceLogsResponse { services }))
    }

    async fn stream_service_logs(
        &self,
        request: Request<wire::ServiceLogsRequest>,
    ) -> GrpcResult<Self::StreamServiceLogsStream> {
        let access = self.logs_access(&request)?;
        let options = LogOptions { follow: true, ..LogOptions::default() };
        let (slots, lines) = self.0.log_lines(&access, options).await?;
        let lines = lines.ok_or_else(|| Status::failed_precondition("no running pods"))?;
        let messages = lines.err_into().map_ok(|line| wire::ServiceLogsResponse {
            services: vec![wire::ServiceLogs { name: line.service, logs: (line.text + "\n").into_bytes() }],
        });
        Ok(streaming(messages, slots, self.until_revoked(access.caller)))
    }

    async fn attestation_quote(
        &self,
        request: Request<wire::AttestationQuoteRequest>,
    ) -> GrpcResult<wire::AttestationQuoteResponse> {
        let (caller, sequence) = self.caller(&request, request.get_ref().lease_id.as_ref())?;
        let access = self.0.authorize_lease(caller, sequence, Scope::Attestation)?;
        let quote = self.0.quote(&access, None, attestation::request_json(request.get_ref())).await?;
        Ok(Response::new(attestation::reply(&quote.json)?))
    }
}

async fn current_status(gateway: &Gateway, access: &LeaseAccess) -> Result<wire::ServiceStatusResponse, GatewayError> {
    let observed = gateway.observe(access).await?;
    let views = lease_status::services(&observed, &access.services, &gateway.reader.environment().settings);
    Ok(wire::ServiceStatusResponse { services: views.into_iter().map(|view| view.wire).collect() })
}

/// The state of a stream of one lease's status.
struct StatusWatch {
    gateway: Arc<Gateway>,
    access: LeaseAccess,
    changes: watch::Receiver<()>,
    last_sent: Option<wire::ServiceStatusResponse>,
}

impl StatusWatch {
    /// Waits for a status that differs from the last one sent.
    async fn next(mut self) -> Result<Option<(wire::ServiceStatusResponse, Self)>, GatewayError> {
        loop {
            let status = current_status(&self.gateway, &self.access).await?;
            if self.last_sent.as_ref() != Some(&status) {
                self.last_sent = Some(status.clone());
                return Ok(Some((status, self)));
            }
            if self.changes.changed().await.is_err() {
                return Ok(None);
            }
        }
    }
}

/// Gathers lines by service, up to the first that does not fit in a reply.
async fn collect_logs(mut lines: LogLines) -> Result<Vec<wire::ServiceLogs>, GatewayError> {
    let mut by_service = BTreeMap::<String, Vec<u8>>::new();
    let mut total_bytes = 0;
    while let Some(line) = lines.try_next().await? {
        if total_bytes + line.text.len() >= MAX_LOGS_BYTES {
            break;
        }
        total_bytes += line.text.len() + 1;
        let logs = by_service.entry(line.service).or_default();
        logs.extend(line.text.bytes());
        logs.push(b'\n');
    }
    Ok(by_service.into_iter().map(|(name, logs)| wire::ServiceLogs { name, logs }).collect())
}
