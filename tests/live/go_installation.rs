//! `adopt`, `doctor` and the daemon beside what Akash's own charts install.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    PROVIDER, assert_contains, go_charts,
    go_provider::GoProvider,
    new_lease,
    plane::Plane,
    process::{Outcome, leasehold, run},
    sdl::sdl,
    until,
};

crate::tests! {
    the_printed_commands_clear_the_way_for_an_adoption: BarePlane;
    a_go_provider_that_comes_back_is_reported_and_its_edits_are_left_alone: BarePlane;
}

const MANIFEST_CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/manifests.akash.network";

fn cli(plane: &Plane, arguments: &str) -> Outcome {
    run(leasehold().env("KUBECONFIG", plane.kubeconfig_path()).args(arguments.split_whitespace()), "")
}

/// Runs each line of `text` that is an indented kubectl command, as an operator would paste it. Gives their verbs.
fn paste_commands(plane: &Plane, text: &str) -> Vec<String> {
    let paste = |line: &str| {
        run(Command::new("sh").env("KUBECONFIG", plane.kubeconfig_path()).args(["-c", line]), "").ok();
        line.split_whitespace().nth(1).unwrap().to_owned()
    };
    text.lines().filter(|line| line.starts_with("  kubectl ")).map(paste).collect()
}

/// Takes from the `Manifest` CRD what was added to it in 2024 and in 2026.
fn make_crd_old(plane: &Plane) {
    let service = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/group/properties/services/items";
    let removals = ["credentials", "params/properties/permissions"]
        .map(|field| json!({"op": "remove", "path": format!("{service}/properties/{field}")}));
    plane.api.patch(MANIFEST_CRD, &json!(removals));
}

fn the_printed_commands_clear_the_way_for_an_adoption() {
    let plane = Plane::bare();
    let go = GoProvider { api: &plane.api, records: "lease" };
    go.install();
    go.deploy(&new_lease(), &sdl(&json!({"web": {}})));
    let current_crd = plane.api.get(MANIFEST_CRD).unwrap()["spec"].take();
    make_crd_old(plane);
    go_charts::install(&plane.api);
    go_charts::register_webhook(&plane.api);

    let printed = cli(plane, "adopt --values");
    let values: Value = serde_saphyr::from_str(&printed.stdout).unwrap();
    let settings = json!({
        "provider": PROVIDER, "chain-rest": "http://akash-node-1.akash-services:1317",
        "cluster-public-hostname": "provider.example.com", "cpu-commit-level": "2", "ingress-mode": "gateway-api",
        "deployment-ingress-domain": "ingress.example.com", "deployment-ingress-static-hosts": "true",
        "leased-ip-count": "0", "close-unhealthy-after": "1day", "reclamation-window": "24h", "withdrawal-period": "1h",
        "bid-price-strategy": "shellScript", "bid-price-cpu-scale": "0.004", "bid-price-memory-scale": "0.0016",
        "bid-price-storage-scale": "0.00016,beta2=0.00016", "bid-price-endpoint-scale": "1", "bid-price-ip-scale": "60",
        "node": "http://akash-node-1:26657", "cert-issuer-enabled": "true", "cert-issuer-email": "operator@example.com",
    });
    assert_eq!(values["settings"], settings);
    assert_eq!(values["market"], json!({"wallet": {"secret": "prod-provider-keys"}, "priceScript": "echo 1\n"}));
    run(Command::new("helm").args(["template", "deploy/helm/leasehold", "--values", "-"]), &printed.stdout).ok();

    let doctor =
        || cli(plane, &format!("doctor --no-pods --provider {PROVIDER} --chain-rest http://akash-node-1:1317")).stdout;
    let before = doctor();
    for line in [
        "FAILED   Go provider: the Manifest CRD is old: it has no credentials or permissions",
        "warning  Go provider: the Go provider or one of its operators still runs",
        "warning  Go provider: the Go provider's attestation webhook",
        "FAILED   chain: the node in chain-rest serves its REST API to no other pod",
    ] {
        assert_contains(&before, line);
    }
    assert_eq!(paste_commands(plane, &printed.stderr), ["set"]);
    assert!(!cli(plane, "adopt --values").stderr.contains("REST API is off"));

    assert_contains(&cli(plane, "adopt --dry-run").stderr, "before `adopt`, the Go provider's attestation webhook");
    let refused = cli(plane, "adopt");
    assert_eq!((refused.succeeded, plane.api.get("/apis/leasehold.dev/v1alpha1")), (false, None));
    let (others, webhook) = refused.stderr.split_once("attestation webhook").unwrap();
    assert_eq!(paste_commands(plane, others), ["patch", "scale", "scale", "scale"]);
    assert_eq!(plane.api.get(MANIFEST_CRD).unwrap()["spec"], current_crd);
    assert_contains(
        &cli(plane, "doctor --no-pods").stdout,
        "FAILED   Go provider: the Go provider's attestation webhook",
    );
    assert!(!cli(plane, "adopt").succeeded);
    assert_eq!(paste_commands(plane, webhook), ["delete"]);

    assert_contains(&cli(plane, "adopt").ok(), "1 adopted");
    assert_contains(&cli(plane, "doctor --no-pods").stdout, "ok       Go provider");
}

fn a_go_provider_that_comes_back_is_reported_and_its_edits_are_left_alone() {
    let plane = Plane::bare();
    go_charts::install(&plane.api);
    let daemon = plane.daemon("--admission=false");
    let lease = new_lease();
    let namespace = lease.namespace();
    daemon.run(&format!("deploy - --lease {lease}"), &sdl(&json!({"web": {}}))).ok();
    let workload = format!("/apis/apps/v1/namespaces/{namespace}/deployments/web");
    until("its workload is made", || plane.api.get(&workload).is_some());
    let ready = json!({"observedGeneration": 9, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    plane.api.patch(&format!("{workload}/status"), &json!({"status": ready}));
    let status = || daemon.try_status(&lease).unwrap();
    until("it runs", || status()["state"] == "Running");

    let pod = go_charts::start_provider_pod(&plane.api);
    until("the daemon has seen the pod", || daemon.metric("go_provider_pods") == 1);
    let warning = "the Go provider runs beside Leasehold (akash-services/prod-provider-0)";
    assert_contains(&daemon.run("status", "").stderr, warning);
    until("the log says so", || daemon.log().contains(warning));

    let service_links = || plane.api.get(&workload).unwrap()["spec"]["template"]["spec"]["enableServiceLinks"].take();
    plane.api.patch(&workload, &json!({"spec": {"template": {"spec": {"enableServiceLinks": null}}}}));
    until("the daemon has seen the edit", || status()["message"].to_string().contains("is not undone"));
    assert_eq!(service_links(), Value::Null);

    plane.api.delete(&pod);
    until("the edit is undone", || service_links() == false);
    assert_eq!(daemon.metric("go_provider_pods"), 0);
}
