package cluster

import (
	"errors"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	operatorv1 "leasehold.dev/api/operator/v1"
)

// Reason says why Leasehold refused a call. Test for one with errors.Is.
type Reason string

func (r Reason) Error() string { return string(r) }

// The reasons that docs/developers/embedding.md explains. Later releases may add more.
const (
	ErrInvalid            Reason = "INVALID"
	ErrVersionMismatch    Reason = "VERSION_MISMATCH"
	ErrGroupSpecMismatch  Reason = "GROUP_SPEC_MISMATCH"
	ErrPodIndexOutOfRange Reason = "POD_INDEX_OUT_OF_RANGE"
	ErrNotFound           Reason = "NOT_FOUND"
	ErrNoSuchService      Reason = "NO_SUCH_SERVICE"
	ErrNoSuchProgram      Reason = "NO_SUCH_PROGRAM"
	ErrConflict           Reason = "CONFLICT"
	ErrBlocked            Reason = "BLOCKED"
	ErrPodNotReady        Reason = "POD_NOT_READY"
	ErrExecFailed         Reason = "EXEC_FAILED"
	ErrNoRoom             Reason = "NO_ROOM"
	ErrOverLimit          Reason = "OVER_LIMIT"
	ErrReadOnly           Reason = "READ_ONLY"
	ErrUnauthenticated    Reason = "UNAUTHENTICATED"
	ErrUnavailable        Reason = "UNAVAILABLE"
)

// Error is a failed call.
type Error struct {
	Code        codes.Code
	Reason      Reason // Empty if the transport failed.
	Message     string
	Diagnostics []Diagnostic
}

// Diagnostic is one error in a document. Line and Column count from 1, and are 0 if it has no place.
type Diagnostic struct {
	Line, Column uint32
	Message, Fix string
}

func (e *Error) Error() string { return e.Message }

// Is matches the error's reason. ErrUnavailable also matches a broken connection, which has none.
func (e *Error) Is(target error) bool {
	return target == e.Reason || target == ErrUnavailable && e.Code == codes.Unavailable
}

// AsError returns the *Error in err, or makes one from its gRPC status. err is not nil.
func AsError(err error) *Error {
	var decoded *Error
	if errors.As(err, &decoded) {
		return decoded
	}
	failure := status.Convert(err)
	decoded = &Error{Code: failure.Code(), Message: failure.Message()}
	for _, detail := range failure.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			if detail.Domain == "leasehold.dev" {
				decoded.Reason = Reason(detail.Reason)
			}
		case *operatorv1.Diagnostics:
			for _, d := range detail.Errors {
				decoded.Diagnostics = append(decoded.Diagnostics, Diagnostic{d.Line, d.Column, d.Message, d.Fix})
			}
		}
	}
	return decoded
}

func decodeError(err error) error {
	if err == nil {
		return nil
	}
	return AsError(err)
}
