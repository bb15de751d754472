package nid

import (
	"fmt"
	"strconv"
	"strings"
)

// Type is the kind of an LNet network.
type Type uint8

// The network types that lnetd can use. It parses and prints the others too.
const (
	TCP  Type = 2
	O2IB Type = 5
	Lo   Type = 9
)

const anyType Type = 0xFF

type typeInfo struct {
	typ  Type
	name string
	ip   bool // addresses are written as IP addresses, not numbers
	ipv6 bool
}

var types = [...]typeInfo{
	{TCP, "tcp", true, true},
	{O2IB, "o2ib", true, false},
	{Lo, "lo", false, false},
	{13, "gni", false, false},
	{14, "gip", true, false},
	{15, "ptlf", false, false},
	{16, "kfi", false, false},
	{18, "efa", true, true},
	{19, "bxi3f", false, false},
}

func (t Type) info() (typeInfo, bool) {
	for _, info := range types {
		if info.typ == t {
			return info, true
		}
	}
	return typeInfo{}, false
}

// String returns the type's name, such as "o2ib".
func (t Type) String() string {
	if info, ok := t.info(); ok {
		return info.name
	}
	return fmt.Sprintf("<%d>", uint8(t))
}

// Net names one LNet network, such as tcp or o2ib3.
type Net struct {
	Type Type
	Num  uint16
}

// ParseNet reads a name such as "tcp" or "o2ib3".
func ParseNet(s string) (Net, error) {
	for _, info := range types {
		digits, ok := strings.CutPrefix(s, info.name)
		if !ok {
			continue
		}
		if digits == "" {
			return Net{Type: info.typ}, nil
		}
		num, err := strconv.ParseUint(digits, 10, 16)
		if err != nil || info.typ == Lo {
			return Net{}, fmt.Errorf("bad network %q: only a number from 0 to 65535 may follow the type, and none follows lo", s)
		}
		return Net{Type: info.typ, Num: uint16(num)}, nil
	}
	return Net{}, fmt.Errorf("unknown network %q: write tcp or o2ib, with an optional number such as o2ib1", s)
}

// String returns the name that [ParseNet] reads.
func (n Net) String() string {
	info, ok := n.Type.info()
	switch {
	case !ok:
		return fmt.Sprintf("<%d:%d>", uint8(n.Type), n.Num)
	case n.Num == 0:
		return info.name
	}
	return info.name + strconv.Itoa(int(n.Num))
}

// MarshalText implements [encoding.TextMarshaler].
func (n Net) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (n *Net) UnmarshalText(text []byte) (err error) {
	*n, err = ParseNet(string(text))
	return err
}
