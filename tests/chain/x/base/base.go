// Package base holds what Akash's modules share: denominations, attributes, deposits and resources.
package base

import (
	"errors"
	"slices"

	"cosmossdk.io/collections"
	errorsmod "cosmossdk.io/errors"
	sdk "github.com/cosmos/cosmos-sdk/types"
	"github.com/cosmos/gogoproto/proto"
	"google.golang.org/grpc/codes"
)

// The chain's two denominations. Fees are paid in AKT, and leases in ACT, which is worth one dollar.
const (
	AKT = "uakt"
	ACT = "uact"
)

var (
	errDuplicateKeys = errorsmod.RegisterWithGRPCCode("akash", 1, codes.InvalidArgument, "attributes cannot have duplicate keys")
	errAttributeKey  = errorsmod.RegisterWithGRPCCode("akash", 2, codes.InvalidArgument, "attribute key does not match regexp")
	errDepositSource = errorsmod.RegisterWithGRPCCode("akash", 4, codes.InvalidArgument, "invalid deposit source")
)

// Validate checks a deposit's amount and its sources.
func (d Deposit) Validate() error {
	if err := d.Amount.Validate(); err != nil {
		return err
	}
	return d.ValidateSources()
}

// ValidateSources checks that a deposit names at least one source, and each only once.
func (d Deposit) ValidateSources() error {
	if len(d.Sources) == 0 {
		return errDepositSource.Wrap("empty deposit sources")
	}
	for i, source := range d.Sources {
		if source != Source_balance && source != Source_grant {
			return errDepositSource.Wrapf("empty deposit source type %d", source)
		}
		if slices.Contains(d.Sources[:i], source) {
			return errDepositSource.Wrapf("duplicate deposit source type %d", source)
		}
	}
	return nil
}

// IsAddress reports whether the text is an account's address.
func IsAddress(text string) bool {
	_, err := sdk.AccAddressFromBech32(text)
	return err == nil
}

// IfAbsent replaces a collection's "not found" with a module's own error, and keeps any other error.
func IfAbsent(err, replacement error) error {
	if errors.Is(err, collections.ErrNotFound) {
		return replacement
	}
	return err
}

// Emit adds a typed event to the transaction or block that is running.
func Emit(ctx sdk.Context, event proto.Message) error {
	return ctx.EventManager().EmitTypedEvent(event)
}
