package wire

import "fmt"

// RejectReason is why an o2ib listener refused a connection.
type RejectReason uint8

// The reject reasons.
const (
	RejectRace RejectReason = iota + 1
	RejectNoResources
	RejectFatal
	RejectIncompatible
	RejectStale
	RejectFragments
	RejectDepth
	RejectInvalidService
	RejectEarly
)

func (r RejectReason) String() string {
	names := [...]string{
		RejectRace: "connection race", RejectNoResources: "no resources", RejectFatal: "request refused",
		RejectIncompatible: "incompatible version", RejectStale: "stale incarnation",
		RejectFragments: "too many fragments", RejectDepth: "queue depth too large",
		RejectInvalidService: "invalid service", RejectEarly: "interface still starting",
	}
	if r == 0 || int(r) >= len(names) {
		return fmt.Sprintf("LNet reason %d", uint8(r))
	}
	return fmt.Sprintf("%s (LNet reason %d)", names[r], uint8(r))
}

const rejectSize = 24

// Reject is the private data of an o2ib reject.
type Reject struct {
	Version     uint16
	Reason      RejectReason
	Incarnation uint64   // 0 if not given
	Limits      IBLimits // the rejecter's own; 0 if not given
}

// Bytes encodes r.
func (r Reject) Bytes() []byte {
	b := make([]byte, rejectSize)
	le.PutUint32(b, ibMagic)
	le.PutUint16(b[4:], r.Version)
	b[6] = byte(r.Reason)
	le.PutUint64(b[8:], r.Incarnation)
	r.Limits.put(b[16:])
	return b
}

// ParseReject reads private data that may be absent, short or padded.
func ParseReject(b []byte) (Reject, bool) {
	if len(b) < 7 {
		return Reject{}, false
	}
	o, ok := orderOf(b, ibMagic)
	if !ok {
		if o, ok = orderOf(b, protoMagic); !ok {
			return Reject{}, false
		}
	}
	r := Reject{Version: o.u16(b[4:]), Reason: RejectReason(b[6])}
	if len(b) >= rejectSize && r.Version == IBVersion {
		r.Incarnation, r.Limits = o.u64(b[8:]), o.limits(b[16:])
	}
	return r, true
}
