package rdmasim

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/rdma"
)

// The room for private data on InfiniBand. A receiver always sees it all, padded with zeros.
const connectRoom, acceptRoom, rejectRoom = 56, 196, 148

type fabric struct {
	object
	*simulatedWorld
	turn   sched.Turn // of the goroutine that reads events
	events container.Ring[*rdma.CMEvent]
	wake   chan struct{}

	failingReads int
}

// Open returns a new channel to the network's connection manager. It implements [sched.World].
func (n *Network) Open() (rdma.Fabric, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f := &fabric{object: n.newObject(&n.root, "fabric"), turn: n.newTurn(), wake: make(chan struct{}, 1)}
	f.simulatedWorld = &simulatedWorld{network: n, random: f.child("world")}
	return f, nil
}

func (f *fabric) NextEvent() (rdma.CMEvent, error) {
	for {
		f.turn.Wait()
		f.net.mu.Lock()
		if f.failingReads > 0 {
			f.failingReads--
			f.net.mu.Unlock()
			return rdma.CMEvent{}, syscall.ENOMEM
		}
		e, ok := f.events.Pop()
		if ok && e.Request != nil {
			e.Request.(*id).listener.backlog++
		}
		closed := f.destroyed
		f.net.mu.Unlock()
		switch {
		case ok:
			return *e, nil
		case closed:
			return rdma.CMEvent{}, os.ErrClosed
		}
		<-f.wake
	}
}

func (f *fabric) Close() error {
	f.net.mu.Lock()
	defer f.net.mu.Unlock()
	for _, e := range f.events.Drain() {
		abandonRequest(e)
	}
	sched.Signal(f.wake)
	return f.destroy()
}

// abandonRequest destroys the new id of a connect request that nobody will read. Other events have none.
func abandonRequest(e *rdma.CMEvent) {
	if request, ok := e.Request.(*id); ok {
		request.end()
	}
}

type idState uint8

const (
	fresh idState = iota
	listening
	resolved
	routed
	requesting // the active side, from Connect until Establish
	requested  // the passive side, before Accept
	accepted
	connected
	ended
)

type id struct {
	object
	fabric        *fabric
	token         uint64
	state         idState
	adapter       *adapter
	index         int // in adapter.ids
	local, remote netip.AddrPort
	peer          *id
	qp            *qp
	listener      *id // of a request
	backlog       int // the requests that a listener may still leave unread
	lastEvent     time.Time
	path          *rdma.Path    // if one was set
	wake          chan struct{} // ends a wait: see iwarp.go
}

func (f *fabric) NewID(token uint64) (rdma.ID, error) {
	f.net.mu.Lock()
	defer f.net.mu.Unlock()
	if err := f.usable(); err != nil {
		return nil, err
	}
	return &id{object: f.newChild("id"), fabric: f, token: token, wake: make(chan struct{}, 1)}, nil
}

// deliver queues an event. One may still arrive after its id is destroyed, as when it has been read just before.
func (i *id) deliver(e rdma.CMEvent, delay time.Duration) {
	if i.destroyed || i.token == 0 {
		return
	}
	e.Token = i.token
	i.net.after(delay, func() {
		overflows := e.Request != nil && i.backlog <= 0 && i.net.profile.HasBacklog
		if i.fabric.destroyed || overflows {
			abandonRequest(&e)
			return
		}
		if e.Request != nil {
			i.backlog--
		}
		if i.net.trace != nil {
			i.record(fmt.Sprintf("%v, status %d, from %v to %v", e.Type, e.Status, i.remote, i.local))
		}
		i.fabric.events.Push(&e)
		sched.Signal(i.fabric.wake)
	})
}

// raise delivers an event in order, unless a fault strikes.
func (i *id) raise(e rdma.CMEvent) {
	n := i.net
	if n.dropNext != nil && *n.dropNext == e.Type {
		n.dropNext = nil
		return
	}
	crossesLink := i.adapter != nil && i.peer != nil && i.peer.adapter != nil
	if crossesLink && (i.adapter.silent || i.peer.adapter.silent) {
		return
	}
	delay := i.delay()
	if delay > 0 {
		delay += max(time.Until(i.lastEvent), 0)
		i.lastEvent = time.Now().Add(delay)
	}
	if i.chance(n.faults.ReorderEvent) {
		delay += 20 * i.delay()
	}
	if e.Request != nil || !i.chance(n.faults.DropEvent) {
		i.deliver(e, delay)
	}
	if e.Request == nil && i.chance(n.faults.RepeatEvent) {
		i.deliver(e, delay+5*i.delay())
	}
	if i.chance(n.faults.StrayEvent) {
		stray := rdma.CMEvent{Type: rdma.EventType(i.below(20)), Status: int(i.below(3)) - 1}
		if stray.Type != rdma.DeviceRemoval {
			i.deliver(stray, delay+20*i.delay())
		}
	}
}

