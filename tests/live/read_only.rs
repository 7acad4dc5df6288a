//! The read-only credentials of the operator API, against every call in its protos.

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt, process::Command};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::support::{
    assert_contains,
    daemon::Daemon,
    marketplace::{Marketplace, decision},
    process::{Outcome, run},
};

crate::tests! {
    each_call_that_changes_runs_or_reveals_anything_is_refused: ControlPlane;
    a_price_scripts_output_is_not_shown: ControlPlane, LocalChain;
}

/// The calls that a dashboard may make. Every other call in the protos must be refused.
const HARMLESS: &str = "Blocks/List Blocks/Preview Fleet/List Inventory/Capacity Inventory/Fit Location/Survey \
    Market/Explain Market/Report Market/Status Nodes/Survey Operator/Events Operator/History Operator/List \
    Operator/ListBrokenWatches Operator/ListClaims Operator/Status Operator/Top Operator/Version Operator/Watch \
    Operator/WatchAll Rollouts/Status Tuner/Advise Tuner/Plan Tuner/Status Tuner/Usage";

/// Each call of the operator API and of a fleet's locations, as its proto file and its whole name.
fn calls_in_the_protos() -> Vec<(String, String)> {
    let files = ["operator", "location"]
        .into_iter()
        .flat_map(|package| fs::read_dir(format!("proto/leasehold/{package}/v1")).unwrap());
    let mut calls = Vec::new();
    for path in files.map(|file| file.unwrap().path()) {
        let name = path.strip_prefix("proto").unwrap().to_str().unwrap().to_owned();
        let file = protox::compile([&name], ["proto"]).unwrap().file.pop().unwrap();
        for service in &file.service {
            let whole = |method: &prost_types::MethodDescriptorProto| {
                format!("{}.{}/{}", file.package(), service.name(), method.name())
            };
            calls.extend(service.method.iter().map(|method| (name.clone(), whole(method))));
        }
    }
    calls
}

fn each_call_that_changes_runs_or_reveals_anything_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        fs::write(directory.path().join(name), text).unwrap();
        directory.path().join(name).display().to_string()
    };
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let issue = |name: &str, organization: &str| {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.distinguished_name.push(DnType::OrganizationName, organization);
        let certificate = params.signed_by(&key, &authority).unwrap().pem();
        [write(&format!("{name}.crt"), &certificate), write(&format!("{name}.key"), &key.serialize_pem())]
    };
    let ca = write("ca.crt", &authority.pem());
    let [server, server_key] = issue("server", "provider");
    let [viewer, viewer_key] = issue("viewer", "leasehold:read-only");
    let full = write("full", "a-token-that-allows-all");
    let read_only = write("read-only", "a-token-that-only-reads");
    let mut daemon = Daemon::start("");
    daemon.stop("TERM");
    daemon.flags = format!(
        "--listen tcp:127.0.0.1:0 --listen unix:{} --api-tls-cert {server} --api-tls-key {server_key} \
         --api-client-ca {ca} --api-token-file {full} --api-read-only-token-file {read_only}",
        daemon.socket().display()
    );
    daemon.revive();
    let address = daemon.address_of("the operator API");
    // The request is one that a stream of all leases refuses at once, and that changes nothing if it gets through.
    let call = |credential: &[&str], file: &str, method: &str| -> Outcome {
        let mut grpcurl = Command::new("grpcurl");
        grpcurl.args(["-cacert", &ca, "-import-path", "proto", "-proto", file, "-allow-unknown-fields"]);
        run(grpcurl.args(["-d", r#"{"states": ["none"]}"#]).args(credential).args([&address, method]), "")
    };

    let calls = calls_in_the_protos();
    let credentials: [&[&str]; 2] =
        [&["-H", "authorization: Bearer a-token-that-only-reads"], &["-cert", &viewer, "-key", &viewer_key]];
    for credential in credentials {
        let mut admitted = BTreeSet::new();
        for (file, method) in &calls {
            let stderr = call(credential, file, method).stderr;
            if !stderr.contains("Code: PermissionDenied") {
                assert!(
                    stderr.is_empty() || (stderr.contains("Code: ") && !stderr.contains("Unauthenticated")),
                    "{stderr}"
                );
                admitted.insert(method.rsplit('.').next().unwrap());
            }
        }
        assert_eq!(admitted, HARMLESS.split_whitespace().collect());
    }
    assert!(calls.len() > 50);

    let command = |token: &str, arguments: &str| {
        daemon.run(&format!("{arguments} --server {address} --server-ca {ca} --token-file {token}"), "")
    };
    command(&read_only, "top").ok();
    assert_contains(&command(&read_only, "block host a.test --reason spam").stderr, "this credential is read-only");
    command(&full, "block host a.test --reason spam").ok();
    assert_contains(&command(&read_only, "block list").ok(), "token");
}

fn a_price_scripts_output_is_not_shown() {
    let marketplace = Marketplace::open("");
    let write = |name: &str, text: &str| {
        fs::write(marketplace.files.path().join(name), text).unwrap();
        marketplace.files.path().join(name).display().to_string()
    };
    let script = write("price", "#!/bin/sh\necho hunter2 is refused >&2\nexit 3\n");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let certificate = write("server.crt", &pair.cert.pem());
    let key = write("server.key", &pair.signing_key.serialize_pem());
    let token = write("token", "a-token-that-only-reads");
    let order = marketplace.order(&json!({}));
    let mut daemon = Daemon::start("");
    daemon.stop("TERM");
    daemon.flags = marketplace.flags(&format!(
        "--bid-price-strategy shellScript --bid-price-script-path {script} --listen tcp:127.0.0.1:0 --listen unix:{} \
         --api-tls-cert {certificate} --api-tls-key {key} --api-read-only-token-file {token}",
        daemon.socket().display()
    ));
    daemon.revive();
    assert_contains(decision(&daemon, &order.id, "Declined")["reason"].as_str().unwrap(), "hunter2");

    let address = daemon.address_of("the operator API");
    let shown =
        daemon.json(&format!("market explain --server {address} --server-ca {certificate} --token-file {token}"));
    assert_eq!(shown["decisions"][0]["reason"], "the price script gives no price; a full credential shows why");
}
