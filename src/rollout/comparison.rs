//! Decides whether an experiment's candidate is worse than its baseline.
//!
//! One HTTP measurement is too small a sample to decide. So errors are summed over all of them, and latency goes by
//! the majority of them, which a stall of the node or of the API server does not sway.

use std::time::Duration;

use super::measurement::{HttpAnswer, MeasurementResult, PodAnswer, Sides};
use crate::{
    manifest::{margin::Margin, policy::Metric},
    record::canary::{CheckCounts, MetricResults},
};

/// How many requests each side gets in one measurement.
pub(crate) const CHECKS_PER_MEASUREMENT: usize = 20;
/// How many requests each side must have had for a metric to pass.
const MIN_CHECKS: u32 = 100;
const DEFAULT_ERROR_POINTS: f64 = 5.0;
const DEFAULT_LATENCY_MARGIN: Margin = Margin::Percent(50.0);
/// The least that a percentage of the baseline's latency counts as. The way through the kubelet varies by about as much.
const MIN_LATENCY_MARGIN: Duration = Duration::from_millis(10);
/// By how many standard errors the candidate's error rate must be over its limit to fail before the experiment's end.
const CONCLUSIVE_STANDARD_ERRORS: f64 = 3.0;
/// By how many the slower measurements must outnumber the others to fail before the experiment's end.
const CONCLUSIVE_SLOWER_MEASUREMENTS: u32 = 5;

impl CheckCounts {
    pub(super) fn add(&mut self, more: Self) {
        self.requests += more.requests;
        self.baseline_errors += more.baseline_errors;
        self.candidate_errors += more.candidate_errors;
    }

    /// The standard error of the difference between the two sides' error rates.
    fn standard_error(self) -> f64 {
        let requests = f64::from(self.requests);
        let pooled_rate = f64::from(self.baseline_errors + self.candidate_errors) / (2.0 * requests);
        (2.0 * pooled_rate * (1.0 - pooled_rate) / requests).sqrt()
    }
}

/// The result of one measurement, in which both sides were sent each of these requests at the same time.
pub(crate) fn judge_checks(answers: &[Sides<PodAnswer>], metric: &Metric) -> MeasurementResult {
    let mut checks = CheckCounts::default();
    let mut times = Sides { baseline: Vec::new(), candidate: Vec::new() };
    let note = |answer: Option<HttpAnswer>, times: &mut Vec<Duration>, errors: &mut u32| match answer {
        Some(answer) if answer.status.is_success() => times.push(answer.took),
        _ => *errors += 1,
    };
    for pair in answers {
        // A pod that could not be asked has not failed, and the two sides must have as many requests.
        let Sides { baseline: Ok(baseline), candidate: Ok(candidate) } = *pair else { continue };
        checks.requests += 1;
        note(baseline, &mut times.baseline, &mut checks.baseline_errors);
        note(candidate, &mut times.candidate, &mut checks.candidate_errors);
    }
    if checks.requests == 0 {
        return MeasurementResult::Error("its pods could not be asked".into());
    }

    let (is_slower, seen) = match (median(times.baseline), median(times.candidate)) {
        // Any candidate would be as good as such a baseline.
        (None, _) => return MeasurementResult::Error("the baseline never answered 2xx".into()),
        (Some(_), None) => (true, "only the baseline answered 2xx".into()),
        (Some(baseline), Some(candidate)) => (
            candidate.saturating_sub(baseline).as_secs_f64() > latency_margin(metric, baseline),
            format!("the candidate took {}ms, and the baseline {}ms", candidate.as_millis(), baseline.as_millis()),
        ),
    };
    MeasurementResult::Compared { checks, is_slower, seen }
}

fn median(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort();
    times.get(times.len() / 2).copied()
}

/// How many seconds longer than the `baseline` the candidate may take.
fn latency_margin(metric: &Metric, baseline: Duration) -> f64 {
    let margin = metric.max_latency_increase.unwrap_or(DEFAULT_LATENCY_MARGIN);
    let seconds = margin.beside(baseline.as_secs_f64());
    if matches!(margin, Margin::Percent(_)) { seconds.max(MIN_LATENCY_MARGIN.as_secs_f64()) } else { seconds }
}

