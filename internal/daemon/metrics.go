package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/metrics"
)

// The port is open to anyone, so a client that is slow or silent must not hold it for ever.
const (
	metricsReadTimeout  = 10 * time.Second
	metricsWriteTimeout = time.Minute // beyond a probe's own time
	metricsIdleTimeout  = 5 * time.Minute
	metricsHeaderBytes  = 16 << 10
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
	server := &http.Server{
		Handler: handler, ErrorLog: zap.NewStdLog(d.log), MaxHeaderBytes: metricsHeaderBytes,
		ReadTimeout: metricsReadTimeout, WriteTimeout: d.Timeout + metricsWriteTimeout, IdleTimeout: metricsIdleTimeout,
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
