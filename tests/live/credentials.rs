//! Who the gateway lets in, and which certificate it shows.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use data_encoding::BASE64;
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{
    certificate::Presented,
    signature,
    support::{
        PROVIDER, assert_contains,
        chain::{Chain, Fault},
        cluster::SHARED,
        corpus,
        daemon::{Daemon, Lease},
        gateway::{Auth, Gateway, Reply, drain, json_lines, path, put, shell_outcome},
        sdl::{routed, sdl},
        tenant::{Tenant, now, provider_certificate_flags},
        unique, until,
    },
};

crate::tests! {
    the_corpus_vectors_give_their_verdicts: ControlPlane, Corpus;
    no_route_lets_in_the_wrong_credentials: ControlPlane;
    a_token_for_one_service_sees_no_other: Pods;
    a_tenant_keeps_its_lease_through_a_restart_with_the_chain_down: Pods;
    the_certificate_is_chosen_by_name_and_reloaded: ControlPlane;
    the_chains_certificate_stands_in_for_a_public_one_that_is_missing_or_has_expired: ControlPlane;
    a_flood_of_strangers_costs_the_chain_little_and_a_tenant_nothing: ControlPlane;
    a_new_tenants_first_manifest_gets_through_a_flood_of_made_up_credentials: ControlPlane;
}

const SCOPES: [&str; 8] =
    ["send-manifest", "get-manifest", "status", "logs", "events", "shell", "hostname-migrate", "ip-migrate"];

fn read(file: &str) -> String {
    fs::read_to_string(corpus().join(file)).unwrap()
}

fn the_corpus_vectors_give_their_verdicts() {
    let chain = Chain::start();
    let tenant = Tenant::of_the_corpus();
    assert_eq!(chain.replay("account")["account"]["pub_key"]["key"], BASE64.encode(&tenant.public_key()));
    let daemon = Daemon::start(&chain.flags());
    let ask = |token: &str| Gateway::of(&daemon).call(&Auth::Token(token.into()), "GET /address", "");

    let vectors: Vec<Value> = serde_json::from_str(&read("jwt/cases_es256k.json")).unwrap();
    for case in &vectors {
        let is_signed =
            signature::is_signed(case["tokenString"].as_str().unwrap(), &tenant.address, &tenant.public_key());
        assert_eq!(!is_signed, case["mustFail"], "{}", case["description"]);
        let keys = signature::possible_keys(case["tokenString"].as_str().unwrap(), &tenant.address);
        assert!(!is_signed || keys.contains(&tenant.public_key()), "{}", case["description"]);
    }
    let mut cases = read("jwt/cases_jwt.json.tmpl")
        .replace("{{.Issuer}}", &tenant.address)
        .replace("{{.Provider}}", &tenant.address);
    for (name, hours) in [("IatCurr", 0), ("NbfCurr", 0), ("Iat24h", 24), ("Nbf24h", 24), ("Exp48h", 48)] {
        cases = cases.replace(&format!("\"{{{{.{name}}}}}\""), &(now() + hours * 3600).to_string());
    }
    let cases: Vec<Value> = serde_json::from_str(&cases).unwrap();
    for case in &cases {
        let signed = ["ES256K", "ES256KADR36"].map(|algorithm| tenant.sign(algorithm, &case["claims"]));
        for token in case["tokenString"].as_str().map_or(signed.into(), |given| vec![given.to_owned()]) {
            let reply = ask(&token);
            assert_eq!(
                json!(reply.status != 200),
                case["expected"]["verifyFail"],
                "{}: {reply:?}",
                case["description"]
            );
        }
    }
    assert_eq!((vectors.len(), cases.len()), (5, 31));

    // The time is judged last, so this says that all else holds.
    let recorded: Value = serde_json::from_str(&read("go-client/jwt.json")).unwrap();
    ask(recorded[0]["headers"]["Authorization"].as_str().unwrap().trim_start_matches("Bearer "))
        .expect(401, "JWT is expired");
    for name in ["certificate-client", "certificate-server"] {
        let listed = chain.replay(name)["certificates"][0].take();
        let pem = BASE64.decode(listed["certificate"]["cert"].as_str().unwrap().as_bytes()).unwrap();
        let presented = Presented::read(&CertificateDer::from_pem_slice(&pem).unwrap(), now()).unwrap();
        assert!(presented.serial == listed["serial"] && presented.owner.starts_with("akash1"));
    }
    for name in ["account-absent", "account-multisig", "account-no-key", "account-vesting"] {
        chain.replay(name);
        let file: Value = serde_json::from_str(&read(&format!("chain/{name}.json"))).unwrap();
        let mut claims = tenant.claims(&json!({"access": "full"}));
        claims["iss"] = file["get"].as_str().unwrap().rsplit('/').next().into();
        ask(&tenant.sign("ES256K", &claims)).expect(401, "JWT is invalid");
    }
}

