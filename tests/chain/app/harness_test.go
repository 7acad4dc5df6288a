package app

import (
	"testing"
	"time"

	"cosmossdk.io/log"
	"cosmossdk.io/math"
	storetypes "cosmossdk.io/store/types"
	abci "github.com/cometbft/cometbft/abci/types"
	cometproto "github.com/cometbft/cometbft/proto/tendermint/types"
	dbm "github.com/cosmos/cosmos-db"
	sdk "github.com/cosmos/cosmos-sdk/types"
	authtypes "github.com/cosmos/cosmos-sdk/x/auth/types"
	"github.com/stretchr/testify/require"

	"localchain/x/base"
	"localchain/x/deployment"
	"localchain/x/faucet"
	"localchain/x/market"
	"localchain/x/provider"
)

const startingCoins = 1_000_000_000

// testChain runs messages straight on the state, at heights that the test chooses. A block takes a second.
type testChain struct {
	*testing.T
	app    *App
	ctx    sdk.Context
	tenant string
}

func newChain(t *testing.T) *testChain {
	a, err := New(dbm.NewMemDB(), log.NewNopLogger(), "test", math.LegacyNewDec(2))
	require.NoError(t, err)
	ctx := a.NewUncachedContext(false, cometproto.Header{Height: 1, Time: time.Unix(1_800_000_000, 0)})
	_, err = a.initChain(ctx, &abci.RequestInitChain{AppStateBytes: []byte("{}")})
	require.NoError(t, err)
	c := &testChain{T: t, app: a, ctx: ctx}
	c.tenant = c.account("tenant")
	return c
}

func (c *testChain) pass(blocks int) {
	for range blocks {
		_, err := c.app.endBlock(c.ctx)
		require.NoError(c, err)
		c.ctx = c.ctx.WithBlockHeight(c.ctx.BlockHeight() + 1).WithBlockTime(c.ctx.BlockTime().Add(time.Second))
	}
}

// try runs a message, keeps its effects if it succeeds, and returns the gas that it used.
func (c *testChain) try(msg sdk.Msg) (uint64, error) {
	ctx, keep := c.ctx.WithGasMeter(storetypes.NewInfiniteGasMeter()).CacheContext()
	_, err := c.app.MsgServiceRouter().Handler(msg)(ctx, msg)
	if err == nil {
		keep()
	}
	return ctx.GasMeter().GasConsumed(), err
}

func (c *testChain) run(msg sdk.Msg) uint64 {
	c.Helper()
	gas, err := c.try(msg)
	require.NoError(c, err)
	return gas
}

func (c *testChain) refuses(msg sdk.Msg, text string) {
	c.Helper()
	_, err := c.try(msg)
	require.EqualError(c, err, text)
}

func (c *testChain) account(name string) string {
	address := authtypes.NewModuleAddress(name).String()
	coins := sdk.NewCoins(sdk.NewInt64Coin(base.AKT, startingCoins), sdk.NewInt64Coin(base.ACT, startingCoins))
	c.run(&faucet.MsgFund{Address: address, Coins: coins})
	return address
}

// gain returns how much more of a denomination an account has than it began with.
func (c *testChain) gain(address, denom string) int64 {
	return c.app.bank.GetBalance(c.ctx, sdk.MustAccAddressFromBech32(address), denom).Amount.Int64() - startingCoins
}

func (c *testChain) provider(name string, attributes ...base.Attribute) string {
	address := c.account(name)
	c.run(&provider.MsgCreateProvider{Owner: address, HostUri: "https://provider.test", Attributes: attributes})
	return address
}

func depositOf(denom string) base.Deposit {
	return base.Deposit{Amount: sdk.NewInt64Coin(denom, 500_000), Sources: []base.Source{base.Source_balance}}
}

func (c *testChain) deployment(dseq uint64) *deployment.MsgCreateDeployment {
	amount := func(n int64) base.ResourceValue { return base.ResourceValue{Val: math.NewInt(n)} }
	replica := base.Resources{
		Id:      1,
		Cpu:     &base.CPU{Units: amount(100)},
		Gpu:     &base.GPU{Units: amount(0)},
		Memory:  &base.Memory{Quantity: amount(64 << 20)},
		Storage: []base.Storage{{Name: "default", Quantity: amount(64 << 20)}},
	}
	unit := deployment.ResourceUnit{Resource: replica, Count: 1, Price: sdk.NewInt64DecCoin(base.ACT, 1_000_000)}
	return &deployment.MsgCreateDeployment{
		Id:      deployment.DeploymentID{Owner: c.tenant, Dseq: dseq},
		Groups:  []deployment.GroupSpec{{Name: "main", Resources: []deployment.ResourceUnit{unit}}},
		Hash:    make([]byte, 32),
		Deposit: depositOf(base.ACT),
	}
}

func (c *testChain) bid(dseq uint64, provider, price string) *market.MsgCreateBid {
	return &market.MsgCreateBid{
		Id:      market.BidID{Owner: c.tenant, Dseq: dseq, Gseq: 1, Oseq: 1, Provider: provider},
		Price:   sdk.NewDecCoinFromDec(base.ACT, math.LegacyMustNewDecFromStr(price)),
		Deposit: depositOf(base.AKT),
	}
}

// lease makes the deployment that a bid is for, and accepts the bid.
func (c *testChain) lease(bid *market.MsgCreateBid) market.LeaseID {
	c.run(c.deployment(bid.Id.Dseq))
	c.run(bid)
	c.run(&market.MsgCreateLease{BidId: bid.Id})
	return market.LeaseID(bid.Id)
}

func (c *testChain) market() market.Queries { return market.Queries{Keeper: c.app.market} }

func (c *testChain) leaseNow(id market.LeaseID) *market.QueryLeaseResponse {
	reply, err := c.market().Lease(c.ctx, &market.QueryLeaseRequest{Id: id})
	require.NoError(c, err)
	return reply
}

func (c *testChain) bidStates() map[market.Bid_State]int {
	reply, err := c.market().Bids(c.ctx, &market.QueryBidsRequest{})
	require.NoError(c, err)
	counts := map[market.Bid_State]int{}
	for _, entry := range reply.Bids {
		counts[entry.Bid.State]++
	}
	return counts
}
