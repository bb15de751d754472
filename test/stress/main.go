// Command stress is the part of the interop suite that needs the library. It runs in a guest, against a stock node.
//
//	stress send    SELF DEPTH PEER   sends one-way PUTs
//	stress swallow SELF DEPTH        takes -n selftest pings, and answers none
//	stress race    SELF CONSOLE PEER connects to the peer as it connects to us, again and again
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

var count = flag.Int("n", 10_000, "how many PUTs or races")

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func start(self string, depth int, options ...lnet.Option) *lnet.Node {
	id := nid.MustParse(self)
	node, err := lnet.New(lnet.Config{Interfaces: []lnet.Interface{{Net: id.Net(), Addr: id.Addr(), PeerCredits: depth}}}, options...)
	check(err)
	return node
}

func send(ctx context.Context, node *lnet.Node, to nid.NID) {
	// Otherwise discovery would queue behind the PUTs, and our exit would leave the peer's half of it waiting.
	_, err := node.Discover(ctx, to, lnet.PingOptions{})
	check(err)
	time.Sleep(time.Second)
	var sent sync.WaitGroup
	sent.Add(*count)
	for range *count {
		_, err := node.StartPut(lnet.Target{NID: to, Portal: 40}, []byte("nobody reads this"), lnet.PutOptions{Timeout: 5 * time.Minute}, func(e lnet.Event) {
			check(e.Err)
			sent.Done()
		})
		check(err)
	}
	sent.Wait()
	_, err = node.Ping(ctx, to, lnet.PingOptions{}) // the ping follows the PUTs, so the peer has read them before we close
	check(err)
}

func swallow(node *lnet.Node) {
	var taken atomic.Int64
	all := make(chan struct{})
	// This buffer is older than the selftest server's own, so it gets the requests.
	_, err := node.Attach(wire.TestPortal, lnet.Match{Ignore: ^uint64(0)}, lnet.MD{Put: true, Truncate: true}, func(lnet.Event) {
		if taken.Add(1) == int64(*count) {
			close(all)
		}
	})
	check(err)
	_, err = bench.Serve(node, nil)
	check(err)
	fmt.Println("ready")
	<-all
}

// awaitAllConnections waits for the three that a tcp peer opens one after another. A kernel whose
// dial is cut off does not dial again for a second, and fails what it sends meanwhile.
func awaitAllConnections(node *lnet.Node, peer nid.NID) {
	for deadline := time.Now().Add(time.Minute); peer.Net().Type == nid.TCP; time.Sleep(time.Millisecond) {
		kinds := map[string]bool{}
		for _, c := range node.Connections() {
			kinds[c.Type] = true
		}
		if kinds["control"] && kinds["bulk-in"] && kinds["bulk-out"] {
			return
		}
		if time.Now().After(deadline) {
			log.Fatalf("want a connection of each type, got %+v", node.Connections())
		}
	}
}

// race has the peer's selftest module send to a new node of ours, while the new node pings the peer.
func race(ctx context.Context, self string, console *lnet.Node, peer nid.NID) {
	session := selftest.NewCaller(console, nid.NID{}).NewSession(time.Minute, true)
	check(session.Join(ctx, peer))
	work := selftest.Work{Service: wire.ServicePing, Concurrency: 1, Loop: 1000, To: []selftest.Destination{session.Destination(nid.MustParse(self))}}
	check(session.AddClient(ctx, peer, &work))
	collisions := 0
	for i := range *count {
		core, logs := observer.New(zap.DebugLevel)
		node := start(self, 8, lnet.WithLogger(zap.New(core)))
		server, err := bench.Serve(node, nil)
		check(err)
		var peerStarted sync.WaitGroup
		peerStarted.Go(func() {
			time.Sleep(time.Duration(max(0, i%20-10)) * 2 * time.Millisecond)
			check(session.Run(ctx, peer))
		})
		time.Sleep(time.Duration(max(0, 10-i%20)) * 2 * time.Millisecond)
		_, err = node.Ping(ctx, peer, lnet.PingOptions{})
		check(err)
		peerStarted.Wait()
		for deadline := time.Now().Add(time.Minute); node.Stats().Received.Put < 3; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				for _, line := range logs.All() {
					log.Println(line.Time.Format(time.StampMicro), line.Message, line.ContextMap())
				}
				log.Fatalf("race %d: the peer's pings do not arrive: %+v\n%+v", i, node.Stats(), node.Connections())
			}
		}
		check(session.Stop(ctx, peer))
		awaitAllConnections(node, peer)
		directions := map[bool]bool{}
		for _, c := range node.Connections() {
			directions[c.Active] = true
		}
		if len(directions) == 2 || logs.FilterMessage("rejected a connection").Len() > 0 {
			collisions++
		}
		check(server.Close())
		check(node.Close(ctx))
	}
	stats, err := session.Stat(ctx, peer)
	check(err)
	check(session.End(ctx))
	fmt.Printf("%d races, %d seen to collide, %d errors at the peer\n", *count, collisions, stats.PingErrors)
}

func main() {
	flag.Parse()
	ctx := context.Background()
	depth, _ := strconv.Atoi(flag.Arg(2))
	var node *lnet.Node
	switch flag.Arg(0) {
	case "send":
		node = start(flag.Arg(1), depth)
		send(ctx, node, nid.MustParse(flag.Arg(3)))
	case "swallow":
		node = start(flag.Arg(1), depth)
		swallow(node)
	case "race":
		node = start(flag.Arg(2), 8)
		race(ctx, flag.Arg(1), node, nid.MustParse(flag.Arg(3)))
	default:
		log.Fatal("usage: stress [-n N] send|swallow|race ...")
	}
	for _, c := range node.Connections() {
		fmt.Printf("%s, depth %d, failure %q\n", c.State, c.Depth, c.LastFailure)
	}
	if flag.Arg(0) == "swallow" {
		fmt.Println("done")
		time.Sleep(time.Hour) // for the console to end its session
	}
	check(node.Close(ctx))
}
