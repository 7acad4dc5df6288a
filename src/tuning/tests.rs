//! Changes of commit levels, with the real driver, planner and admission in the simulation.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{
    command::{self, TuningCommand},
    driver::{self, DriverAction},
    lease_move, room,
};
use crate::{
    base::{rejection::Rejection, time::add_duration},
    builder::object::Kind,
    capacity::{
        lease_allocation,
        ledger::Ledger,
        ledger_object::LedgerObject,
        tests::{node, nvidia_runtime_class},
    },
    intake::{admission::Admission, request},
    lease::LeaseNamespace,
    observed::{lease::Observed, node::Node, pod::Pod},
    record::{
        position::Phase,
        requests::Requests,
        tuning::{Levels, Pace, TuningOptions, TuningSpec},
    },
    resources::amounts::Resource,
    settings::{Settings, commit::CommitLevel, value::TeePlatform},
    simulator::instant::{World, sdl},
    steps::Clock,
};

/// A provider whose leases all run on one node.
pub(super) struct Provider {
    pub leases: Vec<World>,
    /// The daemon's own settings, without the stored levels.
    flags: Settings,
    pub tuning: TuningSpec,
    /// The size of the node.
    pub cpus: u32,
    /// How many changes have been applied, which gives each its id.
    serial: u32,
}

impl Provider {
    pub fn new(leases: u64, level: &str) -> Self {
        let settings = [("cpu-commit-level", level)];
        let mut provider = Self {
            leases: Vec::new(),
            flags: World::new(&settings).settings,
            tuning: TuningSpec::default(),
            cpus: 100,
            serial: 0,
        };
        for dseq in 1..=leases {
            provider.leases.push(World::new(&settings).with_dseq(dseq));
            provider.deploy(provider.leases.len() - 1, &json!({"web": {}})).unwrap();
        }
        provider
    }

    /// The settings in effect.
    pub fn settings(&self) -> Settings {
        Settings { commit: self.tuning.levels.over(self.flags.commit), ..self.flags.clone() }
    }

    pub fn observed(&self) -> Vec<(LeaseNamespace, Arc<Observed>)> {
        self.leases.iter().map(|world| (LeaseNamespace::of(&world.id), Arc::new(world.observed.clone()))).collect()
    }

    fn ledger(&self) -> Ledger {
        let size = json!({"cpu": self.cpus.to_string(), "memory": "1Ti", "nvidia.com/gpu": "1"});
        let labels = json!({"akash.network/capabilities.gpu.vendor.nvidia.model.t4": "1"});
        let mut ledger = Ledger::default();
        ledger.set_object("node", Some(LedgerObject::Node(Node::read(&node("node", &size, &labels)).into())));
        ledger.set_object("nvidia", Some(nvidia_runtime_class()));
        for (namespace, observed) in self.observed() {
            ledger
                .set_allocation(&namespace, lease_allocation::of(&observed, ledger.claims_of(&namespace), &self.flags));
        }
        ledger
    }

    fn deploy(&mut self, lease: usize, services: &Value) -> Result<(), Rejection> {
        let ledger = self.ledger();
        let settings = self.settings();
        let world = &mut self.leases[lease];
        world.settings = settings;
        let mut change = world.decide(request::LeaseCommand::deploy(sdl(services), None))?;
        Admission { observed: &world.observed, ledger: &ledger, settings: &world.settings, now: world.now }
            .admit(&mut change)?;
        world.store(&change);
        world.settle();
        Ok(())
    }

    pub fn command(&mut self, command: &TuningCommand) -> Result<(), Rejection> {
        self.pass(10);
        self.tuning =
            command::decide("", command, &self.tuning, &self.observed(), &self.settings(), self.leases[0].now)?;
        self.pass(0);
        Ok(())
    }

    pub fn apply(&mut self, cpu: &str, allow_restarts: bool) {
        self.serial += 1;
        let levels = Levels { cpu: CommitLevel::parse(cpu).ok(), ..Levels::default() };
        let means = TuningOptions { allow_restarts, tighten_policies: false, can_resize: true };
        let pace = Pace { soak_seconds: 60, tolerate: 0 };
        self.command(&TuningCommand::Apply { is_named: false, id: self.serial.to_string(), levels, means, pace })
            .unwrap();
    }

