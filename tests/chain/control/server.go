// Package control is the server through which tests act on the chain and see what others did. It is no part of REST.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	sdk "github.com/cosmos/cosmos-sdk/types"

	"localchain/node"
	"localchain/x/faucet"
)

// The seeds of the server's own accounts.
const (
	faucetSeed = "localchain faucet"
	floodSeed  = "localchain flood"
)

const longestFlood = time.Hour

var errBadRequest = errors.New("bad request")

// Accounts returns the server's own accounts, which genesis must fund.
func Accounts() []string {
	return []string{Address(faucetSeed).String(), Address(floodSeed).String()}
}

// Server answers the tests' requests.
type Server struct {
	node     *node.Node
	history  history
	requests requestLog

	mutex   sync.Mutex
	signers map[string]*signer
}

// New returns the server for a node.
func New(n *node.Node) *Server {
	return &Server{
		node:    n,
		history: history{node: n, bySigner: map[string][]Transaction{}},
		signers: map[string]*signer{},
	}
}

// Handler returns the server's routes.
func (s *Server) Handler() http.Handler {
	routes := http.NewServeMux()
	routes.Handle("POST /tx", endpoint(s.postTx))
	routes.Handle("POST /fund", endpoint(s.postFund))
	routes.Handle("POST /flood", endpoint(s.postFlood))
	routes.Handle("GET /transactions", endpoint(s.getTransactions))
	routes.Handle("GET /requests", endpoint(func(*http.Request) (any, error) { return s.requests.answered(), nil }))
	routes.Handle("DELETE /requests", endpoint(func(*http.Request) (any, error) {
		s.requests.clear()
		return struct{}{}, nil
	}))
	return routes
}

// endpoint answers with a value as JSON, or with {"error": TEXT} and the status 400 or 500.
type endpoint func(*http.Request) (any, error)

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply, err := e(r)
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		status := http.StatusInternalServerError
		if errors.Is(err, errBadRequest) {
			status = http.StatusBadRequest
		}
		w.WriteHeader(status)
		reply = map[string]string{"error": err.Error()}
	}
	// This fails only when the client has gone.
	_ = json.NewEncoder(w).Encode(reply)
}

func decode(r *http.Request, body any) error {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(body); err != nil {
		return fmt.Errorf("%w: %w", errBadRequest, err)
	}
	return nil
}

func (s *Server) signer(seed string) *signer {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.signers[seed] == nil {
		s.signers[seed] = newSigner(s.node, seed)
	}
	return s.signers[seed]
}

func (s *Server) submit(ctx context.Context, seed string, messages []sdk.Msg, wait bool) (Receipt, error) {
	before := s.node.Height()
	tx, receipt, err := s.signer(seed).send(ctx, messages)
	if err != nil || receipt.Code != 0 || !wait {
		return receipt, err
	}
	return await(ctx, s.node, tx, before)
}

func (s *Server) postTx(r *http.Request) (any, error) {
	body := struct {
		Seed     string            `json:"seed"`
		Messages []json.RawMessage `json:"messages"`
		Wait     bool              `json:"wait"`
	}{Wait: true}
	if err := decode(r, &body); err != nil {
		return nil, err
	}
	if len(body.Messages) == 0 {
		return nil, fmt.Errorf("%w: there are no messages", errBadRequest)
	}
	messages := make([]sdk.Msg, len(body.Messages))
	for i, encoded := range body.Messages {
		if err := s.node.App.Codec.UnmarshalInterfaceJSON(encoded, &messages[i]); err != nil {
			return nil, fmt.Errorf("%w: message %d: %w", errBadRequest, i, err)
		}
	}
	return s.submit(r.Context(), body.Seed, messages, body.Wait)
}

func (s *Server) postFund(r *http.Request) (any, error) {
	var body struct {
		Address string `json:"address"`
		Coins   string `json:"coins"`
	}
	if err := decode(r, &body); err != nil {
		return nil, err
	}
	if _, err := sdk.AccAddressFromBech32(body.Address); err != nil {
		return nil, fmt.Errorf("%w: address: %w", errBadRequest, err)
	}
	coins, err := sdk.ParseCoinsNormalized(body.Coins)
	if err != nil {
		return nil, fmt.Errorf("%w: coins: %w", errBadRequest, err)
	}
	gift := &faucet.MsgFund{Signer: Address(faucetSeed).String(), Address: body.Address, Coins: coins}
	return s.submit(r.Context(), faucetSeed, []sdk.Msg{gift}, true)
}

func (s *Server) postFlood(r *http.Request) (any, error) {
	var body struct {
		Seconds float64 `json:"seconds"`
	}
	if err := decode(r, &body); err != nil {
		return nil, err
	}
	if body.Seconds <= 0 || body.Seconds > longestFlood.Seconds() {
		return nil, fmt.Errorf("%w: seconds must be above 0 and at most %v", errBadRequest, longestFlood.Seconds())
	}
	return struct{}{}, s.signer(floodSeed).flood(r.Context(), time.Duration(body.Seconds*float64(time.Second)))
}

func (s *Server) getTransactions(r *http.Request) (any, error) {
	signer, err := sdk.AccAddressFromBech32(r.URL.Query().Get("signer"))
	if err != nil {
		return nil, fmt.Errorf("%w: signer: %w", errBadRequest, err)
	}
	return s.history.of(r.Context(), signer)
}
