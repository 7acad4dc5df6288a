//! Tenants' clients against real pods, with a stand-in chain.

use std::{fs, process::Command, time::Instant};

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::support::{
    MAX_WAIT, PROVIDER, assert_contains,
    chain::Chain,
    cluster::{SHARED, lock_gpus, name_of},
    corpus,
    daemon::{Daemon, Lease},
    eventually,
    gateway::{Auth, Gateway, Socket, drain, json_lines, path, put, shell_outcome},
    outside::page,
    process::run,
    sdl::{SERVER, forwarded, routed, sdl},
    tenant::Tenant,
    unique, until,
};

crate::tests! {
    the_typescript_sdk_sends_a_manifest_and_reads_status_and_logs: Pods, Node;
    the_go_clients_recorded_requests_get_their_replies: Pods, Corpus;
    the_shell_passes_over_a_failed_pod_also_after_a_restart: Pods;
    a_busy_stream_and_an_idle_one_are_both_pinged: Pods;
    a_later_failure_shows_in_the_status_and_the_events: Pods;
    log_followers_that_do_not_read: Pods, Alone, Benchmark;
}

/// A tenant's running lease, with its daemon, gateway and chain.
struct RunningLease {
    daemon: Daemon,
    lease: Lease,
    gateway: Gateway,
    auth: Auth,
    chain: Chain,
}

impl RunningLease {
    fn running(document: &str) -> Self {
        let chain = Chain::start();
        let tenant = chain.tenant();
        let daemon = Daemon::start(&chain.flags());
        let running = Self {
            lease: Lease::with_id(tenant.lease_id()),
            gateway: Gateway::of(&daemon),
            auth: tenant.full_token(),
            daemon,
            chain,
        };
        running.send(document);
        running.daemon.await_state(&running.lease, "Running");
        running
    }

    /// Puts an SDL on chain, and sends its manifest to the gateway.
    fn send(&self, document: &str) {
        self.gateway
            .call(&self.auth, &put(&self.lease.id), &self.chain.lease(&self.lease.id, document))
            .expect(200, "");
    }

    /// Opens one of the lease's websockets.
    fn open(&self, rest: &str) -> Socket {
        self.gateway.open(&self.auth, &path(&self.lease.id, rest)).unwrap()
    }
}

fn the_typescript_sdk_sends_a_manifest_and_reads_status_and_logs() {
    let chain = Chain::start();
    let file = tempfile::NamedTempFile::new().unwrap();
    let services =
        json!({"web": {"script": format!("echo hello; {SERVER}"), "env": [], "expose": [routed(&[]), forwarded(22)]}});
    fs::write(file.path(), sdl(&services)).unwrap();
    let tenant = |arguments: &[&str], stdin: &str| -> Value {
        serde_json::from_str(
            &run(Command::new("node").arg("tests/sdk/dist/tenant.js").args(arguments).arg(file.path()), stdin).ok(),
        )
        .unwrap()
    };
    let account = tenant(&["prepare"], "");
    let text = |key: &str| account[key].as_str().unwrap().to_owned();
    let lease = Lease::with_id(format!("{}/{}/1/1/{PROVIDER}", text("address"), unique()).parse().unwrap());
    let daemon = Daemon::start(&chain.flags());
    let decoded = |key| data_encoding::BASE64.decode(text(key).as_bytes()).unwrap();
    chain.ledger().keys.insert(text("address"), decoded("publicKey"));
    chain.ledger().certificates.insert((text("address"), text("serial")), (text("cert"), "valid"));
    chain.lease(&lease.id, &sdl(&services));
    for deployment in chain.ledger().deployments.values_mut() {
        deployment["deployment"]["hash"] = account["version"].clone();
    }

    let url = format!("https://{}", Gateway::of(&daemon).grpc_address);
    for credentials in ["certificate", "token"] {
        let seen = tenant(&["visit", &url, &lease.id.to_string(), credentials], &account.to_string());
        assert_eq!(seen["status"]["status"]["uris"], json!([lease.id.generated_host("web", "ingress.test")]));
        assert_eq!(seen["status"]["ports"][0]["externalPort"], SHARED.node_ports(&lease.namespace, "web")[0]);
        assert_eq!((&seen["logs"], &seen["streamedLogs"]), (&json!("hello\n"), &json!("hello\n")));
        assert_eq!((&seen["nodes"], &seen["screening"]), (&json!(["node1"]), &json!("Unimplemented")));
    }
}

