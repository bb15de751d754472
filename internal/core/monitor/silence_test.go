package monitor_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func TestASilentPathIsLeftWithinASecondAndKeptUntilThePathTimeout(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		for range 3 { // an outage must not make the next one slower
			p.Sink.Take()
			failed, _ := p.Burst(100, lnet.PutOptions{}, func() {
				testnet.Silence(p.Site, true, testnet.RailsB[0])
				time.Sleep(900 * time.Millisecond)
				if _, arrived := p.Sink.Take(); arrived < 100-8 {
					t.Errorf("%d PUTs have arrived, want all but the 8 that had left", arrived)
				}
				p.WantPaths(lnet.PathSilent, lnet.PathActive)
				p.WantSpread("while it is silent", map[nid.NID]int{testnet.RailsB[1]: 100})
				time.Sleep(2 * time.Second)
				testnet.Silence(p.Site, false, testnet.RailsB[0])
			})
			if s := p.A.Stats(); len(failed) > 0 || s.Failovers > 0 || len(s.Failures) > 0 {
				t.Errorf("%v\n%+v", failed, s)
			}
			time.Sleep(time.Second)
			p.WantSpread("when it is back", map[nid.NID]int{testnet.RailsB[0]: 50, testnet.RailsB[1]: 50})
		}
	})
}

func TestARepeatableTransferDoesNotCloseAConnectionThatOthersNeed(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		testnet.Silence(p.Site, true, testnet.RailsB[0])
		once := make(chan error, 1)
		pinned := testnet.Target(testnet.RailsB[0], 0)
		pinned.Source = testnet.RailsA[0]
		_, err := p.A.StartPut(pinned, nil, lnet.PutOptions{Ack: true}, func(e lnet.Event) { once <- e.Err })
		testnet.Must(t, err)
		failed, _ := p.Burst(100, lnet.PutOptions{Repeatable: true}, func() {
			time.Sleep(3 * time.Second)
			testnet.Silence(p.Site, false, testnet.RailsB[0])
		})
		if err := <-once; err != nil || len(failed) > 0 {
			t.Error(err, failed)
		}
	})
}

func TestASlowPeerIsNotSuspected(t *testing.T) {
	for name, slow := range map[string]func(*testnet.Pair){
		"it waits": func(p *testnet.Pair) {
			testnet.Must(p.T, p.B.AddFault(lnet.Fault{Rate: 1, Delay: 1500 * time.Millisecond}))
		},
		"it is far": func(p *testnet.Pair) { p.Site.Sim.SetFaults(rdmasim.Faults{Delay: 150 * time.Millisecond}) },
		"it is busy": func(p *testnet.Pair) {
			testnet.Must(p.T, p.B.AddFault(lnet.Fault{Portals: []uint32{testnet.Portal}, Rate: 1, Delay: time.Second}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
				slow(p)
				failed, _ := p.Burst(200, lnet.PutOptions{Repeatable: true}, func() {})
				if s := p.A.Stats(); len(failed) > 0 || s.Resends > 0 || s.Failovers > 0 {
					t.Errorf("%v\n%+v", failed, s)
				}
			})
		})
	}
}

// call makes an RPC: a PUT that b answers with another.
func call(t *testing.T, p *testnet.Pair, o lnet.PutOptions) error {
	reply, events := testnet.Attach(t, p.A, 5, lnet.MD{Buffer: make([]byte, 1), Put: true, Threshold: 1, Timeout: time.Minute})
	o.Answers = []lnet.Handle{reply}
	if err := p.A.Put(t.Context(), testnet.Target(p.To, 6), nil, o); err != nil {
		p.A.Cancel(reply)
		<-events
		return err
	}
	return (<-events).Err
}

func serveCalls(t *testing.T, p *testnet.Pair) {
	_, err := p.B.Attach(testnet.Portal, lnet.Match{Bits: 6}, lnet.MD{Buffer: make([]byte, 1), Put: true}, func(e lnet.Event) {
		if e.Kind != lnet.EventPut {
			return
		}
		if _, err := p.B.StartPut(e.ReplyTo(testnet.Portal, 5), nil, lnet.PutOptions{}, testnet.Ignore); err != nil {
			t.Error(err)
		}
	})
	testnet.Must(t, err)
}

func TestAnRPCLosesUnderASecondInAFrozenRouter(t *testing.T) {
	for name, change := range map[string]func(testnet.Routed){
		"equal routes": func(testnet.Routed) {},
		"only the answers take it": func(r testnet.Routed) {
			testnet.Reconfigure(r.T, r.A, func(c *lnet.Config) { c.Routes[0].Priority = 1 })
			testnet.Reconfigure(r.T, r.B, func(c *lnet.Config) { c.Routes[1].Priority = 1 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
				change(r)
				serveCalls(t, r.Pair)
				time.Sleep(3 * time.Second)
				testnet.Silence(r.Site, true, testnet.RouterNIDs[0]...)
				began, lost := time.Now(), 0
				for range 10 {
					err := call(t, r.Pair, lnet.PutOptions{CallerRetries: true})
					if errors.Is(err, lnet.ErrPathLost) {
						lost++
					} else {
						testnet.Must(t, err)
					}
				}
				if took := time.Since(began); lost != 1 || took > 1100*time.Millisecond {
					t.Errorf("ten RPCs took %v, and %d were lost", took, lost)
				}
			})
		})
	}
}

