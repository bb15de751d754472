package conn

import (
	"errors"
	"net/netip"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

const backlog = 1024

// Acceptor is the user of a listener. Its methods run on the manager's goroutine.
type Acceptor interface {
	// Accept decides on a request. It returns a handler, or nil and the private data of the reject.
	Accept(c *Conn, privateData []byte) (h Handler, reject []byte)
	// Refusal returns the private data with which to reject a request that could not be prepared.
	Refusal(cause error) []byte
	// Stopped says that the listener has ended: the manager closed, its device was removed, its address has moved, or there is an outage.
	Stopped(cause error)
}

// listener takes requests on one address until the manager closes or its device goes.
type listener struct {
	manager  *Manager
	token    uint64
	addr     netip.AddrPort
	path     rdma.Path
	id       rdma.ID
	device   *Device // nil on a wildcard address
	port     uint8   // of the device
	acceptor Acceptor
}

// Listen starts a listener. On a wildcard address it serves all devices,
// including those that appear later. Handlers must not call it.
func (m *Manager) Listen(addr netip.AddrPort, path rdma.Path, acceptor Acceptor) error {
	l := &listener{manager: m, token: m.lastToken.Add(1), addr: addr, path: path, acceptor: acceptor}
	result := make(chan error, 1)
	start := func() {
		err := l.start()
		if err != nil {
			// Answering after the destroy frees the port for a caller that retries.
			m.reaper.Post(func() {
				l.destroy()
				result <- err
			})
			return
		}
		m.listeners[l.token] = l
		result <- nil
	}
	err := lnd.ErrClosed
	sched.Block(m.world, func() {
		if m.begin(start) {
			err = <-result
		}
	})
	return err
}

func (l *listener) start() (err error) {
	if err := l.manager.readFailure(); err != nil {
		return err
	}
	if l.id, err = l.manager.fabric.NewID(l.token); err != nil {
		return err
	}
	if err := setPath(l.id, l.path); err != nil {
		return err
	}
	if err := l.id.Bind(l.addr, false); err != nil {
		return err
	}
	if !l.addr.Addr().IsUnspecified() {
		route, err := l.id.Binding()
		if err != nil {
			return err
		}
		l.port = route.Port
		if l.device, err = l.manager.acquire(route.Device); err != nil {
			return err
		}
	}
	return l.id.Listen(backlog)
}

func (l *listener) end(cause error) {
	if m := l.manager; m.listeners[l.token] != nil {
		delete(m.listeners, l.token)
		l.discardRequests()
		m.reaper.Post(l.destroy)
		l.acceptor.Stopped(cause)
	}
}

// destroy runs on the reaper.
func (l *listener) destroy() {
	if l.id != nil {
		l.manager.report(l.id.Destroy())
	}
	l.manager.release(l.device)
	l.manager.live.Done()
}

var errRefused = errors.New("refused")

// request is a peer's wish to connect. Its handshake's time starts when a builder is free.
type request struct {
	listener *listener
	event    rdma.CMEvent
}

func (m *Manager) takeRequest(l *listener, e rdma.CMEvent) {
	if l == nil {
		m.discard(e.Request)
		return
	}
	m.unhandled.Add(1)
	m.requests.Push(request{l, e})
	m.admit()
}

func (m *Manager) discard(request rdma.ID) {
	m.reaper.Post(func() { _ = request.Destroy() }) // it may have gone with its listener
}

func (l *listener) discardRequests() {
	m := l.manager
	for _, r := range m.requests.Drain() {
		if r.listener == l {
			m.noteHandled()
			m.discard(r.event.Request)
		} else {
			m.requests.Push(r)
		}
	}
}

func (m *Manager) handleRequest(r request) {
	m.live.Add(1) // safe against Close: the listener still counts
	c := m.newConn()
	c.id = r.event.Request
	m.conns[c.token] = c
	c.consider(r.listener, r.event)
}

// consider accepts or refuses a request.
func (c *Conn) consider(l *listener, request rdma.CMEvent) {
	refuseOnError := func(err error) {
		if err != nil {
			c.refuse(l.acceptor.Refusal(err), err)
		}
	}
	route, err := c.bindDevice()
	c.remote = route.Remote
	c.beginHandshake(Accepting)
	c.observe(cmEvent(request), request)
	if err != nil {
		refuseOnError(err)
		return
	}
	var reject []byte
	c.handler, reject = l.acceptor.Accept(c, request.PrivateData)
	if c.handler == nil {
		c.refuse(reject, errRefused)
		return
	}
	c.prepare(func(answer []byte, err error) {
		if err != nil {
			refuseOnError(err)
		} else {
			c.runAside(func() error { return c.accept(l.path, answer) }, refuseOnError)
		}
	})
}

func (c *Conn) accept(path rdma.Path, answer []byte) error {
	if err := setPath(c.id, path); err != nil {
		return err
	}
	return c.id.Accept(c.token, c.qp, answer)
}

func (c *Conn) refuse(reject []byte, cause error) {
	c.traceRefusal(reject)
	_ = c.id.Reject(reject) // the requester may have given up already
	c.abandon(cause)
}
