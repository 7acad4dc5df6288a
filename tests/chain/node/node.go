// Package node runs the application under CometBFT, as the only validator, and serves its REST and RPC.
package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"cosmossdk.io/log"
	"cosmossdk.io/math"
	cometdb "github.com/cometbft/cometbft-db"
	cometconfig "github.com/cometbft/cometbft/config"
	cometjson "github.com/cometbft/cometbft/libs/json"
	"github.com/cometbft/cometbft/libs/tempfile"
	cometnode "github.com/cometbft/cometbft/node"
	"github.com/cometbft/cometbft/p2p"
	"github.com/cometbft/cometbft/privval"
	"github.com/cometbft/cometbft/proxy"
	"github.com/cometbft/cometbft/rpc/client/local"
	comettypes "github.com/cometbft/cometbft/types"
	dbm "github.com/cosmos/cosmos-db"
	"github.com/cosmos/cosmos-sdk/client"
	"github.com/cosmos/cosmos-sdk/codec"
	"github.com/cosmos/cosmos-sdk/server"
	serverlog "github.com/cosmos/cosmos-sdk/server/log"
	sdk "github.com/cosmos/cosmos-sdk/types"

	"localchain/app"
)

// PollInterval is how often those who wait for a block look for it.
const PollInterval = 5 * time.Millisecond

// Config has a node's settings.
type Config struct {
	Home        string
	ChainID     string
	BlockTime   time.Duration
	MempoolSize int
	TxIndex     bool
	AKTPrice    math.LegacyDec
	// Genesis counts only when the home has no chain yet.
	Genesis app.Genesis
	Logger  log.Logger
}

// Node is a running chain.
type Node struct {
	App *app.App
	// Client reaches the node within the process.
	Client client.Context

	observed *observedApp
	comet    *cometnode.Node
	logger   serverlog.CometLoggerWrapper
	// resources are closed by Stop, last first.
	resources []io.Closer
}

// Start opens or makes the chain in the home directory, and returns when it has committed a new block.
func Start(ctx context.Context, config Config) (*Node, error) {
	n := &Node{logger: serverlog.CometLoggerWrapper{Logger: config.Logger}}
	if err := n.start(ctx, config); err != nil {
		return nil, errors.Join(err, n.Stop())
	}
	return n, nil
}

func (n *Node) start(ctx context.Context, config Config) error {
	settings := cometSettings(config)
	if err := os.MkdirAll(settings.DBDir(), 0o700); err != nil {
		return err
	}
	// The database is opened first, as its lock keeps a second node out of this home.
	db, err := dbm.NewGoLevelDB("application", settings.DBDir(), nil)
	if err != nil {
		return fmt.Errorf("opening the state in %s: %w", config.Home, err)
	}
	n.resources = append(n.resources, db)
	if n.App, err = app.New(db, config.Logger, config.ChainID, config.AKTPrice); err != nil {
		return err
	}
	n.observed = &observedApp{Application: server.NewCometABCIWrapper(n.App), state: n.App}
	n.observed.committed.Store(n.App.LastBlockHeight())

	cometconfig.EnsureRoot(config.Home)
	validator := privval.LoadOrGenFilePV(settings.PrivValidatorKeyFile(), settings.PrivValidatorStateFile())
	genesis, err := loadOrMakeGenesis(settings.GenesisFile(), config, validator)
	if err != nil {
		return err
	}
	nodeKey, err := p2p.LoadOrGenNodeKey(settings.NodeKeyFile())
	if err != nil {
		return err
	}
	n.comet, err = cometnode.NewNodeWithContext(ctx, settings, validator, nodeKey, proxy.NewLocalClientCreator(n.observed),
		func() (*comettypes.GenesisDoc, error) { return genesis, nil },
		n.openCometDB, cometnode.DefaultMetricsProvider(settings.Instrumentation), n.logger)
	if err != nil {
		return fmt.Errorf("making the CometBFT node: %w", err)
	}
	n.Client = client.Context{}.
		WithCodec(n.App.Codec).
		WithInterfaceRegistry(n.App.Codec.InterfaceRegistry()).
		WithTxConfig(n.App.TxConfig).
		WithLegacyAmino(codec.NewLegacyAmino()).
		WithChainID(config.ChainID).
		WithClient(local.New(n.comet))

	resumedAt := n.Height()
	if err := n.comet.Start(); err != nil {
		return fmt.Errorf("starting CometBFT: %w", err)
	}
	return n.WaitForHeight(ctx, resumedAt+1)
}

