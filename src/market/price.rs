//! Prices a bid: per block, for the whole group, in the order's denomination.
//!
//! An [`Offer`] gets its amount from the operator's price scales ([`Offer::price_by_scale`]), by chance
//! ([`Offer::price_in_range`]), or from the operator's script ([`Offer::script_input`] and [`script_output`]).
//! [`Offer::checked_price`] then checks it against the order.

use std::{collections::BTreeSet, slice};

use serde_json::{Value, json};

use crate::{
    base::{diagnostic::quote, json::compact},
    builder::GpuChoice,
    capacity::{demand::unit_name, gpu_choice::PossibleGpus},
    manifest::{
        group_spec::{GroupSpec, ResourceUnit},
        money::{Coin, Decimal},
        resources::{Attribute, Endpoint, Resources, TEE_TYPE_KEY, attribute},
    },
    record::reservation::GpuChoices,
    settings::market::{EPHEMERAL, PriceList, PriceSettings},
};

const MEBIBYTE: u128 = 1 << 20;
const GIBIBYTE: u128 = 1 << 30;
/// The ends of the `randomRange` strategy's range, for a GiB of memory. They are the Go provider's.
const RANGE_PER_GIBIBYTE: [u128; 2] = [50, 1 << 20];

/// Why an order has no price that could be bid.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PriceError {
    #[error("its prices are not in one denomination")]
    MixedDenominations,
    #[error("bid-price-gpu-scale has no price for the GPU {}", quote(.gpu))]
    UnpricedGpu { gpu: String },
    #[error("bid-price-storage-scale has no price for the class {}", quote(.class))]
    UnpricedStorage { class: String },
    #[error("its price is too large to compute")]
    Overflow,
    #[error("the price script printed {}, which is not one decimal of up to 18 places", quote(.printed))]
    NotADecimal { printed: String },
    #[error("our price for it is 0")]
    Zero,
    #[error("our price is {price}, and it pays at most {ceiling}")]
    OverCeiling { price: Coin, ceiling: Coin },
}

/// An order's group, with the GPUs that it would get.
#[derive(Debug, Clone)]
pub(crate) struct Offer {
    pub spec: GroupSpec,
    pub gpus: GpuChoices,
    /// The GPUs that each unit could end up with. A unit with no entry is priced by its GPU in `gpus`.
    pub possible_gpus: PossibleGpus,
    /// The most that its tenant will pay.
    pub ceiling: Coin,
}

impl Offer {
    /// Makes the offer, and adds up its ceiling from the prices of the group's units.
    pub fn new(spec: GroupSpec, gpus: GpuChoices) -> Result<Self, PriceError> {
        let denom = spec.units.first().map(|unit| unit.price.denom.clone()).unwrap_or_default();
        if !Coin::is_denom(&denom) || spec.units.iter().any(|unit| unit.price.denom != denom) {
            return Err(PriceError::MixedDenominations);
        }
        let amounts = spec.units.iter().map(|unit| Decimal(unit.price.amount).times(unit.count));
        let ceiling = Coin { amount: amounts.sum(), denom };
        Ok(Self { spec, gpus, possible_gpus: PossibleGpus::new(), ceiling })
    }

    /// The GPU that was chosen for a unit, if one was.
    fn gpu(&self, unit: &ResourceUnit) -> Option<&GpuChoice> {
        self.gpus.get(&unit_name(unit))
    }

    /// The kinds of GPU that a unit could end up with.
    fn possible_gpus_of(&self, unit: &ResourceUnit) -> Vec<&GpuChoice> {
        self.possible_gpus.get(&unit_name(unit)).map_or_else(|| Vec::from_iter(self.gpu(unit)), Vec::from_iter)
    }

    /// The price of one of a unit's GPUs, which is that of the dearest GPU that it could get.
    fn price_per_gpu(&self, unit: &ResourceUnit, prices: &PriceList) -> Result<Decimal, PriceError> {
        let each: Result<Vec<Decimal>, _> =
            self.possible_gpus_of(unit).into_iter().map(|gpu| gpu_price(prices, Some(gpu))).collect();
        each?.into_iter().max().map_or_else(|| gpu_price(prices, None), Ok)
    }

