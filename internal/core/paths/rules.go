package paths

import (
	"errors"
	"slices"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/nid"
)

// Rule is a selection policy (UDSP). It has one of four forms:
//
//	Source, Priority        the priority of local nets or NIDs
//	Destination, Priority   the priority of peers' nets or NIDs
//	Source, Destination     those peer NIDs prefer those local NIDs
//	Destination, Gateway    those peer NIDs prefer those gateways
//
// The lowest priority is best, and none is worst. Health ranks above any.
type Rule struct {
	Source      nid.Pattern `json:"src,omitzero"`
	Destination nid.Pattern `json:"dst,omitzero"`
	Gateway     nid.Pattern `json:"rte,omitzero"`
	Priority    uint32      `json:"priority"`
}

// CheckRule reports whether a rule has one of the four forms.
func CheckRule(r Rule) error {
	source, destination, gateway := !r.Source.IsZero(), !r.Destination.IsZero(), !r.Gateway.IsZero()
	pair := source && destination
	switch {
	case !source && !destination:
		return errors.New("it needs a source or a destination")
	case gateway && source:
		return errors.New("a gateway goes with a destination, and no source")
	case r.Priority != 0 && (gateway || pair):
		return errors.New("a priority goes with a source alone, or a destination alone")
	}
	return nil
}

// Rules is a list of selection rules, and a [netstate.Policy]. Where two set the same thing, the earlier wins.
type Rules []Rule

// Equal reports whether two lists say the same.
func (rules Rules) Equal(other Rules) bool {
	return slices.EqualFunc(rules, other, func(a, b Rule) bool {
		return a.Priority == b.Priority && a.Source.Equal(b.Source) && a.Destination.Equal(b.Destination) && a.Gateway.Equal(b.Gateway)
	})
}

// rank applies the rules whose only pattern is the one that side returns first.
func (rules Rules) rank(id nid.NID, side func(Rule) (own, other nid.Pattern)) netstate.Priorities {
	p := netstate.Priorities{Net: -1, NID: -1}
	for _, r := range slices.Backward(rules) {
		own, other := side(r)
		if !other.IsZero() || !r.Gateway.IsZero() || !own.Contains(id) {
			continue
		}
		if own.IsNet() {
			p.Net = int64(r.Priority)
		} else {
			p.NID = int64(r.Priority)
		}
	}
	return p
}

// LocalPriorities returns the ranks of a local NID.
func (rules Rules) LocalPriorities(id nid.NID) netstate.Priorities {
	return rules.rank(id, func(r Rule) (nid.Pattern, nid.Pattern) { return r.Source, r.Destination })
}

// PeerPriorities implements [netstate.Policy].
func (rules Rules) PeerPriorities(id nid.NID) netstate.Priorities {
	return rules.rank(id, func(r Rule) (nid.Pattern, nid.Pattern) { return r.Destination, r.Source })
}

// PrefersSource implements [netstate.Policy].
func (rules Rules) PrefersSource(peer, source nid.NID) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool { return r.Source.Contains(source) && r.Destination.Contains(peer) })
}

func (rules Rules) prefersGateway(peer, gateway nid.NID) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool { return r.Gateway.Contains(gateway) && r.Destination.Contains(peer) })
}

func (rules Rules) nameGateways() bool {
	return slices.ContainsFunc(rules, func(r Rule) bool { return !r.Gateway.IsZero() })
}