func TestWaitingForADeadNodeCostsItsRoutersFewPings(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		testnet.Must(t, r.B.Close(t.Context()))
		synctest.Wait()
		before := r.Routers[0].Stats().Received.Get + r.Routers[1].Stats().Received.Get
		if err := r.Put(lnet.PutOptions{}); !errors.Is(err, lnet.ErrTimeout) {
			t.Error(err)
		}
		if got := r.Routers[0].Stats().Received.Get + r.Routers[1].Stats().Received.Get - before; got > 100 {
			t.Errorf("%d pings in 50 s, want at most one a second for each router", got)
		}
	})
}

func pathOf(r *testnet.Rig, id nid.NID) lnet.PathState {
	conns := r.Connections()
	return conns[slices.IndexFunc(conns, func(c lnet.ConnectionInfo) bool { return c.Peer.NID == id })].Path
}

func TestASilentRailIsSuspectedAndAtThePathTimeoutClosed(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		put := r.Send(peer0, acked)
		testnet.Sleep(500 * time.Millisecond)
		testnet.Want(t, "the path after 0.5 s", pathOf(r, peer0), lnet.PathActive)
		testnet.Sleep(400 * time.Millisecond)
		testnet.Want(t, "after 0.9 s", pathOf(r, peer0), lnet.PathSilent)
		testnet.Sleep(3900 * time.Millisecond)
		testnet.Want(t, "resets before the path timeout", len(r.Resets(peer0)), 0)
		testnet.Sleep(500 * time.Millisecond)
		testnet.WantErr(t, "the PUT after it", put.Err(), lnet.ErrTimeout, lnet.ErrPathLost, lnet.ErrUncertain)
		testnet.Want(t, "lines in the log", r.Logged("a path is silent"), 1)
		testnet.Want(t, "the pings of the other rail are few", len(r.Pings(peer1)) <= 4, true)
	})
}

func TestASilentRailGetsHalfThePathTimeoutFromWhenAnotherAnswers(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0, peer1)
		r.SendTo(lnet.Target{NID: peer0, Portal: testnet.Portal, Source: own0}, 0, acked)
		testnet.Sleep(10 * time.Second)
		testnet.Want(t, "the path while both are silent", pathOf(r, peer0), lnet.PathActive)
		r.Set(testnet.Answers, peer1)
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "resets 2 s after the other has answered", len(r.Resets(peer0)), 0)
		testnet.Sleep(time.Second)
		testnet.Want(t, "resets a second later", len(r.Resets(peer0)), 1)
	})
}

func TestAPeerThatIsSlowToAnswerARequestKeepsItsRail(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.AnswersPings, peer0)
		r.Send(peer0, acked)
		testnet.Sleep(20 * time.Second)
		testnet.WantList(t, "resets, lines on silence, and pings of the other rail", []int{len(r.Resets(peer0)), r.Logged("silent"), len(r.Pings(peer1))}, 0, 0, 0)
		if pings := len(r.Pings(peer0)); pings < 15 || pings > 30 {
			t.Errorf("%d pings in 20 s, want a little more than one a second", pings)
		}
	})
}

func TestOnTCPSilenceMustOutlastARetransmission(t *testing.T) {
	rails := testnet.NIDs("10.0.0.2@tcp", "10.0.1.2@tcp1")
	for acknowledged, want := range map[bool]time.Duration{false: 800 * time.Millisecond, true: 3200 * time.Millisecond} {
		testnet.OnRig(t, testnet.NIDs("10.0.0.1@tcp", "10.0.1.1@tcp1"), func(t *testing.T, r *testnet.Rig) {
			r.Connect(rails...)
			r.AcksKeepAlives.Store(acknowledged)
			r.Set(testnet.Swallows, rails[0])
			r.SendTo(lnet.Target{NID: rails[0], Portal: testnet.Portal, Source: r.NIDs()[0]}, 0, acked)
			testnet.Sleep(want - 100*time.Millisecond)
			testnet.Want(t, "the path just before its time", pathOf(r, rails[0]), lnet.PathActive)
			testnet.Sleep(250 * time.Millisecond)
			testnet.Want(t, "just after it", pathOf(r, rails[0]), lnet.PathSilent)
		}, testnet.NoDiscovery, func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: rails[0], Others: rails[1:]}} })
	}
}

func TestASiblingThatIsLostIsNoWitness(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer1)
		r.Break(peer1)
		testnet.Sleep(40 * time.Second)
		r.Forget()
		r.Set(testnet.Swallows, peer0)
		r.Send(peer0, acked)
		testnet.Sleep(10 * time.Second)
		testnet.WantList(t, "pings of the lost rail, and resets of the silent one", []int{len(r.Pings(peer1)), len(r.Resets(peer0))}, 0, 0)
		testnet.Want(t, "lines that call it silent", r.Logged("is silent"), 0)
	})
}

func TestOnlySoManySiblingsAreAskedToWitness(t *testing.T) {
	var rails []nid.NID
	for i := range 12 {
		rails = append(rails, nid.MustParse(fmt.Sprintf("10.0.0.%d@o2ib", 100+i)))
	}
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Connect(rails...)
		r.Set(testnet.Swallows, rails...)
		r.SendTo(lnet.Target{NID: rails[0], Portal: testnet.Portal, Source: own0}, 0, acked)
		testnet.Sleep(450 * time.Millisecond)
		pinged := slices.DeleteFunc(rails[1:], func(id nid.NID) bool { return len(r.Pings(id)) == 0 })
		testnet.Want(t, "siblings that are pinged", len(pinged), 8)
	}, testnet.NoDiscovery, func(c *lnet.Config) {
		c.Peers = []lnet.PeerConfig{{Primary: rails[0], Others: slices.Clone(rails[1:])}}
	})
}
