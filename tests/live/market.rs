//! Bids, payments and closes, against a stand-in chain that checks signatures and keeps escrow.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use leasehold::{Document, LeaseId};
use serde_json::{Value, json};

use crate::{
    model::{LEAST_DEPOSIT, ONE},
    support::{
        assert_contains,
        chain::Chain,
        cluster::{RUNTIME, SHARED},
        daemon::{Daemon, Lease},
        eventually,
        gateway::{Gateway, put},
        go_charts,
        market::Market,
        plane::Plane,
        process::{leasehold, run},
        sdl::sdl,
        tenant::{Tenant, now},
        unique, until,
    },
};

crate::tests! {
    an_order_becomes_a_page_and_money_and_ends_when_its_funds_do: Pods;
    lost_idle_and_unwanted_ones_are_closed_and_the_sdk_reads_each_message: BarePlane, Node;
    nothing_is_traded_while_the_go_provider_runs: BarePlane;
    a_bad_price_script_costs_one_bid: ControlPlane;
    a_dry_run_prices_the_recorded_order: BarePlane, Corpus;
    a_new_order_among_a_thousand: ControlPlane, Alone, Benchmark;
}

/// The provider's AKT at the start.
const WALLET: u128 = 1_000_000_000 * ONE;
const PASSWORD: &str = "correct horse";

/// A chain on which the owner of the test key is a provider. It makes a block each second.
struct Marketplace {
    chain: Arc<Chain>,
    provider: String,
    tenant: Tenant,
    files: tempfile::TempDir,
}

/// An open order on the stand-in chain.
struct Order {
    /// The id that the lease has if the provider wins.
    id: LeaseId,
    manifest: String,
}

