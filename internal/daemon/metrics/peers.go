package metrics

import (
	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/bit"
)

// Sums over the peers are all gauges: a sum of counters would fall when a peer is forgotten.
var (
	knownPeers       = gauge("lnetd_peers", "Known peers.")
	peersNIDs        = gauge("lnetd_peers_nids", "NIDs of known peers.", "state")
	peersDegraded    = gauge("lnetd_peers_degraded_nids", "Peer NIDs below full health.")
	peersWorstHealth = gauge("lnetd_peers_lowest_health", "The lowest health of any peer NID, from 0 to 1000.")
	peersWaiting     = gauge("lnetd_peers_waiting_messages", "Messages that wait for a peer's send credit or router credit.", "credit")
	peersQueuedBytes = gauge("lnetd_peers_queued_bytes", "Payload of the unfinished messages to all peers.")

	peerInfo          = gauge("lnetd_peer_info", "The primary NID of the peer that has a NID.", "peer", "primary")
	peerUp            = gauge("lnetd_peer_up", "0 if a peer NID is known to be down.", "peer")
	peerConnected     = gauge("lnetd_peer_connected", "Whether a peer NID has a connection.", "peer")
	peerQueuedBytes   = gauge("lnetd_peer_queued_bytes", "Payload of the unfinished messages to a peer NID.", "peer")
	peerTraffic       = newTrafficFamilies("lnetd_peer", "a peer NID", "peer")
	peerHealth        = newHealthFamilies("lnetd_peer", "a peer NID", "peer")
	peerCredits       = newLevelFamilies("lnetd_peer_credits", "send credits for a peer NID", "peer")
	peerRouterCredits = newLevelFamilies("lnetd_peer_router_credits", "router buffers that a peer NID may hold", "peer")
)

type peerSums struct {
	peers                           int
	down, connected, idle, degraded int64 // NIDs
	mostHealthLost                  int
	awaitSend, awaitRouter          int // messages
	queuedBytes                     uint64
}

func (s *peerSums) add(p *lnet.PeerInfo) {
	s.peers++
	for i := range p.NIs {
		ni := &p.NIs[i]
		switch {
		case ni.Down:
			s.down++
		case ni.Connected:
			s.connected++
		default:
			s.idle++
		}
		s.degraded += bit.Of(ni.Health.Value < lnet.MaxHealth)
		s.mostHealthLost = max(s.mostHealthLost, lnet.MaxHealth-ni.Health.Value)
		s.awaitSend += ni.Credits.Waiting()
		s.awaitRouter += ni.RouterCredits.Waiting()
		s.queuedBytes += ni.QueuedBytes
	}
}

func collectPeerSums(out samples, s peerSums) {
	emit(out, knownPeers, s.peers)
	emit(out, peersNIDs, s.down, "down")
	emit(out, peersNIDs, s.connected, "connected")
	emit(out, peersNIDs, s.idle, "idle")
	emit(out, peersDegraded, s.degraded)
	emit(out, peersWorstHealth, lnet.MaxHealth-s.mostHealthLost)
	emit(out, peersWaiting, s.awaitSend, "send")
	emit(out, peersWaiting, s.awaitRouter, "router")
	emit(out, peersQueuedBytes, s.queuedBytes)
}

func collectEachPeer(out samples, peers []lnet.PeerInfo) {
	for _, p := range peers {
		for _, ni := range p.NIs {
			id := ni.NID.String()
			emit(out, peerInfo, 1, id, p.Primary.String())
			emit(out, peerUp, bit.Of(!ni.Down), id)
			emit(out, peerConnected, bit.Of(ni.Connected), id)
			emit(out, peerQueuedBytes, ni.QueuedBytes, id)
			peerTraffic.emit(out, ni.Traffic, id)
			peerHealth.emit(out, ni.Health, id)
			peerCredits.emit(out, ni.Credits, id)
			peerRouterCredits.emit(out, ni.RouterCredits, id)
		}
	}
}
