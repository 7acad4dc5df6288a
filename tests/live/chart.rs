//! The chart, with our real binary as its image, and `doctor` beside it.

use std::{collections::BTreeSet, fs, process::Command};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::{
    assert_contains,
    cluster::{self, SHARED, block_on, name_of, uid_of},
    daemon::{Daemon, Lease},
    eventually,
    local_chain::number,
    marketplace::{Marketplace, PASSWORD, PLENTY},
    metadata::HOST,
    plane::Plane,
    process::{Outcome, Running, cluster_script, kubectl, leasehold, run},
    sdl::sdl,
    unique, until,
};

crate::tests! {
    it_installs_serves_and_leaves_without_touching_a_tenant: Pods;
    the_built_image_prices_with_a_script_and_reaps_what_that_leaves: Pods, LocalChain, Alone, Image;
    it_installs_where_a_daemon_outside_the_cluster_has_made_the_metadata_service: BarePlane;
    doctor_names_an_unlabelled_node_and_policies_that_are_not_enforced: Pods, Alone;
    the_plain_manifests_and_the_schema_follow_the_chart_and_the_settings: ControlPlane;
}

const CHART: &str = "deploy/helm/leasehold";

/// Runs a command with the shared cluster's kubeconfig.
fn with_cluster(mut command: Command, arguments: &str, stdin: &str) -> Outcome {
    run(command.env("KUBECONFIG", cluster::directory().join("kubeconfig")).args(arguments.split_whitespace()), stdin)
}

fn helm(arguments: &str) -> Outcome {
    with_cluster(Command::new("helm"), arguments, "")
}

/// A Helm release of the chart, by its namespace. It is uninstalled when dropped.
struct Release(String);

impl Release {
    fn helm(&self, verb: &str, options: &str) {
        helm(&format!("{verb} leasehold {options} --namespace {} --wait --timeout 3m", self.0)).ok();
    }

    /// Runs a `leasehold` command against the installed daemon.
    fn cli(&self, arguments: &str, stdin: &str) -> Outcome {
        let mut command = leasehold();
        command.env("LEASEHOLD_SERVER", format!("kube:{}", self.0));
        with_cluster(command, arguments, stdin)
    }

    /// Waits until a replica leads, and gives its pod's name and its metrics.
    fn leader(&self) -> (String, String) {
        eventually("a replica leads", || {
            SHARED.list(&format!("/api/v1/namespaces/{}/pods", self.0)).iter().find_map(|pod| {
                let path = format!("/api/v1/namespaces/{}/pods/{}:9090/proxy/metrics", self.0, name_of(pod));
                let scrape =
                    block_on(SHARED.0.request_text(http::Request::get(path).body(Vec::new()).unwrap())).ok()?;
                let is_leader =
                    scrape.contains("\nleasehold_leader 1\n") && pod["metadata"]["deletionTimestamp"].is_null();
                is_leader.then(|| (name_of(pod).to_owned(), scrape))
            })
        })
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        helm(&format!("uninstall leasehold --ignore-not-found --namespace {}", self.0));
        SHARED.remove_namespace(&self.0);
        SHARED.remove_namespace("lease");
    }
}

/// The failed checks of a `doctor -o json`, as `CHECK: MESSAGE`.
fn failed_checks(outcome: &Outcome) -> String {
    let findings: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
    let failed = findings.iter().filter(|finding| finding["verdict"] == "failed");
    let failed: Vec<String> =
        failed.map(|finding| format!("{}: {}", finding["check"], finding["message"]).replace('"', "")).collect();
    // The watches are reported on only while a daemon leads.
    let checks = findings.iter().filter(|finding| finding["check"] != "watches").count();
    assert_eq!((outcome.succeeded, checks), (failed.is_empty(), 17), "{outcome:?}");
    assert_eq!(SHARED.list("/api/v1/namespaces?labelSelector=leasehold.dev/doctor"), [Value::Null; 0]);
    failed.join("\n")
}

