//! Taking over the Go provider's leases, and giving them back.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use crate::support::{
    NODE, OUTSIDE, assert_contains, can_resize,
    cluster::{self, Api, SHARED, name_of, uid_of},
    daemon::{Daemon, Lease, kubeconfig_as},
    go_provider::GoProvider,
    load::Load,
    new_lease,
    outside::page,
    plane::Plane,
    process::{Outcome, leasehold, run, serve_from_outside},
    proxy::{Proxy, Trap},
    sdl::{SERVER, routed, sdl},
    unique, until,
};

crate::tests! {
    leases_are_adopted_updated_tightened_and_handed_back: Pods;
    a_rehearsal_reports_and_prints_values_and_a_running_provider_is_refused: BarePlane;
    a_kill_halfway_ends_as_a_clean_run_does: BarePlane;
    a_kill_at_any_write_ends_as_a_clean_run_does: BarePlane, Full;
}

const PASSWORD: &str = "example-password";

/// A lease with a repeated variable, a volume, a port for both protocols and a private image.
fn services(host: &str) -> Value {
    let both = ["tcp", "udp"].map(|protocol| json!({"port": 8080, "proto": protocol, "to": [{"global": true}]}));
    json!({
        "web": {"env": ["A=old", "A=first", "GONE=1", "PAGE=$(A)"], "expose": [routed(&[host])]},
        "db": {"volume": "8Mi", "env": ["PAGE=db"], "script": format!("[ -e /data/row ] || head -c 99 /dev/urandom > /data/row; {SERVER}"), "expose": both},
        "app": {
            "image": "registry.example.com/acme/app:1", "env": ["PAGE=app"], "expose": [{"port": 8080, "to": [{"service": "web"}]}],
            "credentials": {"host": "registry.example.com", "username": "deployer", "password": PASSWORD},
        },
    })
}

/// Prepares `leasehold adopt` for the manifests namespace `records`.
fn command(kubeconfig: &Path, records: &str, options: &str) -> Command {
    let mut command = leasehold();
    command
        .env("KUBECONFIG", kubeconfig)
        .args(["adopt", "--k8s-manifest-ns", records])
        .args(options.split_whitespace());
    command
}

/// One lease's entry in the report. A shared cluster has other tests' namespaces, which are reported as skipped.
fn report_on(lease: &Lease, outcome: &Outcome) -> Value {
    assert!(!outcome.stdout.contains(PASSWORD));
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
    report["leases"].as_array().unwrap().iter().find(|entry| entry["name"] == lease.namespace).unwrap().clone()
}

/// Every object of a lease and each of its records, by kind and name.
fn objects(api: &Api, records: &str, lease: &Lease) -> BTreeMap<String, Value> {
    let inside = [
        "v1 services",
        "v1 secrets",
        "v1 pods",
        "v1 persistentvolumeclaims",
        "apps/v1 deployments",
        "apps/v1 statefulsets",
    ];
    let inside = inside
        .into_iter()
        .chain(["networking.k8s.io/v1 ingresses", "networking.k8s.io/v1 networkpolicies"])
        .map(|kind| lease.path(kind));
    let outside = [
        ("apis/akash.network/v2beta2", "manifests"),
        ("apis/akash.network/v2beta2", "providerhosts"),
        ("apis/leasehold.dev/v1alpha1", "tenancies"),
        ("api/v1", "secrets"),
    ];
    let own = format!("?labelSelector=akash.network/lease.id.dseq%3D{}", lease.id.dseq());
    let outside = outside.map(|(group, plural)| format!("/{group}/namespaces/{records}/{plural}{own}"));
    let listed = inside.chain(outside).chain([format!("/api/v1/namespaces{own}")]).flat_map(|path| {
        let plural = path.split('?').next().unwrap().rsplit('/').next().unwrap().to_owned();
        api.list(&path).into_iter().map(move |object| (format!("{plural}/{}", name_of(&object)), object))
    });
    listed.collect()
}

/// The keys of the objects that were added, written or removed.
fn changed(before: &BTreeMap<String, Value>, after: &BTreeMap<String, Value>) -> Vec<String> {
    let version =
        |all: &BTreeMap<String, Value>, key| all.get(key).map(|object| object["metadata"]["resourceVersion"].clone());
    let all = before.keys().chain(after.keys().filter(|key| !before.contains_key(*key)));
    all.filter(|key| version(before, *key) != version(after, *key)).cloned().collect()
}

