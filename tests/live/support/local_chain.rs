//! A node of the local chain: the real Cosmos SDK and CometBFT, with the model of Akash's modules in `tests/chain`.

use std::{
    env,
    fs::{self, File},
    process::{Command, Stdio},
    sync::Mutex,
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{http, own_loopback_address, process::Running, until};

/// The time between two blocks, unless a test gives another.
const BLOCK_TIME: &str = "500ms";

/// A running node, which is killed when dropped.
pub struct LocalChain {
    /// The URL of its REST API.
    pub rest: String,
    /// The URL of its RPC.
    pub rpc: String,
    control: String,
    flags: String,
    process: Mutex<Option<Running>>,
    home: TempDir,
}

impl LocalChain {
    /// Starts an empty chain. `flags` is split at whitespace. The test must list `Need::LocalChain`.
    pub fn start(flags: &str) -> Self {
        // Its own address keeps its ports free for it while it restarts.
        let host = own_loopback_address();
        let chain = Self {
            rest: format!("http://{host}:1317"),
            rpc: format!("http://{host}:26657"),
            control: format!("http://{host}:1318"),
            flags: format!("--block-time {BLOCK_TIME} {flags}"),
            process: Mutex::default(),
            home: tempfile::tempdir().unwrap(),
        };
        chain.restart();
        chain
    }

    /// Kills the node, and starts it again on the same state.
    pub fn restart(&self) {
        self.restart_with("");
    }

    /// Kills the node, until the next [`Self::restart`].
    pub fn stop(&self) {
        *self.process.lock().unwrap() = None;
    }

    fn restart_with(&self, more_flags: &str) {
        let mut process = self.process.lock().unwrap();
        *process = None;
        let mut command = Command::new(env::var_os("LEASEHOLD_LOCALCHAIN").unwrap());
        for (flag, url) in [("--rest", &self.rest), ("--rpc", &self.rpc), ("--control", &self.control)] {
            command.args([flag, url.trim_start_matches("http://")]);
        }
        command
            .arg("--home")
            .arg(self.home.path())
            .args(self.flags.split_whitespace())
            .args(more_flags.split_whitespace());
        let log = self.home.path().join("log");
        let mut running = Running(command.stdout(Stdio::piped()).stderr(File::create(&log).unwrap()).spawn().unwrap());
        assert!(running.lines().next().is_some(), "the node has ended: {}", fs::read_to_string(log).unwrap());
        *process = Some(running);
    }

    /// Makes blocks as fast as the node can up to about `height`, and then at the usual pace again.
    pub fn fast_forward(&self, height: u64) {
        self.restart_with("--block-time 20ms");
        self.await_height(height);
        self.restart();
    }

    /// Gets a path of the REST API, or `None` if there is no such thing. It is not among the [`Self::requests`].
    pub fn get(&self, path: &str) -> Option<Value> {
        let (status, body) = http(&self.rest, &format!("GET {path}"), "X-Unrecorded: 1\r\n", "").unwrap();
        assert!([200, 404].contains(&status), "{path}: {status} {body}");
        (status == 200).then(|| serde_json::from_str(&body).unwrap())
    }

    pub fn height(&self) -> u64 {
        number(&self.get("/cosmos/base/tendermint/v1beta1/blocks/latest").unwrap()["sdk_block"]["header"]["height"])
    }

    pub fn await_height(&self, height: u64) {
        until(&format!("the chain is at height {height}"), || self.height() >= height);
    }

    /// What an account has of one denomination.
    pub fn balance(&self, address: &str, denom: &str) -> u64 {
        number(
            &self.get(&format!("/cosmos/bank/v1beta1/balances/{address}/by_denom?denom={denom}")).unwrap()["balance"]["amount"],
        )
    }

    fn control(&self, request: &str, body: &Value) -> Value {
        let (status, reply) = http(&self.control, request, "", &body.to_string()).unwrap();
        assert!((200..300).contains(&status), "{request}: {status} {reply}");
        serde_json::from_str(&reply).unwrap_or_default()
    }

    /// Gives an account coins, such as `5uakt,7uact`.
    pub fn fund(&self, address: &str, coins: &str) {
        let outcome = self.control("POST /fund", &json!({"address": address, "coins": coins}));
        assert_eq!(outcome["code"], 0, "{outcome}");
    }

    /// Sends messages from the account of `Tenant::seeded(seed)`, and gives the outcome once they are in a block.
    pub fn try_send(&self, seed: &str, messages: &[Value]) -> Value {
        self.control("POST /tx", &json!({"seed": seed, "messages": messages}))
    }

    /// Sends messages that must succeed, and gives the height of their block.
    #[track_caller]
    pub fn send(&self, seed: &str, messages: &[Value]) -> u64 {
        let outcome = self.try_send(seed, messages);
        assert_eq!(outcome["code"], 0, "{outcome}");
        number(&outcome["height"])
    }

    /// Keeps the mempool full for a while.
    pub fn flood(&self, time: Duration) {
        self.control("POST /flood", &json!({"seconds": time.as_secs()}));
    }

    /// Each transaction of an account that is in a block, oldest first.
    pub fn transactions(&self, signer: &str) -> Vec<Value> {
        serde_json::from_value(self.control(&format!("GET /transactions?signer={signer}"), &Value::Null)).unwrap()
    }

    /// The REST requests since [`Self::forget_requests`], each with its path, its time and how long it took.
    pub fn requests(&self) -> Vec<Value> {
        serde_json::from_value(self.control("GET /requests", &Value::Null)).unwrap()
    }

    pub fn forget_requests(&self) {
        self.control("DELETE /requests", &Value::Null);
    }
}

/// Reads a whole number, which the chain writes as text, perhaps with places or a denomination after it.
#[track_caller]
pub fn number(value: &Value) -> u64 {
    let digits = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    value.as_u64().or_else(|| digits(value.as_str()?)).unwrap_or_else(|| panic!("{value} is no number"))
}
