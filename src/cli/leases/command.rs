//! The arguments of the lease commands, and the call to the daemon that each makes.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Subcommand};
use futures::TryStreamExt;
use jiff::Timestamp;
use tonic::Status;

use super::{
    exec::{self, ExecArgs},
    goal::LeaseGoal,
    list::{self, StatusFormat},
    top::{self, TopArgs},
    views,
    wait::{self, ChangeWaiter},
};
use crate::{
    base::{diagnostic::Diagnostic, request_id::new_request_id, time::parse_duration},
    cli::common::{
        args::{FilterArgs, LeaseAndReason, LeaseArg, ReasonArg},
        colour,
        connection::{ClientArgs, ConnectionArgs},
        diagnostics,
        error::CliError,
        input,
        output::{self, Format},
    },
    client::{dial::DaemonConnection, proto::wire},
};

// The lease commands, which stand at the top level.
#[derive(Subcommand)]
pub(crate) enum LeaseSubcommand {
    /// Show what `deploy` would change, and which pods it would stop
    Plan(ClientArgs<DeployArgs>),
    /// Create or update a lease
    Deploy(ClientArgs<ChangeArgs<DeployAndReason>>),
    /// Show one lease, or list leases with whether they serve
    #[command(visible_alias = "list")]
    Status(ClientArgs<StatusArgs, StatusFormat>),
    /// Show what is leased, what is in use and what it pays, by lease, owner or node
    Top(ClientArgs<TopArgs>),
    /// Show a lease's status whenever it changes
    Watch(ClientArgs<LeaseArg>),
    /// Print the output of a lease's pods
    Logs(ClientArgs<LogsArgs>),
    /// Print a lease's Kubernetes Events
    Events(ClientArgs<EventsArgs>),
    /// Run a command in one of a lease's pods, and exit with its code
    Exec(ExecArgs),
    /// List a lease's revisions, and each command with its caller and reason
    History(ClientArgs<LeaseArg>),
    /// Go back to an earlier manifest, as a new revision
    Rollback(ClientArgs<ChangeArgs<RollbackArgs>>),
    /// Replace a lease's pods, pulling their images again
    Restart(ClientArgs<ChangeArgs<RestartArgs>>),
    /// Stop a lease's pods, keep its volumes, and refuse its manifests
    Suspend(ClientArgs<ChangeArgs<StopArgs>>),
    /// Start a suspended lease again
    Resume(ClientArgs<ChangeArgs<LeaseAndReason>>),
    /// Remove a lease and its volumes for good
    Close(ClientArgs<ChangeArgs<CloseArgs>>),
}

// The arguments of a command that changes a lease: its own, and `--wait`.
#[derive(Args)]
pub(crate) struct ChangeArgs<T: Args> {
    #[command(flatten)]
    change: T,
    /// Follow the change until it is done, and fail if it does
    #[arg(long)]
    wait: bool,
    /// How long --wait waits; the change itself goes on
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
}

// The arguments of `plan` and `deploy`.
#[derive(Args)]
pub(crate) struct DeployArgs {
    /// An SDL or a manifest; `-` reads stdin
    file: PathBuf,
    /// owner/dseq/gseq/oseq/provider; for a known lease, also any name that `status` takes
    #[arg(long, value_name = "ID")]
    lease: String,
    /// The group that the lease runs, if there are several
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
}

// The arguments of `deploy`.
#[derive(Args)]
pub(crate) struct DeployAndReason {
    #[command(flatten)]
    deploy: DeployArgs,
    #[command(flatten)]
    why: ReasonArg,
}

// The arguments of `status`.
#[derive(Args)]
pub(crate) struct StatusArgs {
    /// The lease: its dseq, its id, its namespace, a hostname, :NODE-PORT or a leased IP
    #[arg(value_name = "ID", conflicts_with_all = ["owner", "states", "node", "image"])]
    lease: Option<String>,
    #[command(flatten)]
    filter: FilterArgs,
    /// Show it again whenever it changes; with no lease named, print a line for each change
    #[arg(short, long)]
    watch: bool,
}