    /// Moves the clock, and drives the change until it waits.
    pub fn pass(&mut self, seconds: u64) {
        let now = add_duration(self.leases.iter().map(|world| world.now).max().unwrap(), Duration::from_secs(seconds));
        for world in &mut self.leases {
            world.now = now;
        }
        let clock =
            Clock { now, timeouts_start_at: self.leases[0].timeouts_start_at, patience: Duration::from_mins(5) };
        while let Some(change) = self.tuning.change.clone() {
            let settings = self.settings();
            let free_room = || room::free_by_node(&self.ledger(), &settings, now);
            match driver::next(&change, &self.observed(), free_room, &settings, &clock) {
                DriverAction::Wait => return,
                DriverAction::Store(next) => self.tuning.change = Some(*next),
                DriverAction::MoveLeases(namespaces) => {
                    let ledger = self.ledger();
                    let world =
                        self.leases.iter_mut().find(|world| LeaseNamespace::of(&world.id) == namespaces[0]).unwrap();
                    let admission = Admission { observed: &world.observed, ledger: &ledger, settings: &settings, now };
                    match lease_move::next(&admission, world.record(), &change) {
                        Ok((moved, _)) => world.store(&moved),
                        Err(refusal) => {
                            self.tuning.change =
                                Some(driver::halted_by_refusal(&change, world.record(), &refusal.to_string(), now));
                        }
                    }
                    world.settle();
                }
            }
        }
    }

    pub fn phase(&self) -> Phase {
        self.tuning.change.as_ref().unwrap().position.phase
    }

    fn reason(&self) -> &str {
        &self.tuning.change.as_ref().unwrap().position.reason
    }

    /// The CPU request of each lease's first pod.
    pub fn millicores(&self) -> Vec<i64> {
        self.leases.iter().map(|world| world.observed.pods["web-0"].size.requested.cpu).collect()
    }

    pub fn pods(&self) -> Vec<Vec<String>> {
        self.leases.iter().map(|world| world.pods("web")).collect()
    }

    pub fn pod(&mut self, lease: usize) -> &mut Pod {
        Arc::make_mut(self.leases[lease].observed.pods.get_mut("web-0").unwrap())
    }
}

#[test]
fn leases_move_in_growing_waves_and_back_with_no_new_pod() {
    let mut provider = Provider::new(5, "2");
    let pods = provider.pods();
    provider.apply("4", false);
    assert_eq!(provider.tuning.change.as_ref().unwrap().waves, [1, 3, 1]);
    provider.pass(59);
    assert_eq!(provider.millicores(), [250, 500, 500, 500, 500]);
    provider.pass(1);
    provider.command(&TuningCommand::Pause).unwrap();
    provider.pass(1000);
    assert_eq!(provider.millicores(), [250, 250, 250, 250, 500]);
    provider.command(&TuningCommand::Resume).unwrap();
    provider.pass(50);
    provider.pass(60);
    assert_eq!((provider.phase(), provider.millicores()), (Phase::Done, vec![250; 5]));

    provider.apply("4", false);
    provider.command(&TuningCommand::Abort).unwrap();
    assert_eq!((provider.phase(), provider.millicores(), provider.pods()), (Phase::Aborted, vec![500; 5], pods));
    assert_eq!(provider.tuning.levels, Levels::default());
}

#[test]
fn an_abort_gives_each_lease_its_own_requests_back_and_lowers_those_made_meanwhile() {
    let mut provider = Provider::new(3, "2");
    provider.flags.commit.cpu = CommitLevel::parse("2.5").unwrap();
    provider.apply("4", false);
    provider.deploy(1, &json!({"web": {"env": ["NEW=1"]}})).unwrap();
    provider.deploy(2, &json!({"web": {}, "added": {}})).unwrap();
    assert_eq!(provider.millicores(), [250, 250, 500]);
    provider.command(&TuningCommand::Abort).unwrap();
    assert_eq!(provider.millicores(), [500, 400, 500]);
}

#[test]
fn both_sides_of_an_update_in_progress_move_and_go_back() {
    let mut provider = Provider::new(1, "2");
    provider.deploy(0, &json!({"web": {"image": "slow"}})).unwrap();
    let requests = |provider: &Provider| -> Vec<i64> {
        let world = &provider.leases[0];
        let revisions = world.observed.all_revisions().filter_map(|revision| revision.service(&"web".into()));
        let shapes = revisions.map(|(service, pinned)| lease_allocation::shape(&world.record().spec, service, pinned));
        shapes.map(|shape| Requests::of(shape.requests).cpu).collect()
    };
    provider.apply("4", true);
    assert_eq!((requests(&provider), provider.millicores()), (vec![250, 250], vec![250]));
    provider.command(&TuningCommand::Abort).unwrap();
    assert_eq!((requests(&provider), provider.millicores()), (vec![500, 500], vec![500]));
}

#[test]
fn each_kind_of_pod_failure_halts_the_change_and_a_resume_goes_on_without_that_lease() {
    type PodFailure = fn(&mut Pod);
    let become_unready: PodFailure = |pod| pod.ready = false;
    let run_out_of_memory: PodFailure = |pod| {
        pod.restarts = 1;
        pod.last_stop = Some((pod.created, "OOMKilled".into()));
    };
    let be_evicted: PodFailure = |pod| {
        pod.evicted = true;
        pod.has_ended = true;
    };
    let failures = [
        (become_unready, "is no longer ready"),
        (run_out_of_memory, "was killed for lack of memory"),
        (be_evicted, "was evicted"),
    ];
    for (fail, reason) in failures {
        let mut provider = Provider::new(2, "2");
        provider.apply("4", false);
        fail(provider.pod(0));
        provider.pass(1000);
        assert_eq!((provider.phase(), provider.millicores()[1]), (Phase::Halted, 500));
        assert!(provider.reason().ends_with(reason), "{}", provider.reason());
        provider.command(&TuningCommand::Resume).unwrap();
        provider.pass(60);
        assert_eq!((provider.phase(), provider.millicores()[1]), (Phase::Running, 250));
    }
}

