package bme

import (
	"errors"

	"cosmossdk.io/collections"
	"cosmossdk.io/math"
	sdk "github.com/cosmos/cosmos-sdk/types"

	"localchain/x/base"
	"localchain/x/paging"
)

// basisPoints is the denominator of spreads and thresholds.
const basisPoints = 10_000

// EndBlock works off the pending records at the end of each epoch: first the burns, and then the mints.
func (k *Keeper) EndBlock(ctx sdk.Context) error {
	params, err := k.params.Get(ctx)
	if err != nil || ctx.BlockHeight()%params.MinEpochBlocks != 0 {
		return err
	}
	var due []collections.KeyValue[[]byte, LedgerPendingRecord]
	for _, route := range [][]byte{routePrefix(base.ACT, base.AKT), routePrefix(base.AKT, base.ACT)} {
		err := paging.ByPrefix(ctx, k.pending, route)(nil, false, func(key []byte, record LedgerPendingRecord) bool {
			due = append(due, collections.KeyValue[[]byte, LedgerPendingRecord]{Key: key, Value: record})
			return len(due) >= int(params.MaxEndblockerRecords)
		})
		if err != nil {
			return err
		}
	}
	for _, entry := range due {
		if err := k.convert(ctx, params, entry.Key, entry.Value); err != nil {
			return err
		}
	}
	return nil
}

func (k *Keeper) price(denom string) math.LegacyDec {
	if denom == base.AKT {
		return k.aktPrice
	}
	return math.LegacyOneDec()
}

// priced returns coins with their price, or nil for none.
func (k *Keeper) priced(denom string, amount math.Int) *CoinPrice {
	if amount.IsZero() {
		return nil
	}
	return &CoinPrice{Coin: sdk.NewCoin(denom, amount), Price: k.price(denom)}
}

// convert executes or cancels one pending record.
func (k *Keeper) convert(ctx sdk.Context, params Params, key []byte, request LedgerPendingRecord) error {
	given := request.CoinsToBurn
	if err := errors.Join(k.pending.Remove(ctx, key), add(ctx, k.waiting, given.Denom, given.Amount.Neg())); err != nil {
		return err
	}
	worth := given.Amount.ToLegacyDec().Mul(k.price(given.Denom).Quo(k.price(request.DenomToMint)))
	amount := worth.TruncateInt()
	if amount.IsZero() {
		return k.cancel(ctx, key, request, LedgerCanceledRecord_epsilon)
	}
	if amount.LT(params.MinMint.AmountOf(request.DenomToMint)) {
		return k.cancel(ctx, key, request, LedgerCanceledRecord_minimum_mint)
	}

	record := LedgerRecord{BurnedFrom: request.Owner, MintedTo: request.To, Burner: Name, Minter: Name}
	exchange := k.burnACT
	spread := params.SettleSpreadBps
	if given.Denom == base.AKT {
		exchange = k.mintACT
		spread = params.MintSpreadBps
	}
	if err := exchange(ctx, &record, given.Amount, amount); err != nil {
		return err
	}
	record.Spread = sdk.NewCoin(request.DenomToMint, worth.MulInt64(int64(spread)).QuoInt64(basisPoints).TruncateInt())
	if err := k.pay(ctx, request.To, sdk.NewCoin(request.DenomToMint, amount).Sub(record.Spread)); err != nil {
		return err
	}
	if err := k.executed.Set(ctx, key, record); err != nil {
		return err
	}
	return base.Emit(ctx, &EventLedgerRecordExecuted{
		Id:                  idOf(key),
		BurnedFrom:          record.BurnedFrom,
		MintedTo:            record.MintedTo,
		Burner:              record.Burner,
		Minter:              record.Minter,
		Burned:              record.Burned,
		Minted:              record.Minted,
		Spread:              record.Spread,
		RemintCreditIssued:  record.RemintCreditIssued,
		RemintCreditAccrued: record.RemintCreditAccrued,
	})
}

// mintACT makes ACT. The AKT is not burned, but stays in the vault as credit.
func (k *Keeper) mintACT(ctx sdk.Context, record *LedgerRecord, akt, act math.Int) error {
	record.RemintCreditAccrued = k.priced(base.AKT, akt)
	record.Minted = k.priced(base.ACT, act)
	return errors.Join(add(ctx, k.credits, base.AKT, akt), k.bank.MintCoins(ctx, Name, sdk.NewCoins(record.Minted.Coin)))
}

// burnACT destroys ACT, and mints the AKT that the credit does not cover.
func (k *Keeper) burnACT(ctx sdk.Context, record *LedgerRecord, act, akt math.Int) error {
	credit, err := total(ctx, k.credits, base.AKT)
	if err != nil {
		return err
	}
	covered := math.MinInt(credit, akt)
	record.Burned = k.priced(base.ACT, act)
	record.RemintCreditIssued = k.priced(base.AKT, covered)
	record.Minted = k.priced(base.AKT, akt.Sub(covered))
	return errors.Join(
		add(ctx, k.credits, base.AKT, covered.Neg()),
		k.bank.BurnCoins(ctx, Name, sdk.NewCoins(record.Burned.Coin)),
		k.bank.MintCoins(ctx, Name, sdk.NewCoins(sdk.NewCoin(base.AKT, akt.Sub(covered)))),
	)
}

func (k *Keeper) cancel(ctx sdk.Context, key []byte, request LedgerPendingRecord, reason LedgerCanceledRecord_BMCancelReason) error {
	record := LedgerCanceledRecord{
		Owner:        request.Owner,
		To:           request.To,
		CancelReason: reason,
		CoinsToBurn:  request.CoinsToBurn,
		DenomToMint:  request.DenomToMint,
	}
	if err := errors.Join(k.canceled.Set(ctx, key, record), k.pay(ctx, request.Owner, request.CoinsToBurn)); err != nil {
		return err
	}
	return base.Emit(ctx, &EventLedgerRecordCanceled{
		Id:           idOf(key),
		CancelReason: reason,
		Owner:        record.Owner,
		To:           record.To,
		CoinsToBurn:  record.CoinsToBurn,
		DenomToMint:  record.DenomToMint,
	})
}

func (k *Keeper) pay(ctx sdk.Context, to string, coin sdk.Coin) error {
	receiver, err := sdk.AccAddressFromBech32(to)
	if err != nil {
		return err
	}
	return k.bank.SendCoinsFromModuleToAccount(ctx, Name, receiver, sdk.NewCoins(coin))
}