/// The access of a token that is limited to one deployment, and to some scopes and services.
fn granular(dseq: u64, scope: &[&str], services: &[&str]) -> Value {
    let deployment = json!({"dseq": dseq, "scope": scope, "services": services});
    json!({"access": "granular", "permissions": [{"provider": PROVIDER, "access": "granular", "deployments": [deployment]}]})
}

/// A route's scope, and a call that says whether it got past the guard and learned of the lease, or changed it.
type Route<'a> = (&'static str, Box<dyn Fn(&Auth) -> bool + Sync + 'a>);

/// How many of the first [`routes`] are on the REST port.
const REST_ROUTES: usize = 12;
/// How many of the first [`routes`] end by themselves. The others would stream for ever.
const FINITE_ROUTES: usize = 15;
/// Which of the [`routes`] are the rollout's. A token for only some services does not open them.
const ROLLOUT_ROUTES: [usize; 2] = [4, 5];

/// The gateway's routes to a lease, over REST, websockets and gRPC.
fn routes<'a>(gateway: &'a Gateway, lease: &'a Lease, manifest: &str, host: &str) -> Vec<Route<'a>> {
    let id = &lease.id;
    let rest = |scope, request: String, body: String| -> Route<'a> {
        // An unknown endpoint is named only to one who may migrate to the lease, and a conflict only to one who
        // may steer it.
        let got_in = |reply: Reply| matches!(reply.status, 200 | 409) || reply.body.contains("manifest does not have");
        (scope, Box::new(move |auth| got_in(gateway.call(auth, &request, &body))))
    };
    let socket = |scope, target: &str| -> Route<'a> {
        let target = path(id, target);
        (
            scope,
            Box::new(move |auth| {
                gateway
                    .open(auth, &target)
                    .is_ok_and(|socket| !format!("{:?}", drain(socket)).contains("lease not found"))
            }),
        )
    };
    let grpc = |scope, method: &'static str| -> Route<'a> {
        let request =
            json!({"lease_id": {"owner": id.owner().as_str(), "dseq": id.dseq().to_string(), "gseq": 1, "oseq": 1}});
        (
            scope,
            Box::new(move |auth| {
                let outcome = gateway.grpc(auth, &format!("lease.v1.LeaseRPC/{method}"), &request);
                let refusals = ["Code: Unauthenticated", "the chain cannot be reached"];
                !refusals.iter().any(|refusal| outcome.stderr.contains(refusal))
            }),
        )
    };
    let migration =
        |key: &str, name: &str| json!({key: [name], "destination_dseq": id.dseq(), "destination_gseq": 1}).to_string();
    vec![
        rest("send-manifest", put(id), manifest.into()),
        rest("get-manifest", format!("GET {}", path(id, "manifest")), String::new()),
        rest("status", format!("GET {}", path(id, "status")), String::new()),
        rest("status", format!("GET {}", path(id, "service/web/status")), String::new()),
        rest("status", format!("GET {}", path(id, "rollout")), String::new()),
        rest("send-manifest", format!("POST {}", path(id, "rollout/promote")), String::new()),
        rest("status", format!("GET {}", path(id, "usage")), String::new()),
        rest("hostname-migrate", "POST /hostname/migrate".into(), migration("hostnames_to_migrate", host)),
        rest("ip-migrate", "POST /endpoint/migrate".into(), migration("endpoints_to_migrate", "none")),
        socket("logs", "logs"),
        socket("events", "kubeevents"),
        socket("shell", "shell?service=web&podIndex=0&tty=0&stdin=0&cmd0=true"),
        grpc("send-manifest", "SendManifest"),
        grpc("status", "ServiceStatus"),
        grpc("logs", "ServiceLogs"),
        grpc("status", "StreamServiceStatus"),
        grpc("logs", "StreamServiceLogs"),
    ]
}

