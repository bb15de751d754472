package activity

import (
	"cmp"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/bit"
	"github.com/lnetd/lnetd/internal/host/kernel"
)

// Frame is a node over an interval. Its counts are rates, and of the peers, targets, clients and jobs it has only those that stand out.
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

// growth is for a sum over sockets, which also falls when one of them closes.
func (f *Frame) growth(was, is float64) float64 { return max(is-was, 0) / f.Seconds }

func (f *Frame) use(was, is kernel.Use) kernel.Use {
	return kernel.Use{Requests: f.rate(was.Requests, is.Requests), Read: f.rate(was.Read, is.Read), Written: f.rate(was.Written, is.Written)}
}

func (f *Frame) flow(was, is Flow) Flow {
	return Flow{f.rate(was.Messages, is.Messages), f.rate(was.Bytes, is.Bytes)}
}

func (f *Frame) traffic(was, is *Traffic) *Traffic {
	if is == nil {
		return nil
	}
	was = cmp.Or(was, new(Traffic))
	t := Traffic{f.flow(was.Sent, is.Sent), f.flow(was.Received, is.Received), f.flow(was.Dropped, is.Dropped), was.BytesUnknown || is.BytesUnknown}
	if t.BytesUnknown {
		t.Sent.Bytes, t.Received.Bytes = 0, 0
	}
	return &t
}

func (f *Frame) probed(was, is *Probed) *Probed {
	if was == nil || is == nil {
		return nil
	}
	return &Probed{f.rate(was.Sends, is.Sends), f.rate(was.SendSeconds, is.SendSeconds), f.rate(was.Failures, is.Failures)}
}

// Between returns the frame between two samples, with up to most entries in each of its lists.
func Between(before, now *Sample, most int) Frame {
	f := Frame{Sample: *now, Seconds: max(now.Time.Sub(before.Time).Seconds(), 1e-3), PeerNIDs: len(now.Peers), Busiest: []Peer{}, Sickest: []Peer{}}
	f.Traffic, f.Routed, f.Errors = *f.traffic(&before.Traffic, &now.Traffic), f.flow(before.Routed, now.Routed), f.rate(before.Errors, now.Errors)
	f.Interfaces, f.Peers = append([]InterfaceSample{}, now.Interfaces...), nil
	for at, i := range f.Interfaces {
		was := InterfaceSample{Packets: i.Packets, Lost: i.Lost} // an adapter has counted before LNet took it
		if old := slices.IndexFunc(before.Interfaces, func(old InterfaceSample) bool { return old.NID == i.NID }); old >= 0 {
			was = before.Interfaces[old]
		}
		i.Traffic, i.Packets, i.Lost = f.traffic(was.Traffic, i.Traffic), f.growth(was.Packets, i.Packets), f.growth(was.Lost, i.Lost)
		f.Interfaces[at] = i
	}
	f.Targets, f.Clients, f.Jobs = f.targets(before.Targets, now.Targets, most), f.users(before.Clients, now.Clients, most), f.users(before.Jobs, now.Jobs, most)
	earlier := before.PeersByNID()
	for _, p := range now.Peers {
		was, isKnown := earlier[p.NID]
		if isKnown && was.Traffic == nil { // its counts did not begin in this interval
			p.Traffic = nil
		}
		p.Traffic, p.Failures = f.traffic(was.Traffic, p.Traffic), f.rate(was.Failures, p.Failures)
		p.Segments, p.Retransmits = f.growth(was.Segments, p.Segments), f.growth(was.Retransmits, p.Retransmits)
		p.Probed = f.probed(was.Probed, p.Probed)
		f.Waiting += p.Credits.Waiting()
		if slices.Max(p.load()) > 0 {
			f.Busiest = append(f.Busiest, p)
		}
		if slices.Max(p.sickness()) > 0 {
			f.Sickest = append(f.Sickest, p)
		}
	}
	for _, peers := range [][]Peer{f.Busiest, f.Sickest} {
		slices.SortFunc(peers, func(a, b Peer) int { return a.NID.Compare(b.NID) })
	}
	f.Sick = len(f.Sickest)
	f.Busiest, f.Sickest = highest(f.Busiest, Peer.load, most), highest(f.Sickest, Peer.sickness, most)
	return f
}

// targets puts those first that do not work, and then those that time out.
func (f *Frame) targets(before, now []kernel.Target, most int) (targets []kernel.Target) {
	earlier := map[string]kernel.Target{}
	for _, t := range before {
		earlier[t.Name] = t
	}
	for _, t := range now {
		t.Use, t.Timeouts = f.use(earlier[t.Name].Use, t.Use), f.rate(earlier[t.Name].Timeouts, t.Timeouts)
		targets = append(targets, t)
	}
	return highest(targets, func(t kernel.Target) []float64 {
		return []float64{float64(bit.Of(!t.Works)), t.Timeouts, t.Read + t.Written, t.Requests, float64(t.InFlight)}
	}, most)
}

func (f *Frame) users(before, now []kernel.User, most int) (busy []kernel.User) {
	earlier := map[string]kernel.Use{}
	for _, u := range before {
		earlier[u.Name] = u.Use
	}
	for _, u := range now {
		u.Use = f.use(earlier[u.Name], u.Use)
		if u.Use != (kernel.Use{}) {
			busy = append(busy, u)
		}
	}
	return highest(busy, func(u kernel.User) []float64 { return []float64{u.Read + u.Written, u.Requests} }, most)
}

// highest keeps the order of those that rank alike.
func highest[T Peer | kernel.Target | kernel.User](all []T, rank func(T) []float64, most int) []T {
	slices.SortStableFunc(all, func(a, b T) int { return slices.Compare(rank(b), rank(a)) })
	return all[:min(most, len(all))]
}

// load ranks by bytes, then messages, and then by what is in flight.
func (p Peer) load() []float64 {
	t := cmp.Or(p.Traffic, new(Traffic))
	return []float64{t.Sent.Bytes + t.Received.Bytes, t.Sent.Messages + t.Received.Messages, float64(p.QueuedBytes), float64(p.Credits.Max - p.Credits.Available)}
}

func (p Peer) sickness() []float64 {
	lost := 0.0
	if p.Health != Unknown {
		lost = float64(lnet.MaxHealth - p.Health)
	}
	return []float64{float64(bit.Of(p.Down)), lost, p.Failed(), p.Retransmits}
}

// Failed is the larger of LNet's count and the probes'. LNet counts only the failures that it holds against the peer.
func (p Peer) Failed() float64 { return max(p.Failures, cmp.Or(p.Probed, new(Probed)).Failures) }
