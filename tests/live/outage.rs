//! Two replicas lose their API server in the middle of a rollout.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{
    cable::Cable,
    cluster::{SHARED, name_of},
    daemon::{Daemon, Lease, kubeconfig_as},
    eventually,
    metadata::{AUDIENCE, get, metadata_flags, token},
    process::{cluster_script, run},
    sdl::SERVER,
    unique, until,
};

crate::tests! {
    a_lost_connection_fails_no_revision_and_every_replica_answers: Pods;
    a_stopped_api_server_fails_no_revision_and_every_replica_answers: Pods, Last, Full;
}

/// The length of both of the rollout's timeouts. The outage lasts longer.
const TIMEOUT: Duration = Duration::from_secs(12);

fn a_lost_connection_fails_no_revision_and_every_replica_answers() {
    through_an_outage(Cable::cut, Cable::mend);
}

fn a_stopped_api_server_fails_no_revision_and_every_replica_answers() {
    let api_server = |verb| {
        run(cluster_script().args(["apiserver", verb]), "").ok();
    };
    through_an_outage(|_| api_server("stop"), |_| api_server("start"));
}

/// A `web` that is ready only once the test lets it, which keeps its rollout open for as long as needed.
fn held_update() -> Value {
    let script = format!("trap exit TERM; until [ -e /tmp/go ]; do sleep 0.2; done; {SERVER}");
    let policy = "LEASEHOLD_POLICY={readiness: {tcp: 8080, period: 1s}}";
    json!({"web": {"script": script, "env": [policy]}, "other": {}})
}

/// Takes a rollout through an outage. `begin` and `end` get the cable through which both replicas reach the API server.
fn through_an_outage(begin: impl FnOnce(&Cable), end: impl FnOnce(&Cable)) {
    let lease = Lease::new();
    let name = format!("records-{}", unique());
    let mut kubeconfig = kubeconfig_as(&name);
    let cable = Cable::to_api_server(&mut kubeconfig);
    let mut leader = Daemon::start_on(&kubeconfig, name, &metadata_flags());
    leader.deploy(&lease, &json!({"web": {}, "other": {}})).ok();
    let other = lease.pod("other");
    let old_web = lease.pod("web").0;
    let bearer = token(&SHARED.ready_pod(&lease.namespace, "other"), AUDIENCE);

    // The short timeouts come only now, as the first deploy must not race them.
    leader.stop("TERM");
    leader.flags = format!("{} --rollout-timeout {TIMEOUT:?} --rollout-idle-timeout {TIMEOUT:?}", leader.flags);
    leader.revive();
    until("the first replica leads", || leader.leads());
    let follower = leader.replica();
    let replicas = [&leader, &follower];
    for replica in replicas {
        let address = replica.address_of("metadata-listen").replace(':', " ");
        until("the policy opens this replica", || {
            lease.shell("other", &format!("nc -w 2 {address} -e /bin/true")).is_some()
        });
        until("this replica knows the pod", || get(replica, "/v1/lease", &bearer).status == 200);
    }

    leader.send(&lease, &held_update()).ok();
    until("the rollout has begun", || {
        SHARED.get(&lease.path("apps/v1 deployments/web")).unwrap()["metadata"]["generation"] == 2
    });
    begin(&cable);
    let timed_out = Instant::now() + TIMEOUT + Duration::from_secs(1);
    until("the daemon gives up the lead", || !leader.leads());
    for replica in replicas {
        until("the outage is noticed", || replica.metric("broken_watches") > 0);
        assert_eq!(get(replica, "/v1/self/rank", &bearer).body, "0");
    }
    until("both timeouts have passed on the wall clock", || Instant::now() > timed_out);
    assert_eq!(leader.status(&lease)["state"], "Deploying");
    end(&cable);

    // The new leader judges the rollout while its pod is still not ready.
    until("a replica leads again", || replicas.iter().any(|replica| replica.leads()));
    eventually("the new pod is let go", || {
        let pods = SHARED.pods(&lease.namespace, "web");
        let new = pods.iter().find(|pod| pod["metadata"]["uid"] != old_web && pod["status"]["phase"] == "Running")?;
        SHARED.exec(&lease.namespace, name_of(new), "touch /tmp/go").if_ok()
    });
    leader.await_state(&lease, "Running");
    assert_eq!(leader.history(&lease), ["superseded", "deployed"]);
    assert_eq!(lease.pod("other"), other);
}
