//! One handler for each REST and websocket route.
//!
//! Extractors run in the order of a handler's parameters, so that order decides which of several faults a client is
//! told of.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Request, State},
    response::Response,
};
use futures::sink;
use http::{HeaderValue, Uri};
use serde::Deserialize;
use serde_json::json;

use super::{
    extract::{PathParams, QueryParams, StreamQuery},
    reply::{encoded_json_reply, json_reply},
};
use crate::{
    base::document::text,
    gateway::{
        access::LeaseAccess,
        attestation::MAX_QUOTE_REQUEST_BYTES,
        body::{read_body, read_body_up_to},
        caller::Caller,
        error::{GatewayError, NotFound},
        grants::{AllowedServices, Scope},
        intake::MigrationRequest,
        lease_status,
        shell::ShellCommand,
        state::Gateway,
        streams::MessageStream,
        version,
        websocket::{self, PendingWebsocket},
    },
    identity::discovery::Unpublished,
    intake::migration::Movable,
    settings::value::boolean,
};

type RestResult = Result<Response, GatewayError>;

/// The parameter of a path that names a deployment.
#[derive(Deserialize)]
pub(super) struct DeploymentParam {
    dseq: u64,
}

/// The parameter of a path that names a service.
#[derive(Deserialize)]
pub(super) struct ServiceParam {
    service: String,
}

/// The parameter of a path that names a command to a rollout.
#[derive(Deserialize)]
pub(super) struct CommandParam {
    command: String,
}

/// The body of a request to move hostnames or leased IPs. serde's errors show its name to the client.
#[derive(Deserialize)]
struct Migration {
    hostnames_to_migrate: Option<Vec<String>>,
    endpoints_to_migrate: Option<Vec<String>>,
    destination_dseq: u64,
    destination_gseq: u32,
}

pub(super) async fn no_such_route() -> GatewayError {
    NotFound::Route.into()
}

pub(super) async fn no_such_method() -> GatewayError {
    GatewayError::MethodNotAllowed
}

/// Gives the discovery document of pods' identity tokens, or their keys.
pub(super) async fn identity_document(State(gateway): State<Arc<Gateway>>, uri: Uri) -> RestResult {
    match gateway.reader.identity_document(uri.path()) {
        Ok(document) => Ok(json_reply(&document)),
        Err(Unpublished::NotFound) => Err(NotFound::Route.into()),
        Err(Unpublished::NoKeyYet) => Err(GatewayError::ClusterUnavailable),
    }
}

/// Gives our version and the API server's.
pub(super) async fn version(State(gateway): State<Arc<Gateway>>) -> Response {
    json_reply(&version::document(&gateway.kube_version().await))
}

/// Gives the provider's address on chain.
pub(super) async fn address(State(gateway): State<Arc<Gateway>>) -> Response {
    json_reply(&json!({"address": gateway.chain.provider.as_str()}))
}

/// Gives the provider's public status, from the cache.
pub(super) async fn provider_status(State(gateway): State<Arc<Gateway>>) -> RestResult {
    let status = gateway.provider_status().await?;
    Ok(encoded_json_reply(status.json.clone()))
}

/// Takes a deployment's manifest. The body is not read until the caller is authorized.
pub(super) async fn send_manifest(
    State(gateway): State<Arc<Gateway>>,
    PathParams(DeploymentParam { dseq }): PathParams<DeploymentParam>,
    caller: Caller,
    scope: Scope,
    body: Body,
) -> RestResult {
    gateway.authorize_deployment(&caller, dseq, scope)?;
    let document = text::decode(&read_body(body).await?).map_err(GatewayError::unprocessable)?;
    gateway.receive_manifest(&caller, dseq, Arc::new(move |_| document.clone())).await?;
    Ok(encoded_json_reply(""))
}

pub(super) async fn migrate_hostnames(
    State(gateway): State<Arc<Gateway>>,
    caller: Caller,
    scope: Scope,
    body: Body,
) -> RestResult {
    migrate(&gateway, &caller, scope, Movable::Hostnames, body).await
}

pub(super) async fn migrate_endpoints(
    State(gateway): State<Arc<Gateway>>,
    caller: Caller,
    scope: Scope,
    body: Body,
) -> RestResult {
    migrate(&gateway, &caller, scope, Movable::Endpoints, body).await
}

/// Moves hostnames or leased IPs. The body names the deployment, so the grants are checked after it has been read.
async fn migrate(gateway: &Gateway, caller: &Caller, scope: Scope, what: Movable, body: Body) -> RestResult {
    let asked: Migration = serde_json::from_slice(&read_body(body).await?).map_err(GatewayError::unprocessable)?;
    let names = match what {
        Movable::Hostnames => asked.hostnames_to_migrate.unwrap_or_default(),
        Movable::Endpoints => asked.endpoints_to_migrate.unwrap_or_default(),
    };
    let request =
        MigrationRequest { what, names: names.clone(), dseq: asked.destination_dseq, gseq: asked.destination_gseq };
    gateway.migrate(caller, scope, request).await?;
    Ok(json_reply(&json!({"transferred": names})))
}