fn it_installs_serves_and_leaves_without_touching_a_tenant() {
    let lease = Lease::new();
    let release = Release(format!("services-{}", unique()));
    run(
        cluster_script().args([
            "push-program",
            concat!("leasehold:", env!("CARGO_PKG_VERSION")),
            env!("CARGO_BIN_EXE_leasehold"),
        ]),
        "",
    )
    .ok();
    release.helm("install", &format!("{CHART} --create-namespace --set image.pullPolicy=Always"));
    let deploy = |services: &Value| release.cli(&format!("deploy - --lease {} --wait", lease.id), &sdl(services)).ok();
    let reader = json!({"env": ["PAGE=served"], "params": {"permissions": {"read": ["logs", "deployment", "events"]}}, "volume": "1Gi"});
    deploy(&json!({"web": reader}));
    let ask = "wget -qO- --header \"Authorization: Bearer $(cat $AKASH_PROVIDER_METADATA_TOKEN_FILE)\" $AKASH_PROVIDER_METADATA_URL/v1/lease/namespace 2>&1; true";
    until("the cluster routes to the new Service", || {
        lease.shell("web", "timeout 2 wget -qO- $AKASH_PROVIDER_METADATA_URL/openapi.json").is_some()
    });
    assert_eq!(lease.shell("web", ask).unwrap(), lease.namespace);
    let tenant = lease.pod("web");
    every_metric_that_is_named_exists(&release.leader().1);

    let account = format!("--as=system:serviceaccount:{}:leasehold", release.0);
    assert_contains(
        &kubectl(&[&account, "-n", "kube-system", "create", "secret", "generic", "x"], "").stderr,
        "may write only to leases' namespaces",
    );
    let patch_node = |spec: Value| {
        let request = http::Request::patch("/api/v1/nodes/node1?dryRun=All")
            .header("content-type", "application/merge-patch+json")
            .header("impersonate-user", account.trim_start_matches("--as="));
        block_on(SHARED.0.request_text(request.body(json!({"spec": spec}).to_string().into_bytes()).unwrap()))
    };
    patch_node(json!({"unschedulable": true})).unwrap();
    let refusal = patch_node(json!({"taints": [{"key": "a", "effect": "NoSchedule"}]})).unwrap_err();
    assert_contains(&refusal.to_string(), "may not change a node's taints");
    let daemons = SHARED.list(&format!("/api/v1/namespaces/{}/pods", release.0));
    // Process 1 is the sandbox's, which in this cluster is a shell that waits for a `sleep`.
    assert_contains(&SHARED.exec(&release.0, name_of(&daemons[0]), "cat /proc/1/cmdline").ok(), "sleep");
    assert_contains(&release.cli("drain node1 --plan", "").ok(), &format!("{}/1/1", lease.id.dseq()));
    only_the_attestation_sidecar_may_be_privileged_and_only_in_kata();
    doctor_passes_it_and_names_a_missing_permission(&release);
    another_daemon_drives_it_as_a_location(&release);

    release.helm(
        "upgrade",
        &format!("{CHART} --set settings.deployment-ingress-domain=ingress.test,settings.memory-commit-level=1.5"),
    );
    lease.await_page("web", "served");
    let (leader, _) = release.leader();
    SHARED.delete(&format!("/api/v1/namespaces/{}/pods/{leader}", release.0));
    deploy(&json!({"web": reader, "added": {}}));
    assert_ne!(release.leader().0, leader);
    assert_eq!(lease.shell("web", ask).unwrap(), lease.namespace);

    let record = || {
        SHARED
            .get(&format!("/apis/leasehold.dev/v1alpha1/namespaces/lease/tenancies/{}", lease.namespace))
            .map(|found| uid_of(&found))
    };
    let recorded = record().unwrap();
    release.helm("uninstall", "");
    until("the daemon is gone", || SHARED.list(&format!("/api/v1/namespaces/{}/pods", release.0)).is_empty());
    assert_eq!((lease.pod("web"), record()), (tenant, Some(recorded)));
    lease.await_page("web", "served");
}

/// Prices an order by its millicores, with each of the image's tools. An order for 0.3 CPUs makes it hang, with children.
const PRICE_SCRIPT: &str = r#"#!/bin/bash
set -e
millicores=$(jq '.resources[0].cpu')
if ((millicores == 300)); then sleep 600 & sleep 600 & wait; fi
curl --version >/tmp/curl
bc <<<"$millicores / 4"
"#;
/// Prints a file of each process that has ended and was not reaped, and of each `sleep 600`.
const LEFT_BEHIND: &str = r"grep -l ') Z ' /proc/[0-9]*/stat; grep -laP '^sleep\x00600' /proc/[0-9]*/cmdline; true";

