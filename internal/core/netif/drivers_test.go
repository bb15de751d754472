package netif_test

import (
	"slices"
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func onNextNet(id nid.NID) nid.NID {
	return nid.FromAddr(id.Addr(), nid.Net{Type: id.Net().Type, Num: id.Net().Num + 1})
}

func withSecondNet(c *lnet.Config) {
	second := c.Interfaces[0]
	second.Net.Num++
	c.Interfaces = append(c.Interfaces, second)
}

func TestNetsShareAnAddress(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Network) {
		a, b := n.Start(t, 0, withSecondNet), n.Start(t, 1, withSecondNet)
		ping := func(from *lnet.Node, source, to nid.NID) error {
			_, err := from.Ping(t.Context(), to, lnet.PingOptions{Source: source})
			return err
		}
		testnet.Must(t, ping(a, n.NID(0), n.NID(1)))
		testnet.Must(t, ping(a, onNextNet(n.NID(0)), onNextNet(n.NID(1))))

		// The listener outlives the interface that opened it.
		testnet.Must(t, b.ChangeSettings(func(c *lnet.Config) error {
			c.Interfaces = c.Interfaces[1:]
			return nil
		}))
		late := n.Start(t, 2, withSecondNet)
		testnet.Must(t, ping(late, onNextNet(n.NID(2)), onNextNet(n.NID(1))))
		if ping(late, n.NID(2), n.NID(1)) == nil {
			t.Error("a NID that was deleted answers")
		}
	})
}

func TestBulkConnectionsTakeTheirOwnPort(t *testing.T) {
	n, port := testnet.TCP(t), testnet.FreePort(t)
	withBulkPort := func(c *lnet.Config) { c.AcceptPortBulk = port }
	a := n.Start(t, 0, withBulkPort)
	n.Start(t, 1, withBulkPort)
	_, err := a.Ping(t.Context(), n.NID(1), lnet.PingOptions{})
	testnet.Must(t, err)
	testnet.Eventually(t, "all three connections are up", func() bool {
		return len(slices.DeleteFunc(a.Connections(), func(c lnet.ConnectionInfo) bool { return c.State != "established" })) == 3
	})
	for _, c := range a.Connections() {
		if atBulkPort := c.TCP.RemotePort == port; c.Active && atBulkPort == (c.Type == "control") {
			t.Errorf("the %s connection goes to port %d, and the bulk port is %d", c.Type, c.TCP.RemotePort, port)
		}
	}
}
