//! Who the gateway lets in, and which certificate it shows.

use std::fs;

use data_encoding::BASE64;
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{
    certificate::Presented,
    signature,
    support::{
        PROVIDER, assert_contains,
        chain::Chain,
        corpus,
        daemon::{Daemon, Lease},
        gateway::{Auth, Gateway, Reply, drain, json_lines, path, put},
        sdl::{routed, sdl},
        tenant::{Tenant, now},
        unique, until,
    },
};

crate::tests! {
    the_corpus_vectors_give_their_verdicts: ControlPlane, Corpus;
    no_route_lets_in_the_wrong_credentials: ControlPlane;
    a_token_for_one_service_sees_no_other: Pods;
    the_certificate_is_chosen_by_name_and_reloaded: ControlPlane;
    a_flood_of_strangers_costs_the_chain_little_and_a_tenant_nothing: ControlPlane;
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
        assert!(presented.is(&pem) && presented.serial == listed["serial"] && presented.owner.starts_with("akash1"));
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

/// The gateway's routes to a lease, over REST, websockets and gRPC.
fn routes<'a>(gateway: &'a Gateway, lease: &'a Lease, manifest: &str, host: &str) -> Vec<Route<'a>> {
    let id = &lease.id;
    let rest = |scope, request: String, body: String| -> Route<'a> {
        // An unknown endpoint is named only to one who may migrate to the lease.
        let got_in = |reply: Reply| reply.status == 200 || reply.body.contains("manifest does not have");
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
                !gateway
                    .grpc(auth, &format!("lease.v1.LeaseRPC/{method}"), &request)
                    .stderr
                    .contains("Code: Unauthenticated")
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
    let daemon = Daemon::start(&format!("{} --gateway-rate-limit 0", chain.flags()));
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
    let wrong = [
        ("no credentials", Auth::Nothing),
        ("another owner's token", stranger.full_token()),
        ("another owner's certificate", stranger.certificate(&chain, "valid")),
        ("a forged token", changed("version", json!("v1"), &stranger)),
        ("an expired token", changed("exp", json!(now() - 1), &tenant)),
        ("another deployment", tenant.token(&granular(dseq + 1, &SCOPES, &["web"]))),
        ("another provider", tenant.token(&elsewhere)),
        ("a revoked certificate", revoked),
        ("a certificate that is not on chain", tenant.certificate(&Chain::start(), "valid")),
    ];
    let routes = routes(&gateway, &lease, &manifest, &host);
    for (number, (scope, gets_in)) in routes.iter().enumerate() {
        let others: Vec<&str> = SCOPES.into_iter().filter(|other| other != scope).collect();
        let lacking = ("a missing scope", tenant.token(&json!({"access": "scoped", "scope": others})));
        for (what, auth) in wrong.iter().chain([&lacking]) {
            assert!(!gets_in(auth), "route {number} ({scope}) lets in {what}");
        }
        // The last two would stream for ever.
        assert!(
            number + 2 >= routes.len() || gets_in(&tenant.token(&granular(dseq, &[scope], &["web"]))),
            "route {number} is shut to all"
        );
    }
    until("the revocation has taken effect", || gateway.call(&withdrawn, "GET /address", "").status == 401);

    gateway
        .call_with(&Auth::Nothing, "GET /status", "Authorization: Basic a\r\n", "")
        .expect(400, "invalid authorization header");
    gateway
        .call_with(&withdrawn, "GET /status", "Authorization: Bearer a.b.c\r\n", "")
        .expect(400, "ambiguous authentication");
    gateway
        .call(&tenant.full_token(), &format!("POST {}", path(&lease.id, "attestation/quote")), "")
        .expect(501, "not implemented");
    gateway.call(&tenant.full_token(), "GET /lease/x/1/1/status", "").expect(400, "number");
    assert_contains(
        gateway.call(&Auth::Nothing, "GET /version", "").json()["kube"]["gitVersion"].as_str().unwrap(),
        "v1.",
    );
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
