package market

import (
	errorsmod "cosmossdk.io/errors"
	"google.golang.org/grpc/codes"
)

// The real chain's codes and texts. Code 28 is escrow.ErrMarketDeposit.
var (
	errAttributeMismatch     = register(5, codes.InvalidArgument, "attribute mismatch")
	errUnknownBid            = register(6, codes.NotFound, "unknown bid")
	errUnknownLease          = register(7, codes.NotFound, "unknown lease")
	errUnknownLeaseForBid    = register(8, codes.NotFound, "unknown lease for bid")
	errUnknownOrderForBid    = register(9, codes.NotFound, "unknown order for bid")
	errLeaseNotActive        = register(10, codes.FailedPrecondition, "lease not active")
	errBidNotActive          = register(11, codes.FailedPrecondition, "bid not active")
	errBidNotOpen            = register(12, codes.FailedPrecondition, "bid not open")
	errOrderNotOpen          = register(13, codes.FailedPrecondition, "bid: order not open")
	errOrderNotFound         = register(15, codes.NotFound, "invalid order: order not found")
	errGroupNotFound         = register(16, codes.NotFound, "group not found")
	errGroupNotOpen          = register(17, codes.FailedPrecondition, "group not open")
	errBidNotFound           = register(18, codes.NotFound, "invalid bid: bid not found")
	errZeroPrice             = register(19, codes.InvalidArgument, "invalid bid: zero price")
	errLeaseNotFound         = register(20, codes.NotFound, "invalid lease: lease not found")
	errBidExists             = register(21, codes.AlreadyExists, "invalid bid: bid exists from provider")
	errInvalidPrice          = register(22, codes.InvalidArgument, "bid price is invalid")
	errOrderActive           = register(23, codes.FailedPrecondition, "order active")
	errOrderClosed           = register(24, codes.FailedPrecondition, "order closed")
	errOrderExists           = register(25, codes.AlreadyExists, "order already exists in store")
	errUnknownProvider       = register(30, codes.NotFound, "unknown provider")
	errInvalidBid            = register(31, codes.InvalidArgument, "invalid bid")
	errCapabilitiesMismatch  = register(32, codes.InvalidArgument, "capabilities mismatch")
	errInvalidReason         = register(33, codes.InvalidArgument, "invalid lease closed reason")
	errNotReclaimable        = register(35, codes.FailedPrecondition, "lease does not have reclamation configured")
	errReclamationNotStarted = register(37, codes.FailedPrecondition, "reclamation not started; call MsgLeaseStartReclaim first")
	errWindowNotElapsed      = register(38, codes.FailedPrecondition, "reclamation window has not elapsed")
	errWindowOutOfBounds     = register(39, codes.InvalidArgument, "reclamation window outside governance bounds")
	errReclamationRequired   = register(40, codes.InvalidArgument, "order requires reclamation but bid does not offer it")
	errWindowTooShort        = register(41, codes.InvalidArgument, "reclamation window shorter than order minimum")
)

func register(code uint32, kind codes.Code, text string) *errorsmod.Error {
	return errorsmod.RegisterWithGRPCCode(Name, code, kind, text)
}
