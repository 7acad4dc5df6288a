//! What the commands share: arguments, input, output, errors, and the way to the daemon.

pub(crate) mod args;
pub(crate) mod colour;
pub(crate) mod connection;
pub(crate) mod diagnostics;
pub(crate) mod error;
pub(crate) mod figures;
pub(crate) mod input;
pub(crate) mod output;
pub(crate) mod private_files;
pub(crate) mod setting_args;
pub(crate) mod signals;
pub(crate) mod spending;
pub(crate) mod table;
