package node

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	abci "github.com/cometbft/cometbft/abci/types"
	sdk "github.com/cosmos/cosmos-sdk/types"

	"localchain/app"
)

// observedApp is the application as CometBFT calls it, with what the tests need to know and steer.
type observedApp struct {
	abci.Application
	state *app.App
	// executing is locked from the execution of a block to its commit. In between, a simulation would
	// read the new state at the old height. A real node has that race too, but with far fewer blocks.
	executing sync.RWMutex
	committed atomic.Int64
	// held maps the transactions that proposals leave in the mempool, as strings, to their signers.
	held sync.Map
}

// CheckTx only counts a held transaction's sequence when it is checked again after a block.
// The whole check of a full mempool would take longer than a block here.
func (a *observedApp) CheckTx(ctx context.Context, req *abci.RequestCheckTx) (*abci.ResponseCheckTx, error) {
	signer, isHeld := a.held.Load(string(req.Tx))
	if !isHeld || req.Type != abci.CheckTxType_Recheck {
		return a.Application.CheckTx(ctx, req)
	}
	pending := a.state.NewContext(true)
	account := a.state.Accounts.GetAccount(pending, signer.(sdk.AccAddress))
	if err := account.SetSequence(account.GetSequence() + 1); err != nil {
		return nil, err
	}
	a.state.Accounts.SetAccount(pending, account)
	return &abci.ResponseCheckTx{}, nil
}

func (a *observedApp) PrepareProposal(ctx context.Context, req *abci.RequestPrepareProposal) (*abci.ResponsePrepareProposal, error) {
	req.Txs = slices.DeleteFunc(req.Txs, func(tx []byte) bool {
		_, isHeld := a.held.Load(string(tx))
		return isHeld
	})
	return a.Application.PrepareProposal(ctx, req)
}

func (a *observedApp) FinalizeBlock(ctx context.Context, req *abci.RequestFinalizeBlock) (*abci.ResponseFinalizeBlock, error) {
	a.executing.Lock()
	response, err := a.Application.FinalizeBlock(ctx, req)
	if err != nil {
		a.executing.Unlock()
	}
	return response, err
}

func (a *observedApp) Commit(ctx context.Context, req *abci.RequestCommit) (*abci.ResponseCommit, error) {
	defer a.executing.Unlock()
	response, err := a.Application.Commit(ctx, req)
	if err == nil {
		a.committed.Add(1)
	}
	return response, err
}
