package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"cosmossdk.io/log"
	"cosmossdk.io/math"
	"github.com/rs/zerolog"

	"localchain/app"
	"localchain/control"
	"localchain/node"
	"localchain/x/base"
)

// options are the program's settings.
type options struct {
	node node.Config
	// The addresses to listen on.
	rest, rpc, control string
}

func parseOptions(arguments []string) (options, error) {
	o := options{node: node.Config{
		AKTPrice: math.LegacyNewDec(2),
		Genesis:  app.Genesis{Funded: control.Accounts(), PastLeases: map[string]int{}},
		Logger:   newLogger(),
	}}
	flags := flag.NewFlagSet("localchain", flag.ContinueOnError)
	flags.StringVar(&o.node.Home, "home", "", "the `directory` that holds the chain")
	flags.StringVar(&o.rest, "rest", "127.0.0.1:0", "the loopback `address` of REST")
	flags.StringVar(&o.rpc, "rpc", "127.0.0.1:0", "the loopback `address` of CometBFT's RPC")
	flags.StringVar(&o.control, "control", "127.0.0.1:0", "the loopback `address` of the tests' control server")
	flags.DurationVar(&o.node.BlockTime, "block-time", 300*time.Millisecond, "the pause after each block")
	flags.IntVar(&o.node.MempoolSize, "mempool-size", 5000, "how many transactions the mempool takes")
	flags.BoolVar(&o.node.TxIndex, "tx-index", true, "whether transactions can be looked up by their hash")
	flags.StringVar(&o.node.ChainID, "chain-id", "akashnet-2", "the chain's `name`")
	flags.Func("akt-price", "the price of AKT in `dollars` (default 2.0)", o.setPrice)
	flags.Func("past-leases", "`PROVIDER=N`: begin a new chain with N closed leases of that provider", o.addPastLeases)
	switch err := flags.Parse(arguments); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.node.Home == "":
		return o, errors.New("--home is required")
	case o.node.BlockTime <= 0 || o.node.MempoolSize <= 0:
		return o, errors.New("--block-time and --mempool-size must be positive")
	}
	return o, nil
}

func newLogger() log.Logger {
	// There are no peers, and their module reports each orderly stop as an error.
	isNoise := func(module, _ string) bool { return module == "p2p" }
	return log.NewLogger(os.Stderr, log.LevelOption(zerolog.ErrorLevel), log.FilterOption(isNoise), log.ColorOption(false))
}

func (o *options) setPrice(text string) error {
	price, err := math.LegacyNewDecFromStr(text)
	if err != nil || !price.IsPositive() {
		return errors.New("expected a positive number")
	}
	o.node.AKTPrice = price
	return nil
}

func (o *options) addPastLeases(text string) error {
	provider, number, _ := strings.Cut(text, "=")
	count, err := strconv.Atoi(number)
	if err != nil || count < 0 || !base.IsAddress(provider) {
		return errors.New("expected a provider's address, = and a count")
	}
	o.node.Genesis.PastLeases[provider] = count
	return nil
}
