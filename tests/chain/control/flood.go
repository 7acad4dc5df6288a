package control

import (
	"context"
	"fmt"
	"time"

	sdk "github.com/cosmos/cosmos-sdk/types"
	sdkerrors "github.com/cosmos/cosmos-sdk/types/errors"
	banktypes "github.com/cosmos/cosmos-sdk/x/bank/types"

	"localchain/node"
	"localchain/x/base"
)

// floodGas is enough for a transfer.
const floodGas = 150_000

// flood fills the mempool, keeps it full for a time, and returns when it has room again.
//
// One validator would empty its mempool with each block. So its proposals leave the flood's
// transactions out until the end, as if other validators were choosing other ones.
func (s *signer) flood(ctx context.Context, duration time.Duration) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	err := s.keepFull(ctx, duration)
	s.node.Release()
	if err != nil {
		return err
	}
	// The next block may have been proposed already, and the mempool is updated only after the one that follows it.
	return s.node.WaitForHeight(ctx, s.node.Height()+3)
}

func (s *signer) keepFull(ctx context.Context, duration time.Duration) error {
	if err := s.fill(ctx); err != nil {
		return err
	}
	// Transactions that were there before the flood leave gaps when they get into a block.
	for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(node.PollInterval) {
		if err := s.fill(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *signer) fill(ctx context.Context) error {
	transfer := banktypes.NewMsgSend(s.address, s.address, sdk.NewCoins(sdk.NewInt64Coin(base.AKT, 1)))
	for ctx.Err() == nil && !s.node.MempoolIsFull() {
		tx, err := s.sign(ctx, s.node.PendingAccount(s.address), []sdk.Msg{transfer}, floodGas)
		if err != nil {
			return err
		}
		s.node.Hold(tx, s.address)
		receipt, err := s.broadcast(tx)
		if err != nil {
			return err
		}
		if receipt.Code != 0 && !receipt.is(sdkerrors.ErrMempoolIsFull) && !receipt.hasStaleSequence() {
			return fmt.Errorf("the mempool refuses the flood with code %d: %s", receipt.Code, receipt.RawLog)
		}
	}
	return ctx.Err()
}
