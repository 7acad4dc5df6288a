//! Keeps each forwarded port on its node port for as long as the lease lasts.

use crate::{
    base::json::{put, text_at},
    builder::{Object, object::Kind},
    observed::{lease::Observed, object::node_port},
    record::status::NodePort,
};

/// How many node ports that are not in use a lease remembers.
const REMEMBERED: usize = 1000;

/// The lease's node ports now, and after them the `recorded` ones that it could get back.
pub(crate) fn known(observed: &Observed, recorded: &[NodePort]) -> Vec<NodePort> {
    let mut known: Vec<NodePort> = observed.objects.values().flat_map(|live| live.node_ports.iter().cloned()).collect();
    let replaces = |live: &NodePort, old: &NodePort| {
        let same_use = live.service == old.service && live.port == old.port;
        if same_use { live.protocol == old.protocol } else { live.number == old.number }
    };
    let kept = recorded.iter().filter(|old| !known.iter().any(|live| replaces(live, old)));
    let kept: Vec<NodePort> = kept.take(REMEMBERED).cloned().collect();
    known.extend(kept);
    known
}

/// Writes the `known` node ports into a Service. Kubernetes picks the rest.
pub(crate) fn restore(service: &mut Object, known: &[NodePort]) {
    type Match = fn(&NodePort, &NodePort) -> bool;
    const BEST_FIRST: [Match; 3] = [
        |a, b| a.port == b.port && a.protocol == b.protocol,
        // Only its `as` changed.
        |a, b| a.target_port == b.target_port && a.protocol == b.protocol,
        // UDP joins TCP on one number.
        |a, b| a.port == b.port,
    ];
    if service.kind != Kind::Service || text_at(&service.body, &["spec", "type"]) == Some("ClusterIP") {
        return;
    }
    let known: Vec<&NodePort> = known.iter().filter(|port| port.service == service.name).collect();
    let Some(ports) = service.body.pointer_mut("/spec/ports").and_then(|ports| ports.as_array_mut()) else { return };
    let mut taken = std::collections::HashSet::new();
    for matches in BEST_FIRST {
        for port in ports.iter_mut() {
            let wanted = node_port(&service.name, port);
            let mut candidates = known.iter().filter(|known| wanted.number == 0 && matches(known, &wanted));
            if let Some(found) = candidates.find(|known| taken.insert((known.number, wanted.protocol.clone()))) {
                put(port, &["nodePort"], found.number);
            }
        }
    }
}