fn no_route_lets_in_the_wrong_credentials() {
    let chain = Chain::start();
    let tenant = chain.tenant();
    let stranger = chain.tenant();
    let host = format!("{}.test", unique());
    let lease = Lease::with_id(tenant.lease_id());
    let mut daemon = Daemon::start(&format!("{} --gateway-rate-limit 0", chain.flags()));
    let gateway = Gateway::of(&daemon);
    let dseq = lease.id.dseq();
    let manifest = chain.lease(&lease.id, &sdl(&json!({"web": {"expose": [routed(&[&host])]}})));
    let withdrawn = tenant.certificate(&chain, "valid");
    let revoked = tenant.certificate(&chain, "revoked");
    gateway.call(&withdrawn, &put(&lease.id), &manifest).expect(200, "");
    for (_, state) in chain.ledger().certificates.values_mut() {
        *state = "revoked";
    }

    let changed = |key: &str, value: Value, signer: &Tenant| {
        let mut claims = tenant.claims(&json!({"access": "full"}));
        claims[key] = value;
        Auth::Token(signer.sign("ES256KADR36", &claims))
    };
    let elsewhere = json!({"access": "granular", "permissions": [{"provider": stranger.address, "access": "full"}]});
    let mut wrong = vec![
        ("no credentials", Auth::Nothing),
        ("another owner's token", stranger.full_token()),
        ("another owner's certificate", stranger.certificate(&chain, "valid")),
        ("a forged token", changed("version", json!("v1"), &stranger)),
        ("an expired token", changed("exp", json!(now() - 1), &tenant)),
        ("a token for the future", changed("nbf", json!(now() + 3600), &tenant)),
        ("another deployment", tenant.token(&granular(dseq + 1, &SCOPES, &["web"]))),
        ("another provider", tenant.token(&elsewhere)),
        ("a revoked certificate", revoked),
        ("a certificate that is not on chain", tenant.certificate(&Chain::start(), "valid")),
    ];
    let assert_guarded = |routes: &[Route<'_>], wrong: &[(&str, Auth)], is_chain_up: bool| {
        for (number, (scope, gets_in)) in routes.iter().enumerate() {
            let others: Vec<&str> = SCOPES.into_iter().filter(|other| other != scope).collect();
            let lacking = ("a missing scope", tenant.token(&json!({"access": "scoped", "scope": others})));
            for (what, auth) in wrong.iter().chain([&lacking]) {
                assert!(!gets_in(auth), "route {number} ({scope}) lets in {what}");
            }
            let should_open = number < FINITE_ROUTES && (is_chain_up || *scope != "send-manifest");
            let least_access = if ROLLOUT_ROUTES.contains(&number) {
                json!({"access": "scoped", "scope": [scope]})
            } else {
                granular(dseq, &[scope], &["web"])
            };
            assert!(!should_open || gets_in(&tenant.token(&least_access)), "route {number} is shut to all");
        }
    };
    assert_guarded(&routes(&gateway, &lease, &manifest, &host), &wrong, true);
    until("the revocation has taken effect", || gateway.call(&withdrawn, "GET /address", "").status == 401);

    gateway
        .call_with(&Auth::Nothing, "GET /status", "Authorization: Basic a\r\n", "")
        .expect(400, "invalid authorization header");
    gateway
        .call_with(&withdrawn, "GET /status", "Authorization: Bearer a.b.c\r\n", "")
        .expect(400, "ambiguous authentication");
    gateway
        .call(&tenant.full_token(), &format!("POST {}", path(&lease.id, "attestation/quote")), "")
        .expect(404, "no running pod with attestation sidecar");
    gateway.call(&tenant.full_token(), "GET /lease/x/1/1/status", "").expect(400, "number");
    assert_contains(
        gateway.call(&Auth::Nothing, "GET /version", "").json()["kube"]["gitVersion"].as_str().unwrap(),
        "v1.",
    );
    // As a tenant makes it whose clock is a little ahead of ours.
    gateway.call(&changed("nbf", json!(now() + 8), &tenant), "GET /address", "").expect(200, PROVIDER);

    // A new process has only what the cluster stores. The stranger has a lease too, and so needs no chain either.
    let strangers_lease = Lease::with_id(stranger.lease_id());
    let strangers_manifest = chain.lease(&strangers_lease.id, &sdl(&json!({"web": {}})));
    gateway.call(&stranger.full_token(), &put(&strangers_lease.id), &strangers_manifest).expect(200, "");
    wrong.push(("a certificate that was revoked after it had been used", withdrawn.clone()));
    chain.ledger().fault = Some(Fault::Down);
    daemon.stop("TERM");
    daemon.revive();
    assert_guarded(&routes(&Gateway::of(&daemon), &lease, &manifest, &host), &wrong, false);

    // Even a header that is believed gives only a source. grpcurl sends none.
    chain.ledger().fault = None;
    daemon.stop("TERM");
    daemon.flags += " --gateway-trusted-proxies 127.0.0.1/32";
    daemon.revive();
    let forged = Gateway { preamble: "PROXY TCP4 127.0.0.1 127.0.0.1 40000 8443\r\n", ..Gateway::of(&daemon) };
    assert_guarded(&routes(&forged, &lease, &manifest, &host)[..REST_ROUTES], &wrong, true);
    daemon.stop("TERM");
}

