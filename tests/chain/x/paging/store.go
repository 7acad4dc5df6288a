package paging

import (
	"bytes"

	storetypes "cosmossdk.io/store/types"
	"github.com/cosmos/cosmos-sdk/types/query"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Placeholder is a key that genesis puts into stores with no records, as IAVL cannot load an empty version.
var Placeholder = []byte{0}

// WholeStore pages through a store with the SDK's own page keys, and gives each value of the page to add.
func WholeStore(store storetypes.KVStore, request *query.PageRequest, add func([]byte) error) (*query.PageResponse, error) {
	page, err := query.FilteredPaginate(store, request, func(key, value []byte, onPage bool) (bool, error) {
		if bytes.Equal(key, Placeholder) {
			return false, nil
		}
		if onPage {
			return true, add(value)
		}
		return true, nil
	})
	if err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	return page, nil
}
