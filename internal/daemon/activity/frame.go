package activity

import (
	"cmp"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// Frame is a node over an interval. Its counts are rates, and of the peers it has only those that stand out.
type Frame struct {
	Sample
	Seconds  float64 `json:"seconds"`
	PeerNIDs int     `json:"peer_nids"`
	// Waiting counts the messages that wait for a peer's credit, and Sick the NIDs that are down, short of health or losing packets.
	Waiting int    `json:"waiting"`
	Sick    int    `json:"sick"`
	Busiest []Peer `json:"busiest"`
	Sickest []Peer `json:"sickest"`
}

// rate takes a counter that has fallen for one that was reset.
func (f *Frame) rate(was, is float64) float64 {
	if is < was {
		was = 0
	}
	return (is - was) / f.Seconds
}

func (f *Frame) flow(was, is Flow) Flow {
	return Flow{f.rate(was.Messages, is.Messages), f.rate(was.Bytes, is.Bytes)}
}

func (f *Frame) traffic(was, is *Traffic) *Traffic {
	if is == nil {
		return nil
	}
	was = cmp.Or(was, new(Traffic))
	return &Traffic{f.flow(was.Sent, is.Sent), f.flow(was.Received, is.Received), f.flow(was.Dropped, is.Dropped)}
}

// Between returns the frame between two samples, with up to most peers in each of its lists.
func Between(before, now *Sample, most int) Frame {
	f := Frame{Sample: *now, Seconds: max(now.Time.Sub(before.Time).Seconds(), 1e-3), PeerNIDs: len(now.Peers), Busiest: []Peer{}, Sickest: []Peer{}}
	f.Traffic, f.Routed, f.Errors = *f.traffic(&before.Traffic, &now.Traffic), f.flow(before.Routed, now.Routed), f.rate(before.Errors, now.Errors)
	f.Interfaces, f.Peers = append([]InterfaceSample{}, now.Interfaces...), nil
	for at, i := range f.Interfaces {
		var was *Traffic
		if old := slices.IndexFunc(before.Interfaces, func(old InterfaceSample) bool { return old.NID == i.NID }); old >= 0 {
			was = before.Interfaces[old].Traffic
		}
		f.Interfaces[at].Traffic = f.traffic(was, i.Traffic)
	}
	earlier := make(map[nid.NID]Peer, len(before.Peers))
	for _, p := range before.Peers {
		earlier[p.NID] = p
	}
	for _, p := range now.Peers {
		p.Traffic, p.Retransmits = f.traffic(earlier[p.NID].Traffic, p.Traffic), f.rate(earlier[p.NID].Retransmits, p.Retransmits)
		f.Waiting += max(-p.Credits.Available, 0)
		if slices.Max(p.load()) > 0 {
			f.Busiest = append(f.Busiest, p)
		}
		if slices.Max(p.sickness()) > 0 {
			f.Sickest = append(f.Sickest, p)
		}
	}
	f.Sick = len(f.Sickest)
	f.Busiest, f.Sickest = highest(f.Busiest, Peer.load, most), highest(f.Sickest, Peer.sickness, most)
	return f
}

func highest(peers []Peer, rank func(Peer) []float64, most int) []Peer {
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Or(slices.Compare(rank(b), rank(a)), a.NID.Compare(b.NID)) })
	return peers[:min(most, len(peers))]
}

// load ranks by bytes, then messages, and then by what is in flight, which is all that a kernel shows.
func (p Peer) load() []float64 {
	t := cmp.Or(p.Traffic, new(Traffic))
	return []float64{t.Sent.Bytes + t.Received.Bytes, t.Sent.Messages + t.Received.Messages, float64(p.QueuedBytes), float64(p.Credits.Max - p.Credits.Available)}
}

func (p Peer) sickness() []float64 {
	down, lost := 0.0, 0.0
	if p.Down {
		down = 1
	}
	if p.Health != Unknown {
		lost = float64(lnet.MaxHealth - p.Health)
	}
	return []float64{down, lost, p.Retransmits}
}
