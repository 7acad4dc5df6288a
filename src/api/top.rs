//! Answers `Top`.

use super::{lease_messages, reply::amounts};
use crate::{
    base::rejection::Rejection,
    client::proto::wire,
    daemon::reader::Reader,
    resources::amounts::Resource,
    status::top::{Grouping, Leased, SortKey, Tally, Top},
};

impl From<Leased> for wire::Leased {
    fn from(Leased { millicores, memory_bytes, storage_bytes, gpus, gpu_models }: Leased) -> Self {
        Self { millicores, memory_bytes, storage_bytes, gpus, gpu_models: gpu_models.into_iter().collect() }
    }
}

/// The reply to `request`. It goes through every lease, so call it inside [`Reader::compute`].
pub(super) fn reply(request: &wire::TopRequest, reader: &Reader) -> Result<wire::TopReply, Rejection> {
    let filter = lease_messages::filter(&request.filter.clone().unwrap_or_default())?;
    let key = SortKey::parse(&request.sort)?;
    let mut top = Top::new(Grouping::parse(&request.by)?);
    reader.each_open_lease(&filter, |lease| top.add(lease, filter.node()));

    let usage = reader.latest_usage();
    let mut notes = Vec::new();
    notes.extend(usage.problem.as_ref().map(|problem| format!("no use is shown, as {problem}")));
    if !reader.environment().settings.chain.is_on() {
        notes.push("no price is shown, as the daemon follows no chain".into());
    }
    notes.extend(reader.chain_view().problem.as_ref().map(|problem| format!("prices may be out of date: {problem}")));

    let total = Some(row(String::new(), top.total.clone()));
    let limit = if request.limit == 0 { usize::MAX } else { request.limit as usize };
    Ok(wire::TopReply {
        rows: top.into_sorted(key).into_iter().take(limit).map(|(name, tally)| row(name, tally)).collect(),
        total,
        measured_at: if usage.sample.nodes.is_empty() { String::new() } else { format!("{:.0}", usage.at) },
        notes,
    })
}

fn row(name: String, Tally { leases, pods, leased, used, price }: Tally) -> wire::TopRow {
    wire::TopRow {
        name,
        leases,
        pods,
        leased: Some(leased.into()),
        used_millicores: used.map(|used| used.get(Resource::Cpu)),
        used_memory_bytes: used.map(|used| used.get(Resource::Memory)),
        monthly_income: price.each().map(|coin| coin.per_month().into()).collect(),
        price: amounts(&price),
    }
}
