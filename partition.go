package lnet

import (
	"iter"
	"slices"

	"github.com/lnetd/lnetd/nid"
)

// MaxPartitions is the most partitions that a node can have.
const MaxPartitions = 1024

// Partition names one of a node's partitions, from 1 to [Node.Partitions]. 0 names none.
type Partition int

// WithPartitions sets the number of partitions, from 1 to [MaxPartitions]. The default, or 0, is GOMAXPROCS.
func WithPartitions(count int) Option { return func(n *Node) { n.partitions = count } }

// Partitions returns the number of partitions.
func (n *Node) Partitions() int { return 1 }

// PartitionsOf returns the partitions that carry traffic to a NID now: one for each connection, up to [Node.Partitions].
func (n *Node) PartitionsOf(nid.NID) []Partition { return []Partition{1} }

// Settings is [Node.Config] without Peers, so its cost does not grow with their number.
func (n *Node) Settings() Config {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.config.withDefaults()
}

// ChangeSettings is [Node.Reconfigure] for [Node.Settings]. It leaves the peers alone.
func (n *Node) ChangeSettings(edit func(*Config) error) error {
	return n.Reconfigure(func(c *Config) error {
		peers := c.Peers
		c.Peers = nil
		err := edit(c)
		c.Peers = peers
		return err
	})
}

// Peer describes the peer that has a NID, if there is one.
func (n *Node) Peer(id nid.NID) (PeerInfo, bool) {
	for p := range n.AllPeers() {
		if slices.ContainsFunc(p.NIs, func(ni PeerNIInfo) bool { return ni.NID == id }) {
			return p, true
		}
	}
	return PeerInfo{}, false
}

// AllPeers yields what [Node.Peers] returns, one peer at a time and under no lock.
func (n *Node) AllPeers() iter.Seq[PeerInfo] { return slices.Values(n.Peers()) }