/// Gives the lease's latest manifest.
pub(super) async fn manifest(State(gateway): State<Arc<Gateway>>, access: LeaseAccess) -> RestResult {
    let observed = gateway.observe(&access).await?;
    let manifest = lease_status::manifest(&observed, &access.services).ok_or(NotFound::Lease)?;
    Ok(encoded_json_reply(manifest))
}

pub(super) async fn lease_status(State(gateway): State<Arc<Gateway>>, access: LeaseAccess) -> RestResult {
    let observed = gateway.observe(&access).await?;
    let environment = gateway.reader.environment();
    Ok(json_reply(&lease_status::to_json(&observed, &access.services, &environment.settings)))
}

pub(super) async fn service_status(
    State(gateway): State<Arc<Gateway>>,
    access: LeaseAccess,
    PathParams(ServiceParam { service }): PathParams<ServiceParam>,
) -> RestResult {
    let access = access.narrowed(vec![service])?;
    let observed = gateway.observe(&access).await?;
    let environment = gateway.reader.environment();
    let views = lease_status::services(&observed, &access.services, &environment.settings);
    let view = views.first().ok_or(NotFound::Service)?;
    Ok(json_reply(&view.to_json()))
}

/// Gives what each replica has used of late.
pub(super) async fn usage(State(gateway): State<Arc<Gateway>>, access: LeaseAccess) -> RestResult {
    Ok(json_reply(&json!(gateway.lease_usage(&access).await?)))
}

/// Gives the state of the lease's canary or blue-green update.
pub(super) async fn rollout(State(gateway): State<Arc<Gateway>>, access: LeaseAccess) -> RestResult {
    Ok(json_reply(&gateway.rollout_overview(&access).await?))
}

/// Gives a command to the lease's rollout, and answers with the rollout's state after it.
pub(super) async fn control_rollout(
    State(gateway): State<Arc<Gateway>>,
    access: LeaseAccess,
    PathParams(CommandParam { command }): PathParams<CommandParam>,
    query: QueryParams,
) -> RestResult {
    let is_full = query.non_empty("full").is_some_and(|text| matches!(boolean(text), Ok(true)));
    gateway.control_rollout(&access, &command, is_full, query.non_empty("request_id")).await?;
    Ok(json_reply(&gateway.rollout_overview(&access).await?))
}

/// Gives the attestation quote of one of the lease's pods, and that pod's name in a header.
pub(super) async fn attestation_quote(
    State(gateway): State<Arc<Gateway>>,
    access: LeaseAccess,
    query: QueryParams,
    body: Body,
) -> RestResult {
    let access = access.narrowed(query.non_empty("service").map(Into::into).into_iter().collect())?;
    let request = read_body_up_to(body, MAX_QUOTE_REQUEST_BYTES).await?;
    let quote = gateway.quote(&access, query.non_empty("pod"), request).await?;
    let mut response = encoded_json_reply(quote.json);
    if let Ok(pod) = HeaderValue::try_from(quote.pod) {
        response.headers_mut().insert("leasehold-pod", pod);
    }
    Ok(response)
}

/// Opens a websocket with the lease's logs.
pub(super) async fn logs(
    State(gateway): State<Arc<Gateway>>,
    access: LeaseAccess,
    query: StreamQuery,
    request: Request,
) -> RestResult {
    let access = access.narrowed(query.services)?;
    let (response, websocket) = websocket::accept(request)?;
    let stream = gateway.logs(&access, query.options).await?;
    tokio::spawn(send_stream(gateway, access.caller, websocket, stream));
    Ok(response)
}

/// Opens a websocket with the lease's Kubernetes events and its standing warnings.
pub(super) async fn events(
    State(gateway): State<Arc<Gateway>>,
    access: LeaseAccess,
    query: StreamQuery,
    request: Request,
) -> RestResult {
    let sees_whole_lease = access.services == AllowedServices::All;
    let access = access.narrowed(query.services)?;
    let (response, websocket) = websocket::accept(request)?;
    let stream = gateway.clone().events(&access, query.options.follow, sees_whole_lease).await?;
    tokio::spawn(send_stream(gateway, access.caller, websocket, stream));
    Ok(response)
}

/// Sends `stream` over a websocket, and ignores what the client sends.
async fn send_stream(gateway: Arc<Gateway>, caller: Caller, websocket: PendingWebsocket, stream: MessageStream) {
    Box::pin(websocket.run(stream.messages, sink::drain(), gateway.until_revoked(&caller))).await;
    drop(stream.slots);
}

/// Opens a websocket to a command in one of the lease's pods.
pub(super) async fn shell(
    State(gateway): State<Arc<Gateway>>,
    access: LeaseAccess,
    query: QueryParams,
    request: Request,
) -> RestResult {
    let command = ShellCommand::read(&query.0)
        .ok_or_else(|| GatewayError::bad_request("a shell needs service, podIndex, tty, stdin and cmd0"))?;
    let access = access.narrowed(vec![command.service.to_string()])?;
    let (response, websocket) = websocket::accept(request)?;
    let slots = access.take_stream_slots(&gateway, 1)?;
    tokio::spawn(async move {
        Box::pin(gateway.run_shell(websocket, &access, &command)).await;
        drop(slots);
    });
    Ok(response)
}
