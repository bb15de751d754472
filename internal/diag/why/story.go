package why

import (
	"slices"
	"strings"
	"time"

	"github.com/lnetd/lnetd/nid"
)

const (
	// quietTime ends a story. The kernel holds back a repeated message for up to 10 minutes.
	quietTime = 11 * time.Minute
	// quickReconnect is the longest that a reconnect takes if the server and the way to it work.
	quickReconnect = 3 * time.Second
	// aftermath is how long LNet goes on failing messages after Lustre has reconnected.
	aftermath = 2 * time.Minute
)

type set[T comparable] map[T]struct{}

func (s set[T]) has(member T) bool {
	_, has := s[member]
	return has
}

// add leaves out the zero value.
func (s *set[T]) add(member T) {
	var zero T
	if member == zero {
		return
	}
	if *s == nil {
		*s = set[T]{}
	}
	(*s)[member] = struct{}{}
}

func (s *set[T]) addAll(other set[T]) {
	for member := range other {
		s.add(member)
	}
}

// subject is what a story is about.
type subject struct {
	topic  topic
	nid    nid.NID
	device string
}

func (c *clue) subject() subject {
	switch topic := c.sign.topic(); {
	case topic == ofPeer:
		return subject{topic: topic, nid: c.peer}
	case topic == ofLink && !c.local.IsValid():
		return subject{topic: topic, device: c.device}
	case topic == ofHost && c.sign == lockedUp:
		return subject{topic: topic, device: "cpu"}
	default:
		return subject{topic: topic, nid: c.local}
	}
}

// evidence is the first clue of one sign, and stands for the others.
type evidence struct {
	clue
	host  string
	count int
}

// story is one subject's trouble on one host, and later all that has been joined to it.
type story struct {
	subject
	clock      clock
	start, end time.Time
	evidence   []evidence
	hosts      set[string]
	peers      set[nid.NID]
	servers    set[nid.NID] // the peers that have targets
	evictees   set[nid.NID]
	nets       set[nid.Net] // of the routes that were down
	targets    set[string]

	isMended bool // the last clue was a recovery
	mendedAt time.Time
	lostAt   time.Time // or zero while connected
	// outage is the longest that a connection was down, and reconnects counts the times that it came back.
	outage      time.Duration
	reconnects  int
	reconnected time.Time

	resends resends

	isJoined bool // to another story
}

func (s *story) find(wanted sign) *evidence {
	if at := slices.IndexFunc(s.evidence, func(e evidence) bool { return e.sign == wanted }); at >= 0 {
		return &s.evidence[at]
	}
	return nil
}

func (s *story) has(signs ...sign) bool {
	return slices.ContainsFunc(signs, func(one sign) bool { return s.find(one) != nil })
}

func (s *story) hasEviction() bool {
	return slices.ContainsFunc(s.evidence, func(e evidence) bool { return e.sign.isEviction() })
}

// reconnectsAtOnce reports that small messages passed each time that the connection was tried.
func (s *story) reconnectsAtOnce() bool {
	return s.clock != noClock && s.reconnects > 0 && s.outage <= quickReconnect && s.lostAt.IsZero()
}

func (s *story) note(e evidence) {
	known := s.find(e.sign)
	if known == nil {
		e.text, e.target, e.device = strings.Clone(e.text), strings.Clone(e.target), strings.Clone(e.device) // or they would keep the whole line
		s.evidence = append(s.evidence, e)
		return
	}
	known.count += e.count
}

func (s *story) extend(start, end time.Time) {
	if start.Before(s.start) {
		s.start = start
	}
	if end.After(s.end) {
		s.end = end
	}
}

func (s *story) add(host string, c clue) {
	s.note(evidence{c, host, 1})
	s.extend(c.at, c.at)
	s.nets.add(c.net)
	s.resends.add(&c)
	if c.net == (nid.Net{}) {
		s.peers.add(c.peer)
	}
	if c.target != "" && !s.targets.has(c.target) {
		s.targets.add(strings.Clone(c.target))
	}
	if c.target != "" {
		s.servers.add(c.peer)
	}
	switch {
	case c.sign == lost && s.lostAt.IsZero():
		s.lostAt = c.at
	case c.sign == restored && !s.lostAt.IsZero():
		s.reconnect(c.at)
	}
	if c.sign != undelivered {
		s.isMended, s.mendedAt = c.sign.isRecovery() || c.sign == adminEviction, c.at
	}
	if c.sign.isEviction() && c.sign != evicted {
		s.evictees.add(c.peer)
	}
}

