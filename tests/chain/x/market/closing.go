package market

import (
	"errors"

	sdk "github.com/cosmos/cosmos-sdk/types"

	"localchain/x/base"
	"localchain/x/deployment"
	"localchain/x/escrow"
)

func (k *Keeper) closeOrder(ctx sdk.Context, order Order) error {
	if order.State == Order_closed {
		return nil
	}
	if err := k.saveOrder(ctx, order, Order_closed); err != nil {
		return err
	}
	return base.Emit(ctx, &EventOrderClosed{Id: order.Id})
}

// closeBid closes an open or active bid, and gives its deposit back.
func (k *Keeper) closeBid(ctx sdk.Context, bid Bid) error {
	if err := k.saveBid(ctx, bid, Bid_closed); err != nil {
		return err
	}
	// Closing a bid's account always ends in an error from AccountEnded, when the work is done.
	_ = k.Escrow.CloseAccount(ctx, bid.Id.account())
	return base.Emit(ctx, &EventBidClosed{Id: bid.Id})
}

func (k *Keeper) closeLease(ctx sdk.Context, lease Lease, reason LeaseClosedReason) error {
	if lease.State == Lease_closed || lease.State == Lease_insufficient_funds {
		return nil
	}
	lease.State = Lease_closed
	if reason == LeaseClosedReason_lease_closed_reason_insufficient_funds {
		lease.State = Lease_insufficient_funds
	}
	lease.ClosedOn = ctx.BlockHeight()
	lease.Reason = reason
	if err := k.saveLease(ctx, lease); err != nil {
		return err
	}
	return base.Emit(ctx, &EventLeaseClosed{Id: lease.Id, Reason: reason})
}

// closeGroup closes a group's orders, with their open and active bids and their leases.
func (k *Keeper) closeGroup(ctx sdk.Context, group deployment.GroupID, reason LeaseClosedReason) error {
	closeBidAndLease := func(bid Bid) error {
		if err := k.closeBid(ctx, bid); err != nil {
			return err
		}
		lease, err := k.leases.Get(ctx, bid.Id.key())
		if err != nil {
			return base.IfAbsent(err, nil)
		}
		if err := k.closeLease(ctx, lease, reason); err != nil {
			return err
		}
		// This fails when the account is already closed, and the real chain goes on.
		_ = k.Escrow.ClosePayment(ctx, bid.Id.payment())
		return nil
	}
	closeOrderAndBids := func(order Order) error {
		if err := k.closeOrder(ctx, order); err != nil {
			return err
		}
		if err := k.bidsOn(ctx, order.Id, Bid_open).Each(closeBidAndLease); err != nil || order.State != Order_active {
			return err
		}
		return k.bidsOn(ctx, order.Id, Bid_active).Each(closeBidAndLease)
	}
	if err := k.ordersOf(ctx, group, Order_active).Each(closeOrderAndBids); err != nil {
		return err
	}
	return k.ordersOf(ctx, group, Order_open).Each(closeOrderAndBids)
}

// AccountEnded closes the deployment of an escrow account, and all that depends on it.
// As on the real chain, it gives an error for the account of a bid.
func (k *Keeper) AccountEnded(ctx sdk.Context, account escrow.Account) error {
	id, err := deploymentOf(account.Id)
	if err != nil {
		return err
	}
	state := deployment.Group_closed
	reason := LeaseClosedReason_lease_closed_owner
	if account.State.State == escrow.State_overdrawn {
		state = deployment.Group_insufficient_funds
		reason = LeaseClosedReason_lease_closed_reason_insufficient_funds
	}
	return k.Deployments.Close(ctx, id, state, func(group deployment.GroupID) error {
		return k.closeGroup(ctx, group, reason)
	})
}

// PaymentEnded closes the order, bid and lease of an escrow payment, if they are still active.
func (k *Keeper) PaymentEnded(ctx sdk.Context, payment escrow.Payment) error {
	id, err := bidOf(payment.Id)
	if err != nil {
		return err
	}
	bid, err := k.bids.Get(ctx, id.key())
	if err != nil || bid.State != Bid_active {
		return base.IfAbsent(err, nil)
	}
	order, err := k.orders.Get(ctx, id.order().key())
	if err != nil {
		return base.IfAbsent(err, errOrderNotFound)
	}
	lease, err := k.leases.Get(ctx, id.key())
	if err != nil {
		return base.IfAbsent(err, errLeaseNotFound)
	}
	reason := LeaseClosedReason_lease_closed_reason_unspecified
	if payment.State.State == escrow.State_overdrawn {
		reason = LeaseClosedReason_lease_closed_reason_insufficient_funds
	}
	return errors.Join(k.closeOrder(ctx, order), k.closeBid(ctx, bid), k.closeLease(ctx, lease, reason))
}
