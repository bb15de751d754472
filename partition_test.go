package lnet_test

import (
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func establishedConnections(node *lnet.Node) (count int) {
	for _, c := range node.Connections() {
		if c.State == "established" {
			count++
		}
	}
	return count
}

// Only the dialer sets conns_per_peer, as with a kernel.
func TestLanesSpreadOnePairOverPartitions(t *testing.T) {
	const lanes = 4
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		connections := lanes
		if network.Net.Type == nid.TCP {
			if os.Geteuid() != 0 {
				t.Skip("from an unprivileged port, tcp opens one connection")
			}
			connections = 1 + 2*lanes
		}
		a, b := network.StartPartitioned(t, 0, lanes, lanes), network.StartPartitioned(t, 1, lanes, 1)
		_, err := a.Discover(t.Context(), network.NID(1), lnet.PingOptions{})
		must(t, err)
		testnet.Eventually(t, "all connections are open", func() bool {
			return establishedConnections(a) == connections && establishedConnections(b) == connections
		})
		var (
			arrivedIn [lanes]lnet.Partition
			group     sync.WaitGroup
		)
		for i, partition := range a.PartitionsOf(network.NID(1)) {
			const rounds, large = 40, 20_000
			_, events := testnet.Attach(t, b, uint64(i), lnet.MD{Buffer: make([]byte, rounds*large), Put: true})
			to := testnet.Target(network.NID(1), uint64(i))
			to.Partition = partition
			group.Go(func() {
				for round := range rounds {
					data := testnet.Pattern([]int{100, large}[round%2], round)
					if err := a.Put(t.Context(), to, data, lnet.PutOptions{Ack: true}); err != nil {
						t.Errorf("lane %d: %v, want the PUT to succeed", i, err)
						return
					}
					e := <-events
					if round == 0 {
						arrivedIn[i] = e.Partition
					}
					if e.Partition != arrivedIn[i] || !slices.Equal(e.Data, data) {
						t.Errorf("lane %d: PUT %d came in partition %d, want it intact and in %d", i, round, e.Partition, arrivedIn[i])
					}
				}
			})
		}
		group.Wait()
		slices.Sort(arrivedIn[:])
		if want := [lanes]lnet.Partition{1, 2, 3, 4}; arrivedIn != want {
			t.Errorf("the lanes arrived in the partitions %v, want %v", arrivedIn, want)
		}
	})
}

func TestPartitionsOutOfRangeAreRefused(t *testing.T) {
	node := testnet.Lone(t)
	beyond := lnet.Partition(node.Partitions() + 1)
	_, tooMany := lnet.New(lnet.Config{}, lnet.WithPartitions(lnet.MaxPartitions+1))
	_, ofBuffer := node.Attach(testnet.Portal, lnet.Match{Partition: beyond}, lnet.MD{Put: true}, testnet.Ignore)
	ofTarget := node.Put(t.Context(), lnet.Target{NID: nid.Loopback(), Portal: testnet.Portal, Partition: -1}, nil, lnet.PutOptions{})
	for _, err := range []error{tooMany, ofBuffer, ofTarget} {
		if err == nil || !strings.Contains(err.Error(), "1 to ") {
			t.Errorf("got %v, want an error that gives the range", err)
		}
	}
}