fn the_built_image_prices_with_a_script_and_reaps_what_that_leaves() {
    let image = std::env::var("LEASEHOLD_IMAGE").unwrap();
    let in_registry = format!("docker://{HOST}:15000/library/leasehold:built");
    run(Command::new("buildah").args(["push", "--tls-verify=false", &image, &in_registry]), "").ok();
    let market = Marketplace::open("");
    // The chain is on the node's loopback, which pods do not reach.
    let relay = [format!("TCP-LISTEN:11317,bind={HOST},fork,reuseaddr"), market.chain.rest.replace("http://", "TCP:")];
    let _relay = Running(Command::new("socat").args(relay).spawn().unwrap());
    let script = market.files.path().join("price.sh");
    fs::write(&script, PRICE_SCRIPT).unwrap();

    let [priced, hanging] =
        [0.2, 0.3].map(|cpu| market.draft(&json!({"cpu": cpu, "env": ["PAGE=paid"]}), 1000, PLENTY));
    let lease = Lease::with_id(priced.id.clone());
    let release = Release(format!("services-{}", unique()));
    kubectl(&["create", "namespace", &release.0], "").ok();
    let wallet = format!("--from-file=key.txt=src/chain/fixtures/argon2.txt --namespace {}", release.0);
    let mut create = Command::new("kubectl");
    create.args(["create", "secret", "generic", "wallet", &format!("--from-literal=key-pass.txt={PASSWORD}")]);
    with_cluster(create, &wallet, "").ok();
    let settings = [
        format!("provider={}", market.provider),
        format!("chain-rest=http://{HOST}:11317"),
        "deployment-ingress-domain=ingress.test".into(),
        "bidding=on".into(),
        "bid-price-script-process-timeout=2s".into(),
    ];
    let settings = settings.map(|setting| format!("settings.{setting}")).join(",");
    let values = "image.tag=built,image.pullPolicy=Always,replicas=1,market.wallet.secret=wallet";
    release.helm(
        "install",
        &format!("{CHART} --set {values},{settings} --set-file market.priceScript={}", script.display()),
    );

    market.place([&priced, &hanging]);
    assert_eq!(number(&market.await_state("bid", &priced.id, "open")["bid"]["price"]["amount"]), 50);
    market.accept(&priced.id);
    release.cli(&format!("deploy - --lease {} --wait", priced.id), &priced.manifest).ok();
    lease.await_page("web", "paid");

    let explain = format!("market explain {}", hanging.id.dseq());
    until("the script has been killed", || release.cli(&explain, "").stdout.contains("script"));
    market.close([&hanging.id]);
    let (daemon, _) = release.leader();
    until("its children are killed and reaped", || SHARED.exec(&release.0, &daemon, LEFT_BEHIND).ok().is_empty());
    the_images_own_entrypoint_reaps(&release.0);
}

/// Runs the image as `docker run` does, with no sandbox for process 1, and leaves an orphan in it.
fn the_images_own_entrypoint_reaps(namespace: &str) {
    let container = json!({"name": "alone", "image": "leasehold:built", "args": ["check", "-"], "stdin": true});
    let metadata = json!({"name": "alone", "namespace": namespace});
    SHARED
        .apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}))
        .unwrap();
    let orphan = eventually("the pod runs", || SHARED.exec(namespace, "alone", "sleep 1 >/dev/null & echo $!").if_ok());
    until("the orphan is reaped", || SHARED.exec(namespace, "alone", &format!("test ! -e /proc/{orphan}")).succeeded);
}

