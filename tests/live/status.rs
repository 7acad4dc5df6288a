//! What an operator is shown of real pods, and how it finds a lease and gets into it.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cluster::{self, SHARED},
    daemon::{Daemon, Lease},
    eventually,
    process::{kubectl, run},
    sdl::{forwarded, routed},
    unique, until,
};

crate::tests! {
    an_oom_kill_is_named_while_the_pod_runs_again: Pods;
    denied_pods_and_a_finalizer_that_holds_a_close_are_named: Pods;
    a_lease_is_found_by_what_a_report_has_and_each_command_is_in_its_history: Pods;
    settings_and_doctor_show_the_running_daemons: ControlPlane;
}

/// Waits until the lease's status has this `reason`, and gives its message.
#[track_caller]
fn await_reason(daemon: &Daemon, lease: &Lease, reason: &str) -> String {
    let status = eventually(reason, || Some(daemon.status(lease)).filter(|status| status["reason"] == reason));
    status["message"].as_str().unwrap().into()
}

fn an_oom_kill_is_named_while_the_pod_runs_again() {
    let lease = Lease::new();
    let daemon = Daemon::start("");
    let script =
        "trap exit TERM; until [ -e /tmp/grow ]; do sleep 0.2; done; exec dd if=/dev/zero of=/dev/null bs=200M";
    daemon.deploy(&lease, &json!({"web": {"script": script}})).ok();
    daemon.run(&format!("exec {} -- touch /tmp/grow", lease.id), "");
    let status = eventually("it runs again", || {
        Some(daemon.status(&lease))
            .filter(|status| status["state"] == "Running" && status["services"][0]["pods"][0]["restarts"] == 1)
    });
    assert_eq!(status["reason"], "OOMKilled");
    assert_contains(status["message"].as_str().unwrap(), "for lack of memory, with a limit of 32Mi");

    let expected = [lease.id.owner().as_str(), "serving", "OOMKilled"];
    until("kubectl shows it", || {
        let table = kubectl(&["get", "tn", "--namespace", &daemon.name, "--no-headers"], "").ok();
        table.split_whitespace().collect::<Vec<_>>().ends_with(&expected)
    });
    assert_contains(
        &kubectl(&["get", "leasehold", "--namespace", &daemon.name, "-o", "name"], "").ok(),
        &lease.namespace,
    );
}

/// Makes an admission policy deny every pod of a service called `name` or `name-db`, and gives its objects.
fn deny_pods_of(name: &str) -> [Value; 2] {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let validation =
        json!({"expression": format!("!object.spec.containers[0].name.startsWith('{name}')"), "message": "no mining"});
    let objects = [
        object(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
        ),
        object("ValidatingAdmissionPolicyBinding", json!({"policyName": name, "validationActions": ["Deny"]})),
    ];
    for object in &objects {
        SHARED.apply(object).unwrap();
    }
    let probe = json!({"metadata": {"name": name}, "spec": {"containers": [{"name": name, "image": "none"}]}});
    until("the policy is in force", || {
        let reply = SHARED.send("POST", "/api/v1/namespaces/default/pods?dryRun=All", "application/json", &probe);
        reply.is_err_and(|error| error.to_string().contains("no mining"))
    });
    objects
}

fn denied_pods_and_a_finalizer_that_holds_a_close_are_named() {
    let [stateless, stateful] = [(); 2].map(|()| Lease::new());
    let daemon = Daemon::start("");
    let name = format!("denied-{}", unique());
    let policy = deny_pods_of(&name);
    daemon.send(&stateless, &json!({&name: {}})).ok();
    daemon.send(&stateful, &json!({format!("{name}-db"): {"volume": "8Mi"}})).ok();
    assert_contains(&await_reason(&daemon, &stateless, "PodsRefused"), "no mining");
    until("the StatefulSet's refusal is named", || {
        await_reason(&daemon, &stateful, "PodsMissing").contains("no mining")
    });
    assert_eq!(
        daemon
            .json("status --state down")
            .as_array()
            .unwrap()
            .iter()
            .filter(|lease| lease["state"] == "Deploying")
            .count(),
        2
    );
    for object in &policy {
        SHARED.delete(&cluster::path_of(object));
    }

    let metadata = json!({"name": "held", "namespace": stateless.namespace, "finalizers": ["example.com/hold"]});
    let held = SHARED.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).unwrap();
    daemon.run(&format!("close {}", stateless.id), "").ok();
    assert_contains(&await_reason(&daemon, &stateless, "DeletionHeld"), "the finalizer example.com/hold");
    SHARED.patch(&cluster::path_of(&held), &json!({"metadata": {"finalizers": null}}));
    assert_eq!(daemon.await_state(&stateless, "Closed")["reason"], "");
}

