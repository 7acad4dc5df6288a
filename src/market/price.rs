//! A bid's price: per block, for the whole group, in the order's denomination. Each error is why there is no bid.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    base::{
        diagnostic::quote,
        json::{compact, put},
    },
    builder::GpuChoice,
    capacity::demand::unit_name,
    manifest::{
        group_spec::{GroupSpec, Unit},
        money::{Coin, Decimal},
        resources::{Endpoint, Resources, attribute},
    },
    record::reservation::GpuChoices,
    settings::market::{EPHEMERAL, PriceList, PriceSettings},
};

const MEBIBYTE: u128 = 1 << 20;

/// An order's group, with the cards that it would get.
#[derive(Debug, Clone)]
pub(crate) struct Offer {
    pub spec: GroupSpec,
    pub gpus: GpuChoices,
    /// The most that its tenant will pay.
    pub ceiling: Coin,
}

fn leased_ips<'a>(units: impl Iterator<Item = &'a Unit>) -> usize {
    let leased =
        units.flat_map(|unit| &unit.resource.endpoints).filter(|endpoint| endpoint.kind == Endpoint::LEASED_IP);
    leased.map(|endpoint| endpoint.sequence_number).collect::<BTreeSet<_>>().len()
}

/// The most exact of `model.ram.interface`, `model.ram`, `model.interface`, `model` and `*` that is listed.
fn gpu_price(prices: &PriceList, gpu: Option<&GpuChoice>) -> Result<Decimal, String> {
    let [model, ram, interface] =
        gpu.map_or([Some("*"), None, None], |c| [Some(&*c.model), c.ram.as_deref(), c.interface.as_deref()]);
    let names = [
        [model, ram, interface],
        [model, ram, None],
        [model, None, interface],
        [model, None, None],
        [Some("*"), None, None],
    ];
    let names = names.map(|parts| parts.into_iter().flatten().collect::<Vec<_>>().join(".").to_lowercase());
    let price = names.iter().find_map(|name| prices.0.get(name));
    price.copied().ok_or_else(|| format!("bid-price-gpu-scale has no price for the GPU {}", quote(&names[0])))
}

impl Offer {
    pub fn new(spec: GroupSpec, gpus: GpuChoices) -> Result<Self, String> {
        let denom = spec.units.first().map(|unit| unit.price.denom.clone()).unwrap_or_default();
        if !Coin::is_denom(&denom) || spec.units.iter().any(|unit| unit.price.denom != denom) {
            return Err("its prices are not in one denomination".into());
        }
        let amounts = spec.units.iter().map(|unit| Decimal(unit.price.amount).times(unit.count));
        Ok(Self { ceiling: Coin { amount: amounts.fold(Decimal::ZERO, Decimal::plus), denom }, spec, gpus })
    }

    fn gpu(&self, unit: &Unit) -> Option<&GpuChoice> {
        self.gpus.get(&unit_name(unit))
    }

    /// Rounded up to 18 places.
    pub fn by_scale(&self, scales: &PriceSettings) -> Result<Decimal, String> {
        // Summed in parts of a MiB, so that only the total is rounded.
        let mut parts = scales.ip.times(leased_ips(self.spec.units.iter())).times(MEBIBYTE);
        for unit in &self.spec.units {
            let Resources { cpu, memory, gpu, storage, endpoints, .. } = &unit.resource;
            let gpus = if gpu.units > 0 { gpu_price(&scales.gpu, self.gpu(unit))? } else { Decimal::ZERO };
            let mut replica = scales
                .cpu
                .times(cpu.units)
                .plus(gpus.times(gpu.units))
                .times(MEBIBYTE)
                .plus(scales.memory.times(memory.size));
            for volume in storage {
                let class = if volume.is_persistent() { volume.class().unwrap_or("default") } else { EPHEMERAL };
                let price = scales.storage.0.get(&class.to_lowercase());
                let price = price
                    .ok_or_else(|| format!("bid-price-storage-scale has no price for the class {}", quote(class)))?;
                replica = replica.plus(price.times(volume.size));
            }
            parts = parts.plus(replica.times(unit.count)).plus(scales.endpoint.times(endpoints.len()).times(MEBIBYTE));
        }
        (parts.0 < u128::MAX)
            .then(|| Decimal(parts.0.div_ceil(MEBIBYTE)))
            .ok_or_else(|| "its price is too large to compute".into())
    }

    /// What the operator's script reads, in the Go provider's form. The sizes are those that are leased.
    pub fn script_input(&self) -> String {
        let describe = |unit: &Unit| {
            let Resources { cpu, memory, gpu, storage, endpoints, .. } = &unit.resource;
            let mut attributes = json!({});
            if let Some(GpuChoice { vendor, model, ram, interface }) = self.gpu(unit) {
                put(
                    &mut attributes,
                    &["vendor", vendor.as_str()],
                    compact(json!({"model": model, "ram": ram, "interface": interface})),
                );
            }
            let storage: Vec<Value> =
                storage.iter().map(|v| json!({"class": v.class().unwrap_or(EPHEMERAL), "size": v.size})).collect();
            json!({
                "memory": memory.size, "cpu": cpu.units, "gpu": {"units": gpu.units, "attributes": attributes}, "storage": storage,
                "count": unit.count, "endpoint_quantity": endpoints.len(), "ip_lease_quantity": leased_ips([unit].into_iter()),
            })
        };
        let input = json!({
            "resources": self.spec.units.iter().map(describe).collect::<Vec<_>>(),
            "price": {"denom": self.ceiling.denom, "amount": self.ceiling.amount.with_all_places()},
            "price_precision": 6,
            "confidential_compute": attribute(&self.spec.requirements.attributes, "tee/type").is_some(),
        });
        format!("{input}\n")
    }

    /// The bid, if `amount` is one that the chain would take.
    pub fn at(&self, amount: Decimal) -> Result<Coin, String> {
        let price = Coin::new(amount, &self.ceiling.denom);
        match amount {
            Decimal::ZERO => Err("our price for it is 0".into()),
            _ if amount > self.ceiling.amount => {
                Err(format!("our price is {price}, and it pays at most {}", self.ceiling))
            }
            _ => Ok(price),
        }
    }

    /// Each unit as ordered, with the card that was chosen in place of its alternatives.
    pub fn units(&self) -> Vec<(Resources, u32)> {
        let offered = |unit: &Unit| {
            let mut resources = unit.resource.clone();
            if let Some(gpu) = self.gpu(unit) {
                resources.gpu.attributes = vec![crate::manifest::resources::Attribute::new(gpu.to_string(), "true")];
            }
            (resources, unit.count)
        };
        self.spec.units.iter().map(offered).collect()
    }
}

pub(crate) fn script_output(printed: &str) -> Result<Decimal, String> {
    printed.trim().parse().map_err(|_| {
        format!("the price script printed {}, which is not one decimal of up to 18 places", quote(printed.trim()))
    })
}
