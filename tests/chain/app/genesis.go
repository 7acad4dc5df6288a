package app

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	abci "github.com/cometbft/cometbft/abci/types"
	sdk "github.com/cosmos/cosmos-sdk/types"
	authtypes "github.com/cosmos/cosmos-sdk/x/auth/types"
	banktypes "github.com/cosmos/cosmos-sdk/x/bank/types"

	"localchain/x/audit"
	"localchain/x/base"
	"localchain/x/cert"
	"localchain/x/escrow"
	"localchain/x/faucet"
	"localchain/x/paging"
	"localchain/x/provider"
)

// Genesis is what differs between one new chain and another.
type Genesis struct {
	// Funded are the accounts that begin with more AKT than any test's fees come to.
	Funded []string `json:"funded"`
	// PastLeases is the number of closed leases that each provider begins with.
	PastLeases map[string]int `json:"past_leases"`
}

func (a *App) initChain(ctx sdk.Context, req *abci.RequestInitChain) (*abci.ResponseInitChain, error) {
	var genesis Genesis
	if err := json.Unmarshal(req.AppStateBytes, &genesis); err != nil {
		return nil, fmt.Errorf("reading the genesis state: %w", err)
	}
	a.Accounts.InitGenesis(ctx, *authtypes.DefaultGenesisState())
	a.bank.InitGenesis(ctx, banktypes.DefaultGenesisState())
	a.bank.SetSendEnabled(ctx, base.ACT, false)
	// A module's account is made at its first use, which would cost some transaction more gas than on mainnet.
	for _, name := range slices.Sorted(maps.Keys(moduleAccounts)) {
		a.Accounts.GetModuleAccount(ctx, name)
	}
	for _, name := range []string{audit.Name, cert.Name, escrow.Name, provider.Name} {
		ctx.KVStore(a.stores[name]).Set(paging.Placeholder, paging.Placeholder)
	}
	if err := errors.Join(a.bme.InitGenesis(ctx), a.deployments.InitGenesis(ctx), a.market.InitGenesis(ctx)); err != nil {
		return nil, err
	}

	for _, address := range genesis.Funded {
		gift := &faucet.MsgFund{Address: address, Coins: sdk.NewCoins(sdk.NewInt64Coin(base.AKT, 1e15))}
		if _, err := (faucet.Keeper{Bank: a.bank, BME: a.bme}).Fund(ctx, gift); err != nil {
			return nil, err
		}
	}
	for _, address := range slices.Sorted(maps.Keys(genesis.PastLeases)) {
		if err := a.market.AddPastLeases(ctx, address, genesis.PastLeases[address]); err != nil {
			return nil, err
		}
	}
	// There is no staking, so the validator is the genesis file's for good.
	return &abci.ResponseInitChain{Validators: req.Validators}, nil
}
