// Package escrow models Akash's x/escrow: accounts that hold deposits, and payments that draw on them.
//
// Nothing is paid as blocks pass. An account is settled only when a message touches it, so an
// unfunded lease stays active until somebody withdraws or closes.
package escrow

import (
	"errors"
	"fmt"
	"strings"

	errorsmod "cosmossdk.io/errors"
	storetypes "cosmossdk.io/store/types"
	sdk "github.com/cosmos/cosmos-sdk/types"
	bankkeeper "github.com/cosmos/cosmos-sdk/x/bank/keeper"
	"github.com/cosmos/gogoproto/proto"
	"google.golang.org/grpc/codes"

	"localchain/x/escrowid"
)

// Name is the module's codespace, and the name of its store and its bank account.
const Name = "escrow"

var (
	errAccountExists    = errorsmod.RegisterWithGRPCCode(Name, 1, codes.AlreadyExists, "account exists")
	errAccountClosed    = errorsmod.RegisterWithGRPCCode(Name, 2, codes.FailedPrecondition, "account closed")
	errAccountNotFound  = errorsmod.RegisterWithGRPCCode(Name, 3, codes.NotFound, "account not found")
	errAccountOverdrawn = errorsmod.RegisterWithGRPCCode(Name, 4, codes.FailedPrecondition, "account overdrawn")
	errDenomination     = errorsmod.RegisterWithGRPCCode(Name, 5, codes.InvalidArgument, "invalid denomination")
	errPaymentExists    = errorsmod.RegisterWithGRPCCode(Name, 6, codes.AlreadyExists, "payment exists")
	errPaymentClosed    = errorsmod.RegisterWithGRPCCode(Name, 7, codes.FailedPrecondition, "payment closed")
	errPaymentNotFound  = errorsmod.RegisterWithGRPCCode(Name, 8, codes.NotFound, "payment not found")
	errInvalidID        = errorsmod.RegisterWithGRPCCode(Name, 12, codes.InvalidArgument, "invalid ID")
	errInvalidDeposit   = errorsmod.RegisterWithGRPCCode(Name, 16, codes.InvalidArgument, "invalid deposit")

	// ErrMarketDeposit is the market's error for a bad deposit, which escrow gives too.
	ErrMarketDeposit = errorsmod.RegisterWithGRPCCode("market", 28, codes.InvalidArgument, "deposit invalid")
)

// Hooks hear of each save of an account or payment that is closed or overdrawn.
type Hooks interface {
	AccountEnded(sdk.Context, Account) error
	PaymentEnded(sdk.Context, Payment) error
}

// Keeper owns the escrow store.
type Keeper struct {
	Store storetypes.StoreKey
	Bank  bankkeeper.Keeper
	Hooks Hooks
}

// The first byte of the keys of each kind of record.
const (
	accountKind = 0x11
	paymentKind = 0x12
)

// account is an Account that was read from the store. The state is part of a key, so a save may move it.
type account struct {
	Account
	storedAs State
	changed  bool
}

// payment is a Payment that was read from the store.
type payment struct {
	Payment
	storedAs State
}

func storeKey(kind byte, state State, name string) []byte {
	return append([]byte{kind, 0, byte(state), '/'}, name...)
}

// find returns the key of a record, whatever its state, or nil.
func (k *Keeper) find(ctx sdk.Context, kind byte, name string) []byte {
	for _, state := range []State{State_open, State_closed, State_overdrawn} {
		if key := storeKey(kind, state, name); ctx.KVStore(k.Store).Has(key) {
			return key
		}
	}
	return nil
}

func (k *Keeper) write(ctx sdk.Context, key []byte, record proto.Message) error {
	value, err := proto.Marshal(record)
	if err != nil {
		return err
	}
	ctx.KVStore(k.Store).Set(key, value)
	return nil
}

