//! Canaries that an analysis judges.

use super::web_app::{FLAGS, WebApp, web, with};
use crate::support::{assert_contains, cluster::SHARED, daemon::Daemon, prometheus::Prometheus};

pub fn analysis_aborts_a_version_that_answers_500() {
    let script = "mkdir -p /www/cgi-bin; cd /www/cgi-bin; \
        printf '#!/bin/sh\\nprintf \"Status: %s X\\\\r\\\\n\\\\r\\\\n%s\\\\n\"' $PAGE $PAGE > index.cgi; chmod +x index.cgi; \
        trap exit TERM; httpd -f -p 8080 -h /www & wait";
    let steps = "canary: [{weight: 30}, {analysis: [{http: /, count: 3, interval: 1s, failureLimit: 1}]}]";
    let version = |status| with(with(web(status, steps), "script", script), "count", 2);
    let app = WebApp::start("", &version("200"));
    let objects = app.objects();
    let pods = app.pods();

    let refusal = app.daemon.deploy(&app.lease, &version("500")).stderr;
    assert_contains(&refusal, "metric 1 of its analysis failed: pod web-canary-");
    assert_contains(&refusal, "answered 500");
    app.watch();
    assert_eq!((app.objects(), app.pods(), app.share("200", 50, "A: b")), (objects.clone(), pods.clone(), 50));

    assert_eq!(app.rollout("retry")["revision"], 3);
    assert_contains(&app.watch().stderr, "answered 500");
    assert_eq!((app.objects(), app.pods()), (objects, pods));
}

pub fn a_job_and_a_real_prometheus_judge_a_canary() {
    let prometheus = Prometheus::start(&[]);
    let url = &prometheus.url;
    let queries = r#"{"one":"absent(up{namespace='$namespace',pod=~'$pods'})","none":"up{job='$service'}"}"#;
    let flags = format!(
        "{FLAGS} --ingress-mode gateway-api --router-mirrors --analysis-prometheus-url {url} --analysis-queries {queries}"
    );
    let app = WebApp::on(Daemon::start(&flags), 8000, &web("v1", ""));
    let objects = app.objects();
    let no_data = web("v2", "canary: [{analysis: [{prometheus: none, max: 1, interval: 1s}]}]");
    assert_contains(&app.daemon.deploy(&app.lease, &no_data).stderr, "the query gave no data");

    let asks = "{job: {command: [sh, -c, 'until wget -qO- $LEASEHOLD_CANARY | grep v3; do sleep 1; done']}}";
    let metrics = format!("{asks}, {{prometheus: one, min: 1}}, {{prometheus: one, max: 0, dryRun: true}}");
    let steps = web("v3", &format!("canary: [{{mirror: true}}, {{analysis: [{metrics}]}}, {{pause: manual}}]"));
    app.daemon.send(&app.lease, &steps).ok();
    assert_eq!(app.await_step(2)["metrics"][1]["passed"], 1);
    let metrics = app.daemon.run(&format!("rollout status {}", app.lease.id), "").ok();
    assert_contains(&metrics, "1 of 1 passed, 0 failed; last: its job passed");
    assert_contains(&metrics, "0 of 1 passed, 1 failed (dry run); last: 1 is out of range");
    // The test's router cannot mirror, so only the API server judges the route.
    let route = &SHARED.list(&app.lease.path("gateway.networking.k8s.io/v1 httproutes"))[0];
    assert_eq!(route["spec"]["rules"][0]["filters"][0]["requestMirror"]["backendRef"]["name"], "web-canary");
    app.rollout("promote --full");
    app.watch().ok();
    app.await_objects(&objects);
}
