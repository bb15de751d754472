package qualify

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
)

const (
	// briefly is the duration of a case that is only to be checked. Each of its streams still makes an RPC.
	briefly = 10 * time.Millisecond

	abortedConnects, crossingConnects = 12, 6
)

// awkwardSizes lie on both sides of the largest message that needs no WRITE, of a page, of a bounce buffer's slot, and of the MTU.
var awkwardSizes = []int{8, wire.IBMaxImmediate &^ 7, wire.IBMaxImmediate&^7 + 8, 4104, 8192, 8200, 65544, lnet.MTU - 8, lnet.MTU}

func (r *runner) plan() (trials []planned) {
	for _, mode := range []o2ib.KeyMode{o2ib.KeysAuto, o2ib.KeysWindow, o2ib.KeysRegister, o2ib.KeysLasting} {
		t := Trial{Name: "keys " + mode.String()}
		if r.adapter.mayRecommend(mode) {
			t.keys = mode.String()
		}
		trials = append(trials, planned{t, func(ctx context.Context, t *Trial) error { return r.tryKeys(ctx, t, mode) }})
	}
	trials = append(trials, planned{Trial{Name: "shared receives"}, r.trySharedReceives})
	for _, depth := range []int{8, 32, 128, 255} {
		trials = append(trials, planned{Trial{Name: fmt.Sprint("depth ", depth), depth: depth}, r.tryDepth})
	}
	return append(trials, planned{Trial{Name: "aborted connects"}, r.tryAborts}, planned{Trial{Name: "crossing connects"}, r.tryCrossing})
}

// verify moves data of each size both ways, and checks every byte.
func (b *bed) verify(ctx context.Context, sizes ...int) error {
	for _, size := range sizes {
		for _, op := range []bench.Op{bench.Write, bench.Read} {
			if _, err := b.run(ctx, bench.Case{Op: op, Size: size, Concurrency: 2, Check: bench.CheckFull}, briefly); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bed) measure(ctx context.Context, op bench.Op, size, concurrency int) (bench.Result, error) {
	return b.run(ctx, bench.Case{Op: op, Size: size, Concurrency: concurrency, Check: bench.CheckSimple}, b.Measure)
}

func (r *runner) tryKeys(ctx context.Context, t *Trial, mode o2ib.KeyMode) error {
	if mode == o2ib.KeysWindow && !r.adapter.hasWindows {
		return skip("the adapter has no memory windows")
	}
	return r.withBed(lnet.Interface{Keys: mode}, func(b *bed) error {
		if err := b.verify(ctx, awkwardSizes...); err != nil {
			return err
		}
		write, err := b.measure(ctx, bench.Write, lnet.MTU, 8)
		if err != nil {
			return err
		}
		read, err := b.measure(ctx, bench.Read, lnet.MTU, 8)
		t.Write, t.Read = write.MiBPerS, read.MiBPerS
		if read.Keys != mode.String() {
			t.Detail = "runs as " + read.Keys
		}
		return err
	})
}

func (r *runner) trySharedReceives(ctx context.Context, t *Trial) error {
	if r.adapter.unshared != "" {
		return r.adapter.unshared
	}
	settings := lnet.Interface{SharedReceives: true, PeerCredits: 128, ConnsPerPeer: 4}
	return r.withBed(settings, func(b *bed) error {
		if err := b.verify(ctx, 8, 65544); err != nil {
			return err
		}
		busy, err := b.measure(ctx, bench.Write, 4096, 32)
		t.Small = busy.OpsPerS
		if err != nil || !r.OwnPeer {
			return err
		}
		t.Detail = "with an empty queue too"
		return b.emptySharedQueue(ctx, settings.PeerCredits*settings.ConnsPerPeer)
	})
}

// emptySharedQueue stalls the server while the client spends its credits, which are more than the queue has buffers.
func (b *bed) emptySharedQueue(ctx context.Context, credits int) error {
	const portal, stall = 1, 500 * time.Millisecond
	stallOnce := sync.OnceFunc(func() { time.Sleep(stall) })
	if _, err := b.server.Attach(portal, lnet.Match{}, lnet.MD{Put: true}, func(lnet.Event) { stallOnce() }); err != nil {
		return err
	}
	var puts errgroup.Group
	for range credits {
		puts.Go(func() error {
			return b.client.Put(ctx, lnet.Target{NID: b.Peer, Portal: portal}, nil, lnet.PutOptions{Ack: true})
		})
	}
	if err := puts.Wait(); err != nil {
		return fmt.Errorf("messages that found the queue empty: %w", err)
	}
	return nil
}

func (r *runner) tryDepth(ctx context.Context, t *Trial) error {
	return r.withBed(lnet.Interface{PeerCredits: t.depth}, func(b *bed) error {
		if err := b.verify(ctx, 65544); err != nil {
			return err
		}
		for _, c := range b.client.Connections() {
			if c.Depth != 0 && c.Depth < t.depth {
				return skip(fmt.Sprintf("the peer's peer_credits is %d", c.Depth))
			}
		}
		full, err := b.measure(ctx, bench.Write, 4096, t.depth)
		t.Small = full.OpsPerS
		return err
	})
}

func ping(ctx context.Context, from *lnet.Node, to nid.NID) error {
	_, err := from.Ping(ctx, to, lnet.PingOptions{})
	return err
}

// restartClient gives the bed a client that has no connection.
func (b *bed) restartClient() (err error) {
	if err := stop(b.client); err != nil {
		return err
	}
	b.client, err = b.start(b.Local, b.Peer, lnet.Interface{})
	return err
}

// tryAborts closes a node at points all through its first connect. The same NID must work afterwards.
func (r *runner) tryAborts(ctx context.Context, t *Trial) error {
	return r.withBed(lnet.Interface{}, func(b *bed) error {
		began := time.Now()
		if err := ping(ctx, b.client, b.Peer); err != nil {
			return err
		}
		whole := time.Since(began)
		for i := range time.Duration(abortedConnects) {
			if err := b.restartClient(); err != nil {
				return err
			}
			cutShort, cancel := context.WithTimeout(ctx, whole*(i+1)/abortedConnects)
			_ = ping(cutShort, b.client, b.Peer) // it is meant to be cut short
			cancel()
			if err := b.client.Close(cutShort); err != nil {
				return err
			}
		}
		if err := b.restartClient(); err != nil {
			return err
		}
		t.Detail = fmt.Sprint(abortedConnects, " times")
		return b.verify(ctx, 65544)
	})
}

// tryCrossing has both ends dial each other at once.
func (r *runner) tryCrossing(ctx context.Context, t *Trial) error {
	if !r.OwnPeer {
		return skip("it needs both ends on this host")
	}
	for range crossingConnects {
		err := r.withBed(lnet.Interface{}, func(b *bed) error {
			var back error
			var dialing sync.WaitGroup
			dialing.Go(func() { back = ping(ctx, b.server, b.Local) })
			forth := ping(ctx, b.client, b.Peer)
			dialing.Wait()
			if err := errors.Join(forth, back); err != nil {
				return err
			}
			return b.verify(ctx, 65544)
		})
		if err != nil {
			return err
		}
	}
	t.Detail = fmt.Sprint(crossingConnects, " times")
	return nil
}
