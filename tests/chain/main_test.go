package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"localchain/control"
)

type object = map[string]any

// testNode is a whole node in the test's process.
type testNode struct {
	*testing.T
	endpoints
	stop func()
}

func start(t *testing.T, home string, arguments ...string) *testNode {
	ctx, cancel := context.WithCancel(context.Background())
	printed, out := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		err := run(ctx, append([]string{"--home", home, "--block-time", "20ms"}, arguments...), out)
		out.CloseWithError(err)
		ended <- err
	}()
	n := &testNode{T: t, stop: sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-ended)
	})}
	t.Cleanup(n.stop)
	require.NoError(t, json.NewDecoder(printed).Decode(&n.endpoints))
	return n
}

// call decodes the reply to a request, and returns its status. Any goroutine may use it.
func (n *testNode) call(method, url string, body, reply any, headers ...string) int {
	var encoded bytes.Buffer
	if body != nil {
		assert.NoError(n, json.NewEncoder(&encoded).Encode(body))
	}
	request, err := http.NewRequest(method, url, &encoded)
	if !assert.NoError(n, err) {
		return 0
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	if !assert.NoError(n, err) {
		return 0
	}
	defer response.Body.Close()
	assert.NoError(n, json.NewDecoder(response.Body).Decode(reply))
	return response.StatusCode
}

func (n *testNode) post(path string, body object) (receipt control.Receipt) {
	assert.Equal(n, http.StatusOK, n.call("POST", n.Control+path, body, &receipt))
	return receipt
}

func (n *testNode) fund(seed string) {
	require.Zero(n, n.post("/fund", object{"address": control.Address(seed).String(), "coins": "100000000uakt"}).Code)
}

// send has a seed's account send one coin to itself, in each of several messages.
func (n *testNode) send(seed string, messages int, wait bool) control.Receipt {
	address := control.Address(seed).String()
	message := object{
		"@type":        "/cosmos.bank.v1beta1.MsgSend",
		"from_address": address,
		"to_address":   address,
		"amount":       []object{{"denom": "uakt", "amount": "1"}},
	}
	return n.post("/tx", object{"seed": seed, "messages": slices.Repeat([]object{message}, messages), "wait": wait})
}

func (n *testNode) transactions(seed string) (found []control.Transaction) {
	n.call("GET", n.Control+"/transactions?signer="+control.Address(seed).String(), nil, &found)
	return found
}

func TestARestartGoesOnWithTheSameChain(t *testing.T) {
	home := t.TempDir()
	provider := control.Address("provider").String()
	first := start(t, home, "--tx-index=false", "--past-leases", provider+"=3")
	first.fund("alice")
	before := first.send("alice", 100, true)
	require.Zero(t, before.Code, before.RawLog)
	first.stop()

	second := start(t, home, "--tx-index=false")
	after := second.send("alice", 1, true)
	require.Greater(t, after.Height, before.Height)
	history := second.transactions("alice")
	require.Len(t, history, 2)
	require.Equal(t, []control.Receipt{before, after}, []control.Receipt{history[0].Receipt, history[1].Receipt})
	require.Len(t, history[0].Messages, 100)
	var listing struct{ Leases []any }
	second.call("GET", second.REST+"/akash/market/v1beta5/leases/list?filters.provider="+provider, nil, &listing)
	require.Len(t, listing.Leases, 3)
}

func TestConcurrentCallsWithOneSeedAllLand(t *testing.T) {
	n := start(t, t.TempDir())
	n.fund("alice")
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() {
			for range 10 {
				receipt := n.send("alice", 1, true)
				assert.Zero(t, receipt.Code, receipt.RawLog)
			}
		})
	}
	callers.Wait()
	require.Len(t, n.transactions("alice"), 100)
}

func TestAFloodFillsTheMempoolUntilItEnds(t *testing.T) {
	const mempoolIsFull = 20
	n := start(t, t.TempDir(), "--mempool-size", "20")
	n.fund("alice")
	var flood sync.WaitGroup
	flood.Go(func() { n.post("/flood", object{"seconds": 2}) })
	assert.Eventually(t, func() bool { return n.send("alice", 1, true).Code == mempoolIsFull }, time.Minute, time.Millisecond)
	flood.Wait()
	require.Zero(t, n.send("alice", 1, true).Code)
}

func TestRequestsAreRecordedUnlessTheyAskNotToBe(t *testing.T) {
	n := start(t, t.TempDir())
	var ignored any
	n.call("GET", n.REST+"/akash/market/v1beta5/params", nil, &ignored)
	n.call("DELETE", n.Control+"/requests", nil, &ignored)
	n.call("GET", n.REST+"/akash/market/v1beta5/params", nil, &ignored, "X-Unrecorded", "1")
	n.call("GET", n.REST+"/akash/market/v1beta5/orders/list?filters.state=wrong", nil, &ignored)

	var requests []control.Request
	n.call("GET", n.Control+"/requests", nil, &requests)
	require.Len(t, requests, 1)
	seen := requests[0]
	require.Equal(t, "/akash/market/v1beta5/orders/list filters.state=wrong 400", fmt.Sprint(seen.Path, " ", seen.Query, " ", seen.Status))
	require.Positive(t, seen.Height)
}
