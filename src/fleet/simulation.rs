//! Runs the production decisions against model locations, each of which is only its status.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    command::{self, LocationInput, ReleaseAction, ReleaseCommand},
    instructions::{self, Instruction},
    location_status::{LocationStatus, LocationStatuses, RemoteLeaseStatus, RemoteLevelChange},
    progress,
};
use crate::{
    base::rejection::Rejection,
    record::{
        fleet::{LEVELS_RELEASE_NAME, LocationAccess, Release, ReleaseGoal},
        position::Phase,
        tuning::Levels,
    },
    settings::commit::CommitLevel,
    status::summary::LeaseState,
};

/// How long each release takes.
const RELEASE_SECONDS: u32 = 400;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// Submits a version that differs from others by its image.
fn run(image: &str) -> ReleaseAction {
    let document = include_str!("../../sdl-examples/web.yaml").replace("busybox", image);
    ReleaseAction::Submit { goal: ReleaseGoal::Run { document }, over_seconds: RELEASE_SECONDS }
}

fn levels(cpu: f64, memory: Option<f64>) -> Levels {
    let level = |number| CommitLevel::try_from(number).unwrap();
    Levels { cpu: Some(level(cpu)), memory: memory.map(level), ..Levels::default() }
}

fn tune(levels: Levels) -> ReleaseAction {
    ReleaseAction::Submit { goal: ReleaseGoal::Levels { levels, allow_restarts: false }, over_seconds: RELEASE_SECONDS }
}

/// A fleet with one release, and its driver.
struct World {
    name: &'static str,
    release: Option<Release>,
    locations: LocationStatuses,
    /// What a location's own abort goes back to.
    previous: BTreeMap<String, Levels>,
    /// The locations that cannot be reached.
    cut_off: BTreeSet<String>,
    /// The locations that fail whatever they are told.
    failing: BTreeSet<String>,
    /// The current time.
    second: i64,
    /// When the driver last started.
    watching_since: i64,
    /// When each location got each share.
    runs: Vec<(i64, String, u32)>,
    /// When each stage ended.
    ends: Vec<Timestamp>,
}

impl World {
    fn new(name: &'static str, locations: usize, status: &LocationStatus) -> Self {
        let locations = (0..locations).map(|number| (format!("l{number:02}"), status.clone())).collect();
        Self {
            name,
            release: None,
            locations,
            previous: BTreeMap::new(),
            cut_off: BTreeSet::new(),
            failing: BTreeSet::new(),
            second: 1000,
            watching_since: 0,
            runs: Vec::new(),
            ends: Vec::new(),
        }
    }

    fn release(&self) -> &Release {
        self.release.as_ref().unwrap()
    }

    /// Gives a command about the release, and says whether that changed its record.
    fn command(&mut self, verb: ReleaseAction) -> Result<bool, Rejection> {
        let location = |name: &String| LocationInput {
            name: name.clone(),
            access: LocationAccess::default(),
            lease: None,
            group: None,
        };
        let command = ReleaseCommand {
            request_id: String::new(),
            name: self.name.into(),
            locations: self.locations.keys().map(location).collect(),
            verb,
        };
        let (new, _) = command::decide(&command, self.release.as_ref(), at(self.second))?;
        let has_changed = self.release.as_ref() != Some(&new);
        self.release = Some(new);
        Ok(has_changed)
    }

