//! What pods are told from the local chain: their deployment on two providers, its funds, and notice of its end.

use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cluster::{SHARED, name_of},
    daemon::{Daemon, Lease},
    eventually,
    gateway::{Gateway, drain, json_lines, path, put},
    local_chain::number,
    marketplace::{LEAST_DEPOSIT, Marketplace, PLENTY, id_json, priced_sdl},
    metadata::{ASK, AUDIENCE, get, metadata_flags, send, token},
    until,
};

crate::tests! {
    two_providers_leases_find_each_other_and_hear_of_their_end: Pods, LocalChain;
}

/// A service that asks for a long grace period, and would use all of it.
const STUBBORN: &str = "trap '' TERM; sleep 100000";

/// A deployment with the groups `east` and `west`, each of which runs `web`.
fn two_groups() -> String {
    let service = json!({"script": STUBBORN, "env": ["LEASEHOLD_POLICY={grace: 5m}", "KEY=planted-value"]});
    let mut sdl: Value = serde_json::from_str(&priced_sdl(&service, 100)).unwrap();
    for groups in ["/profiles/placement", "/deployment/web"] {
        let groups = sdl.pointer_mut(groups).unwrap();
        *groups = json!({"east": groups["dc"], "west": groups["dc"]});
    }
    sdl.to_string()
}

/// One provider of the test, with its lease and that lease's pod.
struct Side {
    daemon: Daemon,
    lease: Lease,
    /// The token that the pod shows the metadata service.
    token: String,
}

impl Side {
    /// Accepts the provider's bid, starts its daemon with these `flags`, and sends it the `manifest` as the tenant.
    fn start(marketplace: &Marketplace, lease: Lease, manifest: &str, flags: &str) -> Self {
        marketplace.accept(&lease.id);
        let chain = format!("--provider {} --chain-rest {}", lease.id.provider(), marketplace.chain.rest);
        let listeners = "--gateway-listen-address 127.0.0.1:0 --gateway-grpc-listen-address 127.0.0.1:0";
        let daemon = Daemon::start(&format!("{chain} {listeners} {} --low-funds-notice 10h {flags}", metadata_flags()));
        Gateway::of(&daemon).call(&marketplace.tenant.full_token(), &put(&lease.id), manifest).expect(200, "");
        let token = token(&SHARED.ready_pod(&lease.namespace, "web"), AUDIENCE);
        Self { daemon, lease, token }
    }

    /// What the pod itself is told.
    fn ask(&self, path: &str) -> String {
        eventually(path, || self.lease.shell("web", &format!("{ASK}'/v1/{path}'")))
    }

    fn document(&self, path: &str) -> Value {
        get(&self.daemon, &format!("/v1/{path}"), &self.token).json()
    }
}

fn two_providers_leases_find_each_other_and_hear_of_their_end() {
    let marketplace = Marketplace::unregistered("");
    for name in ["east", "west"] {
        marketplace.register_at(name, &format!("https://{name}.test:8443"), &json!([{"key": "region", "value": name}]));
    }
    // The funds last for days at the first price, and for less than an hour at both.
    let order = marketplace.draft_sdl(&two_groups(), LEAST_DEPOSIT);
    marketplace.place([&order]);
    let [east, west] = [("east", 1, 1), ("west", 2, 100)]
        .map(|(name, gseq, price)| Lease::with_id(marketplace.bid_on_group(name, &order, gseq, price, Some("3600s"))));

    let east = Side::start(&marketplace, east, &order.manifest, "--chain-poll-interval 1s");
    assert_eq!(east.ask("deployment/groups/1/name?wait=1m"), "west");
    let lease = east.document("lease");
    assert_eq!([&lease["chain_state"], &lease["price"]], [&json!("active"), &json!({"denom": "uact", "amount": "1"})]);
    assert_eq!(east.document("notices"), json!({"notices": []}));
    let waiting_for_funds = send(&east.daemon, "GET /v1/notices/notices/0?until=any&wait=3m", &east.token, "");

    // This one would poll only after the test, so it learns of changes from events.
    let events_only = format!("--chain-poll-interval 1h --node {}", marketplace.chain.rpc);
    let west = Side::start(&marketplace, west, &order.manifest, &events_only);
    assert_eq!(waiting_for_funds.reply().json()["kind"], "funds");
    assert_eq!(east.ask("deployment/leases/1/provider/host_uri"), "https://west.test:8443");
    assert_eq!(west.ask("deployment/leases/0/provider/host_uri?wait=1m"), "https://east.test:8443");
    assert_eq!(west.ask("deployment/leases/0/provider/attributes/region"), "east");
    assert_eq!([west.ask("deployment/leases/1/own"), west.ask("provider/attributes/region")], ["true", "west"]);
    assert_funds_are_the_chains(&marketplace, &east);
    marketplace.deposit(&east.lease.id, PLENTY);
    until("the notice is taken back", || east.document("notices") == json!({"notices": []}));

    reclaim(&marketplace, &west);
    until("the other half knows", || east.ask("deployment/leases/1/state") == "reclaiming");
    assert_facts_outlast_the_chain(&marketplace, &east);
    east.daemon.stop("TERM");
    assert_no_request_reaches_further(&marketplace, &west, &east.lease);

    east.daemon.revive();
    marketplace.close([&east.lease.id]);
    let stopping = eventually("the pod is told to stop", || {
        let pods = SHARED.list(&east.lease.path("v1 pods"));
        pods.into_iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    });
    assert_eq!(
        [&stopping["spec"]["terminationGracePeriodSeconds"], &stopping["metadata"]["deletionGracePeriodSeconds"]],
        [300, 30]
    );
    let close = json!({
        "kind": "close",
        "deadline": stopping["metadata"]["deletionTimestamp"],
        "reason": "the lease is closed: the chain shows it as closed",
    });
    until("the stopping pod is told why", || {
        let told = SHARED.exec(&east.lease.namespace, name_of(&stopping), &format!("{ASK}/v1/notices/notices")).stdout;
        serde_json::from_str::<Value>(&told).is_ok_and(|told| told == json!([close]))
    });
}

