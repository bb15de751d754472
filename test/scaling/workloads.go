package main

import (
	"errors"
	"log"
	"slices"

	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const (
	maxFlows    = lnet.MaxPartitions / 2 // a forwarded flow has two peers
	portal      = 10
	payloadSize = 160
	window      = 8 // the messages that a flow has in flight: the default peer_credits
	ownHost     = 1
	firstPeer   = 2
)

// flow moves a few messages on the caller's goroutine, and returns how many.
type flow func() (messages int)

// rig is flows that go through one node, and how to close all that they use.
type rig struct {
	flows []flow
	close func()
}

// workload is a kind of traffic.
type workload struct {
	name  string
	build func(flows, partitions int) rig

	// The targets: the instructions for a message if they are judged, and how often it takes a lock that flows share.
	maxInstructions, maxSharedTakes float64
	// flows is how many run when sharing is measured, if more than two.
	flows int
}

// spread builds the workload with enough partitions for each peer to have its own.
func (w workload) spread(flows int) rig { return w.build(flows, 2*flows) }

// freeWorkloads run on the [freeDriver], with default credits.
var freeWorkloads = []workload{
	{name: "send", build: sending(1), maxInstructions: 1600},
	{name: "receive", build: receiving(false), maxInstructions: 1100},
	{name: "forward", build: forwarding(false), maxInstructions: 3500},
	{name: "selftest", build: selftesting},
	{name: "64 senders", build: sending(1), flows: 64},
	{name: "one portal", build: receiving(true), maxSharedTakes: 1},
	{name: "one server", build: forwarding(true), maxSharedTakes: 4},
}

// timedWorkloads leaves out those that differ from another only in their number of flows.
func timedWorkloads() []workload {
	return slices.DeleteFunc(slices.Clone(freeWorkloads), func(w workload) bool { return w.flows > 0 })
}

// fewPeers and manyPeers show how the cost of a message grows with the peer table.
var (
	fewPeers  = workload{name: "100 peers", build: sending(100)}
	manyPeers = workload{name: "10,000 peers", build: sending(10_000)}
)

func interfaceAt(net, host int) lnet.Interface { return lnet.InterfaceOf(address(net, host)) }

func configOf(interfaces ...lnet.Interface) lnet.Config { return lnet.Config{Interfaces: interfaces} }

// checkEvent ends the benchmark if an operation has failed, unless its node was closing.
func checkEvent(e lnet.Event) { checkUnlessClosed(e.Err) }

func checkUnlessClosed(err error) {
	if err != nil && !errors.Is(err, lnet.ErrClosed) {
		check(err)
	}
}

// sending has the node send PUTs, and receive their ACKs. Each flow has so many peers, and takes them in turn.
func sending(peers int) func(flows, partitions int) rig {
	return func(flows, partitions int) rig {
		node := newFreeNode(configOf(interfaceAt(0, ownHost)), partitions)
		r := rig{close: func() { closeNow(node.Node) }}
		for i := range flows {
			conns, next, payload := make([]*connection, peers), 0, make([]byte, payloadSize)
			for j := range conns {
				conns[j] = node.connect(address(0, firstPeer+i*peers+j))
			}
			r.flows = append(r.flows, func() int {
				next = (next + 1) % peers
				return conns[next].put(node.Node, payload, max(window/peers, 1))
			})
		}
		return r
	}
}

// put has the node send count PUTs to the connection's peer, which acknowledges them.
func (c *connection) put(node *lnet.Node, payload []byte, count int) (messages int) {
	target, ack := lnet.Target{NID: c.peer.NID, Portal: portal}, &c.header
	ack.Dst, ack.Src, ack.Type, ack.Count = c.self, c.peer, wire.Ack, payloadSize
	for range count {
		_, err := node.StartPut(target, payload, lnet.PutOptions{Ack: true}, checkEvent)
		check(err)
	}
	for m := c.take(); m != nil; m = c.take() {
		ack.Handle = m.Header.Handle
		m.Owner.Done(lnd.Result{}, nil)
		c.deliver(nil)
		messages += 2
	}
	return messages
}

// attachSink attaches a buffer that takes any number of PUTs with the given match bits.
func attachSink(node *lnet.Node, bits, size int) {
	md := lnet.MD{Buffer: make([]byte, size), Put: true, RemoteOffset: true}
	must(node.Attach(portal, lnet.Match{Bits: uint64(bits)}, md, checkEvent))
}

// receiving has the node receive PUTs from one peer for each flow, and send their ACKs. With oneBuffer, all write to the same.
func receiving(oneBuffer bool) func(flows, partitions int) rig {
	return func(flows, partitions int) rig {
		node := newFreeNode(configOf(interfaceAt(0, ownHost)), partitions)
		r := rig{close: func() { closeNow(node.Node) }}
		for i := range flows {
			c := node.connect(address(0, firstPeer+i))
			c.header = wire.Header{Dst: c.self, Src: c.peer, Type: wire.Put, Length: payloadSize, Portal: portal}
			if i == 0 || !oneBuffer {
				attachSink(node.Node, i, 4096) // larger than the payload, so that two flows write no common cache line
				c.header.MatchBits = uint64(i)
			}
			payload := make([]byte, payloadSize)
			r.flows = append(r.flows, func() int {
				for range window {
					c.deliver(payload)
				}
				return window + c.discard()
			})
		}
		return r
	}
}

// forwarding has a router pass PUTs from one net to another. Each flow has a client, and unless all have oneServer, a server.
func forwarding(oneServer bool) func(flows, partitions int) rig {
	return func(flows, partitions int) rig {
		config := configOf(interfaceAt(0, ownHost), interfaceAt(1, ownHost))
		config.Routing = true
		node := newFreeNode(config, partitions)
		r := rig{close: func() { closeNow(node.Node) }}
		var out *connection
		for i := range flows {
			in, burst := node.connect(address(0, firstPeer+i)), window
			if i == 0 || !oneServer {
				out = node.connect(address(1, firstPeer+i))
			}
			if oneServer {
				out.isShared, burst = true, max(window/flows, 1)
			}
			in.header = wire.Header{Dst: out.peer, Src: in.peer, Type: wire.Put, Length: payloadSize, Portal: portal, Handle: wire.NoAck()}
			out, payload := out, make([]byte, payloadSize)
			r.flows = append(r.flows, func() int {
				for range burst {
					in.deliver(payload)
				}
				return out.discard()
			})
		}
		return r
	}
}

// selftesting has one selftest client write to one server, with a connection and a stream for each flow.
func selftesting(flows, partitions int) rig {
	start := func(host int) *freeNode {
		ni := interfaceAt(0, host)
		ni.ConnsPerPeer, ni.PeerCredits = flows, min(window*flows, 255)
		return newFreeNode(configOf(ni), partitions)
	}
	client, server := start(ownHost), start(firstPeer)
	clientNID, serverNID := address(0, ownHost), address(0, firstPeer)
	var r rig
	for range flows {
		near, far := client.connect(serverNID), server.connect(clientNID)
		// Both nodes handle each message, so it counts twice.
		r.flows = append(r.flows, func() int { return 2 * (near.carry(far) + far.carry(near)) })
	}
	service := must(selftest.Serve(server.Node, zap.NewNop()))
	load, err := selftest.NewCaller(client.Node, nid.NID{}).NewLoad(selftest.Work{
		To: []selftest.Destination{{Process: process(serverNID)}}, Concurrency: flows,
		Service: wire.ServiceBRW, Features: wire.FeatureBulkBytes,
		BRW:     wire.BRW{Direction: wire.Write, Check: wire.CheckSimple, Length: payloadSize},
		Observe: func(o selftest.Outcome) { checkUnlessClosed(o.Err) },
	})
	check(err)
	load.Start()
	r.close = func() {
		closeNow(client.Node)
		closeNow(server.Node)
		check(errors.Join(load.Close(), service.Close()))
	}
	return r
}

func workloadNamed(name string) workload {
	all := append([]workload{fewPeers, manyPeers}, freeWorkloads...)
	i := slices.IndexFunc(all, func(w workload) bool { return w.name == name })
	if i < 0 {
		log.Fatalf("there is no workload %q: see 'go doc ./test/scaling'", name)
	}
	return all[i]
}
