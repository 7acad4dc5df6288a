//! How far a new version's figure may be from its baseline's.

use std::{borrow::Cow, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::time;

/// A margin as a policy writes it: `10%`, `0.5` or `20ms`. It is never negative.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub(crate) enum Margin {
    Percent(f64),
    Amount(f64),
    Time(Duration),
}

/// A value that is no [`Margin`].
#[derive(Debug, thiserror::Error)]
#[error("write a margin of 0 or more, such as 10%, 0.5 or 20ms")]
pub(crate) struct MarginError;

impl Margin {
    /// The margin in the unit of the `baseline`'s figure, which for a time is seconds.
    pub fn beside(self, baseline: f64) -> f64 {
        match self {
            Self::Percent(percent) => baseline.abs() * percent / 100.0,
            Self::Amount(amount) => amount,
            Self::Time(time) => time.as_secs_f64(),
        }
    }
}

impl TryFrom<Value> for Margin {
    type Error = MarginError;

    fn try_from(value: Value) -> Result<Self, MarginError> {
        let checked =
            |number: Option<f64>| number.filter(|number| (0.0..=f64::MAX).contains(number)).ok_or(MarginError);
        let Value::String(text) = value else { return checked(value.as_f64()).map(Self::Amount) };
        if let Some(percent) = text.strip_suffix('%') {
            checked(percent.trim().parse().ok()).map(Self::Percent)
        } else if let Ok(amount) = text.parse() {
            checked(Some(amount)).map(Self::Amount)
        } else {
            time::parse_tenants_duration(&text).map(Self::Time).map_err(|_| MarginError)
        }
    }
}

impl From<Margin> for Value {
    fn from(margin: Margin) -> Self {
        match margin {
            Margin::Percent(percent) => format!("{percent}%").into(),
            Margin::Amount(amount) => amount.into(),
            Margin::Time(length) => time::show_duration(length).into(),
        }
    }
}

impl JsonSchema for Margin {
    fn schema_name() -> Cow<'static, str> {
        "Margin".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "type": ["number", "string"],
            "minimum": 0,
            "pattern": "^([0-9.]+ ?%?|([0-9]+ ?[a-z]+ ?)+)$",
        })
    }
}
