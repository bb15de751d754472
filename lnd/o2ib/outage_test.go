package o2ib_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

func transient(c *lnet.Config) { c.Transient = true }

func pingFrom(t *testing.T, node *lnet.Node, to nid.NID) error {
	t.Helper()
	_, err := node.Ping(t.Context(), to, lnet.PingOptions{})
	return err
}

func TestAPassingReadErrorCostsNothing(t *testing.T) {
	for name, fail := range map[string]func(*bed){
		"CM events":          func(b *bed) { b.Sim.FailEventReads(b.Addr(1), 5) },
		"completion channel": func(b *bed) { b.Sim.FailCompletionWaits(b.Addr(1), 5) },
	} {
		run(t, name, func(t *testing.T, b *bed) {
			bystander, other := b.dial(), b.Start(t, 2, transient)
			for range 4 {
				fail(b)
				must(t, pingFrom(t, other, b.NID(1)))
				time.Sleep(2 * time.Second)
			}
			if bystander.failure != nil || other.Connections()[0].LastFailure != "" || !b.node.Interfaces()[1].Up {
				t.Errorf("the connections have %v and %+v, want both untouched and the interface up", bystander.failure, other.Connections())
			}
		})
	}
}

func TestALastingReadErrorTakesTheInterfaceDownUntilItEnds(t *testing.T) {
	run(t, "CM events", func(t *testing.T, b *bed) {
		other := b.Start(t, 2, transient)
		must(t, pingFrom(t, other, b.NID(1)))
		change := b.Sim.FailEventReads(b.Addr(1), 1<<30)
		for range 100 {
			time.Sleep(time.Second + time.Millisecond)
			if ni := b.node.Interfaces()[1]; ni.Up || !strings.Contains(ni.DownBecause, "connection manager keeps failing") {
				t.Fatalf("the interface is %+v, want it down for its CM", ni)
			}
		}
		change(0)
		time.Sleep(2 * time.Second)
		must(t, pingFrom(t, other, b.NID(1)))
		must(t, pingFrom(t, b.node, b.NID(2)))
	})
	run(t, "CM events, up to Close", func(t *testing.T, b *bed) {
		b.dial()
		b.Sim.FailEventReads(b.Addr(1), 1<<30)
		time.Sleep(2 * time.Second)
		must(t, b.node.Close(t.Context()))
	})
	run(t, "completion channel", func(t *testing.T, b *bed) {
		other := b.Start(t, 2, transient)
		b.Sim.FailCompletionWaits(b.Addr(1), 1<<30)
		p := b.dial()
		testnet.Eventually(t, "the interface is down", func() bool {
			return strings.Contains(b.node.Interfaces()[1].DownBecause, "completion channel keeps failing")
		})
		b.Sim.FailCompletionWaits(b.Addr(1), 0)
		time.Sleep(time.Second)
		synctest.Wait()
		if p.failure == nil || b.Sim.Live("completion queue") > 0 {
			t.Errorf("the connection has %v, with %d completion queues; want it ended and its queue freed", p.failure, b.Sim.Live("completion queue"))
		}
		must(t, pingFrom(t, other, b.NID(1)))
		must(t, pingFrom(t, b.node, b.NID(2)))
	})
}

func TestTrafficFlowsAtAnyAgreedDepth(t *testing.T) {
	for _, own := range []int{8, 16, 64, 128, 255} {
		for _, agreed := range []uint16{4, 5, 7, 8} {
			// The node's answers are the sends that need no completion.
			answerPings := func(t *testing.T, p *peer) {
				t.Helper()
				for i := range peerBuffers * 3 / 4 {
					p.send(wire.IBMessage{Type: wire.Immediate, Header: ping(272), Credits: uint8(min(i, 1))})
					began := time.Now()
					if m := p.next(); m.Header.Type != wire.Reply || time.Since(began) > 0 {
						t.Fatalf("ping %d got %+v after %v, want its REPLY at once", i, m, time.Since(began))
					}
				}
			}
			tune := func(c *lnet.Config) { c.Interfaces[0].PeerCredits, c.Interfaces[0].ConcurrentSends = own, 1+own%2*own }
			run(t, fmt.Sprintf("%d asked, %d agreed", own, agreed), func(t *testing.T, b *bed) {
				b.agreed = agreed
				b.listen()
				must(t, <-b.put(1, 0))
				p := <-b.accepted
				p.next()
				answerPings(t, p)
			}, tune)
			run(t, fmt.Sprintf("%d allowed, %d asked by the peer", own, agreed), func(t *testing.T, b *bed) {
				answerPings(t, b.dial(func(m *wire.IBMessage) { m.Limits.Depth = agreed }))
			}, tune)
		}
	}
}
