package daemon

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/diag/trace"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

func newDiagnosis() *diagnosis {
	return &diagnosis{
		cmEvents:     newCounters("lnetd_cm_events_total", "Events that the RDMA connection manager gave this node.", "event"),
		deviceEvents: newCounters("lnetd_rdma_async_events_total", "Asynchronous events of this node's RDMA devices, queue pairs and queues.", "event"),
		rejects:      newCounters("lnetd_rejects_total", "Connections that this node refused (sent) or was refused (received).", "transport", "direction", "reason"),
	}
}

func newCounters(name, help string, labels ...string) *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}

// diagnosis is the daemon's side of check and trace.
type diagnosis struct {
	feed trace.Feed
	// kernelFailures has an event for each failed connection that is not the daemon's.
	kernelFailures                  trace.Feed
	cmEvents, deviceEvents, rejects *prometheus.CounterVec

	// These are for --trace. traceErr may be read once the daemon's services have ended.
	tracer   *trace.Tracer
	history  trace.History
	traceErr error
}

func (p *diagnosis) observe(e lnd.Event) {
	direction := "sent"
	if e.FromCM {
		direction = "received"
		p.cmEvents.WithLabelValues(e.Name).Inc()
	}
	if e.FromDevice {
		p.deviceEvents.WithLabelValues(e.Name).Inc()
	}
	if e.Reject != "" {
		p.rejects.WithLabelValues(e.Transport.String(), direction, e.Reject).Inc()
	}
	p.feed.Publish(e)
}

func (p *diagnosis) start(ctx context.Context, d *daemon) {
	for event := range rdma.DeviceRemoval + 1 { // a rate misses the first step of a counter that did not exist
		p.cmEvents.WithLabelValues(event.String())
	}
	for event := range rdma.LastReceive {
		if (rdma.AsyncEvent{Type: event}).IsFailure() {
			p.deviceEvents.WithLabelValues(event.String())
		}
	}
	d.collectors = append(d.collectors, p.cmEvents, p.deviceEvents, p.rejects)
	if d.Trace {
		p.startTracing(ctx, d)
	}
}

func (p *diagnosis) startTracing(ctx context.Context, d *daemon) {
	events := newCounters("lnetd_trace_events_total", "Events that the probes saw in the kernel on LNet's ports, other programs' too.", "transport", "event")
	lost := newCounters("lnetd_trace_lost_events_total", "Events that came faster than they were read.", "view")
	attached := prometheus.NewGauge(prometheus.GaugeOpts{Name: "lnetd_trace_probes", Help: "Tracepoints that are attached."})
	lost.WithLabelValues(string(trace.Kernel))
	lost.WithLabelValues(string(trace.Daemon))
	d.collectors = append(d.collectors, events, lost, attached)

	ports := d.node.Settings()
	probes, missing := trace.Attach([]uint16{ports.Service, ports.AcceptPort})
	attached.Set(float64(probes.Count()))
	if missing != nil {
		d.log.Warn("the trace is incomplete", zap.Int("tracepoints", probes.Count()), zap.Error(missing))
	}
	inbox, unsubscribe := p.feed.Subscribe()
	p.tracer = trace.NewTracer(probes, inbox, func(e trace.Line) {
		if e.Name == trace.Lost {
			lost.WithLabelValues(string(e.View)).Add(float64(e.Count))
		} else if e.View == trace.Kernel {
			events.WithLabelValues(e.Transport, e.Name).Inc()
		}
	}, func(t trace.Timeline) {
		p.history.Add(t)
		if e, ok := kernelFailure(t); ok {
			p.kernelFailures.Publish(e)
		}
	})
	d.running.Go(func() {
		defer unsubscribe()
		err := p.tracer.Run(ctx)
		attached.Set(0)
		if err != nil {
			d.log.Error("the trace has stopped", zap.Error(err))
		}
		p.traceErr = errors.Join(err, probes.Close())
	})
}

// failedConnections returns the timelines of the daemon's latest failed connections. There are none without --trace.
func (p *diagnosis) failedConnections() []trace.Timeline {
	if p.tracer != nil {
		p.tracer.Peek(p.history.Add)
	}
	return p.history.List()
}
