//! An example of each key that an SDL must have. Where the file has names of its own, the example uses them.

use super::{
    foreign_key::{NAMES_FOR_COUNT, NAMES_FOR_MEMORY, NAMES_FOR_PORT, NAMES_FOR_STORAGE},
    written::{MAX_REPEATED_ITEMS, first_name, plain, word_under},
};
use crate::base::document::reader::{Field, Role};

/// The names that the examples give to a profile and a placement, if the file has none.
const PROFILE: &str = "small";
const PLACEMENT: &str = "anywhere";
const RESOURCES: &str = "resources: {cpu: {units: 1}, memory: {size: 1Gi}, storage: {size: 1Gi}}";

/// Writes the entry `key` for the mapping `owner`.
pub(super) fn entry(owner: Field<'_>, key: &str) -> Option<String> {
    if let Some(value) = under_foreign_key(owner, key) {
        return Some(format!("{key}: {value}"));
    }
    let value = match key {
        "profiles" => return Some(format!("profiles: {{{}, {}}}", compute(owner), placement(owner))),
        "compute" => return Some(compute(owner)),
        "placement" => return Some(placement(owner)),
        "deployment" => return deployment(owner),
        "resources" => return Some(RESOURCES.into()),
        "profile" => match owner.role {
            // Most files name a service's profile after the service.
            Role::Named { section: service } => plain(service)?,
            Role::Keyed | Role::Item => return None,
        },
        "version" => "\"2.0\"",
        "image" => "nginx:1.27",
        "port" => "80",
        "cpu" => "{units: 1}",
        "memory" | "storage" => "{size: 1Gi}",
        "size" => "1Gi",
        "units" | "count" => "1",
        "vendor" => "{nvidia: }",
        "denom" => "uact",
        "amount" => "1000",
        "kind" => "ip",
        "min_window" => "24h",
        _ => return None,
    };
    Some(format!("{key}: {value}"))
}

/// Writes the value of `key` that `owner` has under Compose's or Kubernetes's name for it.
fn under_foreign_key(owner: Field<'_>, key: &str) -> Option<String> {
    let under = |keys: [&str; 2]| keys.into_iter().find_map(|foreign| word_under(owner, foreign));
    Some(match key {
        "port" => under(NAMES_FOR_PORT)?.into(),
        "count" => under(NAMES_FOR_COUNT)?.into(),
        "memory" => format!("{{size: {}}}", under(NAMES_FOR_MEMORY)?),
        "storage" => format!("{{size: {}}}", under(NAMES_FOR_STORAGE)?),
        _ => return None,
    })
}

/// Writes a service's entry under `deployment`.
pub(in crate::sdl) fn deployment_of(
    service: &str,
    placement: Option<&str>,
    profile: Option<&str>,
    count: u32,
) -> String {
    let service = plain(service).unwrap_or("SERVICE");
    let placement = placement.unwrap_or(PLACEMENT);
    let profile = profile.unwrap_or(PROFILE);
    format!("{service}: {{{placement}: {{profile: {profile}, count: {count}}}}}")
}

/// Writes `compute`, with the profile that `owner` has a price for. `owner` is the file or its `profiles`.
fn compute(owner: Field<'_>) -> String {
    let priced = || first_name(owner.entries().get("placement")?.entries().iter().next()?.entries().get("pricing")?);
    format!("compute: {{{}: {{{RESOURCES}}}}}", priced().unwrap_or(PROFILE))
}

/// Writes `placement`, with a price for the first profile of `owner`.
fn placement(owner: Field<'_>) -> String {
    let profile = owner.entries().get("compute").and_then(first_name).unwrap_or(PROFILE);
    format!("placement: {{{PLACEMENT}: {{pricing: {{{profile}: {{denom: uact, amount: 1000}}}}}}}}")
}

/// Writes `deployment` for the file's first few services.
fn deployment(file: Field<'_>) -> Option<String> {
    let section = |key| file.entries().get("profiles")?.entries().get(key);
    let placement = section("placement").and_then(first_name);
    let entries = file.entries().get("services")?.entries().iter().take(MAX_REPEATED_ITEMS).map(|service| {
        let namesake = section("compute").and_then(|profiles| profiles.entries().get(service.key));
        let profile = namesake.and_then(|profile| plain(profile.key)).or_else(|| first_name(section("compute")?));
        deployment_of(service.key, placement, profile, 1)
    });
    Some(format!("deployment: {{{}}}", entries.collect::<Vec<_>>().join(", ")))
}
