//! Canaries, blue-green updates, analyses and jobs, with real pods behind real routers.

mod analysis;
mod experiments;
mod jobs;
mod web_app;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use analysis::{a_job_and_a_real_prometheus_judge_a_canary, analysis_aborts_a_version_that_answers_500};
use experiments::{
    an_experiment_is_shown_and_a_real_prometheus_compares_its_sides,
    an_experiment_passes_an_equal_version_and_aborts_a_slower_and_a_failing_one,
};
use jobs::jobs_run_once_in_order_and_a_failed_one_stops_the_update;
use serde_json::{Value, json};
use web_app::{FLAGS, WebApp, versions, web, with};

use crate::support::{
    assert_contains, can_resize,
    chain::Chain,
    cluster::{SHARED, name_of, uid_of},
    daemon::{Daemon, Lease},
    eventually,
    gateway::{Gateway, drain, json_lines, path, put, shell_outcome},
    kubernetes_is_at_least,
    load::Load,
    metadata::{ASK, metadata_flags},
    outside::{fetch_from_node, page},
    proxy::{Proxy, Trap},
    sdl::{SERVER, forwarded, routed, sdl},
    unique, until,
};

crate::tests! {
    a_canary_and_a_blue_green_update_lose_no_request_behind_an_ingress: Pods;
    a_canary_and_a_blue_green_update_lose_no_request_behind_a_gateway: Pods;
    a_third_version_and_a_kill_at_every_step_leave_nothing_over: Pods, Full;
    analysis_aborts_a_version_that_answers_500: Pods;
    a_job_and_a_real_prometheus_judge_a_canary: Pods;
    an_experiment_passes_an_equal_version_and_aborts_a_slower_and_a_failing_one: Pods;
    an_experiment_is_shown_and_a_real_prometheus_compares_its_sides: Pods;
    jobs_run_once_in_order_and_a_failed_one_stops_the_update: Pods;
    a_tenant_steers_a_canary_on_a_raw_port: Pods;
    a_paused_canary_waits_through_a_suspension: Pods;
    suspend_stops_the_sibling_of_a_failed_provision_job: Pods;
    a_surge_keeps_serving_and_needs_the_allowance: Pods;
    a_surge_behind_an_ingress_loses_no_request_while_the_old_pod_lives: Pods;
    both_revisions_are_seen_and_tuned_and_the_way_back_needs_no_trial: Pods;
}

