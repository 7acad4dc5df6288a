//! Pods' identity tokens, held against a real Vault.

use std::{collections::BTreeSet, fs};

use data_encoding::BASE64URL_NOPAD;
use serde_json::{Value, json};

use crate::support::{
    NODE, OWNER, assert_contains,
    chain::Chain,
    cluster::{self, SHARED, path_of},
    daemon::{Daemon, Lease},
    eventually,
    gateway::{Auth, Gateway, path},
    metadata::{ASK, AUDIENCE, get, metadata_flags, send, token},
    process::{leasehold, run},
    sdl::example,
    tenant::Tenant,
    until,
    vault::Vault,
};

crate::tests! {
    a_pod_logs_in_to_vault_through_a_rotation_and_a_failover: Pods;
    keys_are_in_backups_and_tokens_are_renewed_and_limited: Pods;
}

/// The header or the payload of a token.
fn part(token: &str, index: usize) -> Value {
    serde_json::from_slice(&BASE64URL_NOPAD.decode(token.split('.').nth(index).unwrap().as_bytes()).unwrap()).unwrap()
}

/// An identity token for the pod that has `pod_token`, once the daemon has a key.
fn identity(daemon: &Daemon, pod_token: &str, audience: &str) -> String {
    let asked = format!("/v1/identity?audience={audience}");
    eventually("a token is issued", || Some(get(daemon, &asked, pod_token)).filter(|reply| reply.status == 200)).body
}

/// The commands of the tenants' guide that set Vault up, for this `issuer`.
fn commands_of_the_guide(issuer: &str, certificate_file: &str) -> String {
    let guide = fs::read_to_string("docs/tenants/pods.md").unwrap();
    let block = guide.split("```").find(|block| block.contains("vault auth enable jwt")).unwrap();
    let trusted = format!("{issuer} oidc_discovery_ca_pem=@{certificate_file}");
    block.trim_start_matches("sh").replace("https://provider.example.com:8443", &trusted).replace("akash1…", OWNER)
}

fn a_pod_logs_in_to_vault_through_a_rotation_and_a_failover() {
    let lease = Lease::new();
    let strangers = Lease::with_id(Tenant::new().lease_id());
    let chain = Chain::start();
    let files = tempfile::tempdir().unwrap();
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate = rcgen::CertificateParams::new([NODE.to_owned()]).unwrap().self_signed(&key).unwrap();
    let [certificate, key] = [("crt", certificate.pem()), ("key", key.serialize_pem())].map(|(name, pem)| {
        fs::write(files.path().join(name), pem).unwrap();
        files.path().join(name).display().to_string()
    });
    let issuer = format!("https://{NODE}:18443");
    let flags = format!(
        "{} {} --provider-host-uri {issuer} --gateway-tls-cert {certificate} --gateway-tls-key {key}",
        chain.flags(),
        metadata_flags()
    );
    let mut leader = Daemon::start(&format!("{flags} --identity-token-lifetime 2s"));
    let vault = Vault::start();
    let sdl = example("vault").replace("https://vault.example.com:8200", &vault.url);
    for lease in [&lease, &strangers] {
        leader.run(&format!("deploy - --lease {}", lease.id), &sdl).ok();
    }
    let [own, theirs] = [&lease, &strangers].map(|lease| token(&SHARED.ready_pod(&lease.namespace, "app"), AUDIENCE));
    let short_lived = identity(&leader, &own, "vault");

    leader.stop("TERM");
    leader.flags = format!("{flags} --identity-key-rotation 10s");
    leader.revive();
    until("the first leads", || leader.leads());
    // Vault reads the keys from the replica that does not make them.
    let follower = leader.replica_as(leasehold(), &format!("{} --gateway-listen-address {NODE}:18443", leader.flags));
    vault.configure(&commands_of_the_guide(&issuer, &certificate));
    vault.configure(
        "vault write auth/jwt/role/exact role_type=jwt user_claim=sub bound_audiences=vault clock_skew_leeway=-1",
    );
    lease.await_page("app", "I have a password of 7 characters");

    let refusal = |role, token: &str| vault.log_in(role, token).unwrap_err();
    assert_contains(&refusal("app", &identity(&leader, &theirs, "vault")), "does not match any associated bound claim");
    assert_contains(&refusal("app", &identity(&leader, &own, "another")), "invalid audience");
    until("the short-lived token has expired", || vault.log_in("exact", &short_lived).is_err());
    assert_contains(&refusal("exact", &short_lived), "expired");
    assert_eq!(vault.log_in("exact", &identity(&follower, &own, "vault")), Ok(()));

    let mut keys = BTreeSet::new();
    let mut log_in_until_a_rotation = |replicas: &[&Daemon]| {
        let before = keys.len().max(1);
        until("another key signs", || {
            for replica in replicas {
                let token = get(replica, "/v1/identity?audience=vault", &own).body;
                assert_eq!(vault.log_in("app", &token), Ok(()));
                keys.insert(part(&token, 0)["kid"].to_string());
            }
            keys.len() > before
        });
    };
    log_in_until_a_rotation(&[&leader, &follower]);
    leader.stop("KILL");
    log_in_until_a_rotation(&[&follower]);
    // The key after that one is the new leader's own.
    log_in_until_a_rotation(&[&follower]);
    assert!(follower.leads());

    for audience in [AUDIENCE, &issuer, lease.id.provider().as_str()] {
        let token = identity(&follower, &own, audience);
        assert_eq!(get(&follower, "/v1/self", &token).status, 401);
        let status =
            Gateway::of(&follower).call(&Auth::Token(token), &format!("GET {}", path(&lease.id, "status")), "").status;
        assert!([400, 401].contains(&status), "{status}");
    }
}

