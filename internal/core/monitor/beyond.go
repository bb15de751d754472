package monitor

// A gateway that is cut off on its far side still answers its checks. So when a peer's answer is overdue,
// that peer is pinged through the gateway and through another one, the witness. The route is down if only the witness gets through.

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/nid"
)

const (
	// roundTime is between the pings of a test. A gateway may drop one while it reconnects to the peer.
	roundTime = 4 * sched.Tick
	// cutPatience is for how long the peer must have answered the witness alone. It outlasts a segment that is lost three times.
	cutPatience = 2 * time.Second
	// longestTestGap bounds the growing gap between tests that pass, which a slow server causes.
	longestTestGap = 16 * time.Second
)

// routeKey names a route, which outlives any one routing table.
type routeKey struct {
	gateway nid.NID
	net     nid.Net
}

// routeWatch is the state of a route's tests. Its times are on the engine's clock.
type routeWatch struct {
	timer   sched.Timer // for the next round, or the next test of a route that is cut
	test    *routeTest  // under way
	peer    nid.NID     // of the latest test
	answers uint64      // the link's count of answers when the latest test began
	endedAt time.Duration
	gap     time.Duration // from the end of a test to the next
	upAt    time.Duration // when the route last came back
	hold    time.Duration // from a cut to the first test after it. It doubles with each relapse
}

type routeTest struct {
	key       routeKey
	link      *netstate.Link
	began     time.Duration
	witnessed time.Duration // when the peer first answered the witness, or 0
	answers   uint64        // the link's count of answers when the peer last answered the witness
}

func (m *Monitor) routeOf(key routeKey) *paths.RouteState {
	return m.Engine.Topology().Routes.Gateway(key.gateway).RouteTo(key.net)
}

// checkRoute tests the route to a peer whose answer is overdue, if l leads to a gateway. hasStopped says that no other answers come either.
func (m *Monitor) checkRoute(l *netstate.Link, peer nid.NID, hasStopped bool) {
	route := m.Engine.Topology().Routes.GatewayOf(l.Remote).RouteTo(peer.Net())
	if route == nil {
		return
	}
	if cut := route.Cut.Load(); cut != nil && m.findWitness(route) != nil {
		engine.AbandonRoute(route, cut) // requests that were queued when the route went down have left since, and wait in vain
		return
	}
	key := routeKey{route.Gateway, route.Net}
	w := m.routes[key]
	if w == nil {
		w = new(routeWatch)
		m.routes[key] = w
	}
	isDue := m.Engine.Clock.Read() >= w.endedAt+w.gap || (hasStopped && engine.AnswersOf(l) != w.answers)
	if isDue && w.timer == nil && m.findWitness(route) != nil {
		w.peer = peer
		m.startTest(key, w, l)
	}
}

// findWitness returns a link to another gateway whose route to the same net is up, or nil.
func (m *Monitor) findWitness(route *paths.RouteState) *netstate.Link {
	routes := m.Engine.Topology().Routes.To(route.Net)
	at := slices.Index(routes, route)
	for i := 1; i < len(routes); i++ {
		other := routes[(at+i)%len(routes)]
		if l := other.Via.FindLink((*netstate.Link).IsResponsive); l != nil && other.Down.Load() == nil {
			return l
		}
	}
	return nil
}

func (m *Monitor) startTest(key routeKey, w *routeWatch, l *netstate.Link) {
	w.test, w.answers = &routeTest{key: key, link: l, began: m.Engine.Clock.Read()}, engine.AnswersOf(l)
	m.runRound(w, w.test)
}

// runRound pings through the gateway, and from the second round on through the witness too.
func (m *Monitor) runRound(w *routeWatch, test *routeTest) {
	route, now := m.routeOf(test.key), m.Engine.Clock.Read()
	timeout := m.Engine.Topology().Tunables.PathTimeout
	switch {
	case route == nil || !test.link.IsResponsive(): // a link's own faults are found by its own pings
		m.endTest(w, route, route != nil && route.Cut.Load() != nil)
		return
	case test.witnessed == 0 && now-test.began >= timeout, now-test.began >= 3*timeout: // the witness does no better, so the gateway is not blamed
		m.endTest(w, route, false)
		return
	}
	m.pingThrough(test.link, w, func() { m.endTest(w, m.routeOf(test.key), false) })
	if witness := m.findWitness(route); witness != nil && now-test.began >= roundTime {
		m.pingThrough(witness, w, func() { m.witnessed(w) })
	}
	wait := roundTime
	if test.witnessed == 0 && now-test.began >= cutPatience {
		wait = cutPatience
	}
	m.after(&w.timer, wait, func() { m.runRound(w, test) })
}

