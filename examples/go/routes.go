package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"leasehold.dev/examples/go/cluster"
)

// request is an HTTP request that has been read. lease is the query parameter of that name.
type request struct {
	ctx   context.Context
	lease string
	query url.Values
	body  []byte
}

// routes returns the HTTP API, which stands in for a provider's gateway and its bidder.
func routes(c *cluster.Client) http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, serve func(request) (any, error)) { mux.Handle(pattern, serveJSON(serve)) }

	route("PUT /manifest", func(r request) (any, error) {
		var body struct {
			Manifest   json.RawMessage
			Group      string
			GroupSpecs *json.RawMessage // A pointer, so that null counts as absent.
		}
		if err := json.Unmarshal(r.body, &body); err != nil {
			return nil, invalid("the body", err)
		}
		deployment := cluster.Deployment{Lease: r.lease, Manifest: body.Manifest, Group: body.Group, Version: r.query.Get("version")}
		if body.GroupSpecs != nil {
			deployment.GroupSpecs = *body.GroupSpecs
		}
		revision, err := c.Deploy(r.ctx, deployment)
		return object{"revision": revision}, err
	})
	route("GET /manifest", func(r request) (any, error) { return c.GetManifestGroup(r.ctx, r.lease) })
	route("DELETE /lease", func(r request) (any, error) { return object{}, c.TeardownLease(r.ctx, r.lease) })
	route("GET /leases", func(r request) (any, error) {
		deployments, err := c.Deployments(r.ctx)
		leases := []string{}
		for _, deployment := range deployments {
			leases = append(leases, deployment.Lease)
		}
		return leases, err
	})
	route("GET /status", func(r request) (any, error) {
		if name := r.query.Get("service"); name != "" {
			return c.ServiceStatus(r.ctx, r.lease, name)
		}
		services, err := c.LeaseStatus(r.ctx, r.lease)
		if err != nil {
			return nil, err
		}
		ports, err := c.ForwardedPortStatus(r.ctx, r.lease)
		return object{"services": services, "forwardedPorts": ports}, err
	})
	route("GET /logs", func(r request) (any, error) {
		lines := []string{}
		for line, err := range c.LeaseLogs(r.ctx, r.lease, r.query["service"], false, nil) {
			if err != nil {
				return nil, err
			}
			lines = append(lines, line.Line)
		}
		return lines, nil
	})
	route("GET /events", func(r request) (any, error) {
		events := []cluster.Event{}
		for event, err := range c.LeaseEvents(r.ctx, r.lease, false) {
			if err != nil {
				return nil, err
			}
			events = append(events, event)
		}
		return events, nil
	})
	route("POST /exec", func(r request) (any, error) {
		index, err := strconv.ParseUint(cmp.Or(r.query.Get("index"), "0"), 10, 32)
		if err != nil {
			return nil, invalid("index", err)
		}
		var stdout, stderr strings.Builder
		exitCode, err := c.Exec(r.ctx, r.lease, cluster.Command{
			Service:  r.query.Get("service"),
			PodIndex: uint32(index),
			Args:     r.query["cmd"],
			Stdin:    bytes.NewReader(r.body),
			Stdout:   &stdout,
			Stderr:   &stderr,
		})
		return object{"stdout": stdout.String(), "stderr": stderr.String(), "exitCode": exitCode}, err
	})
	route("GET /hostnames", func(r request) (any, error) { return c.GetHostnameDeploymentConnections(r.ctx) })
	route("GET /ips", func(r request) (any, error) { return c.GetDeclaredIPs(r.ctx, r.lease) })
	route("POST /hostnames/migrate", func(r request) (any, error) {
		return object{}, c.DeclareHostname(r.ctx, r.lease, r.query["name"]...)
	})
	route("POST /ips/migrate", func(r request) (any, error) {
		return object{}, c.DeclareIP(r.ctx, r.lease, r.query["name"]...)
	})
	route("GET /version", func(r request) (any, error) { return c.KubeVersion(r.ctx) })
	route("PUT /reservation", func(r request) (any, error) {
		expiresAt, err := c.Reserve(r.ctx, r.query.Get("order"), r.body)
		return object{"expiresAt": expiresAt}, err
	})
	route("DELETE /reservation", func(r request) (any, error) {
		released, err := c.Release(r.ctx, r.query.Get("order"))
		return object{"released": released}, err
	})
	return mux
}
