// Package market models Akash's x/market: orders, the bids on them, and the leases that bids win.
package market

import (
	"fmt"
	"time"

	"cosmossdk.io/collections"
	"cosmossdk.io/collections/indexes"
	"github.com/cosmos/cosmos-sdk/codec"
	sdk "github.com/cosmos/cosmos-sdk/types"

	"localchain/x/audit"
	"localchain/x/base"
	"localchain/x/deployment"
	"localchain/x/escrow"
	"localchain/x/paging"
	"localchain/x/provider"
)

// Name is the module's codespace and the name of its store.
const Name = "market"

type (
	groupAndState = collections.Pair[deployment.GroupKey, int32]
	orderAndState = collections.Pair[orderKey, int32]
)

type orderIndexes struct {
	State      *indexes.Multi[int32, orderKey, Order]
	GroupState *indexes.Multi[groupAndState, orderKey, Order]
}

type bidIndexes struct {
	State      *indexes.Multi[int32, bidKey, Bid]
	Provider   *indexes.Multi[string, bidKey, Bid]
	OrderState *indexes.Multi[orderAndState, bidKey, Bid]
}

type leaseIndexes struct {
	State    *indexes.Multi[int32, bidKey, Lease]
	Provider *indexes.Multi[string, bidKey, Lease]
}

// Modules are the other modules that the market uses.
type Modules struct {
	Escrow      *escrow.Keeper
	Deployments *deployment.Keeper
	Providers   provider.Keeper
	Audits      audit.Keeper
}

// Keeper owns the market store, and handles the module's transactions.
type Keeper struct {
	Modules
	params collections.Item[Params]
	orders *collections.IndexedMap[orderKey, Order, orderIndexes]
	bids   *collections.IndexedMap[bidKey, Bid, bidIndexes]
	leases *collections.IndexedMap[bidKey, Lease, leaseIndexes]
}

// NewKeeper lays the store out under the real chain's prefixes.
func NewKeeper(schema *collections.SchemaBuilder, cdc codec.BinaryCodec, modules Modules) *Keeper {
	ofOrders := orderIndexes{
		State: indexes.NewMulti(schema, []byte{0x11, 2}, "orders_by_state", collections.Int32Key, orderKeys,
			func(_ orderKey, order Order) (int32, error) { return int32(order.State), nil }),
		GroupState: indexes.NewMulti(schema, []byte{0x11, 3}, "orders_by_group_state",
			collections.PairKeyCodec(deployment.GroupKeys, collections.Int32Key), orderKeys,
			func(_ orderKey, order Order) (groupAndState, error) {
				return collections.Join(order.Id.group().Key(), int32(order.State)), nil
			}),
	}
	ofBids := bidIndexes{
		State: indexes.NewMulti(schema, []byte{0x12, 3}, "bids_by_state", collections.Int32Key, bidKeys,
			func(_ bidKey, bid Bid) (int32, error) { return int32(bid.State), nil }),
		Provider: indexes.NewMulti(schema, []byte{0x12, 4}, "bids_by_provider", collections.StringKey, bidKeys,
			func(_ bidKey, bid Bid) (string, error) { return bid.Id.Provider, nil }),
		OrderState: indexes.NewMulti(schema, []byte{0x12, 5}, "bids_by_order_state",
			collections.PairKeyCodec(orderKeys, collections.Int32Key), bidKeys,
			func(key bidKey, bid Bid) (orderAndState, error) {
				return collections.Join(key.K1(), int32(bid.State)), nil
			}),
	}
	ofLeases := leaseIndexes{
		State: indexes.NewMulti(schema, []byte{0x13, 3}, "leases_by_state", collections.Int32Key, bidKeys,
			func(_ bidKey, lease Lease) (int32, error) { return int32(lease.State), nil }),
		Provider: indexes.NewMulti(schema, []byte{0x13, 4}, "leases_by_provider", collections.StringKey, bidKeys,
			func(_ bidKey, lease Lease) (string, error) { return lease.Id.Provider, nil }),
	}
	return &Keeper{
		Modules: modules,
		params:  collections.NewItem(schema, []byte{0x14, 0}, "params", codec.CollValue[Params](cdc)),
		orders:  collections.NewIndexedMap(schema, []byte{0x11, 1}, "orders", orderKeys, codec.CollValue[Order](cdc), ofOrders),
		bids:    collections.NewIndexedMap(schema, []byte{0x12, 2}, "bids", bidKeys, codec.CollValue[Bid](cdc), ofBids),
		leases:  collections.NewIndexedMap(schema, []byte{0x13, 2}, "leases", bidKeys, codec.CollValue[Lease](cdc), ofLeases),
	}
}

// ReclamationBounds returns the least and the most notice that an order may ask for.
func (k *Keeper) ReclamationBounds(ctx sdk.Context) (time.Duration, time.Duration, error) {
	params, err := k.params.Get(ctx)
	return params.MinReclamationWindow, params.MaxReclamationWindow, err
}

// OpenOrder makes a group's next order.
func (k *Keeper) OpenOrder(ctx sdk.Context, group deployment.Group, reclamation *deployment.DeploymentReclamation) error {
	id := OrderID{Owner: group.Id.Owner, Dseq: group.Id.Dseq, Gseq: group.Id.Gseq, Oseq: 1}
	for _, state := range []Order_State{Order_active, Order_open, Order_closed} {
		err := k.ordersOf(ctx, group.Id, state).Each(func(Order) error {
			if state != Order_closed {
				return fmt.Errorf("%w: create order: active order exists", errOrderActive)
			}
			id.Oseq++
			return nil
		})
		if err != nil {
			return err
		}
	}
	exists, err := k.orders.Has(ctx, id.key())
	if err != nil {
		return err
	}
	if exists {
		return errOrderExists
	}
	order := Order{Id: id, Spec: group.GroupSpec, CreatedAt: ctx.BlockHeight(), Reclamation: reclamation}
	if err := k.saveOrder(ctx, order, Order_open); err != nil {
		return err
	}
	return base.Emit(ctx, &EventOrderCreated{Id: id})
}

func (k *Keeper) ordersOf(ctx sdk.Context, group deployment.GroupID, state Order_State) paging.Scan[orderKey, Order] {
	return paging.ByIndex(ctx, k.orders, k.orders.Indexes.GroupState, collections.Join(group.Key(), int32(state)))
}

func (k *Keeper) bidsOn(ctx sdk.Context, order OrderID, state Bid_State) paging.Scan[bidKey, Bid] {
	return paging.ByIndex(ctx, k.bids, k.bids.Indexes.OrderState, collections.Join(order.key(), int32(state)))
}

func (k *Keeper) saveOrder(ctx sdk.Context, order Order, state Order_State) error {
	order.State = state
	return k.orders.Set(ctx, order.Id.key(), order)
}

func (k *Keeper) saveBid(ctx sdk.Context, bid Bid, state Bid_State) error {
	bid.State = state
	return k.bids.Set(ctx, bid.Id.key(), bid)
}

func (k *Keeper) saveLease(ctx sdk.Context, lease Lease) error {
	return k.leases.Set(ctx, BidID(lease.Id).key(), lease)
}
