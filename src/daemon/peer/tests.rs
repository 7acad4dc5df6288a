//! Writes on any replica, and their way to the leader. gRPC runs over pipes in memory, with no TLS.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::{
    sync::mpsc,
    task::JoinHandle,
    time::{Instant, sleep},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Response, Status,
    transport::{Channel, Endpoint, Server},
};

use super::{
    protocol::{
        TOKEN_HEADER,
        wire::{
            Envelope,
            peer_server::{Peer, PeerServer},
        },
    },
    server::PeerService,
    token::SECRET,
};
use crate::{
    base::rejection::Rejection,
    cluster::in_memory::{ApiServer, Fault},
    daemon::{
        in_memory::{Replica, contact, deploy, lease, node, settle},
        leadership,
        write::Accepted,
    },
    lease::LeaseNamespace,
};

const MOMENT: Duration = Duration::from_secs(1);

/// What happens to a forwarded write.
enum Mishap {
    /// The leader acts, and the connection breaks.
    LoseReply,
    /// The leader's machine has died.
    Hang,
}

/// A replica's peer port, which notes what it receives.
struct Port {
    service: PeerService,
    received: Mutex<Vec<Vec<u8>>>,
    mishaps: Mutex<VecDeque<Mishap>>,
}

#[tonic::async_trait]
impl Peer for Port {
    async fn forward(&self, call: tonic::Request<Envelope>) -> Result<Response<Envelope>, Status> {
        self.received.lock().unwrap().push(call.get_ref().json.clone());
        let mishap = self.mishaps.lock().unwrap().pop_front();
        match mishap {
            None => self.service.forward(call).await,
            Some(Mishap::LoseReply) => self.service.forward(call).await.and(Err(Status::unavailable("reset"))),
            Some(Mishap::Hang) => std::future::pending().await,
        }
    }
}

impl Port {
    fn received(&self) -> Vec<Vec<u8>> {
        self.received.lock().unwrap().clone()
    }

    fn open(self: Arc<Self>) -> Channel {
        let (connections, incoming) = mpsc::unbounded_channel::<io::Result<_>>();
        let server = Server::builder().add_service(PeerServer::from_arc(self));
        tokio::spawn(server.serve_with_incoming(UnboundedReceiverStream::new(incoming)));
        Endpoint::from_static("http://in-memory.invalid").connect_with_connector_lazy(tower::service_fn(move |_| {
            let (near, far) = tokio::io::duplex(1 << 16);
            connections.send(Ok(far)).unwrap();
            std::future::ready(io::Result::Ok(TokioIo::new(near)))
        }))
    }
}

/// Makes `follower` believe that `leader`, known by `name`, leads.
async fn follow(follower: &Replica, leader: &Replica, name: &str, mishaps: Vec<Mishap>) -> Arc<Port> {
    let daemon = leader.daemon.clone();
    let service = PeerService::new(daemon.cluster, daemon.leadership, daemon.store);
    let port = Arc::new(Port { service, received: Mutex::default(), mishaps: Mutex::new(mishaps.into()) });
    *follower.daemon.writer.peers.channel.lock().await = Some((contact(name), port.clone().open()));
    follower.daemon.leadership.set(leadership::Leader::Other(contact(name)));
    port
}

struct Pair {
    api: ApiServer,
    leader: Replica,
    follower: Replica,
    port: Arc<Port>,
}

impl Pair {
    /// On a cluster of 4 CPUs.
    async fn start(mishaps: Vec<Mishap>) -> Self {
        let api = ApiServer::default();
        api.put("nodes", node(4));
        let leader = Replica::start(&api, &[]).await;
        let follower = Replica::start(&api, &[]).await;
        leader.appoint();
        let port = follow(&follower, &leader, "first", mishaps).await;
        Self { api, leader, follower, port }
    }

    /// The number of revisions that each stored lease has.
    fn revisions(&self) -> Vec<usize> {
        self.api.all("tenancies").iter().map(|record| record["spec"]["revisions"].as_array().unwrap().len()).collect()
    }
}

fn begin_deploy(replica: &Replica) -> JoinHandle<Result<Accepted, Rejection>> {
    let daemon = replica.daemon.clone();
    tokio::spawn(async move { daemon.writer.submit(deploy(1, 1)).await })
}

