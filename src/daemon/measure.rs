//! Takes a plan's measurements beside the workers, so that a slow pod or query holds up no lease.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::future::join_all;

use super::Daemon;
use crate::{
    net::http_client::HttpClient,
    rollout::{
        analysis::{self, MeasurementResult},
        measurement::{Measurement, MeasurementTarget},
    },
};

const HTTP_DEADLINE: Duration = Duration::from_secs(10);

/// By id; `None` while it is being taken.
#[derive(Clone, Default)]
pub(super) struct Measurements(Arc<Mutex<HashMap<String, Option<MeasurementResult>>>>);

impl Measurements {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Option<MeasurementResult>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn taken(&self) -> HashMap<String, MeasurementResult> {
        self.lock().iter().filter_map(|(id, reading)| Some((id.clone(), reading.clone()?))).collect()
    }

    /// Starts those that are new, and forgets those that are no longer `wanted`.
    pub fn take(&self, daemon: &Daemon, namespace: &str, wanted: &[Measurement]) {
        let mut all = self.lock();
        all.retain(|id, _| wanted.iter().any(|measurement| measurement.id == *id));
        for Measurement { id, subject } in
            wanted.iter().filter(|it| !all.contains_key(&it.id)).cloned().collect::<Vec<_>>()
        {
            all.insert(id.clone(), None);
            let (readings, queue, namespace) = (self.clone(), daemon.queue.clone(), namespace.to_owned());
            let (client, prometheus) =
                (daemon.cluster.client.clone(), daemon.environment().settings.policies.prometheus.clone());
            tokio::spawn(async move {
                let reading = match subject {
                    MeasurementTarget::Http { pods, port, path } => {
                        let ask = async |pod| {
                            let answer =
                                tokio::time::timeout(HTTP_DEADLINE, client.status_of(&namespace, pod, port, &path))
                                    .await;
                            (pod, answer.unwrap_or(Ok(None)).map_err(|error| error.code().unwrap_or(0)))
                        };
                        analysis::of_answers(join_all(pods.iter().map(|pod| ask(pod.as_str()))).await)
                    }
                    MeasurementTarget::Query(query, metric) => match ask_prometheus(&prometheus, &query).await {
                        Some(reply) => analysis::of_query(&reply, &metric),
                        None => MeasurementResult::Error("the provider's Prometheus did not answer".into()),
                    },
                };
                readings.lock().entry(id).and_modify(|place| *place = Some(reading));
                queue.add(&namespace);
            });
        }
    }
}

async fn ask_prometheus(url: &str, query: &str) -> Option<serde_json::Value> {
    let query = form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
    let url = format!("{}/api/v1/query?{query}", url.trim_end_matches('/'));
    let answer = async { HttpClient::shared()?.exchange(http::Method::GET, &url, String::new()).await }.await;
    let (status, reply) = answer.inspect_err(|cause| tracing::warn!(cause, "cannot ask Prometheus")).ok()?;
    reply.filter(|_| status.is_success())
}
