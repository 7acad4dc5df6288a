//! Why a set of settings cannot be used.

use std::fmt;

use super::{conflicts::Conflict, table, value_error::ValueError};
use crate::base::diagnostic::quote;

/// Settings that cannot be used. Displays one line for each, with its name and the fix.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.lines().join("\n"))]
pub struct SettingsError(pub(super) Vec<SettingError>);

impl SettingsError {
    fn lines(&self) -> Vec<String> {
        self.0.iter().map(ToString::to_string).collect()
    }
}

impl fmt::Debug for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A `main` that returns this error prints this form, so it shows the fixes and cuts the values short.
        f.debug_tuple("SettingsError").field(&self.lines()).finish()
    }
}

/// One thing that is wrong with the settings.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum SettingError {
    #[error("unknown setting {}: {}", quote(.name), table::fix_for_unknown(.name))]
    Unknown { name: String },
    #[error("invalid {name} {} ({origin}): {source}", quote(.value))]
    Invalid { name: &'static str, value: String, origin: String, source: ValueError },
    /// One source gives both a setting and its alias, with different values.
    #[error("{name} and {alias} disagree: give only one")]
    AliasDisagrees { name: &'static str, alias: &'static str },
    #[error(transparent)]
    Conflict(#[from] Conflict),
}
