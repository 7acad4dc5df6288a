//! `doctor`.

use clap::Args;

use super::{
    Failure,
    output::{self, Format},
    serve::on_signal,
    setting_args::{AllSettings, SettingArgs},
};
use crate::{
    cluster::client::KubeClient,
    doctor::{Doctor, Finding, Verdict, survey::Installation},
    lease::dns,
    settings::layers::Layer,
};

#[derive(Args)]
pub(super) struct Examine {
    /// The account that the daemon runs as [default: that of the daemon in the cluster, or else yours]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = account)]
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

fn account(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(namespace, name)| dns::is_label(namespace) && dns::is_subdomain(name));
    parts.map(|(namespace, name)| (namespace.into(), name.into())).ok_or("write NAMESPACE/NAME")
}

fn view(finding: &Finding) -> String {
    let verdict = match finding.verdict {
        Verdict::Ok => "ok",
        Verdict::Warning => "warning",
        Verdict::Failed => "FAILED",
    };
    let fix = if finding.fix.is_empty() { String::new() } else { format!("\n{:9}fix: {}", "", finding.fix) };
    format!("{verdict:9}{}: {}{fix}", finding.check, finding.message)
}

impl Examine {
    pub async fn run(self) -> Result<(), Failure> {
        let (mut settings, _) = self.settings.resolve()?;
        let no_cluster =
            |cause: String| Failure::Refused(format!("no cluster to check; give one with --kubeconfig: {cause}"));
        let client = KubeClient::connect(&settings.daemon).await.map_err(|error| no_cluster(error.to_string()))?;
        let installed = match Installation::find(&client).await {
            Err(error) if error.code() == Some(403) => None,
            found => found.map_err(|error| no_cluster(error.to_string()))?,
        };
        if let Some(Installation { namespace, settings: file, .. }) = &installed {
            output::note(format_args!("Checking for the daemon in namespace {namespace}, with its settings."));
            let name = format!("the daemon's settings in {namespace}");
            let layer = file.as_ref().map(|file| {
                Layer::file(&name, file.as_bytes()).map_err(|refusal| super::report::refuse(&name, &refusal))
            });
            settings = self.settings.resolve_over(layer.transpose()?)?.0;
            settings.metadata.in_cluster = true;
        }
        let doctor = Doctor {
            client: &client,
            settings: &settings,
            account: self.service_account.or(installed.map(|found| (found.namespace, found.service_account))),
            probe_image: (!self.no_pods).then_some(&self.probe_image),
            interrupt: on_signal()?,
        };
        let (mut findings, mut printed) = (Vec::new(), Ok(()));
        let report = |finding: Finding| {
            if self.output == Format::Text && printed.is_ok() {
                printed = output::line(view(&finding));
            }
            findings.push(finding);
        };
        doctor.examine(report).await;
        printed?;
        if self.output == Format::Json {
            output::json(&findings)?;
        }
        if findings.iter().any(|finding| finding.verdict == Verdict::Failed) { Err(Failure::Reported) } else { Ok(()) }
    }
}
