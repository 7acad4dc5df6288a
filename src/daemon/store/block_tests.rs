//! Blocks on a daemon: in a race with manifests, across a restart, and when their record cannot be read.

use futures::future::{join, join_all};
use serde_json::json;

use crate::{
    base::rejection::Rejection,
    blocks::command::{BlockAction, BlockCommand},
    cluster::in_memory::ApiServer,
    daemon::in_memory::{Replica, deploy, lease, node, settle},
    intake::{
        migration::Movable,
        request::{LeaseCommand, LeaseRequest},
    },
    record::{audit::Actor, blocks::BlockKind},
};

async fn leader(api: &ApiServer, forbidden: &'static str) -> Replica {
    api.put("nodes", node(64));
    let leader = Replica::start_forbidden(api, &[], forbidden).await;
    leader.appoint();
    leader
}

fn block_owner() -> BlockCommand {
    let action = BlockAction::Add { reason: "spam".into(), suspend: true };
    BlockCommand { kind: BlockKind::Owner, value: lease(1).owner().to_string(), action, actor: Actor::fleet() }
}

#[tokio::test(start_paused = true)]
async fn a_manifest_that_races_a_block_is_refused_or_suspended_and_a_restart_changes_nothing() {
    let api = ApiServer::default();
    let first = leader(&api, "").await;
    let writer = &first.daemon.writer;
    let early = join_all((1..=10).map(|dseq| writer.submit(deploy(dseq, 1))));
    let late = join_all((11..=20).map(|dseq| writer.submit(deploy(dseq, 1))));
    let (early, (outcome, late)) = join(early, join(writer.change_block(block_owner()), late)).await;

    let accepted = early.iter().chain(&late).filter(|reply| reply.is_ok()).count();
    let tenancies = api.all("tenancies");
    assert!(accepted > 0 && accepted == tenancies.len() && accepted == outcome.unwrap().leases.len());
    assert!(tenancies.iter().all(|tenancy| tenancy["spec"]["state"] == "Suspended"));

    let second = leader(&api, "").await;
    assert!(matches!(second.daemon.writer.submit(deploy(21, 1)).await, Err(Rejection::Blocked(_))));
    let blocked = tenancies[0]["spec"]["lease"].as_str().unwrap().parse().unwrap();
    let moved =
        second.daemon.writer.migrate(blocked, Movable::Hostnames, vec!["a.test".into()], Actor::tenant().into()).await;
    assert!(matches!(moved, Err(Rejection::Blocked(_))));
    let reserved = second.daemon.writer.reserve(lease(22).order(), String::new(), std::time::Duration::ZERO).await;
    assert!(matches!(reserved, Err(Rejection::Blocked(_))));
}

#[tokio::test(start_paused = true)]
async fn a_role_without_the_blocklist_stops_only_blocks() {
    let leader = leader(&ApiServer::default(), "blocklists").await;
    leader.daemon.writer.submit(deploy(1, 1)).await.unwrap();
    let refusal = leader.daemon.writer.change_block(block_owner()).await.unwrap_err();
    assert!(refusal.to_string().contains("cannot watch blocklists"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_list_of_a_newer_release_stops_manifests_and_no_close() {
    let api = ApiServer::default();
    let leader = leader(&api, "").await;
    let writer = &leader.daemon.writer;
    writer.submit(deploy(1, 1)).await.unwrap();
    let place = json!({"namespace": &*leader.daemon.cluster.manifest_namespace, "name": "blocks"});
    api.put("blocklists", json!({"metadata": place, "spec": {"format": 2}}));
    settle().await;
    assert!(matches!(writer.submit(deploy(2, 1)).await, Err(Rejection::Conflict(text)) if text.contains("format 2")));
    let command = LeaseCommand::Close { reason: String::new(), is_unpaid: false };
    writer.submit(LeaseRequest { command, ..deploy(1, 1) }).await.unwrap();
}
