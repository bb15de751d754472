// Package forward holds a router's buffer pools, and the credits that a message needs to get a buffer.
package forward

import (
	"errors"
	"sync/atomic"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

const (
	smallBufferSize = 4096
	smallPerRegion  = 64 // one registration serves them all
	hopShare        = 4  // a quarter of a pool may wait for one next hop
)

// Limits is the most buffers in the tiny, the small and the large pool.
type Limits [netstate.RouterPools]int

// HopCredits returns how many of them may wait for one next hop.
func (l Limits) HopCredits() [netstate.RouterPools]int {
	for i, limit := range l {
		l[i] = max(limit/hopShare, 1)
	}
	return l
}

// Pools are a router's buffers. Each partition caches those that it has used. It is safe for concurrent use.
type Pools [netstate.RouterPools]pool

// pool takes memory as its budget lets messages in.
type pool struct {
	size    int // of each buffer
	source  *pinned.Regions
	buffers credits.Pool[buffer]
	limit   atomic.Int32
	stalled atomic.Int32 // the buffers whose messages hold no credit of their sender
	usage   usage

	mu      lock.Mutex // taken after the budget's
	regions []*pinned.Region
	unused  [][]byte // the rest of the newest regions
}

// buffer is zero-copy memory that one driver fills and another sends from.
type buffer struct {
	bytes []byte       // nil before its first use
	user  wire.Process // who filled it last
	clean int          // how much of it holds only that peer's bytes, or none
}

// NewPools returns pools without buffers.
func NewPools(source *pinned.Regions) *Pools {
	ps := new(Pools)
	for i, size := range [...]int{0, smallBufferSize, wire.MTU} {
		ps[i].size, ps[i].source = size, source
	}
	return ps
}

// classOf returns the index of the first pool whose buffers hold a payload.
func (ps *Pools) classOf(length int) (class int) {
	for class < len(ps)-1 && length > ps[class].size {
		class++
	}
	return class
}

// Resize sets the limits, and frees the memory of the pools that are idle.
func (ps *Pools) Resize(limits Limits) error {
	for i := range ps {
		ps[i].buffers.Resize(limits[i])
		ps[i].limit.Store(int32(limits[i]))
	}
	return ps.Trim()
}

// Trim frees the memory of the pools that are idle.
func (ps *Pools) Trim() (err error) {
	for i := range ps {
		err = errors.Join(err, ps[i].freeIfIdle())
	}
	return err
}

func (p *pool) freeIfIdle() (err error) {
	var regions []*pinned.Region
	p.buffers.Clear(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		regions, p.regions, p.unused = p.regions, nil, nil
	})
	for _, region := range regions {
		err = errors.Join(err, region.Free())
	}
	return err
}

// ResetMin forgets past queueing.
func (ps *Pools) ResetMin() {
	for i := range ps {
		ps[i].buffers.ResetMin()
	}
}

// Describe returns the size of a pool's buffers, its level, and the bytes that it has grown to.
func (ps *Pools) Describe(class int) (size int, level credits.Level, bytes int) {
	p := &ps[class]
	level = p.buffers.Level()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, region := range p.regions {
		bytes += len(region.Bytes())
	}
	return p.size, level, bytes
}

// writesByRDMA reports whether a sender fills a large buffer itself. Nothing then proves that it
// has written every byte, so the buffer must hold nothing of another peer's.
func writesByRDMA(sender wire.Process) bool { return sender.NID.Net().Type == nid.O2IB }

// ownBuffer trades b for a buffer that needs no clearing: one that the same sender has used last, or a new one.
// Senders on tcp need no clearing and share their buffers, but leave those of the others alone.
// It keeps b if the pool has grown to half its limit, or if pinned memory is short.
func (p *pool) ownBuffer(b buffer, sender wire.Process, cache *credits.Cache[buffer]) buffer {
	isOwn := func(idle buffer) bool {
		return idle.user == sender || (!writesByRDMA(idle.user) && !writesByRDMA(sender))
	}
	if b.bytes == nil || isOwn(b) {
		return b
	}
	most := int(p.limit.Load()) / 2
	if p.source.HasUnpinned() {
		most = 0
	}
	return p.buffers.Trade(cache, b, isOwn, most)
}

// newBuffer maps memory, if need be, under no lock.
func (p *pool) newBuffer() (buffer, error) {
	if bytes := p.takeUnused(); bytes != nil {
		return buffer{bytes: bytes, clean: p.size}, nil
	}
	count := 1
	if p.size == smallBufferSize {
		count = min(smallPerRegion, int(p.limit.Load()))
	}
	region, err := p.source.AllocPooled(p.size * count)
	if err != nil {
		return buffer{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.regions = append(p.regions, region)
	for i := 1; i < count; i++ {
		p.unused = append(p.unused, region.Bytes()[i*p.size:][:p.size])
	}
	return buffer{bytes: region.Bytes()[:p.size], clean: p.size}, nil
}

func (p *pool) takeUnused() (bytes []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.unused) - 1; last >= 0 {
		bytes, p.unused = p.unused[last], p.unused[:last]
	}
	return bytes
}

// lend reports whether the first length bytes may hold another peer's.
func (b *buffer) lend(to wire.Process, length int) (stale bool) {
	if b.user != to && b.user.NID.IsValid() {
		b.clean = 0
	}
	b.user = to
	return length > b.clean
}
