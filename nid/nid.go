// Package nid implements LNet's network identifiers: NIDs, nets and NID ranges.
package nid

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"
)

// LargeSize is the length of a NID's large wire form.
const LargeSize = 20

// NID identifies one network interface of a node, such as 192.0.2.1@o2ib.
// NIDs are comparable. The zero value names nothing.
type NID struct {
	// These are the large wire form, in words that the compiler keeps in registers. With an array of bytes, each copy and comparison went through memory.
	head   uint64 // the count of address bytes beyond four, the type, the net's number, and the address's first four bytes
	middle uint64 // its next eight
	tail   uint64 // its last four
}

func fromBytes(b [LargeSize]byte) NID {
	return NID{binary.BigEndian.Uint64(b[:]), binary.BigEndian.Uint64(b[8:]), uint64(binary.BigEndian.Uint32(b[16:]))}
}

// fromAddress returns the NID of an address of 4 to 16 bytes.
func fromAddress(address []byte, net Net) NID {
	b := [LargeSize]byte{byte(len(address) - 4), byte(net.Type), byte(net.Num >> 8), byte(net.Num)}
	copy(b[4:], address)
	return fromBytes(b)
}

func (n NID) typ() Type      { return Type(n.head >> 48) }
func (n NID) number() uint32 { return uint32(n.head) }

func (n NID) address() []byte {
	b := n.Large()
	return b[4:][:4+n.head>>56]
}

// Loopback returns 0@lo.
func Loopback() NID { return NID{head: uint64(Lo) << 48} }

func wildcard() NID { return NID{head: uint64(anyType) << 48} }

// FromAddr returns the NID of an IP address on a net.
func FromAddr(addr netip.Addr, net Net) NID {
	b := addr.As16()
	if addr.Unmap().Is4() {
		return fromAddress(b[12:], net)
	}
	return fromAddress(b[:], net)
}

func fromNumber(addr uint32, net Net) NID {
	return NID{head: uint64(net.Type)<<48 | uint64(net.Num)<<32 | uint64(addr)}
}

// FromShort converts from the 8-byte wire form.
func FromShort(v uint64) NID {
	if Type(v>>48) == anyType {
		return wildcard()
	}
	return NID{head: v << 8 >> 8}
}

// Short returns the 8-byte wire form, which is meaningless if n [NID.IsLarge].
func (n NID) Short() uint64 {
	if n.typ() == anyType {
		return math.MaxUint64
	}
	return n.head << 8 >> 8
}

// FromLarge converts from the 20-byte wire form.
func FromLarge(b [LargeSize]byte) (NID, error) {
	if Type(b[1]) == anyType {
		return wildcard(), nil
	}
	if b[0] > 12 {
		return NID{}, fmt.Errorf("NID with an address of %d bytes", int(b[0])+4)
	}
	clear(b[8+b[0]:])
	return fromBytes(b), nil
}

// Large returns the 20-byte wire form.
func (n NID) Large() (b [LargeSize]byte) {
	if n.typ() == anyType {
		for i := range b {
			b[i] = 0xFF
		}
		return b
	}
	binary.BigEndian.PutUint64(b[:], n.head)
	binary.BigEndian.PutUint64(b[8:], n.middle)
	binary.BigEndian.PutUint32(b[16:], uint32(n.tail))
	return b
}

// IsLarge reports whether the address is longer than four bytes.
func (n NID) IsLarge() bool { return n.head>>56 != 0 }

// IsValid reports whether n names one interface: it is neither zero nor the wire's wildcard.
func (n NID) IsValid() bool { return n.typ() != 0 && n.typ() != anyType }

// Net returns the network that n is on.
func (n NID) Net() Net { return Net{n.typ(), uint16(n.head >> 32)} }

// Addr returns n's address as an IP address.
func (n NID) Addr() netip.Addr {
	if !n.IsLarge() {
		return netip.AddrFrom4([4]byte{byte(n.head >> 24), byte(n.head >> 16), byte(n.head >> 8), byte(n.head)})
	}
	b := n.Large()
	return netip.AddrFrom16([16]byte(b[4:]))
}

// Compare orders NIDs as LNet does to settle connection races.
func (n NID) Compare(other NID) int {
	a, b := n.Large(), other.Large()
	return bytes.Compare(a[:], b[:])
}

// Parse reads ADDRESS@NET. Without a net it assumes tcp, as Lustre does.
func Parse(s string) (NID, error) {
	n, err := parse(s)
	if err != nil {
		return NID{}, fmt.Errorf("bad NID %q: %w", s, err)
	}
	return n, nil
}

// MustParse is [Parse] for constants. It panics on an error.
func MustParse(s string) NID {
	n, err := Parse(s)
	if err != nil {
		panic(err)
	}
	return n
}

func splitNet(s string) (string, Net, error) {
	addr, name, found := strings.Cut(s, "@")
	if !found {
		return addr, Net{Type: TCP}, nil
	}
	net, err := ParseNet(name)
	return addr, net, err
}

func parse(s string) (NID, error) {
	text, net, err := splitNet(s)
	if err != nil {
		return NID{}, err
	}
	info, _ := net.Type.info()
	if !info.ip {
		number, err := parseNumber(text, math.MaxUint32)
		if err == nil && net.Type == Lo && number != 0 {
			err = errors.New("the only loopback NID is 0@lo")
		}
		return fromNumber(number, net), err
	}
	addr, err := netip.ParseAddr(text)
	if err != nil || addr.Zone() != "" {
		return NID{}, fmt.Errorf("%q is not an IP address: write a NID like 192.0.2.1@%v", text, net)
	}
	if !addr.Unmap().Is4() && !info.ipv6 {
		return NID{}, fmt.Errorf("%s carries only IPv4 addresses: use tcp for IPv6", info.name)
	}
	return FromAddr(addr, net), nil
}

func parseNumber(s string, limit uint32) (uint32, error) {
	digits, base := s, 10
	if rest, ok := strings.CutPrefix(s, "0x"); ok {
		digits, base = rest, 16
	}
	v, err := strconv.ParseUint(digits, base, 32)
	if err != nil || v > uint64(limit) {
		return 0, fmt.Errorf("%q is not a number from 0 to %d", s, limit)
	}
	return uint32(v), nil
}

// String returns the form that [Parse] reads, or "<?>" if n is not valid.
func (n NID) String() string {
	info, known := n.typ().info()
	var addr string
	switch {
	case !n.IsValid():
		return "<?>"
	case !known:
		addr = hex.EncodeToString(n.address())
	case info.ip || n.IsLarge():
		addr = n.Addr().String()
	default:
		addr = strconv.FormatUint(uint64(n.number()), 10)
	}
	return addr + "@" + n.Net().String()
}

// MarshalText implements [encoding.TextMarshaler]. A NID that is not valid is empty text.
func (n NID) MarshalText() ([]byte, error) {
	if !n.IsValid() {
		return nil, nil
	}
	return []byte(n.String()), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler]. Unlike [Parse] it also
// reads NIDs of unknown network types, which peers may advertise.
func (n *NID) UnmarshalText(text []byte) (err error) {
	*n = NID{}
	if len(text) == 0 {
		return nil
	}
	if *n, err = Parse(string(text)); err == nil {
		return nil
	}
	var (
		addr []byte
		net  Net
	)
	if _, scanErr := fmt.Sscanf(string(text), "%x@<%d:%d>", &addr, &net.Type, &net.Num); scanErr != nil || len(addr) < 4 || len(addr) > 16 {
		return err
	}
	*n = fromAddress(addr, net)
	return nil
}
