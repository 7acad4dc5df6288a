//! An experiment sets the old version against the new one on equal terms, within its allowance, and leaves nothing.

use serde_json::Value;

use super::{Invariant, InvariantResult, require, tenancy};
use crate::{
    builder::object::Kind,
    simulator::model::{Cluster, pod},
};

/// Checks the experiments of an active lease, once everything has settled and the daemon has been free to act.
pub(super) fn check(cluster: &Cluster, namespace: &str) -> InvariantResult {
    let tenancy = tenancy(cluster, namespace);
    let canaries = &tenancy["status"]["rollouts"];
    for (name, object) in [Kind::Deployment, Kind::Service].into_iter().flat_map(|kind| cluster.list(kind, namespace)) {
        let labels = &object["metadata"]["labels"];
        if !labels["leasehold.dev/experiment"].is_null() {
            let canary = &canaries[labels["leasehold.dev/canary-of"].as_str().unwrap()];
            let is_in_use = !canary["experiment"].is_null() || canary["stage"] == "Retiring";
            require(is_in_use, Invariant::ExperimentLeavesNothing, || format!("{name} is left of an experiment"))?;
        }
    }

    for (service, _) in
        canaries.as_object().into_iter().flatten().filter(|(_, canary)| canary["experiment"] == "Running")
    {
        let spec_of = |suffix: &str| {
            let deployment = cluster.get(Kind::Deployment, namespace, &format!("{service}{suffix}"));
            deployment.map_or(&Value::Null, |deployment| &deployment["spec"])
        };
        let [stable, canary, baseline, candidate] = ["", "-canary", "-baseline", "-candidate"].map(spec_of);
        // It is held back, with no pods, while the stable ones start.
        if baseline.is_null() && candidate.is_null() {
            continue;
        }
        let [old, of_baseline, of_candidate] =
            [stable, baseline, candidate].map(|spec| pod::version_of(&spec["template"]));
        let is_fair = of_baseline == old && of_candidate != old && baseline["replicas"] == candidate["replicas"];
        require(is_fair, Invariant::ExperimentIsFair, || {
            format!("the two sides of {service} are not old and new at one size")
        })?;

        let extra: u64 = [canary, baseline, candidate].iter().filter_map(|spec| spec["replicas"].as_u64()).sum();
        let wanted = tenancy["spec"]["revisions"].as_array().unwrap().last().unwrap();
        let allowed = wanted["allowance"]["canaries"][service].as_u64().unwrap_or(0);
        require(extra <= allowed, Invariant::ExperimentIsFair, || {
            format!("{service} has {extra} extra pods, and room was granted for {allowed}")
        })?;
    }
    Ok(())
}
