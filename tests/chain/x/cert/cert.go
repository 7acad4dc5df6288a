// Package cert models Akash's x/cert: the TLS certificates that accounts publish.
//
// The chain never looks at a certificate's dates, so an expired one stays valid until it is revoked.
package cert

import (
	"context"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"slices"

	errorsmod "cosmossdk.io/errors"
	storetypes "cosmossdk.io/store/types"
	sdk "github.com/cosmos/cosmos-sdk/types"
	"github.com/cosmos/cosmos-sdk/types/address"
	sdkerrors "github.com/cosmos/cosmos-sdk/types/errors"
	"google.golang.org/grpc/codes"
)

// Name is the module's codespace and the name of its store.
const Name = "cert"

const maxSerialBytes = 40

var (
	errNotFound    = errorsmod.RegisterWithGRPCCode(Name, 1, codes.NotFound, "certificate not found")
	errExists      = errorsmod.RegisterWithGRPCCode(Name, 3, codes.AlreadyExists, "certificate exists")
	errRevoked     = errorsmod.RegisterWithGRPCCode(Name, 4, codes.FailedPrecondition, "certificate already revoked")
	errSerial      = errorsmod.RegisterWithGRPCCode(Name, 5, codes.InvalidArgument, "invalid serial number")
	errCertificate = errorsmod.RegisterWithGRPCCode(Name, 6, codes.InvalidArgument, "invalid certificate value")
	errPublicKey   = errorsmod.RegisterWithGRPCCode(Name, 7, codes.InvalidArgument, "invalid pubkey value")
)

// Keeper owns the certificate store, and handles the module's transactions and queries.
type Keeper struct{ Store storetypes.StoreKey }

// storeKey returns the key for a state and a name from nameOf, or the prefix for a part of a name.
func storeKey(state State, name []byte) []byte {
	return slices.Concat([]byte{0x11, byte(state)}, name)
}

// nameOf returns the owner and the serial, each after its length, so that an owner's keys rise with the serial.
func nameOf(owner sdk.AccAddress, serial *big.Int) ([]byte, error) {
	digits := serial.Bytes()
	if len(digits) > maxSerialBytes {
		return nil, sdkerrors.ErrUnknownAddress.Wrapf("serial length should be max %d bytes, got %d", maxSerialBytes, len(digits))
	}
	return slices.Concat(address.MustLengthPrefix(owner), address.MustLengthPrefix(digits)), nil
}

func (k Keeper) stateOf(ctx sdk.Context, name []byte) State {
	for _, state := range []State{State_valid, State_revoked} {
		if ctx.KVStore(k.Store).Has(storeKey(state, name)) {
			return state
		}
	}
	return State_invalid
}

func (k Keeper) put(ctx sdk.Context, name []byte, record Certificate) error {
	value, err := record.Marshal()
	if err != nil {
		return err
	}
	ctx.KVStore(k.Store).Set(storeKey(record.State, name), value)
	return nil
}

// CreateCertificate publishes a certificate whose serial the owner has not used.
func (k Keeper) CreateCertificate(c context.Context, msg *MsgCreateCertificate) (*MsgCreateCertificateResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	name, err := msg.name()
	if err != nil {
		return nil, err
	}
	if k.stateOf(ctx, name) != State_invalid {
		return nil, errExists
	}
	return &MsgCreateCertificateResponse{}, k.put(ctx, name, Certificate{State: State_valid, Cert: msg.Cert, Pubkey: msg.Pubkey})
}

// RevokeCertificate marks a certificate as revoked, for good.
func (k Keeper) RevokeCertificate(c context.Context, msg *MsgRevokeCertificate) (*MsgRevokeCertificateResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	name, err := msg.name()
	if err != nil {
		return nil, err
	}
	switch k.stateOf(ctx, name) {
	case State_invalid:
		return nil, errNotFound
	case State_revoked:
		return nil, errRevoked
	}
	var record Certificate
	if err := record.Unmarshal(ctx.KVStore(k.Store).Get(storeKey(State_valid, name))); err != nil {
		return nil, err
	}
	ctx.KVStore(k.Store).Delete(storeKey(State_valid, name))
	record.State = State_revoked
	return &MsgRevokeCertificateResponse{}, k.put(ctx, name, record)
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgRevokeCertificate) ValidateBasic() error {
	_, err := msg.name()
	return err
}

func (msg *MsgRevokeCertificate) name() ([]byte, error) {
	owner, err := sdk.AccAddressFromBech32(msg.Id.Owner)
	if err != nil {
		return nil, sdkerrors.ErrInvalidAddress.Wrap("MsgRevoke: Invalid Owner Address")
	}
	serial, isNumber := new(big.Int).SetString(msg.Id.Serial, 10)
	if !isNumber {
		return nil, errSerial
	}
	return nameOf(owner, serial)
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgCreateCertificate) ValidateBasic() error {
	_, err := msg.name()
	return err
}

// name checks that the message's key signed the certificate, with SHA-256, and that its common name is the owner.
func (msg *MsgCreateCertificate) name() ([]byte, error) {
	owner, err := sdk.AccAddressFromBech32(msg.Owner)
	if err != nil {
		return nil, sdkerrors.ErrInvalidAddress.Wrap("MsgCreateCertificate: Invalid Owner Address")
	}
	key, err := parseKey(msg.Pubkey)
	if err != nil {
		return nil, err
	}
	der, err := onlyBlock(msg.Cert, "CERTIFICATE", errCertificate)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(certificate.RawTBSCertificate)
	if !ecdsa.VerifyASN1(key, digest[:], certificate.Signature) {
		return nil, fmt.Errorf("%w: invalid certificate signature", errCertificate)
	}
	subject, err := sdk.AccAddressFromBech32(certificate.Subject.CommonName)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errCertificate, err)
	}
	if !subject.Equals(owner) {
		return nil, fmt.Errorf("%w: CommonName does not match owner", errCertificate)
	}
	return nameOf(owner, certificate.SerialNumber)
}

// parseKey reads an ECDSA key in PKIX form, under Akash's own PEM label.
func parseKey(text []byte) (*ecdsa.PublicKey, error) {
	der, err := onlyBlock(text, "EC PUBLIC KEY", errPublicKey)
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParsePKIXPublicKey(der)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errPublicKey, err)
	}
	key, isECDSA := parsed.(*ecdsa.PublicKey)
	if !isECDSA {
		return nil, fmt.Errorf("%w: invalid public key type", errPublicKey)
	}
	return key, nil
}

// onlyBlock decodes PEM text that has one block, with the given label, and nothing after it.
func onlyBlock(text []byte, label string, invalid error) ([]byte, error) {
	block, rest := pem.Decode(text)
	if block == nil || len(rest) > 0 {
		return nil, invalid
	}
	if block.Type != label {
		return nil, fmt.Errorf("%w: invalid pem block type", invalid)
	}
	return block.Bytes, nil
}
