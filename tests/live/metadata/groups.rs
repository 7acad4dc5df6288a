//! Pods that form a group and stop in good order: files for an image with no shell, barriers, and grace.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cluster::{SHARED, name_of, uid_of},
    daemon::{Daemon, Lease},
    eventually, http,
    metadata::{ASK, AUDIENCE, get, metadata_flags, push_sidecar, send, token},
    process::{cluster_script, kubectl, run},
    sdl::example,
    until,
};

crate::tests! {
    etcd_forms_with_no_shell_and_ranks_stay_right_while_a_member_is_replaced: Pods;
    a_held_container_starts_when_its_head_is_ready_and_its_files_stay_current: Pods;
    an_update_that_adds_files_pulls_the_sidecar_before_it_stops_a_pod: Pods;
    a_canary_forms_a_group_of_its_own: Pods;
    replicas_with_volumes_restart_together: Pods;
    a_pod_checkpoints_on_notice_and_has_its_grace: Pods;
}

/// Starts a daemon whose own binary is the sidecar's image.
fn start_with_sidecar(flags: &str) -> Daemon {
    let image = push_sidecar();
    Daemon::start(&format!("{} --metadata-sidecar-image {image} {flags}", metadata_flags()))
}

/// Reads one of the files of a pod that has no shell, through its sidecar.
fn file_of(lease: &Lease, pod: &str, name: &str) -> Option<String> {
    let file = format!("/files/{name}");
    kubectl(&["exec", "-n", &lease.namespace, pod, "-c", "etcd-files", "--", "cat", &file], "").if_ok()
}

