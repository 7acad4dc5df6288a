//! When each host is looked up next.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::state;
use crate::{
    base::time::add_duration, lease::LeaseNamespace, observed::lease::Leases, record::domain::Pointing,
    settings::Settings,
};

/// The most leases whose hosts are being looked up at once.
const MAX_LEASES_AT_ONCE: usize = 32;
/// The most hosts of one lease that are being looked up at once. A tenant whose DNS hangs takes no more than this.
const MAX_HOSTS_AT_ONCE: usize = 4;
/// How many times as long a host that is in order waits for its next look-up.
const SETTLED_FACTOR: u32 = 10;

/// When each lease's hosts were last looked up. It is not stored: a new leader looks every host up once.
#[derive(Default)]
pub(crate) struct Schedule(HashMap<LeaseNamespace, BTreeMap<String, Timestamp>>);

impl Schedule {
    /// Picks the hosts to look up now, by lease, with those leases first whose last turn is longest ago. The `busy` leases have
    /// look-ups under way.
    pub fn take_due(
        &mut self,
        leases: &Leases,
        busy: &[&LeaseNamespace],
        settings: &Settings,
        now: Timestamp,
    ) -> Vec<(LeaseNamespace, Vec<String>)> {
        let mut earlier = std::mem::take(&mut self.0);
        let mut due_leases = Vec::new();
        for (namespace, observed) in leases {
            let Some(record) = observed.readable_record() else { continue };
            let hosts = state::checked_hosts(observed, record, settings);
            let mut asked_at = earlier.remove(namespace).unwrap_or_default();
            // A lease does not get ahead of the others by replacing its hosts with new ones.
            let last_turn = asked_at.values().max().copied();
            asked_at.retain(|host, at| hosts.contains(&host.as_str()) || Some(*at) == last_turn);
            let due_at = |host: &str| {
                let status = state::of(host, observed, record);
                let factor = if status.dns == Pointing::Here && !status.contested { SETTLED_FACTOR } else { 1 };
                let period = settings.dns.recheck.saturating_mul(factor);
                asked_at.get(host).map_or(Timestamp::MIN, |at| add_duration(*at, period))
            };
            let mut due: Vec<_> = hosts.iter().map(|host| (due_at(host), *host)).filter(|(at, _)| *at <= now).collect();
            due.sort();
            due.truncate(MAX_HOSTS_AT_ONCE);
            if !due.is_empty() && !busy.contains(&namespace) {
                due_leases.push((last_turn, namespace, due));
            }
            if !asked_at.is_empty() {
                self.0.insert(namespace.clone(), asked_at);
            }
        }

        due_leases.sort();
        due_leases.truncate(MAX_LEASES_AT_ONCE.saturating_sub(busy.len()));
        let mut picked = Vec::new();
        for (_, namespace, due) in due_leases {
            let hosts: Vec<String> = due.into_iter().map(|(_, host)| host.into()).collect();
            self.0.entry(namespace.clone()).or_default().extend(hosts.iter().map(|host| (host.clone(), now)));
            picked.push((namespace.clone(), hosts));
        }
        picked
    }
}