/// Takes a lease through a canary, a blue-green update and an aborted sticky canary, behind one router.
fn update_both_ways(mode: &str, port: u64) {
    let steps = "canary: [{header: {name: X-Try, value: new}}, {pause: manual}, {weight: 20}, {pause: manual}, {weight: 50}, {pause: 1s}]";
    let app = WebApp::on(Daemon::start(&format!("{FLAGS} --ingress-mode {mode}")), port, &web("v1", ""));
    let load = app.load();
    let objects = app.objects();
    let pods = app.pods();
    app.daemon.deploy(&app.lease, &web("v1", steps)).ok();
    assert_eq!((app.objects(), app.pods()), (objects.clone(), pods), "new steps alone change nothing");

    let preview = app.daemon.run(&format!("plan - --lease {}", app.lease.id), &sdl(&web("v2", steps))).ok();
    assert!(preview.contains("web-canary") && !preview.contains("No pod restarts"), "{preview}");
    app.daemon.send(&app.lease, &web("v2", steps)).ok();
    app.await_step(1);
    until("the header leads to the canary", || app.share("v2", 5, "X-Try: new") == 5);
    assert_eq!(app.share("v2", 30, "X-Try: other"), 0);
    app.rollout("promote");
    assert_eq!(app.await_step(3)["weight"], 20);
    until("the router has the weight", || app.share("v2", 20, "A: b") > 0);
    let share = app.share("v2", 1000, "A: b");
    eprintln!("{mode}: a step of 20% got {share} of 1000 requests");
    assert!((150..=250).contains(&share), "{share}");
    app.rollout("promote");
    app.watch().ok();
    app.await_objects(&objects);

    let plan = "blueGreen: {before: [{http: /}], promote: manual, after: [{http: /}], scaleDownDelay: 1s}";
    app.daemon.send(&app.lease, &web("v3", plan)).ok();
    let preview = app.await_step(2)["previewHost"].take();
    until("the preview answers", || page(preview.as_str().unwrap(), port).as_deref() == Some("v3"));
    assert_eq!(app.share("v2", 30, "A: b"), 30);
    app.rollout("promote");
    app.watch().ok();
    app.await_objects(&objects);

    let pages = load.finish();
    eprintln!("{mode}: none of {} requests failed", pages.len());
    assert_eq!((versions(&pages), pages.last().unwrap().as_str()), (vec!["v1", "v2", "v3"], "v3"));

    let sticky = "affinity: true, canary: [{weight: 50}, {pause: manual}]";
    app.daemon.send(&app.lease, &web("v4", sticky)).ok();
    app.await_step(1);
    until("the router has the weight", || app.share("v4", 10, "A: b") > 0);
    for version in ["v3", "v4"] {
        let cookie = eventually("a reply has a cookie", || {
            let page = fetch_from_node(&app.host, port, &[]).ok().filter(|page| page.body == version)?;
            let cookies: Vec<_> =
                page.head.lines().filter_map(|line| line.strip_prefix("Set-Cookie: ")?.split(';').next()).collect();
            (!cookies.is_empty()).then(|| cookies.join("; "))
        });
        assert_eq!(app.share(version, 20, &format!("Cookie: {cookie}")), 20, "{cookie}");
    }
    app.rollout("abort");
    assert_contains(&app.watch().stderr, "it was aborted");
    app.await_objects(&objects);
}

fn a_canary_and_a_blue_green_update_lose_no_request_behind_an_ingress() {
    update_both_ways("ingress", 80);
}

fn a_canary_and_a_blue_green_update_lose_no_request_behind_a_gateway() {
    update_both_ways("gateway-api", 8000);
}

fn a_third_version_and_a_kill_at_every_step_leave_nothing_over() {
    let proxy = Proxy::start(&SHARED);
    let steps = "canary: [{weight: 20}, {pause: manual}, {weight: 60}]";
    let daemon = Daemon::start_on(&proxy.kubeconfig, format!("records-{}", unique()), FLAGS);
    let app = WebApp::on(daemon, 80, &web("v1", steps));
    let load = app.load();
    let objects = app.objects();

    let places = Arc::new(Mutex::new(vec![String::new()]));
    let seen = places.clone();
    proxy.arm(app.daemon.process.clone(), move |write| {
        let canary_status = &write.record_status()?["rollouts"]["web"];
        let place = format!("{} {}", canary_status["stage"].as_str()?, canary_status["position"]["step"]);
        let mut seen = seen.lock().unwrap();
        if seen.last() == Some(&place) {
            return None;
        }
        seen.push(place);
        Some(Trap::KILLED_AFTER)
    });
    let supervised = |what: &str, holds: &dyn Fn() -> bool| {
        until(what, || {
            if app.daemon.has_exited() {
                app.daemon.respawn();
            }
            holds()
        });
    };
    let await_rollout = |what: &str, holds: &dyn Fn(Value) -> bool| {
        supervised(what, &|| app.daemon.try_rollout(&app.lease.id).is_ok_and(holds));
    };
    let is_paused_in = |revision: u64| {
        move |status: Value| {
            let canary = &status["services"][0];
            status["revision"] == revision && canary["stage"] == "Stepping" && canary["step"] == 1
        }
    };
    for (revision, page) in [(2, "v2"), (3, "v3")] {
        supervised("the deploy is acknowledged", &|| app.daemon.send(&app.lease, &web(page, steps)).succeeded);
        await_rollout("it pauses", &is_paused_in(revision));
        until("the canary has traffic", || load.pages().iter().any(|seen| seen == page));
    }
    let promote = format!("rollout promote {}", app.lease.id);
    supervised("the promotion is acknowledged", &|| app.daemon.run(&promote, "").succeeded);
    await_rollout("it has ended", &|status| status["state"] == "Running" && status["services"] == json!([]));

    let wanted = ", Stepping 0, Stepping 1, Retiring 1, Removing 1, Stepping 0, Stepping 1, Stepping 2, Stepping 3, \
        Stepping 4, Switching 4, Promoting 4, Retiring 4, Removing 4";
    assert_eq!(places.lock().unwrap().join(", "), wanted);
    assert_eq!(app.daemon.history(&app.lease), ["superseded", "superseded", "deployed"]);
    assert_eq!((app.objects(), app.pods().len()), (objects, 1));
    assert_eq!(load.finish().last().unwrap(), "v3");
}

