package testnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// Portal is the one that tests use.
const Portal = 7

// Latency is the longest delay of a simulated event or work request.
const Latency = 200 * time.Microsecond

// The NIDs of the usual networks: two nodes with two rails each, or two nets with routers between them.
var (
	RailsA = NIDs("10.0.0.1@o2ib", "10.0.1.1@o2ib1")
	RailsB = NIDs("10.0.0.2@o2ib", "10.0.1.2@o2ib1")

	NearEnd    = RailsA[0]
	FarEnd     = RailsB[1]
	Near       = NearEnd.Net()
	Far        = FarEnd.Net()
	RouterNIDs = [][]nid.NID{NIDs("10.0.0.101@o2ib", "10.0.1.101@o2ib1"), NIDs("10.0.0.102@o2ib", "10.0.1.102@o2ib1")}
)

// WithWorld replaces a node's clock and randomness.
func WithWorld(w sched.World) lnet.Option { return func(e *netif.Env) { e.World = w } }

// Ignore is a handler that does nothing.
func Ignore(lnet.Event) {}

// Attach offers md under the given match bits, and returns its events.
func Attach(tb testing.TB, node *lnet.Node, bits uint64, md lnet.MD) (lnet.Handle, <-chan lnet.Event) {
	tb.Helper()
	events := make(chan lnet.Event, 64)
	h, err := node.Attach(Portal, lnet.Match{Bits: bits}, md, func(e lnet.Event) { events <- e })
	Must(tb, err)
	return h, events
}

// Target addresses [Portal] of a NID.
func Target(to nid.NID, bits uint64) lnet.Target {
	return lnet.Target{NID: to, Portal: Portal, MatchBits: bits}
}

// Move carries one message between local, a buffer of a, and remote, a buffer of b.
func Move(t *testing.T, a, b *lnet.Node, op string, local, remote []byte, message int) error {
	t.Helper()
	source, sink := remote, local
	if op == "put" {
		source, sink = local, remote
	}
	Fill(source, message)
	_, events := Attach(t, b, uint64(message), lnet.MD{Buffer: remote, Put: true, Get: true, Threshold: 1})
	to, length, err := Target(b.NIDs()[0], uint64(message)), len(local), error(nil)
	if op == "put" {
		err = a.Put(t.Context(), to, local, lnet.PutOptions{Ack: true})
	} else {
		length, err = a.Get(t.Context(), to, local, lnet.GetOptions{Exact: op == "exact get"})
	}
	if err != nil {
		return err
	}
	if e := <-events; e.Err != nil || !e.Last || len(e.Data) != len(local) || length != len(local) {
		return fmt.Errorf("%d bytes here, %d there, last %v: %w", length, len(e.Data), e.Last, e.Err)
	}
	if !bytes.Equal(sink, source) || len(sink) > 1 && bytes.Count(sink, []byte{0}) == len(sink) {
		return errors.New("wrong bytes")
	}
	return nil
}

// Lone starts a node that has only 0@lo.
func Lone(t *testing.T) *lnet.Node {
	t.Helper()
	node, err := lnet.New(lnet.Config{})
	Must(t, err)
	t.Cleanup(func() { Must(t, node.Close(context.Background())) })
	return node
}

// NIDPattern parses a pattern of NIDs.
func NIDPattern(s string) nid.Pattern {
	p, err := nid.ParsePattern(s)
	if err != nil {
		panic(err)
	}
	return p
}

// Rules is a change that sets the selection rules.
func Rules(list ...lnet.Rule) func(*lnet.Config) { return func(c *lnet.Config) { c.Rules = list } }

// Reconfigure applies a change to a running node.
func Reconfigure(t *testing.T, node *lnet.Node, change func(*lnet.Config)) {
	t.Helper()
	Must(t, node.Reconfigure(func(c *lnet.Config) error { change(c); return nil }))
}

// NoDiscovery is a change that turns discovery off.
func NoDiscovery(c *lnet.Config) { c.Tunables.Discovery = false }

// Transient is a change that makes a transient node, which discovers nobody.
func Transient(c *lnet.Config) { c.Transient = true }

// NumberedNID returns the ith of many NIDs that no node has.
func NumberedNID(i int) nid.NID {
	return nid.MustParse(fmt.Sprintf("10.9.%d.%d@o2ib", i/250, 1+i%250))
}

// SendMany starts PUTs that nobody waits for.
func SendMany(t *testing.T, from *lnet.Node, to nid.NID, count, size int) {
	t.Helper()
	data := make([]byte, size)
	for range count {
		_, err := from.StartPut(Target(to, 0), data, lnet.PutOptions{}, Ignore)
		Must(t, err)
	}
}

// HasReached reports whether a node has reached the limit with a name.
func HasReached(node *lnet.Node, limit string) bool {
	return slices.ContainsFunc(node.Limits(), func(l lnet.LimitInfo) bool { return l.Name == limit })
}

// Silence has the devices of some NIDs pass no packets, or pass them again.
func Silence(site *Site, silent bool, nids ...nid.NID) {
	for _, id := range nids {
		site.Sim.SetSilent(id.Addr(), silent)
	}
}

// DeafTo has a node keep the messages of one type that it receives, with their credits, for longer than any test.
func DeafTo(t *testing.T, node *lnet.Node, kind wire.Type, from nid.NID) {
	t.Helper()
	Must(t, node.AddFault(lnet.Fault{Source: NIDPattern(from.String()), Types: []wire.Type{kind}, Rate: 1, Delay: time.Hour}))
}

// TransferOps are the ways in which [Move] can carry a message.
var TransferOps = []string{"put", "get", "exact get"}

// StartPartitioned starts node i with so many partitions, and connections to each peer.
func (n *Network) StartPartitioned(t *testing.T, i, partitions, connections int) *lnet.Node {
	t.Helper()
	config := n.Config(i)
	config.Interfaces[0].ConnsPerPeer = connections
	node, err := lnet.New(config, append(n.Options(), lnet.WithPartitions(partitions))...)
	Must(t, err)
	t.Cleanup(func() { Must(t, node.Close(context.Background())) })
	return node
}
