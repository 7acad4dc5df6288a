//! Plays many sequences, and tells the shortest stories of each broken invariant.

use std::{
    collections::BTreeMap,
    env,
    io::{self, Write},
    ops::Range,
    panic,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use super::{
    event::Sequence,
    generate,
    invariants::{Invariant, InvariantResult, Violation},
    shrink::shrink,
    world::{World, coverage::SITUATIONS},
};

const FULL_RUN: Range<u64> = 0..100_000;
/// The default run plays as much of the full run as fits in this time, so it cannot fail where that passes.
const QUICK_RUN: Duration = Duration::from_secs(20);
/// The seeds that are played however slow the machine is. They reach every one of the [`SITUATIONS`].
const FIRST_SEEDS: Range<u64> = 0..300;
const STORIES_PER_INVARIANT: usize = 3;

/// Plays a sequence, with a panic counted as a broken invariant.
fn play(sequence: &Sequence) -> InvariantResult<World> {
    panic::catch_unwind(|| World::play(sequence)).unwrap_or_else(|cause| {
        let detail = cause.downcast_ref::<String>().cloned().unwrap_or_default();
        Err(Violation { invariant: Invariant::NoPanic, detail })
    })
}

/// The story of a sequence that breaks an invariant, cut down to what it needs.
pub fn story(sequence: Sequence) -> Option<String> {
    let invariant = play(&sequence).err()?.invariant;
    let shortest = shrink(sequence, |candidate| play(candidate).is_err_and(|broken| broken.invariant == invariant));
    Some(format!("{}\n{shortest}", play(&shortest).err()?))
}

/// What the sequences played so far have shown.
#[derive(Default)]
struct Findings {
    played: u64,
    /// How many sequences have reached each situation.
    reached: BTreeMap<String, u64>,
    /// The seeds that have broken each invariant.
    broken: BTreeMap<Invariant, Vec<u64>>,
}

impl Findings {
    fn add(&mut self, seed: u64, outcome: InvariantResult<World>) {
        self.played += 1;
        match outcome {
            Ok(world) => {
                for situation in world.reached {
                    *self.reached.entry(situation).or_default() += 1;
                }
            }
            Err(violation) => self.broken.entry(violation.invariant).or_default().push(seed),
        }
    }

    /// The stories of the first few seeds that broke each invariant.
    fn stories(&mut self) -> Vec<String> {
        let mut stories = Vec::new();
        for seeds in self.broken.values_mut() {
            seeds.sort_unstable();
            for seed in seeds.iter().take(STORIES_PER_INVARIANT) {
                let story = story(generate::sequence(*seed)).expect("a sequence plays the same way each time");
                let again = format!("LEASEHOLD_SEEDS={seed}..{}", seed + 1);
                stories.push(format!("{story}  {again} plays it again; {} seeds broke this invariant.\n", seeds.len()));
            }
        }
        stories
    }
}

/// Plays the seeds in order on every core. After the time `limit` it begins only the first seeds.
fn search(seeds: &Range<u64>, limit: Duration) -> Findings {
    let start = Instant::now();
    let next_seed = AtomicU64::new(seeds.start);
    let findings = Mutex::new(Findings::default());
    let work = || {
        loop {
            let seed = next_seed.fetch_add(1, Ordering::Relaxed);
            if !seeds.contains(&seed) || (start.elapsed() >= limit && !FIRST_SEEDS.contains(&seed)) {
                return;
            }
            let outcome = play(&generate::sequence(seed));
            findings.lock().unwrap().add(seed, outcome);
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    let findings = findings.into_inner().unwrap();
    // This is written past the test harness's capture, so that a run that passes says how much it has covered.
    let summary = format!("the simulator played {} sequences in {:.0?}", findings.played, start.elapsed());
    writeln!(io::stderr(), "{summary}").unwrap();
    println!("sequences that reached each situation: {:#?}", findings.reached);
    findings
}

#[test]
fn random_sequences_keep_every_invariant() {
    let chosen = env::var("LEASEHOLD_SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("LEASEHOLD_SEEDS is a range, such as 7..8");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let is_quick = chosen.is_none() && env::var_os("LEASEHOLD_FULL").is_none();
    let limit = if is_quick { QUICK_RUN } else { Duration::MAX };
    let mut findings = search(chosen.as_ref().unwrap_or(&FULL_RUN), limit);
    let stories = findings.stories();
    assert!(stories.is_empty(), "\n{}", stories.join("\n"));
    if chosen.is_none() {
        let missed: Vec<&str> =
            SITUATIONS.into_iter().filter(|situation| !findings.reached.contains_key(*situation)).collect();
        assert_eq!(missed, [""; 0], "no sequence has reached these situations");
    }
}
