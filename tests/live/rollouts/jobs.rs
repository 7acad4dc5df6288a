//! The provision, upgrade and close jobs of one lease, in order.

use serde_json::json;

use super::web_app::{WebApp, versions, web};
use crate::support::{assert_contains, cluster::SHARED, until};

pub fn jobs_run_once_in_order_and_a_failed_one_stops_the_update() {
    let job = |word: &str, then: &str| {
        format!("command: [sh, -c, 'until wget -qO- diary:8080/cgi-bin/add?{word}; do sleep 1; done; {then}']")
    };
    let diary = "mkdir -p /www/cgi-bin; printf '#!/bin/sh\\necho $QUERY_STRING >> /diary; echo' > /www/cgi-bin/add; \
        chmod +x /www/cgi-bin/add; trap exit TERM; httpd -f -p 8080 -h /www & wait";
    let version = |page: &str, upgrade: String| {
        let provision = job("provision", "");
        let close = job("close", "sleep 600");
        let mut services = web(
            page,
            &format!(
                "canary: [{{weight: 50}}], jobs: {{provision: [{{{provision}}}], upgrade: [{upgrade}], close: [{{{close}}}]}}"
            ),
        );
        services["diary"] = json!({"script": diary, "expose": [{"port": 8080, "to": [{"service": "web"}]}]});
        services
    };
    let app = WebApp::start("--close-jobs-deadline 20s", &version("v1", String::new()));
    let entries = || app.lease.shell("diary", "cat /diary").unwrap().replace('\n', " ");
    let load = app.load();
    let pods = app.pods();

    let failing = version("v2", format!("{{{}, retries: 1}}, {{{}}}", job("fails", "exit 3"), job("never", "")));
    assert_contains(&app.daemon.deploy(&app.lease, &failing).stderr, "the job web-upgrade-0-");
    assert_eq!((entries().as_str(), app.pods(), versions(&load.finish())), ("provision fails fails", pods, vec!["v1"]));

    let waits = job("second", "until wget -qO- diary:8080/go; do sleep 1; done");
    app.daemon
        .send(
            &app.lease,
            &version("v3", format!("{{{}, continueOnFailure: true}}, {{{waits}}}", job("first", "false"))),
        )
        .ok();
    until("the second job runs", || entries().ends_with("second"));
    app.daemon.stop("KILL");
    app.daemon.revive();
    app.lease.shell("diary", "touch /www/go").unwrap();
    app.watch().ok();
    app.lease.await_page("web", "v3");

    app.daemon.run(&format!("close {}", app.lease.id), "").ok();
    until("the close job runs", || entries().ends_with("close"));
    assert_eq!(entries(), "provision fails fails first second close");
    until("it is removed although the job goes on", || {
        SHARED.get(&format!("/api/v1/namespaces/{}", app.lease.namespace)).is_none()
    });
}
