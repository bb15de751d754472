package metrics

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/base/bit"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/nid"
)

const (
	timeoutHeader = "X-Prometheus-Scrape-Timeout-Seconds"
	// answerTime is what a check may need beyond its timeout.
	answerTime = 500 * time.Millisecond
	// shortestProbe keeps a client from making pings time out, which would count against a sound peer.
	shortestProbe = time.Second
)

var (
	probeSuccess     = gauge("probe_success", "Whether the target and the usable NIDs that it advertises all passed.")
	probeDuration    = gauge("probe_duration_seconds", "How long the probe took.")
	probeNIDSuccess  = gauge("probe_lnet_success", "Whether a NID passed.", "peer")
	probeNIDDuration = gauge("probe_lnet_duration_seconds", "Time from the start of the probe to a NID's result.", "peer")
	probeNIDFailure  = gauge("probe_lnet_failure_info", "Where and how a NID failed.", "peer", "stage", "fault")
)

// ProbeOptions says what /probe may do.
type ProbeOptions struct {
	// Targets are the only ones that a request may name.
	Targets []naming.Target
	// Concurrency bounds the probes in progress, and Timeout each of them.
	Concurrency int
	Timeout     time.Duration
}

// prober answers /probe as the blackbox exporter does: a target that fails is a result, not an HTTP error.
type prober struct {
	// life ends a probe. Its client's leaving does not, since the node's attempt to connect would go on without a slot.
	life    context.Context
	node    *lnet.Node
	allowed map[naming.Target]bool
	slots   probeSlots
	timeout time.Duration
}

func newProber(life context.Context, node *lnet.Node, o ProbeOptions) *prober {
	p := &prober{life: life, node: node, allowed: map[naming.Target]bool{}, timeout: o.Timeout}
	p.slots = probeSlots{limit: o.Concurrency, held: map[netip.Addr]int{}}
	for _, t := range o.Targets {
		p.allowed[t] = true
	}
	return p
}

func (p *prober) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	target, targetErr := requestedTarget(r.URL.RawQuery)
	timeout, timeoutErr := probeTimeout(r.Header.Get(timeoutHeader), p.timeout)
	if err := errors.Join(targetErr, timeoutErr); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if !p.allowed[target] {
		http.Error(w, fmt.Sprintf("%v is not a configured target: name it with 'lnetd serve --probe-target'", target), http.StatusForbidden)
		return
	}
	began := time.Now()
	results, err := p.run(ClientOf(r.RemoteAddr), target, timeout)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(func(out samples) { collectProbe(out, results, time.Since(began)) }))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

// run does not wait for a slot: that would use up the timeout, and a sound target would seem to fail.
func (p *prober) run(client netip.Addr, target naming.Target, timeout time.Duration) ([]check.Result, error) {
	if !p.slots.take(client) {
		monitor.Of(p.node).LimitReached(probeLimit, nid.NID{})
		return nil, fmt.Errorf("too many probes in progress: try again, or raise --probe-concurrency from %d", p.slots.limit)
	}
	defer p.slots.release(client)
	options := check.Options{Node: p.node, Timeout: timeout, OnePing: true}
	if len(p.node.NIDs()) == 0 { // the daemon only exports metrics, so the probe is that of a check without one
		options.Node, options.TakeNoNID = nil, true
		settings, defaults := p.node.Settings(), lnet.Config{}.Effective()
		if settings.AcceptPort != defaults.AcceptPort || settings.Service != defaults.Service {
			options.AcceptPort, options.Service = settings.AcceptPort, settings.Service
		}
	}
	return check.Run(p.life, []string{target.String()}, options)
}

func requestedTarget(rawQuery string) (naming.Target, error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return naming.Target{}, fmt.Errorf("bad query: %w", err)
	}
	for name := range query {
		if name != "target" {
			return naming.Target{}, fmt.Errorf("unknown parameter %q: there is only 'target'", name)
		}
	}
	// A range is refused before it is expanded.
	if texts := query["target"]; len(texts) == 1 && !strings.ContainsAny(texts[0], "[*") {
		targets, err := naming.Parse(texts[0])
		if err != nil {
			return naming.Target{}, err
		}
		if len(targets) == 1 {
			return targets[0], nil
		}
	}
	return naming.Target{}, errors.New("name one NID or host, as in /probe?target=192.0.2.1@o2ib")
}

// probeTimeout leaves time to answer within the scrape's timeout, if the client has given that.
func probeTimeout(header string, limit time.Duration) (time.Duration, error) {
	if header == "" {
		return limit, nil
	}
	if seconds, err := strconv.ParseFloat(header, 64); err == nil && seconds > 0 {
		scrape := time.Duration(min(seconds, (limit+answerTime).Seconds()) * float64(time.Second))
		return min(max(scrape-answerTime, shortestProbe), limit), nil
	}
	return 0, fmt.Errorf("bad %s %q: it must be a number above 0", timeoutHeader, header)
}

func collectProbe(out samples, results []check.Result, took time.Duration) {
	emit(out, probeSuccess, bit.Of(check.Sum(results) == check.Pass))
	emit(out, probeDuration, took.Seconds())
	worst := map[string]check.Result{} // a NID has a result for each interface and gateway
	for _, r := range results {
		if other, isKnown := worst[r.NID]; !r.Optional && (!isKnown || other.OK || r.Failed() && !other.Failed()) {
			worst[r.NID] = r
		}
	}
	for _, r := range worst {
		emit(out, probeNIDSuccess, bit.Of(r.OK), r.NID)
		emit(out, probeNIDDuration, r.Seconds, r.NID)
		if !r.OK {
			emit(out, probeNIDFailure, 1, r.NID, string(r.Stage), string(r.Fault))
		}
	}
}
