//! The arguments of `adopt`, its checks before it writes, and its output.

use std::{collections::BTreeMap, slice};

use clap::Args;
use serde_json::{Value, json};

use super::{
    report::{AdoptionOutcome, AdoptionReport},
    takeover::Adopter,
    values::{self, CarriedSettings},
};
use crate::{
    base::json::text_at,
    builder::object::Kind,
    cli::common::{
        error::CliError,
        output::{self, Format},
        setting_args::{AllSettings, SettingArgs},
    },
    cluster::{
        client::{KubeClient, ResourceType},
        go_installation::{GoInstallation, GoObstacle},
    },
    lease::Address,
    settings::{Settings, layers::Layer},
};

/// The chart's default for the metadata URL, so that the report says what the chart would give.
const METADATA_URL: (&str, &str) = ("pod-metadata-url", "http://akash-provider-metadata.akash-services.svc:8443");

/// Why the leases cannot be handed back yet.
#[derive(Debug, thiserror::Error)]
#[error("a Leasehold daemon still runs; uninstall or stop it first, which leaves the tenants running")]
struct DaemonStillRuns;

/// An obstacle, with each command that removes it on a line of its own.
fn with_commands(obstacle: &GoObstacle) -> String {
    format!("{obstacle}:\n  {}", obstacle.commands().join("\n  "))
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
        let installation = GoInstallation::find(&client).await.map_err(CliError::command)?;
        let provider = self.provider_of_manifests(&client, &installation).await?;
        let CarriedSettings { settings, values, mut notes } = values::carry(&installation, provider.as_ref());
        if self.values {
            show_notes(&notes);
            return output::print(self.output, &values, |values| yaml(values).trim_end().into());
        }
        let obstacles = installation.obstacles();
        if !self.dry_run && !self.revert && !obstacles.is_empty() {
            // Printed here, as an error gets a prefix on every line, and the commands are for pasting.
            for obstacle in &obstacles {
                output::note(format_args!("error: {}", with_commands(obstacle)));
            }
            return Err(CliError::Reported);
        }
        let adopter = Adopter::read(client, self.settings_over(&settings)?).await.map_err(CliError::command)?;
        if self.revert {
            return self.hand_back(&adopter).await;
        }

        let leases = adopter.adopt(self.dry_run).await.map_err(CliError::command)?;
        notes.extend(obstacles.iter().map(|obstacle| format!("before `adopt`, {}", with_commands(obstacle))));
        notes.push("income stops unless Leasehold runs with `--bidding on`: without it nothing bids, withdraws or closes unfunded leases".into());
        let values = if self.dry_run { Some(&values) } else { None };
        self.report(&leases, values, &notes)
    }

    /// The provider's address, if all `Manifest`s name the same one. The Go provider may have only its key's name.
    async fn provider_of_manifests(
        &self,
        client: &KubeClient,
        installation: &GoInstallation,
    ) -> Result<Option<Address>, CliError> {
        let settings = self.settings_over(&values::carry(installation, None).settings)?;
        let collection = ResourceType::from(Kind::Manifest).collection(Some(&settings.manifest_namespace));
        let manifests = client.list_if_served(&collection, "").await.map_err(CliError::command)?;
        let mut named = manifests.iter().filter_map(|manifest| text_at(manifest, &["spec", "lease_id", "provider"]));
        let first = named.next().filter(|first| named.all(|other| other == *first));
        Ok(first.and_then(|address| address.parse().ok()))
    }

    /// Resolves this command's settings over those that were `carried` over from the Go provider.
    fn settings_over(&self, carried: &BTreeMap<&str, String>) -> Result<Settings, CliError> {
        // Adoption asks the chain nothing, and a node without the provider's address would be refused.
        let carried =
            carried.iter().filter(|(name, _)| **name != "chain-rest").map(|(name, value)| (*name, value.as_str()));
        self.settings.resolve_over(Some(Layer::flags(carried.chain([METADATA_URL]))))
    }

    async fn hand_back(&self, adopter: &Adopter) -> Result<(), CliError> {
        if !self.dry_run && adopter.has_leader().await.map_err(CliError::command)? {
            return Err(CliError::command(DaemonStillRuns));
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

fn show_notes(notes: &[String]) {
    for note in notes {
        output::note(format_args!("note: {note}"));
    }
}

fn yaml(values: &Value) -> String {
    serde_saphyr::to_string(values).unwrap_or_default()
}
