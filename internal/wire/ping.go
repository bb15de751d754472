package wire

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lnetd/lnetd/nid"
)

// Pings and pushes go to this portal, with these match bits.
const (
	PingPortal    = 0
	PingMatchBits = 1 << 63
)

// The feature bits of a ping buffer.
const (
	FeatureNIStatus     = 0x02
	FeatureNoRouting    = 0x04
	FeatureMultiRail    = 0x08
	FeatureDiscovery    = 0x10
	featureLargeAddr    = 0x20
	featurePrimaryLarge = 0x40
)

const (
	pingMagic      = 0x70696E67
	statusUp       = 0x15AAC0DE
	statusDown     = 0xDEADFACE
	pingHeaderSize = 16
	pingEntrySize  = 16
	maxPingEntries = 200

	// MaxPingSize holds the largest ping buffer: every entry an IPv6 NID.
	MaxPingSize = pingHeaderSize + pingEntrySize + maxPingEntries*(4+nid.LargeSize)
)

// ErrPingCut says that a ping buffer was cut short, and must be asked for again with more room.
var ErrPingCut = errors.New("the ping buffer is cut short")

// PingNI is one interface in a ping buffer.
type PingNI struct {
	NID nid.NID
	Up  bool
}

// Ping is the buffer in which a node describes itself.
type Ping struct {
	Features uint32 // without the bits that only describe the layout
	PID      uint32
	Sequence uint32
	NIs      []PingNI // without 0@lo; the primary first
}

// Bytes encodes p.
func (p *Ping) Bytes() []byte {
	var short, large []byte
	for _, ni := range p.NIs {
		status := uint32(statusDown)
		if ni.Up {
			status = statusUp
		}
		if ni.NID.IsLarge() {
			form := ni.NID.Large()
			large = append(le.AppendUint32(large, status), form[:largeEntrySize(form[0])-4]...)
		} else {
			short = le.AppendUint32(le.AppendUint32(le.AppendUint64(short, ni.NID.Short()), status), 0)
		}
	}
	b := make([]byte, pingHeaderSize+pingEntrySize)
	features := p.Features
	if len(large) > 0 {
		features |= featureLargeAddr
		le.PutUint32(b[28:], uint32(len(b)+len(short)+len(large)))
		if p.NIs[0].NID.IsLarge() {
			features |= featurePrimaryLarge
		}
	}
	le.PutUint32(b, pingMagic)
	le.PutUint32(b[4:], features)
	le.PutUint32(b[8:], p.PID)
	le.PutUint32(b[12:], uint32(1+len(short)/pingEntrySize))
	le.PutUint64(b[16:], nid.Loopback().Short())
	le.PutUint32(b[24:], p.Sequence)
	return slices.Concat(b, short, large)
}

func largeEntrySize(extraAddressBytes byte) int { return (12 + int(extraAddressBytes) + 3) &^ 3 }

// ParsePing reads and validates a ping buffer.
func ParsePing(b []byte) (Ping, error) {
	if len(b) < pingHeaderSize+pingEntrySize {
		return Ping{}, ErrPingCut
	}
	o, ok := orderOf(b, pingMagic)
	if !ok {
		return Ping{}, ErrMagic
	}
	features, count := o.u32(b[4:]), o.u32(b[12:])
	p := Ping{Features: features &^ (featureLargeAddr | featurePrimaryLarge), PID: o.u32(b[8:]), Sequence: o.u32(b[24:])}
	switch {
	case features&FeatureNIStatus == 0:
		return Ping{}, errors.New("ping buffer without interface statuses")
	case count == 0 || count > maxPingEntries:
		return Ping{}, fmt.Errorf("ping buffer with %d interfaces", count)
	case nid.FromShort(o.u64(b[16:])) != nid.Loopback():
		return Ping{}, errors.New("ping buffer that does not start with 0@lo")
	}
	shortEnd := pingHeaderSize + int(count)*pingEntrySize
	end := int64(shortEnd)
	if features&featureLargeAddr != 0 {
		end = max(end, int64(o.u32(b[28:])))
	}
	if end > int64(len(b)) {
		return Ping{}, ErrPingCut
	}
	for e := b[pingHeaderSize+pingEntrySize : shortEnd]; len(e) > 0; e = e[pingEntrySize:] {
		p.NIs = append(p.NIs, PingNI{nid.FromShort(o.u64(e)), o.u32(e[8:]) == statusUp})
	}
	firstLarge := len(p.NIs)
	for e := b[shortEnd:end]; len(e) >= 12 && len(e) >= largeEntrySize(e[4]); e = e[largeEntrySize(e[4]):] {
		var form [nid.LargeSize]byte
		copy(form[:], e[4:])
		n, err := nid.FromLarge(form)
		if err != nil {
			return Ping{}, err
		}
		p.NIs = append(p.NIs, PingNI{n, o.u32(e) == statusUp})
	}
	if features&featurePrimaryLarge != 0 && firstLarge < len(p.NIs) {
		primary := p.NIs[firstLarge]
		p.NIs = slices.Insert(slices.Delete(p.NIs, firstLarge, firstLarge+1), 0, primary)
	}
	// Kernels leave entries of interfaces that are being added or removed empty.
	p.NIs = slices.DeleteFunc(p.NIs, func(ni PingNI) bool { return !ni.NID.IsValid() || ni.NID.Net().Type == nid.Lo })
	return p, nil
}
