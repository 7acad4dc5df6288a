package market

import (
	"slices"

	"localchain/x/audit"
	"localchain/x/base"
	"localchain/x/deployment"
)

// offerFits reports whether each offer names one of the group's units, with its count.
// The real chain compares nothing else, and takes an offer that leaves units out.
func offerFits(group deployment.GroupSpec, offers []ResourceOffer) bool {
	counts := map[uint32]uint32{}
	for _, unit := range group.Resources {
		counts[unit.Resource.Id] = unit.Count
	}
	for _, offer := range offers {
		if count, wanted := counts[offer.Resources.Id]; !wanted || count != offer.Count {
			return false
		}
		delete(counts, offer.Resources.Id)
	}
	return true
}

// meetsRequirements checks an order's attributes. If it names auditors, only what they signed counts.
func meetsRequirements(wanted base.PlacementRequirements, own []base.Attribute, audits []audit.AuditedProvider) bool {
	auditors := wanted.SignedBy
	if len(auditors.AllOf) == 0 && len(auditors.AnyOf) == 0 {
		return base.OffersAll(own, wanted.Attributes)
	}
	vouches := func(auditor string) bool {
		return slices.ContainsFunc(audits, func(signed audit.AuditedProvider) bool {
			return signed.Auditor == auditor && base.OffersAll(signed.Attributes, wanted.Attributes)
		})
	}
	for _, auditor := range auditors.AllOf {
		if !vouches(auditor) {
			return false
		}
	}
	return len(auditors.AnyOf) == 0 || slices.ContainsFunc(auditors.AnyOf, vouches)
}

// hasCapabilities checks the attributes of a group's volumes and GPUs against the provider's own record.
func hasCapabilities(group deployment.GroupSpec, own []base.Attribute) bool {
	for _, unit := range group.Resources {
		for _, volume := range unit.Resource.Storage {
			if len(volume.Attributes) > 0 && !base.OffersStorage(own, volume.Attributes) {
				return false
			}
		}
		if cards := unit.Resource.Gpu.Attributes; len(cards) > 0 && !base.OffersGPU(own, cards) {
			return false
		}
	}
	return true
}
