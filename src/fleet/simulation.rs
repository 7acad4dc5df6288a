//! The production decisions, against locations that are only a few numbers each.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    command::{self, Command, Location, Verb},
    instructions::{self, Order},
    location_status::{Change, Sight, Sights, Standing},
    progress,
};
use crate::{
    base::rejection::Rejection,
    record::{
        fleet::{Access, Goal, LEVELS, Release},
        position::Phase,
        tuning::Levels,
    },
    settings::commit::CommitLevel,
    status::summary::State,
};

const OVER: u32 = 400;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn run(page: &str) -> Verb {
    let document = include_str!("../../sdl-examples/web.yaml").replace("busybox", page);
    Verb::Submit { goal: Goal::Run { document }, over_seconds: OVER }
}

fn levels(cpu: f64, memory: Option<f64>) -> Levels {
    let level = |number| CommitLevel::try_from(number).unwrap();
    Levels { cpu: Some(level(cpu)), memory: memory.map(level), ..Levels::default() }
}

fn tune(levels: Levels) -> Verb {
    Verb::Submit { goal: Goal::Levels { levels, allow_restarts: false }, over_seconds: OVER }
}

struct World {
    name: &'static str,
    release: Option<Release>,
    sites: Sights,
    /// What a location's own abort goes back to.
    previous: BTreeMap<String, Levels>,
    cut_off: BTreeSet<String>,
    failing: BTreeSet<String>,
    second: i64,
    sighted: i64,
    /// When each location got each share.
    runs: Vec<(i64, String, u32)>,
    ends: Vec<Timestamp>,
}

impl World {
    fn new(name: &'static str, locations: usize, sight: &Sight) -> Self {
        let sites = (0..locations).map(|number| (format!("l{number:02}"), sight.clone())).collect();
        let (runs, ends, cut_off, failing) = Default::default();
        Self {
            name,
            release: None,
            sites,
            previous: BTreeMap::new(),
            cut_off,
            failing,
            second: 1000,
            sighted: 0,
            runs,
            ends,
        }
    }

    fn release(&self) -> &Release {
        self.release.as_ref().unwrap()
    }

    fn command(&mut self, verb: Verb) -> Result<bool, Rejection> {
        let location =
            |name: &String| Location { name: name.clone(), access: Access::default(), lease: None, group: None };
        let command = Command {
            request_id: String::new(),
            name: self.name.into(),
            locations: self.sites.keys().map(location).collect(),
            verb,
        };
        let (new, _) = command::decide(&command, self.release.as_ref(), at(self.second))?;
        Ok(self.release.replace(new) != self.release)
    }

    fn obey(&mut self, name: &str, order: Order) {
        let (epoch, version, fails) =
            (self.release().epoch, self.release().version().to_owned(), self.failing.contains(name));
        let lease = |state, version, share| {
            Sight::Lease(Some(Standing {
                state: Some(state),
                message: "it crashed".into(),
                version,
                epoch,
                share,
                reached: share,
                restarts: 0,
                is_held: false,
                is_ailing: false,
                is_stranded: fails,
            }))
        };
        let sight = self.sites.get_mut(name).unwrap();
        match (order, &mut *sight) {
            (Order::Run(share), _) => {
                self.runs.push((self.second, name.into(), share));
                let state = if share < 100 { State::Deploying } else { State::Running };
                *sight = lease(if fails { State::Failed } else { state }, version, share);
            }
            (Order::Hold, Sight::Lease(Some(it))) => it.is_held = true,
            (Order::Back, _) => *sight = lease(State::Running, "before".into(), 100),
            (Order::Close, _) => *sight = lease(State::Closed, version, 0),
            (Order::Apply { id, levels, .. }, Sight::Levels(now, change)) => {
                assert!(change.as_ref().is_none_or(|change| change.phase.is_over()), "{name} is busy");
                self.previous.insert(name.into(), std::mem::replace(now, levels.or(*now)));
                *change = Some(Change {
                    id,
                    phase: if fails { Phase::Halted } else { Phase::Done },
                    reason: "a pod died".into(),
                });
            }
            (Order::Abort, Sight::Levels(now, Some(change))) => {
                (*now, change.phase) = (self.previous[name], Phase::Aborted);
            }
            (Order::Resume, Sight::Levels(_, Some(change))) => change.phase = Phase::Done,
            (order, _) => panic!("{name} cannot follow {order:?}"),
        }
    }

