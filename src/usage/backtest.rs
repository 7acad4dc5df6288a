//! Holds the advice and the autopilot against Google's trace. It is not in `benches/`, because it needs the crate's
//! private items. `scripts/bench advice` runs it.

use std::{path::PathBuf, process::Command};

use jiff::Timestamp;

use super::{
    advice::Advice,
    resource::Measured,
    trace::{DAY, GIB, INTERVAL_SECONDS, Job, Oracle, blocks, float, question},
    verdict::show_risk,
};
use crate::{
    record::{
        autopilot::{AutopilotPolicy, Bounds, Risks},
        position::Phase,
        tuning::TuningSpec,
        usage::SLOTS_PER_BLOCK,
    },
    resources::amounts::{bounded, to_float},
    settings::{Settings, commit::CommitLevel},
    tuning::{
        autopilot::{self, Situation},
        command::{self, TuningCommand},
    },
};

/// The number of intervals that are learnt from. The rest are judged on.
const LEARNT: usize = 7 * DAY;
const NODE_SIZES: [i64; 3] = [4, 16, 64];
/// Enough for 200 shortages at the memory's risk.
const TRIALS: usize = 2_000_000;
const HALVES: u64 = 20;
const MIN_EFFICIENCY: f64 = 0.85;

fn google_jobs() -> Vec<Job> {
    let path = PathBuf::from(std::env::var("LEASEHOLD_CORPUS").unwrap()).join("usage/google-2011.csv.gz");
    let text = String::from_utf8(Command::new("gzip").arg("-dc").arg(path).output().unwrap().stdout).unwrap();
    let mut jobs = std::collections::BTreeMap::new();
    for line in text.lines().skip(1) {
        let cells: Vec<&str> = line.split(',').collect();
        let job = jobs.entry(cells[1]).or_insert(Job { size: 1, cpu: Vec::new(), memory: Vec::new() });
        job.cpu.push(cells[3].parse().unwrap());
        job.memory.push(cells[5].parse::<f64>().unwrap() / to_float(GIB));
    }
    assert!(jobs.values().all(|job| job.cpu.len() == 10 * DAY) && !jobs.is_empty());
    jobs.into_values().collect()
}

fn shares(resource: Measured, job: &Job) -> &[f64] {
    resource.pick(&job.cpu, &job.memory)
}

fn accepted_risk(resource: Measured) -> f64 {
    resource.risk(&Risks::default()).into()
}

fn oracle(jobs: &[Job], resource: Measured, node_size: i64) -> Oracle {
    Oracle::new(jobs, |job| &shares(resource, job)[LEARNT..], node_size, TRIALS)
}

fn advised_level(jobs: &[Job], resource: Measured, node_size: i64) -> f64 {
    Advice::of(blocks(jobs, 0..LEARNT).into_iter(), &question(&[node_size])).on(resource).level.into()
}

/// The mean use of all jobs in each interval that is learnt from.
fn overall_use(jobs: &[Job], resource: Measured) -> Vec<f64> {
    let mean_at = |interval| jobs.iter().map(|job| shares(resource, job)[interval]).sum::<f64>() / float(jobs.len());
    (0..LEARNT).map(mean_at).collect()
}

/// The rule of release 0.1.0: twice the CPU and 1.5 times the memory of one moment, here the busiest, as its docs ask.
fn one_sample_level(jobs: &[Job], resource: Measured) -> f64 {
    let busiest = overall_use(jobs, resource).into_iter().fold(0.0, f64::max);
    ((4.0 / (busiest * resource.pick(2.0, 1.5))).floor() / 4.0).clamp(1.0, resource.pick(8.0, 2.0))
}

/// The predictor like Resource Central's: a node's peak is the sum of its jobs' 99th percentiles.
fn percentile_level(jobs: &[Job], resource: Measured) -> f64 {
    let percentile = |job: &Job| {
        let mut learnt = shares(resource, job)[..LEARNT].to_vec();
        learnt.sort_by(f64::total_cmp);
        learnt[LEARNT * 99 / 100]
    };
    float(jobs.len()) / jobs.iter().map(percentile).sum::<f64>()
}

