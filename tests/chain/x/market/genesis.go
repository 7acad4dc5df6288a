package market

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"cosmossdk.io/math"
	sdk "github.com/cosmos/cosmos-sdk/types"
	authtypes "github.com/cosmos/cosmos-sdk/x/auth/types"

	"localchain/x/base"
	"localchain/x/deployment"
	"localchain/x/escrow"
	"localchain/x/escrowid"
)

// leasesPerPastTenant spreads a provider's history over many owners, as on mainnet.
const leasesPerPastTenant = 100

// InitGenesis sets mainnet's parameters, but for the least reclamation window, which is an hour there.
func (k *Keeper) InitGenesis(ctx sdk.Context) error {
	deposit := sdk.NewInt64Coin(base.AKT, 500_000)
	return k.params.Set(ctx, Params{
		BidMinDeposit:        deposit,
		BidMinDeposits:       sdk.NewCoins(deposit, sdk.NewInt64Coin(base.ACT, 500_000)),
		OrderMaxBids:         20,
		MinReclamationWindow: time.Second,
		MaxReclamationWindow: 30 * 24 * time.Hour,
	})
}

// AddPastLeases gives a provider a history of closed leases, each with all the records that it leaves behind.
func (k *Keeper) AddPastLeases(ctx sdk.Context, provider string, count int) error {
	for i := range count {
		owner := authtypes.NewModuleAddress(fmt.Sprintf("past tenant %d of %s", i/leasesPerPastTenant, provider))
		id := BidID{Owner: owner.String(), Dseq: uint64(10_000_000 + i), Gseq: 1, Oseq: 1, Provider: provider}
		if err := k.addPastLease(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

func (k *Keeper) addPastLease(ctx sdk.Context, id BidID) error {
	price := sdk.NewInt64DecCoin(base.ACT, 10)
	replica := base.Resources{
		Id:      1,
		Cpu:     &base.CPU{Units: base.ResourceValue{Val: math.NewInt(500)}},
		Gpu:     &base.GPU{Units: base.ResourceValue{Val: math.ZeroInt()}},
		Memory:  &base.Memory{Quantity: base.ResourceValue{Val: math.NewInt(512 << 20)}},
		Storage: []base.Storage{{Name: "default", Quantity: base.ResourceValue{Val: math.NewInt(1 << 30)}}},
	}
	spec := deployment.GroupSpec{Name: "main", Resources: []deployment.ResourceUnit{{Resource: replica, Count: 1, Price: price}}}
	group := deployment.Group{Id: id.order().group(), State: deployment.Group_closed, GroupSpec: spec, CreatedAt: 1}
	record := deployment.Deployment{
		Id:        group.Id.Deployment(),
		State:     deployment.Deployment_closed,
		Hash:      make([]byte, sha256.Size),
		CreatedAt: 1,
	}
	bid := Bid{Id: id, Price: price, CreatedAt: 1, ResourcesOffer: []ResourceOffer{{Resources: replica, Count: 1}}}
	lease := Lease{
		Id:        LeaseID(id),
		State:     Lease_closed,
		Price:     price,
		CreatedAt: 1,
		ClosedOn:  1,
		Reason:    LeaseClosedReason_lease_closed_owner,
	}
	payment := escrow.NewPayment(id.payment(), id.Provider, price)
	payment.State.State = escrow.State_closed
	return errors.Join(
		k.Deployments.Put(ctx, record, group),
		k.saveOrder(ctx, Order{Id: id.order(), Spec: spec, CreatedAt: 1}, Order_closed),
		k.saveBid(ctx, bid, Bid_closed),
		k.saveLease(ctx, lease),
		k.Escrow.PutAccount(ctx, closedAccount(record.Id.Account(), id.Owner, base.ACT)),
		k.Escrow.PutAccount(ctx, closedAccount(id.account(), id.Provider, base.AKT)),
		k.Escrow.PutPayment(ctx, payment),
	)
}

func closedAccount(id escrowid.Account, owner, denom string) escrow.Account {
	return escrow.Account{Id: id, State: escrow.AccountState{
		Owner:       owner,
		State:       escrow.State_closed,
		SettledAt:   1,
		Transferred: []sdk.DecCoin{sdk.NewInt64DecCoin(denom, 0)},
		Funds:       []escrow.Balance{{Denom: denom, Amount: math.LegacyZeroDec()}},
	}}
}
