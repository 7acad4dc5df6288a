//! A lease's life under the daemon, with real pods.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{
    OWNER, assert_contains,
    cluster::{SHARED, name_of, uid_of},
    daemon::{Daemon, Lease},
    kubernetes_is_at_least, new_lease,
    outside::page,
    process::{Running, cluster_script, run},
    sdl::{SERVER, forwarded, routed, sdl},
    unique, until,
};

crate::tests! {
    deploy_update_roll_back_and_close: Pods;
    a_crashing_update_goes_back_and_tells_why_without_its_secrets: Pods;
    a_corrected_image_unsticks_a_stateful_set_and_keeps_its_claim: Pods;
    one_replica_never_runs_twice: Pods;
    drift_is_repaired_and_other_managers_fields_stay: Pods;
    restart_pulls_afresh_and_suspend_keeps_the_volume: Pods;
    a_hostname_stays_with_its_first_holder: Pods;
    the_operators_pull_secret_reaches_the_lease_and_a_bad_login_stops_nothing: Pods;
    a_service_reads_its_lease_only_while_it_has_the_permission: Pods;
}

/// A service that serves `text`.
fn saying(text: &str) -> Value {
    json!({"env": [format!("PAGE={text}")]})
}

fn deploy_update_roll_back_and_close() {
    let lease = Lease::new();
    let mut daemon = Daemon::start("");
    daemon.deploy(&lease, &json!({"web": saying("one"), "sibling": {}})).ok();
    lease.await_page("web", "one");
    let web = name_of(&SHARED.ready_pod(&lease.namespace, "web")).to_owned();
    let sibling = lease.pod("sibling");

    let two = json!({"web": {"image": "busybox:1.36", "env": ["PAGE=two"]}, "sibling": {}});
    let plan = daemon.run(&format!("plan - --lease {}", lease.id.dseq()), &sdl(&two)).ok();
    assert_contains(&plan, "containers[web].image: \"busybox:1.37\" -> \"busybox:1.36\"");
    assert!(plan.ends_with(&format!("Pods that restart or stop: {web}\n")), "{plan}");
    daemon.deploy(&lease, &two).ok();
    lease.await_page("web", "two");

    daemon.stop("KILL");
    daemon.flags = "--cpu-commit-level 40".into();
    daemon.revive();
    daemon.deploy(&lease, &json!({"web": saying("three"), "sibling": {}})).ok();
    let cpu = |service| {
        SHARED.ready_pod(&lease.namespace, service)["spec"]["containers"][0]["resources"]["requests"]["cpu"].clone()
    };
    assert_eq!([cpu("web"), cpu("sibling")], ["5m", "10m"]);

    let serving = lease.pod("web");
    let refused = daemon.deploy(&lease, &json!({"web": {"image": "busybox:missing"}, "sibling": saying("changed")}));
    assert!(!refused.succeeded);
    assert_contains(&refused.stderr, "busybox:missing: not found; revision 3 runs in its place");
    assert_eq!(lease.pod("web"), serving);

    daemon.run(&format!("rollback {} --to 1 --wait", lease.namespace), "").ok();
    lease.await_page("web", "one");
    assert_eq!(daemon.history(&lease), ["superseded", "superseded", "superseded", "failed", "deployed"]);
    assert_eq!(lease.pod("sibling"), sibling);

    let closed = daemon.json(&format!("close {} --reason unpaid --wait", lease.id));
    assert_eq!([&closed["state"], &closed["message"]], ["Closed", "unpaid"]);
    assert!(SHARED.get(&format!("/api/v1/namespaces/{}", lease.namespace)).is_none());
    assert_contains(&daemon.send(&lease, &two).stderr, "the lease is closed");
}

