//! What new levels would do. It changes nothing.

use jiff::Timestamp;

use super::{
    Leases, driver,
    effect::{Effect, LeaseOutcome, TuningGoal},
};
use crate::{
    capacity::{
        demand::Demand,
        fit::{ProjectedCluster, Requester},
        inventory::{Figures, Inventory},
        ledger::Ledger,
        usage::{MeasuredUsage, Suggestion},
    },
    lease::LeaseId,
    resources::amounts::{Resource, Unit, real, whole},
    settings::{Settings, commit::CommitLevels},
};

const COMMITTED: [Resource; 3] = [Resource::Cpu, Resource::Memory, Resource::Storage];

/// Each pair is before and after.
pub(crate) struct Forecast {
    pub room: Vec<RoomToSell>,
    /// How many more of the sample lease fit.
    pub copies: Option<[u32; 2]>,
    pub exposure: Vec<Exposure>,
    /// What fits now and would not.
    pub misfits: Vec<String>,
    pub leases: Vec<LeaseForecast>,
    pub waves: Vec<u32>,
    pub suggestions: Vec<Suggestion>,
}

/// In what tenants lease.
pub(crate) struct RoomToSell {
    pub resource: String,
    pub unit: Unit,
    pub amount: [i64; 2],
}

/// What a node's pods could use if every tenant used its limits.
pub(crate) struct Exposure {
    pub node: String,
    pub resource: Resource,
    pub allocatable: i64,
    /// With today's leases.
    pub now: i64,
    pub sold_out: [i64; 2],
}

pub(crate) struct LeaseForecast {
    pub lease: LeaseId,
    pub outcome: LeaseOutcome,
    /// Why it needs new pods, by service.
    pub causes: Vec<String>,
    /// The pods that wait or restart.
    pub pods: Vec<String>,
}

pub(crate) struct ForecastQuery<'a> {
    pub before: &'a Settings,
    pub goal: TuningGoal<'a>,
    pub sample: Option<&'a Demand>,
    pub usage: Option<&'a MeasuredUsage>,
    pub now: Timestamp,
}

/// What may be leased of what is free.
fn sellable(figures: &Figures, levels: &CommitLevels) -> i64 {
    let by_name = COMMITTED.into_iter().zip([levels.cpu, levels.memory, levels.storage]);
    let level = by_name
        .into_iter()
        .find(|(resource, _)| resource.as_str() == figures.resource)
        .map_or(1.0, |(_, level)| level.into());
    whole(real(figures.free().unwrap_or(0).max(0)) * level)
}

impl ForecastQuery<'_> {
    pub fn answer(&self, ledger: &Ledger, leases: &Leases) -> Forecast {
        let (mut changed, mut forecasts, mut moving) = (ledger.clone(), Vec::new(), 0);
        for (namespace, observed) in leases {
            let effects = self.goal.effects(observed);
            let Some((record, outcome)) = observed.readable_record().zip(effects.iter().map(|e| e.outcome).max())
            else {
                continue;
            };
            if self.goal.tightens(observed) || effects.iter().any(Effect::moves) {
                moving += 1;
                resize(&mut changed, namespace, &effects);
            }
            let needy = || effects.iter().filter_map(|effect| Some((&effect.service.name, effect.cause?)));
            let pods = needy().flat_map(|(service, _)| observed.pods_of(service)).filter(|pod| pod.is_live());
            forecasts.push(LeaseForecast {
                lease: record.spec.lease.clone(),
                outcome,
                causes: needy().map(|(service, cause)| format!("{service}: {cause}")).collect(),
                pods: pods.map(|pod| pod.name.clone()).collect(),
            });
        }
        forecasts.sort_by(|a, b| b.outcome.cmp(&a.outcome).then_with(|| a.lease.cmp(&b.lease)));

        let sides = [(ledger, self.before), (&changed, self.goal.settings)];
        let outlooks =
            sides.map(|(ledger, settings)| ProjectedCluster::new(ledger, settings, self.now, Requester::default()));
        let ([before, after], levels) =
            (outlooks.each_ref().map(|projected| projected.inventory(None)), sides.map(|(_, s)| s.commit));
        let (mut room, exposure, mut misfits) = compare(&before, &after, &levels);
        room.retain(|room| room.resource != Resource::Pods.as_str());
        let [stuck_before, stuck_after] = outlooks.each_ref().map(|projected| projected.unplaced);
        if stuck_after > stuck_before {
            misfits.push(format!(
                "{} replicas that are admitted or reserved would have no room",
                stuck_after - stuck_before
            ));
        }
        let limits = |namespace: &str| {
            ledger.allocation(namespace).iter().flat_map(|held| &held.pods).map(|pod| pod.limits).sum()
        };
        Forecast {
            room,
            copies: self.sample.map(|demand| outlooks.each_ref().map(|projected| projected.copies(demand))),
            exposure,
            misfits,
            leases: forecasts,
            waves: driver::waves(moving, 0),
            suggestions: self.usage.map(|usage| usage.suggest(limits)).unwrap_or_default(),
        }
    }
}

fn resize(ledger: &mut Ledger, namespace: &str, effects: &[Effect<'_>]) {
    let Some(mut allocation) = ledger.allocation(namespace).cloned() else { return };
    for effect in effects {
        let (name, growth) = (&effect.service.name, effect.after - effect.before);
        allocation
            .pods
            .iter_mut()
            .filter(|pod| pod.replica_of.as_ref() == Some(name))
            .for_each(|pod| pod.requests += growth);
        allocation
            .waiting
            .iter_mut()
            .filter(|batch| batch.service == *name)
            .for_each(|batch| batch.shape.requests += growth);
    }
    ledger.set_allocation(namespace, allocation);
}

fn compare(
    before: &Inventory,
    after: &Inventory,
    [old, new]: &[CommitLevels; 2],
) -> (Vec<RoomToSell>, Vec<Exposure>, Vec<String>) {
    let (mut room, mut exposure, mut misfits) = (Vec::<RoomToSell>::new(), Vec::new(), Vec::new());
    for (node, then) in before.nodes.iter().zip(&after.nodes).filter(|(node, _)| node.obstacle.is_none()) {
        for (now, then) in node.resources.iter().zip(&then.resources) {
            let amount = [sellable(now, old), sellable(then, new)];
            match room.iter_mut().find(|room| room.resource == now.resource) {
                Some(total) => {
                    total.amount.iter_mut().zip(amount).for_each(|(total, more)| *total = total.saturating_add(more));
                }
                None => room.push(RoomToSell { resource: now.resource.clone(), unit: now.unit, amount }),
            }
            if let Some(free) = then.free().filter(|free| *free < 0 && Some(*free) < now.free()) {
                misfits.push(format!("node {} would be {} short of {}", node.name, now.unit.show(-free), now.resource));
            }
            if let Some(resource) = COMMITTED.into_iter().find(|resource| resource.as_str() == now.resource) {
                let worst = now.others + now.leased;
                let promised =
                    |figures: &Figures, levels| sellable(&Figures { reserved: 0, ..figures.clone() }, levels);
                exposure.push(Exposure {
                    node: node.name.clone(),
                    resource,
                    allocatable: now.allocatable.unwrap_or(0),
                    now: worst,
                    sold_out: [worst + promised(now, old), worst + promised(then, new)],
                });
            }
        }
    }
    (room, exposure, misfits)
}
