//! `adopt`.

use clap::Args;
use serde_json::json;

use super::{
    go_provider,
    takeover::{Estate, LeaseReport, Outcome},
    values::{self, Carried},
};
use crate::{
    cli::{
        Failure,
        output::{self, Format},
        refused,
        setting_args::{AllSettings, SettingArgs},
    },
    cluster::client::KubeClient,
    settings::layers::Layer,
};

/// The chart's default, so that the report says what the chart would give.
const METADATA_URL: (&str, &str) = ("pod-metadata-url", "http://akash-provider-metadata.akash-services.svc:8443");

#[derive(Args)]
pub(in crate::cli) struct Adopt {
    /// Only report; it may run beside the Go provider
    #[arg(long)]
    dry_run: bool,
    /// Print only the values for the chart, and change nothing
    #[arg(long, conflicts_with = "revert")]
    values: bool,
    /// Hand every lease back to the Go provider
    #[arg(long)]
    revert: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    settings: SettingArgs<AllSettings>,
}

fn tell(notes: &[String]) {
    for note in notes {
        output::note(format_args!("note: {note}"));
    }
}

fn yaml(values: &serde_json::Value) -> String {
    serde_saphyr::to_string(values).unwrap_or_default()
}

impl Adopt {
    pub async fn run(self) -> Result<(), Failure> {
        let client = KubeClient::connect(&self.settings.resolve()?.0.daemon).await;
        let client =
            client.map_err(|cause| refused(format!("no cluster to use; give one with --kubeconfig: {cause}")))?;
        let programs = go_provider::find(&client).await.map_err(refused)?;
        let Carried { settings, values, mut notes } = values::carry(&programs);
        if self.values {
            tell(&notes);
            return output::either(self.output, &values, |values| yaml(values).trim_end().into());
        }
        let running = programs.iter().filter(|program| program.is_running && !self.dry_run && !self.revert);
        let commands: Vec<String> =
            running.map(|program| format!("\n  kubectl scale {} --replicas 0", program.place)).collect();
        if !commands.is_empty() {
            return Err(refused(format!(
                "the Go provider or one of its operators still runs; stop it, and wait for its pods to go:{}",
                commands.concat()
            )));
        }
        let carried = Layer::flags(settings.iter().map(|(name, value)| (*name, value.as_str())).chain([METADATA_URL]));
        let estate = Estate::read(client, self.settings.resolve_over(Some(carried))?.0).await.map_err(refused)?;

        let leases = if self.revert {
            if !self.dry_run && estate.is_led().await.map_err(refused)? {
                return Err(refused(
                    "a Leasehold daemon still runs; uninstall or stop it first, which leaves the tenants running",
                ));
            }
            notes = vec!["start the Go provider and its operators next; it resumes any suspended lease".into()];
            estate.revert(self.dry_run).await
        } else {
            notes.push("income stops unless Leasehold runs with `--bidding on`: without it nothing bids, withdraws or closes unfunded leases".into());
            estate.adopt(self.dry_run).await.map_err(refused)?
        };
        let values = (self.dry_run && !self.revert).then_some(values);
        output::either(self.output, &json!({"leases": leases, "values": values, "notes": notes}), |_| {
            let values = values
                .iter()
                .map(|values| format!("\nValues for the chart, which --values prints alone:\n\n{}", yaml(values)));
            leases
                .iter()
                .map(|lease| self.view(lease))
                .chain([self.summary(&leases)])
                .chain(values)
                .collect::<Vec<_>>()
                .join("\n")
        })?;
        tell(&notes);
        if leases.iter().any(|lease| lease.outcome == Outcome::Skipped) { Err(Failure::Reported) } else { Ok(()) }
    }

    fn word(&self, outcome: Outcome) -> String {
        let deed = if self.revert { "handed back" } else { "adopted" };
        match outcome {
            Outcome::Done if self.dry_run => format!("would be {deed}"),
            Outcome::Done => deed.into(),
            Outcome::Already => format!("already {deed}"),
            Outcome::Skipped => "skipped".into(),
        }
    }

    fn view(&self, report: &LeaseReport) -> String {
        let LeaseReport { name, lease, outcome, problem, consequences, restarts } = report;
        let sections = [
            ("why", std::slice::from_ref(problem)),
            ("now", &consequences.now),
            ("at its next restart", &consequences.at_restart),
            ("not honoured", &consequences.not_honoured),
            ("the Go provider restarts", restarts),
        ];
        let lines = sections.into_iter().flat_map(|(what, lines)| {
            lines.iter().filter(|it| !it.is_empty()).map(move |it| format!("\n  {what}: {it}"))
        });
        let name = if *outcome == Outcome::Skipped || lease.is_empty() { name } else { lease };
        lines.fold(format!("{name}: {}", self.word(*outcome)), |text, line| text + &line)
    }

    fn summary(&self, leases: &[LeaseReport]) -> String {
        let count = |outcome| {
            format!("{} {}", leases.iter().filter(|lease| lease.outcome == outcome).count(), self.word(outcome))
        };
        [Outcome::Done, Outcome::Already, Outcome::Skipped].map(count).join(", ")
    }
}
