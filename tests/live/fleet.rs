//! Fleets of three daemons. The first has real pods where a scenario needs them; other pods are stand-ins.

mod commands;

use commands::Fleet;
use leasehold::LeaseId;
use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cable::Cable,
    can_resize,
    chain::Chain,
    cluster::{Api, SHARED},
    daemon::{Daemon, Lease},
    eventually,
    gateway::{Gateway, put},
    load::Load,
    new_lease,
    plane::Plane,
    sdl::{SERVER, sdl},
    unique, until,
};

crate::tests! {
    a_release_follows_its_projection: Pods;
    outages_stop_the_clock_and_an_abort_goes_back: ControlPlane;
    a_failure_stays_in_the_first_location_and_levels_go_in_waves: Pods;
    a_release_is_overtaken_paused_and_killed: ControlPlane;
    a_tenants_lease_and_a_server_named_twice_are_refused: ControlPlane;
}

const FLAGS: &str = "--router-drain 2s";
const NAMES: [&str; 3] = ["first", "second", "third"];

/// The SDL of one version of `shop`, which serves `page`.
fn version(page: &str, script: &str) -> String {
    let policy = "LEASEHOLD_POLICY={readiness: {tcp: 8080, period: 1s}, drain: 2s}";
    sdl(&json!({"web": {"env": [format!("PAGE={page}"), policy], "script": script}}))
}

/// A fleet file's entry for a daemon, reached by its socket.
fn location(name: &str, daemon: &Daemon, lease: &LeaseId) -> Value {
    json!({"name": name, "server": format!("unix:{}", daemon.socket().display()), "leases": {"shop": lease}})
}

/// What runs in the first location.
#[derive(Clone, Copy, PartialEq)]
enum Pods {
    Real,
    StandIns,
}

/// Three locations that run the first version of `shop`.
struct World {
    fleet: Fleet,
    /// Each location's daemon. The second is the fleet's driver.
    daemons: [Daemon; 3],
    /// The cable between the third daemon and those who call it.
    cable_to_third: Cable,
    /// The cable between the third daemon and its API server.
    cable_from_third: Cable,
    /// Each location's lease.
    leases: [LeaseId; 3],
    /// The first location's lease, whose namespace is deleted at the end.
    lease: Lease,
}

impl World {
    fn start(first_pods: Pods) -> Self {
        Self::with_third_lease(first_pods, Some(&new_lease()))
    }

    /// Starts the locations, with a given lease in the third. With none, that location makes one from the application's
    /// name. Only one test may ask for that, since the tests share the location's cluster.
    fn with_third_lease(first_pods: Pods, third_lease: Option<&LeaseId>) -> Self {
        let (plane, _) = Plane::with_stand_in_pods();
        let fleet = Fleet::new();
        let flags = format!("{FLAGS} --admission=false");
        let start = |kubeconfig: &Value| Daemon::start_on(kubeconfig, format!("records-{}", unique()), &flags);
        let first = if first_pods == Pods::Real { Daemon::start(FLAGS) } else { start(&plane.kubeconfig()) };
        let second = start(&plane.kubeconfig());

        let mut kubeconfig = plane.kubeconfig();
        let cable_from_third = Cable::to_api_server(&mut kubeconfig);
        let mut third = start(&kubeconfig);
        let self_signed = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let ca = fleet.write("ca", self_signed.cert.pem());
        let key = fleet.write("key", self_signed.signing_key.serialize_pem());
        let token = fleet.write("token", "sixteen-characters\r\n");
        third.stop("TERM");
        third.flags = format!(
            "{flags} --listen unix:{} --listen tcp:127.0.0.1:0 --api-tls-cert {ca} --api-tls-key {key} --api-token-file {token}",
            third.socket().display()
        );
        third.revive();
        let cable_to_third = Cable::to(third.address_of("the operator API"));

        let lease = Lease::new();
        let second_lease = new_lease();
        let mut remote =
            json!({"name": "third", "server": cable_to_third.address, "server-ca": "ca", "token-file": "token"});
        if let Some(id) = third_lease {
            remote["leases"] = json!({"shop": id});
        }
        let locations = [location("first", &first, &lease.id), location("second", &second, &second_lease), remote];
        fleet.write("fleet.yaml", json!({"driver": "second", "locations": locations}));
        fleet.deploy(&version("v1", SERVER), "--over 0s --wait");
        let third_lease = fleet.shop()["locations"][2]["lease"].as_str().unwrap().parse().unwrap();
        let leases = [lease.id.clone(), second_lease, third_lease];
        Self { fleet, daemons: [first, second, third], cable_to_third, cable_from_third, leases, lease }
    }

