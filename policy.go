package lnet

import (
	"errors"
	"math"

	"github.com/lnetd/lnetd/nid"
)

// Priority is a rank that a [Rule] gives: the lowest is best. It is -1 where no rule applies, which is worst.
type Priority int64

func (p Priority) merit() int64 {
	if p < 0 {
		return math.MinInt64
	}
	return -int64(p)
}

// Priorities are what the rules give to a NID, and to its net.
type Priorities struct {
	Net Priority `json:"net"`
	NID Priority `json:"nid"`
}

func (r *Rule) check() error {
	switch source, destination, gateway := !r.Source.IsZero(), !r.Destination.IsZero(), !r.Gateway.IsZero(); {
	case !source && !destination:
		return errors.New("it needs a source or a destination")
	case gateway && (source || !destination):
		return errors.New("a gateway goes with a destination, and no source")
	case r.Priority != 0 && (gateway || source && destination):
		return errors.New("a priority goes with a source alone, or a destination alone")
	}
	return nil
}

// rank applies the rules in which side is the only pattern.
func rank(rules []Rule, id nid.NID, side func(*Rule) (own, other nid.Pattern)) Priorities {
	p := Priorities{-1, -1}
	for i := len(rules) - 1; i >= 0; i-- { // so that the earliest wins
		switch own, other := side(&rules[i]); {
		case !other.IsZero() || !rules[i].Gateway.IsZero() || !own.Contains(id):
		case own.IsNet():
			p.Net = Priority(rules[i].Priority)
		default:
			p.NID = Priority(rules[i].Priority)
		}
	}
	return p
}

func localPriorities(rules []Rule, id nid.NID) Priorities {
	return rank(rules, id, func(r *Rule) (nid.Pattern, nid.Pattern) { return r.Source, r.Destination })
}

func peerPriorities(rules []Rule, id nid.NID) Priorities {
	return rank(rules, id, func(r *Rule) (nid.Pattern, nid.Pattern) { return r.Destination, r.Source })
}

func prefersSource(rules []Rule, peer, source nid.NID) bool {
	for i := range rules {
		if r := &rules[i]; r.Source.Contains(source) && r.Destination.Contains(peer) {
			return true
		}
	}
	return false
}

func prefersGateway(rules []Rule, peer, gateway nid.NID) bool {
	for i := range rules {
		if r := &rules[i]; r.Gateway.Contains(gateway) && r.Destination.Contains(peer) {
			return true
		}
	}
	return false
}
