// Package quirks is the one table of the ways in which RDMA devices differ, and of what lnetd does about each.
// It holds only what cannot be found out by trying. Memory windows and shared receive queues are tried.
package quirks

import "strings"

// Quirks is what one kind of device needs. The zero value is a device that needs nothing.
type Quirks struct {
	// SlowDestroy: destroying a queue pair waits up to 50 s for packets that are stuck on a dead or
	// paused link. Package rdma resets the queue pair, and leaves the rest to its async destroyer.
	SlowDestroy bool
	// LossBreaksWindows: memory windows that are bound for each transfer fail under packet loss.
	// The o2ib driver's automatic key mode registers each sink instead.
	LossBreaksWindows bool
	// ReplaysBinds: after packet loss the send queue runs a bind again, if an earlier request was still
	// unacknowledged. The o2ib driver binds a bounce buffer's window only on an empty send queue.
	ReplaysBinds bool
	// HangsOnLinkLoss: a send that finds the link down, behind one that is unacknowledged, stops the send queue for good.
	// No completion or change of state says so. The o2ib driver closes such a connection when the link goes down.
	HangsOnLinkLoss bool
	// NoLastReceiveEvent: a stopped queue pair on a shared receive queue raises no LAST_WQE_REACHED.
	// The o2ib driver does not wait for one.
	NoLastReceiveEvent bool
	// SlowKeys: making and ending a registration for one transfer takes longer than a copy.
	// The o2ib driver copies through staging buffers that stay registered.
	SlowKeys bool
	// SlowDeregister: each deregistration waits for an RCU grace period, some 20 ms. The o2ib driver frees memory in the background.
	SlowDeregister bool
	// NoReceiverRetry: a message that finds no receive buffer ends its connection.
	// The o2ib driver gives each connection its own buffers, even if shared ones were asked for.
	NoReceiverRetry bool
	// BlockingHandshake: a connect can wait for TCP, and a destroy for the end of a handshake.
	// Package conn makes those calls on goroutines of their own.
	BlockingHandshake bool
	// SlowResend: the CM sends a lost packet of a handshake again only after 19 s, and not after 4 to 6.
	// Package conn waits for that.
	SlowResend bool
}

// Kind is what tells devices apart.
type Kind struct {
	Driver          string // the kernel's, such as mlx5_core. A software device has none
	SoftRoCE, IWARP bool
	MellanoxOFED    bool // the kernel's RDMA stack is that of MLNX_OFED or DOCA
}

// Quirks returns what a device of this kind needs.
func (k Kind) Quirks() Quirks {
	q := ofDriver(k)
	q.SlowResend = k.MellanoxOFED
	return q
}

func ofDriver(k Kind) Quirks {
	switch {
	case k.SoftRoCE:
		return Quirks{SlowDestroy: true, LossBreaksWindows: true, ReplaysBinds: true, HangsOnLinkLoss: true, NoLastReceiveEvent: true}
	case k.IWARP:
		return Quirks{NoReceiverRetry: true, BlockingHandshake: true}
	case k.Driver == "hfi1", k.Driver == "ib_qib": // both are built on rdmavt
		return Quirks{SlowKeys: true, SlowDeregister: true}
	case k.Driver == "bnxt_en": // it has no windows, and a registration takes three commands to its firmware
		return Quirks{SlowKeys: true}
	}
	return Quirks{}
}

// IsSoftRoCE recognises the rxe driver by a device's node description or vendor. The device's name is the administrator's choice.
func IsSoftRoCE(description string, vendor uint32) bool {
	return strings.HasPrefix(description, "rxe") || vendor == 0xFFFFFF
}
