//! A seeded search for the file that costs most to accept or refuse. Run by `scripts/bench input [SEED [STEPS]]`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod cost;
mod repeats;
mod shape;
#[path = "../support/mod.rs"]
mod support;

use std::{fs, path::Path};

use cost::{Cost, MAX_CPU_SECONDS, MAX_MEBIBYTES};
use fastrand::Rng;
use shape::Shape;
use support::{daemon::Daemon, plane::Plane};

/// How many steps one climb takes before the search starts again from a random shape.
const STEPS_PER_CLIMB: u64 = 60;
/// How many copies of a file the daemon is sent at once.
const COPIES_AT_ONCE: usize = 16;
/// How many of the files that a daemon refuses are printed.
const SHOWN_REFUSALS: usize = 3;

/// A file, and what `check` spent on it.
#[derive(Clone)]
struct Trial {
    name: String,
    text: String,
    cost: Cost,
}

/// The dearest files so far: by memory and by CPU, among the refused and among the accepted.
#[derive(Default)]
struct Dearest {
    files: [Option<Trial>; 4],
    /// The refused files that took over half of a target. Each is sent to a daemon too.
    close_refusals: Vec<Trial>,
    tried: usize,
    accepted: usize,
}

impl Dearest {
    const TITLES: [&str; 4] = ["refused, by memory", "refused, by CPU", "accepted, by memory", "accepted, by CPU"];

    /// Measures one file, and keeps it if it is among the dearest.
    fn try_file(&mut self, name: &str, text: &str) -> Cost {
        let cost = Cost::of_check(text);
        self.tried += 1;
        self.accepted += usize::from(cost.is_accepted);
        if !cost.is_accepted && cost.share_of_targets() > 0.5 {
            self.close_refusals.push(Trial { name: name.into(), text: text.into(), cost });
        }
        let measures: [fn(&Cost) -> f64; 2] = [|cost| cost.mebibytes, |cost| cost.cpu_seconds];
        for (kept, measure) in self.files[2 * usize::from(cost.is_accepted)..].iter_mut().zip(measures) {
            if kept.as_ref().is_none_or(|kept| measure(&cost) > measure(&kept.cost)) {
                *kept = Some(Trial { name: name.into(), text: text.into(), cost });
            }
        }
        cost
    }

    /// Measures the SDL of `shape`, and the manifest made from it. Gives the larger share of a target that they take.
    fn try_shape(&mut self, shape: &Shape) -> f64 {
        let Some(sdl) = shape.sdl() else { return 0.0 };
        let mut share = self.try_file(&format!("an SDL of {shape}"), &sdl).share_of_targets();
        if let Ok(document) = leasehold::Document::parse(sdl.as_bytes()) {
            let manifest = document.manifest().to_json();
            share = share.max(self.try_file(&format!("the manifest of {shape}"), &manifest).share_of_targets());
        }
        share
    }

    fn titled(&self) -> impl Iterator<Item = (&str, &Trial)> {
        Self::TITLES.into_iter().zip(&self.files).filter_map(|(title, trial)| Some((title, trial.as_ref()?)))
    }
}

/// Changes a few of a shape's counts at a time, and keeps each change that makes the file dearer.
fn climb(dearest: &mut Dearest, rng: &mut Rng, mut shape: Shape) {
    let mut share = dearest.try_shape(&shape);
    for _ in 0..STEPS_PER_CLIMB {
        let next = shape.mutated(rng);
        let next_share = dearest.try_shape(&next);
        if next_share >= share {
            shape = next;
            share = next_share;
        }
    }
}

/// Prints what a new daemon spends on deploying `text` once, and then on many copies at once if it is refused.
fn send_to_daemon(text: &str) -> Cost {
    let plane = Plane::start();
    let daemon = Daemon::start(&plane, &[]);
    let idle = daemon.peak_mebibytes();
    let cost = Cost::of_deploy(&daemon, text);
    let verdict = if cost.is_accepted { "stores" } else { "refuses" };
    println!("  the daemon {verdict} it: {:.0} MiB more, {:.2} CPU-s", cost.mebibytes, cost.cpu_seconds);
    if !cost.is_accepted {
        daemon.count_accepted(1..=COPIES_AT_ONCE, text);
        println!("  {COPIES_AT_ONCE} at once: {} MiB more", daemon.peak_mebibytes() - idle);
    }
    cost
}

/// Sends each of the `refused` files to a new daemon, and prints the dearest. Gives what each one cost.
fn send_each_to_daemon(refused: &[Trial]) -> Vec<Cost> {
    let plane = Plane::start();
    let send = |trial: &Trial| Cost::of_deploy(&Daemon::start(&plane, &[]), &trial.text);
    let costs: Vec<Cost> = refused.iter().map(send).collect();
    let mut ranked: Vec<(&Trial, &Cost)> = refused.iter().zip(&costs).collect();
    ranked.sort_by(|(_, a), (_, b)| b.share_of_targets().total_cmp(&a.share_of_targets()));
    println!("{} refused files take over half of a target in `check`. The dearest for a daemon:", refused.len());
    for (trial, cost) in ranked.iter().take(SHOWN_REFUSALS) {
        println!("  {:.0} MiB more, {:.2} CPU-s: {}", cost.mebibytes, cost.cpu_seconds, trial.name);
    }
    costs
}

fn main() {
    let numbers: Vec<u64> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    let mut rng = Rng::with_seed(numbers.first().copied().unwrap_or(1));
    let steps = numbers.get(1).copied().unwrap_or(1200);

    let mut dearest = Dearest::default();
    for (name, text) in repeats::all() {
        dearest.try_file(&name, &text);
    }
    let mut starts = Shape::known_products().into_iter();
    for _ in 0..steps / STEPS_PER_CLIMB {
        let start = starts.next().unwrap_or_else(|| Shape::random(&mut rng));
        climb(&mut dearest, &mut rng, start);
    }

    println!("{} files, of which `check` accepts {}. The dearest:", dearest.tried, dearest.accepted);
    let mut costs = Vec::new();
    for (number, (title, trial)) in dearest.titled().enumerate() {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("dearest-{number}"));
        fs::write(&path, &trial.text).unwrap();
        println!("{title}: {:.0} MiB, {:.2} CPU-s", trial.cost.mebibytes, trial.cost.cpu_seconds);
        println!("  {}, in {}", trial.name, path.display());
        costs.extend([trial.cost, send_to_daemon(&trial.text)]);
    }
    costs.extend(send_each_to_daemon(&dearest.close_refusals));
    let is_within = costs.iter().all(|cost| cost.share_of_targets() <= 1.0);
    assert!(is_within, "a file costs over {MAX_MEBIBYTES} MiB or {MAX_CPU_SECONDS} CPU-s");
}
