//! Shows the commit levels that the cluster has stored among the settings, which they override.

use crate::{
    record::tuning::{Levels, TUNING_NAME},
    settings::{Settings, layers::EffectiveSetting, table},
};

/// Rewrites the row of each commit level that is `stored`, and the rows of its aliases.
pub(crate) fn show_stored_levels(rows: &mut [EffectiveSetting], stored: Levels) {
    let mut settings = Settings::default();
    settings.commit = stored.over(settings.commit);
    for (resource, _) in stored.named().into_iter().filter(|(_, level)| level.is_some()) {
        let name = format!("{resource}-commit-level");
        for definition in table::all().filter(|definition| definition.alias_of.unwrap_or(definition.name) == name) {
            if let Some(row) = rows.iter_mut().find(|row| row.name == definition.name) {
                row.source = format!("cluster (Tuning {TUNING_NAME}), over {} from {}", row.value, row.source);
                row.value = (definition.show)(&settings);
            }
        }
    }
}
