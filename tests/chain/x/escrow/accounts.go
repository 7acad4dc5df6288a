package escrow

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cosmossdk.io/math"
	sdk "github.com/cosmos/cosmos-sdk/types"

	"localchain/x/base"
	"localchain/x/escrowid"
)

// Authorize checks that the owner can pay a deposit. This chain has no grants, so only its balance counts.
func (k *Keeper) Authorize(ctx sdk.Context, owner string, deposit base.Deposit) (Depositor, error) {
	address, err := sdk.AccAddressFromBech32(owner)
	if err != nil {
		return Depositor{}, err
	}
	if !slices.Contains(deposit.Sources, base.Source_balance) ||
		k.Bank.SpendableCoin(ctx, address, deposit.Amount.Denom).IsLT(deposit.Amount) {
		return Depositor{}, fmt.Errorf("%w: insufficient balance", ErrMarketDeposit)
	}
	return Depositor{
		Owner:   address.String(),
		Height:  ctx.BlockHeight(),
		Source:  base.Source_balance,
		Balance: sdk.NewDecCoinFromCoin(deposit.Amount),
	}, nil
}

// OpenAccount makes an account that belongs to the first depositor.
func (k *Keeper) OpenAccount(ctx sdk.Context, id escrowid.Account, deposit Depositor) error {
	if k.find(ctx, accountKind, id.Key()) != nil {
		return errAccountExists
	}
	state := AccountState{Owner: deposit.Owner, State: State_open, SettledAt: ctx.BlockHeight()}
	acc := &account{Account: Account{Id: id, State: state}}
	if err := k.collect(ctx, acc, deposit); err != nil {
		return err
	}
	return k.PutAccount(ctx, acc.Account)
}

// collect takes a deposit from its owner's bank balance. Any debt of the account is forgotten.
func (k *Keeper) collect(ctx sdk.Context, acc *account, deposit Depositor) error {
	owner, err := sdk.AccAddressFromBech32(deposit.Owner)
	if err != nil {
		return err
	}
	coin, _ := deposit.Balance.TruncateDecimal()
	funds, _ := acc.totals(coin.Denom)
	funds.Amount = math.LegacyMaxDec(funds.Amount, math.LegacyZeroDec()).Add(deposit.Balance.Amount)
	acc.State.Deposits = append(acc.State.Deposits, deposit)
	acc.changed = true
	return k.Bank.SendCoinsFromAccountToModule(ctx, owner, Name, sdk.NewCoins(coin))
}

// CloseAccount settles an account, closes its payments and refunds the rest.
func (k *Keeper) CloseAccount(ctx sdk.Context, id escrowid.Account) error {
	acc, err := k.loadAccount(ctx, id)
	if err != nil {
		return err
	}
	return k.close(ctx, acc)
}

func (k *Keeper) close(ctx sdk.Context, acc *account) error {
	payments, overdrawn, err := k.settle(ctx, acc)
	if err != nil {
		return err
	}
	acc.changed = true
	if !overdrawn {
		acc.State.State = State_closed
	}
	for _, settled := range payments {
		if err := k.finish(ctx, settled); err != nil {
			return err
		}
	}
	return k.save(ctx, acc, payments)
}

// AccountDeposit adds funds to an open account, without settling it. An overdrawn one pays its debts and closes.
func (k *Keeper) AccountDeposit(c context.Context, msg *MsgAccountDeposit) (*MsgAccountDepositResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	deposit, err := k.Authorize(ctx, msg.Signer, msg.Deposit)
	if err != nil {
		return nil, err
	}
	acc, err := k.loadAccount(ctx, msg.Id)
	if err != nil {
		return nil, err
	}
	if acc.State.State == State_closed {
		return nil, errAccountClosed
	}
	if err := k.collect(ctx, acc, deposit); err != nil {
		return nil, err
	}
	if acc.State.State == State_overdrawn {
		return &MsgAccountDepositResponse{}, k.close(ctx, acc)
	}
	return &MsgAccountDepositResponse{}, k.saveAccount(ctx, acc)
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgAccountDeposit) ValidateBasic() error {
	if _, err := sdk.AccAddressFromBech32(msg.Signer); err != nil {
		return err
	}
	lengths := map[escrowid.Scope]int{escrowid.Scope_deployment: 2, escrowid.Scope_bid: 5}
	length, known := lengths[msg.Id.Scope]
	if !known {
		return errInvalidID.Wrap("invalid scope")
	}
	parts := strings.Split(msg.Id.Xid, "/")
	if len(parts) != length {
		return errInvalidID.Wrap("invalid xid format")
	}
	if _, err := sdk.AccAddressFromBech32(parts[0]); err != nil {
		return errInvalidID.Wrapf("invalid xid/owner: %s", err)
	}
	if _, err := strconv.ParseUint(parts[1], 10, 64); err != nil {
		return errInvalidID.Wrapf("invalid xid/dseq: %s", err)
	}
	if msg.Deposit.Amount.IsZero() {
		return errInvalidDeposit
	}
	return msg.Deposit.Validate()
}
