//! Looks up tenants' own domains, and moves a host to its proven owner.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use futures::future::{join, join_all};
use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    task::{JoinError, JoinSet},
    time::{Instant, sleep},
};

use crate::{
    base::{rejection::Rejection, request_id::new_request_id},
    daemon::{
        Daemon,
        reader::Reader,
        supervisor::{Controller, RunsOn},
        writer::Writer,
    },
    domains::{
        ownership::{self, NamedOwners, Transfer},
        pointing,
        schedule::Schedule,
        state,
    },
    intake::request::{Attribution, LeaseCommand, LeaseRequest},
    lease::{LeaseId, LeaseNamespace},
    net::dns::{LookupError, Resolver},
    record::{
        audit::Actor,
        domain::{DomainStatus, Ownership, Pointing},
        tenancy::TenancySpec,
    },
    settings::dns::DnsTarget,
};

/// The time between two passes while there are look-ups to start or to wait for.
const PERIOD: Duration = Duration::from_millis(500);
/// Otherwise there are this many passes in each `dns-recheck`, since each goes through every lease.
const IDLE_PASSES_PER_RECHECK: u32 = 20;
/// The longest time between two passes, which is how long a new host may wait for its first look-up.
const MAX_IDLE_PERIOD: Duration = Duration::from_secs(3);
/// The least time between two warnings about failed look-ups. Any tenant can make its own fail.
const WARNING_PERIOD: Duration = Duration::from_mins(5);

/// Keeps the state of each tenant's domain up to date. Each lease's look-ups run in a task of their own.
pub(super) struct DomainController {
    reader: Reader,
    writer: Writer,
    server: SocketAddr,
}

impl DomainController {
    pub fn new(daemon: &Daemon, server: SocketAddr) -> Self {
        Self { reader: daemon.reader.clone(), writer: daemon.writer.clone(), server }
    }

    async fn check_forever(&self, checker: Arc<DomainChecker>) {
        let index = self.reader.index();
        // Another leader may have stored newer findings than those of this replica's last term.
        for (namespace, _) in index.leases() {
            index.set_domain_findings(&namespace, BTreeMap::new());
        }
        let mut schedule = Schedule::default();
        let mut tasks = JoinSet::new();
        let mut busy = HashMap::new();
        let mut may_warn_at = Instant::now();
        let mut pause = PERIOD;
        loop {
            sleep(pause).await;
            while let Some(ended) = tasks.try_join_next_with_id() {
                busy.remove(&ended.as_ref().map_or_else(JoinError::id, |(id, _)| *id));
                if let Ok((_, Err(error))) = ended
                    && may_warn_at <= Instant::now()
                {
                    tracing::warn!(%error, resolver = %self.server, "cannot look up a tenant's domain, which keeps its state");
                    may_warn_at = Instant::now() + WARNING_PERIOD;
                }
            }
            if self.reader.timeouts_start_at().is_none() {
                continue;
            }
            let settings = &self.reader.environment().settings;
            let due =
                schedule.take_due(&index.leases(), &busy.values().collect::<Vec<_>>(), settings, Timestamp::now());
            for (namespace, hosts) in due {
                busy.insert(tasks.spawn(checker.clone().check(namespace.clone(), hosts)).id(), namespace);
            }
            let idle_period = (settings.dns.recheck / IDLE_PASSES_PER_RECHECK).clamp(PERIOD, MAX_IDLE_PERIOD);
            pause = if busy.is_empty() { idle_period } else { PERIOD };
        }
    }
}

impl Controller for DomainController {
    const NAME: &'static str = "domains";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        // An answer must be out of the cache by the time that its host is due again.
        match Resolver::new(self.server, self.reader.environment().settings.dns.recheck / 2) {
            Ok(resolver) => {
                let checker = DomainChecker {
                    reader: self.reader.clone(),
                    writer: self.writer.clone(),
                    resolver,
                    transfers: Mutex::default(),
                };
                self.check_forever(checker.into()).await;
            }
            Err(error) => {
                tracing::error!(%error, "cannot use dns-resolver, so tenants' domains are not checked");
                std::future::pending::<()>().await;
            }
        }
    }
}

/// The work of one lease's task.
struct DomainChecker {
    reader: Reader,
    writer: Writer,
    resolver: Resolver,
    /// Held during a transfer, so that two leases cannot both find a host free.
    transfers: Mutex<()>,
}

