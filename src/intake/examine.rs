//! Finds what would keep a file from being deployed as a new lease, with no cluster.

use crate::{
    base::diagnostic::{Diagnostic, Refusal},
    builder::Builder,
    lease::LeaseId,
    manifest::{Group, validate},
    record::revision,
    sdl::Document,
    settings::Settings,
};

/// Returns the errors and warnings about `document`, and about a new lease for each of `groups`, in file order.
pub(crate) fn examine<'a>(
    document: &Document,
    groups: impl IntoIterator<Item = &'a Group>,
    settings: &Settings,
) -> Vec<Diagnostic> {
    let lease = LeaseId::example();
    let manifest_bytes = document.manifest().to_json().len();
    // A revision holds the whole manifest, so then no group need be built.
    if let Err(too_large) = validate::check_lease_size(manifest_bytes) {
        return [document.warnings(), &[too_large]].concat();
    }
    document.place(groups.into_iter().map(|group| {
        let mut found = match Builder::new(&lease, group, settings).build() {
            Ok(built) => built.warnings,
            Err(Refusal(faults)) => return (group, faults),
        };
        // Each pod template holds the lease's numbers.
        let size = revision::first_revision_size(&LeaseId::longest_example(), group, manifest_bytes, settings);
        found.extend(validate::check_lease_size(size).err());
        (group, found)
    }))
}
