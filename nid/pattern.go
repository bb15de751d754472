package nid

import (
	"slices"
	"strings"
)

// Pattern is a set of NIDs as selection and fault rules name it: a bare net such
// as o2ib1, or a list of ranges. The zero value is unset, and holds nothing.
type Pattern struct {
	text   string
	net    Net // set for a bare net
	ranges []Range
}

// ParsePattern reads a bare net, or ranges as [ParseRanges] does.
func ParsePattern(s string) (Pattern, error) {
	s = strings.TrimSpace(s)
	if net, err := ParseNet(s); err == nil {
		return Pattern{text: net.String(), net: net}, nil
	}
	ranges, err := ParseRanges(s)
	if err != nil {
		return Pattern{}, err
	}
	return Pattern{text: s, ranges: ranges}, nil
}

// IsZero reports whether the pattern is unset.
func (p Pattern) IsZero() bool { return p.text == "" }

// IsNet reports whether the pattern is a bare net.
func (p Pattern) IsNet() bool { return !p.IsZero() && p.ranges == nil }

// Equal reports whether two patterns were written alike.
func (p Pattern) Equal(other Pattern) bool { return p.text == other.text }

// Contains reports whether n is on the net, or in one of the ranges.
func (p Pattern) Contains(n NID) bool {
	if p.IsNet() {
		return n.Net() == p.net
	}
	return slices.ContainsFunc(p.ranges, func(r Range) bool { return r.Contains(n) })
}

// String returns the pattern as it was written.
func (p Pattern) String() string { return p.text }

// MarshalText implements [encoding.TextMarshaler].
func (p Pattern) MarshalText() ([]byte, error) { return []byte(p.text), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. Empty text unsets the pattern.
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	*p = Pattern{}
	if len(text) > 0 {
		*p, err = ParsePattern(string(text))
	}
	return err
}
