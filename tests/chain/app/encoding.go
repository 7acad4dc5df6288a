package app

import (
	"fmt"

	"cosmossdk.io/x/tx/signing"
	"github.com/cosmos/cosmos-sdk/client"
	"github.com/cosmos/cosmos-sdk/codec"
	"github.com/cosmos/cosmos-sdk/codec/address"
	codectypes "github.com/cosmos/cosmos-sdk/codec/types"
	"github.com/cosmos/cosmos-sdk/std"
	sdk "github.com/cosmos/cosmos-sdk/types"
	"github.com/cosmos/cosmos-sdk/types/msgservice"
	authtx "github.com/cosmos/cosmos-sdk/x/auth/tx"
	authtypes "github.com/cosmos/cosmos-sdk/x/auth/types"
	banktypes "github.com/cosmos/cosmos-sdk/x/bank/types"
	gogoproto "github.com/cosmos/gogoproto/proto"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"localchain/x/audit"
	"localchain/x/bme"
	"localchain/x/cert"
	"localchain/x/deployment"
	"localchain/x/escrow"
	"localchain/x/faucet"
	"localchain/x/market"
	"localchain/x/provider"
)

const addressPrefix = "akash"

var addresses = address.NewBech32Codec(addressPrefix)

// The SDK keeps the prefix of addresses in a global.
func init() {
	sdk.GetConfig().SetBech32PrefixForAccount(addressPrefix, addressPrefix+"pub")
}

// nestedSigners has the field, and the field within it, that names a message's signer.
// A proto option cannot say this, as one kind of identifier has different signers in different messages.
var nestedSigners = map[protoreflect.FullName][2]protoreflect.Name{
	"akash.cert.v1.MsgRevokeCertificate":           {"id", "owner"},
	"akash.deployment.v1beta4.MsgCreateDeployment": {"id", "owner"},
	"akash.deployment.v1beta4.MsgUpdateDeployment": {"id", "owner"},
	"akash.deployment.v1beta4.MsgCloseDeployment":  {"id", "owner"},
	"akash.market.v1beta5.MsgCreateBid":            {"id", "provider"},
	"akash.market.v1beta5.MsgCloseBid":             {"id", "provider"},
	"akash.market.v1beta5.MsgCreateLease":          {"bid_id", "owner"},
	"akash.market.v1beta5.MsgCloseLease":           {"id", "owner"},
	"akash.market.v1beta5.MsgWithdrawLease":        {"id", "provider"},
	"akash.market.v1beta5.MsgLeaseStartReclaim":    {"id", "provider"},
}

func signerAt(outer, inner protoreflect.Name) signing.GetSignersFunc {
	return func(msg proto.Message) ([][]byte, error) {
		fields := msg.ProtoReflect()
		id := fields.Get(fields.Descriptor().Fields().ByName(outer)).Message()
		text := id.Get(id.Descriptor().Fields().ByName(inner)).String()
		signer, err := addresses.StringToBytes(text)
		if err != nil {
			return nil, fmt.Errorf("error decoding %s.%s address %q: %w", outer, inner, text, err)
		}
		return [][]byte{signer}, nil
	}
}

// newEncoding returns a codec that knows all of the chain's messages, and the encoding of its transactions.
func newEncoding() (*codec.ProtoCodec, client.TxConfig, error) {
	options := signing.Options{AddressCodec: addresses, ValidatorAddressCodec: address.NewBech32Codec(addressPrefix + "valoper")}
	for name, path := range nestedSigners {
		options.DefineCustomGetSigners(name, signerAt(path[0], path[1]))
	}
	registry, err := codectypes.NewInterfaceRegistryWithOptions(codectypes.InterfaceRegistryOptions{
		ProtoFiles:     gogoproto.HybridResolver,
		SigningOptions: options,
	})
	if err != nil {
		return nil, nil, err
	}
	std.RegisterInterfaces(registry)
	authtypes.RegisterInterfaces(registry)
	banktypes.RegisterInterfaces(registry)
	msgservice.RegisterMsgServiceDesc(registry, &audit.Msg_serviceDesc)
	msgservice.RegisterMsgServiceDesc(registry, &bme.Msg_serviceDesc)
	msgservice.RegisterMsgServiceDesc(registry, &cert.Msg_serviceDesc)
	msgservice.RegisterMsgServiceDesc(registry, &deployment.Msg_serviceDesc)
	msgservice.RegisterMsgServiceDesc(registry, &escrow.Msg_serviceDesc)
	msgservice.RegisterMsgServiceDesc(registry, &faucet.Msg_serviceDesc)
	msgservice.RegisterMsgServiceDesc(registry, &market.Msg_serviceDesc)
	msgservice.RegisterMsgServiceDesc(registry, &provider.Msg_serviceDesc)

	cdc := codec.NewProtoCodec(registry)
	txConfig, err := authtx.NewTxConfigWithOptions(cdc, authtx.ConfigOptions{
		EnabledSignModes: authtx.DefaultSignModes,
		SigningContext:   registry.SigningContext(),
	})
	return cdc, txConfig, err
}
