package metrics

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/zap/zaptest"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/daemon/mesh"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const portal = 9

var (
	must   = testnet.Must
	railsA = testnet.NIDs("10.0.0.1@o2ib", "10.0.1.1@o2ib1")
	railsB = testnet.NIDs("10.0.0.2@o2ib", "10.0.1.2@o2ib1")
)

// served is a node with its handler.
type served struct {
	*lnet.Node
	tb      testing.TB
	handler http.Handler
}

func serve(tb testing.TB, node *lnet.Node, o Options) served {
	tb.Helper()
	handler, err := NewHandler(tb.Context(), node, zaptest.NewLogger(tb), o)
	must(tb, err)
	return served{node, tb, handler}
}

func (s served) do(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, r)
	return w
}

func (s served) get(path string) *httptest.ResponseRecorder {
	return s.do(httptest.NewRequest(http.MethodGet, path, nil))
}

func (s served) wantAnswer(path string, code int, text string) {
	s.tb.Helper()
	if w := s.get(path); w.Code != code || !strings.Contains(w.Body.String(), text) {
		s.tb.Errorf("%s: want %d with %q, got %d: %s", path, code, text, w.Code, w.Body)
	}
}

// series holds values by name and labels, which are written without quotes.
type series map[string]float64

func (s served) scrape(path string) series {
	s.tb.Helper()
	w, values := s.get(path), series{}
	if w.Code != http.StatusOK {
		s.tb.Fatalf("%s: %d: %s", path, w.Code, w.Body)
	}
	for line := range strings.Lines(w.Body.String()) {
		if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
			must(s.tb, err)
			values[strings.ReplaceAll(line[:at], `"`, "")] = value
		}
	}
	if values["promhttp_metric_handler_errors_total{cause=gathering}"] != 0 {
		s.tb.Error("a metric could not be gathered")
	}
	return values
}

func (got series) want(tb testing.TB, want series) {
	tb.Helper()
	for name, value := range want {
		if have, present := got[name]; !present || have != value {
			tb.Errorf("%s is %v (present: %v), want %v", name, have, present, value)
		}
	}
}

func (s served) want(want series) {
	s.tb.Helper()
	s.scrape("/metrics").want(s.tb, want)
}

// simulate runs test in virtual time, on a fabric that takes a millisecond each way.
func simulate(t *testing.T, test func(*testing.T, *testnet.Site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		site := testnet.NewSite(t, 1)
		site.Sim.SetFaults(rdmasim.Faults{Delay: time.Millisecond})
		test(t, site)
	})
}

func withoutDiscovery(c *lnet.Config) { c.Tunables.Discovery = false } // whose pings would be counted

func takePuts(t *testing.T, node *lnet.Node) {
	t.Helper()
	_, err := node.Attach(portal, lnet.Match{}, lnet.MD{Buffer: make([]byte, 1<<16), Put: true, RemoteOffset: true}, func(lnet.Event) {})
	must(t, err)
}

// put makes acknowledged PUTs, and lets the network settle after each.
func put(t *testing.T, from *lnet.Node, to nid.NID, count, size int) {
	t.Helper()
	for range count {
		must(t, from.Put(t.Context(), lnet.Target{NID: to, Portal: portal}, make([]byte, size), lnet.PutOptions{Ack: true, Repeatable: true}))
		time.Sleep(time.Second)
	}
}