impl Marketplace {
    fn open() -> Self {
        let chain = Arc::new(Chain::start());
        let account = Tenant::seeded("leasehold test key");
        let files = tempfile::tempdir().unwrap();
        let mut market = Market {
            provider: account.address.clone(),
            key: account.public_key(),
            attributes: json!([]),
            ..Market::default()
        };
        market.model.akt = WALLET;
        chain.ledger().market = Some(market);
        let weak = Arc::downgrade(&chain);
        RUNTIME.spawn(async move {
            while let Some(chain) = weak.upgrade() {
                chain.ledger().market.as_mut().unwrap().model.next_block(now().cast_unsigned(), false);
                drop(chain);
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        fs::write(files.path().join("password"), format!("{PASSWORD}\n")).unwrap();
        Self { tenant: chain.tenant(), chain, provider: account.address, files }
    }

    /// The flags of a daemon that bids here, followed by `more`.
    fn flags(&self, more: &str) -> String {
        let key = format!(
            "--wallet-key-file src/chain/fixtures/argon2.txt --wallet-password-file {}/password",
            self.files.path().display()
        );
        format!(
            "{} --provider {} --bidding on {key} --bid-poll-interval 1s --bid-price-cpu-scale 0.004 {more}",
            self.chain.flags(),
            self.provider
        )
    }

    /// Runs `work` on the market, with the chain locked.
    fn with<T>(&self, work: impl FnOnce(&mut Market) -> T) -> T {
        work(self.chain.ledger().market.as_mut().unwrap())
    }

    /// Opens an order for one service, which pays up to 1uact a block from an escrow of `funds` uact.
    fn order(&self, service: &Value, funds: u128) -> Order {
        let id: LeaseId = format!("{}/{}/1/1/{}", self.tenant.address, unique(), self.provider).parse().unwrap();
        let document = sdl(&json!({"web": service}));
        let specs: Value =
            serde_json::from_str(&Document::parse(document.as_bytes()).unwrap().group_specs().unwrap().to_json())
                .unwrap();
        let manifest = self.chain.lease(&id, &document);
        self.with(|market| market.model.order(&order_of(&id), specs[0].to_string(), ONE, funds * ONE));
        Order { id, manifest }
    }

    fn await_bid(&self, id: &LeaseId, state: &str) {
        until(&format!("the bid is {state}"), || {
            self.with(|market| market.model.bids.get(&order_of(id)).is_some_and(|bid| bid.state == state))
        });
    }

    /// Waits for the provider's bid, and accepts it as the tenant.
    fn accept(&self, id: &LeaseId) {
        self.await_bid(id, "open");
        self.with(|market| market.model.accept(&order_of(id)));
    }

    /// Asserts that every deposit is back, and that the chain saw no blunder.
    fn assert_square(&self) {
        self.with(|market| {
            assert_eq!((market.model.akt + market.model.fees, &market.model.blunders), (WALLET, &Vec::new()));
        });
    }
}

/// The id of a lease's order, which is the lease's id without the provider.
fn order_of(id: &LeaseId) -> String {
    id.to_string().rsplit_once('/').unwrap().0.into()
}

/// Waits until the daemon's decision about an order has this outcome, and gives it.
fn decision(daemon: &Daemon, id: &LeaseId, outcome: &str) -> Value {
    eventually(&format!("the order is {outcome}"), || {
        let mut reply = daemon.try_market_explain(&id.dseq().to_string()).ok()?;
        Some(reply["decisions"][0].take()).filter(|decision| decision["outcome"] == outcome)
    })
}

fn an_order_becomes_a_page_and_money_and_ends_when_its_funds_do() {
    let marketplace = Marketplace::open();
    marketplace.with(|market| market.lost_replies = 1);
    let Order { id, manifest } = marketplace.order(&json!({"env": ["PAGE=paid"]}), 1_000_000);
    let lease = Lease::with_id(id.clone());
    let daemon = Daemon::start(&marketplace.flags(""));
    assert_eq!(decision(&daemon, &id, "Bid")["price"], "0.8uact");
    marketplace.await_bid(&id, "open");
    assert_eq!(daemon.json("capacity")["reservations"][0]["order"], order_of(&id));
    daemon.stop("KILL");
    marketplace.accept(&id);
    daemon.revive();

    Gateway::of(&daemon).call(&marketplace.tenant.full_token(), &put(&id), &manifest).expect(200, "");
    lease.await_page("web", "paid");
    until("the win is counted", || {
        let status = daemon.market_status();
        status["wins"] == 1 && status["leases"] == 1
    });
    let status = daemon.json("market status");
    assert_eq!((&status["income"], &status["locked"]), (&json!(["0.8uact"]), &json!(["500000uakt"])));
    let paid = || marketplace.with(|market| market.model.act);
    until("a withdrawal has paid", || {
        daemon.run("market withdraw", "").ok();
        until("it is done", || daemon.market_status()["withdrawing"] == false);
        paid() > 0
    });
    marketplace.with(|market| assert_eq!(market.model.akt + market.model.fees + LEAST_DEPOSIT, WALLET));

    // The funds are read when a leader starts, and from then on it knows when they will run out.
    daemon.stop("TERM");
    let funds = marketplace.with(|market| {
        let height = market.model.height;
        let escrow = market.model.escrows.values_mut().next().unwrap();
        escrow.funds = u128::from(height - escrow.settled + 8) * ONE;
        escrow.funds
    });
    let before = paid();
    daemon.revive();
    assert_eq!(daemon.await_state(&lease, "Closed")["message"], "the chain shows it as insufficient_funds");
    assert_eq!(SHARED.get(&format!("/api/v1/namespaces/{}", lease.namespace)), None);
    assert_eq!(paid(), before + funds);
    marketplace.assert_square();
    until("the earnings are shown", || daemon.market_status()["earned"] == json!([format!("{}uact", paid() / ONE)]));
    assert_contains(&daemon.page("/metrics"), "leasehold_market_wins 1");
    assert!(!daemon.log().contains(PASSWORD));
}

fn lost_idle_and_unwanted_ones_are_closed_and_the_sdk_reads_each_message() {
    let plane = Plane::bare();
    let marketplace = Marketplace::open();
    plane.api.add_node("only", &json!({}), &json!({"akash.network": "true"}));
    let flags =
        marketplace.flags("--bid-timeout 20s --manifest-timeout 10s --reclamation-window 3s --cpu-commit-level 1");
    let leader = plane.daemon(&flags);
    let daemon = plane.daemon(&flags);
    until("the first leads", || leader.leads());
    daemon.run("market pause", "").ok();
    let order = || marketplace.order(&json!({}), 1_000_000);
    let lost = order();
    let ignored = order();
    let silent = order();
    let unwanted = order();
    for (service, reason) in [
        (json!({"cpu": 1}), "our price is 4uact, and it pays at most 1uact"),
        (json!({"cpu": 9}), "no room"),
        (json!({"volume": "8Mi"}), "no storage"),
    ] {
        assert_contains(
            decision(&daemon, &marketplace.order(&service, 1).id, "Declined")["reason"].as_str().unwrap(),
            reason,
        );
    }
    assert!(marketplace.with(|market| market.sent.is_empty()));
    daemon.run("market resume", "").ok();

    marketplace.accept(&unwanted.id);
    Gateway::of(&daemon).call(&marketplace.tenant.full_token(), &put(&unwanted.id), &unwanted.manifest).expect(200, "");
    marketplace.accept(&silent.id);
    marketplace.await_bid(&lost.id, "open");
    marketplace.with(|market| market.model.prefer_rival(&order_of(&lost.id), false));
    decision(&daemon, &lost.id, "Lost");
    leader.stop("TERM");
    daemon.run("market withdraw", "").ok();
    for ended in [&ignored, &silent] {
        marketplace.await_bid(&ended.id, "closed");
    }
    assert_contains(&daemon.run(&format!("close {}", unwanted.id), "").stderr, "its tenant is owed notice");
    until("it is removed here too", || daemon.try_status(&unwanted.id).unwrap()["state"] == "Closing");
    until("nothing is kept", || {
        let status = daemon.market_status();
        [&status["bids"], &status["closing"], &daemon.capacity()["reservations"]] == [&json!([]); 3]
    });
    marketplace.assert_square();
    marketplace.with(|market| {
        assert_eq!(market.model.closes, [(order_of(&silent.id), 10003), (order_of(&unwanted.id), 10001)]);
    });

    assert_the_sdk_reads_each_message(&marketplace, &unwanted.id);
    assert_doctor_checks_the_provider_on_chain(plane, &flags);
}

/// Decodes every broadcast message with the TypeScript SDK, and checks those about the lease that was closed.
fn assert_the_sdk_reads_each_message(marketplace: &Marketplace, unwanted: &LeaseId) {
    let sent = marketplace.with(|market| {
        market.sent.iter().map(|any| json!([any.type_url, data_encoding::BASE64.encode(&any.value)])).collect::<Value>()
    });
    let read: Vec<Value> =
        serde_json::from_str(&run(Command::new("node").arg("tests/sdk/dist/decode.js"), &sent.to_string()).ok())
            .unwrap();
    let id = json!({"owner": marketplace.tenant.address, "dseq": unwanted.dseq().to_string(), "gseq": 1, "oseq": 1, "provider": marketplace.provider, "bseq": 0});
    let message_of = |kind: &str| {
        &read
            .iter()
            .find(|decoded| decoded["kind"] == kind && decoded["message"]["id"] == id)
            .unwrap_or_else(|| panic!("no {kind} in {read:?}"))["message"]
    };
    let bid = message_of("MsgCreateBid");
    assert_eq!(
        bid["price"]["amount"].as_str().unwrap().parse::<f64>().ok().zip(bid["price"]["denom"].as_str()),
        Some((0.8, "uact"))
    );
    assert_eq!(bid["deposit"], json!({"amount": {"denom": "uakt", "amount": "500000"}, "sources": [1]}));
    let offer = &bid["resourcesOffer"][0];
    assert_eq!(
        [&bid["reclamationWindow"]["seconds"], &offer["resources"]["cpu"]["units"]["val"], &offer["count"]],
        [&json!("3"), &json!("200"), &json!(1)]
    );
    assert_eq!(
        [
            &message_of("MsgLeaseStartReclaim")["reason"],
            &message_of("MsgCloseBid")["reason"],
            &message_of("MsgWithdrawLease")["id"]
        ],
        [&json!(10001), &json!(10001), &id]
    );
}

fn assert_doctor_checks_the_provider_on_chain(plane: &Plane, flags: &str) {
    let doctor = |more: &str| {
        let mut command = leasehold();
        command.env("KUBECONFIG", plane.kubeconfig_path()).args(["doctor", "--no-pods"]);
        run(command.args(flags.split(' ').chain(more.split(' '))), "").stdout
    };
    assert_contains(
        &doctor("--cluster-public-hostname provider.test"),
        "the gateway is given none, and makes one that no client accepts",
    );
    let findings = doctor("--cluster-public-hostname other.test --minimum-balance 1000000000");
    assert_contains(&findings, "sends tenants to `https://provider.test:8443`");
    assert_contains(&findings, "add funds");
}

fn nothing_is_traded_while_the_go_provider_runs() {
    let plane = Plane::bare();
    let marketplace = Marketplace::open();
    plane.api.add_node("only", &json!({}), &json!({"akash.network": "true"}));
    go_charts::install(&plane.api);
    let pod = go_charts::start_provider_pod(&plane.api);
    let order = marketplace.order(&json!({}), 1000);
    let daemon = plane.daemon(&marketplace.flags(""));
    until("a round has been skipped", || daemon.run("market status", "").stdout.contains("the Go provider runs"));
    assert!(marketplace.with(|market| market.model.bids.is_empty()));
    plane.api.delete(&pod);
    marketplace.await_bid(&order.id, "open");
}

fn a_bad_price_script_costs_one_bid() {
    let marketplace = Marketplace::open();
    let script = marketplace.files.path().join("price");
    let directory = marketplace.files.path().display();
    let text = format!(
        "#!/bin/sh\ncase $(cat) in\n*'\"cpu\":11,'*) sleep 600 & echo $! > {directory}/child; wait;;\n*'\"cpu\":12,'*) echo broke >&2; exit 3;;\n\
         *'\"cpu\":13,'*) echo 1e-3;;\n*'\"cpu\":14,'*) yes;;\n*'\"cpu\":15,'*) echo 0;;\n*) echo $AKASH_OWNER $AKASH_DENOM > {directory}/env; echo ' 0.25 ';;\nesac\n"
    );
    fs::write(&script, text).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let more = format!(
        "--bid-price-strategy shellScript --bid-price-script-path {directory}/price --bid-price-script-process-timeout 4s"
    );
    let cases = [
        "no answer within 4s",
        "exit status: 3: `broke`",
        "printed `1e-3`",
        "no answer within 4s",
        "our price for it is 0",
    ];
    let orders: Vec<_> = (11..16).map(|cpu| marketplace.order(&json!({"cpu": format!("{cpu}m")}), 1).id).collect();
    let good = marketplace.order(&json!({}), 1).id;
    let daemon = Daemon::start(&marketplace.flags(&more));
    marketplace.await_bid(&good, "open");
    for (id, reason) in orders.iter().zip(cases) {
        assert_contains(decision(&daemon, id, "Declined")["reason"].as_str().unwrap(), reason);
    }
    assert_eq!(
        marketplace.with(|market| market.model.bids.values().map(|bid| bid.price).collect::<Vec<_>>()),
        [ONE / 4]
    );
    let read = |name| fs::read_to_string(marketplace.files.path().join(name)).unwrap();
    assert_eq!(read("env"), format!("{} uact\n", marketplace.tenant.address));
    until("what the script started is dead", || {
        fs::read_to_string(format!("/proc/{}/stat", read("child").trim())).ok().is_none_or(|stat| stat.contains(") Z "))
    });
}

fn a_dry_run_prices_the_recorded_order() {
    let plane = Plane::bare();
    let chain = Chain::start();
    let model = "akash.network/capabilities.gpu.vendor.nvidia.model.a100";
    let labels = json!({"akash.network": "true", model: "1", format!("{model}.ram.80Gi"): "1", "akash.network/capabilities.storage.class.beta2": "1"});
    plane.api.add_node("only", &json!({"nvidia.com/gpu": "1"}), &labels);
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "beta2"}, "provisioner": "test"});
    plane.api.apply(&class).unwrap();
    plane.api.add_nvidia_runtime_class();
    let provider = chain.replay("provider")["provider"]["owner"].take();
    for name in ["orders", "market-params", "audited-attributes"] {
        chain.replay(name);
    }
    let prices = "--bid-price-cpu-scale 0.004 --bid-price-storage-scale 0,beta2=0.001 --bid-price-gpu-scale a100=100 --bid-price-ip-scale 10";
    let daemon = plane.daemon(&format!(
        "{} --provider {} --bidding dry-run --storage-class-size beta2=1Ti --leased-ip-count 1 {prices}",
        chain.flags(),
        provider.as_str().unwrap()
    ));
    until("it is judged", || daemon.try_market_explain("").unwrap()["decisions"] != json!([]));
    let decided = daemon.json("market explain")["decisions"][0].take();
    assert_eq!((&decided["outcome"], &decided["price"]), (&json!("Priced"), &json!("111.824uact")), "{decided}");
    assert_contains(&daemon.run("market withdraw", "").stderr, "a dry run sends nothing");
    assert_eq!(daemon.json("capacity")["reservations"], json!([]));
    assert!(chain.ledger().requests.keys().all(|route| !route.contains("simulate") && !route.contains("txs")));
}

