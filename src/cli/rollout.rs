//! `rollout`.

use std::time::Duration;

use clap::{Args, Subcommand};
use tonic::{Code, Status};

use super::{
    Failure,
    connection::{With, is_transient},
    leases::Lease,
    output::{self, Format, table},
};
use crate::{
    base::request_id::new_request_id,
    client::proto::wire::{RolloutMetric, RolloutRequest, RolloutStatus, ServiceRollout},
};

const POLL: Duration = Duration::from_millis(500);

#[derive(Subcommand)]
pub(super) enum RolloutSubcommand {
    /// Show the steps, the pods, and the traffic now and to come
    Status(With<Watching>),
    /// End the current pause or analysis
    Promote(With<Promotion>),
    /// Stay at the current step
    Pause(With<Lease>),
    /// Go on after `pause`
    Resume(With<Lease>),
    /// Fail the update, and send the traffic back
    Abort(With<Lease>),
    /// Start a failed update again
    Retry(With<Lease>),
}

#[derive(Args)]
pub(super) struct Watching {
    #[command(flatten)]
    of: Lease,
    /// Print each change until the update has ended, and fail if it does
    #[arg(short, long)]
    watch: bool,
}

#[derive(Args)]
pub(super) struct Promotion {
    #[command(flatten)]
    of: Lease,
    /// Skip all steps that are left
    #[arg(long)]
    full: bool,
    /// Any text of up to 64 bytes. The same command with the same id does not promote a second step
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

impl RolloutSubcommand {
    pub async fn run(self) -> Result<(), Failure> {
        let (lease, full, format, connection) = match &self {
            Self::Status(with) => (&with.own.of, false, with.output, &with.connection),
            Self::Promote(with) => (&with.own.of, with.own.full, with.output, &with.connection),
            Self::Pause(with) | Self::Resume(with) | Self::Abort(with) | Self::Retry(with) => {
                (&with.own, false, with.output, &with.connection)
            }
        };
        let request_id = match &self {
            Self::Promote(with) => with.own.request_id.clone().unwrap_or_else(new_request_id),
            _ => String::new(),
        };
        let mut client = connection.link().await?.rollouts();
        let request = RolloutRequest { lease: lease.lease.clone(), full, request_id };
        let reply = match &self {
            Self::Status(_) => client.status(request.clone()).await,
            Self::Promote(_) => {
                client.promote(request.clone()).await.map_err(|error| with_retry_advice(error, &request))
            }
            Self::Pause(_) => client.pause(request.clone()).await,
            Self::Resume(_) => client.resume(request.clone()).await,
            Self::Abort(_) => client.abort(request.clone()).await,
            Self::Retry(_) => client.retry(request.clone()).await,
        };
        let (mut status, mut shown) = (reply?.into_inner(), None);
        if !matches!(self, Self::Status(With { own: Watching { watch: true, .. }, .. })) {
            return output::either(format, &status, view);
        }
        loop {
            // A projection moves with the clock while a step waits for pods.
            let mut settled = status.clone();
            settled
                .services
                .iter_mut()
                .flat_map(|service| &mut service.steps)
                .for_each(|step| step.projected_end.clear());
            if shown.replace(settled) != shown {
                output::line(if format == Format::Json {
                    serde_json::json!(status).to_string()
                } else {
                    view(&status) + "\n"
                })?;
            }
            if status.state != "Deploying" && status.services.is_empty() {
                return if status.state == "Failed" { Err(Failure::Refused(status.message)) } else { Ok(()) };
            }
            tokio::time::sleep(POLL).await;
            match client.status(request.clone()).await {
                Err(error) if is_transient(&error) => {}
                reply => status = reply?.into_inner(),
            }
        }
    }
}

/// A promotion that got no answer may have been stored, and sending it again under a new id would end the next pause too.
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

fn service(it: &ServiceRollout) -> String {
    let steps = it.steps.iter().zip(0..).map(|(step, number)| {
        let mark = if number == it.step && it.stage == "Stepping" { ">" } else { "" };
        [
            mark.into(),
            step.step.clone(),
            format!("{}%", step.weight),
            if number < it.step { "done".into() } else { step.projected_end.clone() },
        ]
    });
    let mut lines = vec![format!(
        "\n{}: {}; the canary has {} ready pods and {}% of the traffic, beside {}",
        it.name, it.stage, it.canary_pods, it.weight, it.own_pods
    )];
    lines.extend((!it.preview_host.is_empty()).then(|| format!("preview: http://{}", it.preview_host)));
    lines.extend((!it.steps.is_empty()).then(|| table(["", "STEP", "TRAFFIC", "ENDS"], steps)));
    lines.extend(it.metrics.iter().zip(1..).map(|(RolloutMetric { count, passed, failed, dry_run, last }, number)| {
        let dry = if *dry_run { " (dry run)" } else { "" };
        format!("metric {number}: {passed} of {count} passed, {failed} failed{dry}; last: {last}")
    }));
    lines.join("\n")
}

fn view(status: &RolloutStatus) -> String {
    let head = format!(
        "revision {}: {}{} {}",
        status.revision,
        status.state,
        if status.paused { ", paused" } else { "" },
        status.message
    );
    let jobs =
        status.jobs.iter().map(|job| format!("job {}: {} {}", job.name, job.state, job.message).trim_end().into());
    [head.trim_end().into()]
        .into_iter()
        .chain(jobs)
        .chain(status.services.iter().map(service))
        .collect::<Vec<_>>()
        .join("\n")
}
