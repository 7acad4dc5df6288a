//! The advice and the usage history as the operator API's messages. The command line makes them too, with no daemon.

use jiff::Timestamp;

use super::proto::wire;
use crate::{
    base::number::saturating_u32,
    record::usage::{SLOTS_PER_BLOCK, UsageBlock},
    resources::amounts::{Unit, nearest, to_float},
    usage::{
        Moment,
        advice::{Advice, JudgedNode, ResourceAdvice, TradeOff},
        evidence::Coverage,
        income::MonthlyPrice,
        reading::Reading,
        resource::Measured,
        rows,
        schedule::slot_start,
    },
};

/// Describes `advice`. `price_of` gives the price of each resource.
pub(crate) fn describe_advice(
    advice: &Advice,
    price_of: impl Fn(Measured) -> MonthlyPrice,
    notes: Vec<String>,
) -> wire::Advice {
    let [cpu, memory] = Measured::ALL.map(|resource| Some(describe_resource(advice.on(resource), price_of(resource))));
    wire::Advice {
        cpu,
        memory,
        history: Some(describe_coverage(&advice.coverage)),
        nodes: saturating_u32(advice.nodes),
        notes,
    }
}

fn describe_resource(advice: &ResourceAdvice, price: MonthlyPrice) -> wire::ResourceAdvice {
    let trade_off = |TradeOff { level, risk, extra_room }| wire::TradeOff {
        level: level.into(),
        risk,
        extra_room,
        extra_income: rounded(price.income(advice.resource, extra_room), 2),
    };
    let point = |moment: &Moment| wire::UsagePoint {
        time: time(moment.time),
        leased: nearest(moment.leased),
        used: nearest(moment.used),
    };
    wire::ResourceAdvice {
        level: advice.level.into(),
        level_in_effect: advice.in_effect.into(),
        accepted_risk: advice.accepted_risk.into(),
        shortage: advice.shortage.map(|shortage| shortage.to_string()).unwrap_or_default(),
        unit: advice.resource.resource().unit().as_str().into(),
        size: advice.for_sale,
        notes: notes_on(advice),
        trade_offs: advice.trade_offs().into_iter().map(trade_off).collect(),
        timeline: advice.timeline.iter().map(point).collect(),
        price: Some(wire::MonthlyPrice {
            amount: price.amount,
            currency: price.currency.into(),
            source: price.source.into(),
        }),
    }
}

fn notes_on(advice: &ResourceAdvice) -> Vec<String> {
    const MIN_NOTED_SHARE: f64 = 0.01;
    let show = |amount: f64| advice.resource.resource().unit().show(nearest(amount));
    let mut notes = Vec::new();
    if advice.has_evidence()
        && let Some(JudgedNode { name: Some(name), room }) = advice.deciding_node()
    {
        let is_crowded = room.usable < room.for_sale;
        let crowding =
            if is_crowded { format!(", of which others' use leaves {}", show(room.usable)) } else { String::new() };
        notes.push(format!("node {name} sets it, with {} for leases{crowding}", show(room.for_sale)));
    }
    if advice.has_evidence() && advice.shortage.is_none() && advice.oversized_share >= MIN_NOTED_SHARE {
        notes.push(format!("{:.0}% of what is leased is too large for these nodes", 100.0 * advice.oversized_share));
    }
    notes
}

fn describe_coverage(coverage: &Coverage) -> wire::UsageCoverage {
    wire::UsageCoverage {
        start: coverage.start.map(|start| start.to_string()).unwrap_or_default(),
        end: coverage.end.map(|end| end.to_string()).unwrap_or_default(),
        measured_seconds: coverage.measured.as_secs(),
        workloads: saturating_u32(coverage.workloads),
        oom_kills: saturating_u32(coverage.oom_kills),
        evictions: saturating_u32(coverage.evictions),
        throttled: coverage.throttled,
    }
}

/// The intervals of `blocks` that `request` asks for at `now`, without the empty ones.
pub(crate) fn describe_history<Blocks: Iterator<Item = UsageBlock>>(
    blocks: Blocks,
    request: wire::UsageRequest,
    now: Timestamp,
) -> impl Iterator<Item = wire::UsageInterval> {
    let since = if request.since_seconds == 0 { i64::MIN } else { now.as_second() - i64::from(request.since_seconds) };
    blocks.flat_map(move |block| {
        (0..SLOTS_PER_BLOCK).filter_map(move |slot| {
            let start = slot_start(&block, slot);
            if start < since {
                return None;
            }
            let readings = rows::readings_at(if request.nodes { &block.nodes } else { &block.workloads }, slot);
            let rows: Vec<_> = readings.into_iter().map(describe_reading).collect();
            (!rows.is_empty()).then(|| wire::UsageInterval { time: time(start), rows })
        })
    })
}

fn describe_reading(reading: Reading) -> wire::UsageRow {
    let cores = |millicores: f64| rounded(Unit::Millicores.in_base_unit(millicores), 6);
    wire::UsageRow {
        workload: reading.name,
        cpu_limit: cores(to_float(reading.cpu_limit)),
        cpu_used: reading.cpu_used.map(cores),
        memory_limit: reading.memory_limit,
        memory_used: reading.memory_used.map(nearest),
        node: reading.node,
        cpu_throttled: reading.throttled,
        oom_killed: reading.was_oom_killed,
        evicted: reading.was_evicted,
    }
}

fn time(unix_seconds: i64) -> String {
    Timestamp::from_second(unix_seconds).unwrap_or_default().to_string()
}

fn rounded(value: f64, places: i32) -> f64 {
    let scale = 10_f64.powi(places);
    (value * scale).round() / scale
}
