package lnet

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

// PeerConfig describes a peer by hand. Discovery then leaves its NIDs alone.
type PeerConfig = peers.Spec

// AddPeer configures a peer, or adds NIDs to one. After an error nothing has changed.
func (n *Node) AddPeer(p PeerConfig) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	if err := n.nis.CheckPeer(p); err != nil {
		return err
	}
	return n.engine.Peers.Add(p.Primary, p.Others, !p.NonMultiRail)
}

// DeletePeer removes NIDs from a peer, or with none named the whole peer.
// Connections and messages are not disturbed, and the next message makes the peer known again.
func (n *Node) DeletePeer(primary nid.NID, nids ...nid.NID) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	return n.engine.Peers.Delete(primary, nids)
}

// PeerInfo is a snapshot of a peer.
type PeerInfo struct {
	Primary    nid.NID      `json:"primary"`
	MultiRail  bool         `json:"multi_rail"`
	Configured bool         `json:"configured"`
	Discovered bool         `json:"discovered"` // or being discovered
	NIs        []PeerNIInfo `json:"nis"`
}

// PeerNIInfo is a snapshot of one NID of a peer.
type PeerNIInfo struct {
	NID       nid.NID `json:"nid"`
	Connected bool    `json:"connected"`
	// Down says that its node reports the interface down, or that no link to it works after a failure.
	Down       bool       `json:"down"`
	Gateway    bool       `json:"gateway"`
	Health     Health     `json:"health"`
	Priorities Priorities `json:"priorities"`
	// Preferred lists the local NIDs that rules prefer for it.
	Preferred []nid.NID     `json:"preferred,omitempty"`
	Credits   credits.Level `json:"credits"`
	// RouterCredits are its claim on this node's router buffers.
	RouterCredits credits.Level `json:"router_credits"`
	// QueuedBytes is the payload of the messages to it that have not finished.
	QueuedBytes   uint64    `json:"queued_bytes"`
	Traffic       Traffic   `json:"traffic"`
	LastFailure   string    `json:"last_failure,omitempty"`
	LastFailureAt time.Time `json:"last_failure_at,omitzero"`
}

// Peer describes the peer that has a NID, if there is one.
func (n *Node) Peer(id nid.NID) (PeerInfo, bool) {
	if r := n.engine.Peers.Find(id); r != nil {
		if p := r.Peer(); p != nil {
			return n.describePeer(p), true
		}
	}
	return PeerInfo{}, false
}

// Peers describes all known peers, ordered by primary NID.
func (n *Node) Peers() []PeerInfo { return slices.Collect(n.AllPeers()) }

// AllPeers yields what [Node.Peers] returns, one peer at a time and under no lock.
func (n *Node) AllPeers() iter.Seq[PeerInfo] {
	return func(yield func(PeerInfo) bool) {
		for _, p := range n.engine.Peers.Sorted() {
			if !yield(n.describePeer(p)) {
				return
			}
		}
	}
}

func (n *Node) describePeer(p *netstate.Peer) PeerInfo {
	info := PeerInfo{Primary: p.Primary(), MultiRail: p.MultiRail, Configured: p.Configured}
	for _, r := range p.NIs {
		info.Discovered = info.Discovered || r.State.Discovered.Load()
		info.NIs = append(info.NIs, n.describePeerNI(r))
	}
	return info
}

func (n *Node) describePeerNI(r *netstate.Remote) PeerNIInfo {
	s := &r.State
	traffic, queued := n.engine.PeerTraffic(r)
	info := PeerNIInfo{
		NID: r.NID, Connected: s.Users.Any(), Gateway: n.engine.Topology().Routes.GatewayOf(r) != nil,
		Health: healthOf(&s.Health, s.Links()), Priorities: prioritiesOf(s.Priorities()),
		Credits: s.Credits.Level(), QueuedBytes: queued, Traffic: traffic,
	}
	info.LastFailure, info.LastFailureAt = lastFailureOf(r)
	failed := false
	for _, l := range s.Links() {
		status, settings := l.Status(), l.Local.Settings()
		info.Connected = info.Connected || status.Connected()
		failed = failed || status.Failure != nil
		if l.Preferred.Load() {
			info.Preferred = append(info.Preferred, l.Local.NID)
		}
		size := cmp.Or(settings.PeerBufferCredits, settings.PeerCredits)
		info.RouterCredits = credits.Level{Max: size, Available: size, Min: size}
	}
	info.Down = s.ReportedDown.Load() || (failed && !info.Connected)
	if transit := s.TransitIfAny(); transit != nil {
		info.RouterCredits = transit.From.Level()
	}
	return info
}
