package lnet

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/prefetch"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

type peerNI = peers.NI[peerState]

// peerState is what the node keeps for each remote NID. Its mutex guards it.
type peerState struct {
	alone        [1]*peerNI // itself, as a list of rails
	links        []*link
	firstLink    link
	onlyFirst    [1]*link // it, as a list
	layout       uint32   // the node's, when links and priorities were made
	priorities   Priorities
	budget       credits.Budget[*message]
	transit      *transitBudgets // on a router
	health       health
	traffic      Traffic
	incarnation  uint64
	source       *netIf // the one that it sees, unless it is Multi-Rail
	visited      bool   // a user process at that address is connected
	discovered   bool   // or being discovered
	knowsUs      bool   // it has our NIDs
	reportedDown bool
	push         pushState
	lastFailure  error
}

func setUpPeer(p *peerNI) { p.State.alone[0], p.State.onlyFirst[0] = p, &p.State.firstLink }

// peerWay is the [lnd.Way] to a remote NID.
type peerWay peerNI

func (w *peerWay) Prefetch() { prefetch.Object(w) }

// senderLocked returns the entry of a NID, which the way is unless it has been deleted since.
func (n *Node) senderLocked(from nid.NID, way lnd.Way) (*peerNI, error) {
	if w, ok := way.(*peerWay); ok && (*peerNI)(w).Peer() != nil {
		return (*peerNI)(w), nil
	}
	return n.peers.Get(from)
}

// PeerConfig describes a peer by hand. Discovery then leaves its NIDs alone.
type PeerConfig = peers.Spec

func checkNotOwn(p PeerConfig, nis []*netIf) error {
	for _, id := range p.NIDs() {
		if withNID(nis, id) != nil {
			return fmt.Errorf("%v is this node's own NID, and cannot be a peer's", id)
		}
	}
	return nil
}

// AddPeer configures a peer, or adds NIDs to one. After an error nothing has changed.
func (n *Node) AddPeer(p PeerConfig) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	if err := checkNotOwn(p, n.nis); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.peers.Add(p.Primary, p.Others, !p.NonMultiRail)
}

// DeletePeer removes NIDs from a peer, or with none named the whole peer.
// Connections stay, and the next message makes the peer known again.
func (n *Node) DeletePeer(primary nid.NID, nids ...nid.NID) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.peers.Delete(primary, nids)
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
	QueuedBytes uint64  `json:"queued_bytes"`
	Traffic     Traffic `json:"traffic"`
	LastFailure string  `json:"last_failure,omitempty"`
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func (n *Node) describePeerLocked(p *peerNI, queued uint64) PeerNIInfo {
	links, s := n.linksLocked(p), &p.State
	info := PeerNIInfo{
		NID: p.NID, Connected: s.visited, Gateway: n.gatewayLocked(p) != nil, Health: s.health.describe(), Priorities: s.priorities,
		Credits: s.budget.Level(), QueuedBytes: queued, Traffic: s.traffic, LastFailure: errorText(s.lastFailure),
	}
	failed := false
	for _, l := range links {
		info.Connected, failed = info.Connected || l.connected, failed || l.failure != nil
		if l.preferred {
			info.Preferred = append(info.Preferred, l.ni.nid)
		}
		info.Health.expect(l)
		size := cmp.Or(l.ni.config.PeerBufferCredits, l.ni.config.PeerCredits)
		info.RouterCredits = credits.Level{Max: size, Available: size, Min: size}
	}
	if info.Down = s.reportedDown || failed && !info.Connected; s.transit != nil {
		info.RouterCredits = s.transit.from.Level()
	}
	return info
}

// Peers describes all known peers, ordered by primary NID.
func (n *Node) Peers() (list []PeerInfo) {
	n.mu.Lock()
	queued := map[*peerNI]uint64{}
	for _, m := range n.messages.all {
		if m.role == sending && m.link != nil {
			queued[m.link.peer] += uint64(m.Header.Length)
		}
	}
	for p := range n.peers.All() {
		info := PeerInfo{Primary: p.Primary(), MultiRail: p.MultiRail, Configured: p.Configured}
		for _, ni := range p.NIs {
			info.Discovered = info.Discovered || ni.State.discovered
			info.NIs = append(info.NIs, n.describePeerLocked(ni, queued[ni]))
		}
		list = append(list, info)
	}
	n.mu.Unlock()
	slices.SortFunc(list, func(a, b PeerInfo) int { return a.Primary.Compare(b.Primary) })
	return list
}
