package wire

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/lnetd/lnetd/nid"
)

// The constants of the lnet_selftest protocol.
const (
	SelftestSize    = 160
	SelftestVersion = 1
	// FeatureBulkBytes says that brw lengths count bytes, not pages. It is the only feature.
	FeatureBulkBytes = 1
	// PingMagic marks the body of a selftest ping.
	PingMagic = 0xbabeface

	TestPortal    = 50
	ControlPortal = 51
	BulkPortal    = 52

	selftestMagic = 0xeeb0f00d
	// The marks announce lnetd's extensions, in bytes that stock nodes neither read nor set to anything like them.
	positionalMark = 0x3176_6474_656e_6cff
	portMark       = 0x3276_6474_656e_6cff
)

// Service is a selftest service. Its value is the match bits of its requests.
type Service uint32

// The services.
const (
	ServiceDebug         Service = 0
	ServiceMakeSession   Service = 1
	ServiceRemoveSession Service = 2
	ServiceBatch         Service = 3
	ServiceAddTest       Service = 4
	ServiceStat          Service = 5
	ServiceBRW           Service = 11
	ServicePing          Service = 12
)

// servicesByType lists the services by message type; each has a request type and the next for its reply.
var servicesByType = [...]Service{
	ServiceMakeSession, ServiceRemoveSession, ServiceBatch, ServiceStat,
	ServiceAddTest, ServiceDebug, ServiceBRW, ServicePing,
}

// Portal returns the portal of the service's requests.
func (s Service) Portal() uint32 {
	if s >= ServiceBRW {
		return TestPortal
	}
	return ControlPortal
}

// Direction is the way that a brw test moves data, in the client's view.
type Direction uint32

// The directions.
const (
	Read  Direction = 1
	Write Direction = 2
)

// Check is how much of a brw payload holds the pattern.
type Check uint32

// The checks.
const (
	CheckNone    Check = 1
	CheckSimple  Check = 2
	CheckFull    Check = 3
	CheckDiscard Check = 4 // from releases after 2.17; means none
)

// The operations of a batch request.
const (
	BatchRun   = 1
	BatchStop  = 2
	BatchQuery = 3
)

// SessionID names a session by its console's NID and a stamp.
type SessionID struct{ NID, Stamp uint64 }

// NoSession is the id that a node without a session reports.
func NoSession() SessionID { return SessionID{math.MaxUint64, math.MaxUint64} }

// IsNone reports whether s names no session.
func (s SessionID) IsNone() bool { return s.NID == math.MaxUint64 }

// Console returns the NID of the session's console.
func (s SessionID) Console() nid.NID { return nid.FromShort(s.NID) }

// Name is a session's name, ended by a NUL.
type Name [32]byte

// NewName returns s, cut to fit.
func NewName(s string) (n Name) {
	copy(n[:len(n)-1], s)
	return n
}

func (n Name) String() string {
	text, _, _ := bytes.Cut(n[:], []byte{0})
	return string(text)
}

// BRW describes a bulk transfer.
type BRW struct {
	Direction Direction
	Check     Check
	Length    uint32 // in an add-test request without FeatureBulkBytes, pages
	Offset    uint32 // add test only
}

// Test is the body of an add-test request.
type Test struct {
	Service      Service
	Loop         uint32 // signed: negative is endless
	Concurrency  uint32
	Client       bool
	StopOnError  bool
	Destinations uint32
	// IsHeld is lnetd's extension. It has a client send from Source, and only to the NIDs that it is given.
	IsHeld bool
	Source uint64
}

// PortQuery names one of a node's NIDs, and a peer of it.
type PortQuery struct{ Port, Peer uint64 }

// Port is what an lnetd node says of one of its ports, and of its process. The counts wrap.
type Port struct {
	Firmware      Name
	MTU, MbitPerS uint32
	// Packets were sent. Losses counts TCP's retransmits, or an adapter's errors. Without such a count, Packets is 0 too.
	Packets, Losses uint32
	Bytes           uint64 // of payload, both ways
	// BusyMillis is CPU time without idle polling, and AsideMillis the part of it that is not bound to a connection's core.
	BusyMillis, AsideMillis uint32
	// Cores is how many the process may use, and is 0 from a stock node. The connections to the peer can use Lanes of them.
	Cores, Lanes uint32
}

