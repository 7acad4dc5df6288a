//! Reaches a fleet's locations, each through its own operator API. The decisions are in [`crate::fleet`].

pub(crate) mod kubeconfig;
pub(crate) mod locations;
mod messages;
