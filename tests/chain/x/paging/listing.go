// Package paging lists records as Akash's queries do, with the same choice of index and the same page keys.
//
// A filter by owner or provider walks all of that party's records, and drops those in other states.
// Without one, the state index is walked. A page's limit counts only matches, so it does not bound the work.
package paging

import (
	"bytes"
	"errors"
	"slices"

	"cosmossdk.io/collections"
	"cosmossdk.io/collections/codec"
	"github.com/cosmos/cosmos-sdk/types/query"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Listing is one list query over records of type V, whose keys are of type K.
type Listing[K, V any] struct {
	Keys codec.KeyCodec[K]
	// State is the request's filter, and StateNumbers has the values that it may take.
	State        string
	StateNumbers map[string]int32
	StateOf      func(V) int32
	// Matches applies the request's other filters.
	Matches func(V) bool
	// Only, if it is set, reads the one record that the filters name.
	Only func() (V, error)
	// Parties are the indexes by owner and provider. The first whose filter is set is used.
	Parties []Party[K, V]
	// ByState is the index for all other requests, and StateMarker marks its page keys.
	ByState     func(state int32) Scan[K, V]
	StateMarker []byte
}

// Party is an index of records by the address of their owner or provider.
type Party[K, V any] struct {
	Filter string
	Marker byte
	// Of finds the address in a page key's record, which takes the filter's place on later pages.
	Of   func(K) string
	Scan func(address string) Scan[K, V]
}

// page collects the records of one reply.
type page[K, V any] struct {
	skip    uint64
	limit   uint64
	reverse bool
	records []V
	// next is the first match that did not fit.
	next *K
}

// Normalize checks a request's offset, and returns its pagination with the default limit filled in.
func Normalize(request *query.PageRequest, state string) (query.PageRequest, error) {
	var normal query.PageRequest
	if request != nil {
		normal = *request
	}
	if normal.Offset > 0 && state == "" {
		return normal, invalid("invalid request parameters. if offset is set, filter.state must be provided")
	}
	if normal.Limit == 0 {
		normal.Limit = query.DefaultLimit
	}
	return normal, nil
}

// States returns the state that a filter names, or all valid states, in order, if it is empty.
func States(filter string, numbers map[string]int32) ([]byte, error) {
	if filter != "" {
		if numbers[filter] == 0 {
			return nil, invalid("invalid state value")
		}
		return []byte{byte(numbers[filter])}, nil
	}
	var all []byte
	for state := 1; state < len(numbers); state++ {
		all = append(all, byte(state))
	}
	return all, nil
}

// Page answers the query. The reply's total is the length of this page, as on the real chain.
func (l Listing[K, V]) Page(pagination *query.PageRequest) ([]V, *query.PageResponse, error) {
	request, err := Normalize(pagination, l.State)
	if err != nil {
		return nil, nil, err
	}
	p := &page[K, V]{skip: request.Offset, limit: request.Limit, reverse: request.Reverse}
	var next Key
	if len(request.Key) == 0 {
		next, err = l.first(p)
	} else {
		next, err = l.resume(p, request.Key)
	}
	if err != nil {
		return nil, nil, err
	}
	response := &query.PageResponse{Total: uint64(len(p.records))}
	if p.next != nil {
		next.Prefix = next.States[:1]
		if next.Record, err = collections.EncodeKeyWithPrefix(nil, l.Keys, *p.next); err != nil {
			return nil, nil, err
		}
		response.NextKey = next.Encode()
	}
	return p.records, response, nil
}

func (l Listing[K, V]) first(p *page[K, V]) (Key, error) {
	states, err := States(l.State, l.StateNumbers)
	if err != nil {
		return Key{}, err
	}
	if l.Only != nil {
		record, err := l.Only()
		if errors.Is(err, collections.ErrNotFound) {
			return Key{}, nil
		}
		if err == nil && slices.Contains(states, byte(l.StateOf(record))) {
			p.records = []V{record}
		}
		return Key{}, err
	}
	for _, party := range l.Parties {
		if party.Filter != "" {
			return Key{States: states, Marker: []byte{party.Marker}}, l.fill(p, party.Scan(party.Filter), states, nil)
		}
	}
	if p.reverse {
		slices.Reverse(states)
	}
	return l.fillByState(p, states, nil)
}

// resume takes the states and the index from the page key. The direction and other filters must be sent again.
func (l Listing[K, V]) resume(p *page[K, V], encoded []byte) (Key, error) {
	key, err := DecodeKey(encoded)
	if err != nil {
		return Key{}, invalid(err.Error())
	}
	_, from, err := l.Keys.Decode(key.Record)
	if err != nil {
		return Key{}, status.Error(codes.Internal, err.Error())
	}
	for _, party := range l.Parties {
		if bytes.Equal(key.Marker, []byte{party.Marker}) {
			return key, l.fill(p, party.Scan(party.Of(from)), key.States, &from)
		}
	}
	if !bytes.Equal(key.Marker, l.StateMarker) {
		return Key{}, invalid("invalid pagination key")
	}
	return l.fillByState(p, key.States, &from)
}

func (l Listing[K, V]) fillByState(p *page[K, V], states []byte, from *K) (Key, error) {
	for i, state := range states {
		if err := l.fill(p, l.ByState(int32(state)), states, from); err != nil {
			return Key{}, err
		}
		if p.next != nil {
			return Key{States: states[i:], Marker: l.StateMarker}, nil
		}
		from = nil
	}
	return Key{}, nil
}

func (l Listing[K, V]) fill(p *page[K, V], scan Scan[K, V], states []byte, from *K) error {
	return scan(from, p.reverse, func(key K, record V) bool {
		if !slices.Contains(states, byte(l.StateOf(record))) || !l.Matches(record) {
			return false
		}
		switch {
		case p.skip > 0:
			p.skip--
		case uint64(len(p.records)) < p.limit:
			p.records = append(p.records, record)
		default:
			p.next = &key
		}
		return p.next != nil
	})
}

// Allows reports whether a filter is unset or equal to the value.
func Allows[T comparable](filter, value T) bool {
	var unset T
	return filter == unset || filter == value
}

func invalid(message string) error {
	return status.Error(codes.InvalidArgument, message)
}
