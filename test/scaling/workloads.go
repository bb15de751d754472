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
}

// spread builds the workload with enough partitions for each peer to have its own.
func (w workload) spread(flows int) rig { return w.build(flows, 2*flows) }

// freeWorkloads run on the [freeDriver].
var freeWorkloads = []workload{{"send", sending}, {"receive", receiving}, {"forward", forwarding}, {"selftest", selftesting}}

// interfaceFor describes an interface whose credits do not hold the flows back.
func interfaceFor(net, host, flows int) lnet.Interface {
	ni := lnet.InterfaceOf(address(net, host))
	ni.Credits = max(256, 8*window*flows)
	return ni
}

func configOf(interfaces ...lnet.Interface) lnet.Config { return lnet.Config{Interfaces: interfaces} }

// checkEvent ends the benchmark if an operation has failed, unless its node was closing.
func checkEvent(e lnet.Event) { checkUnlessClosed(e.Err) }

func checkUnlessClosed(err error) {
	if err != nil && !errors.Is(err, lnet.ErrClosed) {
		check(err)
	}
}

// sending has the node send PUTs to one peer for each flow, and receive their ACKs.
func sending(flows, partitions int) rig {
	node := newFreeNode(configOf(interfaceFor(0, ownHost, flows)), partitions)
	r := rig{close: func() { closeNow(node.Node) }}
	for i := range flows {
		c := node.drivers[address(0, ownHost)].connect(address(0, firstPeer+i))
		target, payload := lnet.Target{NID: c.peer.NID, Portal: portal}, make([]byte, payloadSize)
		r.flows = append(r.flows, func() (messages int) {
			for range window {
				_, err := node.StartPut(target, payload, lnet.PutOptions{Ack: true}, checkEvent)
				check(err)
			}
			for m := c.take(); m != nil; m = c.take() {
				c.header = lnd.Header{Dst: c.self, Src: c.peer, Type: lnd.Ack, Handle: m.Header.Handle, Count: payloadSize}
				m.Owner.Done(lnd.Result{})
				c.deliver(nil)
				messages += 2
			}
			return messages
		})
	}
	return r
}

// attachSink attaches a buffer that takes any number of PUTs with the given match bits.
func attachSink(node *lnet.Node, bits, size int) {
	md := lnet.MD{Buffer: make([]byte, size), Put: true, RemoteOffset: true}
	_, err := node.Attach(portal, lnet.Match{Bits: uint64(bits)}, md, checkEvent)
	check(err)
}

// receiving has the node receive PUTs from one peer for each flow, and send their ACKs.
func receiving(flows, partitions int) rig {
	node := newFreeNode(configOf(interfaceFor(0, ownHost, flows)), partitions)
	r := rig{close: func() { closeNow(node.Node) }}
	for i := range flows {
		c := node.drivers[address(0, ownHost)].connect(address(0, firstPeer+i))
		attachSink(node.Node, i, 4096) // larger than the payload, so that two flows write no common cache line
		c.header = lnd.Header{Dst: c.self, Src: c.peer, Type: lnd.Put, Length: payloadSize, Portal: portal, MatchBits: uint64(i)}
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

// forwarding has a router pass PUTs from one net to another. Each flow has a peer on both.
func forwarding(flows, partitions int) rig {
	config := configOf(interfaceFor(0, ownHost, flows), interfaceFor(1, ownHost, flows))
	config.Routing = true
	node := newFreeNode(config, partitions)
	r := rig{close: func() { closeNow(node.Node) }}
	for i := range flows {
		in := node.drivers[address(0, ownHost)].connect(address(0, firstPeer+i))
		out := node.drivers[address(1, ownHost)].connect(address(1, firstPeer+i))
		in.header = lnd.Header{Dst: out.peer, Src: in.peer, Type: lnd.Put, Length: payloadSize, Portal: portal, Handle: lnd.NoAck()}
		payload := make([]byte, payloadSize)
		r.flows = append(r.flows, func() int {
			for range window {
				in.deliver(payload)
			}
			return out.discard()
		})
	}
	return r
}

// selftesting has one selftest client write to one server, with a connection and a stream for each flow.
func selftesting(flows, partitions int) rig {
	start := func(host int) *freeNode {
		ni := interfaceFor(0, host, flows)
		ni.ConnsPerPeer, ni.PeerCredits = flows, min(window*flows, 255)
		return newFreeNode(configOf(ni), partitions)
	}
	client, server := start(ownHost), start(firstPeer)
	clientNID, serverNID := address(0, ownHost), address(0, firstPeer)
	var r rig
	for range flows {
		near, far := client.drivers[clientNID].connect(serverNID), server.drivers[serverNID].connect(clientNID)
		// Both nodes handle each message, so it counts twice.
		r.flows = append(r.flows, func() int { return 2 * (near.carry(far) + far.carry(near)) })
	}
	service, err := selftest.Serve(server.Node, zap.NewNop())
	check(err)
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
	i := slices.IndexFunc(freeWorkloads, func(w workload) bool { return w.name == name })
	if i < 0 {
		log.Fatalf("there is no workload %q: see 'go doc ./test/scaling'", name)
	}
	return freeWorkloads[i]
}
