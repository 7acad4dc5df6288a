//! Takes a plan's measurements beside the workers, so that a slow pod or query holds up no lease.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::future::join_all;
use serde_json::Value;

use crate::{
    cluster::client::KubeClient,
    daemon::{Daemon, queue::Queue},
    lease::LeaseNamespace,
    net::http_client::HttpClient,
    observed::priority::Priority,
    rollout::{
        analysis::{self, MeasurementResult},
        measurement::{Measurement, MeasurementTarget},
    },
};

const HTTP_DEADLINE: Duration = Duration::from_secs(10);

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
        let result = match subject {
            MeasurementTarget::Http { pods, port, path } => {
                let requests = pods.iter().map(|pod| self.http_status(&namespace, pod, port, &path));
                let answers = pods.iter().map(String::as_str).zip(join_all(requests).await);
                analysis::judge_answers(answers.collect::<Vec<_>>())
            }
            MeasurementTarget::Query(query, metric) => match self.ask_prometheus(&query).await {
                Some(reply) => analysis::judge_query(&reply, &metric),
                None => MeasurementResult::Error("the provider's Prometheus did not answer".into()),
            },
        };
        // It has no entry if the plan has stopped wanting it.
        if let Some(entry) = measurements.lock().get_mut(&id) {
            *entry = Some(result);
        }
        self.queue.add(&namespace, Priority::Command);
    }

    /// The HTTP status that a pod answers with, if it answers in time. The error is the API server's own status code.
    async fn http_status(
        &self,
        namespace: &LeaseNamespace,
        pod: &str,
        port: u16,
        path: &str,
    ) -> Result<Option<http::StatusCode>, u16> {
        let answer = tokio::time::timeout(HTTP_DEADLINE, self.client.status_of(namespace, pod, port, path)).await;
        answer.unwrap_or(Ok(None)).map_err(|error| error.code().unwrap_or(0))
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