/// Whether both sides have had enough requests for the metric to pass.
pub(super) fn has_enough_checks(tally: &MetricResults) -> bool {
    tally.checks.is_some_and(|checks| checks.requests >= MIN_CHECKS)
}

/// How the HTTP checks in `tally` show the candidate to be worse than `metric` allows, if they do. Until the metric
/// `is_finished`, they must leave no doubt.
pub(super) fn failure(metric: &Metric, tally: &MetricResults, is_finished: bool) -> Option<String> {
    let checks @ CheckCounts { requests, baseline_errors, candidate_errors } = tally.checks?;
    let allowed_points = match metric.max_error_increase {
        Some(Margin::Percent(points) | Margin::Amount(points)) => points,
        Some(Margin::Time(_)) | None => DEFAULT_ERROR_POINTS,
    };
    let extra_points = 100.0 * f64::from(candidate_errors.saturating_sub(baseline_errors)) / f64::from(requests);
    let doubt = if is_finished { 0.0 } else { 100.0 * CONCLUSIVE_STANDARD_ERRORS * checks.standard_error() };
    if extra_points > allowed_points + doubt {
        return Some(format!(
            "the candidate failed {candidate_errors} of {requests} requests, and the baseline {baseline_errors}"
        ));
    }

    let lead = if is_finished { 1 } else { CONCLUSIVE_SLOWER_MEASUREMENTS };
    let MetricResults { passed, failed, last, .. } = tally;
    (failed.saturating_sub(*passed) >= lead)
        .then(|| format!("the candidate was too slow in {failed} of {} measurements; last, {last}", passed + failed))
}

/// The result of a query that has given these `values` for the two sides. Several series of a side count by their mean.
pub(super) fn judge_values(values: &Sides<Vec<f64>>, metric: &Metric) -> MeasurementResult {
    let (Some(baseline), Some(candidate)) = (mean(&values.baseline), mean(&values.candidate)) else {
        return MeasurementResult::Error("the query gave no data for the baseline".into());
    };
    let exceeds = |margin: Option<Margin>, by: f64| margin.is_some_and(|margin| by > margin.beside(baseline));
    let seen = format!("the candidate has {candidate}, and the baseline {baseline}");
    if exceeds(metric.max_increase, candidate - baseline) || exceeds(metric.max_decrease, baseline - candidate) {
        MeasurementResult::Failed(seen)
    } else {
        MeasurementResult::Passed(seen)
    }
}