fn the_go_clients_recorded_requests_get_their_replies() {
    let _gpus = lock_gpus();
    let chain = Chain::start();
    let tenant = Tenant::of_the_corpus();
    chain.replay("account");
    let deployment = chain.replay("deployment");
    let provider = chain.replay("lease-active")["lease"]["id"]["provider"].as_str().unwrap().to_owned();
    let [first, second] =
        [100, 101].map(|dseq| Lease::with_id(format!("{}/{dseq}/1/1/{provider}", tenant.address).parse().unwrap()));
    until("an earlier run's leases are gone", || {
        [&first, &second].iter().all(|lease| SHARED.get(&format!("/api/v1/namespaces/{}", lease.namespace)).is_none())
    });
    let daemon =
        Daemon::start(&format!("{} --provider {provider} --cluster-public-hostname provider.test", chain.flags()));
    let gateway = Gateway::of(&daemon);
    let mut twin = deployment.clone();
    twin["deployment"]["id"]["dseq"] = "101".into();
    chain.ledger().deployments.insert(format!("{}/101", tenant.address), twin);
    chain.ledger().leases.extend([(first.id.clone(), "active"), (second.id.clone(), "active")]);

    for (file, auth) in [("jwt", tenant.full_token()), ("mtls", tenant.certificate(&chain, "valid"))] {
        let recorded: Vec<Value> =
            serde_json::from_slice(&fs::read(corpus().join(format!("go-client/{file}.json"))).unwrap()).unwrap();
        assert_eq!(recorded.len(), 10);
        for request in &recorded {
            let target = request["target"].as_str().unwrap();
            let body = request["body"].as_str().unwrap_or_default();
            if request["headers"]["Upgrade"] == "websocket" {
                check_stream(target, request, gateway.open(&auth, target).unwrap());
                continue;
            }
            let reply = gateway.call(&auth, &format!("{} {target}", request["method"].as_str().unwrap()), body);
            if request["method"] == "PUT" {
                assert_eq!((reply.status, reply.body.as_str()), (200, ""));
                until("the host is the first lease's", || {
                    daemon.status(&first)["services"][1]["uris"][0] == "app.example.test"
                });
                gateway.call(&auth, &put(&second.id), body).expect(200, "");
                daemon.await_state(&first, "Running");
                give_address(&first);
            } else {
                check_reply(target, &reply.json(), &first, &daemon);
            }
        }
        let balancer = |lease: &Lease| SHARED.get(&lease.path("v1 services/web-ip-7777-udp"));
        until("the host and the IP have moved", || {
            daemon.status(&second)["services"][1]["uris"][0] == "app.example.test" && balancer(&first).is_none()
        });
        let asked = eventually("the Service is made", || balancer(&second))["metadata"]["annotations"].take();
        assert_eq!(asked["metallb.universe.tf/loadBalancerIPs"], "198.51.100.81");
        until("the page answers", || page("app.example.test", 80).as_deref() == Some("<up>"));
        for (route, key, name) in [("hostname", "hostnames", "app.example.test"), ("endpoint", "endpoints", "front")] {
            let back = json!({format!("{key}_to_migrate"): [name], "destination_dseq": 100, "destination_gseq": 1});
            gateway.call(&auth, &format!("POST /{route}/migrate"), &back.to_string()).expect(200, name);
        }
    }
}

/// Assigns the leased IP's Service an address, as MetalLB would.
fn give_address(lease: &Lease) {
    let service = lease.path("v1 services/web-ip-7777-udp");
    until("the Service is made", || SHARED.get(&service).is_some());
    SHARED.patch(
        &format!("{service}/status"),
        &json!({"status": {"loadBalancer": {"ingress": [{"ip": "198.51.100.81", "ipMode": "Proxy"}]}}}),
    );
}

