package engine_test

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

func TestAPutToTheNodeItselfCanBeCanceled(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true})
		var canceled atomic.Pointer[error]
		_, err := r.StartPut(testnet.Target(own0, 0), nil, lnet.PutOptions{}, func(lnet.Event) {
			// The loopback driver is busy with this handler, so the next PUT stays in its queue.
			queued, _ := r.StartPut(testnet.Target(own0, 0), nil, lnet.PutOptions{}, func(e lnet.Event) { canceled.Store(&e.Err) })
			r.Cancel(queued)
		})
		testnet.Must(t, err)
		r.Settle()
		testnet.WantErr(t, "the second PUT", *canceled.Load(), lnet.ErrCanceled)
	})
}

func TestOnlyAPingFromItsOwnNetDialsTheNodeItself(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("a node dials itself only from a privileged port")
	}
	network := testnet.TCP(t)
	self := network.NID(0)
	onOtherNet := nid.FromAddr(self.Addr(), nid.MustParse("127.0.0.1@tcp1").Net())
	node := network.Start(t, 0, func(c *lnet.Config) { c.Interfaces = append(c.Interfaces, lnet.InterfaceOf(onOtherNet)) })
	ping := func(source nid.NID) {
		_, err := node.Ping(t.Context(), self, lnet.PingOptions{Source: source})
		testnet.Must(t, err)
	}
	ping(onOtherNet)
	testnet.Must(t, node.Put(t.Context(), testnet.Target(self, 0), nil, lnet.PutOptions{}))
	testnet.Want(t, "connections after a PUT, and a ping from another net", len(node.Connections()), 0)
	for _, source := range []nid.NID{self, {}} {
		node.ResetStats()
		ping(source)
		testnet.Want(t, fmt.Sprint("a ping from ", source, " has crossed the interface"), node.Interfaces()[1].Traffic.Received.Total() > 0, true)
	}
}

func TestANodeThatMayNotOrCannotDialItselfUsesLoopback(t *testing.T) {
	elsewhere, err := nid.ParseRanges("192.0.2.*@tcp")
	testnet.Must(t, err)
	for name, change := range map[string]func(*lnet.Config){
		"transient":   testnet.Transient,
		"not allowed": func(c *lnet.Config) { c.Allow = elsewhere },
		"no listener": func(c *lnet.Config) { c.Accept = tcp.AcceptNone },
	} {
		network := testnet.TCP(t)
		node := network.Start(t, 0, change)
		_, err := node.Ping(t.Context(), network.NID(0), lnet.PingOptions{})
		testnet.WantErr(t, name+": the ping", err)
		testnet.Want(t, name+": connections", len(node.Connections()), 0)
	}
}

func TestAFaultOfLoopbackIsNotResent(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{}, lnet.MD{Put: true})
		_, err := r.StartPut(testnet.Target(own0, 0), nil, lnet.PutOptions{}, func(lnet.Event) {
			_, _ = r.StartPut(testnet.Target(own0, 0), nil, lnet.PutOptions{Timeout: time.Millisecond}, testnet.Ignore)
		})
		testnet.Must(t, err)
		testnet.Sleep(time.Second)
		testnet.WantList(t, "PUTs that arrived, and resends", []int{len(inbox.Events()), int(r.Stats().Resends)}, 2, 0)
	})
}

// Nothing would ever finish a message that it took, and Close waits for all.
func TestLoopbackTakesNoMessageOnceItIsClosed(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.Close(t.Context()))
		err := monitor.Of(r.Node).Engine.Loopback.Driver.Send(new(lnd.Message), nil)
		testnet.WantErr(t, "the send", err, lnet.ErrClosed)
	})
}
