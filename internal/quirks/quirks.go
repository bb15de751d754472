// Package quirks is the one table of the ways in which RDMA devices misbehave, and of what lnetd does about each.
package quirks

import "strings"

// Quirks is what one kind of device gets wrong. The zero value is a device that gets nothing wrong.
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
}

// Of returns the quirks of Soft-RoCE, or of any other device.
func Of(softRoCE bool) Quirks {
	if softRoCE {
		return Quirks{SlowDestroy: true, LossBreaksWindows: true, ReplaysBinds: true, HangsOnLinkLoss: true}
	}
	return Quirks{}
}

// IsSoftRoCE recognises the rxe driver by a device's node description or vendor. The device's name is the administrator's choice.
func IsSoftRoCE(description string, vendor uint32) bool {
	return strings.HasPrefix(description, "rxe") || vendor == 0xFFFFFF
}
