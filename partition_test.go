package lnet_test

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func startPartitioned(t *testing.T, network *testnet.Network, i, partitions, connections int) *lnet.Node {
	t.Helper()
	config := network.Config(i)
	config.Interfaces[0].ConnsPerPeer = connections
	node, err := lnet.New(config, append(network.Options(), lnet.WithPartitions(partitions))...)
	must(t, err)
	t.Cleanup(func() { must(t, node.Close(context.Background())) })
	return node
}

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
		a, b := startPartitioned(t, network, 0, lanes, lanes), startPartitioned(t, network, 1, lanes, 1)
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
			_, events := attach(t, b, uint64(i), lnet.MD{Buffer: make([]byte, rounds*large), Put: true})
			to := target(network.NID(1), uint64(i))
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

func TestAPartitionsBuffersServeItFirstAndOthersLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Simulated(t, 1, 2)
		client, server := network.Start(t, 0), startPartitioned(t, network, 1, 3, 1)
		own := server.PartitionsOf(network.NID(0))[0]
		var order []string
		for _, b := range []struct {
			name  string
			match lnet.Match
		}{
			{"other", lnet.Match{Partition: own%3 + 1}}, {"exact", lnet.Match{}}, {"masked", lnet.Match{Ignore: 1}}, {"own", lnet.Match{Partition: own}},
		} {
			_, err := server.Attach(portal, b.match, lnet.MD{Put: true, Threshold: 1}, func(lnet.Event) { order = append(order, b.name) })
			must(t, err)
		}
		for range 4 {
			must(t, client.Put(t.Context(), target(network.NID(1), 0), nil, lnet.PutOptions{Ack: true}))
			synctest.Wait()
		}
		if want := []string{"own", "masked", "exact", "other"}; !slices.Equal(order, want) {
			t.Errorf("the buffers were taken in the order %v, want %v", order, want)
		}
	})
}

func TestPartitionsOutOfRangeAreRefused(t *testing.T) {
	node := lone(t)
	beyond := lnet.Partition(node.Partitions() + 1)
	_, tooMany := lnet.New(lnet.Config{}, lnet.WithPartitions(lnet.MaxPartitions+1))
	_, ofBuffer := node.Attach(portal, lnet.Match{Partition: beyond}, lnet.MD{Put: true}, ignore)
	ofTarget := node.Put(t.Context(), lnet.Target{NID: nid.Loopback(), Portal: portal, Partition: -1}, nil, lnet.PutOptions{})
	for _, err := range []error{tooMany, ofBuffer, ofTarget} {
		if err == nil || !strings.Contains(err.Error(), "1 to ") {
			t.Errorf("got %v, want an error that gives the range", err)
		}
	}
}
