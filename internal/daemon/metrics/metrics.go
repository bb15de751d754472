// Package metrics serves a node's Prometheus metrics, its health, and probes of its peers, over HTTP.
package metrics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

// Options says what is served.
type Options struct {
	// PerPeer adds series for each peer NID.
	PerPeer bool
	// LustreNames adds the names of the Lustre exporters.
	LustreNames bool
	// Kernel adds the kernel's LNet. Those names then carry its figures, and not the node's.
	Kernel bool
	// Collectors are served with the node's metrics.
	Collectors []prometheus.Collector
	Probes     ProbeOptions
	// OutOfService, if set, reports whether the node is a router that has been taken out of service.
	OutOfService func() bool
}

// leavesService reports whether the node is a router that is draining, or has drained.
func (o *Options) leavesService(r lnet.RoutingInfo) bool {
	takenOut := o.OutOfService != nil && o.OutOfService()
	return !r.Routing && (r.Forwarding || takenOut)
}

// NewHandler serves /metrics, /healthz, /readyz and /probe. The node needs [lnet.WithLatencies]
// for its histograms. Probes in progress end with ctx.
func NewHandler(ctx context.Context, node *lnet.Node, log *zap.Logger, o Options) (http.Handler, error) {
	collectors := []prometheus.Collector{
		nodeCollector(node, o),
		collector(collectLockedMemory),
		prometheus.NewGoCollector(),                                       //nolint:staticcheck // its successor's package would add database/sql to the build
		prometheus.NewProcessCollector(prometheus.ProcessCollectorOpts{}), //nolint:staticcheck // likewise
	}
	if o.Kernel {
		collectors = append(collectors, kernelCollector(ctx, o.PerPeer, log))
	}
	registry := prometheus.NewRegistry()
	for _, c := range append(collectors, o.Collectors...) {
		if err := registry.Register(c); err != nil {
			return nil, fmt.Errorf("cannot register the metrics: %w", err)
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", limitScrapes(promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: zap.NewStdLog(log), ErrorHandling: promhttp.ContinueOnError, Registry: registry,
	}), monitor.Of(node)))
	mux.Handle("GET /probe", newProber(ctx, node, o.Probes))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		node.Stats() // takes each partition's lock, so a node that hangs does not answer
		answer(w, fmt.Sprint("ok: ", node.NIDs()))
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		err := readiness(node.Interfaces())
		if o.Kernel && len(node.Interfaces()) == 1 { // the daemon is only an exporter
			_, err = kernel.FromContext(ctx).Load()
		}
		if routing := node.Routing(); o.leavesService(routing) {
			err = drainReason(routing)
		} else if routing.Routing && err == nil {
			err = sidesReason(node.Interfaces())
		}
		if err != nil {
			http.Error(w, "not ready: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		answer(w, "ready")
	})
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, "lnetd serves /metrics, /healthz, /readyz and /probe?target=NID")
	})
	return mux, nil
}

func answer(w io.Writer, line string) {
	_, _ = fmt.Fprintln(w, line) // the client may have gone
}

// readiness returns why no peer could be reached, or nil. The first interface is 0@lo.
func readiness(interfaces []lnet.InterfaceInfo) error {
	switch onNets := interfaces[1:]; {
	case len(onNets) == 0:
		return errors.New("no network is configured")
	case !slices.ContainsFunc(onNets, func(i lnet.InterfaceInfo) bool { return i.Up }):
		return sidesReason(onNets)
	}
	return nil
}

// sidesReason names the interfaces of a router's nets on which its peers see none as up.
func sidesReason(interfaces []lnet.InterfaceInfo) error {
	isUp := map[nid.Net]bool{}
	for _, i := range interfaces {
		isUp[i.NID.Net()] = isUp[i.NID.Net()] || (i.Up && i.ReportedDown == "")
	}
	var reasons []string
	for _, i := range interfaces {
		if !isUp[i.NID.Net()] {
			reasons = append(reasons, fmt.Sprintf("%v is down: %s", i.NID, cmp.Or(i.DownBecause, i.ReportedDown)))
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	return errors.New(strings.Join(reasons, "; "))
}

func drainReason(r lnet.RoutingInfo) error {
	if r.Drained {
		return errors.New("the router is drained")
	}
	return fmt.Errorf("the router is draining: %d senders, %d messages in transit, %d peers yet to be told", r.Senders, r.InTransit, r.Untold)
}

func nodeCollector(node *lnet.Node, o Options) collector {
	var cache censusCache
	limits := limitSeries{seen: map[string]lnet.LimitInfo{}}
	return func(out samples) {
		stats, interfaces := node.Stats(), node.Interfaces()
		puts, gets := node.Latencies()
		routing := node.Routing()
		census := cache.take(node, o.PerPeer)
		collectStats(out, stats)
		limits.collect(out, node.Limits())
		collectLatencies(out, "put", puts)
		collectLatencies(out, "get", gets)
		collectInterfaces(out, interfaces)
		collectConnections(out, node.NIDs(), census.connections)
		collectRouting(out, stats, node.Routes(), node.RouterBuffers())
		collectDrain(out, routing, o.leavesService(routing))
		collectPeerSums(out, census.sums)
		collectEachPeer(out, census.peers)
		if o.LustreNames && !o.Kernel {
			collectLustreNames(out, stats.Traffic, interfaces)
		}
	}
}
