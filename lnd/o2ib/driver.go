// Package o2ib is LNet's RDMA driver. It speaks version 2 of the protocol of Lustre's ko2iblnd.
package o2ib

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/recall"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/driver/dialing"
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/internal/driver/settings"
	"github.com/lnetd/lnetd/internal/driver/table"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

const (
	// DefaultPort is the service that Lustre listens on and dials.
	DefaultPort = 987

	minDepth, maxDepth = 8, 255
)

// Config holds a driver's settings. Zero values take Lustre's defaults.
type Config struct {
	settings.Common
	Depth int // peer_credits, kept within 8 and 255
	// HighWater is peercredits_hiw, kept within half the agreed depth and one less than it.
	HighWater int
	// ConcurrentSends is concurrent_sends, kept within half the agreed depth and all of it.
	ConcurrentSends int
	Keys            KeyMode
	// SharedReceives has each shard's connections share one receive queue, for nodes with thousands of peers.
	SharedReceives bool
	// Retries and NotReadyRetries are retry_count and rnr_retry_count, kept within 7: see [rdma.Path].
	Retries, NotReadyRetries lnd.Setting
	// LinkDown is [conn.Config.LinkDown].
	LinkDown func() bool
	// Regions is the zero-copy memory. Other memory is registered for each transfer.
	Regions *pinned.Regions
}

// driver is an [lnd.Driver] for one interface.
type driver struct {
	config   Config
	host     lnd.Host
	endpoint *endpoint
	world    sched.World
	dials    *dialing.Gate

	chores *sched.Worker // sends keepalives, and listens again after a device's removal or an address's move
	// Only chores touches these.
	keepAliveTimer, relistenTimer, addressTimer sched.Timer
	checkAgain, choresEnded                     bool

	peers        table.Table[nid.NID, *peer]
	undestroyed  sync.WaitGroup // counts the connections
	timeout      atomic.Int64
	incarnation  atomic.Uint64 // towards peers that have no connection
	closed       atomic.Bool
	connsPerPeer atomic.Int64

	starved starved

	mu        lock.Mutex // taken after any peer's. An open connection never needs it
	devices   map[*conn.Device]*device
	accepting tally     // incoming handshakes
	accepted  tally     // incoming connections, from their requests until they are destroyed
	pausedAt  time.Time // see makeRoom
}

func (c Config) withDefaults() Config {
	c.SetDefaults(DefaultPort)
	c.Depth = min(max(c.Depth, minDepth), maxDepth)
	c.ConcurrentSends = cmp.Or(c.ConcurrentSends, c.Depth)
	c.Regions = cmp.Or(c.Regions, new(pinned.Regions))
	return c
}

func (c Config) path() rdma.Path {
	const mostRetries = 7
	path := rdma.DefaultPath()
	path.TOS, path.HasTOS = c.TOS.Value, c.TOS.IsSet
	path.Retries = min(c.Retries.Or(path.Retries), mostRetries)
	path.NotReadyRetries = min(c.NotReadyRetries.Or(path.NotReadyRetries), mostRetries)
	return path
}

// New starts a driver. It takes over fabric, and closes it on an error too.
func New(fabric rdma.Fabric, host lnd.Host, config Config) (lnd.Driver, error) {
	d := newDriver(sched.WorldOf(fabric), host, config.withDefaults())
	d.endpoint = newEndpoint(fabric, d)
	return d.start()
}

func newDriver(w sched.World, host lnd.Host, config Config) *driver {
	d := &driver{
		config: config, host: host,
		world: w, chores: sched.NewWorker(w), dials: dialing.NewGate(w, freshDials, slowDials),
		devices: map[*conn.Device]*device{},
	}
	d.incarnation.Store(newIncarnation(w))
	d.Tune(config.ConnsPerPeer, config.Timeout)
	return d
}

func (d *driver) start() (lnd.Driver, error) {
	if err := d.endpoint.listen(&d.config); err != nil {
		return nil, errors.Join(d.explainListen(err), d.Close())
	}
	d.chores.Post(d.scheduleKeepAlives)
	return d, nil
}

