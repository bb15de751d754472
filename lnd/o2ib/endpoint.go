package o2ib

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

// The states of an endpoint's listener.
const (
	listenerOff int32 = iota
	listenerStarting
	listenerOn
)

var errListenerStarting = errors.New("the listener of another net on this address is starting")

// endpoint is what the drivers with one address share: a manager, and its listener. It gives each request to the driver whose NID that names.
type endpoint struct {
	manager  *conn.Manager
	listener atomic.Int32

	mu      sync.Mutex
	drivers []*driver // replaced, never changed. The last stays until the manager has closed
}

func newEndpoint(fabric rdma.Fabric, first *driver) *endpoint {
	e := &endpoint{drivers: []*driver{first}}
	config := conn.Config{OnError: first.report, OnOutage: e.takeDown, LinkDown: first.config.LinkDown}
	if first.config.Observe != nil {
		config.Observe = first.config.observe
	}
	e.manager = conn.NewManager(fabric, config)
	return e
}

func (e *endpoint) members() []*driver {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.drivers
}

func (e *endpoint) join(d *driver) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.drivers = append(slices.Clip(e.drivers), d)
}

// leave reports whether other drivers stay.
func (e *endpoint) leave(d *driver) (othersStay bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.drivers) == 1 {
		return false
	}
	e.drivers = container.Without(e.drivers, d)
	return true
}

// listen starts the listener, unless another driver has.
func (e *endpoint) listen(config *Config) error {
	if !e.listener.CompareAndSwap(listenerOff, listenerStarting) {
		if e.listener.Load() == listenerOn {
			return nil
		}
		return errListenerStarting
	}
	err := e.manager.Listen(config.address(config.NID), config.path(), e)
	if err == nil {
		e.listener.CompareAndSwap(listenerStarting, listenerOn) // unless it has stopped already
		return nil
	}
	e.listener.Store(listenerOff)
	if config.ListenOptional && errors.Is(err, syscall.EACCES) {
		return nil
	}
	return err
}

// Accept implements [conn.Acceptor]. The oldest driver refuses what is for none.
func (e *endpoint) Accept(link *conn.Conn, privateData []byte) (conn.Handler, []byte) {
	var request wire.IBMessage
	err := request.Parse(privateData)
	drivers := e.members()
	named := slices.IndexFunc(drivers, func(d *driver) bool { return d.config.NID == request.Dst.NID })
	return drivers[max(named, 0)].accept(link, &request, err)
}

// Refusal implements [conn.Acceptor].
func (e *endpoint) Refusal(cause error) []byte { return e.members()[0].refusal(cause) }

// Stopped implements [conn.Acceptor].
func (e *endpoint) Stopped(cause error) {
	e.listener.Store(listenerOff)
	e.takeDown(cause)
}

func (e *endpoint) takeDown(cause error) {
	for _, d := range e.members() {
		d.takeDown(cause)
	}
}

// Sibling starts a driver for another net on d's address, which shares d's listener and devices. Either may close first.
// It returns nil and no error if the two cannot share one, as with another address or port. It must not overlap d's Close.
func (d *driver) Sibling(host lnd.Host, config Config) (lnd.Driver, error) {
	config = config.withDefaults()
	if d.closed.Load() || config.address(config.NID) != d.config.address(d.config.NID) {
		return nil, nil
	}
	if config.Keys != d.config.Keys {
		return nil, fmt.Errorf("%v and %v have one address, and so need one key mode", d.config.NID, config.NID)
	}
	sibling := newDriver(d.world, host, config)
	sibling.endpoint = d.endpoint
	d.endpoint.join(sibling)
	return sibling.start()
}

// closeAlone ends a driver whose siblings go on with the manager.
func (d *driver) closeAlone() (err error) {
	d.peers.Each(func(p *peer) {
		p.mu.Lock()
		all := slices.Concat(p.connections(), p.attempts)
		p.mu.Unlock()
		for _, c := range all {
			c.link.Fail(lnd.ErrClosed)
		}
	})
	sched.Block(d.world, d.undestroyed.Wait)
	d.mu.Lock()
	devices := d.devices
	d.devices = nil
	d.mu.Unlock()
	for _, dev := range devices {
		err = errors.Join(err, dev.close())
	}
	return err
}
