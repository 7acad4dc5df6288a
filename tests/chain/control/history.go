package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	abci "github.com/cometbft/cometbft/abci/types"
	comettypes "github.com/cometbft/cometbft/types"
	sdk "github.com/cosmos/cosmos-sdk/types"
	authsigning "github.com/cosmos/cosmos-sdk/x/auth/signing"

	"localchain/node"
)

// Transaction is a transaction in a block, with its outcome.
type Transaction struct {
	Receipt
	GasWanted     int64             `json:"gas_wanted"`
	Fee           string            `json:"fee"`
	TimeoutHeight uint64            `json:"timeout_height"`
	Messages      []json.RawMessage `json:"messages"`
}

// history finds transactions in the stored blocks, so it needs no index and survives a restart.
type history struct {
	node *node.Node

	mutex sync.Mutex
	// readUpTo is the height of the last block that is in bySigner.
	readUpTo int64
	bySigner map[string][]Transaction
}

// of returns a signer's transactions, oldest first.
func (h *history) of(ctx context.Context, signer sdk.AccAddress) ([]Transaction, error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for last := h.node.Height(); h.readUpTo < last; h.readUpTo++ {
		if err := h.read(ctx, h.readUpTo+1); err != nil {
			return nil, fmt.Errorf("reading block %d: %w", h.readUpTo+1, err)
		}
	}
	return append([]Transaction{}, h.bySigner[string(signer)]...), nil
}

func (h *history) read(ctx context.Context, height int64) error {
	txs, results, err := readBlock(ctx, h.node, height)
	if err != nil {
		return err
	}
	for i, raw := range txs {
		decoded, err := h.node.App.TxConfig.TxDecoder()(raw)
		if err != nil {
			return err
		}
		tx, isSigned := decoded.(authsigning.Tx)
		if !isSigned {
			return fmt.Errorf("transaction %d has no signatures", i)
		}
		signers, err := tx.GetSigners()
		if err != nil {
			return err
		}
		record := Transaction{
			Receipt:       receiptOf(raw, height, results[i]),
			GasWanted:     int64(tx.GetGas()),
			Fee:           tx.GetFee().String(),
			TimeoutHeight: tx.GetTimeoutHeight(),
		}
		for _, message := range tx.GetMsgs() {
			encoded, err := h.node.App.Codec.MarshalInterfaceJSON(message)
			if err != nil {
				return err
			}
			record.Messages = append(record.Messages, encoded)
		}
		for _, signer := range signers {
			h.bySigner[string(signer)] = append(h.bySigner[string(signer)], record)
		}
	}
	return nil
}

func readBlock(ctx context.Context, n *node.Node, height int64) (comettypes.Txs, []*abci.ExecTxResult, error) {
	block, err := n.Client.Client.Block(ctx, &height)
	if err != nil || len(block.Block.Txs) == 0 {
		return nil, nil, err
	}
	results, err := n.Client.Client.BlockResults(ctx, &height)
	if err != nil {
		return nil, nil, err
	}
	return block.Block.Txs, results.TxsResults, nil
}

func receiptOf(tx comettypes.Tx, height int64, result *abci.ExecTxResult) Receipt {
	return Receipt{
		Code:      result.Code,
		Codespace: result.Codespace,
		RawLog:    result.Log,
		TxHash:    fmt.Sprintf("%X", tx.Hash()),
		Height:    height,
		GasUsed:   result.GasUsed,
	}
}

var errDropped = errors.New("the mempool dropped the transaction")

// await returns the receipt of a transaction that entered the mempool after the given height.
func await(ctx context.Context, n *node.Node, tx []byte, after int64) (Receipt, error) {
	for height := after + 1; ; height++ {
		// A transaction leaves the mempool only after its block is committed, so the order of these two matters.
		if !n.IsPending(tx) && n.Height() < height {
			return refusal(errDropped), nil
		}
		if err := n.WaitForHeight(ctx, height); err != nil {
			return Receipt{}, err
		}
		txs, results, err := readBlock(ctx, n, height)
		if err != nil {
			return Receipt{}, err
		}
		if i := txs.Index(tx); i >= 0 {
			return receiptOf(tx, height, results[i]), nil
		}
	}
}
