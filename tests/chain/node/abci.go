package node

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	abci "github.com/cometbft/cometbft/abci/types"
)

// observedApp is the application as CometBFT calls it, with what the tests need to know and steer.
type observedApp struct {
	abci.Application
	// executing is locked from the execution of a block to its commit. In between, a simulation would
	// read the new state at the old height. A real node has that race too, but with far fewer blocks.
	executing sync.RWMutex
	committed atomic.Int64
	// held has the transactions, as strings, that proposals leave in the mempool.
	held sync.Map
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
