package monitor

// A router's sides are the nets that it joins. A side can be cut off although its carrier is up. The router then reports
// its interfaces there as down, and the clients on the other nets take another router. It knows of a cut in two ways:
//
//   - Nothing arrives there, and the neighbours that it pings give no sign of life. That takes seconds.
//   - No node has pinged it there for a whole check period, as every client should. A kernel knows only this way.

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// A side is looked at in steps of a fifth of the path timeout. After quietSteps without an arrival, one neighbour is pinged.
// Each further step adds maxLinksAtOnce, and after askSteps the side is cut off.
const stepsPerTimeout, quietSteps, askSteps = 5, 3, 3

var (
	errUnpinged = errors.New("no node has pinged this router on that net lately")
	errCutOff   = errors.New("nothing arrives on that net, and no neighbour there answers: this router is cut off from it, or they are all down")
)

type sides struct {
	timer sched.Timer
	byNet map[nid.Net]*side
}

// side is the state of one net. Its times are on the engine's clock.
type side struct {
	since   time.Duration // when the node began to route there
	alive   time.Duration // when a neighbour's host last showed that packets pass, although its LNet sent nothing
	asked   []*netstate.Link
	askedAt time.Duration
	down    error
}

// checkSides finds the nets that are cut off. The caller then calls describeSelf, to tell the peers.
func (m *Monitor) checkSides() {
	t, now := m.Engine.Topology(), m.Engine.Clock.Read()
	earlier, next := m.sides.byNet, t.CheckPeriod()
	m.sides.byNet = map[nid.Net]*side{}
	m.stopTimer(&m.sides.timer)
	for _, local := range t.Locals {
		if !t.Routing {
			local.SideDown.Store(nil)
			continue
		}
		net := local.NID.Net()
		if m.sides.byNet[net] == nil {
			m.sides.byNet[net] = cmp.Or(earlier[net], &side{since: now})
			next = min(next, m.checkSide(net, m.sides.byNet[net], now))
		}
		local.SideDown.Store(m.sides.byNet[net].down)
	}
	if t.Routing {
		m.after(&m.sides.timer, next, m.reviewSides)
	}
}

func (m *Monitor) reviewSides() {
	m.checkSides()
	m.describeSelf()
}

// checkSide returns the time until the side needs its next look.
func (m *Monitor) checkSide(net nid.Net, s *side, now time.Duration) (next time.Duration) {
	t := m.Engine.Topology()
	pinged, heard := s.since, max(s.since, s.alive)
	var locals []*netstate.Local
	for _, local := range t.Locals {
		if local.NID.Net() == net {
			locals = append(locals, local)
			pinged, heard = max(pinged, local.Pinged.Time()), max(heard, local.Pinged.Time(), local.Heard.Time())
		}
	}
	step := t.Tunables.PathTimeout / stepsPerTimeout
	if heard >= s.askedAt-sched.Tick { // an arrival is stamped with the last tick
		s.asked = nil
	}
	if next = heard + quietSteps*step - now; next <= 0 {
		m.askNeighbours(locals, s, now)
		next = step
	}

	var down error
	if left := pinged + t.CheckPeriod() - now; left > 0 {
		next = min(next, left)
	} else {
		down = errUnpinged
	}
	if len(s.asked) > 0 && now-s.askedAt >= askSteps*step {
		down = errCutOff
	}
	m.logSide(net, s.down, down)
	s.down = down
	return next
}

