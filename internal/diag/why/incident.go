package why

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lnetd/lnetd/nid"
)

// Incident is one fault, with all that it led to.
type Incident struct {
	Kind  string `json:"kind"`
	Where Where  `json:"where"`
	// Start and End are the times of the first and last evidence. A log without dates gives Uptime instead, or nothing.
	Start  time.Time `json:"start,omitzero"`
	End    time.Time `json:"end,omitzero"`
	Uptime float64   `json:"uptime,omitempty"`
	// Host, Peer and Interface are those of the evidence that names the cause. Hosts and Peers list all that took part.
	Host      string    `json:"host,omitempty"`
	Peer      nid.NID   `json:"peer,omitzero"`
	Interface nid.NID   `json:"interface,omitzero"`
	Gateway   nid.NID   `json:"gateway,omitzero"`
	Hosts     []string  `json:"hosts"`
	Peers     []nid.NID `json:"peers"`
	Targets   []string  `json:"targets"`
	Evidence  []string  `json:"evidence"`
	Cause     string    `json:"cause"`
	Advice    string    `json:"advice"`
}

func sorted(members set[string]) []string {
	return append([]string{}, slices.Sorted(maps.Keys(members))...)
}

// incident shows times in a zone.
func (s *story) incident(zone *time.Location) Incident {
	slices.SortStableFunc(s.evidence, func(a, b evidence) int { return a.at.Compare(b.at) })
	c := s.cause()
	first := slices.IndexFunc(s.evidence, func(e evidence) bool { return e.sign != connectionFailed })
	witness := cmp.Or(s.find(c.sign), &s.evidence[first])
	i := Incident{
		Kind: c.kind, Where: c.where, Host: witness.host, Peer: witness.peer, Interface: witness.local,
		Hosts: sorted(s.hosts), Targets: sorted(s.targets), Peers: append([]nid.NID{}, slices.SortedFunc(maps.Keys(s.peers), nid.NID.Compare)...),
	}
	if !i.Peer.IsValid() && s.isOfPeer() {
		i.Peer = s.nid
	}
	if !i.Peer.IsValid() && len(i.Peers) == 1 {
		i.Peer = i.Peers[0]
	}
	if route := s.find(routeDown); route != nil {
		i.Gateway = route.peer
	} else if c == lastRouterLost {
		i.Gateway = witness.peer
	}
	switch s.clock {
	case wallClock:
		i.Start, i.End = s.start.In(zone).Truncate(time.Millisecond), s.end.In(zone).Truncate(time.Millisecond)
	case sinceBoot:
		i.Uptime = s.start.Sub(time.Unix(0, 0)).Truncate(time.Millisecond).Seconds()
	case noClock:
	}
	for _, e := range s.evidence {
		i.Evidence = append(i.Evidence, s.describe(&e, zone))
	}
	s.explain(&i, c, witness)
	return i
}

func (s *story) describe(e *evidence, zone *time.Location) string {
	var words []string
	switch s.clock {
	case wallClock:
		words = append(words, e.at.In(zone).Format(time.TimeOnly))
	case sinceBoot:
		words = append(words, fmt.Sprintf("[%d]", e.at.Unix()))
	case noClock:
	}
	if len(s.hosts) > 1 {
		words = append(words, e.host+":")
	}
	words = append(words, e.text)
	if e.count > 1 {
		words = append(words, fmt.Sprintf("(and %d like it)", e.count-1))
	}
	return strings.Join(words, " ")
}

func nameOr(id nid.NID, otherwise string) string {
	if id.IsValid() {
		return id.String()
	}
	return otherwise
}

func (s *story) explain(i *Incident, c cause, witness *evidence) {
	var nets set[string]
	for net := range s.nets {
		nets.add(net.String())
	}
	peer, victims := nameOr(i.Peer, "the peer"), fmt.Sprint(len(s.hosts), " hosts")
	switch {
	case c.sign == routeDown && len(s.hosts) > 1:
		c.text = "{victims} lost the nodes behind {peer}: that router stopped, lost its far side, or could not be reached"
	case c.sign == linkDown && len(s.hosts) > 1 && s.find(linkDown).count >= len(s.hosts) && s.topic == ofLink && !s.has(lockEviction, silenceEviction):
		i.Where, c.text, c.advice = InNetwork, "{victims} lost a link at the same moment, so the fault is in the switch that they share, or its power", "see that switch's log"
	case c.sign == linkDown && !witness.local.IsValid() && witness.device != "":
		c.text += ", and Lustre's connections failed then"
		if cameBackTogether := s.has(linkUp) && s.has(restored); !cameBackTogether && !strings.HasPrefix(witness.device, "ib") {
			i.Where, c.text = Unknown, c.text+"; the log does not show whether LNet uses that link"
		}
	case c.sign == undelivered && len(s.hosts) > 1 && s.clock != wallClock:
		c.text = "{victims} lost {peer}, but their logs have no dates to show that it was at the same time"
	case c.kind == "eviction" && len(s.evictees) > 1:
		peer = fmt.Sprintf("each of %d clients, such as %s,", len(s.evictees), peer)
	}
	if s.hasEviction() && c.kind != "eviction" && c.kind != "restart" {
		i.Kind, c.text = "eviction", c.text+"; an eviction followed"
	}
	if i.Where == Unknown && c.sign != lockEviction && c.sign != silenceEviction { // those have a reason, if no culprit
		c.text = "unknown: " + c.text
	}
	names := []string{
		"{host}", cmp.Or(i.Host, "this host"), "{link}", nameOr(witness.local, cmp.Or(witness.device, "an interface")),
		"{nets}", strings.Join(sorted(nets), " and "), "{victims}", victims,
	}
	i.Cause = strings.NewReplacer(append(names, "{peer}", peer)...).Replace(c.text)
	i.Advice = strings.NewReplacer(append(names, "{peer}", nameOr(i.Peer, "NID"))...).Replace(c.advice)
}