/// Checks the funds that a pod is told of against the escrow account itself.
fn assert_funds_are_the_chains(marketplace: &Marketplace, side: &Side) {
    let id = &side.lease.id;
    let query = format!("id.owner={}&id.dseq={}", id.owner(), id.dseq());
    let deployment = marketplace.chain.get(&format!("/akash/deployment/v1beta4/deployments/info?{query}")).unwrap();
    let account = &deployment["escrow_account"]["state"];
    let (settled_at, held) = (number(&account["settled_at"]), number(&account["funds"][0]["amount"]));
    let funds = side.document("lease/funds");
    assert_eq!([number(&funds["rate"]), number(&funds["runs_out_height"])], [101, settled_at + held / 101]);
    assert_eq!(number(&funds["amount"]), held - 101 * (number(&funds["height"]) - settled_at));
}

/// Has the provider give notice, and checks that its pod, its tenant and its operator all hear.
fn reclaim(marketplace: &Marketplace, side: &Side) {
    let Side { daemon, lease, .. } = side;
    until("events come", || daemon.metric("chain_subscribed") == 1);
    let reason = "lease_closed_reason_decommission";
    let message =
        json!({"@type": "/akash.market.v1beta5.MsgLeaseStartReclaim", "id": id_json(&lease.id), "reason": reason});
    let waiting = send(daemon, "GET /v1/notices/notices/0?kind=reclamation&until=any&wait=2m", &side.token, "");
    marketplace.chain.send("west", &[message]);
    let heard = waiting.reply().json();
    let on_chain = &marketplace.look_up("lease", &lease.id).unwrap()["lease"]["reclamation"]["deadline"];
    let deadline = jiff::Timestamp::from_second(number(on_chain).try_into().unwrap()).unwrap();
    let reason = "the provider is taking the lease back: decommission";
    assert_eq!(heard, json!({"kind": "reclamation", "deadline": deadline, "reason": reason}));

    let status = daemon.run(&format!("status {}", lease.id), "").ok();
    assert_contains(&status, &format!("Notice:    reclamation at {deadline}: {reason}"));
    assert_contains(&daemon.run("status", "").ok(), "reclamation notice");
    until("the tenant's namespace has the Event", || {
        SHARED.list(&lease.path("v1 events")).iter().any(|event| event["reason"] == "Reclaiming")
    });
    let socket = Gateway::of(daemon).open(&marketplace.tenant.full_token(), &path(&lease.id, "kubeevents")).unwrap();
    let told: Vec<Value> =
        json_lines(&drain(socket)).into_iter().filter(|event| event["reason"] == "Reclaiming").collect();
    assert_eq!(told.len(), 1, "{told:?}");
}

fn assert_facts_outlast_the_chain(marketplace: &Marketplace, side: &Side) {
    marketplace.chain.stop();
    until("the daemon misses the chain", || side.daemon.metric("chain_unreadable") == 1);
    assert_eq!(side.document("deployment/leases").as_array().unwrap().len(), 2);
    assert!(number(&side.document("lease")["height"]) > 0);
    marketplace.chain.restart();
}

/// Checks that a pod's requests cause none to the chain or the API server, and tell nothing private of the `other` lease.
fn assert_no_request_reaches_further(marketplace: &Marketplace, side: &Side, other: &Lease) {
    until("the lease is at rest", || side.daemon.status(&side.lease)["state"] == "Running");
    let api_requests = side.daemon.api_requests();
    marketplace.chain.forget_requests();
    let other_pod = SHARED.ready_pod(&other.namespace, "web");
    let private = [&other.namespace, name_of(&other_pod), "planted-value"];
    for route in ["lease", "deployment", "provider", "notices", "files"].iter().cycle().take(100) {
        let reply = get(&side.daemon, &format!("/v1/{route}"), &side.token);
        assert!(reply.status == 200 && private.iter().all(|text| !reply.body.contains(text)), "{}", reply.body);
    }
    assert_eq!((marketplace.chain.requests(), side.daemon.api_requests()), (Vec::new(), api_requests));
}
