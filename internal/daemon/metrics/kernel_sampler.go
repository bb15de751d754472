package metrics

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/host/kernel"
)

// probesLinger is how long the probes stay attached after a scrape. Prometheus forgets a series after as long.
const probesLinger = 5 * time.Minute

// kernelSampler uses a large sample again, so that its cost in CPU time is bounded however often scrapes come.
type kernelSampler struct {
	perPeer bool
	log     *zap.Logger
	detach  *time.Timer

	mu      sync.Mutex
	meter   activity.Meter
	latest  activity.Sample
	expires time.Time
	failing bool
}

// newKernelSampler detaches its probes when ctx ends.
func newKernelSampler(ctx context.Context, perPeer bool, log *zap.Logger) *kernelSampler {
	k := &kernelSampler{perPeer: perPeer, log: log, meter: activity.Meter{Host: kernel.FromContext(ctx)}}
	k.detach = time.AfterFunc(probesLinger, k.closeMeter)
	context.AfterFunc(ctx, func() { k.detach.Reset(0) })
	return k
}

func (k *kernelSampler) closeMeter() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.meter.Close(); err != nil {
		k.log.Warn("cannot detach the probes from the kernel's LNet", zap.Error(err))
	}
}

// take returns a sample that scrapes share. It logs why it cannot, once each time that this begins.
func (k *kernelSampler) take() (s activity.Sample, err error) {
	k.detach.Reset(probesLinger)
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Now().Before(k.expires) {
		return k.latest, nil
	}
	if k.perPeer {
		s, err = k.meter.Sample()
	} else {
		s, err = activity.OfKernel(k.meter.Host)
	}
	if err != nil && !k.failing {
		k.log.Warn("the kernel's metrics are missing", zap.Error(err))
	}
	if k.failing = err != nil; err == nil {
		k.latest, k.expires = s, s.Time.Add(s.Rest())
	}
	return s, err
}
