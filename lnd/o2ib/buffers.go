package o2ib

import (
	"errors"

	"github.com/lnetd/lnetd/internal/lock"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/rdma"
)

// A chunk is the send buffers of one registration. The first is small, since a quiet shard needs no more.
const firstChunk, largestChunk = 2, 16

// receiveBuffers is the memory of a receive queue.
type receiveBuffers struct {
	region *rdma.Region
	memory []byte // the region's
	lkey   uint32
	tag    workID
}

func (r *receiveBuffers) init(device rdma.Device, count int, tag workID) (err error) {
	if r.region, err = rdma.NewRegion(count * wire.IBMessageSize); err != nil {
		return err
	}
	mr, err := r.region.Register(device, rdma.LocalWrite)
	r.memory, r.lkey, r.tag = r.region.Bytes(), mr.LKey, tag
	return err
}

func (r *receiveBuffers) bytes(i int) []byte {
	return r.memory[i*wire.IBMessageSize:][:wire.IBMessageSize]
}

func (r *receiveBuffers) request(i int) rdma.RecvWR {
	return rdma.RecvWR{ID: uint64(r.tag) | uint64(i), Addr: rdma.Addr(r.bytes(i)), Length: wire.IBMessageSize, LKey: r.lkey}
}

func (r *receiveBuffers) all() []rdma.RecvWR {
	wrs := make([]rdma.RecvWR, len(r.memory)/wire.IBMessageSize)
	for i := range wrs {
		wrs[i] = r.request(i)
	}
	return wrs
}

func (r *receiveBuffers) free() error {
	if r.region == nil {
		return nil
	}
	r.memory = nil
	return r.region.Free()
}

// sendBuffer is registered memory for one outgoing message.
type sendBuffer struct {
	bytes *[wire.IBMessageSize]byte
	lkey  uint32
}

// bufferPool lends send buffers to a shard's connections, so that an idle one
// holds none. Their windows bound its size. Only bytes just written are sent.
type bufferPool struct {
	device rdma.Device

	mu        lock.Mutex
	free      []sendBuffer
	chunks    []*rdma.Region
	nextChunk int // buffers; it doubles up to largestChunk
}

func (p *bufferPool) get() (sendBuffer, error) {
	p.mu.Lock()
	for len(p.free) == 0 {
		count := p.nextChunk
		p.mu.Unlock()
		if err := p.grow(count); err != nil {
			return sendBuffer{}, err
		}
		p.mu.Lock()
	}
	b := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	p.mu.Unlock()
	return b, nil
}

// grow adds count buffers. It maps and registers them outside the mutex, which the shard's other connections need.
func (p *bufferPool) grow(count int) error {
	chunk, err := rdma.NewRegion(count * wire.IBMessageSize)
	if err != nil {
		return err
	}
	mr, err := chunk.Register(p.device, rdma.LocalWrite)
	if err != nil {
		return errors.Join(err, chunk.Free())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.nextChunk = min(2*count, largestChunk)
	p.chunks = append(p.chunks, chunk)
	for b := chunk.Bytes(); len(b) > 0; b = b[wire.IBMessageSize:] {
		p.free = append(p.free, sendBuffer{(*[wire.IBMessageSize]byte)(b), mr.LKey})
	}
	return nil
}

func (p *bufferPool) put(b sendBuffer) {
	p.mu.Lock()
	p.free = append(p.free, b)
	p.mu.Unlock()
}

func (p *bufferPool) close() (err error) {
	for _, chunk := range p.chunks {
		err = errors.Join(err, chunk.Free())
	}
	return err
}
