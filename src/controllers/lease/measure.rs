//! Takes a plan's measurements beside the workers, so that a slow pod or query holds up no lease.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::future::join_all;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    cluster::client::KubeClient,
    daemon::{Daemon, queue::Queue},
    lease::LeaseNamespace,
    net::http_client::HttpClient,
    observed::priority::Priority,
    rollout::{
        analysis,
        comparison::{self, CHECKS_PER_MEASUREMENT},
        measurement::{HttpCheck, Measurement, MeasurementResult, MeasurementTarget, PodAnswer, Sides},
    },
};

const HTTP_DEADLINE: Duration = Duration::from_secs(10);
/// The least time from one pair of an experiment's checks to the next. Each check is a request to the API server.
const MIN_CHECK_SPACING: Duration = Duration::from_millis(50);
/// The time after which one measurement of an experiment starts no further check.
const MAX_COMPARISON_TIME: Duration = Duration::from_secs(30);

/// One lease's measurements by id, each with its result once it has been taken.
#[derive(Clone, Default)]
pub(super) struct Measurements(Arc<Mutex<HashMap<String, Option<MeasurementResult>>>>);

impl Measurements {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Option<MeasurementResult>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The results that are in, by id.
    pub fn results(&self) -> HashMap<String, MeasurementResult> {
        self.lock().iter().filter_map(|(id, result)| Some((id.clone(), result.clone()?))).collect()
    }
}

/// Takes measurements, each in a task of its own, and queues the lease when a result is in.
#[derive(Clone)]
pub(super) struct Measurer {
    client: KubeClient,
    queue: Arc<Queue>,
    prometheus_url: Arc<str>,
}

impl Measurer {
    pub fn new(daemon: &Daemon) -> Self {
        Self {
            client: daemon.cluster.client.clone(),
            queue: daemon.queue.clone(),
            prometheus_url: daemon.reader.environment().settings.policies.prometheus.as_str().into(),
        }
    }

    /// Starts the `wanted` measurements that are new, and forgets those that are no longer wanted.
    pub fn start(&self, measurements: &Measurements, namespace: &LeaseNamespace, wanted: &[Measurement]) {
        let mut known = measurements.lock();
        known.retain(|id, _| wanted.iter().any(|measurement| measurement.id == *id));
        for measurement in wanted {
            if !known.contains_key(&measurement.id) {
                known.insert(measurement.id.clone(), None);
                tokio::spawn(self.clone().take(measurement.clone(), namespace.clone(), measurements.clone()));
            }
        }
    }

    async fn take(
        self,
        Measurement { id, target: subject }: Measurement,
        namespace: LeaseNamespace,
        measurements: Measurements,
    ) {
        let without_prometheus = || MeasurementResult::Error("the provider's Prometheus did not answer".into());
        let result = match subject {
            MeasurementTarget::Http { pods, check } => {
                let requests = pods.iter().map(|pod| self.ask_pod(&namespace, pod, &check));
                let answers = pods.iter().map(String::as_str).zip(join_all(requests).await);
                analysis::judge_answers(answers.collect::<Vec<_>>())
            }
            MeasurementTarget::HttpComparison { pods, check, metric } => {
                comparison::judge_checks(&self.ask_both_sides(&namespace, &pods, &check).await, &metric)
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
        // It has no entry if the plan has stopped wanting it.
        if let Some(entry) = measurements.lock().get_mut(&id) {
            *entry = Some(result);
        }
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
    ) -> Vec<Sides<PodAnswer>> {
        let started_at = Instant::now();
        let mut answers = Vec::new();
        let pairs = pods.baseline.iter().cycle().zip(pods.candidate.iter().cycle());
        for (baseline, candidate) in pairs.take(CHECKS_PER_MEASUREMENT) {
            let (baseline, candidate, ()) = tokio::join!(
                self.ask_pod(namespace, baseline, check),
                self.ask_pod(namespace, candidate, check),
                sleep(MIN_CHECK_SPACING),
            );
            answers.push(Sides { baseline, candidate });
            if started_at.elapsed() >= MAX_COMPARISON_TIME {
                break;
            }
        }
        answers
    }

    async fn ask_prometheus(&self, query: &str) -> Option<Value> {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
        let url = format!("{}/api/v1/query?{query}", self.prometheus_url.trim_end_matches('/'));
        let answer = async { HttpClient::shared()?.exchange(http::Method::GET, &url, String::new()).await }.await;
        let answer = answer.map(|reply| (reply.status, reply.body));
        let (status, reply) = answer.inspect_err(|cause| tracing::warn!(%cause, "cannot ask Prometheus")).ok()?;
        if status.is_success() { reply } else { None }
    }
}
