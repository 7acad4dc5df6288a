package bme

import (
	"context"

	"cosmossdk.io/collections"
	"cosmossdk.io/math"
	"github.com/cosmos/cosmos-sdk/types/query"
	authtypes "github.com/cosmos/cosmos-sdk/x/auth/types"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"localchain/x/base"
	"localchain/x/paging"
)

// Params returns the module's parameters.
func (k *Keeper) Params(ctx context.Context, _ *QueryParamsRequest) (*QueryParamsResponse, error) {
	params, err := k.params.Get(ctx)
	return &QueryParamsResponse{Params: params}, err
}

// Status returns the circuit breaker's state, and the worth of the vault's AKT for each ACT in existence.
func (k *Keeper) Status(ctx context.Context, _ *QueryStatusRequest) (*QueryStatusResponse, error) {
	params, err := k.params.Get(ctx)
	if err != nil {
		return nil, err
	}
	breaker, err := k.status.Get(ctx)
	if err != nil {
		return nil, err
	}
	waiting, err := total(ctx, k.waiting, base.AKT)
	if err != nil {
		return nil, err
	}
	vault := k.bank.GetBalance(ctx, authtypes.NewModuleAddress(Name), base.AKT).Amount
	ratio := k.aktPrice.MulInt(vault.Sub(waiting))
	if supply := k.bank.GetSupply(ctx, base.ACT); supply.IsPositive() {
		ratio = ratio.Quo(supply.Amount.ToLegacyDec())
	}
	return &QueryStatusResponse{
		Status:          breaker.Status,
		CollateralRatio: ratio,
		WarnThreshold:   math.LegacyNewDec(int64(params.CircuitBreakerWarnThreshold)).QuoInt64(basisPoints),
		HaltThreshold:   math.LegacyNewDec(int64(params.CircuitBreakerHaltThreshold)).QuoInt64(basisPoints),
		MintsAllowed:    breaker.Status < MintStatus_mint_status_halt_cr,
		RefundsAllowed:  breaker.Status < MintStatus_mint_status_halt_oracle,
	}, nil
}

// LedgerRecords lists conversions. There is no index by source, so it walks everybody's records in each status.
func (k *Keeper) LedgerRecords(ctx context.Context, req *QueryLedgerRecordsRequest) (*QueryLedgerRecordsResponse, error) {
	filters := req.Filters
	var request query.PageRequest
	if req.Pagination != nil {
		request = *req.Pagination
	}
	if filters.Status != "" && LedgerRecordStatus_value[filters.Status] == 0 {
		return nil, status.Error(codes.InvalidArgument, "invalid status filter value")
	}
	listing := paging.Listing[[]byte, QueryLedgerRecordEntry]{
		Keys:         collections.BytesKey,
		State:        filters.Status,
		StateNumbers: LedgerRecordStatus_value,
		StateOf:      func(entry QueryLedgerRecordEntry) int32 { return int32(entry.Status) },
		Matches: func(entry QueryLedgerRecordEntry) bool {
			return paging.Allows(filters.Source, entry.Id.Source) &&
				paging.Allows(filters.Denom, entry.Id.Denom) &&
				paging.Allows(filters.ToDenom, entry.Id.ToDenom)
		},
		ByState: func(state int32) ledgerScan { return k.ledger(ctx, LedgerRecordStatus(state)) },
	}
	// Unlike the market's page keys, these remember the direction.
	if key, err := paging.DecodeKey(request.Key); err == nil {
		request.Reverse = len(key.Marker) > 0
	}
	if request.Reverse {
		listing.StateMarker = []byte{1}
	}
	records, page, err := listing.Page(&request)
	return &QueryLedgerRecordsResponse{Records: records, Pagination: page}, err
}

type ledgerScan = paging.Scan[[]byte, QueryLedgerRecordEntry]

func (k *Keeper) ledger(ctx context.Context, state LedgerRecordStatus) ledgerScan {
	switch state {
	case LedgerRecordStatus_ledger_record_status_pending:
		return entries(ctx, k.pending, state, func(record LedgerPendingRecord) isQueryLedgerRecordEntry_Record {
			return &QueryLedgerRecordEntry_PendingRecord{PendingRecord: &record}
		})
	case LedgerRecordStatus_ledger_record_status_executed:
		return entries(ctx, k.executed, state, func(record LedgerRecord) isQueryLedgerRecordEntry_Record {
			return &QueryLedgerRecordEntry_ExecutedRecord{ExecutedRecord: &record}
		})
	default:
		return entries(ctx, k.canceled, state, func(record LedgerCanceledRecord) isQueryLedgerRecordEntry_Record {
			return &QueryLedgerRecordEntry_CanceledRecord{CanceledRecord: &record}
		})
	}
}

func entries[V any](
	ctx context.Context, records collections.Map[[]byte, V], state LedgerRecordStatus, wrap func(V) isQueryLedgerRecordEntry_Record,
) ledgerScan {
	return func(from *[]byte, reverse bool, visit func([]byte, QueryLedgerRecordEntry) bool) error {
		return paging.ByPrefix(ctx, records, []byte{})(from, reverse, func(key []byte, record V) bool {
			return visit(key, QueryLedgerRecordEntry{Id: idOf(key), Status: state, Record: wrap(record)})
		})
	}
}
