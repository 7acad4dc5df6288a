//! The hidden `leasehold sidecar`, which runs in a tenant's pod and writes the `files` of its policy.

use std::path::PathBuf;

use clap::Args;

use super::common::{error::CliError, output, signals::cancel_on_signal};
use crate::{
    manifest::metadata_files::{FILES_VARIABLE, MetadataFiles},
    sidecar::{Goal, Sidecar},
};

// The arguments of `sidecar`. A pod template pins them, so a later release must take them too.
#[derive(Args)]
pub(super) struct SidecarArgs {
    /// Where to write the files
    #[arg(long)]
    directory: PathBuf,
    /// End once the peers are there and every file is written
    #[arg(long)]
    once: bool,
    /// The policy's `files`, as JSON
    #[arg(long, env = FILES_VARIABLE, hide_env_values = true, value_parser = |text: &str| serde_json::from_str::<MetadataFiles>(text))]
    files: MetadataFiles,
    /// The URL of the metadata service
    #[arg(long, env = "AKASH_PROVIDER_METADATA_URL")]
    url: String,
    /// The file that has the pod's token
    #[arg(long, env = "AKASH_PROVIDER_METADATA_TOKEN_FILE")]
    token_file: PathBuf,
}

impl SidecarArgs {
    pub async fn run(self) -> Result<(), CliError> {
        let Self { directory, once, files, url, token_file } = self;
        let sidecar = Sidecar { url, token_file, directory, wanted: files };
        let goal = if once { Goal::FirstFiles } else { Goal::KeepCurrent };
        let writing = sidecar.run(goal, |obstacle| output::note(obstacle));
        match cancel_on_signal()?.run_until_cancelled(writing).await {
            Some(ended) => ended.map_err(CliError::command),
            // An init container that ends well lets the tenant's start.
            None if once => Err(CliError::Reported),
            None => Ok(()),
        }
    }
}