    /// What is certain of a unit's GPU: its model, and its memory and interface where all that it could get agree.
    fn certain_gpu(&self, unit: &ResourceUnit) -> Option<GpuChoice> {
        let possible = self.possible_gpus_of(unit);
        let first = *possible.first()?;
        if possible.iter().any(|gpu| gpu.vendor != first.vendor || gpu.model != first.model) {
            return self.gpu(unit).cloned();
        }
        let mut certain = first.clone();
        if possible.iter().any(|gpu| gpu.ram != first.ram) {
            certain.ram = None;
        }
        if possible.iter().any(|gpu| gpu.interface != first.interface) {
            certain.interface = None;
        }
        Some(certain)
    }

    /// The group's price by the operator's scales, rounded up to 18 places.
    pub fn price_by_scale(&self, scales: &PriceSettings) -> Result<Decimal, PriceError> {
        // Memory and storage are priced by the MiB and leased by the byte. So every term is multiplied by a MiB, and
        // only the total is divided and rounded.
        let mut total_times_mib = scales.ip.times(leased_ip_count(&self.spec.units)).times(MEBIBYTE);
        for unit in &self.spec.units {
            let replicas = self.replica_price_times_mib(unit, scales)?.times(unit.count);
            let endpoints = scales.endpoint.times(unit.resource.endpoints.len()).times(MEBIBYTE);
            total_times_mib = total_times_mib.plus(replicas).plus(endpoints);
        }
        // The arithmetic saturates.
        if total_times_mib.0 == u128::MAX {
            return Err(PriceError::Overflow);
        }
        Ok(Decimal(total_times_mib.0.div_ceil(MEBIBYTE)))
    }

    /// The price of one replica's CPU, GPUs, memory and storage, multiplied by a MiB.
    fn replica_price_times_mib(&self, unit: &ResourceUnit, scales: &PriceSettings) -> Result<Decimal, PriceError> {
        let Resources { cpu, memory, gpu, storage, .. } = &unit.resource;
        let per_gpu = if gpu.units > 0 { self.price_per_gpu(unit, &scales.gpu)? } else { Decimal::ZERO };
        let processors = scales.cpu.times(cpu.units).plus(per_gpu.times(gpu.units));
        let mut total_times_mib = processors.times(MEBIBYTE).plus(scales.memory.times(memory.size));
        for volume in storage {
            let class = if volume.is_persistent() { volume.class().unwrap_or("default") } else { EPHEMERAL };
            let Some(price) = scales.storage.0.get(&class.to_lowercase()) else {
                return Err(PriceError::UnpricedStorage { class: class.into() });
            };
            total_times_mib = total_times_mib.plus(price.times(volume.size));
        }
        Ok(total_times_mib)
    }

    /// The price of the `randomRange` strategy, where `draw` is a random number. As in the Go provider, the range follows
    /// the group's memory alone and ends at the order's ceiling, and the price is in its lowest hundredth.
    pub fn price_in_range(&self, draw: u16) -> Decimal {
        let memory: u128 =
            self.spec.units.iter().map(|unit| u128::from(unit.resource.memory.size) * u128::from(unit.count)).sum();
        let [low, high] =
            RANGE_PER_GIBIBYTE.map(|price| Decimal::whole(1).times((memory.saturating_mul(price) / GIBIBYTE).max(1)));
        let width = high.min(self.ceiling.amount).0.saturating_sub(low.0);
        low.plus(Decimal(width / 100 / (u128::from(u16::MAX) + 1)).times(draw))
    }

    /// What the operator's script reads, in the Go provider's form. The sizes are those that are leased.
    pub fn script_input(&self) -> String {
        let resources: Vec<Value> = self.spec.units.iter().map(|unit| self.unit_for_script(unit)).collect();
        let input = json!({
            "resources": resources,
            "price": {"denom": self.ceiling.denom, "amount": self.ceiling.amount.with_all_places()},
            "price_precision": 6,
            "confidential_compute": attribute(&self.spec.requirements.attributes, TEE_TYPE_KEY).is_some(),
        });
        format!("{input}\n")
    }

