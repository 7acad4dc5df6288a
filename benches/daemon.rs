//! The daemon on a real control plane, beside `kubectl apply --server-side`. Run by `scripts/bench daemon [LEASES...]`.
//!
//! Each measurement gets a new API server and etcd, with no controllers: they would compete for the same cores.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod support;

use std::{fmt::Write, fs, time::Instant};

use leasehold::{Builder, Document, Settings};
use support::{DOMAIN, WEB_SDL, daemon::Daemon, lease, median, milliseconds_each, plane::Plane, sizes_or};

/// Measures the seconds that kubectl takes to apply the objects of `count` leases, with or without Akash's records.
fn with_kubectl(count: usize, with_records: bool) -> f64 {
    let plane = Plane::start();
    drop(Daemon::start(&plane, &[]));
    let document = Document::parse(WEB_SDL.as_bytes()).unwrap();
    let settings = Settings::from_pairs([("deployment-ingress-domain", DOMAIN)]).unwrap();
    let mut objects = String::new();
    for id in (1..=count).map(lease) {
        let built = Builder::new(&id, &document.manifest().groups()[0], &settings).build().unwrap();
        let mut to_apply: Vec<_> = built.objects().collect();
        if with_records {
            to_apply.extend(built.records());
        }
        for object in to_apply {
            writeln!(objects, "{}", object.as_json()).unwrap();
        }
    }
    let file = plane.directory.join("objects.json");
    fs::write(&file, objects).unwrap();
    let start = Instant::now();
    plane.kubectl(&["apply", "--server-side", "-f", file.to_str().unwrap()]);
    start.elapsed().as_secs_f64()
}

/// Has the API server refuse every Deployment called `broken`, in a way that the daemon must keep retrying.
fn break_a_lease(plane: &Plane, daemon: &Daemon) {
    let policy = "
        {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: broken}, spec: {
          matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments], resourceNames: [broken]}]},
          validations: [{expression: 'false', reason: Forbidden}]}}\n---
        {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: broken}, spec: {
          policyName: broken, validationActions: [Deny]}}";
    let file = plane.directory.join("policy.yaml");
    fs::write(&file, format!("# YAML{policy}")).unwrap();
    plane.kubectl(&["apply", "-f", file.to_str().unwrap()]);
    // A policy takes a moment to be in force, so leases are sent until one fails.
    let mut dseqs = 1_000_000..;
    while daemon.metric("leasehold_reconcile_errors_total") == 0.0 {
        daemon.deploy_all(dseqs.by_ref().take(1), &WEB_SDL.replace("web", "broken"));
        daemon.await_idle();
    }
}

/// The median milliseconds from a deploy to its objects being applied.
fn latency(daemon: &Daemon, first: usize) -> f64 {
    let times: Vec<_> = (first..first + 31)
        .map(|dseq| {
            let start = Instant::now();
            daemon.deploy_and_await_objects(dseq, WEB_SDL);
            start.elapsed()
        })
        .collect();
    median(&times).as_secs_f64() * 1000.0
}

/// Prints the time, CPU and memory that the daemon takes for `count` leases, and for a restart with them.
#[expect(clippy::cast_precision_loss, reason = "the counts are small")]
fn with_the_daemon(count: usize) {
    let plane = Plane::start();
    let daemon = Daemon::start(&plane, &[]);
    let start = Instant::now();
    let cpu = daemon.cpu_seconds();
    daemon.deploy_all(1..=count, WEB_SDL);
    daemon.await_metric(r#"leasehold_operation_duration_seconds_count{action="create",kind="Ingress"}"#, count as f64);
    daemon
        .await_metric(r#"leasehold_operation_duration_seconds_count{action="create",kind="Deployment"}"#, count as f64);
    let applied = start.elapsed().as_secs_f64();
    daemon.await_idle();
    let cpu = daemon.cpu_seconds() - cpu;
    let peak = daemon.peak_mebibytes();
    println!(
        "  daemon: applied in {applied:.1} s ({:.1} ms a lease), {:.2} ms of its own CPU a lease, peak {peak} MiB",
        milliseconds_each(applied, count),
        milliseconds_each(cpu, count)
    );

    drop(daemon);
    let start = Instant::now();
    let daemon = Daemon::start(&plane, &[]);
    let ready = start.elapsed().as_secs_f64();
    daemon.await_metric("leasehold_reconcile_duration_seconds_count", count as f64);
    println!(
        "  after kill -9: ready and leading in {ready:.2} s, every lease checked in {:.2} s, peak {} MiB",
        start.elapsed().as_secs_f64(),
        daemon.peak_mebibytes()
    );

    let healthy = latency(&daemon, count + 1);
    break_a_lease(&plane, &daemon);
    println!("  one more lease: {healthy:.0} ms; beside a broken one: {:.0} ms", latency(&daemon, count + 100));
}

fn main() {
    for count in sizes_or(&[100, 1000, 3000]) {
        println!("{count} leases");
        with_the_daemon(count);
        if count <= 1000 {
            println!(
                "  kubectl: {:.1} s; with Akash's records too: {:.1} s",
                with_kubectl(count, false),
                with_kubectl(count, true)
            );
        }
    }
}
