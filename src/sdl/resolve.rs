//! Looks up the service, profile, placement and price that each `deployment` entry names.

use std::collections::{BTreeMap, HashSet};

use super::{
    compute::ComputeProfile,
    placement::{DENOMINATION_FIX, PlacementProfile, ProfilePrice},
    sections::{DeploymentEntry, Reference, Sections, refuse_as_too_large},
    service::DeclaredService,
};
use crate::{
    base::{
        diagnostic::{printable, quote},
        document::{MAX_EXPANSION_BYTES, reader::DocumentReader},
    },
    manifest::{MAX_SERVICES, validate},
};

/// A `deployment` entry with the definitions that it names.
pub(super) struct ResolvedEntry<'a> {
    pub entry: &'a DeploymentEntry<'a>,
    pub declared: &'a DeclaredService<'a>,
    pub profile: &'a ComputeProfile,
    pub placement: &'a PlacementProfile<'a>,
    pub pricing: &'a ProfilePrice,
}

impl<'a> ResolvedEntry<'a> {
    /// Returns roughly how many bytes the entry adds to the manifest and the group specs.
    fn weight(&self) -> usize {
        self.declared.weight() + self.profile.weight + self.placement.weight + self.pricing.price.denom.len()
    }

    fn sort_key(&self) -> (&'a str, &'a str) {
        (self.entry.placement.name, self.entry.service.name)
    }
}

/// Returns the entries whose names all resolve, by placement and then by service. Past a size limit it returns none.
pub(super) fn entries<'a>(reader: &mut DocumentReader, sections: &'a Sections<'a>) -> Vec<ResolvedEntry<'a>> {
    if !sections.complete {
        return Vec::new();
    }
    if sections.deployments.len() > MAX_SERVICES {
        reader.notes.push(validate::too_many_services().at(sections.deployment_span));
        return Vec::new();
    }
    let mut resolved: Vec<_> =
        sections.deployments.iter().filter_map(|entry| resolve(reader, sections, entry)).collect();
    if resolved.iter().map(ResolvedEntry::weight).sum::<usize>() > MAX_EXPANSION_BYTES {
        refuse_as_too_large(reader, sections.deployment_span);
        return Vec::new();
    }
    resolved.sort_by_key(ResolvedEntry::sort_key);
    resolved.dedup_by_key(|member| member.sort_key());
    if !resolved.is_empty() {
        check_services(reader, sections);
        check_denominations(reader, &resolved);
    }
    resolved
}

fn resolve<'a>(
    reader: &mut DocumentReader,
    sections: &'a Sections<'a>,
    entry: &'a DeploymentEntry<'a>,
) -> Option<ResolvedEntry<'a>> {
    // All three are looked up before any is given up on, so that each undefined name is reported.
    let declared = look_up(reader, &sections.services, entry.service, "services");
    let profile = look_up(reader, &sections.profiles, entry.profile, "profiles.compute");
    let placement = look_up(reader, &sections.placements, entry.placement, "profiles.placement")?;
    Some(ResolvedEntry {
        entry,
        declared: declared?,
        profile: profile?,
        placement,
        pricing: look_up_price(reader, placement, entry)?,
    })
}

/// Finds a name among the `definitions` of `section`, and notes an error if it is not there.
fn look_up<'a, T>(
    reader: &mut DocumentReader,
    definitions: &'a BTreeMap<&str, T>,
    reference: Reference<'_>,
    section: &str,
) -> Option<&'a T> {
    let found = definitions.get(reference.name);
    if found.is_none() {
        let fix = reader.notes.suggest(reference.name, definitions.keys().copied(), "define it there");
        reader.error(reference.span, format!("{} is not defined under `{section}`", quote(reference.name)), fix);
    }
    found
}

/// Finds the price of an entry's profile in its placement, and notes an error if there is none.
fn look_up_price<'a>(
    reader: &mut DocumentReader,
    placement: &'a PlacementProfile<'a>,
    entry: &DeploymentEntry<'a>,
) -> Option<&'a ProfilePrice> {
    let found = placement.prices.get(entry.profile.name);
    if found.is_none() {
        let profile = quote(entry.profile.name);
        let placement = quote(entry.placement.name);
        let price = format!("{}: {{denom: uact, amount: 1000}}", printable(entry.profile.name));
        let fix = format!("add `{price}` under the placement's `pricing`");
        reader.error(entry.profile.span, format!("placement {placement} has no pricing for profile {profile}"), fix);
    }
    found
}

/// Warns of services that are not deployed, and of ports that are exposed to a service that does not exist.
fn check_services(reader: &mut DocumentReader, sections: &Sections<'_>) {
    let deployed: HashSet<&str> = sections.deployments.iter().map(|entry| entry.service.name).collect();
    for (name, declared) in &sections.services {
        if !deployed.contains(name) {
            let message = format!("service {} is not under `deployment`, so it does not run", quote(name));
            reader.warn(declared.field.key_span(), message, "add it there, or remove it");
        }
        for target in &declared.targets {
            let peer = target.expose.service.as_str();
            if !peer.is_empty() && !sections.services.contains_key(peer) {
                let message = format!("there is no service {}", quote(peer));
                reader.warn(target.peer_span, message, "name one under `services`");
            }
        }
    }
}

/// Checks that all the prices in use have one denomination.
fn check_denominations(reader: &mut DocumentReader, resolved: &[ResolvedEntry<'_>]) {
    let mut pricings = resolved.iter().map(|member| member.pricing).filter(|pricing| !pricing.price.denom.is_empty());
    let Some(first) = pricings.next() else { return };
    if let Some(other) = pricings.find(|pricing| pricing.price.denom != first.price.denom) {
        reader.error(other.span, "the prices have different denominations", DENOMINATION_FIX);
    }
}
