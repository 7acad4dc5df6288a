//! Clients of a daemon's operator API: for the command line, for the library, and for a fleet's other locations.

mod convert;
pub(crate) mod dial;
pub(crate) mod fleet;
pub(crate) mod library;
pub(crate) mod proto;
pub(crate) mod usage;
