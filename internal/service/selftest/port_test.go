package selftest

import (
	"errors"
	"sync/atomic"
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

// The time is virtual, and each fill or check of 1 MiB is charged what it takes on one real core. So this stands for a host with cores to spare.
func TestAFullCheckFillsALinkOf400Gbit(t *testing.T) {
	const cost, duration = 70 * time.Microsecond, 10 * time.Millisecond
	link := rdmasim.Link{BytesPerSecond: 400e9 / 8, Delay: time.Microsecond}
	for _, direction := range []wire.Direction{wire.Write, wire.Read} {
		synctest.Test(t, func(t *testing.T) {
			network := testnet.Simulated(t, 1, 2)
			network.Sim.SetLink(link)
			caller := NewCaller(network.Start(t, 0, testnet.Depth(32)), nid.NID{})
			server, err := Serve(network.Start(t, 1, testnet.Depth(32)), zap.NewNop())
			must(t, err)
			var moved, charged atomic.Int64
			for _, c := range []*Caller{caller, server.caller} {
				setAside := c.setAside
				c.setAside = func(work func()) {
					setAside(func() {
						charged.Add(1)
						time.Sleep(cost)
						work()
					})
				}
			}
			load, err := caller.NewLoad(Work{
				To: []Destination{{lnet.Process{NID: network.NID(1), PID: wire.DefaultPID}, true}}, Service: wire.ServiceBRW, Features: wire.FeatureBulkBytes,
				BRW: wire.BRW{Direction: direction, Check: wire.CheckFull, Length: lnet.MTU}, Concurrency: 16,
				Observe: func(o Outcome) {
					must(t, o.Err)
					moved.Add(1)
				},
			})
			must(t, err)
			load.Start()
			for moved.Load() < 32 { // connecting takes its time
				time.Sleep(cost)
			}
			before := moved.Load()
			time.Sleep(duration)
			share := float64((moved.Load()-before)*lnet.MTU) / duration.Seconds() / float64(link.BytesPerSecond)
			must(t, errors.Join(load.Close(), server.Close()))
			t.Logf("%.2f of the link's rate", share)
			if share < 0.9 || charged.Load() < 2*moved.Load() {
				t.Errorf("direction %d: %d RPCs were charged %d times, want both ends charged and 0.9 of the link's rate", direction, moved.Load(), charged.Load())
			}
		})
	}
}
