//! The logs of a lease's pods as one stream. Nothing is buffered: a client that stops reading stops the reading.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream, stream::SelectAll};
use tokio::sync::watch;
use tonic::Status;

use super::{
    service::{Items, unavailable},
    wire,
};
use crate::{
    cluster::logs::LogOptions,
    daemon::Daemon,
    diagnostic::quote,
    plan::{observed::Observed, pod::Pod, report},
};

/// Each followed pod holds a connection to the API server.
const MOST_FOLLOWED: usize = 100;

struct Reader {
    daemon: Arc<Daemon>,
    namespace: String,
    request: wire::LogsRequest,
}

pub(super) async fn open(daemon: Arc<Daemon>, request: wire::LogsRequest) -> Result<Items<wire::LogLine>, Status> {
    let (namespace, observed) = daemon.find(&request.lease).await?;
    let known = report::services(&observed);
    let exists = |name: &String| {
        known.iter().any(|(service, _)| service.name == *name) || observed.pods_of(name).next().is_some()
    };
    if let Some(unknown) = request.services.iter().find(|name| !exists(name)) {
        return Err(Status::not_found(format!(
            "the lease has no service {}; `leasehold status` lists them",
            quote(unknown)
        )));
    }
    let changes = daemon.cluster.index.subscribe(&namespace);
    let reader = Reader { daemon, namespace, request };
    if !reader.request.follow || reader.request.previous {
        let each: Vec<_> = reader.pods(&observed).map(|pod| reader.lines(pod, reader.request.tail)).collect();
        return Ok(stream::iter(each).flatten().boxed());
    }
    if reader.pods(&observed).count() > MOST_FOLLOWED {
        return Err(Status::resource_exhausted(format!(
            "at most {MOST_FOLLOWED} pods can be followed at once; name fewer services"
        )));
    }
    let mut follower = Follower { reader, changes, runs: HashMap::new(), streams: SelectAll::new() };
    follower.add_new_runs(follower.reader.request.tail);
    Ok(stream::unfold(follower, async |mut follower| Some((follower.next().await?, follower))).boxed())
}

impl Reader {
    fn pods<'a>(&'a self, observed: &'a Observed) -> impl Iterator<Item = &'a Pod> {
        let is_asked = |name: &String| self.request.services.is_empty() || self.request.services.contains(name);
        let has_output = |pod: &Pod| pod.started && (pod.restarts > 0 || !self.request.previous);
        observed
            .pods
            .values()
            .map(|pod| &**pod)
            .filter(move |pod| pod.service.as_ref().is_some_and(is_asked) && has_output(pod))
    }

    /// The request is made when the stream is first read.
    fn lines(&self, pod: &Pod, tail: Option<u32>) -> Items<wire::LogLine> {
        let (cluster, namespace) = (self.daemon.cluster.clone(), self.namespace.clone());
        let empty = wire::LogLine {
            service: pod.service.clone().unwrap_or_default(),
            pod: pod.name.clone(),
            line: String::new(),
        };
        let options = LogOptions { follow: self.request.follow, previous: self.request.previous, tail };
        let opened = stream::once(async move {
            let lines = cluster.logs(&namespace, (&empty.pod, &empty.service), options).await;
            lines.map(|lines| lines.map_ok(move |line| wire::LogLine { line, ..empty.clone() }))
        });
        let lines = opened.try_flatten().filter_map(async |line| match line {
            // The pod or its container has gone since we looked.
            Err(error) if matches!(error.code(), Some(400 | 404)) => None,
            line => Some(line.map_err(|error| unavailable(&error))),
        });
        lines.boxed()
    }
}

struct Follower {
    reader: Reader,
    changes: watch::Receiver<()>,
    /// By pod uid, the restart count of the run that was last opened.
    runs: HashMap<String, u32>,
    streams: SelectAll<Items<wire::LogLine>>,
}

impl Follower {
    /// False if the lease is gone.
    fn add_new_runs(&mut self, tail: Option<u32>) -> bool {
        let observed = self.reader.daemon.cluster.index.lease(&self.reader.namespace);
        self.runs.retain(|uid, _| observed.pods.values().any(|pod| pod.uid == *uid));
        for pod in self.reader.pods(&observed) {
            if self.streams.len() < MOST_FOLLOWED
                && self.runs.insert(pod.uid.clone(), pod.restarts) != Some(pod.restarts)
            {
                self.streams.push(self.reader.lines(pod, tail));
            }
        }
        !matches!(report::State::observed(&observed), None | Some(report::State::Closed))
    }

    async fn next(&mut self) -> Option<Result<wire::LogLine, Status>> {
        loop {
            tokio::select! {
                Some(line) = self.streams.next() => return Some(line),
                changed = self.changes.changed() => changed.ok().filter(|()| self.add_new_runs(None))?,
            }
        }
    }
}