    /// One round of the driver. True if it had anything to do.
    fn turn(&mut self) -> bool {
        let (release, mut sights, mut has_acted) = (self.release().clone(), Sights::new(), false);
        for (name, site) in release.touched().filter(|_| !release.position.phase.is_over()) {
            let sight =
                if self.cut_off.contains(name) { Sight::Unseen("no route".into()) } else { self.sites[name].clone() };
            let order = instructions::next(&release, name, site, &sight);
            has_acted |= order.is_some();
            sights.insert(
                name.clone(),
                order.map_or(sight, |order| {
                    self.obey(name, order);
                    self.sites[name].clone()
                }),
            );
        }
        let next = progress::advanced(&release, &sights, at(self.second), at(self.sighted));
        self.ends.extend((next.position.step > release.position.step).then_some(at(self.second)));
        self.release = Some(next);
        has_acted || *self.release() != release
    }

    fn pass(&mut self, seconds: i64) {
        for second in self.second..=self.second + seconds {
            self.second = second;
            while self.turn() {}
        }
    }

    fn projected_ends(&self) -> Vec<Timestamp> {
        self.release().projection(at(self.second)).iter().map(|step| step.end).collect()
    }

    fn state(&self) -> (String, usize) {
        (self.release().state(), self.runs.iter().map(|(_, name, _)| name).collect::<BTreeSet<_>>().len())
    }
}

fn begun(locations: usize) -> World {
    let mut world = World::new("shop", locations, &Sight::Lease(None));
    world.command(run("v1")).unwrap();
    world
}

#[test]
fn fifty_locations_get_each_share_when_the_projection_says() {
    let mut world = begun(50);
    let (release, projection) = (world.release().clone(), world.release().projection(at(1000)));
    world.pass(OVER.into());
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
                world.command(Verb::Pause).unwrap();
                world.pass(77);
                world.command(Verb::Resume).unwrap();
            },
            77,
        ),
        // With the seconds since the last heartbeat, which no one can vouch for.
        (
            |world| {
                (world.second, world.sighted) = (world.second + 300, world.second + 300);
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
        world.pass(OVER.into());
        assert_eq!((world.state(), world.ends), (("Done".into(), 50), shifted));
    }
}

#[test]
fn a_failure_halts_the_waves_until_it_is_retried_superseded_or_aborted() {
    for (remedy, state) in [(Verb::Resume, ("Done", 50)), (run("v2"), ("Done", 50)), (Verb::Abort, ("Aborted", 1))] {
        let mut world = begun(50);
        world.failing.insert("l00".into());
        world.pass(OVER.into());
        assert_eq!(
            (world.state(), world.release().position.reason.as_str()),
            (("Halted".into(), 1), "l00: it crashed")
        );
        assert_eq!(world.command(run("v1")), Ok(false));
        world.failing.clear();
        world.command(remedy).unwrap();
        world.pass(OVER.into());
        assert_eq!(world.state(), (state.0.into(), state.1));
    }
}

#[test]
fn a_location_in_mid_update_is_held_for_as_long_as_the_release_does_not_run_there() {
    type Stop = fn(&mut World);
    let stops: [(Stop, Option<Verb>); 3] = [
        (|world| assert_eq!(world.command(Verb::Pause), Ok(true)), Some(Verb::Resume)),
        (|world| assert!(world.failing.insert("l02".into())), Some(Verb::Resume)),
        (|world| assert_eq!(world.command(run("v2")), Ok(true)), None),
    ];
    for (stop, remedy) in stops {
        let mut world = begun(8);
        let is_held = |world: &World| matches!(&world.sites["l03"], Sight::Lease(Some(it)) if it.is_held);
        world.pass(220);
        assert!(!is_held(&world));
        stop(&mut world);
        world.pass(30);
        assert!(is_held(&world));
        world.failing.clear();
        if let Some(verb) = remedy {
            world.command(verb).unwrap();
        }
        world.pass(OVER.into());
        assert_eq!((world.state(), is_held(&world)), (("Done".into(), 8), false));
    }
}

