//! Checks that a cluster can run leases, and says how to mend what it finds. It needs no daemon.
//!
//! `survey` reads the cluster, `checks` judges what was read, and `permissions` and `probe` ask and try.

mod chain;
mod checks;
mod permissions;
mod probe;
mod provider;
pub(crate) mod survey;

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::client::{KubeClient, KubeError},
    settings::Settings,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verdict {
    Ok,
    /// Leases run, and something is missing or could not be checked.
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub message: String,
    /// Empty if all is well.
    pub fix: String,
}

impl Finding {
    fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self { check, verdict: Verdict::Ok, message: message.into(), fix: String::new() }
    }

    fn warning(check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Warning, fix: fix.into(), ..Self::ok(check, message) }
    }

    fn failed(check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Failed, ..Self::warning(check, message, fix) }
    }

    fn unchecked(check: &'static str, error: &KubeError) -> Self {
        Self::failed(
            check,
            format!("it could not be checked: {error}"),
            "run `leasehold doctor` as an administrator of the cluster",
        )
    }
}

pub(crate) struct Doctor<'a> {
    pub client: &'a KubeClient,
    pub settings: &'a Settings,
    /// The namespace and name of the service account to check. Without one, the caller's own account is checked.
    pub account: Option<(String, String)>,
    /// An image with `sh`, `httpd` and `wget`, as busybox has. Without one, no pod is started.
    pub probe_image: Option<&'a str>,
    pub interrupt: CancellationToken,
}

impl Doctor<'_> {
    /// Gives each finding to `report` as it is made.
    pub async fn examine(&self, mut report: impl FnMut(Finding)) {
        let survey = match survey::Survey::take(self.client, self.settings).await {
            Ok(survey) => survey,
            Err(error) => return report(Finding::unchecked("cluster", &error)),
        };
        report(checks::version(&survey));
        report(permissions::check(self).await.unwrap_or_else(|error| Finding::unchecked(permissions::NAME, &error)));
        for check in [checks::node_labels, checks::router, checks::storage, checks::runtimes] {
            report(check(&survey));
        }
        report(chain::check(&self.settings.chain).await);
        provider::check(self.settings).await.into_iter().for_each(&mut report);
        report(chain::issuer(self).await.unwrap_or_else(|error| Finding::unchecked(chain::CERTIFICATES, &error)));
        probe::run(self, &survey, &mut report).await;
    }
}
