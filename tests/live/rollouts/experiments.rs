//! Experiments and background analyses.

use serde_json::{Value, json};

use super::web_app::{FLAGS, WebApp, web, with};
use crate::support::{
    assert_contains,
    cluster::{SHARED, name_of},
    daemon::Daemon,
    eventually,
    metadata::{ASK, metadata_flags},
    outside::fetch_from_node,
    prometheus::Prometheus,
    until,
};

/// Answers with its pod's name. A `sluggish` version takes its time, and a `flaky` one fails every fifth request.
const SCRIPT: &str = r#"mkdir -p /www/cgi-bin; cd /www/cgi-bin; cat > index.cgi <<'END'
#!/bin/sh
echo >> /tmp/requests
case $PAGE in
  sluggish) sleep 0.08 ;;
  flaky) [ $(expr $(wc -l < /tmp/requests) % 5) = 0 ] && printf 'Status: 500 X\r\n' ;;
esac
printf 'Content-Type: text/plain\r\n\r\n%s\n' "$HOSTNAME"
END
chmod +x index.cgi; trap exit TERM; httpd -f -p 8080 -h /www & wait"#;

fn version(page: &str, policy: &str) -> Value {
    with(with(web(page, policy), "script", SCRIPT), "count", 2)
}

pub fn an_experiment_passes_an_equal_version_and_aborts_a_slower_and_a_failing_one() {
    let steps = "canary: [{experiment: {duration: 5s, weight: 25, analysis: [{http: /, port: 8080, interval: 1s}]}}, {pause: manual}]";
    let daemon = Daemon::start(&format!("{FLAGS} --ingress-mode gateway-api"));
    let app = WebApp::on(daemon, 8000, &version("v1", steps));
    let objects = app.objects();
    let pods = app.pods();
    let await_stable_pods_alone = || {
        app.await_objects(&objects);
        until("only the stable pods are left", || app.pods() == pods);
    };

    for (page, cause) in
        [("sluggish", "the candidate was too slow in 5 of 5"), ("flaky", "requests, and the baseline 0")]
    {
        let failure = app.daemon.deploy(&app.lease, &version(page, steps)).stderr;
        eprintln!("{page}: {}", failure.lines().find(|line| line.contains("metric 1")).unwrap_or_default());
        assert_contains(&failure, "metric 1 of its experiment failed");
        assert_contains(&failure, cause);
        await_stable_pods_alone();
    }

    let load = app.load();
    app.daemon.send(&app.lease, &version("v2", steps)).ok();
    let passed = app.await_step(1);
    let checks = &passed["metrics"][0]["checks"];
    assert!(checks["requests"].as_u64() >= Some(100) && checks["candidateErrors"] == 0, "{passed}");
    until("only the stable pods are left", || app.pods() == pods);
    let pages = load.finish();
    for side in ["web-baseline-", "web-candidate-"] {
        let count = pages.iter().filter(|page| page.starts_with(side)).count();
        eprintln!("{side} answered {count} of {} requests, of which none failed", pages.len());
        assert!(count > 0, "{side}");
    }
}

pub fn an_experiment_is_shown_and_a_real_prometheus_compares_its_sides() {
    let prometheus = Prometheus::start(&[]);
    // It is 2 for the candidate's pods, and 1 for any others.
    let query = "count(label_replace(vector(1),'a','b','none','')or(label_replace(label_replace(vector(1),'pods','$pods','none',''),'a','c','pods','.*candidate.*')unless(label_replace(vector(1),'pods','$pods','none',''))))";
    let flags = format!(
        r#"{FLAGS} --ingress-mode gateway-api {} --analysis-prometheus-url {} --analysis-queries {{"side":"{query}"}}"#,
        metadata_flags(),
        prometheus.url
    );
    let asks =
        "{job: {command: [sh, -c, 'until wget -qO- $LEASEHOLD_BASELINE | grep baseline; do sleep 1; done']}, count: 1}";
    let metrics = format!(
        "{{prometheus: side, maxIncrease: 100%}}, {{prometheus: side, maxIncrease: 0.5, dryRun: true}}, {asks}"
    );
    let steps = format!(
        "canary: [{{experiment: {{duration: 1h, weight: 25, analysis: [{metrics}]}}}}], background: {{analysis: [{{http: /, interval: 1s}}]}}"
    );
    let app = WebApp::on(Daemon::start(&flags), 8000, &version("v1", ""));
    let objects = app.objects();
    app.daemon.send(&app.lease, &version("v2", &steps)).ok();

    let rollout = eventually("every metric has been measured", || {
        let rollout = app.rollout_status()["services"][0].take();
        (rollout["metrics"][2]["passed"] == 1 && rollout["backgroundMetrics"][0]["passed"].as_u64() > Some(1))
            .then_some(rollout)
    });
    assert_eq!(rollout["experiment"], json!({"stage": "Running", "weight": 25, "baselinePods": 1, "candidatePods": 1}));
    let shown = app.daemon.run(&format!("rollout status {}", app.lease.id), "").ok();
    assert_contains(&shown, "experiment: Running; each side has 25% of the traffic");
    assert_contains(&shown, "0 passed, 1 failed (dry run); last: the candidate has 2, and the baseline 1");
    assert_contains(&shown, "background metric 1, HTTP check: ");

    let asks_router =
        |side: &str| fetch_from_node(&app.host, app.port, &[]).is_ok_and(|page| page.body.starts_with(side));
    until("the router knows both sides", || asks_router("web-baseline-") && asks_router("web-candidate-"));
    let pages = app.pages(400, "A: b");
    for side in ["web-baseline-", "web-candidate-"] {
        let count = pages.iter().filter(|page| page.starts_with(side)).count();
        assert!((60..=140).contains(&count), "{side} answered {count} of 400 requests");
    }

    let pods = SHARED.pods(&app.lease.namespace, "web");
    until("the metadata service tells the sides apart", || {
        let reply = SHARED.exec(&app.lease.namespace, name_of(&pods[0]), &format!("{ASK}/v1/peers")).if_ok();
        let peers = serde_json::from_str::<Value>(&reply.unwrap_or_default()).unwrap_or_default()["peers"].take();
        let places = peers
            .as_array()
            .into_iter()
            .flatten()
            .map(|peer| json!([peer["experiment"], peer["canary"], peer["rank"]]));
        places.collect::<Value>()
            == json!([[null, false, 0], [null, false, 1], ["baseline", false, 0], ["candidate", true, 0]])
    });

    app.rollout("abort");
    app.await_objects(&objects);
}
