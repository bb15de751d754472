package engine

// Portal 0: the pings that this node answers, and the pushes that it takes.

import (
	"time"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

func isPing(h *wire.Header) bool {
	return h.Portal == wire.PingPortal && h.MatchBits == wire.PingMatchBits
}

// noteSideAlive records that another node has reached the interface with a ping, for this node or through it.
func (a *arrival) noteSideAlive() {
	ni, e := a.lane.ni, a.lane.partition.engine
	if t := e.Topology(); !t.Routing || t.IsSelf(a.Header.Src.NID) {
		return
	}
	ni.Pinged.Advance(e.Clock.Read())
	if ni.sideUpReply.Load() != nil {
		e.notify(Notice{Subject: Subject{Kind: SidePinged, Local: &ni.Local}})
	}
}

// SetSideUpReply sets the answer to pings while the interface's net is reported down because nothing arrives there.
// That answer shows the net as up, since the ping itself brings it back. nil restores the usual answer.
func (ni *LocalNI) SetSideUpReply(description []byte) {
	if description == nil {
		ni.sideUpReply.Store(nil)
	} else {
		ni.sideUpReply.Store(&description)
	}
}

// answerPing returns the part of the node's description that a ping asks for.
func (a *arrival) answerPing() []byte {
	a.notePinger()
	whole, h := a.lane.partition.engine.PingBuffer(), a.Header
	if sideUpReply := a.lane.ni.sideUpReply.Load(); sideUpReply != nil {
		whole = *sideUpReply
	}
	rest := whole[min(h.Offset, uint32(len(whole))):]
	return rest[:min(h.Count, uint32(len(rest)))]
}

// notePinger records that a neighbour is being told the node's state. A node beyond a router is made known, so that its push is taken.
func (a *arrival) notePinger() {
	e, link, from := a.lane.partition.engine, a.lane.link, a.Header.Src
	switch {
	case link == nil, from.IsUser():
		return
	case from.NID == a.From.NID:
		noteCheck(&link.Remote.State, relianceOf(a.Header.Handle), e.Clock.Read(), e.Topology().CheckPeriod())
	case !e.Topology().IsSelf(from.NID):
		if _, err := e.Peers.GetUnverified(from.NID, nil); err != nil {
			e.limitReached(PeerTableLimit, from.NID)
		}
	}
}

// noteCheck records a neighbour's ping. An lnetd node states its reliance with each check of a gateway, so its other pings
// do not count, until it has made no check for a whole period.
func noteCheck(s *netstate.State, stated netstate.Reliance, now, period time.Duration) {
	statesReliance := netstate.Reliance(s.Reliance.Load()) != netstate.Unstated && now-s.Pinged.Time() < period
	if stated == netstate.Unstated && statesReliance {
		return
	}
	s.Reliance.Store(uint32(stated))
	s.Pinged.Advance(now)
}

func (a *arrival) acceptPush() *inbound {
	a.resendClass = pingOrPush
	m := a.newInbound()
	m.Owner, m.Data = (*push)(m), make([]byte, min(a.Header.Length, wire.MaxPingSize))
	return m
}

// push is an inbound PUT in which a peer describes itself.
type push inbound

// Done implements [lnd.Owner].
func (p *push) Done(result lnd.Result, _ *lnd.Batch) {
	m := (*inbound)(p)
	l, hop, h, data := m.lane, m.Hop, m.Header, m.Data
	m.blame(&result, false)
	m.release(result, countReceived)
	if result.Err != nil {
		return
	}
	acknowledge := func() { l.acknowledge(hop, &h, len(data), nil) }
	e := l.partition.engine
	peer := e.Peers.Find(h.Src.NID)
	if peer == nil || l.link == nil || h.Src.IsUser() {
		acknowledge()
		return
	}
	e.notify(Notice{Subject: Subject{Kind: Pushed, Link: l.link, Peer: peer}, Data: data, Ack: acknowledge})
}
