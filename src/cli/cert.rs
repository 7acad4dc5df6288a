//! `cert`.

use std::{
    fs::{DirBuilder, File},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
    time::Duration,
};

use clap::Args;
use serde_json::json;

use super::{
    Failure,
    output::{self, Format},
};
use crate::{gateway::own_certificate::OwnCertificate, lease::Address, settings::value};

#[derive(Args)]
pub(super) struct MakeCertificate {
    /// The provider's account address
    #[arg(long, env = "AKASH_PROVIDER", value_name = "ADDRESS")]
    provider: Address,
    /// The gateway's public name or address; repeat it for several
    #[arg(long, alias = "cluster-public-hostname", env = "AKASH_CLUSTER_PUBLIC_HOSTNAME", value_name = "HOST", required = true, value_parser = value::host_or_address)]
    host: Vec<String>,
    /// Where to write tls.crt, tls.key and unsigned-transaction.json; no file is replaced
    #[arg(long, value_name = "DIRECTORY", default_value = "chain-certificate")]
    directory: PathBuf,
    /// How many days it is valid
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u64).range(1..=36500))]
    days: u64,
    /// The transaction's fee, in uakt
    #[arg(long, value_name = "UAKT", default_value_t = 5000)]
    fee: u64,
    /// The chain that the printed commands name
    #[arg(long, env = "AKASH_CHAIN_ID", value_name = "ID", default_value = "akashnet-2")]
    chain_id: String,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

fn quoted(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

impl MakeCertificate {
    pub fn run(self) -> Result<(), Failure> {
        let made = OwnCertificate::new(
            &self.provider,
            &self.host,
            jiff::Timestamp::now(),
            Duration::from_hours(24 * self.days),
        );
        let made = made.map_err(|error| Failure::Refused(format!("cannot make the certificate: {error}")))?;
        let paths = ["tls.crt", "tls.key", "unsigned-transaction.json"].map(|name| self.directory.join(name));
        if let Some(taken) = paths.iter().find(|path| path.exists()) {
            return Err(Failure::Refused(format!(
                "{} exists, and may belong to a key in use; choose another --directory",
                taken.display()
            )));
        }
        let contents = [&made.certificate, &made.key, &format!("{:#}\n", made.transaction(&self.provider, self.fee))];
        for (path, content) in paths.iter().zip(contents) {
            let create =
                || File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(content.as_bytes());
            let written = DirBuilder::new().recursive(true).mode(0o700).create(&self.directory).and_then(|()| create());
            written.map_err(|error| Failure::Refused(format!("cannot write {}: {error}", path.display())))?;
        }
        let [certificate, key, transaction] = paths.map(|path| path.display().to_string());
        let described = json!({"certificate": certificate, "key": key, "transaction": transaction, "serial": made.serial.to_string()});
        let [certificate, key, transaction, chain] =
            [&certificate, &key, &transaction, &self.chain_id].map(|text| quoted(text));
        output::either(self.output, &described, |_| {
            format!(
                "Publish the certificate, on a machine that has the wallet:\n\n  \
                 akash tx sign {transaction} --from {} --chain-id {chain} --node RPC_URL --output-document signed.json\n  \
                 akash tx broadcast signed.json --node RPC_URL\n\n\
                 Then start the daemon with --gateway-chain-cert {certificate} --gateway-chain-key {key}, or for the chart:\n\n  \
                 kubectl -n akash-services create secret tls chain-certificate --cert {certificate} --key {key}\n  \
                 helm upgrade … --set gateway.chainCertificateSecret=chain-certificate",
                self.provider
            )
        })
    }
}
