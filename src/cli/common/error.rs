//! The error that every command returns.

use std::{error::Error, io};

use crate::{client::dial::DialError, cluster::client::ConnectError, settings::SettingsError};

/// Why a command fails. Each line of its text is printed after `error: `.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CliError {
    /// The command has printed the reason already.
    #[error("refused")]
    Reported,
    /// A program that the command ran has failed with this code, which becomes the command's own.
    #[error("exit code {0}")]
    Exit(u8),
    #[error("cannot read {path}: {source}")]
    Unreadable { path: String, source: io::Error },
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("no cluster to use; give one with --kubeconfig: {0}")]
    NoCluster(#[from] ConnectError),
    #[error(transparent)]
    Dial(#[from] DialError),
    /// A call to the daemon failed.
    #[error("{}", .0.message())]
    Daemon(#[from] tonic::Status),
    /// An error that belongs to one command. It is boxed, so that this module need not import the commands.
    #[error(transparent)]
    Command(Box<dyn Error + Send + Sync>),
}

impl CliError {
    /// Wraps an error that belongs to one command. Its text is printed as it is.
    pub fn command(error: impl Error + Send + Sync + 'static) -> Self {
        Self::Command(Box::new(error))
    }
}
