package market

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cosmossdk.io/collections"
	sdk "github.com/cosmos/cosmos-sdk/types"

	"localchain/x/base"
	"localchain/x/escrow"
	"localchain/x/provider"
)

// ValidateBasic makes the checks that need no state.
func (msg *MsgCreateBid) ValidateBasic() error {
	if err := msg.Id.validate(); err != nil {
		return err
	}
	if err := msg.Deposit.Validate(); err != nil {
		return err
	}
	if msg.Price.Amount.IsNil() || msg.Price.IsZero() {
		return errZeroPrice
	}
	if msg.ReclamationWindow != nil && *msg.ReclamationWindow < 0 {
		return errWindowOutOfBounds
	}
	return nil
}

// CreateBid checks a bid, in the real chain's order, and then stores it and takes its deposit.
func (k *Keeper) CreateBid(c context.Context, msg *MsgCreateBid) (*MsgCreateBidResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	params, err := k.params.Get(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkDeposit(params, msg.Deposit); err != nil {
		return nil, err
	}
	if err := k.checkRoom(ctx, params, msg.Id.order()); err != nil {
		return nil, err
	}
	order, err := k.orders.Get(ctx, msg.Id.order().key())
	if err != nil {
		return nil, base.IfAbsent(err, errOrderNotFound)
	}
	if err := checkOffer(order, msg); err != nil {
		return nil, err
	}
	if err := k.checkProvider(ctx, order, msg.Id.Provider); err != nil {
		return nil, err
	}
	deposit, err := k.Escrow.Authorize(ctx, msg.Id.Provider, msg.Deposit)
	if err != nil {
		return nil, err
	}
	if err := checkWindow(params, order, msg.ReclamationWindow); err != nil {
		return nil, err
	}
	exists, err := k.bids.Has(ctx, msg.Id.key())
	if err != nil {
		return nil, err
	}
	if exists {
		return nil, errBidExists
	}

	bid := Bid{
		Id:                msg.Id,
		Price:             msg.Price,
		CreatedAt:         ctx.BlockHeight(),
		ResourcesOffer:    msg.ResourcesOffer,
		ReclamationWindow: msg.ReclamationWindow,
	}
	if err := k.saveBid(ctx, bid, Bid_open); err != nil {
		return nil, err
	}
	if err := base.Emit(ctx, &EventBidCreated{Id: bid.Id, Price: bid.Price}); err != nil {
		return nil, err
	}
	return &MsgCreateBidResponse{}, k.Escrow.OpenAccount(ctx, bid.Id.account(), deposit)
}

// checkDeposit wraps with fmt, as the real chain does here and in checkRoom. A receipt then has code 1, not the error's own.
func checkDeposit(params Params, deposit base.Deposit) error {
	known, least := params.BidMinDeposits.Find(deposit.Amount.Denom)
	if !known {
		return fmt.Errorf("%w: unsupported denom %s", escrow.ErrMarketDeposit, deposit.Amount.Denom)
	}
	if deposit.Amount.IsLT(least) {
		return fmt.Errorf("%w: minimum:%v received:%v", escrow.ErrMarketDeposit, least, deposit)
	}
	return nil
}

// checkRoom refuses an order that has more than order_max_bids, so one more than that gets in. Closed bids count.
func (k *Keeper) checkRoom(ctx sdk.Context, params Params, order OrderID) error {
	count := 0
	for _, state := range []Bid_State{Bid_open, Bid_active, Bid_closed} {
		bids, err := k.bids.Indexes.OrderState.MatchExact(ctx, collections.Join(order.key(), int32(state)))
		if err != nil {
			return err
		}
		for ; bids.Valid(); bids.Next() {
			count++
		}
		if err := bids.Close(); err != nil {
			return err
		}
	}
	if count > int(params.OrderMaxBids) {
		return fmt.Errorf("%w: too many existing bids (%v)", errInvalidBid, params.OrderMaxBids)
	}
	return nil
}

func checkOffer(order Order, msg *MsgCreateBid) error {
	switch {
	case order.State == Order_active:
		return errOrderActive
	case order.State != Order_open:
		return errOrderClosed
	// IsLT panics on a price in another denomination, as on the real chain.
	case !msg.Price.IsValid() || order.Spec.Price().IsLT(msg.Price):
		return errInvalidPrice
	case !offerFits(order.Spec, msg.ResourcesOffer):
		return errCapabilitiesMismatch
	}
	return nil
}

func (k *Keeper) checkProvider(ctx sdk.Context, order Order, owner string) error {
	address, err := sdk.AccAddressFromBech32(owner)
	if err != nil {
		return err
	}
	record, err := k.Providers.Get(ctx, address)
	if errors.Is(err, provider.ErrNotFound) {
		return errUnknownProvider
	} else if err != nil {
		return err
	}
	audits, err := k.Audits.Of(ctx, address)
	switch {
	case err != nil:
		return err
	case !meetsRequirements(order.Spec.Requirements, record.Attributes, audits):
		return errAttributeMismatch
	case !hasCapabilities(order.Spec, record.Attributes):
		return errCapabilitiesMismatch
	}
	return nil
}

func checkWindow(params Params, order Order, window *time.Duration) error {
	switch {
	case window == nil && order.Reclamation != nil:
		return errReclamationRequired
	case window == nil:
		return nil
	case order.Reclamation != nil && *window < order.Reclamation.MinWindow:
		return errWindowTooShort
	case *window < params.MinReclamationWindow || *window > params.MaxReclamationWindow:
		return errWindowOutOfBounds
	}
	return nil
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgCloseBid) ValidateBasic() error {
	if err := msg.Id.validate(); err != nil {
		return err
	}
	return validateProviderReason(msg.Reason)
}

func validateProviderReason(reason LeaseClosedReason) error {
	if reason < 10000 || reason > 19999 {
		return errInvalidReason.Wrapf(`value "%d" range 10000..19999`, reason)
	}
	return nil
}

// CloseBid withdraws an open bid, or ends the lease of an active one and pauses its group.
func (k *Keeper) CloseBid(c context.Context, msg *MsgCloseBid) (*MsgCloseBidResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	bid, err := k.bids.Get(ctx, msg.Id.key())
	if err != nil {
		return nil, base.IfAbsent(err, errUnknownBid)
	}
	order, err := k.orders.Get(ctx, msg.Id.order().key())
	if err != nil {
		return nil, base.IfAbsent(err, errUnknownOrderForBid)
	}
	if bid.State == Bid_open {
		return &MsgCloseBidResponse{}, k.closeBid(ctx, bid)
	}
	lease, err := k.leases.Get(ctx, msg.Id.key())
	switch {
	case err != nil:
		return nil, base.IfAbsent(err, errUnknownLeaseForBid)
	case lease.State == Lease_active && lease.Reclamation != nil:
		return nil, errReclamationNotStarted
	case lease.State == Lease_reclaiming && ctx.BlockTime().Unix() < lease.Reclamation.Deadline:
		return nil, errWindowNotElapsed
	case lease.State != Lease_active && lease.State != Lease_reclaiming:
		return nil, errLeaseNotActive
	case bid.State != Bid_active:
		return nil, errBidNotActive
	}
	if err := k.Deployments.PauseGroup(ctx, order.Id.group()); err != nil {
		return nil, err
	}
	if err := errors.Join(k.closeLease(ctx, lease, msg.Reason), k.closeBid(ctx, bid), k.closeOrder(ctx, order)); err != nil {
		return nil, err
	}
	// The real chain lets the close stand whatever becomes of the payment.
	_ = k.Escrow.ClosePayment(ctx, msg.Id.payment())
	return &MsgCloseBidResponse{}, nil
}
