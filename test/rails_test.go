package test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
)

// railFault cuts the first rail at one guest, and mends it.
type railFault struct{ name, cut, mend string }

var linkDown = railFault{"link down", "ip link set eth0 down", "ip link set eth0 up"}

var railFaults = []railFault{
	linkDown,
	{"silent loss", "tc qdisc add dev eth0 root netem loss 100%", "tc qdisc del dev eth0 root"},
	{"device removal", "rdma link delete rxe0", "rdma link add rxe0 type rxe netdev eth0"},
}

// pausedLink keeps its packets, as a link that goes down does now and then with the last few.
var pausedLink = railFault{"a paused link", "tc qdisc add dev eth0 root tbf rate 8bit burst 10kb limit 10mb", "tc qdisc del dev eth0 root"}

// railBytes asks the guest's kernel what each rail has carried.
func (g guest) railBytes() (bytes [2]float64) {
	g.t.Helper()
	var counts [4]float64
	_, err := fmt.Sscan(g.sh("cat /sys/class/net/eth[01]/statistics/[rt]x_bytes"), &counts[0], &counts[1], &counts[2], &counts[3])
	must(g.t, err)
	return [2]float64{counts[0] + counts[1], counts[2] + counts[3]}
}

func (g guest) wantEvenRails(what string, work func()) {
	g.t.Helper()
	before := g.railBytes()
	work()
	after := g.railBytes()
	first, second := after[0]-before[0], after[1]-before[1]
	share := first / (first + second)
	g.t.Logf("%s: the first rail carried %.0f%% of %.0f MiB", what, 100*share, (first+second)/(1<<20))
	if share < 0.4 || share > 0.6 {
		g.t.Errorf("%s: the first rail carried %.0f%%, want 40 to 60%%", what, 100*share)
	}
}

// awaitRail returns once a rail has carried a megabyte more.
func (g guest) awaitRail(rail int) {
	g.t.Helper()
	for from, deadline := g.railBytes()[rail], time.Now().Add(patience/2); g.railBytes()[rail] < from+1<<20; time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			g.t.Fatalf("want 1 MiB on rail %d within %v; the connections are:\n%s", rail, patience/2, g.sh("lnetd conn show || true"))
		}
	}
}

const bothActive = `[ "$(lnetd conn show --json | grep '"path":"active"' | grep -o '"local":"[^"]*"' | sort -u | wc -l)" = 2 ]`

// rideThrough calls disturb while a checked bench runs. No RPC of that bench may fail.
func (g guest) rideThrough(what, target string, duration time.Duration, disturb func()) {
	g.t.Helper()
	load := g.start(fmt.Sprintf("lnetd bench --json --op write --size 128k --check full --warmup 0 --timeout 120 --duration %v %s", duration, target))
	disturb()
	status, err := load.Wait(g.ctx())
	must(g.t, err)
	if status.Code != 0 {
		g.t.Fatalf("%s: want no failed RPC, but bench exited with %d:\n%s%s%s", what, status.Code, status.Stdout, status.Stderr, g.sh("lnetd conn show"))
	}
	r := parseLines[bench.Result](g.t, status.Stdout)[0]
	g.t.Logf("%s: %d RPCs, %d failed, %d retried, the longest %.2f s", what, r.Ops, r.Errors, r.Retries, r.Latency.Max/1e6)
	if r.Latency.Max/1e6 > 40 {
		g.t.Errorf("%s: the longest RPC took %.0f s; want under 40, so that none has waited out the timeout of 50", what, r.Latency.Max/1e6)
	}
}

func (g guest) awaitBothRails(target string) {
	g.t.Helper()
	g.await("lnetd bench --op ping --warmup 0 --duration 200ms " + target + " && " + bothActive)
}

// cutRail puts a's bench through a fault at one end. The rail must be used again afterwards.
func cutRail(a guest, target string, end guest, fault railFault) {
	a.awaitBothRails(target)
	before := a.counters()
	func() {
		mend := "true"
		defer func() { end.sh(mend) }() // after a failure too, or every later step would wait for the rail
		a.rideThrough(fmt.Sprintf("%s at guest %d", fault.name, end.Number), target, 6*time.Second, func() {
			a.awaitRail(0)
			end.sh(fault.cut)
			mend = fault.mend
		})
		a.await("lnetd conn show | grep failed")
	}()
	a.awaitBothRails(target)
	if after := a.counters(); after.Failovers == before.Failovers {
		a.t.Errorf("%s: want more than the %d failovers before it, got %+v", fault.name, before.Failovers, after)
	}
}

