//! Completes command lines for a shell, with the leases that the daemon has.
//!
//! The script that `leasehold completions` prints calls this program at each Tab, with [`VARIABLE`] set.

use std::{env, ffi::OsString, time::Duration};

use clap::{Args, Command, FromArgMatches};
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate, Shell, env::Shells};
use futures::TryStreamExt;

use super::common::{connection::ConnectionArgs, error::CliError, figures::owner_and_sequences, output};
use crate::client::proto::wire;

const PROGRAM: &str = "leasehold";
const VARIABLE: &str = "LEASEHOLD_COMPLETE";
/// How long a Tab waits for the daemon.
const DEADLINE: Duration = Duration::from_secs(2);

/// Prints the script with which `shell` completes this program's arguments.
pub(super) fn print_script(shell: Shell) -> Result<(), CliError> {
    let mut script = Vec::new();
    if let Some(completer) = Shells::builtins().completer(&shell.to_string()) {
        completer.write_registration(VARIABLE, PROGRAM, PROGRAM, PROGRAM, &mut script)?;
    }
    output::text(String::from_utf8_lossy(&script))
}

/// Prints the completions and exits, if a shell has asked for some.
pub(super) fn answer_the_shell(program: fn() -> Command) {
    CompleteEnv::with_factory(|| with_leases(program())).var(VARIABLE).complete();
}

/// Lets each argument of `command` and its subcommands that names a lease be completed.
fn with_leases(command: Command) -> Command {
    let offer_leases = |argument: clap::Arg| {
        if argument.get_id() == "lease" { argument.add(ArgValueCandidates::new(leases)) } else { argument }
    };
    command.mut_args(offer_leases).mut_subcommands(with_leases)
}

/// Each lease, by its `dseq/gseq/oseq` and by its whole id. There are none if no daemon answers.
fn leases() -> Vec<CompletionCandidate> {
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() else { return Vec::new() };
    let listed = runtime.block_on(async { tokio::time::timeout(DEADLINE, list_leases()).await.ok()? });
    let mut candidates = Vec::new();
    for status in listed.unwrap_or_default().into_iter().filter(|status| !status.lease.is_empty()) {
        let (owner, sequences) = owner_and_sequences(&status.lease);
        candidates.push(CompletionCandidate::new(sequences).help(Some(format!("{}, of {owner}", status.state).into())));
        // A hidden one is offered only once nothing else fits.
        candidates.push(CompletionCandidate::new(&status.lease).hide(true));
    }
    candidates
}

async fn list_leases() -> Option<Vec<wire::LeaseStatus>> {
    let daemon = typed_connection()?.connect().await.ok()?;
    daemon.operator().list(wire::ListRequest::default()).await.ok()?.into_inner().try_collect().await.ok()
}

/// The connection that the variables and the words typed so far name.
fn typed_connection() -> Option<ConnectionArgs> {
    let flags = ConnectionArgs::augment_args(Command::new(PROGRAM).no_binary_name(true));
    let is_own = |word: &str| {
        let name = word.strip_prefix("--").and_then(|rest| rest.split('=').next());
        name.is_some() && flags.get_arguments().any(|flag| flag.get_long() == name)
    };
    let mut own_words: Vec<OsString> = Vec::new();
    let mut words = env::args_os();
    while let Some(word) = words.next() {
        if let Some(flag) = word.to_str().filter(|word| is_own(word)) {
            let value = if flag.contains('=') { None } else { words.next() };
            own_words.extend([word].into_iter().chain(value));
        }
    }
    ConnectionArgs::from_arg_matches(&flags.try_get_matches_from(own_words).ok()?).ok()
}
