// Package tcp is LNet's TCP driver. It speaks versions 3 and 4 of the protocol of Lustre's ksocklnd.
package tcp

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/recall"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/driver/dialing"
	"github.com/lnetd/lnetd/internal/driver/settings"
	"github.com/lnetd/lnetd/internal/driver/table"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// DefaultPort is the port that Lustre listens on and dials.
const DefaultPort = 988

// Config holds a driver's settings. Zero values take Lustre's defaults.
type Config struct {
	settings.Common
	PID      uint32
	BulkPort uint16 // where bulk connections are dialed, and also listened for: Port
	Accept   AcceptPolicy
	// AlsoDefaultPort listens at [DefaultPort] too, if it can.
	AlsoDefaultPort bool
}

// driver is an [lnd.Driver] for one interface.
type driver struct {
	config      Config
	host        lnd.Host
	incarnation uint64
	privileged  bool         // source ports below 1024 can be had
	timeout     atomic.Int64 // for the connections to come
	bulkConns   atomic.Int32 // to dial in each direction
	acceptor    *acceptor    // nil without a listener
	dials       *dialing.Gate
	descriptors func() descriptors
	trimDelay   time.Duration
	ctx         context.Context // ends with Close
	cancel      context.CancelFunc
	running     sync.WaitGroup

	peers table.Table[wire.Process, *peer]

	mu        lock.Mutex
	closed    bool
	newcomers newcomers
	accepted  map[netip.Addr]int // connections, by source address
}

// New starts a driver.
func New(host lnd.Host, config Config) (lnd.Driver, error) {
	return start(host, config, descriptorLimit, trimDelay)
}

func start(host lnd.Host, config Config, limit func() descriptors, trimDelay time.Duration) (lnd.Driver, error) {
	d := newDriver(host, config.withDefaults(), limit, trimDelay)
	acceptor, err := d.listen()
	if err != nil {
		d.cancel()
		return nil, err
	}
	d.acceptor = acceptor
	acceptor.start()
	return d, nil
}

func (c Config) withDefaults() Config {
	c.SetDefaults(DefaultPort)
	c.PID = cmp.Or(c.PID, wire.DefaultPID)
	c.BulkPort = cmp.Or(c.BulkPort, c.Port)
	return c
}

func newDriver(host lnd.Host, config Config, limit func() descriptors, trimDelay time.Duration) *driver {
	d := &driver{
		config: config, host: host, descriptors: limit, trimDelay: trimDelay, accepted: map[netip.Addr]int{},
		dials:       dialing.NewGate(sched.Real{}, limit().freshDials(), limit().slowDials()),
		incarnation: rand.Uint64() | 1, privileged: mayBindPrivileged(config.NID.Addr()),
	}
	d.Tune(config.ConnsPerPeer, config.Timeout)
	d.ctx, d.cancel = context.WithCancel(context.Background())
	return d
}

// Tune implements [lnd.Driver]. A peer gets that many bulk connections in each direction. The timeout holds for the connections to come.
func (d *driver) Tune(connsPerPeer int, timeout time.Duration) {
	d.bulkConns.Store(int32(min(max(connsPerPeer, 1), maxConnsPerPeer/2)))
	d.timeout.Store(int64(timeout))
}

// lockPeer returns a process's peer, made if need be, with its mutex held. It is nil once the driver is closed.
func (d *driver) lockPeer(id wire.Process) *peer {
	for {
		p := d.peers.Get(id)
		if p == nil {
			p = d.peers.Add(id, newPeer(d, id))
		}
		p.mu.Lock()
		if d.ctx.Err() != nil {
			p.unlock()
			return nil
		}
		if !p.gone {
			return p
		}
		p.mu.Unlock()
	}
}