fn a_new_order_among_a_thousand() {
    let plane = Plane::private("--api-only");
    let marketplace = Marketplace::open();
    plane.api.add_node("only", &json!({"cpu": "64", "pods": "500"}), &json!({"akash.network": "true"}));
    let dear = (0..1000).map(|_| marketplace.order(&json!({"cpu": 1}), 1).id).collect::<Vec<_>>();
    let daemon = plane.daemon(&marketplace.flags("--log-level info --bid-poll-interval 3s --chain-poll-interval 10s"));
    for id in [&dear[0], &dear[999]] {
        decision(&daemon, id, "Declined");
    }
    let requests_in_a_minute = || {
        marketplace.chain.ledger().requests.clear();
        std::thread::sleep(Duration::from_mins(1));
        marketplace.chain.ledger().requests.values().sum::<usize>()
    };
    let before = requests_in_a_minute();
    let mut times: Vec<Duration> = Vec::new();
    for pause in 0..10 {
        std::thread::sleep(Duration::from_millis(pause * 330));
        let start = Instant::now();
        let id = marketplace.order(&json!({"cpu": 1}), 1).id;
        decision(&daemon, &id, "Declined");
        times.push(start.elapsed());
        marketplace.with(|market| market.model.close_order(&order_of(&id)));
    }
    times.sort();
    println!("a new order is priced after {:.1?} (median) and {:.1?} (most), with a poll of 3 s", times[5], times[9]);
    let past: Vec<_> = (0..96).map(|_| marketplace.order(&json!({}), 1).id).collect();
    for id in &past {
        marketplace.await_bid(id, "open");
    }
    marketplace.with(|market| {
        for id in &past {
            market.model.close_order(&order_of(id));
        }
    });
    until("all have ended", || daemon.market_status()["bids"] == json!([]));
    println!("{before} requests a minute with no past bid, and {} after {}", requests_in_a_minute(), past.len());
}
