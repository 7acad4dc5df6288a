//! The decisions about the provider's own standing on chain: its record, its certificate, and the AKT for its fees.
//!
//! [`crate::controllers::provider`] carries them out, for the daemon and for the commands alike.
//!
//! | Question | Module |
//! |---|---|
//! | What should the record say? | [`record`], with [`hardware`] for its GPUs and storage |
//! | Is a certificate still good? | [`certificate`]; [`own_certificate`] makes a new one |
//! | Should ACT be burnt for fees? | [`top_up`] |

pub(crate) mod certificate;
pub(crate) mod hardware;
pub(crate) mod message;
pub(crate) mod own_certificate;
pub(crate) mod record;
#[cfg(test)]
mod tests;
pub(crate) mod top_up;
