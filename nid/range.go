package nid

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
)

// MaxExpansion is the most NIDs that [Range.Expand] lists.
const MaxExpansion = 1 << 16

// Range is a set of NIDs on one net, such as 10.0.[1-4].[2-10/2]@o2ib,
// 10.0.0.*@tcp or 2001:db8::/120@tcp. A single NID is a range too.
type Range struct {
	text   string
	net    Net
	prefix netip.Prefix // set for CIDR ranges and IPv6 addresses
	fields []field      // otherwise four octets, or one number
}

type field []span

type span struct{ lo, hi, step uint32 }

// ParseRanges reads ranges separated by spaces, or by commas outside brackets.
func ParseRanges(s string) ([]Range, error) {
	depth := 0
	words := strings.FieldsFunc(s, func(r rune) bool {
		switch r {
		case '[':
			depth++
		case ']':
			depth--
		}
		return r == ' ' || r == '\t' || r == '\n' || r == ',' && depth == 0
	})
	if len(words) == 0 {
		return nil, errors.New("no NID given: write one like 192.0.2.1@tcp")
	}
	ranges := make([]Range, len(words))
	for i, word := range words {
		var err error
		if ranges[i], err = parseRange(word); err != nil {
			return nil, fmt.Errorf("bad NID %q: %w", word, err)
		}
	}
	return ranges, nil
}

func parseRange(s string) (Range, error) {
	pattern, net, err := splitNet(s)
	if err != nil {
		return Range{}, err
	}
	r := Range{text: s, net: net}
	info, _ := net.Type.info()
	if !strings.ContainsAny(pattern, "[*") {
		if prefix, err := netip.ParsePrefix(pattern); err == nil && info.ip && (info.ipv6 || prefix.Addr().Is4()) {
			r.prefix = prefix.Masked()
			return r, nil
		}
		one, err := parse(s)
		if err != nil {
			return r, err
		}
		if info.ip {
			r.prefix = netip.PrefixFrom(one.Addr(), one.Addr().BitLen())
			return r, nil
		}
	}
	parts, limit := []string{pattern}, uint32(math.MaxUint32)
	if info.ip && pattern != "*" {
		parts, limit = strings.Split(pattern, "."), 255
		if len(parts) != 4 {
			return r, errors.New("an address pattern has four fields, like 192.0.2.[1-8]")
		}
	}
	for _, part := range parts {
		f, err := parseField(part, limit)
		if err != nil {
			return r, err
		}
		r.fields = append(r.fields, f)
	}
	return r, nil
}

func parseField(s string, limit uint32) (field, error) {
	if s == "*" {
		return field{{0, limit, 1}}, nil
	}
	if !strings.HasPrefix(s, "[") || !strings.HasSuffix(s, "]") {
		v, err := parseNumber(s, limit)
		return field{{v, v, 1}}, err
	}
	var f field
	for item := range strings.SplitSeq(s[1:len(s)-1], ",") {
		bounds, stride, stepped := strings.Cut(item, "/")
		first, last, ranged := strings.Cut(bounds, "-")
		if !ranged {
			last = first
		}
		if !stepped {
			stride = "1"
		}
		low, lowErr := parseNumber(first, limit)
		high, highErr := parseNumber(last, limit)
		step, stepErr := parseNumber(stride, limit)
		if err := cmp.Or(lowErr, highErr, stepErr); err != nil {
			return nil, err
		}
		if low > high || step == 0 {
			return nil, fmt.Errorf("%q is empty: write LOW-HIGH or LOW-HIGH/STEP with a step above 0", item)
		}
		f = append(f, span{low, high, step})
	}
	return f, nil
}

func (f field) contains(v uint32) bool {
	return slices.ContainsFunc(f, func(s span) bool { return s.lo <= v && v <= s.hi && (v-s.lo)%s.step == 0 })
}

// String returns the range as it was written.
func (r Range) String() string { return r.text }

// Contains reports whether n is in the range.
func (r Range) Contains(n NID) bool {
	switch {
	case n.Net() != r.net:
		return false
	case r.prefix.IsValid():
		return r.prefix.Contains(n.Addr())
	case n.IsLarge():
		return strings.HasPrefix(r.text, "*@") || r.text == "*"
	case len(r.fields) == 1:
		return r.fields[0].contains(n.number())
	}
	for i, f := range r.fields {
		if !f.contains(n.number() >> (24 - 8*i) & 0xFF) {
			return false
		}
	}
	return true
}

// Expand lists the range's NIDs in the order written. It refuses more than [MaxExpansion].
func (r Range) Expand() ([]NID, error) {
	tooLarge := fmt.Errorf("range %s holds more than %d NIDs: narrow it", r, MaxExpansion)
	var nids []NID
	if r.prefix.IsValid() {
		for a := r.prefix.Addr(); r.prefix.Contains(a); a = a.Next() {
			if len(nids) == MaxExpansion {
				return nil, tooLarge
			}
			nids = append(nids, FromAddr(a, r.net))
		}
		return nids, nil
	}
	addrs := []uint32{0}
	for _, f := range r.fields {
		var longer []uint32
		for _, head := range addrs {
			for _, s := range f {
				for v := uint64(s.lo); v <= uint64(s.hi); v += uint64(s.step) {
					if len(longer) == MaxExpansion {
						return nil, tooLarge
					}
					longer = append(longer, head<<8|uint32(v))
				}
			}
		}
		addrs = longer
	}
	for _, a := range addrs {
		nids = append(nids, fromNumber(a, r.net))
	}
	return nids, nil
}
