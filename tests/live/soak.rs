//! Real pods come and go on three nodes and the local chain, under gateway and metadata load, with a fault each minute.

use std::{
    io::{Read, Write},
    sync::{
        RwLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::{scope, sleep},
    time::{Duration, Instant},
};

use leasehold::Document;
use serde_json::{Value, json};

use crate::support::{
    cluster::{self, SHARED, name_of},
    connect,
    daemon::{Daemon, Lease, kubeconfig_as},
    extras::{Workers, cluster, only_on},
    gateway::{Gateway, path, put},
    marketplace::{Marketplace, PLENTY, PROVIDER_SEED},
    metadata::{AUDIENCE, HOST, token},
    process::{leasehold, run},
    sdl::{forwarded, routed, sdl},
    unique, until,
};

crate::tests! {
    churn_and_faults: Pods, LocalChain, Alone, Benchmark;
}

const WORKERS: usize = 6;
/// The pause between the requests of each load.
const PACE: Duration = Duration::from_millis(20);
/// The minute of the restore. It stops both replicas, so memory is judged only after it.
const RESTORE_MINUTE: u64 = 3;

/// What goes wrong in one minute.
#[derive(Debug, Clone, Copy)]
enum Fault {
    ReplicaIsKilled,
    ApiServerRestarts,
    NodeIsLost,
    RecordsAreRestored,
}

impl Fault {
    fn of_minute(minute: u64) -> Self {
        match minute % 4 {
            _ if minute == RESTORE_MINUTE => Self::RecordsAreRestored,
            0 => Self::NodeIsLost,
            2 => Self::ApiServerRestarts,
            _ => Self::ReplicaIsKilled,
        }
    }
}

/// How a tenant reaches the provider.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// An order on chain, and its manifest through the gateway.
    Market,
    OperatorApi,
}

/// What the threads of a soak share.
struct Soak {
    market: Marketplace,
    /// The two replicas. The first is killed. The second never is, so that its memory can be judged.
    daemons: [Daemon; 2],
    /// The second replica's gateway. The restore locks it while that replica is stopped.
    gateway: RwLock<Gateway>,
    is_over: AtomicBool,
    /// How many deploys have been acknowledged.
    acknowledged: AtomicUsize,
    /// How many deploys the restore has caught in the middle, and so held until they were sent again.
    held: AtomicUsize,
}

