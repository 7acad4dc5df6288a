//! `leasehold doctor`: checks that a cluster can run leases, or that Console can use the provider, and prints each finding.

use std::path::PathBuf;

use clap::Args;

use super::common::{
    colour,
    connection::ConnectionArgs,
    diagnostics,
    error::CliError,
    input,
    output::{self, Format},
    setting_args::{AllSettings, SettingArgs},
    signals::cancel_on_signal,
};
use crate::{
    chain::Chain,
    cluster::client::{ConnectError, KubeClient, KubeError},
    doctor::{CheckOutcome, Doctor, Finding, installation::Installation, public},
    lease::dns,
    settings::{Settings, layers::Layer, table},
};

/// Why `doctor` has no cluster to check.
#[derive(Debug, thiserror::Error)]
enum NoClusterToCheck {
    #[error("no cluster to check; give one with --kubeconfig: {0}")]
    Kubeconfig(#[from] ConnectError),
    #[error("no cluster to check; give one with --kubeconfig: {0}")]
    Api(#[source] KubeError),
}

/// Why `doctor --public` cannot start.
#[derive(Debug, thiserror::Error)]
enum NothingToVisit {
    #[error(
        "give --provider and --chain-rest, by which Console too finds the provider; no daemon's settings have them"
    )]
    NoProvider,
    #[error("Console screens an SDL's groups, and this is a manifest; give the SDL")]
    NotAnSdl,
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
    /// Look at the provider from outside, as Akash Console does, and not at the cluster
    #[arg(long)]
    public: bool,
    /// Also check whether Console would offer the provider for this SDL; needs --public
    #[arg(long, value_name = "FILE", requires = "public")]
    sdl: Option<PathBuf>,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    settings: SettingArgs<AllSettings>,
    #[command(flatten)]
    connection: ConnectionArgs,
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
        let mut printer = FindingPrinter { format: self.output, findings: Vec::new(), printed: Ok(()) };
        if self.public {
            self.examine_from_outside(&mut printer).await?;
        } else {
            Box::pin(self.examine_cluster(&mut printer)).await?;
        }
        printer.finish()
    }

    async fn examine_cluster(&self, printer: &mut FindingPrinter) -> Result<(), CliError> {
        let (client, installation) = find_installation(&self.settings.resolve()?).await.map_err(CliError::command)?;
        let settings = self.settings_to_check(installation.as_ref()).await?;
        let installed_account =
            installation.as_ref().map(|found| (found.namespace.clone(), found.service_account.clone()));
        let doctor = Doctor {
            client: &client,
            settings: &settings,
            installation: installation.as_ref(),
            account: self.service_account.clone().or(installed_account),
            probe_image: if self.no_pods { None } else { Some(&self.probe_image) },
            interrupt: cancel_on_signal()?,
        };
        doctor.examine(|finding| printer.add(finding)).await;
        Ok(())
    }

    /// Visits the provider. The cluster is asked only for the settings that this command was not given.
    async fn examine_from_outside(&self, printer: &mut FindingPrinter) -> Result<(), CliError> {
        let sdl = self.sdl.as_deref().map(input::read_document).transpose()?;
        if sdl.as_ref().is_some_and(|document| document.group_specs().is_none()) {
            return Err(CliError::command(NothingToVisit::NotAnSdl));
        }
        let mut settings = self.settings.resolve()?;
        if !settings.chain.is_on() {
            let installation = find_installation(&settings).await.ok().and_then(|(_, installation)| installation);
            settings = self.settings_to_check(installation.as_ref()).await?;
        }
        let chain = Chain::new(&settings.chain).map_err(CliError::command)?;
        let chain = chain.ok_or_else(|| CliError::command(NothingToVisit::NoProvider))?;
        public::examine(&chain, sdl.as_ref(), |finding| printer.add(finding)).await;
        Ok(())
    }

    /// The running daemon's settings, under those that this command was given. It says on stderr whose they are.
    ///
    /// It asks the daemon that `--server` names. Without that flag, it reads the settings of the installation in the
    /// cluster. If there is none, it asks the daemon at the default socket.
    async fn settings_to_check(&self, installation: Option<&Installation>) -> Result<Settings, CliError> {
        if let Some(installation) = installation
            && !self.connection.names_server()
        {
            return self.settings_of(installation);
        }
        let reply = match (self.connection.daemon_settings().await, installation) {
            (Ok(reply), _) => reply,
            (Err(_), Some(installation)) => return self.settings_of(installation),
            (Err(_), None) if !self.connection.names_server() => {
                output::note("No daemon was found, so this checks the settings of this command.");
                return self.settings.resolve();
            }
            (Err(error), None) => {
                output::note(format_args!(
                    "Checking with this command's flags, variables and file, not a daemon's settings: {error}"
                ));
                return self.settings.resolve();
            }
        };
        output::note(format_args!("Checking for {}, with its settings.", self.connection.daemon_name()));
        // The cluster is reached from here, and a daemon of a later release may have settings that this one lacks.
        let usable = reply.given.iter().filter(|row| row.name != "kubeconfig" && table::is_known(&row.name));
        let layer = Layer::flags(usable.map(|row| (row.name.as_str(), row.value.as_str())));
        let mut settings = self.settings.resolve_over(Some(layer))?;
        settings.metadata.in_cluster = reply.in_cluster;
        Ok(settings)
    }

    /// The settings of the daemon that is installed in the cluster, under those that this command was given.
    fn settings_of(&self, installation: &Installation) -> Result<Settings, CliError> {
        let namespace = &installation.namespace;
        output::note(format_args!("Checking for the daemon in namespace {namespace}, with its settings."));
        let name = format!("the daemon's settings in {namespace}");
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

/// Prints findings: as text when each is made, or as JSON at the end.
struct FindingPrinter {
    format: Format,
    findings: Vec<Finding>,
    /// How the printing has gone so far.
    printed: Result<(), CliError>,
}

impl FindingPrinter {
    fn add(&mut self, finding: Finding) {
        if self.format == Format::Text && self.printed.is_ok() {
            self.printed = output::line(colour::for_stdout(finding_view(&finding)));
        }
        self.findings.push(finding);
    }

    /// Ends the output, and fails if a check has.
    fn finish(self) -> Result<(), CliError> {
        self.printed?;
        if self.format == Format::Json {
            output::json(&self.findings)?;
        }
        if self.findings.iter().any(|finding| finding.verdict == CheckOutcome::Failed) {
            Err(CliError::Reported)
        } else {
            Ok(())
        }
    }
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
