//! The advice, against traces whose right answer is known or is counted out by the oracle.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    advice::{Advice, Question, Shortage},
    reading::{BlockBuilder, Reading},
    resource::Measured,
    trace::{DAY, GIB, Job, Oracle, advise, blocks, question, random_jobs},
    verdict::{Standing, judge, show_risk},
};
use crate::{
    record::{
        autopilot::Risks,
        usage::{Series, UsageBlock},
    },
    settings::commit::{CommitLevel, CommitLevels, Risk},
};

fn level(level: f64) -> CommitLevel {
    level.try_into().unwrap()
}

fn steady(count: usize, share: f64) -> Vec<Job> {
    vec![Job::using(2, |_| share); count]
}

fn cpu_level(jobs: &[Job], node_sizes: &[i64]) -> f64 {
    advise(jobs, &question(node_sizes)).cpu.level.into()
}

#[test]
fn the_advice_is_within_the_risk_and_near_the_oracle_on_random_tenants() {
    // At these risks a few trials are enough to judge by.
    let risks = Risks { cpu: Risk::parse("5%").unwrap(), memory: Risk::parse("0.5%").unwrap() };
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut jobs = random_jobs(&mut rng, 60, 2);
        for (number, job) in jobs.iter_mut().enumerate() {
            if seed % 3 == 1 && number % 4 == 0 {
                *job = Job::using(2, |_| 1.0);
            }
            job.size = if seed % 3 == 2 { 1 << rng.u32(..3) } else { 1 };
        }
        let node_size = [4, 16, 64, 128][usize::try_from(seed % 4).unwrap()];
        let oracle = Oracle::new(&jobs, |job| &job.cpu, node_size, 20_000);
        let advice = advise(&jobs, &Question { risks, ..question(&[node_size]) });
        for resource in Measured::ALL {
            let advised = advice.on(resource).level.into();
            let risk = resource.risk(&risks).into();
            assert!(oracle.risk_at(advised) <= risk, "seed {seed}: {advised} is past {}", oracle.level(risk));
            // The bound is cautious on a node that holds few tenants.
            let least = if node_size < 64 { 0.5 } else { 0.85 };
            assert!(oracle.efficiency(advised, risk) >= least, "seed {seed}: {advised} of {}", oracle.level(risk));
        }
    }
}

#[test]
fn steady_use_gives_its_inverse_less_the_allowance_for_growth() {
    let levels = [1.0, 0.5, 0.2, 0.0].map(|share| advise(&steady(200, share), &question(&[64])).cpu.level);
    assert_eq!(levels, [1.0, 1.85, 4.7, 20.0].map(level));
}

#[test]
fn a_few_idle_tenants_prove_little() {
    let [one, three, many] = [1, 3, 100].map(|count| cpu_level(&steady(count, 0.02), &[32]));
    assert!(one < 1.5 && three < 6.0 && many > 15.0, "{one} {three} {many}");
}

#[test]
fn the_smallest_node_decides() {
    let jobs = random_jobs(&mut fastrand::Rng::with_seed(1), 50, 2);
    let [small, large] = [8, 128].map(|size| advise(&jobs, &question(&[size])).memory.level);
    assert!(f64::from(small) < 0.7 * f64::from(large));
    let mixed = advise(&jobs, &question(&[128, 8, 64])).memory;
    assert_eq!((mixed.level, mixed.deciding_node().unwrap().name.as_deref()), (small, Some("node-8")));
}

#[test]
fn larger_tenants_get_a_lower_level_unless_they_cannot_be_on_the_node() {
    let small = random_jobs(&mut fastrand::Rng::with_seed(2), 50, 2);
    let large: Vec<Job> = small.iter().map(|job| Job { size: 8, ..job.clone() }).collect();
    assert!(cpu_level(&large, &[32]) < 0.8 * cpu_level(&small, &[32]));
    let with_giant = [small.clone(), vec![Job { size: 45, ..Job::using(2, |_| 1.0) }]].concat();
    assert!(cpu_level(&with_giant, &[8]) > 0.9 * cpu_level(&small, &[8]));
    let none_fits = advise(&large, &question(&[2])).cpu;
    assert_eq!((none_fits.level, none_fits.shortage), (level(1.0), Some(Shortage::Oversized)));
}

/// The advised CPU level for nodes of 16, after `edit` has had each series of `jobs` with its number.
fn cpu_level_with(jobs: &[Job], edit: impl Fn(usize, &mut Series)) -> f64 {
    let mut blocks = blocks(jobs, 0..2 * DAY);
    for (number, series) in blocks.iter_mut().flat_map(|block| block.workloads.iter_mut().enumerate()) {
        edit(number, series);
    }
    Advice::of(blocks.into_iter(), &question(&[16])).cpu.level.into()
}

#[test]
fn one_idle_lease_hardly_raises_the_advice_however_large_it_is() {
    let ordinary = random_jobs(&mut fastrand::Rng::with_seed(4), 60, 2);
    let into_one_lease = |number, series: &mut Series| {
        if number < 50 {
            series.name = format!("idler/web/{number}");
        }
    };
    let with_idler = cpu_level_with(&[steady(50, 0.0), ordinary.clone()].concat(), into_one_lease);
    assert!(with_idler <= 1.1 * cpu_level(&ordinary, &[16]), "{with_idler}");
    assert!(cpu_level_with(&steady(50, 0.0), into_one_lease) < 1.5);
}

