package lnet_test

import (
	"bytes"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func processorTime(t *testing.T) time.Duration {
	var now unix.Timespec
	must(t, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
	return time.Duration(now.Nano())
}

// The pauses are on both sides of the polling window, so that messages meet a node that polls, sleeps, or is about to.
func TestBusyPollingLosesNoMessageAndEndsWithTheTraffic(t *testing.T) {
	for name, network := range map[string]*testnet.Network{"tcp": testnet.TCP(t), "o2ib": testnet.RDMA(t)} {
		t.Run(name, func(t *testing.T) {
			var nodes [2]*lnet.Node
			for i := range nodes {
				node, err := lnet.New(network.Config(i), append(network.Options(), lnet.WithBusyPoll())...)
				must(t, err)
				defer func() { must(t, node.Close(t.Context())) }()
				if want := min(runtime.GOMAXPROCS(0), runtime.NumCPU()) > 1; node.PollsBusily() != want {
					t.Errorf("the node polls: %v, want %v", node.PollsBusily(), want)
				}
				nodes[i] = node
			}
			source := bytes.Repeat([]byte("polling "), 8<<10)
			_, err := nodes[1].Attach(testnet.Portal, lnet.Match{}, lnet.MD{Buffer: source, Get: true, RemoteOffset: true}, testnet.Ignore)
			must(t, err)
			for i := range 600 {
				sink := make([]byte, [...]int{8, 4096, len(source)}[i%3])
				_, err := nodes[0].Get(t.Context(), testnet.Target(network.NID(1), 0), sink, lnet.GetOptions{})
				must(t, err)
				if !bytes.HasPrefix(source, sink) {
					t.Fatalf("GET %d brought other bytes than the source's", i)
				}
				if i%10 == 0 {
					time.Sleep(time.Duration(i) * 2 * time.Microsecond)
				}
			}
			const idle = 300 * time.Millisecond
			before := processorTime(t)
			time.Sleep(idle)
			if used := processorTime(t) - before; used > idle/2 {
				t.Errorf("two idle nodes used %v of CPU time in %v, want next to none", used, idle)
			}
		})
	}
}
