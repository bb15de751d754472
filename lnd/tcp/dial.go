package tcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/driver/dialing"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const (
	firstPrivilegedPort, lastPrivilegedPort = 512, 1023

	dialTimeout = 12 * time.Second // for a whole set of connections
)

var (
	errTryAgain     = errors.New("the peer keeps answering \"try again\"")
	errNoAnswer     = errors.New("no answer in time")
	errOtherName    = errors.New("the peer calls itself")
	errStillClosing = errors.New("the earlier connections are still closing")
)

// dial opens a peer's set of connections, one after another, as a kernel does.
type dial struct {
	peer    *peer
	stalled atomic.Pointer[lnd.ConnError] // what a timeout would mean now
	nudged  chan struct{}                 // a connection has been attached
	ended   chan struct{}
}

func newDial(p *peer) *dial {
	dl := &dial{peer: p, nudged: make(chan struct{}, 1), ended: make(chan struct{})}
	dl.stalled.Store(&lnd.ConnError{Peer: p.id.NID, Stage: lnd.StageLocal, Err: errors.New("the dial has yet to begin")})
	return dl
}

func (dl *dial) nudge() { sched.Signal(dl.nudged) }

func (dl *dial) run() {
	p := dl.peer
	failure := dl.openAll()
	p.mu.Lock()
	var failed []*lnd.Message
	hasFailed := failure != nil && len(p.conns) == 0
	if hasFailed {
		failed = p.waiting.Drain() // before the wait: what is sent during that gets a dial of its own
		p.awaitReportsLocked()
	}
	p.dial = nil
	close(dl.ended)
	p.publishLocked()
	p.advanceLocked()
	// The host hears of it even if it has recalled all its messages, so that it need not find out again.
	if hasFailed && len(p.conns) == 0 && p.driver.ctx.Err() == nil {
		p.reportLocked(func(host lnd.Host) { host.Disconnected(p.id, failure) })
	}
	p.unlock()
	lnd.Finish(failed, lnd.Result{Err: failure, Unsent: true})
}

// kinds lists the connections to open. From an unprivileged port each would be a separate peer, so there is one.
func (d *driver) kinds() []wire.ConnType {
	kinds := []wire.ConnType{wire.ConnControl}
	for i := 0; d.privileged && i < int(d.bulkConns.Load()); i++ {
		kinds = append(kinds, wire.ConnBulkIn, wire.ConnBulkOut)
	}
	return kinds
}

func (dl *dial) count(kind wire.ConnType) (n int, wanted bool) {
	p := dl.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.countLocked(kind), p.waiting.Len() > 0 || len(p.conns) > 0
}

// openAll opens the connections in a slot of the driver's gate. If it is interrupted, it begins again in a slow slot.
func (dl *dial) openAll() error {
	interrupted, err := dl.openInSlot(false)
	if interrupted {
		_, err = dl.openInSlot(true)
	}
	return err
}

func (dl *dial) openInSlot(slow bool) (interrupted bool, err error) {
	d := dl.peer.driver
	ctx, interrupt := context.WithCancel(d.ctx)
	defer interrupt()
	started := make(chan struct{})
	ticket := &dialing.Ticket{Slow: slow, Start: func() { close(started) }, Interrupt: func() {
		if !dl.answered() { // a peer that has answered is not dead, and may go on without a slot
			interrupt()
		}
	}}
	defer func() {
		d.dials.Leave(ticket, dl.answered())
		d.dials.Advance()
	}()
	if !d.dials.Enter(ticket) && !dl.awaitSlot(started, slow) {
		return false, nil
	}
	err = dl.openSet(ctx)
	wasCut := err != nil && ctx.Err() != nil && d.ctx.Err() == nil
	return wasCut && !dl.answered(), err
}

// awaitSlot returns false if the driver closes first, or the peer connects by itself.
func (dl *dial) awaitSlot(started <-chan struct{}, slow bool) bool {
	p, d := dl.peer, dl.peer.driver
	d.host.LimitReached(limitDials, p.id.NID)
	if !slow { // or else it still stands where its first try was interrupted
		dl.stalled.Store(&lnd.ConnError{Peer: p.id.NID, Stage: lnd.StageLocal, Err: dialing.ErrWaiting})
	}
	for !dl.accepted() {
		select {
		case <-started:
			return true
		case <-dl.nudged:
		case <-d.ctx.Done():
			return false
		}
	}
	return false
}

func (dl *dial) openSet(ctx context.Context) error {
	d := dl.peer.driver
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	for i, kind := range d.kinds() {
		for wait := 2 * time.Millisecond; ; wait = min(2*wait, time.Second) {
			have, wanted := dl.count(kind)
			if !wanted || have > max(i-1, 0)/2 {
				break
			}
			err := dl.open(ctx, kind)
			if err == nil {
				break
			}
			if !errors.Is(err, errTryAgain) {
				return err
			}
			if have > 0 {
				return nil // the peer wants fewer than we do
			}
			// We have restarted, or lost a race, and then the winner brings the connections.
			select {
			case <-dl.nudged:
			case <-time.After(wait/2 + rand.N(wait)):
			case <-ctx.Done():
				return err
			}
			if dl.accepted() {
				return nil
			}
		}
	}
	if n, wanted := dl.count(wire.ConnControl); n == 0 && wanted {
		return dl.peer.lost(io.EOF)
	}
	return nil
}

