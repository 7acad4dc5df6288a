package market

import (
	"context"

	"cosmossdk.io/collections"
	"cosmossdk.io/collections/indexes"
	sdk "github.com/cosmos/cosmos-sdk/types"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"localchain/x/base"
	"localchain/x/paging"
)

// Queries answers the module's queries.
type Queries struct{ *Keeper }

// allows treats the identifier as a filter, whose unset fields match anything.
func (id OrderID) allows(other OrderID) bool {
	return paging.Allows(id.Owner, other.Owner) && paging.Allows(id.Dseq, other.Dseq) &&
		paging.Allows(id.Gseq, other.Gseq) && paging.Allows(id.Oseq, other.Oseq)
}

// allows treats the identifier as a filter, whose unset fields match anything.
func (id BidID) allows(other BidID) bool {
	return id.order().allows(other.order()) && paging.Allows(id.Provider, other.Provider) && paging.Allows(id.Bseq, other.Bseq)
}

func ownerPrefix(owner string) orderKey {
	return collections.QuadPrefix[string, uint64, uint32, uint32](owner)
}

// Orders lists orders.
func (q Queries) Orders(ctx context.Context, req *QueryOrdersRequest) (*QueryOrdersResponse, error) {
	type scan = paging.Scan[orderKey, Order]
	f := req.Filters
	filter := OrderID{Owner: f.Owner, Dseq: f.Dseq, Gseq: f.Gseq, Oseq: f.Oseq}
	listing := paging.Listing[orderKey, Order]{
		Keys:         orderKeys,
		State:        f.State,
		StateNumbers: Order_State_value,
		StateOf:      func(order Order) int32 { return int32(order.State) },
		Matches:      func(order Order) bool { return filter.allows(order.Id) },
		Parties: []paging.Party[orderKey, Order]{{
			Filter: f.Owner,
			Marker: 1,
			Of:     orderKey.K1,
			Scan:   func(owner string) scan { return paging.ByPrefix(ctx, q.orders, ownerPrefix(owner)) },
		}},
		ByState: func(state int32) scan { return paging.ByIndex(ctx, q.orders, q.orders.Indexes.State, state) },
	}
	if f.Owner != "" && f.Dseq != 0 && f.Gseq != 0 && f.Oseq != 0 {
		listing.Only = func() (Order, error) { return q.orders.Get(ctx, filter.key()) }
	}
	orders, page, err := listing.Page(req.Pagination)
	return &QueryOrdersResponse{Orders: orders, Pagination: page}, err
}

// bidListing returns what the listings of bids and of leases share: their keys and their choice of index.
func bidListing[V, I any](
	ctx context.Context,
	filter BidID,
	records *collections.IndexedMap[bidKey, V, I],
	byState *indexes.Multi[int32, bidKey, V],
	byProvider *indexes.Multi[string, bidKey, V],
) paging.Listing[bidKey, V] {
	owners := paging.Party[bidKey, V]{
		Filter: filter.Owner,
		Marker: 2,
		Of:     func(key bidKey) string { return key.K1().K1() },
		Scan: func(owner string) paging.Scan[bidKey, V] {
			return paging.ByPrefix(ctx, records, collections.PairPrefix[orderKey, bidderKey](ownerPrefix(owner)))
		},
	}
	providers := paging.Party[bidKey, V]{
		Filter: filter.Provider,
		Marker: 1,
		Of:     func(key bidKey) string { return key.K2().K1() },
		Scan: func(provider string) paging.Scan[bidKey, V] {
			return paging.ByIndex(ctx, records, byProvider, provider)
		},
	}
	return paging.Listing[bidKey, V]{
		Keys:        bidKeys,
		Parties:     []paging.Party[bidKey, V]{owners, providers},
		ByState:     func(state int32) paging.Scan[bidKey, V] { return paging.ByIndex(ctx, records, byState, state) },
		StateMarker: []byte{0},
	}
}

