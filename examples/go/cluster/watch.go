package cluster

import (
	"context"
	"errors"
	"iter"
	"time"

	operatorv1 "leasehold.dev/api/operator/v1"
)

const reconnectDelay = time.Second

// Lease is a lease's id, its state, and whether its pods answer.
type Lease struct{ ID, State, Serving string }

// Update is a change to a lease or a claim. Type is "added", "modified", "deleted" or, with no Item, "synced".
type Update[T any] struct {
	Type string
	Item T
}

func toLease(s *operatorv1.LeaseStatus) Lease {
	return Lease{s.GetLease(), s.GetState(), s.GetServing()}
}

// WatchAll yields an "added" for each lease, one "synced", and then each change. While the daemon is unavailable it
// keeps reconnecting. It then starts over, with a "deleted" before the "synced" for each lease that went meanwhile.
func (c *Client) WatchAll(ctx context.Context) iter.Seq2[Update[Lease], error] {
	connection := receive(ctx, c.operator.WatchAll, &operatorv1.ListRequest{}, func(u *operatorv1.LeaseUpdate) Update[Lease] {
		return Update[Lease]{u.Type, toLease(u.Status)}
	})
	return func(yield func(Update[Lease], error) bool) {
		known := knownLeases{}
		for {
			for update, err := range connection {
				if errors.Is(err, ErrUnavailable) {
					break
				} else if err != nil {
					yield(update, err)
					return
				}
				for _, update := range known.apply(update) {
					if !yield(update, nil) {
						return
					}
				}
			}
			known.markStale()
			select {
			case <-time.After(reconnectDelay):
			case <-ctx.Done(): // The next call fails with the context's error.
			}
		}
	}
}

// knownLeases has the leases that a watcher was told of, each with whether the current connection has named it.
type knownLeases map[string]bool

func (k knownLeases) markStale() {
	for id := range k {
		k[id] = false
	}
}

// apply records an update, and returns what the watcher is to be told.
func (k knownLeases) apply(update Update[Lease]) (updates []Update[Lease]) {
	switch update.Type {
	case "added", "modified":
		k[update.Item.ID] = true
	case "deleted":
		delete(k, update.Item.ID)
	case "synced":
		for id, current := range k {
			if !current {
				delete(k, id)
				updates = append(updates, Update[Lease]{"deleted", Lease{ID: id}})
			}
		}
	}
	return append(updates, update)
}
