package conn_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const port = 9000

var (
	must     = testnet.Must
	errAbort = errors.New("aborted by the test")
)

// user is a handler that records a connection's life. A second Closed or Destroyed panics.
type user struct {
	data        []byte
	hold        bool          // take a reference in Prepare
	gate        chan struct{} // if set, Prepare waits for it
	link        *conn.Conn
	cq          rdma.CQ
	qp          rdma.QP
	established chan []byte
	failure     *conn.Failure
	closed      chan struct{}
	destroyed   chan struct{}
}

func newUser() *user {
	return &user{established: make(chan []byte, 1), closed: make(chan struct{}), destroyed: make(chan struct{})}
}

func (u *user) Prepare(c *conn.Conn) (_ []byte, err error) {
	u.link = c
	if u.hold {
		c.Ref()
	}
	if u.gate != nil {
		<-u.gate
	}
	u.cq, err = c.Device().NewCQ(16, 0)
	return u.data, err
}

func (u *user) Build(c *conn.Conn) (err error) {
	u.qp, err = c.NewQP(rdma.QPConfig{CQ: u.cq, Sends: 4, Receives: 4})
	return err
}

func (u *user) Established(_ *conn.Conn, data []byte) { u.established <- data }

func (u *user) Closed(_ *conn.Conn, f *conn.Failure) {
	u.failure = f
	close(u.closed)
}

func (u *user) Destroyed(*conn.Conn) {
	if u.cq != nil && u.cq.Destroy() != nil {
		panic("the completion queue is still in use")
	}
	close(u.destroyed)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// acceptor accepts all but requests that begin with "no".
type acceptor struct {
	prepare  atomic.Pointer[func(*user)] // atomic, since on a real fabric only the kernel orders a dial and its Accept
	accepted chan *user
	stopped  atomic.Pointer[error]
}

func (a *acceptor) prepareWith(prepare func(*user)) { a.prepare.Store(&prepare) }

func (a *acceptor) Accept(_ *conn.Conn, data []byte) (conn.Handler, []byte) {
	if bytes.HasPrefix(data, []byte("no")) {
		return nil, []byte("because")
	}
	u := newUser()
	u.data = data
	if prepare := a.prepare.Load(); prepare != nil {
		(*prepare)(u)
	}
	a.accepted <- u
	return u, nil
}

func (a *acceptor) Refusal(error) []byte { return nil }
func (a *acceptor) Stopped(cause error)  { a.stopped.Store(&cause) }

// bed is a manager that dials from address 0, and one that listens on address 1.
type bed struct {
	*testnet.Network
	t              *testing.T
	client, server *conn.Manager
	acceptor       *acceptor
}

func newManager(t *testing.T, network *testnet.Network) *conn.Manager {
	t.Helper()
	fabric, err := network.Open()
	must(t, err)
	m := conn.NewManager(fabric, conn.Config{OnError: func(err error) { t.Error(err) }})
	t.Cleanup(func() { must(t, m.Close()) })
	return m
}

func newBed(t *testing.T, network *testnet.Network) *bed {
	t.Helper()
	b := &bed{network, t, newManager(t, network), newManager(t, network), &acceptor{accepted: make(chan *user, 2000)}}
	must(t, b.server.Listen(netip.AddrPortFrom(b.Addr(1), port), rdma.DefaultPath(), b.acceptor))
	return b
}

func (b *bed) dialTo(to netip.AddrPort, u *user) *conn.Conn {
	b.t.Helper()
	c, err := b.client.Dial(b.Addr(0), to, rdma.DefaultPath(), u)
	must(b.t, err)
	return c
}

func (b *bed) dial(u *user) *conn.Conn { return b.dialTo(netip.AddrPortFrom(b.Addr(1), port), u) }

func simulate(t *testing.T, name string, test func(*testing.T, *bed)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b := newBed(t, testnet.Simulated(t, 1, 3))
			b.Sim.SetFaults(rdmasim.Faults{Delay: time.Millisecond})
			test(t, b)
			time.Sleep(time.Minute)
		})
	})
}

// pass lets virtual time go by, and makes what happened meanwhile safe to read.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// reach returns a connection in the given state, its user, and the address of its device.
func (b *bed) reach(state conn.State) (*conn.Conn, *user, netip.Addr) {
	u := newUser()
	c, addr := b.dial(u), b.Addr(0)
	if state == conn.Accepting {
		u, addr = <-b.acceptor.accepted, b.Addr(1)
		synctest.Wait()
		c = u.link
	}
	for synctest.Wait(); c.State() != state; synctest.Wait() {
		if c.State() == conn.Established {
			c.Fail(errAbort)
		} else {
			time.Sleep(time.Microsecond)
		}
	}
	return c, u, addr
}

