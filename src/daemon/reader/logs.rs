//! The logs of a lease's pods as one stream. Nothing is buffered: a client that stops reading stops the reading.

use std::collections::HashMap;

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream, SelectAll},
};
use tokio::sync::watch;

use super::Reader;
use crate::{
    base::rejection::Rejection,
    cluster::{client::KubeError, pods::logs::LogOptions},
    lease::LeaseNamespace,
    manifest::service::ServiceName,
    observed::{lease::Observed, pod::Pod},
    status::summary::LeaseState,
};

/// The most pods that one request may follow. Each holds a connection to the API server.
const MAX_FOLLOWED_PODS: usize = 100;

/// One line of a pod's output.
#[derive(Clone)]
pub(crate) struct LogLine {
    pub service: String,
    pub pod: String,
    pub text: String,
}

pub(crate) type LogLines = BoxStream<'static, Result<LogLine, KubeError>>;

/// A request for the logs of one lease.
pub(crate) struct LogReader {
    pub reader: Reader,
    pub namespace: LeaseNamespace,
    /// The services to read. Empty means all.
    pub services: Vec<ServiceName>,
    pub options: LogOptions,
}

impl LogReader {
    /// Starts the stream. If the options say to follow, it also picks up pods that start later.
    pub fn open(self) -> Result<LogLines, Rejection> {
        let changes = self.reader.index().subscribe(&self.namespace);
        let observed = self.reader.index().lease(&self.namespace);
        if !self.options.follow || self.options.previous {
            let each: Vec<_> = self.pods(&observed).map(|pod| self.lines(pod, self.options.tail)).collect();
            return Ok(stream::iter(each).flatten().boxed());
        }
        if self.pods(&observed).count() > MAX_FOLLOWED_PODS {
            return Err(Rejection::OverLimit(format!(
                "at most {MAX_FOLLOWED_PODS} pods can be followed at once; name fewer services"
            )));
        }
        let tail = self.options.tail;
        let mut follower = LogFollower { request: self, changes, restarts: HashMap::new(), streams: SelectAll::new() };
        follower.follow_new_containers(&observed, tail);
        Ok(stream::unfold(follower, async |mut follower| Some((follower.next().await?, follower))).boxed())
    }

    /// The pods of the requested services that have output to read.
    pub fn pods<'a>(&'a self, observed: &'a Observed) -> impl Iterator<Item = &'a Pod> {
        let is_requested = |name: &ServiceName| self.services.is_empty() || self.services.contains(name);
        let has_output = |pod: &Pod| pod.started && (pod.restarts > 0 || !self.options.previous);
        let pods = observed.pods.values().map(|pod| &**pod);
        pods.filter(move |pod| pod.service.as_ref().is_some_and(is_requested) && has_output(pod))
    }

    /// One pod's lines. The request to the API server is made when the stream is first read.
    fn lines(&self, pod: &Pod, tail: Option<u32>) -> LogLines {
        let cluster = self.reader.cluster.clone();
        let namespace = self.namespace.clone();
        let options = LogOptions { tail, ..self.options };
        let service = pod.service.clone().unwrap_or_default();
        let pod = pod.name.clone();
        let opened = stream::once(async move {
            let lines = cluster.logs(&namespace, &pod, &service, options).await?;
            Ok::<_, KubeError>(lines.map_ok(move |text| LogLine {
                service: service.to_string(),
                pod: pod.clone(),
                text,
            }))
        });
        // The pod or its container may have gone since we looked.
        let is_gone = |line: &Result<LogLine, KubeError>| {
            line.as_ref().is_err_and(|error| matches!(error.code(), Some(400 | 404)))
        };
        opened.try_flatten().filter(move |line| std::future::ready(!is_gone(line))).boxed()
    }
}

/// Follows a lease's pods as they come, restart and go.
struct LogFollower {
    request: LogReader,
    changes: watch::Receiver<()>,
    /// Each followed pod's restart count when its log was last opened, by uid.
    restarts: HashMap<String, u32>,
    streams: SelectAll<LogLines>,
}

impl LogFollower {
    /// Opens the log of each container that has started since the last call.
    fn follow_new_containers(&mut self, observed: &Observed, tail: Option<u32>) {
        self.restarts.retain(|uid, _| observed.pods.values().any(|pod| pod.uid == *uid));
        for pod in self.request.pods(observed) {
            let is_followed = self.restarts.get(&pod.uid) == Some(&pod.restarts);
            if !is_followed && self.streams.len() < MAX_FOLLOWED_PODS {
                self.restarts.insert(pod.uid.clone(), pod.restarts);
                self.streams.push(self.request.lines(pod, tail));
            }
        }
    }

    /// The next line of any pod. `None` once the lease is gone.
    async fn next(&mut self) -> Option<Result<LogLine, KubeError>> {
        loop {
            tokio::select! {
                Some(line) = self.streams.next() => return Some(line),
                changed = self.changes.changed() => changed.ok()?,
            }
            let observed = self.request.reader.index().lease(&self.request.namespace);
            if matches!(LeaseState::observed(&observed), None | Some(LeaseState::Closed)) {
                return None;
            }
            self.follow_new_containers(&observed, None);
        }
    }
}
