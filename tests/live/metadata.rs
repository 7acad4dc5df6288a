//! The metadata service, asked by real pods under enforced policies.

pub mod chain;
pub mod groups;
pub mod identity;

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
};

use data_encoding::BASE64URL_NOPAD;
use serde_json::{Value, json};

use crate::support::{
    NODE, assert_contains,
    cluster::{self, SHARED, name_of, uid_of},
    connect,
    daemon::{Daemon, Lease},
    eventually,
    metadata::{ASK, AUDIENCE, HOST, Pending, get, metadata_flags, send, token},
    outside::page,
    process::{Running, kubectl, leasehold, run},
    sdl::{SERVER, example, forwarded, routed},
    unique, until,
};

crate::tests! {
    a_pods_first_request_tells_its_real_addresses: Pods;
    replicas_form_and_a_waiter_wakes_when_one_is_replaced: Pods;
    only_a_live_pods_own_token_is_taken_and_no_query_reaches_the_api_server: Pods;
    limits_hold_for_each_lease: Pods;
    a_pod_without_a_token_is_known_by_its_address_if_the_operator_allows: Pods;
    grpc_over_tls_has_the_same_data: Pods;
    in_the_cluster_the_service_selects_the_daemons_pods: ControlPlane;
}

/// Starts a daemon that serves metadata.
fn start(flags: &str) -> Daemon {
    Daemon::start(&format!("{} {flags}", metadata_flags()))
}

fn a_pods_first_request_tells_its_real_addresses() {
    let lease = Lease::new();
    let daemon = start(&format!("--cluster-public-hostname {NODE}"));
    let script = format!("set -e; {ASK}/v1/self > /tmp/first; {SERVER}");
    let web =
        json!({"script": script, "env": ["PAGE=hello", "KEY=planted-value"], "expose": [routed(&[]), forwarded(2222)]});
    daemon.deploy(&lease, &json!({"web": web, "db": {"volume": "1Gi", "expose": []}})).ok();
    let ask = |path: &str| lease.shell("web", &format!("{ASK}'/v1/{path}'")).unwrap();
    let pod = SHARED.ready_pod(&lease.namespace, "web");
    let db = SHARED.ready_pod(&lease.namespace, "db");
    let host = lease.id.generated_host("web", "ingress.test");
    let port = SHARED.node_ports(&lease.namespace, "web")[0];

    let first: Value =
        eventually("the first answer is in", || serde_json::from_str(&lease.shell("web", "cat /tmp/first")?).ok());
    let forwarded = json!([{"host": NODE, "port": 8080, "external_port": port, "protocol": "TCP"}]);
    let expected = json!({
        "service": "web", "pod": name_of(&pod), "ip": pod["status"]["podIP"], "rank": 0, "revision": 1,
        "uris": [host], "forwarded_ports": forwarded, "ips": [], "node": ask("self/node"), "zone": null, "canary": false,
        "experiment": null,
    });
    assert_eq!((&first, lease.pod("web").1), (&expected, json!(0)));
    until("the told host and port answer", || {
        [page(&host, 80), page("any", port)].iter().all(|page| page.as_deref() == Some("hello"))
    });

    assert_eq!(ask("lease/id/dseq"), lease.id.dseq().to_string());
    assert_eq!(ask("peers/peers/0/ip?service=db"), db["status"]["podIP"]);
    assert_eq!(ask("peers/peers/0/dns?service=db"), format!("db-0.db-headless.{}.svc.cluster.local", lease.namespace));
    let exported = lease.shell("web", &format!("eval \"$({ASK}/v1/env)\"; echo $AKASH_PUBLIC_URL $AKASH_FORWARDED_PORT_8080_TCP $AKASH_RANK $AKASH_WORLD_SIZE"));
    assert_eq!(exported.unwrap(), format!("http://{host} {port} 0 1"));

    assert!(get(&daemon, "/openapi.json", "").json()["paths"]["/v1/lease"].is_object());
    for route in ["", "lease", "self", "peers", "ranks", "provider", "deployment", "notices", "files"] {
        let text = ask(route);
        assert!(text.starts_with('{') && !text.contains("planted") && !text.contains("node1"), "{text}");
    }
    assert_eq!(lease.shell("web", &format!("nc -w 2 {HOST} 6443 -e /bin/true")), None);
}