fn suspend_stops_the_sibling_of_a_failed_provision_job() {
    let lease = Lease::new();
    let daemon = Daemon::start("");
    // The job fails only once it has reached the sibling, so that one is surely running by then.
    let job = "{command: [sh, -c, 'until wget -qO- web:8080; do sleep 1; done; exit 3'], retries: 0}";
    let services = json!({
        "web": {"expose": [routed(&[]), {"port": 8080, "to": [{"service": "db"}]}]},
        "db": {"env": [format!("LEASEHOLD_POLICY={{jobs: {{provision: [{job}]}}}}")]},
    });
    assert_contains(&daemon.deploy(&lease, &services).stderr, "the job db-provision-0-");
    let sibling = SHARED.ready_pod(&lease.namespace, "web");
    assert_contains(&daemon.status(&lease)["services"].to_string(), name_of(&sibling));

    daemon.run(&format!("suspend {} --wait --timeout 2m", lease.id), "").ok();
    assert_eq!(unfinished_pods(&lease), [""; 0]);
}

/// The names of the lease's pods that run or may yet run, even if they are being deleted.
fn unfinished_pods(lease: &Lease) -> Vec<String> {
    let pods = SHARED.list(&lease.path("v1 pods?fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed"));
    pods.iter().map(|pod| name_of(pod).to_owned()).collect()
}

fn a_paused_canary_waits_through_a_suspension() {
    // No drain, as no request is under way when these pods stop.
    let version = |page: &str| json!({"web": {"env": [format!("PAGE={page}"), "LEASEHOLD_POLICY={canary: [{weight: 20}, {pause: manual}]}"]}});
    let app = WebApp::start("", &version("v1"));
    app.daemon.send(&app.lease, &version("v2")).ok();
    app.await_step(1);

    app.daemon.run(&format!("suspend {} --wait --timeout 2m", app.lease.id), "").ok();
    assert_eq!(unfinished_pods(&app.lease), [""; 0]);
    app.daemon.run(&format!("resume {}", app.lease.id), "").ok();
    until("both revisions run again, at the same step", || {
        let canary = app.rollout_status()["services"][0].take();
        [&canary["step"], &canary["weight"], &canary["ownPods"], &canary["canaryPods"]] == [1, 20, 1, 1]
    });
    until("the old revision has most of the traffic, and the canary the rest", || {
        let pages: Vec<String> = (0..20).filter_map(|_| page(&app.host, app.port)).collect();
        versions(&pages) == ["v1", "v2"] && pages.iter().filter(|page| *page == "v1").count() > 10
    });
    assert_eq!(app.rollout_status()["services"][0]["step"], 1);
    assert_eq!(app.daemon.status(&app.lease)["deployedRevision"], 1);

    let promote = format!("rollout promote {} --request-id first", app.lease.id);
    app.daemon.run(&promote, "").ok();
    app.watch().ok();
    app.lease.await_page("web", "v2");
    // Under a new id this would be refused, as no update is under way.
    app.daemon.run(&promote, "").ok();
}

