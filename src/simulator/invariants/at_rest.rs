//! What must hold once the daemon has had the time to act.

use serde_json::{Value, json};

use super::{
    BASE_POLICY, Checker, Invariant, InvariantResult, RevisionLoss, Scene, check_hidden, experiments, require,
    version_of,
};
use crate::{
    builder::object::Kind,
    lease::LeaseNamespace,
    metadata,
    observed::lease::Observed,
    record::{
        status::{FUNDS_LOW, RECLAIMING, RevisionState},
        tenancy::{DesiredState, LeaseRecord},
    },
    simulator::{
        event::Hardening,
        model::{Cluster, pod},
    },
    status::{
        health::Serving,
        rollout,
        summary::{self, LeasePresence, LeaseState},
    },
};

/// One lease, when nothing more is about to happen.
struct SettledLease<'a> {
    cluster: &'a Cluster,
    namespace: &'a LeaseNamespace,
    observed: &'a Observed,
    record: &'a LeaseRecord,
}

impl Checker {
    /// Checks every lease once everything has settled. `is_idle` is whether nothing is due at any later time either.
    pub fn at_rest(&mut self, scene: &Scene<'_>, is_idle: bool) -> InvariantResult {
        self.has_lost_policies = false;
        self.check_stuck_pods(scene)?;
        let is_held =
            scene.index.leases().iter().any(|(_, lease)| lease.readable_record().is_some_and(LeaseRecord::is_restored));
        let is_free = !scene.is_obstructed() && self.lost_revision.is_none() && !is_held;
        self.traffic.check_at_rest(scene, is_free)?;
        self.verdicts.check_all_published()?;
        if self.lost_revision == Some(RevisionLoss::Unseen) {
            self.lost_revision = Some(RevisionLoss::Seen);
        }
        require(
            scene.is_daemon_hindered() || self.routing_leases(scene.cluster).len() <= 1,
            Invariant::HostHasOneLease,
            || "two leases have a route for one hostname".into(),
        )?;
        for namespace in self.owners.keys() {
            let observed = &scene.index.lease(namespace);
            let Some(record) = observed.readable_record() else {
                require(!scene.cluster.is_active(namespace), Invariant::OnlyACloseRemovesALease, || {
                    "a lease that runs has lost its record".into()
                })?;
                continue;
            };
            let lease = SettledLease { cluster: scene.cluster, namespace, observed, record };
            lease.check_isolation()?;
            lease.check_suspension()?;
            let has_other_trouble = scene.is_refused
                || scene.cluster.has_closed_node()
                || scene.cluster.has_go_provider()
                || self.lost_revision.is_some();
            if let Some(kind) = scene.forbidden_kind
                && is_idle
                && !has_other_trouble
            {
                lease.check_names_broken_watch(kind)?;
            }
            lease.check_status()?;
            if is_free {
                lease.check_notices()?;
            }
            if *namespace == self.main {
                lease.check_documents(scene)?;
            }
            let is_stuck = is_idle && lease.state() == LeaseState::Deploying && !is_held && !scene.is_obstructed();
            require(!is_stuck || self.lost_revision != Some(RevisionLoss::Redeployed), Invariant::ComesToRest, || {
                "a lease that lost a revision was deployed again, and nothing will ever move it on".into()
            })?;
            if !is_free {
                continue;
            }
            lease.check_availability()?;
            let has_route = self.routing_leases(scene.cluster).contains(&namespace);
            require(!has_route || record.spec.contested.is_empty(), Invariant::HostHasOneLease, || {
                "a lease that has lost its hostname still has a route for it".into()
            })?;
            if record.spec.state == DesiredState::Active {
                experiments::check(scene.cluster, namespace)?;
            }
            require(!is_idle || !lease.is_under_way(), Invariant::ComesToRest, || {
                format!("the lease is {}, and nothing will ever move it on", record.status.phase)
            })?;
            if record.spec.state == DesiredState::Active && !lease.is_under_way() && !lease.awaits_room_of_others(scene)
            {
                lease.check_objects()?;
                if *namespace == self.main {
                    self.verdicts.check_failed_are_gone()?;
                }
                if lease.pods().all(pod::Pod::is_serving) {
                    self.restarts.note_steady(namespace, record.spec.revision);
                }
            }
        }
        Ok(())
    }
}

