package o2ib_test

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/driver/dialing"
	"github.com/lnetd/lnetd/internal/driver/settings"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

func wantLimit(t *testing.T, node *lnet.Node, name string) {
	t.Helper()
	if !slices.ContainsFunc(node.Limits(), func(l lnet.LimitInfo) bool { return l.Name == name }) {
		t.Errorf("the limits reached are %+v, want %s", node.Limits(), name)
	}
}

// lossHost is a node that only hears of losses.
type lossHost struct {
	lnd.Host
	lost chan nid.NID
}

func (lossHost) Place(wire.Process, int) (int, lnd.Receiver) { return 0, nil }
func (lossHost) LimitReached(lnd.Limit, nid.NID)             {}
func (lossHost) Connected(wire.Process, uint64)              {}
func (h lossHost) Disconnected(to wire.Process, _ error)     { h.lost <- to.NID }

type owner chan error

func (o owner) Done(r lnd.Result, _ *lnd.Batch) { o <- r.Err }

func TestDeadPeersHoldUpNoHealthyDial(t *testing.T) {
	for conns, dead := range map[int]int{1: 3000, 3: 1000} {
		synctest.Test(t, func(t *testing.T) {
			const healthy = 8
			network := testnet.Simulated(t, 1, 1+healthy+dead/2) // the others have no address
			fabric, err := network.Open()
			must(t, err)
			host := lossHost{lost: make(chan nid.NID, 2*dead)}
			driver, err := o2ib.New(fabric, host, o2ib.Config{Common: settings.Common{NID: network.NID(0), ConnsPerPeer: conns}, SharedReceives: true})
			must(t, err)
			defer func() { must(t, driver.Close()) }()
			send := func(to nid.NID, result owner) *lnd.Message {
				hop := wire.Process{NID: to, PID: wire.DefaultPID}
				m := &lnd.Message{Hop: hop, Owner: result, Header: wire.Header{Type: wire.Put, Dst: hop, Src: wire.Process{NID: network.NID(0)}, Portal: 9}}
				must(t, driver.Send(m, nil))
				return m
			}
			failures, messages := make(owner, dead), make([]*lnd.Message, dead)
			for i := range messages {
				to := nid.FromAddr(netip.AddrFrom4([4]byte{10, 9, byte(i >> 8), byte(i)}), network.Net)
				if i%2 == 0 {
					network.Sim.SetSilent(network.Addr(1+healthy+i/2), true)
					to = network.NID(1 + healthy + i/2)
				}
				messages[i] = send(to, failures)
			}
			if pending := driver.Pending(messages[dead-1].Hop); pending == nil || !errors.Is(pending, dialing.ErrWaiting) {
				t.Errorf("the last dial is at %v, want it waiting for its turn", pending)
			}
			if !driver.Recall(messages[0]) {
				t.Error("the first message is not recalled, want it waiting")
			}
			for i := range healthy {
				network.Start(t, 1+i, transient)
				began, result := time.Now(), make(owner, 1)
				send(network.NID(1+i), result)
				if err := <-result; err != nil || time.Since(began) > 250*time.Millisecond {
					t.Errorf("a healthy peer's PUT gave %v after %v, want success within 250 ms", err, time.Since(began))
				}
				time.Sleep(time.Second)
			}
			time.Sleep(time.Minute)
			if len(failures) != dead-1 || len(host.lost) != dead {
				t.Errorf("%d messages failed and the host heard of %d peers, want %d and %d", len(failures), len(host.lost), dead-1, dead)
			}
		})
	}
}

func wantNoResources(t *testing.T, p *peer) {
	t.Helper()
	rejected, ok := errors.AsType[*rdma.RejectError](p.failure)
	if !ok {
		t.Fatalf("the connection has the failure %v, want a reject", p.failure)
	}
	if got, _ := wire.ParseReject(rejected.PrivateData); got.Reason != wire.RejectNoResources {
		t.Errorf("the reject is %+v, want NO_RESOURCES", got)
	}
}

func TestAPeerAndAnAddressHaveTheirShareOfConnections(t *testing.T) {
	run(t, "and get them back", func(t *testing.T, b *bed) {
		claim := func(i byte) func(*wire.IBMessage) {
			return func(m *wire.IBMessage) { m.Src.NID = nid.FromAddr(netip.AddrFrom4([4]byte{10, 9, 0, i}), b.Net) }
		}
		fill := func(i byte) {
			for range 256 {
				must(t, b.dial(claim(i)).failure)
			}
		}
		fill(1)
		wantNoResources(t, b.dial(claim(1)))
		wantLimit(t, b.node, "o2ib_peer_connections")
		must(t, b.dial(claim(1), func(m *wire.IBMessage) { m.Src.Incarnation++ }).failure) // a restart replaces them
		time.Sleep(time.Second)
		fill(2)
		fill(3)
		fill(4)
		for range 255 {
			must(t, b.dial(claim(5)).failure)
		}
		wantNoResources(t, b.dial(claim(6)))
		wantLimit(t, b.node, "o2ib_address_connections")
		must(t, pingFrom(t, b.Start(t, 2, transient), b.NID(1)))
	}, func(c *lnet.Config) { c.Interfaces[0].SharedReceives = true })
}

func TestOneAddressLeavesHandshakesToOthers(t *testing.T) {
	run(t, "and they end by their age", func(t *testing.T, b *bed) {
		for range 256 {
			b.Sim.DropNext(rdma.ConnectResponse)
			b.dial()
		}
		wantNoResources(t, b.dial())
		wantLimit(t, b.node, "o2ib_handshakes")
		must(t, pingFrom(t, b.Start(t, 2, transient), b.NID(1)))
		time.Sleep(13 * time.Second)
		must(t, b.dial().failure)
	}, func(c *lnet.Config) { c.Interfaces[0].SharedReceives = true })
}
