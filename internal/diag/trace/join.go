package trace

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lnetd/lnetd/lnd"
)

const (
	// linger keeps a connection that has ended, for a last reset or reject and for the other view.
	linger = time.Second
	// orphanTime is how long one that the kernel has ended waits for the daemon, which may be dead.
	orphanTime = 10 * time.Second
	// leadTime bounds the wait for the ib_cma event that follows an rdma_cma one in the same call.
	leadTime = 500 * time.Millisecond

	maxTimeline    = 64
	maxConnections = 1 << 16
)

// key is how one view names a connection. Names are reused, and an id of 0 is shared.
type key struct {
	view      View
	transport string
	id        uint64
	src, dst  netip.AddrPort
}

func keyOf(s *sighting) key {
	if s.View == Kernel && s.onTCP() && s.id != 0 {
		return key{view: Kernel, transport: s.Transport, id: s.id} // a socket gets its port after its first event
	}
	return key{s.View, s.Transport, s.id, s.Src, s.Dst}
}

// half is what one view has seen of a connection.
type half struct {
	key   key
	roles role
	seen  bool
	cause string // its first failure
}

func (h *half) has(r role) bool { return h.roles&r != 0 }

type connection struct {
	Timeline
	kernel, daemon half
	ibID           uint32
	last           time.Time
}

func (c *connection) halves(v View) (own, other *half) {
	if v == Kernel {
		return &c.kernel, &c.daemon
	}
	return &c.daemon, &c.kernel
}

func (c *connection) has(r role) bool { return c.kernel.has(r) || c.daemon.has(r) }

func (c *connection) isAt(s *sighting) bool {
	portsAgree := c.Src.Port() == s.Src.Port() || c.Src.Port() == 0 || s.Src.Port() == 0
	return c.Transport == s.Transport && c.Dst == s.Dst && c.Src.Addr() == s.Src.Addr() && portsAgree
}

type lead struct {
	to *connection
	at time.Time
}

// joiner sorts events, which come in the order of their time, into connections. Where it
// cannot tell which connection an event belongs to, it starts a new one.
type joiner struct {
	onEvent    func(Line)
	onTimeline func(Timeline)

	lastNumber int
	all        map[int]*connection
	ended      map[int]*connection
	byKey      map[key][]*connection
	byPeer     map[netip.AddrPort][]*connection
	byIBID     map[uint32]*connection
	leads      map[uint32]lead // by thread
}

func newJoiner(onEvent func(Line), onTimeline func(Timeline)) *joiner {
	return &joiner{
		onEvent: onEvent, onTimeline: onTimeline, all: map[int]*connection{}, ended: map[int]*connection{},
		byKey: map[key][]*connection{}, byPeer: map[netip.AddrPort][]*connection{}, byIBID: map[uint32]*connection{}, leads: map[uint32]lead{},
	}
}

func (j *joiner) add(s *sighting) {
	if len(j.all) >= maxConnections {
		j.flush()
	}
	var c *connection
	switch {
	case s.ibID != 0:
		c = j.findByIBID(s)
	case s.Dst.Port() != 0:
		c = j.find(s)
	case !s.Failure: // a listener is of interest only if it loses its device
		return
	}
	if s.View == Kernel && !s.onTCP() {
		// A destroy sends a reject only for a request that is still unanswered.
		delete(j.leads, s.thread)
		if c != nil && s.is(leads) && c.ibID == 0 && c.kernel.cause == "" {
			j.leads[s.thread] = lead{c, s.Time}
		}
	}
	switch {
	case s.is(hidden):
		return
	case c != nil:
		j.record(c, s)
	default:
		j.onEvent(s.Line)
		if s.Failure {
			j.onTimeline(Timeline{Transport: s.Transport, Src: s.Src, Outcome: s.Text(), Failed: true, Events: []Line{s.Line}})
		}
	}
}

func (j *joiner) findByIBID(s *sighting) *connection {
	c := j.byIBID[s.ibID]
	if l, ok := j.leads[s.thread]; c == nil && ok && s.Time.Sub(l.at) < leadTime && j.all[l.to.Conn] != nil {
		c = l.to
		c.ibID = s.ibID
		j.byIBID[s.ibID] = c
	}
	if c != nil {
		s.Src, s.Dst = c.Src, c.Dst
	}
	return c
}

func (j *joiner) find(s *sighting) *connection {
	k := keyOf(s)
	if c := j.continued(k, s); c != nil {
		return c
	}
	if s.id != 0 || s.onTCP() { // the name has passed to a new connection
		for _, old := range j.byKey[k] {
			own, _ := old.halves(s.View)
			own.roles |= ends
			j.ended[old.Conn] = old
		}
		delete(j.byKey, k)
	}
	c := j.partner(s)
	if c == nil {
		j.lastNumber++
		c = &connection{Timeline: Timeline{Conn: j.lastNumber, Transport: s.Transport, Src: s.Src, Dst: s.Dst}}
		j.all[c.Conn] = c
		j.byPeer[s.Dst] = append(j.byPeer[s.Dst], c)
	}
	own, _ := c.halves(s.View)
	own.key, own.seen = k, true
	j.byKey[k] = append(j.byKey[k], c)
	return c
}

