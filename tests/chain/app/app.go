// Package app is the chain's state machine: the Cosmos SDK's auth and bank, and our model of Akash's modules.
package app

import (
	"context"
	"errors"
	"fmt"

	"cosmossdk.io/collections"
	"cosmossdk.io/log"
	"cosmossdk.io/math"
	storetypes "cosmossdk.io/store/types"
	dbm "github.com/cosmos/cosmos-db"
	"github.com/cosmos/cosmos-sdk/baseapp"
	"github.com/cosmos/cosmos-sdk/client"
	"github.com/cosmos/cosmos-sdk/codec"
	"github.com/cosmos/cosmos-sdk/runtime"
	sdk "github.com/cosmos/cosmos-sdk/types"
	"github.com/cosmos/cosmos-sdk/x/auth/ante"
	authkeeper "github.com/cosmos/cosmos-sdk/x/auth/keeper"
	authtypes "github.com/cosmos/cosmos-sdk/x/auth/types"
	bankkeeper "github.com/cosmos/cosmos-sdk/x/bank/keeper"
	banktypes "github.com/cosmos/cosmos-sdk/x/bank/types"
	consensuskeeper "github.com/cosmos/cosmos-sdk/x/consensus/keeper"
	consensustypes "github.com/cosmos/cosmos-sdk/x/consensus/types"
	gateway "github.com/grpc-ecosystem/grpc-gateway/runtime"

	"localchain/x/audit"
	"localchain/x/bme"
	"localchain/x/cert"
	"localchain/x/deployment"
	"localchain/x/discovery"
	"localchain/x/escrow"
	"localchain/x/faucet"
	"localchain/x/market"
	"localchain/x/provider"
)

// MinGasPrice is the least that the node takes for a unit of gas, as in the real node's default settings.
const MinGasPrice = "0.0025uakt"

// moduleAccounts are the modules' bank accounts, with their permissions.
var moduleAccounts = map[string][]string{
	authtypes.FeeCollectorName: nil,
	escrow.Name:                nil,
	bme.Name:                   {authtypes.Minter, authtypes.Burner},
	faucet.Name:                {authtypes.Minter},
}

// App is the state machine.
type App struct {
	*baseapp.BaseApp
	Codec    *codec.ProtoCodec
	TxConfig client.TxConfig
	Accounts authkeeper.AccountKeeper

	stores      map[string]*storetypes.KVStoreKey
	bank        bankkeeper.BaseKeeper
	bme         *bme.Keeper
	deployments *deployment.Keeper
	market      *market.Keeper
}

// New opens the state in a database. The price of AKT is in dollars.
func New(db dbm.DB, logger log.Logger, chainID string, aktPrice math.LegacyDec) (*App, error) {
	cdc, txConfig, err := newEncoding()
	if err != nil {
		return nil, fmt.Errorf("registering the messages: %w", err)
	}
	a := &App{
		BaseApp: baseapp.NewBaseApp("akash", logger, db, txConfig.TxDecoder(),
			baseapp.SetChainID(chainID), baseapp.SetMinGasPrices(MinGasPrice), baseapp.SetIAVLDisableFastNode(true)),
		Codec:    cdc,
		TxConfig: txConfig,
		stores: storetypes.NewKVStoreKeys(authtypes.StoreKey, banktypes.StoreKey, consensustypes.StoreKey,
			audit.Name, bme.Name, cert.Name, deployment.Name, escrow.Name, market.Name, provider.Name),
	}
	a.SetInterfaceRegistry(cdc.InterfaceRegistry())
	a.SetTxEncoder(txConfig.TxEncoder())
	a.MountKVStores(a.stores)
	a.addCosmosModules()
	a.addAkashModules(aktPrice)

	a.SetAnteHandler(a.anteHandler())
	a.SetPrepareProposal(baseapp.NoOpPrepareProposal())
	a.SetProcessProposal(baseapp.NoOpProcessProposal())
	a.SetInitChainer(a.initChain)
	a.SetEndBlocker(a.endBlock)
	if err := a.LoadLatestVersion(); err != nil {
		return nil, fmt.Errorf("loading the state: %w", err)
	}
	return a, nil
}

func (a *App) addCosmosModules() {
	governance := authtypes.NewModuleAddress("gov").String()
	blocked := map[string]bool{}
	for name := range moduleAccounts {
		blocked[authtypes.NewModuleAddress(name).String()] = true
	}
	consensusStore := runtime.NewKVStoreService(a.stores[consensustypes.StoreKey])
	accountStore := runtime.NewKVStoreService(a.stores[authtypes.StoreKey])
	bankStore := runtime.NewKVStoreService(a.stores[banktypes.StoreKey])
	a.SetParamStore(consensuskeeper.NewKeeper(a.Codec, consensusStore, governance, runtime.EventService{}).ParamsStore)
	a.Accounts = authkeeper.NewAccountKeeper(
		a.Codec, accountStore, authtypes.ProtoBaseAccount, moduleAccounts, addresses, addressPrefix, governance)
	a.bank = bankkeeper.NewBaseKeeper(a.Codec, bankStore, a.Accounts, blocked, governance, a.Logger())

	authtypes.RegisterQueryServer(a.GRPCQueryRouter(), authkeeper.NewQueryServer(a.Accounts))
	banktypes.RegisterQueryServer(a.GRPCQueryRouter(), a.bank)
	banktypes.RegisterMsgServer(a.MsgServiceRouter(), bankkeeper.NewMsgServerImpl(a.bank))
}

