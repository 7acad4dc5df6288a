//! The command line: arguments and presentation. Data goes to stdout, all else to stderr.

mod adoption;
mod capacity;
mod cert;
mod connection;
mod doctor;
mod files;
mod fleet;
mod leases;
mod market;
mod output;
mod report;
mod rollout;
mod serve;
mod setting_args;
mod settings;
mod tuning;
mod views;
mod wait;

use std::{io, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use output::ObjectFormat;
use setting_args::{AllSettings, SettingArgs};

use crate::settings::SettingsError;

/// Runs Akash leases on Kubernetes.
#[derive(Parser)]
#[command(name = "leasehold", version, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Validate SDLs or manifests, and warn about what is probably not meant
    Check(files::Check),
    /// Print a file's canonical manifest JSON, its version hash or its group specs
    Manifest(files::PrintManifest),
    /// Print a lease's Kubernetes objects, in the order to apply them
    Render(files::Render),
    /// Print the CustomResourceDefinitions
    Crds {
        /// The output format
        #[arg(short, long, value_enum, default_value_t)]
        output: ObjectFormat,
    },
    /// Print the JSON Schema of LEASEHOLD_POLICY
    PolicySchema,
    /// Print the settings in effect, and where each came from
    Settings(settings::Show),
    /// Run the provider daemon
    Serve(SettingArgs<AllSettings>),
    #[command(flatten)]
    Lease(leases::LeaseSubcommand),
    #[command(flatten)]
    Capacity(capacity::CapacitySubcommand),
    /// Change commit levels on a live cluster
    #[command(subcommand)]
    Tune(tuning::command::TuneSubcommand),
    /// Follow and steer a canary or blue-green update
    #[command(subcommand)]
    Rollout(rollout::RolloutSubcommand),
    /// Follow and steer bids and earnings
    #[command(subcommand)]
    Market(market::MarketSubcommand),
    /// Take releases and commit levels through several clusters in waves
    Fleet(fleet::command::FleetSubcommand),
    /// Check that a cluster can run leases, and say how to mend it
    Doctor(doctor::Examine),
    /// Make the gateway's on-chain certificate, and the transaction that publishes it
    Cert(cert::MakeCertificate),
    /// Take over the Go provider's leases with no restart, or hand them back
    Adopt(adoption::command::Adopt),
    /// Print the man page
    Man {
        /// Write a page for each command there instead
        #[arg(long, value_name = "DIRECTORY")]
        directory: Option<std::path::PathBuf>,
    },
    #[command(hide = true)]
    Relay,
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Why a command exits with 1.
#[derive(Debug, thiserror::Error)]
enum Failure {
    /// The reason is on stderr already.
    #[error("refused")]
    Reported,
    #[error("cannot read {path}: {source}")]
    Unreadable { path: String, source: io::Error },
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("{0}")]
    Refused(String),
    #[error("{}", .0.message())]
    Daemon(#[from] tonic::Status),
}

fn refused(cause: impl std::fmt::Display) -> Failure {
    Failure::Refused(cause.to_string())
}

/// Runs the command in the process's arguments. It is the binary's entry point, and not part of the library's interface.
pub fn main() -> ExitCode {
    match run(Arguments::parse_from(setting_args::join_booleans(std::env::args_os())).command) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has what it wanted, as `head` does.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(Failure::Reported) => ExitCode::FAILURE,
        Err(failure) => {
            failure.to_string().lines().for_each(|line| output::note(format_args!("error: {line}")));
            ExitCode::FAILURE
        }
    }
}

fn as_client(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A read of stdin cannot be cancelled, and must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Check(check) => check.run(),
        Command::Manifest(manifest) => manifest.run(),
        Command::Render(render) => render.run(),
        Command::Crds { output } => output::objects(output, &crate::record::crds::crds()),
        Command::Settings(show) => as_client(show.run()),
        Command::Serve(settings) => serve::run(settings.resolve()?.0),
        Command::Lease(command) => as_client(command.run()),
        Command::Capacity(command) => as_client(command.run()),
        Command::Tune(command) => as_client(command.run()),
        Command::Rollout(command) => as_client(command.run()),
        Command::PolicySchema => output::json(&schemars::schema_for!(crate::manifest::policy::Policy)),
        Command::Market(command) => as_client(command.run()),
        Command::Fleet(command) => as_client(command.run()),
        Command::Doctor(examine) => as_client(examine.run()),
        Command::Adopt(adopt) => as_client(adopt.run()),
        Command::Cert(make) => make.run(),
        Command::Relay => as_client(connection::relay()),
        Command::Man { directory: Some(directory) } => {
            std::fs::create_dir_all(&directory)?;
            Ok(clap_mangen::generate_to(Arguments::command(), directory)?)
        }
        Command::Man { directory: None } => {
            Ok(clap_mangen::Man::new(Arguments::command()).render(&mut io::stdout().lock())?)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "leasehold", &mut script);
            output::text(String::from_utf8_lossy(&script))
        }
    }
}
