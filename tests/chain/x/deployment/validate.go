package deployment

import (
	"crypto/sha256"
	"errors"
	"fmt"

	errorsmod "cosmossdk.io/errors"
	"cosmossdk.io/math"
	sdk "github.com/cosmos/cosmos-sdk/types"
	sdkerrors "github.com/cosmos/cosmos-sdk/types/errors"

	"localchain/x/base"
)

// limit is the range of one resource that a replica may ask for.
type limit struct {
	name        string
	least, most int64
}

var (
	cpuLimit     = limit{"CPU", 10, 384_000}
	gpuLimit     = limit{"GPU", 0, 24}
	memoryLimit  = limit{"memory", 1 << 20, 2 << 40}
	storageLimit = limit{"storage", 5 << 20, 32 << 40}
)

const (
	// groupFactor is how many replicas of the greatest size a group may add up to.
	groupFactor  = 50
	maxUnitPrice = 10_000_000
)

// Validate checks that the owner is an address and the dseq is set.
func (id DeploymentID) Validate() error {
	if !base.IsAddress(id.Owner) {
		return sdkerrors.ErrInvalidAddress.Wrap("DeploymentID: Invalid Owner Address")
	}
	if id.Dseq == 0 {
		return sdkerrors.ErrInvalidSequence.Wrap("DeploymentID: Invalid Deployment Sequence")
	}
	return nil
}

// Validate checks the deployment's part, and that the gseq is set.
func (id GroupID) Validate() error {
	if err := id.Deployment().Validate(); err != nil {
		return errorsmod.Wrap(err, "GroupID: Invalid DeploymentID")
	}
	if id.Gseq == 0 {
		return sdkerrors.ErrInvalidSequence.Wrap("GroupID: Invalid Group Sequence")
	}
	return nil
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgCreateDeployment) ValidateBasic() error {
	if err := msg.Id.Validate(); err != nil {
		return err
	}
	if err := msg.Deposit.Validate(); err != nil {
		return err
	}
	if len(msg.Groups) == 0 {
		return errInvalidGroups
	}
	if err := validateHash(msg.Hash); err != nil {
		return err
	}
	if msg.Reclamation != nil && msg.Reclamation.MinWindow < 0 {
		return errReclamation.Wrap("min_window must be >= 0")
	}
	deposit := msg.Deposit.Amount
	for _, group := range msg.Groups {
		if err := group.validate(); err != nil {
			return err
		}
		if denom := group.Price().Denom; !deposit.IsZero() && denom != deposit.Denom {
			return errInvalidDeposit.Wrapf("Mismatched denominations (%v != %v)", deposit.Denom, denom)
		}
	}
	return nil
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgUpdateDeployment) ValidateBasic() error {
	if err := msg.Id.Validate(); err != nil {
		return err
	}
	return validateHash(msg.Hash)
}

// ValidateBasic makes the checks that need no state.
func (msg *MsgCloseDeployment) ValidateBasic() error { return msg.Id.Validate() }

func validateHash(hash []byte) error {
	if len(hash) == 0 {
		return errEmptyHash
	}
	if len(hash) != sha256.Size {
		return errInvalidHash
	}
	return nil
}

// Price returns the most that the tenant will pay for a valid group, for each block.
func (g GroupSpec) Price() sdk.DecCoin {
	total := sdk.DecCoin{Amount: math.LegacyZeroDec()}
	for _, unit := range g.Resources {
		total.Denom = unit.Price.Denom
		total.Amount = total.Amount.Add(unit.Price.Amount.MulInt64(int64(unit.Count)))
	}
	return total
}

func (g GroupSpec) validate() error {
	if g.Name == "" {
		return errors.New("empty group spec name denomination")
	}
	ids := map[uint32]bool{}
	cpu := math.ZeroInt()
	gpu := math.ZeroInt()
	memory := math.ZeroInt()
	for _, unit := range g.Resources {
		replica := unit.Resource
		if err := validateReplica(replica); err != nil {
			return err
		}
		if ids[replica.Id] {
			return fmt.Errorf("duplicate resources ID (%d) within group", replica.Id)
		}
		ids[replica.Id] = true
		cpu = cpu.Add(replica.Cpu.Units.Val.MulRaw(int64(unit.Count)))
		gpu = gpu.Add(replica.Gpu.Units.Val.MulRaw(int64(unit.Count)))
		memory = memory.Add(replica.Memory.Quantity.Val.MulRaw(int64(unit.Count)))
	}
	// The real chain limits neither the count of replicas nor a group's total storage.
	if err := cpuLimit.checkTotal(cpu); err != nil {
		return err
	}
	if err := gpuLimit.checkTotal(gpu); err != nil {
		return err
	}
	if err := memoryLimit.checkTotal(memory); err != nil {
		return err
	}
	return g.validatePrices()
}

func (g GroupSpec) validatePrices() error {
	for _, unit := range g.Resources {
		if unit.Price.Amount.IsNil() || !unit.Price.IsValid() {
			return fmt.Errorf("group %v: error: invalid price object", g.Name)
		}
		if unit.Price.Amount.GT(math.LegacyNewDec(maxUnitPrice)) {
			return fmt.Errorf("group %v: error: invalid unit price (%v > %v fails)", g.Name, maxUnitPrice, unit.Price)
		}
		if first := g.Resources[0].Price.Denom; unit.Price.Denom != first {
			return fmt.Errorf("multi-denonimation group: (%v == %v fails)", unit.Price.Denom, first)
		}
	}
	return nil
}

func validateReplica(replica base.Resources) error {
	switch {
	case replica.Id == 0:
		return errors.New("error: invalid resources ID (> 0 fails)")
	case replica.Cpu == nil:
		return errors.New("error: invalid unit CPU, cannot be nil")
	case replica.Gpu == nil:
		return errors.New("error: invalid unit GPU, cannot be nil")
	case replica.Memory == nil:
		return errors.New("error: invalid unit memory, cannot be nil")
	case len(replica.Storage) == 0:
		return errors.New("error: invalid unit storage, cannot be nil")
	}
	if err := cpuLimit.check(replica.Cpu.Units.Val, replica.Cpu.Attributes); err != nil {
		return err
	}
	if err := gpuLimit.check(replica.Gpu.Units.Val, replica.Gpu.Attributes); err != nil {
		return err
	}
	if replica.Gpu.Units.Val.IsZero() && len(replica.Gpu.Attributes) > 0 {
		return errors.New("error: invalid GPU state. attributes cannot be present if units == 0")
	}
	if err := memoryLimit.check(replica.Memory.Quantity.Val, replica.Memory.Attributes); err != nil {
		return err
	}
	for _, volume := range replica.Storage {
		if err := storageLimit.check(volume.Quantity.Val, volume.Attributes); err != nil {
			return err
		}
	}
	return nil
}

func (l limit) check(amount math.Int, attributes []base.Attribute) error {
	if amount.IsNil() || amount.LT(math.NewInt(l.least)) || amount.GT(math.NewInt(l.most)) {
		return fmt.Errorf("error: invalid unit %s (%v > %v > %v fails)", l.name, l.most, amount, l.least)
	}
	if err := base.ValidateAttributes(attributes, base.OrderKey); err != nil {
		return fmt.Errorf("error: invalid %s attributes: %w", l.name, err)
	}
	return nil
}

func (l limit) checkTotal(total math.Int) error {
	most := math.NewInt(l.most * groupFactor)
	if total.GT(most) || (l.least > 0 && total.IsZero()) {
		return fmt.Errorf("invalid total %s (%v > %v > 0 fails)", l.name, most, total)
	}
	return nil
}
