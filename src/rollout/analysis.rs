//! Adds measurements up to a verdict. No data never passes.

use std::iter;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    comparison,
    measurement::{HttpAnswer, MeasurementResult, PodAnswer, Sides},
    prometheus::query_values,
};
use crate::{
    base::time::{add_duration, ceil_to_stored_time},
    manifest::policy::{AnalysisKind, Metric},
    record::canary::MetricResults,
};

/// How many measurements of a metric in a row may end in an error before the metric fails.
const MAX_CONSECUTIVE_ERRORS: u32 = 4;

/// An analysis's metrics, with their measurements so far.
#[derive(Clone, Copy)]
pub(crate) struct Analysis<'a> {
    pub kind: AnalysisKind,
    pub metrics: &'a [Metric],
    pub tallies: &'a [MetricResults],
    /// Whether the analysis has time left. While it has, a metric with no `count` is measured again and again.
    pub is_open: bool,
}

/// How far an analysis that has not failed has got.
#[derive(PartialEq, Eq)]
pub(crate) enum AnalysisProgress {
    /// A metric has too few measurements to pass.
    Running,
    Passed,
}

/// Why an analysis fails its canary.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AnalysisError {
    /// The metric with this `number`, counted from 1, is over one of its limits.
    #[error("{measured_by} metric {number} of its {} failed: {cause}", name_of(*.kind))]
    MetricFailed { kind: AnalysisKind, measured_by: &'static str, number: usize, cause: String },
}

fn name_of(kind: AnalysisKind) -> &'static str {
    match kind {
        AnalysisKind::Step => "analysis",
        AnalysisKind::Experiment => "experiment",
        AnalysisKind::Background => "background analysis",
    }
}

impl MetricResults {
    /// Counts a measurement that ended at `now`.
    pub fn add(&mut self, result: MeasurementResult, now: Timestamp) {
        let (counter, seen) = match result {
            MeasurementResult::Passed(seen) => (Some(&mut self.passed), seen),
            MeasurementResult::Failed(seen) => (Some(&mut self.failed), seen),
            MeasurementResult::Error(seen) => (None, seen),
            MeasurementResult::Compared { checks, is_slower, seen } => {
                self.checks.get_or_insert_default().add(checks);
                (Some(if is_slower { &mut self.failed } else { &mut self.passed }), seen)
            }
        };
        if let Some(counter) = counter {
            *counter += 1;
            self.errors = 0;
        } else {
            self.errors += 1;
        }
        self.last = seen;
        self.taken += 1;
        self.at = Some(ceil_to_stored_time(now));
    }
}

impl<'a> Analysis<'a> {
    /// Each metric with its tally, which is empty until it is first measured.
    pub fn paired(self) -> impl Iterator<Item = (&'a Metric, MetricResults)> {
        self.metrics.iter().zip(self.tallies.iter().cloned().chain(iter::repeat(MetricResults::default())))
    }

    /// Whether `metric` sets the candidate's answers to HTTP checks against the baseline's.
    pub fn compares_checks(self, metric: &Metric) -> bool {
        self.kind == AnalysisKind::Experiment && metric.http.is_some()
    }

    /// Judges the analysis. A dry-run metric is measured, and never fails it.
    pub fn verdict(self) -> Result<AnalysisProgress, AnalysisError> {
        let mut progress = AnalysisProgress::Passed;
        for ((metric, tally), number) in self.paired().zip(1..) {
            match self.failure(metric, &tally) {
                Some(cause) if !metric.dry_run => {
                    return Err(AnalysisError::MetricFailed {
                        kind: self.kind,
                        measured_by: metric.key(),
                        number,
                        cause,
                    });
                }
                None if !self.has_enough(metric, &tally) => progress = AnalysisProgress::Running,
                _ => {}
            }
        }
        Ok(progress)
    }

    /// When the next measurement of `metric` is due. `None` once it has its verdict.
    pub fn next_due(self, metric: &Metric, tally: &MetricResults) -> Option<Timestamp> {
        if self.is_finished(metric, tally) || self.failure(metric, tally).is_some() {
            return None;
        }
        Some(tally.at.as_ref().map_or(Timestamp::MIN, |at| add_duration(at.0, metric.interval())))
    }

    /// What has failed `metric`, if anything has.
    fn failure(self, metric: &Metric, tally: &MetricResults) -> Option<String> {
        // A rate over an experiment's fresh pods has no value before they have been scraped twice.
        let may_lack_data = self.kind == AnalysisKind::Experiment && self.is_open && metric.prometheus.is_some();
        if tally.errors > MAX_CONSECUTIVE_ERRORS && !may_lack_data {
            Some(tally.last.clone())
        } else if self.compares_checks(metric) {
            comparison::failure(metric, tally, self.is_finished(metric, tally))
        } else {
            (tally.failed > metric.failure_limit).then(|| tally.last.clone())
        }
    }

    /// Whether `metric` has been measured often enough to pass.
    fn has_enough(self, metric: &Metric, tally: &MetricResults) -> bool {
        let lacks_checks = self.compares_checks(metric) && !comparison::has_enough_checks(tally);
        tally.passed + tally.failed >= metric.count() && !lacks_checks
    }

