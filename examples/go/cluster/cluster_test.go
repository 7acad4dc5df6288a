package cluster

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	operatorv1 "leasehold.dev/api/operator/v1"
)

func TestARefusalHasItsReasonAndDiagnostics(t *testing.T) {
	refusal, err := status.New(codes.InvalidArgument, "bad manifest").WithDetails(
		&errdetails.ErrorInfo{Domain: "leasehold.dev", Reason: "INVALID"},
		&errdetails.ErrorInfo{Domain: "proxy.example", Reason: "BLOCKED"},
		&operatorv1.Diagnostics{Errors: []*operatorv1.Warning{{Message: "no image", Fix: "add one", Line: 3, Column: 7}}},
	)
	if err != nil {
		t.Fatal(err)
	}
	got := decodeError(refusal.Err())
	want := &Error{codes.InvalidArgument, ErrInvalid, "bad manifest", []Diagnostic{{3, 7, "no image", "add one"}}}
	if !reflect.DeepEqual(got, want) || !errors.Is(got, ErrInvalid) || errors.Is(got, ErrUnavailable) {
		t.Errorf("got %#v", got)
	}
}

func TestABrokenConnectionIsUnavailableWithNoReason(t *testing.T) {
	got := decodeError(status.Error(codes.Unavailable, "connection refused"))
	if !errors.Is(got, ErrUnavailable) || AsError(got).Reason != "" {
		t.Errorf("got %#v", got)
	}
}

func TestAMigratedHostnameIsModified(t *testing.T) {
	kept := Hostname{"kept.test", "a", "web", 80}
	moved := Hostname{"moved.test", "b", "web", 80}
	dropped := Hostname{"dropped.test", "a", "web", 80}
	added := Hostname{"added.test", "b", "web", 80}
	before := []Hostname{kept, {"moved.test", "a", "web", 80}, dropped}
	got := diff(before, []Hostname{kept, moved, added}, func(h Hostname) string { return h.Hostname })
	if want := []Update[Hostname]{{"modified", moved}, {"added", added}, {"deleted", dropped}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestALeaseThatWentDuringAReconnectIsDeletedOnce(t *testing.T) {
	synced := Update[Lease]{Type: "synced"}
	known := knownLeases{}
	known.apply(Update[Lease]{"added", Lease{ID: "stays"}})
	known.apply(Update[Lease]{"added", Lease{ID: "goes"}})
	for _, want := range [][]Update[Lease]{{{"deleted", Lease{ID: "goes"}}, synced}, {synced}} {
		known.markStale()
		known.apply(Update[Lease]{"added", Lease{ID: "stays"}})
		if got := known.apply(synced); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