func TestEventStatus(t *testing.T) {
	for state := range conn.Closed {
		for kind := range rdma.EventType(18) {
			for _, status := range []int{0, -110, 28} {
				simulate(t, fmt.Sprint(state, "/", kind, "/", status), func(t *testing.T, b *bed) {
					testEvent(t, b, state, rdma.CMEvent{Type: kind, Status: status})
				})
			}
		}
	}
}

func testEvent(t *testing.T, b *bed, state conn.State, e rdma.CMEvent) {
	fails := map[rdma.EventType]bool{
		rdma.AddrError: true, rdma.RouteError: true, rdma.ConnectError: true, rdma.Unreachable: true,
		rdma.Rejected: true, rdma.Disconnected: true, rdma.DeviceRemoval: true, rdma.AddrChange: true,
	}
	steps := map[rdma.EventType]bool{rdma.AddrResolved: true, rdma.RouteResolved: true, rdma.ConnectResponse: true, rdma.Established: true}
	c, u, addr := b.reach(state)
	b.Sim.Inject(addr, e)
	synctest.Wait()
	switch failed := isClosed(u.closed); {
	case state == conn.Closing:
		if !errors.Is(u.failure, errAbort) {
			t.Errorf("the cause is %v, want the first one, the abort", u.failure)
		}
	case state == conn.Accepting && e.Type == rdma.AddrChange: // like any abort, it waits for the handshake's outcome
		<-u.closed
		if !strings.Contains(u.failure.Error(), "the address has moved") {
			t.Errorf("the cause is %v, want ErrAddressMoved", u.failure)
		}
	case fails[e.Type], steps[e.Type] && e.Status != 0:
		if !failed || u.failure.State != state {
			t.Errorf("the failure is %v, want one in the state that the event met", u.failure)
		}
	case failed && !steps[e.Type]: // a step out of turn may make the next call fail
		t.Errorf("the connection failed with %v, want the event ignored", u.failure)
	}
	c.Fail(errAbort)
	<-u.destroyed
}

func TestEventStatusDestroyWaitsForTheLastReference(t *testing.T) {
	simulate(t, "held", func(t *testing.T, b *bed) {
		u := newUser()
		u.hold, u.gate = true, make(chan struct{})
		c := b.dial(u)
		time.Sleep(time.Second)
		c.Fail(errAbort) // while the handler is still running
		c.Fail(errors.New("a second cause"))
		close(u.gate)
		pass(time.Minute)
		if !errors.Is(u.failure, errAbort) || isClosed(u.destroyed) || b.Sim.Live("queue pair") != 1 {
			t.Fatalf("cause %v, destroyed %v; want the abort, and the queue pair kept for the reference", u.failure, isClosed(u.destroyed))
		}
		c.Unref()
		<-u.destroyed
	})
}

func TestIDLifetime(t *testing.T) {
	simulate(t, "late events reach no newer connection", func(t *testing.T, b *bed) {
		b.Sim.SetFaults(rdmasim.Faults{Delay: time.Millisecond, RepeatEvent: 1})
		for range 50 {
			refused, u := newUser(), newUser()
			refused.data = []byte("no")
			b.dial(refused)
			<-refused.destroyed
			b.dial(u)
			pass(time.Second)
			if isClosed(u.closed) {
				t.Fatalf("a new connection failed with %v, want it open", u.failure)
			}
		}
	})
	for state := range conn.Closed {
		simulate(t, fmt.Sprint("shutdown while ", state), func(t *testing.T, b *bed) {
			_, u, _ := b.reach(state)
			b.Sim.SetFaults(rdmasim.Faults{DropEvent: 1})
			must(t, errors.Join(b.server.Close(), b.client.Close()))
			if !isClosed(u.destroyed) {
				t.Error("Close returned before the destroy, want it to wait")
			}
			if _, err := b.client.Dial(netip.Addr{}, netip.AddrPort{}, rdma.DefaultPath(), newUser()); !errors.Is(err, lnd.ErrClosed) {
				t.Errorf("a dial after Close gave %v, want ErrClosed", err)
			}
		})
	}
}