    /// Has a location follow `instruction` at once.
    fn obey(&mut self, name: &str, instruction: Instruction) {
        let epoch = self.release().epoch;
        let version = self.release().version().to_owned();
        let fails = self.failing.contains(name);
        let lease = |state, version, share| {
            LocationStatus::Lease(Some(RemoteLeaseStatus {
                state: Some(state),
                message: "it crashed".into(),
                version,
                epoch,
                share,
                reached_share: share,
                restarts: 0,
                is_held: false,
                is_degraded: false,
                has_failed_rollback: fails,
            }))
        };
        let status = self.locations.get_mut(name).unwrap();
        match (instruction, &mut *status) {
            (Instruction::Run(share), _) => {
                self.runs.push((self.second, name.into(), share));
                let state = if share < 100 { LeaseState::Deploying } else { LeaseState::Running };
                *status = lease(if fails { LeaseState::Failed } else { state }, version, share);
            }
            (Instruction::Hold, LocationStatus::Lease(Some(lease))) => lease.is_held = true,
            (Instruction::RollBack, _) => *status = lease(LeaseState::Running, "before".into(), 100),
            (Instruction::Close, _) => *status = lease(LeaseState::Closed, version, 0),
            (Instruction::Apply { id, levels, .. }, LocationStatus::Levels(current, change)) => {
                assert!(change.as_ref().is_none_or(|change| change.phase.is_over()), "{name} is busy");
                self.previous.insert(name.into(), *current);
                *current = levels.or(*current);
                *change = Some(RemoteLevelChange {
                    id,
                    phase: if fails { Phase::Halted } else { Phase::Done },
                    reason: "a pod died".into(),
                });
            }
            (Instruction::Abort, LocationStatus::Levels(current, Some(change))) => {
                *current = self.previous[name];
                change.phase = Phase::Aborted;
            }
            (Instruction::Resume, LocationStatus::Levels(_, Some(change))) => change.phase = Phase::Done,
            (instruction, _) => panic!("{name} cannot follow {instruction:?}"),
        }
    }

    /// Runs one round of the driver, and says whether it had anything to do.
    fn turn(&mut self) -> bool {
        let release = self.release().clone();
        if release.position.phase.is_over() {
            return false;
        }
        let mut statuses = LocationStatuses::new();
        let mut has_acted = false;
        for (name, location) in release.touched_locations() {
            let mut status = if self.cut_off.contains(name) {
                LocationStatus::Unreachable("no route".into())
            } else {
                self.locations[name].clone()
            };
            if let Some(instruction) = instructions::next(&release, name, location, &status) {
                self.obey(name, instruction);
                status = self.locations[name].clone();
                has_acted = true;
            }
            statuses.insert(name.clone(), status);
        }
        let next = progress::advanced(&release, &statuses, at(self.second), at(self.watching_since));
        if next.position.step > release.position.step {
            self.ends.push(at(self.second));
        }
        self.release = Some(next);
        has_acted || *self.release() != release
    }

    /// Drives the release for this many seconds.
    fn pass(&mut self, seconds: i64) {
        for second in self.second..=self.second + seconds {
            self.second = second;
            while self.turn() {}
        }
    }

    fn projected_ends(&self) -> Vec<Timestamp> {
        self.release().projection(at(self.second)).iter().map(|step| step.end).collect()
    }

    /// The release's state, and how many locations have been told to run it.
    fn state(&self) -> (String, usize) {
        (self.release().state(), self.runs.iter().map(|(_, name, _)| name).collect::<BTreeSet<_>>().len())
    }
}

/// A fleet of this many locations, with a first version just submitted.
fn begun(locations: usize) -> World {
    let mut world = World::new("shop", locations, &LocationStatus::Lease(None));
    world.command(run("v1")).unwrap();
    world
}

#[test]
fn fifty_locations_get_each_share_when_the_projection_says() {
    let mut world = begun(50);
    let release = world.release().clone();
    let projection = release.projection(at(1000));
    world.pass(RELEASE_SECONDS.into());
    let ramps = projection.iter().filter(|step| !step.stage.is_soak);
    let runs = ramps.flat_map(|step| {
        release.waves[step.stage.wave].iter().map(|name| (step.start.as_second(), name.clone(), step.stage.share))
    });
    assert_eq!(world.runs, runs.collect::<Vec<_>>());
    assert_eq!(world.ends, projection.iter().map(|step| step.end).collect::<Vec<_>>());
    assert_eq!((world.state(), world.ends.last()), (("Done".into(), 50), Some(&at(1400))));
    let soaks = projection.iter().filter(|step| step.stage.is_soak);
    assert_eq!(
        soaks.map(|step| (step.fleet_share, step.stage.length.as_secs())).collect::<Vec<_>>(),
        [(2, 20), (16, 20), (44, 20), (100, 20)]
    );
}

