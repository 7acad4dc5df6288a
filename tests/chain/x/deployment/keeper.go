// Package deployment models Akash's x/deployment: what tenants ask for, in groups that each get an order.
package deployment

import (
	"fmt"

	"cosmossdk.io/collections"
	"cosmossdk.io/collections/indexes"
	errorsmod "cosmossdk.io/errors"
	"github.com/cosmos/cosmos-sdk/codec"
	sdk "github.com/cosmos/cosmos-sdk/types"
	"google.golang.org/grpc/codes"

	"localchain/x/base"
	"localchain/x/escrow"
	"localchain/x/escrowid"
	"localchain/x/paging"
)

// Name is the module's codespace and the name of its store.
const Name = "deployment"

var (
	errExists         = errorsmod.RegisterWithGRPCCode(Name, 3, codes.AlreadyExists, "Deployment exists")
	errNotFound       = errorsmod.RegisterWithGRPCCode(Name, 4, codes.NotFound, "Deployment not found")
	errClosed         = errorsmod.RegisterWithGRPCCode(Name, 5, codes.FailedPrecondition, "Deployment closed")
	errInvalidGroups  = errorsmod.RegisterWithGRPCCode(Name, 7, codes.InvalidArgument, "Invalid groups")
	errEmptyHash      = errorsmod.RegisterWithGRPCCode(Name, 9, codes.InvalidArgument, "Invalid: empty hash")
	errInvalidHash    = errorsmod.RegisterWithGRPCCode(Name, 10, codes.InvalidArgument, "Invalid: deployment hash")
	errGroupNotFound  = errorsmod.RegisterWithGRPCCode(Name, 14, codes.NotFound, "Group not found")
	errInvalidDeposit = errorsmod.RegisterWithGRPCCode(Name, 20, codes.InvalidArgument, "Deposit invalid")
	errDuplicateGroup = errorsmod.RegisterWithGRPCCode(Name, 25, codes.InvalidArgument, "duplicate group name")
	errReclamation    = errorsmod.RegisterWithGRPCCode(Name, 26, codes.InvalidArgument, "invalid reclamation configuration")

	// ErrInvalidEscrowID says that an escrow account is not a deployment's.
	ErrInvalidEscrowID = errorsmod.RegisterWithGRPCCode(Name, 23, codes.InvalidArgument, "invalid escrow id")
)

type (
	deploymentKey = collections.Pair[string, uint64]
	// GroupKey is a group's key in the store: its owner, dseq and gseq.
	GroupKey = collections.Triple[string, uint64, uint32]
)

var (
	deploymentKeys = collections.PairKeyCodec(collections.StringKey, collections.Uint64Key)
	// GroupKeys encodes a GroupKey.
	GroupKeys = collections.TripleKeyCodec(collections.StringKey, collections.Uint64Key, collections.Uint32Key)
)

func (id DeploymentID) key() deploymentKey { return collections.Join(id.Owner, id.Dseq) }

// Account returns the name of the deployment's escrow account.
func (id DeploymentID) Account() escrowid.Account {
	return escrowid.Account{Scope: escrowid.Scope_deployment, Xid: fmt.Sprintf("%s/%d", id.Owner, id.Dseq)}
}

// Key returns the group's key in the store.
func (id GroupID) Key() GroupKey { return collections.Join3(id.Owner, id.Dseq, id.Gseq) }

// Deployment returns the deployment that the group is part of.
func (id GroupID) Deployment() DeploymentID { return DeploymentID{Owner: id.Owner, Dseq: id.Dseq} }

type deploymentIndexes struct {
	State *indexes.Multi[int32, deploymentKey, Deployment]
}

type groupIndexes struct {
	State      *indexes.Multi[int32, GroupKey, Group]
	Deployment *indexes.Multi[deploymentKey, GroupKey, Group]
}

// Keeper owns the deployment store.
type Keeper struct {
	escrow      *escrow.Keeper
	params      collections.Item[Params]
	deployments *collections.IndexedMap[deploymentKey, Deployment, deploymentIndexes]
	groups      *collections.IndexedMap[GroupKey, Group, groupIndexes]
}

