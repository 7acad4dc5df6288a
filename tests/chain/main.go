// Localchain is a Cosmos SDK node with a model of Akash's modules, for Leasehold's tests. See README.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"localchain/control"
	"localchain/node"
)

// endpoints are the URLs of a running chain's servers.
type endpoints struct {
	REST    string `json:"rest"`
	RPC     string `json:"rpc"`
	Control string `json:"control"`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "localchain:", err)
		os.Exit(1)
	}
}

// run serves a chain until the context ends. It writes the endpoints to out when they answer.
func run(ctx context.Context, arguments []string, out io.Writer) (err error) {
	settings, err := parseOptions(arguments)
	if err != nil {
		return err
	}
	chain, err := node.Start(ctx, settings.node)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, chain.Stop()) }()
	// A genesis with a long history leaves over a gigabyte of garbage.
	debug.FreeOSMemory()
	rest, err := chain.REST(ctx)
	if err != nil {
		return err
	}
	controller := control.New(chain)

	var urls endpoints
	servers := []struct {
		address string
		url     *string
		serve   func(net.Listener) error
	}{
		{settings.rest, &urls.REST, func(l net.Listener) error { return chain.ServeREST(l, controller.Record(rest)) }},
		{settings.rpc, &urls.RPC, chain.ServeRPC},
		{settings.control, &urls.Control, func(l net.Listener) error { return http.Serve(l, controller.Handler()) }},
	}
	failures := make(chan error, len(servers))
	for _, server := range servers {
		listener, err := listenOnLoopback(server.address)
		if err != nil {
			return err
		}
		defer listener.Close()
		*server.url = "http://" + listener.Addr().String()
		go func() { failures <- server.serve(listener) }()
	}
	if err := json.NewEncoder(out).Encode(urls); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return nil
	case err := <-failures:
		return err
	}
}

func listenOnLoopback(address string) (net.Listener, error) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil || !parsed.Addr().IsLoopback() {
		return nil, fmt.Errorf("%q is not a loopback address with a port", address)
	}
	return net.Listen("tcp", address)
}
