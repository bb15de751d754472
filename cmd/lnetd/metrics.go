package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/metrics"
	"github.com/lnetd/lnetd/internal/naming"
)

// The port is open to anyone, so a client that is slow or silent must not hold it for ever.
const (
	metricsReadTimeout  = 10 * time.Second
	metricsWriteTimeout = time.Minute // beyond a probe's own time
	metricsIdleTimeout  = 5 * time.Minute
	metricsHeaderBytes  = 16 << 10
)

func (a *app) metricsParts() []daemonPart { return []daemonPart{&metricsPart{timeout: &a.timeout}} }

// metricsPart is the daemon's HTTP server for Prometheus. It must start after the parts that add collectors.
type metricsPart struct {
	address  string
	targets  []string
	settings metrics.Options
	timeout  *time.Duration // --timeout, which is not parsed yet
	extras   *pflag.FlagSet // those that need --metrics
}

func (p *metricsPart) register(flags *pflag.FlagSet) {
	flags.Func("metrics", "serve /metrics, /healthz, /readyz and /probe over HTTP at `ADDR`, such as 127.0.0.1:9988", p.setAddress)
	p.extras = pflag.NewFlagSet("metrics", pflag.ContinueOnError)
	p.extras.BoolVar(&p.settings.PerPeer, "metrics-per-peer", false, "add series for each peer NID")
	p.extras.BoolVar(&p.settings.LustreNames, "metrics-lustre-names", false, "add the names that Lustre exporters use, such as lustre_send_count_total")
	p.extras.StringArrayVar(&p.targets, "probe-target", nil, "a `TARGET` that /probe may check; may be repeated (default: none)")
	p.extras.IntVar(&p.settings.Probes.Concurrency, "probe-concurrency", 32, "the most probes in progress at once")
	flags.AddFlagSet(p.extras)
}

func (p *metricsPart) setAddress(text string) error {
	_, port, splitErr := net.SplitHostPort(text)
	if _, err := strconv.ParseUint(port, 10, 16); splitErr != nil || err != nil {
		return errors.New("write HOST:PORT, like 127.0.0.1:9988, or :9988 for all of the host's addresses")
	}
	p.address = text
	return nil
}

func (p *metricsPart) options() []lnet.Option {
	if p.address == "" {
		return nil
	}
	return []lnet.Option{lnet.WithLatencies()}
}

// checkUnused refuses a flag that would have no effect.
func (p *metricsPart) checkUnused() (err error) {
	p.extras.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			err = usagef("--%s needs --metrics ADDR", f.Name)
		}
	})
	return err
}

func (p *metricsPart) probeOptions() (metrics.ProbeOptions, error) {
	o := p.settings.Probes
	if o.Timeout = *p.timeout; o.Concurrency < 1 {
		return o, usagef("--probe-concurrency must be 1 or more")
	}
	targets, err := listTargets(p.targets)
	if err != nil {
		return o, fmt.Errorf("--probe-target: %w", err)
	}
	for _, t := range targets {
		named := naming.Target{NID: t.nid, Net: t.nid.Net()}
		if !t.nid.IsValid() {
			named = naming.Target{Host: t.name, Net: t.net}
		}
		o.Targets = append(o.Targets, named)
	}
	return o, nil
}

func (p *metricsPart) start(ctx context.Context, d *daemon) (stop func() error, err error) {
	if p.address == "" {
		return func() error { return nil }, p.checkUnused()
	}
	settings := p.settings
	settings.Collectors = d.collectors
	if settings.Probes, err = p.probeOptions(); err != nil {
		return nil, err
	}
	handler, err := metrics.NewHandler(ctx, d.node, d.log, settings)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve the metrics: %w; choose another --metrics address", err)
	}
	server := &http.Server{
		Handler: handler, ErrorLog: zap.NewStdLog(d.log), MaxHeaderBytes: metricsHeaderBytes,
		ReadTimeout: metricsReadTimeout, WriteTimeout: *p.timeout + metricsWriteTimeout, IdleTimeout: metricsIdleTimeout,
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			d.log.Error("the metrics are no longer served", zap.Error(err))
		}
	}()
	d.log.Info("serving metrics", zap.Stringer("address", listener.Addr()), zap.Int("probe_targets", len(settings.Probes.Targets)))
	return func() error {
		err := server.Close()
		<-ended
		return err
	}, nil
}
