//! A provider's whole life on the local chain, with no program but `leasehold` on its side.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command, thread};

use data_encoding::BASE64;
use leasehold::LeaseId;
use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::{Value, json};
use x509_parser::parse_x509_certificate;

use crate::support::{
    OWNER, assert_contains,
    chain_proxy::ChainProxy,
    cluster::{self, SHARED},
    daemon::{Daemon, Lease},
    eventually,
    gateway::Gateway,
    local_chain::{LocalChain, number},
    marketplace::{
        LEAST_DEPOSIT, Marketplace, PLENTY, PROVIDER_SEED, WALLET, charged, fees_paid, has_message, priced_sdl,
    },
    own_loopback_address,
    plane::Plane,
    process::{Outcome, leasehold, run},
    unique, until,
};

crate::tests! {
    a_new_key_becomes_a_provider_that_serves_a_page_and_is_paid: Pods, LocalChain, Node;
    the_daemon_keeps_its_record_its_certificate_and_its_gas_up: BarePlane, LocalChain, Node;
    commands_share_the_key_with_a_daemon_that_bids: ControlPlane, LocalChain;
    a_certificate_is_renewed_and_revoked_among_a_hundred_old_ones: LocalChain;
}

/// BIP-39's first test mnemonic.
const MNEMONIC: &str = "abandon abandon abandon abandon abandon abandon abandon abandon abandon abandon abandon about";

fn json_of(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.ok()).unwrap()
}

/// The serial of the on-chain certificate that a daemon's gateway shows.
fn served_serial(daemon: &Daemon) -> String {
    parse_x509_certificate(&Gateway::of(daemon).certificate_for("127.0.0.1")).unwrap().1.serial.to_string()
}

fn a_new_key_becomes_a_provider_that_serves_a_page_and_is_paid() {
    let chain = LocalChain::start("--block-time 1s");
    let host = own_loopback_address();
    let files = tempfile::tempdir().unwrap();
    let config = files.path().join("settings.yaml");
    let operator = |arguments: &str| {
        let mut command = leasehold();
        command.env("LEASEHOLD_CONFIG", &config).env("KUBECONFIG", cluster::directory().join("kubeconfig"));
        run(command.args(arguments.split(' ')), "")
    };
    let init = format!(
        "provider init --host {host} --chain-rest {} --node {} --directory {}",
        chain.rest,
        chain.rpc,
        files.path().display()
    );
    let provider = set_up(&chain, &init, files.path(), operator);

    // At 2,500uact a block, the least deposit lasts for 200 blocks.
    let listeners = format!("--gateway-listen-address {host}:8443 --gateway-grpc-listen-address {host}:8444");
    let prices = "--bid-price-cpu-scale 12.5 --bid-price-memory-scale 0 --bid-price-storage-scale 0";
    let input = json!({
        "rest": chain.rest, "rpc": chain.rpc, "mnemonic": MNEMONIC, "dseq": unique().to_string(),
        "sdl": priced_sdl(&json!({"env": ["PAGE=paid"]}), 3000), "deposit": format!("{LEAST_DEPOSIT}uact"),
    });
    let tenant =
        |step: &str| json_of(run(Command::new("node").args(["tests/sdk/dist/trade.js", step]), &input.to_string()));
    let owner = tenant("address")["address"].as_str().unwrap().to_owned();
    let id: LeaseId = format!("{owner}/{}/1/1/{provider}", input["dseq"].as_str().unwrap()).parse().unwrap();
    let lease = Lease::with_id(id);
    let daemon = Daemon::start(&format!("--config {} --bidding on {listeners} {prices}", config.display()));
    chain.fund(&owner, "10000000uakt,10000000uact");
    tenant("order");
    assert_eq!(tenant("accept")["host_uri"], format!("https://{host}:8443"));
    let accepted_at = chain.height();
    let standing = json_of(operator("provider show -o json"));
    assert_eq!(tenant("manifest"), json!({"status": 200, "serial": standing["certificates"][0]["serial"]}));
    lease.await_page("web", "paid");
    until("the tenant sees its service", || tenant("status")["services"]["web"]["available"] == 1);

    daemon.run("market withdraw", "").ok();
    until("a withdrawal has paid", || chain.balance(&provider, "uact") > 0);
    chain.fast_forward(accepted_at + 180);
    assert_eq!(daemon.await_state(&lease, "Closed")["message"], "the chain shows it as insufficient_funds");
    assert_eq!(SHARED.get(&format!("/api/v1/namespaces/{}", lease.namespace)), None);
    until("the earnings are shown", || daemon.market_status()["earned"] == json!([format!("{LEAST_DEPOSIT}uact")]));
    assert_eq!(chain.balance(&provider, "uact"), LEAST_DEPOSIT);
    assert_eq!(chain.balance(&provider, "uakt") + fees_paid(&chain, &provider), WALLET);

    operator(&format!("market burn {LEAST_DEPOSIT}uact --yes")).ok();
    until("the chain has paid for the burn", || {
        chain.balance(&provider, "uakt") + fees_paid(&chain, &provider) > WALLET
    });
    assert_eq!(chain.balance(&provider, "uact"), 0);
    assert_eq!(charged(&chain, &provider).iter().filter(|transaction| transaction["code"] != 0).count(), 0);
}