#[test]
fn a_delay_shifts_the_projection_by_its_length() {
    type Delay = fn(&mut World);
    let delays: [(Delay, i64); 3] = [
        (
            |world| {
                world.cut_off.insert("l03".into());
                world.turn();
                world.pass(500);
                assert_eq!(
                    (world.state().0.as_str(), world.release().watch.awaited.as_str()),
                    ("Running", "l03: it cannot be seen: no route")
                );
                world.cut_off.clear();
            },
            500,
        ),
        (
            |world| {
                world.command(ReleaseAction::Pause).unwrap();
                world.pass(77);
                world.command(ReleaseAction::Resume).unwrap();
            },
            77,
        ),
        // No daemon drives. The delay includes the seconds since the last heartbeat, which no one can vouch for.
        (
            |world| {
                world.second += 300;
                world.watching_since = world.second;
                world.turn();
            },
            305,
        ),
    ];
    for (delay, length) in delays {
        let mut world = begun(50);
        world.pass(121);
        let shifted: Vec<_> = world.projected_ends().iter().map(|end| at(end.as_second() + length)).collect();
        world.ends.clear();
        delay(&mut world);
        assert_eq!(world.projected_ends(), shifted);
        world.pass(RELEASE_SECONDS.into());
        assert_eq!((world.state(), world.ends), (("Done".into(), 50), shifted));
    }
}

#[test]
fn a_failure_halts_the_waves_until_it_is_retried_superseded_or_aborted() {
    for (remedy, state) in
        [(ReleaseAction::Resume, ("Done", 50)), (run("v2"), ("Done", 50)), (ReleaseAction::Abort, ("Aborted", 1))]
    {
        let mut world = begun(50);
        world.failing.insert("l00".into());
        world.pass(RELEASE_SECONDS.into());
        assert_eq!(
            (world.state(), world.release().position.reason.as_str()),
            (("Halted".into(), 1), "l00: it crashed")
        );
        assert_eq!(world.command(run("v1")), Ok(false));
        world.failing.clear();
        world.command(remedy).unwrap();
        world.pass(RELEASE_SECONDS.into());
        assert_eq!(world.state(), (state.0.into(), state.1));
    }
}

#[test]
fn a_location_in_mid_update_is_held_for_as_long_as_the_release_does_not_run_there() {
    type Stop = fn(&mut World);
    let stops: [(Stop, Option<ReleaseAction>); 3] = [
        (|world| assert_eq!(world.command(ReleaseAction::Pause), Ok(true)), Some(ReleaseAction::Resume)),
        (|world| assert!(world.failing.insert("l02".into())), Some(ReleaseAction::Resume)),
        (|world| assert_eq!(world.command(run("v2")), Ok(true)), None),
    ];
    for (stop, remedy) in stops {
        let mut world = begun(8);
        let is_held =
            |world: &World| matches!(&world.locations["l03"], LocationStatus::Lease(Some(lease)) if lease.is_held);
        world.pass(220);
        assert!(!is_held(&world));
        stop(&mut world);
        world.pass(30);
        assert!(is_held(&world));
        world.failing.clear();
        if let Some(verb) = remedy {
            world.command(verb).unwrap();
        }
        world.pass(RELEASE_SECONDS.into());
        assert_eq!((world.state(), is_held(&world)), (("Done".into(), 8), false));
    }
}

#[test]
fn an_earlier_wave_that_restarts_or_stays_short_of_pods_halts_a_later_one() {
    for (state, restarts, reason) in
        [(LeaseState::Running, 1, "has restarted"), (LeaseState::Degraded, 0, "after a minute")]
    {
        let mut world = begun(3);
        world.pass(150);
        let Some(LocationStatus::Lease(Some(first))) = world.locations.get_mut("l00") else {
            panic!("it has no lease")
        };
        first.state = Some(state);
        first.restarts = restarts;
        first.is_degraded = restarts == 0;
        world.pass(RELEASE_SECONDS.into());
        assert_eq!(world.state(), ("Halted".into(), 2));
        assert!(world.release().position.reason.ends_with(reason));
    }
}

