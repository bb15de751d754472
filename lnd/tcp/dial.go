package tcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

const (
	firstPrivilegedPort, lastPrivilegedPort = 512, 1023

	dialTimeout = 12 * time.Second // for a whole set of connections
	maxDialing  = 256              // further peers wait
)

var (
	errTryAgain = errors.New("the peer keeps answering \"try again\"")
	errNoAnswer = errors.New("no answer in time")
)

// dial opens a peer's set of connections, one after another, as a kernel does.
type dial struct {
	peer    *peer
	stalled atomic.Pointer[lnd.ConnError] // what a timeout would mean now
	nudged  chan struct{}                 // a connection has been attached
	ended   chan struct{}
}

func newDial(p *peer) *dial {
	return &dial{peer: p, nudged: make(chan struct{}, 1), ended: make(chan struct{})}
}

func (dl *dial) nudge() { signal(dl.nudged) }

func (dl *dial) run() {
	p, d := dl.peer, dl.peer.driver
	failure := lnd.ErrClosed
	select {
	case d.dialSlots <- struct{}{}:
		failure = dl.openAll()
		<-d.dialSlots
	case <-d.ctx.Done():
	}
	var failed []*lnd.Message
	p.mu.Lock()
	if failure != nil && len(p.conns) == 0 {
		failed = p.waiting.Drain()
	}
	p.dial = nil
	close(dl.ended)
	p.advanceLocked()
	p.mu.Unlock()
	d.forgetIfIdle(p)
	if len(failed) > 0 {
		d.host.Disconnected(p.id, failure)
		finishAll(failed, failure)
	}
}

// kinds lists the connections to open. From an unprivileged port each would be a separate peer, so there is one.
func (d *Driver) kinds() []wire.ConnType {
	kinds := []wire.ConnType{wire.ConnControl}
	for i := 0; d.privileged && i < d.config.ConnsPerPeer; i++ {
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

func (dl *dial) openAll() error {
	d := dl.peer.driver
	ctx, cancel := context.WithTimeout(d.ctx, dialTimeout)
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

func (dl *dial) accepted() bool {
	p := dl.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.conns) > 0 && !p.conns[len(p.conns)-1].active
}

func (dl *dial) open(ctx context.Context, kind wire.ConnType) error {
	p, d := dl.peer, dl.peer.driver
	switch remote := p.id.NID.Addr(); {
	case remote.Is6() != d.config.NID.IsLarge():
		return dl.explain(lnd.StageLocal, fmt.Errorf("%v is of another address family", d.config.NID))
	case remote.Is6() && !remote.IsLoopback() && !d.privileged:
		return dl.explain(lnd.StageLocal, errors.New("dialing IPv6 from an unprivileged port can crash a Lustre node"))
	}
	dl.stalled.Store(dl.explain(lnd.StageConnect, errNoAnswer))
	socket, err := d.connect(ctx, netip.AddrPortFrom(p.id.NID.Addr(), d.config.Port))
	if err != nil {
		return dl.explain(lnd.StageConnect, err)
	}
	dl.stalled.Store(dl.explain(lnd.StageHandshake, errNoAnswer))
	if err := dl.handshake(ctx, socket, kind); err != nil {
		_ = socket.Close()
		failure := dl.explain(lnd.StageHandshake, err)
		dl.stalled.Store(failure)
		return failure
	}
	return nil
}

func (dl *dial) handshake(ctx context.Context, socket *net.TCPConn, kind wire.ConnType) error {
	p, d := dl.peer, dl.peer.driver
	stop := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })
	hello := d.hello(d.ownVersion(), lnd.Process{NID: p.id.NID}, kind)
	_, err := socket.Write(hello.Append(wire.AppendRequest(nil, p.id.NID)))
	var answer wire.Hello
	if err == nil {
		answer, err = wire.ReadHello(socket)
	}
	switch {
	case !stop():
		return errNoAnswer
	case err != nil:
		return err
	case answer.Version != hello.Version:
		return fmt.Errorf("%w %d", wire.ErrVersion, answer.Version)
	case answer.Src != p.id:
		return fmt.Errorf("the peer calls itself %v", answer.Src)
	case answer.Type == wire.ConnNone:
		return errTryAgain
	case answer.Type.Inverse() != kind:
		return fmt.Errorf("%w: it answers a %v connection with type %d", lnd.ErrProtocol, kind, uint32(answer.Type))
	}
	c, err := d.newConnection(socket, &answer, true)
	if err != nil {
		return err
	}
	d.host.Connected(p.id, answer.SrcIncarnation)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.gone {
		return lnd.ErrClosed
	}
	c.peer = p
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
func (d *Driver) connect(ctx context.Context, to netip.AddrPort) (socket *net.TCPConn, err error) {
	const ports = lastPrivilegedPort - firstPrivilegedPort + 1
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return setOption(raw, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}}
	for range ports {
		var port uint16
		if d.privileged {
			if port = uint16(lastPrivilegedPort - d.nextPort.Add(1)%ports); port == d.config.Port {
				continue
			}
		}
		socket, err = dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(d.config.NID.Addr(), port), to)
		if !d.privileged || !errors.Is(err, syscall.EADDRINUSE) && !errors.Is(err, syscall.EADDRNOTAVAIL) {
			break
		}
	}
	return socket, err
}