// Send implements [lnd.Driver].
func (d *driver) Send(m *lnd.Message, b *lnd.Batch) error {
	hasShortHeaders := !d.config.NID.IsLarge() && !m.Hop.NID.IsLarge()
	if hasShortHeaders && (m.Header.Dst.NID.IsLarge() || m.Header.Src.NID.IsLarge()) {
		return fmt.Errorf("a connection between IPv4 NIDs cannot carry a message from %v to %v", m.Header.Src.NID, m.Header.Dst.NID)
	}
	if p := d.peerFor(m); p != nil && p.trySend(m, b) {
		return nil
	}
	p := d.lockPeer(m.Hop)
	if p == nil {
		return lnd.ErrClosed
	}
	defer p.unlock()
	return p.sendLocked(m)
}

// peerFor returns the peer of m's hop if that has a connection, and otherwise may return nil. It takes no lock.
func (d *driver) peerFor(m *lnd.Message) *peer {
	if m.Outlet == nil {
		return d.peers.Get(m.Hop)
	}
	if p, ok := m.Outlet.Load().(*peer); ok && p.id == m.Hop && p.layout.Load() != nil {
		return p
	}
	p := d.peers.Get(m.Hop)
	if p != nil {
		m.Outlet.Store(p)
	}
	return p
}

// Recall implements [lnd.Driver].
func (d *driver) Recall(m *lnd.Message) bool { return recall.Take(d, m) }

// Pending implements [lnd.Driver].
func (d *driver) Pending(to wire.Process) *lnd.ConnError {
	if p := d.peers.Get(to); p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.dial != nil {
			return p.dial.stalled.Load()
		}
		if p.lossIsUnreportedLocked() && p.waiting.Len() > 0 {
			return &lnd.ConnError{Peer: to.NID, Stage: lnd.StageConnect, Err: errStillClosing}
		}
	}
	return nil
}

// Reset implements [lnd.Driver].
func (d *driver) Reset(to wire.Process, cause error) {
	if p := d.peers.Get(to); p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.closeAllLocked(p.lost(cause), 0, 0)
	}
}

// Resume implements [lnd.Driver].
func (d *driver) Resume(from wire.Process) {
	for _, c := range d.connectionsTo(from) {
		if c.parked.Load() {
			sched.Signal(c.resume)
		}
	}
}

// connectionsTo returns the open connections to a peer. It takes no lock.
func (d *driver) connectionsTo(to wire.Process) []*connection {
	if p := d.peers.Get(to); p != nil {
		if l := p.layout.Load(); l != nil {
			return l.conns
		}
	}
	return nil
}

// Connections implements [lnd.Driver].
func (d *driver) Connections() (all []lnd.Connection) {
	sockets := map[int]*connection{} // by place in all. Asking the kernel can wait until no lock is held
	d.peers.Each(func(p *peer) {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, c := range p.conns {
			sockets[len(all)] = c
			all = append(all, c.describe())
		}
		if p.dial != nil {
			all = append(all, lnd.Connection{Peer: p.id, State: "connecting", Active: true, Queued: p.waiting.Len()})
		}
	})
	for i, c := range sockets {
		all[i].TCP = c.readInfo(d.config.NID.IsLarge())
	}
	return all
}

// Close implements [lnd.Driver]. Messages already reported as sent get a second to leave.
func (d *driver) Close() (err error) {
	d.cancel()
	d.mu.Lock()
	wasClosed := d.closed
	d.closed = true
	d.mu.Unlock()
	if !wasClosed && d.acceptor != nil {
		err = d.acceptor.leave(d)
	}
	d.dials.Close()
	d.dropNewcomersAbove(0)
	d.peers.Each(func(p *peer) {
		p.mu.Lock()
		p.closeAllLocked(lnd.ErrClosed, 0, time.Second)
		waiting := p.waiting.Drain()
		p.unlock()
		lnd.Finish(waiting, lnd.Result{Err: lnd.ErrClosed, Unsent: true})
	})
	d.running.Wait()
	return err
}

// payload leaves out a GET's sink: on tcp a REPLY always follows.
func payload(m *lnd.Message) []byte { return m.Data[:m.Header.Length] }