// askNeighbours pings more of a quiet side's neighbours, unless one that it has asked shows that packets pass.
func (m *Monitor) askNeighbours(locals []*netstate.Local, s *side, now time.Duration) {
	s.asked = slices.DeleteFunc(s.asked, isGone)
	if i := slices.IndexFunc(s.asked, m.hostIsUp); i >= 0 {
		s.asked[i].Local.LastHeard.CompareAndSwap(s.asked[i], nil) // so that a node that has left is not dialed again
		s.alive, s.asked = now, nil
		return
	}
	if errors.Is(s.down, errCutOff) && len(s.asked) > 0 {
		s.asked = append(s.asked[1:], s.asked[0]) // one at a time is enough to see the side come back
		m.probe(s.asked[0])
		return
	}
	most := len(s.asked) + maxLinksAtOnce
	if len(s.asked) == 0 {
		s.askedAt, most = now, 1
	}
	for _, local := range locals {
		if last := local.LastHeard.Load(); last != nil && !isGone(last) && len(s.asked) < most && !slices.Contains(s.asked, last) {
			s.asked = append(s.asked, last)
		}
	}
	for _, local := range locals {
		if len(s.asked) < most {
			s.asked = append(s.asked, m.pickNeighbours(local, s.asked, most-len(s.asked))...)
		}
	}
	for _, l := range s.asked {
		m.ask(l)
	}
}

// ask pings a neighbour. If an earlier ping has left and is unanswered, it sends another, since only a fresh acknowledgement shows that packets still pass.
func (m *Monitor) ask(l *netstate.Link) {
	if m.pingsOf(l).probe == nil {
		m.probe(l)
	} else if sending, _ := l.Load(); sending == 0 && l.Status().Connected() {
		m.pingBeside(l, false)
	}
}

// pickNeighbours returns some connected links at random, since neighbours with adjacent NIDs fail together.
func (m *Monitor) pickNeighbours(local *netstate.Local, except []*netstate.Link, most int) []*netstate.Link {
	links := slices.DeleteFunc(m.linksFrom(local), func(l *netstate.Link) bool {
		return !l.Works() || m.isToSelf(l) || slices.Contains(except, l)
	})
	rand.New(m.world).Shuffle(len(links), func(i, j int) { links[i], links[j] = links[j], links[i] })
	return links[:min(most, len(links))]
}

// hostIsUp reports whether the host of a neighbour that has not answered its ping is there: it refuses a dial, or acknowledges packets.
func (m *Monitor) hostIsUp(l *netstate.Link) bool {
	status := l.Status()
	if failure, ok := errors.AsType[*lnd.ConnError](status.Failure); ok {
		hadNoAnswer := slices.Contains([]lnd.Fault{lnd.FaultNoAnswer, lnd.FaultUnreachable, lnd.FaultNoRoute, lnd.FaultFiltered}, failure.Fault)
		return failure.Stage != lnd.StageEstablished && failure.Stage != lnd.StageLocal && !hadNoAnswer
	}
	if driver, isTCP := socketsOf(l); isTCP {
		return driver.KeepAlive(peerOf(l), m.Engine.Topology().Tunables.PathTimeout/stepsPerTimeout+recentAck)
	}
	sending, _ := l.Load() // an RDMA send ends only with the acknowledgement of the peer's adapter
	return status.Connected() && sending == 0
}

func (m *Monitor) logSide(net nid.Net, was, down error) {
	switch {
	case down != nil && was == nil:
		m.log.Warn("reporting a net as down", zap.Stringer("net", net), zap.Error(down))
	case down == nil && was != nil:
		m.log.Info("reporting a net as up", zap.Stringer("net", net))
	}
}

// prepareSideUpReplies gives each interface on a net that is reported down a ping reply that shows the net as up.
// The first ping brings the net back. If its answer said "down", the sender would avoid this router until its next ping.
func (m *Monitor) prepareSideUpReplies(self wire.Ping) {
	locals := m.Engine.Topology().Locals
	for _, local := range locals {
		ni, net := local.Host.(*engine.LocalNI), local.NID.Net()
		if local.SideDown.Load() == nil {
			ni.SetSideUpReply(nil)
			continue
		}
		revived := self
		revived.NIs = slices.Clone(self.NIs)
		for i, other := range locals {
			if other.NID.Net() == net {
				revived.NIs[i].Up = other.Down() == nil && !other.HealthExhausted.Load()
			}
		}
		ni.SetSideUpReply(revived.Bytes())
	}
}