fn leases_are_adopted_updated_tightened_and_handed_back() {
    let _internet = serve_from_outside("18081", "sdl-examples");
    let records = format!("records-{}", unique());
    let kept = Lease::new();
    let lease = Lease::new();
    let go = GoProvider { api: &SHARED, records: &records };
    let host = format!("{}.test", unique());
    let adopt = |options: &str| {
        let options = format!("--deployment-ingress-domain ingress.test -o json {options}");
        run(&mut command(&cluster::directory().join("kubeconfig"), &records, &options), "")
    };
    go.install();
    go.deploy(&kept.id, &sdl(&services(&format!("kept-{host}"))));
    go.deploy(&lease.id, &sdl(&services(&host)));
    let pods = |lease: &Lease| ["app", "db", "web"].map(|service| lease.pod(service));
    let untouched = pods(&kept);
    let before = pods(&lease);
    let port = SHARED.node_ports(&lease.namespace, "db")[0];
    until("both ways in answer", || (page(&host, 80), page("db", port)) == (Some("first".into()), Some("db".into())));
    kept.await_page("web", "first");
    let row = lease.shell("db", "sha256sum /data/row").unwrap();
    let originals = objects(&SHARED, &records, &kept);
    let claim = || uid_of(&SHARED.list(&lease.path("v1 persistentvolumeclaims"))[0]);
    let first_claim = claim();
    let load = Load::start(&[(&host, 80), ("db", port)]);

    assert_eq!(
        [report_on(&lease, &adopt("")), report_on(&lease, &adopt(""))].map(|report| report["outcome"].clone()),
        ["done", "already"]
    );
    let daemon = Daemon::start_on(&kubeconfig_as(&records), records.clone(), "");
    daemon.await_state(&kept, "Running");
    assert_eq!(daemon.await_state(&lease, "Running")["services"][2]["uris"][0], host);
    let calls_out = format!("wget -qO- http://app:8080/ && wget -qO- http://{OUTSIDE}:18081/web.yaml");
    assert!(lease.shell("web", &calls_out).is_some());
    daemon.deploy(&lease, &services(&host)).ok();
    assert_eq!((pods(&lease), SHARED.node_ports(&lease.namespace, "db")), (before.clone(), vec![port]));
    load.finish();

    let mut update = services("moved.test");
    update["web"] = json!({"env": ["A=second", "PAGE=$(A)"], "script": SERVER.replace("$PAGE", "$PAGE$GONE"), "expose": [routed(&[])]});
    daemon.deploy(&lease, &update).ok();
    lease.await_page("web", "second");
    let after = pods(&lease);
    assert_eq!((&after[..2], after[2] == before[2]), (&before[..2], false));
    assert!(objects(&SHARED, &records, &lease).keys().all(|key| !key.ends_with(&format!("/{host}"))));

    let mut broken = update.clone();
    broken["app"]["script"] = "exit 1".into();
    // Without a probe it is ready for a moment at each start.
    broken["app"]["env"] = json!(["LEASEHOLD_POLICY={readiness: {tcp: 8080}}"]);
    assert!(!daemon.deploy(&lease, &broken).succeeded);
    until("the adopted template is back", || lease.shell("web", "wget -qO- http://app:8080/").is_some());
    update["db"]["env"] = json!(["PAGE=newer"]);
    update["app"]["count"] = 2.into();
    daemon.deploy(&lease, &update).ok();
    until("the forwarded port has the new page", || page("db", port).as_deref() == Some("newer"));
    assert_eq!(
        (lease.shell("db", "sha256sum /data/row"), claim(), SHARED.node_ports(&lease.namespace, "db")),
        (Some(row), first_claim, vec![port; 2])
    );
    assert_eq!(changed(&originals, &objects(&SHARED, &records, &kept)).len(), 2, "only its two records are new");

    assert_contains(&adopt("--revert").stderr, "a Leasehold daemon still runs");
    daemon.stop("TERM");
    let handed = adopt("--revert");
    assert_eq!([&kept, &lease].map(|lease| report_on(lease, &handed)["restarts"].as_array().unwrap().len()), [0, 4]);
    assert_eq!((changed(&originals, &objects(&SHARED, &records, &kept)), pods(&kept)), (vec![], untouched.clone()));
    let left = objects(&SHARED, &records, &lease);
    assert!(
        left.iter()
            .all(|(key, object)| key.starts_with("pods/")
                || !object["metadata"]["labels"].to_string().contains("leasehold")),
        "{left:?}"
    );
    let written = &left[&format!("manifests/{}", lease.namespace)]["spec"]["group"]["services"];
    assert_eq!(
        [&written[0]["credentials"]["password"], &written[0]["count"], &written[1]["env"][0]],
        [&json!(PASSWORD), &json!(2), &json!("PAGE=newer")]
    );

    adopt("");
    daemon.revive();
    let reaches_kubelet = || kept.shell("web", &format!("nc -w 2 {NODE} 10250 -e /bin/true")).is_some();
    assert!(reaches_kubelet());
    daemon.run("tune apply --tighten-policies --cpu 10 --soak 0s --wait --timeout 2m", "").ok();
    until("the node is shut", || !reaches_kubelet());
    assert!(kept.shell("web", &calls_out).is_some());
    assert_eq!(kept.cpus()[0] == "20m/200m", can_resize());
    daemon.run("tune abort", "").ok();
    until("the policy that was found is back", reaches_kubelet);
    assert_eq!(pods(&kept), untouched);
}

