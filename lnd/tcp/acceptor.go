package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const acceptPause = 100 * time.Millisecond

// acceptor listens for all the drivers that have one address. The oldest
// reads each request, and passes the socket to the one whose NID it names.
type acceptor struct {
	listeners []*net.TCPListener // one for each port
	tos       lnd.Setting        // which accepted sockets inherit
	closed    chan struct{}
	running   sync.WaitGroup

	mu      sync.Mutex
	drivers []*driver
}

// listen returns nil for a driver that is to have no listener.
func (d *driver) listen() (*acceptor, error) {
	if d.config.Accept == AcceptNone {
		return nil, nil
	}
	a := &acceptor{tos: d.config.TOS, closed: make(chan struct{}), drivers: []*driver{d}}
	ports := slices.Compact([]uint16{d.config.Port, d.config.BulkPort})
	for _, port := range ports {
		addr := netip.AddrPortFrom(d.config.NID.Addr(), port)
		if err := a.open(d, addr); err != nil {
			return nil, errors.Join(d.explainListen(addr, err), a.close())
		}
	}
	if d.config.AlsoDefaultPort && !slices.Contains(ports, DefaultPort) {
		if err := a.open(d, netip.AddrPortFrom(d.config.NID.Addr(), DefaultPort)); err != nil {
			d.config.Logger.Warn("cannot listen at the port where Lustre 2.17 dials its bulk connections", zap.Error(err))
		}
	}
	return a, nil
}

// open adds a listener. A kernel's LNet binds with SO_REUSEPORT alone, so without that option on our sockets it cannot
// start until the last of them has left TIME_WAIT. The option is set after the bind, which therefore still fails on a port in use.
func (a *acceptor) open(d *driver, addr netip.AddrPort) error {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error { return d.setTOS(raw) }}
	config.SetMultipathTCP(false) // a kernel's LNet speaks plain TCP
	opened, err := config.Listen(context.Background(), "tcp", addr.String())
	if err != nil {
		return err
	}
	listener := opened.(*net.TCPListener)
	a.listeners = append(a.listeners, listener)
	raw, err := listener.SyscallConn()
	if err != nil {
		return err
	}
	return setOption(raw, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
}

func (a *acceptor) start() {
	if a == nil {
		return
	}
	for _, listener := range a.listeners {
		a.running.Go(func() { a.acceptFrom(listener) })
	}
}

func (d *driver) explainListen(addr netip.AddrPort, err error) error {
	switch {
	case errors.Is(err, syscall.EACCES) && d.config.ListenOptional:
		return nil
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w; a port below 1024 needs root or 'setcap cap_net_bind_service=ep' on the program, or choose another accept port", err)
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%w: TCP port %v is in use; stop that node, or give this one another address. If it has just stopped, wait a minute", lnd.ErrAddressInUse, addr)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%w; no interface of this host has that address: see 'ip address'", err)
	}
	return err
}

func (a *acceptor) join(d *driver) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.drivers = append(a.drivers, d)
}

// leave closes the listeners after the last driver. From then on the driver gets no further goroutine.
func (a *acceptor) leave(d *driver) error {
	a.mu.Lock()
	a.drivers = container.Without(a.drivers, d)
	isLast := len(a.drivers) == 0
	a.mu.Unlock()
	if !isLast {
		return nil
	}
	return a.close()
}

func (a *acceptor) close() (err error) {
	close(a.closed)
	for _, listener := range a.listeners {
		err = errors.Join(err, listener.Close())
	}
	a.running.Wait()
	return err
}

// run has the driver with a NID, or with none the oldest, do work on a goroutine of its own. It reports whether there is such a driver.
func (a *acceptor) run(id nid.NID, work func(*driver)) bool {
	d := a.hold(id)
	if d != nil {
		go func() {
			defer d.running.Done()
			work(d)
		}()
	}
	return d != nil
}

// hold returns a driver as run picks it, whose Close waits until the caller has called running.Done.
func (a *acceptor) hold(id nid.NID) *driver {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, d := range a.drivers {
		if !id.IsValid() || d.config.NID == id {
			d.running.Add(1)
			return d
		}
	}
	return nil
}

func (a *acceptor) acceptFrom(listener *net.TCPListener) {
	for {
		socket, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			a.pause(err)
			continue
		}
		d := a.hold(nid.NID{})
		if d == nil {
			_ = socket.Close() // the listener is about to close too
			continue
		}
		if n := d.addNewcomer(socket); n != nil {
			d.running.Go(func() { d.logRefusal(socket, d.greet(n)) })
		}
		d.running.Done()
	}
}

// pause follows a failure to accept: the request stays in the kernel's backlog, and the next accept would fail at once.
func (a *acceptor) pause(cause error) {
	a.run(nid.NID{}, func(d *driver) {
		if isOutOfDescriptors(cause) {
			d.host.LimitReached(limitDescriptors, nid.NID{})
		} else {
			d.config.Logger.Warn("cannot accept a connection", zap.Error(cause))
		}
	})
	select {
	case <-time.After(acceptPause):
	case <-a.closed:
	}
}

// Sibling starts a driver for another net on d's address, which shares d's listener. Either may close first.
// It returns nil and no error if the two cannot share one, as with another address or port. It must not overlap d's Close.
func (d *driver) Sibling(host lnd.Host, config Config) (lnd.Driver, error) {
	own, other := d.config, config.withDefaults()
	hasSameEnds := own.NID.Addr() == other.NID.Addr() && own.Port == other.Port && own.BulkPort == other.BulkPort
	if !hasSameEnds || d.acceptor == nil || other.Accept == AcceptNone || d.ctx.Err() != nil {
		return nil, nil
	}
	sibling := newDriver(host, other, d.descriptors, d.trimDelay)
	sibling.acceptor = d.acceptor
	d.acceptor.join(sibling)
	return sibling, nil
}

// ReachesItself reports whether the driver can connect to its own NID, as a peer would.
func (d *driver) ReachesItself() bool { return d.acceptor != nil && d.privileged }
