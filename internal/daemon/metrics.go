package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/daemon/metrics"
	"github.com/lnetd/lnetd/internal/daemon/quota"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// The port is open to anyone, so a client that is slow or silent must not hold it for ever.
const (
	metricsReadTimeout        = 10 * time.Second
	metricsWriteTimeout       = time.Minute // beyond a probe's own time
	metricsIdleTimeout        = 5 * time.Minute
	metricsHeaderBytes        = 16 << 10
	metricsDescriptorFraction = 32
)

var (
	// Prometheus keeps an idle connection for each target that it probes.
	metricsConnections     = quota.Size{Limit: 2048, Share: 1024}
	metricsConnectionLimit = lnd.Limit{Name: "metrics_connections", Effect: "clients have too many connections to the metrics port, so some are closed"}
)

// Metrics describes the HTTP server for Prometheus. With no Address there is none.
type Metrics struct {
	Address string
	metrics.Options
}

// serveMetrics must come after whatever adds collectors.
func (d *daemon) serveMetrics(ctx context.Context) (stop func() error, err error) {
	settings := d.Metrics.Options
	settings.Collectors, settings.OutOfService = d.collectors, d.admin.OutOfService
	handler, err := metrics.NewHandler(ctx, d.node, d.log, settings)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", d.Metrics.Address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve the metrics: %w; choose another --metrics address", err)
	}
	// Each probe in progress has a connection.
	size, probes := metricsConnections.FitDescriptors(metricsDescriptorFraction), settings.Probes.Concurrency
	size = quota.Size{Limit: size.Limit + probes, Share: size.Share + probes}
	clients := quota.NewConns[netip.Addr](size, func() { monitor.Of(d.node).LimitReached(metricsConnectionLimit, nid.NID{}) })
	server := &http.Server{
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return clients.Admit(ctx, c, metrics.ClientOf(c.RemoteAddr().String()))
		},
		ConnState: clients.Track,
		Handler:   handler, ErrorLog: zap.NewStdLog(d.log), MaxHeaderBytes: metricsHeaderBytes,
		ReadTimeout: metricsReadTimeout, WriteTimeout: d.Timeout + metricsWriteTimeout, IdleTimeout: metricsIdleTimeout,
	}
	d.running.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			d.log.Error("the metrics are no longer served", zap.Error(err))
		}
	})
	d.log.Info("serving metrics", zap.Stringer("address", listener.Addr()), zap.Int("probe_targets", len(settings.Probes.Targets)))
	return server.Close, nil
}
