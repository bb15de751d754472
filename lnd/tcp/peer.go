package tcp

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/recall"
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
	driver *driver
	id     wire.Process
	layout atomic.Pointer[layout] // nil without a connection; replaced under mu

	mu          lock.Mutex
	gone        bool          // out of the driver's table
	conns       []*connection // never changed in place, since the layout shares it
	incarnation uint64
	waiting     recall.Queue[*lnd.Message]
	dial        *dial
	draining    int // closed connections whose readers still run
	// reporting says that a call of the host's Connected or Disconnected is under way.
	reporting bool
	reported  sync.Cond // signals the end of such a call
}

func newPeer(d *driver, id wire.Process) *peer {
	p := &peer{driver: d, id: id}
	p.waiting.Init(d, &p.mu, nil)
	p.reported.L = &p.mu
	return p
}

// unlock releases the mutex, after taking the peer out of the table if nothing is left of it.
func (p *peer) unlock() {
	connected := len(p.conns) > 0 || p.draining > 0
	busy := p.dial != nil || p.waiting.Len() > 0 || p.reporting
	if !connected && !busy && !p.gone {
		p.gone = true
		p.driver.peers.Delete(p.id)
	}
	p.mu.Unlock()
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

// sendLocked queues m on a connection, or has it wait for one. The enqueue cannot fail,
// since a connection closes and leaves the layout in one hold of the peer's mutex.
func (p *peer) sendLocked(m *lnd.Message) error {
	if o := p.outletFor(m); o != nil {
		o.pick(m).enqueue(m, nil)
		return nil
	}
	if p.id.IsUser() {
		return &lnd.ConnError{Peer: p.id.NID, Stage: lnd.StageConnect, Err: fmt.Errorf("%v has disconnected, and a user process cannot be dialed", p.id)}
	}
	p.waiting.Push(m, 0)
	p.advanceLocked()
	return nil
}

// advanceLocked sends the waiting messages, or dials for them.
func (p *peer) advanceLocked() {
	if p.dial != nil || p.waiting.Len() == 0 || p.driver.ctx.Err() != nil {
		return
	}
	if len(p.conns) > 0 {
		for p.waiting.Len() > 0 {
			m := p.waiting.Head()
			p.outletFor(m).pick(m).enqueue(m, nil)
		}
	} else if p.draining == 0 { // the host hears of the loss before anything new is sent
		p.dial = newDial(p)
		p.driver.running.Go(p.dial.run)
	}
}

// awaitReportsLocked waits until the host has heard of all that has happened to the peer. A loss is reported only
// when the readers have ended, which takes drainTime at most. The peer may be gone afterwards, unless it has a dial.
func (p *peer) awaitReportsLocked() {
	for p.reporting || p.lossIsUnreportedLocked() {
		p.reported.Wait()
	}
}

func (p *peer) lossIsUnreportedLocked() bool { return len(p.conns) == 0 && p.draining > 0 }

// reportLocked calls the host without the mutex, and holds up the peer's next report meanwhile.
func (p *peer) reportLocked(call func(lnd.Host)) {
	p.reporting = true
	p.mu.Unlock()
	call(p.driver.host)
	p.mu.Lock()
	p.reporting = false
	p.reported.Broadcast()
}

// attachLocked starts a connection whose HELLOs are exchanged. It follows awaitReportsLocked.
func (p *peer) attachLocked(c *connection, incarnation uint64) {
	if len(p.conns) > 0 && (p.incarnation != incarnation || p.conns[0].form != c.form) {
		p.closeAllLocked(p.lost(errRestarted), 0, 0)
	}
	p.incarnation = incarnation
	c.peer = p
	p.placeLocked(c)
	p.conns = append(slices.Clip(p.conns), c)
	p.publishLocked()
	p.driver.observeSocket(lnd.EventEstablished, c.socket, nil)
	if p.dial != nil {
		p.dial.nudge()
	}
	p.advanceLocked()
	p.reportLocked(func(host lnd.Host) { host.Connected(p.id, incarnation) })
	p.driver.running.Go(c.runReader)
	p.driver.running.Go(c.runWriter)
}

func (p *peer) closeAllLocked(cause error, readTime, writeTime time.Duration) {
	for _, c := range p.conns {
		c.closeLocked(cause, readTime, writeTime)
	}
	p.conns = nil
	p.publishLocked()
}

// failed handles an error of c's reader or writer, and returns the cause with which c has closed.
func (p *peer) failed(c *connection, err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.failure != nil {
		return c.failure
	}
	closedByPeer := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	switch {
	case closedByPeer && !c.used.Load() && len(p.conns) > 1:
		// After a race a kernel drops its duplicate alone. Closing the rest would lose their messages.
		p.dropDuplicateLocked(c, p.lost(err))
	case closedByPeer:
		p.closeAllLocked(p.lost(err), drainTime, 0)
	default:
		p.closeAllLocked(p.lost(err), 0, 0)
	}
	return c.failure
}

func (p *peer) dropDuplicateLocked(c *connection, cause error) {
	c.closeLocked(cause, 0, 0)
	p.conns = container.Without(p.conns, c)
	p.publishLocked()
	if c.used.Load() { // a sender has got in before the close, and must hear of the loss
		p.closeAllLocked(cause, drainTime, 0)
	}
}

// readerEnded tells the host of the loss once all that arrived has been delivered.
func (p *peer) readerEnded(cause error) {
	p.mu.Lock()
	defer p.unlock()
	// No other report is under way: a connection that is being reported counts in conns or in draining.
	if p.draining == 1 && len(p.conns) == 0 {
		p.reportLocked(func(host lnd.Host) { host.Disconnected(p.id, cause) })
	}
	p.draining--
	p.advanceLocked()
}
