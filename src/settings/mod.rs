//! An operator's settings: what they are, how they are parsed, and which source wins.
//!
//! | File | Holds |
//! |---|---|
//! | [`table`] | One row for each setting: its name, its field, its parser and its help text |
//! | [`model`] | [`Settings`] and its defaults; [`commit`], [`dns`], [`gateway`], [`identity`], [`market`], [`metadata`], [`policies`], [`provider`] and [`usage`] hold further sections |
//! | [`value`], [`value_error`] | The parsers that settings share, and why one refuses a value |
//! | [`layers`] | Flag over environment over config file over default |
//! | [`conflicts`] | The rules that span several settings |
//! | [`error`] | All that is wrong with the settings, as one error |
//!
//! # Adding a setting
//!
//! 1. Add a field to the struct of its section, such as [`RoutingSettings`], and a value to that struct's default.
//! 2. Add a `setting!` row to the matching list in [`table`]:
//!
//!    ```text
//!    //       name             placeholder  field                  parser
//!    setting!("hostname-hold", "DURATION",  routing.hostname_hold, time::parse_duration,
//!        "How long a hostname that a lease has given up stays its owner's"),
//!    ```
//!
//!    The row alone gives the flag `--hostname-hold`, the variables `AKASH_HOSTNAME_HOLD` and `AP_HOSTNAME_HOLD`, the key
//!    in the config file, the `--help` text and the line in `leasehold settings`. If the Go provider has the setting,
//!    use its name. A row in `COMMIT` or `PODS` counts as shaping pod templates: see [`table::pod_shaping`].
//! 3. For a new kind of value, write a parser in [`value`] with a [`value_error::ValueError`] variant that says what to
//!    write instead, and implement [`value::ShowValue`].
//! 4. If it is valid only together with another setting, add a rule to [`conflicts`].
//! 5. List it in `docs/operators/settings.md` and in the chart's `values.schema.json`. Tests fail until it is in both.

mod chart_values;
pub(crate) mod commit;
mod conflicts;
pub(crate) mod dns;
mod error;
pub(crate) mod gateway;
pub(crate) mod hardware;
pub(crate) mod identity;
pub(crate) mod layers;
pub(crate) mod market;
pub(crate) mod metadata;
mod model;
pub(crate) mod policies;
pub(crate) mod provider;
pub(crate) mod table;
pub(crate) mod usage;
pub(crate) mod value;
pub(crate) mod value_error;

pub use error::SettingsError;
pub use model::Settings;
pub(crate) use model::{DaemonSettings, NetworkSettings, RoutingSettings};
