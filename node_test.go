package lnet_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func lone(t *testing.T) *lnet.Node {
	t.Helper()
	node, err := lnet.New(lnet.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, node.Close(context.Background())) })
	return node
}

func TestMatchingRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, self := lone(t), nid.Loopback()
		put := func(bits uint64, offset uint32, data string) error {
			to := target(self, bits)
			to.Offset = offset
			return node.Put(t.Context(), to, []byte(data), lnet.PutOptions{Ack: true})
		}
		must(t, node.SetLazy(portal, false)) // despite MaxSize
		appended, placed := make([]byte, 7), make([]byte, 4)
		_, events := attach(t, node, 1, lnet.MD{Buffer: appended, Put: true, MaxSize: 3})
		attach(t, node, 2, lnet.MD{Buffer: placed, Put: true, RemoteOffset: true})
		attach(t, node, 3, lnet.MD{Buffer: placed, Get: true})
		attach(t, node, 4, lnet.MD{Buffer: make([]byte, 4), Put: true, NoAck: true})
		for bits, match := range map[uint64]lnet.Match{5: {PID: 1}, 6: {From: nid.MustParse("192.0.2.1@tcp")}} {
			match.Bits = bits
			_, err := node.Attach(portal, match, lnet.MD{Buffer: placed, Put: true}, ignore)
			must(t, err)
		}
		must(t, errors.Join(put(1, 5, "ab"), put(1, 0, "cde"), put(2, 2, "xy")))
		if first, second := <-events, <-events; first.Last || second.Offset != 2 || string(appended) != "abcde\x00\x00" || string(placed) != "\x00\x00xy" {
			t.Errorf("the buffers hold %q and %q", appended, placed)
		}
		for name, err := range map[string]error{
			"an exhausted buffer": put(1, 0, "f"), "too long": put(2, 2, "xyz"), "outside the buffer": put(2, 1<<31, ""),
			"only for GETs": put(3, 0, "a"), "no ack": put(4, 0, "a"), "another PID": put(5, 0, "a"), "another NID": put(6, 0, "a"),
		} {
			if !errors.Is(err, lnet.ErrTimeout) {
				t.Errorf("%s gave %v", name, err)
			}
		}
		if s := node.Stats(); s.Drops[lnet.DropNoMatch] != 4 || s.Drops[lnet.DropNoRoom] != 2 || s.Dropped.Put != 6 || s.ResponseTimeouts != 7 || s.Sent != (lnet.Counts{Put: 10, Ack: 3}) || s.ReceivedBytes != 8 || s.Messages != 0 {
			t.Errorf("%+v", s)
		}
	})
}

func TestBadArgumentsAreRefused(t *testing.T) {
	node, to := lone(t), target(nid.Loopback(), 0)
	crash := make([]byte, 160) // a brw request with no direction
	copy(crash, "\x0d\xf0\xb0\xee\x01\x00\x00\x00\x0c")
	_, noHandler := node.StartPut(to, nil, lnet.PutOptions{}, nil)
	_, noOperation := node.Attach(portal, lnet.Match{}, lnet.MD{}, ignore)
	for want, err := range map[string]error{
		"1 MiB":        node.Put(t.Context(), to, make([]byte, lnet.MTU+1), lnet.PutOptions{}),
		"portal 0":     node.Put(t.Context(), lnet.Target{NID: to.NID}, nil, lnet.PutOptions{}),
		"portal 64":    node.SetLazy(64, true),
		"no NID":       node.Put(t.Context(), lnet.Target{Portal: 1}, nil, lnet.PutOptions{}),
		"no interface": node.Put(t.Context(), target(nid.MustParse("192.0.2.1@o2ib"), 0), nil, lnet.PutOptions{}),
		"can crash":    node.Put(t.Context(), lnet.Target{NID: to.NID, Portal: 50}, crash, lnet.PutOptions{}),
		"handler":      noHandler,
		"neither":      noOperation,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestLazyPortalHoldsPutsUpToItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := lone(t)
		must(t, node.SetLazy(portal, true))
		for i := range 66 {
			must(t, node.Put(t.Context(), target(nid.Loopback(), uint64(i)), bytes.Repeat([]byte{byte(i)}, lnet.MTU), lnet.PutOptions{}))
		}
		_, events := attach(t, node, 9, lnet.MD{Buffer: make([]byte, lnet.MTU), Put: true, Threshold: 1})
		if e := <-events; bytes.Count(e.Data, []byte{9}) != lnet.MTU || node.Stats().Dropped.Put != 2 {
			t.Errorf("%d bytes arrived, and %d PUTs were dropped", len(e.Data), node.Stats().Dropped.Put)
		}
		must(t, node.SetLazy(portal, false))
		if synctest.Wait(); node.Stats().Dropped.Put != 65 {
			t.Errorf("%d PUTs were dropped", node.Stats().Dropped.Put)
		}
	})
}