#[test]
fn a_canary_that_restarts_halts_its_ramp() {
    let mut world = begun(3);
    world.pass(5);
    let Some(LocationStatus::Lease(Some(first))) = world.locations.get_mut("l00") else { panic!("it has no lease") };
    first.restarts += 1;
    world.pass(RELEASE_SECONDS.into());
    assert_eq!(world.state(), ("Halted".into(), 1));
}

#[test]
fn an_abort_names_where_it_failed_and_can_be_repeated() {
    let mut world = begun(3);
    world.pass(RELEASE_SECONDS.into());
    for (failing, reason) in [(BTreeSet::from(["l01".into()]), "l01: it crashed"), (BTreeSet::new(), "")] {
        world.failing = failing;
        assert_eq!(world.command(ReleaseAction::Abort), Ok(true));
        world.pass(1);
        assert_eq!((world.state().0.as_str(), world.release().position.reason.as_str()), ("Aborted", reason));
    }
    assert_eq!(world.command(ReleaseAction::Abort), Ok(false));
}

#[test]
fn a_location_that_has_left_the_file_holds_nothing_up() {
    for (verb, state) in [(ReleaseAction::Abort, "Aborted"), (ReleaseAction::Kill, "Deleted")] {
        let mut world = begun(3);
        world.cut_off.insert("l01".into());
        world.pass(RELEASE_SECONDS.into());
        world.locations.remove("l01");
        assert_eq!(world.command(run("v1")), Ok(true));
        world.pass(RELEASE_SECONDS.into());
        world.command(verb).unwrap();
        world.pass(1);
        assert_eq!(world.state().0, state);
    }
}

#[test]
fn a_kill_reaches_every_location_and_lasts() {
    let mut world = begun(5);
    world.cut_off.insert("l04".into());
    world.command(ReleaseAction::Kill).unwrap();
    world.pass(5);
    assert_eq!(world.state().0, "Deleting");
    world.cut_off.clear();
    world.pass(1);
    assert_eq!(world.state().0, "Deleted");
    assert!(
        world.locations.values().all(
            |status| matches!(status, LocationStatus::Lease(Some(lease)) if lease.state == Some(LeaseState::Closed))
        )
    );
    assert!(
        [run("v1"), ReleaseAction::Resume, ReleaseAction::Abort]
            .into_iter()
            .all(|verb| matches!(world.command(verb), Err(Rejection::Conflict(_))))
    );
}

#[test]
fn levels_that_supersede_others_leave_nothing_of_them_and_neither_does_an_abort() {
    let before = levels(1.0, Some(1.0));
    let all_have = |world: &World, wanted| {
        world
            .locations
            .values()
            .all(|status| matches!(status, LocationStatus::Levels(current, _) if *current == wanted))
    };
    let mut world = World::new(LEVELS_RELEASE_NAME, 8, &LocationStatus::Levels(before, None));
    world.failing.insert("l02".into());
    world.command(tune(levels(9.0, Some(4.0)))).unwrap();
    world.pass(RELEASE_SECONDS.into());
    assert_eq!((world.release().position.reason.as_str(), world.previous.len()), ("l02: a pod died", 4));

    world.command(tune(levels(3.0, None))).unwrap();
    world.pass(RELEASE_SECONDS.into());
    assert_eq!(world.state().0, "Halted");
    world.command(ReleaseAction::Resume).unwrap();
    world.pass(RELEASE_SECONDS.into());
    assert_eq!((world.state().0.as_str(), all_have(&world, levels(3.0, Some(1.0)))), ("Done", true));

    world.failing.clear();
    world.command(ReleaseAction::Abort).unwrap();
    world.pass(1);
    assert_eq!((world.state().0.as_str(), all_have(&world, before)), ("Aborted", true));
}
