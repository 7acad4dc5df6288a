//! The commands that are clients of the daemon.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Subcommand};
use futures::TryStreamExt;

use super::{
    Failure,
    connection::{Client, With},
    files,
    output::{self, Format},
    report, views,
    wait::{self, Goal},
};
use crate::{
    base::{diagnostic::Diagnostic, request_id::new_request_id, time::duration},
    client::proto::wire,
};

#[derive(Subcommand)]
pub(super) enum LeaseSubcommand {
    /// Show what `deploy` would change, and which pods it would stop
    Plan(With<Submission>),
    /// Create or update a lease
    Deploy(With<Waiting<Submission>>),
    /// Show one lease, or list them all
    #[command(visible_alias = "list")]
    Status(With<Status>),
    /// Show a lease's status whenever it changes
    Watch(With<Lease>),
    /// Print the output of a lease's pods
    Logs(With<Logs>),
    /// Print a lease's Kubernetes Events
    Events(With<Events>),
    /// List a lease's revisions
    History(With<Lease>),
    /// Go back to an earlier manifest, as a new revision
    Rollback(With<Waiting<Rollback>>),
    /// Replace a lease's pods, pulling their images again
    Restart(With<Waiting<Restart>>),
    /// Stop a lease's pods, keep its volumes, and refuse its manifests
    Suspend(With<Waiting<Stop>>),
    /// Start a suspended lease again
    Resume(With<Waiting<Lease>>),
    /// Remove a lease and its volumes for good
    Close(With<Waiting<Close>>),
}

#[derive(Args)]
pub(super) struct Waiting<T: Args> {
    #[command(flatten)]
    change: T,
    /// Follow the change until it is done, and fail if it does
    #[arg(long)]
    wait: bool,
    /// How long --wait waits; the change itself goes on
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
}

#[derive(Args)]
pub(super) struct Lease {
    /// owner/dseq/gseq/oseq/provider, a unique dseq, or the lease's namespace
    #[arg(value_name = "ID")]
    pub lease: String,
}

#[derive(Args)]
pub(super) struct Submission {
    /// An SDL or a manifest; `-` reads stdin
    file: PathBuf,
    /// owner/dseq/gseq/oseq/provider; for a known lease, also a unique dseq or its namespace
    #[arg(long, value_name = "ID")]
    lease: String,
    /// The group that the lease runs, if there are several
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
}

#[derive(Args)]
pub(super) struct Status {
    /// owner/dseq/gseq/oseq/provider, a unique dseq, or the lease's namespace
    #[arg(value_name = "ID")]
    lease: Option<String>,
    /// Show it again whenever it changes
    #[arg(short, long, requires = "lease")]
    watch: bool,
}

#[derive(Args)]
pub(super) struct Logs {
    #[command(flatten)]
    of: Lease,
    /// Only these services
    #[arg(long = "service", value_name = "NAME", value_delimiter = ',')]
    services: Vec<String>,
    /// Go on printing, also from pods that start later
    #[arg(short, long)]
    follow: bool,
    /// Only each pod's last lines
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// Each container's run before its last restart
    #[arg(long, conflicts_with = "follow")]
    previous: bool,
}

#[derive(Args)]
pub(super) struct Events {
    #[command(flatten)]
    of: Lease,
    /// Go on printing
    #[arg(short, long)]
    follow: bool,
}

#[derive(Args)]
pub(super) struct Rollback {
    #[command(flatten)]
    of: Lease,
    /// The revision [default: the last other manifest that was deployed]
    #[arg(long, value_name = "REVISION", value_parser = clap::value_parser!(u32).range(1..))]
    to: Option<u32>,
}

#[derive(Args)]
pub(super) struct Restart {
    #[command(flatten)]
    of: Lease,
    /// Only these services
    #[arg(long = "service", value_name = "NAME", value_delimiter = ',')]
    services: Vec<String>,
    /// Use the image that the node has
    #[arg(long)]
    no_pull: bool,
}

