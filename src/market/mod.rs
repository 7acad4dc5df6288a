//! The market's decisions: whether to bid and at what price, when to withdraw or close, and what may be spent.
//!
//! All of it is pure. The loop that asks the chain, calls these functions and sends transactions is
//! [`crate::controllers::market`].
//!
//! | Question | Module |
//! |---|---|
//! | Is this order one for us? | [`rules`] |
//! | **What is a bid's price?** | [`price`] |
//! | What does a transaction cost? | [`gas`] |
//! | May we spend that? | [`budget`] |
//! | When is a lease withdrawn from, or ended? | [`duties`] |
//! | What does an operator's close do to a lease that is paid for? | [`closing`] |
//!
//! The rest is the data that they work on. [`facts`] and [`news`] come from the chain, a [`message`] goes to it, and a
//! [`refusal`] may come back. A [`command`] comes from the operator, and a [`report`] goes to them. The *market record*
//! is the `Market` object of [`crate::record::market`], which keeps what the chain cannot tell the next leader.

pub(crate) mod budget;
pub(crate) mod closing;
pub(crate) mod command;
pub(crate) mod duties;
pub(crate) mod facts;
pub(crate) mod funds;
pub(crate) mod gas;
pub(crate) mod message;
pub(crate) mod news;
pub(crate) mod price;
pub(crate) mod refusal;
pub(crate) mod report;
pub(crate) mod rules;
#[cfg(test)]
mod tests;