// NewKeeper lays the store out under the real chain's prefixes.
func NewKeeper(schema *collections.SchemaBuilder, cdc codec.BinaryCodec, escrow *escrow.Keeper) *Keeper {
	ofDeployments := deploymentIndexes{
		State: indexes.NewMulti(schema, []byte{0x11, 2}, "deployments_by_state", collections.Int32Key, deploymentKeys,
			func(_ deploymentKey, record Deployment) (int32, error) { return int32(record.State), nil }),
	}
	ofGroups := groupIndexes{
		State: indexes.NewMulti(schema, []byte{0x12, 2}, "groups_by_state", collections.Int32Key, GroupKeys,
			func(_ GroupKey, group Group) (int32, error) { return int32(group.State), nil }),
		Deployment: indexes.NewMulti(schema, []byte{0x12, 3}, "groups_by_deployment", deploymentKeys, GroupKeys,
			func(_ GroupKey, group Group) (deploymentKey, error) { return group.Id.Deployment().key(), nil }),
	}
	return &Keeper{
		escrow: escrow,
		params: collections.NewItem(schema, []byte{0x14, 0}, "params", codec.CollValue[Params](cdc)),
		deployments: collections.NewIndexedMap(schema, []byte{0x11, 1}, "deployments",
			deploymentKeys, codec.CollValue[Deployment](cdc), ofDeployments),
		groups: collections.NewIndexedMap(schema, []byte{0x12, 1}, "groups", GroupKeys, codec.CollValue[Group](cdc), ofGroups),
	}
}

// InitGenesis sets mainnet's parameters.
func (k *Keeper) InitGenesis(ctx sdk.Context) error {
	deposits := sdk.NewCoins(sdk.NewInt64Coin(base.ACT, 500_000), sdk.NewInt64Coin(base.AKT, 500_000))
	return k.params.Set(ctx, Params{MinDeposits: deposits})
}

// Group returns one group, or collections.ErrNotFound.
func (k *Keeper) Group(ctx sdk.Context, id GroupID) (Group, error) {
	return k.groups.Get(ctx, id.Key())
}

func (k *Keeper) groupsOf(ctx sdk.Context, id DeploymentID) ([]Group, error) {
	var groups []Group
	err := paging.ByIndex(ctx, k.groups, k.groups.Indexes.Deployment, id.key()).Each(func(group Group) error {
		groups = append(groups, group)
		return nil
	})
	return groups, err
}

// Put writes a deployment and any of its groups.
func (k *Keeper) Put(ctx sdk.Context, record Deployment, groups ...Group) error {
	// The real keeper checks for the record before each write, and that costs gas.
	if _, err := k.deployments.Has(ctx, record.Id.key()); err != nil {
		return err
	}
	if err := k.deployments.Set(ctx, record.Id.key(), record); err != nil {
		return err
	}
	for _, group := range groups {
		if err := k.groups.Set(ctx, group.Id.Key(), group); err != nil {
			return err
		}
	}
	return nil
}

// Close closes a deployment, if it is active, and puts its groups into a state, calling closed after each.
func (k *Keeper) Close(ctx sdk.Context, id DeploymentID, state Group_State, closed func(GroupID) error) error {
	record, err := k.deployments.Get(ctx, id.key())
	if err != nil || record.State != Deployment_active {
		return base.IfAbsent(err, nil)
	}
	record.State = Deployment_closed
	if err := k.Put(ctx, record); err != nil {
		return err
	}
	if err := base.Emit(ctx, &EventDeploymentClosed{Id: id}); err != nil {
		return err
	}
	groups, err := k.groupsOf(ctx, id)
	if err != nil {
		return err
	}
	for _, group := range groups {
		if err := k.setGroupState(ctx, group, state); err != nil {
			return err
		}
		if err := closed(group.Id); err != nil {
			return err
		}
	}
	return nil
}

// PauseGroup marks a group whose provider has ended its lease. It gets no new order.
func (k *Keeper) PauseGroup(ctx sdk.Context, id GroupID) error {
	group, err := k.Group(ctx, id)
	if err != nil {
		return base.IfAbsent(err, errGroupNotFound)
	}
	return k.setGroupState(ctx, group, Group_paused)
}

func (k *Keeper) setGroupState(ctx sdk.Context, group Group, state Group_State) error {
	// As in Put, the check is there for its gas.
	if _, err := k.groups.Has(ctx, group.Id.Key()); err != nil {
		return err
	}
	group.State = state
	if err := k.groups.Set(ctx, group.Id.Key(), group); err != nil {
		return err
	}
	if state == Group_paused {
		return base.Emit(ctx, &EventGroupPaused{Id: group.Id})
	}
	return base.Emit(ctx, &EventGroupClosed{Id: group.Id})
}
