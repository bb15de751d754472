package lnet_test

import (
	"context"
	"fmt"
	"log"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// A node offers a buffer, and reads it back through its own loopback NID. For a
// real network, give the Config the result of lnet.ParseNetworks("o2ib(ib0)").
func Example() {
	ctx := context.Background()
	node, err := lnet.New(lnet.Config{})
	if err != nil {
		log.Fatal(err)
	}
	offered := lnet.MD{Buffer: []byte("hello"), Get: true, Truncate: true, Threshold: 1}
	if _, err := node.Attach(10, lnet.Match{Bits: 42}, offered, func(lnet.Event) {}); err != nil {
		log.Fatal(err)
	}
	into := make([]byte, 100)
	n, err := node.Get(ctx, lnet.Target{NID: nid.Loopback(), Portal: 10, MatchBits: 42}, into, lnet.GetOptions{})
	fmt.Println(string(into[:n]), err, node.Close(ctx))
	// Output: hello <nil> <nil>
}
