//! Decides a request about a lease, and stores it.

use serde_json::{Value, json};

use super::{Daemon, Wire};
use crate::{
    adoption::takeover,
    base::rejection::Rejection,
    builder::object::Kind,
    capacity::{
        fit::{ProjectedCluster, Requester},
        tests::demand,
    },
    cluster::{index::Origin, source::WatchSource},
    intake::{
        admission::Admission,
        change::RecordChange,
        context::IntakeContext,
        decide,
        migration::{self, Movable},
        preview::{self, Preview},
        request::LeaseRequest,
    },
    lease::{LeaseId, LeaseNamespace},
    plan::context::PlanContext,
    simulator::{event::Extra, model::Place, tenant_file::HOST},
};

/// How one attempt at a request went.
pub struct Answer {
    /// The change that was decided, whether or not it was stored.
    pub change: Option<RecordChange>,
    pub reply: Result<(), Rejection>,
}

impl Daemon {
    fn decide(&self, wire: &Wire, request: &LeaseRequest) -> Result<RecordChange, Rejection> {
        let namespace = LeaseNamespace::of(&request.lease);
        let observed = self.index.lease(&namespace);
        let environment = self.index.environment();
        let settings = &environment.settings;
        let now = wire.cluster.now;
        let conflicts = |host: &str| self.index.hostname_conflicts(host, &namespace);
        let blocks = &self.blocklist().spec;
        let reserved = self.index.ledger().ordered_hardware(&request.lease, now);
        let mut change = decide::decide(
            request,
            &observed,
            &IntakeContext { settings, hostname_conflicts: &conflicts, blocks, reserved, now },
        )?;
        if change.revision.is_some() {
            Admission { observed: &observed, ledger: &self.index.ledger(), settings, now }.admit(&mut change)?;
        }
        Ok(change)
    }

    /// Makes one attempt to decide and store `request`.
    pub fn submit(&self, wire: &mut Wire, request: &LeaseRequest) -> Answer {
        let change = match self.decide(wire, request) {
            Ok(change) => change,
            Err(rejection) => return Answer { change: None, reply: Err(rejection) },
        };
        let namespace = LeaseNamespace::of(&request.lease);
        let observed = self.index.lease(&namespace);
        let old = observed.readable_record();
        let stored =
            if old.is_some_and(|old| old.spec == change.spec) { Ok(()) } else { self.store(wire, &change, old) };
        if stored.is_err() {
            // The write may have gone through, or another may have been first.
            if let Some(tenancy) = wire.cluster.read(&Place::record(WatchSource::Tenancies, &namespace)) {
                self.index.put(WatchSource::Tenancies, &tenancy, Origin::Read);
            }
        }
        Answer { change: Some(change), reply: stored.map_err(|error| Rejection::Unavailable(error.to_string())) }
    }

    /// What `plan` would say of a request.
    pub fn preview(&self, wire: &Wire, request: &LeaseRequest) -> Result<(RecordChange, Preview), Rejection> {
        let change = self.decide(wire, request)?;
        let observed = self.index.lease(&LeaseNamespace::of(&request.lease));
        let preview = self.with_context(wire, |context| preview::preview(&observed, &change, context));
        Ok((change, preview))
    }

    /// Whether the bidder would bid on an order for one small replica and this `extra`.
    pub fn would_bid(&self, wire: &Wire, extra: Extra) -> bool {
        let settings = &self.index.environment().settings;
        let volumes = if extra == Extra::Volume { json!({"data": "1Gi"}) } else { json!({}) };
        let mut demand = demand(&json!({"unit": {"volumes": volumes}}), settings);
        if extra == Extra::LeasedIp {
            demand.ips.insert("an order's".into());
        }
        let ledger = self.index.ledger();
        ProjectedCluster::new(&ledger, settings, wire.cluster.now, Requester::default())
            .fit_for_sale(&demand)
            .shortfalls
            .is_empty()
    }

    /// Adopts a lease as `leasehold adopt` does, and says whether its record is stored.
    pub fn adopt(&self, wire: &mut Wire, lease: &LeaseId, manifest: &Value) -> bool {
        let observed = self.index.lease(&LeaseNamespace::of(lease));
        if observed.record.is_some() {
            return true;
        }
        let (change, consequences) =
            self.with_context(wire, |context| takeover::decide(manifest, &observed, context)).unwrap();
        wire.shown.push(format!("{consequences:?}"));
        self.store(wire, &change, None).is_ok()
    }

    /// Moves [`HOST`] to `destination`.
    pub fn migrate_host(&self, wire: &mut Wire, destination: &LeaseId) -> Result<(), Rejection> {
        let observed = self.index.lease(&LeaseNamespace::of(destination));
        if wire.forbidden_kind == Some(Kind::ProviderHost) {
            return Err(Rejection::Conflict("the store refuses it".into()));
        }
        let holder = |claim: &_| self.index.holder(claim).map(|holder| self.index.lease(&holder));
        let settings = &self.index.environment().settings;
        let moves = migration::moves(&observed, Movable::Hostnames, &[HOST.into()], settings, &holder)?;
        for claim in moves.iter().filter(|moving| moving.from.is_some()).map(|moving| &moving.claim) {
            let place = Place::of(claim.kind, "", &claim.name);
            let reassigned = self.write(wire, &place, |cluster| {
                cluster.update(&place, |stored| {
                    stored["spec"] = claim.body["spec"].clone();
                    stored["metadata"]["labels"] = claim.body["metadata"]["labels"].clone();
                })
            });
            reassigned.map_err(|error| Rejection::Unavailable(error.to_string()))?;
        }
        Ok(())
    }

    fn with_context<T>(&self, wire: &Wire, decide: impl FnOnce(&PlanContext<'_>) -> T) -> T {
        let holder = |claim: &_| self.index.holder(claim);
        let settings = &self.index.environment().settings;
        decide(&PlanContext { cluster: &self.index, ..PlanContext::at(wire.cluster.now, settings, None, &holder) })
    }
}