func (n *Network) padded(data []byte, room int) []byte {
	if n.profile.OverTCP {
		return slices.Clone(data)
	}
	return append(slices.Clone(data), make([]byte, room-len(data))...)
}

// do runs a call on an id that must be in one of the given states.
func (i *id) do(call func() error, states ...idState) error {
	i.net.mu.Lock()
	defer i.net.mu.Unlock()
	if err := i.usable(); err != nil {
		return err
	}
	wrongState := len(states) > 0 && !slices.Contains(states, i.state)
	if wrongState || i.deviceRemoved() {
		return syscall.EINVAL
	}
	return call()
}

func (i *id) deviceRemoved() bool { return i.adapter != nil && i.adapter.removed }

// attach binds the id to the device that has addr, unless it is bound already.
func (i *id) attach(addr netip.Addr) error {
	if i.adapter != nil {
		return nil
	}
	a := i.net.adapters[addr]
	if a == nil {
		return syscall.ENODEV
	}
	i.adapter, i.index = a, len(a.ids)
	a.ids = append(a.ids, i)
	return nil
}

// detach moves the device's last id into the place of this one.
func (i *id) detach() {
	ids := i.adapter.ids
	last := len(ids) - 1
	ids[i.index] = ids[last]
	ids[i.index].index = i.index
	i.adapter.ids = slices.Delete(ids, last, last+1)
}

// SetPath implements [rdma.ID]. The class of a route that has been resolved no longer changes.
func (i *id) SetPath(path rdma.Path) error {
	return i.do(func() error {
		i.path = &path
		return nil
	}, fresh, resolved, requested)
}

func (i *id) Bind(local netip.AddrPort, _ bool) error {
	return i.do(func() error {
		if other := i.net.ports[local]; other != nil && !other.deviceRemoved() {
			return syscall.EADDRINUSE
		}
		i.local = local
		if local.Addr().IsUnspecified() {
			return nil
		}
		return i.attach(local.Addr())
	}, fresh)
}

func (i *id) Listen(backlog int) error {
	return i.do(func() error {
		i.state, i.backlog = listening, backlog
		i.net.ports[i.local] = i
		return nil
	}, fresh)
}

func (i *id) ResolveAddr(local netip.Addr, remote netip.AddrPort, timeout time.Duration) error {
	return i.do(func() error {
		if err := i.attach(local); err != nil {
			return err
		}
		i.local, i.remote = netip.AddrPortFrom(local, i.local.Port()), remote
		if i.net.adapters[remote.Addr()] == nil {
			i.deliver(rdma.CMEvent{Type: rdma.AddrError, Status: -int(syscall.ETIMEDOUT)}, timeout)
		} else {
			i.state = resolved
			i.raise(rdma.CMEvent{Type: rdma.AddrResolved})
		}
		return nil
	}, fresh)
}

func (i *id) ResolveRoute(time.Duration) error {
	return i.do(func() error {
		i.state = routed
		i.raise(rdma.CMEvent{Type: rdma.RouteResolved})
		return nil
	}, resolved)
}

func (i *id) Binding() (route rdma.Binding, err error) {
	err = i.do(func() error {
		route.Local, route.Remote = i.local, i.remote
		if i.adapter != nil {
			route.Device = i.adapter.key
		}
		return nil
	})
	return route, err
}

func (i *id) Init(pair rdma.QP) error {
	return i.do(func() error {
		i.qp, _ = pair.(*qp)
		if i.qp == nil || i.qp.device.adapter != i.adapter {
			return i.net.violate("a queue pair of another device")
		}
		return nil
	}, routed, requested)
}

