//! A RuntimeClass, as far as placing pods goes.

use serde_json::Value;

use super::node::read_labels;
use crate::{
    base::json::{at, text_at},
    resources::{amounts::Amounts, shape::Label},
};

/// What a RuntimeClass adds to each of its pods.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RuntimeClass {
    pub name: String,
    pub overhead: Amounts,
    pub labels: Vec<Label>,
}

impl RuntimeClass {
    pub fn read(class: &Value) -> Self {
        let selector = read_labels(at(class, &["scheduling", "nodeSelector"]));
        Self {
            name: text_at(class, &["metadata", "name"]).unwrap_or_default().into(),
            overhead: Amounts::read(at(class, &["overhead", "podFixed"])),
            labels: selector.into_iter().map(|(key, value)| (key, Some(value))).collect(),
        }
    }
}
