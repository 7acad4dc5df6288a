//! A local chain with a tenant, on which the owner of the test key is a provider.

use std::{fs, process::Command};

use data_encoding::BASE64;
use leasehold::{Document, LeaseId};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    daemon::Daemon,
    eventually,
    local_chain::{LocalChain, number},
    process::leasehold,
    sdl::sdl,
    tenant::Tenant,
    unique, until,
};

/// The provider's uakt at the start.
pub const WALLET: u64 = 1_000_000_000;
pub const PASSWORD: &str = "correct horse";
/// The seed of the key in `src/chain/fixtures`.
pub const PROVIDER_SEED: &str = "leasehold test key";
const TENANT_SEED: &str = "tenant";
/// The least that a deployment or a bid may deposit.
pub const LEAST_DEPOSIT: u64 = 500_000;
/// Funds that outlast any test.
pub const PLENTY: u64 = 1_000_000_000;
/// The codes of a transaction that a block has turned away before it took the fee: too late, and out of sequence.
const FREE_CODES: [u64; 2] = [30, 32];

pub struct Marketplace {
    pub chain: LocalChain,
    pub provider: String,
    pub tenant: Tenant,
    /// A directory for the test's files. It has the key's password.
    pub files: TempDir,
}

/// A tenant's order for one service.
pub struct Order {
    /// The id that the lease has if the provider wins.
    pub id: LeaseId,
    pub manifest: String,
    /// The message that creates it.
    creation: Value,
}

/// An SDL for one service, written as for [`sdl`], that pays up to `ceiling` uact a block.
pub fn priced_sdl(service: &Value, ceiling: u64) -> String {
    let mut document: Value = serde_json::from_str(&sdl(&json!({"web": service}))).unwrap();
    document["profiles"]["placement"]["dc"]["pricing"]["web"]["amount"] = ceiling.into();
    document.to_string()
}

/// The id of a bid or a lease, as the chain's JSON has it.
pub fn id_json(id: &LeaseId) -> Value {
    json!({"owner": id.owner().as_str(), "dseq": id.dseq().to_string(), "gseq": id.gseq(), "oseq": id.oseq(), "provider": id.provider().as_str(), "bseq": 0})
}

/// The id of a lease's order, which is the lease's id without the provider.
pub fn order_of(id: &LeaseId) -> String {
    id.to_string().rsplit_once('/').unwrap().0.into()
}

/// Waits until the daemon's decision about an order has this outcome, and gives it.
pub fn decision(daemon: &Daemon, id: &LeaseId, outcome: &str) -> Value {
    eventually(&format!("the order is {outcome}"), || {
        let mut reply = daemon.try_market_explain(&id.dseq().to_string()).ok()?;
        Some(reply["decisions"][0].take()).filter(|decision| decision["outcome"] == outcome)
    })
}

/// Whether a transaction of [`LocalChain::transactions`] has a message of this kind, such as `MsgCloseBid`.
pub fn has_message(transaction: &Value, kind: &str) -> bool {
    transaction["messages"].as_array().unwrap().iter().any(|message| message["@type"].as_str().unwrap().ends_with(kind))
}

/// The transactions of an account whose fees were taken.
pub fn charged(chain: &LocalChain, signer: &str) -> Vec<Value> {
    let is_free =
        |transaction: &Value| transaction["codespace"] == "sdk" && FREE_CODES.contains(&number(&transaction["code"]));
    chain.transactions(signer).into_iter().filter(|transaction| !is_free(transaction)).collect()
}

/// All the fees that an account has paid, in uakt.
pub fn fees_paid(chain: &LocalChain, signer: &str) -> u64 {
    charged(chain, signer).iter().map(|transaction| number(&transaction["fee"])).sum()
}

fn coin(amount: u64, denom: &str) -> Value {
    json!({"denom": denom, "amount": amount.to_string()})
}

impl Marketplace {
    /// Starts a chain with these flags of its node, and registers the provider.
    pub fn open(node_flags: &str) -> Self {
        let marketplace = Self::unregistered(node_flags);
        marketplace.register(PROVIDER_SEED);
        marketplace
    }

    /// Starts a chain on which the provider has no funds and no record.
    pub fn unregistered(node_flags: &str) -> Self {
        let chain = LocalChain::start(node_flags);
        let tenant = Tenant::seeded(TENANT_SEED);
        chain.fund(&tenant.address, "1000000000000uakt,1000000000000000uact");
        let files = tempfile::tempdir().unwrap();
        fs::write(files.path().join("password"), format!("{PASSWORD}\n")).unwrap();
        Self { chain, provider: Tenant::seeded(PROVIDER_SEED).address, tenant, files }
    }

    /// Gives the account of `seed` its [`WALLET`] and a provider's record, and gives its address.
    pub fn register(&self, seed: &str) -> String {
        self.register_at(seed, "https://provider.test:8443", &json!([]))
    }