    /// The number of each location's latest revision.
    fn revisions(&self) -> [u64; 3] {
        [0, 1, 2].map(|index| {
            self.daemons[index].try_status(&self.leases[index]).unwrap()["revision"]["number"].as_u64().unwrap()
        })
    }

    /// Waits until the driver's only release `holds`, and gives it.
    fn await_release(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || Some(self.daemons[1].releases()[0].take()).filter(&holds))
    }

    fn a_release_follows_its_projection(&self) {
        let fleet = &self.fleet;
        let document = version("v2", SERVER);
        self.lease.await_page("web", "v1");
        let load = Load::start(&[(&self.lease.id.generated_host("web", "ingress.test"), 80)]);
        let plan = fleet.json("deploy - --app shop --over 21s --dry-run", &document)["release"].take();
        assert_eq!(self.revisions(), [1; 3]);

        // The second location's pods are held, so the release cannot end before it is paused.
        let (_, kubelet) = Plane::with_stand_in_pods();
        kubelet.hold(&self.leases[1].namespace());
        let new = fleet.deploy(&document, "--over 21s");
        until("the second wave has begun", || self.revisions() == [2, 2, 1]);
        assert_eq!(fleet.json("pause", "")["release"]["state"], "Paused");
        assert_eq!(fleet.json("deploy - --app shop", &document)["changed"], false);
        kubelet.release(&self.leases[1].namespace());
        fleet.run("resume --wait", "").ok();

        let lines = self.daemons[1].log();
        let steps = lines
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|line| line["message"] == "fleet");
        let steps: Vec<_> =
            steps.skip_while(|line| line["state"] != "Done").filter(|line| line["state"] == "Running").collect();
        let places = |steps: &[Value]| {
            steps.iter().map(|step| format!("{} {}", step["wave"], step["share"])).collect::<Vec<_>>()
        };
        assert_eq!(places(&steps), places(&plan["schedule"].as_array().unwrap()[1..]));
        // The release is done once the last revision is deployed, while that location's canary may still be draining.
        for (daemon, lease) in self.daemons.iter().zip(&self.leases) {
            until("the canary has gone", || daemon.try_rollout(lease).unwrap()["services"] == json!([]));
        }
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
        let fleet = &self.fleet;
        let good = self.fleet.column("version");
        let pod = self.lease.pod("web");
        let halted = fleet.run(
            "deploy - --app shop --over 0s --wait",
            &version("v3", SERVER).replace("busybox:1.37", "busybox:missing"),
        );
        assert_contains(&halted.stderr, "it is halted at first: revision 2 failed");
        assert_eq!(
            (fleet.column("state"), self.revisions()),
            (["failed", "started", "started"].map(Value::from).to_vec(), [2, 1, 1])
        );
        fleet.run("abort --wait", "").ok();
        assert_eq!((fleet.column("version"), self.revisions(), self.lease.pod("web")), (good, [3, 1, 1], pod));
    }

    fn outages_stop_the_clock_and_an_abort_goes_back(&self) {
        let fleet = &self.fleet;
        let old = self.fleet.column("version");
        // The third location's pods are held, so the release waits in its wave for as long as the test needs.
        let (_, kubelet) = Plane::with_stand_in_pods();
        kubelet.hold(&self.leases[2].namespace());
        let new = fleet.deploy(&version("v2", SERVER), "--over 21s");
        until("the third wave has begun", || self.revisions() == [2; 3]);
        self.daemons[1].stop("KILL");
        let shop = fleet.shop();
        assert_eq!(
            [0, 1, 2].map(|index| shop["locations"][index]["state"].clone()),
            ["started", "unreachable", "starting"]
        );
        self.daemons[1].revive();

        self.cable_to_third.cut();
        let is_waiting =
            |cause: &'static str| move |release: &Value| release["reason"].as_str().unwrap().contains(cause);
        let stopped = self.await_release("the clock stops", is_waiting("third: it cannot be seen"));
        // From here on only the outage holds the release.
        kubelet.release(&self.leases[2].namespace());
        until("the third location has its share", || {
            self.daemons[2].try_rollout(&self.leases[2]).unwrap()["services"][0]["weight"] == 10
        });
        let end = self.daemons[1].releases()[0]["schedule"][0]["endsAt"].take();
        self.await_release("its projection moves on", |release| {
            release["schedule"][0]["startsAt"].as_str() > end.as_str()
        });
        let later = fleet.shop()["release"].take();
        assert_eq!(later["schedule"][0]["share"], stopped["schedule"][0]["share"]);
        assert_eq!(later["state"], "Running");
        assert_eq!(fleet.json("capacity", "")["locations"][2]["reachable"], false);

        self.cable_from_third.cut();
        until("the third daemon notices", || self.daemons[2].metric("broken_watches") > 0);
        self.cable_to_third.mend();
        self.await_release("a daemon that has lost its cluster counts as unseen", is_waiting("cannot see its cluster"));
        self.cable_from_third.mend();
        self.await_release("the clock runs again", |release| {
            release["state"] == "Done" || release["schedule"][0]["share"] == 100
        });
        // After an outage a daemon gives routers two minutes to catch up before it promotes. A new one does not.
        self.daemons[2].stop("TERM");
        self.daemons[2].revive();
        self.cable_to_third.move_to(self.daemons[2].address_of("the operator API"));
        fleet.run("resume --wait", "").ok();
        assert_eq!((fleet.column("version"), self.revisions()), (vec![new; 3], [2; 3]));

        fleet.run("abort shop --wait", "").ok();
        assert_eq!((fleet.column("version"), fleet.column("state")), (old, vec![json!("started"); 3]));
    }

    fn a_newer_version_overtakes_one_in_flight(&self) {
        let fleet = &self.fleet;
        let old = self.fleet.column("version");
        let revisions = self.revisions();
        // A step of a release that takes an hour lasts for minutes.
        for (page, revision) in [("v5", revisions[0] + 1), ("v6", revisions[0] + 2)] {
            let new = fleet.deploy(&version(page, SERVER), "--over 1h");
            until("it has traffic in the first location", || {
                let rollout = self.daemons[0].try_rollout(&self.leases[0]).unwrap();
                let has_begun = rollout["revision"] == revision && rollout["services"][0]["weight"] == 10;
                has_begun && fleet.column("share")[0] == 10
            });
            assert_eq!(fleet.column("version"), [new, old[1].clone(), old[2].clone()]);
        }
        fleet.run("abort --wait", "").ok();
        assert_eq!((fleet.column("version"), &self.revisions()[1..]), (old, &revisions[1..]));
    }

    fn a_pause_holds_steps_that_a_service_has_of_its_own(&self) {
        let fleet = &self.fleet;
        let first = &self.daemons[0];
        let id = &self.lease.id;
        let rollout = || first.try_rollout(id).unwrap();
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
        let (plane, _) = Plane::with_stand_in_pods();
        let clusters: [&Api; 3] = [&SHARED, &plane.api, &plane.api];
        // The uid and the CPU request of each location's pod.
        let pods = || {
            [0, 1, 2].map(|index| {
                let pod = clusters[index].ready_pod(&self.leases[index].namespace(), "web");
                let container =
                    if can_resize() { &pod["status"]["containerStatuses"][0] } else { &pod["spec"]["containers"][0] };
                let given = &container["resources"]["requests"]["cpu"];
                (pod["metadata"]["uid"].clone(), given.as_str().unwrap().to_owned())
            })
        };
        let before = pods();
        let with_request = |cpu: &str| before.clone().map(|(uid, _)| (uid, cpu.to_owned()));

        fleet.run("tune --cpu 30 --over 1h", "").ok();
        until("the first has them", || self.daemons[0].tune_status()["levels"]["cpu"] == 30.0);
        assert_eq!(fleet.cpu_levels(), [30.0, 20.0, 20.0]);
        fleet.run("abort --wait", "").ok();
        assert_eq!(fleet.cpu_levels(), [20.0; 3]);
        until("every pod has its old request", || pods() == with_request("10m"));

        fleet.run("tune --cpu 40 --over 3s --wait", "").ok();
        assert_eq!(fleet.cpu_levels(), [40.0; 3]);
        assert_eq!(pods(), with_request(if can_resize() { "5m" } else { "10m" }));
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
                let lease = &location["lease"];
                let name = &application["name"];
                let document = version("late", SERVER);
                let late = json!({"lease": lease, "application": name, "epoch": 1_u64 << 52, "action": "run", "document": document});
                assert_contains(&daemon.send_directive(&late).stderr, "the lease is closed");
            }
        }
        assert_contains(&fleet.run("deploy - --app shop", &version("v5", SERVER)).stderr, "shop was killed");
        assert!(!self.daemons[1].log().contains("sixteen-characters"));
    }
}

