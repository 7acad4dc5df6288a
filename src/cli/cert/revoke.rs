//! `leasehold cert revoke`: revokes one of the provider's certificates.

use std::fs;

use clap::Args;
use serde_json::json;

use crate::{
    base::document::text,
    cli::common::{
        error::CliError,
        output,
        spending::{Proposal, SpendArgs},
    },
    provider::{certificate::Certificate, message::AccountMessage},
};

/// The longest serial that X.509 allows, 20 bytes, in decimal.
const MAX_SERIAL_DIGITS: usize = 49;

/// Why nothing is revoked.
#[derive(Debug, thiserror::Error)]
enum RevokeError {
    #[error("write a serial in decimal, as `leasehold provider show` lists them")]
    NotASerial,
    #[error("the provider has no certificate with the serial {0}; `leasehold provider show` lists them")]
    Unknown(String),
}

// The arguments of `cert revoke`.
#[derive(Args)]
pub(super) struct RevokeArgs {
    /// The certificate's serial, in decimal
    #[arg(value_parser = parse_serial)]
    serial: String,
}

fn parse_serial(text: &str) -> Result<String, RevokeError> {
    let is_decimal = (1..=MAX_SERIAL_DIGITS).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    if is_decimal { Ok(text.into()) } else { Err(RevokeError::NotASerial) }
}

pub(super) async fn run(command: SpendArgs<RevokeArgs>) -> Result<(), CliError> {
    let (RevokeArgs { serial }, spender) = command.open()?;
    let on_chain = spender.chain().own_certificates(Some(&serial)).await.map_err(CliError::command)?;
    let published = on_chain.first().ok_or_else(|| CliError::command(RevokeError::Unknown(serial.clone())))?;
    let details = json!({"serial": serial});
    if published.is_revoked {
        return spender.conclude_unsent(details, &format!("The certificate {serial} is revoked already."));
    }
    let in_file = fs::read(&spender.settings.gateway.chain_cert).ok().and_then(|bytes| text::decode(&bytes).ok());
    if in_file.and_then(|pem| Certificate::read(pem.as_bytes())).is_some_and(|in_use| in_use.serial == serial) {
        output::note(
            "warning: this is the one in gateway-chain-cert; run `leasehold cert publish --renew` first, or tenants are turned away",
        );
    }
    let description = format!("This revokes the certificate {serial} for good.");
    spender.spend(Proposal { description, details, message: AccountMessage::RevokeCertificate { serial } }).await
}
