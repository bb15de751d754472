package main

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/control"
	"github.com/lnetd/lnetd/internal/trace"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

func (a *app) diagnosisCommands() []*cobra.Command {
	return []*cobra.Command{a.checkCommand(), a.doctorCommand(), a.traceCommand()}
}

func (a *app) diagnosisParts() []daemonPart {
	return []daemonPart{&diagnosisPart{
		cmEvents: newCounters("lnetd_cm_events_total", "Events that the RDMA connection manager gave this node.", "event"),
		rejects:  newCounters("lnetd_rejects_total", "Connections that this node refused (sent) or was refused (received).", "transport", "direction", "reason"),
	}}
}

func newCounters(name, help string, labels ...string) *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}

// diagnosisPart is the daemon's side of check and trace.
type diagnosisPart struct {
	tracing           bool
	feed              trace.Feed
	cmEvents, rejects *prometheus.CounterVec
}

func (p *diagnosisPart) register(flags *pflag.FlagSet) {
	flags.BoolVar(&p.tracing, "trace", false, "keep eBPF probes attached, for the metrics and for the history in 'conn show'")
}

func (p *diagnosisPart) options() []lnet.Option { return []lnet.Option{lnet.WithObserver(p.observe)} }

func (p *diagnosisPart) observe(e lnd.Event) {
	direction := "sent"
	if e.FromCM {
		direction = "received"
		p.cmEvents.WithLabelValues(e.Name).Inc()
	}
	if e.Reject != "" {
		p.rejects.WithLabelValues(e.Transport.String(), direction, e.Reject).Inc()
	}
	p.feed.Publish(e)
}

func (p *diagnosisPart) start(ctx context.Context, d *daemon) (stop func() error, err error) {
	for event := range rdma.DeviceRemoval + 1 { // a rate misses the first step of a counter that did not exist
		p.cmEvents.WithLabelValues(event.String())
	}
	d.collectors = append(d.collectors, p.cmEvents, p.rejects)
	history, stop := func() []trace.Timeline { return nil }, func() error { return nil }
	if p.tracing {
		history, stop = p.startTracing(ctx, d)
	}
	control.HandleDiagnosis(d.routes, d.node, &p.feed, history)
	return stop, nil
}

func (p *diagnosisPart) startTracing(ctx context.Context, d *daemon) (list func() []trace.Timeline, stop func() error) {
	events := newCounters("lnetd_trace_events_total", "Events that the probes saw in the kernel on LNet's ports, other programs' too.", "transport", "event")
	lost := newCounters("lnetd_trace_lost_events_total", "Events that came faster than they were read.", "view")
	attached := prometheus.NewGauge(prometheus.GaugeOpts{Name: "lnetd_trace_probes", Help: "Tracepoints that are attached."})
	lost.WithLabelValues(string(trace.Kernel))
	lost.WithLabelValues(string(trace.Daemon))
	d.collectors = append(d.collectors, events, lost, attached)

	ports := d.node.Config()
	probes, missing := trace.Attach([]uint16{ports.Service, ports.AcceptPort})
	if attached.Set(float64(probes.Count())); missing != nil {
		d.log.Warn("the trace is incomplete", zap.Int("tracepoints", probes.Count()), zap.Error(missing))
	}
	inbox, unsubscribe := p.feed.Subscribe()
	history := new(trace.History)
	tracer := trace.NewTracer(probes, inbox, func(e trace.Event) {
		if e.Name == trace.Lost {
			lost.WithLabelValues(string(e.View)).Add(float64(e.Count))
		} else if e.View == trace.Kernel {
			events.WithLabelValues(e.Transport, e.Name).Inc()
		}
	}, history.Add)
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() {
		defer unsubscribe()
		err := tracer.Run(ctx)
		if attached.Set(0); err != nil {
			d.log.Error("the trace has stopped", zap.Error(err))
		}
		ended <- errors.Join(err, probes.Close())
	}()
	list = func() []trace.Timeline {
		tracer.Peek(history.Add)
		return history.List()
	}
	return list, func() error {
		cancel()
		return <-ended
	}
}
