//! The bounds that a LimitRange puts on the pods in a lease's namespace.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::LimitRangeSpec;
use serde_json::Value;

use crate::{
    base::decode,
    resources::amounts::{Amounts, Resource},
};

/// What a pod with one container may ask for, of each resource that the LimitRange bounds.
#[derive(Default, PartialEq)]
pub(crate) struct LimitRange(pub BTreeMap<Resource, Bounds>);

/// The bounds of one resource.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Bounds {
    /// The smallest request.
    pub min: i64,
    /// The largest limit.
    pub max: i64,
    /// Whether the limit may be only so many times the request.
    pub has_ratio: bool,
}

impl Bounds {
    /// No bounds at all.
    pub const NONE: Self = Self { min: 0, max: i64::MAX, has_ratio: false };

    /// The bounds that keep to both.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            min: self.min.max(other.min),
            max: self.max.min(other.max),
            has_ratio: self.has_ratio || other.has_ratio,
        }
    }
}

impl LimitRange {
    pub fn read(object: &Value) -> Self {
        let mut all = BTreeMap::new();
        let items = decode::spec::<LimitRangeSpec>(object).value.limits;
        for item in items.iter().filter(|item| ["Container", "Pod"].contains(&item.type_.as_str())) {
            // A default counts too: a pod that names no request would get one that a full node cannot give.
            let lists = [&item.min, &item.max, &item.max_limit_request_ratio, &item.default_request];
            let [min, max, ratio, default] = lists.map(|list| Amounts::of(list.as_ref()));
            for resource in [Resource::Cpu, Resource::Memory, Resource::EphemeralStorage] {
                if [min, max, ratio, default].iter().all(|amounts| amounts.get(resource) == 0) {
                    continue;
                }
                let max = Some(max.get(resource)).filter(|max| *max > 0).unwrap_or(i64::MAX);
                let bounds = all.entry(resource).or_insert(Bounds::NONE);
                *bounds = bounds.and(Bounds { min: min.get(resource), max, has_ratio: ratio.get(resource) > 0 });
            }
        }
        Self(all)
    }
}
