package o2ib

import (
	"net/netip"

	"github.com/lnetd/lnetd/lnd"
)

const (
	maxAccepting          = 1024
	maxAcceptingByAddress = 256
	maxAccepted           = 1 << 18
	// leastPeerShare covers a kernel's most connections, 127, twice over.
	leastPeerShare = 256
	// addressShares is how many peers' shares one address may have. It has one NID, but a restart doubles its connections for a moment.
	addressShares = 4
)

var (
	limitDials       = lnd.Limit{Name: "o2ib_dials", Effect: "too many o2ib dials are under way; further ones wait for their turn"}
	limitHandshakes  = lnd.Limit{Name: "o2ib_handshakes", Effect: "too many incoming o2ib handshakes, in all or from one address; further ones are rejected"}
	limitConnections = lnd.Limit{Name: "o2ib_connections", Effect: "the interface has its most o2ib connections; further ones are rejected"}
	limitAddress     = lnd.Limit{Name: "o2ib_address_connections", Effect: "one address has its share of the o2ib connections; further ones from it are rejected"}
	limitPinning     = lnd.Limit{Name: "locked_memory", Effect: "no more memory can be pinned, so o2ib messages wait; raise 'ulimit -l' or LimitMEMLOCK"}
	limitPeer        = lnd.Limit{Name: "o2ib_peer_connections", Effect: "a peer has its share of the o2ib connections; further ones from it are rejected"}
)

// tally counts something in all, and by source address. The zero value is empty.
type tally struct {
	total     int
	byAddress map[netip.Addr]int
}

func (t *tally) add(from netip.Addr, change int) {
	if t.byAddress == nil {
		t.byAddress = map[netip.Addr]int{}
	}
	t.total += change
	t.byAddress[from] += change
	if t.byAddress[from] == 0 {
		delete(t.byAddress, from)
	}
}

// admitLocked counts an incoming connection and its handshake, or returns the limit that it would exceed.
func (p *peer) admitLocked(from netip.Addr, incarnation uint64) (exceeded lnd.Limit, ok bool) {
	d := p.driver
	share := max(leastPeerShare, 2*int(d.connsPerPeer.Load()))
	held := len(p.attempts)
	if open := p.connections(); len(open) > 0 && open[0].remote.Incarnation == incarnation { // or else they are about to be replaced
		held += len(open)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.accepting.total >= maxAccepting, d.accepting.byAddress[from] >= maxAcceptingByAddress:
		return limitHandshakes, false
	case held >= share:
		return limitPeer, false
	case d.accepted.byAddress[from] >= addressShares*share:
		return limitAddress, false
	case d.accepted.total >= maxAccepted:
		return limitConnections, false
	}
	d.accepting.add(from, 1)
	d.accepted.add(from, 1)
	return lnd.Limit{}, true
}

// uncount takes an incoming connection out of one of the driver's tallies.
func (d *driver) uncount(t *tally, c *connection) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t.add(c.link.Remote().Addr(), -1)
}
