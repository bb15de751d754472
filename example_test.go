package lnet_test

import (
	"bytes"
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

// A service takes requests in a buffer that many share. Each request names, in its
// header data, the match bits under which the client waits for the reply.
func Example_requestAndReply() {
	const requests, replies, longest = 10, 11, 256
	ctx := context.Background()
	node, err := lnet.New(lnet.Config{})
	if err != nil {
		log.Fatal(err)
	}

	// The buffer detaches when it is used up; a lasting service attaches another on the event marked Last.
	inbox := lnet.MD{Buffer: make([]byte, 100*longest), Put: true, MaxSize: longest}
	if _, err := node.Attach(requests, lnet.Match{}, inbox, func(e lnet.Event) {
		if e.Kind == lnet.EventPut && e.Err == nil {
			// A handler must not block, so it only starts the reply.
			if _, err := node.StartPut(e.ReplyTo(replies, e.HeaderData), bytes.ToUpper(e.Data), lnet.PutOptions{}, func(lnet.Event) {}); err != nil {
				log.Print(err)
			}
		}
	}); err != nil {
		log.Fatal(err)
	}

	const call = 1
	server, answered := nid.Loopback(), make(chan lnet.Event, 1)
	room := lnet.MD{Buffer: make([]byte, longest), Put: true, Threshold: 1}
	reply, err := node.Attach(replies, lnet.Match{From: server, Bits: call}, room, func(e lnet.Event) { answered <- e })
	if err != nil {
		log.Fatal(err)
	}
	// With Answers, the wait ends at once if the request's path is lost.
	options := lnet.PutOptions{HeaderData: call, Answers: []lnet.Handle{reply}}
	if err := node.Put(ctx, lnet.Target{NID: server, Portal: requests}, []byte("hello"), options); err != nil {
		node.Cancel(reply)
	}
	e := <-answered
	fmt.Println(string(e.Data), e.Err, node.Close(ctx))
	// Output: HELLO <nil> <nil>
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
