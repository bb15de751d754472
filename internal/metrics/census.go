package metrics

import (
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
)

// censusPerSecond is how many peers or connections earn a census one second of life.
const censusPerSecond = 1000

// census holds the snapshots whose cost grows with the site. Traffic waits for the node's
// lock while one is taken, so a large one is used again, however often scrapes come.
type census struct {
	mu          sync.Mutex
	expires     time.Time
	peers       []lnet.PeerInfo
	connections []lnet.ConnectionInfo
}

// take returns lists that others share, and that must not be changed.
func (c *census) take(node *lnet.Node) ([]lnet.PeerInfo, []lnet.ConnectionInfo) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !time.Now().Before(c.expires) {
		c.peers, c.connections = node.Peers(), node.Connections()
		c.expires = time.Now().Add(time.Duration(max(len(c.peers), len(c.connections))/censusPerSecond) * time.Second)
	}
	return c.peers, c.connections
}
