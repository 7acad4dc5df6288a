//! Finds the JSON form of a manifest that has the hash on chain.
//!
//! Protobuf cannot tell an absent list from an empty one, and the hash can. So the forms that an SDL could have given
//! are tried against the hash.

use sha2::{Digest, Sha256};

use crate::manifest::Manifest;

/// The most JSON that one search hashes.
const MAX_HASHED_BYTES: usize = 16 << 20;
/// The least that one form counts for against that limit.
const MIN_FORM_BYTES: usize = 4096;

/// A kind of list that an SDL may give as null or as `[]`.
#[derive(Clone, Copy)]
enum NullableList {
    Args,
    Command,
    Env,
    Hosts,
    Expose,
    Mounts,
}

impl NullableList {
    const COUNT: u32 = 6;

    /// Whether this kind is in a set that has one bit for each kind.
    fn is_in(self, kinds: u32) -> bool {
        kinds & (1 << self as u32) != 0
    }
}

/// The JSON of `manifest` whose SHA-256 is `hash`. If none is found it is the usual form, which intake then refuses.
pub(super) fn json_with_hash(manifest: &Manifest, hash: &[u8]) -> String {
    let usual = manifest.to_json();
    let (_, empty_lists) = swap_empty_lists(manifest, |_, _| false);

    // First come the forms in which all lists of a kind are alike.
    let by_kind = (0..1 << NullableList::COUNT).map(|kinds| swap_empty_lists(manifest, |kind, _| kind.is_in(kinds)));
    // Then each list is swapped alone, and then each two.
    let pairs = (0..empty_lists).flat_map(|gap| (gap..empty_lists).map(move |second| [second - gap, second]));
    let by_position = pairs.map(|pair| swap_empty_lists(manifest, |_, position| pair.contains(&position)));

    let max_forms = 1 + MAX_HASHED_BYTES / usual.len().max(MIN_FORM_BYTES);
    let mut forms = by_kind.chain(by_position).take(max_forms).map(|(form, _)| form.to_json());
    forms.find(|json| Sha256::digest(json)[..] == *hash).unwrap_or(usual)
}

/// Copies a manifest, swapping null and `[]` in each empty list that `is_swapped` picks by its kind and its position
/// among all empty lists. Also returns the number of those.
fn swap_empty_lists(manifest: &Manifest, is_swapped: impl Fn(NullableList, usize) -> bool) -> (Manifest, usize) {
    let mut manifest = manifest.clone();
    let mut swapper = ListSwapper { is_swapped, empty_lists: 0 };
    for service in manifest.groups.iter_mut().flat_map(|group| &mut group.services) {
        swapper.visit(&mut service.args, NullableList::Args);
        swapper.visit(&mut service.command, NullableList::Command);
        swapper.visit(&mut service.env, NullableList::Env);
        for expose in service.expose.iter_mut().flatten() {
            swapper.visit(&mut expose.hosts, NullableList::Hosts);
        }
        swapper.visit(&mut service.expose, NullableList::Expose);
        if let Some(params) = &mut service.params {
            swapper.visit(&mut params.storage, NullableList::Mounts);
        }
    }
    (manifest, swapper.empty_lists)
}

/// Counts the empty lists of a manifest, and swaps the form of some.
struct ListSwapper<F> {
    is_swapped: F,
    empty_lists: usize,
}

impl<F: Fn(NullableList, usize) -> bool> ListSwapper<F> {
    fn visit<T>(&mut self, list: &mut Option<Vec<T>>, kind: NullableList) {
        if list.as_ref().is_some_and(|items| !items.is_empty()) {
            return;
        }
        if (self.is_swapped)(kind, self.empty_lists) {
            *list = if list.is_none() { Some(Vec::new()) } else { None };
        }
        self.empty_lists += 1;
    }
}
