//! An API server in memory, for tests on a paused clock.
//!
//! It has real resource versions, conflicts, pages and watches. It has no schemas, selectors or controllers.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Bytes, Frame};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::client::KubeClient;
use crate::{base::identity::ObjectIdentity, observed::metadata::Metadata, settings::Settings};

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// What happens to one request on its way.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Fault {
    /// The connection breaks before the server has the request.
    LoseRequest,
    /// The server acts, and the connection breaks.
    LoseReply,
    /// The server acts after this long, even if the caller has given up.
    DelayRequest(Duration),
    /// The server acts at once, and its reply takes this long.
    DelayReply(Duration),
    /// The server answers with this status code, and does nothing.
    Refuse(u16),
    /// The server answers 429, and asks for a pause of this many seconds.
    Throttle(u64),
    /// The server answers as it does while it fills its cache of a kind.
    FillCache,
    /// Nothing ever comes back.
    Hang,
    /// The reply begins, and its body never comes.
    Silence,
}

/// A request, as the server reads it.
pub(crate) struct Call {
    pub method: String,
    pub plural: String,
    namespace: String,
    pub name: String,
    query: HashMap<String, String>,
    body: Value,
}

impl Call {
    async fn read(request: Request<kube::client::Body>) -> Self {
        let (head, body) = request.into_parts();
        let segments: Vec<&str> = head.uri.path().split('/').skip(1).collect();
        let after_version = if segments[0] == "api" { &segments[2..] } else { &segments[3..] };
        let (namespace, rest) = match after_version {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        Self {
            method: head.method.to_string(),
            plural: rest[0].into(),
            namespace: namespace.into(),
            name: rest.get(1).copied().unwrap_or_default().into(),
            query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
            body: serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default(),
        }
    }

    pub fn is_watch(&self) -> bool {
        self.query.contains_key("watch")
    }

    /// Whether it asks for a whole list, and not just for the resource version.
    pub fn is_list(&self) -> bool {
        self.method == "GET" && self.name.is_empty() && !self.is_watch() && self.query["limit"] != "1"
    }

    fn covers(&self, key: &StoreKey) -> bool {
        key.plural == self.plural && (self.namespace.is_empty() || key.namespace == self.namespace)
    }
}

/// Where an object is stored.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct StoreKey {
    plural: String,
    namespace: String,
    name: String,
}

impl StoreKey {
    fn of(plural: &str, object: &Value) -> Self {
        let ObjectIdentity { namespace, name, .. } = ObjectIdentity::read(object);
        Self { plural: plural.into(), namespace, name }
    }
}

/// The server's objects and their history.
#[derive(Default)]
struct Store {
    objects: BTreeMap<StoreKey, Value>,
    /// Every watch event so far. The resource version of each is its position, counted from 1.
    events: Vec<(StoreKey, Value)>,
    /// The number of times that every open watch was ended.
    hang_ups: usize,
}

impl Store {
    fn write(&mut self, key: &StoreKey, mut object: Value) -> Value {
        let version = self.events.len() + 1;
        let old = self.objects.get(key);
        let generation =
            old.map_or(1, |old| ObjectIdentity::read(old).generation + i64::from(old["spec"] != object["spec"]));
        let metadata = &mut object["metadata"];
        metadata["uid"] = old.map_or_else(|| format!("uid-{version}"), |old| Metadata::read(old).uid).into();
        metadata["generation"] = generation.into();
        metadata["resourceVersion"] = version.to_string().into();
        metadata["namespace"] = key.namespace.clone().into();
        let kind = if old.is_some() { "MODIFIED" } else { "ADDED" };
        self.events.push((key.clone(), json!({"type": kind, "object": object})));
        self.objects.insert(key.clone(), object.clone());
        object
    }

    fn delete(&mut self, key: &StoreKey) -> Result<Value, u16> {
        let mut object = self.objects.remove(key).ok_or(404_u16)?;
        object["metadata"]["resourceVersion"] = (self.events.len() + 1).to_string().into();
        self.events.push((key.clone(), json!({"type": "DELETED", "object": object})));
        Ok(object)
    }