fn a_release_follows_its_projection() {
    World::with_third_lease(Pods::Real, None).a_release_follows_its_projection();
}

fn outages_stop_the_clock_and_an_abort_goes_back() {
    World::start(Pods::StandIns).outages_stop_the_clock_and_an_abort_goes_back();
}

fn a_failure_stays_in_the_first_location_and_levels_go_in_waves() {
    let world = World::start(Pods::Real);
    world.a_failure_stays_in_the_first_location();
    world.levels_go_in_waves_and_back();
}

fn a_release_is_overtaken_paused_and_killed() {
    let world = World::start(Pods::StandIns);
    world.a_newer_version_overtakes_one_in_flight();
    world.a_pause_holds_steps_that_a_service_has_of_its_own();
    world.a_kill_is_for_good();
}

fn a_tenants_lease_and_a_server_named_twice_are_refused() {
    let chain = Chain::start();
    let tenant = chain.tenant();
    let fleet = Fleet::new();
    let document = version("v1", SERVER);
    let lease = Lease::with_id(tenant.lease_id());
    let own = Lease::new();
    let daemon = Daemon::start(&chain.flags());
    Gateway::of(&daemon)
        .call(&tenant.full_token(), &put(&lease.id), &chain.lease(&lease.id, &document))
        .expect(200, "");
    fleet.write("fleet.yaml", json!({"locations": [location("first", &daemon, &lease.id)]}));
    assert_contains(&fleet.run("deploy - --app shop", &document).stderr, "first: the lease is a tenant's, on chain");
    assert_contains(&fleet.run("kill shop --yes --wait", "").stderr, "it could not be done at first");
    assert!(!daemon.status(&lease)["state"].as_str().unwrap().starts_with("Clos"));

    fleet.write("fleet.yaml", json!({"locations": NAMES.map(|name| location(name, &daemon, &own.id))}));
    assert_contains(
        &fleet.run("deploy - --app shop", &document).stderr,
        "error: first and second name the same server",
    );
    let dry = fleet.run("deploy - --app shop --dry-run", &document);
    assert_contains(&dry.stderr, "warning: first and third name the same server");
    assert_contains(&dry.ok(), "ramp to 75%");

    // A directive that is overtaken by a later one changes nothing.
    for (epoch, page) in [(2, "new"), (1, "old")] {
        let directive = json!({"lease": own.id.to_string(), "application": "shop", "epoch": epoch, "action": "run", "document": version(page, SERVER)});
        daemon.send_directive(&directive).ok();
    }
    assert_eq!(daemon.history(&own).len(), 1);
}
