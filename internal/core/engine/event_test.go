package engine_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

func TestCloseWaitsForWhatIsBeingCancelled(t *testing.T) {
	const handles = 32
	synctest.Test(t, func(t *testing.T) {
		// The simulated world sets some callers of Cancel aside, just after they have ended their handle.
		node, err := lnet.New(lnet.Config{}, testnet.WithWorld(testnet.NewSite(t, 1).Sim.World("node")))
		testnet.Must(t, err)
		var lasts atomic.Int32
		count := func(lnet.Event) { lasts.Add(1) }
		for range handles / 2 {
			buffer, attachErr := node.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Put: true}, count)
			get, getErr := node.StartGet(testnet.Target(nid.Loopback(), 1), nil, lnet.GetOptions{}, count)
			testnet.Must(t, errors.Join(attachErr, getErr))
			synctest.Wait()
			go node.Cancel(buffer)
			go node.Cancel(get)
		}
		synctest.Wait()
		if lasts.Load() == handles {
			t.Fatal("want some callers of Cancel to be set aside")
		}
		testnet.Must(t, node.Close(context.Background()))
		if got := lasts.Load(); got != handles {
			t.Errorf("Close returned after %d last events, want %d", got, handles)
		}
	})
}

func TestABufferThatEndsInMidTransferSaysWhy(t *testing.T) {
	for name, c := range map[string]struct {
		threshold int
		timeout   time.Duration
		want      error
	}{
		"cancelled": {threshold: 2, want: lnet.ErrCanceled},
		"timed out": {threshold: 2, timeout: 50 * time.Millisecond, want: lnet.ErrTimeout},
		"used up":   {threshold: 1},
	} {
		t.Run(name, func(t *testing.T) {
			testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
				testnet.Must(t, p.B.AddFault(lnet.Fault{Rate: 1, Delay: 400 * time.Millisecond}))
				handle, events := testnet.Attach(t, p.B, 1, lnet.MD{Buffer: make([]byte, 200), Put: true, Threshold: c.threshold, Timeout: c.timeout})
				testnet.Must(t, p.A.Put(t.Context(), testnet.Target(p.To, 1), make([]byte, 100), lnet.PutOptions{}))
				time.Sleep(10 * time.Millisecond)
				if c.timeout == 0 {
					p.B.Cancel(handle)
				}
				e := <-events
				if e.Kind != lnet.EventPut || e.Err != nil {
					t.Fatalf("want the transfer to finish, got %+v", e)
				}
				if !e.Last {
					e = <-events
				}
				if !e.Last || !errors.Is(e.Err, c.want) {
					t.Errorf("want the last event to have the error %v, got %+v", c.want, e)
				}
			})
		})
	}
}

func TestAnExactGetOfNothingIsRefused(t *testing.T) {
	refused := func(t *testing.T, node *lnet.Node, from nid.NID) {
		_, err := node.Get(t.Context(), testnet.Target(from, 99), make([]byte, 8192), lnet.GetOptions{Exact: true})
		if !errors.Is(err, lnet.ErrNoMatch) || errors.Is(err, lnet.ErrUncertain) {
			t.Errorf("got %v, want ErrNoMatch without ErrUncertain", err)
		}
	}
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		network.Start(t, 1)
		refused(t, network.Start(t, 0), network.NID(1))
	})
	refused(t, testnet.Lone(t), nid.Loopback())
	testnet.BehindRouters(t, 1, func(t *testing.T, r testnet.Routed) {
		refused(t, r.A, r.To)
		r.B.ResetStats()
		if _, err := r.A.Get(t.Context(), testnet.Target(r.To, 99), nil, lnet.GetOptions{}); !errors.Is(err, lnet.ErrTimeout) || r.B.Stats().Sent.Ack > 0 {
			t.Errorf("a GET as a kernel sends it gave %v, and %+v; want no answer", err, r.B.Stats().Sent)
		}
	})
}

