package cluster

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"
)

// resyncPeriod bounds the delay of a claim that changes while no lease's status does.
const resyncPeriod = 10 * time.Second

// ObserveHostnameState yields an "added" for each hostname, and then each change.
func (c *Client) ObserveHostnameState(ctx context.Context) iter.Seq2[Update[Hostname], error] {
	return observe(ctx, c, c.GetHostnameDeploymentConnections, func(h Hostname) string { return h.Hostname })
}

// ObserveIPState yields an "added" for each port on a leased IP, and then each change.
func (c *Client) ObserveIPState(ctx context.Context) iter.Seq2[Update[LeasedIP], error] {
	list := func(ctx context.Context) ([]LeasedIP, error) { return c.GetDeclaredIPs(ctx, "") }
	key := func(ip LeasedIP) string { return fmt.Sprintf("%s/%s/%d", ip.SharingKey, ip.Protocol, ip.ExternalPort) }
	return observe(ctx, c, list, key)
}

// observe lists claims whenever a lease changes, and yields the differences. A burst of changes costs one list.
func observe[T comparable](ctx context.Context, c *Client, list func(context.Context) ([]T, error), key func(T) string) iter.Seq2[Update[T], error] {
	return func(yield func(Update[T], error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		changed := make(chan struct{}, 1)
		failed := make(chan error, 1)
		go func() {
			for _, err := range c.WatchAll(ctx) {
				if err != nil {
					failed <- err
					return
				}
				select {
				case changed <- struct{}{}:
				default:
				}
			}
		}()

		var known []T
		for {
			select {
			case <-changed:
			case <-time.After(resyncPeriod):
			case err := <-failed:
				yield(Update[T]{}, err)
				return
			}
			claims, err := list(ctx)
			if errors.Is(err, ErrUnavailable) {
				continue
			} else if err != nil {
				yield(Update[T]{}, err)
				return
			}
			for _, update := range diff(known, claims, key) {
				if !yield(update, nil) {
					return
				}
			}
			known = claims
		}
	}
}

// diff returns the updates that turn before into after.
func diff[T comparable](before, after []T, key func(T) string) (updates []Update[T]) {
	unmatched := map[string]T{}
	for _, claim := range before {
		unmatched[key(claim)] = claim
	}
	for _, claim := range after {
		if old, found := unmatched[key(claim)]; !found {
			updates = append(updates, Update[T]{"added", claim})
		} else if old != claim {
			updates = append(updates, Update[T]{"modified", claim})
		}
		delete(unmatched, key(claim))
	}
	for _, claim := range unmatched {
		updates = append(updates, Update[T]{"deleted", claim})
	}
	return updates
}
