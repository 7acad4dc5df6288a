//! What the commands that sign a transaction share: they show what it does and costs, ask, and send it.

use std::{
    io::{self, IsTerminal},
    sync::Arc,
};

use clap::Args;
use serde_json::{Value, json};

use super::{
    error::CliError,
    input,
    output::{self, Format},
    setting_args::{SettingArgs, WalletSettings},
};
use crate::{
    chain::{Chain, wallet::Wallet},
    controllers::provider::{
        signer::Signer,
        submit::{self, Submitted},
    },
    manifest::money::{Coin, Decimal},
    provider::message::{AccountMessage, UNITS_PER_TOKEN, token_name},
    settings::Settings,
};

/// Why a command sends nothing.
#[derive(Debug, thiserror::Error)]
enum SpendError {
    #[error("give --provider and --chain-rest, or a --config that has them; `leasehold provider init` writes one")]
    NoChain,
    #[error("give --wallet-key-file, the file with the provider's mnemonic or armored key")]
    NoKey,
    #[error("nothing was sent, as there is no terminal to ask on; add --yes to send it")]
    CannotAsk,
    #[error("nothing was sent")]
    Declined,
}

// The arguments of a command that signs a transaction: its own, and those that all such commands have.
#[derive(Args)]
pub(crate) struct SpendArgs<T: Args> {
    #[command(flatten)]
    pub args: T,
    /// Show what would be sent and what it would cost, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before it is sent
    #[arg(short, long)]
    yes: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    settings: SettingArgs<WalletSettings>,
}

/// The provider's account, opened for one command.
pub(crate) struct Spender {
    pub settings: Settings,
    signer: Signer,
    dry_run: bool,
    yes: bool,
    format: Format,
}

/// What a command is about to do.
pub(crate) struct Proposal {
    pub message: AccountMessage,
    /// What it does, in lines for the operator.
    pub description: String,
    /// The same as a JSON object, to which the outcome is added.
    pub details: Value,
}

/// A proposal that the operator has agreed to.
pub(crate) struct Approved {
    proposal: Proposal,
    /// The most that its fee may be. It is simulated again when it is sent, and its gas can differ a little.
    max_fee: Decimal,
}

/// The client of the chain that the settings name.
pub(crate) fn chain_of(settings: &Settings) -> Result<Arc<Chain>, CliError> {
    Chain::new(&settings.chain).map_err(CliError::command)?.ok_or_else(|| CliError::command(SpendError::NoChain))
}

/// Writes a coin, and for AKT and ACT also how many whole tokens that is.
pub(crate) fn show_coin(coin: &Coin) -> String {
    let Some(token) = token_name(&coin.denom) else { return coin.to_string() };
    format!("{coin} ({} {token})", Decimal(coin.amount.0 / u128::from(UNITS_PER_TOKEN)))
}

impl<T: Args> SpendArgs<T> {
    /// Resolves the settings and opens the key. It gives the command's own arguments back.
    pub fn open(self) -> Result<(T, Spender), CliError> {
        let settings = self.settings.resolve()?;
        let chain = chain_of(&settings)?;
        if settings.market.key_file.is_empty() {
            return Err(CliError::command(SpendError::NoKey));
        }
        let wallet = Arc::new(Wallet::open(&settings.market, &chain.provider).map_err(CliError::command)?);
        let signer = Signer { chain, wallet };
        Ok((self.args, Spender { settings, signer, dry_run: self.dry_run, yes: self.yes, format: self.output }))
    }
}

impl Spender {
    pub fn chain(&self) -> &Chain {
        &self.signer.chain
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// Shows a proposal, asks, and sends it.
    pub async fn spend(&self, proposal: Proposal) -> Result<(), CliError> {
        match self.propose(proposal).await? {
            Some(approved) => self.send(approved).await,
            None => Ok(()),
        }
    }

    /// Shows a proposal and its fee, and asks whether to send it. Gives `None` in a dry run, which ends here.
    pub async fn propose(&self, proposal: Proposal) -> Result<Option<Approved>, CliError> {
        self.tell(&proposal.description)?;
        let prepared = submit::prepare(&self.signer, &proposal.message, &self.settings.market.fees).await;
        let draft = prepared.map_err(CliError::command)?;
        self.tell(&format!("The fee is {}.", show_coin(&draft.fee)))?;
        if self.dry_run {
            let details = with(proposal.details, "fee", draft.fee.to_string().into());
            self.conclude_unsent(details, "This is a dry run, and nothing was sent.")?;
            return Ok(None);
        }
        if !self.yes {
            confirm()?;
        }
        Ok(Some(Approved { proposal, max_fee: draft.fee.amount.plus(Decimal(draft.fee.amount.0 / 4)) }))
    }

    /// Sends what was agreed to, waits for its block, and prints the outcome.
    pub async fn send(&self, Approved { proposal, max_fee }: Approved) -> Result<(), CliError> {
        let submitted = submit::submit(&self.signer, &proposal.message, &self.settings.market.fees, max_fee).await;
        let submitted = submitted.map_err(CliError::command)?;
        let Submitted { hash, height, fee, .. } = &submitted;
        let details = with(proposal.details, "fee", fee.to_string().into());
        let details = with(with(details, "sent", true.into()), "transaction", json!(submitted));
        output::print(self.format, &details, |_| format!("Done in block {height}, by the transaction {hash}."))
    }

    /// Prints the outcome of a command that has sent nothing.
    pub fn conclude_unsent(&self, details: Value, why: &str) -> Result<(), CliError> {
        output::print(self.format, &with(details, "sent", false.into()), |_| why.into())
    }

    /// Prints a line for the operator. With `-o json` it stays out of the data.
    fn tell(&self, line: &str) -> Result<(), CliError> {
        if self.format == Format::Json {
            output::note(line);
            return Ok(());
        }
        output::line(line)
    }
}

fn with(mut object: Value, key: &str, value: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.insert(key.into(), value);
    }
    object
}

fn confirm() -> Result<(), CliError> {
    if !io::stdin().is_terminal() {
        return Err(CliError::command(SpendError::CannotAsk));
    }
    if input::agrees_to("Send it?")? { Ok(()) } else { Err(CliError::command(SpendError::Declined)) }
}