// SelftestStats is the body of a stat reply.
type SelftestStats struct {
	Millis, ActiveBatches, Zombies, BRWErrors, PingErrors       uint32
	RPCErrors, RPCsSent, RPCsReceived, RPCsDropped, RPCsExpired uint32
	BulkGet, BulkPut                                            uint64
	Messages, MaxMessages, Errors                               uint32
	SendCount, RecvCount, RouteCount, DropCount                 uint32
	SendLength, RecvLength, RouteLength, DropLength             uint64
}

// Selftest is a request or reply. Its service says which of the later fields count.
type Selftest struct {
	Order    Order // set by Parse
	Version  uint32
	Service  Service
	IsReply  bool
	Features uint32

	ReplyID, BulkID uint64 // requests
	Status          uint32 // replies: 0 or an errno
	Session         SessionID
	Name            Name
	Force, Timeout  uint32

	Batch                              uint64
	Operation, Index, Argument, Active uint32

	Test Test
	BRW  BRW

	Magic, Sequence      uint32
	Seconds, Nanoseconds uint64

	Stats SelftestStats

	// Positional is lnetd's extension. A make-session reply offers it; a brw
	// request asks for the pattern that depends on position and on Seed.
	Positional bool
	Seed       uint64

	// OfPort is another extension. A debug request with it has a Query, and its reply a Port.
	OfPort bool
	Query  PortQuery
	Port   Port
}

// Put encodes m.
func (m *Selftest) Put(b *[SelftestSize]byte) {
	clear(b[:])
	le.PutUint32(b[:], selftestMagic)
	for i, s := range slices.Backward(servicesByType[:]) { // the tests' services come last
		if s == m.Service {
			b[8] = byte(2 * i)
			break
		}
	}
	if m.IsReply {
		b[8]++
	}
	m.visit(fields{b: b, write: true})
}

// Parse decodes b.
func (m *Selftest) Parse(b *[SelftestSize]byte) error {
	o, ok := orderOf(b[:], selftestMagic)
	if !ok {
		return ErrMagic
	}
	kind := o.u32(b[8:])
	if kind/2 >= uint32(len(servicesByType)) {
		return fmt.Errorf("unknown selftest message type %d", kind)
	}
	*m = Selftest{Order: o, Service: servicesByType[kind/2], IsReply: kind%2 == 1}
	m.visit(fields{b: b, order: o})
	return nil
}

// visit states each layout once, for both directions.
func (m *Selftest) visit(f fields) {
	f.u32(4, &m.Version)
	f.u32(20, &m.Features)
	if m.IsReply {
		m.visitReply(f)
		return
	}
	f.u64(24, &m.ReplyID)
	switch m.Service {
	case ServiceRemoveSession, ServiceStat:
		f.session(32, &m.Session)
	case ServiceDebug:
		f.session(32, &m.Session)
		f.mark(portMark, &m.OfPort)
		if m.OfPort {
			f.u64s(128, &m.Query.Port, &m.Query.Peer)
		}
	case ServiceMakeSession:
		f.session(32, &m.Session)
		f.u32(48, &m.Force)
		f.name(52, &m.Name)
	case ServiceBatch:
		f.session(32, &m.Session)
		f.u64(48, &m.Batch)
		f.u32s(56, &m.Operation, &m.Index, &m.Argument)
	case ServiceAddTest:
		m.visitAddTest(f)
	case ServiceBRW:
		f.u64(32, &m.BulkID)
		f.u32(40, (*uint32)(&m.BRW.Direction))
		f.u32(44, &m.BRW.Length)
		f.u32(48, (*uint32)(&m.BRW.Check))
		f.mark(positionalMark, &m.Positional)
		if m.Positional {
			f.u64(152, &m.Seed)
		}
	case ServicePing:
		f.u32(32, &m.Magic)
		f.u32(36, &m.Sequence)
		f.u64(40, &m.Seconds)
		f.u64(48, &m.Nanoseconds)
	}
}

func (m *Selftest) visitAddTest(f fields) {
	t, brw := &m.Test, &m.BRW
	f.u64(32, &m.BulkID)
	f.session(40, &m.Session)
	f.u64(56, &m.Batch)
	f.u32s(64, (*uint32)(&t.Service), &t.Loop, &t.Concurrency)
	f.flag(76, &t.Client)
	f.flag(77, &t.StopOnError)
	f.u32(78, &t.Destinations)
	f.mark(portMark, &t.IsHeld)
	if t.IsHeld {
		f.u64(152, &t.Source)
	}
	switch {
	case t.Service != ServiceBRW:
	case m.Features&FeatureBulkBytes != 0:
		f.u16(82, (*uint32)(&brw.Direction))
		f.u16(84, (*uint32)(&brw.Check))
		f.u32s(86, &brw.Length, &brw.Offset)
	default:
		f.u32s(82, (*uint32)(&brw.Direction), &brw.Length, (*uint32)(&brw.Check))
	}
}

