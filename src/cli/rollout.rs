//! `leasehold rollout`: shows and controls a canary or blue-green update.

use std::time::Duration;

use clap::{Args, Subcommand};
use tonic::{Code, Status};

use super::common::{
    args::{LeaseAndReason, LeaseArg},
    colour,
    connection::{ClientArgs, is_transient},
    error::CliError,
    output::{self, Format},
    table::table,
};
use crate::{
    base::request_id::new_request_id,
    client::{
        dial::DaemonChannel,
        proto::wire::{RolloutMetric, RolloutRequest, RolloutStatus, ServiceRollout, rollouts_client::RolloutsClient},
    },
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The update that `--watch` followed has failed, and `message` is the daemon's explanation.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct WatchedUpdateFailed {
    message: String,
}

// The commands under `rollout`.
#[derive(Subcommand)]
pub(super) enum RolloutSubcommand {
    /// Show the steps, the pods, and the traffic now and to come
    Status(ClientArgs<RolloutStatusArgs>),
    /// End the current pause, analysis or experiment
    Promote(ClientArgs<PromoteArgs>),
    /// Stay at the current step
    Pause(ClientArgs<LeaseAndReason>),
    /// Go on after `pause`
    Resume(ClientArgs<LeaseAndReason>),
    /// Fail the update, and send the traffic back
    Abort(ClientArgs<LeaseAndReason>),
    /// Start a failed update again
    Retry(ClientArgs<LeaseAndReason>),
}

// The arguments of `rollout status`.
#[derive(Args)]
pub(super) struct RolloutStatusArgs {
    #[command(flatten)]
    target: LeaseArg,
    /// Print each change until the update has ended, and fail if it does
    #[arg(short, long)]
    watch: bool,
}