// explain names the stage of a failure and what to try.
func (dl *dial) explain(stage lnd.Stage, err error) *lnd.ConnError {
	const needPrivilege = "run as root, or 'setcap cap_net_bind_service=ep' on the program"
	d, to := dl.peer.driver, dl.peer.id.NID
	e := &lnd.ConnError{Peer: to, Stage: stage, Err: err}
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case isErrno:
		e.Err = errno
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		e.Err = errNoAnswer
	}
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errno == syscall.ECONNRESET || errno == syscall.EPIPE
	switch {
	case d.ctx.Err() != nil:
		e.Stage, e.Err = lnd.StageLocal, lnd.ErrClosed
	case stage == lnd.StageLocal && to.IsLarge() && d.config.NID.IsLarge():
		e.Advice = needPrivilege
	case stage == lnd.StageLocal:
		e.Advice = "add an interface with an address of the peer's family"
	case errno == syscall.ECONNREFUSED:
		e.Advice = fmt.Sprintf("start LNet on the peer with %v on that address, and check that its accept port is %d", to.Net(), d.config.Port)
	case errno == syscall.ENETUNREACH, errno == syscall.EINVAL:
		e.Stage, e.Advice = lnd.StageRoute, fmt.Sprintf("see 'ip route get %v from %v'", to.Addr(), d.config.NID.Addr())
	case errno == syscall.EHOSTUNREACH:
		e.Stage, e.Advice = lnd.StageAddress, fmt.Sprintf("check that the host is up and on this network: 'ping %v'", to.Addr())
	case errno == syscall.EADDRINUSE, errno == syscall.EADDRNOTAVAIL:
		e.Stage, e.Advice = lnd.StageLocal, fmt.Sprintf("check that this host still has the address %v, and a free port below 1024", d.config.NID.Addr())
	case hungUp && !d.privileged:
		e.Err, e.Advice = errors.New("the peer hung up on a source port above 1023"), needPrivilege+", or let the peer accept all ports"
	case hungUp:
		e.Err = errors.New("the peer hung up without an answer")
		e.Advice = fmt.Sprintf("check that its net is %v ('lnetctl net show' there), that it allows this node, and that no NAT changes the source port", to.Net())
	case stage == lnd.StageConnect:
		e.Advice = fmt.Sprintf("check that the host is up, and that no firewall drops TCP port %d", d.config.Port)
	case errors.Is(err, errTryAgain):
		e.Advice = "check that no other node uses this NID"
	default:
		e.Advice = fmt.Sprintf("check that it is LNet that listens on TCP port %d, and that the peer is not hung", d.config.Port)
	}
	return e
}
