//! Adds measurements up to a verdict. No data never passes.

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    base::{
        json::{at, items_at, text_at},
        time::later,
    },
    manifest::policy::Metric,
    record::canary::MetricResults,
    steps::GoalStatus,
};

/// In a row.
const MAX_ERRORS: u32 = 4;

/// One measurement, with what was seen.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum MeasurementResult {
    Passed(String),
    Failed(String),
    /// It could not be taken.
    Error(String),
}

impl MetricResults {
    pub fn add(&mut self, reading: MeasurementResult, now: Timestamp) {
        let (counter, seen) = match reading {
            MeasurementResult::Passed(seen) => (Some(&mut self.passed), seen),
            MeasurementResult::Failed(seen) => (Some(&mut self.failed), seen),
            MeasurementResult::Error(seen) => (None, seen),
        };
        self.errors = counter.map(|counter| *counter += 1).map_or(self.errors + 1, |()| 0);
        (self.taken, self.last, self.at) = (self.taken + 1, seen, Some(crate::base::time::stored(now)));
    }

    fn has_failed(&self, metric: &Metric) -> bool {
        self.failed > metric.failure_limit || self.errors > MAX_ERRORS
    }

    /// `None` once it has its verdict.
    pub fn due(&self, metric: &Metric) -> Option<Timestamp> {
        let is_open = !self.has_failed(metric) && self.passed + self.failed < metric.count();
        is_open.then(|| self.at.as_ref().map_or(Timestamp::MIN, |at| later(at.0, metric.interval())))
    }
}

/// Each metric with its tally, which is empty until it is first measured.
pub(crate) fn paired<'a>(
    metrics: &'a [Metric],
    tallies: &[MetricResults],
) -> impl Iterator<Item = (&'a Metric, MetricResults)> {
    metrics.iter().zip(tallies.iter().cloned().chain(std::iter::repeat(MetricResults::default())))
}

pub(crate) fn verdict(metrics: &[Metric], tallies: &[MetricResults]) -> GoalStatus {
    let failed =
        paired(metrics, tallies).zip(1..).find(|((metric, tally), _)| !metric.dry_run && tally.has_failed(metric));
    match failed {
        Some(((_, tally), number)) => {
            GoalStatus::Failed(format!("metric {number} of its analysis failed: {}", tally.last))
        }
        None if paired(metrics, tallies).any(|(metric, tally)| tally.due(metric).is_some()) => {
            GoalStatus::Unmet("its analysis runs".into())
        }
        None => GoalStatus::Met,
    }
}

/// The worst of the pods' answers. An error is the API server's status for one that could not be asked.
pub(crate) fn of_answers(answers: Vec<(&str, Result<Option<http::StatusCode>, u16>)>) -> MeasurementResult {
    let readings = answers.into_iter().map(|(pod, answer)| match answer {
        Ok(Some(status)) if status.is_success() => MeasurementResult::Passed(format!("pod {pod} answered {status}")),
        Ok(Some(status)) => MeasurementResult::Failed(format!("pod {pod} answered {status}")),
        Ok(None) => MeasurementResult::Failed(format!("pod {pod} did not answer")),
        Err(code) => MeasurementResult::Error(format!("pod {pod} could not be asked (status {code})")),
    });
    let worst = readings.max_by_key(|reading| {
        (matches!(reading, MeasurementResult::Failed(_)), matches!(reading, MeasurementResult::Error(_)))
    });
    worst.unwrap_or(MeasurementResult::Error("no new pod is ready".into()))
}

/// `reply` is Prometheus's to an instant query. Every value in it must be in range.
pub(crate) fn of_query(reply: &Value, metric: &Metric) -> MeasurementResult {
    let result = at(reply, &["data", "result"]);
    let samples = match text_at(reply, &["data", "resultType"]) {
        Some("scalar") => vec![result],
        _ => items_at(result, &[]).iter().map(|series| at(series, &["value"])).collect(),
    };
    let values: Option<Vec<f64>> = samples
        .iter()
        .map(|sample| text_at(sample, &["1"])?.parse().ok().filter(|value: &f64| value.is_finite()))
        .collect();
    let is_out =
        |value: &&f64| metric.min.is_some_and(|min| **value < min) || metric.max.is_some_and(|max| **value > max);
    match values.as_deref() {
        None | Some([]) => MeasurementResult::Error("the query gave no data".into()),
        Some(all @ [first, ..]) => {
            all.iter().find(is_out).map_or(MeasurementResult::Passed(format!("{first}")), |value| {
                MeasurementResult::Failed(format!("{value} is out of range"))
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn limits_trip_when_exceeded_and_no_data_never_passes() {
        let metric = Metric { max: Some(0.5), count: Some(3), failure_limit: 1, ..Metric::default() };
        let after = |values: &str, dry_run| {
            let mut tally = MetricResults::default();
            for value in values.split(' ') {
                let series: Vec<_> =
                    value.split(',').filter(|it| *it != "-").map(|it| json!({"value": [0, it]})).collect();
                tally.add(
                    of_query(&json!({"data": {"resultType": "vector", "result": series}}), &metric),
                    Timestamp::UNIX_EPOCH,
                );
            }
            match verdict(&[Metric { dry_run, ..metric.clone() }], &[tally]) {
                GoalStatus::Met => "passed",
                GoalStatus::Unmet(_) => "open",
                GoalStatus::Failed(_) => "failed",
            }
        };
        let cases = ["0.5 0.9 0", "0.9 0,0.9", "0 0", "- NaN - +Inf", "- NaN - - -", "- - - - 0 - 0 0"];
        assert_eq!(cases.map(|values| after(values, false)), ["passed", "failed", "open", "open", "failed", "passed"]);
        assert_eq!(after("0.9 0.9", true), "passed");
    }
}