    /// Gives one page of a list. A page's token holds the list's version and the number of objects before the page.
    fn list(&self, call: &Call) -> Value {
        let token = call.query.get("continue").and_then(|token| token.split_once('/'));
        let version = token.map_or(self.events.len(), |(version, _)| version.parse().unwrap());
        let skipped = token.map_or(0, |(_, skipped)| skipped.parse().unwrap());
        let mut snapshot = BTreeMap::new();
        for (key, event) in self.events[..version].iter().filter(|(key, _)| call.covers(key)) {
            snapshot.insert(key, &event["object"]);
            if event["type"] == "DELETED" {
                snapshot.remove(key);
            }
        }
        let limit = call.query.get("limit").map_or(usize::MAX, |limit| limit.parse().unwrap());
        let items: Vec<_> = snapshot.values().skip(skipped).take(limit).collect();
        let sent = skipped + items.len();
        let next = if sent < snapshot.len() { format!("{version}/{sent}") } else { String::new() };
        json!({"metadata": {"resourceVersion": version.to_string(), "continue": next}, "items": items})
    }

    fn json_patch(&mut self, key: &StoreKey, operations: &[Value]) -> Result<Value, u16> {
        let old = self.objects.get(key).ok_or(404_u16)?;
        let mut new = old.clone();
        for operation in operations {
            assert_eq!(operation["op"], "add", "this server knows no other operation");
            let (parent, field) = operation["path"].as_str().unwrap().rsplit_once('/').unwrap();
            new.pointer_mut(parent).ok_or(422_u16)?[field] = operation["value"].clone();
        }
        if ObjectIdentity::read(&new).resource_version != ObjectIdentity::read(old).resource_version {
            return Err(409);
        }
        Ok(self.write(key, new))
    }

    /// Whether the `body` of an apply or a delete names another resource version than its object has.
    fn is_stale(&self, key: &StoreKey, body: &Value) -> bool {
        let named = body["metadata"].get("resourceVersion").or(body["preconditions"].get("resourceVersion"));
        named.zip(self.objects.get(key)).is_some_and(|(named, live)| *named != live["metadata"]["resourceVersion"])
    }

    /// Acts on a request that is no watch. The error is a status code.
    fn answer(&mut self, call: &Call) -> Result<Value, u16> {
        let name = if call.method == "POST" { ObjectIdentity::read(&call.body).name } else { call.name.clone() };
        let key = StoreKey { plural: call.plural.clone(), namespace: call.namespace.clone(), name };
        match (call.method.as_str(), &call.body) {
            ("GET", _) if key.name.is_empty() => Ok(self.list(call)),
            ("GET", _) => self.objects.get(&key).cloned().ok_or(404),
            ("POST", _) if self.objects.contains_key(&key) => Err(409),
            ("PATCH", Value::Array(operations)) => self.json_patch(&key, operations),
            ("PATCH", object) if *object == json!({}) => self.objects.get(&key).cloned().ok_or(404),
            ("PATCH" | "DELETE", _) if self.is_stale(&key, &call.body) => Err(409),
            ("POST" | "PATCH", object) => Ok(self.write(&key, object.clone())),
            ("DELETE", _) => self.delete(&key),
            _ => Err(405),
        }
    }
}

fn response(answer: Result<Value, u16>) -> Response<Body> {
    let (code, body) = match answer {
        Ok(object) => (200, object),
        Err(code) => (code, json!({"kind": "Status", "status": "Failure", "code": code, "message": "refused"})),
    };
    reply_with(code, &body)
}

fn reply_with(code: u16, body: &Value) -> Response<Body> {
    Response::builder().status(code).body(Full::from(body.to_string()).boxed_unsync()).unwrap()
}

/// The server. Its clones share one store.
#[derive(Clone, Default)]
pub(crate) struct ApiServer {
    store: watch::Sender<Store>,
}

impl ApiServer {
    fn edit<T>(&self, edit: impl FnOnce(&mut Store) -> T) -> T {
        let mut result = None;
        self.store.send_modify(|store| result = Some(edit(store)));
        result.unwrap()
    }

    /// Creates or replaces an object, as another client would, and gives it as stored.
    pub fn put(&self, plural: &str, object: Value) -> Value {
        self.edit(|store| store.write(&StoreKey::of(plural, &object), object))
    }

    pub fn delete(&self, plural: &str, object: &Value) {
        self.edit(|store| store.delete(&StoreKey::of(plural, object))).unwrap();
    }

    pub fn all(&self, plural: &str) -> Vec<Value> {
        let store = self.store.borrow();
        store.objects.iter().filter(|(key, _)| key.plural == plural).map(|(_, object)| object.clone()).collect()
    }