// reconnect counts once for all targets and sources that tell of it.
func (s *story) reconnect(at time.Time) {
	if s.lostAt.Sub(s.reconnected) > quickReconnect {
		s.reconnects++
	}
	s.outage = max(s.outage, at.Sub(s.lostAt))
	s.lostAt, s.reconnected = time.Time{}, at
}

func (s *story) hasTimeouts() bool { return s.has(slowReply, slowBulk) || s.hasFailedMessages() }

// hasFailedMessages reports that LNet itself could not deliver.
func (s *story) hasFailedMessages() bool { return s.has(unsent, bulkFailed, undelivered) }

// takes reports whether a clue about the story's subject goes on with it, or begins another.
func (s *story) takes(c *clue) bool {
	since := c.at.Sub(s.end)
	if s.isMended {
		since = c.at.Sub(s.mendedAt)
	}
	switch {
	case c.at.Before(s.start.Add(-quietTime)): // the files are not in order
		return false
	case c.sign == adminEviction && !s.has(c.sign), c.sign == routeDown && !s.has(c.sign) && c.at.Sub(s.start) > noticeTime: // it explains nothing before it
		return false
	case c.sign.isRecovery(), c.continues:
		return !s.isMended || since < aftermath
	case !s.isMended:
		return since < quietTime
	case c.sign == undelivered:
		return since < aftermath
	case s.reconnectsAtOnce() && s.hasTimeouts() && !s.hasEviction() && c.sign != forgotten: // a fault that comes with each large transfer is one story
		return since < quietTime
	}
	return since < quickReconnect
}

// timeline holds the stories of one host, on one clock.
type timeline struct {
	host     string
	clock    clock
	booted   time.Time // for sinceBoot, if a message has told the date
	latest   time.Time
	stories  []*story
	open     map[subject]*story
	byTarget map[string]*story
}

func newTimeline(host string, clock clock) *timeline {
	return &timeline{host: strings.Clone(host), clock: clock, open: map[subject]*story{}, byTarget: map[string]*story{}}
}

// add reports whether the clue has begun a story.
func (t *timeline) add(c clue) (isNew bool) {
	about := c.subject()
	s := t.open[about]
	// Some messages name a target and no server, and after a failover they name another server.
	if other := t.byTarget[c.target]; other != nil && about.topic == ofPeer && (!c.peer.IsValid() || c.sign == restored) && other.takes(&c) {
		s = other
		if c.sign == restored && c.peer.IsValid() && s.has(lost) && s.nid.IsValid() && s.nid != c.peer && s.nid.Net() == c.peer.Net() {
			s.note(evidence{clue{sign: failedOver, at: c.at, peer: s.nid, text: c.target + " came back on " + c.peer.String()}, t.host, 1})
			c.peer = nid.NID{}
		}
	}
	isNew = s == nil || !s.takes(&c)
	if isNew && c.sign.isRecovery() {
		return false
	}
	if isNew {
		about.device = strings.Clone(about.device)
		s = &story{subject: about, clock: t.clock, start: c.at, end: c.at, resends: resends{}}
		s.hosts.add(t.host)
		t.stories, t.open[about] = append(t.stories, s), s
	}
	s.add(t.host, c)
	if c.target != "" && about.topic == ofPeer && t.byTarget[c.target] != s {
		t.byTarget[strings.Clone(c.target)] = s
	}
	return isNew
}

// date gives wall times to the stories, if the time of the boot is known.
func (t *timeline) date() {
	if t.booted.IsZero() {
		return
	}
	shift := t.booted.Sub(time.Unix(0, 0))
	for _, s := range t.stories {
		s.clock, s.start, s.end = wallClock, s.start.Add(shift), s.end.Add(shift)
		for i := range s.evidence {
			s.evidence[i].at = s.evidence[i].at.Add(shift)
		}
	}
	t.booted = time.Time{}
}