    fn is_finished(self, metric: &Metric, tally: &MetricResults) -> bool {
        self.has_enough(metric, tally) && (metric.count.is_some() || !self.is_open)
    }
}

/// The result of an HTTP measurement, which is that of the worst of the pods' answers.
pub(crate) fn judge_answers(answers: Vec<(&str, PodAnswer)>) -> MeasurementResult {
    let results = answers.into_iter().map(|(pod, answer)| match answer {
        Ok(Some(HttpAnswer { status, .. })) if status.is_success() => {
            MeasurementResult::Passed(format!("pod {pod} answered {status}"))
        }
        Ok(Some(HttpAnswer { status, .. })) => MeasurementResult::Failed(format!("pod {pod} answered {status}")),
        Ok(None) => MeasurementResult::Failed(format!("pod {pod} did not answer")),
        Err(code) => MeasurementResult::Error(format!("pod {pod} could not be asked (status {code})")),
    });
    let worst = results.max_by_key(|result| match result {
        MeasurementResult::Failed(_) => 2,
        MeasurementResult::Error(_) => 1,
        MeasurementResult::Passed(_) | MeasurementResult::Compared { .. } => 0,
    });
    worst.unwrap_or_else(|| MeasurementResult::Error("no new pod is ready".into()))
}

/// The result of a measurement whose instant query Prometheus has given this `reply`. Every value in it must be in range.
pub(crate) fn judge_query(reply: &Value, metric: &Metric) -> MeasurementResult {
    let values = query_values(reply).unwrap_or_default();
    let Some(first) = values.first() else { return MeasurementResult::Error("the query gave no data".into()) };
    let is_out_of_range =
        |value: f64| metric.min.is_some_and(|min| value < min) || metric.max.is_some_and(|max| value > max);
    match values.iter().find(|value| is_out_of_range(**value)) {
        Some(value) => MeasurementResult::Failed(format!("{value} is out of range")),
        None => MeasurementResult::Passed(first.to_string()),
    }
}

/// The result of a measurement that has one of these `replies` for each side of an experiment. The candidate's values must
/// be in range, and their mean within the margins of the baseline's.
pub(crate) fn judge_queries(replies: Sides<&Value>, metric: &Metric) -> MeasurementResult {
    let on_its_own = judge_query(replies.candidate, metric);
    if !matches!(on_its_own, MeasurementResult::Passed(_)) {
        return on_its_own;
    }
    let values = |reply| query_values(reply).unwrap_or_default();
    comparison::judge_values(
        &Sides { baseline: values(replies.baseline), candidate: values(replies.candidate) },
        metric,
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A reply with one series for each of the comma-separated `values`, or with none for `-`.
    fn reply(values: &str) -> Value {
        let values = values.split(',').filter(|value| *value != "-");
        let series: Vec<_> = values.map(|value| json!({"value": [0, value]})).collect();
        json!({"data": {"resultType": "vector", "result": series}})
    }

    #[test]
    fn limits_trip_when_exceeded_and_no_data_never_passes() {
        let metric = Metric { max: Some(0.5), count: Some(3), failure_limit: 1, ..Metric::default() };
        let after = |measurements: &str, dry_run| {
            let mut tally = MetricResults::default();
            for values in measurements.split(' ') {
                tally.add(judge_query(&reply(values), &metric), Timestamp::UNIX_EPOCH);
            }
            let metrics = [Metric { dry_run, ..metric.clone() }];
            match (Analysis { kind: AnalysisKind::Step, metrics: &metrics, tallies: &[tally], is_open: false })
                .verdict()
            {
                Ok(AnalysisProgress::Passed) => "passed",
                Ok(AnalysisProgress::Running) => "open",
                Err(_) => "failed",
            }
        };
        let cases = ["0.5 0.9 0", "0.9 0,0.9", "0 0", "- NaN - +Inf", "- NaN - - -", "- - - - 0 - 0 0"];
        assert_eq!(cases.map(|values| after(values, false)), ["passed", "failed", "open", "open", "failed", "passed"]);
        assert_eq!(after("0.9 0.9", true), "passed");
    }

    #[test]
    fn a_query_about_an_experiments_fresh_pods_may_have_no_data_until_its_time_is_up() {
        let metrics = [Metric { prometheus: Some("rate".into()), ..Metric::default() }];
        let tallies = [MetricResults { errors: 9, taken: 9, ..MetricResults::default() }];
        let verdict = |is_open| {
            Analysis { kind: AnalysisKind::Experiment, metrics: &metrics, tallies: &tallies, is_open }.verdict()
        };
        assert!(matches!((verdict(true), verdict(false)), (Ok(AnalysisProgress::Running), Err(_))));
    }

    #[test]
    fn a_scalar_is_one_value_and_a_reply_of_another_shape_is_no_data() {
        let result = |data: Value| judge_query(&json!({"status": "success", "data": data}), &Metric::default());
        assert_eq!(
            result(json!({"resultType": "scalar", "result": [1.5, "2"]})),
            MeasurementResult::Passed("2".into())
        );
        let matrix = json!({"resultType": "matrix", "result": [{"metric": {}, "values": [[1.5, "2"]]}]});
        for data in [matrix, Value::Null] {
            assert_eq!(result(data), MeasurementResult::Error("the query gave no data".into()));
        }
    }
}
