//! Deploys that follow a node's joining, and the network policies that a node's address has rewritten.

use std::{net::Ipv4Addr, thread::sleep, time::Duration};

use jiff::Timestamp;

use crate::{
    comparison::{Comparison, SAMPLES},
    support::{audit::Write, lease, nodes::Node, plane::Plane, provider::Provider},
};

/// How long the daemon is given to start rewriting, before it is taken to have nothing to write.
const TIME_TO_REACT: Duration = Duration::from_secs(5);

/// The kind of address that a joining node has.
#[derive(Clone, Copy)]
pub enum AddressKind {
    Private,
    Public,
}

impl AddressKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Private => "private",
            Self::Public => "public",
        }
    }

    /// The nodes that join, one for each sample. The public addresses are of a range reserved for documentation.
    fn nodes(self) -> Vec<Node> {
        let node = |number| {
            let address = match self {
                Self::Private => Ipv4Addr::new(10, 0, 1, number),
                Self::Public => Ipv4Addr::new(203, 0, 113, number),
            };
            Node { name: format!("{}-{number}", self.as_str()), address: Some(address) }
        };
        (1..=SAMPLES).map(node).collect()
    }
}

/// Deletes the nodes that joined a kept cluster in an earlier run.
pub fn remove_earlier_nodes(plane: &Plane) {
    let nodes = [AddressKind::Private, AddressKind::Public].map(AddressKind::nodes);
    let mut arguments = vec!["delete", "nodes", "--ignore-not-found"];
    arguments.extend(nodes.iter().flatten().map(|node| node.name.as_str()));
    plane.kubectl(&arguments);
}

/// Prints the time of a deploy after a node joins, and the rewrites for one node that joins and one that leaves.
pub fn measure(provider: &Provider, kind: AddressKind) {
    println!("after a node with a {} address joins", kind.as_str());
    let api = &provider.plane.api;
    let nodes = kind.nodes();
    let mut comparison = Comparison::default();
    comparison.sample_quiet(provider);
    provider.await_rest();

    print_rewrites(provider, "one join", || {
        nodes[0].join(api);
        Some(comparison.sample_disturbed(provider))
    });
    for node in &nodes[1..] {
        // Rewrites can take minutes, so the next node does not wait for them. No deploy is quiet until they end.
        if provider.stays_at_rest() {
            comparison.sample_quiet(provider);
        }
        node.join(api);
        comparison.sample_disturbed(provider);
    }
    await_rewrites(provider);
    comparison.sample_quiet(provider);
    provider.await_rest();

    print_rewrites(provider, "one leave", || {
        nodes[0].leave(api);
        None
    });
    comparison.print();
}

fn await_rewrites(provider: &Provider) {
    sleep(TIME_TO_REACT);
    provider.await_rest();
}

/// Prints the NetworkPolicy writes that follow `change`. If it deploys a lease, it gives the dseq, to have that lease's
/// own policy left out.
fn print_rewrites(provider: &Provider, label: &str, change: impl FnOnce() -> Option<usize>) {
    let mut audit = provider.plane.audit_from_now();
    let start = Timestamp::now();
    let mut new_namespace = None;
    let cpu = provider.daemon.cpu_seconds_during(|| {
        new_namespace = change().map(|dseq| lease(dseq).namespace());
        await_rewrites(provider);
    });
    let is_rewrite =
        |write: &Write| write.resource == "networkpolicies" && Some(&write.namespace) != new_namespace.as_ref();
    let rewrites: Vec<Write> = audit.take_writes().into_iter().filter(is_rewrite).collect();
    let seconds = rewrites.last().map_or(0.0, |last| last.ended.duration_since(start).as_secs_f64());
    println!("  {label}: {} NetworkPolicy writes in {seconds:.1} s, {cpu:.2} CPU-s", rewrites.len());
}