// continued finds the connection that this view has seen before. Several can have the id 0 and
// the same addresses: those that have failed are then destroyed in order, and have no other events.
func (j *joiner) continued(k key, s *sighting) (found *connection) {
	if s.is(opens) {
		return nil
	}
	for _, c := range j.byKey[k] {
		own, _ := c.halves(s.View)
		socketReused := s.View == Kernel && s.onTCP() && !c.isAt(s)
		over := own.has(ends) && !s.is(reset)
		if socketReused || over {
			continue
		}
		if failed := own.cause != ""; failed == s.is(ends) {
			return c
		}
		if found == nil {
			found = c
		}
	}
	return found
}

// mayPair reports whether an event that its own view cannot place may belong to the connection.
func (c *connection) mayPair(s *sighting) bool {
	own, other := c.halves(s.View)
	switch {
	case !c.isAt(s) || len(c.Events) == 0:
		return false
	case s.is(reset) && s.id == 0: // the reset answers a packet for a socket that is gone
		return true
	case own.seen:
		return false
	case s.onTCP():
		return !s.is(opens) || s.View == Daemon // the kernel knows of a socket first
	case s.is(dials):
		return other.has(opens) && !c.Events[0].Time.Before(s.Time) // the daemon's news came late
	}
	return !other.has(ends) && (!s.is(opens) || other.has(opens))
}

// partner finds the connection that only the other view has seen so far.
func (j *joiner) partner(s *sighting) *connection {
	var candidates []*connection
	for _, c := range j.byPeer[s.Dst] {
		if c.mayPair(s) {
			candidates = append(candidates, c)
		}
	}
	switch {
	case len(candidates) == 0:
		return nil
	case s.onTCP(): // its addresses are unique at any one time
		return candidates[len(candidates)-1]
	case s.is(opens), len(candidates) == 1: // RDMA connections may share theirs, but both views open them in one order
		return candidates[0]
	}
	return nil
}

func (j *joiner) record(c *connection, s *sighting) {
	own, _ := c.halves(s.View)
	if s.is(reset) && c.has(finishing) && own.cause == "" {
		s.Failure = false // data that crosses an orderly close is answered so
	}
	// After a CM event that ends a connection, the daemon records the cause in its own words.
	if s.Failure && own.cause == "" && !s.is(echoes) {
		own.cause = strings.TrimPrefix(s.Text(), lnd.EventFailure+": ")
	}
	own.roles |= s.role
	if s.is(ends) {
		j.ended[c.Conn] = c
	}
	if c.Src.Port() == 0 {
		c.Src = s.Src
	}
	if s.is(echoes) && slices.ContainsFunc(c.Events, func(e Line) bool { return e.Name == s.Name && e.View == Kernel }) {
		return
	}
	s.Conn = c.Conn
	if s.Time.After(c.last) {
		if len(c.Events) > 0 {
			s.StepMicros = s.Time.Sub(c.last).Microseconds()
		}
		c.last = s.Time
	}
	if len(c.Events) == maxTimeline {
		c.Events = slices.Delete(c.Events, maxTimeline/2, maxTimeline/2+1)
		c.Omitted++
	}
	c.Events = append(c.Events, s.Line)
	j.onEvent(s.Line)
}

// expire hands over the connections of which nothing more is to come.
func (j *joiner) expire(now time.Time) {
	for _, c := range inOrder(j.ended) {
		kernelDone, daemonDone := !c.kernel.seen || c.kernel.has(ends), !c.daemon.seen || c.daemon.has(ends)
		quiet := now.Sub(c.last)
		over := kernelDone && daemonDone && quiet > linger
		orphaned := (kernelDone || daemonDone) && quiet > orphanTime
		if over || orphaned {
			j.finish(c)
		}
	}
	maps.DeleteFunc(j.leads, func(_ uint32, l lead) bool { return now.Sub(l.at) > leadTime })
}

// flush hands over all connections. After a loss, one's end and its successor's beginning may both be missing.
func (j *joiner) flush() {
	for _, c := range inOrder(j.all) {
		j.finish(c)
	}
}

func inOrder(set map[int]*connection) []*connection {
	return slices.SortedFunc(maps.Values(set), func(a, b *connection) int { return cmp.Compare(a.Conn, b.Conn) })
}

func remove[K comparable](lists map[K][]*connection, k K, c *connection) {
	lists[k] = slices.DeleteFunc(lists[k], func(other *connection) bool { return other == c })
	if len(lists[k]) == 0 {
		delete(lists, k)
	}
}

func (j *joiner) finish(c *connection) {
	delete(j.all, c.Conn)
	delete(j.ended, c.Conn)
	delete(j.byIBID, c.ibID)
	remove(j.byKey, c.kernel.key, c)
	remove(j.byKey, c.daemon.key, c)
	remove(j.byPeer, c.Dst, c)
	if len(c.Events) > 0 {
		j.onTimeline(c.timeline())
	}
}

// timeline prefers the daemon's cause, which has LNet's reason.
func (c *connection) timeline() Timeline {
	t := c.Timeline
	switch cause := cmp.Or(c.daemon.cause, c.kernel.cause); {
	case cause != "":
		t.Outcome, t.Failed = cause, true
	case !c.has(ends):
		t.Outcome = "open"
	case c.has(opens) && !c.has(establishes):
		t.Outcome, t.Failed = "given up before it was established", true
	default:
		t.Outcome = "closed"
	}
	t.Events = slices.SortedStableFunc(slices.Values(c.Events), func(a, b Line) int { return a.Time.Compare(b.Time) })
	return t
}
