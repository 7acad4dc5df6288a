package paging

import (
	"context"

	"cosmossdk.io/collections"
	"cosmossdk.io/collections/indexes"
)

// Scan visits records in the order of their keys, or its reverse, beginning at from if that is given.
type Scan[K, V any] func(from *K, reverse bool, visit func(K, V) (stop bool)) error

// ByIndex scans the records that an index has under one reference. Each costs a lookup of its own.
func ByIndex[R, K, V, I any](
	ctx context.Context, records *collections.IndexedMap[K, V, I], index *indexes.Multi[R, K, V], reference R,
) Scan[K, V] {
	return func(from *K, reverse bool, visit func(K, V) bool) error {
		span := collections.NewPrefixedPairRange[R, K](reference)
		if reverse {
			span.Descending()
		}
		if from != nil && reverse {
			span.EndInclusive(*from)
		} else if from != nil {
			span.StartInclusive(*from)
		}
		keys, err := index.Iterate(ctx, span)
		if err != nil {
			return err
		}
		defer keys.Close()
		for ; keys.Valid(); keys.Next() {
			key, err := keys.PrimaryKey()
			if err != nil {
				return err
			}
			record, err := records.Get(ctx, key)
			if err != nil || visit(key, record) {
				return err
			}
		}
		return nil
	}
}

// Walker is a collection whose records can be read in order.
type Walker[K, V any] interface {
	Walk(context.Context, collections.Ranger[K], func(K, V) (bool, error)) error
}

// ByPrefix scans the records whose keys begin with a prefix.
func ByPrefix[K, V any](ctx context.Context, records Walker[K, V], prefix K) Scan[K, V] {
	return func(from *K, reverse bool, visit func(K, V) bool) error {
		span := new(collections.Range[K]).Prefix(prefix)
		if reverse {
			span.Descending()
		}
		if from != nil && reverse {
			span.EndInclusive(*from)
		} else if from != nil {
			span.StartInclusive(*from)
		}
		return records.Walk(ctx, span, func(key K, record V) (bool, error) { return visit(key, record), nil })
	}
}

// Each calls do for the records in order, until it fails.
func (scan Scan[K, V]) Each(do func(V) error) error {
	var failure error
	err := scan(nil, false, func(_ K, record V) bool {
		failure = do(record)
		return failure != nil
	})
	if failure != nil {
		return failure
	}
	return err
}
