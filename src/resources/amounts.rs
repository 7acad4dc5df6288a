//! Amounts of the resources that a node has.

use std::{
    collections::BTreeMap,
    iter::Sum,
    ops::{Add, AddAssign, Sub, SubAssign},
};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::Value;

use crate::{base::decode, builder::resources::Footprint, manifest::decimal, settings::hardware::is_rdma_resource};

/// The largest amount of a resource, 1 PiB. Larger quantities count as this, so that no sum overflows.
const MAX_AMOUNT: i64 = 1 << 50;

/// Quantities by the name of their resource, as in a container's `requests`.
pub(crate) type ResourceList = BTreeMap<String, Quantity>;

/// A resource that a node has and that pods request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Cpu,
    Memory,
    /// Ephemeral storage.
    EphemeralStorage,
    Pods,
    NvidiaGpu,
    /// A GPU that is passed into a confidential VM.
    PassthroughGpu,
    AmdGpu,
    /// A device of an RDMA fabric. Each fabric has an extended resource of its own, and all count as this one.
    RdmaDevice,
}

impl Resource {
    pub const ALL: [Self; 8] = [
        Self::Cpu,
        Self::Memory,
        Self::EphemeralStorage,
        Self::Pods,
        Self::NvidiaGpu,
        Self::PassthroughGpu,
        Self::AmdGpu,
        Self::RdmaDevice,
    ];

    /// The resource's name in Kubernetes. That of RDMA devices is the inventory's.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::EphemeralStorage => "ephemeral-storage",
            Self::Pods => "pods",
            Self::NvidiaGpu => "nvidia.com/gpu",
            Self::PassthroughGpu => "nvidia.com/pgpu",
            Self::AmdGpu => "amd.com/gpu",
            Self::RdmaDevice => "interconnect",
        }
    }

    pub fn is_gpu(self) -> bool {
        matches!(self, Self::NvidiaGpu | Self::PassthroughGpu | Self::AmdGpu)
    }

    /// Whether only some nodes have it, through a device plugin.
    pub fn is_device(self) -> bool {
        self.is_gpu() || self == Self::RdmaDevice
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Cpu => Unit::Millicores,
            Self::Memory | Self::EphemeralStorage => Unit::Bytes,
            _ => Unit::Count,
        }
    }
}

/// What an amount is counted in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Millicores,
    Bytes,
    Count,
}

impl Unit {
    pub const ALL: [Self; 3] = [Self::Millicores, Self::Bytes, Self::Count];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Millicores => "millicores",
            Self::Bytes => "bytes",
            Self::Count => "count",
        }
    }

    /// Converts an amount to cores, bytes or pieces, which metrics and files use.
    pub fn in_base_unit(self, amount: f64) -> f64 {
        if self == Self::Millicores { amount / 1000.0 } else { amount }
    }

    /// Writes an amount for people: as cores, or as bytes with a binary suffix.
    pub fn show(self, amount: i64) -> String {
        match self {
            Self::Count => amount.to_string(),
            Self::Millicores => without_trailing_zeros(to_float(amount) / 1000.0, 3),
            Self::Bytes => {
                let mut suffixes = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")].into_iter();
                let (shift, suffix) = suffixes.find(|(shift, _)| amount.unsigned_abs() >> shift > 0).unwrap_or((0, ""));
                without_trailing_zeros(to_float(amount) / to_float(1 << shift), 1) + suffix
            }
        }
    }
}

/// Writes `value` with at most this many decimal `places`.
pub(crate) fn without_trailing_zeros(value: f64, places: usize) -> String {
    format!("{value:.places$}").trim_end_matches('0').trim_end_matches('.').into()
}

/// Converts an amount to a float.
#[expect(clippy::cast_precision_loss, reason = "it is used for shares and for display")]
pub(crate) fn to_float(amount: i64) -> f64 {
    amount as f64
}

/// Rounds a float down to an amount.
#[expect(clippy::cast_possible_truncation, reason = "it saturates")]
pub(crate) fn round_down(amount: f64) -> i64 {
    amount.floor() as i64
}

/// Rounds a float to the nearest amount.
pub(crate) fn nearest(amount: f64) -> i64 {
    round_down(amount + 0.5)
}

/// Converts a number to an amount of at most [`MAX_AMOUNT`].
pub(crate) fn bounded(amount: impl TryInto<i64>) -> i64 {
    amount.try_into().map_or(MAX_AMOUNT, |amount| amount.min(MAX_AMOUNT))
}

/// Parses a Kubernetes quantity, and multiplies it by `factor`.
pub(crate) fn quantity(text: &str, factor: u128) -> Option<i64> {
    decimal::quantity(text, factor).map(bounded)
}