func TestIDLifetimeOfHandles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := lone(t)
		old, events := attach(t, node, 1, lnet.MD{Put: true})
		node.Cancel(old)
		if e := <-events; !e.Last || e.Kind != lnet.EventDetached || !errors.Is(e.Err, lnet.ErrCanceled) {
			t.Errorf("%+v", e)
		}
		began := time.Now()
		_, events = attach(t, node, 1, lnet.MD{Put: true, Timeout: time.Minute})
		node.Cancel(old)
		if e := <-events; !errors.Is(e.Err, lnet.ErrTimeout) || time.Since(began).Truncate(time.Second) != time.Minute {
			t.Errorf("%v after %v", e.Err, time.Since(began))
		}
		_, events = attach(t, node, 1, lnet.MD{Put: true})
		if must(t, node.Close(t.Context())); len(events) != 1 || !errors.Is((<-events).Err, lnet.ErrClosed) {
			t.Error("Close returned before the last event")
		}
	})
}

func TestLostPeerFailsWaitersAtOnceAndTrafficResumes(t *testing.T) {
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		a, b := network.Start(t, 0), network.Start(t, 1)
		failed := make(chan error, 1)
		_, err := a.StartGet(target(network.NID(1), 1), nil, lnet.GetOptions{Timeout: time.Hour}, func(e lnet.Event) { failed <- e.Err })
		must(t, err)
		testnet.Eventually(t, "the GET has been sent and dropped", func() bool { return b.Stats().Dropped.Get == 1 && a.Stats().Messages == 0 })
		must(t, b.Close(t.Context()))
		if lost, ok := errors.AsType[*lnet.ConnError](<-failed); !ok || lost.Stage != lnd.StageEstablished {
			t.Errorf("the loss gave %v", lost)
		}
		_, err = a.Ping(t.Context(), network.NID(1), lnet.PingOptions{})
		if refused, ok := errors.AsType[*lnet.ConnError](err); !ok || refused.Stage != lnd.StageConnect || !strings.Contains(refused.Advice, "start LNet") {
			t.Errorf("a peer that is not running gave %v", err)
		}
		network.Start(t, 1)
		_, err = a.Ping(t.Context(), network.NID(1), lnet.PingOptions{})
		must(t, err)
	})
}

func TestSimultaneousConnectsEndWithWorkingTraffic(t *testing.T) {
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		for range 10 {
			nodes, errs := [2]*lnet.Node{network.Start(t, 0), network.Start(t, 1)}, make(chan error)
			for i, node := range nodes {
				go func() {
					_, err := node.Ping(t.Context(), network.NID(1-i), lnet.PingOptions{})
					errs <- err
				}()
			}
			must(t, errors.Join(<-errs, <-errs, nodes[0].Close(t.Context()), nodes[1].Close(t.Context())))
		}
	})
}

func TestATimeoutSaysWhereConnectingStands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := testnet.Simulated(t, 1, 1).Start(t, 0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := a.Ping(ctx, nid.MustParse("10.0.0.99@o2ib"), lnet.PingOptions{})
		if stalled, ok := errors.AsType[*lnet.ConnError](err); !ok || stalled.Stage != lnd.StageAddress || !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
	})
}