fn replicas_form_and_a_waiter_wakes_when_one_is_replaced() {
    let lease = Lease::new();
    let mut daemon = start("");
    let deploy = |daemon: &Daemon, count: u32| {
        let sdl = example("peers").replace("count: 3", &format!("count: {count}"));
        daemon.run(&format!("deploy - --lease {} --wait", lease.id), &sdl).ok();
    };
    deploy(&daemon, 3);
    let ranks = || {
        let pods = SHARED.pods(&lease.namespace, "ring");
        let rank = |pod: &Value| {
            Some((pod["metadata"]["annotations"]["leasehold.dev/rank"].as_str()?.to_owned(), name_of(pod).to_owned()))
        };
        pods.iter().filter_map(rank).collect::<std::collections::BTreeMap<_, _>>()
    };
    let has_formed = |rank: &str, pod: &str| {
        SHARED.exec(&lease.namespace, pod, "cat /www/index.html").stdout
            == format!("I am rank {rank} of 3, and I heard from: rank 0 rank 1 rank 2\n")
    };
    until("all three have heard from all", || {
        ranks().len() == 3 && ranks().iter().all(|(rank, pod)| has_formed(rank, pod))
    });
    let before = ranks();

    daemon.flags = format!("{} --metadata-listen {}", daemon.flags, daemon.address_of("metadata-listen"));
    daemon.stop("KILL");
    daemon.revive();
    let own = token(&SHARED.get(&lease.path(&format!("v1 pods/{}", before["0"]))).unwrap(), AUDIENCE);
    let known = eventually("it answers again", || {
        Some(get(&daemon, "/v1/ranks/ring/1/pod", &own)).filter(|reply| reply.status == 200)
    });
    assert_eq!(known.body, before["1"]);
    assert_eq!(send(&daemon, "GET /v1/ranks/ring/1/pod", &own, &known.if_none_match()).reply().status, 304);

    let wait = format!("{ASK}'/v1/ranks/ring/1/pod?until=all&wait=2m' --header '{}'", known.if_none_match().trim());
    let woken = std::thread::scope(|scope| {
        let waiter = scope.spawn(|| SHARED.exec(&lease.namespace, &before["0"], &format!("touch /tmp/asked; {wait}")));
        until("the waiter asks", || SHARED.exec(&lease.namespace, &before["0"], "ls /tmp/asked").succeeded);
        assert!(!waiter.is_finished());
        SHARED.delete(&lease.path(&format!("v1 pods/{}", before["1"])));
        waiter.join().unwrap().ok()
    });
    let after = ranks();
    assert_eq!([&after["0"], &after["1"], &after["2"]], [&before["0"], &woken, &before["2"]]);
    assert_ne!(woken, before["1"]);

    until("the replacement has formed", || has_formed("1", &woken));
    deploy(&daemon, 2);
    assert!(ranks().into_iter().eq(after.into_iter().take(2)));
}

