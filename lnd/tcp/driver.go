// Package tcp is LNet's TCP driver. It speaks versions 3 and 4 of the protocol of Lustre's ksocklnd.
package tcp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/fifo"
	"github.com/lnetd/lnetd/internal/worker"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// DefaultPort is the port that Lustre listens on and dials.
const DefaultPort = 988

// Config holds a driver's settings. Zero values take Lustre's defaults.
type Config struct {
	NID          nid.NID
	PID          uint32
	Port         uint16
	Accept       AcceptPolicy
	ConnsPerPeer int // bulk connections in each direction
	// ListenOptional lets a process that may not bind Port go on without a listener.
	ListenOptional bool
	// Timeout ends a connection whose data makes no progress. The default is 50 s.
	Timeout time.Duration
	Logger  *zap.Logger
	Observe lnd.Observer
}

// Driver is an [lnd.Driver] for one interface.
type Driver struct {
	config      Config
	host        lnd.Host
	incarnation uint64
	privileged  bool // source ports below 1024 can be had
	nextPort    atomic.Uint32
	bulkConns   atomic.Int32 // to dial in each direction
	listener    *net.TCPListener
	dialSlots   chan struct{}
	ctx         context.Context // ends with Close
	cancel      context.CancelFunc
	running     sync.WaitGroup

	mu       sync.RWMutex // taken before any peer's
	peers    map[lnd.Process]*peer
	greeting fifo.Queue[*net.TCPConn] // accepted, and still to say HELLO
}

// New starts a driver.
func New(host lnd.Host, config Config) (*Driver, error) {
	config.PID = cmp.Or(config.PID, lnd.DefaultPID)
	config.Port = cmp.Or(config.Port, DefaultPort)
	config.Timeout = cmp.Or(config.Timeout, 50*time.Second)
	config.Logger = cmp.Or(config.Logger, zap.NewNop())
	d := &Driver{
		config: config, host: host, peers: map[lnd.Process]*peer{}, dialSlots: make(chan struct{}, maxDialing),
		incarnation: rand.Uint64() | 1, privileged: mayBindPrivileged(config.NID.Addr()),
	}
	d.SetConnsPerPeer(config.ConnsPerPeer)
	d.nextPort.Store(rand.Uint32()) // so that one-shot commands rarely meet each other's TIME_WAIT
	if err := d.listen(); err != nil {
		return nil, err
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	if d.listener != nil {
		d.running.Go(d.acceptLoop)
	}
	return d, nil
}

func (d *Driver) find(id lnd.Process) *peer {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.peers[id]
}

// lock returns the peer, made if need be, with its mutex held. It is nil once the driver is closed.
func (d *Driver) lock(id lnd.Process) *peer {
	if p := d.find(id); p != nil {
		p.mu.Lock()
		if !p.gone {
			return p
		}
		p.mu.Unlock()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		return nil
	}
	p := d.peers[id]
	if p == nil {
		p = &peer{driver: d, id: id}
		d.peers[id] = p
	}
	p.mu.Lock()
	return p
}

func (d *Driver) forgetIfIdle(p *peer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.gone && len(p.conns) == 0 && p.draining == 0 && p.dial == nil && p.waiting.Len() == 0 {
		p.gone = true
		delete(d.peers, p.id)
	}
}

// Send implements [lnd.Driver].
func (d *Driver) Send(m *lnd.Message) error {
	if !d.config.NID.IsLarge() && !m.Hop.NID.IsLarge() && (m.Header.Dst.NID.IsLarge() || m.Header.Src.NID.IsLarge()) {
		return fmt.Errorf("a connection between IPv4 NIDs cannot carry a message from %v to %v", m.Header.Src.NID, m.Header.Dst.NID)
	}
	p := d.lock(m.Hop)
	if p == nil {
		return lnd.ErrClosed
	}
	taken := p.sendLocked(m)
	p.mu.Unlock()
	if !taken {
		d.forgetIfIdle(p)
		return &lnd.ConnError{Peer: m.Hop.NID, Stage: lnd.StageConnect, Err: fmt.Errorf("%v has disconnected, and a user process cannot be dialed", m.Hop)}
	}
	return nil
}

// Recall implements [lnd.Driver].
func (d *Driver) Recall(m *lnd.Message) bool {
	p := d.find(m.Hop)
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.conns {
		if c.queue.Remove(m) {
			c.queuedBytes -= len(payload(m))
			return true
		}
	}
	return p.waiting.Remove(m)
}

// Pending implements [lnd.Driver].
func (d *Driver) Pending(to lnd.Process) *lnd.ConnError {
	if p := d.find(to); p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.dial != nil {
			return p.dial.stalled.Load()
		}
	}
	return nil
}

// Reset implements [lnd.Driver].
func (d *Driver) Reset(to lnd.Process, cause error) {
	if p := d.find(to); p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.closeAllLocked(p.lost(cause), 0, 0)
	}
}

// Resume implements [lnd.Driver].
func (d *Driver) Resume(from lnd.Process) {
	if p := d.find(from); p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, c := range p.conns {
			worker.Signal(c.resume)
		}
	}
}

// SetConnsPerPeer implements [lnd.Driver].
func (d *Driver) SetConnsPerPeer(count int) {
	d.bulkConns.Store(int32(min(max(count, 1), maxConnsPerPeer/2)))
}

// Connections implements [lnd.Driver].
func (d *Driver) Connections() (list []lnd.Connection) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, p := range d.peers {
		p.mu.Lock()
		for _, c := range p.conns {
			list = append(list, lnd.Connection{Peer: p.id, State: "established", Type: c.kind.String(), Active: c.active, Queued: c.queue.Len()})
		}
		if p.dial != nil {
			list = append(list, lnd.Connection{Peer: p.id, State: "connecting", Active: true, Queued: p.waiting.Len()})
		}
		p.mu.Unlock()
	}
	return list
}

// Close implements [lnd.Driver]. Messages already reported as sent get a second to leave.
func (d *Driver) Close() (err error) {
	d.mu.Lock()
	listens := d.ctx.Err() == nil && d.listener != nil
	if d.cancel(); listens { // in this order, so that the acceptor knows why it fails
		err = d.listener.Close()
	}
	peers := slices.Collect(maps.Values(d.peers))
	clear(d.peers)
	for _, socket := range d.greeting.Drain() {
		_ = socket.Close() // its goroutine may have done so
	}
	var waiting []*lnd.Message
	for _, p := range peers {
		p.mu.Lock()
		p.gone = true
		p.closeAllLocked(lnd.ErrClosed, 0, time.Second)
		waiting = append(waiting, p.waiting.Drain()...)
		p.mu.Unlock()
	}
	d.mu.Unlock()
	lnd.Finish(waiting, lnd.Result{Err: lnd.ErrClosed, Unsent: true})
	d.running.Wait()
	return err
}

// payload leaves out a GET's sink: on tcp a REPLY always follows.
func payload(m *lnd.Message) []byte { return m.Data[:m.Header.Length] }
