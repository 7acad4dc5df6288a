//! The command line: arguments and presentation. Data goes to stdout, all else to stderr.
//!
//! [`common`] holds what the commands share. Every other module here is one command, or one family of commands.
//!
//! To add a command:
//!
//! 1. Give it a module with a clap type for its arguments, and a `run` method on that type. [`capacity`] is a small
//!    example of a command that calls the daemon, and [`manifest`] of one that does not.
//! 2. Add a variant for it to [`Command`], and an arm to [`run`].
//! 3. If it can fail in ways of its own, give it an error enum, and return that through [`CliError::command`].
//!
//! clap turns the doc comments of its types into the help text. One on a struct or an enum can replace a command's
//! description, so those are described in plain `//` comments.

mod adoption;
mod backup;
mod capacity;
mod cert;
mod check;
mod common;
mod doctor;
mod drain;
mod fleet;
mod leases;
mod manifest;
mod market;
mod provider;
mod reference;
mod relay;
mod render;
mod rollout;
mod serve;
mod settings;
mod sidecar;
mod tuning;

use std::{env, io, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use common::{
    error::CliError,
    output::{self, ObjectFormat},
    setting_args::{AllSettings, SettingArgs, join_booleans},
};

/// Runs Akash leases on Kubernetes.
#[derive(Parser)]
#[command(name = "leasehold", version, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

// Every command, in the order of `--help`.
#[derive(Subcommand)]
enum Command {
    /// Validate SDLs or manifests, and warn about what is probably not meant
    Check(check::CheckArgs),
    /// Print a file's canonical manifest JSON, its version hash or its group specs
    Manifest(manifest::ManifestArgs),
    /// Print a lease's Kubernetes objects, in the order to apply them
    Render(render::RenderArgs),
    /// Print the CustomResourceDefinitions
    Crds {
        /// The output format
        #[arg(short, long, value_enum, default_value_t)]
        output: ObjectFormat,
    },
    /// Print the JSON Schema of LEASEHOLD_POLICY
    PolicySchema,
    /// Print the settings in effect, and where each came from
    Settings(settings::ShowSettingsArgs),
    /// Run the provider daemon
    Serve(SettingArgs<AllSettings>),
    #[command(flatten)]
    Lease(leases::command::LeaseSubcommand),
    #[command(flatten)]
    Capacity(capacity::CapacitySubcommand),
    #[command(flatten)]
    Drain(drain::DrainSubcommand),
    /// Change commit levels on a live cluster
    #[command(subcommand)]
    Tune(tuning::command::TuneSubcommand),
    /// Follow and steer a canary or blue-green update
    #[command(subcommand)]
    Rollout(rollout::RolloutSubcommand),
    /// Set a provider up, and keep its record on chain
    #[command(subcommand)]
    Provider(provider::ProviderSubcommand),
    /// Follow and steer bids and earnings, and move funds
    #[command(subcommand)]
    Market(market::command::MarketSubcommand),
    /// Take releases and commit levels through several clusters in waves
    Fleet(fleet::command::FleetArgs),
    /// Check that a cluster can run leases, and say how to mend it
    Doctor(doctor::DoctorArgs),
    /// Publish or revoke the gateway's on-chain certificate; alone, make one and a transaction to sign elsewhere
    Cert(cert::CertArgs),
    /// Take over the Go provider's leases with no restart, or hand them back
    Adopt(adoption::command::AdoptArgs),
    /// Write every record to a file, which then holds tenants' secrets
    Backup(backup::save::BackupArgs),
    /// Create the records of a backup that the cluster lacks
    Restore(backup::restore::RestoreArgs),
    /// Print the man page
    Man {
        /// Write a page for each command there instead
        #[arg(long, value_name = "DIRECTORY")]
        directory: Option<PathBuf>,
    },
    #[command(hide = true)]
    Relay,
    #[command(hide = true)]
    Sidecar(sidecar::SidecarArgs),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the command in the process's arguments.
///
/// It is the binary's entry point, and not part of the library's interface.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse_from(join_booleans(env::args_os()));
    match run(arguments.command) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has what it wanted, as `head` does.
        Err(CliError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(CliError::Reported) => ExitCode::FAILURE,
        Err(error) => {
            for line in error.to_string().lines() {
                output::note(format_args!("error: {line}"));
            }
            ExitCode::FAILURE
        }
    }
}

/// Hands `command` to its module.
fn run(command: Command) -> Result<(), CliError> {
    match command {
        Command::Check(args) => args.run(),
        Command::Manifest(args) => args.run(),
        Command::Render(args) => args.run(),
        Command::Crds { output } => reference::crds(output),
        Command::PolicySchema => reference::policy_schema(),
        Command::Settings(args) => block_on(args.run()),
        Command::Serve(args) => serve::run(args.resolve()?),
        Command::Lease(subcommand) => block_on(subcommand.run()),
        Command::Capacity(subcommand) => block_on(subcommand.run()),
        Command::Drain(subcommand) => block_on(subcommand.run()),
        Command::Tune(subcommand) => block_on(subcommand.run()),
        Command::Rollout(subcommand) => block_on(subcommand.run()),
        Command::Provider(subcommand) => block_on(subcommand.run()),
        Command::Market(subcommand) => block_on(subcommand.run()),
        Command::Fleet(args) => block_on(args.run()),
        Command::Doctor(args) => block_on(args.run()),
        Command::Cert(args) => block_on(args.run()),
        Command::Adopt(args) => block_on(args.run()),
        Command::Backup(args) => block_on(args.run()),
        Command::Restore(args) => block_on(args.run()),
        Command::Man { directory } => reference::man(Arguments::command(), directory),
        Command::Relay => block_on(relay::run()),
        Command::Sidecar(args) => block_on(args.run()),
        Command::Completions { shell } => reference::completions(Arguments::command(), shell),
    }
}

/// Runs an async command on this thread. Only `serve` needs more, and starts a runtime of its own.
fn block_on(command: impl Future<Output = Result<(), CliError>>) -> Result<(), CliError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A read of stdin cannot be cancelled, and must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
