package selftest

import (
	"context"
	"errors"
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
	"github.com/lnetd/lnetd/nid"
)

var must = testnet.Must

func TestPatternsCatchDamage(t *testing.T) {
	const page = wire.PageSize
	for name, c := range map[string]struct {
		damage                    func([]byte)
		simple, stock, positional bool // whether each catches it
	}{
		"nothing":       {func([]byte) {}, false, false, false},
		"a middle bit":  {func(b []byte) { b[page+77] ^= 1 }, false, true, true},
		"the last bit":  {func(b []byte) { b[len(b)-1] ^= 0x80 }, true, true, true},
		"repeated page": {func(b []byte) { copy(b[page:], b[:page]) }, false, false, true},
		"shifted data":  {func(b []byte) { copy(b[8:], b) }, false, false, true},
		"another's":     {func(b []byte) { fillPositional(b, 8) }, true, true, true},
		"swapped pages": {func(b []byte) { copy(b, slices.Concat(b[page:2*page], b[:page])) }, false, false, true},
	} {
		for p, want := range map[pattern]bool{{check: wire.CheckSimple}: c.simple, {check: wire.CheckFull}: c.stock, {wire.CheckFull, true, 7}: c.positional} {
			b := make([]byte, 3*page+8)
			fillStock(b)
			if p.positional {
				fillPositional(b, p.seed)
			}
			c.damage(b)
			if caught := errors.Is(p.verify(b, wire.LittleEndian), ErrCorrupt); caught != want {
				t.Errorf("%s with %+v: caught is %v, want %v", name, p, caught, want)
			}
		}
	}
	b := make([]byte, 16)
	fillStock(b)
	if want := "\xb3\xee\xb2\xee\xb1\xee\xb0\xee"; string(b[:8]) != want {
		t.Errorf("the stock word is %x, want %x", b[:8], want)
	}
	slices.Reverse(b)
	if err := (pattern{check: wire.CheckFull}).verify(b, wire.BigEndian); err != nil {
		t.Errorf("a big-endian sender's data gave %v, want no error", err)
	}
}

// console plays a stock console at node 0, against servers at nodes 1 and 2.
type console struct {
	*testnet.Network
	t      *testing.T
	caller *Caller
}

func withConsole(t *testing.T, test func(*testing.T, *console), changes ...func(*lnet.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Simulated(t, 1, 3)
		network.Sim.SetFaults(rdmasim.Faults{Delay: time.Millisecond})
		for i := 1; i <= 2; i++ {
			server, err := Serve(network.Start(t, i, changes...), zap.NewNop())
			must(t, err)
			t.Cleanup(func() { must(t, server.Close()) })
		}
		test(t, &console{network, t, NewCaller(network.Start(t, 0), nid.NID{})})
	})
}

func (c *console) expect(want syscall.Errno, request wire.Selftest, bulk ...byte) *wire.Selftest {
	c.t.Helper()
	request.Features ^= wire.FeatureBulkBytes
	reply, err := c.caller.do(context.Background(), c.NID(1), &request, bulk)
	var wantErr error
	if want != 0 {
		wantErr = want
	}
	if !errors.Is(err, wantErr) {
		c.t.Fatalf("service %d gave %v, want %v", request.Service, err, wantErr)
	}
	return reply
}

var ours, theirs = wire.SessionID{NID: 1, Stamp: 1}, wire.SessionID{NID: 2, Stamp: 2}

