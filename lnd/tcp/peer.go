package tcp

import (
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/internal/fifo"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

const (
	maxConnsPerPeer = 255 // a kernel's most: one, and 127 in each direction
	// drainTime lets a peer's other connections deliver what it sent before it closed one.
	drainTime = 250 * time.Millisecond
)

var (
	errRestarted  = errors.New("the peer restarted")
	errPeerClosed = errors.New("the peer closed it")
)

// peer is one remote process with its connections, which fail together, as a kernel's do.
type peer struct {
	driver *Driver
	id     lnd.Process
	// corks counts the readers that are handling messages. They write what is
	// queued meanwhile before they wait again, so senders need wake nobody.
	corks atomic.Int32

	mu          sync.Mutex // also guards the connections' queues
	gone        bool       // out of the driver's table
	conns       []*connection
	incarnation uint64
	waiting     fifo.Queue[*lnd.Message]
	dial        *dial
	draining    int // closed connections whose readers still run
}

func (p *peer) lost(cause error) error {
	if errors.Is(cause, io.EOF) {
		cause = errPeerClosed
	}
	return &lnd.ConnError{Peer: p.id.NID, Stage: lnd.StageEstablished, Err: cause}
}

func (p *peer) countLocked(kind wire.ConnType) (n int) {
	for _, c := range p.conns {
		if c.kind == kind {
			n++
		}
	}
	return n
}

// pickLocked keeps small frames together, where one write carries many, and
// spreads large ones. Receivers take any frame on any connection.
func (p *peer) pickLocked(size int) (best *connection) {
	ranks := [...]int{wire.ConnControl: 0, wire.ConnAny: 1, wire.ConnBulkOut: 2, wire.ConnBulkIn: 3}
	if size > copyLimit {
		ranks[wire.ConnBulkOut] = -1
	}
	for _, c := range p.conns {
		if best == nil || ranks[c.kind] < ranks[best.kind] || size > copyLimit && c.kind == best.kind && c.queuedBytes < best.queuedBytes {
			best = c
		}
	}
	return best
}

// sendLocked holds messages back while a dial runs: a kernel that has something
// large to answer wants the bulk connections to be there.
func (p *peer) sendLocked(m *lnd.Message) bool {
	switch {
	case len(p.conns) > 0 && p.dial == nil:
		p.pickLocked(int(m.Header.Length)).enqueueLocked(m)
	case p.id.IsUser():
		return false
	default:
		p.waiting.Push(m)
		p.advanceLocked()
	}
	return true
}

// advanceLocked sends the waiting messages, or dials for them.
func (p *peer) advanceLocked() {
	switch {
	case p.gone || p.dial != nil || p.waiting.Len() == 0:
	case len(p.conns) > 0:
		for _, m := range p.waiting.Drain() {
			p.sendLocked(m)
		}
	case p.draining == 0: // the host hears of the loss before anything new is sent
		p.dial = newDial(p)
		p.driver.running.Go(p.dial.run)
	}
}

// attachLocked starts a connection whose HELLOs are exchanged.
func (p *peer) attachLocked(c *connection, incarnation uint64) {
	if len(p.conns) > 0 && (p.incarnation != incarnation || p.conns[0].form != c.form) {
		p.closeAllLocked(p.lost(errRestarted), 0, 0)
	}
	p.incarnation = incarnation
	p.conns = append(p.conns, c)
	p.driver.observeSocket(lnd.EventEstablished, c.socket, nil)
	p.driver.running.Go(c.runReader)
	p.driver.running.Go(c.runWriter)
	if p.dial != nil {
		p.dial.nudge()
	}
	p.advanceLocked()
}

func (p *peer) closeAllLocked(cause error, readTime, writeTime time.Duration) {
	for _, c := range p.conns {
		c.closeLocked(cause, readTime, writeTime)
	}
	p.conns = nil
}

// failed handles an error of c's reader or writer.
func (p *peer) failed(c *connection, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	closedByPeer := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	switch {
	case c.failure != nil:
	case closedByPeer && !c.used.Load() && len(p.conns) > 1:
		// After a race a kernel drops its duplicate alone. Closing the rest would lose their messages.
		p.conns = slices.DeleteFunc(p.conns, func(other *connection) bool { return other == c })
		c.closeLocked(p.lost(err), 0, 0)
	case closedByPeer:
		p.closeAllLocked(p.lost(err), drainTime, 0)
	default:
		p.closeAllLocked(p.lost(err), 0, 0)
	}
}

// readerEnded tells the host of the loss once all that arrived has been delivered.
func (p *peer) readerEnded(c *connection) {
	p.mu.Lock()
	last := p.draining == 1 && len(p.conns) == 0
	cause := c.failure
	if !last {
		p.draining--
	}
	p.mu.Unlock()
	if !last {
		return
	}
	p.driver.host.Disconnected(p.id, cause)
	p.mu.Lock()
	p.draining--
	p.advanceLocked()
	p.mu.Unlock()
	p.driver.forgetIfIdle(p)
}

// uncork writes what was queued while the caller held a cork.
func (p *peer) uncork() {
	p.corks.Add(-1)
	for i := 0; ; i++ {
		p.mu.Lock()
		for i < len(p.conns) && !p.conns[i].claimLocked() {
			i++
		}
		if i >= len(p.conns) {
			p.mu.Unlock()
			return
		}
		c := p.conns[i]
		p.mu.Unlock()
		c.pump(false)
	}
}
