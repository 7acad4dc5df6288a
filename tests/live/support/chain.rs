//! Stands in for a node's REST API on loopback, for tests of the gateway and of nodes that mislead. It takes no
//! transaction. Its replies have the shapes of the corpus's recorded ones.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{Router, extract::State, response::IntoResponse};
use data_encoding::BASE64;
use http::{StatusCode, Uri};
use jiff::{SignedDuration, Timestamp};
use leasehold::{Document, LeaseId};
use serde_json::{Value, json};

use super::{
    PROVIDER,
    cluster::RUNTIME,
    corpus,
    gateway::Auth,
    new_lease,
    query::{PAGE_SIZE, Query, page_of, parameter},
    tenant::Tenant,
};

const CONSOLE_AUDITOR: &str = "akash1365yvmc4s7awdyj3n2sav7xfx76adc6dnmlx63";

/// A way in which the node misleads its client. None of them gives the whole list of leases.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// Every request but that for the latest block gets a 500 which says "lease not found".
    Error,
    /// No single lease is found.
    NotFound,
    /// The list of leases is empty.
    EmptyPage,
    /// The list of leases ends after half a page.
    PartialPage,
    /// Every request but that for the latest block gets an HTML 404, as from a proxy before the node.
    ProxyNotFound,
    /// The latest block is an hour old, and every lease shows as closed.
    Lagging,
    /// The node is of another chain, and every lease shows as closed.
    OtherChain,
    /// A request for a lease is answered with another lease, which is closed.
    OtherLease,
    /// Every request gets a 502, as from a proxy whose node has stopped.
    Down,
}

/// All that the stand-in chain knows. Tests read and change it through [`Chain::ledger`].
#[derive(Default)]
pub struct Ledger {
    /// Each lease's state, such as `active` or `closed`.
    pub leases: BTreeMap<LeaseId, &'static str>,
    /// The reply about each deployment, by `owner/dseq`.
    pub deployments: HashMap<String, Value>,
    /// Each account's public key, by address.
    pub keys: HashMap<String, Vec<u8>>,
    /// Each certificate's PEM and state, by owner and serial.
    pub certificates: HashMap<(String, String), (String, &'static str)>,
    /// Replies from the corpus, each with its path and query. They come before any other answer.
    recorded: Vec<(String, Query, StatusCode, Value)>,
    /// The `host_uri` of the provider's record. Console's auditor has signed for it.
    pub host: Option<String>,
    pub fault: Option<Fault>,
    /// How many requests have come, by the last two segments of the path, such as `leases/list`.
    pub requests: HashMap<String, usize>,
}

/// A stand-in for a node of the chain, which serves until it is dropped.
pub struct Chain {
    pub url: String,
    ledger: Arc<Mutex<Ledger>>,
    server: tokio::task::AbortHandle,
}

/// Splits a URI into its path and query. It leaves out what does not change the replies in the corpus: the page size, the
/// order, and the provider, as they have only one.
fn parse(uri: &Uri) -> (String, Query) {
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned();
    let is_left_out = |key: &str| ["pagination.limit", "pagination.reverse", "filters.provider"].contains(&key);
    (uri.path().into(), pairs.filter(|(key, _)| !is_left_out(key)).collect())
}

impl Chain {
    pub fn start() -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let ledger = Arc::<Mutex<Ledger>>::default();
        let answer = async |State(ledger): State<Arc<Mutex<Ledger>>>, uri: Uri| {
            let (path, query) = parse(&uri);
            let (status, body) = ledger.lock().unwrap().answer(&path, &query);
            (status, body.as_str().map_or_else(|| body.to_string(), Into::into)).into_response()
        };
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().fallback(answer).with_state(ledger.clone());
        Self { url, ledger, server: RUNTIME.spawn(async { axum::serve(listener, routes).await }).abort_handle() }
    }