#[test]
fn replicas_on_one_node_count_as_one_workload_of_their_joint_size() {
    let jobs = random_jobs(&mut fastrand::Rng::with_seed(5), 40, 2);
    let replicas: Vec<Job> = jobs.iter().flat_map(|job| vec![job.clone(); 4]).collect();
    let together = cpu_level_with(&replicas, |number, series| {
        series.name = format!("lease-{}/web/{number}", number / 4);
        series.node = "node".into();
    });
    let joint: Vec<Job> = jobs.iter().map(|job| Job { size: 4, ..job.clone() }).collect();
    assert_eq!(level(together), level(cpu_level(&joint, &[16])));
}

#[test]
fn a_scrape_that_missed_most_workloads_does_not_move_the_advice() {
    let jobs = [steady(1, 0.9), steady(60, 0.1)].concat();
    let with_gaps = cpu_level_with(&jobs, |number, series| {
        if number > 0 {
            series.cpu[5] = 0;
        }
    });
    assert_eq!(level(with_gaps), level(cpu_level(&jobs, &[16])));
}

#[test]
fn peaks_that_coincide_cost_more_than_the_same_peaks_apart() {
    let peaking_at = |hour: usize| Job::using(2, |interval| if interval % DAY / 12 == hour { 0.8 } else { 0.1 });
    let together = cpu_level(&vec![peaking_at(20); 48], &[64]);
    let apart = cpu_level(&(0..48).map(|number| peaking_at(number % 24)).collect::<Vec<_>>(), &[64]);
    assert!(together <= 1.25 && apart > 6.0, "{together} {apart}");
}

#[test]
fn a_rise_in_use_is_not_averaged_away_by_two_quiet_weeks() {
    let jobs = vec![Job::using(14, |interval| if interval >= 14 * DAY - 6 { 0.5 } else { 0.25 }); 30];
    assert!(cpu_level(&jobs, &[64]) <= 2.0);
}

#[test]
fn thin_history_advises_no_rise_but_may_advise_a_fall() {
    let at_two = Question { levels: CommitLevels { cpu: level(2.0), ..CommitLevels::default() }, ..question(&[64]) };
    let advice_on = |share| Advice::of(blocks(&steady(50, share), 0..12).into_iter(), &at_two);
    let idle = advice_on(0.1);
    let shortage = Shortage::Short { measured: Duration::from_hours(1), needed: Duration::from_hours(48) };
    assert_eq!((idle.cpu.level, idle.memory.level, idle.cpu.shortage), (level(2.0), level(1.0), Some(shortage)));
    assert_eq!(idle.dependable_levels(&at_two.risks).cpu, None);
    assert_eq!(advice_on(1.0).cpu.level, level(1.0));

    let empty = Advice::of(Vec::<UsageBlock>::new().into_iter(), &at_two);
    assert_eq!((empty.cpu.level, empty.cpu.shortage), (level(2.0), Some(Shortage::Empty)));
    assert!(empty.cpu.trade_offs().is_empty());

    let days_later = Question { now: Timestamp::from_second(5 * 86_400).ok(), ..at_two };
    let stale = advise(&steady(50, 0.1), &days_later).cpu;
    assert!(stale.level == level(2.0) && matches!(stale.shortage, Some(Shortage::Stale { .. })));
    assert_eq!(advise(&steady(50, 0.1), &question(&[])).cpu.shortage, Some(Shortage::NoNodes));
}

#[test]
fn what_others_use_of_a_node_is_not_there_for_tenants() {
    let level_with_others_using = |cores: f64| {
        let reading = |name: String, cpu_limit, cpu_used| Reading {
            name,
            node: "node-64".into(),
            cpu_limit,
            memory_limit: GIB,
            cpu_used: Some(cpu_used),
            ..Reading::default()
        };
        let workloads: Vec<_> = (0..100).map(|number| reading(format!("job-{number}"), 1000, 200.0)).collect();
        let mut builder = BlockBuilder::new(0, 300);
        builder.add_interval(0, &workloads, &[reading("node-64".into(), 64_000, 20_000.0 + 1000.0 * cores)]);
        Advice::of([builder.block()].into_iter(), &Question { min_history: Duration::ZERO, ..question(&[64]) })
            .cpu
            .level
    };
    assert_eq!([0.0, 32.0].map(level_with_others_using), [4.65, 2.3].map(level));
}

#[test]
fn the_trade_off_has_the_level_in_effect_and_a_risk_that_never_falls() {
    let advice = advise(&random_jobs(&mut fastrand::Rng::with_seed(3), 50, 2), &question(&[16, 16])).cpu;
    let rows = advice.trade_offs();
    assert!(rows.is_sorted_by(|a, b| a.level < b.level && a.risk <= b.risk));
    assert_eq!((rows[0].level, rows[0].extra_room), (level(1.0), 0));
    for row in rows {
        assert_eq!(row.risk <= 0.01, row.level <= advice.level);
        assert_eq!(row.extra_room, 1600 * (crate::resources::amounts::nearest(20.0 * f64::from(row.level)) - 20));
    }
}

#[test]
fn a_level_is_judged_against_the_advice_or_else_against_the_usual_ones() {
    let advice = advise(&steady(200, 0.2), &question(&[64]));
    let standings = [4.7, 4.75, 6.0].map(|asked| judge(level(asked), &advice.cpu).standing);
    assert_eq!(standings, [Standing::Within, Standing::Past, Standing::FarPast]);

    let empty = Advice::of(Vec::<UsageBlock>::new().into_iter(), &question(&[64]));
    assert_eq!(judge(level(2.0), &empty.cpu).standing, Standing::Unknown);
    let message = "memory level 100 is a large rise with no evidence for it: there is no usage history yet";
    assert_eq!(judge(level(100.0), &empty.memory).message, message);
    assert_eq!([0.0, 1e-9, 0.0001, 0.012_34, 1.0].map(show_risk), ["0%", "under 0.0001%", "0.01%", "1.2%", "100%"]);
}
