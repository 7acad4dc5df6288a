//! The provider as an OpenID Connect issuer, which vouches for its tenants' pods to services such as Vault and AWS.
//!
//! [`keys`] says which key signs and when the next is due, [`claims`] what a token says, and [`discovery`] what a verifier
//! reads. The leader makes the keys, the metadata service signs, and the gateway publishes.

pub(crate) mod claims;
pub(crate) mod discovery;
pub(crate) mod keys;
