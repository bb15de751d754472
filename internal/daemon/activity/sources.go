package activity

import (
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

func flowOf(messages, bytes uint64) Flow { return Flow{float64(messages), float64(bytes)} }

func trafficOf(t lnet.Traffic) *Traffic {
	return &Traffic{flowOf(t.Sent.Total(), t.SentBytes), flowOf(t.Received.Total(), t.ReceivedBytes), flowOf(t.Dropped.Total(), t.DroppedBytes)}
}

// OfNode samples one of lnetd's.
func OfNode(node *lnet.Node) Sample {
	stats := node.Stats()
	s := Sample{Time: time.Now(), Stack: "lnetd", Traffic: *trafficOf(stats.Traffic), Routed: flowOf(stats.Routed, stats.RoutedBytes), Active: stats.Messages}
	for _, count := range stats.Failures {
		s.Errors += float64(count)
	}
	for _, i := range node.Interfaces()[1:] {
		s.Interfaces = append(s.Interfaces, InterfaceSample{i.NID, i.Up, i.Health.Value, i.Credits, trafficOf(i.Traffic)})
	}
	for _, r := range node.Routes() {
		s.Routes = append(s.Routes, RouteSample{r.Net, r.Gateway, r.Up})
	}
	if node.Routing().Forwarding {
		for _, pool := range node.RouterBuffers() {
			s.Pools = append(s.Pools, pool.Credits)
		}
	}
	sockets := map[nid.NID]Peer{}
	for _, c := range node.Connections() {
		sum := sockets[c.Peer.NID]
		sockets[c.Peer.NID] = Peer{RTT: max(sum.RTT, c.TCP.MinRTT), Retransmits: sum.Retransmits + float64(c.TCP.Retransmits)}
	}
	for p := range node.AllPeers() {
		for _, ni := range p.NIs {
			s.Peers = append(s.Peers, Peer{
				NID: ni.NID, Down: ni.Down, Health: ni.Health.Value, Credits: ni.Credits, QueuedBytes: ni.QueuedBytes, Traffic: trafficOf(ni.Traffic),
				RTT: sockets[ni.NID].RTT, Retransmits: sockets[ni.NID].Retransmits, LastFailure: ni.LastFailure, LastFailureAt: ni.LastFailureAt,
			})
		}
	}
	return s
}

func healthOr(health int, err error) int {
	if err != nil {
		return Unknown
	}
	return health
}

// OfKernel samples the kernel's LNet. What needs CAP_SYS_ADMIN is left out without it.
func OfKernel(h kernel.Host) (Sample, error) {
	l, err := h.Load()
	if err != nil {
		return Sample{}, err
	}
	s := Sample{
		Time: time.Now(), Stack: "kernel", Routed: flowOf(l.Routed, l.RoutedBytes), Errors: float64(l.Errors), Active: l.Active, Pools: l.Pools,
		Traffic: Traffic{flowOf(l.Sent, l.SentBytes), flowOf(l.Received, l.ReceivedBytes), flowOf(l.Dropped, l.DroppedBytes)},
	}
	for place, ni := range l.NIs {
		if ni.NID == nid.Loopback() {
			continue
		}
		i := InterfaceSample{NID: ni.NID, Up: ni.Up, Health: healthOr(h.LocalHealth(ni.NID)), Credits: ni.Credits}
		if m, err := h.LocalMessages(place); err == nil {
			i.Traffic = &Traffic{flowOf(m.Sent, 0), flowOf(m.Received, 0), flowOf(m.Dropped, 0)}
		}
		s.Interfaces = append(s.Interfaces, i)
	}
	for _, r := range l.Routes {
		s.Routes = append(s.Routes, RouteSample{r.Net, r.Gateway, r.Down == ""})
	}
	if l.Partial {
		return s, nil
	}
	peers, err := h.Peers()
	for _, p := range peers {
		s.Peers = append(s.Peers, Peer{NID: p.NID, Down: p.Down, Health: healthOr(h.PeerHealth(p.NID)), Credits: p.Credits, QueuedBytes: p.QueuedBytes})
	}
	return s, err
}
