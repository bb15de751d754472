package o2ib_test

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
)

var routerNIDs = testnet.NIDs("10.0.0.101@o2ib", "10.0.1.101@o2ib1")

// routed is a router with ends on both sides, which check what they are sent.
type routed struct {
	*testnet.Site
	t      *testing.T
	router *lnet.Node
}

func behindRouter(t *testing.T, keys o2ib.KeyMode, test func(*testing.T, routed)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := routed{Site: testnet.NewSite(t, 1), t: t}
		r.Sim.SetFaults(rdmasim.Faults{Delay: 100 * time.Microsecond})
		r.router = r.Start(t, routerNIDs, testnet.Routing, func(c *lnet.Config) { c.Interfaces[0].Keys, c.Interfaces[1].Keys = keys, keys })
		test(t, r)
	})
}

func endNID(side, i int) nid.NID {
	return nid.MustParse(fmt.Sprintf("10.0.%d.%d@o2ib%d", side, i, side))
}

func (r routed) end(side, i int) *lnet.Node {
	node := r.Start(r.t, []nid.NID{endNID(side, i)}, testnet.Via(routerNIDs[1-side].Net(), routerNIDs[side]))
	must(r.t, pingFrom(r.t, node, routerNIDs[side]))
	return node
}

// putAll starts count PUTs, and returns a function that checks that they have all arrived intact.
func (r routed) putAll(from, to *lnet.Node, count, size int) (await func()) {
	r.t.Helper()
	results, sinks, data := make(chan error, count), make([][]byte, count), testnet.Pattern(size+count, 1)
	for i := range count {
		sinks[i] = make([]byte, size)
		_, err := to.Attach(1, lnet.Match{Bits: uint64(i)}, lnet.MD{Buffer: sinks[i], Put: true, Threshold: 1}, func(lnet.Event) {})
		must(r.t, err)
		target := lnet.Target{NID: to.Interfaces()[1].NID, Portal: 1, MatchBits: uint64(i)}
		_, err = from.StartPut(target, data[i:][:size], lnet.PutOptions{Ack: true}, func(e lnet.Event) {
			if e.Last {
				results <- e.Err
			}
		})
		must(r.t, err)
	}
	return func() {
		r.t.Helper()
		for range count {
			must(r.t, <-results)
		}
		for i, sink := range sinks {
			if !bytes.Equal(sink, data[i:][:size]) {
				r.t.Fatalf("PUT %d is damaged, want it intact", i)
			}
		}
	}
}

func (r routed) wantNoDrop() {
	r.t.Helper()
	if drops := r.router.Stats().Drops; len(drops) > 0 {
		r.t.Errorf("the router has dropped %v, want nothing", drops)
	}
	wantLimit(r.t, r.router, "locked_memory")
}

func TestARouterWithLittleLockedMemoryDropsNothing(t *testing.T) {
	for _, keys := range []o2ib.KeyMode{o2ib.KeysAuto, o2ib.KeysRegister, o2ib.KeysLasting} {
		for _, room := range []int{lnet.MTU + 300<<10, 3 * lnet.MTU} {
			t.Run(fmt.Sprint(keys, "/", room), func(t *testing.T) {
				behindRouter(t, keys, func(t *testing.T, r routed) {
					a, b, c := r.end(0, 1), r.end(1, 1), r.end(0, 2)
					r.Sim.LimitPinning(room, routerNIDs[0].Addr(), routerNIDs[1].Addr())
					began := time.Now()
					for _, await := range []func(){r.putAll(a, b, 24, 200_000), r.putAll(b, c, 24, 200_000), r.putAll(b, a, 100, 4096)} {
						await()
					}
					r.wantNoDrop()
					if took := time.Since(began); took > time.Second {
						t.Errorf("it took %v, want memory to be used as it frees up", took)
					}
				})
			})
		}
	}
}

func TestARouterThatCanPinNothingWaitsForATime(t *testing.T) {
	for side, name := range []string{"to receive", "to send"} {
		t.Run(name, func(t *testing.T) {
			behindRouter(t, o2ib.KeysAuto, func(t *testing.T, r routed) {
				a, b, short := r.end(0, 1), r.end(1, 1), routerNIDs[side].Addr()
				r.Sim.LimitPinning(0, short)
				err := a.Put(t.Context(), lnet.Target{NID: endNID(1, 1), Portal: 1}, make([]byte, 9000), lnet.PutOptions{})
				time.Sleep(40 * time.Second)
				if stats := r.router.Stats(); errors.Is(err, syscall.ENOMEM) != (side == 0) || stats.Drops[lnet.DropInTransit] != 1 || stats.Messages != 0 {
					t.Errorf("the PUT gave %v, and the router has %+v; want it given up", err, stats)
				}
				r.router.ResetStats()
				large, small := r.putAll(a, b, 4, 9000), r.putAll(b, a, 100, 8)
				time.Sleep(3 * time.Second)
				r.Sim.LimitPinning(1<<30, short)
				large()
				small()
				r.wantNoDrop()
			})
		})
	}
}

func TestSmallMessagesPassWithoutFurtherSendBuffers(t *testing.T) {
	behindRouter(t, o2ib.KeysAuto, func(_ *testing.T, r routed) {
		a, b, c, d := r.end(0, 1), r.end(1, 1), r.end(0, 2), r.end(1, 2)
		r.Sim.LimitPinning(0, routerNIDs[0].Addr(), routerNIDs[1].Addr())
		for _, await := range []func(){r.putAll(a, b, 200, 8), r.putAll(c, d, 200, 8), r.putAll(b, a, 200, 8), r.putAll(d, c, 200, 8)} {
			await()
		}
		r.wantNoDrop()
	})
}

func TestARoutersTransfersMakeRoomForAConnection(t *testing.T) {
	behindRouter(t, o2ib.KeysAuto, func(_ *testing.T, r routed) {
		a, b := r.end(0, 1), r.end(1, 1)
		r.Sim.LimitPinning(3*lnet.MTU, routerNIDs[0].Addr(), routerNIDs[1].Addr())
		await := r.putAll(a, b, 400, 9000)
		for i := range 14 { // their receive buffers take more than any remainder
			r.end(1, 2+i)
		}
		await()
		r.wantNoDrop()
	})
}

func TestSendBuffersReturnAfterABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Simulated(t, 1, 2)
		r := routed{t: t}
		a, b := network.Start(t, 0, transient, testnet.Depth(255)), network.Start(t, 1, transient, testnet.Depth(255))
		network.Sim.SetFaults(rdmasim.Faults{Delay: time.Millisecond})
		r.putAll(a, b, 1, 8)()
		before := network.Sim.Live("registration")
		r.putAll(a, b, 255, 1000)() // too long to be inline
		peak := network.Sim.Live("registration")
		time.Sleep(3 * time.Minute)
		if after := network.Sim.Live("registration"); peak < before+15 || after > before+6 {
			t.Errorf("%d, %d and %d registrations; want 15 more in the burst, and then at most 3 more for each node", before, peak, after)
		}
	})
}
