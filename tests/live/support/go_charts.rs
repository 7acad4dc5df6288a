//! Installs the objects of Akash's charts for the Go provider, its operators and the chain's node.
//!
//! They come from `tests/profiles/akash-charts`. With `LEASEHOLD_AKASH_CHARTS` set to the `charts` directory of a
//! checkout of akash-network/helm-charts, Helm renders the real charts instead, which checks that profile.

use std::{env, fs, path::Path, process::Command};

use serde_json::{Value, json};

use super::{cluster::Api, process::run};

const PROFILE: &str = "tests/profiles/akash-charts";
pub const NAMESPACE: &str = "akash-services";

/// Each release's name and chart. The provider's is not the usual `akash-provider`.
const RELEASES: [(&str, &str); 5] = [
    ("prod", "akash-provider"),
    ("akash-hostname-operator", "akash-hostname-operator"),
    ("akash-ip-operator", "akash-ip-operator"),
    ("inventory-operator", "akash-inventory-operator"),
    ("akash-node", "akash-node"),
];

fn rendered_by_helm(charts: &Path) -> String {
    let render = |(release, chart)| {
        let mut helm = Command::new("helm");
        helm.args(["template", release]).arg(charts.join(chart));
        run(helm.args(["--namespace", NAMESPACE, "--values", &format!("{PROFILE}/values.yaml")]), "").ok()
    };
    RELEASES.map(render).concat()
}

/// Creates the workloads and their ConfigMaps.
pub fn install(api: &Api) {
    let objects = match env::var_os("LEASEHOLD_AKASH_CHARTS") {
        Some(charts) => rendered_by_helm(charts.as_ref()),
        None => fs::read_to_string(format!("{PROFILE}/objects.yaml")).unwrap(),
    };
    api.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})).unwrap();
    // Kubernetes reads YAML 1.1, where a file mode such as 0744 is octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    for mut object in serde_saphyr::from_multiple_with_options::<Value>(&objects, options).unwrap() {
        if matches!(object["kind"].as_str(), Some("StatefulSet" | "Deployment" | "ConfigMap")) {
            object["metadata"]["namespace"] = NAMESPACE.into();
            // Helm sends a plain create, which takes the repeated names that an apply refuses.
            let collection = super::cluster::path_of(&object).rsplit_once('/').unwrap().0.to_owned();
            api.send("POST", &collection, "application/json", &object).unwrap();
        }
    }
}

/// Registers the webhook as the Go provider does when attestation is on.
pub fn register_webhook(api: &Api) {
    let file = fs::read_to_string(format!("{PROFILE}/webhook.yaml")).unwrap();
    api.apply(&serde_saphyr::from_str(&file).unwrap()).unwrap();
}

/// Creates the pod that the provider's StatefulSet would, and gives its path.
pub fn start_provider_pod(api: &Api) -> String {
    let workload = api.get(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets/prod-provider")).unwrap();
    let template = &workload["spec"]["template"];
    let account = template["spec"]["serviceAccountName"].as_str().unwrap_or("default");
    api.apply(
        &json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": NAMESPACE}}),
    )
    .unwrap();
    let metadata = json!({"name": "prod-provider-0", "labels": template["metadata"]["labels"]});
    let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");
    api.send("POST", &pods, "application/json", &json!({"metadata": metadata, "spec": template["spec"]})).unwrap();
    format!("{pods}/prod-provider-0")
}
