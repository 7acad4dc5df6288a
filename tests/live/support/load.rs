//! Requests from the outside host, one after another, until it is stopped.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use super::{outside::fetch_from_node, until};

const PAUSE: Duration = Duration::from_millis(50);
const FAILED: &str = "FAILED";

/// A steady stream of requests, which goes on until it is dropped.
pub struct Load {
    pages: Arc<Mutex<Vec<String>>>,
}

impl Load {
    /// Starts the requests, and waits for the first. Each target is a hostname and a port of the node.
    pub fn start(targets: &[(&str, u64)]) -> Self {
        let targets: Vec<(String, u64)> = targets.iter().map(|(host, port)| ((*host).to_owned(), *port)).collect();
        let load = Self { pages: Arc::default() };
        let pages = Arc::downgrade(&load.pages);
        thread::spawn(move || {
            while let Some(pages) = pages.upgrade() {
                for (host, port) in &targets {
                    let page = match fetch_from_node(host, *port, &[]) {
                        Ok(page) => page.body,
                        Err(cause) => format!("{FAILED}: {cause}"),
                    };
                    pages.lock().unwrap().push(page);
                }
                thread::sleep(PAUSE);
            }
        });
        until("the load runs", || !load.pages().is_empty());
        load
    }

    /// The body of each reply so far. A failed request gives `FAILED` and its cause.
    pub fn pages(&self) -> Vec<String> {
        self.pages.lock().unwrap().clone()
    }

    /// Lets some more requests pass, asserts that none has failed, and gives every page that came.
    #[track_caller]
    pub fn finish(self) -> Vec<String> {
        let count = self.pages().len();
        until("more pages have come", || self.pages().len() > count + 10);
        let pages = self.pages();
        let runs: Vec<_> = pages.chunk_by(String::eq).map(|run| format!("{} x {}", run.len(), run[0])).collect();
        assert!(pages.iter().all(|page| !page.starts_with(FAILED)), "requests failed: {}", runs.join(", "));
        pages
    }
}