fn a_crashing_update_goes_back_and_tells_why_without_its_secrets() {
    const SECRETS: [&str; 3] = ["planted-old-$$-value", "planted-new-value", "planted-password"];
    let lease = Lease::new();
    let daemon = Daemon::start("--deployment-min-ready 6s");
    let login = json!({"host": "unused.test", "username": "me", "password": SECRETS[2]});
    let version = |key: &str, script: &str| json!({"web": {"env": ["PAGE=ok", format!("KEY={key}")], "script": script, "credentials": login}});
    let broken = version(SECRETS[1], "echo cannot use $KEY; exit 7");

    let mut outcomes = vec![daemon.deploy(&lease, &version(SECRETS[0], SERVER))];
    outcomes.extend(
        ["", "-o json"].map(|format| daemon.run(&format!("plan - --lease {} {format}", lease.id), &sdl(&broken))),
    );
    outcomes.push(daemon.deploy(&lease, &broken));
    assert_eq!(outcomes.iter().map(|outcome| outcome.succeeded).collect::<Vec<_>>(), [true, true, true, false]);
    let failure = daemon.status(&lease)["revision"]["failure"].clone();
    assert_contains(failure["message"].as_str().unwrap(), "exit code 7");
    assert_eq!(failure["logs"], json!(["cannot use ***"]));
    assert_contains(&failure["events"].to_string(), "Started");
    lease.await_page("web", "ok");

    let events = daemon.run(&format!("events {}", lease.id), "");
    assert_contains(&events.stdout, "RevisionFailed");
    outcomes.push(events);
    outcomes.extend(
        ["status", "history", "status -o json", "history -o json"]
            .map(|command| daemon.run(&format!("{command} {}", lease.id), "")),
    );
    let stored = ["apis/leasehold.dev/v1alpha1/namespaces/{}/tenancies", "api/v1/namespaces/{}/events"];
    let stored = stored.map(|path| SHARED.get(&format!("/{}", path.replace("{}", &daemon.name))).unwrap());
    let everything = format!("{outcomes:?} {stored:?} {} {}", daemon.log(), daemon.page("/metrics"));
    assert!(!everything.contains("planted"), "{everything}");
}

fn a_corrected_image_unsticks_a_stateful_set_and_keeps_its_claim() {
    let lease = Lease::new();
    let daemon = Daemon::start("");
    let version = |image, size| json!({"db": {"image": image, "volume": size, "count": 2}});
    let claims = || SHARED.list(&lease.path("v1 persistentvolumeclaims")).iter().map(uid_of).collect::<Vec<_>>();
    assert_contains(&daemon.deploy(&lease, &version("busybox:missing", "1Gi")).stderr, "its image cannot be pulled");
    let before = claims();
    daemon.deploy(&lease, &version("busybox:1.37", "1Gi")).ok();
    assert_eq!((claims(), before.len()), (before, 2));

    assert_contains(
        &daemon.send(&lease, &version("busybox:1.37", "2Gi")).stderr,
        "`data` cannot change its size or class",
    );
    assert_eq!(daemon.history(&lease), ["failed", "deployed"]);
}

fn one_replica_never_runs_twice() {
    let lease = Lease::new();
    let daemon = Daemon::start("");
    let slow_to_stop = SERVER.replace("trap exit", "trap 'sleep 2; exit'");
    daemon.deploy(&lease, &json!({"web": {"script": slow_to_stop}})).ok();
    // The second update turns the Deployment into a StatefulSet.
    for volume in [Value::Null, json!("1Gi")] {
        daemon.send(&lease, &json!({"web": {"script": slow_to_stop, "env": ["PAGE=new"], "volume": volume}})).ok();
        until("the update is done", || {
            let pods = SHARED.list(&lease.path("v1 pods?labelSelector=akash.network/manifest-service"));
            assert!(
                pods.iter()
                    .filter(|pod| !["Succeeded", "Failed"].contains(&pod["status"]["phase"].as_str().unwrap()))
                    .count()
                    <= 1
            );
            daemon.status(&lease)["state"] == "Running"
        });
    }
    assert_eq!(name_of(&SHARED.ready_pod(&lease.namespace, "web")), "web-0");
}