func TestTrafficDropsAndReset(t *testing.T) {
	simulate(t, func(t *testing.T, site *testnet.Site) {
		all := Options{PerPeer: true, LustreNames: true}
		a, b := serve(t, site.Start(t, railsA[:1], withoutDiscovery), all), serve(t, site.Start(t, railsB[:1], withoutDiscovery), all)
		takePuts(t, b.Node)
		put(t, a.Node, railsB[0], 3, 100)
		must(t, a.Put(t.Context(), lnet.Target{NID: railsB[0], Portal: portal + 1}, make([]byte, 7), lnet.PutOptions{}))
		time.Sleep(time.Second)
		must(t, b.SetHealth(railsB[0], 400))
		a.want(series{
			"lnetd_messages_total{direction=sent,type=put}": 4, "lnetd_messages_total{direction=received,type=ack}": 3,
			"lnetd_bytes_total{direction=sent}": 307, "lnetd_interface_bytes_total{direction=sent,nid=10.0.0.1@o2ib}": 307,
			"lnetd_peer_messages_total{direction=sent,peer=10.0.0.2@o2ib}": 4, "lnetd_peer_connected{peer=10.0.0.2@o2ib}": 1,
			"lnetd_connections{nid=10.0.0.1@o2ib,state=established}": 1, "lnetd_connections{nid=10.0.0.1@o2ib,state=closed}": 0,
			"lnetd_peers": 1, "lnetd_peers_nids{state=connected}": 1,
			"lustre_send_count_total{nid=10.0.0.1@o2ib}": 4, "lustre_send_bytes_total": 307,
		})
		counted := series{
			"lnetd_drops_total{cause=no_match}": 1, "lnetd_bytes_total{direction=dropped}": 7,
			"lnetd_interface_messages_total{direction=received,nid=10.0.0.2@o2ib}": 3,
			"lustre_receive_count_total{nid=10.0.0.2@o2ib}":                        3, "lustre_receive_bytes_total": 300,
			"lustre_drop_count_total{nid=10.0.0.2@o2ib}": 1, "lustre_drop_bytes_total": 7,
		}
		b.want(counted)
		b.want(series{"lustre_health_value{nid=10.0.0.2@o2ib}": 400, "lnetd_interface_health{nid=10.0.0.2@o2ib}": 400})

		b.ResetStats()
		for name := range counted {
			b.want(series{name: 0}) // and still there
		}
	})
}

func TestOptionalSeriesAreOffByDefault(t *testing.T) {
	simulate(t, func(t *testing.T, site *testnet.Site) {
		a := serve(t, site.Start(t, railsA[:1]), Options{})
		must(t, a.AddPeer(lnet.PeerConfig{Primary: railsB[0]}))
		for name := range a.scrape("/metrics") {
			if strings.HasPrefix(name, "lustre_") || strings.Contains(name, railsB[0].String()) {
				t.Errorf("got %s, want no lustre_ or per-peer series", name)
			}
		}
	})
}

func TestQueueingAndFailures(t *testing.T) {
	simulate(t, func(t *testing.T, site *testnet.Site) {
		a := serve(t, site.Start(t, railsA[:1], withoutDiscovery), Options{PerPeer: true})
		site.Start(t, railsB[:1])
		site.Sim.SetSilent(railsB[0].Addr(), true)
		for range 11 {
			_, err := a.StartPut(lnet.Target{NID: railsB[0], Portal: portal}, make([]byte, 100), lnet.PutOptions{}, func(lnet.Event) {})
			must(t, err)
		}
		synctest.Wait()
		a.want(series{
			"lnetd_active_messages": 11, "lnetd_peers_waiting_messages{credit=send}": 3, "lnetd_peers_queued_bytes": 1100,
			"lnetd_connections{nid=10.0.0.1@o2ib,state=established}": 0,
			"lnetd_peer_credits_limit{peer=10.0.0.2@o2ib}":           8, "lnetd_peer_credits_available{peer=10.0.0.2@o2ib}": -3,
			"lnetd_interface_credits_limit{nid=10.0.0.1@o2ib}": 256, "lnetd_interface_credits_available{nid=10.0.0.1@o2ib}": 248,
		})
		time.Sleep(5 * time.Minute)
		got := a.scrape("/metrics")
		got.want(t, series{
			"lnetd_active_messages": 0, "lnetd_peer_credits_lowest{peer=10.0.0.2@o2ib}": -3, "lnetd_peers_waiting_messages{credit=send}": 0,
			"lnetd_peers_nids{state=down}": 1, "lnetd_peer_up{peer=10.0.0.2@o2ib}": 0, "lnetd_connections{nid=10.0.0.1@o2ib,state=closed}": 1,
		})
		var failed float64
		for _, class := range failureClasses {
			failed += got["lnetd_failures_total{class="+string(class)+"}"]
		}
		if failed < 11 {
			t.Errorf("%v failures, of 11 messages that could not be sent", failed)
		}
	})
}