// The arguments of `logs`.
#[derive(Args)]
pub(crate) struct LogsArgs {
    #[command(flatten)]
    target: LeaseArg,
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

// The arguments of `events`.
#[derive(Args)]
pub(crate) struct EventsArgs {
    #[command(flatten)]
    target: LeaseArg,
    /// Go on printing
    #[arg(short, long)]
    follow: bool,
}

// The arguments of `rollback`.
#[derive(Args)]
pub(crate) struct RollbackArgs {
    #[command(flatten)]
    target: LeaseArg,
    /// The revision [default: the last other manifest that was deployed]
    #[arg(long, value_name = "REVISION", value_parser = clap::value_parser!(u32).range(1..))]
    to: Option<u32>,
    #[command(flatten)]
    why: ReasonArg,
}

// The arguments of `restart`.
#[derive(Args)]
pub(crate) struct RestartArgs {
    #[command(flatten)]
    target: LeaseArg,
    /// Only these services
    #[arg(long = "service", value_name = "NAME", value_delimiter = ',')]
    services: Vec<String>,
    /// Use the image that the node has
    #[arg(long)]
    no_pull: bool,
    #[command(flatten)]
    why: ReasonArg,
}

// The arguments of `suspend`, which `close` has too.
#[derive(Args)]
pub(crate) struct StopArgs {
    #[command(flatten)]
    target: LeaseArg,
    /// Why; it is shown in the lease's status, and told to its tenant
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

// The arguments of `close`.
#[derive(Args)]
pub(crate) struct CloseArgs {
    #[command(flatten)]
    stop: StopArgs,
    /// Remove it now, although it is open on chain. Unless bidding is on, it stays open there, and its tenant pays on
    #[arg(long)]
    force: bool,
}

impl LeaseSubcommand {
    pub async fn run(self) -> Result<(), CliError> {
        match self {
            Self::Plan(command) => plan(command).await,
            Self::Deploy(command) => deploy(command).await,
            Self::Status(ClientArgs { args, output, connection }) => match args.lease {
                None if args.watch => watch_all(&args.filter, &connection, output.into()).await,
                None => list(&args.filter, &connection, output).await,
                Some(lease) if args.watch => watch(lease, &connection, output.into()).await,
                Some(lease) => status(lease, &connection, output.into()).await,
            },
            Self::Top(command) => top::run(command).await,
            Self::Exec(command) => exec::run(command).await,
            Self::Watch(ClientArgs { args, output, connection }) => watch(args.lease, &connection, output).await,
            Self::Logs(command) => logs(command).await,
            Self::Events(command) => events(command).await,
            Self::History(command) => history(command).await,
            Self::Rollback(command) => rollback(command).await,
            Self::Restart(command) => restart(command).await,
            Self::Suspend(command) => suspend(command).await,
            Self::Resume(command) => resume(command).await,
            Self::Close(command) => close(command).await,
        }
    }
}

async fn plan(ClientArgs { args, output, connection }: ClientArgs<DeployArgs>) -> Result<(), CliError> {
    let request = args.request()?;
    let plan = connection.connect().await?.operator().plan(request).await?.into_inner();
    args.show_warnings(&plan.warnings);
    output::print(output, &plan, views::plan)
}

async fn list(filter: &FilterArgs, connection: &ConnectionArgs, format: StatusFormat) -> Result<(), CliError> {
    let daemon = connection.connect().await?;
    warn_of_broken_watches(&daemon).await;
    let request = filter.request();
    let is_filtered = request != wire::ListRequest::default();
    let leases: Vec<_> = daemon.operator().list(request).await?.into_inner().try_collect().await?;
    // Only a daemon of an earlier release sends no `serving`, and it ignores the filters too.
    if is_filtered && leases.iter().any(|status: &wire::LeaseStatus| status.serving.is_empty()) {
        return Err(Status::unimplemented("the daemon is too old to filter leases; upgrade it").into());
    }
    output::print(format.into(), leases.as_slice(), |leases| list::table(leases, format, Timestamp::now()).to_string())
}

async fn watch_all(filter: &FilterArgs, connection: &ConnectionArgs, format: Format) -> Result<(), CliError> {
    let updates = connection.connect().await?.operator().watch_all(filter.request()).await?;
    print_each(format, updates.into_inner(), |update| colour::for_stdout(list::update(update))).await
}

async fn status(lease: String, connection: &ConnectionArgs, format: Format) -> Result<(), CliError> {
    let daemon = connection.connect().await?;
    warn_of_broken_watches(&daemon).await;
    let status = daemon.operator().status(wire::LeaseRequest::of(lease)).await?;
    output::print(format, status.get_ref(), views::status)
}

/// Says on stderr what the daemon cannot do now. A daemon of an earlier release has no such call, and any other error is
/// met again by the call that follows.
async fn warn_of_broken_watches(daemon: &DaemonConnection) {
    let Ok(reply) = daemon.operator().list_broken_watches(wire::ListBrokenWatchesRequest {}).await else { return };
    let wire::ListBrokenWatchesReply { watches, other_warnings } = reply.into_inner();
    for warning in watches.into_iter().map(|broken| broken.message).chain(other_warnings) {
        output::note(format_args!("warning: {warning}"));
    }
}

async fn watch(lease: String, connection: &ConnectionArgs, format: Format) -> Result<(), CliError> {
    let statuses = connection.connect().await?.operator().watch(wire::LeaseRequest::of(lease)).await?;
    print_each(format, statuses.into_inner(), |status| colour::for_stdout(views::status(status)) + "\n").await
}

async fn logs(ClientArgs { args, output, connection }: ClientArgs<LogsArgs>) -> Result<(), CliError> {
    let LogsArgs { target, services, follow, tail, previous } = args;
    let request = wire::LogsRequest { lease: target.lease, services, follow, tail, previous };
    let lines = connection.connect().await?.operator().logs(request).await?;
    print_each(output, lines.into_inner(), views::log_line).await
}

async fn events(ClientArgs { args, output, connection }: ClientArgs<EventsArgs>) -> Result<(), CliError> {
    let request = wire::EventsRequest { lease: args.target.lease, follow: args.follow };
    let events = connection.connect().await?.operator().events(request).await?;
    print_each(output, events.into_inner(), views::event).await
}

async fn history(ClientArgs { args, output, connection }: ClientArgs<LeaseArg>) -> Result<(), CliError> {
    let history = connection.connect().await?.operator().history(wire::LeaseRequest::of(args.lease)).await?;
    output::print(output, history.get_ref(), views::history)
}

/// Prints each message of a stream as it comes, until the stream ends or the reader has gone.
async fn print_each<T: serde::Serialize>(
    format: Format,
    mut messages: tonic::Streaming<T>,
    view: fn(&T) -> String,
) -> Result<(), CliError> {
    while let Some(message) = messages.message().await? {
        let line = if format == Format::Json { serde_json::json!(message).to_string() } else { view(&message) };
        if !output::write_while_read(line + "\n")? {
            break;
        }
    }
    Ok(())
}

async fn deploy(command: ClientArgs<ChangeArgs<DeployAndReason>>) -> Result<(), CliError> {
    let DeployAndReason { deploy, why } = &command.args.change;
    let request = wire::DeployRequest { reason: why.reason.clone(), ..deploy.request()? };
    let daemon = command.connection.connect().await?;
    let reply = daemon.operator().deploy(request).await?.into_inner();
    deploy.show_warnings(&reply.warnings);
    command.report_change(&daemon, &reply, LeaseGoal::Deployed).await
}

async fn rollback(command: ClientArgs<ChangeArgs<RollbackArgs>>) -> Result<(), CliError> {
    let RollbackArgs { target, to, why } = &command.args.change;
    let request = wire::RollbackRequest {
        lease: target.lease.clone(),
        revision: to.unwrap_or(0),
        request_id: new_request_id(),
        reason: why.reason.clone(),
    };
    let daemon = command.connection.connect().await?;
    let reply = daemon.operator().rollback(request).await?.into_inner();
    command.report_change(&daemon, &reply, LeaseGoal::Deployed).await
}

async fn restart(command: ClientArgs<ChangeArgs<RestartArgs>>) -> Result<(), CliError> {
    let RestartArgs { target, services, no_pull, why } = &command.args.change;
    let request = wire::RestartRequest {
        lease: target.lease.clone(),
        services: services.clone(),
        no_pull: *no_pull,
        reason: why.reason.clone(),
        request_id: new_request_id(),
    };
    let daemon = command.connection.connect().await?;
    let reply = daemon.operator().restart(request).await?.into_inner();
    command.report_change(&daemon, &reply, LeaseGoal::Deployed).await
}

async fn suspend(command: ClientArgs<ChangeArgs<StopArgs>>) -> Result<(), CliError> {
    let daemon = command.connection.connect().await?;
    let reply = daemon.operator().suspend(command.args.change.request()).await?.into_inner();
    command.report_change(&daemon, &reply, LeaseGoal::Stopped).await
}

async fn resume(command: ClientArgs<ChangeArgs<LeaseAndReason>>) -> Result<(), CliError> {
    let LeaseAndReason { target, why } = &command.args.change;
    let request = wire::LeaseRequest { lease: target.lease.clone(), reason: why.reason.clone() };
    let daemon = command.connection.connect().await?;
    let reply = daemon.operator().resume(request).await?.into_inner();
    command.report_change(&daemon, &reply, LeaseGoal::Running).await
}

async fn close(command: ClientArgs<ChangeArgs<CloseArgs>>) -> Result<(), CliError> {
    let CloseArgs { stop, force } = &command.args.change;
    let request = wire::StopRequest { force: *force, ..stop.request() };
    let daemon = command.connection.connect().await?;
    let reply = daemon.operator().close(request).await?.into_inner();
    for warning in &reply.warnings {
        output::note(format_args!("note: {}; {}", warning.message, warning.fix));
    }
    command.report_change(&daemon, &reply, LeaseGoal::Closed).await
}

impl<T: Args> ClientArgs<ChangeArgs<T>> {
    /// Prints the daemon's `reply` to a change, and the state after it. With `--wait`, it follows the change and prints the last status.
    async fn report_change(
        &self,
        daemon: &DaemonConnection,
        reply: &wire::ChangeReply,
        goal: LeaseGoal,
    ) -> Result<(), CliError> {
        if !self.args.wait {
            let after = if self.output == Format::Text { wait::status_after(daemon, reply).await } else { None };
            return output::print(self.output, reply, |reply| views::change_and_state(reply, goal, after.as_ref()));
        }
        output::note(views::change(reply, goal));
        let mut waiter = ChangeWaiter::new(daemon, reply, goal);
        let verdict = waiter.wait(self.args.timeout).await;
        if let Some(status) = waiter.into_last_status() {
            output::print(self.output, &status, views::status)?;
        }
        verdict
    }
}

impl DeployArgs {
    /// Builds the request. The file is parsed here first, where its errors can be shown with its lines.
    fn request(&self) -> Result<wire::DeployRequest, CliError> {
        let document = input::read_document(&self.file)?.source().into();
        let group = self.group.clone().unwrap_or_default();
        Ok(wire::DeployRequest { lease: self.lease.clone(), document, group, ..wire::DeployRequest::default() })
    }

    /// Prints the daemon's warnings as diagnostics of the file.
    fn show_warnings(&self, warnings: &[wire::Warning]) {
        let warnings: Vec<Diagnostic> = warnings.iter().map(warning_diagnostic).collect();
        diagnostics::show(&input::display_name(&self.file), &warnings);
    }
}

fn warning_diagnostic(warning: &wire::Warning) -> Diagnostic {
    // Lines and columns count from 1, and 0 stands for none.
    let if_known = |number: u32| usize::try_from(number).ok().filter(|number| *number > 0);
    let mut diagnostic = Diagnostic::warning(&warning.message, &warning.fix);
    diagnostic.line = if_known(warning.line);
    diagnostic.column = if_known(warning.column);
    diagnostic
}

impl StopArgs {
    fn request(&self) -> wire::StopRequest {
        wire::StopRequest { lease: self.target.lease.clone(), reason: self.reason.clone(), force: false }
    }
}
