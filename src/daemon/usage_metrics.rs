//! The metrics of real use, of the advice and of the autopilot. A scrape reads them from memory.

use prometheus_client::registry::Registry;

use super::{metrics::GaugeFamily, reader::Reader};
use crate::{
    record::autopilot::AutopilotMode,
    resources::amounts::to_float,
    usage::{advice::Advice, resource::Measured},
};

/// The metrics as they stand. Only the leader has advice.
pub(super) fn read(reader: &Reader, is_leader: bool) -> Registry {
    let latest = reader.latest_usage();
    let by_leases = GaugeFamily::default();
    let busy = GaugeFamily::default();
    for node in latest.sample.nodes.keys() {
        let used = latest.by_leases.get(node).copied().unwrap_or_default();
        for resource in Measured::ALL.map(Measured::resource) {
            let labels = vec![("node", node.clone()), ("resource", resource.as_str().into())];
            by_leases.get_or_create(&labels).set(resource.unit().in_base_unit(to_float(used.get(resource))));
        }
        busy.get_or_create(&vec![("node", node.clone())]).set(u8::from(latest.busy_nodes.contains_key(node)).into());
    }
    let autopilot = GaugeFamily::default();
    let tuning = reader.tuning().unwrap_or_default();
    let current = tuning.spec.autopilot.as_ref().map_or(AutopilotMode::Off, |autopilot| autopilot.mode);
    for mode in AutopilotMode::ALL {
        autopilot.get_or_create(&vec![("mode", mode.as_str().into())]).set(u8::from(mode == current).into());
    }

    let mut registry = Registry::with_prefix("leasehold");
    registry.register("node_used_by_leases", "What leases' pods really use on each node, in cores or bytes", by_leases);
    registry.register("node_busy", "1 for each node whose real use keeps new leases out", busy);
    registry.register("autopilot", "1 for the mode of the autopilot", autopilot);
    let advice = reader.usage().standing_advice.borrow().clone();
    if is_leader && let Some(advice) = advice {
        register_advice(&mut registry, &advice, reader);
    }
    registry
}

fn register_advice(registry: &mut Registry, advice: &Advice, reader: &Reader) {
    let in_effect = reader.environment().settings.commit;
    let levels = GaugeFamily::default();
    let risks = GaugeFamily::default();
    for resource in Measured::ALL {
        let advice = advice.on(resource);
        let labels = vec![("resource", resource.as_str().into())];
        if advice.shortage.is_none() {
            levels.get_or_create(&labels).set(advice.level.into());
            risks.get_or_create(&labels).set(advice.risk_at(resource.level(&in_effect)));
        }
    }
    let history = GaugeFamily::default();
    history.get_or_create(&Vec::new()).set(advice.coverage.measured.as_secs_f64());
    registry.register("advised_commit_level", "The advised commit levels, once there is enough history", levels);
    registry.register("commit_risk", "The share of the time that a sold-out node would run short", risks);
    registry.register("usage_history_seconds", "How much usage history there is", history);
}
