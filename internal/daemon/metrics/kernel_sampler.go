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
	users   activity.Sample // has only the clients and jobs, whose long rest must not hold up the other figures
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
	if isDue(&k.latest) {
		k.latest, err = k.sampleLNet()
	}
	if err == nil && k.perPeer && isDue(&k.users) {
		k.users = activity.Sample{Time: time.Now()}
		err = k.users.AddUsers(k.meter.Host)
	}
	if err != nil && !k.failing {
		k.log.Warn("the kernel's metrics are missing", zap.Error(err))
	}
	k.failing = err != nil
	if k.failing {
		k.latest, k.users = activity.Sample{}, activity.Sample{}
	}
	s = k.latest
	s.Clients, s.Jobs = k.users.Clients, k.users.Jobs
	return s, err
}

func isDue(s *activity.Sample) bool { return time.Since(s.Time) >= s.Rest() }

func (k *kernelSampler) sampleLNet() (activity.Sample, error) {
	if k.perPeer {
		return k.meter.Sample()
	}
	return activity.OfKernel(k.meter.Host)
}
