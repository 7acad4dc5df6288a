//! Three daemons on three real control planes. The first has real pods; on the others the test writes pod status.

use std::{
    fs,
    net::SocketAddr,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};

use crate::{
    gateway::put,
    support::{
        assert_contains,
        chain::Chain,
        cluster::{Private, RUNTIME},
        daemon::{Daemon, Lease},
        eventually,
        gateway::Gateway,
        load::Load,
        process::{Outcome, cluster_script, leasehold, run},
        sdl::{SERVER, sdl},
        stand_in_kubelet::StandInKubelet,
        until,
    },
};

crate::tests! {
    releases_go_wave_by_wave_through_failures_outages_and_a_kill: Pods;
    a_tenants_lease_and_a_server_named_twice_are_refused: ControlPlane;
}

const FLAGS: &str = "--router-drain 2s";
const NAMES: [&str; 3] = ["first", "second", "third"];

/// A TCP relay that drops every connection while it is cut.
struct Cable {
    address: SocketAddr,
    is_cut: Arc<AtomicBool>,
}

impl Cable {
    fn to(target: String) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let cable = Self { address: listener.local_addr().unwrap(), is_cut: Arc::default() };
        let is_cut = cable.is_cut.clone();
        RUNTIME.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut far, is_cut) = (TcpStream::connect(&target).await.unwrap(), is_cut.clone());
                tokio::spawn(async move {
                    let cut = async {
                        while !is_cut.load(Ordering::SeqCst) {
                            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                        }
                    };
                    tokio::select! { biased; () = cut => {}, _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {} }
                });
            }
        });
        cable
    }

    fn cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Ordering::SeqCst);
    }
}

struct Fleet(TempDir);

impl Fleet {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, content: impl std::fmt::Display) -> String {
        fs::write(self.0.path().join(name), content.to_string()).unwrap();
        self.0.path().join(name).display().to_string()
    }

    fn run(&self, arguments: &str, stdin: &str) -> Outcome {
        let arguments = arguments.replace("--wait", "--wait --timeout 3m");
        run(
            leasehold()
                .arg("fleet")
                .args(arguments.split_whitespace())
                .arg("--fleet")
                .arg(self.0.path().join("fleet.yaml")),
            stdin,
        )
    }

    /// Its stdout is all that the terminal showed.
    fn on_a_terminal(&self, arguments: &str, typed: &str) -> Outcome {
        let mut script = Command::new("script");
        script.args([
            "--quiet",
            "--return",
            "--command",
            &format!("\"$LEASEHOLD\" fleet {arguments} --fleet fleet.yaml"),
            "/dev/null",
        ]);
        run(script.env("LEASEHOLD", leasehold().get_program()).current_dir(self.0.path()), typed)
    }

    fn json(&self, arguments: &str, stdin: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} -o json"), stdin).ok()).unwrap()
    }

    /// Gives the version.
    fn deploy(&self, document: &str, options: &str) -> Value {
        let mut reply = self.json(&format!("deploy - --app shop {options}"), document);
        reply["release"]["versions"].as_array_mut().unwrap().pop().unwrap()["version"].take()
    }

    fn shop(&self) -> Value {
        self.json("status", "")["applications"][0].take()
    }

    fn await_shop(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || Some(self.shop()).filter(&holds))
    }

    /// The first thing that `key` says of each location.
    fn column(&self, key: &str) -> Vec<Value> {
        self.shop()["locations"].as_array().unwrap().iter().map(|it| it["versions"][0][key].clone()).collect()
    }

    fn cpu_levels(&self) -> Vec<Value> {
        self.json("status", "")["locations"].as_array().unwrap().iter().map(|it| it["levels"]["cpu"].clone()).collect()
    }
}

fn version(page: &str, script: &str) -> String {
    let policy = "LEASEHOLD_POLICY={readiness: {tcp: 8080, period: 1s}, drain: 2s}";
    sdl(&json!({"web": {"env": [format!("PAGE={page}"), policy], "script": script}}))
}

fn location(name: &str, daemon: &Daemon, lease: &Lease) -> Value {
    json!({"name": name, "server": format!("unix:{}", daemon.socket().display()), "leases": {"shop": lease.id.to_string()}})
}

struct World {
    fleet: Fleet,
    /// The second drives, and the third is behind the cable.
    daemons: [Daemon; 3],
    cable: Cable,
    _kubelets: [StandInKubelet; 2],
    planes: [Private; 2],
    lease: Lease,
}