fn a_lease_is_found_by_what_a_report_has_and_each_command_is_in_its_history() {
    let lease = Lease::new();
    let dseq = lease.id.dseq();
    let host = format!("{}.test", unique());
    let daemon = Daemon::start("");
    let services = json!({"web": {"expose": [routed(&[&host]), forwarded(22)]}});
    assert_contains(&daemon.send(&lease, &services).ok(), &format!("URL:       http://{host}"));
    let port = daemon.await_state(&lease, "Running")["services"][0]["forwardedPorts"][0]["externalPort"].take();

    for name in
        [format!("{dseq}/1/1"), format!("https://{host}/login"), format!("provider.test:{port}"), port.to_string()]
    {
        assert_eq!(daemon.json(&format!("status {name}"))["namespace"], lease.namespace.as_str(), "{name}");
    }
    assert_contains(&daemon.run(&format!("close {port}"), "").stderr, &format!("write :{port}"));
    let filter = format!("status --owner {} --state running --node node1 --image", lease.id.owner());
    assert_eq!(daemon.json(&format!("{filter} docker.io/library/busybox"))[0]["namespace"], lease.namespace.as_str());
    assert_eq!(daemon.json(&format!("{filter} nginx")), json!([]));

    let as_oncall =
        |arguments: &str, stdin: &str| run(daemon.command(arguments).env("LEASEHOLD_USER", "oncall"), stdin);
    assert_eq!(as_oncall(&format!("exec {host} -i -- tr a-z A-Z"), "shout").ok(), "SHOUT");
    let mut failing = daemon.command(&format!("exec {dseq} -- sh -c"));
    let outcome = failing.arg("echo oops >&2; exit 7").output().unwrap();
    assert_eq!((outcome.status.code(), outcome.stderr.as_slice()), (Some(7), b"oops\n".as_slice()));
    assert_contains(
        &as_oncall(&format!("suspend {dseq} --reason spam"), "").ok(),
        &format!("lease {dseq}/1/1: suspended"),
    );
    as_oncall(&format!("resume {dseq} --reason cleared"), "").ok();

    let history = daemon.json(&format!("history {dseq}"));
    let line =
        |entry: &Value| format!("{} by {}: {}", entry["command"], entry["caller"], entry["reason"]).replace('"', "");
    let uid = rustix::process::getuid().as_raw();
    assert_eq!(
        history["commands"].as_array().unwrap().iter().map(line).collect::<Vec<_>>(),
        [
            format!("deploy by socket (uid {uid}): "),
            format!("exec by oncall via socket (uid {uid}): "),
            format!("exec by socket (uid {uid}): "),
            format!("suspend by oncall via socket (uid {uid}): spam"),
            format!("resume by oncall via socket (uid {uid}): cleared"),
        ]
    );

    // A real bash runs the script that is printed, with the words that a Tab would give it.
    let tab = format!(
        "source <(leasehold completions bash); COMP_WORDS=(leasehold logs --server unix:{} {dseq}); COMP_CWORD=4; \
         $(complete -p leasehold | sed 's/.*-F //; s/ .*//') leasehold {dseq}; echo ${{COMPREPLY[*]}}",
        daemon.socket().display()
    );
    let program = daemon.command("").get_program().to_owned();
    let path = format!("{}:/usr/bin:/bin", std::path::Path::new(&program).parent().unwrap().display());
    assert_eq!(run(Command::new("bash").args(["-c", &tab]).env("PATH", path), "").ok().trim(), format!("{dseq}/1/1"));
}

fn settings_and_doctor_show_the_running_daemons() {
    let daemon = Daemon::start("--cpu-commit-level 1.5");
    daemon.run("tune apply --cpu 3", "").ok();
    let row = |arguments: &str, name: &str| {
        let rows = daemon.json(arguments);
        let found = rows.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
        format!("{}, {}", found["value"], found["source"]).replace('"', "")
    };
    assert_eq!(row("settings", "deployment-ingress-domain"), "ingress.test, flag --deployment-ingress-domain");
    assert_eq!(
        row("settings", "cpu-commit-level"),
        "3, cluster (Tuning commit-levels), over 1.5 from flag --cpu-commit-level"
    );
    assert_eq!(row("settings --local", "deployment-ingress-domain"), ", default");
    assert_contains(&daemon.run("settings", "").stderr, "These are the settings of the daemon at unix:");

    let kubeconfig = cluster::directory().join("kubeconfig");
    let doctor = daemon.run(
        &format!("doctor --no-pods --server unix:{} --kubeconfig {}", daemon.socket().display(), kubeconfig.display()),
        "",
    );
    assert_contains(&doctor.stderr, "Checking for the daemon at unix:");
    assert_contains(&doctor.stdout, "cpu-commit-level is 1.5, but the stored level 3 is in effect");
    assert!(!doctor.stdout.contains("there is no ingress domain"), "{}", doctor.stdout);
}
