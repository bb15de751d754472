package test

// What lnetd must never do to a stock node.

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"
)

// wantSelftestIdle removes the selftest module, which hangs if a session has ended under a batch, or a batch still runs.
func (g guest) wantSelftestIdle() {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(g.ctx(), 20*time.Second)
	defer cancel()
	if _, err := g.Output(ctx, "rmmod lnet_selftest"); err != nil {
		g.t.Fatalf("guest %d: want selftest to unload, got %v:\n%s", g.Number, err, g.sh("ps -eo stat,wchan:30,comm | grep ^D; dmesg | tail -5"))
	}
}

// testDeadConsoles leaves a stock client's session to time out, after its console has died in mid-run.
func (s stock) testDeadConsoles(t *testing.T, a, b guest) {
	s.serve(b, "")
	a.wantSelftestIdle()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGHUP} {
		must(t, s.LoadSelftest(a.ctx(), a.Guest, "session_timeout=20"))
		a.sh("dmesg --clear")
		console := b.start(fmt.Sprintf("lnetd bench --socket /run/none --source %s --from %s --to %s --size 64k --duration 1h", b.alias(s.net), a.NID(s.net), b.NID(s.net)))
		for range 4 { // which is beyond the first legs
			b.awaitTraffic()
		}
		b.end(console, signal)
		if signal == syscall.SIGKILL {
			a.await("dmesg | grep -i 'session expired'")
			time.Sleep(2 * time.Second)
		}
		a.wantSelftestIdle()
	}
	must(t, s.LoadSelftest(a.ctx(), a.Guest))
}

// testSecondNIDs names two Multi-Rail kernels by their NIDs on tcp, where the primary ones are on o2ib.
// It leaves B's LNet loaded, since 2.15 can panic if it is unloaded with connections on o2ib.
func (s stock) testSecondNIDs(t *testing.T, a, b guest) {
	s.load(b, nil)
	b.sh("lnetctl net add --net tcp --if eth1")
	for _, c := range []struct{ name, clientNet, options string }{
		{"both have both nets", "o2ib", ""},
		{"the client has only tcp", "tcp", ""},
		{"the client does not discover", "o2ib", "lnet_peer_discovery_disabled=1"},
	} {
		t.Log(c.name)
		stock{s.Lustre, c.clientNet}.load(a, map[string]string{"lnet": c.options})
		a.sh("lnetctl net show | grep -q @tcp || lnetctl net add --net tcp --if eth1")
		b.bench(fmt.Sprintf("--source %s --timeout 10 --from %s --to %s --size 68k --duration 1", b.alias("tcp"), a.NID("tcp"), b.NID("tcp")))
		a.benchInKernel(b.NID("tcp")+" --op write --size 68k --timeout 5", 1)
		if c.options == "" && c.clientNet == "o2ib" {
			b.prints(fmt.Sprintf("lnetd bench --matrix --slow-below 0 --size 68k --duration 1 --source %s %s %s", b.alias("tcp"), a.NID("tcp"), b.NID("tcp")), "any port that both ends have on o2ib and tcp")
		}
		a.wantSelftestIdle()
		b.wantSelftestIdle()
		b.sh("lnetctl peer del --prim_nid " + a.NID(c.clientNet) + " || true") // without discovery, it knows each NID apart
		must(t, s.LoadSelftest(b.ctx(), b.Guest))
	}
}

// testKernelComesFirst starts a kernel's LNet on the address and port that lnetd has just left, and then on those that it still has.
func (s stock) testKernelComesFirst(t *testing.T, a, b guest) {
	defer s.unload(b)
	s.load(a, nil)
	daemon := s.serve(b, "")
	a.sh(firstPing + b.NID("tcp"))
	b.stop(daemon)
	b.prints("ss -Hta sport = :988", ":988") // the closed connection lingers
	s.load(b, nil)
	a.await(firstPing + b.NID("tcp"))

	t.Log("root may run beside it on another port")
	daemon = s.serve(b, "--accept-port 7988")
	b.stop(daemon)

	t.Log("a daemon that came first gives way")
	s.unload(b)
	b.await(`[ -z "$(ss -Hta sport = :988)" ]`) // nobody but a kernel can listen while a kernel's connections linger
	daemon = s.serve(b, "")
	s.load(b, nil)
	must(t, daemon.Await(b.ctx(), "giving up an interface"))
	if nets := b.sh("lnetd net show"); strings.Contains(nets, b.NID("tcp")) {
		t.Errorf("want the kernel's NID gone from the daemon, got:\n%s", nets)
	}
	b.await(firstPing + a.NID("tcp"))
}

// testOnlyAcceptPort gives both sides the same options, with which 2.17 still dials its bulk connections at 988.
func (s stock) testOnlyAcceptPort(_ *testing.T, a, b guest) {
	s.load(a, map[string]string{"lnet": "accept_port=7988"})
	b.sh("echo 'options lnet accept_port=7988' >/tmp/port.conf")
	s.serve(b, "--config /tmp/port.conf")
	runLST(a, a.NID("tcp"), b.NID("tcp"), 68<<10)
	if !a.runs215() {
		b.prints("ss -Htn state established sport = :988", ":988")
	}
}
