//! `leasehold provider init`: makes a key, and a settings file to start from.

use std::{
    io,
    path::{self, Path, PathBuf},
};

use clap::Args;
use serde_json::json;
use zeroize::Zeroizing;

use crate::{
    base::json::put,
    chain::wallet::Wallet,
    cli::common::{
        error::CliError,
        output::{self, Format, shell_quoted},
        private_files,
    },
    lease::Address,
    settings::{gateway, value},
};

const KEY_FILE: &str = "key.txt";
const SETTINGS_FILE: &str = "settings.yaml";

/// Why nothing was written.
#[derive(Debug, thiserror::Error)]
enum InitError {
    #[error("the system gives no random numbers to make a key of")]
    NoRandomness,
    #[error("--directory has no absolute path: {0}")]
    NoPath(#[source] io::Error),
}

// The arguments of `provider init`.
#[derive(Args)]
pub(in crate::cli) struct InitArgs {
    /// The name or address at which tenants will reach the gateway
    #[arg(long, visible_alias = "host", value_name = "HOST", value_parser = value::host_or_address)]
    cluster_public_hostname: String,
    /// The REST API of a node of the chain
    #[arg(long, value_name = "URL", value_parser = gateway::node_url)]
    chain_rest: String,
    /// The RPC of a node, whose events announce new orders at once
    #[arg(long, value_name = "URL", value_parser = gateway::rpc_url)]
    node: Option<String>,
    /// The chain's id
    #[arg(long, value_name = "ID", default_value = "akashnet-2")]
    chain_id: String,
    /// Where to write key.txt and settings.yaml; no file is replaced
    #[arg(long, value_name = "DIRECTORY", default_value = "provider")]
    directory: PathBuf,
    /// Print the settings, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl InitArgs {
    pub fn run(self) -> Result<(), CliError> {
        // The settings name files, and must work from any directory.
        let directory = path::absolute(&self.directory).map_err(|error| CliError::command(InitError::NoPath(error)))?;
        let key_path = directory.join(KEY_FILE);
        let settings_path = directory.join(SETTINGS_FILE);
        let mut described =
            json!({"key": key_path.to_string_lossy(), "settings": settings_path.to_string_lossy(), "provider": null});
        if self.dry_run {
            private_files::check_absent([key_path.as_path(), &settings_path]).map_err(CliError::command)?;
            let settings = self.settings_text("akash1…", &directory);
            let view = format!(
                "This would write a new key to {}, and this to {}:\n\n{settings}",
                key_path.display(),
                settings_path.display()
            );
            return output::print(self.output, &described, |_| view.trim_end().into());
        }

        let (words, address) = Wallet::generate().ok_or_else(|| CliError::command(InitError::NoRandomness))?;
        let key = Zeroizing::new([words.as_str(), "\n"].concat());
        let settings = self.settings_text(address.as_str(), &directory);
        private_files::create_all(&[(&key_path, key.as_str()), (&settings_path, &settings)])
            .map_err(CliError::command)?;
        put(&mut described, &["provider"], address.as_str());
        output::print(self.output, &described, |_| next_steps(&address, &key_path, &settings_path))
    }

    fn settings_text(&self, provider: &str, directory: &Path) -> String {
        // A JSON string is YAML too, whatever it holds.
        let quoted = |text: &str| json!(text).to_string();
        let file = |name: &str| quoted(&directory.join(name).to_string_lossy());
        let node = match &self.node {
            Some(url) => format!("node: {}", quoted(url)),
            None => "# node: http://node.example.com:26657".into(),
        };
        format!(
            include_str!("settings.yaml.template"),
            provider = provider,
            key = file(KEY_FILE),
            chain_id = quoted(&self.chain_id),
            chain_rest = quoted(&self.chain_rest),
            node = node,
            hostname = quoted(&self.cluster_public_hostname),
            certificate = file("tls.crt"),
            certificate_key = file("tls.key"),
        )
    }
}

fn next_steps(address: &Address, key: &Path, settings: &Path) -> String {
    format!(
        "The provider's address is {address}.\n\
         Its key is the 24 words in {}. Copy them to a safe place: nothing else can recover its funds.\n\n\
         Send that address 10 AKT or more, edit {}, and then run:\n\n  \
         export LEASEHOLD_CONFIG={}\n  \
         leasehold provider publish\n  \
         leasehold cert publish\n  \
         leasehold serve",
        key.display(),
        settings.display(),
        shell_quoted(&settings.to_string_lossy()),
    )
}