func TestEventsNameAPeerByItsPrimaryNID(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		_, events := testnet.Attach(t, p.B, 1, lnet.MD{Put: true})
		_, answers := testnet.Attach(t, p.A, 2, lnet.MD{Put: true})
		for rail := range testnet.RailsA {
			to := testnet.Target(testnet.RailsB[rail], 1)
			to.Source = testnet.RailsA[rail]
			testnet.Must(t, p.A.Put(t.Context(), to, nil, lnet.PutOptions{}))
			e := <-events
			testnet.Must(t, p.B.Put(t.Context(), e.ReplyTo(testnet.Portal, 2), nil, lnet.PutOptions{}))
			if answer := <-answers; e.From.NID != testnet.RailsA[0] || e.Source != testnet.RailsA[rail] || answer.To.NID != testnet.RailsA[rail] {
				t.Errorf("on rail %d the event is from %v by %v, and the answer goes to %v", rail, e.From, e.Source, answer.To)
			}
		}
	})
}

func TestADeletedPeersAnswersStillMatch(t *testing.T) {
	for name, remove := range map[string]func(*lnet.Node) error{
		"the peer": func(n *lnet.Node) error { return n.DeletePeer(testnet.RailsB[0]) },
		"one NID":  func(n *lnet.Node) error { return n.DeletePeer(testnet.RailsB[0], testnet.RailsB[1]) },
		"from the configuration": func(n *lnet.Node) error {
			err := n.AddPeer(lnet.PeerConfig{Primary: testnet.RailsB[0], Others: testnet.RailsB[1:]})
			return errors.Join(err, n.Reconfigure(func(c *lnet.Config) error { c.Peers = nil; return nil }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
				from := make(chan nid.NID, 8)
				_, err := p.A.Attach(testnet.Portal, lnet.Match{From: testnet.RailsB[0]}, lnet.MD{Put: true}, func(e lnet.Event) { from <- e.From.NID })
				testnet.Must(t, errors.Join(err, remove(p.A)))
				secondRail := testnet.Target(testnet.RailsA[1], 0)
				secondRail.Source = testnet.RailsB[1]
				testnet.Must(t, p.B.Put(t.Context(), secondRail, nil, lnet.PutOptions{Ack: true}))
				if got := <-from; got != testnet.RailsB[0] {
					t.Errorf("the answer is from %v, want %v", got, testnet.RailsB[0])
				}
				time.Sleep(time.Minute)
				if err := p.B.Put(t.Context(), secondRail, nil, lnet.PutOptions{Ack: true}); !errors.Is(err, lnet.ErrTimeout) {
					t.Errorf("a minute later the answer gave %v, want the two NIDs no longer taken for one node", err)
				}
			})
		})
	}
}

func TestHandlersOfOnePartitionNeverOverlap(t *testing.T) {
	const partitions, puts = 2, 300
	site := testnet.NewSite(t, 1)
	nids := testnet.NIDs("127.0.7.1@tcp", "127.0.7.2@tcp", "127.0.7.3@tcp", "127.0.7.4@tcp", "127.0.7.5@tcp")
	server := site.StartWith(t, nids[:1], []lnet.Option{lnet.WithPartitions(partitions)})
	var (
		inside  [partitions + 1]atomic.Int32
		handled sync.WaitGroup
	)
	enter := func(e lnet.Event) {
		defer inside[e.Partition].Add(-1)
		if inside[e.Partition].Add(1) > 1 || e.Partition == 0 {
			t.Errorf("a handler of kind %d runs in partition %d, want it alone in a partition from 1", e.Kind, e.Partition)
		}
		runtime.Gosched()
		handled.Done()
	}
	handled.Add(2 * puts * len(nids[1:]))
	handle, err := server.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Put: true}, func(e lnet.Event) {
		if e.Kind == lnet.EventPut {
			if _, err := server.StartPut(e.ReplyTo(testnet.Portal, 0), nil, lnet.PutOptions{}, enter); err != nil {
				t.Error(err)
				handled.Done()
			}
		}
		enter(e)
	})
	testnet.Must(t, err)
	for i := range nids[1:] {
		client := site.Start(t, nids[1+i:][:1])
		for range puts {
			_, err := client.StartPut(testnet.Target(nids[0], 0), nil, lnet.PutOptions{}, testnet.Ignore)
			testnet.Must(t, err)
		}
	}
	handled.Wait()
	handled.Add(1)
	server.Cancel(handle)
	handled.Wait()
}

