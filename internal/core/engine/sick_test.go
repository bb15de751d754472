package engine_test

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

// sickEvery makes 5% of a cluster's destinations the sick ones.
const sickEvery = 20

// sicknesses are what may befall a destination. A dead one has closed its connections, and a frozen one has not.
var sicknesses = map[string]func(testing.TB, *testnet.Site, *lnet.Node){
	"dead": func(tb testing.TB, site *testnet.Site, node *lnet.Node) {
		nids := node.NIDs()
		testnet.Must(tb, node.Close(tb.Context()))
		testnet.Silence(site, true, nids...)
	},
	"frozen": func(_ testing.TB, site *testnet.Site, node *lnet.Node) { testnet.Silence(site, true, node.NIDs()...) },
}

// cluster is many senders that PUT to all destinations in turn, through one router.
// A sender waits for each healthy destination's ACK, and never for that of one in the sick 5%.
type cluster struct {
	site         *testnet.Site
	destinations []*lnet.Node
	stopping     atomic.Bool
	running      sync.WaitGroup

	mu      sync.Mutex
	latency *hdrhistogram.Histogram // of the PUTs to healthy destinations, in microseconds
}

func clusterNID(net nid.Net, i int) nid.NID {
	return nid.FromAddr(netip.AddrFrom4([4]byte{10, byte(1 + net.Num), byte(i / 250), byte(1 + i%250)}), net)
}

func startCluster(tb testing.TB, senders, destinations int, delay time.Duration) *cluster {
	tb.Helper()
	c := &cluster{site: testnet.NewSite(tb, 1), latency: hdrhistogram.New(1, time.Minute.Microseconds(), 3)}
	c.site.Sim.SetFaults(rdmasim.Faults{Delay: delay})
	c.site.Start(tb, testnet.RouterNIDs[0], testnet.Routing)
	for i := range destinations {
		node := c.site.Start(tb, []nid.NID{clusterNID(testnet.Far, i)}, testnet.Via(testnet.Near, testnet.RouterNIDs[0][1]))
		_, err := node.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Buffer: make([]byte, 160), Put: true, RemoteOffset: true}, testnet.Ignore)
		testnet.Must(tb, err)
		c.destinations = append(c.destinations, node)
	}
	var nodes []*lnet.Node
	for i := range senders {
		nodes = append(nodes, c.site.Start(tb, []nid.NID{clusterNID(testnet.Near, i)}, testnet.Via(testnet.Far, testnet.RouterNIDs[0][0]), testnet.NoDiscovery))
	}
	for i, node := range nodes {
		c.running.Go(func() { c.send(tb, node, i) })
	}
	tb.Cleanup(func() {
		c.stopping.Store(true)
		c.running.Wait()
	})
	return c
}

func (c *cluster) send(tb testing.TB, node *lnet.Node, turn int) {
	data, acked := make([]byte, 160), make(chan error, 1)
	onAck := func(e lnet.Event) { acked <- e.Err }
	for ; !c.stopping.Load(); turn++ {
		i, began := turn%len(c.destinations), time.Now()
		to := testnet.Target(clusterNID(testnet.Far, i), 0)
		var err error
		if i%sickEvery == 0 {
			_, err = node.StartPut(to, data, lnet.PutOptions{}, testnet.Ignore)
		} else if _, err = node.StartPut(to, data, lnet.PutOptions{Ack: true}, onAck); err == nil {
			err = <-acked
			c.record(time.Since(began))
		}
		if err != nil {
			tb.Errorf("a PUT to %v failed: %v", to.NID, err)
			return
		}
	}
}

func (c *cluster) record(latency time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.latency.RecordValue(latency.Microseconds()) // a PUT times out before it leaves the range
}

// observe returns the healthy PUTs a second, and their 99th percentile in milliseconds.
func (c *cluster) observe(duration time.Duration) (rate, p99 float64) {
	c.mu.Lock()
	c.latency.Reset()
	c.mu.Unlock()
	began := time.Now()
	time.Sleep(duration)
	c.mu.Lock()
	defer c.mu.Unlock()
	return float64(c.latency.TotalCount()) / time.Since(began).Seconds(), float64(c.latency.ValueAtPercentile(99)) / 1000
}

func (c *cluster) sicken(tb testing.TB, sickness string) {
	for i := 0; i < len(c.destinations); i += sickEvery {
		sicknesses[sickness](tb, c.site, c.destinations[i])
	}
}

func TestSickDestinationsCostTheHealthyLittle(t *testing.T) {
	for sickness := range sicknesses {
		t.Run(sickness, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := startCluster(t, 20, 20, 10*time.Millisecond)
				c.observe(time.Second)
				rate, p99 := c.observe(2 * time.Second)
				c.sicken(t, sickness)
				if sickRate, sickP99 := c.observe(15 * time.Second); sickRate < 0.95*rate || sickP99 > 2*p99 {
					t.Errorf("%.0f PUTs a second with a p99 of %.0f ms have become %.0f and %.0f", rate, p99, sickRate, sickP99)
				}
			})
		})
	}
}

// BenchmarkSickDestinations saturates a router with 1,000 senders, and compares the 30 s from the fault with the 10 s before it.
func BenchmarkSickDestinations(b *testing.B) {
	for sickness := range sicknesses {
		b.Run(sickness, func(b *testing.B) {
			for b.Loop() {
				c := startCluster(b, 1000, 100, 0)
				c.observe(5 * time.Second)
				rate, p99 := c.observe(10 * time.Second)
				c.sicken(b, sickness)
				sickRate, sickP99 := c.observe(30 * time.Second)
				b.ReportMetric(rate, "PUT/s-before")
				b.ReportMetric(p99, "p99-ms-before")
				b.ReportMetric(sickRate/rate, "rate-ratio")
				b.ReportMetric(sickP99/p99, "p99-ratio")
			}
		})
	}
}
