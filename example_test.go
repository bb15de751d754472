package lnet_test

import (
	"context"
	"fmt"
	"log"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// These examples talk to their own node, so that they run anywhere. For a real network, start
// the node with lnet.Config{Interfaces: interfaces} from lnet.ParseNetworks("o2ib(ib0)"), and name a peer's NID.

func ExampleNode_Ping() {
	ctx, self := context.Background(), nid.MustParse("127.0.7.9@tcp")
	node, err := lnet.New(lnet.Config{Interfaces: []lnet.Interface{lnet.InterfaceOf(self)}, Transient: true})
	if err != nil {
		log.Fatal(err)
	}
	reply, err := node.Ping(ctx, self, lnet.PingOptions{})
	fmt.Println(reply.NIs, err, node.Close(ctx))
	// Output: [{127.0.7.9@tcp true}] <nil> <nil>
}

// Memory from Alloc is registered once. On o2ib a transfer between two such buffers is an RDMA WRITE, and nothing is copied.
func ExampleNode_Alloc() {
	ctx := context.Background()
	node, err := lnet.New(lnet.Config{})
	if err != nil {
		log.Fatal(err)
	}
	memory, err := node.Alloc(2 * lnet.MTU)
	if err != nil {
		log.Fatal(err)
	}
	source, sink := memory.Bytes()[:lnet.MTU], memory.Bytes()[lnet.MTU:]
	copy(source, "bulk")
	if _, err := node.Attach(10, lnet.Match{Bits: 42}, lnet.MD{Buffer: source, Get: true, Threshold: 1}, func(lnet.Event) {}); err != nil {
		log.Fatal(err)
	}
	n, err := node.Get(ctx, lnet.Target{NID: nid.Loopback(), Portal: 10, MatchBits: 42}, sink, lnet.GetOptions{Exact: true})
	fmt.Println(n, string(sink[:4]), err)
	fmt.Println(node.Close(ctx), memory.Free()) // after Close no transfer uses the memory
	// Output:
	// 1048576 bulk <nil>
	// <nil> <nil>
}
