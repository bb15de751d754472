package test

import (
	"strings"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
)

var railLoad = bench.Case{Op: bench.Write, Size: 128 << 10, Concurrency: 8, Check: bench.CheckFull}

// loadOnTwoRails gives each rail a net of its own: on one net a kernel also pairs NIDs of different rails.
func (s stock) loadOnTwoRails(g guest) {
	g.t.Helper()
	s.load(g, nil)
	g.sh("lnetctl net add --net o2ib1 --if eth1")
}

// shareRails starts the kernel at a and lnetd at b, and returns the kernel's NID.
func (s stock) shareRails(a, b guest) string {
	s.loadOnTwoRails(a)
	b.serve("--selftest --networks 'o2ib(eth0),o2ib1(eth1)'")
	return a.NID("o2ib")
}

func (s stock) testSharedRails(_ *testing.T, a, b guest) {
	kernel := s.shareRails(a, b)
	b.awaitBothRails(kernel)
	b.wantEvenRails("lnetd to the kernel", func() { b.bench(kernel + " --op write,read --size 128k --duration 2") })
	kernelWrites := func() { runLSTCases(a, kernel, b.NID("o2ib"), 40, railLoad) }
	// Lustre 2.15 favours the net that has carried fewer messages so far. Its first run evens the counts, so the second is measured.
	kernelWrites()
	b.wantEvenRails("the kernel to lnetd", kernelWrites)
}

// testCutRail needs a fresh kernel, since one cut can keep it from carrying bulk on that rail: see "A rail that was cut" in docs/compatibility.md.
func (s stock) testCutRail(a, b guest, fault railFault) {
	cutRail(b, s.shareRails(a, b), b, fault)
}

// TestKernelFailover reports how two kernels fare under the faults that lnetd is put through.
func TestKernelFailover(t *testing.T) {
	if !*kernelFailover {
		t.Skip("not run: it needs -kernel-failover")
	}
	releases := stockReleases(t)
	for _, fault := range railFaults {
		t.Run(fault.name, func(t *testing.T) {
			pair := ownPair(t, theLab(t), stockMemory) // a kernel remembers a failed rail, and never lets go of a removed device
			stock{releases[0], "o2ib"}.reportFailover(guest{pair.A, t}, guest{pair.B, t}, fault)
		})
	}
}

func (s stock) reportFailover(a, b guest, fault railFault) {
	const watch = 80 * time.Second // past selftest's RPC timeout
	s.loadOnTwoRails(a)
	s.loadOnTwoRails(b)
	a.sh("lnetctl discover " + b.NID("o2ib"))
	must(a.t, newLST(a, a.NID("o2ib"), b.NID("o2ib")).Start(a.ctx(), -1, railLoad))
	a.awaitRail(0)
	a.awaitRail(1)
	a.sh("{ " + fault.cut + "; touch /run/cut; } >/dev/null 2>&1 &")
	var stall time.Duration
	moved, bytes := time.Now(), b.railBytes()[1]
	for began := time.Now(); time.Since(began) < watch; time.Sleep(250 * time.Millisecond) {
		if now := b.railBytes()[1]; now > bytes+float64(railLoad.Size) {
			moved, bytes = time.Now(), now
		}
		stall = max(stall, time.Since(moved))
	}
	a.t.Logf("the other rail stood still for %.1f of %.0f s\n%s", stall.Seconds(), watch.Seconds(),
		a.sh("[ -e /run/cut ] || echo the command has not returned; LST_SESSION=1 lst show_error --session c 2>&1 || true"))
}

// testThroughOurRouter has the kernel reach a node of ours on tcp.
func (s stock) testThroughOurRouter(_ *testing.T, a, b guest) {
	s.load(a, nil)
	b.router("1")
	b.routedDaemon("", "tcp", "o2ib", "198.51.100.12@tcp")
	kernel, far := a.NID("o2ib"), b.NID("tcp")
	a.sh("lnetctl route add --net tcp --gateway 192.0.2.12@o2ib --hop 1")
	a.await("lnetctl ping " + far)
	a.prints("lnetctl route show -v", "state: up")
	runLST(a, kernel, far, 4<<10, 1<<20)
	b.bench(kernel + " --op ping,write,read --size 4k,1M --concurrency 4")
	a.benchInKernel(far+" --op write --size 64k", 1)
}

func (s stock) testThroughTheirRouter(t *testing.T, a, b guest) {
	s.unload(a)
	must(t, s.LoadRouter(a.ctx(), a.Guest))
	crossRouter(b, b.beyond(a.NID("o2ib"), a.NID("tcp")))
	if routed := a.sh("lnetctl stats show | grep route_count"); strings.HasSuffix(routed, ": 0\n") {
		t.Errorf("want the kernel to have routed messages, got %s", routed)
	}
}
