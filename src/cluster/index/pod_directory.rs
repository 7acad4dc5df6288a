//! Finds a lease by a pod's address, and remembers the pods that have just gone.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    net::IpAddr,
    time::{Duration, Instant},
};

use crate::{lease::LeaseNamespace, observed::pod::Pod};

/// How long a deleted pod is remembered. It is longer than a token counts as too new for its pod to be known.
const REMEMBER_GONE_FOR: Duration = Duration::from_mins(2);

/// The leases' live pods by address, and the uids of those that have just gone.
#[derive(Default)]
pub(super) struct PodDirectory {
    /// The lease and the uid of each live pod.
    by_address: HashMap<IpAddr, Vec<(LeaseNamespace, String)>>,
    gone: HashSet<String>,
    /// The uids in `gone` with the time that each went, oldest first.
    gone_in_order: VecDeque<(Instant, String)>,
}

impl PodDirectory {
    /// Notes that a pod of `lease` has appeared, changed, been replaced under the same name, or gone.
    pub fn replace(&mut self, lease: &LeaseNamespace, old: Option<&Pod>, new: Option<&Pod>) {
        if let Some(old) = old
            && let Some(address) = old.ip
        {
            let holders = self.by_address.entry(address).or_default();
            holders.retain(|(_, uid)| *uid != old.uid);
            if holders.is_empty() {
                self.by_address.remove(&address);
            }
        }
        if let Some(new) = new
            && new.is_live()
            && let Some(address) = new.ip
        {
            self.by_address.entry(address).or_default().push((lease.clone(), new.uid.clone()));
        }
        if let Some(old) = old.filter(|old| new.is_none_or(|new| new.uid != old.uid)) {
            self.gone.insert(old.uid.clone());
            self.gone_in_order.push_back((Instant::now(), old.uid.clone()));
        }
        while let Some((_, uid)) = self.gone_in_order.pop_front_if(|(since, _)| since.elapsed() > REMEMBER_GONE_FOR) {
            self.gone.remove(&uid);
        }
    }

    /// The lease and the uid of each live pod that has `address`.
    pub fn at(&self, address: IpAddr) -> &[(LeaseNamespace, String)] {
        self.by_address.get(&address).map_or(&[], Vec::as_slice)
    }

    pub fn has_just_gone(&self, uid: &str) -> bool {
        self.gone.contains(uid)
    }
}
