package daemon

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/daemon/mesh"
	"github.com/lnetd/lnetd/internal/daemon/metrics"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

// Mesh describes the probes that a site's nodes make of each other. With no Targets there are none.
type Mesh struct {
	Targets  []nid.NID
	Interval time.Duration
}

// startMesh adds a collector.
func (d *daemon) startMesh(ctx context.Context) {
	recorder, rings := metrics.NewMesh(), mesh.NewRings(d.Mesh.Targets)
	d.collectors = append(d.collectors, recorder)
	d.log.Info("probing a share of the mesh", zap.Int("targets", len(d.Mesh.Targets)), zap.Stringer("interval", d.Mesh.Interval))
	if len(d.node.Interfaces()) == 1 {
		if _, err := kernel.FromContext(ctx).Counters(); err != nil {
			d.log.Warn("the mesh sends no pings until the daemon has a NID, or the kernel's LNet answers it; that needs root", zap.Error(err))
		}
	}
	d.running.Go(func() { mesh.Run(ctx, d.node, rings, d.Mesh.Interval, recorder) })
}
