//! Which version of each object the index has, so that a late message never replaces a newer one.

use std::collections::HashMap;

use crate::lease::LeaseNamespace;

/// How an object reached the index.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    List,
    Watch,
    /// The answer to a request of ours that read it.
    Read,
    /// The answer to our apply.
    Write,
}

/// The namespace and name of an object.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct NamespacedName {
    pub namespace: String,
    pub name: String,
}

/// The versions of one source's objects.
#[derive(Default)]
pub(super) struct SourceTable {
    pub rows: HashMap<NamespacedName, Row>,
    /// The version of the last listing, or of the watch's last event since. No reply up to it is news.
    pub watched_to: u64,
    /// The number of the latest listing. A row that it did not touch is gone.
    listing: u32,
}

/// What the index last heard of one object.
pub(super) struct Row {
    /// The namespace of the lease that it belongs to. `None` if it belongs to the cluster as a whole.
    pub lease: Option<LeaseNamespace>,
    pub version: u64,
    /// The listing that was the latest when the row was written.
    listing: u32,
    origin: Origin,
}

impl SourceTable {
    pub fn insert(&mut self, key: NamespacedName, lease: Option<LeaseNamespace>, version: u64, origin: Origin) {
        self.rows.insert(key, Row { lease, version, listing: self.listing, origin });
    }

    /// Whether the table knows this version of an object already, or something later.
    pub fn is_past(&self, key: &NamespacedName, version: u64, origin: Origin) -> bool {
        let row = self.rows.get(key);
        match origin {
            // The watch has told us of this version already, and perhaps of the object's deletion.
            Origin::Read | Origin::Write => version <= self.watched_to || row.is_some_and(|row| version <= row.version),
            // A listing overrules every row from before it, since versions go back when etcd is restored.
            Origin::List | Origin::Watch => row.is_some_and(|row| row.listing == self.listing && version < row.version),
        }
    }

    pub fn begin_listing(&mut self) {
        self.listing += 1;
    }

    /// Ends a listing at the list's own `version`, and gives the objects that it shows to be gone.
    pub fn end_listing(&mut self, version: u64) -> Vec<NamespacedName> {
        self.watched_to = version;
        self.rows.iter().filter(|(_, row)| self.has_lost(row)).map(|(key, _)| key.clone()).collect()
    }

    /// Whether the listing that has just ended shows that the row's object is gone.
    fn has_lost(&self, row: &Row) -> bool {
        let is_newer_than_listing = row.version > self.watched_to;
        row.listing != self.listing || (row.origin != Origin::List && !is_newer_than_listing)
    }
}
