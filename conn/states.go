package conn

import (
	"time"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

// State is where a connection is in its life.
//
//	ResolvingAddr → ResolvingRoute → Connecting ─┐
//	                                             ├→ Established → Closing → Closed
//	                                  Accepting ─┘
//
// An attempt that fails goes straight to Closed.
type State uint32

// The states.
const (
	ResolvingAddr State = iota
	ResolvingRoute
	Connecting
	Accepting
	Established
	Closing // waiting for the peer to confirm the disconnect
	Closed
	stateCount
)

func (s State) String() string {
	return [...]string{"resolving address", "resolving route", "connecting", "accepting", "established", "closing", "closed"}[s]
}

// linger is how long a disconnect waits for the peer's confirmation. Exposed
// buffers wait too, so it is short.
const linger = 250 * time.Millisecond

// input is a CM event, or one of our own, reduced to what the table tells apart.
type input uint8

const (
	ignored input = iota
	addrResolved
	routeResolved
	responded
	established
	failed // any error event
	disconnected
	removed
	aborted // Fail was called
	expired // the state's own deadline
	inputCount
)

// classify goes by the event's type: an error event with status 0 is still an
// error, and so is a step forward with any other status.
func classify(e rdma.CMEvent) input {
	var forward input
	switch e.Type {
	case rdma.AddrResolved:
		forward = addrResolved
	case rdma.RouteResolved:
		forward = routeResolved
	case rdma.ConnectResponse:
		forward = responded
	case rdma.Established:
		forward = established
	case rdma.AddrError, rdma.RouteError, rdma.ConnectError, rdma.Unreachable, rdma.Rejected:
		return failed
	case rdma.Disconnected:
		return disconnected
	case rdma.DeviceRemoval:
		return removed
	case rdma.ConnectRequest, rdma.AddrChange:
		return ignored
	}
	if forward != ignored && e.Status != 0 {
		return failed
	}
	return forward
}

type action uint8

const (
	nothing action = iota
	resolveRoute
	connect
	confirm    // finish the handshake, then open
	open       // hand the connection to its user
	disconnect // stop the queue pair and wait for the peer
	withdraw   // disconnect, though the peer has not confirmed the accept
	drop       // stop the queue pair and end at once
	finish     // the wait for the peer is over
)

// table gives the action for every input in every state; the rest do nothing.
//
// Destroying an id that is Accepting sends a reject, and one that reaches an established Lustre 2.15
// peer crashes it. So an abort in that state waits for the outcome, and its deadline withdraws.
var table = [stateCount][inputCount]action{
	ResolvingAddr:  {addrResolved: resolveRoute, failed: drop, disconnected: drop, removed: drop, aborted: drop, expired: drop},
	ResolvingRoute: {routeResolved: connect, failed: drop, disconnected: drop, removed: drop, aborted: drop, expired: drop},
	Connecting:     {responded: confirm, established: open, failed: drop, disconnected: drop, removed: drop, aborted: drop, expired: drop},
	Accepting:      {established: open, failed: drop, disconnected: drop, removed: drop, expired: withdraw},
	Established:    {failed: disconnect, disconnected: drop, removed: drop, aborted: disconnect},
	Closing:        {disconnected: finish, removed: finish, expired: finish},
}

// step runs on the manager's goroutine, as does everything below but the calls that runAside is given.
func (c *Conn) step(in input, e rdma.CMEvent) {
	if c.inbox.isBusy {
		c.inbox.waiting = append(c.inbox.waiting, waitingInput{c.State(), in, e})
		return
	}
	switch act := table[c.State()][in]; act {
	case nothing:
	case resolveRoute:
		if err := c.resolveRoute(); err != nil {
			c.abandon(err)
		}
	case connect:
		c.prepare(c.connect)
	case confirm:
		c.confirm(e.PrivateData)
	case open:
		c.open(e.PrivateData)
	case withdraw:
		c.record(causeOf(in, e))
		c.withdraw()
	case disconnect, drop:
		c.record(causeOf(in, e))
		c.stop(teardownOf(act, in))
	case finish:
		c.finish()
	}
}

func causeOf(in input, e rdma.CMEvent) error {
	if in == removed {
		return ErrDeviceRemoved
	}
	if in == expired {
		return ErrTimeout
	}
	return e
}

// enter sets the state, and its deadline if it has one.
func (c *Conn) enter(state State, limit time.Duration) {
	c.state.Store(uint32(state))
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
	if limit > 0 {
		c.timer = c.manager.world.AfterFunc(limit, func() {
			c.manager.loop.Post(func() {
				if c.State() == state { // no state is entered twice
					c.step(expired, rdma.CMEvent{})
				}
			})
		})
	}
}

func (c *Conn) beginHandshake(state State) {
	if c.device != nil && c.device.quirks.SlowResend {
		c.enter(state, slowHandshakeTimeout)
	} else {
		c.enter(state, handshakeTimeout)
	}
}

func (c *Conn) resolveRoute() error {
	if _, err := c.bindDevice(); err != nil {
		return err
	}
	c.enter(ResolvingRoute, resolveLimit)
	return c.id.ResolveRoute(resolveTimeout)
}

func (c *Conn) bindDevice() (rdma.Binding, error) {
	route, err := c.id.Binding()
	if err == nil {
		c.local = route.Local
		c.device, err = c.manager.acquire(route.Device)
	}
	return route, err
}

// connect follows prepare, whose outcome it gets.
func (c *Conn) connect(privateData []byte, err error) {
	if err != nil || c.failure.Load() != nil {
		c.abandon(err)
		return
	}
	c.beginHandshake(Connecting)
	if c.device.quirks.BlockingHandshake {
		c.connectAside(privateData)
	} else if err := c.id.Connect(c.qp, privateData); err != nil {
		c.abandon(err)
	}
}

func (c *Conn) confirm(privateData []byte) {
	c.runAside(func() error { return c.id.Establish(c.qp) }, func(err error) {
		if err != nil {
			c.abandon(err)
		} else {
			c.open(privateData)
		}
	})
}

func (c *Conn) open(privateData []byte) {
	c.enter(Established, 0)
	if c.failure.Load() != nil {
		c.stop(disconnectAndWait)
		return
	}
	c.trace(lnd.EventEstablished)
	c.handler.Established(c, privateData)
}

func (c *Conn) withdraw() {
	if c.device.quirks.BlockingHandshake { // a disconnect would wait for the handshake, and TCP has no reject to fear
		c.stop(noDisconnect)
		return
	}
	_ = c.id.Notify() // the CM then counts the id as established, and ends it with a DREQ. It fails if the handshake is over
	c.stop(disconnectAndWait)
}

// abandon ends an attempt whose own step failed.
func (c *Conn) abandon(err error) {
	c.record(err)
	c.stop(noDisconnect)
}

// teardown is what an ending connection tells its peer.
type teardown uint8

const (
	noDisconnect      teardown = iota
	answerDisconnect           // send the DREP for the peer's DREQ
	disconnectAndWait          // send a DREQ, and wait for its DREP
)

func teardownOf(act action, in input) teardown {
	switch {
	case act == disconnect:
		return disconnectAndWait
	case in == disconnected:
		return answerDisconnect
	}
	return noDisconnect
}

// stop begins teardown. Its calls fail if the peer or the device has gone
// first; the reaper's destroy is what makes memory safe.
func (c *Conn) stop(how teardown) {
	c.traceStop()
	c.leaveHandshake()
	c.held = how != noDisconnect && c.manager.linkIsDown()
	awaitsReply := false
	if how != noDisconnect && !c.held {
		err := c.id.Disconnect()
		awaitsReply = how == disconnectAndWait && err == nil
	}
	if c.qp != nil {
		_ = c.qp.Stop()
	}
	c.enter(Closing, linger)
	if c.handler != nil {
		c.handler.Closed(c, c.failure.Load())
	}
	if !awaitsReply {
		c.finish()
	}
}

func (c *Conn) finish() {
	c.enter(Closed, 0)
	if c.qp != nil {
		delete(c.device.conns, c.qp.Number())
	}
	if !c.held { // a held id must still hear of its device's removal
		delete(c.manager.conns, c.token)
	}
	c.Unref()
}
