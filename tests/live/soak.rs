//! Real pods come and go, under gateway and metadata load, while each minute a daemon or the API server dies.

use std::{
    io::{Read, Write},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread::{scope, sleep},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::{
    chain::Chain,
    cluster::{SHARED, name_of},
    connect,
    daemon::{Daemon, Lease, kubeconfig_as},
    gateway::{Auth, Gateway, path, put},
    metadata::{AUDIENCE, HOST, token},
    new_lease,
    process::{cluster_script, run},
    sdl::{forwarded, routed, sdl},
    tenant::Tenant,
    unique, until,
};

crate::tests! {
    churn_and_faults: Pods, Alone, Benchmark;
}

const WORKERS: usize = 6;
/// The pause between the requests of each load.
const PACE: Duration = Duration::from_millis(20);

/// What the threads of a soak share.
struct Soak {
    chain: Chain,
    /// The two replicas. The first is killed. The second never is, so that its memory can be judged.
    daemons: [Daemon; 2],
    gateway: Gateway,
    is_over: AtomicBool,
    /// How many deploys have been acknowledged.
    acknowledged: AtomicUsize,
}

fn version(dseq: u64, page: usize) -> String {
    let web = json!({"env": [format!("PAGE={page}")], "expose": [routed(&[&format!("soak-{dseq}.test")])]});
    sdl(&json!({"web": web, "db": {"volume": "1Gi", "expose": [forwarded(5432)]}}))
}

impl Soak {
    fn status(&self, lease: &Lease) -> Option<Value> {
        self.daemons[1].try_status(&lease.id).ok()
    }

    /// Sends a revision until it is acknowledged, and never after that. Then waits until it runs.
    fn deploy(&self, lease: &Lease, auth: Option<&Auth>, revision: usize) {
        let document = version(lease.id.dseq(), revision);
        match auth.map(|auth| (auth, self.chain.lease(&lease.id, &document))) {
            Some((auth, manifest)) => {
                until("the gateway takes it", || self.gateway.call(auth, &put(&lease.id), &manifest).status == 200);
            }
            None => until("the daemon takes it", || {
                self.daemons[0].run(&format!("deploy - --lease {}", lease.id), &document).succeeded
            }),
        }
        self.acknowledged.fetch_add(1, SeqCst);
        until("what was acknowledged runs", || {
            self.status(lease)
                .is_some_and(|status| status["state"] == "Running" && status["deployedRevision"] == revision)
        });
    }

    /// Creates, updates and closes leases until the soak is over, and gives them. A tenant's leases go through the
    /// gateway and the chain, and the others through the operator API.
    fn churn(&self, tenant: Option<&Tenant>) -> Vec<Lease> {
        let mut closed = Vec::new();
        while !self.is_over.load(SeqCst) {
            let lease = Lease::with_id(tenant.map_or_else(new_lease, Tenant::lease_id));
            let auth = tenant.map(Tenant::full_token);
            for revision in 1..=2 {
                self.deploy(&lease, auth.as_ref(), revision);
            }
            if tenant.is_some() {
                self.chain.ledger().leases.insert(lease.id.clone(), "closed");
            } else {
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

    /// Kills the first daemon or restarts the API server each minute. Gives the second daemon's memory at the end of
    /// each minute.
    fn inject_faults(&self, minutes: u64) -> Vec<u64> {
        let start = Instant::now();
        let [victim, survivor] = &self.daemons;
        let minute = |minute: u64| {
            let fault = if minute.is_multiple_of(2) {
                "the API server restarts"
            } else if victim.leads() {
                "the leader is killed"
            } else {
                "a follower is killed"
            };
            if minute.is_multiple_of(2) {
                for verb in ["stop", "start"] {
                    run(cluster_script().args(["apiserver", verb]), "").ok();
                }
            } else {
                victim.stop("KILL");
                // From halfway on, the one that is measured does the work.
                until("the other leads", || 2 * minute < minutes - 1 || survivor.leads());
                victim.revive();
            }
            sleep((start + Duration::from_mins(minute)).saturating_duration_since(Instant::now()));
            let memory = survivor.memory("VmRSS");
            let role = if survivor.leads() { "leads" } else { "follows" };
            println!(
                "minute {minute}: {fault}; {} changes; the other {role}, in {memory} KiB",
                self.acknowledged.load(SeqCst)
            );
            memory
        };
        (1..=minutes).map(minute).collect()
    }

    /// Everything in the cluster that names a lease other than `kept`.
    fn leftovers(&self, kept: &Lease) -> Vec<String> {
        let kinds = [
            ("api/v1", "secrets"),
            ("apis/leasehold.dev/v1alpha1", "tenancies"),
            ("apis/akash.network/v2beta2", "manifests"),
            ("apis/akash.network/v2beta2", "providerhosts"),
        ];
        let records = kinds.map(|(group, plural)| format!("/{group}/namespaces/{}/{plural}", self.daemons[0].name));
        let objects = ["/api/v1/namespaces?labelSelector=akash.network/namespace", "/api/v1/persistentvolumeclaims"]
            .map(String::from);
        let all = records.iter().chain(&objects).flat_map(|path| SHARED.list(path));
        all.filter(|object| !object.to_string().contains(&kept.namespace) && !name_of(object).starts_with("leasehold-"))
            .map(|object| name_of(&object).into())
            .collect()
    }
}

fn churn_and_faults() {
    let minutes = std::env::var("LEASEHOLD_SOAK_MINUTES").map_or(15, |minutes| minutes.parse().unwrap());
    let chain = Chain::start();
    let name = format!("records-{}", unique());
    let daemons = [18445, 18446].map(|port| {
        let metadata =
            format!("--pod-metadata-url http://{name}.akash-services.svc:8443 --metadata-listen {HOST}:{port}");
        let flags =
            format!("{} {metadata} --closed-lease-retention 20s --hostname-hold 20s --log-level info", chain.flags());
        Daemon::start_on(&kubeconfig_as(&name), name.clone(), &flags)
    });
    let tenants: Vec<_> = (0..WORKERS).map(|number| number.is_multiple_of(2).then(|| chain.tenant())).collect();
    let owner = chain.tenant();
    let gateway = Gateway::of(&daemons[1]);
    let soak = Soak { chain, daemons, gateway, is_over: false.into(), acknowledged: 0.into() };
    let kept = Lease::with_id(owner.lease_id());
    soak.deploy(&kept, Some(&owner.full_token()), 1);
    let pods = ["web", "db"].map(|service| kept.pod(service));
    let bearer = token(&SHARED.ready_pod(&kept.namespace, "web"), AUDIENCE);

    let ask_gateway =
        || soak.gateway.call(&owner.full_token(), &format!("GET {}", path(&kept.id, "status")), "").status == 200;
    let ask_metadata = || {
        let mut connection = connect((HOST, 18446));
        let mut reply = String::new();
        write!(connection, "GET /v1/lease HTTP/1.0\r\nAuthorization: Bearer {bearer}\r\n\r\n").unwrap();
        connection.read_to_string(&mut reply).is_ok() && reply.contains(&kept.namespace)
    };
    let (memory, loads, closed) = scope(|scope| {
        let workers: Vec<_> = tenants.iter().map(|tenant| scope.spawn(|| soak.churn(tenant.as_ref()))).collect();
        let loads = [scope.spawn(|| soak.load(ask_gateway)), scope.spawn(|| soak.load(ask_metadata))];
        let memory = scope.spawn(|| soak.inject_faults(minutes)).join();
        soak.is_over.store(true, SeqCst);
        (
            memory.unwrap(),
            loads.map(|load| load.join().unwrap()),
            workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect::<Vec<_>>(),
        )
    });
    println!(
        "{} leases were created, updated and closed; the gateway and the metadata service answered {loads:?}",
        closed.len()
    );
    until("nothing is left over", || soak.leftovers(&kept).is_empty());
    assert_eq!(["web", "db"].map(|service| kept.pod(service)), pods);
    let earlier = memory[memory.len() * 2 / 3 - 1];
    let last = memory[memory.len() - 1];
    assert!(last <= earlier * 11 / 10, "its memory grew from {earlier} to {last} KiB in the last third");
}
