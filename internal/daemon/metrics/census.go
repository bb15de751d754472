package metrics

import (
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// censusPerSecond is how many peers or connections earn a census one second of life.
const censusPerSecond = 1000

// census is a reading of what grows with the site. Scrapes share it, and must not change it.
type census struct {
	sums        peerSums
	peers       []lnet.PeerInfo             // only with Options.PerPeer
	connections map[nid.NID]*connectionSums // by local NID
	expires     time.Time
}

// censusCache uses a large census again, so that its cost in CPU time is bounded however often scrapes come.
type censusCache struct {
	mu     sync.Mutex
	latest census
}

func (c *censusCache) take(node *lnet.Node, perPeer bool) census {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !time.Now().Before(c.latest.expires) {
		c.latest = takeCensus(node, perPeer)
	}
	return c.latest
}

func takeCensus(node *lnet.Node, perPeer bool) (c census) {
	for p := range node.AllPeers() {
		c.sums.add(&p)
		if perPeer {
			c.peers = append(c.peers, p)
		}
	}
	connections := node.Connections()
	c.connections = sumConnections(connections)
	size := max(c.sums.peers, len(connections))
	c.expires = time.Now().Add(time.Duration(size/censusPerSecond) * time.Second)
	return c
}
