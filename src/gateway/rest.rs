//! The REST and websocket routes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::codegen::Bytes;

use super::{
    Gateway, Refusal,
    caller::{Caller, LeaseAccess, Peer},
    grants::{Scope, Services},
    lease_status, shell, websocket,
};
use crate::{
    base::document::{MAX_FILE_BYTES, text},
    cluster::logs::LogOptions,
    intake::migration::Movable,
    settings::value::boolean,
};

const JSON: HeaderValue = HeaderValue::from_static("application/json; charset=UTF-8");
const TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");
const BODY_DEADLINE: Duration = Duration::from_secs(30);
const VERSION_LIFETIME: Duration = Duration::from_mins(5);

type Reply = Result<Response<Bytes>, Refusal>;

#[derive(Deserialize)]
struct Migration {
    hostnames_to_migrate: Option<Vec<String>>,
    endpoints_to_migrate: Option<Vec<String>>,
    destination_dseq: u64,
    destination_gseq: u32,
}

fn reply(kind: HeaderValue, body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(header::CONTENT_TYPE, kind);
    response
}

fn json(value: &Value) -> Response<Bytes> {
    reply(JSON, format!("{value}\n"))
}

fn refuse(refusal: &Refusal) -> Response<Bytes> {
    let status = match refusal {
        Refusal::BadCredentials(_) | Refusal::BadRequest(_) => StatusCode::BAD_REQUEST,
        Refusal::Unauthenticated(_) | Refusal::Unauthorized => StatusCode::UNAUTHORIZED,
        Refusal::NotFound(_) => StatusCode::NOT_FOUND,
        Refusal::Unprocessable(_) => StatusCode::UNPROCESSABLE_ENTITY,
        Refusal::Conflict(_) => StatusCode::CONFLICT,
        Refusal::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Refusal::OverLimit(_) => StatusCode::TOO_MANY_REQUESTS,
        Refusal::NotImplemented => StatusCode::NOT_IMPLEMENTED,
        Refusal::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    let is_about_credentials = matches!(refusal, Refusal::BadCredentials(_)) || status == StatusCode::UNAUTHORIZED;
    let mut response = if is_about_credentials {
        json(&json!({"message": refusal.to_string()}))
    } else {
        reply(TEXT, refusal.to_string().lines().map(str::trim).collect::<Vec<_>>().join("; ") + "\n")
    };
    *response.status_mut() = status;
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|_| Refusal::BadRequest("a number in the request is not one, or is out of range".into()))
}

pub(super) async fn body(body: Incoming) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(BODY_DEADLINE, Limited::new(body, MAX_FILE_BYTES).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Refusal::TooLarge),
        _ => Err(Refusal::BadRequest("the body did not arrive whole".into())),
    }
}

fn query<B>(request: &Request<B>) -> HashMap<String, String> {
    form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned().collect()
}

/// The Go client says `services` where the Go provider reads `service`.
fn stream_options(query: &HashMap<String, String>) -> Result<(Vec<String>, LogOptions), Refusal> {
    let given = |name: &str| query.get(name).filter(|value| !value.is_empty());
    let services: Vec<String> = ["service", "services"]
        .into_iter()
        .filter_map(given)
        .flat_map(|list| list.split(','))
        .map(Into::into)
        .collect();
    let follow = given("follow")
        .map_or(Ok(false), |text| boolean(text).map_err(|fix| Refusal::BadRequest(format!("follow: {fix}"))))?;
    let tail = given("tail").map_or(Ok(-1), |text| number::<i32>(text))?;
    if tail < -1 || services.iter().any(String::is_empty) {
        return Err(Refusal::BadRequest("tail is -1 or more, and no service's name is empty".into()));
    }
    Ok((services, LogOptions { follow, previous: false, tail: tail.try_into().ok() }))
}

impl Gateway {
    pub(super) async fn respond(self: &Arc<Self>, request: Request<Incoming>, peer: &Peer) -> Response<Bytes> {
        self.route(request, peer).await.unwrap_or_else(|refusal| refuse(&refusal))
    }

