//! `leasehold doctor`: checks that a cluster can run leases, and prints each finding.

use clap::Args;

use super::common::{
    diagnostics,
    error::CliError,
    output::{self, Format},
    setting_args::{AllSettings, SettingArgs},
    signals::cancel_on_signal,
};
use crate::{
    cluster::client::{ConnectError, KubeClient, KubeError},
    doctor::{CheckOutcome, Doctor, Finding, survey::Installation},
    lease::dns,
    settings::{Settings, layers::Layer},
};

/// Why `doctor` has no cluster to check.
#[derive(Debug, thiserror::Error)]
enum NoClusterToCheck {
    #[error("no cluster to check; give one with --kubeconfig: {0}")]
    Kubeconfig(#[from] ConnectError),
    #[error("no cluster to check; give one with --kubeconfig: {0}")]
    Api(#[source] KubeError),
}

/// The value of `--service-account` is not a namespace and a name.
#[derive(Debug, thiserror::Error)]
#[error("write NAMESPACE/NAME")]
struct InvalidServiceAccount;

// The arguments of `doctor`.
#[derive(Args)]
pub(super) struct DoctorArgs {
    /// The account that the daemon runs as [default: that of the daemon in the cluster, or else yours]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = parse_service_account)]
    service_account: Option<(String, String)>,
    /// The busybox image of the pods that try the network
    #[arg(long, value_name = "IMAGE", default_value = "busybox:1.37")]
    probe_image: String,
    /// Only read the cluster, and start no pod
    #[arg(long)]
    no_pods: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    settings: SettingArgs<AllSettings>,
}

/// Parses `NAMESPACE/NAME` into its two parts.
fn parse_service_account(text: &str) -> Result<(String, String), InvalidServiceAccount> {
    match text.split_once('/') {
        Some((namespace, name)) if dns::is_label(namespace) && dns::is_subdomain(name) => {
            Ok((namespace.into(), name.into()))
        }
        _ => Err(InvalidServiceAccount),
    }
}

impl DoctorArgs {
    pub async fn run(self) -> Result<(), CliError> {
        let mut settings = self.settings.resolve()?;
        let (client, installation) = find_installation(&settings).await.map_err(CliError::command)?;
        if let Some(installation) = &installation {
            let namespace = &installation.namespace;
            output::note(format_args!("Checking for the daemon in namespace {namespace}, with its settings."));
            settings = self.settings_of(installation)?;
        }
        let installed_account = installation.map(|found| (found.namespace, found.service_account));
        let doctor = Doctor {
            client: &client,
            settings: &settings,
            account: self.service_account.or(installed_account),
            probe_image: if self.no_pods { None } else { Some(&self.probe_image) },
            interrupt: cancel_on_signal()?,
        };

        let mut findings = Vec::new();
        let mut printed = Ok(());
        let report = |finding: Finding| {
            if self.output == Format::Text && printed.is_ok() {
                printed = output::line(finding_view(&finding));
            }
            findings.push(finding);
        };
        doctor.examine(report).await;
        printed?;
        if self.output == Format::Json {
            output::json(&findings)?;
        }
        if findings.iter().any(|finding| finding.verdict == CheckOutcome::Failed) {
            Err(CliError::Reported)
        } else {
            Ok(())
        }
    }

    /// The settings of the daemon that is installed in the cluster, under those that this command was given.
    fn settings_of(&self, installation: &Installation) -> Result<Settings, CliError> {
        let name = format!("the daemon's settings in {}", installation.namespace);
        let layer = installation.settings.as_ref().map(|file| Layer::file(&name, file.as_bytes())).transpose();
        let layer = layer.map_err(|refusal| diagnostics::refuse(&name, &refusal))?;
        let mut settings = self.settings.resolve_over(layer)?;
        settings.metadata.in_cluster = true;
        Ok(settings)
    }
}

/// Connects to the cluster, and looks for a daemon in it. An account that may not look finds none.
async fn find_installation(settings: &Settings) -> Result<(KubeClient, Option<Installation>), NoClusterToCheck> {
    let client = KubeClient::connect(&settings.daemon).await?;
    let installation = match Installation::find(&client).await {
        Ok(installation) => installation,
        Err(error) if error.code() == Some(403) => None,
        Err(error) => return Err(NoClusterToCheck::Api(error)),
    };
    Ok((client, installation))
}

fn finding_view(finding: &Finding) -> String {
    let verdict = match finding.verdict {
        CheckOutcome::Ok => "ok",
        CheckOutcome::Warning => "warning",
        CheckOutcome::Failed => "FAILED",
    };
    let fix = if finding.fix.is_empty() { String::new() } else { format!("\n{:9}fix: {}", "", finding.fix) };
    format!("{verdict:9}{}: {}{fix}", finding.check, finding.message)
}