// The arguments of `rollout promote`.
#[derive(Args)]
pub(super) struct PromoteArgs {
    #[command(flatten)]
    target: LeaseAndReason,
    /// Skip all steps that are left
    #[arg(long)]
    full: bool,
    /// Any text of up to 64 bytes. The same command with the same id does not promote a second step
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

impl RolloutSubcommand {
    pub async fn run(self) -> Result<(), CliError> {
        let (format, reply, confirmation) = match self {
            Self::Status(ClientArgs { args, output, connection }) => {
                let mut client = connection.connect().await?.rollouts();
                let request = RolloutRequest { lease: args.target.lease, ..RolloutRequest::default() };
                if args.watch {
                    return watch(client, request, output).await;
                }
                return output::print(output, client.status(request).await?.get_ref(), status_view);
            }
            Self::Promote(ClientArgs { args, output, connection }) => {
                let request_id = args.request_id.unwrap_or_else(new_request_id);
                let request = RolloutRequest { full: args.full, request_id, ..request_for(args.target) };
                let reply = connection.connect().await?.rollouts().promote(request.clone()).await;
                (output, reply.map_err(|error| with_retry_advice(error, &request))?, "promoted")
            }
            Self::Pause(ClientArgs { args, output, connection }) => {
                (output, connection.connect().await?.rollouts().pause(request_for(args)).await?, "paused")
            }
            Self::Resume(ClientArgs { args, output, connection }) => {
                (output, connection.connect().await?.rollouts().resume(request_for(args)).await?, "resumed")
            }
            Self::Abort(ClientArgs { args, output, connection }) => {
                (output, connection.connect().await?.rollouts().abort(request_for(args)).await?, "aborted")
            }
            Self::Retry(ClientArgs { args, output, connection }) => {
                (output, connection.connect().await?.rollouts().retry(request_for(args)).await?, "started again")
            }
        };
        output::print(format, reply.get_ref(), |status| {
            format!("The update is {confirmation}.\n{}", status_view(status))
        })
    }
}

fn request_for(LeaseAndReason { target, why }: LeaseAndReason) -> RolloutRequest {
    RolloutRequest { lease: target.lease, reason: why.reason, ..RolloutRequest::default() }
}

/// Prints the rollout's status whenever it changes, until the update has ended.
async fn watch(
    mut client: RolloutsClient<DaemonChannel>,
    request: RolloutRequest,
    format: Format,
) -> Result<(), CliError> {
    let mut status = client.status(request.clone()).await?.into_inner();
    let mut last_shown = None;
    loop {
        let current = Some(without_projections(&status));
        if current != last_shown {
            match format {
                Format::Json => output::line(serde_json::json!(status))?,
                Format::Text => output::line(colour::for_stdout(status_view(&status)) + "\n")?,
            }
            last_shown = current;
        }
        if status.state != "Deploying" && status.services.is_empty() {
            break;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        match client.status(request.clone()).await {
            Err(error) if is_transient(&error) => {}
            reply => status = reply?.into_inner(),
        }
    }
    if status.state == "Failed" {
        return Err(CliError::command(WatchedUpdateFailed { message: status.message }));
    }
    Ok(())
}

/// Copies `status` without its projected times, which move with the clock while a step waits for pods.
fn without_projections(status: &RolloutStatus) -> RolloutStatus {
    let mut status = status.clone();
    for step in status.services.iter_mut().flat_map(|service| &mut service.steps) {
        step.projected_end.clear();
    }
    status
}

/// Tells the user to repeat the request id, if a promotion got no answer.
///
/// The promotion may have been stored, and sending it again under a new id would end the next pause too.
fn with_retry_advice(error: Status, request: &RolloutRequest) -> Status {
    if error.code() != Code::Unavailable {
        return error;
    }
    Status::unavailable(format!(
        "{}; add `--request-id {}` when you send it again",
        error.message(),
        request.request_id
    ))
}

fn status_view(status: &RolloutStatus) -> String {
    let paused = if status.paused { ", paused" } else { "" };
    let head = format!("revision {}: {}{paused}; {}", status.revision, status.state, status.message);
    let mut lines = vec![head.trim_end_matches([';', ' ']).to_owned()];
    for job in &status.jobs {
        lines.push(format!("job {}: {} {}", job.name, job.state, job.message).trim_end().into());
    }
    lines.extend(status.services.iter().map(service_view));
    lines.join("\n")
}

fn service_view(service: &ServiceRollout) -> String {
    let mut lines = vec![format!(
        "\n{}: {}; the canary has {}% of the traffic. Ready pods: {} canary, {} stable",
        service.name, service.stage, service.weight, service.canary_pods, service.own_pods
    )];
    if let Some(experiment) = &service.experiment {
        lines.push(format!(
            "experiment: {}; each side has {}% of the traffic. Ready pods: {} candidate, {} baseline",
            experiment.stage, experiment.weight, experiment.candidate_pods, experiment.baseline_pods
        ));
    }
    if !service.preview_host.is_empty() {
        lines.push(format!("preview: http://{}", service.preview_host));
    }
    if !service.steps.is_empty() {
        lines.push(steps_table(service));
    }
    for (label, metrics) in [("metric", &service.metrics), ("background metric", &service.background_metrics)] {
        lines.extend(
            metrics.iter().zip(1..).map(|(metric, number)| format!("{label} {number}, {}", metric_view(metric))),
        );
    }
    lines.join("\n")
}

fn metric_view(RolloutMetric { kind, count, passed, failed, dry_run, last, checks }: &RolloutMetric) -> String {
    let tally = match checks {
        Some(checks) => format!(
            "the candidate failed {} of {} requests, and the baseline {}; too slow in {failed} of {} measurements",
            checks.candidate_errors,
            checks.requests,
            checks.baseline_errors,
            passed + failed
        ),
        None if *count == 0 => format!("{passed} passed, {failed} failed"),
        None => format!("{passed} of {count} passed, {failed} failed"),
    };
    let dry = if *dry_run { " (dry run)" } else { "" };
    let seen = if last.is_empty() { "not measured yet".into() } else { format!("last: {last}") };
    format!("{kind}: {tally}{dry}; {seen}")
}

/// A table of a service's steps, with a mark at the current one.
fn steps_table(service: &ServiceRollout) -> String {
    let rows = service.steps.iter().zip(0..).map(|(step, index)| {
        let mark = if index == service.step && service.stage == "Stepping" { ">" } else { "" };
        let ends = if index < service.step { "done" } else { &step.projected_end };
        [mark.into(), step.step.clone(), format!("{}%", step.weight), ends.into()]
    });
    table(["", "STEP", "TRAFFIC", "ENDS"], rows)
}
