package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cosmos/gogoproto/jsonpb"
	"github.com/cosmos/gogoproto/proto"
	"github.com/stretchr/testify/require"

	"localchain/x/audit"
	"localchain/x/cert"
	"localchain/x/deployment"
	"localchain/x/market"
	"localchain/x/provider"
)

// recording is a request to Akash's own REST handlers, with their reply.
type recording struct {
	Get    string
	Status int
	Body   json.RawMessage
}

func recorded(t *testing.T, name string) (exchange recording) {
	corpus := os.Getenv("LEASEHOLD_CORPUS")
	if corpus == "" {
		t.Skip("LEASEHOLD_CORPUS is not set")
	}
	text, err := os.ReadFile(filepath.Join(corpus, "chain", name+".json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &exchange))
	return exchange
}

func TestRecordedRepliesHaveExactlyOurFields(t *testing.T) {
	for name, reply := range map[string]proto.Message{
		"audited-attributes":       &audit.QueryProvidersResponse{},
		"bids":                     &market.QueryBidsResponse{},
		"certificate-server":       &cert.QueryCertificatesResponse{},
		"deployment":               &deployment.QueryDeploymentResponse{},
		"lease-insufficient-funds": &market.QueryLeaseResponse{},
		"lease-reclaiming":         &market.QueryLeaseResponse{},
		"leases-page-1":            &market.QueryLeasesResponse{},
		"market-params":            &market.QueryParamsResponse{},
		"orders":                   &market.QueryOrdersResponse{},
		"provider":                 &provider.QueryProviderResponse{},
	} {
		body := string(recorded(t, name).Body)
		require.NoError(t, jsonpb.Unmarshal(strings.NewReader(body), reply), name)
		ours, err := (&jsonpb.Marshaler{OrigName: true, EmitDefaults: true}).MarshalToString(reply)
		require.NoError(t, err)
		require.JSONEq(t, body, ours, name)
	}
}

func TestAnEmptyChainAnswersAsRecorded(t *testing.T) {
	var exchanges []recording
	for _, name := range []string{
		"account-absent", "certificate-absent", "deployment-absent", "lease-absent", "lease-bad-address",
		"leases-empty", "leases-key-not-escaped", "syncing", "tx-absent", "version-not-served",
	} {
		exchanges = append(exchanges, recorded(t, name))
	}
	n := start(t, t.TempDir())
	for _, exchange := range exchanges {
		var body json.RawMessage
		require.Equal(t, exchange.Status, n.call("GET", n.REST+exchange.Get, nil, &body), exchange.Get)
		require.JSONEq(t, string(exchange.Body), string(body), exchange.Get)
	}
}