    /// Does as [`Self::register`], with this host and these attributes in the record.
    pub fn register_at(&self, seed: &str, host: &str, attributes: &Value) -> String {
        let owner = Tenant::seeded(seed).address;
        self.chain.fund(&owner, &format!("{WALLET}uakt"));
        let record = json!({"@type": "/akash.provider.v1beta4.MsgCreateProvider", "owner": owner, "host_uri": host, "attributes": attributes});
        self.chain.send(seed, &[record]);
        owner
    }

    /// The flags that name the provider and its key, and the node at `rest`.
    fn wallet_flags(&self, rest: &str) -> String {
        let password = self.files.path().join("password");
        let key =
            format!("--wallet-key-file src/chain/fixtures/argon2.txt --wallet-password-file {}", password.display());
        format!("--provider {} --chain-rest {rest} {key}", self.provider)
    }

    /// The flags of a daemon that bids here by polling each second, followed by `more`.
    pub fn flags(&self, more: &str) -> String {
        self.flags_through(&self.chain.rest, more)
    }

    /// The same as [`Self::flags`], for a daemon that reaches the node at `rest`.
    pub fn flags_through(&self, rest: &str, more: &str) -> String {
        let listeners = "--gateway-listen-address 127.0.0.1:0 --gateway-grpc-listen-address 127.0.0.1:0";
        let bidding = "--bidding on --chain-poll-interval 1s --bid-poll-interval 1s --bid-price-cpu-scale 0.004";
        format!("{} {listeners} {bidding} {more}", self.wallet_flags(rest))
    }

    /// Prepares a command that signs with the provider's key, and reaches the node at `rest`.
    pub fn command(&self, rest: &str, arguments: &str) -> Command {
        let mut command = leasehold();
        command.args(arguments.split_whitespace()).args(self.wallet_flags(rest).split(' '));
        command
    }

    /// Prepares an order that pays up to `ceiling` uact a block from an escrow of `funds` uact.
    pub fn draft(&self, service: &Value, ceiling: u64, funds: u64) -> Order {
        self.draft_sdl(&priced_sdl(service, ceiling), funds)
    }

    /// Prepares the deployment of an SDL. The order's id is that of its first group.
    pub fn draft_sdl(&self, sdl: &str, funds: u64) -> Order {
        let id: LeaseId = format!("{}/{}/1/1/{}", self.tenant.address, unique(), self.provider).parse().unwrap();
        let document = Document::parse(sdl.as_bytes()).unwrap();
        let groups = document.group_specs().unwrap().to_json().replace("\"size\":{", "\"quantity\":{");
        let creation = json!({
            "@type": "/akash.deployment.v1beta4.MsgCreateDeployment",
            "id": {"owner": self.tenant.address, "dseq": id.dseq().to_string()},
            "groups": serde_json::from_str::<Value>(&groups).unwrap(),
            "hash": BASE64.encode(document.manifest().version().as_bytes()),
            "deposit": {"amount": coin(funds, "uact"), "sources": ["balance"]},
        });
        Order { id, manifest: document.manifest().to_json(), creation }
    }

