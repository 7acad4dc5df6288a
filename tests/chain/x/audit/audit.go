// Package audit models Akash's x/audit: the attributes that auditors have signed for providers.
package audit

import (
	"context"
	"maps"
	"slices"

	errorsmod "cosmossdk.io/errors"
	storetypes "cosmossdk.io/store/types"
	sdk "github.com/cosmos/cosmos-sdk/types"
	"github.com/cosmos/cosmos-sdk/types/address"
	sdkerrors "github.com/cosmos/cosmos-sdk/types/errors"
	"google.golang.org/grpc/codes"

	"localchain/x/base"
)

// Name is the module's codespace and the name of its store.
const Name = "audit"

var (
	errNotFound    = errorsmod.RegisterWithGRPCCode(Name, 1, codes.NotFound, "invalid provider: address not found")
	errAddress     = errorsmod.RegisterWithGRPCCode(Name, 2, codes.InvalidArgument, "invalid address")
	errNoAttribute = errorsmod.RegisterWithGRPCCode(Name, 3, codes.NotFound, "attribute not found")
)

// Keeper owns the audit store, and handles the module's transactions and queries.
type Keeper struct{ Store storetypes.StoreKey }

func ownerPrefix(owner sdk.AccAddress) []byte {
	return append([]byte{1}, address.MustLengthPrefix(owner)...)
}

func storeKey(owner, auditor string) ([]byte, error) {
	ownerAddress, err := sdk.AccAddressFromBech32(owner)
	if err != nil {
		return nil, sdkerrors.ErrInvalidAddress.Wrap("MsgCreate: Invalid Owner Address")
	}
	auditorAddress, err := sdk.AccAddressFromBech32(auditor)
	if err != nil {
		return nil, sdkerrors.ErrInvalidAddress.Wrap("MsgCreate: Invalid Auditor Address")
	}
	return append(ownerPrefix(ownerAddress), address.MustLengthPrefix(auditorAddress)...), nil
}

// Of returns what each auditor has signed for a provider.
func (k Keeper) Of(ctx sdk.Context, owner sdk.AccAddress) ([]AuditedProvider, error) {
	prefix := ownerPrefix(owner)
	records := storetypes.KVStorePrefixIterator(ctx.KVStore(k.Store), prefix)
	defer records.Close()
	var audits []AuditedProvider
	for ; records.Valid(); records.Next() {
		var stored AuditedAttributesStore
		if err := stored.Unmarshal(records.Value()); err != nil {
			return nil, err
		}
		auditor := sdk.AccAddress(records.Key()[len(prefix)+1:])
		audits = append(audits, AuditedProvider{Owner: owner.String(), Auditor: auditor.String(), Attributes: stored.Attributes})
	}
	return audits, nil
}

// load returns the signed attributes by key, or nil if there is no record.
func (k Keeper) load(ctx sdk.Context, key []byte) (map[string]string, error) {
	value := ctx.KVStore(k.Store).Get(key)
	if value == nil {
		return nil, nil
	}
	var stored AuditedAttributesStore
	err := stored.Unmarshal(value)
	signed := map[string]string{}
	for _, attribute := range stored.Attributes {
		signed[attribute.Key] = attribute.Value
	}
	return signed, err
}

func (k Keeper) save(ctx sdk.Context, key []byte, signed map[string]string) error {
	stored := AuditedAttributesStore{Attributes: sorted(signed)}
	value, err := stored.Marshal()
	if err != nil {
		return err
	}
	ctx.KVStore(k.Store).Set(key, value)
	return nil
}

func sorted(signed map[string]string) []base.Attribute {
	var attributes []base.Attribute
	for _, key := range slices.Sorted(maps.Keys(signed)) {
		attributes = append(attributes, base.Attribute{Key: key, Value: signed[key]})
	}
	return attributes
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgSignProviderAttributes) ValidateBasic() error {
	_, err := storeKey(msg.Owner, msg.Auditor)
	return err
}

// SignProviderAttributes adds to what the auditor has signed for the provider.
func (k Keeper) SignProviderAttributes(
	c context.Context, msg *MsgSignProviderAttributes,
) (*MsgSignProviderAttributesResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	key, err := storeKey(msg.Owner, msg.Auditor)
	if err != nil {
		return nil, err
	}
	signed, err := k.load(ctx, key)
	if err != nil {
		return nil, err
	}
	if signed == nil {
		signed = map[string]string{}
	}
	for _, attribute := range msg.Attributes {
		signed[attribute.Key] = attribute.Value
	}
	if err := k.save(ctx, key, signed); err != nil {
		return nil, err
	}
	return &MsgSignProviderAttributesResponse{}, base.Emit(ctx, &EventTrustedAuditorCreated{Owner: msg.Owner, Auditor: msg.Auditor})
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgDeleteProviderAttributes) ValidateBasic() error {
	_, err := storeKey(msg.Owner, msg.Auditor)
	return err
}

// DeleteProviderAttributes takes back the given keys, or all of them if none is given.
func (k Keeper) DeleteProviderAttributes(
	c context.Context, msg *MsgDeleteProviderAttributes,
) (*MsgDeleteProviderAttributesResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	key, err := storeKey(msg.Owner, msg.Auditor)
	if err != nil {
		return nil, err
	}
	signed, err := k.load(ctx, key)
	if err != nil {
		return nil, err
	}
	if signed == nil {
		return nil, errNotFound
	}
	for _, name := range msg.Keys {
		if _, exists := signed[name]; !exists {
			return nil, errNoAttribute.Wrapf(
				`trying to delete non-existing attribute "%s" for auditor/provider "%s/%s"`, name, msg.Auditor, msg.Owner)
		}
		delete(signed, name)
	}
	if len(msg.Keys) == 0 || len(signed) == 0 {
		ctx.KVStore(k.Store).Delete(key)
	} else if err := k.save(ctx, key, signed); err != nil {
		return nil, err
	}
	return &MsgDeleteProviderAttributesResponse{}, base.Emit(ctx, &EventTrustedAuditorDeleted{Owner: msg.Owner, Auditor: msg.Auditor})
}