/// The N-sigma predictor: a node's peak is the mean of its use over time and five deviations.
///
/// The paper predicts for one machine's jobs. As one level must serve all nodes, this is for the average draw.
fn five_sigma_level(jobs: &[Job], resource: Measured, node_size: i64) -> f64 {
    let mean = |values: &[f64]| values.iter().sum::<f64>() / float(values.len());
    let variance = |values: &[f64]| {
        let centre = mean(values);
        values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / float(values.len())
    };
    let overall = overall_use(jobs, resource);
    let shared = variance(&overall);
    let own = jobs.iter().map(|job| variance(&shares(resource, job)[..LEARNT])).sum::<f64>() / float(jobs.len());
    let peak = |count: f64| count * mean(&overall) + 5.0 * (count * own + count * (count - 1.0) * shared).sqrt();
    let fitting = (1..10_000).map(float).take_while(|count| peak(*count) <= to_float(node_size));
    fitting.last().unwrap_or(0.0) / to_float(node_size)
}

#[test]
#[ignore = "a benchmark; `scripts/bench advice` runs it"]
fn backtest_on_all_jobs() {
    let jobs = google_jobs();
    println!("level, share of the oracle's sales, risk");
    for resource in Measured::ALL {
        let risk = accepted_risk(resource);
        for node_size in NODE_SIZES {
            let oracle = oracle(&jobs, resource, node_size);
            let advised = advised_level(&jobs, resource, node_size);
            let percentile = percentile_level(&jobs, resource);
            let five_sigma = five_sigma_level(&jobs, resource, node_size);
            let levels = [
                ("oracle", oracle.level(risk)),
                ("advice", advised),
                ("one sample", one_sample_level(&jobs, resource)),
                ("borg-default", 1.0 / 0.9),
                ("RC-like", percentile),
                ("N-sigma", five_sigma),
                ("max of both", percentile.min(five_sigma)),
            ];
            println!("{} on nodes of {node_size}", resource.as_str());
            for (name, level) in levels {
                let sales = 100.0 * oracle.efficiency(level, risk);
                let verdict = if oracle.risk_at(level) > risk { "  OVER" } else { "" };
                println!("  {name:13}{level:5.2} {sales:4.0}%  {}{verdict}", show_risk(oracle.risk_at(level)));
            }
            assert!(oracle.risk_at(advised) <= risk);
            assert!(node_size == 4 || oracle.efficiency(advised, risk) >= MIN_EFFICIENCY);
        }
    }
}

#[test]
#[ignore = "a benchmark; `scripts/bench advice` runs it"]
fn backtest_on_random_halves() {
    let mut jobs = google_jobs();
    let mut halves = Vec::new();
    for seed in 0..HALVES / 2 {
        fastrand::Rng::with_seed(seed).shuffle(&mut jobs);
        let (first, second) = jobs.split_at(jobs.len() / 2);
        halves.extend([first.to_vec(), second.to_vec()]);
    }
    let mut has_missed = false;
    for resource in Measured::ALL {
        let risk = accepted_risk(resource);
        for node_size in NODE_SIZES {
            let mut sales = Vec::new();
            let mut worst_risk = 0.0_f64;
            for half in &halves {
                let oracle = oracle(half, resource, node_size);
                let advised = advised_level(half, resource, node_size);
                sales.push(oracle.efficiency(advised, risk));
                worst_risk = worst_risk.max(oracle.risk_at(advised));
            }
            sales.sort_by(f64::total_cmp);
            println!(
                "{} on nodes of {node_size}, {HALVES} halves: sells {:.0} to {:.0}%, at a risk of up to {}",
                resource.as_str(),
                100.0 * sales[0],
                100.0 * sales[sales.len() - 1],
                show_risk(worst_risk)
            );
            has_missed |= worst_risk > risk || (node_size > 4 && sales[0] < MIN_EFFICIENCY);
        }
    }
    assert!(!has_missed);
}

/// The advised levels and the autopilot's after one interval, each for CPU and for memory.
struct Step {
    advised: [f64; 2],
    in_effect: [f64; 2],
}

