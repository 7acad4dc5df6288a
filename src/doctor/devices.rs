//! Finds tenants' pods whose env chooses a node's GPUs. No new pod template has such a variable, but a pod that the Go
//! provider or an earlier release has started keeps its own.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{context::Doctor, finding::Finding};
use crate::{
    base::json::{items_at, text_at},
    builder::{labels, object::Kind, pod::env::chooses_devices},
    cluster::client::ResourceType,
};

const DEVICES: &str = "tenants' GPUs";
/// The most leases that the finding names.
const MAX_SHOWN_LEASES: usize = 5;

/// Checks the pods of every lease.
pub(super) async fn check(doctor: &Doctor<'_>) -> Finding {
    match doctor.client.list_all(&ResourceType::from(Kind::Pod).collection(None), labels::SERVICE).await {
        Ok(pods) => judge(&pods),
        Err(error) => Finding::unchecked(DEVICES, &error),
    }
}

fn judge(pods: &[Value]) -> Finding {
    let asks_for_devices = |variable: &Value| {
        text_at(variable, &["name"]).is_some_and(chooses_devices) && text_at(variable, &["value"]) != Some("void")
    };
    let choosing =
        pods.iter().filter(|pod| items_at(pod, &["spec", "containers", "0", "env"]).iter().any(asks_for_devices));
    let leases: BTreeSet<&str> = choosing.filter_map(|pod| text_at(pod, &["metadata", "namespace"])).collect();
    if leases.is_empty() {
        return Finding::ok(DEVICES, "no lease's pod chooses GPUs in its env");
    }
    let shown: Vec<&str> = leases.iter().copied().take(MAX_SHOWN_LEASES).collect();
    Finding::warning(
        DEVICES,
        format!(
            "a variable such as NVIDIA_VISIBLE_DEVICES may show others' GPUs to {} of the leases, among them {}",
            leases.len(),
            shown.join(", ")
        ),
        "run `leasehold restart` on each, which gives it pods without the variable",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::CheckOutcome;

    #[test]
    fn only_a_lease_that_asks_for_devices_is_named() {
        let pod = |namespace: &str, value: &str| {
            let env = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": value}, {"name": "MODE", "value": "all"}]);
            json!({"metadata": {"namespace": namespace}, "spec": {"containers": [{"env": env}]}})
        };
        assert_eq!(judge(&[pod("new", "void")]).verdict, CheckOutcome::Ok);
        let finding = judge(&[pod("new", "void"), pod("old", "all"), pod("old", "all")]);
        assert_eq!(finding.verdict, CheckOutcome::Warning);
        assert!(finding.message.ends_with("to 1 of the leases, among them old"), "{}", finding.message);
    }
}
