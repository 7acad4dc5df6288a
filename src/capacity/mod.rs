//! What the cluster has to sell, and whether a lease fits. There is no I/O here.
//!
//! Totals cannot answer that: 2 free CPUs on each of two nodes hold no replica that needs 4. So this module simulates
//! kube-scheduler on a copy of the cluster's state.
//!
//! ```text
//! nodes, storage, others' pods ─▶ objects ─────┐                           ┌▶ fit
//! each lease ───────────────────▶ allocation ──┼▶ ledger ─▶ projection ────┤
//! each bid ─────────────────────▶ reservation ─┘                           └▶ inventory
//! ```
//!
//! # The model
//!
//! 1. The [`ledger`] is the counterpart of the scheduler's cache. It follows the cluster's objects ([`ledger_object`]), each
//!    lease's [`allocation`] and each bid's [`reservation`]. It keeps running sums, so a question costs time in the
//!    nodes and not in the leases. A lease that was admitted, and whose record is not seen yet, is *assumed*.
//! 2. For each question, a [`cluster_snapshot`] is taken of what is free on each node and in each [`storage`] class.
//! 3. A replica that was admitted or reserved and has no node yet is *pending*. The [`projection`] puts all of those on
//!    the snapshot's nodes with the simulated [`scheduler`]. One that finds no node is *unschedulable*.
//! 4. [`fit`] takes a new lease's [`demand`], finds its [`group_hardware`], makes its [`gpu_choice`], checks the
//!    cluster-wide [`pools`], and schedules its replicas too.
//!    The real scheduler takes pods in no fixed order and breaks ties at random, so
//!    [`contention`] also tries bad luck in both. Each reason for a refusal is a [`shortfall`].
//!    What is [`undeliverable`] is not sold, whatever the room.
//! 5. The [`inventory`] reports the same projection as figures.
//! 6. Before a pod is stopped, the same simulation says whether an update's [`successors`] have room, or the replicas
//!    of an [`evacuation`].
//!
//! Beside the model stand [`node_labels`], which finds the labels that a node lacks, and [`library`], the public
//! interface.

pub(crate) mod allocation;
mod ceph;
mod cluster_snapshot;
mod contention;
pub(crate) mod demand;
pub(crate) mod evacuation;
pub(crate) mod fit;
pub(crate) mod gpu_choice;
mod gpu_names;
pub(crate) mod group_hardware;
pub(crate) mod inventory;
pub(crate) mod lease_allocation;
pub(crate) mod ledger;
pub(crate) mod ledger_object;
pub(crate) mod library;
pub(crate) mod node_labels;
mod pools;
mod projection;
pub(crate) mod reservation;
mod scheduler;
#[cfg(test)]
mod scheduler_model;
mod scoring;
pub(crate) mod shortfall;
mod storage;
pub(crate) mod successors;
pub(crate) mod supply;
#[cfg(test)]
mod supply_tests;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod undeliverable;
