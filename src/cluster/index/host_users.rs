//! Finds the leases that use a hostname.

use std::collections::{BTreeSet, HashMap};

use crate::{cluster::source::WatchSource, lease::LeaseNamespace, observed::lease::Observed};

/// A lease that has a route for a host, or whose record names it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct HostUser {
    /// The source of the route or the record.
    pub source: WatchSource,
    /// The lease's namespace.
    pub lease: LeaseNamespace,
}

/// The users of each host. Routes count, because a route outlives a lost ProviderHost.
#[derive(Default)]
pub(super) struct HostUsers(HashMap<String, BTreeSet<HostUser>>);

impl HostUsers {
    pub fn of(&self, host: &str) -> impl Iterator<Item = &HostUser> {
        self.0.get(host).into_iter().flatten()
    }

    /// Notes that `user` has gone from using the `old` hosts to using the `new` ones.
    pub fn replace(&mut self, user: &HostUser, old: &[String], new: Vec<String>) {
        for host in old {
            let Some(users) = self.0.get_mut(host) else { continue };
            users.remove(user);
            if users.is_empty() {
                self.0.remove(host);
            }
        }
        for host in new {
            self.0.entry(host).or_default().insert(user.clone());
        }
    }
}

/// The hosts that a lease uses through its object of this source and name.
pub(super) fn hosts_used(lease: &Observed, source: WatchSource, name: &str) -> Vec<String> {
    match source {
        WatchSource::Tenancies => {
            let Some(record) = lease.readable_record() else { return Vec::new() };
            let released = record.spec.released.iter().map(|released| &released.host);
            record.spec.hosts.iter().chain(released).cloned().collect()
        }
        // A route has its host as its name.
        WatchSource::Objects(kind) if kind.is_route() && lease.objects.contains_key(&(kind, name.into())) => {
            vec![name.into()]
        }
        _ => Vec::new(),
    }
}