// Tune implements [lnd.Driver]. A transfer in a router's buffer waits up to three quarters of the timeout for memory to pin.
func (d *driver) Tune(connsPerPeer int, timeout time.Duration) {
	d.connsPerPeer.Store(int64(max(connsPerPeer, 1)))
	d.timeout.Store(int64(timeout))
}

func (d *driver) report(err error) {
	if err != nil {
		d.config.Logger.Warn("cannot release an RDMA resource", zap.Error(err))
	}
}

func (c Config) address(n nid.NID) netip.AddrPort { return netip.AddrPortFrom(n.Addr(), c.Port) }

// connections returns all open connections.
func (d *driver) connections() (all []*connection) {
	d.peers.Each(func(p *peer) {
		all = append(all, p.connections()...)
	})
	return all
}

// connectionsTo returns the open connections to a peer. It takes no lock.
func (d *driver) connectionsTo(to wire.Process) []*connection {
	if p := d.peers.Get(to.NID); p != nil {
		return p.connections()
	}
	return nil
}

// Send implements [lnd.Driver].
func (d *driver) Send(m *lnd.Message, b *lnd.Batch) error {
	if m.Hop.NID.IsLarge() || m.Header.Dst.NID.IsLarge() || m.Header.Src.NID.IsLarge() {
		return fmt.Errorf("o2ib cannot carry IPv6 NIDs (%v to %v): use a tcp network", m.Header.Src.NID, m.Header.Dst.NID)
	}
	// A connection leaves its peer before it closes, so each round picks another.
	for {
		var (
			taken bool
			err   error
		)
		if c := d.connectionFor(m); c != nil {
			taken, err = c.send(m, b)
		} else {
			taken, err = d.awaitConnection(m)
		}
		if taken || err != nil {
			return err
		}
	}
}

// Recall implements [lnd.Driver].
func (d *driver) Recall(m *lnd.Message) bool { return recall.Take(d, m) }

// Pending implements [lnd.Driver].
func (d *driver) Pending(to wire.Process) *lnd.ConnError {
	p := d.peers.Get(to.NID)
	if p == nil || p.isConnected() {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.lastFailure != nil:
		return p.lastFailure
	case len(p.attempts) > 0:
		return explain(to.NID, d.config.Port, &conn.Failure{State: p.attempts[0].link.State(), Err: conn.ErrTimeout})
	case p.queued != nil:
		return &lnd.ConnError{Peer: to.NID, Stage: lnd.StageLocal, Err: dialing.ErrWaiting}
	}
	return nil
}

// Reset implements [lnd.Driver].
func (d *driver) Reset(to wire.Process, cause error) {
	for _, c := range d.connectionsTo(to) {
		c.link.Fail(cause)
	}
}

// Connections implements [lnd.Driver].
func (d *driver) Connections() (list []lnd.Connection) {
	d.peers.Each(func(p *peer) {
		p.mu.Lock()
		all, waiting := slices.Concat(p.connections(), p.attempts), p.waiting.Len()
		p.mu.Unlock()
		for i, c := range all {
			info := c.describe()
			if i == 0 {
				info.Queued += waiting
			}
			list = append(list, info)
		}
	})
	return list
}

// Close implements [lnd.Driver]. Messages already reported as sent get a moment to leave.
func (d *driver) Close() error {
	if d.closed.Swap(true) {
		return nil
	}
	d.endChores()
	d.dials.Close()
	d.peers.Each(func(p *peer) {
		p.mu.Lock()
		waiting := p.waiting.Drain()
		p.cancelRetryLocked()
		p.leaveQueueLocked()
		p.mu.Unlock()
		lnd.Finish(waiting, lnd.Result{Err: lnd.ErrClosed, Unsent: true})
	})
	d.awaitDrained()
	if d.endpoint.leave(d) {
		return d.closeAlone()
	}
	return d.endpoint.manager.Close()
}

func process(n nid.NID) wire.Process { return wire.Process{NID: n, PID: wire.DefaultPID} }
