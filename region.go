package lnet

import "github.com/lnetd/lnetd/internal/driver/pinned"

// Region is zero-copy memory. Any slice of its Bytes may be used as a buffer.
type Region pinned.Region

// Alloc returns zeroed memory that is registered once, not for each transfer.
// It stays valid until its Free, also after the node has closed.
func (n *Node) Alloc(size int) (*Region, error) {
	region, err := n.env.Regions.Alloc(size)
	return (*Region)(region), err
}

// Bytes returns the memory, which is gone after [Region.Free].
func (r *Region) Bytes() []byte { return (*pinned.Region)(r).Bytes() }

// Free deregisters and unmaps the region. No transfer may be using it. A second call does nothing.
func (r *Region) Free() error { return (*pinned.Region)(r).Free() }
