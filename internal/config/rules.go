package config

import (
	"cmp"
	"errors"
	"slices"

	lnet "github.com/lnetd/lnetd"
)

// maxRules bounds the list that every new peer is held against.
const maxRules = 4096

// IsRanking reports whether a rule gives a priority. Any other pairs two patterns.
func IsRanking(r lnet.Rule) bool {
	return r.Gateway.IsZero() && r.Source.IsZero() != r.Destination.IsZero()
}

func (r Rule) hasPatterns() bool {
	return !r.Source.IsZero() || !r.Destination.IsZero() || !r.Gateway.IsZero()
}

func (e *editor) ruleIndex(r Rule) int {
	return slices.IndexFunc(e.Node.Rules, func(have lnet.Rule) bool {
		return have.Source.Equal(r.Source) && have.Destination.Equal(r.Destination) && have.Gateway.Equal(r.Gateway)
	})
}

// addRules gives a rule whose patterns are there already its new priority, and leaves it in its place.
func (e *editor) addRules() {
	place := func(r Rule) int { return *cmp.Or(r.Index, new(most)) }
	rules := slices.SortedStableFunc(slices.Values(e.Document.Rules), func(a, b Rule) int { return cmp.Compare(place(a), place(b)) })
	for _, r := range rules {
		err := lnet.Config{Rules: []lnet.Rule{r.Rule}}.Check()
		switch i := e.ruleIndex(r); {
		case err != nil:
			e.errorf(r.At, "bad rule: %w", cmp.Or(errors.Unwrap(err), err))
		case IsRanking(r.Rule) != r.HasPriority:
			e.errorf(r.At, "bad rule: a source alone, or a destination alone, needs a priority, and no other rule takes one")
		case place(r) < 0:
			e.errorf(r.At, "a rule's index cannot be negative")
		case i >= 0:
			e.Node.Rules[i] = r.Rule
		case len(e.Node.Rules) >= maxRules:
			e.errorf(r.At, "there are more than %d rules: join them with ranges", maxRules)
			return
		default:
			e.Node.Rules = slices.Insert(e.Node.Rules, min(place(r), len(e.Node.Rules)), r.Rule)
		}
	}
}

// deleteRules goes by the patterns if there are any, since an index moves as other rules come and go.
func (e *editor) deleteRules() {
	gone := map[int]bool{}
	for _, r := range e.Document.Rules {
		i := e.ruleIndex(r)
		if !r.hasPatterns() {
			if r.Index == nil && e.Strict {
				e.Node.Rules = nil
				return
			}
			i = *cmp.Or(r.Index, new(-1))
		}
		gone[i] = true
		if i < 0 || i >= len(e.Node.Rules) {
			e.objectf(r.At, "there is no such rule: see 'lnetd udsp show'")
		}
	}
	var left []lnet.Rule
	for i, r := range e.Node.Rules {
		if !gone[i] {
			left = append(left, r)
		}
	}
	e.Node.Rules = left
}
