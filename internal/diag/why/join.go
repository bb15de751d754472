package why

import (
	"maps"
	"slices"
	"time"

	"github.com/lnetd/lnetd/nid"
)

const (
	// noticeTime is how long Lustre can take to notice a fault, or to get over one.
	noticeTime = 3 * time.Minute
	// transactionTimeout is how long after an outage LNet, by default, gives up a message that it has cost.
	transactionTimeout = 50 * time.Second
	// restartTime is how long a server can be away before its log says so.
	restartTime = 15 * time.Minute
	// sameMoment allows for the order in which a kernel logs, and for the clocks of two hosts.
	sameMoment = 10 * time.Second
)

// reach is until when a story can explain the start of another.
func (s *story) reach() time.Time {
	if s.isMended {
		return s.end.Add(sameMoment)
	}
	return s.end.Add(noticeTime)
}

func (s *story) absorb(other *story) {
	for _, e := range other.evidence {
		s.note(e)
	}
	if s.clock == wallClock || maps.Equal(s.hosts, other.hosts) { // two hosts' uptimes have nothing in common
		s.extend(other.start, other.end)
	}
	s.absorbResends(other)
	s.hosts.addAll(other.hosts)
	s.peers.addAll(other.peers)
	s.servers.addAll(other.servers)
	s.evictees.addAll(other.evictees)
	s.nets.addAll(other.nets)
	s.targets.addAll(other.targets)
	s.outage, s.reconnects = max(s.outage, other.outage), max(s.reconnects, other.reconnects)
	if s.lostAt.IsZero() {
		s.lostAt = other.lostAt
	}
	s.isMended = s.isMended && (other.isMended || other.topic != s.topic || !other.has(lost))
	other.isJoined = true
}

// key is something that two stories can have in common.
type key struct {
	subject
	net          nid.Net
	host, target string
	xid          uint64
}

// rule joins a story to one that offers a key that it seeks, and that was under way when it began.
type rule struct {
	offers, seeks func(*story) []key
	// lead is how much later the offering story may have been noticed. With a lead, no story may both offer and seek.
	lead time.Duration
	// memory is how long after its reach a story still takes another.
	memory time.Duration
	// accepts, if set, has the last word.
	accepts func(offer, seeker *story) bool
}

// apply takes one pass over stories in the order of their start. If isTimed is false, their times cannot be compared.
func (r rule) apply(stories []*story, isTimed bool) []*story {
	slices.SortStableFunc(stories, func(a, b *story) int { return a.start.Compare(b.start) })
	offered := map[key]*story{}
	next := 0
	for i, seeker := range stories {
		isDue := func(s *story) bool { return r.lead > 0 && (!isTimed || s.start.Sub(seeker.start) <= r.lead) }
		for ; next < len(stories) && (next < i || isDue(stories[next])); next++ {
			r.offer(offered, stories[next])
		}
		for _, k := range r.seeks(seeker) {
			s := offered[k]
			if s != nil && s != seeker && !s.isJoined && (!isTimed || seeker.start.Sub(s.reach()) <= r.memory) && (r.accepts == nil || r.accepts(s, seeker)) {
				s.absorb(seeker)
				break
			}
		}
	}
	return slices.DeleteFunc(stories, func(s *story) bool { return s.isJoined })
}

func (r rule) offer(offered map[key]*story, s *story) {
	if s.isJoined {
		return
	}
	for _, k := range r.offers(s) {
		if other := offered[k]; other == nil || other.isJoined || !other.reach().After(s.reach()) {
			offered[k] = s
		}
	}
}

func keysIf(condition bool, keys ...key) []key {
	if condition {
		return keys
	}
	return nil
}

func keysOf[T comparable](members set[T], keyOf func(T) key) (keys []key) {
	for member := range members {
		keys = append(keys, keyOf(member))
	}
	return keys
}

func peerKey(id nid.NID) key     { return key{subject: subject{topic: ofPeer, nid: id}} }
func netKey(net nid.Net) key     { return key{net: net} }
func hostKey(host string) key    { return key{host: host} }
func targetKey(name string) key  { return key{target: name} }
func (s *story) isOfPeer() bool  { return s.topic == ofPeer }
func (s *story) isOfRoute() bool { return s.isOfPeer() && s.has(routeDown) }

// isSymptom reports whether a fault elsewhere could explain the whole story.
func (s *story) isSymptom() bool {
	return s.isOfPeer() && !slices.ContainsFunc(s.evidence, func(e evidence) bool {
		return e.sign < failedOver && !slices.Contains([]sign{noRoute, lockEviction, silenceEviction}, e.sign)
	})
}

// startsWith reports whether two stories began together.
func (s *story) startsWith(other *story, within time.Duration) bool {
	return other.start.Sub(s.start).Abs() <= within
}

// join returns the stories that are left when all rules have been applied.
func join(timelines []*timeline, nids map[string]set[nid.NID]) []*story {
	var dated, undated []*story
	for _, t := range timelines {
		t.date()
		stories := t.stories
		for _, r := range withinHost {
			stories = r.apply(stories, true)
		}
		for _, s := range slices.DeleteFunc(stories, (*story).isHint) {
			if s.clock == wallClock {
				dated = append(dated, s)
			} else {
				undated = append(undated, s)
			}
		}
	}
	for _, r := range slices.Concat(sharing(true), []rule{samePeriod}, bothEnds(nids), []rule{flapping}) {
		dated = r.apply(dated, true)
	}
	for _, r := range sharing(false) {
		undated = r.apply(undated, false)
	}
	return append(dated, flapping.apply(samePeriod.apply(undated, true), true)...)
}