/// The name and the count of each RDMA resource of which `list` has any.
pub(crate) fn rdma_devices(list: &ResourceList) -> impl Iterator<Item = (&str, i64)> {
    let listed = list.iter().filter(|(name, _)| is_rdma_resource(name));
    listed.filter_map(|(name, count)| Some((name.as_str(), quantity(&count.0, 1)?))).filter(|(_, count)| *count > 0)
}

/// An amount of each [`Resource`], in its [`Unit`]. A negative amount is a deficit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Amounts([i64; Resource::ALL.len()]);

impl Amounts {
    /// Reads the JSON of a Kubernetes resource list.
    pub fn read(list: &Value) -> Self {
        Self::of(Some(&decode::whole(list).value))
    }

    /// The amounts in a resource list. A quantity that is absent or does not parse is zero.
    pub fn of(list: Option<&ResourceList>) -> Self {
        let Some(list) = list else { return Self::default() };
        Self(Resource::ALL.map(|resource| {
            if resource == Resource::RdmaDevice {
                return rdma_devices(list).map(|(_, count)| count).fold(0, i64::saturating_add);
            }
            let factor = if resource == Resource::Cpu { 1000 } else { 1 };
            list.get(resource.as_str()).and_then(|listed| quantity(&listed.0, factor)).unwrap_or(0)
        }))
    }

    pub fn get(&self, resource: Resource) -> i64 {
        self.0.get(resource as usize).copied().unwrap_or(0)
    }

    #[must_use]
    pub fn with(mut self, resource: Resource, amount: i64) -> Self {
        if let Some(place) = self.0.get_mut(resource as usize) {
            *place = amount;
        }
        self
    }

    /// Replaces the amounts that commit levels decide with those of `footprint`.
    #[must_use]
    pub fn committed(self, footprint: Footprint) -> Self {
        self.with(Resource::Cpu, bounded(footprint.cpu))
            .with(Resource::Memory, bounded(footprint.memory))
            .with(Resource::EphemeralStorage, bounded(footprint.storage))
    }

    /// Whether there is enough of each resource that `needed` has any of.
    pub fn covers(&self, needed: &Self) -> bool {
        self.0.iter().zip(&needed.0).all(|(there, needed)| *needed == 0 || there >= needed)
    }

    /// Counts how many times `needed` fits into these amounts.
    pub fn copies_of(&self, needed: &Self) -> i64 {
        let each = self.0.iter().zip(&needed.0).filter(|(_, needed)| **needed > 0);
        each.map(|(there, needed)| there / needed).min().unwrap_or(0).max(0)
    }

    /// The most copies of `other` that taking this much off a node can cost.
    pub fn displaces(&self, other: &Self) -> i64 {
        let each = self.0.iter().zip(&other.0).filter(|(_, other)| **other > 0);
        each.map(|(own, other)| own.saturating_add(other - 1) / other).max().unwrap_or(0)
    }

    #[must_use]
    pub fn times(self, count: i64) -> Self {
        Self(self.0.map(|amount| amount.saturating_mul(count)))
    }

    /// Takes the larger amount of each resource.
    #[must_use]
    pub fn at_least(self, other: Self) -> Self {
        self.combine(other, i64::max)
    }

    fn combine(mut self, other: Self, each: fn(i64, i64) -> i64) -> Self {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own = each(*own, other);
        }
        self
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, i64::saturating_add)
    }
}

impl Sub for Amounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, i64::saturating_sub)
    }
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amounts {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_in_every_notation() {
        let millis = ["250m", "1.5", "2k", "123456789n", "1e3"].map(|text| quantity(text, 1000));
        assert_eq!(millis, [250, 1500, 2_000_000, 124, 1_000_000].map(Some));
        assert_eq!(
            ["1Ki", "1.5Gi", "3G", "9Ei"].map(|text| quantity(text, 1)),
            [1024, 3 << 29, 3_000_000_000, MAX_AMOUNT].map(Some)
        );
        assert_eq!(["", "Gi", "1x", "-1", "1ii"].map(|text| quantity(text, 1)), [None; 5]);
    }

    #[test]
    fn amounts_show_as_people_write_them() {
        assert_eq!([0, 250, 10_000, -1500].map(|amount| Unit::Millicores.show(amount)), ["0", "0.25", "10", "-1.5"]);
        assert_eq!(
            [0, 100, 3 << 29, -(10 << 20)].map(|amount| Unit::Bytes.show(amount)),
            ["0", "100", "1.5Gi", "-10Mi"]
        );
    }
}