fn a_tenant_steers_a_canary_on_a_raw_port() {
    let chain = Chain::start();
    let tenant = chain.tenant();
    let daemon = Daemon::start(&format!("{FLAGS} {}", chain.flags()));
    let lease = Lease::with_id(tenant.lease_id());
    let gateway = Gateway::of(&daemon);
    let auth = tenant.full_token();
    let send = |page| {
        let services = with(web(page, "canary: [{weight: 33}, {pause: 1h}]"), "expose", vec![forwarded(8080)]);
        gateway
            .call(&auth, &put(&lease.id), &chain.lease(&lease.id, &sdl(&with(services, "count", 2))))
            .expect(200, "");
    };
    let call = |auth, method: &str, rest: &str| gateway.call(auth, &format!("{method} {}", path(&lease.id, rest)), "");
    send("v1");
    daemon.await_state(&lease, "Running");
    call(&auth, "POST", "rollout/promote").expect(409, "no canary or blue-green update is under way");
    let port = SHARED.node_ports(&lease.namespace, "web")[0];
    until("it answers", || page("any", port).is_some());
    let load = Load::start(&[("any", port)]);

    send("v2");
    let canary = eventually("it pauses", || {
        Some(call(&auth, "GET", "rollout").json()["services"][0].take()).filter(|rollout| rollout["step"] == 1)
    });
    assert_eq!([&canary["own_pods"], &canary["canary_pods"], &canary["weight"]], [2, 1, 33]);
    assert!(canary["steps"][1]["projected_end"].is_string());
    until("both versions answer", || versions(&load.pages()) == ["v1", "v2"]);
    assert_eq!(call(&auth, "GET", "status").json()["services"]["web"]["total"], 2);
    assert_eq!(daemon.status(&lease)["services"][0]["pods"].as_array().unwrap().len(), 3);

    let reader = tenant.token(&json!({"access": "scoped", "scope": ["status"]}));
    let stranger = chain.tenant().full_token();
    assert_eq!([&reader, &stranger].map(|auth| call(auth, "POST", "rollout/abort").status), [401, 404]);
    assert_eq!(call(&auth, "POST", "rollout/pause").json()["paused"], true);
    assert_eq!(call(&auth, "POST", "rollout/resume").json()["paused"], false);
    call(&auth, "POST", "rollout/promote?full=true").json();
    until("it has ended", || {
        let status = call(&reader, "GET", "rollout").json();
        status["state"] == "Running" && status["services"] == json!([])
    });
    assert_eq!(
        (load.finish().last().unwrap().as_str(), SHARED.node_ports(&lease.namespace, "web")),
        ("v2", vec![port])
    );
}

fn a_surge_keeps_serving_and_needs_the_allowance() {
    let daemon = Daemon::start(&format!("{FLAGS} --ingress-mode gateway-api"));
    let mut app = WebApp::on(daemon, 8000, &web("v1", ""));
    let load = app.load();
    let old = SHARED.ready_pod(&app.lease.namespace, "web");
    app.daemon.deploy(&app.lease, &web("v2", "surge: 1, minReady: 3s")).ok();
    until("the old pod is gone", || SHARED.get(&app.lease.path(&format!("v1 pods/{}", name_of(&old)))).is_none());
    assert_eq!(versions(&load.finish()), ["v1", "v2"]);

    app.daemon.stop("TERM");
    app.daemon.flags += " --surge-allowance 0";
    app.daemon.revive();
    let outcome = app.daemon.deploy(&app.lease, &web("v3", "canary: [{pause: manual}]"));
    assert_contains(
        &outcome.stderr,
        "is updated in place, within its leased count, as this provider allows it no extra pods",
    );
    outcome.ok();
}

/// The test's ingress router sends requests to a stopping pod until that pod has gone, so those that arrive as it
/// exits are lost whatever Leasehold does. Here the old pod stays until the test ends it, and all else must hold.
fn a_surge_behind_an_ingress_loses_no_request_while_the_old_pod_lives() {
    let lingers = "mkdir -p /www && echo $PAGE > /www/index.html; httpd -p 8080 -h /www; trap 'touch /tmp/told' TERM; \
        until [ -e /tmp/leave ]; do sleep 0.2; done";
    let app = WebApp::start("", &with(web("v1", ""), "script", lingers));
    let old = SHARED.ready_pod(&app.lease.namespace, "web");
    let in_old_pod = |line| SHARED.exec(&app.lease.namespace, name_of(&old), line);
    let load = app.load();

    app.daemon.send(&app.lease, &web("v2", "surge: 1, minReady: 3s")).ok();
    until("the new pod has traffic", || load.pages().iter().any(|page| page == "v2"));
    until("the old pod has drained and is told to stop", || in_old_pod("ls /tmp/told").succeeded);
    assert_eq!(versions(&load.finish()), ["v1", "v2"]);

    in_old_pod("touch /tmp/leave");
    app.watch().ok();
    until("only the new pod answers", || (0..10).all(|_| page(&app.host, app.port).as_deref() == Some("v2")));
}

