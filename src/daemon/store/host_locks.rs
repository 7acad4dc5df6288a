//! Lets one request at a time reserve a hostname. Requests for other hostnames do not wait for it.

use std::collections::HashSet;

use tokio::sync::watch;

/// The hostnames that requests are reserving now.
#[derive(Default)]
pub(super) struct HostLocks(watch::Sender<HashSet<String>>);

/// The lock on some hostnames. Dropping it frees them.
pub(super) struct HostGuard<'a> {
    locks: &'a HostLocks,
    hosts: Vec<String>,
}

impl HostLocks {
    /// Waits until all of `hosts` are free, and locks them in one step.
    pub async fn lock(&self, hosts: Vec<String>) -> HostGuard<'_> {
        let mut changes = self.0.subscribe();
        let try_lock = |locked: &mut HashSet<String>| {
            let are_free = !hosts.iter().any(|host| locked.contains(host));
            if are_free {
                locked.extend(hosts.iter().cloned());
            }
            are_free
        };
        while !self.0.send_if_modified(try_lock) {
            // The sender outlives this call, so there is no error.
            let _ = changes.changed().await;
        }
        HostGuard { locks: self, hosts }
    }
}

impl Drop for HostGuard<'_> {
    fn drop(&mut self) {
        self.locks.0.send_modify(|locked| {
            for host in &self.hosts {
                locked.remove(host);
            }
        });
    }
}