func TestConnectionsAreSummedForEachInterface(t *testing.T) {
	connection := func(local nid.NID, queued, inFlight int) lnet.ConnectionInfo {
		return lnet.ConnectionInfo{Local: local, Connection: lnd.Connection{State: "established", Queued: queued, InFlight: inFlight}}
	}
	list := []lnet.ConnectionInfo{connection(railsA[0], 1, 10), connection(railsA[1], 2, 20), connection(railsA[0], 4, 40)}
	gathered(t, func(out samples) { collectConnections(out, railsA[:1], sumConnections(list)) }).want(t, series{
		"lnetd_driver_queued_messages": 5, "lnetd_driver_transfers": 50,
	})
}

func TestFailoversAndResends(t *testing.T) {
	simulate(t, func(t *testing.T, site *testnet.Site) {
		first, err := nid.ParsePattern("o2ib")
		must(t, err)
		a := serve(t, site.Start(t, railsA, func(c *lnet.Config) { c.Rules = []lnet.Rule{{Source: first}} }), Options{PerPeer: true})
		takePuts(t, site.Start(t, railsB))
		put(t, a.Node, railsB[0], 3, 100)
		a.want(series{"lnetd_path_connections{nid=10.0.0.1@o2ib,path=active}": 1, "lnetd_path_connections{nid=10.0.1.1@o2ib1,path=standby}": 1})

		must(t, a.AddFault(lnet.Fault{Local: first, Portals: []uint32{portal}, Rate: 1, Failures: []lnet.Failure{lnet.RemoteDropped}}))
		must(t, a.Put(t.Context(), lnet.Target{NID: railsB[0], Portal: portal}, nil, lnet.PutOptions{Ack: true}))
		a.want(series{
			"lnetd_failovers_total": 1, "lnetd_failbacks_total": 0, "lnetd_resends_total": 1,
			"lnetd_resent_operations_total{result=success}": 1, "lnetd_resent_operations_total{result=failure}": 0,
			"lnetd_failures_total{class=remote_dropped}": 1, "lnetd_peer_failures_total{peer=10.0.0.2@o2ib}": 1,
			"lnetd_peer_health{peer=10.0.0.2@o2ib}": 900, "lnetd_peers_lowest_health": 900, "lnetd_peers_degraded_nids": 1,
			"lnetd_peer_info{peer=10.0.1.2@o2ib1,primary=10.0.0.2@o2ib}": 1,
		})
		a.DeleteFaults(func(lnet.Fault) bool { return true })
		time.Sleep(time.Minute)
		put(t, a.Node, railsB[0], 1, 100)
		a.want(series{"lnetd_failbacks_total": 1, "lnetd_peers_lowest_health": 1000})
	})
}

func TestRoutesAndRouterBuffers(t *testing.T) {
	simulate(t, func(t *testing.T, site *testnet.Site) {
		gateway := testnet.NIDs("10.0.0.101@o2ib", "10.0.1.101@o2ib1")
		router := serve(t, site.Start(t, gateway, testnet.Routing), Options{})
		a := serve(t, site.Start(t, railsA[:1], testnet.Via(railsB[1].Net(), gateway[0])), Options{})
		takePuts(t, site.Start(t, railsB[1:], testnet.Via(railsA[0].Net(), gateway[1])))
		put(t, a.Node, railsB[1], 3, 0)
		router.ResetStats()
		put(t, a.Node, railsB[1], 2, 5000)
		router.want(series{
			"lnetd_routed_messages_total": 4, "lnetd_routed_bytes_total": 10000, "lnetd_router_memory_bytes{pool=large}": lnet.MTU,
			"lnetd_router_buffers_limit{pool=large}": 1024, "lnetd_router_buffers_available{pool=large}": 1024,
			"lnetd_router_buffers_lowest{pool=large}": 1023, "lnetd_router_buffers_lowest{pool=small}": 16384,
		})
		const route = "lnetd_route_up{gateway=10.0.0.101@o2ib,net=o2ib1}"
		a.want(series{route: 1})
		site.Sim.SetSilent(gateway[0].Addr(), true)
		time.Sleep(5 * time.Minute)
		a.want(series{route: 0})
	})
}

