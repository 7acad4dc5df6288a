//! Keeps each forwarded port on its node port for as long as the lease lasts.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::{
    base::json::{put, text_at},
    builder::{Object, object::Kind},
    observed::{lease::Observed, object::node_port},
    record::status::NodePort,
};

/// The most node ports that a lease remembers while they are not in use.
const MAX_REMEMBERED_PORTS: usize = 1000;

/// The ways in which a known port can be the same as a wanted one, best first.
const MATCHES: [fn(&NodePort, &NodePort) -> bool; 3] = [
    |known, wanted| known.port == wanted.port && known.protocol == wanted.protocol,
    // Only its `as` changed.
    |known, wanted| known.target_port == wanted.target_port && known.protocol == wanted.protocol,
    // UDP joins TCP on one number.
    |known, wanted| known.port == wanted.port,
];

/// The lease's node ports now, and after them the `recorded` ones that it could get back.
pub(crate) fn known(observed: &Observed, recorded: &[NodePort]) -> Vec<NodePort> {
    let in_use: Vec<&NodePort> = observed.objects.values().flat_map(|live| &live.node_ports).collect();
    let uses: HashSet<_> = in_use.iter().map(|live| (&live.service, live.port, &live.protocol)).collect();
    let mut by_number: HashMap<u32, Vec<&NodePort>> = HashMap::new();
    for live in &in_use {
        by_number.entry(live.number).or_default().push(live);
    }
    // A live port may have taken an old one's place, or its number for another use.
    let is_replaced = |old: &NodePort| {
        let mut with_its_number = by_number.get(&old.number).into_iter().flatten();
        uses.contains(&(&old.service, old.port, &old.protocol))
            || with_its_number.any(|live| live.service != old.service || live.port != old.port)
    };
    let remembered = recorded.iter().filter(|old| !is_replaced(old));
    in_use.iter().copied().chain(remembered.take(MAX_REMEMBERED_PORTS)).cloned().collect()
}

/// Writes the `known` node ports into a Service. Kubernetes picks the rest.
pub(super) fn restore(service: &mut Object, known: &[NodePort]) {
    if service.kind != Kind::Service || text_at(&service.body, &["spec", "type"]) == Some("ClusterIP") {
        return;
    }
    let known: Vec<&NodePort> = known.iter().filter(|port| port.service == service.name).collect();
    let Some(ports) = service.body.pointer_mut("/spec/ports").and_then(Value::as_array_mut) else { return };
    // The node ports that have been given out, each with its protocol.
    let mut taken = HashSet::new();
    for is_match in MATCHES {
        for port in ports.iter_mut() {
            let wanted = node_port(&service.name, port);
            if wanted.number != 0 {
                continue;
            }
            let is_free = |known: &NodePort| !taken.contains(&(known.number, wanted.protocol.clone()));
            if let Some(found) = known.iter().find(|known| is_match(known, &wanted) && is_free(known)) {
                put(port, &["nodePort"], found.number);
                taken.insert((found.number, wanted.protocol));
            }
        }
    }
}
