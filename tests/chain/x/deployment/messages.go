package deployment

import (
	"bytes"
	"context"
	"fmt"
	"time"

	sdk "github.com/cosmos/cosmos-sdk/types"

	"localchain/x/base"
)

// Market is the part of the market module that deployments need.
type Market interface {
	ReclamationBounds(sdk.Context) (least, most time.Duration, err error)
	OpenOrder(sdk.Context, Group, *DeploymentReclamation) error
}

// Messages handles the module's transactions.
type Messages struct {
	*Keeper
	Market Market
}

// CreateDeployment stores a deployment, opens an order for each group and takes the deposit.
func (m Messages) CreateDeployment(c context.Context, msg *MsgCreateDeployment) (*MsgCreateDeploymentResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	if _, err := m.deployments.Get(ctx, msg.Id.key()); err == nil {
		return nil, errExists
	}
	if err := m.checkDeposit(ctx, msg.Deposit.Amount); err != nil {
		return nil, err
	}
	if err := m.checkReclamation(ctx, msg.Reclamation); err != nil {
		return nil, err
	}
	var groups []Group
	names := map[string]bool{}
	for i, spec := range msg.Groups {
		if names[spec.Name] {
			return nil, errInvalidGroups.Wrap(errDuplicateGroup.Wrapf("duplicate deployment group name %s", spec.Name).Error())
		}
		names[spec.Name] = true
		id := GroupID{Owner: msg.Id.Owner, Dseq: msg.Id.Dseq, Gseq: uint32(i + 1)}
		groups = append(groups, Group{Id: id, State: Group_open, GroupSpec: spec, CreatedAt: ctx.BlockHeight()})
	}
	deposit, err := m.escrow.Authorize(ctx, msg.Id.Owner, msg.Deposit)
	if err != nil {
		return nil, err
	}

	record := Deployment{
		Id:          msg.Id,
		State:       Deployment_active,
		Hash:        msg.Hash,
		CreatedAt:   ctx.BlockHeight(),
		Reclamation: msg.Reclamation,
	}
	if err := m.Put(ctx, record, groups...); err != nil {
		return nil, err
	}
	if err := base.Emit(ctx, &EventDeploymentCreated{Id: msg.Id, Hash: msg.Hash}); err != nil {
		return nil, err
	}
	for _, group := range groups {
		if err := m.Market.OpenOrder(ctx, group, msg.Reclamation); err != nil {
			return nil, err
		}
	}
	return &MsgCreateDeploymentResponse{}, m.escrow.OpenAccount(ctx, msg.Id.Account(), deposit)
}

func (m Messages) checkDeposit(ctx sdk.Context, deposit sdk.Coin) error {
	params, err := m.params.Get(ctx)
	if err != nil {
		return err
	}
	known, least := params.MinDeposits.Find(deposit.Denom)
	switch {
	case !known:
		return fmt.Errorf("%w: Invalid deposit denomination %v", errInvalidDeposit, deposit.Denom)
	case deposit.IsLT(least):
		return errInvalidDeposit.Wrapf("Deposit too low - %v < %v", deposit.Amount, least)
	case deposit.Denom == base.AKT:
		// The parameters still list AKT, but a new deployment must be paid in ACT.
		return errInvalidDeposit
	}
	return nil
}

func (m Messages) checkReclamation(ctx sdk.Context, reclamation *DeploymentReclamation) error {
	if reclamation == nil {
		return nil
	}
	least, most, err := m.Market.ReclamationBounds(ctx)
	switch {
	case err != nil:
		return err
	case reclamation.MinWindow < least:
		return errReclamation.Wrap("min_window below governance minimum")
	case reclamation.MinWindow > most:
		return errReclamation.Wrap("min_window above governance maximum")
	}
	return nil
}

// UpdateDeployment records the hash of a new manifest.
func (m Messages) UpdateDeployment(c context.Context, msg *MsgUpdateDeployment) (*MsgUpdateDeploymentResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	record, err := m.active(ctx, msg.Id)
	if err != nil {
		return nil, err
	}
	if bytes.Equal(record.Hash, msg.Hash) {
		return nil, errInvalidHash
	}
	record.Hash = msg.Hash
	if err := m.Put(ctx, record); err != nil {
		return nil, err
	}
	return &MsgUpdateDeploymentResponse{}, base.Emit(ctx, &EventDeploymentUpdated{Id: msg.Id, Hash: msg.Hash})
}

// CloseDeployment closes the escrow account, whose hooks close everything else.
func (m Messages) CloseDeployment(c context.Context, msg *MsgCloseDeployment) (*MsgCloseDeploymentResponse, error) {
	ctx := sdk.UnwrapSDKContext(c)
	if _, err := m.active(ctx, msg.Id); err != nil {
		return nil, err
	}
	return &MsgCloseDeploymentResponse{}, m.escrow.CloseAccount(ctx, msg.Id.Account())
}

func (m Messages) active(ctx sdk.Context, id DeploymentID) (Deployment, error) {
	record, err := m.deployments.Get(ctx, id.key())
	if err == nil && record.State != Deployment_active {
		return record, errClosed
	}
	return record, base.IfAbsent(err, errNotFound)
}