fn only_a_live_pods_own_token_is_taken_and_no_query_reaches_the_api_server() {
    let lease = Lease::new();
    let neighbour = Lease::new();
    let daemon = start("--metadata-rate-limit 0");
    daemon.send(&neighbour, &json!({"theirs": {}})).ok();
    daemon.deploy(&lease, &json!({"web": {}})).ok();
    daemon.await_state(&neighbour, "Running");
    let pod = SHARED.ready_pod(&lease.namespace, "web");
    let theirs = SHARED.ready_pod(&neighbour.namespace, "theirs");
    let own = lease.shell("web", "cat $AKASH_PROVIDER_METADATA_TOKEN_FILE").unwrap();
    let other = token(&theirs, AUDIENCE);
    let part = |token: &str, index| token.split('.').nth(index).unwrap().to_owned();
    let unsigned = BASE64URL_NOPAD.encode(br#"{"alg":"none"}"#);
    let unbound = kubectl(&["create", "token", "default", "-n", &lease.namespace, "--audience", AUDIENCE], "").ok();
    let refused = [
        (String::new(), "has no token"),
        (token(&pod, "another"), "another audience"),
        (unbound.trim().into(), "not bound to a pod"),
        ([part(&own, 0), part(&other, 1), part(&own, 2)].join("."), "not signed by this cluster"),
        (format!("{unsigned}.{}.", part(&other, 1)), "not signed by this cluster"),
        (resigned(&own, |claims| claims["exp"] = claims["iat"].clone()), "has expired"),
        (resigned(&own, |claims| as_unknown_pod(claims, 31)), "no longer exists"),
    ];
    let young = resigned(&own, |claims| as_unknown_pod(claims, 0));
    let held = get(&daemon, "/v1/self", &young);
    assert_eq!(held.status, 503);
    assert_contains(&held.head, "retry-after: 1");

    let before = daemon.api_requests();
    for (token, cause) in refused.iter().cycle().take(350) {
        let reply = get(&daemon, "/v1/lease", token);
        assert_eq!(reply.status, 401, "{cause}");
        assert_contains(&reply.body, cause);
        assert_contains(&reply.body, &format!("{ASK}/v1/self"));
    }
    let traces = [
        neighbour.namespace.as_str(),
        &neighbour.id.dseq().to_string(),
        name_of(&theirs),
        &format!("\"{}\"", theirs["status"]["podIP"].as_str().unwrap()),
    ]
    .map(String::from);
    let prying = [
        format!("lease/{}", neighbour.namespace),
        format!("lease?lease={}", neighbour.id),
        format!("../{}/lease", neighbour.namespace),
        "peers?service=theirs".into(),
        "env?service=theirs".into(),
        "ranks/theirs/0".into(),
    ];
    let served = ["lease", "self", "peers", "ranks", "env", "deployment", "provider", "notices", "files"]
        .map(|path| (path.to_owned(), true));
    for (path, is_served) in served.into_iter().chain(prying.map(|path| (path, false))) {
        let reply = get(&daemon, &format!("/v1/{path}"), &own);
        assert_eq!(reply.status == 200, is_served, "{path}");
        assert!(traces.iter().all(|trace| !reply.body.contains(trace)), "{}", reply.body);
    }
    assert_eq!(send(&daemon, "DELETE /v1/lease", &own, "").reply().status, 405);
    assert_eq!(daemon.api_requests(), before);

    let as_pod = kubectl(&["--token", &own, "get", "--raw", "/api"], "");
    assert_contains(&as_pod.stderr, "must be logged in");
    SHARED.delete(&lease.path(&format!("v1 pods/{}", name_of(&pod))));
    until("the deleted pod's token is refused", || get(&daemon, "/v1/self", &own).status == 401);
}

/// Changes a token's claims to those of a pod that does not exist, issued `age` seconds ago.
fn as_unknown_pod(claims: &mut Value, age: i64) {
    claims["kubernetes.io"]["pod"]["uid"] = "unknown".into();
    claims["iat"] = (jiff::Timestamp::now().as_second() - age).into();
}

/// The token with other claims, signed with the test cluster's own key: the API server issues none that has expired.
fn resigned(token: &str, edit: impl FnOnce(&mut Value)) -> String {
    let parts: Vec<&str> = token.split('.').collect();
    let mut claims: Value = serde_json::from_slice(&BASE64URL_NOPAD.decode(parts[1].as_bytes()).unwrap()).unwrap();
    edit(&mut claims);
    let message = format!("{}.{}", parts[0], BASE64URL_NOPAD.encode(claims.to_string().as_bytes()));
    let key = cluster::directory().join("pki/service-accounts.key");
    let signed = run(Command::new("openssl").args(["dgst", "-sha256", "-hex", "-r", "-sign"]).arg(key), &message).ok();
    format!(
        "{message}.{}",
        BASE64URL_NOPAD.encode(&data_encoding::HEXLOWER.decode(signed.split(' ').next().unwrap().as_bytes()).unwrap())
    )
}

fn limits_hold_for_each_lease() {
    let leases = [Lease::new(), Lease::new()];
    let daemon = start("--metadata-rate-limit 1 --metadata-max-waiters 1 --metadata-max-connections 80");
    let [greedy, modest] = leases.each_ref().map(|lease| {
        daemon.deploy(lease, &json!({"web": {}})).ok();
        token(&SHARED.ready_pod(&lease.namespace, "web"), AUDIENCE)
    });
    let statuses =
        |pending: Vec<Pending>| pending.into_iter().map(|pending| pending.reply().status).collect::<Vec<_>>();

    let known = get(&daemon, "/v1/lease/id", &greedy).if_none_match();
    let mut waited = statuses((0..4).map(|_| send(&daemon, "GET /v1/lease/id?wait=3s", &greedy, &known)).collect());
    waited.sort_unstable();
    assert_eq!(waited, [304, 304, 304, 429]);

    let flood: Vec<Pending> = (0..70).map(|_| send(&daemon, "GET /v1/lease", &greedy, "")).collect();
    assert_eq!(get(&daemon, "/v1/lease", &modest).status, 200);
    assert!(statuses(flood).contains(&429));

    // These never finish their headers. The oldest makes way at once, and the rest are closed in time.
    let address = daemon.address_of("metadata-listen");
    let mut silent: Vec<TcpStream> = (0..81).map(|_| connect(&address)).collect();
    silent[80].write_all(b"GET /v1/lease HTTP/1.1\r\n").unwrap();
    let is_closed = |connection: &mut TcpStream| {
        connection.read(&mut [0]).map_or_else(|error| error.kind() != std::io::ErrorKind::WouldBlock, |read| read == 0)
    };
    assert!(is_closed(&mut silent[0]));
    silent[79].set_nonblocking(true).unwrap();
    assert!(!is_closed(&mut silent[79]));
    assert_eq!(leases[1].shell("web", &format!("{ASK}/v1/self/rank")).unwrap(), "0");
    assert!(is_closed(&mut silent[80]));
}

fn a_pod_without_a_token_is_known_by_its_address_if_the_operator_allows() {
    let lease = Lease::new();
    let daemon = start("--metadata-source-identity");
    daemon.deploy(&lease, &json!({"web": {}})).ok();
    let ask = |headers: &str| {
        lease
            .shell("web", &format!("wget -qO- {headers} $AKASH_PROVIDER_METADATA_URL/v1/lease/namespace 2>&1; true"))
            .unwrap()
    };
    let flavor = "--header 'Metadata-Flavor: Akash'";
    assert_eq!(ask(flavor), lease.namespace);
    for headers in [
        "",
        &format!("{flavor} --header 'X-Forwarded-For: 198.51.100.2'"),
        &format!("{flavor} --header 'Authorization: Bearer x'"),
    ] {
        assert_contains(&ask(headers), "401");
    }
    assert_eq!(send(&daemon, "GET /v1/lease", "", "Metadata-Flavor: Akash\r\n").reply().status, 503);
}

fn grpc_over_tls_has_the_same_data() {
    let lease = Lease::new();
    let directory = tempfile::tempdir().unwrap();
    let pair = rcgen::generate_simple_self_signed([HOST.to_owned()]).unwrap();
    let write = |name: &str, pem: String| {
        std::fs::write(directory.path().join(name), pem).unwrap();
        directory.path().join(name).display().to_string()
    };
    let certificate = write("crt", pair.cert.pem());
    let key = write("key", pair.signing_key.serialize_pem());
    let daemon = start(&format!(
        "--pod-metadata-url https://tls-{}.akash-services.svc --metadata-tls-cert {certificate} --metadata-tls-key {key} \
         --identity-issuer https://issuer.test",
        unique()
    ));
    daemon.deploy(&lease, &json!({"web": {}})).ok();
    let pod = SHARED.ready_pod(&lease.namespace, "web");
    let call = |token: &str, method: &str, request: &str| {
        let mut grpcurl = Command::new("grpcurl");
        grpcurl.args([
            "-cacert",
            &certificate,
            "-H",
            &format!("authorization: Bearer {token}"),
            "-d",
            request,
            "-max-time",
            "120",
        ]);
        grpcurl.arg(daemon.address_of("metadata-listen")).arg(format!("leasehold.metadata.v1.Metadata/{method}"));
        grpcurl
    };
    let own = token(&pod, AUDIENCE);
    assert_contains(&run(&mut call(&own, "GetLease", "{}"), "").ok(), &lease.namespace);
    assert_contains(&run(&mut call(&own, "GetSelf", "{}"), "").ok(), name_of(&pod));
    assert_contains(
        &run(&mut call(&own, "GetPeers", r#"{"until_all": true}"#), "").ok(),
        pod["status"]["podIP"].as_str().unwrap(),
    );
    let ask = |method: &str, request: Value| {
        serde_json::from_str::<Value>(&run(&mut call(&own, method, &request.to_string()), "").ok()).unwrap()
    };
    assert_eq!(ask("GetRank", json!({"service": "web", "rank": 0}))["pod"], name_of(&pod));
    assert_eq!(ask("GetDeployment", json!({}))["dseq"], lease.id.dseq().to_string());
    assert_eq!(ask("GetProvider", json!({}))["address"], lease.id.provider().as_str());
    assert_eq!(ask("GetNotices", json!({})), json!({}));
    until("it has a key", || run(&mut call(&own, "GetIdentity", r#"{"audience": "x"}"#), "").stdout.contains("eyJ"));
    let part = ask("Get", json!({"path": "/v1/lease/id/dseq"}));
    assert_eq!(part["body"], lease.id.dseq().to_string());
    let again = ask("Get", json!({"path": "/v1/lease/id/dseq?wait=1s", "if_none_match": part["etag"]}));
    assert_eq!(again, json!({"etag": part["etag"], "notModified": true}));
    assert_contains(&run(&mut call("x", "GetLease", "{}"), "").stderr, "Unauthenticated");

    // The client trusts only the certificate that the file has.
    let renewed = rcgen::generate_simple_self_signed([HOST.to_owned()]).unwrap();
    write("crt", renewed.cert.pem());
    write("key", renewed.signing_key.serialize_pem());
    until("the renewed certificate is served", || run(&mut call(&own, "GetLease", "{}"), "").succeeded);

    let mut watcher = Running(call(&own, "Watch", "{}").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = watcher.lines();
    assert!(lines.any(|line| line.contains("\"count\": 1")));
    daemon.send(&lease, &json!({"web": {"count": 2}})).ok();
    assert!(lines.any(|line| line.contains("\"count\": 2")));
    SHARED.delete(&lease.path(&format!("v1 pods/{}", name_of(&pod))));
    lines.for_each(drop);
    assert_contains(&std::io::read_to_string(watcher.0.stderr.take().unwrap()).unwrap(), "no longer exists");
}

fn in_the_cluster_the_service_selects_the_daemons_pods() {
    let name = format!("meta-{}", unique());
    let mut command = leasehold();
    let directory = tempfile::tempdir().unwrap();
    command.args([
        "serve",
        "--pod-metadata-url",
        &format!("http://{name}.akash-services.svc:8443"),
        "--k8s-manifest-ns",
        &name,
    ]);
    command
        .args(["--metadata-listen", "0.0.0.0:0", "--metadata-pod-selector", "app=provider"])
        .env("XDG_RUNTIME_DIR", directory.path());
    command.env("KUBECONFIG", cluster::directory().join("kubeconfig"));
    assert_contains(&run(&mut command, "").stderr, "--metadata-listen must be one address that pods can reach");

    let _daemon = Running(command.env("KUBERNETES_SERVICE_HOST", "set in every pod").spawn().unwrap());
    let path = format!("/api/v1/namespaces/akash-services/services/{name}");
    let first = eventually("the Service is made", || SHARED.get(&path));
    assert_eq!(
        (&first["spec"]["selector"], &first["spec"]["ports"][0]["port"]),
        (&json!({"app": "provider"}), &json!(8443))
    );
    SHARED.delete(&path);
    until("it is made again", || SHARED.get(&path).is_some_and(|again| uid_of(&again) != uid_of(&first)));
}
