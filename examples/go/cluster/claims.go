package cluster

import (
	"context"

	operatorv1 "leasehold.dev/api/operator/v1"
)

// Hostname is a lease's claim to a hostname, and the service that it leads to.
type Hostname struct {
	Hostname     string `json:"hostname"`
	Lease        string `json:"lease"`
	Service      string `json:"service"`
	ExternalPort uint32 `json:"externalPort"`
}

// LeasedIP is a lease's claim to one port on a leased IP.
type LeasedIP struct {
	Lease        string `json:"lease"`
	Service      string `json:"service"`
	Port         uint32 `json:"port"`
	ExternalPort uint32 `json:"externalPort"`
	Protocol     string `json:"protocol"`
	SharingKey   string `json:"sharingKey"`
}

// AllHostnames returns the lease that holds each hostname.
func (c *Client) AllHostnames(ctx context.Context) (map[string]string, error) {
	hostnames, err := c.GetHostnameDeploymentConnections(ctx)
	holders := map[string]string{}
	for _, h := range hostnames {
		holders[h.Hostname] = h.Lease
	}
	return holders, err
}

// GetHostnameDeploymentConnections returns the hostnames of all leases.
func (c *Client) GetHostnameDeploymentConnections(ctx context.Context) ([]Hostname, error) {
	reply, err := c.operator.ListClaims(ctx, &operatorv1.LeaseRequest{})
	hostnames := []Hostname{}
	for _, h := range reply.GetHostnames() {
		hostnames = append(hostnames, Hostname{h.Hostname, h.Lease, h.Service, h.ExternalPort})
	}
	return hostnames, decodeError(err)
}

// GetDeclaredIPs returns the ports that a lease holds on leased IPs. If lease is empty, it returns those of all leases.
func (c *Client) GetDeclaredIPs(ctx context.Context, lease string) ([]LeasedIP, error) {
	reply, err := c.operator.ListClaims(ctx, &operatorv1.LeaseRequest{Lease: lease})
	ips := []LeasedIP{}
	for _, ip := range reply.GetIps() {
		ips = append(ips, LeasedIP{ip.Lease, ip.Service, ip.Port, ip.ExternalPort, ip.Protocol, ip.SharingKey})
	}
	return ips, decodeError(err)
}

// DeclareHostname moves hostnames to a lease from its owner's other leases. Deploy alone claims a free one.
func (c *Client) DeclareHostname(ctx context.Context, lease string, hostnames ...string) error {
	_, err := c.operator.MigrateHostnames(ctx, &operatorv1.MigrateRequest{Lease: lease, Names: hostnames})
	return decodeError(err)
}

// DeclareIP moves leased IPs in the same way. They are named as the SDL's endpoints are.
func (c *Client) DeclareIP(ctx context.Context, lease string, endpoints ...string) error {
	_, err := c.operator.MigrateLeasedIps(ctx, &operatorv1.MigrateRequest{Lease: lease, Names: endpoints})
	return decodeError(err)
}