impl SettledLease<'_> {
    /// The lease's pods that run or are about to.
    fn pods(&self) -> impl Iterator<Item = &pod::Pod> {
        self.cluster.pods_in(self.namespace).filter(|pod| !pod.has_ended())
    }

    /// Counts the service's pods that get traffic.
    fn serving(&self, service: &str) -> usize {
        self.pods().filter(|pod| pod.service() == Some(service) && pod.is_serving()).count()
    }

    fn state(&self) -> LeaseState {
        LeaseState::observed(self.observed).unwrap()
    }

    fn is_under_way(&self) -> bool {
        let has_canary = self.record.spec.state == DesiredState::Active && !self.record.status.rollouts.is_empty();
        has_canary || matches!(self.state(), LeaseState::Deploying | LeaseState::Closing)
    }

    /// Whether the way back from a failed update says that it waits for a node, beside other leases. They may have
    /// been given the room that the update freed, and it notices only within a minute that they have left.
    fn awaits_room_of_others(&self, scene: &Scene<'_>) -> bool {
        self.state() == LeaseState::Failed
            && summary::message(self.observed).contains("would have no node")
            && scene.index.leases().len() > 1
    }

    fn check_isolation(&self) -> InvariantResult {
        if !self.cluster.is_active(self.namespace) {
            return Ok(());
        }
        let policy = self.cluster.get(Kind::NetworkPolicy, self.namespace, BASE_POLICY);
        // The Go provider's policy is left as it is found until the operator tightens it.
        let is_as_found = self.record.spec.adopted.as_ref().is_some_and(|adopted| !adopted.tightened);
        let isolates = policy.is_some_and(|policy| is_as_found || policy["spec"]["ingress"] != json!([{}]));
        require(isolates, Invariant::PodsAreIsolated, || {
            format!("the network policy of a lease that is {} is not repaired", self.record.status.phase)
        })
    }

    fn check_suspension(&self) -> InvariantResult {
        if self.state() != LeaseState::Suspended {
            return Ok(());
        }
        // A finished Job keeps its pod for its log, and that holds up no `suspend --wait`.
        let mut pods =
            self.cluster.pods_in(self.namespace).filter(|pod| !(pod.is_unreachable && pod.deleted.is_some()));
        let cannot_see_jobs = summary::message(self.observed).contains("cannot watch jobs");
        let left = pods.find(|pod| pod.service().is_some() || !(pod.has_ended() || cannot_see_jobs));
        require(left.is_none(), Invariant::SuspendedLeaseHasNoPods, || {
            format!("the lease is Suspended, and has pod {}", left.unwrap().name)
        })
    }

    /// Checks that a lease which nothing will move on, while the watch of `kind` is broken, says that it waits for that.
    fn check_names_broken_watch(&self, kind: Kind) -> InvariantResult {
        let (_, _, plural) = kind.names();
        let is_waiting = self.is_under_way() && !self.record.is_restored();
        let says_why = summary::message(self.observed).contains(&format!("cannot watch {plural}"));
        require(!is_waiting || says_why, Invariant::BrokenWatchStopsOnlyItsFeature, || {
            format!("the lease stays {}, and does not say that it waits for {plural}", self.record.status.phase)
        })
    }

    fn check_status(&self) -> InvariantResult {
        let services = summary::services(self.observed);
        let others = summary::other_pods(self.observed);
        for pod in self.pods() {
            let is_replica = services.iter().any(|(service, _)| pod.service() == Some(&service.name));
            require(is_replica || others.iter().any(|other| other.name == pod.name), Invariant::StatusIsTrue, || {
                format!("pod {} runs, and the status does not list it", pod.name)
            })?;
        }
        let message = summary::message(self.observed);
        check_hidden(&message)?;
        let state = self.state();
        require(
            !matches!(state, LeaseState::Degraded | LeaseState::Failed) || !message.is_empty(),
            Invariant::StatusIsTrue,
            || format!("the lease is {state:?}, and does not say why"),
        )?;
        let is_whole = services.iter().all(|(service, _)| self.serving(&service.name) > 0);
        let has_ready_pod = services.iter().any(|(service, _)| self.serving(&service.name) > 0);
        let shown = Serving::of(self.observed);
        let is_true = if shown == Serving::Fully { is_whole } else { shown == Serving::Partly || !has_ready_pod };
        require(is_true, Invariant::StatusIsTrue, || format!("its pods belie that the lease is {}", shown.as_str()))?;
        require(state != LeaseState::Running || is_whole, Invariant::StatusIsTrue, || {
            "the lease is Running, and one of its services has no pod that serves".into()
        })
    }

    /// Checks that the tenant of a lease that is not closed is warned of what the chain has announced.
    fn check_notices(&self) -> InvariantResult {
        let is_due = self.observed.chain.is_some() && self.record.spec.state != DesiredState::Closed;
        let is_told = [RECLAIMING, FUNDS_LOW].iter().all(|kind| self.record.status.condition(kind).is_some());
        require(!is_due || is_told, Invariant::StatusIsTrue, || "the lease is about to end, and does not say so".into())
    }

    /// Checks that no secret is in what a tenant or a pod can read besides the status.
    fn check_documents(&self, scene: &Scene<'_>) -> InvariantResult {
        let settings = &scene.index.environment().settings;
        if !settings.pods.metadata_url.is_empty() {
            check_hidden(&metadata::all_documents(self.observed, settings))?;
        }
        if self.is_under_way() {
            check_hidden(&format!("{:?}", rollout::overview(self.observed, self.record, settings, self.cluster.now)))?;
        }
        Ok(())
    }

    /// Checks that an active lease is not left stopped, and that one that serves in full does not count as unhealthy.
    fn check_availability(&self) -> InvariantResult {
        if self.record.spec.state != DesiredState::Active {
            return Ok(());
        }
        for name in self.record.status.fallback.keys() {
            let is_stopped = self
                .cluster
                .workload(self.namespace, name)
                .is_some_and(|(_, workload)| workload["spec"]["replicas"] == 0);
            require(!is_stopped, Invariant::StoredIsApplied, || {
                format!("the lease is active, and {name} has no replicas")
            })?;
        }
        let services = summary::services(self.observed);
        let is_whole = services.iter().all(|(service, _)| self.serving(&service.name) >= service.count as usize)
            && self.pods().all(|pod| pod.service().is_none() || pod.is_serving())
            && self.record.status.fallback.keys().all(|name| self.serving(name) > 0)
            && self.record.status.deployed.is_some();
        let is_unready = matches!(summary::presence(self.observed), LeasePresence::UnreadySince(_));
        require(!(is_whole && is_unready), Invariant::WellLeaseIsNotClosed, || {
            format!("every pod serves, and the lease counts as unhealthy while it is {}", self.record.status.phase)
        })
    }

    /// Checks that the objects of an active lease with no update under way are as its record has them.
    fn check_objects(&self) -> InvariantResult {
        let services = summary::services(self.observed);
        let stray = self
            .pods()
            .filter_map(pod::Pod::service)
            .find(|name| services.iter().all(|(service, _)| service.name.as_str() != *name));
        require(stray.is_none(), Invariant::StatusIsTrue, || {
            format!("{} runs, and is not listed as a service", stray.unwrap())
        })?;
        let is_deployed = self.record.status.state_of(self.record.spec.revision) == RevisionState::Deployed;
        for (service, revision) in services {
            let name = &service.name;
            let workload = self.cluster.workload(self.namespace, name).map(|(_, workload)| workload);
            let is_applied = workload.is_some_and(|workload| {
                pod::version_of(&workload["spec"]["template"]) == version_of(service)
                    && workload["spec"]["replicas"] == service.count
            });
            let is_wanted = !is_deployed || revision == self.record.spec.revision;
            require(is_applied && is_wanted, Invariant::StoredIsApplied, || {
                format!("{name} is not as revision {revision} has it")
            })?;
            self.check_repairs(name, workload.unwrap())?;
            let has_policy =
                self.cluster.get(Kind::NetworkPolicy, self.namespace, &format!("akash-{name}-np")).is_some();
            require(has_policy || service.exposes().len() == 1, Invariant::DriftIsRepaired, || {
                format!("the network policy of {name}'s node port is missing")
            })?;
        }
        for (_, volume) in
            self.cluster.used_volumes.iter().filter(|(namespace, _)| namespace == self.namespace.as_str())
        {
            let mut sets = self.cluster.list(Kind::StatefulSet, self.namespace);
            let is_mounted = sets.any(|(_, set)| set["spec"]["volumeClaimTemplates"][0]["metadata"]["name"] == *volume);
            require(is_mounted, Invariant::VolumesStayMounted, || {
                format!("no workload mounts the volume {volume} any more")
            })?;
        }
        Ok(())
    }

    fn check_repairs(&self, name: &str, workload: &Value) -> InvariantResult {
        let has_service = self.cluster.get(Kind::Service, self.namespace, name).is_some();
        require(has_service, Invariant::DriftIsRepaired, || format!("the Service {name} is missing"))?;
        // A template that was adopted stays as it was found.
        if workload["spec"]["template"]["metadata"]["annotations"].is_null() {
            return Ok(());
        }
        for (parent, field) in Hardening::ALL.map(Hardening::place) {
            require(workload.pointer(parent).unwrap()[field] == false, Invariant::DriftIsRepaired, || {
                format!("`{field}: false` is not put back in {name}")
            })?;
        }
        Ok(())
    }
}
