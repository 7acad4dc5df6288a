package node

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/cometbft/cometbft/libs/pubsub"
	rpcserver "github.com/cometbft/cometbft/rpc/jsonrpc/server"
	"github.com/cosmos/cosmos-sdk/client/grpc/cmtservice"
	nodeservice "github.com/cosmos/cosmos-sdk/client/grpc/node"
	"github.com/cosmos/cosmos-sdk/server"
	"github.com/cosmos/cosmos-sdk/server/api"
	serverconfig "github.com/cosmos/cosmos-sdk/server/config"
	"github.com/cosmos/cosmos-sdk/version"
	authtx "github.com/cosmos/cosmos-sdk/x/auth/tx"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"localchain/app"
	"localchain/x/discovery"
)

// The SDK reports these globals in node_info. A real node's are set by the linker.
func init() {
	version.Name = "akash"
	version.AppName = "localchain"
	version.Version = discovery.NodeVersion
}

// REST returns the handler of the SDK's API server. It must be called only once.
func (n *Node) REST(ctx context.Context) (http.Handler, error) {
	registry := n.App.Codec.InterfaceRegistry()
	settings := serverconfig.DefaultConfig()
	settings.MinGasPrices = app.MinGasPrice
	authtx.RegisterTxService(n.App.GRPCQueryRouter(), n.Client, n.Simulate, registry)
	cmtservice.RegisterTendermintService(n.Client, n.App.GRPCQueryRouter(), registry, server.NewCometABCIWrapper(n.App).Query)
	nodeservice.RegisterNodeService(n.Client, n.App.GRPCQueryRouter(), *settings)

	connection, err := n.connectGRPC()
	if err != nil {
		return nil, err
	}
	client := n.Client.WithGRPCClient(connection)
	routes := api.New(client, n.logger.Logger, nil).GRPCGatewayRouter
	authtx.RegisterGRPCGatewayRoutes(client, routes)
	cmtservice.RegisterGRPCGatewayRoutes(client, routes)
	nodeservice.RegisterGRPCGatewayRoutes(client, routes)
	return routes, n.App.RegisterRoutes(ctx, routes, client)
}

type closerFunc func()

func (close closerFunc) Close() error {
	close()
	return nil
}

// connectGRPC starts the node's gRPC server in memory. A real node's REST goes through its own, which
// decides the text of errors, and lets a slow query run without holding up blocks.
func (n *Node) connectGRPC() (*grpc.ClientConn, error) {
	codec := n.App.Codec.GRPCCodec()
	listener := bufconn.Listen(1 << 20)
	grpcServer := grpc.NewServer(grpc.ForceServerCodec(codec), grpc.WaitForHandlers(true))
	n.App.RegisterGRPCServer(grpcServer)
	n.resources = append(n.resources, closerFunc(grpcServer.Stop))
	go func() {
		if err := grpcServer.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			n.logger.Error("serving gRPC", "err", err)
		}
	}()

	connection, err := grpc.NewClient("passthrough:///memory",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodec(codec), grpc.MaxCallRecvMsgSize(serverconfig.DefaultGRPCMaxRecvMsgSize)))
	if err != nil {
		return nil, err
	}
	n.resources = append(n.resources, connection)
	return connection, nil
}

// ServeREST serves a handler with the SDK's default limits, until the listener is closed.
func (n *Node) ServeREST(listener net.Listener, handler http.Handler) error {
	defaults := serverconfig.DefaultConfig().API
	limits := rpcserver.DefaultConfig()
	limits.ReadTimeout = time.Duration(defaults.RPCReadTimeout) * time.Second
	limits.WriteTimeout = time.Duration(defaults.RPCWriteTimeout) * time.Second
	limits.MaxBodyBytes = int64(defaults.RPCMaxBodyBytes)
	return rpcserver.Serve(listener, handler, n.logger, limits)
}

// ServeRPC serves CometBFT's RPC and its /websocket with their default limits, until the listener is closed.
func (n *Node) ServeRPC(listener net.Listener) error {
	environment, err := n.comet.ConfigureRPC()
	if err != nil {
		return err
	}
	settings := n.comet.Config().RPC
	limits := rpcserver.DefaultConfig()
	limits.MaxRequestBatchSize = settings.MaxRequestBatchSize
	limits.WriteTimeout = settings.TimeoutBroadcastTxCommit + time.Second

	methods := environment.GetRoutes()
	sockets := rpcserver.NewWebsocketManager(methods,
		rpcserver.OnDisconnect(n.unsubscribe),
		rpcserver.ReadLimit(settings.MaxBodyBytes),
		rpcserver.WriteChanCapacity(settings.WebSocketWriteBufferSize))
	sockets.SetLogger(n.logger)
	routes := http.NewServeMux()
	routes.HandleFunc("/websocket", sockets.WebsocketHandler)
	rpcserver.RegisterRPCFuncs(routes, methods, n.logger)
	return rpcserver.Serve(listener, routes, n.logger, limits)
}

func (n *Node) unsubscribe(client string) {
	err := n.comet.EventBus().UnsubscribeAll(context.Background(), client)
	if err != nil && !errors.Is(err, pubsub.ErrSubscriptionNotFound) {
		n.logger.Error("ending a client's subscriptions", "client", client, "err", err)
	}
}
