//go:build lockstat

package lnd_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
)

func TestTwoLanesToOnePeerShareNoLock(t *testing.T) {
	onEachDriver(t, func(t *testing.T, network *testnet.Network) {
		o := options{connsPerPeer: 2}
		a, b := start(t, network, 0, o), start(t, network, 1, o)
		a.put(t, new(lnd.Message), b, 0)
		awaitConnections(t, a, b, 2)
		locksOf := func(partition int) []lock.Use {
			m := &lnd.Message{Partition: partition, Outlet: new(atomic.Value)}
			return lock.Record(func() {
				for i := range 40 {
					a.put(t, m, b, []int{100, 100_000}[i%2])
					a.Recall(m)
					b.Resume(a.self)
				}
				time.Sleep(20 * time.Millisecond) // for the last completions
			})
		}
		first := map[*lock.Mutex]bool{}
		for _, use := range locksOf(home) {
			first[use.Mutex] = true
		}
		if len(first) == 0 {
			t.Fatal("the first lane took no lock, want its own recorded")
		}
		for _, use := range locksOf(home + 1) {
			if first[use.Mutex] {
				t.Errorf("both lanes take the lock of %s, want none in common", use.Place)
			}
		}
	})
}
