package lnet

import (
	"fmt"

	"github.com/lnetd/lnetd/internal/portals"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// admitLocked makes the message for an incoming header. It is nil if that is not for this node.
func (ni *netIf) admitLocked(from Process, h *lnd.Header) (*message, error) {
	n := ni.node
	if from.IsUser() {
		h.Src = from
	}
	foreign := ni != n.loopback && h.Dst.NID != ni.nid
	if foreign && (h.Dst.NID.Net() == ni.nid.Net() || n.isLocal(h.Dst.NID)) {
		return nil, fmt.Errorf("a message for %v arrived at %v", h.Dst.NID, ni.nid)
	}
	m := n.newMessageLocked(ni, from, h, receiving)
	var full error
	if ni != n.loopback {
		m.peer, full = n.peers.Get(from.NID)
	}
	if foreign || full != nil || n.closed || !h.Src.NID.IsValid() {
		n.dropLocked(m)
		return nil, nil
	}
	return m, nil
}

// Receive implements [lnd.Host].
func (ni *netIf) Receive(from Process, h *lnd.Header) (*lnd.Message, error) {
	n := ni.node
	n.mu.Lock()
	m, err := ni.admitLocked(from, h)
	if m == nil {
		n.mu.Unlock()
		return nil, err
	}
	var taken bool
	switch h.Type {
	case lnd.Put:
		taken = n.acceptPutLocked(m)
	case lnd.Get:
		taken = checkQueueLocked(m.peer) == nil && n.acceptGetLocked(m)
	case lnd.Ack, lnd.Reply:
		taken = n.acceptResponseLocked(m)
	}
	if !taken {
		n.dropLocked(m)
		n.mu.Unlock()
		return nil, nil
	}
	if h.Type != lnd.Get {
		n.mu.Unlock()
		return &m.Message, nil
	}
	// The GET's own message carries the REPLY.
	n.countLocked(m, lnd.Result{})
	m.role, m.Header = sending, n.responseTo(h, lnd.Reply)
	m.Header.Length = uint32(len(m.Data))
	ready := m.takeCreditsLocked()
	n.mu.Unlock()
	ready.submit()
	return nil, nil
}

// ServeGet implements [lnd.Host].
func (ni *netIf) ServeGet(from Process, h *lnd.Header) (*lnd.Message, error) {
	n := ni.node
	n.mu.Lock()
	defer n.mu.Unlock()
	m, err := ni.admitLocked(from, h)
	if m == nil {
		return nil, err
	}
	if !n.acceptGetLocked(m) {
		n.dropLocked(m)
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

func (n *Node) acceptPutLocked(m *message) bool {
	h := &m.Header
	if isPing(h) {
		m.role, m.Data = learning, make([]byte, min(h.Length, wire.MaxPingSize))
		return true
	}
	if d := n.findBufferLocked(h); d != nil {
		return m.placeLocked(d)
	}
	if h.Portal < portals.Count && n.portals[h.Portal].lazy && n.backlog.reserve(h.Length) {
		m.role, m.Data = holding, make([]byte, h.Length)
		return true
	}
	return false
}

func (n *Node) acceptGetLocked(m *message) bool {
	h := &m.Header
	if isPing(h) {
		rest := n.pingBuffer[min(h.Offset, uint32(len(n.pingBuffer))):]
		m.Data = rest[:min(h.Count, uint32(len(rest)))]
		return true
	}
	d := n.findBufferLocked(h)
	return d != nil && m.placeLocked(d)
}

// acceptResponseLocked finds the operation by its handle alone, as LNet does.
func (n *Node) acceptResponseLocked(m *message) bool {
	h := &m.Header
	kind, length := EventFetched, h.Length
	if h.Type == lnd.Ack {
		kind, length = EventSent, h.Count
	}
	d := n.findLocked(h.Handle.Object)
	if d == nil || h.Handle.Instance != n.instance || d.kind != kind || !d.open || uint64(length) > uint64(len(d.buffer)) {
		return false
	}
	d.shut()
	d.busy++
	d.length, m.descriptor, m.Data = int(length), d, d.buffer[:h.Length]
	return true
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
		n.pushedLocked(h.Src, m.Data)
	}
	if err != nil || h.Type != lnd.Put || h.Handle == lnd.NoAck() || m.descriptor != nil && m.descriptor.noAck || checkQueueLocked(m.peer) != nil {
		return nil
	}
	header := n.responseTo(h, lnd.Ack)
	header.MatchBits, header.Count = h.MatchBits, uint32(len(m.Data))
	ack := n.newMessageLocked(m.ni, m.Hop, &header, sending)
	ack.peer = m.peer
	return ack.takeCreditsLocked()
}
