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
            let wget = format!("timeout 10 busybox wget -qO- --header 'Host: {host}' http://{NODE}:{port}/");
            format!(r#"page=$({wget} 2>&1) || page="FAILED: ${{page:-timed out}}"; echo "$page";"#)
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
        let runs: Vec<_> = pages.chunk_by(String::eq).map(|run| format!("{} x {}", run.len(), run[0])).collect();
        assert!(pages.iter().all(|page| !page.starts_with("FAILED")), "requests failed: {}", runs.join(", "));
        pages
    }
}