    /// Forgets every write after the first `kept`, as a restore of etcd does.
    pub fn rewind(&self, kept: usize) {
        self.edit(|store| {
            store.events.truncate(kept);
            store.objects = store.events.iter().map(|(key, event)| (key.clone(), event["object"].clone())).collect();
        });
    }

    /// Ends every open watch with no error, before its `timeoutSeconds` are up.
    pub fn end_watches(&self) {
        self.edit(|store| store.hang_ups += 1);
    }

    /// Makes a client, and the handle by which a test disturbs its requests.
    pub fn connect(&self, settings: &Settings) -> (KubeClient, Network) {
        let network = Network(Arc::new(Mutex::new(Box::new(|_| None))));
        let service = tower::service_fn({
            let server = self.clone();
            let network = network.clone();
            move |request| server.clone().serve(request, network.clone())
        });
        (KubeClient::new(kube::Client::new(service, "default"), &settings.daemon), network)
    }

    async fn serve(self, request: Request<kube::client::Body>, network: Network) -> io::Result<Response<Body>> {
        let call = Call::read(request).await;
        let fault = network.0.lock().unwrap()(&call);
        match fault {
            None => Ok(self.respond(call)),
            Some(Fault::LoseRequest) => Err(io::ErrorKind::ConnectionReset.into()),
            Some(Fault::LoseReply) => {
                self.respond(call);
                Err(io::ErrorKind::ConnectionReset.into())
            }
            Some(Fault::DelayRequest(delay)) => Ok(tokio::spawn(async move {
                sleep(delay).await;
                self.respond(call)
            })
            .await?),
            Some(Fault::DelayReply(delay)) => {
                let reply = self.respond(call);
                sleep(delay).await;
                Ok(reply)
            }
            Some(Fault::Refuse(code)) => Ok(response(Err(code))),
            Some(Fault::FillCache) => {
                let message = "storage is (re)initializing";
                Ok(reply_with(429, &json!({"kind": "Status", "status": "Failure", "code": 429, "message": message})))
            }
            Some(Fault::Throttle(seconds)) => {
                let mut throttled = response(Err(429));
                throttled.headers_mut().insert(http::header::RETRY_AFTER, seconds.into());
                Ok(throttled)
            }
            Some(Fault::Silence) => Ok(Response::new(StreamBody::new(stream::pending()).boxed_unsync())),
            Some(Fault::Hang) => std::future::pending().await,
        }
    }

    fn respond(&self, call: Call) -> Response<Body> {
        if call.is_watch() { self.watch(call) } else { response(self.edit(|store| store.answer(&call))) }
    }

    fn watch(&self, call: Call) -> Response<Body> {
        let start: usize = call.query["resourceVersion"].parse().unwrap();
        let length = Duration::from_secs(call.query.get("timeoutSeconds").map_or(1800, |text| text.parse().unwrap()));
        let hang_ups = self.store.borrow().hang_ups;
        let events = stream::unfold((self.store.subscribe(), start), move |(mut store, sent)| async move {
            let is_ended = |store: &Store| store.hang_ups > hang_ups;
            let event = {
                let store = store.wait_for(|store| is_ended(store) || store.events.len() > sent).await.ok()?;
                if is_ended(&store) {
                    return None;
                }
                store.events[sent].clone()
            };
            Some((event, (store, sent + 1)))
        });
        let lines = events
            .filter(move |(key, _)| std::future::ready(call.covers(key)))
            .map(|(_, event)| Ok(Frame::data(Bytes::from(format!("{event}\n")))));
        Response::new(StreamBody::new(lines.take_until(sleep(length))).boxed_unsync())
    }
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

/// The way from one client to the server.
#[derive(Clone)]
pub(crate) struct Network(Arc<Mutex<Rule>>);

impl Network {
    /// Lets `rule` say what happens to each request.
    pub fn disturb(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        *self.0.lock().unwrap() = Box::new(rule);
    }

    /// Makes every request for this resource meet `fault`.
    pub fn fail_all(&self, plural: &'static str, fault: Fault) {
        self.disturb(move |call| (call.plural == plural).then_some(fault));
    }

    /// Makes the next write to this resource meet `fault`.
    pub fn fail_next_write(&self, plural: &'static str, fault: Fault) {
        let mut fault = Some(fault);
        self.disturb(move |call| if call.plural == plural && call.method != "GET" { fault.take() } else { None });
    }

    /// Lets every request through again.
    pub fn heal(&self) {
        self.disturb(|_| None);
    }
}
