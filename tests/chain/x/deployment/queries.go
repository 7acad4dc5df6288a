package deployment

import (
	"context"

	"cosmossdk.io/collections"
	sdk "github.com/cosmos/cosmos-sdk/types"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"localchain/x/base"
	"localchain/x/paging"
)

// Queries answers the module's queries.
type Queries struct{ *Keeper }

// Deployments lists deployments.
func (q Queries) Deployments(ctx context.Context, req *QueryDeploymentsRequest) (*QueryDeploymentsResponse, error) {
	type scan = paging.Scan[deploymentKey, Deployment]
	filters := req.Filters
	listing := paging.Listing[deploymentKey, Deployment]{
		Keys:         deploymentKeys,
		State:        filters.State,
		StateNumbers: Deployment_State_value,
		StateOf:      func(record Deployment) int32 { return int32(record.State) },
		Matches: func(record Deployment) bool {
			return paging.Allows(filters.Owner, record.Id.Owner) && paging.Allows(filters.Dseq, record.Id.Dseq)
		},
		Parties: []paging.Party[deploymentKey, Deployment]{{
			Filter: filters.Owner,
			Marker: 1,
			Of:     deploymentKey.K1,
			Scan: func(owner string) scan {
				return paging.ByPrefix(ctx, q.deployments, collections.PairPrefix[string, uint64](owner))
			},
		}},
		ByState: func(state int32) scan { return paging.ByIndex(ctx, q.deployments, q.deployments.Indexes.State, state) },
	}
	if filters.Owner != "" && filters.Dseq != 0 {
		listing.Only = func() (Deployment, error) {
			return q.deployments.Get(ctx, collections.Join(filters.Owner, filters.Dseq))
		}
	}
	records, page, err := listing.Page(req.Pagination)
	if err != nil {
		return nil, err
	}
	response := &QueryDeploymentsResponse{Pagination: page}
	for _, record := range records {
		described, err := q.describe(sdk.UnwrapSDKContext(ctx), record)
		if err != nil {
			return nil, err
		}
		response.Deployments = append(response.Deployments, *described)
	}
	return response, nil
}

// Deployment returns one deployment with its groups and its escrow account.
func (q Queries) Deployment(ctx context.Context, req *QueryDeploymentRequest) (*QueryDeploymentResponse, error) {
	if !base.IsAddress(req.Id.Owner) {
		return nil, status.Error(codes.InvalidArgument, "invalid owner address")
	}
	record, err := q.deployments.Get(ctx, req.Id.key())
	if err != nil {
		return nil, base.IfAbsent(err, errNotFound)
	}
	return q.describe(sdk.UnwrapSDKContext(ctx), record)
}

func (q Queries) describe(ctx sdk.Context, record Deployment) (*QueryDeploymentResponse, error) {
	account, err := q.escrow.Account(ctx, record.Id.Account())
	if err != nil {
		return nil, err
	}
	groups, err := q.groupsOf(ctx, record.Id)
	return &QueryDeploymentResponse{Deployment: record, Groups: groups, EscrowAccount: account}, err
}

// Params returns the module's parameters.
func (q Queries) Params(ctx context.Context, _ *QueryParamsRequest) (*QueryParamsResponse, error) {
	params, err := q.params.Get(ctx)
	return &QueryParamsResponse{Params: params}, err
}
