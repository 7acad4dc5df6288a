package escrow

import (
	"fmt"
	"slices"

	sdk "github.com/cosmos/cosmos-sdk/types"

	"localchain/x/escrowid"
)

// NewPayment returns an open payment that has earned nothing yet.
func NewPayment(id escrowid.Payment, owner string, rate sdk.DecCoin) Payment {
	return Payment{Id: id, State: PaymentState{
		Owner:     owner,
		State:     State_open,
		Rate:      rate,
		Balance:   sdk.NewInt64DecCoin(rate.Denom, 0),
		Unsettled: sdk.NewInt64DecCoin(rate.Denom, 0),
		Withdrawn: sdk.NewInt64Coin(rate.Denom, 0),
	}}
}

// OpenPayment settles an account, and starts to pay the owner the rate for each block.
func (k *Keeper) OpenPayment(ctx sdk.Context, id escrowid.Payment, owner string, rate sdk.DecCoin) error {
	acc, err := k.loadAccount(ctx, id.Aid)
	if err != nil {
		return err
	}
	// The real chain does not save the settled payments here, so they lose what this settlement gave them.
	_, overdrawn, err := k.settle(ctx, acc)
	switch {
	case err != nil:
		return err
	case overdrawn:
		return errAccountOverdrawn
	case acc.denomIndex(rate.Denom) < 0:
		return errDenomination
	case k.find(ctx, paymentKind, id.Key()) != nil:
		return errPaymentExists
	}
	if err := k.saveAccount(ctx, acc); err != nil {
		return err
	}
	return k.PutPayment(ctx, NewPayment(id, owner, rate))
}

// Withdraw settles a payment's account, and sends the payment's balance to its owner.
func (k *Keeper) Withdraw(ctx sdk.Context, id escrowid.Payment) error {
	acc, state, err := k.loadAccountOf(ctx, id)
	if err != nil {
		return err
	}
	if state != State_open {
		return errPaymentClosed
	}
	payments, overdrawn, err := k.settle(ctx, acc)
	if err != nil {
		return err
	}
	if !overdrawn {
		i := indexOf(payments, id)
		if i < 0 {
			// The real chain panics when the account was already settled in this block.
			panic(fmt.Sprintf("couldn't find payment %s", id.String()))
		}
		if err := k.payOut(ctx, payments[i]); err != nil {
			return err
		}
	}
	return k.save(ctx, acc, payments)
}

// ClosePayment settles a payment's account and ends the payment.
// As on the real chain, the payment stays open if the account was already settled in this block.
func (k *Keeper) ClosePayment(ctx sdk.Context, id escrowid.Payment) error {
	acc, state, err := k.loadAccountOf(ctx, id)
	if err != nil {
		return err
	}
	if state == State_closed {
		return errPaymentClosed
	}
	payments, _, err := k.settle(ctx, acc)
	if err != nil {
		return err
	}
	acc.changed = true
	if i := indexOf(payments, id); i >= 0 {
		if err := k.finish(ctx, payments[i]); err != nil {
			return err
		}
	}
	return k.save(ctx, acc, payments)
}

// finish closes a settled payment, unless it is overdrawn, and pays its balance out.
func (k *Keeper) finish(ctx sdk.Context, settled *payment) error {
	if settled.State.State == State_open {
		settled.State.State = State_closed
	}
	return k.payOut(ctx, settled)
}

// loadAccountOf returns a payment's account and the payment's state.
func (k *Keeper) loadAccountOf(ctx sdk.Context, id escrowid.Payment) (*account, State, error) {
	acc, err := k.loadAccount(ctx, id.Aid)
	if err != nil {
		return nil, State_invalid, err
	}
	record, err := k.Payment(ctx, id)
	return acc, record.State.State, err
}

func indexOf(payments []*payment, id escrowid.Payment) int {
	return slices.IndexFunc(payments, func(other *payment) bool { return other.Id == id })
}
