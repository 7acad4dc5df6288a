//! The logs of a lease's pods as one stream. Nothing is buffered: a client that stops reading stops the reading.

use std::{collections::HashMap, sync::Arc};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream, SelectAll},
};
use tokio::sync::watch;

use super::Daemon;
use crate::{
    base::rejection::Rejection,
    cluster::{client::KubeError, logs::LogOptions},
    observed::{lease::Observed, pod::Pod},
    status::summary,
};

/// Each followed pod holds a connection to the API server.
const MAX_FOLLOWED_PODS: usize = 100;

#[derive(Clone)]
pub(crate) struct LogLine {
    pub service: String,
    pub pod: String,
    pub text: String,
}

pub(crate) type LogLines = BoxStream<'static, Result<LogLine, KubeError>>;

pub(crate) struct LogReader {
    pub daemon: Arc<Daemon>,
    pub namespace: String,
    /// Empty for all.
    pub services: Vec<String>,
    pub options: LogOptions,
}

impl LogReader {
    pub fn open(self) -> Result<LogLines, Rejection> {
        let index = &self.daemon.cluster.index;
        let (changes, observed) = (index.subscribe(&self.namespace), index.lease(&self.namespace));
        if !self.options.follow || self.options.previous {
            let each: Vec<_> = self.pods(&observed).map(|pod| self.lines(pod, self.options.tail)).collect();
            return Ok(stream::iter(each).flatten().boxed());
        }
        if self.pods(&observed).count() > MAX_FOLLOWED_PODS {
            return Err(Rejection::NoRoom(format!(
                "at most {MAX_FOLLOWED_PODS} pods can be followed at once; name fewer services"
            )));
        }
        let mut follower = LogFollower { reader: self, changes, runs: HashMap::new(), streams: SelectAll::new() };
        follower.add_new_runs(follower.reader.options.tail);
        Ok(stream::unfold(follower, async |mut follower| Some((follower.next().await?, follower))).boxed())
    }

    /// Those that have output.
    pub fn pods<'a>(&'a self, observed: &'a Observed) -> impl Iterator<Item = &'a Pod> {
        let is_asked = |name: &String| self.services.is_empty() || self.services.contains(name);
        let has_output = |pod: &Pod| pod.started && (pod.restarts > 0 || !self.options.previous);
        observed
            .pods
            .values()
            .map(|pod| &**pod)
            .filter(move |pod| pod.service.as_ref().is_some_and(is_asked) && has_output(pod))
    }

    /// The request is made when the stream is first read.
    fn lines(&self, pod: &Pod, tail: Option<u32>) -> LogLines {
        let (cluster, namespace, options) =
            (self.daemon.cluster.clone(), self.namespace.clone(), LogOptions { tail, ..self.options });
        let empty =
            LogLine { service: pod.service.clone().unwrap_or_default(), pod: pod.name.clone(), text: String::new() };
        let opened = stream::once(async move {
            let lines = cluster.logs(&namespace, (&empty.pod, &empty.service), options).await;
            lines.map(|lines| lines.map_ok(move |text| LogLine { text, ..empty.clone() }))
        });
        // The pod or its container may have gone since we looked.
        let is_gone = |line: &Result<LogLine, KubeError>| {
            line.as_ref().is_err_and(|error| matches!(error.code(), Some(400 | 404)))
        };
        opened.try_flatten().filter(move |line| std::future::ready(!is_gone(line))).boxed()
    }
}

struct LogFollower {
    reader: LogReader,
    changes: watch::Receiver<()>,
    /// By pod uid, the restart count of the run that was last opened.
    runs: HashMap<String, u32>,
    streams: SelectAll<LogLines>,
}

impl LogFollower {
    /// False if the lease is gone.
    fn add_new_runs(&mut self, tail: Option<u32>) -> bool {
        let observed = self.reader.daemon.cluster.index.lease(&self.reader.namespace);
        self.runs.retain(|uid, _| observed.pods.values().any(|pod| pod.uid == *uid));
        for pod in self.reader.pods(&observed) {
            if self.streams.len() < MAX_FOLLOWED_PODS
                && self.runs.insert(pod.uid.clone(), pod.restarts) != Some(pod.restarts)
            {
                self.streams.push(self.reader.lines(pod, tail));
            }
        }
        !matches!(summary::LeaseState::observed(&observed), None | Some(summary::LeaseState::Closed))
    }

    async fn next(&mut self) -> Option<Result<LogLine, KubeError>> {
        loop {
            tokio::select! {
                Some(line) = self.streams.next() => return Some(line),
                changed = self.changes.changed() => changed.ok().filter(|()| self.add_new_runs(None))?,
            }
        }
    }
}
