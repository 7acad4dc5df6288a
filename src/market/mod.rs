//! Whether to bid and at what price, when to withdraw or close, and what may be spent. `market` asks and acts.

pub(crate) mod budget;
pub(crate) mod closing;
pub(crate) mod command;
pub(crate) mod duties;
pub(crate) mod facts;
pub(crate) mod message;
pub(crate) mod price;
pub(crate) mod report;
pub(crate) mod rules;
#[cfg(test)]
mod tests;
