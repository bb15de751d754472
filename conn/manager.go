package conn

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

const (
	resolveTimeout = 5 * time.Second // for the address, and again for the route
	// resolveLimit leaves the kernel time to give its own, more exact, error.
	resolveLimit = resolveTimeout + time.Second
	// A connect or an accept must outlast a lost packet.
	handshakeTimeout, slowHandshakeTimeout = 12 * time.Second, 22 * time.Second
)

// Config holds a manager's settings. Zero values take the defaults.
type Config struct {
	// OnError is told of failures to release a resource, which have no caller.
	OnError func(error)
	// OnOutage is told when events have failed to be read for about a second, or of [Manager.FailDevice].
	// The listeners and connections concerned have been ended. It must not block.
	OnOutage func(cause error)
	// LinkDown, if set, says whether the link is down at this moment. A connection that ends
	// then gives its memory back at once, and sends its DREQ when the link returns.
	LinkDown func() bool
	// Observe is told of each step of each connection, from any goroutine. It must not block.
	// detail is the [rdma.CMEvent] behind the step, the [*Failure] of a connection that is closing, or nil.
	Observe func(e lnd.Event, detail error)
}

// Manager owns the connections, listeners and devices of one fabric.
type Manager struct {
	fabric       rdma.Fabric
	world        sched.World
	config       Config
	loop, reaper *sched.Worker
	goroutines   sync.WaitGroup // all but the loop and the reaper; Close waits for them
	drained      chan struct{}  // closed once Close needs no more events
	live         sync.WaitGroup // connections and listeners not yet destroyed
	unhandled    atomic.Int32   // events that have been read, and wait for the loop or in requests
	handled      chan struct{}  // signalled when there is one fewer
	lastToken    atomic.Uint64
	traceBase    uint64 // keeps our connections apart from other managers' in a trace

	// Only the loop touches these.
	conns     map[uint64]*Conn
	listeners map[uint64]*listener
	building  int                     // connections that are busy: see Conn.runAside
	calls     container.Ring[func()]  // that wait for a builder
	requests  container.Ring[request] // that wait behind those
	reads     sched.Retry
	readErr   error // of the last read that failed

	// Only the reaper touches these.
	held     []*Conn
	seenDown time.Time

	mu      lock.Mutex
	closed  bool
	devices map[rdma.DeviceKey]*Device
}

// NewManager takes over fabric, and closes it in the end.
func NewManager(fabric rdma.Fabric, config Config) *Manager {
	w := sched.WorldOf(fabric)
	m := &Manager{
		fabric: fabric, world: w, config: config, loop: sched.NewWorker(w), reaper: sched.NewWorker(w), traceBase: w.Uint64(),
		conns: map[uint64]*Conn{}, listeners: map[uint64]*listener{}, devices: map[rdma.DeviceKey]*Device{},
		drained: make(chan struct{}), handled: make(chan struct{}, 1),
	}
	sched.Go(w, &m.goroutines, m.readEvents)
	return m
}

func (m *Manager) report(err error) {
	if err != nil && m.config.OnError != nil {
		m.config.OnError(err)
	}
}

func (m *Manager) dispatch(e rdma.CMEvent) {
	c, l := m.conns[e.Token], m.listeners[e.Token]
	switch {
	case e.Request != nil:
		m.takeRequest(l, e)
	case l != nil && e.Type == rdma.DeviceRemoval:
		l.observe(e)
		m.remove(l.device)
		l.end(ErrDeviceRemoved)
	case l != nil && e.Type == rdma.AddrChange:
		l.observe(e)
		l.moved()
	case c != nil:
		c.observe(cmEvent(e), e)
		if e.Type == rdma.DeviceRemoval {
			m.remove(c.device)
		}
		if e.Type == rdma.AddrChange {
			c.Fail(errAddressMoved)
		}
		c.step(classify(e), e)
	}
}

// begin counts a new connection or listener and queues its first step, unless the manager is closed.
func (m *Manager) begin(start func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.closed {
		m.live.Add(1)
		m.loop.Post(start)
	}
	return !m.closed
}

func setPath(id rdma.ID, path rdma.Path) error {
	if path == rdma.DefaultPath() {
		return nil
	}
	return id.SetPath(path)
}

func (m *Manager) newConn() *Conn {
	c := &Conn{manager: m, token: m.lastToken.Add(1)}
	c.refs.Store(1)
	return c
}

// Dial starts connecting and returns at once, giving the caller no reference. From a valid local address it takes
// a port below 1024, if the process may. It fails only with [lnd.ErrClosed]; other failures go to the handler.
func (m *Manager) Dial(local netip.Addr, remote netip.AddrPort, path rdma.Path, handler Handler) (*Conn, error) {
	c := m.newConn()
	c.remote, c.active, c.handler = remote, true, handler
	start := func() {
		m.conns[c.token] = c
		began := m.world.Now()
		err := c.dial(local, path)
		c.traceDial(began)
		if err != nil {
			c.abandon(err)
		}
	}
	if !m.begin(start) {
		return nil, lnd.ErrClosed
	}
	return c, nil
}

func (c *Conn) dial(local netip.Addr, path rdma.Path) (err error) {
	if err := c.manager.readFailure(); err != nil {
		return err
	}
	if c.id, err = c.manager.fabric.NewID(c.token); err != nil {
		return err
	}
	if err := setPath(c.id, path); err != nil {
		return err
	}
	// Connections may share a port, but a trace is easier to follow if those to one peer do not.
	const spread = 32 // all above LNet's own ports
	for port := uint16(1023 - c.token%spread); local.IsValid() && port >= 512; port-- {
		err := c.id.Bind(netip.AddrPortFrom(local, port), true)
		if err == nil || errors.Is(err, syscall.EACCES) {
			break
		}
		// The kernel reports a taken port in either way.
		if !errors.Is(err, syscall.EADDRINUSE) && !errors.Is(err, syscall.EADDRNOTAVAIL) {
			return err
		}
	}
	c.enter(ResolvingAddr, resolveLimit)
	return c.id.ResolveAddr(local, c.remote, resolveTimeout)
}

// oldestFirst lists connections or listeners by token, because a map's own order would differ from run to run.
func oldestFirst[T *Conn | *listener](byToken map[uint64]T) []T {
	all := make([]T, 0, len(byToken))
	for _, token := range slices.Sorted(maps.Keys(byToken)) {
		all = append(all, byToken[token])
	}
	return all
}

func (m *Manager) failAll(cause error) {
	for _, l := range oldestFirst(m.listeners) {
		l.end(cause)
	}
	for _, c := range oldestFirst(m.conns) {
		c.Fail(cause)
	}
}

// Close fails every connection and waits until all are destroyed, so users must
// drop their references when told [Handler.Closed]. Handlers must not call it.
func (m *Manager) Close() error {
	m.mu.Lock()
	again := m.closed
	m.closed = true
	m.mu.Unlock()
	if again {
		return nil
	}
	sched.Block(m.world, func() {
		m.loop.Do(func() { m.failAll(lnd.ErrClosed) })
		m.live.Wait()
	})
	close(m.drained)
	err := m.fabric.Close()
	m.goroutines.Wait()
	m.loop.Close()
	m.reaper.Close()
	if err != nil {
		return fmt.Errorf("close the connection manager: %w", err)
	}
	return nil
}