/// Takes a provider from nothing to a record and a certificate on chain, and gives its address.
fn set_up(chain: &LocalChain, init: &str, directory: &Path, operator: impl Fn(&str) -> Outcome) -> String {
    assert_contains(&operator(&format!("{init} --dry-run")).ok(), "bidding: dry-run");
    assert_eq!(fs::read_dir(directory).unwrap().count(), 0);
    let provider = json_of(operator(&format!("{init} -o json")))["provider"].as_str().unwrap().to_owned();
    let key = directory.join("key.txt");
    let words = fs::read_to_string(&key).unwrap();
    assert_eq!((words.split(' ').count(), fs::metadata(&key).unwrap().permissions().mode() & 0o777), (24, 0o600));
    assert_contains(&operator(init).stderr, "key.txt exists");
    assert_eq!(fs::read_to_string(&key).unwrap(), words);

    assert_contains(&operator("provider publish --yes").stderr, "send it AKT first");
    chain.fund(&provider, &format!("{WALLET}uakt"));
    for command in ["provider publish", "cert publish"] {
        assert_contains(&operator(&format!("{command} --dry-run")).ok(), "nothing was sent");
        assert_contains(&operator(command).stderr, "add --yes");
    }
    assert!(chain.transactions(&provider).is_empty() && !directory.join("tls.crt").exists());
    assert_contains(&operator("provider publish --yes").ok(), "+ attribute host: akash");
    operator("cert publish --yes").ok();
    assert_contains(&operator("provider publish").ok(), "up to date");
    assert_contains(&operator("cert publish").ok(), "on chain already");
    provider
}