fn a_tenant_keeps_its_lease_through_a_restart_with_the_chain_down() {
    let chain = Chain::start();
    let tenant = chain.tenant();
    let lease = Lease::with_id(tenant.lease_id());
    let mut daemon = Daemon::start(&chain.flags());
    let certificate = tenant.certificate(&chain, "valid");
    // The operator deploys it, as `adopt` would, so the gateway has seen neither the tenant's key nor its certificate.
    daemon.deploy(&lease, &json!({"web": {"script": "echo hello; trap exit TERM; sleep 9999 & wait"}})).ok();
    let secret = format!("/api/v1/namespaces/{}/secrets/leasehold-certificates-{}", daemon.name, tenant.address);
    let stored = || SHARED.get(&secret).map_or(0, |secret| secret["data"].as_object().map_or(0, serde_json::Map::len));
    until("its certificate is stored", || stored() == 1);
    let published_later = tenant.certificate(&chain, "valid");
    Gateway::of(&daemon).call(&published_later, "GET /address", "").expect(200, PROVIDER);
    assert_eq!(stored(), 2);

    chain.ledger().fault = Some(Fault::Down);
    daemon.stop("KILL");
    daemon.revive();
    let gateway = Gateway::of(&daemon);
    let by_wallet = Auth::Token(tenant.sign("ES256KADR36", &tenant.claims(&json!({"access": "full"}))));
    let status = format!("GET {}", path(&lease.id, "status"));
    for auth in [&tenant.full_token(), &by_wallet, &certificate, &published_later] {
        assert_eq!(gateway.call(auth, &status, "").json()["services"]["web"]["available"], 1);
        let logs = json_lines(&drain(gateway.open(auth, &path(&lease.id, "logs")).unwrap()));
        assert_eq!(logs[0]["message"], "hello");
        let shell = path(&lease.id, "shell?service=web&podIndex=0&tty=0&stdin=0&cmd0=echo&cmd1=in");
        assert_eq!(shell_outcome(gateway.open(auth, &shell).unwrap()).0, "in\n");
        gateway.call(auth, &put(&lease.id), "[]").expect(503, "the chain cannot be reached");
    }
    gateway.call(&chain.tenant().full_token(), &status, "").expect(503, "the chain cannot be reached");

    daemon.stop("TERM");
    daemon.flags += " --gateway-certificate-grace 1ms";
    daemon.revive();
    Gateway::of(&daemon).call(&certificate, &status, "").expect(503, "the chain cannot be reached");
    Gateway::of(&daemon).call(&tenant.full_token(), &status, "").expect(200, "web");

    // A certificate that is never presented again must not be good for the next outage either.
    chain.revoke(&certificate);
    chain.ledger().fault = None;
    until("the revoked certificate is forgotten", || stored() == 1);
}

