package cert

import (
	"context"
	"math/big"
	"slices"

	"cosmossdk.io/store/prefix"
	sdk "github.com/cosmos/cosmos-sdk/types"
	"github.com/cosmos/cosmos-sdk/types/query"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"localchain/x/paging"
)

// Certificates lists the valid certificates and then the revoked ones, each by owner and rising serial.
//
// As on the real chain, reverse turns round the serials but not the states, and a page that is
// filled by the last valid certificate has no key for the revoked ones.
func (k Keeper) Certificates(ctx context.Context, req *QueryCertificatesRequest) (*QueryCertificatesResponse, error) {
	request, err := paging.Normalize(req.Pagination, req.Filter.State)
	if err != nil {
		return nil, err
	}
	var from paging.Key
	if len(request.Key) > 0 {
		if from, err = paging.DecodeKey(request.Key); err != nil {
			return nil, status.Error(codes.Internal, err.Error())
		}
	} else if from.States, err = paging.States(req.Filter.State, State_value); err != nil {
		return nil, err
	}
	name, err := req.Filter.namePrefix()
	if err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}

	response := &QueryCertificatesResponse{Pagination: &query.PageResponse{}}
	for i, state := range from.States {
		start := storeKey(State(state), name)
		request.Key = nil
		if i == 0 && len(from.Record) > 0 {
			start = from.Prefix
			request.Key = from.Record
		}
		found, next, err := k.pageUnder(sdk.UnwrapSDKContext(ctx), start, request)
		if err != nil {
			return nil, status.Error(codes.Internal, err.Error())
		}
		response.Certificates = append(response.Certificates, found...)
		if len(next) > 0 {
			response.Pagination.NextKey = paging.Key{States: from.States[i:], Prefix: start, Record: next}.Encode()
		}
		if request.Limit -= uint64(len(found)); request.Limit == 0 {
			break
		}
	}
	response.Pagination.Total = uint64(len(response.Certificates))
	return response, nil
}

// namePrefix returns what the names of the wanted certificates begin with. A serial counts only with an owner.
func (f CertificateFilter) namePrefix() ([]byte, error) {
	if f.Owner == "" {
		return nil, nil
	}
	owner, err := sdk.AccAddressFromBech32(f.Owner)
	if err != nil {
		return nil, err
	}
	serial := new(big.Int)
	if _, isNumber := serial.SetString("0"+f.Serial, 10); !isNumber {
		return nil, errSerial
	}
	return nameOf(owner, serial)
}

func (k Keeper) pageUnder(ctx sdk.Context, start []byte, request query.PageRequest) ([]CertificateResponse, []byte, error) {
	var found []CertificateResponse
	store := prefix.NewStore(ctx.KVStore(k.Store), start)
	page, err := query.FilteredPaginate(store, &request, func(key, value []byte, onPage bool) (bool, error) {
		if !onPage {
			return true, nil
		}
		serial, err := serialIn(slices.Concat(start, key))
		if err != nil {
			return false, err
		}
		entry := CertificateResponse{Serial: serial}
		err = entry.Certificate.Unmarshal(value)
		found = append(found, entry)
		return true, err
	})
	if err != nil {
		return nil, nil, err
	}
	return found, page.NextKey, nil
}

// serialIn reads the serial from a store key. A serial of zero leaves no bytes, and the real chain cannot list it.
func serialIn(key []byte) (string, error) {
	const ownerLengthAt = 2
	if len(key) > ownerLengthAt {
		if serialAt := ownerLengthAt + 1 + int(key[ownerLengthAt]) + 1; serialAt < len(key) {
			return new(big.Int).SetBytes(key[serialAt:]).String(), nil
		}
	}
	return "", errSerial
}