func TestSessionRules(t *testing.T) {
	withConsole(t, func(t *testing.T, c *console) {
		test := wire.Test{Service: wire.ServicePing, Loop: 1, Concurrency: 1}
		for _, step := range []struct {
			service wire.Service
			id      wire.SessionID
			force   uint32
			want    syscall.Errno
			holder  wire.SessionID
		}{
			{wire.ServiceDebug, ours, 0, syscall.ESRCH, wire.NoSession()},
			{wire.ServiceRemoveSession, ours, 0, syscall.ESRCH, wire.NoSession()},
			{wire.ServiceAddTest, ours, 0, syscall.ENOENT, wire.NoSession()},
			{wire.ServiceMakeSession, wire.NoSession(), 0, syscall.EINVAL, wire.NoSession()},
			{wire.ServiceMakeSession, theirs, 0, 0, theirs},
			{wire.ServiceMakeSession, ours, 0, syscall.EBUSY, theirs},
			{wire.ServiceRemoveSession, ours, 0, syscall.EBUSY, theirs},
			{wire.ServiceStat, ours, 0, syscall.ESRCH, theirs},
			{wire.ServiceDebug, ours, 0, 0, theirs},
			{wire.ServiceMakeSession, ours, 1, 0, ours},
			{wire.ServiceMakeSession, ours, 0, 0, ours},
			{wire.ServiceRemoveSession, ours, 0, 0, ours},
			{wire.ServiceRemoveSession, ours, 0, 0, wire.NoSession()},
			{wire.ServiceMakeSession, ours, 0, 0, ours},
		} {
			if reply := c.expect(step.want, wire.Selftest{Service: step.service, Session: step.id, Force: step.force, Test: test}); reply.Session != step.holder {
				t.Errorf("after %+v the session is %v, want %v", step, reply.Session, step.holder)
			}
		}
		c.expect(syscall.EPROTO, wire.Selftest{Service: wire.ServiceStat, Session: ours, Features: wire.FeatureBulkBytes})
		c.expect(syscall.EPROTO, wire.Selftest{Service: wire.ServiceDebug, Features: 2})
		time.Sleep(sessionTimeout + time.Second)
		c.expect(syscall.ESRCH, wire.Selftest{Service: wire.ServiceDebug})
	})
}

func (c *console) addClient(want syscall.Errno, loop, concurrency uint32, brw wire.BRW, destinations int) {
	c.t.Helper()
	var list []byte
	for range destinations {
		list = wire.AppendDestination(list, c.NID(2), wire.DefaultPID)
	}
	test := wire.Test{Service: wire.ServiceBRW, Client: true, Loop: loop, Concurrency: concurrency, Destinations: uint32(destinations)}
	c.expect(want, wire.Selftest{Service: wire.ServiceAddTest, Session: ours, Batch: 5, Test: test, BRW: brw}, list...)
}

func (c *console) batch(want syscall.Errno, operation, index uint32) uint32 {
	c.t.Helper()
	return c.expect(want, wire.Selftest{Service: wire.ServiceBatch, Session: ours, Batch: 5, Operation: operation, Index: index}).Active
}

func TestBatchesAndTruthfulCounters(t *testing.T) {
	withConsole(t, func(t *testing.T, c *console) {
		const size, rpcs = 8192, 3 * 100
		write := wire.BRW{Direction: wire.Write, Check: wire.CheckFull, Length: size}
		c.expect(0, wire.Selftest{Service: wire.ServiceMakeSession, Session: ours})
		c.batch(syscall.ENOENT, wire.BatchRun, 0)
		c.addClient(syscall.EINVAL, 0, 3, write, 1)
		c.addClient(syscall.ENOMEM, 1, MaxConcurrency, wire.BRW{Direction: wire.Read, Check: wire.CheckNone, Length: wire.MTU}, 3)
		c.addClient(0, 100, 3, write, 1)
		stat := func() wire.SelftestStats {
			return c.expect(0, wire.Selftest{Service: wire.ServiceStat, Session: ours}).Stats
		}
		for run := range 2 { // the first also discovers the server
			before := stat()
			c.batch(0, wire.BatchRun, 0)
			c.addClient(syscall.EBUSY, 1, 1, write, 1)
			if tests, streams := c.batch(0, wire.BatchQuery, 0), c.batch(0, wire.BatchQuery, 1); tests != 1 || streams != 3 {
				t.Errorf("%d tests and %d streams are active, want 1 and 3", tests, streams)
			}
			time.Sleep(10 * time.Second)
			const control = 5 // requests since the first sample
			after := stat()
			got := [...]uint64{uint64(after.RPCsSent - before.RPCsSent), uint64(after.SendCount - before.SendCount), uint64(after.RecvCount - before.RecvCount), after.SendLength - before.SendLength}
			want := [...]uint64{rpcs, rpcs + control, 2*rpcs + control, rpcs*size + (rpcs+control)*wire.SelftestSize}
			if run == 1 && got != want {
				t.Errorf("the counters grew by %v, want %v: %+v", got, want, after)
			}
			if after.BRWErrors > 0 || after.ActiveBatches > 0 {
				t.Errorf("%d errors and %d active batches, want none", after.BRWErrors, after.ActiveBatches)
			}
		}
		c.batch(syscall.ENOENT, wire.BatchQuery, 2)
		c.batch(0, wire.BatchRun, 0) // and the server closes under it
	})
}

