package app

import (
	"testing"

	sdk "github.com/cosmos/cosmos-sdk/types"
	banktypes "github.com/cosmos/cosmos-sdk/x/bank/types"
	"github.com/stretchr/testify/require"

	"localchain/x/base"
	"localchain/x/bme"
	"localchain/x/deployment"
	"localchain/x/escrow"
	"localchain/x/market"
)

func TestAnOverdraftClosesEverythingAndCostsFarMoreGas(t *testing.T) {
	c := newChain(t)
	provider := c.provider("provider")
	id := c.lease(c.bid(100, provider, "100000"))
	withdraw := &market.MsgWithdrawLease{Id: id}

	c.pass(5)
	plain := c.run(withdraw)
	require.Equal(t, market.Lease_active, c.leaseNow(id).Lease.State, "empty is not yet overdrawn")
	c.pass(1)
	require.Greater(t, c.run(withdraw), 3*plain)

	require.Equal(t, market.Lease_insufficient_funds, c.leaseNow(id).Lease.State)
	require.Equal(t, escrow.State_overdrawn, c.leaseNow(id).EscrowPayment.State.State)
	require.Equal(t, map[market.Bid_State]int{market.Bid_closed: 1}, c.bidStates())
	ended, err := deployment.Queries{Keeper: c.app.deployments}.
		Deployment(c.ctx, &deployment.QueryDeploymentRequest{Id: c.deployment(100).Id})
	require.NoError(t, err)
	require.Equal(t, deployment.Deployment_closed, ended.Deployment.State)
	require.Equal(t, deployment.Group_insufficient_funds, ended.Groups[0].State)
	require.EqualValues(t, -100_000, ended.EscrowAccount.State.Funds[0].Amount.TruncateInt64())
	require.EqualValues(t, 500_000, c.gain(provider, base.ACT))
	require.Zero(t, c.gain(provider, base.AKT), "the bid's deposit is back")
	c.refuses(withdraw, "payment closed")
}

func TestEachSettlementDropsItsFraction(t *testing.T) {
	c := newChain(t)
	provider := c.provider("provider")
	id := c.lease(c.bid(100, provider, "2.9"))
	for range 10 {
		c.pass(1)
		c.run(&market.MsgWithdrawLease{Id: id})
	}
	c.run(&deployment.MsgCloseDeployment{Id: c.deployment(100).Id})
	require.EqualValues(t, 20, c.gain(provider, base.ACT))
	require.EqualValues(t, -20, c.gain(c.tenant, base.ACT))
}

func TestASecondSettlementInABlockMissesThePayment(t *testing.T) {
	c := newChain(t)
	id := c.lease(c.bid(100, c.provider("provider"), "10"))
	c.pass(1)
	c.run(&market.MsgWithdrawLease{Id: id})
	require.Panics(t, func() { _, _ = c.try(&market.MsgWithdrawLease{Id: id}) })

	c.run(&market.MsgCloseBid{Id: market.BidID(id), Reason: decommission})
	require.Equal(t, market.Lease_closed, c.leaseNow(id).Lease.State)
	require.Equal(t, escrow.State_open, c.leaseNow(id).EscrowPayment.State.State)
}

func TestADeploymentPaysForThoseWhoseDseqBeginsWithItsOwn(t *testing.T) {
	c := newChain(t)
	provider := c.provider("provider")
	short := c.lease(c.bid(1, provider, "10"))
	long := c.lease(c.bid(12, provider, "10"))
	c.pass(3)
	c.run(&market.MsgWithdrawLease{Id: short})
	require.EqualValues(t, 30, c.leaseNow(long).EscrowPayment.State.Balance.Amount.TruncateInt64())
}

func TestACTLeavesAnAccountOnlyByABurnAtTheEndOfAnEpoch(t *testing.T) {
	c := newChain(t)
	act := sdk.NewInt64Coin(base.ACT, 1000)
	send := &banktypes.MsgSend{FromAddress: c.tenant, ToAddress: c.account("other"), Amount: sdk.NewCoins(act)}
	c.refuses(send, "uact transfers are currently disabled: send transactions are disabled")

	c.run(&bme.MsgBurnACT{Owner: c.tenant, To: c.tenant, CoinsToBurn: act})
	c.pass(9)
	require.EqualValues(t, -1000, c.gain(c.tenant, base.ACT))
	require.Zero(t, c.gain(c.tenant, base.AKT))
	c.pass(1)
	require.EqualValues(t, 500, c.gain(c.tenant, base.AKT))
}

func TestAMintUnderTenDollarsIsTakenAndThenCanceled(t *testing.T) {
	c := newChain(t)
	for _, akt := range []int64{4_999_999, 5_000_000} {
		c.run(&bme.MsgMintACT{Owner: c.tenant, To: c.tenant, CoinsToBurn: sdk.NewInt64Coin(base.AKT, akt)})
	}
	c.pass(10)
	require.EqualValues(t, -5_000_000, c.gain(c.tenant, base.AKT))
	require.EqualValues(t, 9_975_000, c.gain(c.tenant, base.ACT))
	ledger, err := c.app.bme.LedgerRecords(c.ctx, &bme.QueryLedgerRecordsRequest{})
	require.NoError(t, err)
	require.Len(t, ledger.Records, 2)
	require.Equal(t, bme.LedgerCanceledRecord_minimum_mint, ledger.Records[1].GetCanceledRecord().CancelReason)
}
