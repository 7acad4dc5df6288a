//! Reads the values in Prometheus's reply to an instant query.

use serde::Deserialize;
use serde_json::Value;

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
    /// The sample's value, if that is a finite number.
    fn value(&self) -> Option<f64> {
        self.0.get(1)?.as_str()?.parse().ok().filter(|value: &f64| value.is_finite())
    }
}

/// The values in a reply. `None` if it has another shape, or if any of them is not a finite number.
pub(super) fn query_values(reply: &Value) -> Option<Vec<f64>> {
    let QueryData { result_type, result } = QueryReply::deserialize(reply).ok()?.data;
    let samples = if result_type == "scalar" {
        vec![Sample::deserialize(&result).ok()?]
    } else {
        Vec::<Series>::deserialize(&result).ok()?.into_iter().map(|series| series.value).collect()
    };
    samples.iter().map(Sample::value).collect()
}
