//! Takes a plan's measurements beside the workers, so that a slow pod or query holds up no lease.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::join_all;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cluster::client::KubeClient,
    daemon::{Daemon, queue::Queue},
    lease::LeaseNamespace,
    net::prometheus,
    observed::priority::Priority,
    rollout::{
        analysis,
        comparison::{self, CHECKS_PER_MEASUREMENT},
        measurement::{HttpCheck, Measurement, MeasurementResult, MeasurementTarget, PodAnswer, Sides},
    },
};

const HTTP_DEADLINE: Duration = Duration::from_secs(10);
/// The least time between two pairs of checks in one lease's experiments. Each check is a request to the API server.
const LEASE_CHECK_SPACING: Duration = Duration::from_millis(50);
/// The same in all experiments together.
const DAEMON_CHECK_SPACING: Duration = Duration::from_millis(20);
/// The time after which one measurement of an experiment starts no further check.
const MAX_COMPARISON_TIME: Duration = Duration::from_secs(30);

/// Lets its callers through in the order that they came, each after a wait of its own.
#[derive(Clone, Default)]
struct Turnstile(Arc<tokio::sync::Mutex<()>>);

impl Turnstile {
    async fn pass_after(&self, wait: impl Future<Output = ()>) {
        let _turn = self.0.lock().await;
        wait.await;
    }
}

/// A measurement that has been started. Dropping it stops its task.
struct Started {
    result: Arc<OnceLock<MeasurementResult>>,
    _task: AbortOnDropHandle<()>,
}

/// One lease's measurements.
#[derive(Default)]
pub(super) struct Measurements {
    by_id: HashMap<String, Started>,
    checks: Turnstile,
}

impl Measurements {
    /// The results that are in, by id.
    pub fn results(&self) -> HashMap<String, MeasurementResult> {
        self.by_id.iter().filter_map(|(id, started)| Some((id.clone(), started.result.get()?.clone()))).collect()
    }
}

/// Takes measurements, each in a task of its own, and queues the lease when a result is in.
#[derive(Clone)]
pub(super) struct Measurer {
    client: KubeClient,
    queue: Arc<Queue>,
    prometheus_url: Arc<str>,
    checks: Turnstile,
}

impl Measurer {
    pub fn new(daemon: &Daemon) -> Self {
        Self {
            client: daemon.cluster.client.clone(),
            queue: daemon.queue.clone(),
            prometheus_url: daemon.reader.environment().settings.policies.prometheus.as_str().into(),
            checks: Turnstile::default(),
        }
    }

    /// Starts the `wanted` measurements that are new, and stops those that are no longer wanted.
    pub fn start(&self, measurements: &mut Measurements, namespace: &LeaseNamespace, wanted: &[Measurement]) {
        measurements.by_id.retain(|id, _| wanted.iter().any(|measurement| measurement.id == *id));
        for Measurement { id, target } in wanted {
            measurements.by_id.entry(id.clone()).or_insert_with(|| {
                let result = Arc::new(OnceLock::new());
                let work =
                    self.clone().take(target.clone(), namespace.clone(), measurements.checks.clone(), result.clone());
                Started { result, _task: AbortOnDropHandle::new(tokio::spawn(work)) }
            });
        }
    }

    async fn take(
        self,
        subject: MeasurementTarget,
        namespace: LeaseNamespace,
        lease_checks: Turnstile,
        slot: Arc<OnceLock<MeasurementResult>>,
    ) {
        let without_prometheus = || MeasurementResult::Error("the provider's Prometheus did not answer".into());
        let result = match subject {
            MeasurementTarget::Http { pods, check } => {
                let requests = pods.iter().map(|pod| self.ask_pod(&namespace, pod, &check));
                let answers = pods.iter().map(String::as_str).zip(join_all(requests).await);
                analysis::judge_answers(answers.collect::<Vec<_>>())
            }
            MeasurementTarget::HttpComparison { pods, check, metric } => {
                comparison::judge_checks(&self.ask_both_sides(&namespace, &pods, &check, &lease_checks).await, &metric)
            }
            MeasurementTarget::Query(query, metric) => match self.ask_prometheus(&query).await {
                Some(reply) => analysis::judge_query(&reply, &metric),
                None => without_prometheus(),
            },
            MeasurementTarget::QueryComparison(queries, metric) => {
                match tokio::join!(self.ask_prometheus(&queries.baseline), self.ask_prometheus(&queries.candidate)) {
                    (Some(baseline), Some(candidate)) => {
                        analysis::judge_queries(Sides { baseline: &baseline, candidate: &candidate }, &metric)
                    }
                    _ => without_prometheus(),
                }
            }
        };
        slot.get_or_init(|| result);
        self.queue.add(&namespace, Priority::Command);
    }

    /// Sends `check` to a pod. An answer that does not come in time counts as none.
    async fn ask_pod(&self, namespace: &LeaseNamespace, pod: &str, check: &HttpCheck) -> PodAnswer {
        let answer = timeout(HTTP_DEADLINE, self.client.check_pod(namespace, pod, check)).await;
        answer.unwrap_or(Ok(None)).map_err(|error| error.code().unwrap_or(0))
    }

    /// Sends `check` to each side's pods in turn. The two sides are asked at the same moment, so that whatever slows the
    /// way to them slows both.
    async fn ask_both_sides(
        &self,
        namespace: &LeaseNamespace,
        pods: &Sides<Vec<String>>,
        check: &HttpCheck,
        lease_checks: &Turnstile,
    ) -> Vec<Sides<PodAnswer>> {
        let started_at = Instant::now();
        let mut answers = Vec::new();
        let pairs = pods.baseline.iter().cycle().zip(pods.candidate.iter().cycle());
        for (baseline, candidate) in pairs.take(CHECKS_PER_MEASUREMENT) {
            // A lease has one place in the daemon's queue, however many experiments it runs.
            let turns = async {
                tokio::join!(
                    sleep(LEASE_CHECK_SPACING),
                    self.checks.pass_after(async { sleep(DAEMON_CHECK_SPACING).await })
                );
            };
            lease_checks.pass_after(turns).await;
            let (baseline, candidate) =
                tokio::join!(self.ask_pod(namespace, baseline, check), self.ask_pod(namespace, candidate, check));
            answers.push(Sides { baseline, candidate });
            if started_at.elapsed() >= MAX_COMPARISON_TIME {
                break;
            }
        }
        answers
    }

    async fn ask_prometheus(&self, query: &str) -> Option<Value> {
        let answer = prometheus::query(&self.prometheus_url, query).await;
        let reply = answer.inspect_err(|cause| tracing::warn!(%cause, "cannot ask Prometheus")).ok()?;
        if !reply.status().is_success() {
            return None;
        }
        serde_json::from_slice(reply.body()).ok().filter(Value::is_object)
    }
}