func TestATestIsSentOnlyWhereAllowed(t *testing.T) {
	ranges, err := nid.ParseRanges("10.0.0.1@o2ib")
	must(t, err)
	withConsole(t, func(_ *testing.T, c *console) {
		c.expect(0, wire.Selftest{Service: wire.ServiceMakeSession, Session: ours})
		c.addClient(syscall.EPERM, 1, 1, wire.BRW{Direction: wire.Read, Check: wire.CheckNone, Length: 8}, 1)
	}, func(c *lnet.Config) { c.Allow = ranges })
}

func TestTransfersBeyondTheBufferLimitWait(t *testing.T) {
	withConsole(t, func(t *testing.T, c *console) {
		results := make(chan error, 300)
		load, err := c.caller.NewLoad(Work{
			To: []Destination{{Process: lnet.Process{NID: c.NID(1), PID: wire.DefaultPID}}}, Service: wire.ServiceBRW, Features: wire.FeatureBulkBytes,
			BRW: wire.BRW{Direction: wire.Write, Check: wire.CheckSimple, Length: wire.MTU/2 + 8}, Concurrency: cap(results), Loop: 1,
			Observe: func(o Outcome) { results <- o.Err },
		})
		must(t, err)
		load.Start()
		for range cap(results) {
			must(t, <-results)
		}
		must(t, load.Close())
	})
}

func TestStreamsSpreadOverTheConnectionsOfAServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const connections, streams, loop, size = 4, 8, 300, 8192
		network := testnet.Simulated(t, 1, 2)
		start := func(i int) *lnet.Node {
			config := network.Config(i)
			config.Interfaces[0].ConnsPerPeer = connections
			node, err := lnet.New(config, append(network.Options(), lnet.WithPartitions(256))...)
			must(t, err)
			t.Cleanup(func() { must(t, node.Close(context.Background())) })
			return node
		}
		server, err := Serve(start(1), zap.NewNop())
		must(t, err)
		var rpcs [lnet.MaxPartitions + 1]atomic.Int32
		load, err := NewCaller(start(0), nid.NID{}).NewLoad(Work{
			To: []Destination{{Process: lnet.Process{NID: network.NID(1), PID: wire.DefaultPID}}}, Service: wire.ServiceBRW, Features: wire.FeatureBulkBytes,
			BRW: wire.BRW{Direction: wire.Write, Check: wire.CheckFull, Length: size}, Concurrency: streams, Loop: loop,
			Observe: func(o Outcome) {
				if o.Err != nil {
					t.Errorf("an RPC gave %v, want no error", o.Err)
				}
				rpcs[o.Partition].Add(1)
			},
		})
		must(t, err)
		load.Start()
		<-load.Idle()
		must(t, errors.Join(load.Close(), server.Close()))

		const share = streams * loop / connections
		for partition := range rpcs {
			if got := rpcs[partition].Load(); got != 0 && got != share {
				t.Errorf("the client made %d RPCs in partition %d, want none or %d", got, partition, share)
			}
		}
		if got := len(slices.Collect(server.usedPartitions())); got != connections {
			t.Errorf("the server has state for %d partitions, want %d", got, connections)
		}
		var stats wire.SelftestStats
		server.addCounters(&stats)
		if stats.RPCsReceived != streams*loop || stats.BulkGet != streams*loop*size {
			t.Errorf("the server counted %d RPCs and %d bytes, want %d and %d", stats.RPCsReceived, stats.BulkGet, streams*loop, streams*loop*size)
		}
	})
}
