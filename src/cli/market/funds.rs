//! `leasehold market burn` and `send`. They sign with the key itself, so no credential of the operator API can move funds.

use clap::Args;
use serde_json::json;

use crate::{
    cli::common::{
        error::CliError,
        output,
        spending::{Proposal, SpendArgs, Spender, show_coin},
    },
    lease::Address,
    manifest::money::Coin,
    market::budget,
    provider::message::{AccountMessage, UACT},
    settings::market::whole_coin,
};

/// Why funds cannot be moved as asked.
#[derive(Debug, thiserror::Error)]
enum FundsError {
    #[error("only ACT is burnt; write millionths of one, such as 10000000uact for 10 ACT")]
    NotAct,
    #[error("the chain lets nobody send ACT; turn it into AKT with `leasehold market burn`, and send that")]
    ActCannotBeSent,
    #[error("that is the provider's own address; give the one that should get the funds")]
    OwnAddress,
    #[error("the wallet has only {}; amounts are in millionths, such as 5000000uakt for 5 AKT", show_coin(.0))]
    NotEnough(Coin),
}

// The arguments of `market burn`.
#[derive(Args)]
pub(in crate::cli) struct BurnArgs {
    /// How much to burn, such as 10000000uact for 10 ACT
    #[arg(value_parser = whole_coin)]
    amount: Coin,
}

// The arguments of `market send`.
#[derive(Args)]
pub(in crate::cli) struct SendArgs {
    /// How much to send, such as 5000000uakt for 5 AKT
    #[arg(value_parser = whole_coin)]
    amount: Coin,
    /// The account that gets it
    #[arg(value_name = "ADDRESS")]
    to: Address,
}

pub(super) async fn burn(command: SpendArgs<BurnArgs>) -> Result<(), CliError> {
    let (BurnArgs { amount }, spender) = command.open()?;
    if amount.denom != UACT {
        return Err(CliError::command(FundsError::NotAct));
    }
    check_balance(&spender, &amount).await?;
    let description = format!(
        "This burns {}. The chain pays its worth in AKT some blocks later, at the price that AKT has then.",
        show_coin(&amount)
    );
    spender
        .spend(Proposal { description, details: json!({"amount": amount}), message: AccountMessage::Burn(amount) })
        .await
}

pub(super) async fn send(command: SpendArgs<SendArgs>) -> Result<(), CliError> {
    let (SendArgs { amount, to }, spender) = command.open()?;
    if amount.denom == UACT {
        return Err(CliError::command(FundsError::ActCannotBeSent));
    }
    if to == spender.chain().provider {
        return Err(CliError::command(FundsError::OwnAddress));
    }
    check_balance(&spender, &amount).await?;
    let description = format!("This sends {} to {to}.", show_coin(&amount));
    let details = json!({"amount": amount, "to": to.as_str()});
    spender.spend(Proposal { description, details, message: AccountMessage::Send { to, amount } }).await
}

/// Checks that the wallet has `amount`, and warns if what is left would stop the daemon's bids.
async fn check_balance(spender: &Spender, amount: &Coin) -> Result<(), CliError> {
    let held = spender.chain().balances().await.map_err(CliError::command)?.amount_of(&amount.denom);
    if held < amount.amount {
        return Err(CliError::command(FundsError::NotEnough(Coin::new(held, &amount.denom))));
    }
    let needed = budget::needed_for_one_bid(&spender.settings.market).amount_of(&amount.denom);
    if held < amount.amount.plus(needed) {
        let needed = show_coin(&Coin::new(needed, &amount.denom));
        output::note(format_args!("warning: this leaves less than {needed}, under which the daemon makes no bid"));
    }
    Ok(())
}
