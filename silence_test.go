package lnet_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func silence(site *testnet.Site, silent bool, nids ...nid.NID) {
	for _, id := range nids {
		site.Sim.SetSilent(id.Addr(), silent)
	}
}

func TestASilentPathIsLeftWithinASecondAndKeptUntilThePathTimeout(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		for range 3 { // an outage must not make the next one slower
			p.sink.take()
			failed, _ := p.burst(100, lnet.PutOptions{}, func() {
				silence(p.site, true, railsB[0])
				time.Sleep(900 * time.Millisecond)
				if _, arrived := p.sink.take(); arrived < 100-8 {
					t.Errorf("%d PUTs have arrived, want all but the 8 that had left", arrived)
				}
				p.wantPaths(lnet.PathSilent, lnet.PathActive)
				p.wantSpread("while it is silent", map[nid.NID]int{railsB[1]: 100})
				time.Sleep(2 * time.Second)
				silence(p.site, false, railsB[0])
			})
			if s := p.a.Stats(); len(failed) > 0 || s.Failovers > 0 || len(s.Failures) > 0 {
				t.Errorf("%v\n%+v", failed, s)
			}
			time.Sleep(time.Second)
			p.wantSpread("when it is back", map[nid.NID]int{railsB[0]: 50, railsB[1]: 50})
		}
	})
}

func TestARepeatableTransferDoesNotCloseAConnectionThatOthersNeed(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		silence(p.site, true, railsB[0])
		once := make(chan error, 1)
		pinned := target(railsB[0], 0)
		pinned.Source = railsA[0]
		_, err := p.a.StartPut(pinned, nil, lnet.PutOptions{Ack: true}, func(e lnet.Event) { once <- e.Err })
		must(t, err)
		failed, _ := p.burst(100, lnet.PutOptions{Repeatable: true}, func() {
			time.Sleep(3 * time.Second)
			silence(p.site, false, railsB[0])
		})
		if err := <-once; err != nil || len(failed) > 0 {
			t.Error(err, failed)
		}
	})
}

func TestASlowPeerIsNotSuspected(t *testing.T) {
	for name, slow := range map[string]func(*pair){
		"it waits":  func(p *pair) { must(p.t, p.b.AddFault(lnet.Fault{Rate: 1, Delay: 1500 * time.Millisecond})) },
		"it is far": func(p *pair) { p.site.Sim.SetFaults(rdmasim.Faults{Delay: 150 * time.Millisecond}) },
		"it is busy": func(p *pair) {
			must(p.t, p.b.AddFault(lnet.Fault{Portals: []uint32{portal}, Rate: 1, Delay: time.Second}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			twoRails(t, func(t *testing.T, p *pair) {
				slow(p)
				failed, _ := p.burst(200, lnet.PutOptions{Repeatable: true}, func() {})
				if s := p.a.Stats(); len(failed) > 0 || s.Resends > 0 || s.Failovers > 0 {
					t.Errorf("%v\n%+v", failed, s)
				}
			})
		})
	}
}

// call makes an RPC: a PUT that b answers with another.
func (p *pair) call(o lnet.PutOptions) error {
	reply, events := attach(p.t, p.a, 5, lnet.MD{Buffer: make([]byte, 1), Put: true, Threshold: 1, Timeout: time.Minute})
	o.Answers = []lnet.Handle{reply}
	if err := p.a.Put(p.t.Context(), target(p.to, 6), nil, o); err != nil {
		p.a.Cancel(reply)
		<-events
		return err
	}
	return (<-events).Err
}

func (p *pair) serveCalls() {
	_, err := p.b.Attach(portal, lnet.Match{Bits: 6}, lnet.MD{Buffer: make([]byte, 1), Put: true}, func(e lnet.Event) {
		if e.Kind != lnet.EventPut {
			return
		}
		if _, err := p.b.StartPut(e.ReplyTo(portal, 5), nil, lnet.PutOptions{}, ignore); err != nil {
			p.t.Error(err)
		}
	})
	must(p.t, err)
}

func TestAnRPCLosesUnderASecondInAFrozenRouter(t *testing.T) {
	for name, change := range map[string]func(routed){
		"equal routes": func(routed) {},
		"only the answers take it": func(r routed) {
			reconfigure(r.t, r.a, func(c *lnet.Config) { c.Routes[0].Priority = 1 })
			reconfigure(r.t, r.b, func(c *lnet.Config) { c.Routes[1].Priority = 1 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			behindRouters(t, 2, func(t *testing.T, r routed) {
				change(r)
				r.serveCalls()
				time.Sleep(3 * time.Second)
				silence(r.site, true, routerNIDs[0]...)
				began, lost := time.Now(), 0
				for range 10 {
					err := r.call(lnet.PutOptions{CallerRetries: true})
					if errors.Is(err, lnet.ErrPathLost) {
						lost++
					} else {
						must(t, err)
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
	behindRouters(t, 2, func(t *testing.T, r routed) {
		must(t, r.b.Close(t.Context()))
		synctest.Wait()
		before := r.routers[0].Stats().Received.Get + r.routers[1].Stats().Received.Get
		if err := r.put(lnet.PutOptions{}); !errors.Is(err, lnet.ErrTimeout) {
			t.Error(err)
		}
		if got := r.routers[0].Stats().Received.Get + r.routers[1].Stats().Received.Get - before; got > 100 {
			t.Errorf("%d pings in 50 s, want at most one a second for each router", got)
		}
	})
}
