// Package faucet gives tests their coins. The real chain has no such module.
package faucet

import (
	"context"

	sdk "github.com/cosmos/cosmos-sdk/types"
	sdkerrors "github.com/cosmos/cosmos-sdk/types/errors"
	bankkeeper "github.com/cosmos/cosmos-sdk/x/bank/keeper"

	"localchain/x/base"
	"localchain/x/bme"
)

// Name is the name of the module's bank account.
const Name = "faucet"

// Keeper handles the module's transactions.
type Keeper struct {
	Bank bankkeeper.Keeper
	BME  *bme.Keeper
}

// Fund mints coins for an account. Anybody may sign it.
func (k Keeper) Fund(ctx context.Context, msg *MsgFund) (*MsgFundResponse, error) {
	receiver, err := sdk.AccAddressFromBech32(msg.Address)
	if err != nil {
		return nil, sdkerrors.ErrInvalidAddress.Wrap(err.Error())
	}
	if err := msg.Coins.Validate(); err != nil {
		return nil, sdkerrors.ErrInvalidCoins.Wrap(err.Error())
	}
	if err := k.BME.Back(ctx, msg.Coins.AmountOf(base.ACT)); err != nil {
		return nil, err
	}
	if err := k.Bank.MintCoins(ctx, Name, msg.Coins); err != nil {
		return nil, err
	}
	return &MsgFundResponse{}, k.Bank.SendCoinsFromModuleToAccount(ctx, Name, receiver, msg.Coins)
}
