//! The writes that only the leader may perform, and their results.
//!
//! They travel between replicas as JSON, also between two releases during an upgrade, so no name in that JSON may change.

use std::{fmt::Display, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    base::{diagnostic::Diagnostic, rejection::Rejection},
    blocks::command::{BlockCommand, BlockOutcome},
    drain::command::DrainCommand,
    fleet::command::ReleaseCommand,
    intake::{
        migration::Movable,
        request::{Attribution, LeaseRequest},
    },
    lease::{LeaseId, OrderId},
    market::{
        command::MarketCommand,
        report::{MarketReport, OrderDecision},
    },
    record::{fleet::Release, market::MarketSpec, reservation::ReservationSpec},
    tuning::command::TuningCommand,
};

/// A request to change what is stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Write {
    Lease(Arc<LeaseRequest>),
    Reserve {
        order: OrderId,
        group_spec: String,
        lifetime: Duration,
    },
    #[serde(rename = "release")]
    CancelReservation(OrderId),
    /// A tuning command as a replica of an earlier release sends it, with no request id.
    Tune(TuningCommand),
    TuneOnce {
        request_id: String,
        command: TuningCommand,
    },
    Fleet(ReleaseCommand),
    /// A command or a question about the market. Only the leader knows the market, so reads go to it too.
    Market(MarketQuery),
    Node {
        name: String,
        command: DrainCommand,
    },
    Migrate {
        lease: LeaseId,
        what: Movable,
        names: Vec<String>,
        #[serde(default)]
        by: Attribution,
    },
    Block(BlockCommand),
}

/// The result of a [`Write`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Written {
    Lease(Accepted),
    Reserved(ReservationSpec),
    /// Whether there was a reservation to cancel.
    #[serde(rename = "released")]
    ReservationCancelled(bool),
    /// The resource version of the `Tuning` that has the command's effect.
    Tuned(u64),
    /// The resource version of the node that has the command's effect.
    Node(u64),
    Migrated,
    Block(BlockOutcome),
    Fleet(Box<ReleaseDecision>),
    Market(Box<MarketAnswer>),
}

/// The answer to a request about a lease, once it is stored.
#[derive(Serialize, Deserialize)]
pub(crate) struct Accepted {
    pub revision: u32,
    /// The generation of the lease's record that has the request's effect.
    pub generation: i64,
    pub changed: bool,
    pub warnings: Vec<Warning>,
}

/// A warning about a tenant's file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Warning {
    pub message: String,
    pub fix: String,
    /// The line and the column.
    pub position: Option<(usize, usize)>,
}

impl From<&Diagnostic> for Warning {
    fn from(warning: &Diagnostic) -> Self {
        Self { message: warning.message().into(), fix: warning.fix().into(), position: warning.position() }
    }
}

/// A fleet's release as a command leaves it.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReleaseDecision {
    pub release: Release,
    /// Whether the command changed more than the locations' credentials.
    pub changed: bool,
    pub warnings: Vec<String>,
}

/// What an operator wants to know about the market.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MarketQuery {
    /// The market's status, after the command if there is one.
    Status(Option<MarketCommand>),
    /// The decisions about an order, named by its id or its dseq. Empty text asks for the latest orders.
    Explain(String),
}

/// The answer to a [`MarketQuery`]. The fields that it did not ask for are empty.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MarketAnswer {
    pub report: MarketReport,
    /// The `Market` record.
    pub book: MarketSpec,
    pub decisions: Vec<OrderDecision>,
}

/// The rejection of a write whose outcome is not known.
pub(crate) fn unavailable(cause: impl Display) -> Rejection {
    Rejection::Unavailable(format!("the change may not be stored, so send it again: {cause}"))
}
