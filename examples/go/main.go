// Command go-example is a small provider daemon that leaves its cluster to `leasehold serve`.
//
// usage: go-example -server unix:PATH [-listen 127.0.0.1:0]
//
// It prints its address and each change to a lease on stdout, logs claims on stderr, and serves the routes in routes.go.
package main

import (
	"context"
	"flag"
	"fmt"
	"iter"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"leasehold.dev/examples/go/cluster"
)

func main() {
	server := flag.String("server", "", "Leasehold's socket, as unix:PATH")
	listen := flag.String("listen", "127.0.0.1:0", "the loopback address to serve HTTP on")
	flag.Parse()
	if !strings.HasPrefix(*server, "unix:") || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if !isLoopback(*listen) {
		fmt.Fprintf(os.Stderr, "-listen %s is not a loopback address and port, and this example has no authentication\n", *listen)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *server, *listen); ctx.Err() == nil {
		log.Fatal(err)
	}
}

// run serves and watches until ctx ends or a task fails.
func run(ctx context.Context, server, listen string) error {
	client, err := cluster.New(server, "go-example")
	if err != nil {
		return err
	}
	defer client.Close()
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	fmt.Println("listening on", listener.Addr())
	web := &http.Server{Handler: localOnly(routes(client)), ReadHeaderTimeout: 10 * time.Second}
	defer web.Close()

	ended := make(chan error, 4)
	go func() { ended <- web.Serve(listener) }()
	go func() { ended <- printLeases(ctx, client) }()
	go func() { ended <- logClaims("hostname", client.ObserveHostnameState(ctx)) }()
	go func() { ended <- logClaims("leased IP", client.ObserveIPState(ctx)) }()
	return <-ended
}

func printLeases(ctx context.Context, client *cluster.Client) error {
	for update, err := range client.WatchAll(ctx) {
		if err != nil {
			return fmt.Errorf("watching leases: %w", err)
		}
		lease := update.Item
		fmt.Println(strings.TrimSpace(fmt.Sprintln("update", update.Type, lease.ID, lease.State, lease.Serving)))
		if update.Type == "synced" {
			if holders, err := client.AllHostnames(ctx); err != nil {
				log.Print("listing hostnames: ", err)
			} else {
				log.Print("hostnames in use: ", len(holders))
			}
		}
	}
	return nil
}

func logClaims[T any](kind string, updates iter.Seq2[cluster.Update[T], error]) error {
	for update, err := range updates {
		if err != nil {
			return fmt.Errorf("watching each %s: %w", kind, err)
		}
		log.Printf("%s %s %+v", kind, update.Type, update.Item)
	}
	return nil
}