func (a *App) addAkashModules(aktPrice math.LegacyDec) {
	schema := func(name string) *collections.SchemaBuilder {
		return collections.NewSchemaBuilder(runtime.NewKVStoreService(a.stores[name]))
	}
	transient := storetypes.NewTransientStoreKey("transient_bme")
	a.MountStores(transient)
	transientSchema := collections.NewSchemaBuilderFromAccessor(runtime.NewTransientStoreService(transient).OpenTransientStore)

	audits := audit.Keeper{Store: a.stores[audit.Name]}
	certificates := cert.Keeper{Store: a.stores[cert.Name]}
	providers := provider.Keeper{Store: a.stores[provider.Name]}
	escrows := &escrow.Keeper{Store: a.stores[escrow.Name], Bank: a.bank}
	a.bme = bme.NewKeeper(schema(bme.Name), transientSchema, a.Codec, a.bank, aktPrice)
	a.deployments = deployment.NewKeeper(schema(deployment.Name), a.Codec, escrows)
	a.market = market.NewKeeper(schema(market.Name), a.Codec,
		market.Modules{Escrow: escrows, Deployments: a.deployments, Providers: providers, Audits: audits})
	escrows.Hooks = a.market

	messages := a.MsgServiceRouter()
	audit.RegisterMsgServer(messages, audits)
	bme.RegisterMsgServer(messages, a.bme)
	cert.RegisterMsgServer(messages, certificates)
	deployment.RegisterMsgServer(messages, deployment.Messages{Keeper: a.deployments, Market: a.market})
	escrow.RegisterMsgServer(messages, escrows)
	faucet.RegisterMsgServer(messages, faucet.Keeper{Bank: a.bank, BME: a.bme})
	market.RegisterMsgServer(messages, a.market)
	provider.RegisterMsgServer(messages, providers)

	queries := a.GRPCQueryRouter()
	audit.RegisterQueryServer(queries, audits)
	bme.RegisterQueryServer(queries, a.bme)
	cert.RegisterQueryServer(queries, certificates)
	deployment.RegisterQueryServer(queries, deployment.Queries{Keeper: a.deployments})
	market.RegisterQueryServer(queries, market.Queries{Keeper: a.market})
	provider.RegisterQueryServer(queries, providers)
}

// RegisterRoutes adds the modules' REST routes.
func (a *App) RegisterRoutes(ctx context.Context, routes *gateway.ServeMux, node client.Context) error {
	return errors.Join(
		authtypes.RegisterQueryHandlerClient(ctx, routes, authtypes.NewQueryClient(node)),
		banktypes.RegisterQueryHandlerClient(ctx, routes, banktypes.NewQueryClient(node)),
		audit.RegisterQueryHandlerClient(ctx, routes, audit.NewQueryClient(node)),
		bme.RegisterQueryHandlerClient(ctx, routes, bme.NewQueryClient(node)),
		cert.RegisterQueryHandlerClient(ctx, routes, cert.NewQueryClient(node)),
		deployment.RegisterQueryHandlerClient(ctx, routes, deployment.NewQueryClient(node)),
		market.RegisterQueryHandlerClient(ctx, routes, market.NewQueryClient(node)),
		provider.RegisterQueryHandlerClient(ctx, routes, provider.NewQueryClient(node)),
		discovery.RegisterDiscoveryHandlerServer(ctx, routes, discovery.Server{ChainID: a.ChainID()}),
	)
}

// anteHandler has the real node's checks, in its order. With no keeper for fee grants, it refuses a granter.
func (a *App) anteHandler() sdk.AnteHandler {
	return sdk.ChainAnteDecorators(
		ante.NewSetUpContextDecorator(),
		ante.NewValidateBasicDecorator(),
		ante.NewTxTimeoutHeightDecorator(),
		ante.NewValidateMemoDecorator(a.Accounts),
		ante.NewConsumeGasForTxSizeDecorator(a.Accounts),
		ante.NewDeductFeeDecorator(a.Accounts, a.bank, nil, nil),
		ante.NewSetPubKeyDecorator(a.Accounts),
		ante.NewValidateSigCountDecorator(a.Accounts),
		ante.NewSigGasConsumeDecorator(a.Accounts, ante.DefaultSigVerificationGasConsumer),
		ante.NewSigVerificationDecorator(a.Accounts, a.TxConfig.SignModeHandler()),
		ante.NewIncrementSequenceDecorator(a.Accounts),
	)
}

func (a *App) endBlock(ctx sdk.Context) (sdk.EndBlock, error) {
	ctx = ctx.WithEventManager(sdk.NewEventManager())
	err := a.bme.EndBlock(ctx)
	return sdk.EndBlock{Events: ctx.EventManager().ABCIEvents()}, err
}
