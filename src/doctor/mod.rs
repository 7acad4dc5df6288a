//! Checks that a cluster can run leases, and says how to mend what it finds. It needs no daemon.
//!
//! [`survey`] reads the cluster, and [`checks`] judges what was read. [`permissions`], [`watches`], [`devices`],
//! [`commit_levels`], [`certificates`] and [`go_installation`] ask the API server, [`chain`], [`provider`] and [`attributes`] ask the chain,
//! and [`probe`] tries the network with real pods. [`public`] is a run of its own, from outside the cluster.

mod attributes;
mod certificates;
mod chain;
mod checks;
mod commit_levels;
mod context;
mod devices;
mod finding;
mod go_installation;
mod group_hardware;
pub(crate) mod installation;
mod objects;
mod own_certificate;
mod permissions;
mod probe;
mod probe_pods;
mod provider;
pub(crate) mod public;
mod survey;
mod watches;

pub(crate) use context::Doctor;
pub(crate) use finding::{CheckOutcome, Finding};
use survey::Survey;

use crate::cluster::go_installation::GoInstallation;

impl Doctor<'_> {
    /// Runs every check, and gives each finding to `report` as it is made.
    pub async fn examine(&self, mut report: impl FnMut(Finding)) {
        let survey = match Survey::take(self.client, self.settings).await {
            Ok(survey) => survey,
            Err(error) => {
                report(Finding::unchecked("cluster", &error));
                return;
            }
        };
        report(checks::version(&survey));
        report(permissions::check(self).await);
        for finding in watches::check(self).await {
            report(finding);
        }
        report(checks::node_labels(&survey));
        report(checks::router(&survey));
        report(checks::storage(&survey));
        report(checks::leased_ips(&survey));
        report(checks::runtimes(&survey));
        report(devices::check(self).await);
        for finding in commit_levels::check(self).await {
            report(finding);
        }
        let installation = GoInstallation::find(self.client).await;
        for finding in go_installation::check(installation.as_ref(), self.installation.is_some()) {
            report(finding);
        }
        let node = installation.ok().and_then(|installation| installation.node);
        report(chain::check(&self.settings.chain, node.as_ref()).await);
        for finding in provider::check(self, &survey).await {
            report(finding);
        }
        report(certificates::check(self, &survey).await);
        probe::run(self, &survey, &mut report).await;
    }
}
