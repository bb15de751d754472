package rdmasim

import (
	"time"

	"github.com/lnetd/lnetd/internal/base/quirks"
	"github.com/lnetd/lnetd/rdma"
)

// The codes of verbs and the CM that a device gives, and that the product only prints.
const (
	cqOverrun, qpFatal, qpAccessError rdma.AsyncType = 0, 1, 3
	rejectTimeout, rejectNoListener                  = 4, 8

	StatusRemoteAccess  rdma.Status = 10
	statusRetryExceeded rdma.Status = 12
	StatusNotReady      rdma.Status = 13
)

// Profile is the behaviour of a family of devices, as their drivers' sources give it. The zero value is an ideal device.
type Profile struct {
	Name string
	// These are what the device says of itself. They change nothing in its behaviour.
	Driver                        string
	SoftRoCE, IWARP, MellanoxOFED bool

	// NoWindows: making a memory window fails.
	NoWindows bool
	// NoSharedReceives: making a shared receive queue fails.
	NoSharedReceives bool
	// DeregisterTime is how long a deregistration waits. Several can wait at once.
	DeregisterTime time.Duration
	// CreateTime is how long the making of a queue pair waits. Several can wait at once.
	CreateTime time.Duration
	// PinTime is how long a registration of more than one message waits.
	PinTime time.Duration
	// RegisterCommands is how many commands to the firmware it takes to make and end a registration. A window takes WindowCommands.
	// They only count, in [Network.Commands]: virtual time cannot pass while others wait for a mutex that the caller holds.
	RegisterCommands, WindowCommands int
	// HasBacklog: a listener that leaves its backlog of requests unread has further ones rejected.
	HasBacklog bool
	// NoInline: no LNet message fits the room for inline data.
	NoInline bool
	// CleansCompletions: a queue pair that stops flushes the shared receive buffer that it was about to fill,
	// a moment later, and destroying it deletes its completions that have not been polled.
	CleansCompletions bool
	// NoLastReceiveEvent: a queue pair on a shared receive queue raises no event when it has stopped.
	NoLastReceiveEvent bool
	// NoReceiverRetry: a message that finds no receive buffer ends its connection.
	NoReceiverRetry bool
	// OverTCP: the handshake is iWARP's. See iwarp.go.
	OverTCP bool
}

// The families. Soft-RoCE's faults under packet loss are not simulated: the lab has the real ones.
var (
	MLX5   = Profile{Name: "mlx5", Driver: "mlx5_core", RegisterCommands: 1, WindowCommands: 1, HasBacklog: true, CleansCompletions: true}
	HFI1   = Profile{Name: "hfi1", Driver: "hfi1", HasBacklog: true, NoInline: true, NoWindows: true, DeregisterTime: 20 * time.Millisecond}
	BnxtRE = Profile{Name: "bnxt_re", Driver: "bnxt_en", RegisterCommands: 3, HasBacklog: true, NoInline: true, NoWindows: true, CleansCompletions: true}
	IWARP  = Profile{Name: "iwarp", IWARP: true, NoInline: true, NoWindows: true, NoSharedReceives: true, NoReceiverRetry: true, OverTCP: true}
	RXE    = Profile{Name: "rxe", SoftRoCE: true, HasBacklog: true, NoLastReceiveEvent: true}

	Profiles = []Profile{MLX5, HFI1, BnxtRE, IWARP, RXE}
)

// SetProfile makes all of the network's devices, present and future, of one family. Call it before any is opened.
func (n *Network) SetProfile(p Profile) {
	n.locked(func() { n.profile = p })
}

func (d *device) Info() rdma.DeviceInfo {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	p := &d.net.profile
	return rdma.DeviceInfo{
		Name: d.adapter.key.Name, Kind: quirks.Kind{Driver: p.Driver, SoftRoCE: p.SoftRoCE, IWARP: p.IWARP, MellanoxOFED: p.MellanoxOFED},
		MaxCQEntries: 1<<22 - 1, MaxQPEntries: 16384,
	}
}