#[test]
fn an_earlier_wave_that_restarts_or_stays_short_of_pods_halts_a_later_one() {
    for (state, restarts, reason) in [(State::Running, 1, "has restarted"), (State::Degraded, 0, "after a minute")] {
        let mut world = begun(3);
        world.pass(150);
        let Some(Sight::Lease(Some(first))) = world.sites.get_mut("l00") else { panic!("it has no lease") };
        (first.state, first.restarts, first.is_ailing) = (Some(state), restarts, restarts == 0);
        world.pass(OVER.into());
        assert_eq!(world.state(), ("Halted".into(), 2));
        assert!(world.release().position.reason.ends_with(reason));
    }
}

#[test]
fn a_canary_that_restarts_halts_its_ramp() {
    let mut world = begun(3);
    world.pass(5);
    let Some(Sight::Lease(Some(first))) = world.sites.get_mut("l00") else { panic!("it has no lease") };
    first.restarts += 1;
    world.pass(OVER.into());
    assert_eq!(world.state(), ("Halted".into(), 1));
}

#[test]
fn an_abort_names_where_it_failed_and_can_be_repeated() {
    let mut world = begun(3);
    world.pass(OVER.into());
    for (failing, reason) in [(BTreeSet::from(["l01".into()]), "l01: it crashed"), (BTreeSet::new(), "")] {
        world.failing = failing;
        assert_eq!(world.command(Verb::Abort), Ok(true));
        world.pass(1);
        assert_eq!((world.state().0.as_str(), world.release().position.reason.as_str()), ("Aborted", reason));
    }
    assert_eq!(world.command(Verb::Abort), Ok(false));
}

#[test]
fn a_location_that_has_left_the_file_holds_nothing_up() {
    for (verb, state) in [(Verb::Abort, "Aborted"), (Verb::Kill, "Deleted")] {
        let mut world = begun(3);
        world.cut_off.insert("l01".into());
        world.pass(OVER.into());
        world.sites.remove("l01");
        assert_eq!(world.command(run("v1")), Ok(true));
        world.pass(OVER.into());
        world.command(verb).unwrap();
        world.pass(1);
        assert_eq!(world.state().0, state);
    }
}

#[test]
fn a_kill_reaches_every_location_and_lasts() {
    let mut world = begun(5);
    world.cut_off.insert("l04".into());
    world.command(Verb::Kill).unwrap();
    world.pass(5);
    assert_eq!(world.state().0, "Deleting");
    world.cut_off.clear();
    world.pass(1);
    assert_eq!(world.state().0, "Deleted");
    assert!(
        world.sites.values().all(|sight| matches!(sight, Sight::Lease(Some(it)) if it.state == Some(State::Closed)))
    );
    assert!(
        [run("v1"), Verb::Resume, Verb::Abort]
            .into_iter()
            .all(|verb| matches!(world.command(verb), Err(Rejection::Conflict(_))))
    );
}

#[test]
fn levels_that_supersede_others_leave_nothing_of_them_and_neither_does_an_abort() {
    let before = levels(1.0, Some(1.0));
    let all_have = |world: &World, wanted| {
        world.sites.values().all(|sight| matches!(sight, Sight::Levels(now, _) if *now == wanted))
    };
    let mut world = World::new(LEVELS, 8, &Sight::Levels(before, None));
    world.failing.insert("l02".into());
    world.command(tune(levels(9.0, Some(4.0)))).unwrap();
    world.pass(OVER.into());
    assert_eq!((world.release().position.reason.as_str(), world.previous.len()), ("l02: a pod died", 4));

    world.command(tune(levels(3.0, None))).unwrap();
    world.pass(OVER.into());
    assert_eq!(world.state().0, "Halted");
    world.command(Verb::Resume).unwrap();
    world.pass(OVER.into());
    assert_eq!((world.state().0.as_str(), all_have(&world, levels(3.0, Some(1.0)))), ("Done", true));

    world.failing.clear();
    world.command(Verb::Abort).unwrap();
    world.pass(1);
    assert_eq!((world.state().0.as_str(), all_have(&world, before)), ("Aborted", true));
}