fn another_daemon_drives_it_as_a_location(release: &Release) {
    let driver = Daemon::start("");
    let leases = [Lease::new(), Lease::new()];
    let file = NamedTempFile::new().unwrap();
    let kubeconfig = cluster::directory().join("kubeconfig");
    let locations = json!([
        {"name": "chart", "server": format!("kube:{}", release.0), "kubeconfig": kubeconfig, "leases": {"shop": leases[0].id}},
        {"name": "local", "server": format!("unix:{}", driver.socket().display()), "leases": {"shop": leases[1].id}},
    ]);
    fs::write(&file, json!({"driver": "local", "locations": locations}).to_string()).unwrap();
    let fleet = |arguments: &str, stdin: &str| {
        driver.run(&format!("fleet {arguments} --wait --timeout 2m --fleet {}", file.path().display()), stdin).ok()
    };
    fleet("deploy - --app shop --over 0s", &sdl(&json!({"web": {}})));
    assert_contains(&release.cli(&format!("status {}", leases[0].id), "").ok(), "Running");
    fleet("kill shop --yes", "");
}

/// Tries pods in the namespace of a confidential lease, which Pod Security does not guard.
fn only_the_attestation_sidecar_may_be_privileged_and_only_in_kata() {
    let lease = Lease::new();
    let render = format!(
        "render sdl-examples/confidential.yaml -o json --attestation-sidecar-image sidecar:1 --lease {}",
        lease.id
    );
    let list: Value = with_cluster(leasehold(), &render, "").ok().parse().unwrap();
    let rendered = list["items"].as_array().unwrap();
    let of_kind = |kind: &str| rendered.iter().find(|object| object["kind"] == kind).unwrap();
    SHARED.apply(of_kind("Namespace")).unwrap();
    let class = |name: &str, handler: &str| json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": handler});
    SHARED.apply(&class("kata-qemu-snp", "kata-qemu-snp")).unwrap();
    let try_create = |object: &Value| kubectl(&["create", "--dry-run=server", "-f", "-"], &object.to_string());
    assert_contains(&try_create(&class("kata-qemu-tdx", "runc")).stderr, "its handler must be one of Kata's");

    let spec = &of_kind("Deployment")["spec"]["template"]["spec"];
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial", "namespace": lease.namespace}, "spec": spec});
    until("the rendered pod is admitted", || try_create(&pod).succeeded);
    let changes = [
        ("/spec/runtimeClassName", Value::Null, "only in a Kata class"),
        ("/spec/containers/0/securityContext", json!({"privileged": true}), "only the attestation sidecar"),
        ("/spec/containers/0/securityContext", json!({"capabilities": {"add": ["SYS_ADMIN"]}}), "no added capability"),
    ];
    for (pointer, value, refusal) in changes {
        let mut changed = pod.clone();
        *changed.pointer_mut(pointer).unwrap() = value;
        assert_contains(&try_create(&changed).stderr, refusal);
    }
}

fn doctor_passes_it_and_names_a_missing_permission(release: &Release) {
    assert_eq!(failed_checks(&release.cli("doctor -o json", "")), "");

    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/leasehold";
    let rules = SHARED.get(role).unwrap()["rules"].take();
    let fewer: Vec<&Value> =
        rules.as_array().unwrap().iter().filter(|rule| rule["resources"] != json!(["pods/resize"])).collect();
    SHARED.patch(role, &json!({"rules": fewer}));
    let findings = failed_checks(&release.cli("doctor -o json --no-pods", ""));
    SHARED.patch(role, &json!({"rules": rules}));
    assert!(findings.ends_with("leasehold may not patch pods/resize"), "{findings}");
}

fn it_installs_where_a_daemon_outside_the_cluster_has_made_the_metadata_service() {
    let plane = Plane::bare();
    let values: Value = serde_saphyr::from_str(&fs::read_to_string(format!("{CHART}/values.yaml")).unwrap()).unwrap();
    let metadata = json!({"name": values["metadata"]["service"]["name"], "namespace": "default"});
    plane
        .api
        .apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 80}]}}))
        .unwrap();
    let mut install = Command::new("helm");
    install.env("KUBECONFIG", plane.kubeconfig_path()).args(["install", "leasehold", CHART, "--dry-run=server"]);
    run(&mut install, "").ok();
}

/// A guard that puts back the node's label and the policy engine when dropped.
struct RestoreNode;

impl Drop for RestoreNode {
    fn drop(&mut self) {
        run(cluster_script().args(["policy-engine", "start"]), "");
        kubectl(&["label", "--overwrite", "nodes", "--all", "akash.network=true"], "");
    }
}

