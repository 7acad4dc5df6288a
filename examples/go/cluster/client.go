// Package cluster gives a provider daemon the methods of the Akash Go provider's cluster.Client, carried out by
// `leasehold serve`. A lease is "owner/dseq/gseq/oseq/provider", and an order is "owner/dseq/gseq/oseq".
//
// A method that streams returns an iterator. The call starts with the loop and ends with it, and an error is the last
// item. docs/developers/embedding.md says how each method differs from the Go provider's.
package cluster

import (
	"context"
	"encoding/json"
	"io"
	"iter"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	operatorv1 "leasehold.dev/api/operator/v1"
)

// Client is a connection to Leasehold's operator API. It is safe for concurrent use.
type Client struct {
	conn      *grpc.ClientConn
	operator  operatorv1.OperatorClient
	inventory operatorv1.InventoryClient
}

// New returns a client of the daemon at server, "unix:PATH", which connects on its first call. Leases' histories name
// user as the caller. On TCP, options must give TLS credentials, and a token or a client certificate.
func New(server, user string, options ...grpc.DialOption) (*Client, error) {
	defaults := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithPerRPCCredentials(userHeader(user)),
	}
	conn, err := grpc.NewClient(server, append(defaults, options...)...)
	if err != nil {
		return nil, err
	}
	return &Client{conn, operatorv1.NewOperatorClient(conn), operatorv1.NewInventoryClient(conn)}, nil
}

// Close ends the connection. The leases keep running.
func (c *Client) Close() error { return c.conn.Close() }

// KubeVersion returns the API server's answer to /version, which is the JSON of Kubernetes's version.Info.
func (c *Client) KubeVersion(ctx context.Context) (json.RawMessage, error) {
	reply, err := c.operator.Version(ctx, &operatorv1.VersionRequest{})
	return json.RawMessage(reply.GetKubernetes()), decodeError(err)
}

// userHeader is the value of `leasehold-user`, which goes with every call.
type userHeader string

func (u userHeader) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"leasehold-user": string(u)}, nil
}

func (userHeader) RequireTransportSecurity() bool { return false }

// streamCall is a generated method whose replies are a stream.
type streamCall[Request, Reply any] = func(context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Reply], error)

// receive makes a streaming call and yields each reply, converted.
func receive[Request, Reply, T any](ctx context.Context, call streamCall[Request, Reply], request *Request, convert func(*Reply) T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := call(ctx, request)
		for err == nil {
			var reply *Reply
			if reply, err = stream.Recv(); err == nil && !yield(convert(reply), nil) {
				return
			}
		}
		if err != io.EOF {
			var none T
			yield(none, decodeError(err))
		}
	}
}
