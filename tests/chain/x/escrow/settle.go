package escrow

import (
	"slices"

	"cosmossdk.io/math"
	sdk "github.com/cosmos/cosmos-sdk/types"
)

// settle moves what is due since the last settlement from an account to its payments, in memory.
// It returns the payments that it settled, and whether the account is overdrawn.
//
// In the block of the last settlement it returns no open payment, which the callers do not expect.
func (k *Keeper) settle(ctx sdk.Context, acc *account) ([]*payment, bool, error) {
	if acc.State.State == State_closed {
		return nil, false, errAccountClosed
	}
	if acc.State.Funds[0].Amount.IsNegative() {
		return nil, true, nil
	}
	var blocks int64
	if acc.State.State == State_open {
		blocks = ctx.BlockHeight() - acc.State.SettledAt
		acc.State.SettledAt = ctx.BlockHeight()
	}
	acc.changed = true

	payments, err := k.loadPayments(ctx, acc.Id, State_overdrawn)
	if err != nil {
		return nil, false, err
	}
	if blocks != 0 {
		open, err := k.loadPayments(ctx, acc.Id, State_open)
		if err != nil {
			return nil, false, err
		}
		payments = append(payments, open...)
	}

	overdrawn := false
	for _, due := range payments {
		if !acc.pay(due, blocks) {
			overdrawn = true
		}
	}
	if !overdrawn {
		return payments, false, nil
	}
	acc.State.State = State_overdrawn
	for _, due := range payments {
		due.State.State = State_overdrawn
		if err := k.payOut(ctx, due); err != nil {
			return nil, true, err
		}
	}
	return payments, true, nil
}

// pay credits a payment with what it is owed, and reports whether the account had enough.
func (acc *account) pay(due *payment, blocks int64) bool {
	// The fraction of a coin is dropped at each settlement, and never paid.
	owed := due.State.Rate.Amount.MulInt64(blocks).TruncateDec()
	if due.storedAs == State_overdrawn {
		owed = due.State.Unsettled.Amount
	}
	taken := acc.take(due.State.Rate.Denom, owed)
	due.State.Balance.Amount = due.State.Balance.Amount.Add(taken)
	due.State.Unsettled.Amount = owed.Sub(taken)
	due.State.State = State_open
	return taken.Equal(owed)
}

// take draws on the deposits, oldest first, and returns what they gave. The funds fall by the whole amount.
func (acc *account) take(denom string, amount math.LegacyDec) math.LegacyDec {
	taken := math.LegacyZeroDec()
	for i := range acc.State.Deposits {
		if balance := &acc.State.Deposits[i].Balance; balance.Denom == denom {
			part := math.LegacyMinDec(balance.Amount, amount.Sub(taken))
			balance.Amount = balance.Amount.Sub(part)
			taken = taken.Add(part)
		}
	}
	acc.State.Deposits = slices.DeleteFunc(acc.State.Deposits, func(d Depositor) bool { return d.Balance.IsZero() })
	funds, transferred := acc.totals(denom)
	funds.Amount = funds.Amount.Sub(amount)
	transferred.Amount = transferred.Amount.Add(taken)
	return taken
}

// denomIndex returns a denomination's place in both Funds and Transferred, or -1.
func (acc *account) denomIndex(denom string) int {
	return slices.IndexFunc(acc.State.Funds, func(funds Balance) bool { return funds.Denom == denom })
}

// totals returns the account's funds and transfers in one denomination, which it adds if it is new.
func (acc *account) totals(denom string) (*Balance, *sdk.DecCoin) {
	if acc.denomIndex(denom) < 0 {
		acc.State.Funds = append(acc.State.Funds, Balance{Denom: denom, Amount: math.LegacyZeroDec()})
		acc.State.Transferred = append(acc.State.Transferred, sdk.NewInt64DecCoin(denom, 0))
	}
	i := acc.denomIndex(denom)
	return &acc.State.Funds[i], &acc.State.Transferred[i]
}

// payOut sends a payment's whole coins to its owner.
func (k *Keeper) payOut(ctx sdk.Context, due *payment) error {
	earned, fraction := due.State.Balance.TruncateDecimal()
	if earned.IsZero() {
		return nil
	}
	due.State.Withdrawn = due.State.Withdrawn.Add(earned)
	due.State.Balance = fraction
	return k.send(ctx, due.State.Owner, earned)
}

// refund gives what is left of each deposit back.
func (k *Keeper) refund(ctx sdk.Context, acc *account) error {
	for _, deposit := range acc.State.Deposits {
		left, _ := deposit.Balance.TruncateDecimal()
		if err := k.send(ctx, deposit.Owner, left); err != nil {
			return err
		}
		funds, _ := acc.totals(left.Denom)
		funds.Amount = funds.Amount.Sub(deposit.Balance.Amount)
	}
	acc.State.Deposits = nil
	return nil
}

func (k *Keeper) send(ctx sdk.Context, to string, coin sdk.Coin) error {
	address, err := sdk.AccAddressFromBech32(to)
	if err != nil {
		return err
	}
	return k.Bank.SendCoinsFromModuleToAccount(ctx, Name, address, sdk.NewCoins(coin))
}
