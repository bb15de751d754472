package config

import (
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

// owners maps each NID to its peer's place in the list.
func owners(list []lnet.PeerConfig) map[nid.NID]int {
	index := make(map[nid.NID]int, len(list))
	for i, p := range list {
		for _, id := range p.NIDs() {
			index[id] = i
		}
	}
	return index
}

func (e *editor) addPeers() {
	configured, learned := owners(e.Node.Peers), owners(e.Learned)
	for _, p := range e.Document.Peers {
		if !e.isRemote(p) {
			continue
		}
		if _, isConfigured := configured[p.Primary]; !isConfigured && e.refusesGateway(p) {
			continue
		}
		if j, known := learned[p.Primary]; known && e.Learned[j].Primary == p.Primary {
			if p.Learned {
				continue
			}
			if e.Strict { // a command adds to what discovery found
				p.NIDs = slices.Concat(e.Learned[j].Others, p.NIDs)
			}
		}
		i, exists := configured[p.Primary]
		if !exists {
			i, configured[p.Primary] = len(e.Node.Peers), len(e.Node.Peers)
			e.Node.Peers = append(e.Node.Peers, lnet.PeerConfig{Primary: p.Primary})
		}
		e.extendPeer(i, p, configured)
	}
}

func (e *editor) isRemote(p Peer) bool {
	if !p.Primary.IsValid() {
		e.errorf(p.At, "the peer has no NID: add `primary nid`")
		return false
	}
	for _, id := range append([]nid.NID{p.Primary}, p.NIDs...) {
		if id == nid.Loopback() || e.interfaceIndex(id) >= 0 { // a site's list of peers, and stock's exports, hold the node itself
			e.objectf(p.At, "%v is this node's own NID, and cannot be a peer's", id)
			return false
		}
	}
	return true
}

// refusesGateway keeps a command from replacing or deleting a peer that a route uses, as stock does. A file may list such a peer.
func (e *editor) refusesGateway(p Peer) bool {
	at := slices.IndexFunc(e.Node.Routes, func(r lnet.Route) bool { return r.Gateway == p.Primary || slices.Contains(p.NIDs, r.Gateway) })
	if at < 0 || !e.Strict {
		return false
	}
	e.errorf(p.At, "%v is the gateway of the route to %v: delete its routes first", e.Node.Routes[at].Gateway, e.Node.Routes[at].Net)
	return true
}

func (e *editor) extendPeer(i int, p Peer, configured map[nid.NID]int) {
	have := &e.Node.Peers[i]
	if have.Primary != p.Primary {
		e.errorf(p.At, "%v belongs to the peer %v: name that as the primary NID, or delete it there", p.Primary, have.Primary)
		return
	}
	if len(have.Others) >= peers.MaxNIDsPerPeer { // an earlier entry has been refused for it
		return
	}
	have.Others = slices.Clip(have.Others) // the original state shares the array
	for _, id := range p.NIDs {
		switch owner, taken := configured[id]; {
		case !taken:
			have.Others = append(have.Others, id)
			configured[id] = i
		case owner != i:
			e.errorf(p.At, "%v belongs to the peer %v: a NID can be in only one", id, e.Node.Peers[owner].Primary)
			return
		}
	}
	if p.MultiRail != nil {
		have.NonMultiRail = !*p.MultiRail
	}
	switch {
	case len(have.Others) >= peers.MaxNIDsPerPeer:
		e.errorf(p.At, "the peer %v has %d NIDs, and LNet allows %d: narrow the range", p.Primary, 1+len(have.Others), peers.MaxNIDsPerPeer)
	case have.NonMultiRail && len(have.Others) > 0:
		e.errorf(p.At, "the peer %v is not Multi-Rail, so it can have only one NID", p.Primary)
	}
}

func (e *editor) deletePeers() {
	all := slices.Concat(e.Node.Peers, e.Learned)
	index, gone := owners(all), map[nid.NID]bool{}
	for _, p := range e.Document.Peers {
		i, known := index[p.Primary]
		if !known {
			e.objectf(p.At, "no peer has the NID %v: see 'lnetd peer list'", p.Primary)
			continue
		}
		if all[i].Primary != p.Primary {
			e.errorf(p.At, "%v is not a primary NID: its peer is %v", p.Primary, all[i].Primary)
			continue
		}
		if e.refusesGateway(Peer{At: p.At, Primary: p.Primary, NIDs: all[i].Others}) {
			continue
		}
		gone[p.Primary] = gone[p.Primary] || len(p.NIDs) == 0
		for _, id := range p.NIDs {
			if owner, known := index[id]; known && owner == i {
				gone[id] = true
			} else {
				e.objectf(p.At, "%v is not a NID of the peer %v", id, p.Primary)
			}
		}
	}
	var left []lnet.PeerConfig
	for _, p := range e.Node.Peers {
		if !gone[p.Primary] {
			p.Others = slices.DeleteFunc(slices.Clone(p.Others), func(id nid.NID) bool { return gone[id] })
			left = append(left, p)
		}
	}
	e.Node.Peers = left
	for _, p := range e.Learned {
		if gone[p.Primary] {
			e.Forgotten = append(e.Forgotten, lnet.PeerConfig{Primary: p.Primary})
			continue
		}
		p.Others = slices.DeleteFunc(slices.Clone(p.Others), func(id nid.NID) bool { return !gone[id] })
		if len(p.Others) > 0 {
			e.Forgotten = append(e.Forgotten, p)
		}
	}
}