#[tokio::test(start_paused = true)]
async fn a_follower_has_the_leader_store_a_write() {
    let pair = Pair::start(Vec::new()).await;
    pair.follower.network.fail_all("tenancies", Fault::Refuse(403));
    assert_eq!(pair.follower.daemon.writer.submit(deploy(1, 1)).await.unwrap().revision, 1);
    assert_eq!(pair.port.received().len(), 1);
    assert_eq!(pair.revisions(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_answers_once_its_own_index_shows_the_write() {
    let pair = Pair::start(Vec::new()).await;
    pair.follower.network.fail_all("tenancies", Fault::DelayRequest(MOMENT));
    pair.api.end_watches();
    settle().await;
    pair.follower.daemon.writer.submit(deploy(1, 1)).await.unwrap();
    assert!(pair.follower.daemon.cluster.index.lease(&LeaseNamespace::of(&lease(1))).readable_record().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_refusal_comes_back_as_it_is_and_is_not_retried() {
    let pair = Pair::start(Vec::new()).await;
    let refusal = pair.follower.daemon.writer.submit(deploy(1, 5)).await.err().unwrap();
    assert!(matches!(refusal, Rejection::NoRoom(_)), "{refusal}");
    assert_eq!(pair.leader.daemon.writer.submit(deploy(1, 5)).await.err(), Some(refusal));
    assert_eq!(pair.port.received().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_lost_reply_the_same_request_is_sent_again_and_acts_once() {
    let pair = Pair::start(vec![Mishap::LoseReply]).await;
    let accepted = pair.follower.daemon.writer.submit(deploy(1, 1)).await.unwrap();
    let [first, second] = pair.port.received().try_into().unwrap();
    assert_eq!(first, second);
    assert!(accepted.changed);
    assert_eq!(pair.revisions(), [1]);
}

#[tokio::test(start_paused = true)]
async fn the_leader_tries_again_when_the_api_server_fails_and_stores_one_revision() {
    for plural in ["secrets", "tenancies"] {
        for fault in [Fault::LoseRequest, Fault::LoseReply, Fault::Refuse(503)] {
            let pair = Pair::start(Vec::new()).await;
            pair.leader.network.fail_next_write(plural, fault);
            assert!(pair.leader.daemon.writer.submit(deploy(1, 4)).await.unwrap().changed, "{fault:?} of {plural}");
            assert_eq!(pair.revisions(), [1]);
            assert_eq!(pair.api.all("secrets").len(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_dead_leader_never_answers_goes_to_the_next_leader() {
    let pair = Pair::start(vec![Mishap::Hang]).await;
    let write = begin_deploy(&pair.follower);
    sleep(MOMENT).await;

    let successor = Replica::start(&pair.api, &[]).await;
    successor.appoint();
    let port = follow(&pair.follower, &successor, "second", Vec::new()).await;
    sleep(MOMENT).await;
    assert_eq!(pair.revisions(), [1]);
    assert!(write.await.unwrap().is_ok());
    assert_eq!(port.received(), pair.port.received());
}

#[tokio::test(start_paused = true)]
async fn a_follower_goes_on_waiting_when_it_hears_of_the_same_leader_again() {
    let pair = Pair::start(vec![Mishap::Hang]).await;
    let write = begin_deploy(&pair.follower);
    sleep(MOMENT).await;
    pair.follower.daemon.leadership.set(leadership::Leader::Other(contact("first")));
    sleep(MOMENT).await;
    assert_eq!(pair.port.received().len(), 1);
    assert!(!write.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_former_leader_stores_nothing_and_a_follower_that_takes_over_stores_the_write_itself() {
    let pair = Pair::start(Vec::new()).await;
    pair.leader.daemon.leadership.set(leadership::Leader::Unknown);
    let write = begin_deploy(&pair.follower);
    sleep(MOMENT).await;
    assert!(!pair.port.received().is_empty());
    assert!(pair.revisions().is_empty());

    pair.follower.appoint();
    assert!(write.await.unwrap().is_ok());
    assert_eq!(pair.revisions(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_cut_short_when_the_term_ends() {
    let pair = Pair::start(Vec::new()).await;
    let term = pair.leader.appoint();
    pair.leader.network.fail_next_write("secrets", Fault::DelayReply(2 * MOMENT));
    let write = begin_deploy(&pair.leader);
    sleep(MOMENT).await;
    term.cancel();
    assert!(matches!(write.await.unwrap(), Err(Rejection::Unavailable(_))));
    assert!(pair.revisions().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_write_is_finished_although_its_caller_hangs_up() {
    let pair = Pair::start(Vec::new()).await;
    pair.leader.network.fail_next_write("secrets", Fault::DelayReply(2 * MOMENT));
    let write = begin_deploy(&pair.leader);
    sleep(MOMENT).await;
    write.abort();
    sleep(2 * MOMENT).await;
    assert_eq!(pair.revisions(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_with_a_watch_that_is_not_synced_holds_a_write_for_longer_than_an_election_and_then_refuses() {
    let pair = Pair::start(Vec::new()).await;
    pair.leader.set_pods_synced(false);
    let sent = Instant::now();
    assert!(matches!(begin_deploy(&pair.follower).await.unwrap(), Err(Rejection::Unavailable(_))));
    assert_eq!(sent.elapsed().as_secs(), 30);
    assert!(pair.revisions().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_ends_the_wait_for_a_leader() {
    let pair = Pair::start(Vec::new()).await;
    pair.follower.daemon.leadership.set(leadership::Leader::Unknown);
    let write = begin_deploy(&pair.follower);
    sleep(MOMENT).await;
    assert!(!write.is_finished());
    pair.follower.daemon.shutdown.cancel();
    sleep(MOMENT).await;
    assert!(write.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_caller_without_the_replicas_token_is_refused() {
    let pair = Pair::start(Vec::new()).await;
    let expect_refusal = async |token: &str| {
        let mut call = tonic::Request::new(Envelope::default());
        call.metadata_mut().insert(TOKEN_HEADER, token.parse().unwrap());
        assert_eq!(pair.port.forward(call).await.unwrap_err().code(), tonic::Code::Unauthenticated);
    };
    // No follower has made a token yet.
    expect_refusal("").await;
    pair.follower.daemon.writer.submit(deploy(1, 1)).await.unwrap();
    expect_refusal("wrong").await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_reads_the_token_again_when_a_new_leader_refuses_the_old_one() {
    let pair = Pair::start(Vec::new()).await;
    pair.follower.daemon.writer.submit(deploy(1, 1)).await.unwrap();
    let namespace = &*pair.leader.daemon.cluster.manifest_namespace;
    pair.api.put("secrets", json!({"metadata": {"namespace": namespace, "name": SECRET}, "data": {"token": "bmV3"}}));

    let successor = Replica::start(&pair.api, &[]).await;
    successor.appoint();
    follow(&pair.follower, &successor, "second", Vec::new()).await;
    pair.follower.daemon.writer.submit(deploy(2, 1)).await.unwrap();
    assert_eq!(pair.revisions(), [1, 1]);
}