fn etcd_forms_with_no_shell_and_ranks_stay_right_while_a_member_is_replaced() {
    let lease = Lease::new();
    let etcd = run(std::process::Command::new("sh").args(["-c", "command -v etcd"]), "").if_ok().unwrap();
    run(cluster_script().args(["push-alone", "leasehold/etcd:1", &etcd]), "").ok();
    let daemon = start_with_sidecar("");
    let sdl = example("etcd").replace("quay.io/coreos/etcd:v3.6.4", "leasehold/etcd:1");
    daemon.run(&format!("deploy - --lease {} --wait", lease.id), &sdl).ok();
    assert!(!SHARED.exec(&lease.namespace, "etcd-0", "true").succeeded);

    let pod = |name: &str| SHARED.get(&lease.path(&format!("v1 pods/{name}")));
    let call = |member: &str, route: &str, request: Value| {
        eventually(&format!("{member} answers {route}"), || {
            let address = format!("{}:2379", pod(member)?["status"]["podIP"].as_str()?);
            let (_, body) = http(&address, &format!("POST /v3/{route}"), "", &request.to_string())
                .ok()
                .filter(|(status, _)| *status == 200)?;
            serde_json::from_str::<Value>(&body).ok()
        })
    };
    let members = call("etcd-0", "cluster/member/list", json!({}));
    let names: BTreeSet<&str> =
        members["members"].as_array().unwrap().iter().map(|member| member["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["etcd-0", "etcd-1", "etcd-2"].into());
    call("etcd-0", "kv/put", json!({"key": "a2V5", "value": "dmFsdWU="}));

    let own = token(&pod("etcd-0").unwrap(), AUDIENCE);
    let configuration = file_of(&lease, "etcd-0", "etcd.yaml").unwrap();
    let old = pod("etcd-1").unwrap();
    let known = get(&daemon, "/v1/ranks/etcd/1/ip", &own).if_none_match();
    let vacancy = send(&daemon, "GET /v1/ranks/etcd/1/ip?wait=3m", &own, &known);
    SHARED.delete(&lease.path("v1 pods/etcd-1"));
    assert_eq!(vacancy.reply().body, "");
    let new = eventually("the member is back", || {
        let in_file: Value = serde_json::from_str(&file_of(&lease, "etcd-0", "ranks.json").unwrap()).unwrap();
        for ranks in [get(&daemon, "/v1/ranks", &own).json(), in_file.clone()] {
            let pods = ["0", "1", "2"].map(|rank| ranks["etcd"][rank]["pod"].as_str().unwrap_or("etcd-1").to_owned());
            assert_eq!(pods, ["etcd-0", "etcd-1", "etcd-2"]);
        }
        let new = pod("etcd-1").filter(|new| uid_of(new) != uid_of(&old))?;
        (in_file["etcd"]["1"]["ready"] == true && in_file["etcd"]["1"]["ip"] == new["status"]["podIP"]).then_some(new)
    });
    assert_contains(&file_of(&lease, name_of(&new), "env").unwrap(), "AKASH_RANK='1'");
    assert_eq!(file_of(&lease, "etcd-0", "etcd.yaml").unwrap(), configuration);
    assert_eq!(call("etcd-1", "kv/range", json!({"key": "a2V5"}))["kvs"][0]["value"], "dmFsdWU=");
}

fn a_held_container_starts_when_its_head_is_ready_and_its_files_stay_current() {
    let lease = Lease::new();
    let daemon = start_with_sidecar("--identity-issuer https://issuer.test --identity-token-lifetime 10s");
    let head = json!({"env": ["LEASEHOLD_POLICY={readiness: {exec: [ls, /tmp/go], period: 1s}}"]});
    let files = json!({"path": "/akash", "service": "head", "until": "ready", "audience": "x", "templates": {"head": "$(AKASH_FIRST_PEER) $$ $(HOME)"}});
    let worker = json!({"env": [format!("LEASEHOLD_POLICY={}", json!({"files": files}))], "expose": []});
    daemon.send(&lease, &json!({"head": head, "worker": worker})).ok();

    let held = eventually("the worker waits", || {
        SHARED
            .pods(&lease.namespace, "worker")
            .pop()
            .filter(|pod| pod["status"]["initContainerStatuses"][0]["state"]["running"].is_object())
    });
    let head = eventually("the head runs", || {
        SHARED.pods(&lease.namespace, "head").pop().filter(|pod| pod["status"]["phase"] == "Running")
    });
    until("its status says why", || daemon.status(&lease).to_string().contains("it starts once its peers are there"));
    assert_eq!(SHARED.pods(&lease.namespace, "worker")[0]["status"]["containerStatuses"][0]["started"], false);
    SHARED.exec(&lease.namespace, name_of(&head), "touch /tmp/go").ok();
    daemon.await_state(&lease, "Running");

    let read = |name: &str| SHARED.exec(&lease.namespace, name_of(&held), &format!("cat /akash/{name}")).ok();
    assert_eq!(read("head"), format!("head.{}.svc.cluster.local $$ $(HOME)", lease.namespace));
    assert_contains(&read("self.json"), name_of(&held));
    assert_contains(&read("env"), "export AKASH_SERVICE='worker'");
    until("the lease's file has its new state", || read("lease.json").contains(r#""state":"Running""#));
    let first = read("identity.jwt");
    until("the token is renewed", || read("identity.jwt") != first);
    assert!(!SHARED.exec(&lease.namespace, name_of(&held), "touch /akash/mine").succeeded);
}

fn an_update_that_adds_files_pulls_the_sidecar_before_it_stops_a_pod() {
    let without_image = Daemon::start(&format!("{} --metadata-sidecar-image leasehold:missing", metadata_flags()));
    for (daemon, can_pull) in [(without_image, false), (start_with_sidecar(""), true)] {
        let lease = Lease::new();
        daemon.deploy(&lease, &json!({"web": {}})).ok();
        let old = SHARED.ready_pod(&lease.namespace, "web");
        let update = daemon.deploy(&lease, &json!({"web": {"env": ["LEASEHOLD_POLICY=files: {}"]}}));
        let is_replaced = uid_of(&SHARED.ready_pod(&lease.namespace, "web")) != uid_of(&old);
        assert_eq!([update.succeeded, is_replaced], [can_pull; 2]);
        if !can_pull {
            assert_eq!(daemon.status(&lease)["revision"]["failure"]["reason"], "ImagePull");
        }
    }
}

fn a_canary_forms_a_group_of_its_own() {
    let lease = Lease::new();
    let daemon = Daemon::start(&metadata_flags());
    let web = |page: &str| {
        let env = [format!("PAGE={page}"), "LEASEHOLD_POLICY={canary: [{weight: 50}, {pause: manual}]}".into()];
        json!({"web": {"count": 2, "env": env}})
    };
    daemon.deploy(&lease, &web("old")).ok();
    daemon.send(&lease, &web("new")).ok();
    let is_canary = |pod: &Value| pod["metadata"]["labels"]["leasehold.dev/canary"] == "true";
    let script = format!(
        "exports=$({ASK}'/v1/env?until=all&wait=1m') && eval \"$exports\" && echo $AKASH_CANARY $AKASH_WORLD_SIZE && \
         for peer in $(echo $AKASH_PEERS | tr , ' '); do timeout 5 wget -qO- $peer:8080 || exit 1; done"
    );
    let group_of = |is_wanted: &dyn Fn(&Value) -> bool| {
        eventually("a pod hears from its group", || {
            let pod = SHARED.pods(&lease.namespace, "web").into_iter().find(is_wanted)?;
            SHARED.exec(&lease.namespace, name_of(&pod), &script).if_ok()
        })
    };
    assert_eq!(group_of(&is_canary), "true 1\nnew");
    assert_eq!(group_of(&|pod| !is_canary(pod)), "false 2\nold\nold");
}

fn replicas_with_volumes_restart_together() {
    let lease = Lease::new();
    let daemon = Daemon::start(&metadata_flags());
    // One replica stops later than the other, which a new pod would not wait for.
    let script = "trap 'case $HOSTNAME in *-0) sleep 4;; esac; exit' TERM; sleep 100000 & wait";
    let db = |version: u32| {
        let env = [format!("VERSION={version}"), "LEASEHOLD_POLICY={recreate: true}".into()];
        json!({"db": {"count": 2, "volume": "8Mi", "script": script, "env": env}})
    };
    daemon.deploy(&lease, &db(1)).ok();
    daemon.send(&lease, &db(2)).ok();
    until("both have the new version", || {
        let pods = SHARED.list(&lease.path("v1 pods"));
        let running =
            pods.iter().filter(|pod| !["Succeeded", "Failed"].contains(&pod["status"]["phase"].as_str().unwrap()));
        let versions: Vec<&Value> = running.map(|pod| &pod["spec"]["containers"][0]["env"][0]["value"]).collect();
        assert!(versions.iter().all(|version| *version == versions[0]), "{versions:?}");
        versions == ["2", "2"]
    });
    daemon.await_state(&lease, "Running");
    assert_eq!(daemon.history(&lease), ["superseded", "deployed"]);
}

fn a_pod_checkpoints_on_notice_and_has_its_grace() {
    let lease = Lease::new();
    let daemon = Daemon::start(&metadata_flags());
    // The pod stays until the test has read its log.
    let sdl = example("checkpoint").replace("; exit' TERM", "; until ls /tmp/read; do sleep 0.2; done; exit' TERM");
    daemon.run(&format!("deploy - --lease {} --wait", lease.id), &sdl).ok();
    let pod = SHARED.ready_pod(&lease.namespace, "job");
    until("the pod reaches the service", || lease.shell("job", &format!("{ASK}/v1/notices")).is_some());
    daemon.run(&format!("suspend {} --reason audit", lease.id), "").ok();
    until("it has saved its work on the notice, and again at the signal", || {
        let log = kubectl(&["logs", "-n", &lease.namespace, name_of(&pod)], "").ok();
        log.contains(r#""kind":"suspension""#)
            && log.contains("checkpoint: stopping, the provider has suspended this lease: audit")
    });
    let stopping = SHARED.get(&lease.path(&format!("v1 pods/{}", name_of(&pod)))).unwrap();
    assert_eq!(stopping["metadata"]["deletionGracePeriodSeconds"], 120);
    assert_eq!(daemon.status(&lease)["notices"][0]["deadline"], stopping["metadata"]["deletionTimestamp"]);
    SHARED.exec(&lease.namespace, name_of(&pod), "touch /tmp/read");
    until("the tenant has the Event", || {
        SHARED
            .list(&lease.path("v1 events"))
            .iter()
            .any(|event| event["message"] == "the provider has suspended this lease: audit")
    });
}
