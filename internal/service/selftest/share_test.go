package selftest

import (
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// crowd is a server at node 0, and clients at the other nodes.
type crowd struct {
	*testnet.Network
	t      *testing.T
	server *Server
	nodes  int
}

func withCrowd(t *testing.T, test func(*testing.T, *crowd)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Simulated(t, 1, 8)
		network.Sim.SetFaults(rdmasim.Faults{Delay: 100 * time.Microsecond})
		server, err := Serve(network.Start(t, 0), zap.NewNop())
		must(t, err)
		t.Cleanup(func() { must(t, server.Close()) })
		test(t, &crowd{network, t, server, 1})
	})
}

// write has a new client start some writes at once. The server's GETs never reach one that is stopped.
func (c *crowd) write(stopped bool, count int, size uint32, check wire.Check) (load *Load, succeeded *atomic.Int32) {
	c.t.Helper()
	id, node := c.NID(c.nodes), c.Start(c.t, c.nodes)
	c.nodes++
	if stopped {
		pattern, err := nid.ParsePattern(id.String())
		must(c.t, err)
		must(c.t, c.server.node.AddFault(lnet.Fault{Destination: pattern, Types: []wire.Type{wire.Get}, Rate: 1, Delay: time.Hour}))
	}
	succeeded = new(atomic.Int32)
	load, err := NewCaller(node, nid.NID{}).NewLoad(Work{
		To: []Destination{{Process: lnet.Process{NID: c.NID(0), PID: wire.DefaultPID}}}, Service: wire.ServiceBRW, Features: wire.FeatureBulkBytes,
		BRW: wire.BRW{Direction: wire.Write, Check: check, Length: size}, Concurrency: count, Loop: 1,
		Observe: func(o Outcome) {
			if o.Err == nil {
				succeeded.Add(1)
			}
		},
	})
	must(c.t, err)
	c.t.Cleanup(func() { must(c.t, load.Close()) })
	load.Start()
	return load, succeeded
}

func (c *crowd) wantHealthyWritesWithin(most time.Duration) {
	c.t.Helper()
	const count = 8
	began := time.Now()
	load, succeeded := c.write(false, count, wire.MTU, wire.CheckSimple)
	<-load.Idle()
	if took := time.Since(began); succeeded.Load() != count || took > most {
		c.t.Errorf("%d writes succeeded in %v, want %d within %v", succeeded.Load(), took, count, most)
	}
}

func (c *crowd) wantReached(limit lnd.Limit) {
	c.t.Helper()
	if reached := c.server.node.Limits(); !slices.ContainsFunc(reached, func(l lnet.LimitInfo) bool { return l.Limit == limit }) {
		c.t.Errorf("want %s among %v", limit.Name, reached)
	}
}

func (c *crowd) wantNothingHeldAfter(wait time.Duration) {
	c.t.Helper()
	time.Sleep(wait)
	s := c.server
	if bytes, exchanges, clients := s.lender.mapped.Load(), s.exchanges.Load(), s.clients.count(); bytes != 0 || exchanges != 0 || clients != 0 {
		c.t.Errorf("the server has %d bytes, %d exchanges and %d clients, want none", bytes, exchanges, clients)
	}
}

func TestAStoppedClientHoldsOnlyItsShareOfTheBuffers(t *testing.T) {
	withCrowd(t, func(t *testing.T, c *crowd) {
		c.write(true, 512, wire.MTU, wire.CheckSimple)
		time.Sleep(10 * time.Second)
		if got := c.server.lender.mapped.Load(); got != bufferShare {
			t.Errorf("the server has mapped %d bytes, want %d", got, bufferShare)
		}
		c.wantHealthyWritesWithin(100 * time.Millisecond)
		c.wantReached(bufferLimit)
		c.wantNothingHeldAfter(rpcTimeout + 2*unusedSweeps*sweepPeriod)
		c.wantReached(ageLimit)
	})
}

func TestStoppedClientsLoseTheBuffersThatAnotherNeeds(t *testing.T) {
	withCrowd(t, func(_ *testing.T, c *crowd) {
		for range maxBufferBytes / bufferShare {
			c.write(true, 100, wire.MTU, wire.CheckSimple)
		}
		time.Sleep(time.Second)
		c.wantHealthyWritesWithin((maxStarvedSweeps + 2) * sweepPeriod)
		c.wantNothingHeldAfter(2 * unusedSweeps * sweepPeriod)
	})
}

func TestAStoppedClientHoldsOnlyItsShareOfTheRequests(t *testing.T) {
	withCrowd(t, func(t *testing.T, c *crowd) {
		c.write(true, exchangeShare+100, 8, wire.CheckNone)
		time.Sleep(5 * time.Second)
		if got := c.server.exchanges.Load(); got != exchangeShare {
			t.Errorf("%d requests are in progress, want %d", got, exchangeShare)
		}
		c.wantHealthyWritesWithin(100 * time.Millisecond)
		c.wantReached(requestLimit)
	})
}

func TestABurstsMemoryReturnsWhileLightTrafficGoesOn(t *testing.T) {
	withCrowd(t, func(t *testing.T, c *crowd) {
		load, _ := c.write(false, 32, wire.MTU, wire.CheckSimple)
		<-load.Idle()
		for range 4 * unusedSweeps {
			must(t, NewCaller(load.node, nid.NID{}).Transfer(t.Context(), c.NID(0), wire.PageSize, true))
			time.Sleep(sweepPeriod / 2)
		}
		if bytes, exchanges := c.server.lender.mapped.Load(), c.server.exchanges.Load(); bytes != wire.PageSize || exchanges != 1 {
			t.Errorf("the server has %d bytes and %d exchanges, want one page and one exchange", bytes, exchanges)
		}
	})
}

func TestAWaitingConsoleKeepsNoOtherSessionAlive(t *testing.T) {
	withConsole(t, func(_ *testing.T, c *console) {
		c.expect(0, wire.Selftest{Service: wire.ServiceMakeSession, Session: theirs})
		time.Sleep(sessionTimeout - time.Second)
		c.expect(syscall.EBUSY, wire.Selftest{Service: wire.ServiceMakeSession, Session: ours})
		time.Sleep(2 * time.Second)
		c.expect(0, wire.Selftest{Service: wire.ServiceMakeSession, Session: ours})
	})
}

func TestASessionThatWasMadeTwiceIsRemoved(t *testing.T) {
	withConsole(t, func(t *testing.T, c *console) {
		session := c.caller.NewSession(time.Second, false)
		must(t, session.Join(t.Context(), c.NID(1)))
		c.expect(0, wire.Selftest{Service: wire.ServiceMakeSession, Session: session.id})
		must(t, session.End(t.Context()))
		c.expect(syscall.ESRCH, wire.Selftest{Service: wire.ServiceDebug})
	})
}
