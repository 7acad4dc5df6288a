//! Free bytes in each storage class, and where they are.

use std::collections::{BTreeMap, BTreeSet};

use crate::{observed::node::Node, resources::shape::Topology};

/// What can still be claimed in one place.
#[derive(Debug, Clone, Default)]
struct Stock {
    /// Can be cut to any size.
    bytes: i64,
    /// Each can be taken only whole; smallest first.
    volumes: Vec<i64>,
}

impl Stock {
    fn largest(&self) -> i64 {
        self.bytes.max(self.volumes.last().copied().unwrap_or(i64::MIN))
    }

    fn take(&mut self, bytes: i64) {
        let smallest = self.volumes.partition_point(|volume| *volume < bytes);
        if smallest < self.volumes.len() {
            self.volumes.remove(smallest);
        } else {
            self.bytes = self.bytes.saturating_sub(bytes);
        }
    }
}

/// One class's stock. A class that provisions and reports nothing has none, and no limit.
#[derive(Debug, Clone, Default)]
pub(super) struct Store<'a> {
    /// The label keys that places are told apart by.
    keys: BTreeSet<Vec<&'a str>>,
    stocks: BTreeMap<Vec<(&'a str, &'a str)>, Stock>,
}

impl<'a> Store<'a> {
    /// Makes the class limited, even if `bytes` is 0.
    pub fn add_space(&mut self, topology: &'a Topology, bytes: i64) {
        let stock = self.stock(topology);
        stock.bytes = stock.bytes.saturating_add(bytes);
    }

    pub fn add_volume(&mut self, topology: &'a Topology, bytes: i64) {
        let volumes = &mut self.stock(topology).volumes;
        volumes.insert(volumes.partition_point(|volume| *volume <= bytes), bytes);
    }

    fn stock(&mut self, topology: &'a Topology) -> &mut Stock {
        self.keys.insert(topology.keys().map(String::as_str).collect());
        self.stocks.entry(topology.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()).or_default()
    }

    pub fn is_limited(&self) -> bool {
        !self.stocks.is_empty()
    }

    pub fn free(&self) -> i64 {
        self.stocks
            .values()
            .flat_map(|stock| stock.volumes.iter().chain([&stock.bytes]))
            .fold(0, |sum, b| sum.saturating_add(*b))
    }

    /// The place within `node`'s reach that can give the largest claim, and that size.
    fn best_for(&self, node: &'a Node) -> Option<(i64, Vec<(&'a str, &'a str)>)> {
        let place =
            |keys: &Vec<&'a str>| keys.iter().map(|key| Some((*key, node.labels.get(*key)?.as_str()))).collect();
        let places = self.keys.iter().filter_map(place);
        places.filter_map(|place: Vec<_>| Some((self.stocks.get(&place)?.largest(), place))).max()
    }

    /// The largest claim that a pod on `node` could get.
    pub fn largest_for(&self, node: &'a Node) -> i64 {
        if self.is_limited() { self.best_for(node).map_or(0, |(largest, _)| largest) } else { i64::MAX }
    }

    /// Whether a pod on `node` could get all of these claims.
    pub fn has_room(&self, node: &'a Node, claims: &[i64]) -> bool {
        let Some((largest, place)) = self.best_for(node) else { return !self.is_limited() };
        if let [only] = claims {
            return largest >= *only;
        }
        let mut stock = self.stocks.get(&place).cloned().unwrap_or_default();
        claims.iter().all(|bytes| {
            let is_there = stock.largest() >= *bytes;
            stock.take(*bytes);
            is_there
        })
    }

    /// Takes a claim, into deficit if need be.
    pub fn take(&mut self, node: &'a Node, bytes: i64) {
        if let Some(stock) = self.best_for(node).and_then(|(_, place)| self.stocks.get_mut(&place)) {
            stock.take(bytes);
        }
    }
}
