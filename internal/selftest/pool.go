package selftest

import (
	"errors"
	"math/bits"
	"sync"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/fifo"
	"github.com/lnetd/lnetd/internal/wire"
)

const (
	maxExchanges   = 1 << 16   // further requests are dropped
	maxBufferBytes = 256 << 20 // further transfers wait
	smallestClass  = 12        // buffers are powers of two, from 4 KiB
	classCount     = 21
)

// exchangePool recycles a server's exchanges and lends them bulk buffers.
type exchangePool struct {
	server *Server

	mu        sync.Mutex
	all, free []*exchange
	buffers   [classCount][]*lnet.Region // free ones; the last is the warmest
	mapped    int
	constant  *lnet.Region // the stock pattern
	discard   *lnet.Region // the one sink of all writes that nobody checks
	waiting   fifo.Queue[*exchange]
}

func (p *exchangePool) get() (x *exchange) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch n := len(p.free); {
	case n > 0:
		x, p.free = p.free[n-1], p.free[:n-1]
	case len(p.all) < maxExchanges:
		x = &exchange{server: p.server}
		x.afterBulk, x.afterReply = x.bulkDone, x.replied
		p.all = append(p.all, x)
	default:
		return nil
	}
	p.server.running.Add(1)
	return x
}

func classOf(size int) int { return max(bits.Len(uint(size-1)), smallestClass) }

func (p *exchangePool) put(x *exchange) {
	p.mu.Lock()
	if x.buffer != nil {
		class := classOf(len(x.buffer.Bytes()))
		p.buffers[class], x.buffer = append(p.buffers[class], x.buffer), nil
	}
	p.free = append(p.free, x)
	for p.waiting.Len() > 0 {
		next := p.waiting.At(0)
		memory, err := p.memoryLocked(next)
		if memory == nil && err == nil {
			break
		}
		p.waiting.Pop()
		// Its own goroutine keeps a long queue of failures from nesting.
		p.server.running.Go(func() { next.startBulk(memory, err) })
	}
	p.mu.Unlock()
	p.server.running.Done()
}

// lendBuffer starts x's transfer, now or when there is memory for it.
func (p *exchangePool) lendBuffer(x *exchange) {
	var (
		memory []byte
		err    error
	)
	p.mu.Lock()
	if p.waiting.Len() == 0 {
		memory, err = p.memoryLocked(x)
	}
	waits := memory == nil && err == nil
	if waits {
		p.waiting.Push(x)
	}
	p.mu.Unlock()
	if !waits {
		x.startBulk(memory, err)
	}
}

// memoryLocked returns nil and no error if x has to wait. A buffer that is sent
// from is always filled first, so it never shows one peer's bytes to another.
func (p *exchangePool) memoryLocked(x *exchange) (_ []byte, err error) {
	switch brw := x.request.BRW; {
	case brw.Direction == wire.Read && !patternOf(&x.request).positional:
		return p.sharedLocked(&p.constant)
	case brw.Direction == wire.Write && brw.Check == wire.CheckNone:
		return p.sharedLocked(&p.discard)
	}
	class := classOf(int(x.request.BRW.Length))
	if free := p.buffers[class]; len(free) > 0 {
		x.buffer, p.buffers[class] = free[len(free)-1], free[:len(free)-1]
		return x.buffer.Bytes(), nil
	}
	if p.mapped+1<<class > maxBufferBytes {
		if err := p.trimLocked(); err != nil || p.mapped+1<<class > maxBufferBytes {
			return nil, err
		}
	}
	if x.buffer, err = p.server.node.Alloc(1 << class); err != nil {
		return nil, err
	}
	p.mapped += 1 << class
	return x.buffer.Bytes(), nil
}

func (p *exchangePool) sharedLocked(region **lnet.Region) (_ []byte, err error) {
	if *region == nil {
		if *region, err = p.server.node.Alloc(lnet.MTU); err != nil {
			return nil, err
		}
		fillStock((*region).Bytes())
	}
	return (*region).Bytes(), nil
}

// trim frees the buffers that are not in use.
func (p *exchangePool) trim() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.trimLocked()
}

func (p *exchangePool) trimLocked() (err error) {
	for class, free := range p.buffers {
		for _, buffer := range free {
			p.mapped -= 1 << class
			err = errors.Join(err, buffer.Free())
		}
		p.buffers[class] = nil
	}
	return err
}

func (p *exchangePool) cancelAll() {
	p.mu.Lock()
	all := p.all
	p.mu.Unlock()
	for _, x := range all {
		x.mu.Lock()
		p.server.node.Cancel(x.handle)
		x.mu.Unlock()
	}
}

func (p *exchangePool) close() error {
	err := p.trim()
	for _, region := range []*lnet.Region{p.constant, p.discard} {
		if region != nil {
			err = errors.Join(err, region.Free())
		}
	}
	return err
}
