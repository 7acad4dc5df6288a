//! The gateway's certificate from an ACME authority.

use std::{process::Command, time::Duration};

use crate::support::{
    PROVIDER, assert_contains,
    chain::Chain,
    daemon::Daemon,
    eventually,
    gateway::Gateway,
    http, own_loopback_address,
    pebble::Pebble,
    process::{leasehold, run},
    until,
};

crate::tests! {
    pebble_issues_and_renews_and_every_replica_serves_the_new_one: Pods;
    a_challenge_that_cannot_reach_the_daemon_is_explained: Pods;
}

const HOST: &str = "provider.test";

/// The command and the flags of a daemon that orders from `pebble`, and has its gateway at `address`.
fn daemon_at(address: &str, chain: &Chain, pebble: &Pebble) -> (Command, String) {
    let mut binary = leasehold();
    binary.env("SSL_CERT_FILE", pebble.api_certificate());
    let acme =
        format!("--cert-issuer-enabled --cert-issuer-ca-dir-url {} --cert-issuer-email ops@{HOST}", pebble.directory);
    (
        binary,
        format!("{} {acme} --cluster-public-hostname {HOST} --gateway-listen-address {address}:8443", chain.flags()),
    )
}

fn pebble_issues_and_renews_and_every_replica_serves_the_new_one() {
    let chain = Chain::start();
    let addresses = [own_loopback_address(), own_loopback_address()];
    // The name leads to the second replica, and the first is the one that orders.
    let pebble = Pebble::start(&addresses[1], Duration::from_secs(45));
    let [(first_binary, first_flags), (second_binary, second_flags)] =
        addresses.each_ref().map(|address| daemon_at(address, &chain, &pebble));
    // Until both replicas run, the authority cannot be reached.
    pebble.set_paused(true);
    let leader = Daemon::start_as(first_binary, &first_flags);
    until("the first leads", || leader.leads());
    let follower = leader.replica_as(second_binary, &second_flags);
    pebble.set_paused(false);

    let root = pebble.root();
    let await_trust = || {
        for address in &addresses {
            let mut curl = Command::new("curl");
            curl.args(["--silent", "--noproxy", "*", "--resolve", &format!("{HOST}:8443:{address}"), "--cacert"])
                .arg(&root);
            curl.arg(format!("https://{HOST}:8443/address"));
            until("a client that checks the certificate gets through", || run(&mut curl, "").stdout.contains(PROVIDER));
        }
    };
    let await_other_than = |old: &[u8]| {
        eventually("both replicas serve one new certificate", || {
            let [one, other] = [&leader, &follower].map(|replica| Gateway::of(replica).certificate_for(HOST));
            (one == other && one != old).then_some(one)
        })
    };
    await_trust();
    let issued = await_other_than(&[]);
    await_other_than(&issued);
    await_trust();
    assert!(leader.leads() && !follower.has_exited());
    assert_eq!(leader.metric("upkeep_failing{task=\"acme\"}"), 0);
    let stranger = http(&format!("{}:5002", addresses[1]), "GET /.well-known/acme-challenge/guess", "", "").unwrap();
    assert_eq!(stranger, (404, String::new()));
}

fn a_challenge_that_cannot_reach_the_daemon_is_explained() {
    let chain = Chain::start();
    let pebble = Pebble::start(&own_loopback_address(), Duration::from_hours(1));
    let (binary, flags) = daemon_at(&own_loopback_address(), &chain, &pebble);
    let daemon = Daemon::start_as(binary, &flags);
    until("it has failed", || daemon.log().contains("the challenge has failed"));
    assert_contains(&daemon.log(), "urn:ietf:params:acme:error:connection");
    assert_eq!(daemon.metric("upkeep_failing{task=\"acme\"}"), 1);
    assert!(Gateway::of(&daemon).shakes_hands());
}
