package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"

	errorsmod "cosmossdk.io/errors"
	clienttx "github.com/cosmos/cosmos-sdk/client/tx"
	"github.com/cosmos/cosmos-sdk/crypto/keys/secp256k1"
	sdk "github.com/cosmos/cosmos-sdk/types"
	sdkerrors "github.com/cosmos/cosmos-sdk/types/errors"
	"github.com/cosmos/cosmos-sdk/types/tx/signing"
	authsigning "github.com/cosmos/cosmos-sdk/x/auth/signing"

	"localchain/app"
	"localchain/node"
)

const (
	// spareGas is added to twice the simulated gas, as the block may find far more to close than the simulation did.
	spareGas = 1_000_000
	// blindGas is the gas for each message of a transaction that could not be simulated.
	blindGas = 500_000
	// sequenceAttempts bounds the tries when a block or another sender changes the sequence under way.
	sequenceAttempts = 10
)

// Receipt is the outcome of a transaction. Height is zero unless it is in a block.
type Receipt struct {
	Code      uint32 `json:"code"`
	Codespace string `json:"codespace"`
	RawLog    string `json:"raw_log"`
	TxHash    string `json:"txhash"`
	Height    int64  `json:"height"`
	GasUsed   int64  `json:"gas_used"`
}

func refusal(err error) Receipt {
	codespace, code, log := errorsmod.ABCIInfo(err, false)
	return Receipt{Code: code, Codespace: codespace, RawLog: log}
}

func (r Receipt) is(kind *errorsmod.Error) bool {
	return r.Codespace == kind.Codespace() && r.Code == kind.ABCICode()
}

// hasStaleSequence includes the answer to a transaction that is, to the byte, one that was sent before.
func (r Receipt) hasStaleSequence() bool {
	return r.is(sdkerrors.ErrWrongSequence) || r.is(sdkerrors.ErrTxInMempoolCache)
}

func keyOf(seed string) *secp256k1.PrivKey {
	secret := sha256.Sum256([]byte(seed))
	return &secp256k1.PrivKey{Key: secret[:]}
}

// Address returns the account whose private key is the SHA-256 of a seed.
func Address(seed string) sdk.AccAddress {
	return sdk.AccAddress(keyOf(seed).PubKey().Address())
}

// signer sends one account's transactions, one at a time.
type signer struct {
	node    *node.Node
	key     *secp256k1.PrivKey
	address sdk.AccAddress
	sending sync.Mutex
}

func newSigner(n *node.Node, seed string) *signer {
	return &signer{node: n, key: keyOf(seed), address: Address(seed)}
}

// send puts messages into the mempool as one transaction, which it returns with the mempool's answer.
func (s *signer) send(ctx context.Context, messages []sdk.Msg) (tx []byte, receipt Receipt, err error) {
	s.sending.Lock()
	defer s.sending.Unlock()
	for range sequenceAttempts {
		tx, receipt, err = s.sendOnce(ctx, messages)
		if err != nil || !receipt.hasStaleSequence() {
			break
		}
	}
	return tx, receipt, err
}

func (s *signer) sendOnce(ctx context.Context, messages []sdk.Msg) ([]byte, Receipt, error) {
	account := s.node.PendingAccount(s.address)
	if account == nil {
		return nil, refusal(sdkerrors.ErrUnknownAddress.Wrapf("account %s does not exist; fund it first", s.address)), nil
	}
	draft, err := s.sign(ctx, account, messages, 0)
	if err != nil {
		return nil, Receipt{}, err
	}
	simulated, _, err := s.node.Simulate(draft)
	gas := 2*simulated.GasUsed + spareGas
	if errors.Is(err, errorsmod.ErrPanic) {
		// A withdrawal panics at the height of the last settlement, but runs in the next block. Let the block decide.
		gas = uint64(len(messages))*blindGas + spareGas
	} else if err != nil {
		return nil, refusal(err), nil
	}
	tx, err := s.sign(ctx, account, messages, gas)
	if err != nil {
		return nil, Receipt{}, err
	}
	receipt, err := s.broadcast(tx)
	return tx, receipt, err
}

func (s *signer) broadcast(tx []byte) (Receipt, error) {
	answer, err := s.node.Client.BroadcastTxSync(tx)
	if err != nil {
		return Receipt{}, err
	}
	return Receipt{Code: answer.Code, Codespace: answer.Codespace, RawLog: answer.RawLog, TxHash: answer.TxHash}, nil
}

// sign returns a transaction at the account's sequence that pays the least fee for its gas.
func (s *signer) sign(ctx context.Context, account sdk.AccountI, messages []sdk.Msg, gas uint64) ([]byte, error) {
	price, err := sdk.ParseDecCoin(app.MinGasPrice)
	if err != nil {
		return nil, err
	}
	config := s.node.App.TxConfig
	builder := config.NewTxBuilder()
	builder.SetGasLimit(gas)
	builder.SetFeeAmount(sdk.NewCoins(sdk.NewCoin(price.Denom, price.Amount.MulInt64(int64(gas)).Ceil().TruncateInt())))

	// The signed bytes include the signer's key and sequence, so those are set first.
	const mode = signing.SignMode_SIGN_MODE_DIRECT
	blank := signing.SignatureV2{
		PubKey:   s.key.PubKey(),
		Sequence: account.GetSequence(),
		Data:     &signing.SingleSignatureData{SignMode: mode},
	}
	if err := errors.Join(builder.SetMsgs(messages...), builder.SetSignatures(blank)); err != nil {
		return nil, err
	}
	identity := authsigning.SignerData{
		Address:       s.address.String(),
		ChainID:       s.node.Client.ChainID,
		AccountNumber: account.GetAccountNumber(),
		Sequence:      blank.Sequence,
		PubKey:        blank.PubKey,
	}
	signature, err := clienttx.SignWithPrivKey(ctx, mode, identity, builder, s.key, config, blank.Sequence)
	if err != nil {
		return nil, err
	}
	if err := builder.SetSignatures(signature); err != nil {
		return nil, err
	}
	return config.TxEncoder()(builder.GetTx())
}
