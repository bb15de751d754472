package lnet_test

import (
	"bytes"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

// The time in these tests is virtual, so it depends on what waits for what, and not on this machine.

func TestQueuePairsAreMadeInParallel(t *testing.T) {
	const peers, createTime = 64, 10 * time.Millisecond
	for _, hubDials := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			network := testnet.Simulated(t, 1, peers+1)
			network.Sim.SetProfile(rdmasim.Profile{CreateTime: createTime})
			hub, began := network.Start(t, 0), time.Now()
			var pings sync.WaitGroup
			for i := 1; i <= peers; i++ {
				from, to := network.Start(t, i), network.NID(0)
				if hubDials {
					from, to = hub, network.NID(i)
				}
				pings.Go(func() {
					if _, err := from.Ping(t.Context(), to, lnet.PingOptions{}); err != nil {
						t.Error(err)
					}
				})
			}
			pings.Wait()
			took := time.Since(began)
			t.Logf("hub dials: %v; %d peers in %v", hubDials, peers, took)
			if inTurn := peers * createTime; took < createTime || took > inTurn/8 {
				t.Errorf("hub dials: %v; %d peers connected in %v, want an eighth of the %v that they take in turn", hubDials, peers, took, inTurn)
			}
		})
	}
}

func TestTransfersDoNotWaitForALargeRegionToBePinned(t *testing.T) {
	const size, pinTime = 256 << 20, time.Second
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Simulated(t, 1, 2)
		network.Sim.SetProfile(rdmasim.Profile{PinTime: pinTime})
		client, server := network.Start(t, 0), network.Start(t, 1)
		source, sink := testnet.Alloc(t, server, size)[size/2:][:lnet.MTU], testnet.Alloc(t, client, size)[size/2:][:lnet.MTU]
		_, err := server.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Buffer: source, Get: true, RemoteOffset: true}, testnet.Ignore)
		must(t, err)
		get := func(message int) {
			testnet.Fill(source, message)
			began := time.Now()
			_, err := client.Get(t.Context(), testnet.Target(network.NID(1), 0), sink, lnet.GetOptions{Exact: true})
			must(t, err)
			if took := time.Since(began); took > 0 || !bytes.Equal(sink, source) {
				t.Errorf("GET %d took %v, and its bytes are right: %v; want the source's bytes at once", message, took, bytes.Equal(sink, source))
			}
			synctest.Wait()
		}
		get(0)
		get(1)
		before := network.Sim.Live("registration")
		time.Sleep(2 * pinTime)
		if made := network.Sim.Live("registration") - before; made != 2 {
			t.Errorf("%d registrations were made in the background, want one for each region", made)
		}
		get(2)
	})
}

func TestARegionThatIsTooLargeToPinStillCarriesTransfers(t *testing.T) {
	const size = 64 << 20
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Simulated(t, 1, 2)
		network.Sim.LimitPinning(size/2, network.Addr(0))
		client, server := network.Start(t, 0), network.Start(t, 1)
		source, sink := testnet.Pattern(lnet.MTU, 1), testnet.Alloc(t, client, size)[:lnet.MTU]
		_, err := server.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Buffer: source, Get: true, RemoteOffset: true}, testnet.Ignore)
		must(t, err)
		for message := range 3 {
			clear(sink)
			_, err := client.Get(t.Context(), testnet.Target(network.NID(1), 0), sink, lnet.GetOptions{Exact: true})
			must(t, err)
			if !bytes.Equal(sink, source) {
				t.Errorf("GET %d brought other bytes than the source's", message)
			}
			time.Sleep(20 * time.Second)
		}
	})
}
