package lnet

import (
	"fmt"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// path is the way that a request takes.
type path struct {
	ni       *netIf
	peer     *peerNI // nil on loopback
	from, to nid.NID
}

// isLocal reports whether a NID means this node. A probe only borrows its NID from the node that has it.
func (n *Node) isLocal(id nid.NID) bool {
	return id == nid.Loopback() || n.pid == lnd.DefaultPID && n.local(id) != nil
}

// Source returns the local NID from which a request to a NID would be sent now.
func (n *Node) Source(to nid.NID) (nid.NID, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p, err := n.routeLocked(to, nid.NID{})
	return p.from, err
}

// routeLocked sends to the NID that was named while an interface that is up
// reaches it, and otherwise to another NID of the same peer.
func (n *Node) routeLocked(to, source nid.NID) (p path, err error) {
	if n.isLocal(to) {
		return path{ni: n.loopback, from: to, to: to}, nil
	}
	p.ni, p.peer, p.to = n.interfaceForLocked(to, source), n.peers.Find(to), to
	if (p.ni == nil || p.ni.downLocked() != nil) && p.peer != nil && !source.IsValid() {
		for _, other := range p.peer.Peer().NIs {
			if ni := n.interfaceForLocked(other.NID, source); ni != nil && ni.downLocked() == nil {
				p.ni, p.peer, p.to = ni, other, other.NID
				break
			}
		}
	}
	switch {
	case p.ni == nil && source.IsValid():
		return p, &ConnError{Peer: to, Stage: lnd.StageLocal, Err: fmt.Errorf("the source %v is not this node's NID on %v", source, to.Net()), Advice: fmt.Sprintf("choose among %v", n.NIDs())}
	case p.ni == nil:
		return p, &ConnError{Peer: to, Stage: lnd.StageLocal, Err: fmt.Errorf("this node has no interface for it on %v, only %v", to.Net(), n.NIDs()), Advice: "add that network to the node"}
	case p.ni.downLocked() != nil:
		return p, &ConnError{Peer: to, Stage: lnd.StageLocal, Err: p.ni.downLocked(), Advice: "see 'ip link' and 'rdma link'"}
	case p.peer == nil:
		p.peer, err = n.peers.Get(to)
	}
	p.from = p.ni.nid
	return p, err
}

// interfaceForLocked prefers an interface that is up, and then one on the peer's
// subnet. The choice is stable, as peers that are not Multi-Rail need.
func (n *Node) interfaceForLocked(to, source nid.NID) (best *netIf) {
	rank := func(ni *netIf) (rank int) {
		if ni.downLocked() == nil {
			rank += 2
		}
		if ni.subnet.Contains(to.Addr()) {
			rank++
		}
		return rank
	}
	for _, ni := range n.nis {
		if ni.nid.Net() == to.Net() && ni.nid.IsLarge() == to.IsLarge() && (!source.IsValid() || ni.nid == source) && (best == nil || rank(ni) > rank(best)) {
			best = ni
		}
	}
	return best
}
