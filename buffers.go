package lnet

import (
	"cmp"
	"errors"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/credits"
)

// A router's pools, by the payload that their buffers hold.
const (
	tinyPool = iota
	smallPool
	largePool
	poolCount
)

const (
	smallBufferSize = 4096
	smallPerRegion  = 64 // one registration serves them all
)

func poolFor(length uint32) int {
	switch {
	case length == 0:
		return tinyPool
	case length <= smallBufferSize:
		return smallPool
	}
	return largePool
}

func (b Buffers) withDefaults() Buffers {
	return Buffers{cmp.Or(b.Tiny, 2048), cmp.Or(b.Small, 16384), cmp.Or(b.Large, 1024)}
}

func (b Buffers) byClass() [poolCount]int { return [...]int{b.Tiny, b.Small, b.Large} }

// bufferPool grows as its budget lets messages in. The node's mutex guards it.
type bufferPool struct {
	budget  credits.Budget[*message]
	free    []routerBuffer // the last is the warmest
	regions []*Region
}

// routerBuffer is zero-copy memory that one driver fills and another sends from.
type routerBuffer struct {
	bytes []byte
	user  Process // who filled it last
	own   int     // how much of it holds only that peer's bytes, or none
}

// lend reports whether the first length bytes may hold another peer's.
func (b *routerBuffer) lend(to Process, length int) (stale bool) {
	if b.user != to && b.user.NID.IsValid() {
		b.own = 0
	}
	stale = length > b.own
	b.user, b.own = to, max(b.own, length)
	return stale
}

// takeBufferLocked returns the zero value if there is no memory.
func (n *Node) takeBufferLocked(class int) (b routerBuffer) {
	p := &n.pools[class]
	if len(p.free) == 0 {
		size, count := MTU, 1
		if class == smallPool {
			size, count = smallBufferSize, min(smallPerRegion, p.budget.Level().Max)
		}
		region, err := n.regions.Alloc(size * count)
		if err != nil {
			n.later.Post(func() { n.log.Warn("no memory for a router buffer", zap.Error(err)) })
			return b
		}
		p.regions = append(p.regions, region)
		for i := range count {
			p.free = append(p.free, routerBuffer{bytes: region.Bytes()[i*size:][:size:size], own: size})
		}
	}
	b, p.free = p.free[len(p.free)-1], p.free[:len(p.free)-1]
	return b
}

// trimPoolsLocked frees the memory of the pools that are idle.
func (n *Node) trimPoolsLocked() (err error) {
	for class := range n.pools {
		if p := &n.pools[class]; p.budget.Level().Available == p.budget.Level().Max {
			for _, region := range p.regions {
				err = errors.Join(err, region.Free())
			}
			p.free, p.regions = nil, nil
		}
	}
	return err
}

// PoolInfo is a snapshot of one of a router's buffer pools.
type PoolInfo struct {
	Size    int           `json:"size"` // of each buffer
	Credits credits.Level `json:"credits"`
	Bytes   int           `json:"bytes"` // that it has grown to
}

// RouterBuffers describes the tiny, the small and the large pool.
func (n *Node) RouterBuffers() (pools [3]PoolInfo) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for class, size := range [poolCount]int{0, smallBufferSize, MTU} {
		pools[class] = PoolInfo{Size: size, Credits: n.pools[class].budget.Level()}
		for _, region := range n.pools[class].regions {
			pools[class].Bytes += len(region.Bytes())
		}
	}
	return pools
}