fn the_daemon_keeps_its_record_its_certificate_and_its_gas_up() {
    let plane = Plane::bare();
    plane.api.add_node("plain", &json!({}), &json!({"akash.network": "true"}));
    let marketplace = Marketplace::unregistered("");
    let Marketplace { chain, provider, .. } = &marketplace;
    chain.fund(provider, "3000000uakt,90000000uact");
    let proxy = ChainProxy::before(&chain.rest);
    let upkeep = "--publish-record --publish-certificate --burn-max-per-day 10000000 --burn-below 900000000";
    let record =
        "--cluster-public-hostname provider.test --provider-attributes region=eu --provider-email ops@provider.test";
    let flags = marketplace.flags_through(&proxy.url, &format!("{upkeep} {record}"));
    let replicas = [plane.daemon(&flags), plane.daemon(&flags)];
    let operator = |arguments: &str| run(&mut marketplace.command(&proxy.url, arguments), "");
    let standing = || json_of(operator("provider show -o json"));
    let await_certificate = |count: usize| {
        let serial = eventually("a certificate is published", || {
            let certificates = standing()["certificates"].take();
            let valid = certificates.as_array()?.iter().find(|certificate| certificate["state"] == "valid")?;
            (certificates.as_array()?.len() == count).then(|| valid["serial"].as_str().unwrap().to_owned())
        });
        until("each replica serves it", || replicas.iter().all(|replica| served_serial(replica) == serial));
        serial
    };

    let first = await_certificate(1);
    let published = standing()["record"].take();
    assert_eq!([&published["hostUri"], &published["email"]], ["https://provider.test:8443", "ops@provider.test"]);
    // The limit allows one burn, at the node's price of 2 dollars for an AKT.
    until("the burn is paid out", || chain.balance(provider, "uakt") > 7_000_000);

    let model = "akash.network/capabilities.gpu.vendor.nvidia.model.t4";
    plane.api.add_node("gpu", &json!({"nvidia.com/gpu": "1"}), &json!({"akash.network": "true", model: "1"}));
    operator(&format!("cert revoke {first} --yes")).ok();
    let second = await_certificate(2);
    let gpu = json!({"key": "capabilities/gpu/vendor/nvidia/model/t4", "value": "true"});
    until("the GPU is on chain", || standing()["record"]["attributes"].as_array().unwrap().contains(&gpu));
    let expiry = "gateway_certificate_expiry_timestamp_seconds{certificate=\"chain\"}";
    let ends: jiff::Timestamp = standing()["certificates"][0]["notAfter"].as_str().unwrap().parse().unwrap();
    until("its end is a metric", || replicas[1].metric(expiry) as u64 == ends.as_second().unsigned_abs());
    let mut doctor = leasehold();
    doctor.env("KUBECONFIG", plane.kubeconfig_path()).args(["doctor", "--no-pods"]).args(flags.split_whitespace());
    assert_contains(&run(&mut doctor, "").stdout, "the certificate in use is the one on chain");

    // A new leader finds all of it done.
    let leader = usize::from(replicas[1].leads());
    replicas[leader].stop("TERM");
    let survivor = &replicas[1 - leader];
    chain.forget_requests();
    let is_certificate_check = |request: &Value| request["query"].as_str().unwrap().contains(&second);
    until("the new leader has been through its upkeep", || chain.requests().iter().any(is_certificate_check));
    assert_eq!((served_serial(survivor), chain.balance(provider, "uact")), (second, 80_000_000));
    let count = |kind: &str| {
        charged(chain, provider).iter().filter(|sent| sent["code"] == 0 && has_message(sent, kind)).count()
    };
    assert_eq!(
        ["MsgBurnACT", "MsgCreateProvider", "MsgUpdateProvider", "MsgCreateCertificate"].map(count),
        [1, 1, 1, 2]
    );

    operator(&format!("market send 7uakt {} --yes", marketplace.tenant.address)).ok();
    let read = proxy.messages_as_the_sdk_reads_them();
    let message = |kind: &str| &read.iter().find(|decoded| decoded["kind"] == kind).unwrap()["message"];
    assert_eq!(
        *message("MsgBurnACT"),
        json!({"owner": provider, "to": provider, "coinsToBurn": {"denom": "uact", "amount": "10000000"}})
    );
    assert_eq!(message("MsgCreateProvider")["info"], json!({"email": "ops@provider.test", "website": ""}));
    assert!(message("MsgUpdateProvider")["attributes"].as_array().unwrap().contains(&gpu));
    assert_contains(message("MsgCreateCertificate")["pubkey"].as_str().unwrap(), "BEGIN EC PUBLIC KEY");
    assert_eq!(message("MsgRevokeCertificate")["id"], json!({"owner": provider, "serial": first}));
    assert_eq!(message("MsgSend")["amount"], json!([{"denom": "uakt", "amount": "7"}]));
}