fn a_token_for_one_service_sees_no_other() {
    let chain = Chain::start();
    let tenant = chain.tenant();
    let lease = Lease::with_id(tenant.lease_id());
    let daemon = Daemon::start(&chain.flags());
    let gateway = Gateway::of(&daemon);
    let host = format!("{}.test", unique());
    let saying = |text| format!("echo {text}; trap exit TERM; sleep 9999 & wait");
    let services = json!({"web": {"script": saying("public")}, "web-vault": {"script": saying("vault"), "expose": [routed(&[&host])]}});
    gateway.call(&tenant.full_token(), &put(&lease.id), &chain.lease(&lease.id, &sdl(&services))).expect(200, "");
    daemon.await_state(&lease, "Running");

    let auth = tenant.token(&granular(lease.id.dseq(), &SCOPES, &["web"]));
    let request = json!({"lease_id": {"dseq": lease.id.dseq().to_string(), "gseq": 1, "oseq": 1}});
    let seen = [
        ["manifest", "status"]
            .map(|rest| gateway.call(&auth, &format!("GET {}", path(&lease.id, rest)), "").json().to_string()),
        ["logs", "kubeevents"]
            .map(|rest| json!(json_lines(&drain(gateway.open(&auth, &path(&lease.id, rest)).unwrap()))).to_string()),
        ["ServiceStatus", "ServiceLogs"]
            .map(|method| gateway.grpc(&auth, &format!("lease.v1.LeaseRPC/{method}"), &request).ok()),
    ];
    for reply in seen.as_flattened() {
        assert!(reply.contains("web") && !reply.contains("vault"), "{reply}");
    }
    for rest in [
        "logs?services=web-vault",
        "kubeevents?service=web-vault",
        "shell?service=web-vault&podIndex=0&tty=0&stdin=0&cmd0=true",
    ] {
        assert_eq!(gateway.open(&auth, &path(&lease.id, rest)).err(), Some(401), "{rest}");
    }
    gateway
        .call(&auth, &format!("GET {}", path(&lease.id, "service/web-vault/status")), "")
        .expect(401, "unauthorized access");
    let migration = json!({"hostnames_to_migrate": [host], "destination_dseq": lease.id.dseq(), "destination_gseq": 1});
    gateway.call(&auth, "POST /hostname/migrate", &migration.to_string()).expect(401, "unauthorized access");
}

fn the_certificate_is_chosen_by_name_and_reloaded() {
    let chain = Chain::start();
    let directory = tempfile::tempdir().unwrap();
    let tenant = chain.tenant();
    let write = |kind: &str| {
        let Auth::Certificate(certificate, key) = tenant.certificate(&chain, "valid") else { unreachable!() };
        let certificate_file = directory.path().join(format!("{kind}.crt"));
        let key_file = directory.path().join(format!("{kind}.key"));
        // As an editor on Windows saves it.
        fs::write(&key_file, format!("\u{feff}{}", key.replace('\n', "\r\n"))).unwrap();
        fs::write(&certificate_file, &certificate).unwrap();
        let flags =
            format!("--gateway-{kind}-cert {} --gateway-{kind}-key {}", certificate_file.display(), key_file.display());
        (CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap().to_vec(), flags)
    };
    let (issued, issued_flags) = write("tls");
    let (on_chain, chain_flags) = write("chain");
    let cases = [
        (format!("{issued_flags} {chain_flags}"), [&issued, &on_chain]),
        (issued_flags, [&issued; 2]),
        (chain_flags, [&on_chain; 2]),
    ];
    let daemons = cases.map(|(flags, [public, other])| {
        let daemon = Daemon::start(&format!("{} --cluster-public-hostname provider.test {flags}", chain.flags()));
        let gateway = Gateway::of(&daemon);
        assert!(
            ["provider.test", "mtls.provider.test", "127.0.0.1"].map(|name| gateway.certificate_for(name)).each_ref()
                == [public, other, other]
        );
        gateway
            .call(&tenant.certificate(&chain, "valid"), "GET /lease/1/1/1/status", "")
            .expect(404, "lease not found");
        daemon
    });
    let (renewed, _) = write("tls");
    until("the new one is served", || Gateway::of(&daemons[0]).certificate_for("provider.test") == renewed);
}

