//! The fixes for a Helm chart's values that are given as a config file.

/// The values of the Go provider's chart whose settings have other names, each with that name and its form.
const RENAMED: [(&str, &str, &str); 4] = [
    ("from", "provider", "ADDRESS"),
    ("domain", "deployment-ingress-domain", "ingress.DOMAIN"),
    ("bidmindeposit", "bid-deposit", "COIN"),
    ("bidpricescript", "bid-price-script-path", "PATH"),
];

/// The other values of that chart that are no setting, under any spelling.
#[rustfmt::skip]
const OF_GO_CHART: [&str; 18] = [
    "key", "keysecret", "keyringbackend", "chainid", "home", "email", "website", "attributes", "debug", "ipoperator",
    "tx_broadcast_timeout", "cluster_node_port_quantity", "attestation", "monitor", "letsEncrypt", "ingress", "gatewayApi", "storage",
];

/// The values that charts commonly have, ours among them.
#[rustfmt::skip]
const OF_ANY_CHART: [&str; 13] = [
    "image", "imagePullSecrets", "replicas", "nameOverride", "fullnameOverride", "serviceAccount", "podSecurityContext",
    "securityContext", "resources", "autoscaling", "nodeSelector", "tolerations", "affinity",
];

const CONVERT: &str = "`leasehold adopt --values` converts the values of an installed Go provider";

/// Says what to do about `key`, if it is one of a chart's values.
pub(super) fn fix_for(key: &str) -> Option<String> {
    if key == "settings" {
        return Some(
            "these are values for Leasehold's chart; a config file has only what stands under `settings`".into(),
        );
    }
    if let Some((_, setting, form)) = RENAMED.iter().find(|(value, ..)| *value == key) {
        return Some(format!("write `{setting}: {form}`; {CONVERT}"));
    }
    if OF_ANY_CHART.contains(&key) {
        return Some("remove it, as it is a Helm value".into());
    }
    OF_GO_CHART.contains(&key).then(|| format!("remove it, as it is a Helm value; {CONVERT}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::table::is_known;

    #[test]
    fn a_fix_names_a_real_setting_and_is_for_no_real_setting() {
        for (value, setting, _) in RENAMED {
            assert!(!is_known(value) && is_known(setting), "{value}");
        }
        assert_eq!(OF_GO_CHART.into_iter().chain(OF_ANY_CHART).find(|value| is_known(value)), None);
    }
}
