// Package o2ib is LNet's RDMA driver. It speaks version 2 of the protocol of Lustre's ko2iblnd.
package o2ib

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/fifo"
	"github.com/lnetd/lnetd/internal/worker"
	"github.com/lnetd/lnetd/internal/world"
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
	NID   nid.NID
	Port  uint16
	Depth int // peer_credits, kept within 8 and 255
	// HighWater is peercredits_hiw, kept within half the agreed depth and one less than it.
	HighWater int
	// ConcurrentSends is concurrent_sends, kept within half the agreed depth and all of it.
	ConcurrentSends int
	ConnsPerPeer    int
	Keys            KeyMode
	// SharedReceives has each shard's connections share one receive queue, for nodes with thousands of peers.
	SharedReceives bool
	// ListenOptional lets a process that may not bind Port go on without a listener.
	ListenOptional bool
	// LinkDown is [conn.Config.LinkDown].
	LinkDown func() bool
	// Regions is the zero-copy memory. Other memory is registered for each transfer.
	Regions *rdma.Regions
	Logger  *zap.Logger
	Observe lnd.Observer
}

// Driver is an [lnd.Driver] for one interface.
type Driver struct {
	config  Config
	host    lnd.Host
	manager *conn.Manager
	world   world.World

	chores *worker.Queue // sends keepalives, and listens again after a device's removal
	// Only chores touches these.
	keepAliveTimer, relistenTimer world.Timer
	choresEnded                   bool

	mu           sync.RWMutex // taken before any connection's
	stamp        uint64       // for peers that have no connection
	closed       bool
	connsPerPeer int
	peers        map[nid.NID]*peer
	devices      map[*conn.Device]*device
	dialing      int
	accepting    int
	dialQueue    fifo.Queue[*peer] // waiting for dialing to fall
}

func (c Config) withDefaults() Config {
	c.Port = cmp.Or(c.Port, DefaultPort)
	c.Depth = min(max(c.Depth, minDepth), maxDepth)
	c.ConcurrentSends = cmp.Or(c.ConcurrentSends, c.Depth)
	c.Regions = cmp.Or(c.Regions, new(rdma.Regions))
	c.Logger = cmp.Or(c.Logger, zap.NewNop())
	return c
}

// New starts a driver. It takes over fabric, and closes it on an error too.
func New(fabric rdma.Fabric, host lnd.Host, config Config) (*Driver, error) {
	config = config.withDefaults()
	w := world.Of(fabric)
	d := &Driver{
		config: config, host: host, connsPerPeer: max(config.ConnsPerPeer, 1),
		world: w, chores: worker.StartIn(w),
		peers: map[nid.NID]*peer{}, devices: map[*conn.Device]*device{},
	}
	d.stamp = newStamp(d.world)
	d.manager = conn.NewManager(fabric, conn.Config{OnError: d.report, LinkDown: config.LinkDown, Observe: config.observer()})
	if err := d.listen(); err != nil && (!config.ListenOptional || !errors.Is(err, syscall.EACCES)) {
		d.endChores()
		return nil, errors.Join(d.explainListen(err), d.manager.Close())
	}
	d.chores.Post(d.scheduleKeepAlives)
	return d, nil
}

func (d *Driver) report(err error) {
	if err != nil {
		d.config.Logger.Warn("cannot release an RDMA resource", zap.Error(err))
	}
}

func (c Config) address(n nid.NID) netip.AddrPort { return netip.AddrPortFrom(n.Addr(), c.Port) }

func (d *Driver) listen() error { return d.manager.Listen(d.config.address(d.config.NID), acceptor{d}) }

func (d *Driver) sortedPeersLocked() []*peer {
	return slices.SortedFunc(maps.Values(d.peers), func(a, b *peer) int { return a.nid.Compare(b.nid) })
}

func (d *Driver) connections() (all []*connection) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, p := range d.sortedPeersLocked() {
		all = append(append(all, p.open...), p.attempts...)
	}
	return all
}

// Send implements [lnd.Driver].
func (d *Driver) Send(m *lnd.Message) error {
	if m.Hop.NID.IsLarge() || m.Header.Dst.NID.IsLarge() || m.Header.Src.NID.IsLarge() {
		return fmt.Errorf("o2ib cannot carry IPv6 NIDs (%v to %v): use a tcp network", m.Header.Src.NID, m.Header.Dst.NID)
	}
	for {
		c := d.connectionFor(m)
		if c == nil {
			var err error
			if c, err = d.await(m); c == nil {
				return err
			}
		}
		// A connection leaves its peer before it closes, so the next pick is another.
		if taken, err := c.send(m); taken || err != nil {
			return err
		}
	}
}

// connectionFor returns an open connection to m's hop, or nil.
func (d *Driver) connectionFor(m *lnd.Message) *connection {
	if c, ok := m.Shortcut.Load().(*connection); ok && c.sole.Load() {
		return c
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	c := d.peers[m.Hop.NID].pick()
	if c != nil && c.sole.Load() {
		m.Shortcut.Store(c)
	}
	return c
}

// Recall implements [lnd.Driver].
func (d *Driver) Recall(m *lnd.Message) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.peers[m.Hop.NID]
	if p == nil {
		return false
	}
	for _, c := range p.open {
		if c.recall(m) {
			return true
		}
	}
	return p.waiting.Remove(m)
}

// Pending implements [lnd.Driver].
func (d *Driver) Pending(to lnd.Process) *lnd.ConnError {
	d.mu.RLock()
	defer d.mu.RUnlock()
	p := d.peers[to.NID]
	switch {
	case p == nil || len(p.open) > 0:
		return nil
	case p.lastFailure != nil:
		return p.lastFailure
	case len(p.attempts) > 0:
		return explain(to.NID, d.config.Port, &conn.Failure{State: p.attempts[0].link.State(), Err: conn.ErrTimeout})
	}
	return nil
}

// Reset implements [lnd.Driver].
func (d *Driver) Reset(to lnd.Process, cause error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if p := d.peers[to.NID]; p != nil {
		for _, c := range p.open {
			c.link.Fail(cause)
		}
	}
}

// SetConnsPerPeer implements [lnd.Driver].
func (d *Driver) SetConnsPerPeer(count int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.connsPerPeer = max(count, 1)
}

// Connections implements [lnd.Driver].
func (d *Driver) Connections() (list []lnd.Connection) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, p := range d.sortedPeersLocked() {
		first := len(list)
		for _, c := range slices.Concat(p.open, p.attempts) {
			list = append(list, c.describe())
		}
		if first < len(list) {
			list[first].Queued += p.waiting.Len()
		}
	}
	return list
}

// Close implements [lnd.Driver]. Messages already reported as sent get a moment to leave.
func (d *Driver) Close() error {
	d.mu.Lock()
	if d.closed {
		d.mu.Unlock()
		return nil
	}
	d.closed = true
	var waiting []*lnd.Message
	for _, p := range d.sortedPeersLocked() {
		waiting = append(waiting, p.waiting.Drain()...)
		p.cancelRetry()
	}
	d.mu.Unlock()
	d.endChores()
	lnd.Finish(waiting, lnd.Result{Err: lnd.ErrClosed, Unsent: true})
	d.awaitDrained()
	return d.manager.Close()
}

func process(n nid.NID) lnd.Process { return lnd.Process{NID: n, PID: lnd.DefaultPID} }
