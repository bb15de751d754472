package test

// bench on a host whose kernel runs LNet, and that has no second address.

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
)

// wantNoConsole wants this host's selftest console free, as lst sees it.
func (g guest) wantNoConsole() {
	g.t.Helper()
	g.await("! LST_SESSION=1 lst show_session 2>&1 | grep lnetd-bench")
}

func (g guest) benchInKernel(flags string, want int) []bench.Result {
	g.t.Helper()
	results := g.bench(flags)
	for _, r := range results {
		if r.Stack != bench.StackKernel || r.Latency != nil || len(results) != want {
			g.t.Errorf("bench %s: want %d results of the kernel's stack with no latency, got %d, among them %+v", flags, want, len(results), r)
		}
	}
	return results
}

// testKernelsSelftest runs bench on A, the only guest that can be restarted: 2.15 can panic if it is unloaded with connections to itself.
func (s stock) testKernelsSelftest(t *testing.T, a, b guest) {
	s.load(a, nil)
	s.load(b, nil)
	defer func() { must(t, s.Unload(b.ctx(), b.Guest)) }()
	own, other := a.NID(s.net), b.NID(s.net)
	a.benchInKernel(other+" --size 8,1M --concurrency 2", 5)
	a.wantNoConsole()
	a.benchInKernel(fmt.Sprintf("--from %s --to %s --op write --size 64k", other, own), 1)
	a.benchInKernel(fmt.Sprintf("--matrix --slow-below 0 --size 64k %s %s", own, other), 2)

	if s.net == "o2ib" { // on tcp, 2.15 has the port of every address
		t.Log("several servers, and two pairs at once in the kernel's one session")
		all := strings.Join([]string{other, b.alias(s.net), strings.Replace(other, ".2@", ".22@", 1)}, " ")
		for i, extra := range strings.Fields(all)[1:] {
			b.serve(fmt.Sprintf("--selftest --socket /run/extra%d --nid %s", i, extra))
		}
		a.benchInKernel(all+" --op write --size 64k --concurrency 2 --duration 2 --per-node", 5)
		a.benchInKernel("--matrix --slow-below 0 --size 8k --concurrency 2 "+own+" "+all, 12)
	}

	t.Log("its rate is the one that lst sees")
	c := bench.Case{Op: bench.Write, Size: 64 << 10, Concurrency: 4, Check: bench.CheckFull}
	ours := a.benchInKernel(other+" --op write --size 64k --concurrency 4 --duration 4", 1)[0].OpsPerS
	session := newLST(a, own, other)
	must(t, session.Start(a.ctx(), -1, c))
	theirs, err := session.Rate(a.ctx(), "s", c, 4*time.Second)
	must(t, err)
	t.Logf("bench has %.1f RPC/s, and lst %.1f", ours, theirs)
	if ours < theirs/2 || ours > 2*theirs {
		t.Error("want the two within the lab's noise, a factor of 2")
	}

	t.Log("another console's session stays")
	a.prints("! lnetd bench --force "+other, "selftest console is in another session")
	b.prints("! lnetd bench "+own, `is busy with the selftest session "lab" of `+own)
	must(t, session.Stop(a.ctx(), false))
	must(t, session.Finish(a.ctx()))
	must(t, session.End(a.ctx()))

	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Log("no session is left after: ", signal)
		running := a.start("lnetd bench --op write --size 64k --duration 1h --interval 1 --csv=/tmp/cut.csv " + other)
		must(t, running.Await(a.ctx(), "kernel's own selftest"))
		time.Sleep(5 * time.Second)
		a.end(running, signal)
		a.wantNoConsole()
		b.benchInKernel(own+" --op ping", 1)
	}
	a.prints("lnetd report /tmp/cut.csv; echo status $?", "cut short", "status 3")

	a.prints("! lnetd bench --timeout 3 "+strings.Replace(other, ".2@", ".77@", 1), "the kernel's LNet cannot reach")
	a.wantSelftestIdle()
	b.wantSelftestIdle()
	a.refuses("lnetd bench "+other, "lnet_selftest is not loaded here")
	must(t, s.LoadSelftest(a.ctx(), a.Guest))
	a.prints("! lnetd bench --timeout 3 "+other, "no selftest server answers")
}