// witnessed handles an answer through the witness. A gateway that still delivers other answers may only be congested, so it gets the whole path timeout.
func (m *Monitor) witnessed(w *routeWatch) {
	test, now := w.test, m.Engine.Clock.Read()
	test.witnessed = cmp.Or(test.witnessed, now)
	patience := m.Engine.Topology().Tunables.PathTimeout
	answers := engine.AnswersOf(test.link)
	if answers == w.answers {
		patience = min(patience, cutPatience)
	}
	// Answers from the first round may have been on their way before a cut.
	if test.answers != 0 && answers > test.answers && engine.LastAnswerIsFrom(test.link, test.key.net) {
		m.endTest(w, m.routeOf(test.key), false) // other peers there answer through it, so the fault is this peer's
	} else if now-test.witnessed >= patience-roundTime/2 && test.link.IsResponsive() {
		m.endTest(w, m.routeOf(test.key), true)
	}
	test.answers = answers
}

// pingThrough calls answered if the peer answers while the test lasts.
func (m *Monitor) pingThrough(l *netstate.Link, w *routeWatch, answered func()) {
	test := w.test
	request := pingRequest(w.peer, nid.NID{})
	request.SkipsCredits = true
	request.ForceLink(l)
	request.Timeout = m.Engine.Topology().Tunables.PathTimeout
	// A ping that cannot be sent has no answer either.
	_, _ = m.Engine.Start(request, nil, func(e engine.Event) {
		m.post(func() {
			if e.Err == nil && w.test == test {
				answered()
			}
		})
	})
}

// endTest applies a test's result to the route, and sets the gap before the next test. A cut route is retested at growing intervals.
func (m *Monitor) endTest(w *routeWatch, route *paths.RouteState, isCut bool) {
	key, now := w.test.key, m.Engine.Clock.Read()
	m.stopTimer(&w.timer)
	w.test = nil
	if route == nil {
		delete(m.routes, key)
		return
	}
	if isStable := now-w.endedAt > 2*longestTestGap; isStable && !isCut {
		w.gap = 0
	}
	longest, wasCut := m.Engine.Topology().Tunables.RouterCheckInterval, route.Cut.Load() != nil
	w.endedAt = now
	switch {
	case isCut && wasCut:
		w.gap = min(2*w.gap, longest)
	case isCut:
		if isRelapse := w.upAt != 0 && now-w.upAt < longest; !isRelapse {
			w.hold = 0
		}
		w.hold = min(max(2*w.hold, firstGap), m.Engine.Topology().Tunables.MaxRecoveryInterval)
		w.gap = w.hold
		m.setCut(route, fmt.Errorf("the gateway %v does not reach %v, which another gateway does: %w", route.Gateway, w.peer, paths.ErrCut))
	case wasCut:
		w.upAt, w.gap = now, 0
		m.setCut(route, nil)
	default:
		w.gap = min(max(2*w.gap, roundTime), longestTestGap)
	}
	if isCut {
		m.after(&w.timer, w.gap, func() { m.retest(key, w) })
	}
}

func (m *Monitor) setCut(route *paths.RouteState, cause error) {
	route.Cut.Store(cause)
	m.judge(route.Via, route.Via.Report())
	if cause != nil {
		engine.AbandonRoute(route, cause)
	}
}

func (m *Monitor) retest(key routeKey, w *routeWatch) {
	route := m.routeOf(key)
	if route == nil {
		delete(m.routes, key)
	} else if l := route.Via.FindLink((*netstate.Link).IsResponsive); l != nil {
		m.startTest(key, w, l)
	} else {
		m.after(&w.timer, firstGap, func() { m.retest(key, w) })
	}
}

// retestSoon tests a cut route at once, because its gateway reports that net as up again.
func (m *Monitor) retestSoon(route *paths.RouteState) {
	key := routeKey{route.Gateway, route.Net}
	if w := m.routes[key]; w != nil && w.test == nil && route.Cut.Load() != nil {
		m.after(&w.timer, 0, func() { m.retest(key, w) })
	}
}
