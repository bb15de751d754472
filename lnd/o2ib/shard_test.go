package o2ib_test

import (
	"runtime"
	"testing"
	"testing/synctest"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

// connectMany opens count connections between two nodes, and returns a function that makes a small PUT on the next.
func connectMany(t *testing.T, network *testnet.Network, count int) (put func()) {
	t.Helper()
	client := network.Start(t, 0, transient, connsPerPeer(count))
	_, err := network.Start(t, 1, connsPerPeer(count)).Attach(1, lnet.Match{}, lnet.MD{Put: true}, func(lnet.Event) {})
	must(t, err)
	put = func() {
		must(t, client.Put(t.Context(), lnet.Target{NID: network.NID(1), Portal: 1}, nil, lnet.PutOptions{Ack: true}))
	}
	put()
	synctest.Wait()
	if network.Sim.Live("queue pair") != 2*count {
		t.Fatalf("%d queue pairs for %d connections, want 2 each", network.Sim.Live("queue pair"), count)
	}
	return put
}

func TestIdleConnectionsKeepNoSendBuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const connections = 1000
		network := testnet.Simulated(t, 1, 2)
		put := connectMany(t, network, connections)
		before := network.Sim.Live("registration")
		for range 7 * connections { // too few for any of them to fill its send queue
			put()
		}
		// A shard may have 56 buffers out, and its registrations hold 2, 4, 8 and then 16.
		if grown := network.Sim.Live("registration") - before; grown > 6*network.Sim.Live("completion queue") {
			t.Errorf("%d more registrations for %d shards, want at most 6 each", grown, network.Sim.Live("completion queue"))
		}
	})
}

// Each shard is a goroutine to wake, so many would leave each a batch of one message.
func TestShardsGrowInSizeAndHardlyInNumber(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	for shared, want := range map[bool]int{false: 6, true: 4} {
		synctest.Test(t, func(t *testing.T) {
			network := testnet.Simulated(t, 1, 2)
			network.Shared = shared
			connectMany(t, network, 3000)
			if got := network.Sim.Live("completion queue"); got != 2*want {
				t.Errorf("shared=%v: the two nodes have %d shards, want %d each", shared, got, want)
			}
		})
	}
}