/// Checks the reply to one of the Go client's recorded REST calls.
fn check_reply(target: &str, reply: &Value, lease: &Lease, daemon: &Daemon) {
    let web = json!({
        "name": "web", "available": 1, "total": 1, "uris": ["app.example.test", lease.id.generated_host("web", "ingress.test")],
        "observed_generation": 1, "replicas": 1, "updated_replicas": 1, "ready_replicas": 1, "available_replicas": 1,
    });
    match target {
        "/status" => {
            let node = &reply["cluster"]["inventory"]["available"]["nodes"][0];
            assert_eq!(
                (&reply["address"], &node["allocatable"]["gpu"]),
                (&json!(lease.id.provider().as_str()), &json!(4))
            );
            assert!(
                reply["bidengine"]["orders"].is_u64()
                    && reply["manifest"]["deployments"].is_u64()
                    && node["available"]["cpu"].is_u64()
            );
        }
        "/lease/100/1/1/manifest" => {
            assert_eq!(
                (&reply[0]["name"], &reply[0]["services"][1]["image"]),
                (&json!("main"), &json!("localhost/busybox:1"))
            );
            until("the address is seen", || daemon.status(lease)["services"][1]["ips"][0]["host"] == "198.51.100.81");
        }
        "/lease/100/1/1/status" => {
            let port = json!({"host": "provider.test", "port": 7777, "externalPort": SHARED.node_ports(&lease.namespace, "web")[0], "proto": "UDP", "name": "web"});
            let ip = json!({"Port": 7777, "ExternalPort": 7777, "Protocol": "UDP", "IP": "198.51.100.81"});
            assert_eq!((&reply["services"]["web"], &reply["services"]["db"]["uris"]), (&web, &Value::Null));
            assert_eq!((&reply["forwarded_ports"], &reply["ips"]), (&json!({"web": [port]}), &json!({"web": [ip]})));
        }
        "/lease/100/1/1/service/web/status" => assert_eq!(*reply, web),
        "/hostname/migrate" => assert_eq!(*reply, json!({"transferred": ["app.example.test"]})),
        "/endpoint/migrate" => assert_eq!(*reply, json!({"transferred": ["front"]})),
        other => panic!("no reply is described for {other}"),
    }
}

/// Checks the stream that one of the Go client's recorded websocket requests opens.
fn check_stream(target: &str, request: &Value, mut socket: Socket) {
    if target.contains("/logs?") {
        assert_eq!(drain(socket), [Message::text("{\"message\":\"started\",\"name\":\"db-0\"}\n")]);
    } else if target.contains("/kubeevents?") {
        let messages = drain(socket);
        assert!(matches!(messages.last(), Some(Message::Close(Some(frame))) if u16::from(frame.code) == 1000));
        let started = json_lines(&messages).into_iter().find(|event| event["reason"] == "Started").unwrap();
        assert_eq!(
            (&started["type"], &started["object"]["kind"], started["note"].is_string()),
            (&json!("Normal"), &json!("Pod"), true)
        );
    } else {
        for frame in request["frames_hex"].as_array().unwrap() {
            socket
                .send(Message::binary(data_encoding::HEXLOWER.decode(frame.as_str().unwrap().as_bytes()).unwrap()))
                .unwrap();
        }
        // The recorded line is `echo a b&c`, and there is no program `c`.
        let (output, _, result) = shell_outcome(socket);
        assert_contains(&output, "c: not found");
        assert_eq!(result, json!({"exit_code": 127}));
    }
}

fn the_shell_passes_over_a_failed_pod_also_after_a_restart() {
    let mut document: Value = serde_json::from_str(&sdl(&json!({"web": {"volume": "8Mi"}}))).unwrap();
    document["profiles"]["compute"]["web"]["resources"]["storage"][1]["attributes"] = json!({"class": "ram"});
    let mut running = RunningLease::running(&document.to_string());
    let failed = SHARED.ready_pod(&running.lease.namespace, "web");
    // Past this deadline the kubelet fails the pod and leaves it listed, as it does in an eviction. A status that the
    // test wrote would race with the kubelet's, and the ReplicaSet would replace the pod twice.
    let deadline = json!({"spec": {"activeDeadlineSeconds": 1}});
    SHARED.patch(&running.lease.path(&format!("v1 pods/{}", name_of(&failed))), &deadline);
    let replacement = eventually("it is listed beside its replacement", || {
        let pods = running.daemon.status(&running.lease)["services"][0]["pods"].take();
        let pods = pods.as_array().unwrap();
        pods.iter().find(|pod| pod["name"] == name_of(&failed) && pod["state"] == "DeadlineExceeded")?;
        let ready = pods.iter().find(|pod| pod["name"] != name_of(&failed) && pod["ready"] == true)?;
        Some(ready["name"].as_str().unwrap().to_owned())
    });
    running.daemon.stop("KILL");
    running.daemon.revive();
    running.gateway = Gateway::of(&running.daemon);

    let shell = |options: &str, words: &str| running.open(&format!("shell?service=web&{options}&{words}"));
    let plain = "podIndex=0&tty=0&stdin=0";
    let outcome =
        shell_outcome(shell(plain, "cmd0=sh&cmd1=-c&cmd2=hostname%3Becho+%241+%3E%262%3Bexit+3&cmd3=&cmd4=after"));
    assert_eq!(outcome, (format!("{replacement}\n"), "after\n".into(), json!({"exit_code": 3})));

    let mut terminal = shell("podIndex=0&tty=1&stdin=1", "cmd0=sh");
    terminal.send(Message::binary(vec![105, 0, 120, 0, 40])).unwrap();
    terminal
        .send(Message::binary(
            [&[104], &b"until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; exit 7\n"[..]].concat(),
        ))
        .unwrap();
    assert_eq!(shell_outcome(terminal).2, json!({"exit_code": 7}));

    let refusal = |socket| shell_outcome(socket).2["message"].to_string();
    assert_contains(&refusal(shell(plain, "cmd0=no-such-program")), "because it does not exist");
    assert_contains(&refusal(shell("podIndex=1&tty=0&stdin=0", "cmd0=true")), "pod index out of range");
}

