//! The metrics of what leases pay and whether they serve, and the series for each lease that an operator may turn on.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use prometheus_client::registry::Registry;

use super::{metrics::GaugeFamily, reader::Reader};
use crate::{
    lease::Address,
    manifest::money::Coins,
    record::tenancy::DesiredState,
    resources::amounts::{Resource, bounded, to_float},
    settings::Settings,
    status::{
        filter::{AWAITING_MANIFEST, LeaseFilter},
        health::{Health, Serving},
        summary::LeaseState,
        top::{TalliedLease, Tally},
    },
};

/// How many owners have series of their own.
const TOP_OWNERS: usize = 10;

type Labels = Vec<(&'static str, String)>;

/// The metrics as they stand. It goes through every lease, so call it inside [`Reader::compute`].
pub(super) fn read(reader: &Reader, settings: &Settings) -> Registry {
    let serving = GaugeFamily::default();
    let leases = reader.index().leases();
    let active = leases.iter().filter_map(|(_, observed)| observed.readable_record());
    let active: Vec<_> = active.filter(|record| record.spec.state == DesiredState::Active).collect();
    for name in Serving::ALL.map(Serving::as_str) {
        let count = active.iter().filter(|record| record.status.serving == name).count();
        serving.get_or_create(&vec![("serving", name.into())]).set(to_float(bounded(count)));
    }

    let chain = reader.chain_view();
    let mut by_owner = BTreeMap::<&Address, Coins>::new();
    for lease in chain.leases.values() {
        if let Some(price) = &lease.price {
            by_owner.entry(lease.id.owner()).or_default().add(price);
        }
    }
    let income = GaugeFamily::default();
    set_monthly_income(&income, &Vec::new(), &by_owner.values().flat_map(Coins::each).collect());
    let mut owners = Vec::from_iter(by_owner);
    owners.sort_by_key(|(_, price)| Reverse(price.rank()));
    let owner_income = GaugeFamily::default();
    for (owner, price) in owners.iter().take(TOP_OWNERS) {
        set_monthly_income(&owner_income, &vec![("owner", owner.to_string())], price);
    }

    let mut registry = Registry::with_prefix("leasehold");
    registry.register("leases_serving", "Leases that should run, by whether their pods answer", serving);
    registry.register("monthly_income", "What the open leases pay in a month", income);
    registry.register("owner_monthly_income", "The same for each of the ten owners that pay the most", owner_income);
    if settings.daemon.lease_metrics {
        let of_each = EachLease::default();
        reader.each_open_lease(&LeaseFilter::default(), |lease| of_each.add(lease, settings));
        registry.register("lease_info", "1 for each open lease, with its id and its state", of_each.info);
        registry.register("lease_monthly_income", "What each lease pays in a month", of_each.income);
        registry.register(
            "lease_resources",
            "What each lease has leased and uses, in cores, bytes or pieces",
            of_each.resources,
        );
    }
    registry
}

fn set_monthly_income(family: &GaugeFamily, labels: &Labels, price: &Coins) {
    for coin in price.each() {
        let amount = coin.per_month().amount.to_float();
        family.get_or_create(&[labels.clone(), vec![("denom", coin.denom)]].concat()).set(amount);
    }
}

/// The families that have series for each lease.
#[derive(Default)]
struct EachLease {
    info: GaugeFamily,
    income: GaugeFamily,
    resources: GaugeFamily,
}

impl EachLease {
    fn add(&self, lease: &TalliedLease<'_>, settings: &Settings) {
        // Prometheus gives the label `namespace` the daemon's own.
        let key: Labels = vec![("lease_namespace", lease.namespace.to_string())];
        let state = LeaseState::observed(lease.observed).map_or(AWAITING_MANIFEST, LeaseState::as_str);
        let health = Health::of(lease.observed, settings, Timestamp::now());
        let info = vec![
            ("owner", lease.id.owner().to_string()),
            ("dseq", lease.id.dseq().to_string()),
            ("gseq", lease.id.gseq().to_string()),
            ("oseq", lease.id.oseq().to_string()),
            ("state", state.into()),
            ("serving", health.serving.as_str().into()),
            ("reason", health.concern.reason),
        ];
        self.info.get_or_create(&[key.clone(), info].concat()).set(1.0);

        let Tally { leased, used, price, .. } = lease.whole();
        set_monthly_income(&self.income, &key, &price);
        let figures = [
            (Resource::Cpu, "cpu", "leased", Some(leased.millicores)),
            (Resource::Cpu, "cpu", "used", used.map(|used| used.get(Resource::Cpu))),
            (Resource::Memory, "memory", "leased", Some(leased.memory_bytes)),
            (Resource::Memory, "memory", "used", used.map(|used| used.get(Resource::Memory))),
            (Resource::NvidiaGpu, "gpu", "leased", (leased.gpus > 0).then_some(leased.gpus)),
        ];
        for (resource, name, figure, amount) in figures {
            let Some(amount) = amount else { continue };
            let labels = [key.clone(), vec![("resource", name.into()), ("figure", figure.into())]].concat();
            self.resources.get_or_create(&labels).set(resource.unit().in_base_unit(to_float(amount)));
        }
    }
}
