//! What the provider earns, by day and by owner.
//!
//! A lease pays its price for each block in which it is open, so income follows from heights alone. [`booking`] adds it to
//! the books up to a height, [`calendar`] says which day a height belongs to, and [`report`] sums the days up.

pub(crate) mod booking;
mod calendar;
pub(crate) mod report;
#[cfg(test)]
mod tests;