// Bids lists bids, each with the escrow account of its deposit.
func (q Queries) Bids(ctx context.Context, req *QueryBidsRequest) (*QueryBidsResponse, error) {
	f := req.Filters
	filter := BidID{Owner: f.Owner, Dseq: f.Dseq, Gseq: f.Gseq, Oseq: f.Oseq, Provider: f.Provider, Bseq: f.Bseq}
	listing := bidListing(ctx, filter, q.bids, q.bids.Indexes.State, q.bids.Indexes.Provider)
	listing.State = f.State
	listing.StateNumbers = Bid_State_value
	listing.StateOf = func(bid Bid) int32 { return int32(bid.State) }
	listing.Matches = func(bid Bid) bool { return filter.allows(bid.Id) }
	bids, page, err := listing.Page(req.Pagination)
	if err != nil {
		return nil, err
	}
	response := &QueryBidsResponse{Pagination: page}
	for _, bid := range bids {
		account, err := q.Escrow.Account(sdk.UnwrapSDKContext(ctx), bid.Id.account())
		if err != nil {
			return nil, err
		}
		response.Bids = append(response.Bids, QueryBidResponse{Bid: bid, EscrowAccount: account})
	}
	return response, nil
}

// Leases lists leases, each with its escrow payment. The real chain ignores the filter by bseq.
func (q Queries) Leases(ctx context.Context, req *QueryLeasesRequest) (*QueryLeasesResponse, error) {
	f := req.Filters
	filter := BidID{Owner: f.Owner, Dseq: f.Dseq, Gseq: f.Gseq, Oseq: f.Oseq, Provider: f.Provider}
	listing := bidListing(ctx, filter, q.leases, q.leases.Indexes.State, q.leases.Indexes.Provider)
	listing.State = f.State
	listing.StateNumbers = Lease_State_value
	listing.StateOf = func(lease Lease) int32 { return int32(lease.State) }
	listing.Matches = func(lease Lease) bool { return filter.allows(BidID(lease.Id)) }
	leases, page, err := listing.Page(req.Pagination)
	if err != nil {
		return nil, err
	}
	response := &QueryLeasesResponse{Pagination: page}
	for _, lease := range leases {
		payment, err := q.Escrow.Payment(sdk.UnwrapSDKContext(ctx), BidID(lease.Id).payment())
		if err != nil {
			return nil, err
		}
		response.Leases = append(response.Leases, QueryLeaseResponse{Lease: lease, EscrowPayment: payment})
	}
	return response, nil
}

// Order returns one order.
func (q Queries) Order(ctx context.Context, req *QueryOrderRequest) (*QueryOrderResponse, error) {
	if !base.IsAddress(req.Id.Owner) {
		return nil, errOwnerAddress
	}
	order, err := q.orders.Get(ctx, req.Id.key())
	return &QueryOrderResponse{Order: order}, base.IfAbsent(err, errOrderNotFound)
}

// Bid returns one bid with the escrow account of its deposit.
func (q Queries) Bid(ctx context.Context, req *QueryBidRequest) (*QueryBidResponse, error) {
	if err := checkAddresses(req.Id); err != nil {
		return nil, err
	}
	bid, err := q.bids.Get(ctx, req.Id.key())
	if err != nil {
		return nil, base.IfAbsent(err, errBidNotFound)
	}
	account, err := q.Escrow.Account(sdk.UnwrapSDKContext(ctx), bid.Id.account())
	return &QueryBidResponse{Bid: bid, EscrowAccount: account}, err
}

// Lease returns one lease with its escrow payment.
func (q Queries) Lease(ctx context.Context, req *QueryLeaseRequest) (*QueryLeaseResponse, error) {
	id := BidID(req.Id)
	if err := checkAddresses(id); err != nil {
		return nil, err
	}
	lease, err := q.leases.Get(ctx, id.key())
	if err != nil {
		return nil, base.IfAbsent(err, errLeaseNotFound)
	}
	payment, err := q.Escrow.Payment(sdk.UnwrapSDKContext(ctx), id.payment())
	return &QueryLeaseResponse{Lease: lease, EscrowPayment: payment}, err
}

// Params returns the module's parameters.
func (q Queries) Params(ctx context.Context, _ *QueryParamsRequest) (*QueryParamsResponse, error) {
	params, err := q.params.Get(ctx)
	return &QueryParamsResponse{Params: params}, err
}

var (
	errOwnerAddress    = status.Error(codes.InvalidArgument, "invalid owner address")
	errProviderAddress = status.Error(codes.InvalidArgument, "invalid provider address")
)

func checkAddresses(id BidID) error {
	if !base.IsAddress(id.Owner) {
		return errOwnerAddress
	}
	if !base.IsAddress(id.Provider) {
		return errProviderAddress
	}
	return nil
}
