// Package provider models Akash's x/provider: each provider's address on the web, and its attributes.
package provider

import (
	"context"
	"net/url"

	errorsmod "cosmossdk.io/errors"
	storetypes "cosmossdk.io/store/types"
	sdk "github.com/cosmos/cosmos-sdk/types"
	"github.com/cosmos/cosmos-sdk/types/address"
	sdkerrors "github.com/cosmos/cosmos-sdk/types/errors"
	"google.golang.org/grpc/codes"

	"localchain/x/base"
	"localchain/x/paging"
)

// Name is the module's codespace and the name of its store.
const Name = "provider"

var (
	errHostURI     = errorsmod.RegisterWithGRPCCode(Name, 1, codes.InvalidArgument, "invalid provider: invalid host uri")
	errRelativeURI = errorsmod.RegisterWithGRPCCode(Name, 2, codes.InvalidArgument, "invalid provider: not absolute host uri")
	errExists      = errorsmod.RegisterWithGRPCCode(Name, 4, codes.AlreadyExists, "invalid provider: already exists")
	errAddress     = errorsmod.RegisterWithGRPCCode(Name, 5, codes.InvalidArgument, "invalid address")
	errWebsite     = errorsmod.RegisterWithGRPCCode(Name, 8, codes.InvalidArgument, "invalid provider: invalid info website")

	// ErrNotFound says that an account has no provider's record.
	ErrNotFound = errorsmod.RegisterWithGRPCCode(Name, 3, codes.NotFound, "invalid provider: address not found")
)

// Keeper owns the provider store, and handles the module's transactions and queries.
type Keeper struct{ Store storetypes.StoreKey }

func storeKey(owner sdk.AccAddress) []byte {
	return append([]byte{1}, address.MustLengthPrefix(owner)...)
}

// Get returns a provider's record, or ErrNotFound.
func (k Keeper) Get(ctx sdk.Context, owner sdk.AccAddress) (record Provider, err error) {
	store := ctx.KVStore(k.Store)
	if !store.Has(storeKey(owner)) {
		return record, ErrNotFound
	}
	err = record.Unmarshal(store.Get(storeKey(owner)))
	return record, err
}

// CreateProvider stores the record of an account that has none.
func (k Keeper) CreateProvider(c context.Context, msg *MsgCreateProvider) (*MsgCreateProviderResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	owner, err := sdk.AccAddressFromBech32(msg.Owner)
	if err != nil {
		return nil, err
	}
	if _, err := k.Get(ctx, owner); err == nil {
		return nil, errExists.Wrapf("id: %s", msg.Owner)
	}
	if err := k.put(ctx, owner, Provider(*msg)); err != nil {
		return nil, err
	}
	return &MsgCreateProviderResponse{}, base.Emit(ctx, &EventProviderCreated{Owner: owner.String()})
}

// UpdateProvider replaces a whole record, whatever leases the provider has.
func (k Keeper) UpdateProvider(c context.Context, msg *MsgUpdateProvider) (*MsgUpdateProviderResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	owner, err := sdk.AccAddressFromBech32(msg.Owner)
	if err != nil {
		return nil, err
	}
	if _, err := k.Get(ctx, owner); err != nil {
		return nil, errorsmod.Wrapf(err, "id: %s", msg.Owner)
	}
	if err := k.put(ctx, owner, Provider(*msg)); err != nil {
		return nil, err
	}
	return &MsgUpdateProviderResponse{}, base.Emit(ctx, &EventProviderUpdated{Owner: owner.String()})
}

func (k Keeper) put(ctx sdk.Context, owner sdk.AccAddress, record Provider) error {
	value, err := record.Marshal()
	if err != nil {
		return err
	}
	store := ctx.KVStore(k.Store)
	// The real keeper checks for the record once more, and that costs gas.
	store.Has(storeKey(owner))
	store.Set(storeKey(owner), value)
	return nil
}

// Provider returns one record.
func (k Keeper) Provider(ctx context.Context, req *QueryProviderRequest) (*QueryProviderResponse, error) {
	owner, err := sdk.AccAddressFromBech32(req.Owner)
	if err != nil {
		return nil, errAddress
	}
	record, err := k.Get(sdk.UnwrapSDKContext(ctx), owner)
	return &QueryProviderResponse{Provider: record}, err
}

// Providers lists all records.
func (k Keeper) Providers(ctx context.Context, req *QueryProvidersRequest) (*QueryProvidersResponse, error) {
	var records []Provider
	page, err := paging.WholeStore(sdk.UnwrapSDKContext(ctx).KVStore(k.Store), req.Pagination, func(value []byte) error {
		var record Provider
		err := record.Unmarshal(value)
		records = append(records, record)
		return err
	})
	return &QueryProvidersResponse{Providers: records, Pagination: page}, err
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgCreateProvider) ValidateBasic() error { return validate(Provider(*msg), "MsgCreate") }

// ValidateBasic makes the checks that need no state.
func (msg *MsgUpdateProvider) ValidateBasic() error { return validate(Provider(*msg), "MsgUpdate") }

func validate(record Provider, message string) error {
	host, err := url.Parse(record.HostUri)
	switch {
	case err != nil:
		return errHostURI
	case !host.IsAbs():
		return errRelativeURI.Wrapf("validating %q for absolute URI", record.HostUri)
	case host.Scheme != "https":
		return errHostURI.Wrapf("scheme in %q should be https", record.HostUri)
	case host.Host == "":
		return errHostURI.Wrapf("validating %q for valid host", record.HostUri)
	case host.Path != "":
		return errHostURI.Wrapf("path in %q should be empty", record.HostUri)
	case !base.IsAddress(record.Owner):
		return sdkerrors.ErrInvalidAddress.Wrapf("%s: Invalid Provider Address", message)
	}
	if err := base.ValidateAttributes(record.Attributes, base.ProviderKey); err != nil {
		return err
	}
	if _, err := url.Parse(record.Info.Website); err != nil {
		return errWebsite
	}
	return nil
}
