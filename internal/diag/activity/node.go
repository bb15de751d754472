package activity

import (
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

func flowOf(messages, bytes uint64) Flow { return Flow{float64(messages), float64(bytes)} }

func trafficOf(t lnet.Traffic) *Traffic {
	return &Traffic{Sent: flowOf(t.Sent.Total(), t.SentBytes), Received: flowOf(t.Received.Total(), t.ReceivedBytes), Dropped: flowOf(t.Dropped.Total(), t.DroppedBytes)}
}

// OfNode samples one of lnetd's.
func OfNode(node *lnet.Node) Sample {
	stats := node.Stats()
	s := Sample{Time: time.Now(), Stack: "lnetd", Traffic: *trafficOf(stats.Traffic), Routed: flowOf(stats.Routed, stats.RoutedBytes), Active: stats.Messages}
	for _, count := range stats.Failures {
		s.Errors += float64(count)
	}
	for _, i := range node.Interfaces()[1:] {
		s.Interfaces = append(s.Interfaces, InterfaceSample{NID: i.NID, Up: i.Up, Health: i.Health.Value, Credits: i.Credits, Traffic: trafficOf(i.Traffic)})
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
