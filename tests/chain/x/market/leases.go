package market

import (
	"context"
	"errors"

	sdk "github.com/cosmos/cosmos-sdk/types"

	"localchain/x/base"
	"localchain/x/deployment"
)

// ValidateBasic makes the checks that need no state.
func (msg *MsgCreateLease) ValidateBasic() error { return msg.BidId.validate() }

// CreateLease accepts a bid, and starts to pay its provider.
func (k *Keeper) CreateLease(c context.Context, msg *MsgCreateLease) (*MsgCreateLeaseResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	bid, err := k.bids.Get(ctx, msg.BidId.key())
	if err != nil {
		return nil, base.IfAbsent(err, errBidNotFound)
	}
	if bid.State != Bid_open {
		return nil, errBidNotOpen
	}
	order, err := k.orders.Get(ctx, bid.Id.order().key())
	if err != nil {
		return nil, base.IfAbsent(err, errOrderNotFound)
	}
	if order.State != Order_open {
		return nil, errOrderNotOpen
	}
	group, err := k.Deployments.Group(ctx, order.Id.group())
	if err != nil {
		return nil, base.IfAbsent(err, errGroupNotFound)
	}
	if group.State != deployment.Group_open {
		return nil, errGroupNotOpen
	}

	if err := k.Escrow.OpenPayment(ctx, bid.Id.payment(), bid.Id.Provider, bid.Price); err != nil {
		return nil, err
	}
	if err := k.openLease(ctx, bid); err != nil {
		return nil, err
	}
	if err := errors.Join(k.saveOrder(ctx, order, Order_active), k.saveBid(ctx, bid, Bid_active)); err != nil {
		return nil, err
	}
	// Closing a bid's account always ends in an error from AccountEnded, which stops this loop. So, as on
	// the real chain, only the first loser is refunded, and the others stay open. There is no event.
	_ = k.bidsOn(ctx, order.Id, Bid_open).Each(func(loser Bid) error {
		if err := k.saveBid(ctx, loser, Bid_lost); err != nil {
			return err
		}
		return k.Escrow.CloseAccount(ctx, loser.Id.account())
	})
	return &MsgCreateLeaseResponse{}, nil
}

func (k *Keeper) openLease(ctx sdk.Context, bid Bid) error {
	lease := Lease{Id: LeaseID(bid.Id), State: Lease_active, Price: bid.Price, CreatedAt: ctx.BlockHeight()}
	if err := k.saveLease(ctx, lease); err != nil {
		return err
	}
	if err := base.Emit(ctx, &EventLeaseCreated{Id: lease.Id, Price: lease.Price}); err != nil {
		return err
	}
	if bid.ReclamationWindow == nil {
		return nil
	}
	// The real chain reads the lease back and writes it again, and that costs gas.
	lease, err := k.leases.Get(ctx, bid.Id.key())
	if err != nil {
		return err
	}
	lease.Reclamation = &Reclamation{Window: *bid.ReclamationWindow}
	return k.saveLease(ctx, lease)
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgWithdrawLease) ValidateBasic() error { return msg.Id.validate() }

// WithdrawLease pays the provider what it has earned. If that overdraws the account, the deployment ends.
func (k *Keeper) WithdrawLease(c context.Context, msg *MsgWithdrawLease) (*MsgWithdrawLeaseResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	id := BidID(msg.Id)
	if _, err := k.leases.Get(ctx, id.key()); err != nil {
		return nil, base.IfAbsent(err, errUnknownLease)
	}
	return &MsgWithdrawLeaseResponse{}, k.Escrow.Withdraw(ctx, id.payment())
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgCloseLease) ValidateBasic() error { return msg.Id.validate() }

// CloseLease ends a lease for its tenant, and opens the group's next order. The message's reason is ignored.
func (k *Keeper) CloseLease(c context.Context, msg *MsgCloseLease) (*MsgCloseLeaseResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	id := BidID(msg.Id)
	order, err := k.orders.Get(ctx, id.order().key())
	if err != nil {
		return nil, base.IfAbsent(err, errOrderNotFound)
	}
	if order.State != Order_active {
		return nil, errOrderClosed
	}
	bid, err := k.bids.Get(ctx, id.key())
	if err != nil {
		return nil, base.IfAbsent(err, errBidNotFound)
	}
	if bid.State != Bid_active {
		return nil, errBidNotActive
	}
	lease, err := k.leases.Get(ctx, id.key())
	if err != nil {
		return nil, base.IfAbsent(err, errLeaseNotFound)
	}

	reason := LeaseClosedReason_lease_closed_owner
	if err := errors.Join(k.closeLease(ctx, lease, reason), k.closeBid(ctx, bid), k.closeOrder(ctx, order)); err != nil {
		return nil, err
	}
	if err := k.Escrow.ClosePayment(ctx, id.payment()); err != nil {
		return nil, err
	}
	group, err := k.Deployments.Group(ctx, order.Id.group())
	if err != nil || group.State != deployment.Group_open {
		return &MsgCloseLeaseResponse{}, err
	}
	return &MsgCloseLeaseResponse{}, k.OpenOrder(ctx, group, order.Reclamation)
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgLeaseStartReclaim) ValidateBasic() error {
	if err := msg.Id.validate(); err != nil {
		return err
	}
	return validateProviderReason(msg.Reason)
}

// LeaseStartReclaim gives the tenant notice. The provider may close the bid when the window has passed.
func (k *Keeper) LeaseStartReclaim(c context.Context, msg *MsgLeaseStartReclaim) (*MsgLeaseStartReclaimResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	lease, err := k.leases.Get(ctx, BidID(msg.Id).key())
	switch {
	case err != nil:
		return nil, base.IfAbsent(err, errUnknownLease)
	case lease.State != Lease_active:
		return nil, errLeaseNotActive
	case lease.Reclamation == nil:
		return nil, errNotReclaimable
	}
	lease.State = Lease_reclaiming
	lease.Reclamation.StartedAt = ctx.BlockHeight()
	lease.Reclamation.Deadline = ctx.BlockTime().Add(lease.Reclamation.Window).Unix()
	lease.Reclamation.Reason = msg.Reason
	if err := k.saveLease(ctx, lease); err != nil {
		return nil, err
	}
	event := &EventLeaseReclaimStarted{Id: lease.Id, Reason: msg.Reason, Deadline: lease.Reclamation.Deadline}
	return &MsgLeaseStartReclaimResponse{}, base.Emit(ctx, event)
}
