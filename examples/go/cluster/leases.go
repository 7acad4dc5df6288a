package cluster

import (
	"context"
	"encoding/json"
	"errors"

	operatorv1 "leasehold.dev/api/operator/v1"
)

// Deployment is a lease with what it runs.
type Deployment struct {
	Lease      string
	Manifest   json.RawMessage // One group, or a whole manifest.
	Group      string          // The lease's group, if Manifest has several.
	Version    string          // Optional: the hash that Manifest must have, in hex.
	GroupSpecs json.RawMessage // Optional: what the lease pays for, in the JSON of the chain's REST API.
}

// Deploy creates or updates a lease, and returns the revision that it then wants. The rollout follows later.
func (c *Client) Deploy(ctx context.Context, d Deployment) (uint32, error) {
	reply, err := c.operator.Deploy(ctx, &operatorv1.DeployRequest{
		Lease:           d.Lease,
		Document:        string(d.Manifest),
		Group:           d.Group,
		ExpectedVersion: d.Version,
		GroupSpecs:      string(d.GroupSpecs),
	})
	return reply.GetRevision(), decodeError(err)
}

// TeardownLease starts to remove a lease with its volumes, hostnames and leased IPs. An unknown lease is no error.
func (c *Client) TeardownLease(ctx context.Context, lease string) error {
	_, err := c.operator.Close(ctx, &operatorv1.StopRequest{Lease: lease})
	if err = decodeError(err); errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// GetManifestGroup returns the JSON of a lease's group, with the tenant's secrets, or ErrNotFound.
func (c *Client) GetManifestGroup(ctx context.Context, lease string) (json.RawMessage, error) {
	reply, err := c.operator.GetManifest(ctx, &operatorv1.ManifestRequest{Lease: lease})
	return json.RawMessage(reply.GetGroup()), decodeError(err)
}

// Deployments returns every open lease that has a manifest, each with its own group.
func (c *Client) Deployments(ctx context.Context) ([]Deployment, error) {
	var deployments []Deployment
	for lease, err := range receive(ctx, c.operator.List, &operatorv1.ListRequest{}, toLease) {
		if err != nil {
			return nil, err
		}
		switch lease.State {
		case "Closing", "Closed", "AwaitingManifest", "Unrecorded", "Unreadable":
			continue
		}
		group, err := c.GetManifestGroup(ctx, lease.ID)
		if errors.Is(err, ErrNotFound) {
			continue // It has closed since it was listed.
		} else if err != nil {
			return nil, err
		}
		deployments = append(deployments, Deployment{Lease: lease.ID, Manifest: group})
	}
	return deployments, nil
}

// Reserve keeps room for an order until its manifest arrives or the returned time, which is in RFC 3339.
func (c *Client) Reserve(ctx context.Context, order string, groupSpec json.RawMessage) (string, error) {
	reply, err := c.inventory.Reserve(ctx, &operatorv1.ReserveRequest{Order: order, GroupSpec: string(groupSpec)})
	return reply.GetExpiresAt(), decodeError(err)
}

// Release gives up an order's room, and says whether it had any.
func (c *Client) Release(ctx context.Context, order string) (bool, error) {
	reply, err := c.inventory.Release(ctx, &operatorv1.ReleaseRequest{Order: order})
	return reply.GetReleased(), decodeError(err)
}
