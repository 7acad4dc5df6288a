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
    cluster::{client::Error, logs::LogOptions},
    observed::{lease::Observed, pod::Pod},
    status::summary,
};

/// Each followed pod holds a connection to the API server.
const MOST_FOLLOWED: usize = 100;

#[derive(Clone)]
pub(crate) struct Line {
    pub service: String,
    pub pod: String,
    pub text: String,
}

pub(crate) type Lines = BoxStream<'static, Result<Line, Error>>;

pub(crate) struct Reader {
    pub daemon: Arc<Daemon>,
    pub namespace: String,
    /// Empty for all.
    pub services: Vec<String>,
    pub options: LogOptions,
}

impl Reader {
    pub fn open(self) -> Result<Lines, Rejection> {
        let index = &self.daemon.cluster.index;
        let (changes, observed) = (index.subscribe(&self.namespace), index.lease(&self.namespace));
        if !self.options.follow || self.options.previous {
            let each: Vec<_> = self.pods(&observed).map(|pod| self.lines(pod, self.options.tail)).collect();
            return Ok(stream::iter(each).flatten().boxed());
        }
        if self.pods(&observed).count() > MOST_FOLLOWED {
            return Err(Rejection::NoRoom(format!(
                "at most {MOST_FOLLOWED} pods can be followed at once; name fewer services"
            )));
        }
        let mut follower = Follower { reader: self, changes, runs: HashMap::new(), streams: SelectAll::new() };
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
    fn lines(&self, pod: &Pod, tail: Option<u32>) -> Lines {
        let (cluster, namespace, options) =
            (self.daemon.cluster.clone(), self.namespace.clone(), LogOptions { tail, ..self.options });
        let empty =
            Line { service: pod.service.clone().unwrap_or_default(), pod: pod.name.clone(), text: String::new() };
        let opened = stream::once(async move {
            let lines = cluster.logs(&namespace, (&empty.pod, &empty.service), options).await;
            lines.map(|lines| lines.map_ok(move |text| Line { text, ..empty.clone() }))
        });
        // The pod or its container may have gone since we looked.
        let is_gone =
            |line: &Result<Line, Error>| line.as_ref().is_err_and(|error| matches!(error.code(), Some(400 | 404)));
        opened.try_flatten().filter(move |line| std::future::ready(!is_gone(line))).boxed()
    }
}

struct Follower {
    reader: Reader,
    changes: watch::Receiver<()>,
    /// By pod uid, the restart count of the run that was last opened.
    runs: HashMap<String, u32>,
    streams: SelectAll<Lines>,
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
        !matches!(summary::State::observed(&observed), None | Some(summary::State::Closed))
    }

    async fn next(&mut self) -> Option<Result<Line, Error>> {
        loop {
            tokio::select! {
                Some(line) = self.streams.next() => return Some(line),
                changed = self.changes.changed() => changed.ok().filter(|()| self.add_new_runs(None))?,
            }
        }
    }
}