    fn unit_for_script(&self, unit: &ResourceUnit) -> Value {
        let Resources { cpu, memory, gpu, storage, endpoints, .. } = &unit.resource;
        let gpu_attributes = match self.certain_gpu(unit) {
            Some(GpuChoice { vendor, model, ram, interface }) => {
                let chosen = compact(json!({"model": model, "ram": ram, "interface": interface}));
                json!({"vendor": {vendor.as_str(): chosen}})
            }
            None => json!({}),
        };
        let storage: Vec<Value> = storage
            .iter()
            .map(|volume| json!({"class": volume.class().unwrap_or(EPHEMERAL), "size": volume.size}))
            .collect();
        json!({
            "memory": memory.size,
            "cpu": cpu.units,
            "gpu": {"units": gpu.units, "attributes": gpu_attributes},
            "storage": storage,
            "count": unit.count,
            "endpoint_quantity": endpoints.len(),
            "ip_lease_quantity": leased_ip_count(slice::from_ref(unit)),
        })
    }

    /// The price to bid, if `amount` is one that the chain would take.
    pub fn checked_price(&self, amount: Decimal) -> Result<Coin, PriceError> {
        if amount == Decimal::ZERO {
            return Err(PriceError::Zero);
        }
        let price = Coin::new(amount, &self.ceiling.denom);
        if amount > self.ceiling.amount {
            return Err(PriceError::OverCeiling { price, ceiling: self.ceiling.clone() });
        }
        Ok(price)
    }

    /// The units that the bid offers: each as ordered, with the GPU that was chosen in place of its alternatives.
    pub fn units(&self) -> Vec<(Resources, u32)> {
        let offered = |unit: &ResourceUnit| {
            let mut resources = unit.resource.clone();
            if let Some(gpu) = self.gpu(unit) {
                resources.gpu.attributes = vec![Attribute::new(gpu.to_string(), "true")];
            }
            (resources, unit.count)
        };
        self.spec.units.iter().map(offered).collect()
    }
}

/// Reads the amount that the operator's script has printed.
pub(crate) fn script_output(printed: &str) -> Result<Decimal, PriceError> {
    let printed = printed.trim();
    printed.parse().map_err(|_| PriceError::NotADecimal { printed: printed.into() })
}

/// How many IPs the units lease. Endpoints with the same sequence number share one.
fn leased_ip_count(units: &[ResourceUnit]) -> usize {
    let endpoints = units.iter().flat_map(|unit| &unit.resource.endpoints);
    let leased = endpoints.filter(|endpoint| endpoint.kind == Endpoint::LEASED_IP);
    leased.map(|endpoint| endpoint.sequence_number).collect::<BTreeSet<_>>().len()
}

/// The price of one GPU: the most exact of `model.ram.interface`, `model.ram`, `model.interface`, `model` and `*` that
/// is listed. A GPU whose memory is not known may be any that is listed under its model, and costs the most of those.
fn gpu_price(prices: &PriceList, gpu: Option<&GpuChoice>) -> Result<Decimal, PriceError> {
    let model = Some(gpu.map_or("*", |gpu| gpu.model.as_str()));
    let ram = gpu.and_then(|gpu| gpu.ram.as_deref());
    let interface = gpu.and_then(|gpu| gpu.interface.as_deref());
    let key = |parts: &[Option<&str>]| parts.iter().flatten().copied().collect::<Vec<_>>().join(".").to_lowercase();
    let keys = [key(&[model, ram, interface]), key(&[model, ram]), key(&[model, interface]), key(&[model]), "*".into()];
    let mut price = keys.iter().find_map(|key| prices.0.get(key));
    if ram.is_none() {
        let of_model = format!("{}.", key(&[model]));
        let sized =
            prices.0.iter().filter(|(name, _)| name.strip_prefix(&of_model).is_some_and(|rest| rest.contains("gi")));
        price = price.max(sized.map(|(_, price)| price).max());
    }
    price.copied().ok_or_else(|| PriceError::UnpricedGpu { gpu: keys[0].clone() })
}