    /// Puts orders on chain in one transaction, and gives its height.
    pub fn place<'a>(&self, orders: impl IntoIterator<Item = &'a Order>) -> u64 {
        self.chain.send(TENANT_SEED, &orders.into_iter().map(|order| order.creation.clone()).collect::<Vec<_>>())
    }

    /// Opens an order that pays up to 1uact a block, and does not run out of funds.
    pub fn order(&self, service: &Value) -> Order {
        let order = self.draft(service, 1, PLENTY);
        self.place([&order]);
        order
    }

    /// Gets the bid or the lease with this id. `kind` is `bid` or `lease`.
    pub fn look_up(&self, kind: &str, id: &LeaseId) -> Option<Value> {
        let query = format!(
            "id.owner={}&id.dseq={}&id.gseq={}&id.oseq=1&id.provider={}",
            id.owner(),
            id.dseq(),
            id.gseq(),
            id.provider()
        );
        self.chain.get(&format!("/akash/market/v1beta5/{kind}s/info?{query}"))
    }

    /// Waits until the bid or the lease with this id is in `state`, and gives it.
    pub fn await_state(&self, kind: &str, id: &LeaseId, state: &str) -> Value {
        eventually(&format!("the {kind} is {state}"), || {
            self.look_up(kind, id).filter(|found| found[kind]["state"] == state)
        })
    }

    /// All the bids or leases that the provider has ever had. `kind` is `bid` or `lease`.
    pub fn all(&self, kind: &str) -> Vec<Value> {
        let path =
            format!("/akash/market/v1beta5/{kind}s/list?filters.provider={}&pagination.limit=10000", self.provider);
        serde_json::from_value(self.chain.get(&path).unwrap()[format!("{kind}s")].take()).unwrap()
    }

    /// Has the tenant try to take a bid, and gives whether it has.
    pub fn try_accept(&self, id: &LeaseId) -> bool {
        let message = json!({"@type": "/akash.market.v1beta5.MsgCreateLease", "bid_id": id_json(id)});
        self.chain.try_send(TENANT_SEED, &[message])["code"] == 0
    }

    /// Waits for a bid, and accepts it as the tenant.
    pub fn accept(&self, id: &LeaseId) {
        self.await_state("bid", id, "open");
        assert!(self.try_accept(id), "the bid was closed first");
    }

    /// Has the provider of `seed` bid on an order, and gives the bid's id.
    pub fn rival_bid(&self, seed: &str, order: &Order) -> LeaseId {
        self.bid_on_group(seed, order, 1, 1, None)
    }

    /// Has the provider of `seed` bid `price` uact on one group of a deployment, and promise a reclamation `window`.
    pub fn bid_on_group(&self, seed: &str, order: &Order, gseq: usize, price: u64, window: Option<&str>) -> LeaseId {
        let id: LeaseId = format!("{}/{}/{gseq}/1/{}", order.id.owner(), order.id.dseq(), Tenant::seeded(seed).address)
            .parse()
            .unwrap();
        let unit = &order.creation["groups"][gseq - 1]["resources"][0];
        let bid = json!({
            "@type": "/akash.market.v1beta5.MsgCreateBid",
            "id": id_json(&id),
            "price": coin(price, "uact"),
            "deposit": {"amount": coin(LEAST_DEPOSIT, "uakt"), "sources": ["balance"]},
            "resources_offer": [{"resources": unit["resource"], "count": unit["count"]}],
            "reclamation_window": window,
        });
        self.chain.send(seed, &[bid]);
        id
    }

    /// Has the tenant put the hash of `sdl` on chain as its deployment's, and gives the manifest to send.
    pub fn update(&self, id: &LeaseId, sdl: &str) -> String {
        let document = Document::parse(sdl.as_bytes()).unwrap();
        let update = json!({
            "@type": "/akash.deployment.v1beta4.MsgUpdateDeployment",
            "id": {"owner": id.owner().as_str(), "dseq": id.dseq().to_string()},
            "hash": BASE64.encode(document.manifest().version().as_bytes()),
        });
        self.chain.send(TENANT_SEED, &[update]);
        document.manifest().to_json()
    }

    /// Has the tenant add `amount` uact to the deployment of a lease.
    pub fn deposit(&self, id: &LeaseId, amount: u64) {
        let deposit = json!({
            "@type": "/akash.escrow.v1.MsgAccountDeposit",
            "signer": self.tenant.address,
            "id": {"scope": "deployment", "xid": format!("{}/{}", id.owner(), id.dseq())},
            "deposit": {"amount": coin(amount, "uact"), "sources": ["balance"]},
        });
        self.chain.send(TENANT_SEED, &[deposit]);
    }

    /// Has the tenant close the deployments of these leases, in one transaction.
    pub fn close<'a>(&self, ids: impl IntoIterator<Item = &'a LeaseId>) {
        let close = |id: &LeaseId| json!({"@type": "/akash.deployment.v1beta4.MsgCloseDeployment", "id": {"owner": id.owner().as_str(), "dseq": id.dseq().to_string()}});
        self.chain.send(TENANT_SEED, &ids.into_iter().map(close).collect::<Vec<_>>());
    }

    /// Waits until the daemon follows no bid and has nothing in flight. Then it asserts that every deposit is back, that
    /// the wallet is right to the last unit, and that no fee was paid for a second bid on an order or for too little gas.
    pub fn assert_square(&self, daemon: &Daemon) {
        until("the daemon is at rest", || {
            let status = daemon.market_status();
            status["bids"] == json!([]) && status["pending"] == ""
        });
        let locked: Vec<Value> =
            self.all("bid").into_iter().filter(|bid| bid["escrow_account"]["state"]["state"] != "closed").collect();
        assert_eq!(locked, [Value::Null; 0]);
        assert_eq!(self.chain.balance(&self.provider, "uakt") + fees_paid(&self.chain, &self.provider), WALLET);
        let withdrawn =
            self.all("lease").into_iter().map(|lease| number(&lease["escrow_payment"]["state"]["withdrawn"]["amount"]));
        assert_eq!(self.chain.balance(&self.provider, "uact"), withdrawn.sum::<u64>());
        for transaction in self.chain.transactions(&self.provider) {
            let log = transaction["raw_log"].as_str().unwrap();
            assert!(!log.contains("bid exists") && !log.contains("out of gas"), "{transaction}");
        }
    }
}