func cometSettings(config Config) *cometconfig.Config {
	settings := cometconfig.DefaultConfig().SetRoot(config.Home)
	settings.Moniker = "localchain"
	settings.Consensus.TimeoutCommit = config.BlockTime
	settings.Mempool.Size = config.MempoolSize
	// CometBFT does not tell which port it took, so ServeRPC is given a listener instead.
	settings.RPC.ListenAddress = ""
	// There are no peers, but CometBFT must listen for them, and by default does so on every address.
	settings.P2P.ListenAddress = "tcp://127.0.0.1:0"
	settings.P2P.PexReactor = false
	if !config.TxIndex {
		settings.TxIndex.Indexer = "null"
	}
	return settings
}

func (n *Node) openCometDB(name *cometconfig.DBContext) (cometdb.DB, error) {
	db, err := cometconfig.DefaultDBProvider(name)
	// CometBFT closes its other databases when it stops.
	if err == nil && name.ID == "tx_index" {
		n.resources = append(n.resources, db)
	}
	return db, err
}

func loadOrMakeGenesis(path string, config Config, validator *privval.FilePV) (*comettypes.GenesisDoc, error) {
	genesis, err := comettypes.GenesisDocFromFile(path)
	if err == nil && genesis.ChainID != config.ChainID {
		return nil, fmt.Errorf("%s holds the chain %s, not %s", config.Home, genesis.ChainID, config.ChainID)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return genesis, err
	}
	state, err := json.Marshal(config.Genesis)
	if err != nil {
		return nil, err
	}
	genesis = &comettypes.GenesisDoc{
		ChainID:    config.ChainID,
		AppState:   state,
		Validators: []comettypes.GenesisValidator{{PubKey: validator.Key.PubKey, Power: 1}},
	}
	if err := genesis.ValidateAndComplete(); err != nil {
		return nil, err
	}
	encoded, err := cometjson.Marshal(genesis)
	if err != nil {
		return nil, err
	}
	return genesis, tempfile.WriteFileAtomic(path, encoded, 0o600)
}

// Stop stops the chain and closes its databases.
func (n *Node) Stop() error {
	var err error
	if n.comet != nil && n.comet.IsRunning() {
		err = n.comet.Stop()
	}
	for _, resource := range slices.Backward(n.resources) {
		err = errors.Join(err, resource.Close())
	}
	return err
}

// Height returns the height of the last committed block.
func (n *Node) Height() int64 { return n.observed.committed.Load() }

// WaitForHeight returns when the block of that height is committed.
func (n *Node) WaitForHeight(ctx context.Context, height int64) error {
	for n.Height() < height {
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for block %d: %w", height, ctx.Err())
		case <-time.After(PollInterval):
		}
	}
	return nil
}

// Simulate runs a transaction at the last committed height, and keeps none of its effects.
func (n *Node) Simulate(tx []byte) (sdk.GasInfo, *sdk.Result, error) {
	n.observed.executing.RLock()
	defer n.observed.executing.RUnlock()
	return n.App.Simulate(tx)
}

// PendingAccount returns an account, or nil, with the sequence that follows its transactions in the mempool.
// If a block is committed during the call, the sequence may be too low.
func (n *Node) PendingAccount(address sdk.AccAddress) sdk.AccountI {
	// After a commit, the mempool stays locked until its transactions have been applied again, so wait for
	// that. Holding its lock and the next one together could deadlock with a block.
	n.comet.Mempool().Lock()
	n.comet.Mempool().Unlock()
	n.observed.executing.RLock()
	defer n.observed.executing.RUnlock()
	return n.App.Accounts.GetAccount(n.App.NewContext(true), address)
}

// IsPending reports whether a transaction is in the mempool.
func (n *Node) IsPending(tx []byte) bool {
	return n.comet.Mempool().ReapMaxTxs(-1).Index(tx) >= 0
}

// Hold keeps a transaction out of blocks, and so in the mempool, until Release. Its signer must not run out of coins.
func (n *Node) Hold(tx []byte, signer sdk.AccAddress) { n.observed.held.Store(string(tx), signer) }

// Release lets all held transactions into blocks.
func (n *Node) Release() { n.observed.held.Clear() }

// MempoolIsFull reports whether the mempool has as many transactions as it takes.
func (n *Node) MempoolIsFull() bool {
	return n.comet.Mempool().Size() >= n.comet.Config().Mempool.Size
}