fn mean(values: &[f64]) -> Option<f64> {
    let count = f64::from(u32::try_from(values.len()).ok().filter(|count| *count > 0)?);
    Some(values.iter().map(|value| value / count).sum())
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use http::StatusCode;
    use jiff::Timestamp;

    use super::*;
    use crate::{
        manifest::policy::{AnalysisKind, Policy},
        rollout::analysis::{Analysis, AnalysisError, AnalysisProgress},
    };

    /// How a version answers: its usual milliseconds, and the percentage of its answers that are errors.
    type Version = (u64, u32);

    fn metric(text: &str) -> Metric {
        Policy::parse(&format!("canary: [{{analysis: [{text}]}}]")).unwrap().metrics().next().unwrap().clone()
    }

    /// Runs an experiment that has time for `rounds` measurements, and gives its verdict and how many it took. Each
    /// answer takes up to a third longer than usual, and one in twenty stalls.
    fn run(metric: &Metric, versions: Sides<Version>, rounds: u32, seed: u64) -> (Result<(), AnalysisError>, u32) {
        let mut rng = Rng::with_seed(seed);
        let mut answer = |(millis, errors): Version| {
            let status = if rng.u32(0..100) < errors { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
            let stall = if rng.u32(0..20) == 0 { 2000 } else { 0 };
            Ok(Some(HttpAnswer { status, took: Duration::from_millis(millis + rng.u64(0..=millis / 3) + stall) }))
        };
        let mut tallies = [MetricResults::default()];
        loop {
            let taken = tallies[0].taken;
            let metrics = std::slice::from_ref(metric);
            let analysis =
                Analysis { kind: AnalysisKind::Experiment, metrics, tallies: &tallies, is_open: taken < rounds };
            match analysis.verdict() {
                Err(failure) => return (Err(failure), taken),
                Ok(AnalysisProgress::Passed) if !analysis.is_open => return (Ok(()), taken),
                Ok(_) => {}
            }
            let pair = |_| Sides { baseline: answer(versions.baseline), candidate: answer(versions.candidate) };
            let answers: Vec<_> = (0..CHECKS_PER_MEASUREMENT).map(pair).collect();
            tallies[0].add(judge_checks(&answers, metric), Timestamp::UNIX_EPOCH);
        }
    }

    /// In how many of 200 seeded experiments of 50 measurements the candidate passes.
    fn passes(text: &str, baseline: Version, candidate: Version) -> usize {
        let metric = metric(text);
        (0..200).filter(|seed| run(&metric, Sides { baseline, candidate }, 50, *seed).0.is_ok()).count()
    }

    #[test]
    fn an_equal_or_better_candidate_passes_and_a_worse_one_does_not() {
        let plain = "{http: /}";
        assert_eq!(passes(plain, (40, 0), (40, 0)), 200);
        assert_eq!(passes(plain, (40, 2), (40, 2)), 200);
        assert_eq!(passes(plain, (400, 50), (40, 0)), 200);
        assert_eq!(passes(plain, (2, 0), (8, 0)), 200, "a few milliseconds cannot be told from noise");
        assert_eq!(passes(plain, (40, 0), (80, 0)), 0);
        assert_eq!(passes(plain, (40, 0), (40, 20)), 0);
        assert_eq!(passes(plain, (40, 10), (40, 30)), 0);
        assert!(passes(plain, (40, 20), (40, 20)) >= 195, "two versions that fail alike are equal");
    }

    #[test]
    fn the_margins_say_how_much_worse_is_allowed() {
        assert_eq!(passes("{http: /, maxLatencyIncrease: 150%}", (40, 0), (80, 0)), 200);
        assert_eq!(passes("{http: /, maxLatencyIncrease: 2ms}", (2, 0), (8, 0)), 0);
        assert_eq!(passes("{http: /, maxErrorIncrease: 30%}", (40, 0), (40, 20)), 200);
        assert_eq!(passes("{http: /, maxErrorIncrease: 0}", (40, 0), (40, 2)), 0);
    }

    #[test]
    fn a_clear_failure_ends_early_and_too_little_data_never_passes() {
        let outcome = |baseline, candidate, rounds| run(&metric("{http: /}"), Sides { baseline, candidate }, rounds, 1);
        assert_eq!(outcome((40, 0), (40, 100), 50).1, 1);
        assert_eq!(outcome((40, 0), (400, 0), 50).1, 5);
        assert!(matches!(outcome((40, 0), (40, 0), 0), (Ok(()), 5)));
        let no_baseline = "http metric 1 of its experiment failed: the baseline never answered 2xx";
        let (verdict, taken) = outcome((40, 100), (40, 90), 50);
        assert_eq!((verdict.unwrap_err().to_string().as_str(), taken), (no_baseline, 5));
        let unasked = [Sides { baseline: Err(503), candidate: Ok(None) }];
        assert!(matches!(judge_checks(&unasked, &Metric::default()), MeasurementResult::Error(_)));
    }

    #[test]
    fn a_querys_value_may_differ_by_its_margin_in_the_direction_that_has_one() {
        let verdict = |margin: &str, baseline: &[f64], candidate: &[f64]| {
            let values = Sides { baseline: baseline.to_vec(), candidate: candidate.to_vec() };
            match judge_values(&values, &metric(&format!("{{prometheus: a, {margin}}}"))) {
                MeasurementResult::Passed(_) => "passed",
                MeasurementResult::Failed(_) => "failed",
                _ => "error",
            }
        };
        assert_eq!(verdict("maxIncrease: 10%", &[100.0], &[100.0, 120.0]), "passed");
        assert_eq!(verdict("maxIncrease: 10%", &[100.0], &[111.0]), "failed");
        assert_eq!(verdict("maxIncrease: 10%", &[100.0], &[1.0]), "passed");
        assert_eq!(verdict("maxIncrease: 10%", &[0.0], &[0.01]), "failed");
        assert_eq!(verdict("maxDecrease: 0.25", &[1.0], &[0.75]), "passed");
        assert_eq!(verdict("maxDecrease: 0.25", &[1.0], &[0.7]), "failed");
        assert_eq!(verdict("maxDecrease: 0.25", &[], &[1.0]), "error");
    }
}