func (m *Selftest) visitReply(f fields) {
	f.u32(24, &m.Status)
	if m.Service.Portal() == ControlPortal {
		f.session(28, &m.Session)
	}
	switch m.Service {
	case ServiceRemoveSession, ServiceAddTest, ServiceBRW:
	case ServiceMakeSession:
		f.u32(44, &m.Timeout)
		f.name(48, &m.Name)
		f.mark(positionalMark, &m.Positional)
	case ServiceDebug:
		f.u32(44, &m.Timeout)
		f.name(52, &m.Name)
		f.mark(portMark, &m.OfPort)
		if m.OfPort {
			m.Port.visit(f)
		}
	case ServiceBatch:
		f.u32(44, &m.Active)
	case ServicePing:
		f.u32(28, &m.Magic)
		f.u32(32, &m.Sequence)
	case ServiceStat:
		s := &m.Stats
		f.u32s(44, &s.Millis, &s.ActiveBatches, &s.Zombies, &s.BRWErrors, &s.PingErrors,
			&s.RPCErrors, &s.RPCsSent, &s.RPCsReceived, &s.RPCsDropped, &s.RPCsExpired)
		f.u64s(84, &s.BulkGet, &s.BulkPut)
		f.u32s(100, &s.Messages, &s.MaxMessages, &s.Errors, &s.SendCount, &s.RecvCount, &s.RouteCount, &s.DropCount)
		f.u64s(128, &s.SendLength, &s.RecvLength, &s.RouteLength, &s.DropLength)
	}
}

func (p *Port) visit(f fields) {
	f.name(84, &p.Firmware)
	f.u32s(116, &p.MTU, &p.MbitPerS, &p.Packets, &p.Losses, &p.BusyMillis, &p.AsideMillis)
	f.u16(140, &p.Cores)
	f.u16(142, &p.Lanes)
	f.u64(152, &p.Bytes)
}

// fields moves values into or out of a message.
type fields struct {
	b     *[SelftestSize]byte
	order Order
	write bool
}

func (f fields) flag(at int, v *bool) {
	if !f.write {
		*v = f.b[at] != 0
	} else if *v {
		f.b[at] = 1
	}
}

func (f fields) mark(mark uint64, v *bool) {
	const at = 144
	if !f.write {
		*v = f.order.u64(f.b[at:]) == mark
	} else if *v {
		le.PutUint64(f.b[at:], mark)
	}
}

func (f fields) u16(at int, v *uint32) {
	if f.write {
		le.PutUint16(f.b[at:], uint16(*v))
	} else {
		*v = uint32(f.order.u16(f.b[at:]))
	}
}

func (f fields) u32(at int, v *uint32) {
	if b := (*[4]byte)(f.b[at:]); f.write {
		le.PutUint32(b[:], *v)
	} else {
		*v = f.order.u32(b[:])
	}
}

func (f fields) u64(at int, v *uint64) {
	if b := (*[8]byte)(f.b[at:]); f.write {
		le.PutUint64(b[:], *v)
	} else {
		*v = f.order.u64(b[:])
	}
}

func (f fields) u32s(at int, values ...*uint32) {
	for i, v := range values {
		f.u32(at+4*i, v)
	}
}

func (f fields) u64s(at int, values ...*uint64) {
	for i, v := range values {
		f.u64(at+8*i, v)
	}
}

func (f fields) session(at int, s *SessionID) { f.u64s(at, &s.NID, &s.Stamp) }

func (f fields) name(at int, n *Name) {
	if f.write {
		copy(f.b[at:], n[:])
	} else {
		*n = NewName(Name(f.b[at:]).String())
	}
}

const destinationSize = 12

// AppendDestination appends an entry of a test's destination list.
func AppendDestination(b []byte, n nid.NID, pid uint32) []byte {
	return le.AppendUint32(le.AppendUint64(b, n.Short()), pid)
}

// DestinationsSize returns the length of a list of count destinations.
func DestinationsSize(count int) int { return count * destinationSize }

// Destination reads entry i of a test's destination list.
func (o Order) Destination(list []byte, i int) (nid.NID, uint32) {
	entry := list[i*destinationSize:]
	return nid.FromShort(o.u64(entry)), o.u32(entry[8:])
}