impl World {
    fn start() -> Self {
        let (fleet, lease, planes) = (Fleet::new(), Lease::new(), [(); 2].map(|()| Private::start("--no-node")));
        let flags = format!("{FLAGS} --admission=false");
        let mut daemons = [Daemon::start(FLAGS), planes[0].daemon(&flags), planes[1].daemon(&flags)];
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let files = [
            ("ca", own.cert.pem()),
            ("key", own.signing_key.serialize_pem()),
            ("token", "sixteen-characters\r\n".into()),
        ];
        let [ca, key, token] = files.map(|(name, content)| fleet.write(name, content));
        let third = &mut daemons[2];
        third.stop("TERM");
        third.flags = format!(
            "{flags} --listen unix:{} --listen tcp:127.0.0.1:0 --api-tls-cert {ca} --api-tls-key {key} --api-token-file {token}",
            third.socket().display()
        );
        third.revive();
        let cable = Cable::to(third.address_of("the operator API"));
        let remote = json!({"name": "third", "server": cable.address, "server-ca": "ca", "token-file": "token"});
        let locations = [location("first", &daemons[0], &lease), location("second", &daemons[1], &lease), remote];
        fleet.write("fleet.yaml", json!({"driver": "second", "locations": locations}));
        Self {
            fleet,
            daemons,
            cable,
            _kubelets: planes.each_ref().map(|plane| StandInKubelet::start(&plane.api)),
            planes,
            lease,
        }
    }

    fn revisions(&self) -> [u64; 3] {
        self.daemons.each_ref().map(|daemon| {
            let shop = self.fleet.shop();
            let index = self.daemons.iter().position(|it| it.socket() == daemon.socket()).unwrap();
            daemon.json(&format!("status {}", shop["locations"][index]["lease"].as_str().unwrap()))["revision"]["number"].as_u64().unwrap()
        })
    }