impl DomainChecker {
    /// Looks up some of a lease's hosts, and hands the findings to its next reconcile. The error is that of one of
    /// the look-ups, and the others still count.
    async fn check(self: Arc<Self>, namespace: LeaseNamespace, hosts: Vec<String>) -> Result<(), LookupError> {
        let look_up = |host| join(self.pointing(host), self.ownership(&namespace, host));
        let answers = join_all(hosts.iter().map(String::as_str).map(look_up)).await;

        let index = self.reader.index();
        let observed = index.lease(&namespace);
        let Some(record) = observed.readable_record() else { return Ok(()) };
        let checked = state::checked_hosts(&observed, record, &self.reader.environment().settings);
        let mut findings = observed.domain_findings.clone();
        let mut failure = None;
        for (host, (dns, ownership)) in hosts.iter().zip(answers) {
            let found = DomainStatus {
                dns: dns.as_ref().copied().unwrap_or_default(),
                ownership: ownership.as_ref().copied().unwrap_or_default(),
                ..DomainStatus::default()
            };
            let known = findings.entry(host.clone()).or_default();
            *known = found.or(*known);
            failure = failure.or(dns.err()).or(ownership.err());
        }
        findings.retain(|host, _| checked.contains(&host.as_str()));
        index.set_domain_findings(&namespace, findings);
        failure.map_or(Ok(()), Err)
    }

    async fn pointing(&self, host: &str) -> Result<Pointing, LookupError> {
        let environment = self.reader.environment();
        let Some(target) = &environment.settings.dns.target else { return Ok(Pointing::Unknown) };
        let router_addresses = async {
            match target {
                DnsTarget::Name(name) => Ok(self.resolver.resolve(name).await?.addresses),
                DnsTarget::Addresses(addresses) => Ok(addresses.clone()),
            }
        };
        let (resolution, router_addresses) = tokio::try_join!(self.resolver.resolve(host), router_addresses)?;
        Ok(pointing::judge(&resolution, target, &router_addresses))
    }

    /// Whether the TXT record of `host` names the lease's owner. The host changes hands if the answer calls for that.
    async fn ownership(&self, namespace: &LeaseNamespace, host: &str) -> Result<Ownership, LookupError> {
        if !self.reader.environment().settings.dns.accepts_proof {
            return Ok(Ownership::Unknown);
        }
        let named = NamedOwners::read(&self.resolver.texts(&ownership::record_name(host)).await?);
        let observed = self.reader.index().lease(namespace);
        let Some(record) = observed.readable_record() else { return Ok(Ownership::Unknown) };
        let lease = &record.spec.lease;
        if !record.is_restored()
            && let Err(error) = self.transfer(host, &record.spec, &named).await
        {
            tracing::warn!(%error, host, id = %lease, "could not move a hostname; trying again at its next look-up");
        }
        Ok(if named.includes_owner_of(lease) { Ownership::Proven } else { Ownership::Unproven })
    }

    /// Does what `named` means for `host` and the lease with the spec `claimant`. A blocked lease takes no host.
    async fn transfer(&self, host: &str, claimant: &TenancySpec, named: &NamedOwners) -> Result<(), Rejection> {
        let decide = || {
            ownership::transfer(host, claimant, named, &self.reader.index().leases_with_host(host), Timestamp::now())
        };
        if decide() == Transfer::default() {
            return Ok(());
        }
        let _turn = self.transfers.lock().await;
        let transfer = decide();
        let observed = self.reader.index().lease(&LeaseNamespace::of(&claimant.lease));
        self.reader.blocks_in_force()?.spec.check_lease(&observed)?;
        for lease in transfer.yielding {
            let reason = format!("{} has proven to own {host}", claimant.lease.owner());
            self.submit(lease, LeaseCommand::YieldHost { host: host.into() }, reason).await?;
        }
        if transfer.is_claimed {
            let reason = format!("no other tenant has a right to {host}");
            self.submit(claimant.lease.clone(), LeaseCommand::ClaimHost { host: host.into() }, reason).await?;
        }
        Ok(())
    }

    async fn submit(&self, lease: LeaseId, command: LeaseCommand, reason: String) -> Result<(), Rejection> {
        let by = Attribution { actor: Actor::dns(), reason };
        self.writer.submit(LeaseRequest { id: new_request_id(), lease, command, by }).await.map(drop)
    }
}
