//! Changes commit levels on a live cluster. Pure.
//!
//! `command` turns what the operator asks into the next `Tuning` record. `driver` takes the record's change through
//! its waves: `shift` rewrites each lease's own record by its `effect`, and `gate` judges how its pods took it.
//! `forecast` shows the same effects beforehand.

#[cfg(test)]
mod benchmark;
pub(crate) mod command;
pub(crate) mod driver;
pub(crate) mod effect;
pub(crate) mod forecast;
pub(crate) mod health;
pub(crate) mod lease_move;
#[cfg(test)]
mod tests;

pub(crate) use lease_move as shift;

use std::sync::Arc;

use crate::observed::lease::Observed;

/// Every lease, with its namespace.
pub(crate) type Leases = [(String, Arc<Observed>)];
