package o2ib_test

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/rdma"
)

func rejection(reason wire.RejectReason, depth uint16) []byte {
	return wire.Reject{Version: wire.IBVersion, Reason: reason, Incarnation: 9, Limits: wire.IBLimits{Depth: depth}}.Bytes()
}

func (b *bed) listen(rejects ...[]byte) {
	b.rejects = rejects
	must(b.t, b.manager.Listen(netip.AddrPortFrom(b.Addr(0), o2ib.DefaultPort), rdma.DefaultPath(), b))
}

// put starts count PUTs to the scripted kernel, and returns their results.
func (b *bed) put(count int, timeout time.Duration) <-chan error {
	results := make(chan error, count)
	for range count {
		_, err := b.node.StartPut(lnet.Target{NID: b.NID(0), Portal: 1}, nil, lnet.PutOptions{Timeout: timeout}, func(e lnet.Event) { results <- e.Err })
		must(b.t, err)
	}
	return results
}

func connsPerPeer(count int) func(*lnet.Config) {
	return func(c *lnet.Config) { c.Interfaces[0].ConnsPerPeer = count }
}

func TestARaceLoserBacksOff(t *testing.T) {
	run(t, "one attempt at a time", func(t *testing.T, b *bed) {
		b.listen(slices.Repeat([][]byte{rejection(wire.RejectRace, 8)}, 20)...)
		result := b.put(1, 0)
		time.Sleep(100 * time.Millisecond)
		if len(b.node.Connections()) > 1 {
			t.Errorf("the connections are %+v, want one attempt at most", b.node.Connections())
		}
		began := time.Now()
		must(t, <-result)
		if time.Since(began) < time.Second {
			t.Errorf("20 tries took only %v, want a second or more", time.Since(began))
		}
	})
}

func TestAHungAttemptOfOursRefusesNobody(t *testing.T) {
	run(t, "the peer's own request carries the messages", func(t *testing.T, b *bed) {
		b.Sim.DropNext(rdma.AddrResolved)
		result := b.put(1, 0)
		synctest.Wait()
		if p := b.dial(); p.failure != nil || p.next().Type != wire.Immediate || <-result != nil {
			t.Errorf("the peer's connection has the failure %v, want none, and the PUT sent on it", p.failure)
		}
	})
}

func TestConnectingToADeadNodeEndsInTimeAndLosesNoMessage(t *testing.T) {
	run(t, "by its own timer", func(t *testing.T, b *bed) {
		b.Sim.SetSilent(b.Addr(0), true)
		began, results := time.Now(), b.put(8, 0)
		if list := b.node.Connections(); len(list) != 1 || list[0].Queued != 8 {
			t.Errorf("the connections are %+v, want one attempt with 8 queued", list)
		}
		for range 8 {
			if err, ok := errors.AsType[*lnet.ConnError](<-results); !ok || err.Stage != lnd.StageConnect || time.Since(began) > 13*time.Second {
				t.Errorf("%v after %v, want a failure to connect within 13 s", err, time.Since(began))
			}
		}
	})
	run(t, "by Close", func(t *testing.T, b *bed) {
		b.Sim.SetSilent(b.Addr(0), true)
		began, results := time.Now(), b.put(100, 0)
		must(t, b.node.Close(context.Background()))
		if len(results) != 100 || time.Since(began) > time.Second {
			t.Errorf("%d had ended after %v, want 100 within a second", len(results), time.Since(began))
		}
	})
}

func TestEachWaitingMessageHasItsOwnDeadline(t *testing.T) {
	run(t, "through many rejects", func(t *testing.T, b *bed) {
		b.listen(slices.Repeat([][]byte{rejection(wire.RejectRace, 8)}, 20)...)
		early := b.put(1, time.Second)
		time.Sleep(900 * time.Millisecond)
		if late, err := b.put(1, time.Minute), <-early; !errors.Is(err, lnet.ErrTimeout) || errors.Is(err, lnet.ErrUncertain) || <-late != nil {
			t.Errorf("the early PUT gave %v, want a certain timeout, and the late one to succeed", err)
		}
	})
}

func TestParallelConnectionsAllRenegotiate(t *testing.T) {
	run(t, "and keep the limit that they learned", func(t *testing.T, b *bed) {
		b.listen(slices.Repeat([][]byte{rejection(wire.RejectDepth, 4)}, 4)...)
		must(t, <-b.put(1, 0))
		time.Sleep(time.Second)
		list := b.node.Connections()
		if len(list) != 4 || slices.ContainsFunc(list, func(c lnet.ConnectionInfo) bool { return c.Depth != 4 }) {
			t.Errorf("the connections are %+v, want 4 of depth 4", list)
		}
	}, connsPerPeer(4))
}

