//! Requests from the outside host, one after another, until it is stopped.

use std::{fs, process::Stdio};

use super::{
    NODE,
    process::{Running, cluster_script},
    until,
};

pub struct Load {
    process: Running,
    directory: tempfile::TempDir,
}

impl Load {
    /// Each target is a host and a port of the node.
    pub fn start(targets: &[(&str, u64)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let fetch = |(host, port): &(&str, u64)| {
            format!("timeout 10 busybox wget -qO- --header 'Host: {host}' http://{NODE}:{port}/ 2>&1 || echo FAILED;")
        };
        let (fetches, place) = (targets.iter().map(fetch).collect::<String>(), directory.path().display());
        let script =
            format!("while [ -d {place} ] && [ ! -e {place}/stop ]; do {fetches} sleep 0.05; done > {place}/pages");
        let load = Self {
            process: Running(
                cluster_script().args(["outside", "sh", "-c", &script]).stdin(Stdio::null()).spawn().unwrap(),
            ),
            directory,
        };
        until("the load runs", || !load.pages().is_empty());
        load
    }

    pub fn pages(&self) -> Vec<String> {
        fs::read_to_string(self.directory.path().join("pages")).unwrap_or_default().lines().map(Into::into).collect()
    }

    /// Every page that came. No request may have failed.
    #[track_caller]
    pub fn finish(mut self) -> Vec<String> {
        let count = self.pages().len();
        until("more pages have come", || self.pages().len() > count + 10);
        fs::write(self.directory.path().join("stop"), "").unwrap();
        self.process.0.wait().unwrap();
        let pages = self.pages();
        let failures: Vec<_> =
            pages.iter().enumerate().filter(|(_, page)| page.starts_with("wget") || *page == "FAILED").collect();
        assert!(failures.is_empty(), "of {} requests: {failures:?}", pages.len());
        pages
    }
}
