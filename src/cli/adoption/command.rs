//! The arguments of `adopt`, its checks before it writes, and its output.

use std::{collections::BTreeMap, slice};

use clap::Args;
use serde_json::{Value, json};

use super::{
    go_provider::{self, GoProgram},
    report::{AdoptionOutcome, AdoptionReport},
    takeover::Adopter,
    values::{self, CarriedSettings},
};
use crate::{
    cli::common::{
        error::CliError,
        output::{self, Format},
        setting_args::{AllSettings, SettingArgs},
    },
    cluster::client::KubeClient,
    settings::{Settings, layers::Layer},
};

/// The chart's default for the metadata URL, so that the report says what the chart would give.
const METADATA_URL: (&str, &str) = ("pod-metadata-url", "http://akash-provider-metadata.akash-services.svc:8443");

/// The provider that runs the leases must be stopped before they change hands.
#[derive(Debug, thiserror::Error)]
enum StillRunning {
    /// `workloads` are as kubectl takes them.
    #[error(
        "the Go provider or one of its operators still runs; stop it, and wait for its pods to go:{}",
        scale_down_commands(.workloads)
    )]
    GoProvider { workloads: Vec<String> },
    #[error("a Leasehold daemon still runs; uninstall or stop it first, which leaves the tenants running")]
    Leasehold,
}

fn scale_down_commands(workloads: &[String]) -> String {
    let commands: Vec<_> =
        workloads.iter().map(|workload| format!("\n  kubectl scale {workload} --replicas 0")).collect();
    commands.concat()
}

// The arguments of `adopt`.
#[derive(Args)]
pub(crate) struct AdoptArgs {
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

impl AdoptArgs {
    pub async fn run(self) -> Result<(), CliError> {
        let client = KubeClient::connect(&self.settings.resolve()?.daemon).await?;
        let programs = go_provider::find(&client).await.map_err(CliError::command)?;
        let CarriedSettings { settings, values, mut notes } = values::carry(&programs);
        if self.values {
            show_notes(&notes);
            return output::print(self.output, &values, |values| yaml(values).trim_end().into());
        }
        if !self.dry_run && !self.revert {
            require_stopped(&programs).map_err(CliError::command)?;
        }
        let adopter = Adopter::read(client, self.settings_over(&settings)?).await.map_err(CliError::command)?;
        if self.revert {
            return self.hand_back(&adopter).await;
        }

        let leases = adopter.adopt(self.dry_run).await.map_err(CliError::command)?;
        notes.push("income stops unless Leasehold runs with `--bidding on`: without it nothing bids, withdraws or closes unfunded leases".into());
        let values = if self.dry_run { Some(&values) } else { None };
        self.report(&leases, values, &notes)
    }

    /// Resolves this command's settings over those that were `carried` over from the Go provider.
    fn settings_over(&self, carried: &BTreeMap<&str, String>) -> Result<Settings, CliError> {
        let carried = carried.iter().map(|(name, value)| (*name, value.as_str()));
        self.settings.resolve_over(Some(Layer::flags(carried.chain([METADATA_URL]))))
    }

    async fn hand_back(&self, adopter: &Adopter) -> Result<(), CliError> {
        if !self.dry_run && adopter.has_leader().await.map_err(CliError::command)? {
            return Err(CliError::command(StillRunning::Leasehold));
        }
        let leases = adopter.hand_back(self.dry_run).await;
        let note = "start the Go provider and its operators next; it resumes any suspended lease";
        self.report(&leases, None, &[note.into()])
    }

    /// Prints what was done with each lease, and fails if one was skipped.
    fn report(&self, leases: &[AdoptionReport], values: Option<&Value>, notes: &[String]) -> Result<(), CliError> {
        let report = json!({"leases": leases, "values": values, "notes": notes});
        output::print(self.output, &report, |_| self.report_view(leases, values))?;
        show_notes(notes);
        if leases.iter().any(|lease| lease.outcome == AdoptionOutcome::Skipped) {
            return Err(CliError::Reported);
        }
        Ok(())
    }

    fn report_view(&self, leases: &[AdoptionReport], values: Option<&Value>) -> String {
        let mut lines: Vec<String> = leases.iter().map(|lease| self.lease_view(lease)).collect();
        lines.push(self.summary(leases));
        if let Some(values) = values {
            lines.push(format!("\nValues for the chart, which --values prints alone:\n\n{}", yaml(values)));
        }
        lines.join("\n")
    }

    fn lease_view(&self, report: &AdoptionReport) -> String {
        let AdoptionReport { name, lease, outcome, problem, consequences, restarts } = report;
        let title = if *outcome == AdoptionOutcome::Skipped || lease.is_empty() { name } else { lease };
        let mut lines = vec![format!("{title}: {}", self.outcome_words(*outcome))];
        let sections = [
            ("why", slice::from_ref(problem)),
            ("now", &consequences.now),
            ("at its next restart", &consequences.at_restart),
            ("not honoured", &consequences.not_honoured),
            ("the Go provider restarts", restarts),
        ];
        for (label, items) in sections {
            lines.extend(items.iter().filter(|item| !item.is_empty()).map(|item| format!("  {label}: {item}")));
        }
        lines.join("\n")
    }

    /// Counts the leases with each outcome.
    fn summary(&self, leases: &[AdoptionReport]) -> String {
        let counted = |outcome| {
            let count = leases.iter().filter(|lease| lease.outcome == outcome).count();
            format!("{count} {}", self.outcome_words(outcome))
        };
        [AdoptionOutcome::Done, AdoptionOutcome::Already, AdoptionOutcome::Skipped].map(counted).join(", ")
    }

    fn outcome_words(&self, outcome: AdoptionOutcome) -> String {
        let deed = if self.revert { "handed back" } else { "adopted" };
        match outcome {
            AdoptionOutcome::Done if self.dry_run => format!("would be {deed}"),
            AdoptionOutcome::Done => deed.into(),
            AdoptionOutcome::Already => format!("already {deed}"),
            AdoptionOutcome::Skipped => "skipped".into(),
        }
    }
}

/// Checks that none of the Go provider's `programs` runs.
fn require_stopped(programs: &[GoProgram]) -> Result<(), StillRunning> {
    let running = programs.iter().filter(|program| program.is_running);
    let workloads: Vec<String> = running.map(|program| program.kubectl_target.clone()).collect();
    if workloads.is_empty() { Ok(()) } else { Err(StillRunning::GoProvider { workloads }) }
}

fn show_notes(notes: &[String]) {
    for note in notes {
        output::note(format_args!("note: {note}"));
    }
}

fn yaml(values: &Value) -> String {
    serde_saphyr::to_string(values).unwrap_or_default()
}
