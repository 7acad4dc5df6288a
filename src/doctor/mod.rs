//! Checks that a cluster can run leases, and says how to mend what it finds. It needs no daemon.
//!
//! [`survey`] reads the cluster, and [`checks`] judges what was read. [`permissions`], [`watches`], [`devices`] and [`certificates`]
//! ask the API server, [`chain`], [`provider`] and [`attributes`] ask the chain, and [`probe`] tries the network with real pods.

mod attributes;
mod certificates;
mod chain;
mod checks;
mod context;
mod devices;
mod finding;
mod objects;
mod permissions;
mod probe;
mod probe_pods;
mod provider;
pub(crate) mod survey;
mod watches;

pub(crate) use context::Doctor;
pub(crate) use finding::{CheckOutcome, Finding};
use survey::Survey;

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
        report(chain::check(&self.settings.chain).await);
        for finding in provider::check(self.settings, &survey.nodes).await {
            report(finding);
        }
        report(certificates::check(self, &survey).await);
        probe::run(self, &survey, &mut report).await;
    }
}
