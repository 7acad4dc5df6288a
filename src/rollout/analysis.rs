//! Adds measurements up to a verdict. No data never passes.

use std::iter;

use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    base::time::{add_duration, ceil_to_stored_time},
    manifest::policy::Metric,
    record::canary::MetricResults,
};

/// How many measurements of a metric in a row may end in an error before the metric fails.
const MAX_CONSECUTIVE_ERRORS: u32 = 4;

/// The result of one measurement, with what was seen.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum MeasurementResult {
    Passed(String),
    Failed(String),
    /// It could not be taken.
    Error(String),
}

impl MeasurementResult {
    /// Orders results from the best to the worst.
    fn severity(&self) -> u8 {
        match self {
            Self::Passed(_) => 0,
            Self::Error(_) => 1,
            Self::Failed(_) => 2,
        }
    }
}

/// How far an analysis that has not failed has got.
pub(crate) enum AnalysisProgress {
    /// A metric has measurements left to take.
    Running,
    Passed,
}

/// Why an analysis fails its canary.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AnalysisError {
    /// The metric with this `number`, counted from 1, is over its limit of failures or of errors.
    #[error("metric {number} of its analysis failed: {last_seen}")]
    MetricFailed { number: usize, last_seen: String },
}

impl MetricResults {
    /// Counts a measurement that ended at `now`.
    pub fn add(&mut self, result: MeasurementResult, now: Timestamp) {
        self.last = match result {
            MeasurementResult::Passed(seen) => {
                self.passed += 1;
                self.errors = 0;
                seen
            }
            MeasurementResult::Failed(seen) => {
                self.failed += 1;
                self.errors = 0;
                seen
            }
            MeasurementResult::Error(seen) => {
                self.errors += 1;
                seen
            }
        };
        self.taken += 1;
        self.at = Some(ceil_to_stored_time(now));
    }

    fn has_failed(&self, metric: &Metric) -> bool {
        self.failed > metric.failure_limit || self.errors > MAX_CONSECUTIVE_ERRORS
    }

    /// When the metric's next measurement is due. `None` once it has its verdict.
    pub fn next_due(&self, metric: &Metric) -> Option<Timestamp> {
        if self.has_failed(metric) || self.passed + self.failed >= metric.count() {
            return None;
        }
        Some(self.at.as_ref().map_or(Timestamp::MIN, |at| add_duration(at.0, metric.interval())))
    }
}

/// Each metric with its tally, which is empty until it is first measured.
pub(crate) fn paired<'a>(
    metrics: &'a [Metric],
    tallies: &[MetricResults],
) -> impl Iterator<Item = (&'a Metric, MetricResults)> {
    metrics.iter().zip(tallies.iter().cloned().chain(iter::repeat(MetricResults::default())))
}

/// Judges an analysis by its metrics' tallies. A dry-run metric is measured, and never fails it.
pub(crate) fn verdict(metrics: &[Metric], tallies: &[MetricResults]) -> Result<AnalysisProgress, AnalysisError> {
    let mut progress = AnalysisProgress::Passed;
    for ((metric, tally), number) in paired(metrics, tallies).zip(1..) {
        if !metric.dry_run && tally.has_failed(metric) {
            return Err(AnalysisError::MetricFailed { number, last_seen: tally.last });
        }
        if tally.next_due(metric).is_some() {
            progress = AnalysisProgress::Running;
        }
    }
    Ok(progress)
}

/// What came of asking one pod: the status that it answered with, or `None` if it did not answer. The error is the API
/// server's status for a pod that could not be asked.
pub(crate) type PodAnswer = Result<Option<StatusCode>, u16>;

/// The result of an HTTP measurement, which is that of the worst of the pods' answers.
pub(crate) fn judge_answers(answers: Vec<(&str, PodAnswer)>) -> MeasurementResult {
    let results = answers.into_iter().map(|(pod, answer)| match answer {
        Ok(Some(status)) if status.is_success() => MeasurementResult::Passed(format!("pod {pod} answered {status}")),
        Ok(Some(status)) => MeasurementResult::Failed(format!("pod {pod} answered {status}")),
        Ok(None) => MeasurementResult::Failed(format!("pod {pod} did not answer")),
        Err(code) => MeasurementResult::Error(format!("pod {pod} could not be asked (status {code})")),
    });
    let worst = results.max_by_key(MeasurementResult::severity);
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

/// Prometheus's reply to an instant query.
#[derive(Deserialize)]
struct QueryReply {
    data: QueryData,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueryData {
    #[serde(default)]
    result_type: Value,
    /// One [`Sample`] if the type is `scalar`, and otherwise a list of [`Series`].
    result: Value,
}

#[derive(Deserialize)]
struct Series {
    value: Sample,
}

/// A list of a time and, as text, the value at that time.
#[derive(Deserialize)]
struct Sample(Vec<Value>);

impl Sample {
    /// Its value, if that is a finite number.
    fn value(&self) -> Option<f64> {
        self.0.get(1)?.as_str()?.parse().ok().filter(|value: &f64| value.is_finite())
    }
}

/// The values in a reply. `None` if it has another shape, or if any of them is not a finite number.
fn query_values(reply: &Value) -> Option<Vec<f64>> {
    let QueryData { result_type, result } = QueryReply::deserialize(reply).ok()?.data;
    let samples = if result_type == "scalar" {
        vec![Sample::deserialize(&result).ok()?]
    } else {
        Vec::<Series>::deserialize(&result).ok()?.into_iter().map(|series| series.value).collect()
    };
    samples.iter().map(Sample::value).collect()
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
            match verdict(&[Metric { dry_run, ..metric.clone() }], &[tally]) {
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
