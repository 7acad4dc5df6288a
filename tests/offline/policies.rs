//! What `LEASEHOLD_POLICY` does to a service's objects, and what is refused of it.

use serde_json::{Value, json};

use crate::support::{DOMAIN, assert_contains, build, refusal};

/// A `web` service with this policy.
fn web(policy: &str) -> Value {
    json!({"web": {"env": ["A=b", format!("LEASEHOLD_POLICY={policy}")]}})
}

#[test]
fn steps_and_jobs_leave_the_objects_as_they_are_with_no_policy() {
    let objects = |services: &Value| {
        build(services, &[DOMAIN]).0.objects().map(|object| object.as_json().clone()).collect::<Vec<_>>()
    };
    let plain = objects(&json!({"web": {"env": ["A=b"]}}));
    let policies = [
        "",
        "{canary: [{weight: 20}, {pause: 10m}]}",
        r#"{"blueGreen": {"promote": "manual"}}"#,
        "jobs: {upgrade: [{command: [true]}]}",
    ];
    for policy in policies {
        assert_eq!(objects(&web(policy)), plain, "{policy}");
    }
}

#[test]
fn probes_drain_and_spread_reach_the_pod() {
    let policy = "{readiness: {http: /up, period: 2s}, liveness: {exec: [check, $(A), 5]}, startup: {grpc: 9, failures: 30}, drain: 5s, spread: replicas}";
    let built = build(&web(policy), &[DOMAIN]);
    let pod = built.pod("web");
    let container = built.container("web");
    assert_eq!(container["readinessProbe"], json!({"httpGet": {"path": "/up", "port": 80}, "periodSeconds": 2}));
    assert_eq!(container["livenessProbe"], json!({"exec": {"command": ["check", "$$(A)", "5"]}}));
    assert_eq!(container["startupProbe"], json!({"grpc": {"port": 9}, "failureThreshold": 30}));
    assert_eq!(
        [&container["lifecycle"]["preStop"]["sleep"]["seconds"], &pod["terminationGracePeriodSeconds"]],
        [5, 35]
    );
    assert_eq!(pod["topologySpreadConstraints"][0]["whenUnsatisfiable"], "ScheduleAnyway");
}

#[test]
fn the_operators_default_serves_only_a_service_with_none() {
    let drain = |services: &Value| {
        build(services, &[("deployment-default-policy", "{drain: 7s}")]).container("web")["lifecycle"].is_object()
    };
    assert_eq!([drain(&json!({"web": {}})), drain(&web("{}"))], [true, false]);
}

#[test]
fn a_faulty_policy_is_refused_with_its_cause() {
    let long = format!("{{readiness: {{http: /{}}}}}", "a".repeat(9000));
    let in_experiment =
        |key: &str| format!("canary: [{{experiment: {{duration: 1m, analysis: [{{http: /, {key}}}]}}}}]");
    let cases = [
        ("{canery: []}", "`canery` is not a key"),
        ("{canary: [", "cannot be read"),
        (&long, "longer than 8 KiB"),
        ("{canary: [{weight: 5}, {weight: 101}]}", "at `canary[1]`: a `weight` is over 100"),
        ("{canary: [{pause: soon}]}", "`canary[0].pause` must be a duration or `manual`"),
        ("{canary: [{pause: 2days}]}", "take too long"),
        ("{canary: [{mirror: true}]}", "cannot `mirror`"),
        (r#"{canary: [{header: {name: a, value: "b\"; deny"}}]}"#, "not two plain words"),
        ("{canary: [{analysis: [{prometheus: up, min: 1}]}]}", "there is no query `up`"),
        ("{canary: [{analysis: [{http: 'http://example.com/'}]}]}", "at `canary[0].analysis[0]`: `http` is not a path"),
        ("{canary: [{experiment: {}}]}", "`canary[0].experiment` is missing `duration`"),
        ("{canary: [{experiment: {duration: 2days}}]}", "take too long"),
        ("{canary: [{experiment: {duration: 1m, replicas: 0}}]}", "has no time or no pods"),
        ("{canary: [{experiment: {duration: 1m, weight: 5}}]}", "cannot split traffic three ways"),
        ("{canary: [{weight: 50}, {experiment: {duration: 1m, weight: 26}}]}", "a `weight` of up to 25"),
        ("{canary: [{analysis: [{http: /, maxErrorIncrease: 1%}]}]}", "go with `http` in an `experiment`"),
        (&in_experiment("maxIncrease: 1%"), "go with `prometheus` in an `experiment`"),
        (&in_experiment("maxLatencyIncrease: 20"), "has no unit"),
        (&in_experiment("maxErrorIncrease: 101%"), "is not a percentage"),
        (&in_experiment("maxErrorIncrease: -1"), "`canary[0].experiment.analysis[0].maxErrorIncrease` has a value"),
        (&in_experiment("maxLatencyIncrease: NaN%"), "as in `maxLatencyIncrease: 20%`"),
        (&in_experiment("failureLimit: 1"), "have no `failureLimit`"),
        ("{background: {analysis: [{http: /}]}}", "needs a canary"),
        ("{canary: [], background: {analysis: []}}", "has no metric"),
        ("{canary: [{weight: 5}], background: {fromStep: 0, analysis: [{http: /}]}}", "from 1 to 1"),
        ("{canary: [], surge: 1}", "more than one way"),
        ("{readiness: {http: /, tcp: 80}}", "does not say how to probe"),
        ("{jobs: {close: [{command: [a], deadline: 1h}]}}", "`deadline` is out of range"),
    ];
    for (policy, cause) in cases {
        assert_contains(&refusal(&web(policy), &[DOMAIN]), cause);
    }
}

#[test]
fn aliases_in_a_policy_may_repeat_a_probe_and_may_not_multiply() {
    let built = build(&web("{readiness: &probe {http: /up}, liveness: *probe}"), &[DOMAIN]);
    assert_eq!(built.container("web")["livenessProbe"]["httpGet"]["path"], "/up");
    let [ones, a, b] = ["1,", "*a ,", "*b ,"].map(|item| item.repeat(30));
    let bomb = format!("canary: [&a [{ones}], &b [{a}], [{b}]]");
    assert_contains(&refusal(&web(&bomb), &[DOMAIN]), "its aliases expand to too much");
}
