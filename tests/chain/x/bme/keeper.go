// Package bme models Akash's x/bme, which converts between AKT and ACT.
//
// A message only takes the coins and leaves a pending record. The conversion is made, or canceled and
// refunded, at the end of a later block. Here the price of AKT is fixed, and the circuit breaker never trips.
package bme

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"cosmossdk.io/collections"
	errorsmod "cosmossdk.io/errors"
	"cosmossdk.io/math"
	"github.com/cosmos/cosmos-sdk/codec"
	sdk "github.com/cosmos/cosmos-sdk/types"
	"github.com/cosmos/cosmos-sdk/types/address"
	sdkerrors "github.com/cosmos/cosmos-sdk/types/errors"
	bankkeeper "github.com/cosmos/cosmos-sdk/x/bank/keeper"
	"google.golang.org/grpc/codes"

	"localchain/x/base"
)

// Name is the module's codespace, and the name of its store and its bank account, the vault.
const Name = "bme"

var (
	errUnauthorized = errorsmod.RegisterWithGRPCCode(Name, 3, codes.Unauthenticated, "unauthorized")
	errBreaker      = errorsmod.RegisterWithGRPCCode(Name, 6, codes.Aborted, "circuit breaker is active")
	errAmount       = errorsmod.RegisterWithGRPCCode(Name, 8, codes.InvalidArgument, "invalid amount")
	errDenomination = errorsmod.RegisterWithGRPCCode(Name, 9, codes.InvalidArgument, "invalid denomination")
)

// Keeper owns the BME store, and handles the module's transactions and queries.
type Keeper struct {
	bank bankkeeper.Keeper
	// aktPrice is in dollars, and takes the oracle's place.
	aktPrice math.LegacyDec

	params collections.Item[Params]
	status collections.Item[Status]
	// credits is the AKT that mints have left in the vault. Burns pay it out before any new AKT is minted.
	credits collections.Map[string, math.Int]
	// waiting is the sum of the pending records' coins, by denomination.
	waiting  collections.Map[string, math.Int]
	pending  collections.Map[[]byte, LedgerPendingRecord]
	executed collections.Map[[]byte, LedgerRecord]
	canceled collections.Map[[]byte, LedgerCanceledRecord]
	// sequence counts this block's requests.
	sequence collections.Item[int64]
}

// NewKeeper lays the store out under the real chain's prefixes. The transient store is emptied at each block.
func NewKeeper(
	schema, transient *collections.SchemaBuilder, cdc codec.BinaryCodec, bank bankkeeper.Keeper, aktPrice math.LegacyDec,
) *Keeper {
	ids := collections.BytesKey
	return &Keeper{
		bank:     bank,
		aktPrice: aktPrice,
		params:   collections.NewItem(schema, []byte{9, 0}, "params", codec.CollValue[Params](cdc)),
		status:   collections.NewItem(schema, []byte{4, 0}, "status", codec.CollValue[Status](cdc)),
		credits:  collections.NewMap(schema, []byte{1, 0}, "credits", collections.StringKey, sdk.IntValue),
		waiting:  collections.NewMap(schema, []byte{3, 3}, "waiting", collections.StringKey, sdk.IntValue),
		pending:  collections.NewMap(schema, []byte{3, 1}, "pending", ids, codec.CollValue[LedgerPendingRecord](cdc)),
		executed: collections.NewMap(schema, []byte{3, 2}, "executed", ids, codec.CollValue[LedgerRecord](cdc)),
		canceled: collections.NewMap(schema, []byte{3, 4}, "canceled", ids, codec.CollValue[LedgerCanceledRecord](cdc)),
		sequence: collections.NewItem(transient, []byte{3, 5}, "sequence", collections.Int64Value),
	}
}

// InitGenesis sets the real chain's default parameters, and funds the vault as mainnet's was funded.
func (k *Keeper) InitGenesis(ctx sdk.Context) error {
	params := Params{
		CircuitBreakerWarnThreshold: 9500,
		CircuitBreakerHaltThreshold: 9000,
		MinEpochBlocks:              10,
		EpochBlocksBackoffPercent:   10,
		MintSpreadBps:               25,
		MaxEndblockerRecords:        50,
		MinMint:                     sdk.NewCoins(sdk.NewInt64Coin(base.ACT, 10_000_000)),
		MaxPendingAttempts:          3,
	}
	return errors.Join(
		k.params.Set(ctx, params),
		k.status.Set(ctx, Status{Status: MintStatus_mint_status_healthy, EpochHeightDiff: params.MinEpochBlocks}),
		k.bank.MintCoins(ctx, Name, sdk.NewCoins(sdk.NewInt64Coin(base.AKT, 300_000_000_000))),
	)
}

// Back puts enough AKT into the vault to cover ACT that was made outside this module.
func (k *Keeper) Back(ctx context.Context, act math.Int) error {
	worth := act.ToLegacyDec().Quo(k.aktPrice).Ceil().TruncateInt()
	return k.bank.MintCoins(ctx, Name, sdk.NewCoins(sdk.NewCoin(base.AKT, worth)))
}