fn a_rehearsal_reports_and_prints_values_and_a_running_provider_is_refused() {
    let plane = Plane::bare();
    let lease = new_lease();
    let go = GoProvider { api: &plane.api, records: "lease" };
    let nothing = json!({});
    let adopt = |options| run(&mut command(&plane.kubeconfig_path(), "lease", options), "");
    go.install();
    go.deploy(&lease, &sdl(&services("shop.test")));
    let manifest = format!("/apis/akash.network/v2beta2/namespaces/lease/manifests/{}", lease.namespace());
    plane.api.patch(
        &manifest,
        &json!([{"op": "add", "path": "/spec/group/services/2/scheduler_params", "value": {"tee_type": "cpu"}}]),
    );
    go.create(
        "akash.network/v2beta2 Manifest",
        "lease",
        "damaged",
        &nothing,
        &json!({"spec": {"lease_id": {"owner": "nobody"}}}),
    );

    let data = json!({
        "AKASH_DEPLOYMENT_INGRESS_DOMAIN": "ingress.test", "AKASH_DEPLOYMENT_INGRESS_STATIC_HOSTS": "true", "AKASH_OVERCOMMIT_PCT_CPU": "250",
        "AKASH_OVERCOMMIT_PCT_MEM": "50", "DEPLOYMENT_NETWORK_POLICIES_ENABLED": "false", "AKASH_DEPLOYMENT_RUNTIME_CLASS": "gvisor",
        "AKASH_FROM": lease.provider().as_str(), "AKASH_BID_PRICE_SCRIPT_PATH": "/scripts/price.sh", "price.sh": "#!/bin/sh\necho 1\n",
        "AKASH_BOOT_KEYS": "/keys", "PRICE_TARGET_CPU": "1.6", "AKASH_GAS": "auto",
    });
    go.create("v1 ConfigMap", "lease", "main", &nothing, &json!({"data": data}));
    let run_as = |kind: &str, name: &str| {
        let mounts = json!([{"name": "scripts", "mountPath": "/scripts"}, {"name": "keys", "mountPath": "/keys"}]);
        let container = json!({"name": name, "image": "ghcr.io/akash-network/provider", "envFrom": [{"configMapRef": {"name": "main"}}], "volumeMounts": mounts});
        let volumes = json!([{"name": "scripts", "configMap": {"name": "main"}}, {"name": "keys", "secret": {"secretName": "wallet"}}]);
        let template =
            json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], "volumes": volumes}});
        cluster::path_of(&go.create(
            kind,
            "lease",
            name,
            &nothing,
            &json!({"spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}),
        ))
    };
    let running = [
        run_as("apps/v1 StatefulSet", "akash-provider"),
        run_as("apps/v1 Deployment", "operator-hostname"),
        run_as("apps/v1 Deployment", "operator-ip"),
    ];
    run_as("apps/v1 Deployment", "operator-inventory");

    let rehearsal = adopt("--dry-run");
    for line in [
        "damaged: skipped\n  why: its lease_id",
        "at its next restart: service db: the metadata URL and token, seccomp",
        "service web: its next pod gets no attestation",
    ] {
        assert_contains(&rehearsal.stdout, line);
    }
    assert!(
        !rehearsal.succeeded && !rehearsal.stdout.contains("now:") && rehearsal.stderr.contains("income stops"),
        "{rehearsal:?}"
    );
    assert_eq!(plane.api.get("/apis/leasehold.dev/v1alpha1"), None);
    let printed = adopt("--values").ok();
    let settings = json!({"close-unhealthy-after": "7m40s", "cpu-commit-level": "3", "deployment-ingress-domain": "ingress.test", "deployment-ingress-static-hosts": "true", "leased-ip-count": "0", "provider": lease.provider().as_str()});
    let market = json!({"wallet": {"secret": "wallet"}, "priceScript": "#!/bin/sh\necho 1\n"});
    assert_eq!(
        serde_saphyr::from_str::<Value>(&printed).unwrap(),
        json!({"settings": settings, "market": market, "extraEnv": [{"name": "PRICE_TARGET_CPU", "value": "1.6"}]})
    );
    run(Command::new("helm").args(["template", "deploy/helm/leasehold", "--values", "-"]), &printed).ok();

    for path in &running {
        assert_contains(&adopt("").stderr, &format!("/{} --replicas 0", path.rsplit('/').next().unwrap()));
        plane.api.patch(path, &json!({"spec": {"replicas": 0}}));
    }
    assert_contains(&adopt("").stdout, "1 adopted, 0 already adopted, 1 skipped");
}