/// Runs the autopilot through all of `jobs`' history, from level 2 for both. Gives the steps after [`LEARNT`], and
/// how many times it changed a level in them.
fn replay(jobs: &[Job], node_size: i64) -> (Vec<Step>, usize) {
    let flags = Settings::from_pairs([("cpu-commit-level", "2"), ("memory-commit-level", "2")]).unwrap();
    let bounds = Some(Bounds { min: CommitLevel::NONE, max: CommitLevel::rounded_down(20.0) });
    let risks = Risks::default();
    let policy =
        AutopilotPolicy { cpu: bounds, memory: bounds, risks, rise_seconds: 86_400, soak_seconds: 0, tolerate: 0 };
    let turn_on = TuningCommand::AutoOn { policy, is_dry_run: false };
    let mut tuning =
        command::decide("on", &turn_on, &TuningSpec::default(), &[], &flags, Timestamp::UNIX_EPOCH).unwrap();
    let decisions = |tuning: &TuningSpec| tuning.autopilot.as_ref().unwrap().decisions.len();
    let mut decisions_before = 0;

    let whole = blocks(jobs, 0..10 * DAY);
    let mut steps = Vec::new();
    for end in (12..=LEARNT).step_by(12).chain(LEARNT + 1..=10 * DAY) {
        let full_blocks = end / SLOTS_PER_BLOCK;
        let current = blocks(jobs, full_blocks * SLOTS_PER_BLOCK..end);
        let advice = Advice::of(current.iter().chain(&whole[whole.len() - full_blocks..]), &question(&[node_size]));
        let situation = Situation {
            advised: advice.dependable_levels(&risks),
            harm: None,
            leases: &[],
            settings: &Settings { commit: tuning.levels.over(flags.commit), ..flags.clone() },
            can_resize: true,
            now: Timestamp::from_second(bounded(end) * i64::from(INTERVAL_SECONDS)).unwrap(),
        };
        tuning = autopilot::next(&tuning, &situation).unwrap_or(tuning);
        // With no lease to move, a change is over at once.
        if let Some(change) = &mut tuning.change {
            change.position.phase = Phase::Done;
        }
        if end == LEARNT {
            decisions_before = decisions(&tuning);
        }
        if end >= LEARNT {
            steps.push(Step {
                advised: Measured::ALL.map(|resource| advice.on(resource).level.into()),
                in_effect: Measured::ALL.map(|resource| resource.level(&tuning.levels.over(flags.commit)).into()),
            });
        }
    }
    (steps, decisions(&tuning) - decisions_before)
}

/// Changes the use of each job after [`LEARNT`]. `change` is given the job's number and its use.
fn changed(jobs: &[Job], change: impl Fn(usize, f64) -> f64) -> Vec<Job> {
    let mut jobs = jobs.to_vec();
    for (number, job) in jobs.iter_mut().enumerate() {
        for share in job.cpu[LEARNT..].iter_mut().chain(&mut job.memory[LEARNT..]) {
            *share = change(number, *share);
        }
    }
    jobs
}

#[test]
#[ignore = "a benchmark; `scripts/bench advice` runs it"]
fn backtest_of_sudden_changes() {
    let jobs = google_jobs();
    let scenarios = [
        ("nothing changes", jobs.clone()),
        ("a quarter go flat out", changed(&jobs, |number, share| if number % 4 == 0 { 1.0 } else { share })),
        ("use doubles", changed(&jobs, |_, share| (2.0 * share).min(1.0))),
    ];
    for (name, jobs) in scenarios {
        for node_size in [16, 64] {
            let (steps, decisions) = replay(&jobs, node_size);
            println!("{name}, nodes of {node_size}: {decisions} changes by the autopilot in the three days");
            for (index, resource) in Measured::ALL.into_iter().enumerate() {
                let oracle = oracle(&jobs, resource, node_size);
                let risk = accepted_risk(resource);
                let describe = |levels: Vec<f64>| {
                    let last = levels[levels.len() - 1];
                    assert!(oracle.risk_at(last) <= risk);
                    let steps_over =
                        levels.iter().rposition(|level| oracle.risk_at(*level) > risk).map_or(0, |at| at + 1);
                    format!("{} to {last}, within the risk for good after {} min", levels[0], steps_over * 5)
                };
                println!("  {}: the oracle's level is {:.2}", resource.as_str(), oracle.level(risk));
                println!("    advice: {}", describe(steps.iter().map(|step| step.advised[index]).collect()));
                println!("    autopilot: {}", describe(steps.iter().map(|step| step.in_effect[index]).collect()));
            }
        }
    }
}
