//! What must be in place before any pod of a lease starts: its namespace, its network policy and the operator's pull
//! secret.

use super::{
    adopted, apply,
    context::PlanContext,
    desired,
    operation::{Graph, OperationId},
};
use crate::{
    builder::{Builder, Object, object::Kind},
    observed::{lease::Observed, running::Target},
    record::tenancy::LeaseRecord,
};

/// Whether an object is part of the foundation, which is all that belongs to no service.
pub(super) fn includes(object: &Object) -> bool {
    !object.kind.is_akash_resource() && object.owning_service().is_none()
}

/// Adds the writes of the foundation's `objects`, and gives the operations after which a pod may start.
pub(super) fn lay(graph: &mut Graph, observed: &Observed, objects: Vec<Object>) -> Vec<OperationId> {
    let (namespaces, contents): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| object.kind == Kind::Namespace);
    // The namespace's label tells other leases that our policies guard it. So where pods may run already, the policy
    // comes first.
    let (first, second) = if has_namespace(observed) { (contents, namespaces) } else { (namespaces, contents) };
    let first_writes = apply_all(graph, observed, first, &[]);
    let second_writes = apply_all(graph, observed, second, &first_writes);
    [first_writes, second_writes].concat()
}

/// Adds the writes that `objects` need, and gives them.
fn apply_all(graph: &mut Graph, observed: &Observed, objects: Vec<Object>, after: &[OperationId]) -> Vec<OperationId> {
    let mut writes = Vec::new();
    for object in objects {
        writes.extend(apply::need(object, observed, &[]).add_to(graph, after));
    }
    writes
}

/// Repairs the foundation of a lease whose services are not being applied, as its pods may run all the same.
/// Gives the operations after which a pod may start.
pub(super) fn keep(
    graph: &mut Graph,
    observed: &Observed,
    record: &LeaseRecord,
    context: &PlanContext<'_>,
) -> Vec<OperationId> {
    if !has_namespace(observed) {
        return Vec::new();
    }
    let target = Target::default();
    let group = target.group();
    let settings = adopted::settings(record, context.settings);
    let builder = Builder::new(&record.spec.lease, &group, &settings);
    let desired = desired::desired(&builder, &target, observed, record, &[], context);
    lay(graph, observed, desired.objects.into_iter().filter(includes).collect())
}

/// Whether the lease has a namespace that is not being deleted.
pub(super) fn has_namespace(observed: &Observed) -> bool {
    observed.namespace().is_some_and(|(_, live)| !live.deleting)
}