#[test]
fn a_lease_that_was_crashing_anyway_goes_last_and_halts_nothing() {
    let mut provider = Provider::new(2, "2");
    provider.pod(0).ready = false;
    provider.apply("4", false);
    assert_eq!(provider.millicores(), [500, 250]);
    provider.pass(60);
    provider.pod(0).restarts = 7;
    provider.pass(60);
    assert_eq!((provider.phase(), provider.millicores()), (Phase::Done, vec![250; 2]));
}

#[test]
fn a_change_of_class_waits_unless_restarts_are_allowed() {
    let mut provider = Provider::new(1, "1");
    let pods = provider.pods();
    let template = provider.leases[0].stored[&(Kind::Deployment, "web".into())].clone();
    provider.apply("2", false);
    assert_eq!((provider.phase(), provider.millicores(), provider.pods()), (Phase::Done, vec![1000], pods.clone()));
    provider.apply("3", true);
    assert_eq!(provider.millicores(), [333]);
    assert_ne!(provider.pods(), pods);
    provider.command(&TuningCommand::Abort).unwrap();
    assert_eq!(
        (provider.phase(), &provider.leases[0].stored[&(Kind::Deployment, "web".into())]),
        (Phase::Aborted, &template)
    );
}

#[test]
fn allowing_restarts_carries_other_settings_only_to_the_services_that_they_change() {
    let mut provider = Provider::new(1, "2");
    let pods = provider.pods();
    provider.flags.pods.tee_platform.0 = Some(TeePlatform::Tdx);
    provider.apply("2", true);
    assert_eq!((provider.phase(), provider.pods()), (Phase::Done, pods.clone()));
    provider.flags.pods.public_hostname = "new.test".into();
    provider.apply("2", true);
    assert_ne!(provider.pods(), pods);
}

#[test]
fn no_pod_is_stopped_for_one_that_would_have_no_room() {
    let mut provider = Provider::new(2, "2");
    let pods = provider.pods();
    provider.cpus = 1;
    provider.apply("1", true);
    assert_eq!((provider.phase(), provider.pods()), (Phase::Halted, pods));
    assert!(provider.reason().contains("cpu is 0.5 short"), "{}", provider.reason());

    // The tenant's own update is never refused, and keeps the room that it has.
    provider.deploy(0, &json!({"web": {"image": "newer"}})).unwrap();
    assert_eq!(provider.millicores(), [500, 500]);
    assert!(matches!(provider.deploy(0, &json!({"web": {"count": 2}})), Err(Rejection::NoRoom(_))));
}

#[test]
fn a_lease_keeps_its_gpu_through_an_update_and_its_room_through_a_suspension() {
    let mut provider = Provider::new(2, "1");
    let trainer =
        |image: &str| json!({"web": {"image": image, "gpu": {"units": 1, "attributes": {"vendor": {"nvidia": null}}}}});
    provider.deploy(0, &trainer("one")).unwrap();
    provider.deploy(0, &trainer("two")).unwrap();
    let workload = provider.leases[0].stored[&(Kind::Deployment, "web".into())].to_string();
    assert!(workload.contains("model.t4") && workload.contains("\"two\""));
    provider.leases[0].submit(request::LeaseCommand::Suspend { reason: String::new() }).unwrap();
    assert!(matches!(provider.deploy(1, &trainer("one")), Err(Rejection::NoRoom(_))));
    provider.leases[0].submit(request::LeaseCommand::Close { reason: String::new(), is_unpaid: false }).unwrap();
    provider.deploy(1, &trainer("one")).unwrap();
}

#[test]
fn a_confidential_pod_keeps_its_size_until_it_is_replaced() {
    let mut provider = Provider::new(1, "1");
    provider.flags.capacity.admission = false;
    provider.flags.pods.attestation_image = "sidecar:1".into();
    provider.flags.commit.cpu = CommitLevel::parse("2").unwrap();
    provider.deploy(0, &json!({"web": {"params": {"tee": "cpu"}}})).unwrap();
    let size = |provider: &Provider| provider.leases[0].observed.pods["web-0"].usage.requests.get(Resource::Cpu);
    let pods = provider.pods();
    provider.apply("4", false);
    assert_eq!((provider.phase(), provider.pods(), size(&provider)), (Phase::Done, pods, 500));
    provider.deploy(0, &json!({"web": {"image": "next", "params": {"tee": "cpu"}}})).unwrap();
    assert_eq!(size(&provider), 250);
}
