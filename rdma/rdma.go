// Package rdma is a small interface to the RDMA connection manager and verbs,
// for InfiniBand, RoCE and iWARP devices. It knows nothing of LNet.
//
// [Open] returns the real implementation. It drives the connection manager
// through the kernel's device and loads libibverbs at run time.
package rdma

import (
	"net/netip"
	"time"
	"unsafe"

	"github.com/lnetd/lnetd/internal/base/quirks"
)

// Fabric is one channel to the connection manager (CM).
type Fabric interface {
	// NewID creates an id whose events carry token, which must not be 0.
	NewID(token uint64) (ID, error)
	// NextEvent waits for an event. After Close it returns an error.
	NextEvent() (CMEvent, error)
	// OpenDevice opens the device that an id is bound to.
	OpenDevice(DeviceKey) (Device, error)
	Close() error
}

// ID is one end of a connection, or a listener. It must not be used after Destroy.
//
// On iWARP, Connect may wait for TCP, and the destroy of an id or its queue pair for the end of its handshake.
// The ids of [Open] have a method Interrupt(), which makes a Connect that waits, or a later one, fail at once.
type ID interface {
	// Bind takes a local address. With shared, other outgoing ids may take the same port.
	Bind(local netip.AddrPort, shared bool) error
	Listen(backlog int) error
	// SetPath comes before ResolveRoute, Listen or Accept.
	SetPath(Path) error
	ResolveAddr(local netip.Addr, remote netip.AddrPort, timeout time.Duration) error
	ResolveRoute(timeout time.Duration) error
	Binding() (Binding, error)
	// Init readies a new queue pair to take receives.
	Init(QP) error
	Connect(qp QP, privateData []byte) error
	// Establish completes a connect after [ConnectResponse].
	Establish(QP) error
	// Accept answers a [ConnectRequest]. Later events carry token.
	Accept(token uint64, qp QP, privateData []byte) error
	Reject(privateData []byte) error
	// Notify tells the CM that data has arrived, in case the handshake's last packet was lost.
	Notify() error
	Disconnect() error
	Destroy() error
}

// Path holds the settings of a connection that show on the wire.
type Path struct {
	// TOS is the traffic class, if HasTOS. On RoCE the dialer's counts for both directions.
	TOS    uint8
	HasTOS bool
	// Retries is how often an unacknowledged packet is sent again, up to 7. The dialer's counts for both directions.
	Retries uint8
	// NotReadyRetries is how often the peer tries again when this side has no receive buffer. 7 is for ever.
	NotReadyRetries uint8
}

// DefaultPath returns the path of an id for which none is set. Its values are Lustre's.
func DefaultPath() Path { return Path{Retries: 5, NotReadyRetries: 6} }

// DeviceKey names a device. The zero value names none.
type DeviceKey struct {
	Name string // if set, it decides alone

	// The CM knows a device only by these.
	isFromCM bool
	index    uint32
	guid     uint64
}

// Binding is what an id is bound to.
type Binding struct {
	Device        DeviceKey
	Local, Remote netip.AddrPort
	Port          uint8 // of the device, from 1
}

// Device is an open device with one protection domain. Close it last.
type Device interface {
	Info() DeviceInfo
	// Register pins b, which the caller keeps alive until Deregister.
	Register(b []byte, access Access) (MR, error)
	Deregister(MR) error
	// NewWindow makes a type 2 memory window. Only trying shows whether a device can: some claim to, and cannot.
	NewWindow() (Window, error)
	FreeWindow(Window) error
	// NewCQ makes a completion queue. Its interrupt is a completion vector, from 0, modulo the number that the device has.
	NewCQ(entries, vector int) (CQ, error)
	NewSRQ(entries int) (SRQ, error)
	NewQP(QPConfig) (QP, error)
	// WatchEvents calls handle for each asynchronous event, and returns nil once the device is closed.
	// The object that an event names is not destroyed before handle has returned.
	WatchEvents(handle func(AsyncEvent)) error
	Close() error
}

// DeviceInfo holds what was probed when a device was opened.
type DeviceInfo struct {
	quirks.Kind
	Name         string
	MaxCQEntries int
	MaxQPEntries int
}

// Access is a set of rights to registered memory. Local reads are always allowed; remote reads never.
type Access uint32

// The rights. RemoteWrite and WindowBind need LocalWrite.
const (
	LocalWrite  Access = 1 << 0
	RemoteWrite Access = 1 << 1
	WindowBind  Access = 1 << 4
	// Relaxed lets a transfer's bytes cross PCIe in any order, which is safe since none is read before its completion.
	// It is for lasting registrations: on some mlx5 adapters it bypasses the cache of keys, which one for a single transfer needs.
	Relaxed Access = 1 << 20
)

// MR is registered memory.
type MR struct {
	Handle     uintptr
	LKey, RKey uint32
}

// Window gives one queue pair's peer access to part of an [MR].
type Window struct {
	Handle uintptr
	Key    uint32
}

// Next returns w with the key for its next bind. Keys repeat after 256 binds.
func (w Window) Next() Window { return Window{w.Handle, w.Key&^0xFF | (w.Key+1)&0xFF} }

// Addr returns the address of b's first byte, as work requests need it.
func Addr(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// CQ is a completion queue.
type CQ interface {
	// Poll fills into with waiting completions and returns their number.
	Poll(into []Completion) (int, error)
	// Watch calls drain whenever there may be completions, and after Wake, until
	// drain returns false. Drain polls until it finds fewer than it has room for.
	// After an error Watch may be called again.
	Watch(drain func() bool) error
	Wake()
	// Destroy must follow the end of Watch and of all its queue pairs.
	Destroy() error
}

// SRQ is a receive queue that many queue pairs share. While it is empty, their peers wait and retry.
type SRQ interface {
	PostRecv([]RecvWR) error
	// Destroy must follow the end of all its queue pairs.
	Destroy() error
}

// QPConfig describes a queue pair.
type QPConfig struct {
	CQ              CQ
	Sends, Receives int
	SRQ             SRQ // if set, it takes the place of the queue pair's own receives
}

// QP is a reliable-connected queue pair. Posts to it must not overlap.
type QP interface {
	// Number names it in completions, until it is destroyed.
	Number() uint32
	// Inline is the longest SEND that PostSend copies, so that its memory is free again at once.
	Inline() int
	PostSend([]SendWR) error
	PostRecv([]RecvWR) error
	// Stop puts it in the error state, which flushes its work requests.
	Stop() error
	// Destroy returns once the device can no longer touch memory on its behalf.
	Destroy() error
}

// Opcode is what a [SendWR] does.
type Opcode uint8

// The opcodes, with the values that verbs gives them.
const (
	OpWrite      Opcode = 0
	OpSend       Opcode = 2
	OpInvalidate Opcode = 7 // ends the bind whose key is RKey
	OpBind       Opcode = 8 // opens Addr and Length of MR for remote write, through Window under RKey
)

// SendWR is a work request for the send queue.
type SendWR struct {
	ID         uint64
	Addr       uint64
	RemoteAddr uint64
	Window, MR uintptr
	Length     uint32
	LKey, RKey uint32
	Op         Opcode
	Signal     bool // report success too
}

// RecvWR is a receive buffer.
type RecvWR struct {
	ID, Addr     uint64
	Length, LKey uint32
}

// Completion is the outcome of a work request.
type Completion struct {
	ID     uint64
	Status Status // 0 is success
	Length uint32 // bytes received
	QP     uint32
	Vendor uint32 // the device's own code for an error, or 0
}