fn drift_is_repaired_and_other_managers_fields_stay() {
    let lease = Lease::new();
    let daemon = Daemon::start("--cluster-public-hostname provider.test --deployment-ingress-expose-lb-hosts");
    daemon.deploy(&lease, &json!({"web": {"env": ["PAGE=hello"], "expose": [routed(&[]), forwarded(2222)]}})).ok();
    let pod = lease.pod("web");
    let port = SHARED.node_ports(&lease.namespace, "web")[0];
    let expected =
        json!([{"host": "provider.test", "port": 8080, "externalPort": port, "protocol": "TCP", "dnsName": ""}]);
    assert_eq!(daemon.status(&lease)["services"][0]["forwardedPorts"], expected);

    let deployment = lease.path("apps/v1 deployments/web");
    let service = lease.path("v1 services/web-np");
    let policy = lease.path("networking.k8s.io/v1 networkpolicies/akash-deployment-restrictions");
    let rules = SHARED.get(&policy).unwrap()["spec"].clone();
    SHARED.patch(&deployment, &json!({"metadata": {"labels": {"team": "theirs"}}, "spec": {"revisionHistoryLimit": 2, "progressDeadlineSeconds": 99}}));
    SHARED.patch(&policy, &json!([{"op": "add", "path": "/spec/ingress/-", "value": {}}]));
    SHARED.delete(&service);
    until("the drift is repaired", || {
        SHARED.get(&deployment).unwrap()["spec"]["revisionHistoryLimit"] == 10
            && SHARED.get(&policy).unwrap()["spec"] == rules
            && SHARED.get(&service).is_some()
    });
    let repaired = SHARED.get(&deployment).unwrap();
    assert_eq!(
        (&repaired["metadata"]["labels"]["team"], &repaired["spec"]["progressDeadlineSeconds"]),
        (&json!("theirs"), &json!(99))
    );

    daemon
        .deploy(
            &lease,
            &json!({"web": {"env": ["PAGE=hello"], "expose": [forwarded(1111), routed(&[]), forwarded(2222)]}}),
        )
        .ok();
    assert_eq!((SHARED.node_ports(&lease.namespace, "web")[1], lease.pod("web")), (port, pod));
    until("the node port answers", || page("any", port).as_deref() == Some("hello"));

    let host = lease.id.generated_host("web", "ingress.test");
    SHARED.patch(
        &lease.path(&format!("networking.k8s.io/v1 ingresses/{host}/status")),
        &json!({"status": {"loadBalancer": {"ingress": [{"hostname": "lb.test"}]}}}),
    );
    until("the load balancer is listed", || daemon.status(&lease)["services"][0]["uris"] == json!([host, "lb.test"]));

    // Each of these is true when it is absent. Changing the template replaces the pod, so this comes last.
    let hardening =
        ["automountServiceAccountToken", "enableServiceLinks", "containers/0/securityContext/allowPrivilegeEscalation"];
    for field in hardening {
        let pointer = format!("/spec/template/spec/{field}");
        let damaged = SHARED.patch(&deployment, &json!([{"op": "remove", "path": pointer}]));
        assert_eq!(damaged.pointer(&pointer), None);
        until(&format!("{field} is false again"), || {
            SHARED.get(&deployment).unwrap().pointer(&pointer) == Some(&json!(false))
        });
    }
}