    async fn route(self: &Arc<Self>, request: Request<Incoming>, peer: &Peer) -> Reply {
        let caller = self.identify(request.headers(), peer, false).await?;
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        match (&method, path.trim_matches('/').split('/').collect::<Vec<_>>().as_slice()) {
            (&Method::GET, ["version"]) => self.version().await,
            (&Method::GET, ["address"]) => Ok(json(&json!({"address": self.chain.provider.as_str()}))),
            (&Method::GET, ["status"]) => Ok(reply(JSON, self.provider_status().await?.json.clone())),
            (&Method::PUT, ["deployment", dseq, "manifest"]) => {
                let (dseq, caller) = (number(dseq)?, self.admit_manifest(caller, number(dseq)?)?);
                let document = text::decode(&body(request.into_body()).await?)
                    .map_err(|refusal| Refusal::Unprocessable(refusal.to_string()))?;
                self.receive_manifest(&caller, dseq, Box::new(|_| document)).await.map(|()| reply(JSON, ""))
            }
            (&Method::POST, ["hostname", "migrate"]) => self.move_names(caller, Movable::Hostnames, request).await,
            (&Method::POST, ["endpoint", "migrate"]) => self.move_names(caller, Movable::Endpoints, request).await,
            (_, ["lease", dseq, gseq, oseq, rest @ ..]) => {
                let scope = match (&method, rest) {
                    (&Method::GET, ["manifest"]) => Scope::GetManifest,
                    (&Method::GET, ["status" | "rollout"] | ["service", _, "status"]) => Scope::Status,
                    (&Method::POST, ["rollout", _]) => Scope::SendManifest,
                    (&Method::GET, ["logs"]) => Scope::Logs,
                    (&Method::GET, ["kubeevents"]) => Scope::Events,
                    (_, ["shell"]) => Scope::Shell,
                    _ => return Err(Refusal::NotImplemented),
                };
                let access = self.access(caller, (number(dseq)?, number(gseq)?, number(oseq)?), scope)?;
                match (scope, rest) {
                    (Scope::Shell, _) => self.open_shell(access, request),
                    (Scope::Logs | Scope::Events, _) => self.open_stream(access, scope, request).await,
                    (_, ["rollout", order @ ..]) => {
                        let query = query(&request);
                        let is_full = query.get("full").is_some_and(|text| boolean(text) == Ok(true));
                        let request_id = query.get("request_id").map(String::as_str);
                        Ok(json(&self.rollout(&access, order.first().copied(), is_full, request_id).await?))
                    }
                    (_, [_, service, _]) => self.service_status(access.narrowed(vec![(*service).into()])?).await,
                    _ => self.describe(&access, scope).await,
                }
            }
            _ => Err(Refusal::NotImplemented),
        }
    }

    async fn version(&self) -> Reply {
        let fetch =
            async { Ok::<_, Refusal>((self.reader.kubernetes_version().await?.unwrap_or_default(), VERSION_LIFETIME)) };
        let own = json!({
            "name": "leasehold", "server_name": "leasehold", "version": concat!("v", env!("CARGO_PKG_VERSION")),
            "commit": "", "build_tags": "", "go": "", "build_deps": [], "cosmos_sdk_version": "",
        });
        Ok(json(&json!({"akash": own, "kube": self.kube_version.get(&(), fetch).await?})))
    }

    async fn describe(&self, access: &LeaseAccess, scope: Scope) -> Reply {
        let observed = self.observe(access).await?;
        if scope == Scope::GetManifest {
            return Ok(reply(JSON, lease_status::manifest(&observed, &access.services).ok_or_else(Refusal::no_lease)?));
        }
        Ok(json(&lease_status::to_json(&observed, &access.services, &self.reader.environment().settings)))
    }

    async fn service_status(&self, access: LeaseAccess) -> Reply {
        let views = lease_status::services(
            &*self.observe(&access).await?,
            &access.services,
            &self.reader.environment().settings,
        );
        Ok(json(&views.first().ok_or_else(Refusal::no_service)?.to_json()))
    }

    async fn move_names(&self, caller: Option<Caller>, what: Movable, request: Request<Incoming>) -> Reply {
        let caller = caller.ok_or(Refusal::Unauthorized)?;
        let asked: Migration = serde_json::from_slice(&body(request.into_body()).await?)
            .map_err(|error| Refusal::Unprocessable(error.to_string()))?;
        let names = if what == Movable::Hostnames { asked.hostnames_to_migrate } else { asked.endpoints_to_migrate }
            .unwrap_or_default();
        self.migrate(&caller, what, names.clone(), (asked.destination_dseq, asked.destination_gseq)).await?;
        Ok(json(&json!({"transferred": names})))
    }

    async fn open_stream(self: &Arc<Self>, access: LeaseAccess, scope: Scope, mut request: Request<Incoming>) -> Reply {
        let ((services, options), sees_all) = (stream_options(&query(&request))?, access.services == Services::All);
        let (access, (response, opening)) = (access.narrowed(services)?, websocket::accept(&mut request)?);
        let (places, messages) = if scope == Scope::Logs {
            self.logs(&access, options).await?
        } else {
            self.events(&access, options.follow, sees_all).await?
        };
        let gateway = self.clone();
        tokio::spawn(async move {
            opening.converse(messages, futures::sink::drain(), gateway.until_revoked(&access.caller)).await;
            drop(places);
        });
        Ok(response)
    }

    fn open_shell(self: &Arc<Self>, access: LeaseAccess, mut request: Request<Incoming>) -> Reply {
        let command = shell::Command::read(&query(&request))?;
        let (access, (response, opening)) =
            (access.narrowed(vec![command.service.clone()])?, websocket::accept(&mut request)?);
        let (places, gateway) = (access.open_streams(self, 1)?, self.clone());
        tokio::spawn(async move {
            Box::pin(gateway.shell(opening, &access, &command)).await;
            drop(places);
        });
        Ok(response)
    }
}
