//! What runs beside a tenant's container to keep a policy's `files`: it asks the metadata service, and writes them.
//!
//! A pod is not ready while its sidecar is down, so no failure ends it. The files stay as they are, and it asks again.

mod reply;

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    time::Duration,
};

use http::{HeaderValue, StatusCode, header};
use reply::FilesReply;
use reqwest::Client;
use tempfile::NamedTempFile;
use tokio::time::sleep;

use crate::{
    base::errors::LastError,
    manifest::metadata_files::{MetadataFiles, Until},
    net::{
        backoff::Backoff,
        http_client::{HttpError, client_builder},
    },
};

/// How long one request waits for a change. The files are then read afresh, since the passing of blocks is none.
const WAIT: Duration = Duration::from_mins(1);
/// How much longer than that an answer may take.
const SLACK: Duration = Duration::from_secs(15);
/// The pause after an answer, in which a burst of changes becomes one.
const PAUSE: Duration = Duration::from_millis(200);
const RETRY: Backoff = Backoff { first: Duration::from_millis(500), max: Duration::from_secs(5) };

/// Why the files were not brought up to date.
#[derive(Debug, thiserror::Error)]
enum SyncError {
    #[error("cannot ask the metadata service: {0}")]
    Http(#[from] HttpError),
    #[error("the metadata service answers {status}: {text}")]
    Refused { status: StatusCode, text: String },
    #[error("the metadata service's reply cannot be read: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("cannot read the token or write a file: {0}")]
    Io(#[from] io::Error),
}

/// The writer of one pod's files.
pub(crate) struct Sidecar {
    /// The metadata service's URL.
    pub url: String,
    pub token_file: PathBuf,
    pub directory: PathBuf,
    pub wanted: MetadataFiles,
}

/// When the sidecar is done.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    /// It ends once the peers are there and every file is written.
    FirstFiles,
    /// It never ends.
    KeepCurrent,
}

impl Sidecar {
    /// Writes the files until the `goal` is met. It tells `report` of each new reason why it is not.
    pub async fn run(&self, goal: Goal, report: impl Fn(&str)) -> Result<(), HttpError> {
        let client = client_builder()?.no_proxy().connect_timeout(SLACK).timeout(WAIT + SLACK).build()?;
        let mut etag = None;
        let mut failures = 0;
        let mut reported = LastError::default();
        loop {
            let (obstacle, pause) = match self.sync(&client, goal, &mut etag).await {
                Ok(Some(lacking)) if lacking.is_empty() && goal == Goal::FirstFiles => return Ok(()),
                Ok(lacking) => {
                    failures = 0;
                    // With no change, the files that were lacking still are.
                    if lacking.as_ref().is_some_and(Vec::is_empty) {
                        reported.clear();
                    }
                    let lacking = lacking.filter(|names| !names.is_empty());
                    (lacking.map(|names| format!("waiting for {}", names.join(", "))), PAUSE)
                }
                Err(error) => {
                    failures += 1;
                    (Some(error.to_string()), RETRY.pause(failures - 1))
                }
            };
            if let Some(obstacle) = obstacle
                && reported.is_new(&obstacle)
            {
                report(&obstacle);
            }
            sleep(pause).await;
        }
    }

    /// Waits for files that differ from those with `etag`, and writes them. Gives the names of those that cannot be made
    /// yet, or `None` if nothing has changed in time.
    async fn sync(
        &self,
        client: &Client,
        goal: Goal,
        etag: &mut Option<HeaderValue>,
    ) -> Result<Option<Vec<String>>, SyncError> {
        let token = fs::read_to_string(&self.token_file)?;
        let mut request = client.get(format!("{}/v1/files?{}", self.url, self.query(goal))).bearer_auth(token.trim());
        if let Some(known) = etag.take() {
            request = request.header(header::IF_NONE_MATCH, known);
        }
        let response = request.send().await.map_err(HttpError::from)?;
        let status = response.status();
        let new_etag = response.headers().get(header::ETAG).cloned();
        let text = response.text().await.map_err(HttpError::from)?;
        match status {
            StatusCode::OK => {}
            StatusCode::NOT_MODIFIED => return Ok(None),
            _ => return Err(SyncError::Refused { status, text: text.trim().into() }),
        }
        let (files, lacking) = serde_json::from_str::<FilesReply>(&text)?.into_files(&self.wanted);
        for (name, content) in files {
            self.write(&name, &content)?;
        }
        *etag = new_etag;
        Ok(Some(lacking))
    }

    fn query(&self, goal: Goal) -> String {
        let until = match (goal, self.wanted.until) {
            (Goal::FirstFiles, Some(Until::All)) => Some("all"),
            (Goal::FirstFiles, Some(Until::Ready)) => Some("ready"),
            (Goal::FirstFiles, None) | (Goal::KeepCurrent, _) => None,
        };
        let optional = [
            ("until", until),
            ("service", self.wanted.service.as_deref()),
            ("audience", self.wanted.audience.as_deref()),
        ];
        let given = optional.into_iter().filter_map(|(name, value)| Some((name, value?)));
        form_urlencoded::Serializer::new(format!("wait={}", WAIT.as_secs())).extend_pairs(given).finish()
    }

    /// Replaces a file that differs in one step, so that a reader never sees half of it.
    fn write(&self, name: &str, content: &str) -> io::Result<()> {
        let path = self.directory.join(name);
        if fs::read(&path).is_ok_and(|old| old == content.as_bytes()) {
            return Ok(());
        }
        let mut file = NamedTempFile::new_in(&self.directory)?;
        file.write_all(content.as_bytes())?;
        // The tenant's container may run as any user.
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(path)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use axum::Router;
    use tokio::{net::TcpListener, sync::mpsc, time::timeout};

    use super::*;

    #[tokio::test]
    async fn a_fault_that_comes_back_is_reported_again() {
        let requests = Arc::new(AtomicUsize::new(0));
        let fails_every_other_time = async move || match requests.fetch_add(1, Ordering::Relaxed) % 2 {
            0 => (StatusCode::SERVICE_UNAVAILABLE, "not synced"),
            _ => (StatusCode::OK, r#"{"files": {}, "variables": {}}"#),
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async { axum::serve(listener, Router::new().fallback(fails_every_other_time)).await });

        let directory = tempfile::tempdir().unwrap();
        let token_file = directory.path().join("token");
        fs::write(&token_file, "token").unwrap();
        let sidecar = Sidecar { url, token_file, directory: directory.path().into(), wanted: MetadataFiles::default() };
        let (sender, mut reports) = mpsc::unbounded_channel();
        tokio::spawn(async move { sidecar.run(Goal::KeepCurrent, |text| drop(sender.send(text.to_owned()))).await });
        for _ in 0..2 {
            let report = timeout(Duration::from_secs(20), reports.recv()).await.unwrap().unwrap();
            assert!(report.ends_with("not synced"), "{report}");
        }
    }
}
