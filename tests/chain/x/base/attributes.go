package base

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// The forms of an attribute's key. Only an order's key may end in a wildcard.
var (
	ProviderKey = regexp.MustCompile(`^[a-zA-Z][\w/.\-]{1,126}$`)
	OrderKey    = regexp.MustCompile(`^[a-zA-Z][\w/.\-]{1,126}[\w*]?$`)
)

// ValidateAttributes checks that each key has the given form and occurs once.
func ValidateAttributes(attributes []Attribute, form *regexp.Regexp) error {
	seen := map[string]bool{}
	for _, attribute := range attributes {
		if !form.MatchString(attribute.Key) {
			return errAttributeKey
		}
		if seen[attribute.Key] {
			return errDuplicateKeys
		}
		seen[attribute.Key] = true
	}
	return nil
}

// isAmong reports whether an offered attribute has this value, and a key that this key matches as a glob.
func (a Attribute) isAmong(offered []Attribute) bool {
	return slices.ContainsFunc(offered, func(other Attribute) bool {
		matches, err := path.Match(a.Key, other.Key)
		return err == nil && matches && a.Value == other.Value
	})
}

// OffersAll reports whether every wanted attribute is offered.
func OffersAll(offered, wanted []Attribute) bool {
	for _, attribute := range wanted {
		if !attribute.isAmong(offered) {
			return false
		}
	}
	return true
}

// OffersStorage reports whether one set of capabilities/storage/SET/KEY has all of a volume's attributes.
func OffersStorage(provider, wanted []Attribute) bool {
	sets := map[string][]Attribute{}
	for _, capability := range capabilities(provider, "storage") {
		set, key, _ := strings.Cut(capability.Key, "/")
		if !strings.Contains(key, "/") {
			sets[set] = append(sets[set], Attribute{Key: key, Value: capability.Value})
		}
	}
	for _, set := range sets {
		if OffersAll(set, wanted) {
			return true
		}
	}
	return false
}

// OffersGPU reports whether capabilities/gpu/ has any one of the wanted cards.
func OffersGPU(provider, wanted []Attribute) bool {
	cards := capabilities(provider, "gpu")
	return slices.ContainsFunc(wanted, func(card Attribute) bool { return card.isAmong(cards) })
}

// capabilities returns the attributes capabilities/KIND/A/B..., with keys cut down to A/B....
func capabilities(provider []Attribute, kind string) []Attribute {
	var found []Attribute
	for _, attribute := range provider {
		parts := strings.Split(attribute.Key, "/")
		if len(parts) >= 4 && parts[0] == "capabilities" && strings.HasPrefix(parts[1], kind) {
			found = append(found, Attribute{Key: strings.Join(parts[2:], "/"), Value: attribute.Value})
		}
	}
	return found
}