// Account returns an account as it was at its last settlement.
func (k *Keeper) Account(ctx sdk.Context, id escrowid.Account) (Account, error) {
	found := Account{Id: id}
	key := k.find(ctx, accountKind, id.Key())
	if key == nil {
		return found, errAccountNotFound
	}
	err := found.State.Unmarshal(ctx.KVStore(k.Store).Get(key))
	return found, err
}

// Payment returns a payment as it was at its last settlement.
func (k *Keeper) Payment(ctx sdk.Context, id escrowid.Payment) (Payment, error) {
	found := Payment{Id: id}
	key := k.find(ctx, paymentKind, id.Key())
	if key == nil {
		return found, errPaymentNotFound
	}
	err := found.State.Unmarshal(ctx.KVStore(k.Store).Get(key))
	return found, err
}

// PutAccount writes an account without moving coins or calling hooks.
func (k *Keeper) PutAccount(ctx sdk.Context, record Account) error {
	return k.write(ctx, storeKey(accountKind, record.State.State, record.Id.Key()), &record.State)
}

// PutPayment writes a payment without moving coins or calling hooks.
func (k *Keeper) PutPayment(ctx sdk.Context, record Payment) error {
	return k.write(ctx, storeKey(paymentKind, record.State.State, record.Id.Key()), &record.State)
}

func (k *Keeper) loadAccount(ctx sdk.Context, id escrowid.Account) (*account, error) {
	record, err := k.Account(ctx, id)
	return &account{Account: record, storedAs: record.State.State}, err
}

// loadPayments returns an account's payments in one state.
//
// As on the real chain, the prefix does not end in a slash, so an owner's deployment 1 also
// takes the payments of its deployments 10 and 123.
func (k *Keeper) loadPayments(ctx sdk.Context, id escrowid.Account, state State) (found []*payment, err error) {
	records := storetypes.KVStorePrefixIterator(ctx.KVStore(k.Store), storeKey(paymentKind, state, id.Key()))
	defer func() { err = errors.Join(err, records.Close()) }()
	for ; records.Valid(); records.Next() {
		// The parts are the key's head, the scope, the owner, the dseq and the payment's own name.
		parts := strings.SplitN(string(records.Key()), "/", 5)
		if len(parts) != 5 {
			return nil, fmt.Errorf("malformed payment key %q", records.Key())
		}
		loaded := &payment{storedAs: state}
		loaded.Id.Aid = escrowid.Account{Scope: id.Scope, Xid: parts[2] + "/" + parts[3]}
		loaded.Id.Xid = parts[4]
		if err := loaded.State.Unmarshal(records.Value()); err != nil {
			return nil, err
		}
		found = append(found, loaded)
	}
	return found, nil
}

// save writes an account, if it has changed, and then its settled payments.
func (k *Keeper) save(ctx sdk.Context, acc *account, payments []*payment) error {
	if acc.changed {
		if err := k.saveAccount(ctx, acc); err != nil {
			return err
		}
	}
	for _, settled := range payments {
		if err := k.savePayment(ctx, settled); err != nil {
			return err
		}
	}
	return nil
}

func (k *Keeper) saveAccount(ctx sdk.Context, acc *account) error {
	if acc.State.State != acc.storedAs {
		ctx.KVStore(k.Store).Delete(storeKey(accountKind, acc.storedAs, acc.Id.Key()))
	}
	if acc.State.State == State_open {
		return k.PutAccount(ctx, acc.Account)
	}
	if err := k.refund(ctx, acc); err != nil {
		return err
	}
	if err := k.PutAccount(ctx, acc.Account); err != nil {
		return err
	}
	return k.Hooks.AccountEnded(ctx, acc.Account)
}

func (k *Keeper) savePayment(ctx sdk.Context, settled *payment) error {
	if settled.State.State != settled.storedAs {
		ctx.KVStore(k.Store).Delete(storeKey(paymentKind, settled.storedAs, settled.Id.Key()))
	}
	if err := k.PutPayment(ctx, settled.Payment); err != nil {
		return err
	}
	if settled.State.State == State_open {
		return nil
	}
	return k.Hooks.PaymentEnded(ctx, settled.Payment)
}