/// An SDL with a routed `web` and a `db` that has a volume.
fn version(host: u64, page: usize) -> String {
    let web = json!({"env": [format!("PAGE={page}")], "expose": [routed(&[&format!("soak-{host}.test")])]});
    let services = json!({"web": web, "db": {"volume": "1Gi", "expose": [forwarded(5432)]}});
    sdl(&services).replace(r#""amount":1,"#, r#""amount":100,"#)
}

impl Soak {
    fn start() -> Self {
        let market = Marketplace::unregistered("");
        let storage = [("class", "beta2"), ("persistent", "true")];
        let attributes =
            storage.map(|(key, value)| json!({"key": format!("capabilities/storage/1/{key}"), "value": value}));
        market.register_at(PROVIDER_SEED, "https://provider.test:8443", &json!(attributes));
        let name = format!("records-{}", unique());
        let daemons = [18445, 18446].map(|port| {
            let flags = market.flags(&format!(
                "--pod-metadata-url http://{name}.akash-services.svc:8443 --metadata-listen {HOST}:{port} \
                 --bid-price-storage-scale 0,beta2=0 --closed-lease-retention 20s --hostname-hold 20s --log-level info"
            ));
            Daemon::start_on(&kubeconfig_as(&name), name.clone(), &flags)
        });
        let gateway = Gateway::of(&daemons[1]).into();
        Self { market, daemons, gateway, is_over: false.into(), acknowledged: 0.into(), held: 0.into() }
    }

    fn call_gateway(&self, request: &str, body: &str) -> bool {
        self.gateway.read().unwrap().call(&self.market.tenant.full_token(), request, body).status == 200
    }

    /// Sends a manifest until it is acknowledged.
    fn send(&self, lease: &Lease, way: Way, manifest: &str) {
        until("the manifest is taken", || match way {
            Way::Market => self.call_gateway(&put(&lease.id), manifest),
            Way::OperatorApi => self.daemons[0].run(&format!("deploy - --lease {}", lease.id), manifest).succeeded,
        });
    }

    /// Sends a manifest, and waits until it runs. It is sent again only if the status asks for that, after the restore.
    fn deploy(&self, lease: &Lease, way: Way, manifest: &str) {
        self.send(lease, way, manifest);
        self.acknowledged.fetch_add(1, SeqCst);
        let hash = Document::parse(manifest.as_bytes()).unwrap().manifest().version().to_string();
        until("what was acknowledged runs", || {
            let status = self.daemons[1].try_status(&lease.id).unwrap_or(Value::Null);
            if status["message"].to_string().contains("restored from a backup") {
                self.held.fetch_add(1, SeqCst);
                self.send(lease, way, manifest);
            }
            status["state"] == "Running" && status["revision"]["version"] == hash
        });
    }

    /// Makes a lease that runs the first version for `host`.
    fn create(&self, way: Way, host: u64) -> Lease {
        let order = self.market.draft_sdl(&version(host, 1), PLENTY);
        let lease = Lease::with_id(order.id.clone());
        if way == Way::Market {
            self.market.place([&order]);
            self.market.accept(&order.id);
        }
        self.deploy(&lease, way, &order.manifest);
        lease
    }

    /// Creates, updates and closes leases until the soak is over, and gives them.
    fn churn(&self, way: Way) -> Vec<Lease> {
        let mut closed = Vec::new();
        while !self.is_over.load(SeqCst) {
            let host = unique();
            let lease = self.create(way, host);
            if way == Way::Market {
                self.deploy(&lease, way, &self.market.update(&lease.id, &version(host, 2)));
                self.market.close([&lease.id]);
            } else {
                self.deploy(&lease, way, &version(host, 2));
                until("it is closed", || self.daemons[0].run(&format!("close {}", lease.id), "").succeeded);
            }
            closed.push(lease);
        }
        closed
    }

    /// Makes requests until the soak is over. Gives how many were answered, and how many were made.
    fn load(&self, is_answered: impl Fn() -> bool) -> (usize, usize) {
        let mut answered = 0;
        let mut made = 0;
        while !self.is_over.load(SeqCst) {
            if is_answered() {
                answered += 1;
            }
            made += 1;
            sleep(PACE);
        }
        (answered, made)
    }

    /// Stops both replicas, saves their records, deletes those, and restores them.
    fn restore(&self) {
        let mut gateway = self.gateway.write().unwrap();
        let namespace = &self.daemons[0].name;
        let with_cluster = |arguments: &str, stdin: &str| {
            let mut command = leasehold();
            command.env("KUBECONFIG", cluster::directory().join("kubeconfig")).args(arguments.split_whitespace());
            run(&mut command, stdin).ok()
        };
        for daemon in &self.daemons {
            daemon.stop("TERM");
        }
        let backup = with_cluster(&format!("backup - --k8s-manifest-ns {namespace}"), "");
        SHARED.remove_namespace(namespace);
        until("the records are gone", || SHARED.get(&format!("/api/v1/namespaces/{namespace}")).is_none());
        println!("{}", with_cluster("restore -", &backup).lines().last().unwrap());
        self.daemons.iter().for_each(Daemon::revive);
        *gateway = Gateway::of(&self.daemons[1]);
    }

    fn inject(&self, fault: Fault, is_second_half: bool) {
        let [victim, survivor] = &self.daemons;
        match fault {
            Fault::ReplicaIsKilled => {
                victim.stop("KILL");
                // From halfway on, the one that is measured does the work.
                until("the other leads", || !is_second_half || survivor.leads());
                victim.revive();
            }
            Fault::ApiServerRestarts => {
                cluster("apiserver stop");
                cluster("apiserver start");
            }
            Fault::NodeIsLost => {
                cluster("node kill 3");
                let is_lost = || SHARED.get("/api/v1/nodes/node3").unwrap()["spec"].to_string().contains("unreachable");
                until("the node is known to be lost", is_lost);
                sleep(Duration::from_secs(15));
                cluster("node add 3");
            }
            Fault::RecordsAreRestored => self.restore(),
        }
    }

    /// Injects a fault each minute. Gives the second replica's memory at the end of each minute.
    fn inject_faults(&self, minutes: u64) -> Vec<u64> {
        let start = Instant::now();
        let survivor = &self.daemons[1];
        let role = || if survivor.leads() { "leads" } else { "follows" };
        let minute = |minute: u64| {
            let fault = Fault::of_minute(minute);
            let role_before = role();
            self.inject(fault, 2 * minute >= minutes - 1);
            sleep((start + Duration::from_mins(minute)).saturating_duration_since(Instant::now()));
            let memory = survivor.memory("VmRSS");
            let changes = self.acknowledged.load(SeqCst);
            println!(
                "minute {minute}: {fault:?} while the second replica {role_before}; {changes} changes; it {} in {memory} KiB",
                role()
            );
            memory
        };
        (1..=minutes).map(minute).collect()
    }

    /// Everything in the cluster that names a lease.
    fn leftovers(&self) -> Vec<String> {
        let kinds = [
            ("api/v1", "secrets"),
            ("apis/leasehold.dev/v1alpha1", "tenancies"),
            ("apis/leasehold.dev/v1alpha1", "reservations"),
            ("apis/akash.network/v2beta2", "manifests"),
            ("apis/akash.network/v2beta2", "providerhosts"),
        ];
        let records = kinds.map(|(group, plural)| format!("/{group}/namespaces/{}/{plural}", self.daemons[0].name));
        let objects = ["/api/v1/namespaces?labelSelector=akash.network/namespace", "/api/v1/persistentvolumeclaims"]
            .map(String::from);
        let names =
            records.iter().chain(&objects).flat_map(|path| SHARED.list(path)).map(|object| name_of(&object).to_owned());
        // These Secrets are the daemon's own, such as its keys and its books.
        names.filter(|name| !name.starts_with("leasehold-")).collect()
    }
}

fn churn_and_faults() {
    let minutes = std::env::var("LEASEHOLD_SOAK_MINUTES").map_or(15, |minutes| minutes.parse().unwrap());
    let _workers = Workers::join();
    let soak = Soak::start();
    let mut bystanders = Vec::new();
    for node in ["node1", "node3"] {
        only_on(node, || bystanders.push(soak.create(Way::Market, unique())));
    }
    for lease in &bystanders {
        lease.shell("db", "echo kept > /data/file").unwrap();
    }
    let undisturbed = &bystanders[0];
    let pods = ["web", "db"].map(|service| undisturbed.pod(service));
    let bearer = token(&SHARED.ready_pod(&undisturbed.namespace, "web"), AUDIENCE);

    let ask_gateway = || soak.call_gateway(&format!("GET {}", path(&undisturbed.id, "status")), "");
    let ask_metadata = || {
        let _while_it_runs = soak.gateway.read().unwrap();
        let mut connection = connect((HOST, 18446));
        let mut reply = String::new();
        write!(connection, "GET /v1/lease HTTP/1.0\r\nAuthorization: Bearer {bearer}\r\n\r\n").unwrap();
        connection.read_to_string(&mut reply).is_ok() && reply.contains(&undisturbed.namespace)
    };
    let ways = [Way::Market, Way::OperatorApi].into_iter().cycle().take(WORKERS);
    let (memory, loads, closed) = scope(|scope| {
        let soak = &soak;
        let workers: Vec<_> = ways.map(|way| scope.spawn(move || soak.churn(way))).collect();
        let loads = [scope.spawn(|| soak.load(ask_gateway)), scope.spawn(|| soak.load(ask_metadata))];
        let memory = scope.spawn(|| soak.inject_faults(minutes)).join();
        soak.is_over.store(true, SeqCst);
        (
            memory.unwrap(),
            loads.map(|load| load.join().unwrap()),
            workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect::<Vec<_>>(),
        )
    });
    println!("{} leases were created, updated and closed; the restore held {}", closed.len(), soak.held.load(SeqCst));
    println!("the gateway and the metadata service answered {loads:?}");

    assert_eq!(["web", "db"].map(|service| undisturbed.pod(service)), pods);
    for lease in &bystanders {
        until("the volume has its file", || lease.shell("db", "cat /data/file").as_deref() == Some("kept"));
    }
    soak.market.close(bystanders.iter().map(|lease| &lease.id));
    until("nothing is left over", || soak.leftovers().is_empty());
    soak.market.assert_square(&soak.daemons[1]);
    let earlier = memory[memory.len() * 2 / 3 - 1];
    let last = memory[memory.len() - 1];
    assert!(last <= earlier * 11 / 10, "its memory grew from {earlier} to {last} KiB in the last third");
}