func TestReadinessFollowsTheInterfaces(t *testing.T) {
	simulate(t, func(t *testing.T, site *testnet.Site) {
		serve(t, site.Start(t, nil), Options{}).wantAnswer("/readyz", http.StatusServiceUnavailable, "no network is configured")
		a := serve(t, site.Start(t, railsA), Options{})
		for _, id := range railsA {
			a.wantAnswer("/readyz", http.StatusOK, "ready")
			site.Sim.RemoveDevice(id.Addr())
			time.Sleep(time.Second)
			a.want(series{fmt.Sprintf("lnetd_interface_up{nid=%v}", id): 0})
		}
		a.wantAnswer("/readyz", http.StatusServiceUnavailable, "10.0.1.1@o2ib1 is down: ")
		a.wantAnswer("/healthz", http.StatusOK, "ok")
	})
}

// gathered returns the gauges of a collector, or the sum, count and buckets of its one histogram.
func gathered(t *testing.T, c collector) series {
	t.Helper()
	values := series{}
	registry := prometheus.NewRegistry()
	registry.MustRegister(c)
	families, err := registry.Gather()
	must(t, err)
	for _, f := range families {
		m := f.GetMetric()[0]
		values[f.GetName()] = m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
		for _, b := range m.GetHistogram().GetBucket() {
			values[fmt.Sprint("le=", b.GetUpperBound())] = float64(b.GetCumulativeCount())
		}
		values["count"] = float64(m.GetHistogram().GetSampleCount())
	}
	return values
}

func TestLatencyBucketsAreCumulative(t *testing.T) {
	l := lnet.Latencies{Counts: [28]uint64{0: 1, 10: 2, 27: 4}, Sum: 1500 * time.Second}
	gathered(t, func(out samples) { collectLatencies(out, "put", l) }).want(t, series{
		"le=1e-06": 1, "le=0.000512": 1, "le=0.001024": 3, "le=67.108864": 3, "count": 7, "lnetd_operation_duration_seconds": 1500,
	})
}

func TestLockedMemory(t *testing.T) {
	for _, c := range []struct {
		capabilities string
		limit        uint64
		want         float64
	}{{"0000000000000400", 8 << 20, 8 << 20}, {"0000000000004400", 8 << 20, math.Inf(1)}, {"0000000000000000", math.MaxUint64, math.Inf(1)}} {
		status := "Name:\tlnetd\nVmLck:\t       4 kB\nVmPin:\t    2048 kB\nCapEff:\t" + c.capabilities + "\n"
		gathered(t, func(out samples) {
			if err := emitLockedMemory(out, status, c.limit); err != nil {
				t.Error(err)
			}
		}).want(t, series{"lnetd_locked_memory_bytes": 2 << 20, "lnetd_locked_memory_limit_bytes": c.want})
	}
	if err := emitLockedMemory(nil, "Name:\tlnetd\n", 0); err == nil || !strings.Contains(err.Error(), "no VmPin") {
		t.Errorf("a status without the field gave %v, want VmPin named", err)
	}
}

