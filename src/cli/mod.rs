//! The command line: arguments and presentation. Data goes to stdout, all else to stderr.
//!
//! [`common`] holds what the commands share. Every other module here is one command, or one family of commands.
//!
//! To add a command:
//!
//! 1. Give it a module with a clap type for its arguments, and a `run` method on that type. [`capacity`] is a small
//!    example of a command that calls the daemon, and [`manifest`] of one that does not.
//! 2. Add a variant for it to [`Command`], and an arm to [`run`].
//! 3. Give it an example in [`examples`].
//! 4. If it can fail in ways of its own, give it an error enum, and return that through [`CliError::command`].
//!
//! clap turns the doc comments of its types into the help text. One on a struct or an enum can replace a command's
//! description, so those are described in plain `//` comments.

mod adoption;
mod backup;
mod blocks;
mod capacity;
mod cert;
mod check;
mod common;
mod completions;
mod doctor;
mod drain;
mod examples;
pub(crate) mod fleet;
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

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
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
    /// Print the running daemon's settings, and where each came from
    Settings(settings::ShowSettingsArgs),
    /// Run the provider daemon
    Serve(SettingArgs<AllSettings>),
    #[command(flatten)]
    Lease(leases::command::LeaseSubcommand),
    #[command(flatten)]
    Blocks(blocks::BlocksSubcommand),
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
    /// Print a shell's completion script, which also completes leases' ids
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the command in the process's arguments.
///
/// It is the binary's entry point, and not part of the library's interface.
pub fn main() -> ExitCode {
    completions::answer_the_shell(Arguments::command);
    let matches = described_command().get_matches_from(join_booleans(env::args_os()));
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match run(arguments.command) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has what it wanted, as `head` does.
        Err(CliError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(CliError::Exit(code)) => code.into(),
        Err(CliError::Reported) => ExitCode::FAILURE,
        Err(error) => {
            for line in error.to_string().lines() {
                output::note(format_args!("error: {line}"));
            }
            ExitCode::FAILURE
        }
    }
}

/// The program's commands, each with its examples.
fn described_command() -> clap::Command {
    examples::add_to(Arguments::command())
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
        Command::Serve(args) => {
            let (settings, sources) = args.resolve_with_sources(None)?;
            serve::run(settings, sources)
        }
        Command::Lease(subcommand) => block_on(subcommand.run()),
        Command::Blocks(subcommand) => block_on(subcommand.run()),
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
        Command::Man { directory } => reference::man(described_command(), directory),
        Command::Relay => block_on(relay::run()),
        Command::Sidecar(args) => block_on(args.run()),
        Command::Completions { shell } => completions::print_script(shell),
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The paths of the commands under `command` that do something themselves and have no example.
    fn without_example(command: &clap::Command, path: &str) -> Vec<String> {
        let lacks_one = !command.is_subcommand_required_set() && command.get_after_help().is_none();
        let shown = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
        let below =
            shown.flat_map(|subcommand| without_example(subcommand, &format!("{path} {}", subcommand.get_name())));
        below.chain(lacks_one.then(|| path.into())).collect()
    }

    #[test]
    fn each_command_has_an_example_and_each_example_is_a_valid_command_line() {
        assert_eq!(without_example(&described_command(), "leasehold"), [""; 0]);
        for example in examples::EXAMPLES {
            let own_part = example.split(" | ").next().unwrap().split(" > ").next().unwrap();
            // A quoted text is one word.
            let quoted_as_one = own_part.split('\'').zip([false, true].into_iter().cycle());
            let words = quoted_as_one
                .flat_map(|(part, is_quoted)| if is_quoted { vec![part] } else { part.split_whitespace().collect() });
            if let Err(error) = Arguments::try_parse_from(["leasehold"].into_iter().chain(words)) {
                panic!("{example}: {error}");
            }
        }
    }
}
