package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// twoSandboxes are a client and a server on the host's own kernel, with two tcp rails between them.
type twoSandboxes struct {
	client, server sandbox
	daemons        [2]*lab.Process // the client's and the server's
}

const sandboxServer = "192.0.2.2@tcp"

func startTwoSandboxes(t *testing.T, dist string) twoSandboxes {
	t.Helper()
	s := twoSandboxes{client: newSandbox(t, "client", dist), server: newSandbox(t, "server", dist)}
	for _, rail := range []string{"rail0", "rail1"} {
		must(t, s.client.box.Plug(t.Context(), s.server.box, rail))
		s.client.sh("ip link set eth0 name " + rail)
	}
	ends := []sandbox{s.client, s.server}
	for i, end := range ends {
		end.sh(fmt.Sprintf(`set -e; dpkg --install %s/*.deb
			ip address add 192.0.2.%d/24 dev rail0; ip address add 198.51.100.%[2]d/24 dev rail1
			ip link set rail0 up; ip link set rail1 up
			nft add table inet faults; nft add chain inet faults in '{ type filter hook input priority 0; }'`, dist, i+1))
	}
	for i, end := range ends {
		s.daemons[i] = end.serve("--selftest --networks 'tcp(rail0,rail1)'")
	}
	s.client.awaitBothRails(sandboxServer)
	return s
}

// drop has both ends lose the packets that match, with no error for their sender.
func (s twoSandboxes) drop(match string) {
	s.client.sh("nft add rule inet faults in " + match + " drop")
	s.server.sh("nft add rule inet faults in " + match + " drop")
}

// load calls disturb one second into a checked bench. No RPC of that bench may fail.
func (s twoSandboxes) load(flags string, disturb func()) bench.Result {
	running := s.client.start("lnetd bench --json --check full --warmup 0 " + flags + " " + sandboxServer)
	time.Sleep(time.Second)
	disturb()
	return parseLines[bench.Result](s.client.t, s.client.finish(running).Stdout)[0]
}

func testSilentRails(t *testing.T, dist string) {
	for _, work := range []string{"--op ping", "--op write --size 1M", "--op read --size 1M"} {
		t.Run("a rail falls silent under "+work, func(t *testing.T) {
			s := startTwoSandboxes(t, dist)
			r := s.load(work+" --duration 4", func() { s.drop("iifname rail0") })
			stall := r.Latency.Max / 1e6
			t.Logf("%d RPCs, %d retried, the longest %.2f s", r.Ops, r.Retries, stall)
			if r.Retries == 0 || stall > 3 {
				t.Errorf("want RPCs to move well before the path timeout, got %d retries and %.2f s", r.Retries, stall)
			}
		})
	}
	t.Run("a slow server", func(t *testing.T) { testSlowServer(t, dist) })
	t.Run("no failover when a segment is lost three times", func(t *testing.T) {
		s := startTwoSandboxes(t, dist)
		r := s.load("--op ping --duration 4", func() {
			s.server.sh("nft add rule inet faults in iifname rail0 meta length gt 100 drop; sleep 1.1; nft flush chain inet faults in") // keepalives are shorter
		})
		if longest := r.Latency.Max / 1e6; longest < 1.1 {
			t.Errorf("want an RPC to have waited out the loss, but the longest took %.2f s", longest)
		}
		s.wantNoFailover(r)
	})
	for name, disturb := range map[string]func(twoSandboxes){
		"full load":                func(twoSandboxes) {},
		"1% loss on both rails":    func(s twoSandboxes) { s.drop("numgen random mod 100 0") },
		"1% loss on only one rail": func(s twoSandboxes) { s.drop("iifname rail0 numgen random mod 100 0") },
	} {
		for _, work := range steadyLoads {
			t.Run("no failover with "+name+" under "+work, func(t *testing.T) {
				s := startTwoSandboxes(t, dist)
				s.wantNoFailover(s.load(work+" --duration 10", func() { disturb(s) }))
			})
		}
	}
}

var steadyLoads = []string{"--op ping --concurrency 8", "--op write --size 1M --concurrency 64"}

func (s twoSandboxes) wantNoFailover(r bench.Result) {
	t := s.client.t
	t.Helper()
	t.Logf("%d RPCs, the longest %.2f s", r.Ops, r.Latency.Max/1e6)
	log := s.client.logOf(s.daemons[0]) + s.server.logOf(s.daemons[1])
	if r.Retries > 0 || strings.Contains(log, "a path is silent") || strings.Contains(log, "traffic moved off a path") {
		t.Errorf("want no path left, got %d retries and:\n%s", r.Retries, log)
	}
}

func testSlowServer(t *testing.T, dist string) {
	for _, work := range steadyLoads {
		t.Run(work, func(t *testing.T) {
			s := startTwoSandboxes(t, dist)
			r := s.load(work+" --duration 10", func() {
				for _, ms := range []int{300, 700, 1500, 500, 2000} {
					s.server.signal(s.daemons[1], syscall.SIGSTOP)
					time.Sleep(time.Duration(ms) * time.Millisecond)
					s.server.signal(s.daemons[1], syscall.SIGCONT)
					time.Sleep(200 * time.Millisecond)
				}
			})
			if longest := r.Latency.Max / 1e6; longest < 1.9 {
				t.Errorf("want an RPC to have waited out the pause of 2 s, but the longest took %.2f s", longest)
			}
			s.wantNoFailover(r)
		})
	}
}