fn a_flood_of_strangers_costs_the_chain_little_and_a_tenant_nothing() {
    let chain = Chain::start();
    let tenant = chain.tenant();
    let daemon = Daemon::start(&format!("{} --gateway-rate-limit 2 --gateway-max-streams 1", chain.flags()));
    let gateway = Gateway::of(&daemon);
    let auth = tenant.full_token();
    gateway.call(&auth, "GET /address", "").expect(200, PROVIDER);
    let strangers: Vec<Auth> = (0..60).map(|_| Tenant::new().full_token()).collect();
    let statuses: Vec<u16> = std::thread::scope(|scope| {
        let calls: Vec<_> =
            strangers.iter().map(|auth| scope.spawn(|| gateway.call(auth, "GET /address", "").status)).collect();
        gateway.call(&auth, "GET /address", "").expect(200, PROVIDER);
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    let look_ups = chain.ledger().requests.keys().filter(|route| route.starts_with("accounts/")).count();
    assert!(look_ups < 30 && statuses.contains(&429) && !statuses.contains(&200), "{look_ups} {statuses:?}");
}

fn the_chains_certificate_stands_in_for_a_public_one_that_is_missing_or_has_expired() {
    let chain = Chain::start();
    let directory = tempfile::tempdir().unwrap();
    let [certificate_file, key_file] = ["tls.crt", "tls.key"].map(|name| directory.path().join(name));
    let daemon = Daemon::start(&format!(
        "{} {} --cluster-public-hostname provider.test --gateway-tls-cert {} --gateway-tls-key {}",
        chain.flags(),
        provider_certificate_flags(&chain, directory.path()),
        certificate_file.display(),
        key_file.display()
    ));
    let gateway = Gateway::of(&daemon);
    let on_chain = gateway.certificate_for("mtls.provider.test");
    assert_eq!(gateway.certificate_for("provider.test"), on_chain);

    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    fs::write(key_file, key.serialize_pem()).unwrap();
    let issue_until = |year| {
        let mut params = rcgen::CertificateParams::new(["provider.test".into()]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let issued = params.self_signed(&key).unwrap();
        fs::write(&certificate_file, issued.pem()).unwrap();
        issued.der().to_vec()
    };
    let issued = issue_until(4000);
    until("the issued one is served", || gateway.certificate_for("provider.test") == issued);
    issue_until(2020);
    until("the chain's is served again", || gateway.certificate_for("provider.test") == on_chain);
}

fn a_new_tenants_first_manifest_gets_through_a_flood_of_made_up_credentials() {
    let chain = Chain::start();
    let tenants = [chain.tenant(), chain.tenant()];
    let leases = tenants.each_ref().map(|tenant| Lease::with_id(tenant.lease_id()));
    let credentials = [tenants[0].full_token(), tenants[1].certificate(&chain, "valid")];
    let in_its_name = tenants[1].certificate(&Chain::start(), "valid");
    let daemon = Daemon::start(&format!("{} --gateway-rate-limit 2", chain.flags()));
    let gateway = Gateway::of(&daemon);
    let is_flooded = AtomicBool::new(false);
    std::thread::scope(|scope| {
        // The flood ends when the sender is dropped, which a failed assertion does too.
        let (_running, stopped) = tokio::sync::watch::channel(());
        for _ in 0..8 {
            let stopped = stopped.clone();
            let (gateway, is_flooded, in_its_name) = (&gateway, &is_flooded, &in_its_name);
            scope.spawn(move || {
                while stopped.has_changed().is_ok() {
                    for auth in [&Tenant::new().full_token(), in_its_name] {
                        let status = gateway.call(auth, "GET /address", "").status;
                        assert_ne!(status, 200);
                        is_flooded.fetch_or(status == 429, Ordering::Relaxed);
                    }
                }
            });
        }
        until("the flood has used up the look-ups", || is_flooded.load(Ordering::Relaxed));
        for (lease, auth) in leases.iter().zip(&credentials) {
            let manifest = chain.lease(&lease.id, &sdl(&json!({"web": {}})));
            gateway.call(auth, &put(&lease.id), &manifest).expect(200, "");
            gateway.call(auth, &format!("GET {}", path(&lease.id, "status")), "").expect(200, "services");
        }

        // Nor does the flood put off a revocation.
        let stream = gateway.open(&credentials[1], &path(&leases[1].id, "kubeevents?follow=true")).unwrap();
        chain.revoke(&credentials[1]);
        drain(stream);
    });
}