func TestDiscoveryMergesAPeerOnBothSides(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		for primary, node := range map[nid.NID]*lnet.Node{railsA[0]: p.b, railsB[0]: p.a} {
			if peers := node.Peers(); len(peers) != 1 || peers[0].Primary != primary || len(peers[0].NIs) != 2 || !peers[0].MultiRail {
				t.Errorf("%v is known as %+v", primary, peers)
			}
		}
		p.site.Sim.RemoveDevice(railsA[0].Addr())
		time.Sleep(time.Second)
		if reply, err := p.b.Ping(t.Context(), railsA[1], lnet.PingOptions{}); err != nil || reply.NIs[0].Up || !reply.NIs[1].Up {
			t.Errorf("%+v, %v", reply, err)
		}
	})
}

func TestAllowChecksWhoConnects(t *testing.T) {
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		ranges, err := nid.ParseRanges(network.NID(0).String())
		must(t, err)
		network.Start(t, 1, func(c *lnet.Config) { c.Allow = ranges })
		for i, allowed := range map[int]bool{0: true, 2: false} {
			_, err := network.Start(t, i).Ping(t.Context(), network.NID(1), lnet.PingOptions{})
			if refused, _ := errors.AsType[*lnet.ConnError](err); (err == nil) != allowed || !allowed && refused.Stage != lnd.StageHandshake {
				t.Errorf("node %d: %v", i, err)
			}
		}
	})
}

func TestASecondNodeIsRefusedAndAProbeHarmsNothing(t *testing.T) {
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		first, server := network.Start(t, 0), network.Start(t, 1)
		_, err := first.Ping(t.Context(), network.NID(1), lnet.PingOptions{})
		must(t, err)
		if _, err := lnet.New(network.Config(0), network.Options()...); !errors.Is(err, lnet.ErrAddressInUse) {
			t.Errorf("a second node gave %v", err)
		}
		before := len(first.Connections())
		prober := lnet.NewProber(network.Config(0), network.Options()...)
		defer func() { must(t, prober.Close()) }()
		_, err = prober.Probe(t.Context(), network.NID(0), network.NID(1))
		if must(t, err); network.Net.Type == nid.TCP {
			user, err := lnet.NewUserProcess(network.Config(0))
			must(t, err)
			_, err = user.Ping(t.Context(), network.NID(1), lnet.PingOptions{})
			must(t, errors.Join(err, user.Close(t.Context())))
		}
		testnet.Eventually(t, "the server has only the first node's connections", func() bool { return len(server.Connections()) == before })
		if _, err = first.Ping(t.Context(), network.NID(1), lnet.PingOptions{}); err != nil || first.Connections()[0].LastFailure != "" {
			t.Errorf("the first node has %+v, %v", first.Connections(), err)
		}
		if _, err := prober.Probe(t.Context(), network.NID(0), network.NID(2)); err == nil {
			t.Error("a probe of nobody succeeded")
		}
	})
}

func TestParseNetworks(t *testing.T) {
	for text, want := range map[string]string{
		"tcp": "tcp/", "o2ib(ib0), tcp1(eth0,eth1)": "o2ib/ib0 tcp1/eth0 tcp1/eth1", "tcp0(eth0[0,1])[2-3],lo": "tcp/eth0",
		"": "", "tcp(": "", "tcp()": "", "ib(ib0)": "", "tcp(a)(b)": "", "tcp,,o2ib": "",
	} {
		interfaces, err := lnet.ParseNetworks(text)
		var got []string
		for _, i := range interfaces {
			got = append(got, fmt.Sprint(i.Net, "/", i.Name))
		}
		if strings.Join(got, " ") != want || (err != nil) != (want == "") {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

func FuzzParseNetworks(f *testing.F) {
	f.Add("o2ib(ib0[0]),tcp1(eth0,eth1)[1]")
	f.Fuzz(func(t *testing.T, text string) {
		interfaces, _ := lnet.ParseNetworks(text)
		for _, i := range interfaces {
			if strings.ContainsAny(i.Name, "(),") || i.Addr != (netip.Addr{}) {
				t.Errorf("%q gave %+v", text, i)
			}
		}
	})
}
