package lnet_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestBadArgumentsAreRefused(t *testing.T) {
	node, to := testnet.Lone(t), testnet.Target(nid.Loopback(), 0)
	crash := make([]byte, 160) // a brw request with no direction
	copy(crash, "\x0d\xf0\xb0\xee\x01\x00\x00\x00\x0c")
	_, noHandler := node.StartPut(to, nil, lnet.PutOptions{}, nil)
	_, noOperation := node.Attach(testnet.Portal, lnet.Match{}, lnet.MD{}, testnet.Ignore)
	for want, err := range map[string]error{
		"1 MiB":        node.Put(t.Context(), to, make([]byte, lnet.MTU+1), lnet.PutOptions{}),
		"portal 0":     node.Put(t.Context(), lnet.Target{NID: to.NID}, nil, lnet.PutOptions{}),
		"portal 64":    node.SetLazy(64, true),
		"no NID":       node.Put(t.Context(), lnet.Target{Portal: 1}, nil, lnet.PutOptions{}),
		"no interface": node.Put(t.Context(), testnet.Target(nid.MustParse("192.0.2.1@o2ib"), 0), nil, lnet.PutOptions{}),
		"can crash":    node.Put(t.Context(), lnet.Target{NID: to.NID, Portal: 50}, crash, lnet.PutOptions{}),
		"handler":      noHandler,
		"neither":      noOperation,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestLostPeerFailsWaitersAtOnceAndTrafficResumes(t *testing.T) {
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		a, b := network.Start(t, 0), network.Start(t, 1)
		failed := make(chan error, 1)
		_, err := a.StartGet(testnet.Target(network.NID(1), 1), nil, lnet.GetOptions{Timeout: time.Hour}, func(e lnet.Event) { failed <- e.Err })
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

func TestMoreRouterBuffersThanAPoolCanCountAreRefused(t *testing.T) {
	if err := (lnet.Config{Buffers: lnet.Buffers{Small: 1 << 32}}).Check(); err == nil || !strings.Contains(err.Error(), "router buffers") {
		t.Errorf("got %v, want an error that names the router buffers", err)
	}
}