fn doctor_names_an_unlabelled_node_and_policies_that_are_not_enforced() {
    let _restore = RestoreNode;
    let doctor = || failed_checks(&with_cluster(leasehold(), "doctor -o json", ""));
    kubectl(&["label", "nodes", "--all", "akash.network-"], "").ok();
    assert_contains(&doctor(), "node labels: no node can take tenants' pods: node1 is not labelled akash.network=true");
    kubectl(&["label", "nodes", "--all", "akash.network=true"], "").ok();

    run(cluster_script().args(["policy-engine", "stop"]), "").ok();
    assert_contains(&doctor(), "network policies: they are not enforced");
}

/// Asserts that the chart's alerts and dashboard name only metrics that are in `scrape`.
fn every_metric_that_is_named_exists(scrape: &str) {
    let files = ["alerts.yaml", "dashboard.json"]
        .map(|file| fs::read_to_string(format!("{CHART}/files/{file}")).unwrap())
        .concat();
    let words = files.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let named: BTreeSet<&str> = words.filter(|word| word.starts_with("leasehold_")).collect();
    let scraped: BTreeSet<&str> = scrape.lines().filter_map(|line| line.split(['{', ' ']).next()).collect();
    assert!(named.len() > 10);
    // These need leases on a chain, a metrics API or a setting. The test of real use runs their queries.
    let conditional = [
        "advised_commit_level",
        "lease_info",
        "lease_resources",
        "monthly_income",
        "node_used_by_leases",
        "owner_monthly_income",
    ];
    let missing =
        named.difference(&scraped).filter(|name| !conditional.contains(&name.trim_start_matches("leasehold_")));
    assert_eq!(missing.collect::<Vec<_>>(), [&""; 0]);
}

fn the_plain_manifests_and_the_schema_follow_the_chart_and_the_settings() {
    let made = run(&mut Command::new("scripts/manifests"), "").ok();
    assert!(
        made == fs::read_to_string("deploy/leasehold.yaml").unwrap(),
        "run `scripts/manifests > deploy/leasehold.yaml`"
    );
    assert!(!made.contains("helm.sh/hook"));
    let everything = "--set serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true,settings.provider=a,settings.chain-rest=b,settings.cluster-public-hostname=c,gateway.issuerRef.name=d,gateway.chainCertificateSecret=e,market.wallet.secret=f,market.priceScript=g,nodeSelector.a=b,settings.label-nodes=true,settings.cert-issuer-enabled=true";
    helm(&format!("lint --strict {CHART} {everything}")).ok();
    for (mode, route) in [("ingress", "Ingress"), ("gateway-api", "HTTPRoute")] {
        let acme =
            format!("template {CHART} {everything},settings.ingress-mode={mode} --show-only templates/acme.yaml");
        let accepted =
            kubectl(&["create", "--dry-run=server", "--output=jsonpath={.kind} ", "-f", "-"], &helm(&acme).ok());
        assert_eq!(accepted.ok(), format!("Service {route} "));
    }
    assert_contains(&helm(&format!("template {CHART} --set settings.cpu-comit-level=2")).stderr, "cpu-comit-level");
    assert_contains(
        &fs::read_to_string(format!("{CHART}/Chart.yaml")).unwrap(),
        concat!("appVersion: ", env!("CARGO_PKG_VERSION"), "\n"),
    );

    let schema: Value =
        serde_json::from_str(&fs::read_to_string(format!("{CHART}/values.schema.json")).unwrap()).unwrap();
    let allowed = schema["properties"]["settings"]["propertyNames"]["enum"].as_array().unwrap();
    let settings: Vec<Value> =
        serde_json::from_str(&run(leasehold().args(["settings", "-o", "json"]), "").ok()).unwrap();
    let left_out: Vec<&Value> =
        settings.iter().map(|setting| &setting["name"]).filter(|name| !allowed.contains(name)).collect();
    let set_by_the_chart = [
        "metadata-listen",
        "metadata-pod-selector",
        "gateway-listen-address",
        "gateway-grpc-listen-address",
        "kubeconfig",
        "listen",
        "peer-listen",
        "metrics-listener",
    ];
    assert_eq!((json!(left_out), allowed.len() + left_out.len()), (json!(set_by_the_chart), settings.len()));
}