func TestTheHighWaterMarkFollowsTheAgreedDepth(t *testing.T) {
	for name, depth := range map[string]uint16{"as configured": 16, "negotiated down": 4} {
		run(t, name, func(t *testing.T, b *bed) {
			p, want := b.dial(func(m *wire.IBMessage) { m.Limits.Depth = depth }), uint8(depth*3/4)
			for range want {
				p.send(wire.IBMessage{Type: wire.Immediate, Header: wire.Header{Type: wire.Put, Portal: 9}})
			}
			began := time.Now()
			if m := p.next(); m.Type != wire.Noop || m.Credits != want || time.Since(began) > 0 {
				t.Errorf("got %+v after %v, want a NOOP with %d credits at once", m, time.Since(began), want)
			}
		}, func(c *lnet.Config) { c.Interfaces[0].PeerCredits, c.Interfaces[0].HighWater = 16, 12 })
	}
}

func TestHandshakesAreBounded(t *testing.T) {
	// mostAtOnce watches the node's attempts until it has want connections.
	mostAtOnce := func(node *lnet.Node, want int) (most int) {
		for open := 0; open < want; time.Sleep(2 * time.Millisecond) {
			list := slices.DeleteFunc(node.Connections(), func(c lnet.ConnectionInfo) bool { return c.State == "closed" })
			attempts := len(slices.DeleteFunc(slices.Clone(list), func(c lnet.ConnectionInfo) bool { return c.State == "established" }))
			most, open = max(most, attempts), len(list)-attempts
		}
		return most
	}
	run(t, "to one peer", func(t *testing.T, b *bed) {
		b.Sim.SetFaults(rdmasim.Faults{Delay: time.Millisecond})
		b.listen()
		b.put(1, 0)
		if most := mostAtOnce(b.node, 100); most != 8 {
			t.Errorf("%d attempts at once, want 8", most)
		}
	}, connsPerPeer(100))
	t.Run("to all peers, when all must connect again", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			const peers = 400
			network, transient := testnet.Simulated(t, 1, peers+1), func(c *lnet.Config) { c.Transient = true }
			hub := network.Start(t, 0, transient)
			for i := range peers {
				network.Start(t, i+1, transient)
			}
			network.Sim.SetFaults(rdmasim.Faults{Delay: 10 * time.Millisecond})
			for range 2 {
				results := make(chan error, peers)
				for i := range peers {
					_, err := hub.StartPut(lnet.Target{NID: network.NID(i + 1), Portal: 1}, nil, lnet.PutOptions{}, func(e lnet.Event) { results <- e.Err })
					must(t, err)
				}
				if most := mostAtOnce(hub, peers); most != 256 {
					t.Errorf("%d attempts at once, want 256", most)
				}
				for range peers {
					must(t, <-results)
				}
				network.Sim.RemoveDevice(network.Addr(0))
				time.Sleep(time.Second)
				network.Sim.AddDevice(network.Addr(0))
				time.Sleep(time.Second)
			}
		})
	})
}

func TestAPeerThatMissedOurDREQDropsItsEnd(t *testing.T) {
	run(t, "the next connection has a new incarnation, and the others keep theirs", func(t *testing.T, b *bed) {
		bystander, other := b.dial(), b.Start(t, 2, func(c *lnet.Config) { c.Transient = true })
		ping := func(from *lnet.Node, to int) {
			_, err := from.Ping(t.Context(), b.NID(to), lnet.PingOptions{})
			must(t, err)
		}
		ping(b.node, 2)
		b.Sim.SetSilent(b.Addr(2), true)
		if err := b.node.Put(t.Context(), lnet.Target{NID: b.NID(2), Portal: 1}, make([]byte, 9000), lnet.PutOptions{Timeout: time.Second}); err == nil {
			t.Fatal("a PUT crossed a silent link, want an error")
		}
		b.Sim.SetSilent(b.Addr(2), false)
		ping(b.node, 2)
		began := time.Now()
		for range 4 {
			ping(other, 1)
		}
		if second := b.dial(); time.Since(began) > 0 || second.hello.Dst != bystander.hello.Dst || bystander.failure != nil {
			t.Errorf("after %v the bystander sees %+v and %+v, want one incarnation and no delay", time.Since(began), bystander.hello.Dst, second.hello.Dst)
		}
	})
}

func TestAPeerThatVanishedWithAllCreditsIsFoundOut(t *testing.T) {
	run(t, "by the first message that times out", func(t *testing.T, b *bed) {
		p := b.dial()
		for results, i := b.put(8, 0), 0; i < 8; i++ {
			must(t, <-results)
		}
		must(t, p.qp.Stop())
		if err := <-b.put(1, time.Second); !errors.Is(err, lnet.ErrTimeout) {
			t.Errorf("the PUT gave %v, want a timeout", err)
		}
		time.Sleep(5 * time.Second)
		if b.node.Connections()[0].State != "closed" {
			t.Errorf("the connections are %+v, want the first closed", b.node.Connections())
		}
	})
}
