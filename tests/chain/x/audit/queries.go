package audit

import (
	"context"

	sdk "github.com/cosmos/cosmos-sdk/types"
	"github.com/cosmos/cosmos-sdk/types/query"

	"localchain/x/paging"
)

// ProviderAttributes returns all audits of a provider. Having none is an error.
func (k Keeper) ProviderAttributes(ctx context.Context, req *QueryProviderAttributesRequest) (*QueryProvidersResponse, error) {
	owner, err := sdk.AccAddressFromBech32(req.Owner)
	if err != nil {
		return nil, errAddress
	}
	audits, err := k.Of(sdk.UnwrapSDKContext(ctx), owner)
	if err == nil && len(audits) == 0 {
		return nil, errNotFound
	}
	return &QueryProvidersResponse{Providers: audits}, err
}

// ProviderAuditorAttributes returns one auditor's audit of a provider.
func (k Keeper) ProviderAuditorAttributes(ctx context.Context, req *QueryProviderAuditorRequest) (*QueryProvidersResponse, error) {
	key, err := storeKey(req.Owner, req.Auditor)
	if err != nil {
		return nil, errAddress
	}
	signed, err := k.load(sdk.UnwrapSDKContext(ctx), key)
	if err == nil && signed == nil {
		return nil, errNotFound
	}
	audit := AuditedProvider{Owner: req.Owner, Auditor: req.Auditor, Attributes: sorted(signed)}
	return &QueryProvidersResponse{Providers: []AuditedProvider{audit}}, err
}

// AllProvidersAttributes lists the whole store.
func (k Keeper) AllProvidersAttributes(ctx context.Context, req *QueryAllProvidersAttributesRequest) (*QueryProvidersResponse, error) {
	return k.listAll(sdk.UnwrapSDKContext(ctx), req.Pagination)
}

// AuditorAttributes lists the whole store, as the real chain ignores the auditor.
func (k Keeper) AuditorAttributes(ctx context.Context, req *QueryAuditorAttributesRequest) (*QueryProvidersResponse, error) {
	return k.listAll(sdk.UnwrapSDKContext(ctx), req.Pagination)
}

// listAll decodes each record as the wrong type, as the real chain does. The bytes of an attribute end up in owner.
func (k Keeper) listAll(ctx sdk.Context, request *query.PageRequest) (*QueryProvidersResponse, error) {
	var audits []AuditedProvider
	page, err := paging.WholeStore(ctx.KVStore(k.Store), request, func(value []byte) error {
		var audit AuditedProvider
		err := audit.Unmarshal(value)
		audits = append(audits, audit)
		return err
	})
	return &QueryProvidersResponse{Providers: audits, Pagination: page}, err
}
