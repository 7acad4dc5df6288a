//! Traces of use for tests and the backtest, and an oracle that judges a level by them. The oracle shares no code with
//! the advice: it fills nodes at random and counts how often they run short.

use std::{ops::Range, time::Duration};

use super::{
    advice::{Advice, NodeSize, Question},
    reading::{BlockBuilder, Reading},
};
use crate::{
    record::{
        autopilot::Risks,
        usage::{SLOTS_PER_BLOCK, UsageBlock},
    },
    resources::amounts::{Amounts, Resource, bounded, round_down, to_float},
    settings::commit::CommitLevels,
};

pub const INTERVAL_SECONDS: u32 = 300;
/// The number of intervals in a day.
pub const DAY: usize = 288;
pub const GIB: i64 = 1 << 30;

/// One job. At size 1 it leases 1 core and 1 GiB, and its use is a share of that in each interval.
#[derive(Clone)]
pub struct Job {
    pub size: i64,
    pub cpu: Vec<f64>,
    pub memory: Vec<f64>,
}

impl Job {
    /// A job of size 1 that uses the same share of both resources.
    pub fn using(days: usize, share: impl FnMut(usize) -> f64) -> Self {
        let shares: Vec<f64> = (0..days * DAY).map(share).collect();
        Self { size: 1, cpu: shares.clone(), memory: shares }
    }
}

/// Jobs with a skewed mean use, a daily cycle that they share, and noise of their own.
pub fn random_jobs(rng: &mut fastrand::Rng, count: usize, days: usize) -> Vec<Job> {
    let job = |_| {
        let mean = 0.05 + 0.6 * rng.f64().powi(3);
        let swing = rng.f64() * 0.4;
        Job::using(days, |interval| {
            let cycle = (float(interval) / float(DAY) * std::f64::consts::TAU).sin();
            (mean * (1.0 + swing * cycle) * (0.8 + 0.4 * rng.f64())).min(1.0)
        })
    };
    (0..count).map(job).collect()
}

pub fn float(count: usize) -> f64 {
    to_float(bounded(count))
}

/// The history of `jobs` in some `intervals`, the newest block first. It must begin with a block.
pub fn blocks(jobs: &[Job], intervals: Range<usize>) -> Vec<UsageBlock> {
    let mut blocks = Vec::new();
    for first in intervals.clone().step_by(SLOTS_PER_BLOCK).rev() {
        let mut builder = BlockBuilder::new(bounded(first) * i64::from(INTERVAL_SECONDS), INTERVAL_SECONDS);
        for (number, job) in jobs.iter().enumerate() {
            let cpu_limit = job.size * 1000;
            let memory_limit = job.size * GIB;
            let mut reading = Reading { name: format!("job-{number}"), cpu_limit, memory_limit, ..Reading::default() };
            for interval in first..intervals.end.min(first + SLOTS_PER_BLOCK) {
                reading.cpu_used = Some(job.cpu[interval] * to_float(cpu_limit));
                reading.memory_used = Some(job.memory[interval] * to_float(memory_limit));
                builder.add_workload(interval - first, &reading);
            }
        }
        blocks.push(builder.block());
    }
    blocks
}

/// The question at the default risks, for nodes that hold this many jobs of size 1 at level 1.
pub fn question(node_sizes: &[i64]) -> Question {
    let node = |size: &i64| {
        let amounts = Amounts::default().with(Resource::Cpu, size * 1000).with(Resource::Memory, size * GIB);
        NodeSize { name: Some(format!("node-{size}")), capacity: amounts, for_sale: amounts }
    };
    Question {
        nodes: node_sizes.iter().map(node).collect(),
        risks: Risks::default(),
        levels: CommitLevels::default(),
        min_history: Duration::from_hours(48),
        now: None,
    }
}

/// The advice from all of `jobs`' history.
pub fn advise(jobs: &[Job], question: &Question) -> Advice {
    Advice::of(blocks(jobs, 0..jobs[0].cpu.len()).into_iter(), question)
}

/// What really happens to sold-out nodes of one size.
pub struct Oracle {
    node_size: i64,
    /// For each amount that is sold, the share of the trials that had run short by then.
    risks: Vec<f64>,
}

impl Oracle {
    /// Draws a moment, and then jobs until the node runs short, `trials` times. `shares` gives a job's use.
    pub fn new(jobs: &[Job], shares: impl Fn(&Job) -> &[f64], node_size: i64, trials: usize) -> Self {
        let moments: Vec<Vec<(i64, f64)>> = (0..shares(&jobs[0]).len())
            .map(|interval| jobs.iter().map(|job| (job.size, shares(job)[interval] * to_float(job.size))).collect())
            .collect();
        let mut short_at = vec![0; usize::try_from(node_size).unwrap() * 25];
        let mut rng = fastrand::Rng::with_seed(7);
        for trial in 0..trials {
            let moment = &moments[trial % moments.len()];
            let mut sold = 0;
            let mut used = 0.0;
            while used <= to_float(node_size) && sold < bounded(short_at.len()) {
                let (size, use_of_job) = moment[rng.usize(..moment.len())];
                sold += size;
                used += use_of_job;
            }
            if let Some(count) = short_at.get_mut(usize::try_from(sold).unwrap()) {
                *count += 1;
            }
        }
        let running_shares = short_at.iter().scan(0, |sum, count| {
            *sum += count;
            Some(float(*sum) / float(trials))
        });
        Self { node_size, risks: running_shares.collect() }
    }

    /// How many jobs of size 1 the node holds at `level`.
    pub fn sold_at(&self, level: f64) -> usize {
        round_down(level * to_float(self.node_size) + 1e-9).try_into().unwrap()
    }

    pub fn risk_at(&self, level: f64) -> f64 {
        self.risks.get(self.sold_at(level)).copied().unwrap_or(1.0)
    }

    /// The highest level within `risk`.
    pub fn level(&self, risk: f64) -> f64 {
        float(self.risks.partition_point(|found| *found <= risk) - 1) / to_float(self.node_size)
    }

    /// What `level` sells, as a share of what the highest level within `risk` does.
    pub fn efficiency(&self, level: f64, risk: f64) -> f64 {
        float(self.sold_at(level)) / float(self.sold_at(self.level(risk)))
    }
}