func TestHotPlug(t *testing.T) {
	simulate(t, "removal drains only that device", func(t *testing.T, b *bed) {
		everywhere, lost, other, later := &acceptor{accepted: make(chan *user, 3)}, newUser(), newUser(), newUser()
		must(t, b.server.Listen(netip.AddrPortFrom(netip.IPv4Unspecified(), port+1), rdma.DefaultPath(), everywhere))
		b.dial(lost)
		b.dialTo(netip.AddrPortFrom(b.Addr(2), port+1), other)
		time.Sleep(time.Second)
		released := b.Sim.RemoveDevice(b.Addr(1))
		passive := <-b.acceptor.accepted
		pass(time.Second)
		if !released() || !errors.Is(passive.failure, conn.ErrDeviceRemoved) || !errors.Is(*b.acceptor.stopped.Load(), conn.ErrDeviceRemoved) {
			t.Errorf("released %v, cause %v; want the device released, and ErrDeviceRemoved", released(), passive.failure)
		}
		b.Sim.AddDevice(b.Addr(1))
		b.dialTo(netip.AddrPortFrom(b.Addr(1), port+1), later)
		<-later.established
		if isClosed(other.closed) || !isClosed(lost.destroyed) || everywhere.stopped.Load() != nil {
			t.Error("the removal reached the wrong connections, want only those of the removed device ended")
		}
	})
	for _, state := range []conn.State{conn.ResolvingAddr, conn.ResolvingRoute, conn.Connecting, conn.Accepting} {
		simulate(t, fmt.Sprint("nothing is handed out after a removal while ", state), func(t *testing.T, b *bed) {
			_, u, addr := b.reach(state)
			released := b.Sim.RemoveDevice(addr)
			pass(time.Second)
			if len(u.established) > 0 || !released() || !errors.Is(u.failure, conn.ErrDeviceRemoved) {
				t.Errorf("released %v, cause %v; want the device released, and ErrDeviceRemoved", released(), u.failure)
			}
		})
	}
}

func TestHotPlugKeepsADREQUntilTheLinkIsBack(t *testing.T) {
	for name, end := range map[string]func(*bed, *atomic.Bool){
		"the link returns, and has had time to get its routes": func(b *bed, down *atomic.Bool) {
			ids := b.Sim.Live("id")
			down.Store(false)
			pass(300 * time.Millisecond)
			if b.Sim.Live("id") != ids {
				b.t.Error("the DREQ was sent at once, want it held until the link has settled")
			}
		},
		"the device is removed": func(b *bed, _ *atomic.Bool) { b.Sim.RemoveDevice(b.Addr(0)) },
		"the manager closes":    func(b *bed, _ *atomic.Bool) { must(b.t, b.client.Close()) },
	} {
		simulate(t, name, func(t *testing.T, b *bed) {
			var down atomic.Bool
			fabric, err := b.Open()
			must(t, err)
			b.client = conn.NewManager(fabric, conn.Config{LinkDown: down.Load})
			defer func() { must(t, b.client.Close()) }()
			c, u, _ := b.reach(conn.Established)
			passive := <-b.acceptor.accepted
			down.Store(true)
			c.Fail(errAbort)
			pass(time.Minute)
			if !isClosed(u.destroyed) || isClosed(passive.closed) {
				t.Errorf("destroyed %v, and the peer saw %v; want the queue pair destroyed and no DREQ yet", isClosed(u.destroyed), passive.failure)
			}
			end(b, &down)
			pass(time.Second)
			if !isClosed(passive.closed) || b.Sim.Live("id") != 1 {
				t.Errorf("%d ids are left, want only the listener's, and the peer disconnected", b.Sim.Live("id"))
			}
		})
	}
}

func TestAbortingAConnect(t *testing.T) {
	for state := range conn.Closing {
		simulate(t, state.String(), func(t *testing.T, b *bed) {
			c, u, _ := b.reach(state)
			c.Fail(errAbort)
			pass(time.Second)
			if !errors.Is(u.failure, errAbort) || b.Sim.Live("id") != 1 {
				t.Errorf("cause %v, with %d ids left; want the abort, and only the listener's id", u.failure, b.Sim.Live("id"))
			}
		})
	}
	simulate(t, "an accept is not undone by a reject, which can crash the peer", func(t *testing.T, b *bed) {
		b.acceptor.prepareWith(func(u *user) { u.gate = make(chan struct{}) })
		active := newUser()
		b.dial(active)
		passive := <-b.acceptor.accepted
		synctest.Wait()
		passive.link.Fail(errAbort)
		close(passive.gate)
		<-active.closed
		if event, ok := errors.AsType[rdma.CMEvent](active.failure); !ok || event.Type != rdma.Disconnected || len(passive.established) > 0 {
			t.Errorf("the active side saw %v, want DISCONNECTED", active.failure)
		}
	})
	simulate(t, "both sides keep their own deadlines", func(t *testing.T, b *bed) {
		b.acceptor.prepareWith(func(*user) { b.Sim.SetFaults(rdmasim.Faults{DropEvent: 1}) })
		active, began := newUser(), time.Now()
		b.dial(active)
		for _, u := range []*user{active, <-b.acceptor.accepted} {
			<-u.destroyed
			if !errors.Is(u.failure, conn.ErrTimeout) || time.Since(began) > 13*time.Second {
				t.Errorf("%v after %v, want ErrTimeout within 13 s", u.failure, time.Since(began))
			}
		}
	})
}