/// Adopts a lease, updates it and hands it back. `kill_at` has the write after which each way is killed, or 0.
///
/// Gives the lease after the adoption and after the way back, each with the number of writes that it took.
fn there_and_back(plane: &Plane, kill_at: [usize; 2]) -> [(String, usize); 2] {
    let lease = Lease::new();
    let records = format!("records-{}", unique());
    let directory = tempfile::tempdir().unwrap();
    let go = GoProvider { api: &plane.api, records: &records };
    let host = format!("{records}.test");
    let kubeconfig = directory.path().join("kubeconfig");
    go.create_namespace(&records, &json!({}));
    go.deploy(&lease.id, &sdl(&services(&host)));
    let step = |options: &str, write: usize| {
        let proxy = Proxy::start(&plane.api);
        let options = format!("--deployment-ingress-domain ingress.test -o json {options}");
        fs::write(&kubeconfig, proxy.kubeconfig.to_string()).unwrap();
        let child =
            command(&kubeconfig, &records, &options).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let child = Arc::new(Mutex::new(child));
        proxy.arm(child.clone(), move |seen| (seen.number == write).then_some(Trap::KILLED_AFTER));
        until("it has ended", || child.lock().unwrap().try_wait().unwrap().is_some());
        let writes = proxy.writes();
        assert_ne!(report_on(&lease, &run(&mut command(&kubeconfig, &records, &options), ""))["outcome"], "skipped");
        let lines = objects(&plane.api, &records, &lease).into_iter().map(|(key, object)| {
            let labels = &object["metadata"]["labels"];
            let spec = &object["spec"];
            let line = format!(
                "{} {} {} {}",
                key.split('.').next().unwrap(),
                labels["app.kubernetes.io/managed-by"],
                spec["group"],
                spec["replicas"]
            );
            let unique_names =
                [lease.namespace.clone(), records.clone(), lease.id.generated_host("web", "").replace('.', "")];
            unique_names.iter().fold(line, |line, name| line.replace(name, "OWN"))
        });
        let mut lines: Vec<String> = lines.collect();
        lines.sort();
        (lines.join("\n"), writes)
    };
    let adopted = step("", kill_at[0]);
    let proxy = Proxy::start(&plane.api);
    let daemon = Daemon::start_on(&proxy.kubeconfig, records.clone(), "--admission=false");
    let mut update = services(&host);
    update["web"]["count"] = 2.into();
    daemon.send(&lease, &update).ok();
    let path = lease.path("apps/v1 deployments/web");
    let ready = json!({"observedGeneration": 9, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2});
    plane.api.patch(&format!("{path}/status"), &json!({"status": ready}));
    until("the update is deployed", || daemon.status(&lease)["deployedRevision"] == 2);
    daemon.stop("TERM");
    [adopted, step("--revert", kill_at[1])]
}

fn a_kill_halfway_ends_as_a_clean_run_does() {
    assert_kills_end_alike(|writes| vec![writes / 2]);
}

fn a_kill_at_any_write_ends_as_a_clean_run_does() {
    assert_kills_end_alike(|writes| (1..=writes).collect());
}

/// Asserts that killed runs end as a clean run does. `choose` gets the number of writes on the way back, and gives
/// those after which to kill.
fn assert_kills_end_alike(choose: impl FnOnce(usize) -> Vec<usize>) {
    let plane = Plane::bare();
    plane.daemon("").stop("TERM");
    let [(adopted, adopting), (reverted, reverting)] = there_and_back(plane, [0, 0]);
    assert!(
        adopting == 3 && reverting > 6 && adopted.contains("tenancies/") && !reverted.contains("leasehold"),
        "{adopting} {reverting} {reverted}"
    );
    for write in choose(reverting) {
        let [(there, _), (back, _)] = there_and_back(plane, [write % adopting + 1, write]);
        assert_eq!((&there, &back), (&adopted, &reverted), "killed at write {write}");
    }
}