fn restart_pulls_afresh_and_suspend_keeps_the_volume() {
    let lease = Lease::new();
    let image = format!("moving:{}", unique());
    let daemon = Daemon::start("");
    let publish = |marker| run(cluster_script().args(["push-image", &image, marker]), "").ok();
    let services = json!({"db": {"image": image, "volume": "1Gi", "script": format!("echo $(cat /marker) | tee -a /data/runs; {SERVER}")}, "web": {}});
    publish("first");
    daemon.deploy(&lease, &services).ok();
    let web = lease.pod("web");
    let mut logs = daemon.command(&format!("logs {} --service db --follow", lease.id));
    let mut follower = Running(logs.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut lines = follower.lines();
    assert_eq!(lines.next().unwrap(), "[db-0] first");

    publish("second");
    daemon.run(&format!("restart {} --service db --wait", lease.id), "").ok();
    assert_eq!((lines.next().unwrap().as_str(), lease.pod("web")), ("[db-0] second", web));
    drop(follower);

    daemon.run(&format!("suspend {} --wait", lease.id), "").ok();
    assert!(SHARED.pods(&lease.namespace, "db").is_empty() && SHARED.pods(&lease.namespace, "web").is_empty());
    assert_contains(&daemon.send(&lease, &services).stderr, "the lease is suspended");
    daemon.run(&format!("resume {} --wait", lease.id), "").ok();
    until("the volume has all three runs", || {
        lease.shell("db", "cat /data/runs").as_deref() == Some("first\nsecond\nsecond")
    });
}

fn a_hostname_stays_with_its_first_holder() {
    let stranger = || {
        Lease::with_id(
            new_lease().to_string().replace(OWNER, "akash1qvpsxqcrqvpsxqcrqvpsxqcrqvpsxqcr0uta43").parse().unwrap(),
        )
    };
    let racers = [Lease::new(), stranger()];
    let second = Lease::new();
    let host = format!("{}.test", unique());
    let daemon = Daemon::start("--deployment-blocked-hostnames .blocked.test");
    let accepting =
        |host: &str, text: &str| json!({"web": {"env": [format!("PAGE={text}")], "expose": [routed(&[host])]}});

    let outcomes = std::thread::scope(|scope| {
        racers
            .each_ref()
            .map(|lease| scope.spawn(|| daemon.send(lease, &accepting(&host, "first"))))
            .map(|racer| racer.join().unwrap())
    });
    assert_eq!(outcomes.iter().filter(|outcome| outcome.succeeded).count(), 1, "{outcomes:?}");
    let (winner, loser) = if outcomes[0].succeeded { (0, 1) } else { (1, 0) };
    assert_contains(&outcomes[loser].stderr, "in use by another tenant");
    assert_contains(&daemon.run(&format!("status {}", racers[loser].id), "").stderr, "there is no lease");
    assert_contains(&daemon.send(&second, &accepting("a.blocked.test", "")).stderr, "is blocked");
    assert_contains(
        &daemon.send(&second, &accepting(&racers[winner].id.generated_host("web", "ingress.test"), "")).stderr,
        "is reserved",
    );

    let first = &racers[winner];
    let same_owner = if winner == 0 { second } else { stranger() };
    until("the winner is served", || page(&host, 80).as_deref() == Some("first"));
    assert_contains(&daemon.deploy(&same_owner, &accepting(&host, "second")).stderr, "is withheld");
    assert_eq!(daemon.status(&same_owner)["services"][0]["withheldHosts"], json!([host]));
    assert_eq!(page(&host, 80).as_deref(), Some("first"));
    daemon.deploy(first, &json!({"web": saying("first")})).ok();
    until("the host has moved", || page(&host, 80).as_deref() == Some("second"));
    drop(daemon);
}

fn the_operators_pull_secret_reaches_the_lease_and_a_bad_login_stops_nothing() {
    let lease = Lease::new();
    let daemon = Daemon::start("--docker-image-pull-secrets-name mirror");
    let config = json!({"auths": {"registry.example.com": {"username": "deployer", "password": "example-password"}}});
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mirror", "namespace": daemon.name},
        "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config.to_string()},
    });
    SHARED.apply(&secret).unwrap();
    daemon.deploy(&lease, &json!({"app": {"image": "registry.example.com/acme/app:1"}})).ok();
    let pod = lease.pod("app");

    let login = json!({"host": "registry.example.com", "username": "deployer", "password": "wrong-password"});
    // An older kubelet asks for no login to an image that it has.
    let image = format!("registry.example.com/acme/app:{}", if kubernetes_is_at_least("1.33") { 1 } else { 2 });
    let refused = daemon.deploy(&lease, &json!({"app": {"image": image, "credentials": login}}));
    assert_contains(&refused.stderr, "401 Unauthorized");
    assert_eq!(lease.pod("app"), pod);
    until("the pre-pull's login is gone", || SHARED.list(&lease.path("v1 secrets")).iter().map(name_of).eq(["mirror"]));
}

fn a_service_reads_its_lease_only_while_it_has_the_permission() {
    let lease = Lease::new();
    let daemon = Daemon::start("");
    let reaches_api = || lease.shell("web", "nc -w 2 kubernetes.default 443 -e /bin/true").is_some();
    daemon.deploy(&lease, &json!({"web": {"params": {"permissions": {"read": ["logs"]}}}})).ok();
    until("the API server answers", reaches_api);
    let may = |verb: &str, namespace: &str| {
        let user = format!("system:serviceaccount:{}:web", lease.namespace);
        let request = json!({"verb": verb, "resource": "pods", "namespace": namespace});
        let review = json!({"spec": {"user": user, "resourceAttributes": request}});
        let reply =
            SHARED.send("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", "application/json", &review);
        reply.unwrap()["status"]["allowed"] == true
    };
    assert_eq!(
        [may("list", &lease.namespace), may("delete", &lease.namespace), may("list", "default")],
        [true, false, false]
    );

    daemon.deploy(&lease, &json!({"web": {}})).ok();
    assert_eq!(SHARED.ready_pod(&lease.namespace, "web")["spec"]["serviceAccountName"], "default");
    until("the API server is shut", || !reaches_api() && !may("list", &lease.namespace));
}
