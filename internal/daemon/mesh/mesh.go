package mesh

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/sched"
)

const (
	// pingTimeout is after how long a ping counts as lost.
	pingTimeout = 5 * time.Second
	// reviewPeriod is between looks at the node's interfaces and routes, which commands may change.
	reviewPeriod = 5 * time.Second
)

// Outcome is that of one ping.
type Outcome struct {
	Lost bool
	// RTT is 0 for the first ping and the first after a loss, which include the time to connect.
	RTT time.Duration
}

// Recorder is told of the pings, from many goroutines.
type Recorder interface {
	Record(Pair, Outcome)
	// Forget follows a pair's last outcome.
	Forget(Pair)
}

// Run pings each pair of the node's share once an interval, until ctx ends.
func Run(ctx context.Context, node *lnet.Node, rings Rings, interval time.Duration, recorder Recorder) {
	stops := map[Pair]func(){}
	for wasKernels := false; ctx.Err() == nil; {
		from := pingerOf(ctx, node)
		_, isKernels := from.(kernelPinger)
		share := from.share(rings)
		for p, stop := range stops {
			if !slices.Contains(share, p) || isKernels != wasKernels { // the kernel may have taken over the node's NID
				stop()
				delete(stops, p)
				recorder.Forget(p)
			}
		}
		for _, p := range share {
			if stops[p] == nil {
				stops[p] = start(ctx, func(ctx context.Context) { probe(ctx, from, p, interval, recorder) })
			}
		}
		wasKernels = isKernels
		_ = sched.Sleep(ctx, reviewPeriod)
	}
	for _, stop := range stops {
		stop()
	}
}

// start runs work until stop is called, which waits for it.
func start(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// probe has one ping out at a time, so a target that is dead or slow gets no more than a sound one.
func probe(ctx context.Context, from pinger, p Pair, interval time.Duration, recorder Recorder) {
	_ = sched.Sleep(ctx, rand.N(interval)) // so that nodes which start together do not ping together
	for connected := false; ctx.Err() == nil; {
		if !from.canJudge(p) {
			connected = false
			_ = sched.Sleep(ctx, interval)
			continue
		}
		began := time.Now()
		limited, cancel := context.WithTimeout(ctx, pingTimeout)
		err := from.ping(limited, p)
		cancel()
		outcome := Outcome{Lost: err != nil}
		if connected && err == nil {
			outcome.RTT = max(time.Since(began), time.Nanosecond)
		}
		connected = err == nil
		if ctx.Err() == nil && from.canJudge(p) {
			recorder.Record(p, outcome)
		}
		_ = sched.Sleep(ctx, interval-time.Since(began))
	}
}