// MintACT asks for AKT to be turned into ACT.
func (k *Keeper) MintACT(ctx context.Context, msg *MsgMintACT) (*MsgMintACTResponse, error) {
	id, err := k.request(sdk.UnwrapSDKContext(ctx), msg.Owner, msg.CoinsToBurn, base.AKT, base.ACT)
	return &MsgMintACTResponse{Id: id}, err
}

// BurnACT asks for ACT to be turned into AKT.
func (k *Keeper) BurnACT(ctx context.Context, msg *MsgBurnACT) (*MsgBurnACTResponse, error) {
	id, err := k.request(sdk.UnwrapSDKContext(ctx), msg.Owner, msg.CoinsToBurn, base.ACT, base.AKT)
	return &MsgBurnACTResponse{Id: id}, err
}

func (k *Keeper) request(ctx sdk.Context, owner string, coin sdk.Coin, from, to string) (LedgerRecordID, error) {
	id := LedgerRecordID{Denom: from, ToDenom: to, Source: owner, Height: ctx.BlockHeight()}
	source, err := sdk.AccAddressFromBech32(owner)
	if err != nil {
		return id, err
	}
	if coin.Denom != from {
		return id, errDenomination.Wrapf("invalid swap route %s -> %s", coin.Denom, to)
	}
	status, err := k.status.Get(ctx)
	if err != nil {
		return id, err
	}
	if status.Status != MintStatus_mint_status_healthy {
		return id, errBreaker
	}
	last, err := k.sequence.Get(ctx)
	if base.IfAbsent(err, nil) != nil {
		return id, err
	}
	id.Sequence = last + 1
	if err := k.bank.SendCoinsFromAccountToModule(ctx, source, Name, sdk.NewCoins(coin)); err != nil {
		return id, err
	}
	record := LedgerPendingRecord{Owner: owner, To: owner, CoinsToBurn: coin, DenomToMint: to}
	return id, errors.Join(
		k.sequence.Set(ctx, id.Sequence),
		add(ctx, k.waiting, from, coin.Amount),
		k.pending.Set(ctx, id.key(source), record),
	)
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgMintACT) ValidateBasic() error { return validate(msg.Owner, msg.To, msg.CoinsToBurn) }

// ValidateBasic makes the checks that need no state.
func (msg *MsgBurnACT) ValidateBasic() error { return validate(msg.Owner, msg.To, msg.CoinsToBurn) }

func validate(owner, to string, coin sdk.Coin) error {
	if _, err := sdk.AccAddressFromBech32(owner); err != nil {
		return sdkerrors.ErrInvalidAddress.Wrapf("invalid owner address: %s", err)
	}
	if _, err := sdk.AccAddressFromBech32(to); err != nil {
		return sdkerrors.ErrInvalidAddress.Wrapf("invalid to address: %s", err)
	}
	if owner != to {
		return errUnauthorized.Wrap("owner and to addresses must match")
	}
	if err := coin.Validate(); err != nil {
		return sdkerrors.ErrInvalidCoins.Wrapf("invalid coins: %s", err)
	}
	if coin.IsZero() {
		return errAmount.Wrap("amount must not be 0")
	}
	return nil
}

// total reads a sum, which is zero until it is first written.
func total(ctx context.Context, sums collections.Map[string, math.Int], denom string) (math.Int, error) {
	sum, err := sums.Get(ctx, denom)
	if err != nil {
		return math.ZeroInt(), base.IfAbsent(err, nil)
	}
	return sum, nil
}

func add(ctx context.Context, sums collections.Map[string, math.Int], denom string, amount math.Int) error {
	sum, err := total(ctx, sums, denom)
	if err != nil {
		return err
	}
	return sums.Set(ctx, denom, sum.Add(amount))
}

// routePrefix returns what the keys of all conversions in one direction begin with.
func routePrefix(from, to string) []byte {
	return slices.Concat(address.MustLengthPrefix([]byte(from)), address.MustLengthPrefix([]byte(to)))
}

func (id LedgerRecordID) key(source sdk.AccAddress) []byte {
	key := slices.Concat(routePrefix(id.Denom, id.ToDenom), address.MustLengthPrefix(source))
	key = binary.BigEndian.AppendUint64(key, uint64(id.Height))
	return binary.BigEndian.AppendUint64(key, uint64(id.Sequence))
}

// idOf is the inverse of LedgerRecordID.key, for keys that are in the store.
func idOf(key []byte) LedgerRecordID {
	var fields [3][]byte
	for i := range fields {
		end := 1 + int(key[0])
		fields[i] = key[1:end]
		key = key[end:]
	}
	return LedgerRecordID{
		Denom:    string(fields[0]),
		ToDenom:  string(fields[1]),
		Source:   sdk.AccAddress(fields[2]).String(),
		Height:   int64(binary.BigEndian.Uint64(key)),
		Sequence: int64(binary.BigEndian.Uint64(key[8:])),
	}
}