fn a_busy_stream_and_an_idle_one_are_both_pinged() {
    let busy = "head -c 70000 /dev/zero | tr '\\0' x; echo; trap exit TERM; while :; do echo line; sleep 0.05; done";
    let running = RunningLease::running(&sdl(&json!({"busy": {"script": busy}, "idle": {}})));
    std::thread::scope(|scope| {
        for (service, is_busy) in [("busy", true), ("idle", false)] {
            let mut socket = running.open(&format!("logs?follow=true&service={service}"));
            scope.spawn(move || {
                let deadline = Instant::now() + *MAX_WAIT;
                let lines = std::iter::from_fn(|| {
                    assert!(Instant::now() < deadline, "gave up waiting for a ping");
                    Some(socket.read().unwrap()).filter(|message| !message.is_ping())
                });
                let ordinary =
                    json_lines(&lines.collect::<Vec<_>>()).iter().filter(|line| line["message"] == "line").count();
                assert_eq!(ordinary > 10, is_busy);
            });
        }
    });
    let mut followed = running.open("kubeevents?follow=true&service=idle");
    assert_contains(&json_lines(&[followed.read().unwrap()])[0]["object"]["name"].to_string(), "idle");
}

fn a_later_failure_shows_in_the_status_and_the_events() {
    let running = RunningLease::running(&sdl(&json!({"web": {}})));
    running.send(&sdl(&json!({"web": {"image": "busybox:missing"}})));
    running.daemon.await_state(&running.lease, "Failed");
    let status = running.gateway.call(&running.auth, &format!("GET {}", path(&running.lease.id, "status")), "").json();
    assert_contains(status["errors"][0].as_str().unwrap(), "its image cannot be pulled");
    // The Event follows the status that it tells of.
    until("the tenant has the Event", || {
        json_lines(&drain(running.open("kubeevents"))).iter().any(|event| event["reason"] == "RevisionFailed")
    });

    running.chain.ledger().leases.insert(running.lease.id.clone(), "insufficient_funds");
    assert_eq!(
        running.daemon.await_state(&running.lease, "Closed")["message"],
        "the chain shows it as insufficient_funds"
    );
    assert!(matches!(&drain(running.open("logs"))[..], [Message::Close(Some(frame))] if u16::from(frame.code) == 4001));
}

fn log_followers_that_do_not_read() {
    let script = "yes $(head -c 8000 /dev/zero | tr '\\0' x) | head -n 1000; trap exit TERM; while :; do echo line; sleep 0.2; done";
    let running = RunningLease::running(&sdl(&json!({"web": {"script": script}})));
    let status = format!("GET {}", path(&running.lease.id, "status"));
    let measure = |what: &str| {
        let start = Instant::now();
        let mut times = Vec::new();
        while start.elapsed().as_secs() < 15 {
            let asked = Instant::now();
            running.gateway.call(&running.auth, &status, "").expect(200, "services");
            times.push(asked.elapsed());
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        times.sort();
        let peak = running.daemon.memory("VmHWM") >> 10;
        println!(
            "{what}: status takes {:.0?} (median) and {:.0?} (p99); the peak is {peak} MiB",
            times[times.len() / 2],
            times[times.len() * 99 / 100]
        );
    };
    measure("no follower");
    let readers: Vec<_> = (0..100)
        .map(|_| running.open("logs?follow=true&tail=1"))
        .map(|socket| std::thread::spawn(|| drain(socket).len()))
        .collect();
    let silent: Vec<_> = (0..100).map(|_| running.open("logs?follow=true")).collect();
    measure("100 followers that read, and 100 that never read their 8 MB");
    drop(silent);
    running.daemon.stop("TERM");
    assert!(readers.into_iter().all(|reader| reader.join().unwrap() > 10));
}