func (i *id) Connect(_ rdma.QP, data []byte) error {
	return i.do(func() error {
		if len(data) > connectRoom {
			return syscall.EINVAL
		}
		n := i.net
		i.state = requesting
		listener := n.ports[i.remote]
		if listener == nil {
			listener = n.ports[netip.AddrPortFrom(netip.IPv4Unspecified(), i.remote.Port())]
		}
		remote := n.adapters[i.remote.Addr()]
		isSilent := remote == nil || remote.silent || i.adapter.silent
		// A listener that is bound to an address stays on the device that had it then.
		isClosed := listener == nil || (listener.adapter != nil && listener.adapter != remote)
		switch {
		case isSilent && n.profile.OverTCP:
			return i.awaitTCP()
		case isSilent:
			return nil
		case isClosed && n.profile.OverTCP:
			i.state = routed
			return syscall.ECONNREFUSED
		case isClosed:
			i.raise(rdma.CMEvent{Type: rdma.Rejected, Status: rejectNoListener, PrivateData: i.net.padded(nil, rejectRoom)})
			return nil
		}
		i.peer = &id{object: i.newChild("id"), fabric: listener.fabric, state: requested, local: i.remote, remote: i.local, peer: i, listener: listener}
		err := i.peer.attach(i.remote.Addr())
		listener.raise(rdma.CMEvent{Type: rdma.ConnectRequest, PrivateData: i.net.padded(data, connectRoom), Request: i.peer})
		return err
	}, routed)
}

func (i *id) Accept(token uint64, _ rdma.QP, data []byte) error {
	return i.do(func() error {
		i.token, i.state = token, accepted
		i.qp.peer = i.peer.qp
		if i.net.profile.OverTCP {
			return i.acceptOverTCP(data)
		}
		i.peer.raise(rdma.CMEvent{Type: rdma.ConnectResponse, PrivateData: i.net.padded(data, acceptRoom)})
		return nil
	}, requested)
}

func (i *id) Establish(rdma.QP) error {
	return i.do(func() error {
		if i.peer == nil || i.peer.state != accepted {
			return syscall.EINVAL
		}
		i.state = connected
		i.qp.peer = i.peer.qp
		if !i.net.losesRTUs {
			i.peer.state = connected
			i.peer.raise(rdma.CMEvent{Type: rdma.Established})
		}
		return nil
	}, requesting)
}

func (i *id) Notify() error {
	return i.do(func() error {
		i.state = connected
		i.raise(rdma.CMEvent{Type: rdma.Established}) // also if the first was dropped
		return nil
	}, accepted, connected)
}

// refuse ends both sides of a handshake.
func (i *id) refuse(reason int, data []byte) {
	if i.net.profile.OverTCP {
		reason = -int(syscall.ECONNRESET)
	}
	i.state = ended
	if i.peer != nil && i.peer.state != ended {
		i.peer.state = ended
		sched.Signal(i.peer.wake)
		i.peer.raise(rdma.CMEvent{Type: rdma.Rejected, Status: reason, PrivateData: i.net.padded(data, rejectRoom)})
	}
}

func (i *id) Reject(data []byte) error {
	return i.do(func() error {
		i.refuse(rdma.RejectApplication, data)
		return nil
	}, requested)
}

// sendDREQ tells the peer of a disconnect. The peer confirms only when its own program disconnects too.
func (i *id) sendDREQ() {
	i.state = ended
	i.peer.raise(rdma.CMEvent{Type: rdma.Disconnected})
}

func (i *id) Disconnect() error {
	return i.do(func() error {
		i.sendDREQ()
		return nil
	}, connected)
}

func (i *id) end() {
	switch i.state {
	case listening:
		if i.net.ports[i.local] == i {
			delete(i.net.ports, i.local)
		}
	case requesting:
		i.refuse(rejectTimeout, nil)
	case requested, accepted:
		i.refuse(rdma.RejectApplication, nil)
	case connected:
		i.sendDREQ()
	case fresh, resolved, routed, ended:
	}
	i.state = ended
	if i.adapter != nil && !i.destroyed {
		i.detach()
	}
	_ = i.destroy() // Check reports a second destroy
}

func (i *id) Destroy() (err error) {
	i.net.mu.Lock()
	defer i.net.mu.Unlock()
	if i.qp != nil && !i.qp.destroyed {
		err = i.net.violate("an id destroyed before its queue pair")
	}
	i.awaitAnswer()
	err = errors.Join(err, i.exists())
	i.end()
	return err
}