fn commands_share_the_key_with_a_daemon_that_bids() {
    const TRANSFERS: u64 = 4;
    let marketplace = Marketplace::open("--block-time 1s");
    let Marketplace { chain, provider, .. } = &marketplace;
    let daemon = Daemon::start(&marketplace.flags(&format!("--node {} --admission=false", chain.rpc)));
    let operator = |arguments: &str| run(&mut marketplace.command(&chain.rest, arguments), "");
    let receiver = OWNER;
    for (arguments, refusal) in [
        (format!("send 5uact {receiver}"), "lets nobody send ACT"),
        (format!("send 5akt {receiver}"), "amounts are in millionths"),
        (format!("send 5uakt {provider}"), "own address"),
        (format!("send {}uakt {receiver}", chain.balance(provider, "uakt") - 100), "nothing was spent"),
        ("burn 5uakt".into(), "only ACT is burnt"),
        ("burn 5uact".into(), "has only 0uact"),
    ] {
        assert_contains(&operator(&format!("market {arguments} --yes")).stderr, refusal);
    }
    let rehearsal = operator(&format!("market send 999000000uakt {receiver} --dry-run -o json"));
    assert_contains(&rehearsal.stderr, "under which the daemon makes no bid");
    assert_eq!(json_of(rehearsal)["sent"], false);

    let orders: Vec<_> = (0..8).map(|_| marketplace.draft(&json!({}), 1, PLENTY)).collect();
    thread::scope(|scope| {
        for _ in 0..TRANSFERS {
            scope.spawn(|| {
                assert_eq!(json_of(operator(&format!("market send 1000uakt {receiver} --yes -o json")))["sent"], true);
            });
        }
        for order in &orders {
            marketplace.place([order]);
        }
    });
    for order in &orders {
        marketplace.await_state("bid", &order.id, "open");
    }
    marketplace.close(orders.iter().map(|order| &order.id));
    until("the bids are forgotten", || daemon.market_status()["bids"] == json!([]));
    assert_eq!(chain.balance(receiver, "uakt"), TRANSFERS * 1000);
    assert_eq!(chain.balance(provider, "uakt") + fees_paid(chain, provider) + TRANSFERS * 1000, WALLET);
}

/// The message that publishes a certificate with this serial, which has expired.
fn old_certificate(owner: &str, serial: u64) -> Value {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, owner);
    parameters.serial_number = Some(serial.into());
    parameters.not_after = rcgen::date_time_ymd(2020, 1, 1);
    json!({
        "@type": "/akash.cert.v1.MsgCreateCertificate",
        "owner": owner,
        "cert": BASE64.encode(parameters.self_signed(&key).unwrap().pem().as_bytes()),
        "pubkey": BASE64.encode(key.public_key_pem().replace("PUBLIC KEY", "EC PUBLIC KEY").as_bytes()),
    })
}

fn a_certificate_is_renewed_and_revoked_among_a_hundred_old_ones() {
    let marketplace = Marketplace::open("");
    let Marketplace { chain, provider, files, .. } = &marketplace;
    chain.send(PROVIDER_SEED, &(1..=101).map(|serial| old_certificate(provider, serial)).collect::<Vec<_>>());
    let proxy = ChainProxy::before(&chain.rest);
    let [certificate, key] = ["tls.crt", "tls.key"].map(|name| files.path().join(name));
    let pair = format!("--gateway-chain-cert {} --gateway-chain-key {}", certificate.display(), key.display());
    let operator = |arguments: &str| {
        run(
            &mut marketplace
                .command(&proxy.url, &format!("{arguments} {pair} --cluster-public-hostname provider.test")),
            "",
        )
    };
    let publish = |more: &str| json_of(operator(&format!("cert publish --yes -o json {more}")))["serial"].take();
    let first = publish("--days 30");
    let first_pem = fs::read(&certificate).unwrap();

    // The node takes the renewal, and the command never learns that. The files stay, and the next run pays nothing.
    proxy.state().times_out = Some("/txs/");
    assert_contains(&operator("cert publish --renew --yes").stderr, "may have been carried out");
    assert_eq!(fs::read(&certificate).unwrap(), first_pem);
    proxy.state().times_out = None;
    let sent = chain.transactions(provider).len();
    let second = publish("--renew");
    assert!(
        second != first && fs::read(&certificate).unwrap() != first_pem && chain.transactions(provider).len() == sent
    );
    assert_eq!(publish(""), second);

    let revoke = |serial: &Value| operator(&format!("cert revoke {} --yes", number(serial)));
    assert_eq!(revoke(&first).stderr, "");
    assert_contains(&revoke(&first).ok(), "revoked already");
    assert_contains(&revoke(&json!(999)).stderr, "has no certificate with the serial");
    let listed = json_of(operator("provider show -o json"))["certificates"].take();
    assert_eq!([&listed[0]["serial"], &listed[0]["state"]], [&second, &json!("valid")]);
    assert_contains(&revoke(&second).stderr, "this is the one in gateway-chain-cert");
    assert_contains(&operator("cert publish --yes").stderr, "is revoked; add --renew");
}
