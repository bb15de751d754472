package lnet

import (
	"fmt"
	"slices"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

type peerNI = peers.NI[peerState]

// peerState is what the node keeps for each remote NID. Its mutex guards it.
type peerState struct {
	budget      credits.Budget[*message]
	waiters     []*descriptor // end when its connection is lost
	traffic     Traffic
	incarnation uint64
	connected   bool
	discovered  bool // or being discovered
	lastFailure error
}

func (n *Node) newPeerState(id nid.NID) peerState {
	size := 8
	if i := slices.IndexFunc(n.nis, func(ni *netIf) bool { return ni.nid.Net() == id.Net() }); i >= 0 {
		size = n.nis[i].config.PeerCredits
	}
	return peerState{budget: credits.NewBudget[*message](size)}
}

// PeerConfig describes a peer by hand. Discovery then leaves its NIDs alone.
type PeerConfig struct {
	Primary      nid.NID   `json:"primary"`
	Others       []nid.NID `json:"others"`
	NonMultiRail bool      `json:"non_multi_rail"`
}

// AddPeer configures a peer, or adds NIDs to one. After an error nothing has changed.
func (n *Node) AddPeer(p PeerConfig) error {
	for _, id := range append([]nid.NID{p.Primary}, p.Others...) {
		if n.local(id) != nil {
			return fmt.Errorf("%v is this node's own NID", id)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.peers.Add(p.Primary, p.Others, !p.NonMultiRail)
}

// DeletePeer removes NIDs from a peer, or with none named the whole peer.
// Connections stay, and the next message makes the peer known again.
func (n *Node) DeletePeer(primary nid.NID, nids ...nid.NID) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.peers.Delete(primary, nids)
}

// PeerInfo is a snapshot of a peer.
type PeerInfo struct {
	Primary    nid.NID      `json:"primary"`
	MultiRail  bool         `json:"multi_rail"`
	Configured bool         `json:"configured"`
	NIs        []PeerNIInfo `json:"nis"`
}

// PeerNIInfo is a snapshot of one NID of a peer.
type PeerNIInfo struct {
	NID         nid.NID       `json:"nid"`
	Connected   bool          `json:"connected"`
	Credits     credits.Level `json:"credits"`
	Traffic     Traffic       `json:"traffic"`
	LastFailure string        `json:"last_failure,omitempty"`
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// Peers describes all known peers, ordered by primary NID.
func (n *Node) Peers() (list []PeerInfo) {
	n.mu.Lock()
	for p := range n.peers.All() {
		info := PeerInfo{Primary: p.Primary(), MultiRail: p.MultiRail, Configured: p.Configured}
		for _, ni := range p.NIs {
			s := &ni.State
			info.NIs = append(info.NIs, PeerNIInfo{ni.NID, s.connected, s.budget.Level(), s.traffic, errorText(s.lastFailure)})
		}
		list = append(list, info)
	}
	n.mu.Unlock()
	slices.SortFunc(list, func(a, b PeerInfo) int { return a.Primary.Compare(b.Primary) })
	return list
}