#[derive(Args)]
pub(super) struct Stop {
    #[command(flatten)]
    of: Lease,
    /// Why; it is shown in the lease's status
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

#[derive(Args)]
pub(super) struct Close {
    #[command(flatten)]
    stop: Stop,
    /// Remove it now, although it is open on chain. Unless bidding is on, it stays open there, and its tenant pays on
    #[arg(long)]
    force: bool,
}

impl LeaseSubcommand {
    pub async fn run(self) -> Result<(), Failure> {
        match self {
            Self::Plan(with) => {
                let request = with.own.request()?;
                let plan = with.connection.open().await?.plan(request).await?.into_inner();
                with.own.show_warnings(&plan.warnings);
                output::either(with.output, &plan, views::plan)
            }
            Self::Deploy(with) => {
                let (submission, request) = (&with.own.change, with.own.change.request()?);
                let deploy = async |client: &mut Client| {
                    client.deploy(request).await.inspect(|r| submission.show_warnings(&r.get_ref().warnings))
                };
                with.change(Goal::Deployed, deploy).await
            }
            Self::Status(With { own: Status { lease: None, .. }, output, connection }) => {
                let leases: Vec<_> =
                    connection.open().await?.list(wire::ListRequest {}).await?.into_inner().try_collect().await?;
                output::either(output, leases.as_slice(), views::list)
            }
            Self::Status(With { own: Status { lease: Some(lease), watch: false }, output, connection }) => {
                output::either(
                    output,
                    connection.open().await?.status(wire::LeaseRequest { lease }).await?.get_ref(),
                    views::status,
                )
            }
            Self::Status(With { own: Status { lease: Some(lease), .. }, output, connection })
            | Self::Watch(With { own: Lease { lease }, output, connection }) => {
                let statuses = connection.open().await?.watch(wire::LeaseRequest { lease }).await?;
                print_each(output, statuses.into_inner(), |status| views::status(status) + "\n").await
            }
            Self::Logs(With { own: Logs { of, services, follow, tail, previous }, output, connection }) => {
                let lines = connection
                    .open()
                    .await?
                    .logs(wire::LogsRequest { lease: of.lease, services, follow, tail, previous })
                    .await?;
                print_each(output, lines.into_inner(), views::log_line).await
            }
            Self::Events(With { own: Events { of, follow }, output, connection }) => {
                let events = connection.open().await?.events(wire::EventsRequest { lease: of.lease, follow }).await?;
                print_each(output, events.into_inner(), views::event).await
            }
            Self::History(With { own: Lease { lease }, output, connection }) => output::either(
                output,
                connection.open().await?.history(wire::LeaseRequest { lease }).await?.get_ref(),
                views::history,
            ),
            Self::Rollback(with) => {
                let Rollback { of, to } = &with.own.change;
                let request = wire::RollbackRequest {
                    lease: of.lease.clone(),
                    revision: to.unwrap_or(0),
                    request_id: new_request_id(),
                };
                with.change(Goal::Deployed, async |client| client.rollback(request).await).await
            }
            Self::Restart(with) => {
                let Restart { of, services, no_pull } = &with.own.change;
                let request = wire::RestartRequest {
                    lease: of.lease.clone(),
                    services: services.clone(),
                    no_pull: *no_pull,
                    request_id: new_request_id(),
                };
                with.change(Goal::Deployed, async |client| client.restart(request).await).await
            }
            Self::Suspend(with) => {
                with.change(Goal::Stopped, async |client| client.suspend(with.own.change.request()).await).await
            }
            Self::Resume(with) => {
                let request = wire::LeaseRequest { lease: with.own.change.lease.clone() };
                with.change(Goal::Running, async |client| client.resume(request).await).await
            }
            Self::Close(with) => {
                let request = wire::StopRequest { force: with.own.change.force, ..with.own.change.stop.request() };
                with.change(Goal::Closed, async |client| client.close(request).await).await
            }
        }
    }
}

async fn print_each<T: serde::Serialize>(
    format: Format,
    mut items: tonic::Streaming<T>,
    view: fn(&T) -> String,
) -> Result<(), Failure> {
    while let Some(item) = items.message().await? {
        let line = if format == Format::Json { serde_json::json!(item).to_string() } else { view(&item) };
        if !output::offer(line + "\n")? {
            break;
        }
    }
    Ok(())
}

impl<T: Args> With<Waiting<T>> {
    async fn change(
        &self,
        goal: Goal,
        send: impl AsyncFnOnce(&mut Client) -> Result<tonic::Response<wire::ChangeReply>, tonic::Status>,
    ) -> Result<(), Failure> {
        let mut client = self.connection.open().await?;
        let reply = send(&mut client).await?.into_inner();
        for warning in reply.warnings.iter().filter(|_| goal == Goal::Closed) {
            output::note(format_args!("note: {}; {}", warning.message, warning.fix));
        }
        if !self.own.wait {
            return output::either(self.output, &reply, |reply| views::change(reply, goal));
        }
        output::note(views::change(&reply, goal));
        let (status, verdict) = wait::until(&mut client, &reply, goal, self.own.timeout).await;
        status.map_or(Ok(()), |status| output::either(self.output, &status, views::status))?;
        verdict
    }
}

impl Submission {
    /// Reads the file here first, where its errors can be shown with its lines.
    fn request(&self) -> Result<wire::DeployRequest, Failure> {
        let document = files::load(&self.file)?.source().into();
        Ok(wire::DeployRequest { lease: self.lease.clone(), document, group: self.group.clone().unwrap_or_default() })
    }

    fn show_warnings(&self, warnings: &[wire::Warning]) {
        let place = |number: u32| usize::try_from(number).ok().filter(|number| *number > 0);
        let diagnostic = |warning: &wire::Warning| {
            let mut diagnostic = Diagnostic::warning(&warning.message, &warning.fix);
            (diagnostic.line, diagnostic.column) = (place(warning.line), place(warning.column));
            diagnostic
        };
        report::show(&files::name(&self.file), &warnings.iter().map(diagnostic).collect::<Vec<_>>());
    }
}

impl Stop {
    fn request(&self) -> wire::StopRequest {
        wire::StopRequest { lease: self.of.lease.clone(), reason: self.reason.clone(), force: false }
    }
}