fn keys_are_in_backups_and_tokens_are_renewed_and_limited() {
    let leases = [Lease::new(), Lease::new()];
    let issuer = "--identity-issuer https://issuer.test/provider/ --identity-rate-limit 3";
    let daemon = Daemon::start(&format!("{} {issuer} --identity-token-lifetime 1h", metadata_flags()));
    let [greedy, modest] = leases.each_ref().map(|lease| {
        daemon.deploy(lease, &json!({"web": {}})).ok();
        token(&SHARED.ready_pod(&lease.namespace, "web"), AUDIENCE)
    });
    identity(&daemon, &modest, "a");
    let token = leases[1].shell("web", &format!("{ASK}/v1/identity?audience=a")).unwrap();
    let claims = part(&token, 1);
    let id = &leases[1].id;
    assert_eq!(claims["sub"], format!("{OWNER}/{}/1/1/web", id.dseq()));
    assert_eq!([&claims["iss"], &claims["image"]], ["https://issuer.test/provider", "busybox:1.37"]);
    assert_eq!(claims["manifest_version"], daemon.status(&leases[1])["revision"]["version"]);
    let discovery = get(&daemon, "/.well-known/openid-configuration", "").json();
    assert_eq!(discovery["jwks_uri"], "https://issuer.test/provider/.well-known/jwks.json");

    let status = |query: &str| get(&daemon, &format!("/v1/identity{query}"), &greedy).status;
    let api_requests = daemon.api_requests();
    let statuses: Vec<u16> = (0..7).map(|number| status(&format!("?audience={number}"))).collect();
    assert_eq!(statuses, [200, 200, 200, 200, 200, 429, 429]);
    assert_eq!(
        [status(""), status("?audience=a%20b"), get(&daemon, "/v1/identity?audience=b", &modest).status],
        [400, 400, 200]
    );
    assert_eq!(daemon.api_requests(), api_requests);

    let files = tempfile::tempdir().unwrap();
    let with_backup = |command: &str| {
        let mut command_line = leasehold();
        command_line.env("KUBECONFIG", cluster::directory().join("kubeconfig"));
        run(command_line.arg(command).arg(files.path().join("backup")).args(["--k8s-manifest-ns", &daemon.name]), "")
            .ok()
    };
    with_backup("backup");
    let known = get(&daemon, "/v1/identity?audience=a", &modest).if_none_match();
    let waiting = send(&daemon, "GET /v1/identity?audience=a&wait=3m", &modest, &known);
    let [mut secret] = SHARED
        .list(&format!("/api/v1/namespaces/{}/secrets?labelSelector=leasehold.dev/identity-key", daemon.name))
        .try_into()
        .unwrap();
    (secret["apiVersion"], secret["kind"]) = ("v1".into(), "Secret".into());
    SHARED.delete(&path_of(&secret));
    assert_ne!(part(&waiting.reply().body, 0)["kid"], part(&token, 0)["kid"]);
    let is_published =
        || get(&daemon, "/.well-known/jwks.json", "").body.contains(part(&token, 0)["kid"].as_str().unwrap());
    assert!(!is_published());
    with_backup("restore");
    until("the restored key is published again", is_published);
}
