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
pub(crate) fn has(object: &Object) -> bool {
    !object.kind.is_akash_resource() && object.owner().is_none()
}

/// Adds the writes of the foundation's `objects`, and gives the steps after which a pod may start.
pub(crate) fn lay(graph: &mut Graph, observed: &Observed, objects: Vec<Object>) -> Vec<OperationId> {
    let (namespaces, contents): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| object.kind == Kind::Namespace);
    // Its label tells other leases that our policies guard it, so where pods may run already, the policy comes first.
    let (first, second) = if has_namespace(observed) { (contents, namespaces) } else { (namespaces, contents) };
    let mut add = |objects: Vec<Object>, after: &[OperationId]| -> Vec<OperationId> {
        objects.into_iter().filter_map(|object| apply::need(object, observed, &[]).add_to(graph, after)).collect()
    };
    let first = add(first, &[]);
    let second = add(second, &first);
    [first, second].concat()
}

/// Repairs the foundation of a lease whose services are not being applied, as its pods may run all the same.
pub(crate) fn keep(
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
    let desired = desired::desired(&builder, &target, (observed, record), &[], context);
    lay(graph, observed, desired.objects.into_iter().filter(has).collect())
}

fn has_namespace(observed: &Observed) -> bool {
    observed.namespace().is_some_and(|(_, live)| !live.deleting)
}