func TestMetricsAreWellNamedAndInTheManual(t *testing.T) {
	simulate(t, func(t *testing.T, site *testnet.Site) {
		node := site.Start(t, railsA[:1], testnet.Via(railsB[1].Net(), railsB[0]))
		a := serve(t, node, Options{PerPeer: true, LustreNames: true, Probes: probing(t, 1, "10.0.0.2@o2ib")})
		problems, lintErr := testutil.CollectAndLint(nodeCollector(node, Options{PerPeer: true, LustreNames: true}))
		manual, err := os.ReadFile("../../../docs/metrics.md")
		must(t, errors.Join(err, lintErr))
		if len(problems) > 0 {
			t.Errorf("want no findings of promlint, got %v", problems)
		}
		text := a.get("/metrics").Body.String() + a.get("/probe?target=10.0.0.2@o2ib").Body.String()
		names := regexp.MustCompile(`# TYPE ((?:lnetd|lustre|probe)_\w+)`).FindAllStringSubmatch(text, -1)
		for _, name := range names {
			if !strings.Contains(string(manual), "`"+name[1]+"`") {
				t.Errorf("docs/metrics.md lacks %s", name[1])
			}
		}
		if !strings.Contains(text, "lnetd_peer_up") || !strings.Contains(text, "probe_lnet_failure_info") {
			t.Errorf("some metrics were not looked for:\n%s", text)
		}
	})
}

// crowded returns a node that knows so many peers.
func crowded(tb testing.TB, peers int, o Options) served {
	tb.Helper()
	return serve(tb, testnet.NewSite(tb, 1).Start(tb, railsA[:1], func(c *lnet.Config) {
		for addr := netip.MustParseAddr("10.1.0.1"); len(c.Peers) < peers; addr = addr.Next() {
			c.Peers = append(c.Peers, lnet.PeerConfig{Primary: nid.FromAddr(addr, railsA[0].Net())})
		}
	}), o)
}

func TestAScrapeDoesNotGrowWithThePeers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		few, many := crowded(t, 1, Options{}), crowded(t, 10000, Options{})
		got := many.scrape("/metrics")
		got.want(t, series{"lnetd_peers": 10000, "lnetd_peers_nids{state=idle}": 10000})
		if want, size := len(few.scrape("/metrics")), many.get("/metrics").Body.Len(); len(got) != want || size > 32<<10 {
			t.Errorf("%d series in %d bytes, and %d with one peer", len(got), size, want)
		}

		must(t, many.AddPeer(lnet.PeerConfig{Primary: railsB[0]}))
		must(t, many.SetHealth(railsA[0], 500))
		many.want(series{"lnetd_peers": 10000, "lnetd_interface_health{nid=10.0.0.1@o2ib}": 500}) // only the peers are not read again
		time.Sleep(10 * time.Second)
		many.want(series{"lnetd_peers": 10001})
	})
}

// BenchmarkScrape takes a new census each time, as scrapes that are far apart do.
func BenchmarkScrape(b *testing.B) {
	for _, c := range []struct {
		peers   int
		perPeer bool
	}{{1, false}, {10000, false}, {10000, true}} {
		b.Run(fmt.Sprintf("peers=%d/per-peer=%v", c.peers, c.perPeer), func(b *testing.B) {
			o := Options{PerPeer: c.perPeer}
			s, size := crowded(b, c.peers, o), 0
			b.ReportAllocs()
			for b.Loop() {
				size = serve(b, s.Node, o).get("/metrics").Body.Len()
			}
			b.ReportMetric(float64(size), "bytes")
			b.ReportMetric(float64(len(s.scrape("/metrics"))), "series")
		})
	}
}

func TestOnlyARoutedPairOfTheMeshHasAGateway(t *testing.T) {
	recorder, pair := NewMesh(), mesh.Pair{Source: testnet.NearEnd, Target: testnet.FarEnd}
	recorder.Record(pair, mesh.Outcome{})
	pair.Via = mesh.Via{Gateway: testnet.RouterNIDs[0][0], Router: testnet.RouterNIDs[0][1]}
	recorder.Record(pair, mesh.Outcome{Lost: true})
	registry, page := prometheus.NewRegistry(), httptest.NewRecorder()
	registry.MustRegister(recorder)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	const want = `lnetd_mesh_lost_total{source="10.0.0.1@o2ib",target="10.0.1.2@o2ib1"} 0
lnetd_mesh_lost_total{gateway="10.0.0.101@o2ib",router="10.0.1.101@o2ib1",source="10.0.0.1@o2ib",target="10.0.1.2@o2ib1"} 1
`
	if !strings.Contains(page.Body.String(), want) {
		t.Errorf("want\n%sin\n%s", want, page.Body)
	}
}
