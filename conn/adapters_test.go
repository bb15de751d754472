package conn_test

import (
	"errors"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/rdma"
)

func TestAnUnconfirmedAcceptEndsWithoutAReject(t *testing.T) {
	for name, wait := range map[string]func(*bed){
		"at its deadline": func(*bed) { pass(13 * time.Second) },
		"at a shutdown":   func(b *bed) { must(b.t, b.server.Close()) },
	} {
		simulate(t, name, func(t *testing.T, b *bed) {
			b.Sim.LoseRTUs()
			active := newUser()
			b.dial(active)
			<-active.established
			wait(b)
			<-active.closed
			if event, ok := errors.AsType[rdma.CMEvent](active.failure); !ok || event.Type != rdma.Disconnected {
				t.Errorf("the established side saw %v, want DISCONNECTED: a reject crashes Lustre 2.15", active.failure)
			}
			<-(<-b.acceptor.accepted).destroyed
		})
	}
}

func TestAnIWARPHandshakeHoldsUpNoOther(t *testing.T) {
	for name, sicken := range map[string]func(*bed) (cure func()){
		"a silent host, for which a connect waits": func(b *bed) func() {
			b.Sim.SetSilent(b.Addr(2), true)
			return func() {}
		},
		"a frozen program, for which a destroy waits": func(b *bed) func() {
			gate, frozen := make(chan struct{}), &acceptor{accepted: make(chan *user, 1)}
			frozen.prepareWith(func(u *user) { u.gate = gate })
			must(b.t, newManager(b.t, b.Network).Listen(netip.AddrPortFrom(b.Addr(2), port), rdma.DefaultPath(), frozen))
			return func() { close(gate) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, sick := newBed(t, testnet.Family(t, rdmasim.IWARP)), newUser()
				defer sicken(b)()
				stuck := b.dialTo(netip.AddrPortFrom(b.Addr(2), port), sick)
				wantHealthy := func(when string) {
					began, u := time.Now(), newUser()
					c := b.dial(u)
					<-u.established
					c.Fail(errAbort)
					<-u.destroyed
					if took := time.Since(began); took > time.Second {
						t.Errorf("%s, a healthy connection's life took %v, want no wait", when, took)
					}
				}
				pass(time.Second)
				wantHealthy("beside the sick one")
				stuck.Fail(errAbort)
				pass(time.Millisecond)
				wantHealthy("after the sick one's abort")
				pass(11 * time.Second)
				if !isClosed(sick.destroyed) {
					t.Error("the sick connection is still there 11 s after its abort, want it destroyed")
				}
			})
		})
	}
}

func TestAConnectIsInterruptedEvenAfterAnEventHasOvertakenIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, u := newBed(t, testnet.Family(t, rdmasim.IWARP)), newUser()
		b.Sim.SetSilent(b.Addr(2), true)
		c := b.dialTo(netip.AddrPortFrom(b.Addr(2), port), u)
		pass(time.Second)
		b.Sim.Inject(c.Local().Addr(), rdma.CMEvent{Type: rdma.Established})
		<-u.established
		began := time.Now()
		c.Fail(errAbort)
		<-u.destroyed
		if took := time.Since(began); took > time.Second {
			t.Errorf("the connection took %v to end, want no wait for TCP", took)
		}
	})
}

func TestAPathIsSetOnEveryID(t *testing.T) {
	simulate(t, "listener, dial and accept", func(t *testing.T, b *bed) {
		want := rdma.Path{TOS: 104, HasTOS: true, Retries: 7}
		fabric, err := b.Open()
		must(t, err)
		m := conn.NewManager(fabric, conn.Config{})
		defer func() { must(t, m.Close()) }()
		self, u := netip.AddrPortFrom(b.Addr(2), port), newUser()
		must(t, m.Listen(self, want, b.acceptor))
		_, err = m.Dial(self.Addr(), self, want, u)
		must(t, err)
		<-u.established
		if got := b.Sim.Paths(self.Addr()); len(got) != 3 || got[0] != want || got[1] != want || got[2] != want {
			t.Errorf("the ids have the paths %+v, want three with %+v", got, want)
		}
	})
}