    /// Locks the chain's state. No request is answered while the guard is held.
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }

    /// The flags of a daemon that follows this chain and serves the gateway.
    pub fn flags(&self) -> String {
        let listeners = "--gateway-listen-address 127.0.0.1:0 --gateway-grpc-listen-address 127.0.0.1:0";
        format!("--provider {PROVIDER} --chain-rest {} --chain-poll-interval 1s {listeners}", self.url)
    }

    /// Answers the request in the corpus's `chain/NAME.json` with exactly its reply from here on, and gives that reply.
    pub fn replay(&self, name: &str) -> Value {
        let file: Value =
            serde_json::from_slice(&std::fs::read(corpus().join(format!("chain/{name}.json"))).unwrap()).unwrap();
        let (path, query) = parse(&file["get"].as_str().unwrap().parse().unwrap());
        let status = StatusCode::from_u16(file["status"].as_u64().unwrap().try_into().unwrap()).unwrap();
        self.ledger().recorded.push((path, query, status, file["body"].clone()));
        file["body"].clone()
    }

    /// Makes a tenant whose public key is on this chain.
    pub fn tenant(&self) -> Tenant {
        let tenant = Tenant::new();
        self.ledger().keys.insert(tenant.address.clone(), tenant.public_key());
        tenant
    }

    /// Revokes a certificate that [`Tenant::certificate`] has published.
    pub fn revoke(&self, certificate: &Auth) {
        let Auth::Certificate(revoked, _) = certificate else { panic!("a token cannot be revoked") };
        self.ledger().certificates.values_mut().find(|(pem, _)| pem == revoked).unwrap().1 = "revoked";
    }

    /// Puts the SDL's deployment on chain with an active lease, and gives its manifest.
    pub fn lease(&self, id: &LeaseId, sdl: &str) -> String {
        let document = Document::parse(sdl.as_bytes()).unwrap();
        let specs = serde_json::from_str(&document.group_specs().unwrap().to_json()).unwrap();
        self.deployment(id, document.manifest().version().as_bytes(), &specs);
        document.manifest().to_json()
    }

    /// Puts a deployment on chain, with an active lease like `id` for each group in `specs`.
    pub fn deployment(&self, id: &LeaseId, hash: &[u8], specs: &Value) {
        let owner = id.owner().as_str();
        let dseq = id.dseq().to_string();
        let mut ledger = self.ledger();
        let specs: Value = serde_json::from_str(&specs.to_string().replace("\"size\":{", "\"quantity\":{")).unwrap();
        let mut groups = Vec::new();
        for (spec, gseq) in specs.as_array().unwrap().iter().zip(1..) {
            groups
                .push(json!({"id": {"owner": owner, "dseq": dseq, "gseq": gseq}, "state": "open", "group_spec": spec}));
            ledger.leases.insert(format!("{owner}/{dseq}/{gseq}/1/{}", id.provider()).parse().unwrap(), "active");
        }
        let deployment = json!({"id": {"owner": owner, "dseq": dseq}, "state": "active", "hash": BASE64.encode(hash)});
        ledger.deployments.insert(format!("{owner}/{dseq}"), json!({"deployment": deployment, "groups": groups}));
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn lease(id: &LeaseId, state: &str) -> Value {
    let id = json!({"owner": id.owner().as_str(), "dseq": id.dseq().to_string(), "gseq": id.gseq(), "oseq": id.oseq(), "provider": id.provider().as_str(), "bseq": 0});
    json!({"lease": {"id": id, "state": state, "price": {"denom": "uact", "amount": "1.500000000000000000"}}})
}

impl Ledger {
    /// Counts and answers a request.
    fn answer(&mut self, path: &str, query: &Query) -> (StatusCode, Value) {
        let segments: Vec<&str> = path.split('/').collect();
        let route = segments[segments.len().saturating_sub(2)..].join("/");
        *self.requests.entry(route.clone()).or_default() += 1;
        if self.fault == Some(Fault::Down) {
            return (StatusCode::BAD_GATEWAY, json!("<html>502 Bad Gateway</html>"));
        }
        if let Some((.., status, body)) =
            self.recorded.iter().find(|(known, asked, ..)| known == path && asked == query)
        {
            return (*status, body.clone());
        }

        let found = match (route.as_str(), self.fault) {
            ("blocks/latest", fault) => {
                let time = Timestamp::now() - SignedDuration::from_hours((fault == Some(Fault::Lagging)).into());
                let id = if fault == Some(Fault::OtherChain) { "sandbox-2" } else { "akashnet-2" };
                Some(json!({"block": null, "sdk_block": {"header": {"chain_id": id, "height": "2000", "time": time}}}))
            }
            (_, Some(Fault::Error)) => {
                return (StatusCode::INTERNAL_SERVER_ERROR, json!({"code": 13, "message": "lease not found"}));
            }
            (_, Some(Fault::ProxyNotFound)) => return (StatusCode::NOT_FOUND, json!("<html>404 Not Found</html>")),
            ("leases/list", _) => Some(self.lease_list(query)),
            ("leases/info", _) => self.lease_info(query),
            ("deployments/info", _) => {
                let key = format!("{}/{}", parameter(query, "id.owner"), parameter(query, "id.dseq"));
                self.deployments.get(&key).cloned()
            }
            ("certificates/list", _) => Some(self.certificate_list(query)),
            _ if path.starts_with("/akash/provider/") => {
                self.host.as_ref().map(|host| json!({"provider": {"host_uri": host, "attributes": []}}))
            }
            _ if path.starts_with("/akash/audit/") => {
                self.host.as_ref().map(|_| json!({"providers": [{"auditor": CONSOLE_AUDITOR, "attributes": []}]}))
            }
            _ if path.starts_with("/cosmos/bank/") => Some(page_of("balances", &[], query)),
            _ => self.account(route.trim_start_matches("accounts/")),
        };
        match found {
            Some(body) => (StatusCode::OK, body),
            None => (StatusCode::NOT_FOUND, json!({"code": 5, "message": "not found", "details": []})),
        }
    }

    fn lease_info(&self, query: &Query) -> Option<Value> {
        let parts = ["owner", "dseq", "gseq", "oseq", "provider"].map(|part| parameter(query, &format!("id.{part}")));
        let id: LeaseId = parts.join("/").parse().unwrap();
        match self.fault {
            Some(Fault::NotFound) => None,
            Some(Fault::Lagging | Fault::OtherChain) => Some(lease(&id, "closed")),
            Some(Fault::OtherLease) => Some(lease(&new_lease(), "closed")),
            _ => self.leases.get(&id).map(|state| lease(&id, state)),
        }
    }

    fn certificate_list(&self, query: &Query) -> Value {
        let mut certificates = Vec::new();
        for ((owner, serial), (pem, state)) in &self.certificates {
            let is_asked = *owner == parameter(query, "filter.owner")
                && query.get("filter.state").is_none_or(|asked| asked == state)
                && query.get("filter.serial").is_none_or(|asked| asked == serial);
            if is_asked {
                let certificate = json!({"state": state, "cert": BASE64.encode(pem.as_bytes())});
                certificates.push(json!({"certificate": certificate, "serial": serial}));
            }
        }
        json!({"certificates": certificates, "pagination": {"next_key": null}})
    }

    fn account(&self, address: &str) -> Option<Value> {
        let key = self.keys.get(address)?;
        Some(json!({"account": {"pub_key": {"@type": "/cosmos.crypto.secp256k1.PubKey", "key": BASE64.encode(key)}}}))
    }

    fn lease_list(&self, query: &Query) -> Value {
        let matches = |(id, state): &(&LeaseId, &&str)| {
            let facts =
                [("owner", id.owner().to_string()), ("dseq", id.dseq().to_string()), ("state", (**state).to_owned())];
            facts.iter().all(|(name, fact)| query.get(&format!("filters.{name}")).is_none_or(|wanted| wanted == fact))
        };
        let max_listed = match self.fault {
            None => usize::MAX,
            Some(Fault::PartialPage) => PAGE_SIZE / 2,
            Some(_) => 0,
        };
        let leases = self.leases.iter().filter(matches).take(max_listed).map(|(id, state)| lease(id, state));
        page_of("leases", &leases.collect::<Vec<_>>(), query)
    }
}