func (dl *dial) answered() bool { return dl.peer.layout.Load() != nil }

func (dl *dial) accepted() bool {
	p := dl.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.conns) > 0 && !p.conns[len(p.conns)-1].active
}

func (dl *dial) open(ctx context.Context, kind wire.ConnType) error {
	p, d := dl.peer, dl.peer.driver
	if failure := d.mayDial(p.id.NID); failure != nil {
		return failure
	}
	dl.stalled.Store(d.explain(p.id.NID, lnd.StageConnect, errNoAnswer))
	port := d.config.BulkPort
	if kind == wire.ConnControl {
		port = d.config.Port
	}
	socket, err := d.connect(ctx, netip.AddrPortFrom(p.id.NID.Addr(), port))
	if err != nil {
		if isOutOfDescriptors(err) {
			d.host.LimitReached(limitDescriptors, p.id.NID)
		}
		failure := d.explain(p.id.NID, lnd.StageConnect, err)
		if attempt, ok := errors.AsType[*net.OpError](err); ok {
			d.observe(lnd.EventFailure, attempt.Source, attempt.Addr, failure)
		}
		return failure
	}
	dl.stalled.Store(d.explain(p.id.NID, lnd.StageHandshake, errNoAnswer))
	if err := dl.handshake(ctx, socket, kind); err != nil {
		failure := d.explain(p.id.NID, lnd.StageHandshake, err)
		d.observeSocket(lnd.EventFailure, socket, failure)
		_ = socket.Close()
		dl.stalled.Store(failure)
		return failure
	}
	return nil
}

// mayDial says why this interface must not dial a NID, if it must not.
func (d *driver) mayDial(to nid.NID) *lnd.ConnError {
	switch remote := to.Addr(); {
	case remote.Is6() != d.config.NID.IsLarge():
		return d.explain(to, lnd.StageLocal, fmt.Errorf("%v is of another address family", d.config.NID))
	case remote.Is6() && !remote.IsLoopback() && !d.privileged:
		return d.explain(to, lnd.StageLocal, errors.New("dialing IPv6 from an unprivileged port can crash a Lustre node"))
	}
	return nil
}

// exchangeHellos is the dialer's side of the handshake.
func (d *driver) exchangeHellos(ctx context.Context, socket *net.TCPConn, to wire.Process, kind wire.ConnType) (answer wire.Hello, err error) {
	stop := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })
	hello := d.hello(d.ownVersion(), wire.Process{NID: to.NID}, kind)
	if _, err = socket.Write(hello.Append(wire.AppendRequest(nil, to.NID))); err == nil {
		answer, err = wire.ReadHello(socket)
	}
	switch {
	case !stop():
		err = errNoAnswer
	case err != nil:
		return answer, err
	case answer.Version != hello.Version:
		err = fmt.Errorf("%w %d", wire.ErrVersion, answer.Version)
	case answer.Src != to:
		err = fmt.Errorf("%w %v", errOtherName, answer.Src)
	case answer.Type == wire.ConnNone:
		err = errTryAgain
	case answer.Type.Inverse() != kind:
		err = fmt.Errorf("%w: it answers a %v connection with type %d", lnd.ErrProtocol, kind, uint32(answer.Type))
	}
	return answer, err
}

func (dl *dial) handshake(ctx context.Context, socket *net.TCPConn, kind wire.ConnType) error {
	p, d := dl.peer, dl.peer.driver
	answer, err := d.exchangeHellos(ctx, socket, p.id, kind)
	if err != nil {
		return err
	}
	c, err := d.newConnection(socket, &answer, true)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.awaitReportsLocked()
	if d.ctx.Err() != nil {
		return lnd.ErrClosed
	}
	p.attachLocked(c, answer.SrcIncarnation)
	return nil
}

// mayBindPrivileged probes by trying, since a capability or a sysctl may allow it.
func mayBindPrivileged(local netip.Addr) bool {
	probe, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(local, firstPrivilegedPort)))
	if err == nil {
		_ = probe.Close()
	}
	return !errors.Is(err, syscall.EACCES)
}

// connect dials from the NID's own address, because peers count connections and settle races by address.
// It takes the highest free port below 1024, as the kernel does: some firewalls let only the first few through.
func (d *driver) connect(ctx context.Context, to netip.AddrPort) (socket *net.TCPConn, err error) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		if descriptorOf(raw) >= d.descriptors().dialCeiling() {
			return syscall.EMFILE
		}
		return errors.Join(setOption(raw, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), d.setTOS(raw))
	}}
	if !d.privileged {
		return dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(d.config.NID.Addr(), 0), to)
	}
	for port := uint16(lastPrivilegedPort); port >= firstPrivilegedPort; port-- {
		if port == d.config.Port || port == d.config.BulkPort || port == DefaultPort { // a listener needs these
			continue
		}
		socket, err = dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(d.config.NID.Addr(), port), to)
		portIsTaken := errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EADDRNOTAVAIL)
		if !portIsTaken {
			break
		}
	}
	return socket, err
}
