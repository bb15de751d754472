package o2ib

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

const (
	neverUsedIncarnation = 4 // a kernel's incarnation is a time, and ours are odd
	// closedPort is where a probe asks whether the peer's kernel hears us: discard, which has no RDMA form.
	closedPort = 9
	// secondLook is how long a probe waits before it does so.
	secondLook = 500 * time.Millisecond
)

// Prober proves peers' addresses, routes, listeners and NIDs without connecting.
// It asks for a life of the peer that never was, which is rejected before the peer
// looks at who is asking. So it is harmless even from the NID of another node,
// whose connections a real request would end. It is safe for concurrent use.
type Prober struct {
	manager *conn.Manager
	world   sched.World

	mu     sync.Mutex
	queues map[*conn.Device]rdma.CQ // nothing ever completes, so one serves all
}

// NewProber takes over fabric.
func NewProber(fabric rdma.Fabric) *Prober {
	return &Prober{manager: conn.NewManager(fabric, conn.Config{}), world: sched.WorldOf(fabric), queues: map[*conn.Device]rdma.CQ{}}
}

// Close ends the probes that are under way, and closes the fabric.
func (p *Prober) Close() error { return p.manager.Close() }

// Handshake contacts a peer from the NID, at the port and in the traffic class of config. It returns the ports that it has used, and the peer's queue depth.
func (p *Prober) Handshake(ctx context.Context, config Config, to nid.NID) (seen lnd.Handshake, err error) {
	config = config.withDefaults()
	seen.RemotePort = config.Port
	request := wire.IBMessage{
		Version: wire.IBVersion, Type: wire.ConnReq, Limits: ownLimits(minDepth),
		Src: wire.IBEnd{NID: config.NID, Incarnation: newIncarnation(p.world)}, Dst: wire.IBEnd{NID: to, Incarnation: neverUsedIncarnation},
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	first, err := p.start(ctx, request, config.address(to), config.path())
	if err != nil {
		return seen, err
	}
	var second *probe
	for !first.endsWithin(secondLook) {
		if second == nil && first.link.State() == conn.Connecting {
			// This fails only if the prober is closed, which ends the first probe too.
			second, _ = p.start(ctx, request, netip.AddrPortFrom(to.Addr(), closedPort), config.path())
		}
	}
	failure := first.failure.Load()
	seen.LocalPort = first.link.Local().Port()
	if reject, ok := rejectOf(failure.Err); ok && reject.Reason == wire.RejectStale {
		seen.Depth = int(reject.Limits.Depth)
		return seen, nil
	}
	e := explain(to, config.Port, failure)
	switch {
	case e.Fault == lnd.FaultWrongNID && seen.LocalPort > 1023:
		e.Fault, e.Advice = lnd.FaultUnprivileged, "run as root, or 'setcap cap_net_bind_service=ep' on the program; if that does not help, "+e.Advice
	case e.Fault == lnd.FaultNoAnswer && second.wasRejected():
		e.Stage, e.Fault = lnd.StageHandshake, lnd.FaultSilent
		e.Err = fmt.Errorf("%w, though the peer's kernel rejects a request to a closed port", e.Err)
		e.Advice = fmt.Sprintf("check that it is LNet that listens on RDMA port %d, and that it is not stopped or hung", config.Port)
	case e.Fault == lnd.FaultNoAnswer && second != nil:
		e.Err = fmt.Errorf("%w, not even from the peer's kernel for a closed port", e.Err)
	}
	return seen, e
}

func (p *Prober) start(ctx context.Context, request wire.IBMessage, remote netip.AddrPort, path rdma.Path) (_ *probe, err error) {
	attempt := &probe{prober: p, request: request, wake: make(chan struct{}, 1)}
	if attempt.link, err = p.manager.Dial(request.Src.NID.Addr(), remote, path, attempt); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { attempt.link.Fail(conn.ErrTimeout) })
	return attempt, nil
}

func (p *Prober) queueOn(device *conn.Device) (rdma.CQ, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if cq := p.queues[device]; cq != nil {
		return cq, nil
	}
	cq, err := device.NewCQ(2, 0)
	if err != nil {
		return nil, err
	}
	p.queues[device] = cq
	device.OnClose(func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.queues, device)
		return cq.Destroy()
	})
	return cq, nil
}

// probe is one request.
type probe struct {
	prober  *Prober
	request wire.IBMessage
	link    *conn.Conn
	cq      rdma.CQ
	failure atomic.Pointer[conn.Failure] // set when the request has ended
	wake    chan struct{}
}

// endsWithin waits for the end of the request, for at most limit.
func (p *probe) endsWithin(limit time.Duration) bool {
	timer := p.prober.world.AfterFunc(limit, func() { sched.Signal(p.wake) })
	defer timer.Stop()
	<-p.wake
	return p.failure.Load() != nil
}

func (p *probe) wasRejected() bool {
	if p == nil || p.failure.Load() == nil {
		return false
	}
	_, rejected := errors.AsType[*rdma.RejectError](p.failure.Load().Err)
	return rejected
}

func (p *probe) Prepare(link *conn.Conn) (_ []byte, err error) {
	p.cq, err = p.prober.queueOn(link.Device())
	return p.request.Bytes(), err
}

func (p *probe) Build(link *conn.Conn) error {
	_, err := link.NewQP(rdma.QPConfig{CQ: p.cq, Sends: 1, Receives: 1})
	return err
}

func (p *probe) Established(link *conn.Conn, _ []byte) {
	link.Fail(handshakeError{errors.New("the peer accepted a request that LNet always rejects")})
}

func (p *probe) Closed(_ *conn.Conn, f *conn.Failure) {
	p.failure.Store(f)
	sched.Signal(p.wake)
}

func (p *probe) Destroyed(*conn.Conn) {}