func TestRails(t *testing.T) {
	pair := sharedPair(t)
	step(t, pair, "two rails share the load and lose nothing", func(_ *testing.T, a, b guest) {
		const flags = "--selftest --networks 'o2ib(eth0,eth1)'"
		daemon, target := a.serve(flags), b.NID("o2ib")
		b.serve(flags)
		a.awaitBothRails(target)
		a.wantEvenRails("reads and writes", func() { a.bench(target + " --op write,read --size 128k --duration 2") })
		if *quick {
			cutRail(a, target, b, linkDown)
		} else {
			for _, fault := range railFaults {
				cutRail(a, target, a, fault)
				cutRail(a, target, b, fault)
			}
		}
		a.wantEvenRails("after the repairs", func() { a.bench(target + " --op write --size 128k --duration 2") })
		log := a.logOf(daemon)
		for _, want := range []string{"traffic moved off a path", "traffic returned"} {
			if !strings.Contains(log, want) {
				a.t.Errorf("want %q in the daemon's log:\n%s", want, log)
			}
		}
	})
	slowStep(t, pair, "packets stuck on a rail keep no buffer", func(_ *testing.T, a, b guest) {
		const flags = "--selftest --networks 'o2ib(eth0,eth1)'"
		a.serve(flags)
		b.serve(flags)
		cutRail(a, b.NID("o2ib"), a, pausedLink)
	})
	slowStep(t, pair, "o2ib falls back to tcp", func(_ *testing.T, a, b guest) {
		const flags = "--selftest --networks 'o2ib(eth0),tcp(eth1)'"
		a.serve(flags)
		b.serve(flags)
		a.await("lnetd bench --op ping --warmup 0 --duration 200ms " + b.NID("o2ib") + " && lnetd conn show | grep '@tcp.* standby'")
		a.rideThrough("link down", b.NID("o2ib"), 10*time.Second, func() {
			a.awaitRail(0)
			b.sh("ip link set eth0 down")
			a.await("lnetd conn show | grep '@tcp.* active'")
			b.sh("ip link set eth0 up")
		})
		a.await("lnetd conn show | grep '@o2ib.* active'")
	})
	slowStep(t, pair, "a rail loses large packets", testLargePacketsLost)
	slowStep(t, pair, "a rail loses some packets", testLossyRail)
	slowStep(t, pair, "the example's file copy survives a cut rail", testFileCopy)
	step(t, pair, "traffic crosses routers, and moves when one dies", testTwoRouters)
	slowStep(t, pair, "a slow receiver neither fills a router nor starves others", testSlowReceiver)
}

func testFileCopy(t *testing.T, a, b guest) {
	program := built.Out("lnetcp")
	if out, err := exec.Command("go", "build", "-C", "../examples/lnetcp", "-o", program, ".").CombinedOutput(); err != nil {
		t.Fatalf("cannot build the example: %v: %s", err, out)
	}
	b.sh("for i in $(seq 13); do cat " + program + "; done | head -c 67108001 >/run/original")
	must(t, b.start(program+" serve 'o2ib(eth0,eth1)' /run/original").Await(b.ctx(), "serving"))
	// The rails are slowed, so that the copy cannot end before the cut.
	b.sh("for dev in eth0 eth1; do tc qdisc add dev $dev root netem rate 100mbit limit 100000; done")
	defer b.sh("tc qdisc del dev eth0 root; tc qdisc del dev eth1 root")
	copying := a.start(program + " fetch 'o2ib(eth0,eth1)' " + b.NID("o2ib") + " /run/copy")
	b.sh("f=/sys/class/net/eth1/statistics/tx_bytes; from=$(cat $f); while [ $(cat $f) -lt $((from + 2000000)) ]; do sleep 0.05; done; ip link set eth0 down")
	defer b.sh("ip link set eth0 up")
	report := a.finish(copying).Stderr
	t.Log(report)
	if want := "with 1 failovers"; !strings.Contains(report, want) {
		t.Errorf("want %q in the copy's report: %s", want, report)
	}
	if got, want := a.sh("cksum </run/copy"), b.sh("cksum </run/original"); got != want {
		t.Errorf("the copy has the checksum and size %q, want %q", got, want)
	}
}
