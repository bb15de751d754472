package why

// The clues in what the kernel counts.

import (
	"fmt"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

// lossLimit is from how many lost packets on, and what share of all, a rail is lossy.
type lossLimit struct{ count, share float64 }

// TCP finds a link's speed by losing a few packets, whereas RDMA can stall for a second over one.
var rdmaLimit, tcpLimit = lossLimit{2, 0.001}, lossLimit{5, 0.01}

func (l lossLimit) isReached(lost, packets float64) bool {
	return lost >= l.count && lost >= l.share*packets && packets > lost
}

// changes compares a sample with the one before it. If there is none, it reports the faults that it finds.
func changes(before, now *activity.Sample) []clue {
	isFirst := before == nil
	if isFirst {
		before = now
	}
	clues := slices.Concat(railChanges(before.Interfaces, now.Interfaces, isFirst), routeChanges(before.Routes, now.Routes, isFirst), peerChanges(before, now))
	for i := range clues {
		clues[i].at, clues[i].continues = now.Time, isFirst
	}
	return clues
}

// hasLink is true if the device has a carrier, even while LNet calls the interface down. Otherwise a working link would be blamed for later faults.
func hasLink(i *activity.InterfaceSample) bool { return i.Up || i.LinkUp }

func railChanges(before, now []activity.InterfaceSample, isFirst bool) (clues []clue) {
	for _, i := range now {
		at := slices.IndexFunc(before, func(old activity.InterfaceSample) bool { return old.NID == i.NID })
		if at < 0 {
			continue
		}
		was, name := before[at], fmt.Sprintf("%v on %s", i.NID, i.Device)
		if i.Device == "" {
			name = i.NID.String()
		}
		if !hasLink(&i) && (hasLink(&was) || isFirst) {
			clues = append(clues, clue{sign: linkDown, local: i.NID, text: name + " is down"})
		} else if hasLink(&i) && !hasLink(&was) {
			clues = append(clues, clue{sign: linkUp, local: i.NID, text: name + " is up"})
		}
		if lost, packets := i.Lost-was.Lost, i.Packets-was.Packets; i.NID.Net().Type == nid.O2IB && rdmaLimit.isReached(lost, packets) {
			clues = append(clues, clue{sign: packetLoss, local: i.NID, text: fmt.Sprintf("the adapter of %s saw %.0f gaps in %.0f packets", name, lost, packets)})
		}
	}
	return clues
}

func routeChanges(before, now []activity.RouteSample, isFirst bool) (clues []clue) {
	for _, r := range now {
		opposite := activity.RouteSample{Net: r.Net, Gateway: r.Gateway, Up: !r.Up}
		c := clue{sign: routeDown, peer: r.Gateway, net: r.Net, text: fmt.Sprintf("the route to %v through %v is ", r.Net, r.Gateway)}
		switch hasChanged := slices.Contains(before, opposite); {
		case r.Up && hasChanged:
			c.sign, c.text = routeUp, c.text+"up"
		case !r.Up && (hasChanged || isFirst):
			c.text += "down"
		default:
			continue
		}
		clues = append(clues, c)
	}
	return clues
}

func peerChanges(before, now *activity.Sample) (clues []clue) {
	earlier := before.PeersByNID()
	for _, p := range now.Peers {
		was, isKnown := earlier[p.NID]
		clues = append(clues, stallClues(was.Stall, p, now.Routes)...)
		if !isKnown || p.Traffic == nil || was.Traffic == nil {
			continue
		}
		if failures := p.Failures - was.Failures; failures > 0 {
			clues = append(clues, clue{sign: undelivered, peer: p.NID, text: fmt.Sprintf("LNet counted %.0f failed messages to %v, whose health is %d", failures, p.NID, p.Health)})
		}
		// TCP also sends again to a peer that is dead, and when a stall ends.
		isAlive := p.Traffic.Received.Messages > was.Traffic.Received.Messages && was.Stall == nil
		if lost, segments := p.Retransmits-was.Retransmits, p.Segments-was.Segments; isAlive && tcpLimit.isReached(lost, segments) {
			clues = append(clues, clue{sign: packetLoss, peer: p.NID, local: now.OnlyInterface(p.NID.Net()), text: fmt.Sprintf("TCP sent %.0f of %.0f segments to %v again", lost, segments, p.NID)})
		}
	}
	return clues
}

// stallClues needs proof that the path worked while the segment did not: after a cut, a socket that waits for its next try looks the same.
func stallClues(before *activity.Stall, p activity.Peer, routes []activity.RouteSample) []clue {
	passedBetweenTries := func(seen *activity.Stall) bool {
		return seen != nil && seen.OtherAcked.After(p.Stall.Earlier) && seen.OtherAcked.Before(p.Stall.Latest)
	}
	if p.Stall == nil || (!passedBetweenTries(before) && !passedBetweenTries(p.Stall)) {
		return nil
	}
	text := fmt.Sprintf("a TCP segment of %d bytes to %v was lost %d times in a row, while another connection's data arrived", p.Stall.Bytes, p.NID, p.Stall.Timeouts)
	var clues []clue
	for _, r := range routes {
		if r.Gateway == p.NID {
			clues = append(clues, clue{sign: largeStalled, peer: p.NID, net: r.Net, text: text})
		}
	}
	if len(clues) == 0 { // the peer is no gateway
		return []clue{{sign: largeStalled, peer: p.NID, text: text}}
	}
	return clues
}

// stateSigns leaves out the states that an idle connection also goes through.
var stateSigns = map[string]sign{"DISCONN": lost, "EVICTED": evicted, "FULL": restored}

// history has the kernel's own memory of a target, which outlasts its log. A target that does not work adds a clue at now.
func history(t kernel.Target, now time.Time) (clues []clue) {
	const remembered = 16
	states := t.History
	if first := slices.IndexFunc(states, func(c kernel.StateChange) bool { return c.State == "FULL" }); first >= 0 && len(states) < remembered {
		states = states[first:] // a mount may need several tries
	}
	for _, change := range states {
		if s, ok := stateSigns[change.State]; ok {
			// The time is rounded down. With the end of that second, the log's own line comes first and stands as the evidence.
			clues = append(clues, clue{sign: s, at: change.Time.Add(time.Second), target: t.Name, peer: t.Server, text: t.Name + " became " + change.State})
		}
	}
	if !t.Works && slices.ContainsFunc(clues, func(c clue) bool { return c.sign == lost }) {
		clues = append(clues, clue{sign: undelivered, at: now, continues: true, target: t.Name, peer: t.Server, text: t.Name + " is still " + t.State})
	}
	return clues
}
