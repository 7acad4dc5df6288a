package market

import (
	"fmt"
	"strings"

	"cosmossdk.io/collections"
	errorsmod "cosmossdk.io/errors"
	sdkerrors "github.com/cosmos/cosmos-sdk/types/errors"

	"localchain/x/base"
	"localchain/x/deployment"
	"localchain/x/escrowid"
)

type (
	// orderKey is the owner, dseq, gseq and oseq.
	orderKey = collections.Quad[string, uint64, uint32, uint32]
	// bidderKey is the provider and bseq.
	bidderKey = collections.Pair[string, uint32]
	// bidKey is the key of a bid, and of the lease that it wins.
	bidKey = collections.Pair[orderKey, bidderKey]
)

var (
	orderKeys = collections.QuadKeyCodec(collections.StringKey, collections.Uint64Key, collections.Uint32Key, collections.Uint32Key)
	bidKeys   = collections.PairKeyCodec(orderKeys, collections.PairKeyCodec(collections.StringKey, collections.Uint32Key))
)

func (id OrderID) key() orderKey { return collections.Join4(id.Owner, id.Dseq, id.Gseq, id.Oseq) }

func (id OrderID) group() deployment.GroupID {
	return deployment.GroupID{Owner: id.Owner, Dseq: id.Dseq, Gseq: id.Gseq}
}

func (id BidID) key() bidKey {
	return collections.Join(id.order().key(), collections.Join(id.Provider, id.Bseq))
}

func (id BidID) order() OrderID {
	return OrderID{Owner: id.Owner, Dseq: id.Dseq, Gseq: id.Gseq, Oseq: id.Oseq}
}

// account names the escrow account that holds the bid's deposit.
func (id BidID) account() escrowid.Account {
	xid := fmt.Sprintf("%s/%d/%d/%d/%s", id.Owner, id.Dseq, id.Gseq, id.Oseq, id.Provider)
	return escrowid.Account{Scope: escrowid.Scope_bid, Xid: xid}
}

// payment names the escrow payment of the bid's lease.
func (id BidID) payment() escrowid.Payment {
	xid := fmt.Sprintf("%d/%d/%s", id.Gseq, id.Oseq, id.Provider)
	return escrowid.Payment{Aid: id.order().group().Deployment().Account(), Xid: xid}
}

// bidOf is the inverse of BidID.payment.
func bidOf(payment escrowid.Payment) (id BidID, err error) {
	fields := strings.ReplaceAll(payment.Aid.Xid+"/"+payment.Xid, "/", " ")
	_, err = fmt.Sscanf(fields, "%s %d %d %d %s", &id.Owner, &id.Dseq, &id.Gseq, &id.Oseq, &id.Provider)
	return id, err
}

// deploymentOf is the inverse of DeploymentID.Account.
func deploymentOf(account escrowid.Account) (id deployment.DeploymentID, err error) {
	if account.Scope != escrowid.Scope_deployment {
		return id, deployment.ErrInvalidEscrowID
	}
	_, err = fmt.Sscanf(strings.ReplaceAll(account.Xid, "/", " "), "%s %d", &id.Owner, &id.Dseq)
	return id, err
}

func (id OrderID) validate() error {
	if err := id.group().Validate(); err != nil {
		return errorsmod.Wrap(err, "OrderID: Invalid GroupID")
	}
	if id.Oseq == 0 {
		return sdkerrors.ErrInvalidSequence.Wrap("OrderID: Invalid Order Sequence")
	}
	return nil
}

func (id BidID) validate() error {
	switch err := id.order().validate(); {
	case err != nil:
		return errorsmod.Wrap(err, "BidID: Invalid OrderID")
	case !base.IsAddress(id.Provider):
		return sdkerrors.ErrInvalidAddress.Wrap("BidID: Invalid Provider Address")
	case id.Owner == id.Provider:
		return sdkerrors.ErrConflict.Wrap("BidID: self-bid")
	case id.Bseq != 0:
		return sdkerrors.ErrConflict.Wrap("BidID: invalid bseq")
	}
	return nil
}

func (id LeaseID) validate() error {
	return errorsmod.Wrap(BidID(id).validate(), "LeaseID: Invalid BidID")
}