    fn a_release_follows_its_projection(&self) {
        let (fleet, document) = (&self.fleet, version("v2", SERVER));
        fleet.deploy(&version("v1", SERVER), "--over 0s --wait");
        self.lease.await_page("web", "v1");
        let load = Load::start(&[(&self.lease.id.generated_host("web", "ingress.test"), 80)]);
        let plan = fleet.json("deploy - --app shop --over 21s --dry-run", &document)["release"].take();
        assert_eq!(self.revisions(), [1; 3]);

        let new = fleet.deploy(&document, "--over 21s");
        fleet.await_shop("it ramps", |shop| {
            let [first, second] = [0, 1].map(|index| &shop["locations"][index]["versions"]);
            first[0]["version"] == new
                && [10, 25, 50, 75].iter().any(|share| first[0]["share"] == *share)
                && second[0]["version"] != new
        });
        assert_eq!(fleet.json("pause", "")["release"]["state"], "Paused");
        assert_eq!(fleet.json("deploy - --app shop", &document)["changed"], false);
        fleet.run("resume --wait", "").ok();

        let lines = self.daemons[1].log();
        let steps = lines
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|line| line["message"] == "fleet");
        let steps: Vec<_> =
            steps.skip_while(|line| line["state"] != "Done").filter(|line| line["state"] == "Running").collect();
        let places =
            |steps: &[Value]| steps.iter().map(|it| format!("{} {}", it["wave"], it["share"])).collect::<Vec<_>>();
        assert_eq!(places(&steps), places(&plan["schedule"].as_array().unwrap()[1..]));
        let shop = fleet.shop();
        let times = self.daemons.iter().zip(shop["locations"].as_array().unwrap()).flat_map(|(daemon, location)| {
            let revision = daemon.json(&format!("status {}", location["lease"].as_str().unwrap()))["revision"].take();
            ["createdAt", "deployedAt"].map(|key| revision[key].as_str().unwrap().to_owned())
        });
        assert!(times.is_sorted(), "a wave began before the one before had ended");
        assert_eq!(
            plan["waves"].as_array().unwrap().iter().map(|wave| wave["locations"][0].clone()).collect::<Vec<_>>(),
            NAMES
        );
        assert_eq!(
            (fleet.column("healthy"), &shop["traffic"]),
            (vec![json!(1); 3], &json!({new.as_str().unwrap(): 100}))
        );
        assert_eq!(shop["locations"][0]["privateListeners"], json!([format!("web.{}:80/TCP", self.lease.namespace)]));
        assert_eq!(load.finish().last().unwrap(), "v2");
    }

    fn a_failure_stays_in_the_first_location(&self) {
        let (fleet, good, pod) = (&self.fleet, self.fleet.column("version"), self.lease.pod("web"));
        let halted = fleet.run(
            "deploy - --app shop --over 0s --wait",
            &version("v3", SERVER).replace("busybox:1.37", "busybox:missing"),
        );
        assert_contains(&halted.stderr, "it is halted at first: revision 3 failed");
        assert_eq!(
            (fleet.column("state"), self.revisions()),
            (["failed", "started", "started"].map(Value::from).to_vec(), [3, 2, 2])
        );
        fleet.run("abort --wait", "").ok();
        assert_eq!((fleet.column("version"), self.revisions(), self.lease.pod("web")), (good, [4, 2, 2], pod));
    }

    fn outages_stop_the_clock_and_an_abort_goes_back(&self) {
        let (fleet, old) = (&self.fleet, self.fleet.column("version"));
        let new = fleet.deploy(&version("v4", SERVER), "--over 21s");
        let is_ramping = |index: usize| {
            let new = new.clone();
            move |shop: &Value| shop["locations"][index]["versions"][0]["version"] == new
        };
        fleet.await_shop("the second wave has begun", is_ramping(1));
        self.daemons[1].stop("KILL");
        let shop = fleet.shop();
        assert_eq!(
            [0, 1, 2].map(|index| shop["locations"][index]["state"].clone()),
            ["started", "unreachable", "started"]
        );
        self.daemons[1].revive();

        fleet.await_shop("the third wave has begun", is_ramping(2));
        self.cable.cut(true);
        let is_waiting =
            |cause: &'static str| move |shop: &Value| shop["release"]["reason"].as_str().unwrap().contains(cause);
        let stopped = fleet.await_shop("the clock stops", is_waiting("third: it cannot be seen"));
        let [step, end] = ["share", "endsAt"].map(|key| stopped["release"]["schedule"][0][key].clone());
        let later = fleet.await_shop("its projection moves on", |shop| {
            shop["release"]["schedule"][0]["startsAt"].as_str() > end.as_str()
        });
        assert_eq!((&later["release"]["schedule"][0]["share"], &later["release"]["state"]), (&step, &json!("Running")));
        assert_eq!(fleet.json("capacity", "")["locations"][2]["reachable"], false);

        let api_server = |verb| {
            run(
                cluster_script().args(["apiserver", verb]).env("LEASEHOLD_CLUSTER", self.planes[1].directory.path()),
                "",
            )
            .ok()
        };
        api_server("stop");
        self.cable.cut(false);
        fleet.await_shop("a blind daemon counts as unseen", is_waiting("cannot see its cluster"));
        api_server("start");
        fleet.run("resume --wait", "").ok();
        assert_eq!((fleet.column("version"), self.revisions()), (vec![new; 3], [5, 3, 3]));

        fleet.run("abort shop --wait", "").ok();
        assert_eq!((fleet.column("version"), fleet.column("state")), (old, vec![json!("started"); 3]));
    }

    fn a_newer_version_overtakes_one_in_flight(&self) {
        let (fleet, old, revisions) = (&self.fleet, self.fleet.column("version"), self.revisions());
        let overtaken = fleet.deploy(&version("v5", SERVER), "--over 1h");
        let is_ramping = |version: &Value| {
            fleet.await_shop("it has traffic in the first location", |shop| {
                let wanted = &shop["locations"][0]["versions"][0];
                wanted["version"] == *version && wanted["share"] == 10
            })
        };
        is_ramping(&overtaken);
        is_ramping(&fleet.deploy(&version("v6", SERVER), "--over 1h"));
        fleet.run("abort --wait", "").ok();
        assert_eq!((fleet.column("version"), &self.revisions()[1..]), (old, &revisions[1..]));
    }

    fn a_pause_holds_steps_that_a_service_has_of_its_own(&self) {
        let (fleet, first, id) = (&self.fleet, &self.daemons[0], &self.lease.id);
        let rollout = || first.json(&format!("rollout status {id}"));
        let steps = "drain: 2s, canary: [{weight: 50}, {pause: manual}, {weight: 60}, {pause: manual}]";
        fleet.deploy(&version("v7", SERVER).replace("drain: 2s", steps), "--over 1h");
        until("it waits at its own step", || rollout()["services"][0]["step"] == 1);
        fleet.run("pause", "").ok();
        until("it is held", || rollout()["paused"] == true);
        assert_contains(&first.run(&format!("rollout promote {id}"), "").stderr, "`fleet resume` goes on");
        fleet.run("resume", "").ok();
        until("it is let go", || rollout()["paused"] == false);
        first.run(&format!("rollout promote {id}"), "").ok();
        until("it takes its next step", || rollout()["services"][0]["step"] == 3);
        fleet.run("pause", "").ok();
        until("it is held", || rollout()["paused"] == true);
        fleet.run("abort --wait", "").ok();
        assert_eq!(fleet.column("state"), ["started"; 3]);
    }

    fn levels_go_in_waves_and_back(&self) {
        let fleet = &self.fleet;
        fleet.run("tune --cpu 30 --over 1h", "").ok();
        until("the first has them", || fleet.cpu_levels() == [30.0, 20.0, 20.0]);
        fleet.run("abort --wait", "").ok();
        assert_eq!(fleet.cpu_levels(), [20.0; 3]);
        // Only a kubelet resizes pods, so these are levels that move no lease.
        fleet.run("tune --cpu 20 --gpu 1 --over 3s --wait", "").ok();
        assert!(self.daemons.iter().all(|daemon| daemon.json("tune status")["stored"]["gpu"] == 1.0));
    }

    fn a_kill_is_for_good(&self) {
        let fleet = &self.fleet;
        assert_contains(&fleet.run("kill shop", "").stderr, "confirm it with --yes");
        assert_contains(&fleet.on_a_terminal("kill shop", "yes\n").stdout, "nothing was done");
        assert_eq!(fleet.column("state"), ["started"; 3]);
        assert_contains(&fleet.on_a_terminal("kill shop --wait --timeout 3m", "shop\n").ok(), "Type its name to go on");
        fleet.run("kill never-deployed --yes --wait", "").ok();
        for application in fleet.json("status", "")["applications"].as_array().unwrap() {
            for (daemon, location) in self.daemons.iter().zip(application["locations"].as_array().unwrap()) {
                assert_eq!(location["state"], "deleted");
                let (lease, name, document) = (&location["lease"], &application["name"], version("late", SERVER));
                let late = json!({"lease": lease, "application": name, "epoch": 1_u64 << 52, "action": "run", "document": document});
                assert_contains(&daemon.direct(&late).stderr, "the lease is closed");
            }
        }
        assert_contains(&fleet.run("deploy - --app shop", &version("v5", SERVER)).stderr, "shop was killed");
        assert!(!self.daemons[1].log().contains("sixteen-characters"));
    }
}

