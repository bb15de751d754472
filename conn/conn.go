// Package conn runs the life of RDMA connections. It knows nothing of what they carry.
//
// One goroutine steps each connection through a table of state by event. A
// failure, from any goroutine, only records its cause; that goroutine then stops
// the queue pair and drops the CM's reference. Whoever drops the last reference
// queues the connection for the reaper, which alone destroys queue pairs and ids.
package conn

import (
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

var (
	// ErrDeviceRemoved is the cause of failures that follow from a device's removal.
	ErrDeviceRemoved = errors.New("the RDMA device was removed")
	// ErrTimeout says that the peer did not finish the handshake in time.
	ErrTimeout = errors.New("no answer in time")

	errNoQueuePair = errors.New("the handler made no queue pair")
)

// Handler is the user of one connection. Prepare, Established and Closed run on the
// manager's goroutine, which they must not block. Destroyed runs on the reaper's.
type Handler interface {
	// Prepare is called once the device is known. It returns the private data of the connect or the accept.
	Prepare(c *Conn) (privateData []byte, err error)
	// Build follows on a goroutine of its own, and no other method is called until it returns. It calls [Conn.NewQP], and posts receives.
	Build(c *Conn) error
	// Established is called when the connection can send. On the active side it
	// gets the private data of the accept.
	Established(c *Conn, privateData []byte)
	// Closed is called exactly once, when the queue pair has been told to stop.
	Closed(c *Conn, failure *Failure)
	// Destroyed is called exactly once, last. The device no longer touches memory
	// on the connection's behalf, and is still open.
	Destroyed(c *Conn)
}

// Failure is the first thing that went wrong with a connection.
type Failure struct {
	State State // at the time
	Err   error
}

func (f *Failure) Error() string { return fmt.Sprintf("%v: %v", f.State, f.Err) }

// Unwrap returns the cause.
func (f *Failure) Unwrap() error { return f.Err }

// Conn is one connection, or an attempt at one.
//
// The CM holds a reference from creation until the state is [Closed]. Users hold
// others to keep the queue pair and the id alive. Zero queues the final destroy.
type Conn struct {
	manager *Manager
	token   uint64 // all that the kernel knows of us; never reused
	remote  netip.AddrPort
	active  bool

	state   atomic.Uint32
	failure atomic.Pointer[Failure]
	refs    atomic.Int32

	// Set by the manager's goroutine, or qp by [Handler.Build], before any other goroutine can need them.
	local   netip.AddrPort
	handler Handler
	id      rdma.ID
	qp      rdma.QP
	device  *Device
	timer   sched.Timer
	held    bool // the id outlives the queue pair, until the link is back: see Manager.hold

	inbox inbox

	destroyMayWait bool        // see leaveHandshake
	isInConnect    atomic.Bool // a blocking connect call has not returned yet
}

// State returns the current state, which may be stale at once.
func (c *Conn) State() State { return State(c.state.Load()) }

// Local returns this side's address. It is known from [Handler.Prepare] on.
func (c *Conn) Local() netip.AddrPort { return c.local }

// Remote returns the peer's address.
func (c *Conn) Remote() netip.AddrPort { return c.remote }

// Active reports whether this side dialed.
func (c *Conn) Active() bool { return c.active }

// Device returns the connection's device. It is known from [Handler.Prepare] on.
func (c *Conn) Device() *Device { return c.device }

// NewQP creates the connection's queue pair, ready for receives. The reaper destroys it.
func (c *Conn) NewQP(config rdma.QPConfig) (rdma.QP, error) {
	qp, err := c.device.NewQP(config)
	if err != nil {
		return nil, err
	}
	c.qp = qp
	return qp, c.id.Init(qp)
}

// Fail records err as the cause, unless there is one already, and has the
// connection torn down elsewhere. It never blocks, and is safe under any lock,
// in any state, and without a reference.
func (c *Conn) Fail(err error) {
	if c.record(err) {
		c.manager.loop.Post(func() { c.step(aborted, rdma.CMEvent{}) })
	}
}

func (c *Conn) record(err error) bool {
	return c.failure.CompareAndSwap(nil, &Failure{c.State(), err})
}

// DataArrived tells the CM of a message that came before [Handler.Established],
// which proves that the peer has finished the handshake. The caller holds a reference.
func (c *Conn) DataArrived() {
	if c.State() == Accepting {
		_ = c.id.Notify() // it fails if the handshake has just ended, either way
	}
}

// Ref takes a reference. The caller must hold one, or be inside a method of the handler other than Destroyed.
func (c *Conn) Ref() {
	if c.refs.Add(1) <= 1 {
		panic("conn: Ref after the last reference was dropped")
	}
}

// Unref drops a reference. It never destroys anything itself.
func (c *Conn) Unref() {
	switch left := c.refs.Add(-1); {
	case left == 0:
		c.trace(lnd.EventReleased)
		c.manager.reaper.Post(c.destroy)
	case left < 0:
		panic("conn: Unref without a reference")
	}
}

// References returns the current count, for display.
func (c *Conn) References() int { return int(c.refs.Load()) }

// destroy runs on the reaper.
func (c *Conn) destroy() {
	if !c.destroyMayWait {
		c.destroyObjects()
		c.destroyed()
		return
	}
	sched.Go(c.manager.world, &c.manager.goroutines, func() {
		c.destroyObjects()
		c.manager.reaper.Post(c.destroyed)
	})
}

func (c *Conn) destroyObjects() {
	if c.qp != nil {
		c.manager.report(c.qp.Destroy())
	}
	if !c.held {
		c.destroyID()
	}
}

// destroyed runs on the reaper.
func (c *Conn) destroyed() {
	if c.handler != nil {
		c.handler.Destroyed(c)
	}
	if c.held {
		c.manager.hold(c)
	} else {
		c.release()
	}
}

func (c *Conn) destroyID() {
	if c.id != nil {
		c.manager.report(c.id.Destroy())
	}
	c.trace(lnd.EventDestroyed)
}

func (c *Conn) release() {
	c.manager.release(c.device)
	c.manager.live.Done()
}
