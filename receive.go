package lnet

import (
	"fmt"

	"github.com/lnetd/lnetd/internal/portals"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// admitLocked makes the message for an incoming header, and says why to drop it if that is clear already.
func (ni *netIf) admitLocked(from Process, way lnd.Way, h *lnd.Header) (m *message, foreign bool, cause DropCause, err error) {
	n := ni.node
	if from.IsUser() {
		h.Src = from
	}
	foreign = ni != n.loopback && h.Dst.NID != ni.nid
	if foreign && (h.Dst.NID.Net() == ni.nid.Net() || n.isLocalLocked(h.Dst.NID)) {
		return nil, foreign, "", lnd.Misaddressed.Because(fmt.Errorf("a message for %v arrived at %v", h.Dst.NID, ni.nid))
	}
	m = n.newMessageLocked(ni, nil, from, h, receiving)
	if ni != n.loopback {
		peer, full := n.senderLocked(from.NID, way)
		if full != nil {
			return m, foreign, DropOverloaded, nil
		}
		m.setLink(ni, ni.linkLocked(peer))
		if !from.IsUser() {
			m.link.hear(n.clock.now)
		}
	}
	switch relayed := m.link != nil && h.Src.NID != from.NID; {
	case n.closed:
		cause = DropClosed
	case !h.Src.NID.IsValid() || relayed && !n.allowsLocked(h.Src.NID):
		cause = DropNotAllowed
	case relayed && n.config.Tunables.DropAsymmetricRoute && !n.hasNetLocked(h.Src.NID.Net()) && !n.isRouteBackLocked(h.Src.NID.Net(), m.link.peer):
		cause = DropAsymmetric
	case len(n.faults) > 0:
		if f := n.faultLocked(m); f != nil && f.Delay > 0 {
			m.notBefore = n.clock.after(f.Delay)
			m.parkLocked()
		} else if f != nil {
			cause = DropFault
		}
	}
	return m, foreign, cause, nil
}

// Receive implements [lnd.Host].
func (ni *netIf) Receive(from Process, way lnd.Way, h *lnd.Header) (*lnd.Message, error) {
	n := ni.node
	n.mu.Lock()
	m, foreign, cause, err := ni.admitLocked(from, way, h)
	switch {
	case err != nil:
		n.mu.Unlock()
		return nil, err
	case cause != "":
	case foreign:
		cause = n.acceptTransitLocked(m)
	case h.Type == lnd.Put:
		cause = n.acceptPutLocked(m)
	case h.Type != lnd.Get:
		cause = n.acceptResponseLocked(m)
	case checkQueueLocked(m.link) != nil:
		cause = DropOverloaded
	default:
		cause = n.acceptGetLocked(m)
	}
	if cause != "" {
		n.dropLocked(m, cause)
		n.mu.Unlock()
		return nil, nil
	}
	if foreign || h.Type != lnd.Get {
		n.mu.Unlock()
		return &m.Message, nil
	}
	ready := n.replyLocked(m)
	n.mu.Unlock()
	ready.submit()
	return nil, nil
}

// replyLocked turns a GET's own message into its REPLY.
func (n *Node) replyLocked(m *message) *message {
	n.countLocked(m, lnd.Result{})
	m.role, m.Header = sending, n.responseTo(&m.Header, lnd.Reply)
	m.Header.Length = uint32(len(m.Data))
	if m.notBefore == 0 {
		return m.takeCreditsLocked()
	}
	m.parks, m.progress, m.deadline = 0, delayed, m.notBefore+n.clock.after(n.config.Timeout)-n.clock.now
	m.Parked.Store(false)
	return nil
}

// ServeGet implements [lnd.Host].
func (ni *netIf) ServeGet(from Process, way lnd.Way, h *lnd.Header) (*lnd.Message, error) {
	n := ni.node
	n.mu.Lock()
	defer n.mu.Unlock()
	m, foreign, cause, err := ni.admitLocked(from, way, h)
	switch {
	case err != nil:
		return nil, err
	case cause != "":
	case foreign: // its sink is of no use beyond this connection
		cause = DropNoRoute
	default:
		cause = n.acceptGetLocked(m)
	}
	if cause != "" {
		n.dropLocked(m, cause)
		return nil, nil
	}
	m.role = serving
	return &m.Message, nil
}

func (n *Node) responseTo(h *lnd.Header, kind lnd.Type) lnd.Header {
	return lnd.Header{Dst: h.Src, Src: Process{NID: h.Dst.NID, PID: n.pid}, Type: kind, Handle: h.Handle}
}

func isPing(h *lnd.Header) bool {
	return h.Portal == wire.PingPortal && h.MatchBits == wire.PingMatchBits
}

func (n *Node) acceptPutLocked(m *message) DropCause {
	h := &m.Header
	if isPing(h) {
		m.role, m.Data = learning, make([]byte, min(h.Length, wire.MaxPingSize))
		return ""
	}
	d := n.findBufferLocked(h)
	switch {
	case d != nil || h.Portal >= portals.Count || !n.portals[h.Portal].lazy:
		return m.placeLocked(d)
	case !n.backlog.reserve(h.Length):
		return DropOverloaded
	}
	m.role, m.Data = holding, make([]byte, h.Length)
	return ""
}

func (n *Node) acceptGetLocked(m *message) DropCause {
	h := &m.Header
	if isPing(h) {
		rest := n.pingBuffer[min(h.Offset, uint32(len(n.pingBuffer))):]
		m.Data = rest[:min(h.Count, uint32(len(rest)))]
		return ""
	}
	return m.placeLocked(n.findBufferLocked(h))
}

// acceptResponseLocked finds the operation by its handle alone, as LNet does.
func (n *Node) acceptResponseLocked(m *message) DropCause {
	h := &m.Header
	kind, length := EventFetched, h.Length
	if h.Type == lnd.Ack {
		kind, length = EventSent, h.Count
	}
	d := n.findLocked(h.Handle.Object)
	if d == nil || h.Handle.Instance != n.instance || d.kind != kind || !d.open {
		return DropStale
	}
	if uint64(length) > uint64(len(d.buffer)) {
		return DropNoRoom
	}
	d.shut()
	d.busy++
	d.length, m.descriptor, m.Data = int(length), d, d.buffer[:h.Length]
	return ""
}

// arrivedLocked acts on an incoming message that has ended. It returns an ACK, if one can go now.
func (n *Node) arrivedLocked(m *message, err error) *message {
	h := &m.Header
	switch {
	case m.role == holding && err == nil:
		n.holdLocked(m)
		return nil
	case m.role == holding:
		n.backlog.release(h.Length)
	case m.role == learning && err == nil:
		n.pushedLocked(m)
	}
	if err != nil || h.Type != lnd.Put || h.Handle == lnd.NoAck() || m.descriptor != nil && m.descriptor.noAck || checkQueueLocked(m.link) != nil {
		return nil
	}
	header := n.responseTo(h, lnd.Ack)
	header.MatchBits, header.Count = h.MatchBits, uint32(len(m.Data))
	return n.newMessageLocked(m.ni, m.link, m.Hop, &header, sending).takeCreditsLocked()
}