func TestIDLifetimeOfHandles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := testnet.Lone(t)
		old, events := testnet.Attach(t, node, 1, lnet.MD{Put: true})
		node.Cancel(old)
		if e := <-events; !e.Last || e.Kind != lnet.EventDetached || !errors.Is(e.Err, lnet.ErrCanceled) {
			t.Errorf("%+v", e)
		}
		began := time.Now()
		_, events = testnet.Attach(t, node, 1, lnet.MD{Put: true, Timeout: time.Minute})
		node.Cancel(old)
		if e := <-events; !errors.Is(e.Err, lnet.ErrTimeout) || time.Since(began).Truncate(time.Second) != time.Minute {
			t.Errorf("%v after %v", e.Err, time.Since(began))
		}
		_, events = testnet.Attach(t, node, 1, lnet.MD{Put: true})
		if testnet.Must(t, node.Close(t.Context())); len(events) != 1 || !errors.Is((<-events).Err, lnet.ErrClosed) {
			t.Error("Close returned before the last event")
		}
	})
}

// attachUntilOverloaded attaches buffers with the same match bits until the node has no handle left for them.
func attachUntilOverloaded(t *testing.T, r *testnet.Rig, bits uint64) (handles []lnet.Handle) {
	t.Helper()
	for range 1000 {
		h, err := r.Attach(testnet.Portal, lnet.Match{Bits: bits}, lnet.MD{Put: true}, testnet.Ignore)
		if err != nil {
			testnet.WantErr(t, "one buffer too many", err, lnet.ErrOverloaded)
			break
		}
		handles = append(handles, h)
	}
	return handles
}

func TestOperationsAndBuffersShareOneLimit(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		engine.LeaveHandles(monitor.Of(r.Node).Engine, 512)
		buffers := attachUntilOverloaded(t, r, 0)
		testnet.Want(t, "buffers that fit", len(buffers), 512)
		testnet.Want(t, "the limit is recorded", testnet.HasReached(r.Node, "operations"), true)
		_, err := r.StartPut(testnet.Target(peer0, 0), nil, acked, testnet.Ignore)
		testnet.WantErr(t, "a PUT beside them", err, lnet.ErrOverloaded)
		testnet.Want(t, "messages", len(r.Sent(peer0)), 0)

		for _, h := range buffers {
			r.Cancel(h)
		}
		// A stripe keeps up to four chunks of 64 for itself.
		testnet.Want(t, "buffers that then fit in another stripe", len(attachUntilOverloaded(t, r, 1)), 256)
		testnet.Want(t, "and in the first", len(attachUntilOverloaded(t, r, 0)), 256)
	})
}

func TestAHandlerWaitsForTheOneThatRunsInItsPartition(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		other := r.Offer(lnet.Match{Bits: 1, Partition: r.PartitionsOf(peer0)[0]}, lnet.MD{Put: true})
		_, err := r.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Put: true, Threshold: 1}, func(lnet.Event) {
			r.Cancel(other.Handle)
			for range 5000 { // virtual time stands still while a goroutine waits for a mutex
				runtime.Gosched()
			}
			testnet.WantErr(t, "the other buffer, meanwhile", other.Err(), testnet.ErrPending)
		})
		testnet.Must(t, err)
		r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0))
		testnet.WantErr(t, "the other buffer, afterwards", other.Err(), lnet.ErrCanceled)
	})
}