/// One test, as each step starts from where the last has left the three clusters.
fn releases_go_wave_by_wave_through_failures_outages_and_a_kill() {
    let world = World::start();
    world.a_release_follows_its_projection();
    world.a_failure_stays_in_the_first_location();
    world.outages_stop_the_clock_and_an_abort_goes_back();
    world.a_newer_version_overtakes_one_in_flight();
    world.a_pause_holds_steps_that_a_service_has_of_its_own();
    world.levels_go_in_waves_and_back();
    world.a_kill_is_for_good();
}

fn a_tenants_lease_and_a_server_named_twice_are_refused() {
    let chain = Chain::start();
    let (tenant, fleet, document) = (chain.tenant(), Fleet::new(), version("v1", SERVER));
    let (lease, own, daemon) = (Lease::with_id(tenant.lease_id()), Lease::new(), Daemon::start(&chain.flags()));
    Gateway::of(&daemon)
        .call(&tenant.full_token(), &put(&lease.id), &chain.lease(&lease.id, &document))
        .expect(200, "");
    fleet.write("fleet.yaml", json!({"locations": [location("first", &daemon, &lease)]}));
    assert_contains(&fleet.run("deploy - --app shop", &document).stderr, "first: the lease is a tenant's, on chain");
    assert_contains(&fleet.run("kill shop --yes --wait", "").stderr, "it could not be done at first");
    assert!(!daemon.status(&lease)["state"].as_str().unwrap().starts_with("Clos"));

    fleet.write("fleet.yaml", json!({"locations": NAMES.map(|name| location(name, &daemon, &own))}));
    assert_contains(
        &fleet.run("deploy - --app shop", &document).stderr,
        "error: first and second name the same server",
    );
    let dry = fleet.run("deploy - --app shop --dry-run", &document);
    assert_contains(&dry.stderr, "warning: first and third name the same server");
    assert_contains(&dry.ok(), "ramp to 75%");

    // An order that is overtaken by a later one changes nothing.
    for (epoch, page) in [(2, "new"), (1, "old")] {
        let directive = json!({"lease": own.id.to_string(), "application": "shop", "epoch": epoch, "action": "run", "document": version(page, SERVER)});
        daemon.direct(&directive).ok();
    }
    assert_eq!(daemon.history(&own).len(), 1);
}