fn both_revisions_are_seen_and_tuned_and_the_way_back_needs_no_trial() {
    let chain = Chain::start();
    let tenant = chain.tenant();
    let daemon = Daemon::start(&format!("{FLAGS} {} {}", chain.flags(), metadata_flags()));
    let lease = Lease::with_id(tenant.lease_id());
    let gateway = Gateway::of(&daemon);
    let auth = tenant.full_token();
    let send = |page| {
        let services = web(page, "canary: [{weight: 50}, {pause: manual}], rollbackWindow: 1, spread: revisions");
        let services = with(services, "script", format!("echo $PAGE; {SERVER}"));
        gateway.call(&auth, &put(&lease.id), &chain.lease(&lease.id, &sdl(&services))).expect(200, "");
    };
    let await_deployed =
        |revision: u64| until("it is deployed", || daemon.status(&lease)["deployedRevision"] == revision);
    let rollout = |verb: &str| daemon.json(&format!("rollout {verb} {}", lease.id));
    send("v1");
    await_deployed(1);
    let first = SHARED.ready_pod(&lease.namespace, "web");
    let apart = &first["spec"]["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0];
    let others = json!({"key": "pod-template-hash", "operator": "NotIn", "values": [first["metadata"]["labels"]["pod-template-hash"]]});
    let expected = kubernetes_is_at_least("1.31").then_some([others]);
    assert_eq!(apart["podAffinityTerm"]["labelSelector"]["matchExpressions"], json!(expected));

    send("v2");
    until("it pauses", || daemon.try_rollout(&lease.id).unwrap()["services"][0]["step"] == 1);
    let open = |rest: &str| gateway.open(&auth, &path(&lease.id, rest)).unwrap();
    let logs: Vec<String> =
        json_lines(&drain(open("logs"))).iter().map(|line| line["message"].as_str().unwrap().into()).collect();
    let shells = [0, 1].map(|index| {
        shell_outcome(open(&format!(
            "shell?service=web&podIndex={index}&tty=0&stdin=0&cmd0=cat&cmd1=%2Fwww%2Findex.html"
        )))
        .0
    });
    assert_eq!((versions(&logs), versions(&shells)), (vec!["v1", "v2"], vec!["v1\n", "v2\n"]));
    until("each revision's pod has rank 0", || {
        let Some(reply) = SHARED.exec(&lease.namespace, name_of(&first), &format!("{ASK}/v1/peers")).if_ok() else {
            return false;
        };
        let peers = serde_json::from_str::<Value>(&reply).unwrap()["peers"].take();
        let places: Value =
            peers.as_array().unwrap().iter().map(|peer| json!([peer["canary"], peer["rank"]])).collect();
        places == json!([[false, 0], [true, 0]])
    });

    let identities = || SHARED.pods(&lease.namespace, "web").iter().map(uid_of).collect::<BTreeSet<_>>();
    let pods = identities();
    daemon.run("tune apply --cpu 40 --soak 0s --wait --timeout 2m", "").ok();
    let tuned = if can_resize() { "5m/200m" } else { "10m/200m" };
    assert_eq!((lease.cpus(), identities()), (vec![tuned.to_owned(); 2], pods));

    rollout("promote");
    await_deployed(2);
    send("v1");
    await_deployed(3);
    until("one pod is left, with the tuned request", || lease.cpus() == ["5m/200m"]);
    lease.await_page("web", "v1");
}
